//! A commit's edits to the metastore: making them, undoing them, and looking behind them.
//!
//! A metastore has no transaction over several calls and keeps no history. So the journal holds
//! each record as it was before the commit, as it does for files.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::client::{Client, if_found};
use super::decode::{self, CHANGED_AT, COMMIT_MARK, STATISTICS_ARE_EXACT, key_of};
use super::fields::{database, descriptor, partition, table};
use super::value::Record;
use crate::bail;
use crate::error::{Code, Result};
use crate::warehouse::Checkpoint;
use crate::warehouse::table::TableKey;

/// Hive 4 sets it on a table that it has made external, and whose files follow its name even so.
const TRANSLATED: &str = "TRANSLATED_TO_EXTERNAL";
/// The states of a table's record between two calls that belong together.
const BEING_RENAMED: &str = "renaming";
const BEING_RESTORED: &str = "undone";

#[derive(Debug, Serialize, Deserialize)]
pub struct Edits {
    pub address: String,
    mark: String,
    /// Seconds since 1970.
    time: String,
    /// In the order in which they are made.
    pub list: Vec<Edit>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Edit {
    Database(Change),
    /// With all of its partitions, by name, if it is dropped or renamed.
    Table(Change, Option<Vec<(String, Record)>>),
    Partitions(TableKey, Vec<(String, Change)>),
}

/// `None` is the absence of a record.
#[derive(Debug, Serialize, Deserialize)]
pub struct Change {
    pub before: Option<Record>,
    pub after: Option<Record>,
}

impl Edits {
    pub fn new(address: &str) -> Self {
        Self {
            address: address.to_owned(),
            mark: format!("{:016x}", rand::random::<u64>()),
            time: chrono::Utc::now().timestamp().to_string(),
            list: Vec::new(),
        }
    }

    /// Signs a record whose parameters are in `field`, and has Hive stop answering from its statistics.
    pub fn signed(&self, mut record: Record, field: i16) -> Record {
        let mut parameters = record.properties(field);
        parameters.remove(STATISTICS_ARE_EXACT);
        parameters.insert(COMMIT_MARK.to_owned(), self.mark.clone());
        parameters.insert(CHANGED_AT.to_owned(), self.time.clone());
        record.set(field, &parameters);
        record
    }

    /// Whether this commit wrote the record, and nobody has since. Hive keeps the mark, but not the time.
    fn is_own(&self, record: &Record, field: i16) -> bool {
        let parameters = record.properties(field);
        parameters.get(COMMIT_MARK) == Some(&self.mark)
            && parameters.get(CHANGED_AT) == Some(&self.time)
    }

    /// A table's record, marked so that an undo knows it if the next call is never made.
    fn in_state(&self, record: &Record, state: &str) -> Record {
        let (mut record, mut parameters) = (record.clone(), record.properties(table::PARAMETERS));
        parameters.insert(COMMIT_MARK.to_owned(), format!("{} {state}", self.mark));
        record.set(table::PARAMETERS, &parameters);
        record
    }

    fn is_in_state(&self, record: &Record, state: &str) -> bool {
        record.properties(table::PARAMETERS).get(COMMIT_MARK)
            == Some(&format!("{} {state}", self.mark))
    }

    pub fn apply(&self, client: &Client, checkpoint: &Checkpoint) -> Result<()> {
        for edit in &self.list {
            checkpoint()?;
            match edit {
                Edit::Database(Change { before, after }) => {
                    change_database(client, before.as_ref(), after.as_ref())?
                }
                Edit::Table(Change { before, after }, _) => {
                    let before = before.as_ref().map(|before| self.in_state(before, BEING_RENAMED));
                    change_table(client, before.as_ref(), after.as_ref())?
                }
                Edit::Partitions(table, changes) => {
                    let changes = changes.iter().map(|(name, change)| {
                        (name, change.before.is_some(), change.after.as_ref())
                    });
                    change_partitions(client, table, changes)?;
                }
            }
        }
        Ok(())
    }

