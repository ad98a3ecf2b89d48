//! The metastore as one snapshot sees it. Each record is asked for once, and the edits of later
//! commits are undone on paper. The journal is read after the metastore, since it is written before.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::MetastoreCatalog;
use super::client::{PAGE, if_found};
use super::decode::{self, Described, key_of};
use super::edits::{Past, PastPartitions};
use super::places::{Place, Places};
use super::value::Record;
use crate::error;
use crate::error::{Code, Result};
use crate::storage::{Location, in_parallel};
use crate::types::Type;
use crate::warehouse::catalog::{Definitions, NamedPartitions, Sieve, value_texts};
use crate::warehouse::changes::PartitionKey;
use crate::warehouse::names::{is_hidden, parse_partition_name};
use crate::warehouse::snapshot::may_match;
use crate::warehouse::table::TableKey;
use crate::warehouse::{
    Claim, Database, Partition, PartitionValues, Search, Table, TableId, Version,
    is_state_directory,
};

/// After this many requests for some of a table's partition names, one for all is cheaper.
const MAX_FILTERS: usize = 16;

#[derive(Debug)]
pub struct Reader {
    catalog: Arc<MetastoreCatalog>,
    /// With the last version that it covers.
    past: Mutex<(Version, Past)>,
    database_names: Memo<(), BTreeSet<String>>,
    databases: Memo<String, Option<Record>>,
    table_names: Memo<String, BTreeSet<String>>,
    tables: Memo<TableKey, Option<Arc<Record>>>,
    decoded: Memo<TableKey, Option<Arc<Table>>>,
    outlines: Memo<(), Arc<HashMap<TableId, Described>>>,
    table_places: Memo<(), Arc<Places>>,
    outlying_partitions: Memo<(), Arc<Places>>,
    /// By table and filter.
    partition_names: Memo<(TableId, Vec<String>), Arc<Names>>,
    /// By their names in the metastore.
    partitions: Mutex<HashMap<PartitionKey, Option<Arc<Partition>>>>,
}

/// Partitions' names in the metastore, each with its values as skep spells them.
type Names = Vec<(String, PartitionValues)>;

#[derive(Debug)]
struct Memo<K, V>(Mutex<HashMap<K, V>>);

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn get(&self, key: K, fetch: impl FnOnce() -> Result<V>) -> Result<V> {
        if let Some(known) = self.0.lock().get(&key) {
            return Ok(known.clone());
        }
        let fetched = fetch()?;
        Ok(self.0.lock().entry(key).or_insert(fetched).clone())
    }
}

impl Reader {
    pub fn new(catalog: Arc<MetastoreCatalog>, version: Version) -> Self {
        Self {
            catalog,
            past: Mutex::new((version, Past::default())),
            database_names: Memo::new(),
            databases: Memo::new(),
            table_names: Memo::new(),
            tables: Memo::new(),
            decoded: Memo::new(),
            outlines: Memo::new(),
            table_places: Memo::new(),
            outlying_partitions: Memo::new(),
            partition_names: Memo::new(),
            partitions: Mutex::default(),
        }
    }

