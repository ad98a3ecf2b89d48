//! Runs each `tests/sql/*.slt` file on a fresh server. `SLT=join` runs those whose name has `join`.
//!
//! - Connections start with `skep.output=hive`. NULL prints as `NULL`, and '' as `(empty)`.
//! - `statement error (42P01)` matches a SQLSTATE, and other text the message and its hint.
//! - The server and `system` commands run in a directory that statements may use, beside
//!   `../warehouse`. TRANSFORM is allowed.
//! - The query `NOTICES` gives the notices and warnings of the statement before it.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::Mutex;
use std::{env, fmt, io, thread};

use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Record, Runner};
use tokio_postgres::SimpleQueryMessage;

use crate::support::{Client, Server};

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
fn failures_in(file: &Path) -> Vec<String> {
    let server = Server::start_with(&["--allow-transform"]);
    DIRECTORY.set(server.local.clone());
    let mut config = server.config();
    config.options("-c skep.output=hive");
    let mut runner = Runner::new(|| {
        std::future::ready(Client::connect(&config).map(Connection).map_err(Failure))
    });
    let records = match sqllogictest::parse_file(file) {
        Ok(records) => {
            records.into_iter().take_while(|record| !matches!(record, Record::Halt { .. }))
        }
        Err(error) => return vec![error.to_string()],
    };
    records
        .filter_map(|record| runner.run(record).err())
        .map(|error| error.display(false).to_string())
        .collect()
}

#[test]
fn sql_files() {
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
                    .map(|file| failures_in(file))
                    .for_each(|found| failures.lock().unwrap().extend(found))
            });
        }
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{}\n{} records failed", failures.join("\n"), failures.len());
}
