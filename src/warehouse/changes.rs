//! What a transaction has done and not yet committed.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fmt;
use std::ops::Bound;
use std::sync::Arc;

use super::catalog::Moment;
use super::table::TableKey;
use super::{Database, Partition, Staging, Table, TableId, Version};
use crate::error;
use crate::error::Error;
use crate::formats::DataFile;
use crate::storage::Location;

/// A table, and the name of one of its partitions.
pub(super) type PartitionKey = (TableId, String);

/// Catalog edits, staged files and retired files. In the maps, `None` is a drop.
///
/// A savepoint is a clone, and a rollback drops the value, which removes its staged files.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    pub(super) databases: BTreeMap<String, Option<Arc<Database>>>,
    pub(super) tables: BTreeMap<TableKey, Option<Arc<Table>>>,
    pub(super) partitions: BTreeMap<TableId, BTreeMap<String, PartitionEdit>>,
    /// The table of each entry in `partitions` and `written`, as it was at the first.
    pub(super) owners: BTreeMap<TableId, Arc<Table>>,
    /// For a partition that has been renamed or exchanged, the one that it first was.
    pub(super) origins: BTreeMap<PartitionKey, PartitionKey>,
    pub(super) dropped_tables: BTreeSet<TableId>,
    /// These outlast the transaction, with the directory that holds each one's files.
    pub(super) temporary: BTreeMap<TableKey, (Arc<Table>, Arc<Staging>)>,
    /// Staged files by the directory that they will go to.
    pub(super) arrivals: BTreeMap<Location, Vec<Arrival>>,
    pub(super) departures: BTreeMap<Location, Departure>,
    pub(super) new_directories: BTreeSet<Location>,
    /// Trees whose empty directories are removed, each with the ancestor that must stay.
    pub(super) emptied: BTreeMap<Location, Location>,
    /// Directories whose files all move elsewhere.
    pub(super) moved: BTreeSet<Location>,
    /// The partitions whose files change, by name, so that a metastore can forget their statistics.
    pub(super) written: BTreeMap<TableId, BTreeSet<String>>,
    /// What must be unchanged at commit, and since when.
    pub(super) premises: BTreeMap<Premise, Arc<Moment>>,
    /// The staging of remote files that were added and then retired: a move may add them again.
    pub(super) held: Vec<Arc<Staging>>,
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
    /// A remote file that moves is not staged: it goes by way of its departure.
    pub staging: Option<Arc<Staging>>,
}

#[derive(Clone, Debug)]
pub(super) struct Departure {
    pub file: DataFile,
    pub disposal: Disposal,
    /// A directory above the file, in which a bin is made if `.skep/` is out of reach.
    pub area: Arc<Location>,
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
    NotOverwritten(Location),
    /// No file came to or left the directory.
    Untouched(Location),
    /// Nothing at all was committed.
    Everything,
}

impl fmt::Display for Premise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Database(name) | Self::TablesOf(name) => write!(f, "database {name}"),
            Self::Table((database, name)) | Self::Shape((database, name)) => {
                write!(f, "table {database}.{name}")
            }
            Self::PartitionsOf(_, table) => write!(f, "the partitions of {table}"),
            Self::Partition(_, name) => write!(f, "partition {name}"),
            Self::NotOverwritten(directory) | Self::Untouched(directory) => {
                write!(f, "the data in {directory}")
            }
            Self::Everything => f.write_str("the warehouse"),
        }
    }
}

pub(super) fn conflict(subject: impl fmt::Display) -> Error {
    error!(SerializationFailure, "another transaction changed {subject} first")
        .hint("Nothing was written. Run the transaction again.")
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

    /// The premises that date from before `latest`, each with its version.
    pub(super) fn premises_before(
        &self,
        latest: Version,
    ) -> impl Iterator<Item = (&Premise, Version)> {
        let premises = self.premises.iter().map(|(premise, moment)| (premise, moment.pin.version));
        premises.filter(move |(_, since)| *since < latest)
    }

    pub(super) fn names_a_url(&self) -> bool {
        let mut all =
            self.new_directories.iter().chain(self.arrivals.keys()).chain(self.departures.keys());
        all.any(Location::is_remote)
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
    map: &'a BTreeMap<Location, T>,
    directory: &'a Location,
) -> impl Iterator<Item = (&'a Location, &'a T)> {
    let from = map.range::<Location, _>((Bound::Included(directory), Bound::Unbounded));
    from.take_while(move |(path, _)| path.starts_with(directory))
}
