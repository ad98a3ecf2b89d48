//! Files whose blocks follow a marker of 16 random bytes: Avro, SequenceFile and RCFile.
//!
//! The header ends with the marker. A block belongs to the range in which the marker before it
//! starts, so a reader of a later range searches for one.

use std::io::Read;
use std::ops::Range;

use memchr::memmem;

use super::cursor::{Cursor, length};
use super::damage::damaged;
use super::{Codec, OpenFile};
use crate::error::Result;

pub type Marker = [u8; 16];

const READ_BYTES: usize = 256 << 10;
/// In Hadoop's files, this stands where a record's length would, and announces the marker.
pub const MARKER_AHEAD: i32 = -1;

pub struct SyncedFile {
    file: OpenFile,
    buffer: Vec<u8>,
    /// How much of `buffer` is used up.
    used: usize,
    /// Where in the file `buffer` ends.
    buffered_to: u64,
    marker: Marker,
    /// Markers that start here or later are another reader's.
    end: u64,
    is_done: bool,
}

impl SyncedFile {
    /// Reads the header, up to its marker, with `parse`, and moves to the first block of `range`.
    pub fn open<T>(
        file: OpenFile,
        range: &Range<u64>,
        parse: impl Fn(&mut Cursor) -> Result<T>,
    ) -> Result<(Self, T)> {
        file.expect_in_order(std::iter::once(
            range.start..range.end.saturating_add(READ_BYTES as u64),
        ));
        let mut this = Self {
            file,
            buffer: Vec::new(),
            used: 0,
            buffered_to: 0,
            marker: [0; 16],
            end: range.end,
            is_done: false,
        };
        let mut wanted = 4 << 10;
        let header;
        (header, this.marker) = loop {
            match this.read(wanted, |bytes| Ok((parse(bytes)?, bytes.array()?))) {
                Err(_) if this.buffered_to < this.file.size() && wanted < 64 << 20 => wanted *= 16,
                parsed => break parsed?,
            }
        };
        if range.start > this.position() - this.marker.len() as u64 {
            this.find_marker(range.start)?;
        }
        this.is_done |= this.position() - this.marker.len() as u64 >= this.end;
        Ok((this, header))
    }

    fn position(&self) -> u64 {
        self.buffered_to - (self.buffer.len() - self.used) as u64
    }

    /// Whether the range has no more blocks.
    pub fn is_done(&self) -> bool {
        self.is_done || self.position() >= self.file.size()
    }

    /// Runs `read` on the next bytes, of which there are `wanted` or more unless the file ends.
    /// They are used up only if it succeeds.
    #[inline]
    pub fn read<'a, T>(
        &'a mut self,
        wanted: usize,
        read: impl FnOnce(&mut Cursor<'a>) -> Result<T>,
    ) -> Result<T> {
        if self.buffer.len() - self.used < wanted && self.buffered_to < self.file.size() {
            self.buffer.drain(..std::mem::take(&mut self.used));
            let more = (self.file.size() - self.buffered_to)
                .min((wanted - self.buffer.len()).max(READ_BYTES) as u64);
            let kept = self.buffer.len();
            self.buffer.resize(kept + more as usize, 0);
            self.file.read_exact_at(&mut self.buffer[kept..], self.buffered_to)?;
            self.buffered_to += more;
        }
        let mut cursor = Cursor(&self.buffer[self.used..]);
        let value = read(&mut cursor)?;
        self.used = self.buffer.len() - cursor.0.len();
        Ok(value)
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&[u8]> {
        self.read(length, |bytes| bytes.take(length))
    }

    /// Moves past the first marker that starts at or after `offset`.
    fn find_marker(&mut self, offset: u64) -> Result<()> {
        (self.buffered_to, self.used) = (offset.min(self.file.size()), self.buffer.len());
        let marker = self.marker;
        while !self.is_done {
            let is_last = self.file.size() - self.position() <= READ_BYTES as u64;
            let found = self.read(READ_BYTES, |bytes| {
                let found = memmem::find(bytes.0, &marker);
                bytes
                    .take(found.map_or(bytes.0.len().saturating_sub(marker.len()), |at| {
                        at + marker.len()
                    }))?;
                Ok(found.is_some())
            })?;
            if found {
                break;
            }
            self.is_done = is_last || self.position() >= self.end;
        }
        Ok(())
    }

    /// Reads a marker, which may end the range.
    pub fn pass_marker(&mut self) -> Result<()> {
        self.is_done |= self.position() >= self.end;
        let marker = self.marker;
        if self.take(marker.len())? == marker {
            Ok(())
        } else {
            Err(damaged("a block is not followed by the file's marker"))
        }
    }

    /// A length as Java's `DataOutput` writes one.
    pub fn length(&mut self) -> Result<usize> {
        length(i32::from_be_bytes(self.read(4, Cursor::array)?))
    }

    /// Passes any markers of a Hadoop file. Returns whether a record of this range follows.
    pub fn has_record(&mut self) -> Result<bool> {
        while !self.is_done()
            && self.read(4, |bytes| Ok(bytes.0.starts_with(&MARKER_AHEAD.to_be_bytes())))?
        {
            self.take(4)?;
            self.pass_marker()?;
        }
        Ok(!self.is_done())
    }
}

/// Reads the name of a Hadoop file's codec, if `is_compressed`, and skips the metadata after it.
pub fn read_codec(bytes: &mut Cursor, is_compressed: bool) -> Result<Option<Codec>> {
    let codec = is_compressed
        .then(|| Codec::of_class(&String::from_utf8_lossy(bytes.text()?)))
        .transpose()?;
    for _ in 0..i32::from_be_bytes(bytes.array()?) {
        let _pair = (bytes.text()?, bytes.text()?);
    }
    Ok(codec)
}

/// Replaces the contents of `out` with `bytes`, decompressed if there is a codec.
pub fn unpack(codec: Option<Codec>, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
    out.clear();
    match codec.filter(|_| !bytes.is_empty()) {
        None => out.extend_from_slice(bytes),
        Some(codec) => read_block(codec.decompress(bytes)?, out)?,
    }
    Ok(())
}

/// Appends all that a decompressor gives, which a Java writer held in one array.
pub fn read_block(input: impl Read, out: &mut Vec<u8>) -> Result<()> {
    length(input.take(1 << 31).read_to_end(out)?).map(drop)
}
