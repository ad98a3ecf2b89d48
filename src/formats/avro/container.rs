//! Avro's container file: a header with the schema, then blocks of rows.

use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take;
use chrono_tz::Tz;

use super::schema::{Field, Schema};
use super::values::{self, read_bytes, read_items, write_bytes, write_long};
use crate::bail;
use crate::error::Result;
use crate::formats::builder::Builder;
use crate::formats::cursor::{Cursor, length};
use crate::formats::damage::damaged;
use crate::formats::evolve::{Evolution, find_column};
use crate::formats::records::json;
use crate::formats::synced::{Marker, SyncedFile, read_block};
use crate::formats::{BATCH_ROWS, FileWriter, OpenFile, Output, ReadRequest, WriteRequest, snappy};
use crate::types::{self, Column};

pub const SIGNATURE: &[u8] = b"Obj\x01";
const BLOCK_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
enum Codec {
    Null,
    Deflate,
    Snappy,
    Bzip2,
    Zstandard,
}

impl Codec {
    fn named(name: &str) -> Result<Self> {
        Ok(match name {
            "null" => Self::Null,
            "deflate" => Self::Deflate,
            "snappy" => Self::Snappy,
            "bzip2" => Self::Bzip2,
            "zstandard" => Self::Zstandard,
            _ => bail!(FeatureNotSupported, "skep lacks the Avro codec {name}"),
        })
    }

    fn unpack(self, packed: &[u8], out: &mut Vec<u8>) -> Result<()> {
        out.clear();
        match self {
            Self::Null => read_block(packed, out),
            Self::Deflate => read_block(flate2::bufread::DeflateDecoder::new(packed), out),
            Self::Bzip2 => read_block(bzip2::bufread::BzDecoder::new(packed), out),
            Self::Zstandard => read_block(zstd::Decoder::with_buffer(packed)?, out),
            Self::Snappy => {
                let (packed, sum) =
                    packed.split_last_chunk().ok_or_else(|| damaged("a block is cut short"))?;
                snappy::decompress(packed, out)
                    .filter(|()| crc32fast::hash(out) == u32::from_be_bytes(*sum))
                    .ok_or_else(|| damaged("a block fails its checksum"))
            }
        }
    }

    fn pack(self, plain: Vec<u8>) -> Result<Vec<u8>> {
        let mut packed = Vec::new();
        match self {
            Self::Null => packed = plain,
            Self::Deflate => read_block(
                flate2::bufread::DeflateEncoder::new(&plain[..], flate2::Compression::new(2)),
                &mut packed,
            )?,
            Self::Bzip2 => read_block(
                bzip2::bufread::BzEncoder::new(&plain[..], bzip2::Compression::default()),
                &mut packed,
            )?,
            Self::Zstandard => {
                packed = zstd::bulk::compress(&plain, zstd::DEFAULT_COMPRESSION_LEVEL)?
            }
            Self::Snappy => {
                packed =
                    snap::raw::Encoder::new().compress_vec(&plain).map_err(std::io::Error::from)?;
                packed.extend(crc32fast::hash(&plain).to_be_bytes());
            }
        }
        Ok(packed)
    }
}

pub struct Reader {
    file: SyncedFile,
    request: ReadRequest,
    codec: Codec,
    evolution: Evolution,
    /// The file's fields, each with a builder if it is wanted.
    fields: Vec<(Field, Option<Builder>)>,
    /// For each projected column, its field in the file or else its default as JSON.
    sources: Vec<Result<usize, Option<String>>>,
    block: Vec<u8>,
}

