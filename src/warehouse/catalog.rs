//! The SQLite file that holds every definition, and reads of it as of a version.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, Row, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::names::parse_partition_segment;
use super::{
    CommitLock, DEFAULT_DATABASE, Database, Layout, Partition, Table, TableId, TrashPolicy, Version,
};
use crate::error::{Code, Error, Result};
use crate::{bail, error};

/// The layout of the catalog that this build reads and writes.
const FORMAT_VERSION: i64 = 1;

/// The rows that version `?1` sees.
macro_rules! visible {
    ($before:literal, $after:literal) => {
        concat!($before, " WHERE since <= ?1 AND (until IS NULL OR until > ?1) ", $after)
    };
}

/// Partitions by name, in order of name.
pub type NamedPartitions = Vec<(String, Arc<Partition>)>;

pub struct Catalog {
    root: PathBuf,
    /// Apart from the writer, so that no read waits for a commit's sync.
    reader: Mutex<Connection>,
    /// For reads that may be long, which would otherwise hold up the short ones.
    scanner: Mutex<Option<Connection>>,
    writer: Mutex<Option<Connection>>,
    path: PathBuf,
    /// Parsed rows by revision. A row never changes, so nothing here goes stale.
    tables: Mutex<HashMap<i64, Arc<Table>>>,
    /// All partitions of a table, with the version that last changed them.
    partitions: Mutex<HashMap<TableId, (Version, Arc<NamedPartitions>)>>,
}

/// A connection that is opened when first needed.
pub type Lent<'a> = MappedMutexGuard<'a, Connection>;

impl Catalog {
    pub fn open(root: &Path, state: &Path) -> Result<Self> {
        let path = state.join("catalog.db");
        let mut connection = connect(&path)?;
        let format = |connection: &Connection| -> Result<i64> {
            Ok(connection.pragma_query_value(None, "user_version", |row| row.get(0))?)
        };
        if format(&connection)? == 0 {
            let _lock = CommitLock::take(state)?;
            if format(&connection)? == 0 {
                create(&mut connection)?;
            }
        }
        let found = format(&connection)?;
        if found > FORMAT_VERSION {
            return Err(error!(
                ObjectNotInPrerequisiteState,
                "the catalog of {} has format version {found}, and this skep reads only up to {FORMAT_VERSION}",
                root.display()
            )
            .hint("A newer skep wrote it. Upgrade skep."));
        }
        Ok(Self {
            root: root.to_owned(),
            reader: Mutex::new(connection),
            scanner: Mutex::default(),
            writer: Mutex::default(),
            path,
            tables: Mutex::default(),
            partitions: Mutex::default(),
        })
    }