    fn past(&self) -> Result<MappedMutexGuard<'_, Past>> {
        let mut past = self.past.lock();
        for (version, edits) in self.catalog.edits_after(past.0)? {
            past.0 = version;
            past.1.extend(edits);
        }
        Ok(MutexGuard::map(past, |(_, past)| past))
    }

    fn past_partitions(&self, table: &TableKey) -> Result<PastPartitions> {
        Ok(self.past()?.partitions.get(table).cloned().unwrap_or_default())
    }

    fn database_names(&self) -> Result<Vec<String>> {
        let names = self.database_names.get((), || {
            let now = self.catalog.client.database_names()?;
            Ok(names_before(now, self.past()?.databases.iter()))
        })?;
        Ok(names.into_iter().collect())
    }

    pub fn database_record(&self, name: &str) -> Result<Option<Record>> {
        self.databases.get(name.to_owned(), || {
            let now = if is_plain(name) { self.catalog.client.database(name)? } else { None };
            Ok(self.past()?.databases.get(name).cloned().unwrap_or(now))
        })
    }

    pub fn table_record(&self, key: &TableKey) -> Result<Option<Arc<Record>>> {
        self.tables.get(key.clone(), || {
            let now = if is_plain(&key.0) { self.catalog.client.table(key)? } else { None };
            let now = now.filter(|record| key_of(record) == *key);
            Ok(self.past()?.tables.get(key).cloned().unwrap_or(now).map(Arc::new))
        })
    }

    /// Every table of every database that this user may see.
    fn outlines(&self) -> Result<Arc<HashMap<TableId, Described>>> {
        self.outlines.get((), || {
            let client = &self.catalog.client;
            let records = in_parallel(&self.database_names()?, |database| {
                if_permitted(
                    client.table_names(database).and_then(|names| client.tables(database, &names)),
                )
            })?;
            let records = records.into_iter().flatten().flatten();
            let mut all: BTreeMap<_, _> =
                records.map(|record| (key_of(&record), Some(record))).collect();
            all.extend(self.past()?.tables.clone());
            let outlines = all.values().flatten().map(decode::outline);
            let outlines = outlines.inspect(|outline| self.catalog.remember(&outline.table));
            Ok(Arc::new(outlines.map(|outline| (outline.table.id, outline)).collect()))
        })
    }

    fn table_places(&self) -> Result<Arc<Places>> {
        self.table_places.get((), || {
            let outlines = self.outlines()?;
            let places = outlines.values().flat_map(|outline| {
                let table = &outline.table;
                outline.directories().map(|location| Place {
                    table: Arc::clone(table),
                    partition: None,
                    location,
                })
            });
            Ok(Arc::new(places.collect()))
        })
    }

    /// The partitions that lie outside their table's directory, also of tables that skep cannot read.
    /// No call that Hive 2 or 3 has tells a location for less than the partition's whole record.
    fn outlying_partitions(&self) -> Result<Arc<Places>> {
        self.outlying_partitions.get((), || {
            let outlines = self.outlines()?;
            let tables = outlines.values().filter(|outline| outline.has_partitions);
            let tables: Vec<_> = tables.map(|outline| &outline.table).collect();
            let names =
                in_parallel(&tables, |table| if_permitted(self.stored_names(&table.key(), &[])))?;
            let pages: Vec<_> = (tables.iter().zip(&names))
                .flat_map(|(&table, names)| {
                    names.iter().flat_map(|names| names.chunks(PAGE)).map(move |page| (table, page))
                })
                .collect();
            let places = in_parallel(&pages, |(table, names)| {
                let records = if_permitted(self.partition_records(table, names))?;
                let outlying =
                    records.iter().flatten().map(|(_, record)| decode::outlying(table, record));
                outlying.filter_map(Result::transpose).collect::<Result<Vec<_>>>()
            })?;
            Ok(Arc::new(places.into_iter().flatten().collect()))
        })
    }

    fn stored_names(&self, table: &TableKey, filter: &[String]) -> Result<Vec<String>> {
        let now = self.catalog.client.partition_names(table, filter);
        let past = self.past_partitions(table)?;
        let now = if past.is_complete { Vec::new() } else { now? };
        Ok(names_before(now, past.by_name.iter()).into_iter().collect())
    }

    /// At least the partitions that have the values in `equal`.
    pub fn names(&self, table: &Table, equal: &[Option<&str>]) -> Result<Arc<Names>> {
        let Some(key) = self.catalog.key_of(table.id) else { return Ok(Arc::default()) };
        // The metastore matches spellings, by a pattern. So the filter holds only strings,
        // which have one spelling, and only those that mean the same as a pattern.
        let is_safe = |(ty, value): &(&Type, &str)| {
            **ty == Type::String
                && value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let values =
            table.partition_keys.iter().zip(equal).map(|(key, value)| Some(&key.ty).zip(*value));
        let mut filter: Vec<String> = values
            .map(|pair| pair.filter(is_safe).map_or("", |(_, value)| value).to_owned())
            .collect();
        let known = self.partition_names.0.lock();
        let wants_all = known.contains_key(&(table.id, Vec::new()))
            || known.keys().filter(|(id, _)| *id == table.id).count() >= MAX_FILTERS;
        if !known.contains_key(&(table.id, filter.clone())) && wants_all
            || filter.iter().all(String::is_empty)
        {
            filter.clear();
        }
        drop(known);
        self.partition_names.get((table.id, filter.clone()), || {
            let names = self.stored_names(&key, &filter)?;
            let with_values = |name: String| {
                Ok((name.clone(), decode::respelled(table, parse_partition_name(&name))?))
            };
            Ok(Arc::new(names.into_iter().map(with_values).collect::<Result<_>>()?))
        })
    }

    /// The metastore's names for the partitions that have `wanted` values, which are about to change.
    /// Two with the same values are refused, since the change would reach only one.
    pub fn names_to_change(
        &self,
        table: &Table,
        equal: &[Option<String>],
        wanted: impl Fn(&PartitionValues) -> bool,
    ) -> Result<Vec<String>> {
        let names = self.names(table, &equal.iter().map(Option::as_deref).collect::<Vec<_>>())?;
        let mut found = BTreeMap::new();
        for (name, values) in names.iter().filter(|(_, values)| wanted(values)) {
            if let Some(twin) = found.insert(values, name.clone()) {
                return Err(error!(
                    ObjectNotInPrerequisiteState,
                    "partitions {twin} and {name} of {} have the same values, so skep changes neither",
                    table.qualified_name()
                )
                .hint("Merge them in Hive."));
            }
        }
        Ok(found.into_values().collect())
    }

    /// The records of those of the named partitions that exist.
    pub fn partition_records(
        &self,
        table: &Table,
        names: &[String],
    ) -> Result<Vec<(String, Record)>> {
        let Some(key) = self.catalog.key_of(table.id) else { return Ok(Vec::new()) };
        let now = self.catalog.client.partitions(&key, names);
        let mut past = self.past_partitions(&key)?;
        let now = if past.is_complete { Vec::new() } else { now? };
        let mut now: HashMap<_, _> =
            now.into_iter().map(|record| (decode::stored_values(&record), record)).collect();
        let record = |name: &String| {
            let record = past
                .by_name
                .remove(name)
                .unwrap_or_else(|| now.remove(&parse_partition_name(name)));
            Some((name.clone(), record?))
        };
        Ok(names.iter().filter_map(record).collect())
    }

    fn fetch(&self, table: &Table, names: &[&String]) -> Result<NamedPartitions> {
        let key = |name: &String| (table.id, name.clone());
        let is_new = |name: &&String| !self.partitions.lock().contains_key(&key(name));
        let new: Vec<String> = names.iter().copied().filter(is_new).cloned().collect();
        let mut decoder = decode::Partitions::of(table);
        // A few pages at a time, since a record is many times the size of what is kept of it.
        for page in new.chunks(3000) {
            for (name, record) in self.partition_records(table, page)? {
                self.partitions
                    .lock()
                    .insert((table.id, name), Some(Arc::new(decoder.read(&record)?)));
            }
        }
        let mut known = self.partitions.lock();
        let found = names.iter().filter_map(|name| known.entry(key(name)).or_default().clone());
        let mut found: Vec<_> =
            found.map(|partition| (table.partition_name(&partition.values), partition)).collect();
        found.sort_by(|(left, _), (right, _)| left.cmp(right));
        Ok(found)
    }
}

