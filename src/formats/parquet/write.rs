//! Writes Parquet that Hive 2 and 3 can read: INT96 timestamps and decimals of fixed length.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeBinaryArray, ListArray, RecordBatch, StructArray,
};
use arrow::datatypes::{Decimal128Type, Field, Schema};
use itertools::Itertools;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, ConvertedType, LogicalType, Repetition, Type as Physical};
use parquet::file::metadata::{ColumnChunkMetaData, KeyValue};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnDescPtr, Type as Node, TypePtr};

use super::encode::Encoder;
use super::{INT96_BYTES, UNIX_EPOCH_DAY};
use crate::bail;
use crate::error::Result;
use crate::formats::{FileWriter, Output, Properties, WriteRequest};
use crate::types::calendar::{day_of, midnight};
use crate::types::{Column, Type, decimal, raw_bytes};

/// A row group ends at this many rows even if it is small, so that a file can be split.
const GROUP_ROWS: usize = 1 << 20;
const GROUP_BYTES: usize = 128 << 20;

pub struct Writer {
    file: SerializedFileWriter<Output>,
    /// Makes the encoders, which take each INT96 for a fixed array.
    factory: ArrowRowGroupWriterFactory,
    columns: Arc<[Column]>,
    schema: Arc<Schema>,
    /// One for each leaf column of the open row group.
    encoders: Vec<LeafEncoder>,
    compression: Compression,
    uses_dictionary: bool,
    rows: usize,
    group_bytes: usize,
}

enum LeafEncoder {
    Common(Box<Encoder>),
    Other(Box<ArrowColumnWriter>),
}

fn compression(name: &str) -> Result<Compression> {
    Ok(match name.to_uppercase().as_str() {
        "UNCOMPRESSED" | "NONE" => Compression::UNCOMPRESSED,
        "SNAPPY" => Compression::SNAPPY,
        "GZIP" => Compression::GZIP(Default::default()),
        "ZSTD" => Compression::ZSTD(Default::default()),
        "LZ4" => Compression::LZ4,
        "LZ4_RAW" => Compression::LZ4_RAW,
        _ => {
            bail!(FeatureNotSupported, "skep cannot write Parquet with parquet.compression={name}")
        }
    })
}

impl Writer {
    pub fn new(output: Output, request: &WriteRequest, properties: &Properties) -> Result<Self> {
        let option = |name| request.option(properties, name);
        let columns = request.columns.clone();
        let root = |timestamp| {
            group(
                "hive_schema",
                Repetition::REQUIRED,
                ConvertedType::NONE,
                nodes(&columns, timestamp)?,
            )
        };
        let (real, disguised) = (root(Physical::INT96)?, root(Physical::FIXED_LEN_BYTE_ARRAY)?);
        let notes = [("writer.time.zone", "UTC"), ("writer.date.proleptic", "true")];
        let compression = compression(option("parquet.compression").unwrap_or("SNAPPY"))?;
        let uses_dictionary = option("parquet.enable.dictionary")
            .is_none_or(|text| !text.eq_ignore_ascii_case("false"));
        let options = WriterProperties::builder()
            .set_compression(compression)
            .set_dictionary_enabled(uses_dictionary)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_write_batch_size(crate::formats::BATCH_ROWS)
            .set_key_value_metadata(Some(
                notes.map(|(key, value)| KeyValue::new(key.into(), value.to_owned())).into(),
            ));
        let options = Arc::new(options.build());
        let fields = columns.iter().map(|Column { name, ty }| {
            Ok(Field::new(
                name,
                export(&arrow::array::new_empty_array(&ty.storage()), ty)?.data_type().clone(),
                true,
            ))
        });
        let schema = Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?));
        let stand_in = SerializedFileWriter::new(std::io::sink(), disguised, options.clone())?;
        Ok(Self {
            factory: ArrowRowGroupWriterFactory::new(&stand_in, schema.clone()),
            file: SerializedFileWriter::new(output, real, options)?,
            group_bytes: request
                .size_option(properties, "parquet.block.size")?
                .unwrap_or(GROUP_BYTES),
            columns,
            schema,
            encoders: Vec::new(),
            compression,
            uses_dictionary,
            rows: 0,
        })
    }

    fn start_group(&mut self) -> Result<()> {
        let leaves = self.file.schema_descr();
        let others = self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
        let encoder = |(leaf, other)| match Encoder::takes(
            self.schema.field(leaves.get_column_root_idx(leaf)).data_type(),
        ) {
            true => LeafEncoder::Common(Box::new(Encoder::new(
                leaves.column(leaf),
                self.compression,
                self.uses_dictionary,
            ))),
            false => LeafEncoder::Other(Box::new(other)),
        };
        self.encoders = others.into_iter().enumerate().map(encoder).collect();
        Ok(())
    }
}