    pub fn reader(&self) -> MutexGuard<'_, Connection> {
        self.reader.lock()
    }

    pub fn scanner(&self) -> Result<Lent<'_>> {
        self.lend(&self.scanner)
    }

    pub fn writer(&self, _: &CommitLock) -> Result<Lent<'_>> {
        self.lend(&self.writer)
    }

    fn lend<'a>(&self, slot: &'a Mutex<Option<Connection>>) -> Result<Lent<'a>> {
        let mut slot = slot.lock();
        let connection = slot.take().map_or_else(|| connect(&self.path), Ok)?;
        Ok(MutexGuard::map(slot, |slot| slot.insert(connection)))
    }

    /// A path as the catalog holds it: relative, if it is inside the warehouse.
    pub fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.root).unwrap_or(path)
    }

    pub fn stored<'a>(&self, path: &'a Path) -> &'a [u8] {
        self.relative(path).as_os_str().as_bytes()
    }

    /// The bounds between which the stored paths strictly inside `directory` lie.
    pub fn inside(&self, directory: &Path) -> (Vec<u8>, Vec<u8>) {
        let stored = self.stored(directory);
        ([stored, b"/"].concat(), [stored, &[b'/' + 1]].concat())
    }

    pub fn path_at(&self, row: &Row<'_>, column: usize) -> rusqlite::Result<PathBuf> {
        Ok(self.root.join(OsStr::from_bytes(row.get_ref(column)?.as_blob()?)))
    }

    pub fn version(&self) -> Result<Version> {
        Ok(self
            .reader()
            .prepare_cached("SELECT version FROM state")?
            .query_row([], |row| row.get(0))?)
    }

    pub fn databases(&self, version: Version) -> Result<Vec<Arc<Database>>> {
        let sql = visible!("SELECT definition FROM databases", "");
        rows(&self.reader(), sql, [version], |row| self.database_at(row))
    }

    pub fn database(&self, version: Version, name: &str) -> Result<Option<Arc<Database>>> {
        let sql = visible!("SELECT definition FROM databases", "AND name = ?2");
        Ok(rows(&self.reader(), sql, params![version, name], |row| self.database_at(row))?.pop())
    }

    fn database_at(&self, row: &Row<'_>) -> Result<Arc<Database>> {
        let mut database: Database = from_json(row, 0)?;
        database.location = self.root.join(&database.location).components().collect();
        Ok(Arc::new(database))
    }

    pub fn table(
        &self,
        version: Version,
        database: &str,
        name: &str,
    ) -> Result<Option<Arc<Table>>> {
        let sql =
            visible!("SELECT revision, definition FROM tables", "AND database = ?2 AND name = ?3");
        Ok(rows(&self.reader(), sql, params![version, database, name], |row| self.table_at(row))?
            .pop())
    }

    pub fn table_by_id(&self, version: Version, id: TableId) -> Result<Option<Arc<Table>>> {
        let sql = visible!("SELECT revision, definition FROM tables", "AND id = ?2");
        Ok(rows(&self.reader(), sql, [version, id], |row| self.table_at(row))?.pop())
    }

    pub fn tables(&self, version: Version) -> Result<Vec<Arc<Table>>> {
        let sql = visible!("SELECT revision, definition FROM tables", "");
        rows(&*self.scanner()?, sql, [version], |row| self.table_at(row))
    }

    pub fn table_names(&self, version: Version, database: &str) -> Result<Vec<String>> {
        let sql = visible!("SELECT name FROM tables", "AND database = ?2");
        rows(&*self.scanner()?, sql, params![version, database], |row| Ok(row.get(0)?))
    }

    fn table_at(&self, row: &Row<'_>) -> Result<Arc<Table>> {
        match self.tables.lock().entry(row.get(0)?) {
            Entry::Occupied(known) => Ok(Arc::clone(known.get())),
            Entry::Vacant(slot) => {
                let mut table: Table = from_json(row, 1)?;
                if table.view().is_none() {
                    table.location = self.root.join(&table.location);
                }
                Ok(Arc::clone(slot.insert(Arc::new(table))))
            }
        }
    }

    /// Frees what was parsed from rows that may be gone.
    pub fn forget(&self) {
        self.tables.lock().clear();
        self.partitions.lock().clear();
    }

    /// The partition called `name`, or, if that names only some keys, those under it.
    pub fn partitions_named(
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
        self.read_partitions(&self.reader(), sql, params![version, table, low, high])
    }

    pub fn all_partitions(&self, version: Version, table: TableId) -> Result<Arc<NamedPartitions>> {
        let stamp = partition_stamp(&self.reader(), table)?;
        let is_latest = stamp <= version;
        if let Some((cached, partitions)) = self.partitions.lock().get(&table)
            && is_latest
            && *cached == stamp
        {
            return Ok(Arc::clone(partitions));
        }
        let sql = visible!(
            "SELECT name, layout, location FROM partitions",
            "AND table_id = ?2 ORDER BY name"
        );
        let partitions =
            Arc::new(self.read_partitions(&*self.scanner()?, sql, [version, table])?);
        if is_latest {
            self.partitions.lock().insert(table, (stamp, Arc::clone(&partitions)));
        }
        Ok(partitions)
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
            let values =
                name.split('/').map(|segment| parse_partition_segment(segment)?.1).collect();
            Ok((name, Arc::new(Partition { values, location: self.path_at(row, 2)?, layout })))
        })
    }

    /// Each table and partition whose location holds `directory` or lies inside it, as the id of
    /// the table, the name of the partition, and the location.
    pub fn overlapping(
        &self,
        version: Version,
        directory: &Path,
    ) -> Result<Vec<(TableId, Option<String>, PathBuf)>> {
        let sql = concat!(
            visible!("SELECT id, NULL, location FROM tables", "AND location BETWEEN ?2 AND ?3"),
            " UNION ALL ",
            visible!(
                "SELECT table_id, name, location FROM partitions",
                "AND location BETWEEN ?2 AND ?3"
            ),
        );
        let holders = directory.ancestors().map(|path| self.stored(path).to_vec());
        let ranges = holders.map(|path| (path.clone(), path)).chain([self.inside(directory)]);
        let connection = self.scanner()?;
        let mut found = Vec::new();
        for (low, high) in ranges {
            found.extend(rows(&connection, sql, params![version, low, high], |row| {
                Ok((row.get(0)?, row.get(1)?, self.path_at(row, 2)?))
            })?);
        }
        found.retain(|(.., path)| path.starts_with(directory) || directory.starts_with(path));
        Ok(found)
    }
}

