//! The metastore's records as skep's definitions.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::fields::{column, database, descriptor, order, partition, serde, skew, table};
use super::places::Place;
use super::value::{Record, Value};
use crate::error::{Error, Result};
use crate::formats::{AVRO_SCHEMA, Bucketing, Format, Storage};
use crate::settings::Quoting;
use crate::storage::Location;
use crate::types::{Column, HashVersion, Type};
use crate::warehouse::names::canonical_value;
use crate::warehouse::table::TableKey;
use crate::warehouse::{
    DEFAULT_PARTITION, Database, Layout, Partition, PartitionValues, Properties, Skew, Table,
    TableKind, View, is_state_directory,
};
use crate::{bail, error};

/// Names the commit that last wrote a record.
pub const COMMIT_MARK: &str = "skep.commit";
pub const CHANGED_AT: &str = "transient_lastDdlTime";
/// Lets Hive answer queries from the statistics.
pub const STATISTICS_ARE_EXACT: &str = "COLUMN_STATS_ACCURATE";
pub const HASH_VERSION: &str = "bucketing_version";
/// Hive 2 knows only the second spelling.
pub const COLLECTION_DELIMITER: [&str; 2] = ["collection.delim", "colelction.delim"];
const AVRO_SCHEMA_URL: &str = "avro.schema.url";

/// Parameters that change with every write, and so are no part of a definition.
const BOOKKEEPING: [&str; 7] = [
    COMMIT_MARK,
    CHANGED_AT,
    STATISTICS_ARE_EXACT,
    "rawDataSize",
    "numFilesErasureCoded",
    "last_modified_by",
    "last_modified_time",
];

/// A table, as far as it can be told, and why it cannot be used if it cannot.
#[derive(Clone, Debug)]
pub struct Described {
    pub table: Arc<Table>,
    pub problem: Option<Error>,
    /// Whether it has partitions with files, which is known even if their keys' types are not.
    pub has_partitions: bool,
}

impl Described {
    /// Its location and, for a table that only Spark describes, the one where the files really are.
    pub fn directories(&self) -> impl Iterator<Item = Location> {
        let of_spark = self.table.storage.properties.get("path").filter(|_| self.problem.is_some());
        let own = Some(self.table.location.clone()).filter(|own| *own != Location::default());
        own.into_iter().chain(of_spark.and_then(|written| location(written).ok()))
    }
}

pub fn database(record: &Record) -> Result<Database> {
    let name = record.text(database::NAME).to_owned();
    Ok(Database {
        comment: Some(record.text(database::DESCRIPTION).to_owned())
            .filter(|text| !text.is_empty()),
        owner: record.text(database::OWNER).to_owned(),
        location: location(record.text(database::LOCATION))
            .map_err(|error| error.within(format_args!("database {name}")))?,
        properties: parameters(record, database::PARAMETERS),
        name,
    })
}

pub fn key_of(record: &Record) -> TableKey {
    (record.text(table::DATABASE).to_owned(), record.text(table::NAME).to_owned())
}

/// Reads no file, so an Avro table may lack its columns.
pub fn outline(record: &Record) -> Described {
    let (database, name) = key_of(record);
    let created = record.number(table::CREATED);
    let mut id = DefaultHasher::new();
    (&database, &name, created).hash(&mut id);
    let mut table = Table {
        id: (id.finish() >> 1).cast_signed(),
        database,
        name,
        kind: TableKind::External,
        temporary: false,
        columns: Vec::new(),
        partition_keys: Vec::new(),
        storage: Storage::default(),
        properties: parameters(record, table::PARAMETERS),
        bucketing: None,
        skew: None,
        comments: BTreeMap::new(),
        constraints: Vec::new(),
        location: Location::default(),
        owner: record.text(table::OWNER).to_owned(),
        created: created.into(),
    };
    let filled = fill(&mut table, record).map_err(|error| in_table(error, &table));
    let problem = refuse_foreign(&table, record.text(table::KIND)).and(filled).err();
    let has_partitions = table.view().is_none() && !record.list(table::PARTITION_KEYS).is_empty();
    Described { table: Arc::new(table), problem, has_partitions }
}