impl Definitions for Reader {
    fn databases(&self) -> Result<Vec<Arc<Database>>> {
        let records =
            in_parallel(&self.database_names()?, |name| if_permitted(self.database_record(name)))?;
        // One that cannot be used says why when it is named.
        let usable =
            records.iter().flatten().flatten().filter_map(|record| decode::database(record).ok());
        Ok(usable.map(Arc::new).collect())
    }

    fn database(&self, name: &str) -> Result<Option<Arc<Database>>> {
        self.database_record(name)?
            .map(|record| decode::database(&record).map(Arc::new))
            .transpose()
    }

    fn tables(&self) -> Result<Vec<Arc<Table>>> {
        Ok(self.outlines()?.values().map(|outline| Arc::clone(&outline.table)).collect())
    }

    fn table_names(&self, database: &str) -> Result<Vec<String>> {
        let names = self.table_names.get(database.to_owned(), || {
            let now = if is_plain(database) {
                self.catalog.client.table_names(database)?
            } else {
                Vec::new()
            };
            let past = self.past()?;
            let past = past.tables.iter().filter(|(key, _)| key.0 == database);
            Ok(names_before(now, past.map(|((_, name), record)| (name, record))))
        })?;
        Ok(names.into_iter().collect())
    }

    fn table(&self, database: &str, name: &str) -> Result<Option<Arc<Table>>> {
        let key = (database.to_owned(), name.to_owned());
        self.decoded.get(key.clone(), || {
            let table =
                self.table_record(&key)?.map(|record| decode::table(&record)).transpose()?;
            Ok(table.inspect(|table| self.catalog.remember(table)))
        })
    }

