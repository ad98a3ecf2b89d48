//! One statement being run: choosing what runs it, waiting for it, and its closing line.

use std::future::Future;
use std::ops::{Deref, DerefMut};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use indicatif::{HumanBytes, HumanCount};

use super::rows::Rows;
use super::statement::Stage;
use super::{Client, Completion, Notice, Portal, Session, Severity};
use crate::bind::Parameter;
use crate::error::{Code, Error, Result};
use crate::plan::{Job, Progress};
use crate::sql::Statement;
use crate::sql::command::Command;
use crate::types::Typed;
use crate::{bail, error};

/// How often a waiting statement looks at its client and its time limit.
const TICK: Duration = Duration::from_millis(50);
/// How often `skep.progress` sends a notice.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
const MAX_RETRIES: usize = 10;
/// How much of a statement is logged.
const LOGGED_CHARACTERS: usize = 1000;

/// A session and its client, for the length of one statement.
pub(super) struct Run<'a> {
    pub session: &'a mut Session,
    pub client: &'a mut dyn Client,
    pub parameters: Vec<Parameter>,
    pub now: DateTime<Utc>,
    /// How many `source` commands this statement is inside.
    pub depth: usize,
    /// The work that the closing line reports.
    pub job: Option<Job>,
    pub row_count: Option<u64>,
    started: Instant,
    deadline: Option<Instant>,
    last_tick: Instant,
    last_notice: Instant,
}

pub(super) enum Outcome {
    /// With the command tag.
    Done(String),
    Rows(Rows),
}

impl From<&str> for Outcome {
    fn from(tag: &str) -> Self {
        Self::Done(tag.to_owned())
    }
}

impl Deref for Run<'_> {
    type Target = Session;

    fn deref(&self) -> &Session {
        self.session
    }
}

impl DerefMut for Run<'_> {
    fn deref_mut(&mut self) -> &mut Session {
        self.session
    }
}

impl<'a> Run<'a> {
    pub fn new(
        session: &'a mut Session,
        client: &'a mut dyn Client,
        parameters: Vec<Typed>,
    ) -> Self {
        let started = Instant::now();
        Self {
            deadline: session
                .state
                .settings
                .limit("statement_timeout")
                .and_then(|limit| started.checked_add(limit)),
            session,
            client,
            parameters: parameters.into_iter().map(Parameter::Value).collect(),
            now: Utc::now(),
            depth: 0,
            job: None,
            row_count: None,
            started,
            last_tick: started,
            last_notice: started,
        }
    }

    pub fn execute(
        &mut self,
        statement: &Statement,
        portal: &mut Portal,
        limit: Option<u64>,
    ) -> Result<Completion> {
        self.check_usable(statement)?;
        if matches!(portal.stage, Stage::Ready)
            && let Some(tag) = self.start(statement, portal)?
        {
            return Ok(Completion::Done(tag));
        }
        let Stage::Reading(rows) = &mut portal.stage else {
            bail!(ObjectNotInPrerequisiteState, "the portal has already been run");
        };
        let formats =
            if portal.formats.is_empty() && rows.binary { vec![1] } else { portal.formats.clone() };
        self.client.start_rows(&self.session.shape(rows.columns.clone(), formats))?;
        let count = self.drain(rows, limit, |run, batch| run.client.send_rows(&batch))?;
        self.service.metrics.rows_sent.fetch_add(count, Relaxed);
        self.apply_assignments()?;
        Ok(if limit == Some(count) {
            Completion::Suspended
        } else {
            Completion::Done(rows.tag(count))
        })
    }

