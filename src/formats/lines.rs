//! A text file as blocks of whole lines, for every format that keeps a row on a line.
//!
//! As in Hadoop's `LineRecordReader`, LF, CRLF and a lone CR each end a line, a byte-order mark is
//! dropped, and a line belongs to the range in which it starts.

use std::io::{Read, Write};
use std::ops::Range;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::{memchr2, memrchr2};

use super::codec::Compressor;
use super::{Codec, DataFile, OpenFile, Output, Properties};
use crate::error::{Code, Error, Result};
use crate::types::raw_bytes::encoding_named;
use crate::types::short;
use crate::{bail, error};

/// Small enough that a block and its index stay in a core's cache.
const BLOCK_BYTES: usize = 256 << 10;
/// How far past the bytes that it needs a read goes, in the hope of finishing the last line.
const OVERSHOOT: u64 = 4 << 10;
const MAX_LINE_BYTES: usize = 1 << 30;
const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();

/// The first bytes of files that are not text, and what to tell their owner.
const SIGNATURES: [(&[u8], &str); 9] = [
    (b"PAR1\x15", "is a Parquet file"),
    (b"SEQ\x06", "is a SequenceFile"),
    (b"RCF\x01", "is an RCFile"),
    (b"Obj\x01\x04\x16avro", "is an Avro file"),
    (b"PK\x03\x04", "is a zip archive or a spreadsheet"),
    (b"\x1f\x8b\x08", "is gzip data, but its name does not end in .gz"),
    (b"\x28\xb5\x2f\xfd", "is zstd data, but its name does not end in .zst"),
    (b"\xff\xfe", "is UTF-16 text; set the SerDe property serialization.encoding to UTF-16LE"),
    (b"\xfe\xff", "is UTF-16 text; set the SerDe property serialization.encoding to UTF-16BE"),
];

/// What surrounds the rows of a text file.
#[derive(Clone, Debug, Default)]
pub struct LineOptions {
    pub header: usize,
    pub footer: usize,
    /// `None` is UTF-8.
    pub encoding: Option<&'static Encoding>,
}

impl LineOptions {
    pub fn new(properties: &Properties) -> Result<Self> {
        let count = |name: &str| match properties.get(name) {
            None => Ok(0),
            Some(text) => text.trim().parse().map_err(|_| {
                error!(InvalidParameterValue, "{name} must be a number of lines, not \"{text}\"")
            }),
        };
        let encoding = match properties.get("serialization.encoding") {
            None => None,
            Some(label) => match encoding_named(label) {
                Some(encoding) => Some(encoding).filter(|encoding| *encoding != encoding_rs::UTF_8),
                None => bail!(
                    FeatureNotSupported,
                    "skep does not know the serialization.encoding \"{label}\""
                ),
            },
        };
        Ok(Self {
            header: count("skip.header.line.count")?,
            footer: count("skip.footer.line.count")?,
            encoding,
        })
    }

    pub fn is_splittable(&self, file: &DataFile) -> bool {
        self.footer == 0 && self.encoding.is_none() && Codec::of_file(&file.path).is_none()
    }

    /// Refuses a file that is plainly not text.
    pub fn check(&self, file: &OpenFile) -> Result<()> {
        if Codec::of_file(file.path()).is_some() || self.encoding.is_some() {
            return Ok(());
        }
        let mut head = vec![0; file.size().min(16) as usize];
        file.read_exact_at(&mut head, 0)?;
        let mut found =
            SIGNATURES.iter().find(|(signature, _)| head.starts_with(signature)).map(|row| row.1);
        if head.starts_with(b"ORC") && file.size() > 8 {
            let mut tail = [0; 4];
            file.read_exact_at(&mut tail, file.size() - 4)?;
            found = tail.starts_with(b"ORC").then_some("is an ORC file");
        }
        match found {
            Some(what) => {
                bail!(WrongObjectType, "the table is stored as text, and {} {what}", file.path())
            }
            None => Ok(()),
        }
    }
}

/// Whole lines, each with its line end.
pub struct Block<'a> {
    pub bytes: &'a [u8],
    /// Where the block starts in the file, after decompression.
    pub offset: u64,
}

pub struct LineReader {
    file: OpenFile,
    /// Present if the file must be read from its start.
    stream: Option<Box<dyn Read + Send>>,
    buffer: Vec<u8>,
    /// The part of `buffer` that is read and not yet returned.
    pending: Range<usize>,
    /// Where `pending` starts in the file.
    offset: u64,
    /// Lines that start here or later belong to another reader.
    end: u64,
    exhausted: bool,
    footer: usize,
}