/// A table that a statement names.
pub fn table(record: &Record) -> Result<Arc<Table>> {
    let Described { table, problem, .. } = outline(record);
    let mut table = problem.map_or(Ok(Arc::unwrap_or_clone(table)), Err)?;
    if table.view().is_none() {
        read_avro_schema(&mut table, record).map_err(|error| in_table(error, &table))?;
        // A SerDe that skep lacks is named when the table is read.
        if Format::of(&table.storage, &table.properties).is_ok() {
            table.adopt_declared_columns().map_err(|error| in_table(error, &table))?;
        }
    }
    Ok(Arc::new(table))
}

fn in_table(error: Error, table: &Table) -> Error {
    error.within(format_args!("table {}", table.qualified_name()))
}

fn fill(table: &mut Table, record: &Record) -> Result<()> {
    let stored = record.record(table::DESCRIPTOR);
    table.kind = match record.text(table::KIND) {
        "VIRTUAL_VIEW" => TableKind::View(View {
            text: record.text(table::EXPANDED_TEXT).to_owned(),
            database: table.database.clone(),
            quoting: Quoting::Hive,
        }),
        // Hive 4 stores a table that is not transactional as an external one that owns its files.
        _ if table.flag("external.table.purge") => TableKind::Managed,
        // Hive 2 calls a table managed unless the property is in capitals, yet spares its files.
        kind if kind == "EXTERNAL_TABLE" || table.flag("EXTERNAL") => TableKind::External,
        _ => TableKind::Managed,
    };
    if table.view().is_none() {
        table.location = location(stored.text(descriptor::LOCATION))?;
    }
    let all = stored.list(descriptor::COLUMNS).iter().chain(record.list(table::PARTITION_KEYS));
    for field in all.map(Value::record).filter(|field| !field.text(column::COMMENT).is_empty()) {
        table.comments.insert(
            field.text(column::NAME).to_lowercase(),
            field.text(column::COMMENT).to_owned(),
        );
    }
    table.partition_keys = columns(record.list(table::PARTITION_KEYS))?;
    Layout { columns: table.columns, storage: table.storage, bucketing: table.bucketing } =
        layout(stored, &table.properties)?;
    if table.bucketing.is_some() {
        table.properties.entry(HASH_VERSION.to_owned()).or_insert_with(|| "1".to_owned());
    }
    table.skew = self::skew(stored);
    Ok(())
}

pub fn skew(stored: &Record) -> Option<Skew> {
    let skewed = stored.record(descriptor::SKEW);
    let described = Skew {
        columns: skewed.texts(skew::COLUMNS),
        values: skewed.list(skew::VALUES).iter().map(Value::texts).collect(),
        stored_as_directories: stored.flag(descriptor::SKEW_HAS_DIRECTORIES),
    };
    Some(described).filter(|described| !described.columns.is_empty())
}

/// Refuses a table whose rows are not simply those of the files in its directory.
pub fn refuse_foreign(table: &Table, kind: &str) -> Result<()> {
    let property = |name: &str| {
        table.properties.get(name).map(|value| value.to_lowercase()).unwrap_or_default()
    };
    let signs = ["storage_handler", "table_type", "spark.sql.sources.provider"].map(property);
    let signs = format!("{} {}", signs.join(" "), table.storage.input_format.to_lowercase());
    let known = [
        ("iceberg", "an Iceberg table"),
        ("hbase", "an HBase table"),
        ("delta", "a Delta Lake table"),
        ("hoodie", "a Hudi table"),
        ("hudi", "a Hudi table"),
        ("symlinktextinputformat", "a table of manifests (SymlinkTextInputFormat)"),
    ];
    let what = match known.iter().find(|(sign, _)| signs.contains(sign)) {
        Some((_, what)) => (*what).to_owned(),
        None if table.flag("transactional") => "an ACID (transactional) table".to_owned(),
        None if table.flag("presto_view") => "a Trino view".to_owned(),
        None if table.location.name().as_encoded_bytes().ends_with(b"__PLACEHOLDER__") => {
            "a table that only Spark describes".to_owned()
        }
        None => match (table.properties.get("storage_handler"), kind) {
            (Some(handler), _) => format!("a table of the storage handler {handler}"),
            (None, "MATERIALIZED_VIEW") => "a materialized view".to_owned(),
            (None, "INDEX_TABLE") => "an index".to_owned(),
            (None, _) => return Ok(()),
        },
    };
    bail!(
        FeatureNotSupported,
        "{} is {what}, which skep cannot read or write",
        table.qualified_name()
    )
}

