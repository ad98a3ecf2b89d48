//! Writes an ORC file: stripes, their statistics, a footer and a postscript.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StructArray};
use orc_rust::proto::{
    self, CalendarKind, CompressionKind, Footer, Metadata, PostScript, StripeFooter,
    StripeInformation, StripeStatistics,
};
use prost::Message;

use super::MAGIC;
use super::compression::{Compression, DEFAULT_CHUNK_BYTES, MAX_CHUNK_BYTES};
use super::encode::Encoder;
use super::schema::Node;
use super::statistics::{SOUND_DECIMALS, Summary};
use crate::error::Result;
use crate::formats::{FileWriter, Output, Properties, WriteRequest};
use crate::types::Type;
use crate::{bail, error};

/// A stripe ends at this many rows even if it is small, so that a file can be split and pruned.
const STRIPE_ROWS: u64 = 1 << 20;
const STRIPE_BYTES: usize = 64 << 20;

pub struct Writer {
    output: Output,
    written: u64,
    compression: Compression,
    stripe_bytes: usize,
    root: Node,
    encoder: Encoder,
    rows: u64,
    stripes: Vec<StripeInformation>,
    metadata: Metadata,
    /// Each column's type and what all stripes hold of it.
    totals: Vec<(Type, Summary)>,
}

impl Writer {
    pub fn new(
        mut output: Output,
        request: &WriteRequest,
        properties: &Properties,
    ) -> Result<Self> {
        let codec = ["orc.compress", "hive.exec.orc.default.compress"]
            .iter()
            .find_map(|name| request.option(properties, name));
        let Some(kind) = CompressionKind::from_str_name(&codec.unwrap_or("ZLIB").to_uppercase())
        else {
            bail!(
                FeatureNotSupported,
                "skep cannot write ORC with orc.compress={}",
                codec.unwrap_or_default()
            );
        };
        let chunk_bytes =
            request.size_option(properties, "orc.compress.size")?.unwrap_or(DEFAULT_CHUNK_BYTES);
        let root = Node::new(&Type::Struct(request.columns.to_vec()), &mut 0);
        output.write_all(MAGIC.as_bytes())?;
        Ok(Self {
            output,
            written: MAGIC.len() as u64,
            compression: Compression { kind, chunk_bytes: chunk_bytes.clamp(1, MAX_CHUNK_BYTES) },
            stripe_bytes: request
                .size_option(properties, "orc.stripe.size")?
                .unwrap_or(STRIPE_BYTES),
            encoder: Encoder::new(&root),
            root,
            rows: 0,
            stripes: Vec::new(),
            metadata: Metadata::default(),
            totals: Vec::new(),
        })
    }

    /// Compresses and writes one stream. Returns its length in the file.
    fn stream(&mut self, plain: &[u8]) -> Result<u64> {
        let mut packed = Vec::new();
        self.compression.compress(plain, &mut packed)?;
        self.output.write_all(&packed)?;
        self.written += packed.len() as u64;
        Ok(packed.len() as u64)
    }
}

impl FileWriter for Writer {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.encoder.write(&(Arc::new(StructArray::from(batch.clone())) as ArrayRef))?;
        self.rows += batch.num_rows() as u64;
        if self.rows >= STRIPE_ROWS || self.buffered() >= self.stripe_bytes {
            self.flush()
        } else {
            Ok(())
        }
    }

    fn buffered(&self) -> usize {
        self.encoder.size()
    }

    fn flush(&mut self) -> Result<()> {
        if self.rows == 0 {
            return Ok(());
        }
        let encoder = std::mem::replace(&mut self.encoder, Encoder::new(&self.root));
        // UTC, unless that would lose a time. The zone changes no value that a reader sees.
        let hours_west = (0..=12).find(|hours| !encoder.has_time_just_before(-hours * 3600));
        let hours_west = hours_west.ok_or_else(|| {
            error!(DatetimeFieldOverflow, "ORC cannot hold these times of 1969-12-31")
        })?;
        let zone = if hours_west == 0 { "UTC".to_owned() } else { format!("Etc/GMT+{hours_west}") };
        let mut columns = Vec::new();
        encoder.finish(-hours_west * 3600, &mut columns);

        let offset = self.written;
        let (mut footer, mut statistics) =
            (StripeFooter { writer_timezone: Some(zone), ..Default::default() }, Vec::new());
        for (id, column) in columns.into_iter().enumerate() {
            for (kind, plain) in column.streams {
                let length = Some(self.stream(&plain)?);
                footer.streams.push(proto::Stream {
                    kind: Some(kind as i32),
                    column: Some(id as u32),
                    length,
                });
            }
            footer.columns.push(column.encoding);
            statistics.push(column.summary.message(&column.ty));
            match self.totals.get_mut(id) {
                Some((_, total)) => total.merge(column.summary),
                None => self.totals.push((column.ty, column.summary)),
            }
        }
        let stripe = StripeInformation {
            offset: Some(offset),
            index_length: Some(0),
            data_length: Some(self.written - offset),
            footer_length: Some(self.stream(&footer.encode_to_vec())?),
            number_of_rows: Some(std::mem::take(&mut self.rows)),
            ..Default::default()
        };
        self.stripes.push(stripe);
        self.metadata.stripe_stats.push(StripeStatistics { col_stats: statistics });
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<Output> {
        self.flush()?;
        let mut footer = Footer {
            header_length: Some(MAGIC.len() as u64),
            content_length: Some(self.written),
            number_of_rows: Some(self.stripes.iter().map(StripeInformation::number_of_rows).sum()),
            stripes: std::mem::take(&mut self.stripes),
            statistics: self.totals.iter().map(|(ty, summary)| summary.message(ty)).collect(),
            row_index_stride: Some(0),
            calendar: Some(CalendarKind::ProlepticGregorian as i32),
            ..Default::default()
        };
        self.root.write(&mut footer.types);
        footer.statistics.resize(footer.types.len(), Summary::default().message(&Type::Void));
        let script = PostScript {
            metadata_length: Some(self.stream(&self.metadata.encode_to_vec())?),
            footer_length: Some(self.stream(&footer.encode_to_vec())?),
            compression: Some(self.compression.kind as i32),
            compression_block_size: Some(self.compression.chunk_bytes as u64),
            version: vec![0, 12],
            writer_version: Some(SOUND_DECIMALS),
            magic: Some(MAGIC.to_owned()),
            ..Default::default()
        };
        self.output.write_all(&script.encode_to_vec())?;
        self.output.write_all(&[script.encoded_len() as u8])?;
        Ok(self.output)
    }
}
