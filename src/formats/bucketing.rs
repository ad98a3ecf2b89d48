//! How a table's rows are divided among its files.

use serde::{Deserialize, Serialize};

use crate::types::HashVersion;

/// CLUSTERED BY. Columns are positions among the table's data columns.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Bucketing {
    pub columns: Vec<usize>,
    pub count: u32,
    /// Each column, and whether it ascends.
    pub sorted_by: Vec<(usize, bool)>,
    pub version: HashVersion,
}
