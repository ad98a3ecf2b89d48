//! The warehouse as one statement sees it.

use std::sync::Arc;

use super::{Database, Partition, Table};
use crate::error::Result;
use crate::formats::DataFile;

/// The catalog as of a moment, with the transaction's changes and temporary tables laid over it.
#[derive(Debug)]
pub struct Snapshot {}

impl Snapshot {
    pub fn database(&self, _name: &str) -> Result<Option<Arc<Database>>> {
        Ok(None)
    }

    /// Sorted by name.
    pub fn databases(&self) -> Result<Vec<Arc<Database>>> {
        Ok(Vec::new())
    }

    pub fn table(&self, _database: &str, _name: &str) -> Result<Option<Arc<Table>>> {
        Ok(None)
    }

    /// Tables and views, sorted.
    pub fn table_names(&self, _database: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// The tables and views of every database, sorted by database and name.
    pub fn tables(&self) -> Result<Vec<Arc<Table>>> {
        Ok(Vec::new())
    }

    /// `equal` holds, for each key, the values that it may have, if they are known.
    pub fn partitions(
        &self,
        table: &Table,
        _equal: &[Option<Vec<String>>],
    ) -> Result<Vec<Arc<Partition>>> {
        Ok(vec![Arc::new(table.new_partition(Vec::new()))])
    }

    pub fn files(
        &self,
        _table: &Table,
        _partitions: &[Arc<Partition>],
    ) -> Result<Vec<Vec<DataFile>>> {
        Ok(Vec::new())
    }

    pub fn trusts_buckets(
        &self,
        _table: &Table,
        _partition: &Partition,
        _files: &[DataFile],
    ) -> bool {
        false
    }
}
