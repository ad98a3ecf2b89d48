//! Turns a transaction's changes into edits of the metastore.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use itertools::Itertools;
use rusqlite::{Connection, params};

use super::decode::{self, key_of};
use super::edits::{Change, Edit, Edits};
use super::fields::{database, partition, table};
use super::reader::Reader;
use super::value::Record;
use super::{MetastoreCatalog, encode};
use crate::bail;
use crate::error::Result;
use crate::warehouse::catalog::{Definitions, Pending};
use crate::warehouse::changes::{PartitionEdit, PartitionKey, Premise, conflict};
use crate::warehouse::ledger::{execute, to_json};
use crate::warehouse::names::parse_partition_name;
use crate::warehouse::{Changes, Checkpoint, Partition, PartitionValues, Table, TableId, Version};

pub struct Commit<'a> {
    catalog: Arc<MetastoreCatalog>,
    changes: &'a Changes,
    version: Version,
    /// The metastore as it is under the commit lock.
    now: Reader,
    edits: Edits,
}

/// A partition as the metastore has it.
struct Stored {
    /// As the metastore spells it.
    name: String,
    record: Record,
    partition: Partition,
}

impl Pending for Commit<'_> {
    fn record(&self, ledger: &Connection) -> Result<()> {
        if !self.edits.list.is_empty() {
            execute(
                ledger,
                "INSERT INTO edits VALUES (?1, ?2)",
                params![self.version, to_json(&self.edits)?],
            )?;
        }
        Ok(())
    }

    fn apply(&self, checkpoint: &Checkpoint) -> Result<()> {
        self.edits.apply(&self.catalog.client, checkpoint)
    }
}

impl<'a> Commit<'a> {
    pub fn prepare(
        catalog: Arc<MetastoreCatalog>,
        changes: &'a Changes,
        version: Version,
    ) -> Result<Self> {
        let (now, edits) =
            (Reader::new(Arc::clone(&catalog), version), Edits::new(catalog.client.address()));
        let mut commit = Self { catalog, changes, version, now, edits };
        for (premise, moment) in &changes.premises {
            if !commit.holds(premise, &*moment.definitions)? {
                return Err(conflict(premise));
            }
        }
        let (kept, dropped): (Vec<_>, Vec<_>) =
            commit.databases()?.into_iter().partition(|change| change.after.is_some());
        let tables = commit.tables()?;
        let partitions = commit.partitions(&tables)?;
        let databases = |changes: Vec<Change>| changes.into_iter().map(Edit::Database);
        commit.edits.list =
            databases(kept).chain(tables).chain(partitions).chain(databases(dropped)).collect();
        Ok(commit)
    }

    /// Hive's changes raise no version, so what the transaction saw is compared with what is.
    fn holds(&self, premise: &Premise, then: &dyn Definitions) -> Result<bool> {
        let now = &self.now;
        Ok(match premise {
            Premise::Database(name) => then.database(name)? == now.database(name)?,
            Premise::TablesOf(name) => then.table_names(name)? == now.table_names(name)?,
            Premise::Table((database, name)) => {
                then.table(database, name)? == now.table(database, name)?
            }
            Premise::Shape((database, name)) => {
                match (then.table(database, name)?, now.table(database, name)?) {
                    (Some(then), Some(now)) => now.has_shape_of(&then),
                    (then, now) => then.is_none() && now.is_none(),
                }
            }
            Premise::PartitionsOf(id, _) => {
                match self.stored(*id)?.filter(|(table, _)| table.is_partitioned()) {
                    Some((table, _)) => {
                        then.partitions(&table, &[], None)? == now.partitions(&table, &[], None)?
                    }
                    None => true,
                }
            }
            Premise::Partition(id, name) => match self.stored(*id)? {
                Some((table, _)) => {
                    let values = parse_partition_name(name);
                    then.partition(&table, &values)? == now.partition(&table, &values)?
                }
                None => true,
            },
            Premise::NotOverwritten(_) | Premise::Untouched(_) | Premise::Everything => true,
        })
    }

