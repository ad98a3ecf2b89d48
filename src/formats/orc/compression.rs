//! ORC's streams: chunks that are compressed one by one, each after a header of three bytes.

use std::cell::RefCell;
use std::ops::Range;

use flate2::{Compress, Decompress, FlushCompress, FlushDecompress, Status};
use orc_rust::proto::CompressionKind;

use crate::error::Result;
use crate::formats::cursor::Cursor;
use crate::formats::damage::damaged;
use crate::formats::{OpenFile, snappy};

pub const DEFAULT_CHUNK_BYTES: usize = 256 << 10;
/// The most that a chunk's header can state.
pub const MAX_CHUNK_BYTES: usize = (1 << 23) - 1;
const HEADER_BYTES: usize = 3;

#[derive(Clone, Copy)]
pub struct Compression {
    pub kind: CompressionKind,
    /// The most bytes that a chunk holds before compression.
    pub chunk_bytes: usize,
}

thread_local! {
    /// A compressed chunk. One for each stream would not stay in cache.
    static PACKED: RefCell<Vec<u8>> = RefCell::default();
    static INFLATER: RefCell<Decompress> = RefCell::new(Decompress::new(false));
    static DEFLATER: RefCell<Compress> = RefCell::new(Compress::new(flate2::Compression::new(2), false));
}

impl Compression {
    /// Appends a whole stream to `out`.
    pub fn compress(self, plain: &[u8], out: &mut Vec<u8>) -> Result<()> {
        if self.kind == CompressionKind::None {
            out.extend_from_slice(plain);
            return Ok(());
        }
        for chunk in plain.chunks(self.chunk_bytes) {
            let packed = self.pack(chunk)?.filter(|packed| packed.len() < chunk.len());
            let body = packed.as_deref().unwrap_or(chunk);
            out.extend_from_slice(
                &(body.len() << 1 | usize::from(packed.is_none())).to_le_bytes()[..HEADER_BYTES],
            );
            out.extend_from_slice(body);
        }
        Ok(())
    }

    fn pack(self, chunk: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(match self.kind {
            CompressionKind::Zlib => DEFLATER.with_borrow_mut(|deflater| {
                let mut packed = Vec::with_capacity(chunk.len());
                let status = deflater.compress_vec(chunk, &mut packed, FlushCompress::Finish);
                deflater.reset();
                matches!(status, Ok(Status::StreamEnd)).then_some(packed)
            }),
            CompressionKind::Snappy => snap::raw::Encoder::new().compress_vec(chunk).ok(),
            CompressionKind::Lz4 => Some(lz4_flex::block::compress(chunk)),
            CompressionKind::Zstd => Some(zstd::bulk::compress(chunk, 1)?),
            CompressionKind::Lzo => lzokay_native::compress(chunk).ok(),
            CompressionKind::None => None,
        })
    }

    /// Appends the contents of `chunk` to `out`. Returns `None` if it is damaged.
    fn unpack(self, chunk: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let mut fill = |unpack: &dyn Fn(&mut [u8]) -> Option<usize>| {
            let start = out.len();
            out.resize(start + self.chunk_bytes, 0);
            unpack(&mut out[start..]).map(|length| out.truncate(start + length))
        };
        match self.kind {
            CompressionKind::Zlib => fill(&|room| {
                INFLATER.with_borrow_mut(|inflater| {
                    inflater.reset(false);
                    let status = inflater.decompress(chunk, room, FlushDecompress::Finish).ok()?;
                    (status == Status::StreamEnd).then(|| inflater.total_out() as usize)
                })
            }),
            CompressionKind::Lz4 => {
                fill(&|room| lz4_flex::block::decompress_into(chunk, room).ok())
            }
            CompressionKind::Zstd => {
                fill(&|room| zstd::bulk::decompress_to_buffer(chunk, room).ok())
            }
            CompressionKind::Snappy => snappy::decompress(chunk, out),
            CompressionKind::Lzo | CompressionKind::None => {
                lzokay_native::decompress_all(chunk, None).ok().map(|plain| out.extend(plain))
            }
        }
    }
}

/// Reads one stream a chunk at a time, so that memory does not grow with the stripe.
pub struct Stream {
    file: OpenFile,
    compression: Compression,
    /// The part of the file that is still to be read.
    rest: Range<u64>,
    buffer: Vec<u8>,
    /// How much of `buffer` has been read.
    used: usize,
}

impl Stream {
    pub fn new(file: &OpenFile, compression: Compression, rest: Range<u64>) -> Self {
        Self { file: file.clone(), compression, rest, buffer: Vec::new(), used: 0 }
    }

    /// Runs `read` on the next bytes, of which there are `wanted` or more unless the stream ends.
    #[inline]
    pub fn read<T>(
        &mut self,
        wanted: usize,
        read: impl FnOnce(&mut Cursor) -> Result<T>,
    ) -> Result<T> {
        while self.buffer.len() - self.used < wanted && !self.rest.is_empty() {
            self.fill()?;
        }
        let mut cursor = Cursor(&self.buffer[self.used..]);
        let result = read(&mut cursor);
        self.used = self.buffer.len() - cursor.0.len();
        result
    }

    /// The stream as one protocol buffer.
    pub fn message<M: prost::Message + Default>(mut self) -> Result<M> {
        self.read(usize::MAX, |bytes| {
            M::decode(bytes.0).map_err(|_| damaged("its metadata does not parse"))
        })
    }

    fn fill(&mut self) -> Result<()> {
        let left = usize::try_from(self.rest.end - self.rest.start).unwrap_or(usize::MAX);
        let (mut length, mut is_plain) = (left.min(DEFAULT_CHUNK_BYTES), true);
        if self.compression.kind != CompressionKind::None {
            let mut header = [0; 4];
            self.file.read_exact_at(&mut header[..HEADER_BYTES], self.rest.start)?;
            (length, is_plain) = (u32::from_le_bytes(header) as usize >> 1, header[0] & 1 == 1);
            if HEADER_BYTES + length > left {
                return Err(damaged("a compressed chunk overruns its stream"));
            }
            self.rest.start += HEADER_BYTES as u64;
        }
        self.buffer.drain(..std::mem::take(&mut self.used));
        if is_plain {
            let end = self.buffer.len();
            self.buffer.resize(end + length, 0);
            self.file.read_exact_at(&mut self.buffer[end..], self.rest.start)?;
        } else {
            PACKED.with_borrow_mut(|packed| {
                packed.resize(length.max(packed.len()), 0);
                self.file.read_exact_at(&mut packed[..length], self.rest.start)?;
                self.compression
                    .unpack(&packed[..length], &mut self.buffer)
                    .ok_or_else(|| damaged("a chunk does not decompress"))
            })?;
        }
        self.rest.start += length as u64;
        Ok(())
    }
}