    /// Undoes those edits that were made and that nobody has built on.
    pub fn undo(&self, client: &Client, checkpoint: &Checkpoint) -> Result<()> {
        for edit in self.list.iter().rev() {
            checkpoint()?;
            let undone = match edit {
                Edit::Database(change) => self.undo_database(client, change),
                Edit::Table(change, partitions) => {
                    self.undo_table(client, change, partitions.as_deref().unwrap_or_default())
                }
                Edit::Partitions(table, changes) => self.undo_partitions(client, table, changes),
            };
            match undone {
                // Asking again would only hold up every later commit.
                Err(cause) if cause.code() != Code::IoError => {
                    tracing::error!(%cause, "the metastore keeps part of a failed commit")
                }
                undone => undone?,
            }
        }
        Ok(())
    }

    fn undo_database(&self, client: &Client, Change { before, after }: &Change) -> Result<()> {
        let name =
            after.iter().chain(before).next().map_or("", |record| record.text(database::NAME));
        let now = client.database(name)?;
        if now.as_ref().map_or(after.is_none(), |now| self.is_own(now, database::PARAMETERS)) {
            change_database(client, now.as_ref(), before.as_ref())?;
        }
        Ok(())
    }

    fn undo_table(
        &self,
        client: &Client,
        Change { before, after }: &Change,
        partitions: &[(String, Record)],
    ) -> Result<()> {
        let Some(key) = after.iter().chain(before).next().map(key_of) else { return Ok(()) };
        let now = client.table(&key)?;
        let (Some(dropped), None) = (before, after) else {
            let mut changed = now.filter(|now| self.is_own(now, table::PARAMETERS));
            if let Some(old_key) =
                before.as_ref().map(key_of).filter(|old| changed.is_none() && *old != key)
            {
                changed =
                    client.table(&old_key)?.filter(|now| self.is_in_state(now, BEING_RENAMED));
            }
            return changed.map_or(Ok(()), |now| change_table(client, Some(&now), before.as_ref()));
        };
        match now {
            None => client.create_table(&self.in_state(dropped, BEING_RESTORED))?,
            Some(now) if self.is_in_state(&now, BEING_RESTORED) => {}
            Some(_) => return Ok(()),
        }
        let present = client.partition_names(&key, &[])?.into_iter().collect::<HashSet<_>>();
        let missing = partitions.iter().filter(|(name, _)| !present.contains(name));
        client.add_partitions(&key, &missing.map(|(_, record)| record).collect::<Vec<_>>())
    }

