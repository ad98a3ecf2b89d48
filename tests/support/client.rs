//! A connection whose calls block.

use std::future::{Future, poll_fn};
use std::sync::mpsc::{Receiver, channel};

use itertools::Itertools;
use tokio::runtime::Runtime;
use tokio_postgres::error::DbError;
use tokio_postgres::{AsyncMessage, Config, Error, NoTls, SimpleQueryMessage};

pub struct Client {
    pub driver: tokio_postgres::Client,
    runtime: Runtime,
    notices: Receiver<String>,
}

impl Client {
    pub fn connect(config: &Config) -> Result<Self, Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (driver, mut connection) = runtime.block_on(config.connect(NoTls))?;
        let (sender, notices) = channel();
        runtime.spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await
            {
                if let AsyncMessage::Notice(notice) = message {
                    let _ = sender.send(format!("{}: {}", notice.severity(), notice.message()));
                }
            }
        });
        Ok(Self { driver, runtime, notices })
    }

    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    pub fn send(&self, sql: &str) -> Result<Vec<SimpleQueryMessage>, Error> {
        self.block_on(self.driver.simple_query(sql))
    }

    /// Runs statements that must succeed. Returns their rows, with a space between values.
    #[track_caller]
    pub fn run(&self, sql: &str) -> Vec<String> {
        match self.send(sql) {
            Ok(messages) => Self::rows(&messages)
                .map(|row| row.into_iter().map(|value| value.unwrap_or("NULL")).join(" "))
                .collect(),
            Err(error) => panic!("{sql:.2000}: {error:?}"),
        }
    }

    /// Runs statements that must fail.
    #[track_caller]
    pub fn error(&self, sql: &str) -> DbError {
        match self.send(sql).as_ref().map_err(Error::as_db_error) {
            Err(Some(error)) => error.clone(),
            other => panic!("{sql:.300}: expected an error, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn sqlstate(&self, sql: &str) -> String {
        self.error(sql).code().code().to_owned()
    }

    /// The notices and warnings since the last call.
    pub fn notices(&self) -> Vec<String> {
        self.notices.try_iter().collect()
    }

    pub fn rows(messages: &[SimpleQueryMessage]) -> impl Iterator<Item = Vec<Option<&str>>> {
        messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some((0..row.len()).map(|at| row.get(at)).collect()),
            _ => None,
        })
    }
}
