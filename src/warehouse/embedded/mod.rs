//! The embedded catalog: definitions as rows of the ledger, each seen by a span of versions.

mod commit;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::StringViewArray;
use itertools::Itertools;
use parking_lot::{Mutex, MutexGuard};
use rusqlite::{Connection, OptionalExtension, Params, Row, params};

use super::catalog::{Catalog, Definitions, NamedPartitions, Pending, Sieve, value_texts};
use super::ledger::{Ledger, execute, exists, from_json, rows};
use super::names::{parse_partition_name, partition_segment};
use super::snapshot::MAX_LOOKUPS;
use super::{
    Changes, Checkpoint, Claim, Database, Layout, Partition, Search, Table, TableId, Version,
};
use crate::bail;
use crate::error::Result;
use crate::storage::Location;

/// The rows that version `?1` sees.
macro_rules! visible {
    ($before:literal, $after:literal) => {
        concat!($before, " WHERE since <= ?1 AND (until IS NULL OR until > ?1) ", $after)
    };
}

#[derive(Debug)]
pub struct EmbeddedCatalog {
    ledger: Arc<Ledger>,
    /// Parsed rows by revision. A row never changes, so nothing here goes stale.
    tables: Mutex<HashMap<i64, Arc<Table>>>,
    /// All partitions of a table, with the version that last changed them.
    partitions: Mutex<HashMap<TableId, (Version, Arc<AllPartitions>)>>,
    lookups: Mutex<Lookups>,
}

/// What every statement asks, as of the version that was last asked about. A version never changes.
#[derive(Debug, Default)]
struct Lookups {
    version: Version,
    databases: Option<Vec<Arc<Database>>>,
    tables: HashMap<(String, String), Arc<Table>>,
}

#[derive(Debug)]
struct AllPartitions {
    named: Arc<NamedPartitions>,
    texts: Vec<StringViewArray>,
}

#[derive(Debug)]
struct AsOf {
    catalog: Arc<EmbeddedCatalog>,
    version: Version,
}

impl Catalog for EmbeddedCatalog {
    fn at(self: Arc<Self>, version: Version) -> Box<dyn Definitions> {
        Box::new(AsOf { catalog: self, version })
    }

    fn prepare<'a>(
        self: Arc<Self>,
        changes: &'a Changes,
        version: Version,
    ) -> Result<Box<dyn Pending + 'a>> {
        Ok(Box::new(commit::Commit::prepare(self, changes, version)?))
    }

    /// Its rows change only at the commit point.
    fn is_ahead_of(&self, _: Version) -> Result<bool> {
        Ok(false)
    }

    fn return_to(&self, _: Version, _: &Checkpoint) -> Result<()> {
        Ok(())
    }

    fn has_history(&self, horizon: Version) -> Result<bool> {
        let sql = "SELECT 1 FROM tables WHERE until <= ?1 UNION ALL SELECT 1 FROM partitions WHERE until <= ?1";
        exists(&self.ledger.reader(), sql, [horizon])
    }

    fn forget_history(&self, ledger: &Connection, horizon: Version) -> Result<()> {
        execute(ledger, "DELETE FROM databases WHERE until <= ?1", [horizon])?;
        execute(ledger, "DELETE FROM partitions WHERE until <= ?1", [horizon])?;
        if execute(ledger, "DELETE FROM tables WHERE until <= ?1", [horizon])? > 0 {
            let sql = "DELETE FROM partition_stamps WHERE table_id NOT IN (SELECT id FROM tables)";
            execute(ledger, sql, [])?;
            self.tables.lock().clear();
            self.partitions.lock().clear();
        }
        Ok(())
    }
}

impl EmbeddedCatalog {
    pub fn new(ledger: Arc<Ledger>) -> Self {
        Self {
            ledger,
            tables: Mutex::default(),
            partitions: Mutex::default(),
            lookups: Mutex::default(),
        }
    }