impl Reader {
    /// `declared` holds the fields of the table's own schema, if it has one.
    pub fn new(file: OpenFile, request: ReadRequest, declared: &[Field]) -> Result<Self> {
        let (file, header) = SyncedFile::open(file, &request.range, |bytes| {
            let mut header = HashMap::new();
            bytes.take(SIGNATURE.len())?;
            read_items(bytes, |bytes| {
                let mut text =
                    || read_bytes(bytes).map(|text| String::from_utf8_lossy(text).into_owned());
                header.insert(text()?, text()?);
                Ok(())
            })?;
            Ok(header)
        })?;
        let entry = |key: &str| header.get(key).map(String::as_str);
        let fields = Schema::parse_table(entry("avro.schema").unwrap_or_default().as_bytes())?;
        let mut fields: Vec<_> = fields.into_iter().map(|field| (field, None)).collect();
        let mut sources = Vec::new();
        for Column { name, .. } in request.projected_columns() {
            let own = declared.iter().find(|field| field.name.eq_ignore_ascii_case(&name));
            let mut names = [&name].into_iter().chain(own.iter().flat_map(|field| &field.aliases));
            let place = names.find_map(|name| {
                find_column(fields.iter().map(|(field, _)| field.name.as_str()), name)
            });
            if let Some((field, builder)) = place.map(|place| &mut fields[place]) {
                *builder = Some(Builder::new(&field.schema.ty));
            }
            sources.push(place.ok_or(own.and_then(|field| field.default.clone())));
        }
        // As for Parquet, Hive stores a wall-clock time as an instant in its own zone.
        let unnamed = if request.settings.flag("hive.avro.timestamp.skip.conversion", false) {
            Tz::UTC
        } else {
            request.zone
        };
        let zone = entry("writer.time.zone").and_then(|name| name.parse().ok()).unwrap_or(unnamed);
        let evolution = Evolution {
            zone,
            is_julian: entry("writer.proleptic") == Some("false"),
            floats_by_digits: false,
        };
        let codec = Codec::named(entry("avro.codec").unwrap_or("null"))?;
        Ok(Self { file, request, codec, evolution, fields, sources, block: Vec::new() })
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let (mut rows, mut size) = (0, 0);
        while rows < BATCH_ROWS && size < 16 * BLOCK_BYTES && !self.file.is_done() {
            let (count, packed) = self.file.read(20, |bytes| {
                Ok((length(bytes.signed_varint()?)?, length(bytes.signed_varint()?)?))
            })?;
            self.codec.unpack(self.file.take(packed)?, &mut self.block)?;
            self.file.pass_marker()?;
            let mut bytes = Cursor(&self.block);
            for _ in 0..count {
                for (field, builder) in &mut self.fields {
                    match builder {
                        Some(builder) => values::read(&field.schema, &mut bytes, builder)?,
                        None => values::skip(&field.schema, &mut bytes)?,
                    }
                }
            }
            if !bytes.0.is_empty() {
                return Err(damaged("a block holds more than its rows"));
            }
            (rows, size) = (rows + count, size + self.block.len());
        }
        let arrays = self
            .fields
            .iter_mut()
            .map(|(_, builder)| builder.as_mut().map(Builder::finish).transpose());
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let read = |place: usize| match &self.sources[place] {
            Ok(at) => Ok(arrays[*at]
                .clone()
                .map(|array| (array, self.fields[*at].0.schema.ty.with_instants()))),
            Err(None) => Ok(None),
            Err(Some(default)) => {
                let ty = &self.request.columns[self.request.projection[place]].ty;
                Ok(Some((
                    take(&json::value(default, ty)?, &UInt32Array::from_value(0, rows), None)?,
                    ty.clone(),
                )))
            }
        };
        (rows > 0).then(|| self.evolution.batch(&self.request, rows, read)).transpose()
    }
}

pub struct Writer {
    output: Output,
    columns: Arc<[Column]>,
    fields: Vec<Field>,
    codec: Codec,
    marker: Marker,
}

impl Writer {
    pub fn new(
        mut output: Output,
        request: &WriteRequest,
        schema: &str,
        codec: &str,
    ) -> Result<Self> {
        let fields = Schema::parse_table(schema.as_bytes())?;
        if fields.len() != request.columns.len() {
            bail!(
                InvalidTableDefinition,
                "the Avro schema has {} fields for {} columns",
                fields.len(),
                request.columns.len()
            );
        }
        let entries = [
            ["avro.schema", schema],
            ["avro.codec", codec],
            ["writer.time.zone", "UTC"],
            ["writer.proleptic", "true"],
        ];
        let (mut header, marker) = (SIGNATURE.to_vec(), rand::random::<Marker>());
        write_long(entries.len() as i64, &mut header);
        entries.as_flattened().iter().for_each(|text| write_bytes(text.as_bytes(), &mut header));
        write_long(0, &mut header);
        output.write_all(&[&header[..], &marker].concat())?;
        Ok(Self {
            output,
            columns: request.columns.clone(),
            fields,
            codec: Codec::named(codec)?,
            marker,
        })
    }
}

impl FileWriter for Writer {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let encoders = batch.columns().iter().zip(&*self.columns).zip(&self.fields).map(
            |((array, column), field)| {
                values::encoder(
                    &field.schema,
                    &types::cast(array, &column.ty, &field.schema.ty, Tz::UTC)?,
                )
            },
        );
        let encoders = encoders.collect::<Result<Vec<_>>>()?;
        let (mut block, mut count) = (Vec::new(), 0);
        for row in 0..batch.num_rows() {
            for (encode, field) in encoders.iter().zip(&self.fields) {
                encode(row, &mut block)
                    .map_err(|error| error.within(format_args!("column {}", field.name)))?;
            }
            count += 1;
            if block.len() >= BLOCK_BYTES || row + 1 == batch.num_rows() {
                let (packed, mut sizes) =
                    (self.codec.pack(std::mem::take(&mut block))?, Vec::new());
                [std::mem::take(&mut count), packed.len() as i64]
                    .iter()
                    .for_each(|size| write_long(*size, &mut sizes));
                [&sizes, &packed, &self.marker[..]]
                    .iter()
                    .try_for_each(|part| self.output.write_all(part))?;
            }
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Output> {
        Ok(self.output)
    }
}
