//! What holds the definitions: the embedded catalog, or a Hive Metastore.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::StringViewArray;
use arrow::buffer::BooleanBuffer;
use rusqlite::Connection;

use super::lease::Pin;
use super::{
    Changes, Checkpoint, Claim, Database, Partition, PartitionValues, Search, Table, Version,
};
use crate::error::Result;
use crate::storage::Location;

/// Partitions by name, in order of name.
pub type NamedPartitions = Vec<(String, Arc<Partition>)>;

/// Says which of some partitions a query wants, from their [`value_texts`] alone.
pub type Sieve<'a> = &'a dyn Fn(&[StringViewArray]) -> Result<BooleanBuffer>;

/// For each of the table's keys, an array of the partitions' values.
pub fn value_texts<'a>(
    table: &Table,
    partitions: impl Iterator<Item = &'a PartitionValues> + Clone,
) -> Vec<StringViewArray> {
    let texts = |key: usize| partitions.clone().map(|values| values[key].as_deref()).collect();
    (0..table.partition_keys.len()).map(texts).collect()
}

pub trait Catalog: Send + Sync {
    fn at(self: Arc<Self>, version: Version) -> Box<dyn Definitions>;

    /// Refuses, before a statement does any work, a definition that it could not keep faithfully.
    fn admit(&self, _table: &mut Table) -> Result<()> {
        Ok(())
    }

    /// Checks what `changes` assume about definitions, and readies them to become `version`.
    /// The caller holds the commit lock.
    fn prepare<'a>(
        self: Arc<Self>,
        changes: &'a Changes,
        version: Version,
    ) -> Result<Box<dyn Pending + 'a>>;

    /// Whether a commit after `version` has left something to undo.
    fn is_ahead_of(&self, version: Version) -> Result<bool>;

    /// Undoes that. It can be cut short and run again.
    fn return_to(&self, version: Version, checkpoint: &Checkpoint) -> Result<()>;

    /// Whether it keeps anything that only versions before `horizon` could see.
    fn has_history(&self, horizon: Version) -> Result<bool>;

    fn forget_history(&self, ledger: &Connection, horizon: Version) -> Result<()>;
}

/// The definitions as of one version.
pub trait Definitions: Debug + Send + Sync {
    fn databases(&self) -> Result<Vec<Arc<Database>>>;

    fn database(&self, name: &str) -> Result<Option<Arc<Database>>>;

    fn tables(&self) -> Result<Vec<Arc<Table>>>;

    fn table_names(&self, database: &str) -> Result<Vec<String>>;

    fn table(&self, database: &str, name: &str) -> Result<Option<Arc<Table>>>;

    fn partition(&self, table: &Table, values: &[Option<String>])
    -> Result<Option<Arc<Partition>>>;

    /// At least the partitions that have, for each key, one of the values in `equal`, and that
    /// pass `sieve`.
    fn partitions(
        &self,
        table: &Table,
        equal: &[Option<&Vec<String>>],
        sieve: Option<Sieve>,
    ) -> Result<Arc<NamedPartitions>>;

    /// The tables and partitions whose location may hold `directory` or lie inside it.
    fn claims(&self, directory: &Location, search: Search) -> Result<Vec<Claim>>;
}

/// A commit's edits to the catalog, in the three steps at which a catalog may have work to do.
pub trait Pending {
    /// Adds to the journal, before anything changes.
    fn record(&self, _ledger: &Connection) -> Result<()> {
        Ok(())
    }

    /// Changes what lies outside the ledger, once the files have moved.
    fn apply(&self, _checkpoint: &Checkpoint) -> Result<()> {
        Ok(())
    }

    /// Adds to the transaction that is the commit point.
    fn publish(&self, _ledger: &Connection) -> Result<()> {
        Ok(())
    }
}

/// One version, kept from clean-up, and its definitions.
#[derive(Debug)]
pub struct Moment {
    pub pin: Pin,
    pub definitions: Box<dyn Definitions>,
}