    /// DDL that stands alone and reads no data is run again if another commit gets in first, so
    /// that jobs which all start with CREATE TABLE IF NOT EXISTS can start together.
    pub fn execute_and_commit(
        &mut self,
        statement: &Statement,
        portal: &mut Portal,
    ) -> Result<Completion> {
        let is_quick = matches!(statement, Statement::Command(command) if matches!(&**command, Command::Definition(definition) if !definition.reads_data()));
        let mut retries = if is_quick && self.transaction.is_none() { MAX_RETRIES } else { 0 };
        loop {
            let completion = self.execute(statement, portal, None)?;
            match self.commit_implicit() {
                Err(error) if error.code() == Code::SerializationFailure && retries > 0 => {
                    retries -= 1
                }
                committed => return committed.map(|()| completion),
            }
            portal.stage = Stage::Ready;
        }
    }

    /// Runs a statement up to its rows. Returns the tag of one that has none.
    pub fn start(&mut self, statement: &Statement, portal: &mut Portal) -> Result<Option<String>> {
        self.check_usable(statement)?;
        self.begin_implicit();
        self.backend.assignments.lock().clear();
        *self.backend.pause.lock() = Duration::ZERO;
        portal.stage = Stage::Done;
        match self.dispatch(statement)? {
            Outcome::Done(tag) => Ok(Some(tag)),
            Outcome::Rows(rows) => {
                portal.stage = Stage::Reading(rows.into());
                Ok(None)
            }
        }
    }

    pub fn dispatch(&mut self, statement: &Statement) -> Result<Outcome> {
        self.check()?;
        match statement {
            Statement::Query(query) => self.query(query).map(Outcome::Rows),
            Statement::Insert(insert) => self.insert(insert),
            Statement::Modify(modify) => self.modify(modify),
            Statement::Explain { analyze, statement } => {
                self.explain(statement, *analyze).map(Outcome::Rows)
            }
            Statement::Command(command) => match &**command {
                Command::Session(command) => self.session_command(command),
                Command::Transaction(command) => self.transaction_command(command),
                Command::Cursor(command) => self.cursor_command(command),
                Command::Definition(definition) => self.define(definition),
                Command::Show(show) => self.show(show).map(Outcome::Rows),
                Command::Load(load) => self.load(load),
                Command::Copy(copy) => self.copy(copy),
                Command::Dfs(words) => self.dfs(words),
                Command::Source(path) => self.source(path),
                Command::Shell(command) => self.shell(command),
            },
        }
    }

    pub fn notice(&mut self, message: impl Into<String>) -> Result<()> {
        let is_wanted =
            !matches!(self.state.settings.get("client_min_messages"), Some("warning" | "error"));
        if is_wanted {
            self.client.notice(Notice { severity: Severity::Notice, message: message.into() })
        } else {
            Ok(())
        }
    }

    pub fn warn(&mut self, message: impl Into<String>) -> Result<()> {
        let is_wanted = self.state.settings.get("client_min_messages") != Some("error");
        if is_wanted {
            self.client.notice(Notice { severity: Severity::Warning, message: message.into() })
        } else {
            Ok(())
        }
    }

    /// Fails if the statement is cancelled, out of time, or has lost its client.
    pub fn check(&mut self) -> Result<()> {
        self.backend.check()?;
        let now = Instant::now();
        if self.deadline.is_some_and(|deadline| now >= deadline) {
            return Err(error!(QueryCanceled, "canceling statement due to statement timeout"));
        }
        if now - self.last_tick >= TICK {
            self.last_tick = now;
            let progress = self.job.as_ref().map(Job::progress);
            if let Some(progress) =
                progress.as_ref().filter(|_| now - self.last_notice >= PROGRESS_INTERVAL)
                && self.state.settings.flag("skep.progress", false)
                && !self.service.is_script()
            {
                self.last_notice = now;
                self.notice(progress_line(progress))?;
            }
            self.client.keep_waiting()?;
            if let Some(progress) = progress {
                self.client.show_progress(progress);
            }
        }
        Ok(())
    }

