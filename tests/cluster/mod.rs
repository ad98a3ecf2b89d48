//! A server with workers. `sql.rs` and `agreement.rs` also run their queries on some.

mod faults;
mod membership;
mod plans;

use std::sync::Arc;

use itertools::Itertools;

use crate::support::{Client, Sandbox, Server, Worker, eventually, write};

const FILES: usize = 6;
const ROWS: usize = 6000;

/// Has the table `t (k INT, n INT, s STRING)`, with `n` from 0 in the order of its files, and a
/// connection that sends every statement to the workers.
struct Cluster {
    client: Client,
    server: Server,
    workers: Vec<Worker>,
}

impl Cluster {
    fn start() -> Self {
        Self::of(Worker::trio(), "")
    }

    /// `config` is the server's file of options.
    fn of(workers: Vec<Worker>, config: &str) -> Self {
        let sandbox = Arc::new(Sandbox::new());
        for (file, rows) in (0..ROWS).chunks(ROWS / FILES).into_iter().enumerate() {
            let lines = rows.map(|n| format!("{},{n},the text of row {n}\n", n * 7 % 1000));
            write(sandbox.local.join(format!("t/{file}")), lines.collect::<String>());
        }
        write(sandbox.local.join("skep.toml"), config);
        let server = Server::start_in(sandbox, |command| {
            Worker::employ(&workers, command.args(["--allow-transform", "--config", "skep.toml"]));
        });
        let client = server.connect();
        client.run(
            "CREATE EXTERNAL TABLE t (k INT, n INT, s STRING)
                 ROW FORMAT DELIMITED FIELDS TERMINATED BY ',' LOCATION 't';
             SET skep.distribute=always",
        );
        Self { client, server, workers }
    }

    fn explain(&self, sql: &str) -> String {
        self.client.run(&format!("EXPLAIN {sql}")).join("\n")
    }

    /// The rows that the server gives on its own.
    fn alone(&self, sql: &str) -> Vec<String> {
        self.server.connect().run(&format!("SET skep.distribute=never; {sql}"))
    }

    /// Waits until `pg_stat_workers` has this state for the worker.
    #[track_caller]
    fn await_state(&self, address: &str, state: &str) {
        let sql = format!("SELECT state FROM pg_stat_workers WHERE address = '{address}'");
        eventually(&format!("{address} is {state}"), || self.alone(&sql) == [state]);
    }

    #[track_caller]
    fn await_idle_workers(&self) {
        let sql = "SELECT sum(running), sum(memory_used) FROM pg_stat_workers";
        eventually("the workers hold nothing", || self.alone(sql) == ["0 0"]);
    }
}