/// The metastore keeps the URL, and each statement reads the file anew, as in Hive.
fn read_avro_schema(table: &mut Table, record: &Record) -> Result<()> {
    let of_serde =
        record.record(table::DESCRIPTOR).record(descriptor::SERDE).properties(serde::PARAMETERS);
    let url = table.properties.remove(AVRO_SCHEMA_URL).or(of_serde.get(AVRO_SCHEMA_URL).cloned());
    let all = table.storage.properties_under(&table.properties);
    let has_literal = all.get(AVRO_SCHEMA).is_some_and(|literal| literal != "none");
    if let Some(url) = url.filter(|url| url != "none" && !has_literal) {
        // Hive takes a bare path to be on the default file system.
        let is_bare = !Location::is_url(&url)
            && table.location.host().is_some_and(|host| host.protocol() == "hdfs");
        let file = if is_bare {
            location(&format!("{}{url}", table.location.with_path("/")))?
        } else {
            location(&url)?
        };
        table
            .properties
            .insert(AVRO_SCHEMA.to_owned(), String::from_utf8_lossy(&file.read()?).into_owned());
    }
    Ok(())
}

fn parameters(record: &Record, field: i16) -> Properties {
    let mut properties = record.properties(field);
    properties.retain(|name, _| !BOOKKEEPING.contains(&name.as_str()));
    properties
}

pub fn location(written: &str) -> Result<Location> {
    let location = Location::parse(written)?;
    if location.path().is_relative() || location.path().iter().any(is_state_directory) {
        bail!(
            InsufficientPrivilege,
            "the location {written} is relative, or inside a directory that is skep's own"
        );
    }
    Ok(location)
}

fn columns(fields: &[Value]) -> Result<Vec<Column>> {
    let column = |field: &Record| {
        let (name, ty) = (field.text(column::NAME), field.text(column::TYPE));
        let ty = Type::parse(ty).map_err(|_| {
            error!(FeatureNotSupported, "column {name} has the type {ty}, which skep lacks")
        })?;
        Ok(Column::new(name.to_lowercase(), ty))
    };
    fields.iter().map(Value::record).map(column).collect()
}

pub fn storage(stored: &Record) -> Storage {
    let serde = stored.record(descriptor::SERDE);
    let mut properties = serde.properties(serde::PARAMETERS);
    properties.remove(AVRO_SCHEMA_URL);
    if let Some(delimiter) = properties.remove(COLLECTION_DELIMITER[1]) {
        properties.entry(COLLECTION_DELIMITER[0].to_owned()).or_insert(delimiter);
    }
    Storage {
        serde: serde.text(serde::CLASS).to_owned(),
        input_format: stored.text(descriptor::INPUT_FORMAT).to_owned(),
        output_format: stored.text(descriptor::OUTPUT_FORMAT).to_owned(),
        properties,
    }
}