    fn undo_partitions(
        &self,
        client: &Client,
        key: &TableKey,
        changes: &[(String, Change)],
    ) -> Result<()> {
        let Some(owner) = client.table(key)? else { return Ok(()) };
        // Until an edit that gives the table this name is made, the name may be another table's.
        let writes_table = |edit: &Edit| matches!(edit, Edit::Table(Change { after: Some(after), .. }, _) if key_of(after) == *key);
        if self.list.iter().any(writes_table) && !self.is_own(&owner, table::PARAMETERS) {
            return Ok(());
        }
        let names: Vec<_> = changes.iter().map(|(name, _)| name.clone()).collect();
        let present = if_found(client.partitions(key, &names))?.unwrap_or_default();
        let present: HashMap<_, _> =
            present.iter().map(|record| (decode::stored_values(record), record)).collect();
        let reversed = changes.iter().filter_map(|(name, Change { before, after })| {
            let now = present.get(&decode::stored_values(after.iter().chain(before).next()?));
            let was_made =
                now.map_or(after.is_none(), |now| self.is_own(now, partition::PARAMETERS));
            was_made.then_some((name, now.is_some(), before.as_ref()))
        });
        change_partitions(client, key, reversed)
    }
}

fn change_database(client: &Client, from: Option<&Record>, to: Option<&Record>) -> Result<()> {
    match (from, to) {
        (None, Some(new)) => client.create_database(new),
        (Some(old), None) => client.drop_database(old.text(database::NAME)),
        (Some(_), Some(new)) => {
            client.alter_database(new)?;
            // Hive 2 takes these changes and does not make them.
            let now = client.database(new.text(database::NAME))?.unwrap_or_default();
            let place = |record: &Record| decode::location(record.text(database::LOCATION)).ok();
            if place(&now) != place(new)
                || now.text(database::DESCRIPTION) != new.text(database::DESCRIPTION)
            {
                bail!(
                    FeatureNotSupported,
                    "this metastore cannot change the location or comment of a database"
                );
            }
            Ok(())
        }
        (None, None) => Ok(()),
    }
}

fn change_table(client: &Client, from: Option<&Record>, to: Option<&Record>) -> Result<()> {
    match (from, to) {
        (None, Some(new)) => client.create_table(new),
        (Some(old), None) => client.drop_table(&key_of(old)),
        (Some(old), Some(new)) => {
            if let Some(external) = guard_for_rename(old, new) {
                client.alter_table(&key_of(old), &external)?;
            }
            client.alter_table(&key_of(old), new)
        }
        (None, None) => Ok(()),
    }
}

/// What a table must become first, if the metastore would move its files on renaming it. By Hive's
/// `HiveAlterHandler.alterTable`, it never moves those of a plainly external table.
fn guard_for_rename(old: &Record, new: &Record) -> Option<Record> {
    let mut parameters = old.properties(table::PARAMETERS);
    let place = |record: &Record| {
        decode::location(record.record(table::DESCRIPTOR).text(descriptor::LOCATION)).ok()
    };
    let stays = place(old).is_some() && place(old) == place(new);
    let was_external = parameters.insert("EXTERNAL".to_owned(), "TRUE".to_owned());
    let was_managed = !was_external.is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
    let would_move = parameters.remove(TRANSLATED).is_some() || (was_managed && stays);
    (would_move && key_of(old) != key_of(new)).then(|| {
        let mut external = old.clone();
        external.set(table::PARAMETERS, &parameters);
        external.set(table::KIND, "EXTERNAL_TABLE");
        external
    })
}

/// Each change is a partition's name, whether it exists, and what it is to be.
fn change_partitions<'a>(
    client: &Client,
    table: &TableKey,
    changes: impl Iterator<Item = (&'a String, bool, Option<&'a Record>)>,
) -> Result<()> {
    let (mut dropped, mut altered, mut added) = (Vec::new(), Vec::new(), Vec::new());
    for (name, exists, new) in changes {
        match new {
            None => dropped.push(name),
            Some(new) if exists => altered.push(new),
            Some(new) => added.push(new),
        }
    }
    client.add_partitions(table, &added)?;
    client.alter_partitions(table, &altered)?;
    client.drop_partitions(table, &dropped)
}

/// What later commits have replaced, which a reader lays over what the metastore says now.
#[derive(Debug, Default)]
pub struct Past {
    pub databases: HashMap<String, Option<Record>>,
    pub tables: HashMap<TableKey, Option<Record>>,
    pub partitions: HashMap<TableKey, PastPartitions>,
}

#[derive(Clone, Debug, Default)]
pub struct PastPartitions {
    pub by_name: HashMap<String, Option<Record>>,
    /// The table has gone from under its name, so the metastore has nothing to add.
    pub is_complete: bool,
}

impl Past {
    /// Commits must come oldest first: the first to touch a record tells what it was.
    pub fn extend(&mut self, edits: Edits) {
        let mut new_names = Vec::new();
        for edit in edits.list {
            match edit {
                Edit::Database(Change { before, after }) => {
                    let name = after
                        .iter()
                        .chain(&before)
                        .next()
                        .map_or("", |record| record.text(database::NAME));
                    self.databases.entry(name.to_owned()).or_insert(before);
                }
                Edit::Table(Change { before, after }, partitions) => {
                    new_names.extend(after.as_ref().map(key_of));
                    let Some(before) = before else { continue };
                    if let Some(all) = partitions {
                        let all = all.into_iter().map(|(name, record)| (name, Some(record)));
                        self.extend_partitions(key_of(&before), all).is_complete = true;
                    }
                    self.tables.entry(key_of(&before)).or_insert(Some(before));
                }
                Edit::Partitions(table, changes) => {
                    self.extend_partitions(
                        table,
                        changes.into_iter().map(|(name, change)| (name, change.before)),
                    );
                }
            }
        }
        for key in new_names {
            self.tables.entry(key).or_insert(None);
        }
    }

    fn extend_partitions(
        &mut self,
        table: TableKey,
        replaced: impl Iterator<Item = (String, Option<Record>)>,
    ) -> &mut PastPartitions {
        let past = self.partitions.entry(table).or_default();
        if !past.is_complete {
            for (name, record) in replaced {
                past.by_name.entry(name).or_insert(record);
            }
        }
        past
    }
}