impl LineReader {
    pub fn new(file: OpenFile, options: &LineOptions, range: Range<u64>) -> Result<Self> {
        let wanted = range.start.saturating_sub(1)..range.end.saturating_add(OVERSHOOT);
        file.expect_in_order(std::iter::once(wanted));
        // A request more for each later range of a remote file would tell nothing new.
        if range.start == 0 || !file.path().is_remote() {
            options.check(&file)?;
        }
        let mut stream: Option<Box<dyn Read + Send>> = None;
        if let Some(codec) = Codec::of_file(file.path()).filter(|_| file.size() > 0) {
            stream = Some(codec.decompress(file.reader(0))?);
        }
        if let Some(encoding) = options.encoding {
            let bytes = stream.unwrap_or_else(|| Box::new(file.reader(0)));
            let mut decoder = DecodeReaderBytesBuilder::new();
            stream =
                Some(Box::new(decoder.encoding(Some(encoding)).bom_override(true).build(bytes)));
        }
        let end = if stream.is_some() { u64::MAX } else { range.end };

        let mut reader = Self { stream, end, footer: options.footer, ..Self::at_start(file) };
        if range.start <= BYTE_ORDER_MARK.len() as u64 || options.header > 0 {
            reader.skip_preamble(options.header)?;
        }
        if reader.offset < range.start {
            reader.seek(range.start - 1);
            reader.skip_line()?;
        }
        Ok(reader)
    }

    /// A reader that will only [`Self::gather`] the lines at `offsets`, which an earlier pass found.
    pub fn for_lines_at(file: OpenFile, offsets: &[u64]) -> Self {
        file.expect_in_order(offsets.iter().map(|&offset| offset..offset + OVERSHOOT));
        Self::at_start(file)
    }

    fn at_start(file: OpenFile) -> Self {
        let (buffer, end) = (Vec::new(), file.size());
        Self {
            file,
            stream: None,
            buffer,
            pending: 0..0,
            offset: 0,
            end,
            exhausted: false,
            footer: 0,
        }
    }

    pub fn file(&self) -> &OpenFile {
        &self.file
    }

    pub fn next_block(&mut self) -> Result<Option<Block<'_>>> {
        while self.offset < self.end {
            let length = self.whole_lines();
            if length > 0 {
                let (start, offset) = (self.pending.start, self.offset);
                self.consume(length);
                return Ok(Some(Block { bytes: &self.buffer[start..start + length], offset }));
            }
            if !self.fill(self.end)? {
                break;
            }
        }
        Ok(None)
    }

    /// Appends the lines that start at the first of `offsets` to `out`, each ending in LF, until
    /// there is a block's worth. Returns how many it took. Long gaps are not read.
    pub fn gather(&mut self, offsets: &[u64], out: &mut Vec<u8>) -> Result<usize> {
        for (taken, &offset) in offsets.iter().enumerate() {
            if out.len() >= BLOCK_BYTES {
                return Ok(taken);
            }
            self.seek(offset);
            let length = loop {
                if let Some(length) = memchr2(b'\n', b'\r', &self.buffer[self.pending.clone()]) {
                    break length;
                }
                let near =
                    offsets[taken..].partition_point(|&next| next < offset + BLOCK_BYTES as u64);
                if !self.fill(offsets[taken + near - 1])? {
                    bail!(DataCorrupted, "{} changed while it was being read", self.file.path());
                }
            };
            short::append(out, &self.buffer, self.pending.start..self.pending.start + length);
            out.push(b'\n');
        }
        Ok(offsets.len())
    }

    /// How many pending bytes can be returned as a block.
    fn whole_lines(&self) -> usize {
        let mut bytes = &self.buffer[self.pending.clone()];
        // An LF may be about to follow.
        if !self.exhausted {
            bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
        }
        let last_start = usize::try_from(self.end - self.offset - 1).unwrap_or(usize::MAX);
        let mut length = match bytes.get(last_start..).and_then(line_length) {
            Some(length) if self.footer == 0 => last_start + length,
            _ => memrchr2(b'\n', b'\r', bytes).map_or(0, |at| at + 1),
        };
        for _ in 0..self.footer {
            length =
                memrchr2(b'\n', b'\r', without_line_end(&bytes[..length])).map_or(0, |at| at + 1);
        }
        length
    }

    fn skip_preamble(&mut self, header: usize) -> Result<()> {
        while self.pending.len() < BYTE_ORDER_MARK.len() && self.fill(self.end)? {}
        if self.buffer[self.pending.clone()].starts_with(BYTE_ORDER_MARK) {
            self.consume(BYTE_ORDER_MARK.len());
            // The mark alone is no line, though `fill` may have ended it as one.
            if self.stream.is_none() && self.offset == self.file.size() {
                self.end = 0;
            }
        }
        for _ in 0..header {
            if !self.skip_line()? {
                break;
            }
        }
        Ok(())
    }

    fn skip_line(&mut self) -> Result<bool> {
        loop {
            let bytes = &self.buffer[self.pending.clone()];
            if let Some(length) =
                line_length(bytes).filter(|&length| length < bytes.len() || self.exhausted)
            {
                self.consume(length);
                return Ok(true);
            }
            if !self.fill(self.offset)? {
                return Ok(false);
            }
        }
    }

    fn consume(&mut self, length: usize) {
        self.pending.start += length;
        self.offset += length as u64;
    }

    /// Moves forward, in a file that is not a stream.
    fn seek(&mut self, offset: u64) {
        let distance = offset.saturating_sub(self.offset).min(self.pending.len() as u64);
        self.pending.start += distance as usize;
        self.offset = offset;
    }

    /// Reads more, stopping soon after `wanted_to`. Returns false if the file had ended before.
    fn fill(&mut self, wanted_to: u64) -> Result<bool> {
        if self.exhausted {
            return Ok(false);
        }
        let kept = self.pending.len();
        if kept > MAX_LINE_BYTES {
            bail!(ProgramLimitExceeded, "{} has a line of more than 1 GB", self.file.path());
        }
        self.buffer.copy_within(self.pending.clone(), 0);
        let position = self.offset + kept as u64;
        let wanted =
            wanted_to.saturating_sub(position).saturating_add(OVERSHOOT).min(BLOCK_BYTES as u64);
        let mut length = wanted.max(kept as u64);
        if self.stream.is_none() {
            let left = self.file.size().saturating_sub(position);
            self.exhausted = length >= left;
            length = length.min(left);
        }
        let mut filled = kept + length as usize;
        if self.buffer.len() <= filled {
            self.buffer.resize(filled + 1, 0);
        }
        let room = &mut self.buffer[kept..filled];
        match &mut self.stream {
            None if room.is_empty() => {}
            None => self.file.read_exact_at(room, position)?,
            Some(stream) => {
                let length =
                    stream.read(room).map_err(|cause| damaged(&self.file, cause.into()))?;
                self.exhausted = length == 0;
                filled = kept + length;
            }
        }
        if self.exhausted
            && self.buffer[..filled].last().is_some_and(|last| !matches!(last, b'\n' | b'\r'))
        {
            self.buffer[filled] = b'\n';
            filled += 1;
        }
        self.pending = 0..filled;
        Ok(true)
    }
}

