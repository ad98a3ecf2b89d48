//! The SQLite file that holds the current version and the journal, and the embedded catalog's rows.

use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rusqlite::{Connection, ErrorCode, Params, Row};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{CommitLock, DEFAULT_DATABASE, Database, TrashPolicy, Version};
use crate::error;
use crate::error::{Code, Error, Result};
use crate::storage::Location;

/// The format of a catalog whose locations are all local.
const LOCAL_FORMAT: i64 = 1;
/// The same tables, in which a location may be a URL. A skep that knows only the first format would
/// take that for an empty directory, so the catalog is marked when it gets its first.
const FORMAT_VERSION: i64 = 2;

#[derive(Debug)]
pub struct Ledger {
    root: Location,
    /// Apart from the writer, so that no read waits for a commit's sync.
    reader: Mutex<Connection>,
    /// For reads that may be long, which would otherwise hold up the short ones.
    scanner: Mutex<Option<Connection>>,
    writer: Mutex<Option<Connection>>,
    path: PathBuf,
}

/// A connection that is opened when first needed.
pub type Lent<'a> = MappedMutexGuard<'a, Connection>;

impl Ledger {
    pub fn open(root: &Path, state: &Path) -> Result<Self> {
        let path = state.join("catalog.db");
        let mut connection = connect(&path)?;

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
            root: root.into(),
            reader: Mutex::new(connection),
            scanner: Mutex::default(),
            writer: Mutex::default(),
            path,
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

    pub fn allow_urls(&self, lock: &CommitLock) -> Result<()> {
        let writer = self.writer(lock)?;
        if format(&writer)? < FORMAT_VERSION {
            writer.pragma_update(None, "user_version", FORMAT_VERSION)?;
        }
        Ok(())
    }

    /// A location as it is stored: relative, if it is inside the warehouse.
    pub fn relative(&self, location: &Location) -> Location {
        location.strip_prefix(&self.root).map_or_else(|| location.clone(), Location::from)
    }

    /// The reverse of [`Self::relative`].
    pub fn absolute(&self, stored: Location) -> Location {
        if stored.is_remote() { stored } else { self.root.join(stored.path()) }
    }

    pub fn stored(&self, location: &Location) -> Vec<u8> {
        self.relative(location).to_bytes()
    }

    /// The bounds between which the stored locations strictly inside `directory` lie.
    pub fn inside(&self, directory: &Location) -> (Vec<u8>, Vec<u8>) {
        let stored = self.stored(directory);
        let stored = stored.strip_suffix(b"/").unwrap_or(&stored);
        ([stored, b"/"].concat(), [stored, &[b'/' + 1]].concat())
    }

    pub fn location_at(&self, row: &Row<'_>, column: usize) -> Result<Location> {
        let bytes = row.get_ref(column)?.as_blob().map_err(rusqlite::Error::from)?;
        Ok(self.absolute(Location::from_bytes(bytes)?))
    }

    pub fn version(&self) -> Result<Version> {
        Ok(self
            .reader()
            .prepare_cached("SELECT version FROM state")?
            .query_row([], |row| row.get(0))?)
    }
}

fn format(connection: &Connection) -> Result<i64> {
    Ok(connection.pragma_query_value(None, "user_version", |row| row.get(0))?)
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
        location: Location::default(),
        properties: super::Properties::new(),
    };
    let sql = "INSERT INTO databases VALUES (?1, 0, NULL, ?2)";
    execute(&transaction, sql, [DEFAULT_DATABASE, &to_json(&default)?])?;
    transaction.pragma_update(None, "user_version", LOCAL_FORMAT)?;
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

pub fn from_json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<T> {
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
