//! What the catalog knows about databases, tables and partitions.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::formats::{Bucketing, Format, Storage};
use crate::settings::Quoting;
use crate::storage::Location;
use crate::types::Column;

pub type Properties = BTreeMap<String, String>;

/// The properties that ANALYZE TABLE sets. No query's answer comes from them.
pub const STATISTICS: [&str; 4] = ["lastAnalyzed", "numFiles", "totalSize", "numRows"];

/// Stays with a table through renames, and is never used again.
pub type TableId = i64;

/// A database's name and a table's.
pub(super) type TableKey = (String, String);

/// One value per partition key. `None` is `__HIVE_DEFAULT_PARTITION__`.
pub type PartitionValues = Vec<Option<String>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Database {
    pub name: String,
    pub comment: Option<String>,
    pub owner: String,
    pub location: Location,
    pub properties: Properties,
}

/// A table or a view. Names are in lower case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub id: TableId,
    pub database: String,
    pub name: String,
    pub kind: TableKind,
    /// Private to one session, and dropped with it.
    pub temporary: bool,
    pub columns: Vec<Column>,
    pub partition_keys: Vec<Column>,
    pub storage: Storage,
    /// TBLPROPERTIES. As in Hive, the table's comment is the property `comment`.
    pub properties: Properties,
    pub bucketing: Option<Bucketing>,
    pub skew: Option<Skew>,
    /// Comments by the name of their column or partition key.
    pub comments: BTreeMap<String, String>,
    pub constraints: Vec<Constraint>,
    /// Empty for a view.
    pub location: Location,
    pub owner: String,
    /// Seconds since 1970.
    pub created: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TableKind {
    /// Dropping the table drops its files.
    Managed,
    External,
    View(View),
}

/// A stored query. Its columns take the names and types of the table's columns, followed by its
/// partition keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub text: String,
    /// The database that was current when the view was made.
    pub database: String,
    pub quoting: Quoting,
}

/// SKEWED BY. It describes the data and changes no result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skew {
    pub columns: Vec<String>,
    pub values: Vec<Vec<String>>,
    pub stored_as_directories: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Constraint {
    pub name: String,
    pub columns: Vec<String>,
    pub kind: ConstraintKind,
    /// ENABLE, as against DISABLE: whether writes are checked.
    pub enforced: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ConstraintKind {
    PrimaryKey,
    Unique,
    ForeignKey {
        table: String,
        columns: Vec<String>,
    },
    NotNull,
    /// An expression in HiveQL, with Hive's quoting.
    Default(String),
    /// A condition in HiveQL, with Hive's quoting.
    Check(String),
}

/// A directory of files with one layout.
#[derive(Clone, Debug, PartialEq)]
pub struct Partition {
    pub values: PartitionValues,
    pub location: Location,
    /// Shared, because a table may have 100,000 partitions and few layouts.
    pub layout: Arc<Layout>,
}

/// What the table looked like when a partition was made, which a later ALTER TABLE leaves alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub columns: Vec<Column>,
    pub storage: Storage,
    pub bucketing: Option<Bucketing>,
}

impl Deref for Partition {
    type Target = Layout;

    fn deref(&self) -> &Layout {
        &self.layout
    }
}

impl Layout {
    /// Equal for two layouts that put each row in the same bucket, in the same order.
    pub(super) fn bucket_signature(&self) -> Option<String> {
        let bucketing = self.bucketing.as_ref()?;
        let sort_columns = bucketing.sorted_by.iter().map(|(column, _)| column);
        let columns = bucketing.columns.iter().chain(sort_columns);
        let types: Vec<_> =
            columns.map(|at| self.columns.get(*at).map(|column| &column.ty)).collect();
        serde_json::to_string(&(bucketing, types)).ok()
    }
}

impl Table {
    pub fn qualified_name(&self) -> String {
        format!("{}.{}", self.database, self.name)
    }

    pub fn view(&self) -> Option<&View> {
        match &self.kind {
            TableKind::View(view) => Some(view),
            TableKind::Managed | TableKind::External => None,
        }
    }

    pub fn is_partitioned(&self) -> bool {
        !self.partition_keys.is_empty()
    }

    /// The data columns, then the partition keys.
    pub fn all_columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().chain(&self.partition_keys)
    }

    /// The text of the column's DEFAULT expression.
    pub fn default_of(&self, column: &str) -> Option<&str> {
        self.constraints.iter().find_map(|constraint| match &constraint.kind {
            ConstraintKind::Default(text)
                if constraint.enforced && constraint.columns == [column] =>
            {
                Some(text.as_str())
            }
            _ => None,
        })
    }

    /// A partition as it would be made now, where Hive would put it. With no values, this is the
    /// one partition of a table that has no keys.
    pub fn new_partition(&self, values: PartitionValues) -> Partition {
        let location = self.location.join(self.partition_name(&values));
        Partition { values, location, layout: Arc::new(self.layout()) }
    }

    /// Where staging and bins go for one of the table's directories. A remote one in a partition's
    /// would keep that from being removed, and no directory outside the table's is skep's to write.
    pub fn area_for<'a>(&'a self, directory: &'a Location) -> &'a Location {
        if directory.is_remote() && directory.starts_with(&self.location) {
            &self.location
        } else {
            directory
        }
    }

    pub fn layout(&self) -> Layout {
        Layout {
            columns: self.columns.clone(),
            storage: self.storage.clone(),
            bucketing: self.bucketing.clone(),
        }
    }

    /// `ds=2008-04-08/hr=11`.
    pub fn partition_name(&self, values: &[Option<String>]) -> String {
        super::partition_name(&self.partition_keys, values)
    }

    /// Whether a property such as `auto.purge` is `true`.
    pub fn flag(&self, property: &str) -> bool {
        self.properties.get(property).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// An Avro table's columns are those of its schema, and a CSV table's are text, whatever was
    /// declared.
    pub fn adopt_declared_columns(&mut self) -> Result<()> {
        let format = Format::of(&self.storage, &self.properties)?;
        match format.declared_columns()? {
            Some(columns) => self.columns = columns,
            None => {
                for column in &mut self.columns {
                    column.ty = format.stored_type(&column.ty)?;
                }
            }
        }
        Ok(())
    }

    /// Whether the two differ at most in comments, owner and statistics.
    pub(super) fn has_shape_of(&self, other: &Self) -> bool {
        let shape = |table: &Self| {
            let mut shape =
                Self { comments: BTreeMap::new(), owner: String::new(), ..table.clone() };
            shape
                .properties
                .retain(|name, _| name != "comment" && !STATISTICS.contains(&name.as_str()));
            shape
        };
        shape(self) == shape(other)
    }

    pub(super) fn key(&self) -> TableKey {
        (self.database.clone(), self.name.clone())
    }
}
