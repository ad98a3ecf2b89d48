//! Reads the stripes that start in a range of an ORC file.

use std::ops::Range;

use arrow::array::RecordBatch;
use itertools::Itertools;
use orc_rust::proto::{
    CalendarKind, CompressionKind, Footer, Metadata, PostScript, StripeInformation,
};
use prost::Message;

use super::compression::{Compression, DEFAULT_CHUNK_BYTES, MAX_CHUNK_BYTES, Stream};
use super::decode::{Decoder, Stripe};
use super::schema::Node;
use super::statistics;
use crate::bail;
use crate::error::Result;
use crate::formats::damage::damaged;
use crate::formats::evolve::{Evolution, find_column};
use crate::formats::prune::may_match;
use crate::formats::{BATCH_ROWS, OpenFile, Properties, ReadRequest};
use crate::types::Type;

/// What the end of a file says.
pub struct Tail {
    pub footer: Footer,
    compression: Compression,
    writer_version: u32,
    /// Where the statistics of the stripes lie.
    metadata: Range<u64>,
}

impl Tail {
    pub fn read(file: &OpenFile) -> Result<Self> {
        let invalid = || damaged("it does not end as an ORC file does, and may be cut short");
        let before = |end: u64, length: u64| {
            Ok::<_, crate::error::Error>(end.checked_sub(length).ok_or_else(invalid)?..end)
        };
        let last = before(file.size(), 1)?.start;
        let place = before(last, file.read_at(last, 1)?[0].into())?;
        let script = PostScript::decode(&file.read_at(place.start, place.end - place.start)?[..])
            .map_err(|_| invalid())?;
        if script.footer_length.is_none() {
            return Err(invalid());
        }
        let Ok(kind) = CompressionKind::try_from(script.compression.unwrap_or(0)) else {
            bail!(FeatureNotSupported, "skep lacks this file's compression codec");
        };
        let chunk_bytes = script
            .compression_block_size
            .map_or(DEFAULT_CHUNK_BYTES, |bytes| MAX_CHUNK_BYTES.min(bytes as usize));
        let compression = Compression { kind, chunk_bytes };
        let place = before(place.start, script.footer_length())?;
        let metadata = before(place.start, script.metadata_length())?;
        let footer: Footer = Stream::new(file, compression, place).message()?;
        if footer.encryption.is_some() {
            bail!(FeatureNotSupported, "skep cannot read encrypted ORC columns");
        }
        Ok(Self { footer, compression, writer_version: script.writer_version(), metadata })
    }
}

/// The columns that an ACID table wraps its rows in.
const ACID_COLUMNS: [&str; 6] =
    ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"];

pub struct Reader {
    file: OpenFile,
    request: ReadRequest,
    compression: Compression,
    evolution: Evolution,
    /// The file's column for each one of the projection.
    nodes: Vec<Option<Node>>,
    stripes: std::vec::IntoIter<StripeInformation>,
    decoders: Vec<Option<Decoder>>,
    rows_left: u64,
}

impl Reader {
    pub fn new(file: OpenFile, request: ReadRequest, properties: &Properties) -> Result<Self> {
        let Tail { footer, compression, writer_version, metadata } = Tail::read(&file)?;
        let root = Node::read(&footer.types)?;
        let Type::Struct(fields) = &root.ty else {
            bail!(FeatureNotSupported, "its rows are not structs")
        };
        let names = fields.iter().map(|field| field.name.as_str());
        if names.clone().eq(ACID_COLUMNS) && request.columns.len() != ACID_COLUMNS.len() {
            bail!(FeatureNotSupported, "skep cannot read the files of a Hive ACID table");
        }
        // Hive 1 wrote `_col0`, `_col1` and so on in place of the names.
        let is_made_up = |name: &str| {
            name.strip_prefix("_col").is_some_and(|number| number.parse::<u32>().is_ok())
        };
        let by_position = request.is_set(properties, "orc.force.positional.evolution")
            || names.clone().all(is_made_up);
        let node_of = |column: usize| {
            root.children.get(if by_position {
                column
            } else {
                find_column(names.clone(), &request.columns[column].name)?
            })
        };
        let is_julian = footer.calendar() == CalendarKind::JulianGregorian;

        let is_mine = |stripe: &StripeInformation| {
            request.range.contains(&stripe.offset().min(file.size() - 1))
        };
        let (numbers, stripes): (Vec<_>, Vec<_>) =
            footer.stripes.into_iter().enumerate().filter(|(_, stripe)| is_mine(stripe)).unzip();
        let all: Metadata = match request.filter {
            Some(_) if !stripes.is_empty() => {
                Stream::new(&file, compression, metadata).message()?
            }
            _ => Metadata::default(),
        };
        let row_counts = stripes.iter().map(StripeInformation::number_of_rows).collect_vec();
        let bounds = |column| {
            let node = node_of(column)?;
            let of_stripes =
                numbers.iter().map(|number| all.stripe_stats.get(*number)?.col_stats.get(node.id));
            statistics::bounds(
                &of_stripes.collect::<Option<Vec<_>>>()?,
                &row_counts,
                &node.ty,
                writer_version,
                is_julian,
            )
        };
        let wanted =
            stripes.into_iter().zip(may_match(&request, row_counts.clone().into(), &bounds)?);
        Ok(Self {
            stripes: wanted
                .filter_map(|(stripe, may_match)| may_match.then_some(stripe))
                .collect_vec()
                .into_iter(),
            nodes: request.projection.iter().map(|column| node_of(*column).cloned()).collect(),
            evolution: Evolution { zone: request.zone, is_julian, floats_by_digits: true },
            decoders: Vec::new(),
            rows_left: 0,
            file,
            request,
            compression,
        })
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while self.rows_left == 0 {
            let Some(stripe) = self.stripes.next() else { return Ok(None) };
            let start = stripe
                .offset()
                .saturating_add(stripe.index_length())
                .saturating_add(stripe.data_length());
            let footer = Stream::new(
                &self.file,
                self.compression,
                start..start.saturating_add(stripe.footer_length()),
            )
            .message()?;
            let streams = Stripe::new(
                &self.file,
                self.compression,
                stripe.offset(),
                footer,
                self.request.zone,
            )?;
            streams.expect(self.nodes.iter().flatten());
            self.decoders = self
                .nodes
                .iter()
                .map(|node| node.as_ref().map(|node| streams.decoder(node)).transpose())
                .try_collect()?;
            self.rows_left = stripe.number_of_rows();
        }
        let rows = self.rows_left.min(BATCH_ROWS as u64) as usize;
        self.rows_left -= rows as u64;
        let read = |place: usize| match (&mut self.decoders[place], &self.nodes[place]) {
            (Some(decoder), Some(node)) => Ok(Some((decoder.next(rows)?, node.ty.clone()))),
            _ => Ok(None),
        };
        self.evolution.batch(&self.request, rows, read).map(Some)
    }
}
