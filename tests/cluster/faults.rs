//! Workers that die or freeze in the middle of a statement, and statements that are cancelled.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::thread;

use rustix::process::Signal;

use super::{Cluster, ROWS};
use crate::support::{Sandbox, Worker, eventually, files, write};

const RETRY: &str = "running a statement again";
const TOTALS: &str = "count(*), count(DISTINCT n), sum(n)";

/// Keeps a statement running on every worker, after its rows have gone by.
struct Hold(PathBuf);

impl Hold {
    fn new(cluster: &Cluster) -> Self {
        let directory = cluster.server.local.join("hold");
        write(directory.join("on"), "");
        Self(directory)
    }

    /// The rows of `t`.
    fn rows(&self) -> String {
        let program = "cat; cd $0; touch $PPID; while [ -e on ]; do sleep 0.05; done";
        format!(
            "SELECT TRANSFORM(k, n, s) USING 'sh -c \"{program}\" {}' AS (k INT, n INT, s STRING) FROM t",
            self.0.display()
        )
    }

    fn await_start(&self, worker: &Worker) {
        let mark = self.0.join(worker.server.process.id().to_string());
        eventually("the worker has read its rows", || mark.exists());
    }

    fn release(&self) {
        std::fs::remove_file(self.0.join("on")).unwrap();
    }
}

fn impatient_cluster() -> Cluster {
    Cluster::of(Worker::trio(), "worker_timeout = '3s'")
}

fn expected_totals() -> [String; 1] {
    [format!("{ROWS} {ROWS} {}", ROWS * (ROWS - 1) / 2)]
}

/// Runs `sql` over held rows, and sends `signal` to a worker that has read its share of them.
fn run_through(signal: Signal, cluster: &Cluster, sql: impl Fn(&str) -> String) -> Vec<String> {
    let (hold, victim, server) = (Hold::new(cluster), &cluster.workers[1], &cluster.server);
    let rows = thread::scope(|scope| {
        scope.spawn(|| {
            hold.await_start(victim);
            victim.server.signal(signal);
            eventually("the statement is run again", || server.log().contains(RETRY));
            hold.release();
        });
        cluster.client.run(&sql(&hold.rows()))
    });
    cluster.await_state(&victim.address, "down");
    rows
}

fn read_through(signal: Signal) -> Cluster {
    let cluster = impatient_cluster();
    let totals = run_through(signal, &cluster, |rows| format!("SELECT {TOTALS} FROM ({rows}) r"));
    assert_eq!(totals, expected_totals());
    assert!(cluster.explain("SELECT count(*) FROM t").contains("on 2 workers"));
    cluster
}

fn write_through(signal: Signal) -> Cluster {
    let cluster = impatient_cluster();
    cluster.client.run(
        "CREATE TABLE copy (k INT, n INT) PARTITIONED BY (p INT);
         INSERT INTO copy PARTITION (p=0) VALUES (-1, -1)",
    );
    run_through(signal, &cluster, |rows| {
        format!("INSERT OVERWRITE TABLE copy PARTITION (p) SELECT k, n, n % 2 FROM ({rows}) r")
    });
    assert_written_once(&cluster);
    cluster
}

#[track_caller]
fn assert_written_once(cluster: &Cluster) {
    assert_eq!(cluster.alone(&format!("SELECT {TOTALS} FROM copy")), expected_totals());
    let table = cluster.server.warehouse.join("copy");
    let lines = |file: &String| std::fs::read_to_string(table.join(file)).unwrap().lines().count();
    assert_eq!(files(&table).iter().map(lines).sum::<usize>(), ROWS);
}

fn thaw(cluster: &Cluster) {
    cluster.workers[1].server.signal(Signal::CONT);
    cluster.await_state(&cluster.workers[1].address, "up");
    cluster.await_idle_workers();
}

#[test]
fn a_read_outlives_a_killed_worker() {
    read_through(Signal::KILL).await_idle_workers();
}

#[test]
fn a_read_outlives_a_frozen_worker() {
    let cluster = read_through(Signal::STOP);
    thaw(&cluster);
    assert_eq!(cluster.client.run(&format!("SELECT {TOTALS} FROM t")), expected_totals());
    assert!(cluster.explain("SELECT count(*) FROM t").contains("on 3 workers"));
}

#[test]
fn explain_analyze_outlives_a_worker_that_has_given_rows() {
    let cluster = impatient_cluster();
    let plan = run_through(Signal::STOP, &cluster, |rows| format!("EXPLAIN ANALYZE {rows}"));
    let transform = plan.iter().find(|line| line.contains("Transform with")).unwrap();
    assert!(transform.contains(&format!("[rows: {ROWS}, ")), "{plan:?}");
}

#[test]
fn a_new_worker_removes_the_spills_of_dead_ones_only() {
    let sandbox = Sandbox::new();
    let start = || Worker::start_with(&["--spill-directory", sandbox.local.to_str().unwrap()]);
    let directories = || -> BTreeSet<PathBuf> {
        sandbox.local.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
    };
    write(sandbox.local.join("skep-worker-notes/today"), "");
    let _living = start();
    let kept = directories();
    let mut killed = start();
    let abandoned = (&directories() - &kept).pop_first().unwrap();
    write(abandoned.join("rows"), "spilled");
    killed.server.signal(Signal::KILL);
    killed.server.process.wait().unwrap();
    let _new = start();
    assert!(!abandoned.exists() && directories().is_superset(&kept));
}

#[test]
fn a_write_outlives_a_killed_worker() {
    write_through(Signal::KILL).await_idle_workers();
}

