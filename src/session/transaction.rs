//! BEGIN, COMMIT, ROLLBACK and savepoints.

use std::sync::Arc;

use super::run::{Outcome, Run};
use super::statement::Lifetime;
use super::{Session, State};
use crate::error::Result;
use crate::settings::{Settings, on_off};
use crate::sql::command::{Command, Modes, TransactionCommand};
use crate::sql::{Ident, Statement};
use crate::warehouse::{Editor, Snapshot, Table};
use crate::{bail, error};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TransactionStatus {
    /// Outside BEGIN and COMMIT.
    #[default]
    Idle,
    Open,
    /// A statement has failed, and only a rollback is accepted.
    Failed,
}

pub(super) struct Transaction {
    status: TransactionStatus,
    start: State,
    savepoints: Vec<(String, State)>,
    /// What every statement reads, above READ COMMITTED.
    snapshot: Option<Snapshot>,
    has_read: bool,
}

impl Session {
    pub fn transaction_status(&self) -> TransactionStatus {
        self.transaction.as_ref().map_or(TransactionStatus::Idle, |transaction| transaction.status)
    }

    pub(super) fn is_implicit(&self) -> bool {
        self.transaction
            .as_ref()
            .is_some_and(|transaction| transaction.status == TransactionStatus::Idle)
    }

    pub(super) fn begin_implicit(&mut self) -> &mut Transaction {
        self.transaction.get_or_insert_with(|| Transaction {
            status: TransactionStatus::Idle,
            start: self.state.clone(),
            savepoints: Vec::new(),
            snapshot: None,
            has_read: false,
        })
    }

    /// Records an error: an open transaction fails, and an implicit one is rolled back.
    pub fn fail(&mut self) {
        match &mut self.transaction {
            Some(transaction) if transaction.status != TransactionStatus::Idle => {
                transaction.status = TransactionStatus::Failed
            }
            _ => self.rollback(),
        }
        self.report(None);
    }

    pub(super) fn check_usable(&self, statement: &Statement) -> Result<()> {
        use TransactionCommand::{Commit, Rollback, RollbackTo};
        let ends_failure = matches!(statement, Statement::Command(command)
            if matches!(**command, Command::Transaction(Commit | Rollback | RollbackTo(_))));
        if self.transaction_status() == TransactionStatus::Failed && !ends_failure {
            bail!(
                InFailedSqlTransaction,
                "current transaction is aborted, commands ignored until end of transaction block"
            );
        }
        Ok(())
    }

    fn isolation(&self) -> &str {
        self.state.settings.effective("transaction_isolation").unwrap_or_default()
    }

    pub(super) fn snapshot(&mut self) -> Result<Snapshot> {
        let changes = Arc::clone(&self.state.changes);
        if self.isolation() == "serializable"
            && self.service.warehouse.has_metastore()
            && self.transaction.is_some()
        {
            return Err(error!(FeatureNotSupported, "SERIALIZABLE is not supported with a metastore, where skep cannot see Hive's commits")
                .hint("Use REPEATABLE READ."));
        }
        let repeats_reads = matches!(self.isolation(), "repeatable read" | "serializable");
        if let Some(Transaction { snapshot: Some(first), .. }) = &self.transaction {
            return Ok(first.with_changes(changes));
        }
        let snapshot =
            self.service.warehouse.snapshot(changes, Arc::clone(&self.service.boundary))?;
        if let Some(transaction) = &mut self.transaction {
            transaction.snapshot = repeats_reads.then(|| snapshot.clone());
            transaction.has_read = true;
        }
        Ok(snapshot)
    }

    /// Once a transaction has read, it can only become read-only. `before` is how it was.
    pub(super) fn check_mode_change(&self, before: &Settings) -> Result<()> {
        let is_read_only = |settings: &Settings| settings.flag("transaction_read_only", false);
        let is_loosened = is_read_only(before) && !is_read_only(&self.state.settings);
        let is_changed =
            is_loosened || before.effective("transaction_isolation") != Some(self.isolation());
        if is_changed && self.transaction.as_ref().is_some_and(|transaction| transaction.has_read) {
            bail!(ActiveSqlTransaction, "the mode of a transaction must be set before any query");
        }
        Ok(())
    }

    /// Whether the transaction and the user may change anything outside this session.
    pub(super) fn check_writer(&self) -> Result<()> {
        if self.state.settings.flag("transaction_read_only", false) {
            bail!(ReadOnlySqlTransaction, "cannot write in a read-only transaction");
        }
        self.user.check_writer()
    }

    pub(super) fn check_write_in(&self, database: &str) -> Result<()> {
        self.check_writer().and_then(|()| self.user.check_read(database))
    }