fn damaged(file: &OpenFile, cause: Error) -> Error {
    if cause.message().contains(&file.path().to_string()) {
        return cause;
    }
    Error::new(Code::DataCorrupted, format!("{} is damaged: {cause}", file.path()))
}

/// The length of the first line with its line end, if it has one.
fn line_length(bytes: &[u8]) -> Option<usize> {
    memchr2(b'\n', b'\r', bytes)
        .map(|at| if bytes[at..].starts_with(b"\r\n") { at + 2 } else { at + 1 })
}

fn without_line_end(bytes: &[u8]) -> &[u8] {
    let bytes = bytes.strip_suffix(b"\n").unwrap_or(bytes);
    bytes.strip_suffix(b"\r").unwrap_or(bytes)
}

impl<'a> Block<'a> {
    /// Each line without its line end, and where it starts in the file.
    pub fn lines(&self) -> impl Iterator<Item = (u64, &'a [u8])> + use<'a> {
        let (mut rest, mut offset) = (self.bytes, self.offset);
        std::iter::from_fn(move || {
            let (line, start);
            (line, rest) = rest.split_at(line_length(rest)?);
            (start, offset) = (offset, offset + line.len() as u64);
            Some((start, without_line_end(line)))
        })
    }
}

/// Writes lines in the table's encoding and codec, between the header and footer that it skips.
pub struct LineWriter {
    sink: Sink,
    options: LineOptions,
}

enum Sink {
    Plain(Output),
    Compressed(Box<dyn Compressor<Output>>),
}

impl LineWriter {
    /// `title` is the first header line, without its line end.
    pub fn new(
        output: Output,
        options: &LineOptions,
        codec: Option<Codec>,
        title: &[u8],
    ) -> Result<Self> {
        let sink = match codec {
            None => Sink::Plain(output),
            Some(codec) => Sink::Compressed(codec.compress(output)?),
        };
        let mut writer = Self { sink, options: options.clone() };
        if options.header > 0 {
            writer.write(&[title, &b"\n".repeat(options.header)].concat())?;
        }
        Ok(writer)
    }

    /// `lines` are UTF-8, each ending in LF.
    pub fn write(&mut self, lines: &[u8]) -> Result<()> {
        let sink: &mut dyn Write = match &mut self.sink {
            Sink::Plain(output) => output,
            Sink::Compressed(compressor) => compressor,
        };
        let Some(encoding) = self.options.encoding else {
            return Ok(sink.write_all(lines)?);
        };
        let text = String::from_utf8_lossy(lines);
        let (bytes, used, lossy) = encoding.encode(&text);
        if used != encoding {
            bail!(FeatureNotSupported, "skep reads {} but cannot write it", encoding.name());
        }
        if lossy {
            let lost = text
                .chars()
                .find(|c| encoding.encode(c.encode_utf8(&mut [0; 4])).2)
                .unwrap_or_default();
            bail!(
                CharacterNotInRepertoire,
                "the table's encoding, {}, has no character {lost:?}",
                encoding.name()
            );
        }
        Ok(sink.write_all(&bytes)?)
    }

    pub fn finish(mut self) -> Result<Output> {
        self.write(&b"\n".repeat(self.options.footer))?;
        Ok(match self.sink {
            Sink::Plain(output) => output,
            Sink::Compressed(compressor) => compressor.finish()?,
        })
    }
}