#[test]
fn a_small_insert_in_a_transaction_outlives_every_worker() {
    let cluster = impatient_cluster();
    let hold = Hold::new(&cluster);
    cluster.client.run("CREATE TABLE copy (k INT, n INT); BEGIN");
    thread::scope(|scope| {
        scope.spawn(|| {
            eventually("rows have been read", || files(&hold.0).len() > 1);
            cluster.workers.iter().for_each(|worker| worker.server.signal(Signal::KILL));
            hold.release();
        });
        cluster.client.run(&format!("INSERT INTO copy SELECT k, n FROM ({}) r", hold.rows()));
    });
    cluster.client.run("COMMIT");
    assert_written_once(&cluster);
}

#[test]
fn a_large_insert_in_a_transaction_outlives_a_frozen_worker() {
    let cluster = impatient_cluster();
    write(cluster.server.local.join("t/filler"), "0,-1,filler\n".repeat(100_000));
    cluster.client.run("CREATE TABLE copy (k INT, n INT); BEGIN");
    run_through(Signal::STOP, &cluster, |rows| {
        format!("INSERT INTO copy SELECT k, n FROM ({rows}) r WHERE n >= 0")
    });
    thaw(&cluster);
    cluster.client.run("COMMIT");
    assert_written_once(&cluster);
}

#[test]
fn a_write_outlives_a_frozen_worker_that_adds_nothing_when_it_wakes() {
    let cluster = write_through(Signal::STOP);
    thaw(&cluster);
    assert_written_once(&cluster);
}

#[test]
fn a_statement_whose_rows_have_reached_the_client_fails() {
    let cluster = impatient_cluster();
    let (hold, client) = (Hold::new(&cluster), &cluster.client);
    client.run(&format!("BEGIN; DECLARE c CURSOR FOR {}", hold.rows()));
    assert_eq!(client.run("FETCH 1 FROM c").len(), 1);
    cluster.workers[1].server.signal(Signal::KILL);
    let error = client.error("FETCH ALL FROM c");
    assert_eq!(error.code().code(), "58000");
    assert!(error.hint().unwrap().contains("Rows had been sent"), "{error:?}");
    assert!(!cluster.server.log().contains(RETRY));
}

#[test]
fn the_server_takes_over_from_its_last_worker() {
    let cluster = Cluster::of(vec![Worker::start_with(&[])], "");
    cluster.client.run("SET skep.distribute=auto; SET skep.distribute.bytes=0");
    cluster.workers[0].server.signal(Signal::KILL);
    assert_eq!(cluster.client.run(&format!("SELECT {TOTALS} FROM t")), expected_totals());
    assert!(cluster.explain("SELECT count(*) FROM t").ends_with("coordinator: no worker is up"));
    cluster.client.run("SET skep.distribute=always");
    assert_eq!(cluster.client.sqlstate("SELECT count(*) FROM t"), "55000");
}

#[test]
fn a_cancel_or_the_end_of_the_server_stops_the_workers() {
    let mut cluster = Cluster::start();
    let endless = "SET skep.distribute=always; SELECT sum(hash(a.n, b.n, c.n)) FROM t a, t b, t c";
    let await_busy_workers = |cluster: &Cluster| {
        let sql = "SELECT count(*) FROM pg_stat_workers WHERE running = 1 AND memory_used > 0";
        eventually("all workers are busy", || cluster.alone(sql) == ["3"]);
    };
    let client = cluster.server.connect();
    let pid = client.run("SELECT pg_backend_pid()").remove(0);
    let cancelled = thread::spawn(move || client.sqlstate(endless));
    await_busy_workers(&cluster);
    cluster.client.run(&format!("SELECT pg_cancel_backend({pid})"));
    assert_eq!(cancelled.join().unwrap(), "57014");
    cluster.await_idle_workers();

    let client = cluster.server.connect();
    let orphaned = thread::spawn(move || client.send(endless).is_err());
    await_busy_workers(&cluster);
    cluster.server.signal(Signal::KILL);
    assert!(orphaned.join().unwrap());
    Cluster::of(std::mem::take(&mut cluster.workers), "").await_idle_workers();
}

#[test]
fn the_server_shows_the_progress_of_its_workers() {
    let cluster = Cluster::start();
    let (hold, client) = (Hold::new(&cluster), cluster.server.connect());
    let sql = format!("SET skep.distribute=always; SELECT {TOTALS} FROM ({}) r", hold.rows());
    let running = thread::spawn(move || client.run(&sql));
    let progress = "SELECT rows_read FROM pg_stat_progress_query WHERE bytes_read = bytes_total";
    eventually("all is read", || cluster.alone(progress).contains(&ROWS.to_string()));
    hold.release();
    assert_eq!(running.join().unwrap(), expected_totals());
}

#[test]
fn a_worker_that_is_told_to_stop_finishes_its_statements() {
    let mut cluster = Cluster::start();
    let (hold, client) = (Hold::new(&cluster), cluster.server.connect());
    let sql = format!("SET skep.distribute=always; SELECT {TOTALS} FROM ({}) r", hold.rows());
    let running = thread::spawn(move || client.run(&sql));
    hold.await_start(&cluster.workers[0]);
    cluster.workers[0].server.signal(Signal::TERM);
    cluster.await_state(&cluster.workers[0].address, "leaving");
    assert!(cluster.explain("SELECT count(*) FROM t").contains("on 2 workers"));
    hold.release();
    assert_eq!(running.join().unwrap(), expected_totals());
    assert!(cluster.workers[0].server.process.wait().unwrap().success());
    assert!(!cluster.server.log().contains(RETRY));
}