    fn lookups(&self, version: Version) -> MutexGuard<'_, Lookups> {
        let mut lookups = self.lookups.lock();
        if lookups.version != version {
            *lookups = Lookups { version, ..Lookups::default() };
        }
        lookups
    }

    fn database_at(&self, row: &Row<'_>) -> Result<Arc<Database>> {
        let mut database: Database = from_json(row, 0)?;
        database.location = self.ledger.absolute(database.location);
        Ok(Arc::new(database))
    }

    fn table(&self, version: Version, database: &str, name: &str) -> Result<Option<Arc<Table>>> {
        let sql =
            visible!("SELECT revision, definition FROM tables", "AND database = ?2 AND name = ?3");
        let parameters = params![version, database, name];
        Ok(rows(&self.ledger.reader(), sql, parameters, |row| self.table_at(row))?.pop())
    }

    fn table_by_id(&self, version: Version, id: TableId) -> Result<Option<Arc<Table>>> {
        let sql = visible!("SELECT revision, definition FROM tables", "AND id = ?2");
        Ok(rows(&self.ledger.reader(), sql, [version, id], |row| self.table_at(row))?.pop())
    }

    fn table_at(&self, row: &Row<'_>) -> Result<Arc<Table>> {
        match self.tables.lock().entry(row.get(0)?) {
            Entry::Occupied(known) => Ok(Arc::clone(known.get())),
            Entry::Vacant(slot) => {
                let mut table: Table = from_json(row, 1)?;
                if table.view().is_none() {
                    table.location = self.ledger.absolute(table.location);
                }
                Ok(Arc::clone(slot.insert(Arc::new(table))))
            }
        }
    }

    /// The partition called `name`, or, if that names only some keys, those under it.
    fn partitions_named(
        &self,
        version: Version,
        table: TableId,
        name: &str,
        whole: bool,
    ) -> Result<NamedPartitions> {
        let sql = visible!(
            "SELECT name, layout, location FROM partitions",
            "AND table_id = ?2 AND name >= ?3 AND name < ?4 ORDER BY name"
        );
        // Control characters are escaped in names, and '0' is the character after '/'.
        let (low, high) = if whole { ("", "\x01") } else { ("/", "0") };
        let (low, high) = (format!("{name}{low}"), format!("{name}{high}"));
        self.read_partitions(&self.ledger.reader(), sql, params![version, table, low, high])
    }

    fn all_partitions(&self, version: Version, table: &Table) -> Result<Arc<AllPartitions>> {
        let stamp = partition_stamp(&self.ledger.reader(), table.id)?;
        let is_latest = stamp <= version;
        if let Some((cached, partitions)) = self.partitions.lock().get(&table.id)
            && is_latest
            && *cached == stamp
        {
            return Ok(Arc::clone(partitions));
        }
        let sql = visible!(
            "SELECT name, layout, location FROM partitions",
            "AND table_id = ?2 ORDER BY name"
        );
        let named = self.read_partitions(&*self.ledger.scanner()?, sql, [version, table.id])?;
        let texts = value_texts(table, named.iter().map(|(_, partition)| &partition.values));
        let partitions = Arc::new(AllPartitions { named: Arc::new(named), texts });
        if is_latest {
            self.partitions.lock().insert(table.id, (stamp, Arc::clone(&partitions)));
        }
        Ok(partitions)
    }

    /// The directory, under each name in the catalog that may be its store's.
    fn spellings_of(&self, directory: &Location) -> Result<Vec<Location>> {
        let Some(host) = directory.host() else { return Ok(vec![directory.clone()]) };
        let sql = "SELECT location FROM tables WHERE location >= ?1 AND location < ?2
            UNION ALL SELECT location FROM partitions WHERE location >= ?1 AND location < ?2
            ORDER BY location LIMIT 1";
        let [mut low, high] =
            ["://", ":/0"].map(|end| format!("{}{end}", host.protocol()).into_bytes());
        let mut spellings = Vec::new();
        // A step through the indexes for each store.
        while let Some(first) =
            rows(&self.ledger.reader(), sql, [&low, &high], |row| self.ledger.location_at(row, 0))?
                .pop()
        {
            low = self.ledger.inside(&first.with_path("/")).1;
            spellings.extend(
                first.may_share_store(directory).then(|| first.with_path(directory.path())),
            );
        }
        Ok(spellings)
    }

    fn read_partitions(
        &self,
        connection: &Connection,
        sql: &str,
        parameters: impl Params,
    ) -> Result<NamedPartitions> {
        let mut layouts: HashMap<i64, Arc<Layout>> = HashMap::new();
        rows(connection, sql, parameters, |row| {
            let name: String = row.get(0)?;
            let layout = match layouts.entry(row.get(1)?) {
                Entry::Occupied(known) => Arc::clone(known.get()),
                Entry::Vacant(slot) => {
                    let sql = "SELECT definition FROM layouts WHERE id = ?1";
                    let Some(layout) =
                        rows(connection, sql, [slot.key()], |row| from_json(row, 0))?.pop()
                    else {
                        bail!(DataCorrupted, "the catalog has lost the layout of partition {name}");
                    };
                    Arc::clone(slot.insert(Arc::new(layout)))
                }
            };
            let values = parse_partition_name(&name);
            Ok((
                name,
                Arc::new(Partition { values, location: self.ledger.location_at(row, 2)?, layout }),
            ))
        })
    }
}

impl Definitions for AsOf {
    fn databases(&self) -> Result<Vec<Arc<Database>>> {
        let Self { catalog, version } = self;
        if let Some(known) = &catalog.lookups(*version).databases {
            return Ok(known.clone());
        }
        let sql = visible!("SELECT definition FROM databases", "");
        let found = rows(&catalog.ledger.reader(), sql, [version], |row| catalog.database_at(row))?;
        Ok(catalog.lookups(*version).databases.insert(found).clone())
    }