    fn partition(
        &self,
        table: &Table,
        values: &[Option<String>],
    ) -> Result<Option<Arc<Partition>>> {
        let names = self.names_to_change(table, values, |own| own == values)?;
        Ok(self.fetch(table, &Vec::from_iter(&names))?.pop().map(|(_, partition)| partition))
    }

    fn partitions(
        &self,
        table: &Table,
        equal: &[Option<&Vec<String>>],
        sieve: Option<Sieve>,
    ) -> Result<Arc<NamedPartitions>> {
        let single = equal.iter().map(|values| {
            values.filter(|values| values.len() == 1).map(|values| values[0].as_str())
        });
        let names = self.names(table, &single.collect::<Vec<_>>())?;
        let mut names: Vec<_> =
            names.iter().filter(|(_, values)| may_match(equal, values)).collect();
        if let Some(sieve) = sieve {
            let passes = sieve(&value_texts(table, names.iter().map(|(_, values)| values)))?;
            names = passes.set_indices().map(|number| names[number]).collect();
        }
        self.fetch(table, &names.iter().map(|(name, _)| name).collect::<Vec<_>>()).map(Arc::new)
    }

    fn claims(&self, directory: &Location, search: Search) -> Result<Vec<Claim>> {
        // No definition may name a place there, which is where temporary tables lie.
        if directory.path().iter().any(is_state_directory) {
            return Ok(Vec::new());
        }
        let mut claims = self.table_places()?.claims(directory);
        let tables: Vec<_> = claims.iter().map(|claim| Arc::clone(&claim.table)).collect();
        for table in tables.iter().filter(|table| table.is_partitioned()) {
            if self.outlines()?.get(&table.id).is_some_and(|outline| outline.problem.is_none()) {
                claims.extend(self.partitions(table, &[], None)?.iter().filter_map(
                    |(name, partition)| {
                        Claim::on(directory, table, Some(name), &partition.location)
                    },
                ));
            }
        }
        let is_full = match search {
            Search::Quick => false,
            Search::UnlessEmpty => {
                directory.entries()?.iter().any(|entry| !is_hidden(entry.location.name()))
            }
            Search::Full => true,
        };
        if is_full {
            claims.extend(self.outlying_partitions()?.claims(directory));
        }
        Ok(claims)
    }
}

/// A metastore reads `@catalog#name` and `!` as more than a database's name.
fn is_plain(database: &str) -> bool {
    !database.is_empty()
        && !database.starts_with(['@', '!'])
        && database == database.trim().to_lowercase()
}

fn names_before<'a>(
    now: Vec<String>,
    past: impl Iterator<Item = (&'a String, &'a Option<Record>)>,
) -> BTreeSet<String> {
    let mut names = BTreeSet::from_iter(now);
    for (name, record) in past {
        match record {
            Some(_) => names.insert(name.clone()),
            None => names.remove(name),
        };
    }
    names
}

/// What this user may not see, or what has just been dropped, is left out of a list.
fn if_permitted<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.code() == Code::InsufficientPrivilege => Ok(None),
        result => if_found(result),
    }
}
