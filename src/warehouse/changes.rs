//! What a transaction has done and not yet committed.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::lease::Pin;
use super::table::TableKey;
use super::{Database, Partition, Staging, Table, TableId, Version};
use crate::formats::DataFile;

/// Catalog edits, staged files and retired files. In the maps, `None` is a drop.
///
/// A savepoint is a clone, and a rollback drops the value, which removes its staged files.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    pub(super) databases: BTreeMap<String, Option<Arc<Database>>>,
    pub(super) tables: BTreeMap<TableKey, Option<Arc<Table>>>,
    pub(super) partitions: BTreeMap<TableId, BTreeMap<String, PartitionEdit>>,
    pub(super) dropped_tables: BTreeSet<TableId>,
    /// These outlast the transaction, with the directory that holds each one's files.
    pub(super) temporary: BTreeMap<TableKey, (Arc<Table>, Arc<Staging>)>,
    /// Staged files by the directory that they will go to.
    pub(super) arrivals: BTreeMap<PathBuf, Vec<Arrival>>,
    pub(super) departures: BTreeMap<PathBuf, Departure>,
    pub(super) new_directories: BTreeSet<PathBuf>,
    /// Trees whose empty directories are removed, each with the ancestor that must stay.
    pub(super) emptied: BTreeMap<PathBuf, PathBuf>,
    /// What must be unchanged at commit, and since which version.
    pub(super) premises: BTreeMap<Premise, Version>,
    /// Keeps the history that the premises are checked against.
    pub(super) oldest: Option<Arc<Pin>>,
}

#[derive(Clone, Debug)]
pub(super) enum PartitionEdit {
    Put(Arc<Partition>),
    /// Make the partition unless it exists. Two appends to one new partition do not conflict.
    Ensure(Arc<Partition>),
    Drop,
}

#[derive(Clone, Debug)]
pub(super) struct Arrival {
    pub file: DataFile,
    /// The name that it takes, or `name_copy_N` if that is taken at commit.
    pub name: OsString,
    pub bucket_signature: Option<String>,
    pub _staging: Arc<Staging>,
}

#[derive(Clone, Debug)]
pub(super) struct Departure {
    pub file: DataFile,
    pub disposal: Disposal,
    /// The directory that was emptied, which has room for a bin if it is on another file system.
    pub area: Arc<Path>,
}

/// What becomes of a file that is dropped or overwritten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Disposal {
    Trash,
    Purge,
}

/// Something that no other transaction may have changed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Premise {
    Database(String),
    TablesOf(String),
    Table(TableKey),
    /// Whatever of a table decides how its files are written, and where.
    Shape(TableKey),
    /// All partitions of a table, whose name is for the error.
    PartitionsOf(TableId, String),
    Partition(TableId, String),
    /// Others may append to the directory, but not overwrite it.
    NotOverwritten(PathBuf),
    /// No file came to or left the directory.
    Untouched(PathBuf),
    /// Nothing at all was committed.
    Everything,
}

impl PartitionEdit {
    pub fn partition(&self) -> Option<&Arc<Partition>> {
        match self {
            Self::Put(partition) | Self::Ensure(partition) => Some(partition),
            Self::Drop => None,
        }
    }
}

impl Changes {
    /// Whether a commit would leave the warehouse as it is.
    pub fn is_empty(&self) -> bool {
        self.premises.is_empty() && self.arrivals.is_empty() && self.departures.is_empty()
    }

    pub(super) fn is_temporary(&self, id: TableId) -> bool {
        self.temporary.values().any(|(table, _)| table.id == id)
    }

    /// What the session keeps after a commit: its temporary tables.
    pub(super) fn remainder(&self) -> Self {
        let partitions = self.partitions.iter().filter(|(id, _)| self.is_temporary(**id));
        Self {
            temporary: self.temporary.clone(),
            partitions: partitions.map(|(id, edits)| (*id, edits.clone())).collect(),
            ..Self::default()
        }
    }
}

/// The entries for `directory` and the paths inside it.
pub(super) fn under<'a, T>(
    map: &'a BTreeMap<PathBuf, T>,
    directory: &'a Path,
) -> impl Iterator<Item = (&'a PathBuf, &'a T)> {
    let from = map.range::<Path, _>((Bound::Included(directory), Bound::Unbounded));
    from.take_while(move |(path, _)| path.starts_with(directory))
}
