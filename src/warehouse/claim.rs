//! Who reads in or around a directory.

use std::sync::Arc;

use super::Table;
use crate::storage::Location;

/// A directory that a table reads, which holds the one that was sought or lies inside it.
#[derive(Debug)]
pub struct Claim {
    pub table: Arc<Table>,
    /// The partition's name, unless this is the table's own location.
    pub partition: Option<String>,
    /// Spelled as the directory that was sought is, so that the two compare.
    pub location: Location,
    /// The catalog spells it otherwise, and may mean another place. So this is reason to keep files
    /// or to refuse them, and never to allow anything.
    pub is_alias: bool,
}

impl Claim {
    /// `None` unless `location` may overlap `directory`.
    pub(super) fn on(
        directory: &Location,
        table: &Arc<Table>,
        partition: Option<&String>,
        location: &Location,
    ) -> Option<Self> {
        location.may_overlap(directory).then(|| Self {
            table: Arc::clone(table),
            partition: partition.cloned(),
            location: directory.with_path(location.path()),
            is_alias: location.host() != directory.host(),
        })
    }
}

/// Whether to look for partitions that lie outside their table's directory. A metastore must send
/// every partition that it has for that, while the embedded catalog always finds them.
#[derive(Clone, Copy, Debug)]
pub enum Search {
    Quick,
    /// Full, if the directory holds anything that is not hidden.
    UnlessEmpty,
    Full,
}
