//! A Hive Metastore as the catalog. The journal and the commit point stay in the ledger.

mod client;
mod commit;
mod connection;
mod decode;
mod edits;
mod encode;
mod fields;
mod places;
mod reader;
mod value;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::Connection;

use self::client::Client;
use self::edits::Edits;
use self::reader::Reader;
use super::catalog::{Catalog, Definitions, Pending};
use super::ledger::{Ledger, execute, exists, from_json, rows};
use super::table::TableKey;
use super::{Changes, Checkpoint, CommitLock, DEFAULT_DATABASE, Table, TableId, Version};
use crate::error::Result;
use crate::storage::site_name_node;
use crate::types::HashVersion;
use crate::{bail, error};

#[derive(Debug)]
pub struct MetastoreCatalog {
    client: Client,
    ledger: Arc<Ledger>,
    is_hive_2: bool,
    /// The name under which each table was read, which a transaction's rename does not change.
    keys: Mutex<HashMap<TableId, TableKey>>,
}

impl MetastoreCatalog {
    /// Fails if the metastore does not answer.
    pub fn open(address: &str, ledger: Arc<Ledger>, state: &Path) -> Result<Self> {
        let mut client = Client::new(address)?;
        let default = client.database(DEFAULT_DATABASE)?;
        let home = default.as_ref().and_then(|default| decode::database(default).ok());
        client.name_node = site_name_node(home.as_ref().map(|home| &home.location));
        let is_hive_2 =
            default.is_some_and(|default| default.text(fields::database::CATALOG).is_empty());
        if !exists(&ledger.reader(), "SELECT 1 FROM sqlite_schema WHERE name = 'edits'", [])? {
            let sql = "CREATE TABLE IF NOT EXISTS edits (version INTEGER PRIMARY KEY, list TEXT NOT NULL)";
            execute(&*ledger.writer(&CommitLock::take(state)?)?, sql, [])?;
        }
        Ok(Self { client, ledger, is_hive_2, keys: Mutex::default() })
    }

    fn remember(&self, table: &Table) {
        self.keys.lock().entry(table.id).or_insert_with(|| table.key());
    }

    /// `None` for a table that is temporary or not yet committed.
    fn key_of(&self, id: TableId) -> Option<TableKey> {
        self.keys.lock().get(&id).cloned()
    }

    fn edits_after(&self, version: Version) -> Result<Vec<(Version, Edits)>> {
        let sql = "SELECT version, list FROM edits WHERE version > ?1 ORDER BY version";
        rows(&self.ledger.reader(), sql, [version], |row| Ok((row.get(0)?, from_json(row, 1)?)))
    }
}

impl Catalog for MetastoreCatalog {
    fn at(self: Arc<Self>, version: Version) -> Box<dyn Definitions> {
        Box::new(Reader::new(self, version))
    }

    fn admit(&self, table: &mut Table) -> Result<()> {
        let name = table.qualified_name();
        if !table.constraints.is_empty() {
            return Err(error!(
                FeatureNotSupported,
                "table {name} cannot have constraints or defaults: skep keeps none in a metastore"
            )
            .hint("Leave them out, or make the table TEMPORARY."));
        }
        if !table.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            bail!(
                InvalidName,
                "a metastore cannot hold table {name}: a name there is letters, digits and _"
            );
        }
        // Hive 2 would take buckets that are hashed as in Hive 3 for its own.
        if let Some(bucketing) = table.bucketing.as_mut().filter(|_| self.is_hive_2)
            && !table.properties.contains_key(decode::HASH_VERSION)
        {
            bucketing.version = HashVersion::V1;
            table.properties.insert(decode::HASH_VERSION.to_owned(), "1".to_owned());
        }
        refuse_skew_directories(table)?;
        decode::refuse_foreign(table, "")
    }

    fn prepare<'a>(
        self: Arc<Self>,
        changes: &'a Changes,
        version: Version,
    ) -> Result<Box<dyn Pending + 'a>> {
        Ok(Box::new(commit::Commit::prepare(self, changes, version)?))
    }

    fn is_ahead_of(&self, version: Version) -> Result<bool> {
        exists(&self.ledger.reader(), "SELECT 1 FROM edits WHERE version > ?1", [version])
    }

    fn return_to(&self, version: Version, checkpoint: &Checkpoint) -> Result<()> {
        for (_, edits) in self.edits_after(version)? {
            if edits.address != self.client.address() {
                bail!(
                    ObjectNotInPrerequisiteState,
                    "run skep once with --metastore {}, to which it was made",
                    edits.address
                );
            }
            edits.undo(&self.client, checkpoint)?;
        }
        Ok(())
    }

    fn has_history(&self, horizon: Version) -> Result<bool> {
        exists(&self.ledger.reader(), "SELECT 1 FROM edits WHERE version <= ?1", [horizon])
    }

    fn forget_history(&self, ledger: &Connection, horizon: Version) -> Result<()> {
        execute(ledger, "DELETE FROM edits WHERE version <= ?1", [horizon]).map(drop)
    }
}

/// Hive would look for a skewed value's rows in its directory alone, and skep writes none.
fn refuse_skew_directories(table: &Table) -> Result<()> {
    if table.skew.as_ref().is_some_and(|skew| skew.stored_as_directories) {
        bail!(
            FeatureNotSupported,
            "skep cannot write {} in a metastore: it is STORED AS DIRECTORIES",
            table.qualified_name()
        );
    }
    Ok(())
}
