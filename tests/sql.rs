//! Runs each `tests/sql/*.slt` file on a fresh server, alone and with workers.
//! `SLT=join` runs those whose name has `join`.
//!
//! - Connections start with `skep.output=hive`. NULL prints as `NULL`, and '' as `(empty)`.
//! - `statement error (42P01)` matches a SQLSTATE, and other text the message and its hint.
//! - The server and `system` commands run in a directory that statements may use, beside
//!   `../warehouse`. TRANSFORM is allowed.
//! - The query `NOTICES` gives the notices and warnings of the statement before it.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{Arc, Mutex};
use std::{env, fmt, io, thread};

use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Record, Runner};
use tokio_postgres::SimpleQueryMessage;

use crate::support::{Client, Sandbox, Server, Worker};

/// Why a statement that reads a table may stay off the workers.
const STAYING: &[&str] =
    &["it runs a subquery for each value", "it calls name_of", "its TRANSFORM may need"];

thread_local! {
    /// Where `system` commands run. sqllogictest gives them no access to the connection.
    static DIRECTORY: RefCell<PathBuf> = RefCell::default();
}

struct Connection(Client);

#[derive(Debug)]
struct Failure(tokio_postgres::Error);

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_db_error() {
            Some(error) => write!(
                f,
                "{} {}",
                error.code().code(),
                [Some(error.message()), error.hint()]
                    .iter()
                    .flatten()
                    .copied()
                    .collect::<Vec<_>>()
                    .join(" ")
            ),
            None => self.0.fmt(f),
        }
    }
}

impl std::error::Error for Failure {}

impl Connection {
    fn answer(&self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Failure> {
        let notices = self.0.notices();
        if sql == "NOTICES" {
            return Ok(DBOutput::Rows {
                types: Vec::new(),
                rows: notices.into_iter().map(|notice| vec![notice]).collect(),
            });
        }
        let messages = self.0.send(sql).map_err(Failure)?;
        let has_rows =
            messages.iter().any(|message| matches!(message, SimpleQueryMessage::RowDescription(_)));
        if let Some(SimpleQueryMessage::CommandComplete(count)) =
            messages.last().filter(|_| !has_rows)
        {
            return Ok(DBOutput::StatementComplete(*count));
        }
        let text = |value: Option<&str>| {
            value.map_or("NULL", |text| if text.is_empty() { "(empty)" } else { text }).to_owned()
        };
        Ok(DBOutput::Rows {
            types: Vec::new(),
            rows: Client::rows(&messages).map(|row| row.into_iter().map(text).collect()).collect(),
        })
    }
}

#[async_trait::async_trait]
impl AsyncDB for Connection {
    type Error = Failure;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Failure> {
        self.answer(sql)
    }

    async fn shutdown(&mut self) {}

    async fn run_command(mut command: Command) -> io::Result<Output> {
        DIRECTORY.with_borrow(|directory| command.current_dir(directory).output())
    }

    fn error_sql_state(failure: &Failure) -> Option<String> {
        failure.0.code().map(|state| state.code().to_owned())
    }
}

/// Goes on past a failure, so that one run shows them all.
fn failures_in(file: &Path, workers: &[Worker]) -> Vec<String> {
    let server = Server::start_in(Arc::new(Sandbox::new()), |command| {
        Worker::employ(workers, command.arg("--allow-transform"));
    });
    DIRECTORY.set(server.local.clone());
    let mut config = server.config();
    config.options("-c skep.output=hive -c skep.distribute=always");
    let mut runner = Runner::new(|| {
        std::future::ready(Client::connect(&config).map(Connection).map_err(Failure))
    });
    let records = match sqllogictest::parse_file(file) {
        Ok(records) => {
            records.into_iter().take_while(|record| !matches!(record, Record::Halt { .. }))
        }
        Err(error) => return vec![error.to_string()],
    };
    let errors = records.filter_map(|record| runner.run(record).err());
    let mut failures: Vec<_> = errors.map(|error| error.display(false).to_string()).collect();
    let is_unforeseen = |line: &&str| {
        line.split_once("runs on the coordinator: ")
            .is_some_and(|(_, reason)| !STAYING.iter().any(|start| reason.starts_with(start)))
    };
    failures.extend(server.log().lines().filter(is_unforeseen).map(str::to_owned));
    failures
}

#[test]
fn sql_files() {
    run_files(&[]);
}

#[test]
fn sql_files_on_workers() {
    let workers = Worker::trio();
    run_files(&workers);
    let server = Server::start_in(Arc::new(Sandbox::new()), |it| Worker::employ(&workers, it));
    let least = if env::var("SLT").is_ok() { 0 } else { 200 };
    let sql = format!("SELECT state, statements >= {least} FROM pg_stat_workers");
    assert_eq!(server.connect().run(&sql), ["up t"; 3]);
}

fn run_files(workers: &[Worker]) {
    let pattern = format!(
        "{}/tests/sql/*{}*.slt",
        env!("CARGO_MANIFEST_DIR"),
        env::var("SLT").unwrap_or_default()
    )
    .replace("**", "*");
    let files: Vec<PathBuf> = glob::glob(&pattern).unwrap().flatten().collect();
    assert!(!files.is_empty(), "no file matches {pattern}");
    let (queue, failures) = (Mutex::new(files.iter()), Mutex::new(Vec::new()));
    let next = || queue.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                std::iter::from_fn(next)
                    .map(|file| failures_in(file, workers))
                    .for_each(|found| failures.lock().unwrap().extend(found))
            });
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{}\n{} records failed", failures.join("\n"), failures.len());
}
