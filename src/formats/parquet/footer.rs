//! What the end of a Parquet file says: its schema, its row groups and their statistics.

use std::collections::VecDeque;

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema};
use chrono_tz::Tz;
use itertools::Itertools;
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::file::metadata::{
    FileMetaData, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
    ParquetStatisticsPolicy, RowGroupMetaData,
};
use parquet::schema::types::{SchemaDescriptor, Type as Node, TypePtr};

use super::INT96_BYTES;
use super::import::{INT96_ID, TEXT_ID, import};
use crate::error::Result;
use crate::formats::OpenFile;
use crate::formats::damage::check_signature;
use crate::formats::evolve::Evolution;
use crate::formats::prune::Bounds;
use crate::storage::Location;

const FOOTERS_KEPT: usize = 32;

/// The footers that one statement read last, since each range of a large file needs all of it.
#[derive(Debug, Default)]
pub struct Footers(Mutex<VecDeque<(Location, ArrowReaderMetadata)>>);

impl Footers {
    pub fn of(&self, file: &OpenFile) -> Result<ArrowReaderMetadata> {
        if let Some((_, known)) = self.0.lock().iter().find(|(path, _)| path == file.path()) {
            return Ok(known.clone());
        }
        let footer = read(file)?;
        let mut latest = self.0.lock();
        latest.truncate(FOOTERS_KEPT - 1);
        latest.push_front((file.path().to_owned(), footer.clone()));
        Ok(footer)
    }
}

fn read(file: &OpenFile) -> Result<ArrowReaderMetadata> {
    check_signature(file, "Parquet", &[super::SIGNATURE])?;
    let options = ParquetMetaDataOptions::new()
        .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let footer =
        ParquetMetaDataReader::new().with_metadata_options(Some(options)).parse_and_finish(file)?;
    let old = footer.file_metadata();
    let schema = Arc::new(SchemaDescriptor::new(disguise(&old.schema_descr().root_schema_ptr())?));
    let fields =
        parquet_to_arrow_schema(&schema, None)?.fields().iter().map(with_views).collect_vec();
    let (writer, notes) = (old.created_by().map(str::to_owned), old.key_value_metadata().cloned());
    // A writer's own Arrow schema would undo the disguises.
    let notes = notes.map(|mut notes| {
        notes.retain(|note| note.key != parquet::arrow::ARROW_SCHEMA_META_KEY);
        notes
    });
    let new = FileMetaData::new(old.version(), old.num_rows(), writer, notes, schema, None);
    let footer = ParquetMetaData::new(new, footer.into_builder().take_row_groups());
    Ok(ArrowReaderMetadata::try_new(
        Arc::new(footer),
        ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields))),
    )?)
}

/// The schema with each INT96 as a fixed array and each text as bytes, since the crate refuses
/// bytes that Hive allows. Their field ids mark them.
fn disguise(node: &TypePtr) -> Result<TypePtr> {
    let Node::GroupType { basic_info, fields } = node.as_ref() else {
        let leaf = |physical, id| {
            Node::primitive_type_builder(node.name(), physical)
                .with_repetition(node.get_basic_info().repetition())
                .with_id(Some(id))
        };
        let leaf = match (node.get_physical_type(), node.get_basic_info().converted_type()) {
            (Physical::INT96, _) => {
                leaf(Physical::FIXED_LEN_BYTE_ARRAY, INT96_ID).with_length(INT96_BYTES)
            }
            (
                Physical::BYTE_ARRAY,
                ConvertedType::UTF8 | ConvertedType::ENUM | ConvertedType::JSON,
            ) => leaf(Physical::BYTE_ARRAY, TEXT_ID),
            _ => return Ok(node.clone()),
        };
        return Ok(Arc::new(leaf.build()?));
    };
    let fields = fields.iter().map(disguise).try_collect()?;
    Ok(Arc::new(Node::GroupType { basic_info: basic_info.clone(), fields }))
}

/// Asks for bytes as views, which point into the pages and need no copy.
fn with_views(field: &FieldRef) -> FieldRef {
    let ty = match field.data_type() {
        DataType::Binary => DataType::BinaryView,
        DataType::Utf8 => DataType::Utf8View,
        DataType::List(element) => DataType::List(with_views(element)),
        DataType::Map(entry, is_sorted) => DataType::Map(with_views(entry), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(with_views).collect()),
        _ => return field.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(ty))
}

/// Java writers store a wall-clock time as an instant, so the writer's zone is needed to get it
/// back. A file that does not name it is taken to come from the session's (`ETypeConverter`).
pub fn evolution(file: &FileMetaData, session: Tz) -> Evolution {
    let note = |key: &str| {
        file.key_value_metadata()?
            .iter()
            .find(|pair| pair.key == key)
            .map(|pair| pair.value.as_deref())
    };
    let is_from_java = file.created_by().is_some_and(|writer| writer.starts_with("parquet-mr"));
    let zone = note("writer.time.zone").and_then(|name| name?.parse().ok());
    Evolution {
        zone: zone.unwrap_or(if is_from_java { session } else { Tz::UTC }),
        is_julian: note("writer.date.proleptic") == Some(Some("false"))
            || note("org.apache.spark.legacyDateTime").is_some(),
        floats_by_digits: false,
    }
}

pub fn bounds(
    metadata: &ArrowReaderMetadata,
    groups: &[&RowGroupMetaData],
    root: usize,
) -> Option<Bounds> {
    let field = metadata.schema().field(root);
    let converter =
        StatisticsConverter::try_new(field.name(), metadata.schema(), metadata.parquet_schema())
            .ok()?;
    let (leaf, converter) =
        (converter.parquet_column_index()?, converter.with_missing_null_counts_as_zero(false));
    // INT96 has no order, and old writers compared bytes and unsigned numbers as signed.
    let is_sound = |group: &&RowGroupMetaData| match group.column(leaf).column_type() {
        Physical::INT96 => false,
        Physical::INT32 | Physical::INT64 | Physical::FLOAT | Physical::DOUBLE
            if !field.data_type().is_unsigned_integer() =>
        {
            true
        }
        _ => group
            .column(leaf)
            .statistics()
            .is_none_or(|statistics| !statistics.is_min_max_deprecated()),
    };
    let groups = groups.iter().all(is_sound).then(|| groups.iter().copied())?;
    let (min, ty) = import(&converter.row_group_mins(groups.clone()).ok()?, field).ok()?;
    let (max, _) = import(&converter.row_group_maxes(groups.clone()).ok()?, field).ok()?;
    Some(Bounds { min, max, ty, null_counts: converter.row_group_null_counts(groups).ok()? })
}
