//! Reads the row groups that start in a range of a Parquet file.

use std::io::{BufReader, Read};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Schema};
use bytes::Bytes;
use chrono_tz::Tz;
use itertools::Itertools;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_schema};
use parquet::basic::{ConvertedType, Type as Physical};
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    FileMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::file::reader::{ChunkReader, Length};
use parquet::schema::types::{SchemaDescriptor, Type as Node, TypePtr};

use super::INT96_BYTES;
use super::import::{INT96_ID, TEXT_ID, import};
use crate::error::Result;
use crate::formats::evolve::{Evolution, find_column};
use crate::formats::prune::{Bounds, may_match};
use crate::formats::{BATCH_ROWS, OpenFile, Properties, ReadRequest};

impl Length for OpenFile {
    fn len(&self) -> u64 {
        self.size()
    }
}

impl ChunkReader for OpenFile {
    type T = BufReader<Box<dyn Read + Send>>;

    /// Only page headers are read this way.
    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(1 << 10, Box::new(self.reader(start))))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self
            .read_at(start, length as u64)
            .map_err(|error| ParquetError::External(Box::new(error)))?
            .into())
    }
}

pub fn footer(file: &OpenFile) -> Result<ParquetMetaData> {
    Ok(ParquetMetaDataReader::new().parse_and_finish(file)?)
}

/// The schema with each INT96 as a fixed array and, if `is_raw`, each text as bytes. Their field
/// ids mark them.
fn disguise(node: &TypePtr, is_raw: bool) -> Result<TypePtr> {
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
            ) if is_raw => leaf(Physical::BYTE_ARRAY, TEXT_ID),
            _ => return Ok(node.clone()),
        };
        return Ok(Arc::new(leaf.build()?));
    };
    let fields = fields.iter().map(|field| disguise(field, is_raw)).try_collect()?;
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

fn prepare(footer: ParquetMetaData, is_raw: bool) -> Result<ArrowReaderMetadata> {
    let old = footer.file_metadata();
    let schema =
        Arc::new(SchemaDescriptor::new(disguise(&old.schema_descr().root_schema_ptr(), is_raw)?));
    let fields =
        parquet_to_arrow_schema(&schema, None)?.fields().iter().map(with_views).collect_vec();
    let new = FileMetaData::new(old.version(), old.num_rows(), None, None, schema, None);
    let footer = ParquetMetaData::new(new, footer.into_builder().take_row_groups());
    Ok(ArrowReaderMetadata::try_new(
        Arc::new(footer),
        ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields))),
    )?)
}

/// Java writers store a wall-clock time as an instant, so the writer's zone is needed to get it
/// back. A file that does not name it is taken to come from the session's (`ETypeConverter`).
fn evolution(file: &FileMetaData, session: Tz) -> Evolution {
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

fn bounds(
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

fn start(group: &RowGroupMetaData) -> u64 {
    group.columns().first().map_or(0, |column| column.data_page_offset().max(0).cast_unsigned())
}

/// The crate checks text much faster than `raw_bytes` can, a dictionary at a time, but refuses
/// bytes that Hive allows. After an error, the rest of the range is therefore read as bytes.
pub fn open(
    file: OpenFile,
    request: ReadRequest,
    properties: &Properties,
) -> Result<impl FnMut() -> Result<Option<RecordBatch>> + Send + use<>> {
    let by_position = request.is_set(properties, "parquet.column.index.access");
    let open = move |raw_from| open_from(file.clone(), request.clone(), by_position, raw_from);
    let (mut reader, mut rows, mut is_raw) = (open(None)?, 0, false);
    Ok(move || {
        let mut batch = reader();
        if batch.is_err() && !std::mem::replace(&mut is_raw, true) {
            reader = open(Some(rows))?;
            batch = reader();
        }
        batch.inspect(|batch| rows += batch.as_ref().map_or(0, RecordBatch::num_rows))
    })
}

/// With `raw_from`, skips that many rows and reads text as bytes.
fn open_from(
    file: OpenFile,
    request: ReadRequest,
    by_position: bool,
    raw_from: Option<usize>,
) -> Result<impl FnMut() -> Result<Option<RecordBatch>> + Send + use<>> {
    let footer = footer(&file)?;
    let evolution = evolution(footer.file_metadata(), request.zone);
    let metadata = prepare(footer, raw_from.is_some())?;
    let fields = metadata.schema().fields();
    let root_of = |column: usize| match by_position {
        true => Some(column).filter(|column| *column < fields.len()),
        false => find_column(
            fields.iter().map(|field| field.name().as_str()),
            &request.columns[column].name,
        ),
    };

    let all = metadata.metadata().row_groups().iter().enumerate();
    let is_mine =
        |group: &RowGroupMetaData| request.range.contains(&start(group).min(file.size() - 1));
    let (numbers, groups): (Vec<_>, Vec<_>) = all.filter(|(_, group)| is_mine(group)).unzip();
    let row_counts = groups.iter().map(|group| group.num_rows().cast_unsigned()).collect();
    let bounds =
        |column| bounds(&metadata, &groups, root_of(column).filter(|_| !evolution.is_julian)?);
    let wanted = numbers.into_iter().zip(may_match(&request, row_counts, &bounds)?);

    let roots = request.projection.iter().map(|column| root_of(*column)).collect_vec();
    let sorted = roots.iter().flatten().copied().sorted().dedup().collect_vec();
    let places = roots.iter().map(|root| sorted.binary_search(&(*root)?).ok()).collect_vec();
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata.clone());
    let mut reader = raw_from
        .into_iter()
        .fold(builder, ParquetRecordBatchReaderBuilder::with_offset)
        .with_projection(ProjectionMask::roots(metadata.parquet_schema(), sorted))
        .with_row_groups(
            wanted.filter_map(|(number, may_match)| may_match.then_some(number)).collect(),
        )
        .with_batch_size(BATCH_ROWS)
        .build()?;
    Ok(move || {
        let Some(batch) = reader.next().transpose()? else { return Ok(None) };
        let read = |place: usize| {
            places[place]
                .map(|at| import(batch.column(at), batch.schema_ref().field(at)))
                .transpose()
        };
        evolution.batch(&request, batch.num_rows(), read).map(Some)
    })
}