    /// `None` for a table that this transaction makes.
    fn stored(&self, id: TableId) -> Result<Option<(Arc<Table>, Arc<Record>)>> {
        let Some(key) = self.catalog.key_of(id) else { return Ok(None) };
        Ok(self.now.table(&key.0, &key.1)?.zip(self.now.table_record(&key)?))
    }

    fn databases(&self) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        for (name, new) in &self.changes.databases {
            let before = self.now.database_record(name)?;
            // The metastore would refuse only once the tables had gone, and with them their grants.
            if before.is_some()
                && new.is_none()
                && let Some(function) = self.catalog.client.function_names(name)?.first()
            {
                bail!(
                    DependentObjectsStillExist,
                    "database {name} has function {function}, which only Hive can drop"
                );
            }
            let after =
                new.as_ref().map(|new| encode::database(before.as_ref(), new)).transpose()?;
            let after = after.map(|after| self.edits.signed(after, database::PARAMETERS));
            changes
                .extend((before.is_some() || after.is_some()).then_some(Change { before, after }));
        }
        Ok(changes)
    }

    fn tables(&self) -> Result<Vec<Edit>> {
        let changes = self.changes;
        let edited: BTreeMap<_, _> =
            changes.tables.values().flatten().map(|table| (table.id, table)).collect();
        let is_whole = |id: &&TableId| changes.written[id].contains("");
        let touched = edited
            .keys()
            .chain(&changes.dropped_tables)
            .chain(changes.written.keys().filter(is_whole));
        let mut edits = Vec::new();
        for &id in touched.collect::<BTreeSet<_>>() {
            let stored = self.stored(id)?;
            let before = stored.as_ref().map(|(_, record)| Record::clone(record));
            let mut after = match edited.get(&id) {
                Some(new) => Some(encode::table(before.as_ref(), new)?),
                None => before.clone().filter(|_| !changes.dropped_tables.contains(&id)),
            };
            let has_moved = stored
                .as_ref()
                .zip(edited.get(&id))
                .is_some_and(|((old, _), new)| old.location != new.location);
            if let Some(after) =
                after.as_mut().filter(|_| has_moved || changes.written.contains_key(&id))
            {
                encode::forget_statistics(after, table::PARAMETERS);
            }
            let after = after.map(|after| self.edits.signed(after, table::PARAMETERS));
            let partitions = match stored.filter(|(old, _)| {
                old.is_partitioned() && after.as_ref().map(key_of) != Some(old.key())
            }) {
                Some((old, _)) => {
                    let names: Vec<_> =
                        self.now.names(&old, &[])?.iter().map(|(name, _)| name.clone()).collect();
                    Some(self.now.partition_records(&old, &names)?)
                }
                None => None,
            };
            edits.extend(
                (before.is_some() || after.is_some())
                    .then_some((Change { before, after }, partitions)),
            );
        }
        // A name is given up before it is taken.
        let mut ordered = Vec::new();
        while !edits.is_empty() {
            let held: Vec<_> =
                edits.iter().map(|(change, _)| change.before.as_ref().map(key_of)).collect();
            let is_free = |at: &usize| {
                let wanted = edits[*at].0.after.as_ref().map(key_of);
                wanted.is_none() || wanted == held[*at] || !held.contains(&wanted)
            };
            let Some(at) = (0..edits.len()).find(is_free) else {
                bail!(
                    FeatureNotSupported,
                    "tables in a metastore cannot swap their names in one transaction"
                );
            };
            let (change, partitions) = edits.remove(at);
            ordered.push(Edit::Table(change, partitions));
        }
        Ok(ordered)
    }

    fn partitions(&self, tables: &[Edit]) -> Result<Vec<Edit>> {
        let changes = self.changes;
        let ids: BTreeSet<_> = changes.partitions.keys().chain(changes.written.keys()).collect();
        let (origins, mut edits) = (self.origins()?, Vec::new());
        for &id in ids.into_iter().filter(|id| !changes.is_temporary(**id)) {
            let edited = changes.tables.values().flatten().find(|table| table.id == id);
            let (table, owner) = match (edited, self.stored(id)?) {
                (Some(table), _) => {
                    let written = tables.iter().find_map(|edit| match edit {
                        Edit::Table(Change { after, .. }, _) => {
                            after.as_ref().filter(|after| key_of(after) == table.key())
                        }
                        _ => None,
                    });
                    (Arc::clone(table), Arc::new(written.cloned().unwrap_or_default()))
                }
                (None, Some(stored)) => stored,
                (None, None) => continue,
            };
            if changes.written.contains_key(&id) || changes.origins.keys().any(|(to, _)| *to == id)
            {
                super::refuse_skew_directories(&table)?;
            }
            if table.is_partitioned() {
                edits.push(Edit::Partitions(
                    table.key(),
                    self.partitions_of(&table, &owner, &origins)?,
                ));
            }
        }
        Ok(edits)
    }

    /// Those of the partitions that exist, by the names that skep gives them.
    fn stored_partitions(
        &self,
        table: &Table,
        wanted: &BTreeSet<&String>,
    ) -> Result<HashMap<PartitionKey, Stored>> {
        let only =
            wanted.iter().exactly_one().map(|name| parse_partition_name(name)).unwrap_or_default();
        let is_wanted = |values: &PartitionValues| wanted.contains(&table.partition_name(values));
        let names = self.now.names_to_change(table, &only, is_wanted)?;
        let (mut decoder, mut stored) = (decode::Partitions::of(table), HashMap::new());
        for (name, record) in self.now.partition_records(table, &names)? {
            let partition = decoder.read(&record)?;
            stored.insert(
                (table.id, table.partition_name(&partition.values)),
                Stored { name, record, partition },
            );
        }
        Ok(stored)
    }

    /// The partitions that are renamed or exchanged.
    fn origins(&self) -> Result<HashMap<PartitionKey, Stored>> {
        let mut origins = HashMap::new();
        for (id, names) in
            self.changes.origins.values().map(|(id, name)| (id, name)).into_group_map()
        {
            origins.extend(
                self.stored_partitions(&self.changes.owners[id], &BTreeSet::from_iter(names))?,
            );
        }
        Ok(origins)
    }

    fn partitions_of(
        &self,
        table: &Table,
        owner: &Record,
        origins: &HashMap<PartitionKey, Stored>,
    ) -> Result<Vec<(String, Change)>> {
        let (edits, written) =
            (self.changes.partitions.get(&table.id), self.changes.written.get(&table.id));
        let touched: BTreeSet<&String> = edits
            .into_iter()
            .flat_map(BTreeMap::keys)
            .chain(written.into_iter().flatten())
            .collect();
        let mut stored = self.stored_partitions(table, &touched)?;
        let mut changes = Vec::new();
        for name in touched {
            let key = (table.id, name.clone());
            let old = stored.remove(&key);
            let is_written = written.is_some_and(|written| written.contains(name));
            let mut after = match (edits.and_then(|edits| edits.get(name)), &old) {
                (Some(PartitionEdit::Ensure(new)), Some(old)) if **new != old.partition => {
                    return Err(conflict(format_args!("partition {name}")));
                }
                (Some(PartitionEdit::Ensure(_)) | None, Some(old)) if is_written => {
                    Some(old.record.clone())
                }
                (Some(PartitionEdit::Ensure(_)), Some(_))
                | (None, _)
                | (Some(PartitionEdit::Drop), None) => continue,
                (Some(edit), _) => edit.partition().map(|new| {
                    let origin =
                        self.changes.origins.get(&key).and_then(|origin| origins.get(origin));
                    let base = origin.or(old.as_ref()).map(|base| (&base.record, &base.partition));
                    encode::partition(base, old.as_ref().map(|old| &old.record), new, table, owner)
                }),
            };
            after
                .iter_mut()
                .for_each(|after| encode::forget_statistics(after, partition::PARAMETERS));
            let after = after.map(|after| self.edits.signed(after, partition::PARAMETERS));
            let (name, before) = old.map_or((key.1, None), |old| (old.name, Some(old.record)));
            changes.push((name, Change { before, after }));
        }
        Ok(changes)
    }
}
