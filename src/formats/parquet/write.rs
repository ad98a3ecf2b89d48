//! Writes Parquet that Hive 2 and 3 can read: INT96 timestamps and decimals of fixed length.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_empty_array};
use arrow::datatypes::{Field, Schema};
use itertools::{Itertools, izip};
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, Type as Physical};
use parquet::file::metadata::{ColumnChunkMetaData, KeyValue};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnDescPtr;

use super::encode::Encoder;
use super::export::{export, root};
use crate::bail;
use crate::error::Result;
use crate::formats::{FileWriter, Output, Properties, WriteRequest};
use crate::types::{Column, Type};

/// A row group ends at this many rows even if it is small, so that a file can be split.
const GROUP_ROWS: usize = 1 << 20;
const GROUP_BYTES: usize = 128 << 20;

pub struct Writer {
    file: SerializedFileWriter<Output>,
    columns: Vec<FileColumn>,
    /// One for each column of the open row group.
    encoders: Vec<ColumnEncoder>,
    compression: Compression,
    uses_dictionary: bool,
    rows: usize,
    group_bytes: usize,
}

struct FileColumn {
    ty: Type,
    /// With the type that [`export`] gives.
    field: Field,
    /// For a column that [`Encoder`] does not take. Its writers take each INT96 for a fixed array.
    factory: Option<ArrowRowGroupWriterFactory>,
}

enum ColumnEncoder {
    Common(Box<Encoder>),
    /// One for each leaf.
    Other(Vec<ArrowColumnWriter>),
}

impl FileColumn {
    fn new(column: &Column, options: &Arc<WriterProperties>) -> Result<Self> {
        let ty = column.ty.clone();
        let exported = export(&new_empty_array(&ty.storage()), &ty)?;
        let field = Field::new(&column.name, exported.data_type().clone(), true);
        if Encoder::takes(field.data_type()) {
            return Ok(Self { ty, field, factory: None });
        }
        let disguised = root(std::slice::from_ref(column), Physical::FIXED_LEN_BYTE_ARRAY)?;
        let stand_in = SerializedFileWriter::new(std::io::sink(), disguised, options.clone())?;
        let schema = Arc::new(Schema::new([Arc::new(field.clone())]));
        Ok(Self { ty, field, factory: Some(ArrowRowGroupWriterFactory::new(&stand_in, schema)) })
    }
}

impl ColumnEncoder {
    fn write(&mut self, column: &FileColumn, array: &ArrayRef) -> Result<()> {
        let array = export(array, &column.ty)
            .map_err(|error| error.within(format_args!("column {}", column.field.name())))?;
        match self {
            Self::Common(encoder) => encoder.write(&array),
            Self::Other(writers) => {
                let leaves = compute_leaves(&column.field, &array)?;
                Ok(writers.iter_mut().zip(&leaves).try_for_each(|(it, leaf)| it.write(leaf))?)
            }
        }
    }

    fn size(&self) -> usize {
        match self {
            Self::Common(encoder) => encoder.size(),
            Self::Other(writers) => {
                writers.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum()
            }
        }
    }

    fn memory(&self) -> usize {
        match self {
            Self::Common(encoder) => encoder.memory(),
            Self::Other(writers) => writers.iter().map(ArrowColumnWriter::memory_size).sum(),
        }
    }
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
        let columns =
            request.columns.iter().map(|it| FileColumn::new(it, &options)).try_collect()?;
        Ok(Self {
            file: SerializedFileWriter::new(
                output,
                root(&request.columns, Physical::INT96)?,
                options,
            )?,
            group_bytes: request
                .size_option(properties, "parquet.block.size")?
                .unwrap_or(GROUP_BYTES),
            columns,
            encoders: Vec::new(),
            compression,
            uses_dictionary,
            rows: 0,
        })
    }

    /// The leaves of each column.
    fn leaves(&self) -> Vec<Vec<ColumnDescPtr>> {
        let (schema, mut leaves) = (self.file.schema_descr(), vec![Vec::new(); self.columns.len()]);
        for (at, leaf) in schema.columns().iter().enumerate() {
            leaves[schema.get_column_root_idx(at)].push(leaf.clone());
        }
        leaves
    }

    fn new_encoder(&self, column: &FileColumn, leaves: &[ColumnDescPtr]) -> Result<ColumnEncoder> {
        Ok(match &column.factory {
            None => ColumnEncoder::Common(
                Encoder::new(leaves[0].clone(), self.compression, self.uses_dictionary).into(),
            ),
            Some(factory) => ColumnEncoder::Other(
                factory.create_column_writers(self.file.flushed_row_groups().len())?,
            ),
        })
    }
}

impl FileWriter for Writer {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if self.encoders.is_empty() {
            let columns = self.columns.iter().zip(self.leaves());
            self.encoders =
                columns.map(|(it, leaves)| self.new_encoder(it, &leaves)).try_collect()?;
        }
        for (encoder, column, array) in izip!(&mut self.encoders, &self.columns, batch.columns()) {
            encoder.write(column, array)?;
        }
        self.rows += batch.num_rows();
        let bytes: usize = self.encoders.iter().map(ColumnEncoder::size).sum();
        if self.rows >= GROUP_ROWS || bytes >= self.group_bytes { self.flush() } else { Ok(()) }
    }

    fn buffered(&self) -> usize {
        self.encoders.iter().map(ColumnEncoder::memory).sum()
    }

    fn flush(&mut self) -> Result<()> {
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(());
        }
        let leaves = self.leaves();
        let mut group = self.file.next_row_group()?;
        for (encoder, leaves) in self.encoders.drain(..).zip(leaves) {
            match encoder {
                ColumnEncoder::Common(encoder) => {
                    let (bytes, chunk) = encoder.finish()?;
                    group.append_column(&bytes, chunk)?;
                }
                ColumnEncoder::Other(writers) => {
                    for (writer, leaf) in writers.into_iter().zip(leaves) {
                        let mut chunk = writer.close()?;
                        if leaf.physical_type() == Physical::INT96 {
                            chunk.close_mut().metadata = as_int96(&chunk.close().metadata, leaf)?;
                        }
                        chunk.append_to_row_group(&mut group)?;
                    }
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