/// `properties` are the table's. Without a version among them, buckets hash as in Hive 2.
fn layout(stored: &Record, properties: &Properties) -> Result<Layout> {
    let columns = columns(stored.list(descriptor::COLUMNS))?;
    let position =
        |name: &str| columns.iter().position(|column| column.name.eq_ignore_ascii_case(name));
    let sorted = |order: &Record| {
        Some((position(order.text(order::COLUMN))?, order.number(order::ASCENDS) == 1))
    };
    let bucketing = || {
        let is_second = properties.get(HASH_VERSION).is_some_and(|version| version == "2");
        Some(Bucketing {
            count: u32::try_from(stored.number(descriptor::BUCKET_COUNT))
                .ok()
                .filter(|&count| count > 0)?,
            columns: stored
                .list(descriptor::BUCKET_COLUMNS)
                .iter()
                .map(|name| position(name.text()))
                .collect::<Option<_>>()?,
            sorted_by: stored
                .list(descriptor::SORT_COLUMNS)
                .iter()
                .map(Value::record)
                .map_while(sorted)
                .collect(),
            version: if is_second { HashVersion::V2 } else { HashVersion::V1 },
        })
    };
    let bucketing = bucketing().filter(|bucketing| !bucketing.columns.is_empty());
    Ok(Layout { columns, storage: storage(stored), bucketing })
}

/// The values as the metastore spells them.
pub fn stored_values(record: &Record) -> PartitionValues {
    let values = record.texts(partition::VALUES).into_iter();
    values.map(|value| Some(value).filter(|value| value != DEFAULT_PARTITION)).collect()
}

/// The values as skep spells them: Hive may hold `07` for 7, and `1.5` for 1.50.
pub fn respelled(table: &Table, mut values: PartitionValues) -> Result<PartitionValues> {
    values.resize(table.partition_keys.len(), None);
    for (key, value) in table.partition_keys.iter().zip(&mut values) {
        // What an instant's text means depends on the session.
        if let Some(value) = value
            && !matches!(key.ty, Type::String | Type::TimestampLocalTz)
            && let Some(canonical) = canonical_value(value, &key.ty)?
        {
            *value = canonical;
        }
    }
    Ok(values)
}

/// A partition's place, if that is outside its table's directory and is one that skep could name.
pub fn outlying(table: &Arc<Table>, record: &Record) -> Result<Option<Place>> {
    let written = record.record(partition::DESCRIPTOR).text(descriptor::LOCATION);
    let is_outside =
        |own: &Location| table.location == Location::default() || !own.starts_with(&table.location);
    let Some(location) = location(written).ok().filter(is_outside) else { return Ok(None) };
    let name = table.partition_name(&respelled(table, stored_values(record))?);
    Ok(Some(Place { table: Arc::clone(table), partition: Some(name), location }))
}

/// Reads the partitions of one table, which mostly share a layout.
pub struct Partitions<'a> {
    table: &'a Table,
    layouts: Vec<(Record, Arc<Layout>)>,
}

impl<'a> Partitions<'a> {
    pub fn of(table: &'a Table) -> Self {
        Self { table, layouts: Vec::new() }
    }

    pub fn read(&mut self, record: &Record) -> Result<Partition> {
        let table = self.table;
        let values = respelled(table, stored_values(record))?;
        if table.view().is_some() {
            return Ok(table.new_partition(values));
        }
        let mut stored = record.record(partition::DESCRIPTOR).clone();
        let written = stored.0.remove(&descriptor::LOCATION);
        let parts = location(written.as_ref().map_or("", Value::text))
            .and_then(|location| Ok((location, self.layout(stored)?)));
        let (location, layout) = parts.map_err(|error| {
            in_table(
                error.within(format_args!("partition {}", table.partition_name(&values))),
                table,
            )
        })?;
        Ok(Partition { values, location, layout })
    }

    fn layout(&mut self, stored: Record) -> Result<Arc<Layout>> {
        if let Some((_, layout)) = self.layouts.iter().rev().find(|(known, _)| *known == stored) {
            return Ok(Arc::clone(layout));
        }
        let mut layout = layout(&stored, &self.table.properties)?;
        if let Ok(format) = Format::of(&layout.storage, &self.table.properties) {
            for column in &mut layout.columns {
                column.ty = format.stored_type(&column.ty)?;
            }
        }
        let layout = Arc::new(layout);
        self.layouts.push((stored, Arc::clone(&layout)));
        Ok(layout)
    }
}