    /// Polls a future on this thread. It keeps its own time, because the runtime's timers are
    /// late when every worker is busy.
    pub fn wait<T>(&mut self, future: impl Future<Output = T>) -> Result<T> {
        struct Unpark(Thread);
        impl Wake for Unpark {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let mut future = pin!(future);
        self.backend.attend();
        loop {
            self.check()?;
            // Inside the runtime the future can spawn tasks, and is made to yield now and then.
            let poll = async { future.as_mut().poll(&mut Context::from_waker(&waker)) };
            match self.service.workers.handle().block_on(poll) {
                Poll::Ready(value) => return self.pause().map(|()| value),
                Poll::Pending => thread::park_timeout(TICK),
            }
        }
    }

    /// Carries out the calls of `pg_sleep` so far.
    fn pause(&mut self) -> Result<()> {
        let (time, start) = (std::mem::take(&mut *self.backend.pause.lock()), Instant::now());
        while start.elapsed() < time {
            thread::park_timeout(time.saturating_sub(start.elapsed()).min(TICK));
            self.check()?;
        }
        Ok(())
    }

    /// Logs and counts the statement, and sends its closing line.
    pub fn conclude(&mut self, text: &str, completion: Result<Completion>) -> Result<Completion> {
        let (elapsed, metrics) = (self.started.elapsed(), &self.session.service.metrics);
        metrics.microseconds.fetch_add(elapsed.as_micros() as u64, Relaxed);
        let completion = completion.inspect_err(|error| self.log_failure(text, error))?;
        let Completion::Done(tag) = &completion else { return Ok(completion) };
        metrics.statements.fetch_add(1, Relaxed);
        let (pid, user, ms) =
            (self.backend.pid, &self.user.name, elapsed.as_micros() as f64 / 1000.0);
        tracing::info!(pid, user, ms, tag, statement = loggable(text), "statement");
        let is_quiet = matches!(tag.as_str(), "SET" | "RESET" | "SHOW" | "SOURCE");
        if self.state.settings.flag("skep.progress", false) && !is_quiet {
            let line = self.closing_line(tag, elapsed);
            self.client.notice(Notice { severity: Severity::Notice, message: line })?;
        }
        Ok(completion)
    }

    fn closing_line(&self, tag: &str, elapsed: Duration) -> String {
        let mut lines = self.job.as_ref().map(Job::stages).unwrap_or_default();
        let verb =
            tag.trim_end_matches(|character: char| character.is_ascii_digit() || character == ' ');
        let rows = match self.row_count {
            Some(1) => " 1 row".to_owned(),
            Some(count) => format!(" {} rows", HumanCount(count)),
            None => String::new(),
        };
        lines.push(format!("OK: {verb}{rows} in {:.3} s", elapsed.as_secs_f64()));
        lines.join("\n")
    }
}

impl Session {
    pub(super) fn log_failure(&self, text: &str, error: &Error) {
        self.service.metrics.statements.fetch_add(1, Relaxed);
        self.service.metrics.failures.fetch_add(1, Relaxed);
        let (pid, user, sqlstate) = (self.backend.pid, &self.user.name, error.code().sqlstate());
        let error = if may_hold_secret(text) { "" } else { loggable(error.message()) };
        tracing::info!(pid, user, sqlstate, error, statement = loggable(text), "statement failed");
    }
}

fn progress_line(progress: &Progress) -> String {
    let percent =
        (100 * progress.bytes_read).checked_div(progress.bytes_total).unwrap_or(100).min(100);
    let (total, rows) = (HumanBytes(progress.bytes_total), HumanCount(progress.rows_read));
    format!("read {percent}% of {total}, {rows} rows")
}

fn may_hold_secret(text: &str) -> bool {
    let start = text.chars().take(LOGGED_CHARACTERS).collect::<String>().to_lowercase();
    ["password", "passwd", "secret", "identified", "token"].iter().any(|word| start.contains(word))
        || crate::storage::spells_credentials(text)
}

/// The start of a statement; of one that may hold a secret, only its first word.
fn loggable(text: &str) -> &str {
    if may_hold_secret(text) {
        return text.split(|character: char| !character.is_alphabetic()).next().unwrap_or_default();
    }
    text.char_indices().nth(LOGGED_CHARACTERS).map_or(text, |(end, _)| &text[..end])
}
