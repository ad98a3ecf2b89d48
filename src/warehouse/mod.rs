//! The catalog, the directory layout, snapshots, commit and recovery.

pub mod names;
mod snapshot;
mod table;

pub use self::names::{DEFAULT_PARTITION, partition_name};
pub use self::snapshot::Snapshot;
pub use self::table::{
    Constraint, ConstraintKind, Database, Partition, PartitionValues, Properties, Skew, Table,
    TableId, TableKind, View,
};
