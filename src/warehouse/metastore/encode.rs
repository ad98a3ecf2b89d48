//! skep's definitions as the metastore's records. Each is written over the record that it
//! replaces, so that what skep does not know of stays.

use std::collections::BTreeMap;

use super::decode::{self, COLLECTION_DELIMITER, HASH_VERSION};
use super::fields::{column, database, descriptor, partition, serde, skew, table};
use super::value::{Record, Value};
use crate::error::Result;
use crate::storage::Location;
use crate::types::{Column, HashVersion};
use crate::warehouse::{
    DEFAULT_PARTITION, Database, Layout, Partition, Properties, STATISTICS, Table, TableKind,
};

/// `PrincipalType.USER`.
const USER: Value = Value::I32(1);

pub fn database(old: Option<&Record>, new: &Database) -> Result<Record> {
    let before = old.map(decode::database).transpose()?;
    let mut record = old.cloned().unwrap_or_default();
    record.set(database::NAME, &new.name);
    record.set(database::DESCRIPTION, new.comment.as_deref().unwrap_or_default());
    set_location(&mut record, database::LOCATION, &new.location);
    if before.as_ref().is_none_or(|before| before.owner != new.owner) {
        record.set(database::OWNER, &new.owner);
        record.set(database::OWNER_TYPE, USER);
    }
    let before = before.map(|before| before.properties).unwrap_or_default();
    patch(&mut record, database::PARAMETERS, &before, &new.properties);
    Ok(record)
}

pub fn table(old: Option<&Record>, new: &Table) -> Result<Record> {
    let before = old.map(decode::table).transpose()?;
    let mut record = old.cloned().unwrap_or_default();
    record.set(table::NAME, &new.name);
    record.set(table::DATABASE, &new.database);
    record.set(table::OWNER, &new.owner);
    let keys = before.as_ref().map_or(&[][..], |before| &before.partition_keys);
    set_columns(&mut record, table::PARTITION_KEYS, keys, &new.partition_keys, &new.comments);
    let old_layout = before.as_deref().map(Table::layout);
    let mut stored = record.record(table::DESCRIPTOR).clone();
    let mut properties = new.properties.clone();
    match new.view() {
        Some(view) => {
            record.set(table::KIND, "VIRTUAL_VIEW");
            if before.as_ref().is_none_or(|before| before.kind != new.kind) {
                record.set(table::ORIGINAL_TEXT, &view.text);
                record.set(table::EXPANDED_TEXT, &view.text);
            }
            let layout = Layout { storage: decode::storage(&stored), ..new.layout() };
            set_layout(&mut stored, old_layout.as_ref(), &layout, new);
        }
        None => {
            let is_external = new.kind == TableKind::External || new.flag("EXTERNAL");
            record.set(table::KIND, if is_external { "EXTERNAL_TABLE" } else { "MANAGED_TABLE" });
            set_layout(&mut stored, old_layout.as_ref(), &new.layout(), new);
            set_location(&mut stored, descriptor::LOCATION, &new.location);
            set_skew(&mut stored, new);
        }
    }
    if let Some(bucketing) = &new.bucketing {
        let version = if bucketing.version == HashVersion::V2 { "2" } else { "1" };
        properties.insert(HASH_VERSION.to_owned(), version.to_owned());
    }
    record.set(table::DESCRIPTOR, stored);
    let before = before.map(|before| before.properties.clone()).unwrap_or_default();
    patch(&mut record, table::PARAMETERS, &before, &properties);
    Ok(record)
}

/// It starts from `base`, the partition that it was under this or another name, or else from its
/// table's record, `owner`. The record that it `replaces` knows how its values are spelled.
pub fn partition(
    base: Option<(&Record, &Partition)>,
    replaces: Option<&Record>,
    new: &Partition,
    table: &Table,
    owner: &Record,
) -> Record {
    let (base, before) = base.unzip();
    let before = before.map_or_else(|| table.layout(), |before| Layout::clone(before));
    let mut record = base.cloned().unwrap_or_else(|| {
        let mut record = Record::default();
        record
            .0
            .extend(owner.0.get(&table::CATALOG).map(|name| (partition::CATALOG, name.clone())));
        record.set(partition::DESCRIPTOR, owner.record(table::DESCRIPTOR).clone());
        record
    });
    let values = replaces.map_or_else(|| new.values.clone(), decode::stored_values);
    let values = values.iter().map(|value| value.as_deref().unwrap_or(DEFAULT_PARTITION));
    record.set(partition::VALUES, values.collect::<Value>());
    if table.view().is_none() {
        let mut stored = record.record(partition::DESCRIPTOR).clone();
        set_layout(&mut stored, Some(&before), new, table);
        set_location(&mut stored, descriptor::LOCATION, &new.location);
        record.set(partition::DESCRIPTOR, stored);
    }
    record
}