impl FileWriter for Writer {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if self.encoders.is_empty() {
            self.start_group()?;
        }
        let mut encoders = self.encoders.iter_mut();
        for ((array, column), field) in
            batch.columns().iter().zip(&*self.columns).zip(self.schema.fields())
        {
            let array = export(array, &column.ty)
                .map_err(|error| error.within(format_args!("column {}", column.name)))?;
            if Encoder::takes(field.data_type()) {
                if let Some(LeafEncoder::Common(encoder)) = encoders.next() {
                    encoder.write(&array)?;
                }
                continue;
            }
            for (leaf, encoder) in compute_leaves(field, &array)?.iter().zip(&mut encoders) {
                if let LeafEncoder::Other(encoder) = encoder {
                    encoder.write(leaf)?;
                }
            }
        }
        self.rows += batch.num_rows();
        let size = |encoder: &LeafEncoder| match encoder {
            LeafEncoder::Common(encoder) => encoder.size(),
            LeafEncoder::Other(encoder) => encoder.get_estimated_total_bytes(),
        };
        let bytes: usize = self.encoders.iter().map(size).sum();
        if self.rows >= GROUP_ROWS || bytes >= self.group_bytes { self.flush() } else { Ok(()) }
    }

    fn buffered(&self) -> usize {
        let memory = |encoder: &LeafEncoder| match encoder {
            LeafEncoder::Common(encoder) => encoder.memory(),
            LeafEncoder::Other(encoder) => encoder.memory_size(),
        };
        self.encoders.iter().map(memory).sum()
    }

    fn flush(&mut self) -> Result<()> {
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(());
        }
        let leaves = self.file.schema_descr().columns().to_vec();
        let mut group = self.file.next_row_group()?;
        for (encoder, leaf) in self.encoders.drain(..).zip(leaves) {
            match encoder {
                LeafEncoder::Common(encoder) => {
                    let (bytes, chunk) = encoder.finish()?;
                    group.append_column(&bytes, chunk)?;
                }
                LeafEncoder::Other(encoder) => {
                    let mut chunk = encoder.close()?;
                    if leaf.physical_type() == Physical::INT96 {
                        chunk.close_mut().metadata = as_int96(&chunk.close().metadata, leaf)?;
                    }
                    chunk.append_to_row_group(&mut group)?;
                }
            }
        }
        group.close()?;
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<Output> {
        self.flush()?;
        Ok(self.file.into_inner()?)
    }
}

/// A chunk's description under its real type, and without the bounds of its bytes.
fn as_int96(chunk: &ColumnChunkMetaData, leaf: ColumnDescPtr) -> Result<ColumnChunkMetaData> {
    Ok(ColumnChunkMetaData::builder(leaf)
        .set_compression(chunk.compression())
        .set_encodings_mask(*chunk.encodings_mask())
        .set_total_compressed_size(chunk.compressed_size())
        .set_total_uncompressed_size(chunk.uncompressed_size())
        .set_num_values(chunk.num_values())
        .set_data_page_offset(chunk.data_page_offset())
        .set_dictionary_page_offset(chunk.dictionary_page_offset())
        .build()?)
}

fn group(
    name: &str,
    repetition: Repetition,
    meaning: ConvertedType,
    fields: Vec<TypePtr>,
) -> Result<TypePtr> {
    if fields.is_empty() {
        bail!(FeatureNotSupported, "Parquet cannot hold {name}, which has no fields");
    }
    let group =
        Node::group_type_builder(name).with_repetition(repetition).with_converted_type(meaning);
    Ok(Arc::new(group.with_fields(fields).build()?))
}

fn nodes(columns: &[Column], timestamp: Physical) -> Result<Vec<TypePtr>> {
    columns
        .iter()
        .map(|column| node(&column.name, &column.ty, Repetition::OPTIONAL, timestamp))
        .collect()
}

/// The fewest bytes that hold a signed number of `precision` digits.
fn decimal_bytes(precision: u8) -> i32 {
    (decimal::power(precision).ilog2() + 2).div_ceil(8).cast_signed()
}