    fn database(&self, name: &str) -> Result<Option<Arc<Database>>> {
        let Self { catalog, version } = self;
        let sql = visible!("SELECT definition FROM databases", "AND name = ?2");
        Ok(rows(&catalog.ledger.reader(), sql, params![version, name], |row| {
            catalog.database_at(row)
        })?
        .pop())
    }

    fn tables(&self) -> Result<Vec<Arc<Table>>> {
        let sql = visible!("SELECT revision, definition FROM tables", "");
        rows(&*self.catalog.ledger.scanner()?, sql, [self.version], |row| {
            self.catalog.table_at(row)
        })
    }

    fn table_names(&self, database: &str) -> Result<Vec<String>> {
        let sql = visible!("SELECT name FROM tables", "AND database = ?2");
        rows(&*self.catalog.ledger.scanner()?, sql, params![self.version, database], |row| {
            Ok(row.get(0)?)
        })
    }

    fn table(&self, database: &str, name: &str) -> Result<Option<Arc<Table>>> {
        let (Self { catalog, version }, key) = (self, (database.to_owned(), name.to_owned()));
        if let Some(known) = catalog.lookups(*version).tables.get(&key) {
            return Ok(Some(known.clone()));
        }
        let found = catalog.table(*version, database, name)?;
        catalog.lookups(*version).tables.extend(found.clone().map(|table| (key, table)));
        Ok(found)
    }

    fn partition(
        &self,
        table: &Table,
        values: &[Option<String>],
    ) -> Result<Option<Arc<Partition>>> {
        let name = table.partition_name(values);
        let mut found = self.catalog.partitions_named(self.version, table.id, &name, true)?;
        Ok(found.pop().map(|(_, partition)| partition))
    }

    /// Looks partitions up by as many leading keys as have known values.
    fn partitions(
        &self,
        table: &Table,
        equal: &[Option<&Vec<String>>],
        sieve: Option<Sieve>,
    ) -> Result<Arc<NamedPartitions>> {
        let mut lookups = 1_usize;
        let leading = equal.iter().map_while(|values| {
            lookups = lookups.saturating_mul((*values)?.len());
            values.filter(|_| lookups <= MAX_LOOKUPS)
        });
        let segments: Vec<Vec<String>> = (table.partition_keys.iter().zip(leading))
            .map(|(key, values)| {
                values.iter().map(|value| partition_segment(&key.name, Some(value))).collect()
            })
            .collect();
        if segments.is_empty() {
            let all = self.catalog.all_partitions(self.version, table)?;
            let Some(sieve) = sieve else { return Ok(all.named.clone()) };
            let passes = sieve(&all.texts)?;
            return Ok(Arc::new(passes.set_indices().map(|at| all.named[at].clone()).collect()));
        }
        let whole = segments.len() == table.partition_keys.len();
        let mut found = BTreeMap::new();
        for name in segments.iter().multi_cartesian_product() {
            found.extend(self.catalog.partitions_named(
                self.version,
                table.id,
                &name.iter().join("/"),
                whole,
            )?);
        }
        Ok(Arc::new(found.into_iter().collect()))
    }

    fn claims(&self, directory: &Location, _: Search) -> Result<Vec<Claim>> {
        let sql = concat!(
            visible!("SELECT id, NULL, location FROM tables", "AND location BETWEEN ?2 AND ?3"),
            " UNION ALL ",
            visible!(
                "SELECT table_id, name, location FROM partitions",
                "AND location BETWEEN ?2 AND ?3"
            ),
        );
        let ledger = &self.catalog.ledger;
        let spellings = self.catalog.spellings_of(directory)?;
        let holders =
            spellings.iter().flat_map(Location::ancestors).map(|each| ledger.stored(&each));
        let ranges = holders
            .map(|stored| (stored.clone(), stored))
            .chain(spellings.iter().map(|each| ledger.inside(each)));
        let mut found = Vec::new();
        for (low, high) in ranges {
            found.extend(rows(
                &*ledger.scanner()?,
                sql,
                params![self.version, low, high],
                |row| {
                    Ok((row.get(0)?, row.get::<_, Option<String>>(1)?, ledger.location_at(row, 2)?))
                },
            )?);
        }
        let mut tables = HashMap::new();
        let mut claims = Vec::new();
        for (id, partition, location) in found {
            if let Entry::Vacant(slot) = tables.entry(id) {
                slot.insert(self.catalog.table_by_id(self.version, id)?);
            }
            let claim = |table| Claim::on(directory, table, partition.as_ref(), &location);
            claims.extend(tables[&id].as_ref().and_then(claim));
        }
        Ok(claims)
    }
}

/// The last version that changed any partition of the table.
fn partition_stamp(connection: &Connection, table: TableId) -> Result<Version> {
    let mut query =
        connection.prepare_cached("SELECT version FROM partition_stamps WHERE table_id = ?1")?;
    Ok(query.query_row([table], |row| row.get(0)).optional()?.unwrap_or(0))
}