    /// Anyone may write a temporary table whose files are the session's own.
    pub(super) fn check_write(&self, table: &Table) -> Result<()> {
        let is_private = table.temporary
            && table.location.starts_with(&self.service.warehouse.state_directory().into());
        if is_private { Ok(()) } else { self.check_write_in(&table.database) }
    }

    fn rollback(&mut self) {
        if let Some(transaction) = self.transaction.take() {
            self.state = transaction.start;
        }
        self.portals.retain(|_, portal| portal.lifetime == Lifetime::Held);
    }

    fn set_modes(&mut self, modes: Modes, prefix: &str) -> Result<()> {
        let read_only = modes.read_only.map(on_off);
        for (name, value) in
            [("transaction_isolation", modes.isolation), ("transaction_read_only", read_only)]
        {
            if value.is_some() {
                self.set(&format!("{prefix}{name}"), value)?;
            }
        }
        Ok(())
    }

    /// The transaction that BEGIN opened.
    fn block(&mut self, statement: &str) -> Result<&mut Transaction> {
        let open = self
            .transaction
            .as_mut()
            .filter(|transaction| transaction.status != TransactionStatus::Idle);
        open.ok_or_else(|| {
            error!(NoActiveSqlTransaction, "{statement} can only be used in transaction blocks")
        })
    }
}

impl Transaction {
    fn savepoint(&self, name: &Ident) -> Result<usize> {
        let found = self.savepoints.iter().rposition(|(known, _)| known == name.label());
        found.ok_or_else(|| {
            error!(InvalidSavepoint, "savepoint \"{}\" does not exist", name.label()).at(name.span)
        })
    }
}

impl Run<'_> {
    pub fn transaction_command(&mut self, command: &TransactionCommand) -> Result<Outcome> {
        let status = self.transaction_status();
        let is_end = matches!(command, TransactionCommand::Commit | TransactionCommand::Rollback);
        if is_end && status == TransactionStatus::Idle {
            self.warn("there is no transaction in progress")?;
        }
        let tag = match command {
            TransactionCommand::Begin(modes) => {
                if status == TransactionStatus::Open {
                    self.warn("there is already a transaction in progress")?;
                }
                self.begin_implicit().status = TransactionStatus::Open;
                self.set_modes(*modes, "").map(|()| "BEGIN")?
            }
            TransactionCommand::SetModes(modes) => self.set_modes(*modes, "").map(|()| "SET")?,
            TransactionCommand::SetDefaultModes(modes) => {
                self.set_modes(*modes, "default_").map(|()| "SET")?
            }
            TransactionCommand::Commit if status != TransactionStatus::Failed => {
                self.commit().map(|()| "COMMIT")?
            }
            TransactionCommand::Commit | TransactionCommand::Rollback => {
                self.rollback();
                "ROLLBACK"
            }
            TransactionCommand::Savepoint(name) => {
                let state = self.state.clone();
                self.block("SAVEPOINT")?.savepoints.push((name.label().to_owned(), state));
                "SAVEPOINT"
            }
            TransactionCommand::Release(name) => {
                let transaction = self.block("RELEASE SAVEPOINT")?;
                transaction.savepoints.truncate(transaction.savepoint(name)?);
                "RELEASE"
            }
            TransactionCommand::RollbackTo(name) => {
                let transaction = self.block("ROLLBACK TO SAVEPOINT")?;
                let index = transaction.savepoint(name)?;
                transaction.savepoints.truncate(index + 1);
                transaction.status = TransactionStatus::Open;
                self.state = transaction.savepoints[index].1.clone();
                "ROLLBACK"
            }
        };
        Ok(tag.into())
    }

    pub fn commit_implicit(&mut self) -> Result<()> {
        if self.transaction_status() == TransactionStatus::Idle { self.commit() } else { Ok(()) }
    }

    /// Ends the transaction, one way or the other.
    fn commit(&mut self) -> Result<()> {
        self.store_changes().inspect_err(|_| self.rollback())?;
        self.transaction = None;
        self.portals.retain(|_, portal| portal.lifetime != Lifetime::Transaction);
        self.portals.values_mut().for_each(|portal| portal.lifetime = Lifetime::Held);
        self.end_local_settings();
        Ok(())
    }

    fn store_changes(&mut self) -> Result<()> {
        self.seal_buffers()?;
        if self.state.changes.is_empty() {
            // Changes to temporary tables alone need no commit.
            return Ok(());
        }
        if self.isolation() == "serializable" {
            let mut editor = Editor::new(&self.snapshot()?);
            editor.assume_no_other_commit();
            self.state.changes = editor.finish();
        }
        self.backend.check()?;
        self.state.changes = self.service.warehouse.commit(&self.state.changes)?;
        self.service.janitor.wake();
        Ok(())
    }
}