/// The last version that changed any partition of the table.
pub fn partition_stamp(connection: &Connection, table: TableId) -> Result<Version> {
    let mut query =
        connection.prepare_cached("SELECT version FROM partition_stamps WHERE table_id = ?1")?;
    Ok(query.query_row([table], |row| row.get(0)).optional()?.unwrap_or(0))
}

fn connect(path: &Path) -> Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(60))?;
    connection.set_prepared_statement_cache_capacity(64);
    connection.pragma_update(None, "synchronous", "FULL")?;
    Ok(connection)
}

fn create(connection: &mut Connection) -> Result<()> {
    connection.pragma_update(None, "journal_mode", "WAL")?;
    let transaction = connection.transaction()?;
    transaction.execute_batch(include_str!("schema.sql"))?;
    let (seconds, bytes) = TrashPolicy::default().stored();
    execute(&transaction, "INSERT INTO state VALUES (0, ?1, ?2)", [seconds, bytes])?;
    let default = Database {
        name: DEFAULT_DATABASE.to_owned(),
        comment: Some("Default Hive database".to_owned()),
        owner: "skep".to_owned(),
        location: PathBuf::new(),
        properties: super::Properties::new(),
    };
    let sql = "INSERT INTO databases VALUES (?1, 0, NULL, ?2)";
    execute(&transaction, sql, [DEFAULT_DATABASE, &to_json(&default)?])?;
    transaction.pragma_update(None, "user_version", FORMAT_VERSION)?;
    Ok(transaction.commit()?)
}

pub fn rows<T>(
    connection: &Connection,
    sql: &str,
    parameters: impl Params,
    read: impl FnMut(&Row<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    connection.prepare_cached(sql)?.query_and_then(parameters, read)?.collect()
}

pub fn exists(connection: &Connection, sql: &str, parameters: impl Params) -> Result<bool> {
    Ok(connection.prepare_cached(sql)?.exists(parameters)?)
}

/// Returns the number of rows changed.
pub fn execute(connection: &Connection, sql: &str, parameters: impl Params) -> Result<usize> {
    Ok(connection.prepare_cached(sql)?.execute(parameters)?)
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value)
        .map_err(|cause| error!(InvalidParameterValue, "cannot store this in the catalog: {cause}"))
}

fn from_json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<T> {
    parse_json(&row.get::<_, String>(column)?)
}

pub fn parse_json<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json)
        .map_err(|cause| error!(DataCorrupted, "cannot read a definition in the catalog: {cause}"))
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let code = match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Code::DiskFull,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Code::DataCorrupted,
            Some(ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => Code::InsufficientPrivilege,
            _ => Code::IoError,
        };
        Self::new(code, format!("cannot use the catalog, .skep/catalog.db: {error}"))
    }
}
