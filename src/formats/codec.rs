//! Hadoop's compression codecs, as streams.

use std::io::{self, BufReader, Read, Write};

use serde::{Deserialize, Serialize};

use super::snappy;
use crate::bail;
use crate::error::Result;
use crate::storage::Location;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Codec {
    Gzip,
    Deflate,
    Bzip2,
    Zstd,
    Snappy,
    Lz4,
}

/// Each codec's file extension and Hadoop class.
const CODECS: [(Codec, &str, &str); 7] = [
    (Codec::Gzip, ".gz", "org.apache.hadoop.io.compress.GzipCodec"),
    (Codec::Deflate, ".deflate", "org.apache.hadoop.io.compress.DefaultCodec"),
    (Codec::Deflate, ".deflate", "org.apache.hadoop.io.compress.DeflateCodec"),
    (Codec::Bzip2, ".bz2", "org.apache.hadoop.io.compress.BZip2Codec"),
    (Codec::Zstd, ".zst", "org.apache.hadoop.io.compress.ZStandardCodec"),
    (Codec::Snappy, ".snappy", "org.apache.hadoop.io.compress.SnappyCodec"),
    (Codec::Lz4, ".lz4", "org.apache.hadoop.io.compress.Lz4Codec"),
];

/// Fits, once compressed, in the 256 KiB buffer of Hadoop's block decompressor.
const BLOCK_BYTES: usize = 128 << 10;
/// No writer makes a block this large, so a larger length is damage.
const MAX_BLOCK_BYTES: usize = 256 << 20;

/// A stream that compresses what is written to it.
pub trait Compressor<W>: Write + Send {
    fn finish(self: Box<Self>) -> io::Result<W>;
}

impl Codec {
    /// Hadoop goes by the file's name, never by its contents.
    pub fn of_file(file: &Location) -> Option<Self> {
        let name = file.name().as_encoded_bytes();
        CODECS
            .iter()
            .find(|(_, extension, _)| name.ends_with(extension.as_bytes()))
            .map(|row| row.0)
    }

    pub fn of_class(class: &str) -> Result<Self> {
        match CODECS.iter().find(|row| row.2 == class) {
            Some(row) => Ok(row.0),
            None => bail!(FeatureNotSupported, "skep lacks the compression codec {class}"),
        }
    }

    pub fn extension(self) -> &'static str {
        CODECS.iter().find(|row| row.0 == self).map_or("", |row| row.1)
    }

    pub fn class(self) -> &'static str {
        CODECS.iter().find(|row| row.0 == self).map_or("", |row| row.2)
    }

    pub fn decompress<'a>(
        self,
        input: impl Read + Send + 'a,
    ) -> io::Result<Box<dyn Read + Send + 'a>> {
        let input = BufReader::with_capacity(64 << 10, input);
        Ok(match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
            Self::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(input)),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(input)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(input)?),
            Self::Snappy | Self::Lz4 => {
                Box::new(BlockReader { codec: self, input, block: io::Cursor::default() })
            }
        })
    }

    pub fn compress<W: Write + Send + 'static>(
        self,
        output: W,
    ) -> io::Result<Box<dyn Compressor<W>>> {
        Ok(match self {
            Self::Gzip => {
                Box::new(flate2::write::GzEncoder::new(output, flate2::Compression::default()))
            }
            Self::Deflate => {
                Box::new(flate2::write::ZlibEncoder::new(output, flate2::Compression::default()))
            }
            Self::Bzip2 => {
                Box::new(bzip2::write::BzEncoder::new(output, bzip2::Compression::default()))
            }
            Self::Zstd => Box::new(zstd::Encoder::new(output, zstd::DEFAULT_COMPRESSION_LEVEL)?),
            Self::Snappy | Self::Lz4 => {
                Box::new(BlockWriter { codec: self, output, block: Vec::new() })
            }
        })
    }
}

macro_rules! compressors {
    ($($encoder:ty),*) => {$(
        impl<W: Write + Send> Compressor<W> for $encoder {
            fn finish(self: Box<Self>) -> io::Result<W> {
                (*self).finish()
            }
        }
    )*};
}

compressors!(
    flate2::write::GzEncoder<W>,
    flate2::write::ZlibEncoder<W>,
    bzip2::write::BzEncoder<W>,
    zstd::Encoder<'static, W>
);

/// The framing of Hadoop's `BlockDecompressorStream`: a block's plain length, then compressed
/// chunks, each after its own length, until they add up to it.
struct BlockReader<R> {
    codec: Codec,
    input: BufReader<R>,
    block: io::Cursor<Vec<u8>>,
}

impl<R: Read> BlockReader<R> {
    fn read_length(&mut self) -> io::Result<usize> {
        let mut bytes = [0; 4];
        self.input.read_exact(&mut bytes)?;
        match u32::from_be_bytes(bytes) as usize {
            length if length <= MAX_BLOCK_BYTES => Ok(length),
            _ => Err(invalid("a compressed block has an impossible length")),
        }
    }

    fn read_block(&mut self) -> io::Result<()> {
        let length = self.read_length()?;
        let mut plain = Vec::new();
        while plain.len() < length {
            let mut chunk = vec![0; self.read_length()?];
            self.input.read_exact(&mut chunk)?;
            match self.codec {
                Codec::Lz4 => plain.extend(
                    lz4_flex::block::decompress(&chunk, length - plain.len()).map_err(invalid)?,
                ),
                _ => snappy::decompress(&chunk, &mut plain)
                    .filter(|()| plain.len() <= length)
                    .ok_or_else(|| invalid("a block does not decompress"))?,
            }
        }
        self.block = io::Cursor::new(plain);
        Ok(())
    }
}

impl<R: Read> Read for BlockReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.block.read(buffer)?;
            if length > 0 || buffer.is_empty() || io::BufRead::fill_buf(&mut self.input)?.is_empty()
            {
                return Ok(length);
            }
            self.read_block()?;
        }
    }
}

fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

struct BlockWriter<W> {
    codec: Codec,
    output: W,
    block: Vec<u8>,
}

impl<W: Write> Write for BlockWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len().min(BLOCK_BYTES - self.block.len());
        self.block.extend_from_slice(&bytes[..length]);
        if self.block.len() == BLOCK_BYTES {
            self.flush()?;
        }
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.block.is_empty() {
            return Ok(());
        }
        let chunk = match self.codec {
            Codec::Lz4 => lz4_flex::block::compress(&self.block),
            _ => snap::raw::Encoder::new().compress_vec(&self.block)?,
        };
        for length in [self.block.len(), chunk.len()] {
            self.output.write_all(&(length as u32).to_be_bytes())?;
        }
        self.block.clear();
        self.output.write_all(&chunk)
    }
}

impl<W: Write + Send> Compressor<W> for BlockWriter<W> {
    fn finish(mut self: Box<Self>) -> io::Result<W> {
        self.flush()?;
        Ok(self.output)
    }
}