/// The metastore counts files and bytes anew when it finds those missing.
pub fn forget_statistics(record: &mut Record, field: i16) {
    let mut properties = record.properties(field);
    properties.retain(|name, _| name != "rawDataSize" && !STATISTICS.contains(&name.as_str()));
    record.set(field, &properties);
}

/// Makes in a record's parameters the changes that lead from `before` to `after`.
fn patch(record: &mut Record, field: i16, before: &Properties, after: &Properties) {
    let mut properties = record.properties(field);
    properties.retain(|name, _| after.contains_key(name) || !before.contains_key(name));
    let changed = after.iter().filter(|(name, value)| before.get(*name) != Some(value));
    properties.extend(changed.map(|(name, value)| (name.clone(), value.clone())));
    record.set(field, &properties);
}

fn set_location(record: &mut Record, field: i16, location: &Location) {
    if decode::location(record.text(field)).ok().as_ref() != Some(location) {
        record.set(field, &location.hadoop_url());
    }
}

/// A column that is among those `before` keeps its type as it was written, which may say more than
/// skep reads: the case of a struct's fields, or the declared type of a CSV column.
fn set_columns(
    record: &mut Record,
    field: i16,
    before: &[Column],
    after: &[Column],
    comments: &BTreeMap<String, String>,
) {
    let schema = |column: &Column| {
        let mut written = record.list(field).iter().map(Value::record);
        let kept = written.find(|old| old.text(column::NAME).eq_ignore_ascii_case(&column.name));
        let mut schema = kept.filter(|_| before.contains(column)).cloned().unwrap_or_else(|| {
            Record::of([(&column.name).into(), (&column.ty.to_string()).into()])
        });
        schema.0.remove(&column::COMMENT);
        schema
            .0
            .extend(comments.get(&column.name).map(|comment| (column::COMMENT, comment.into())));
        schema
    };
    let schemas: Value = after.iter().map(schema).collect();
    record.set(field, schemas);
}

fn set_layout(stored: &mut Record, old: Option<&Layout>, new: &Layout, table: &Table) {
    let Layout { columns, storage, bucketing } = new;
    let alike = old.filter(|old| old.storage.serde == storage.serde);
    let kept = alike.map_or(&[][..], |old| &old.columns);
    set_columns(stored, descriptor::COLUMNS, kept, columns, &table.comments);
    stored.0.entry(descriptor::PARAMETERS).or_insert(Value::Map(Vec::new()));

    let mut serde = stored.record(descriptor::SERDE).clone();
    let [before, after] =
        [decode::storage(stored).properties, storage.properties.clone()].map(|mut properties| {
            let delimiter = properties.get(COLLECTION_DELIMITER[0]).cloned();
            properties
                .extend(delimiter.map(|delimiter| (COLLECTION_DELIMITER[1].to_owned(), delimiter)));
            properties
        });
    patch(&mut serde, serde::PARAMETERS, &before, &after);
    if table.view().is_none() {
        serde.set(serde::CLASS, &storage.serde);
        stored.set(descriptor::INPUT_FORMAT, &storage.input_format);
        stored.set(descriptor::OUTPUT_FORMAT, &storage.output_format);
    }
    stored.set(descriptor::SERDE, serde);

    if old.is_some_and(|old| old.bucketing == *bucketing && old.columns == *columns) {
        return;
    }
    let name = |at: &usize| columns.get(*at).map_or("", |column| &column.name);
    let order = |(at, ascends): &(usize, bool)| {
        Record::of([name(at).into(), Value::I32((*ascends).into())])
    };
    let count = bucketing.as_ref().map_or(-1, |bucketing| bucketing.count.cast_signed());
    stored.set(descriptor::BUCKET_COUNT, Value::I32(count));
    let hashed = bucketing.iter().flat_map(|bucketing| &bucketing.columns);
    stored.set(descriptor::BUCKET_COLUMNS, hashed.map(name).collect::<Value>());
    let sorted = bucketing.iter().flat_map(|bucketing| &bucketing.sorted_by);
    stored.set(descriptor::SORT_COLUMNS, sorted.map(order).collect::<Value>());
}

fn set_skew(stored: &mut Record, table: &Table) {
    if decode::skew(stored) == table.skew {
        return;
    }
    let mut skewed =
        Record::of([Value::List(Vec::new()), Value::List(Vec::new()), Value::Map(Vec::new())]);
    if let Some(described) = &table.skew {
        skewed.set(skew::COLUMNS, described.columns.iter().collect::<Value>());
        skewed.set(
            skew::VALUES,
            described
                .values
                .iter()
                .map(|values| values.iter().collect::<Value>())
                .collect::<Value>(),
        );
    }
    stored.set(descriptor::SKEW, skewed);
    stored.set(descriptor::SKEW_HAS_DIRECTORIES, Value::Bool(false));
}