/// The schema of a column. `timestamp` is the physical type to give timestamps.
fn node(name: &str, ty: &Type, repetition: Repetition, timestamp: Physical) -> Result<TypePtr> {
    use ConvertedType::{DATE, INT_8, INT_16, LIST, MAP, NONE};
    let child = |name, ty, repetition| node(name, ty, repetition, timestamp);
    let repeated = |meaning, entry, fields| {
        group(name, repetition, meaning, vec![group(entry, Repetition::REPEATED, NONE, fields)?])
    };
    let leaf = |physical| Node::primitive_type_builder(name, physical).with_repetition(repetition);
    let leaf = match ty {
        Type::Boolean => leaf(Physical::BOOLEAN),
        Type::TinyInt => leaf(Physical::INT32).with_converted_type(INT_8),
        Type::SmallInt => leaf(Physical::INT32).with_converted_type(INT_16),
        Type::Void | Type::System(_) | Type::Int | Type::IntervalYearMonth => leaf(Physical::INT32),
        Type::Date => leaf(Physical::INT32).with_converted_type(DATE),
        Type::BigInt => leaf(Physical::INT64),
        Type::Float => leaf(Physical::FLOAT),
        Type::Double => leaf(Physical::DOUBLE),
        Type::Decimal(precision, scale) => leaf(Physical::FIXED_LEN_BYTE_ARRAY)
            .with_length(decimal_bytes(*precision))
            .with_converted_type(ConvertedType::DECIMAL)
            .with_precision((*precision).into())
            .with_scale((*scale).into()),
        Type::String | Type::Varchar(_) | Type::Char(_) => {
            leaf(Physical::BYTE_ARRAY).with_logical_type(Some(LogicalType::String))
        }
        Type::Binary => leaf(Physical::BYTE_ARRAY),
        // Java's reader fails on an INT96 that states a length.
        Type::Timestamp | Type::TimestampLocalTz if timestamp == Physical::INT96 => leaf(timestamp),
        Type::Timestamp | Type::TimestampLocalTz => leaf(timestamp).with_length(INT96_BYTES),
        Type::IntervalDayTime => {
            return child(name, &Type::Decimal(decimal::MAX_PRECISION, 9), repetition);
        }
        Type::Array(element) => {
            return repeated(LIST, "list", vec![child("element", element, Repetition::OPTIONAL)?]);
        }
        Type::Map(key, value) => {
            let sides = vec![
                child("key", key, Repetition::REQUIRED)?,
                child("value", value, Repetition::OPTIONAL)?,
            ];
            return repeated(MAP, "key_value", sides);
        }
        Type::Struct(fields) => return group(name, repetition, NONE, nodes(fields, timestamp)?),
        Type::Union(members) => {
            return group(name, repetition, NONE, nodes(&Type::union_fields(members), timestamp)?);
        }
    };
    Ok(Arc::new(leaf.build()?))
}

fn field(name: &str, array: &ArrayRef, is_nullable: bool) -> Arc<Field> {
    Arc::new(Field::new(name, array.data_type().clone(), is_nullable))
}

/// The array in the form that the encoders of [`node`] take.
fn export(array: &ArrayRef, ty: &Type) -> Result<ArrayRef> {
    let nulls = array.nulls().cloned();
    Ok(match ty {
        Type::String | Type::Varchar(_) | Type::Char(_) => {
            Arc::new(raw_bytes::encode_array(array.as_string_view()))
        }
        Type::Timestamp | Type::TimestampLocalTz => {
            let mut bytes = Vec::with_capacity(array.len() * INT96_BYTES as usize);
            for &nanos in array.as_primitive::<Decimal128Type>().values() {
                let day = day_of(nanos);
                bytes.extend_from_slice(&(nanos.wrapping_sub(midnight(day)) as i64).to_le_bytes());
                bytes.extend_from_slice(&((day + UNIX_EPOCH_DAY) as i32).to_le_bytes());
            }
            Arc::new(FixedSizeBinaryArray::try_new(INT96_BYTES, bytes.into(), nulls)?)
        }
        Type::Array(element) => {
            let lists = array.as_list::<i32>();
            let values = export(lists.values(), element)?;
            Arc::new(ListArray::try_new(
                field("element", &values, true),
                lists.offsets().clone(),
                values,
                nulls,
            )?)
        }
        Type::Map(key, value) => {
            // Entries that no row refers to any more must not count as NULL keys.
            let rows = arrow::array::UInt32Array::from_iter_values(0..array.len() as u32);
            let (_, offsets, entries, _) =
                arrow::compute::take(array, &rows, None)?.as_list::<i32>().clone().into_parts();
            let (keys, values) = (
                export(entries.as_struct().column(0), key)?,
                export(entries.as_struct().column(1), value)?,
            );
            if keys.logical_null_count() > 0 {
                bail!(NotNullViolation, "Parquet cannot hold a map whose key is NULL");
            }
            let sides = [field("key", &keys, false), field("value", &values, true)];
            let entries: ArrayRef =
                Arc::new(StructArray::try_new(sides.into(), vec![keys, values], None)?);
            Arc::new(ListArray::try_new(
                field("key_value", &entries, false),
                offsets,
                entries,
                nulls,
            )?)
        }
        Type::Struct(columns) => {
            let arrays: Vec<_> = array
                .as_struct()
                .columns()
                .iter()
                .zip(columns)
                .map(|(array, column)| export(array, &column.ty))
                .try_collect()?;
            let fields =
                columns.iter().zip(&arrays).map(|(column, array)| field(&column.name, array, true));
            Arc::new(StructArray::try_new(fields.collect(), arrays, nulls)?)
        }
        Type::Union(members) => export(array, &Type::Struct(Type::union_fields(members)))?,
        _ => array.clone(),
    })
}
