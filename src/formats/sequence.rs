//! Hadoop's SequenceFile as Hive uses it: each value is a row, and the keys are ignored.

use std::io::Write;
use std::ops::Range;

use super::cursor::{Cursor, length, write_text, write_vlong};
use super::damage::check_signature;
use super::synced::{MARKER_AHEAD, Marker, SyncedFile, read_codec, unpack};
use super::{Codec, OpenFile, Output};
use crate::bail;
use crate::error::Result;

const SIGNATURE: &[u8] = b"SEQ\x06";
const TEXT: &[u8] = b"org.apache.hadoop.io.Text";
const BYTES: &[u8] = b"org.apache.hadoop.io.BytesWritable";
/// An empty `BytesWritable`.
const KEY: [u8; 4] = [0; 4];
const BLOCK_BYTES: usize = 1 << 20;

pub fn check(file: &OpenFile) -> Result<()> {
    check_signature(file, "SequenceFile", &[SIGNATURE])
}

pub struct SequenceReader {
    file: SyncedFile,
    codec: Option<Codec>,
    /// Whether values are compressed a block at a time, and not one by one.
    has_blocks: bool,
    values_are_text: bool,
    values: Vec<u8>,
}

impl SequenceReader {
    pub fn new(file: OpenFile, range: &Range<u64>) -> Result<Self> {
        check(&file)?;
        let (file, (class, has_blocks, codec)) = SyncedFile::open(file, range, |bytes| {
            let (_, _key_class, class) =
                (bytes.take(SIGNATURE.len())?, bytes.text()?, bytes.text()?.to_vec());
            let [is_compressed, has_blocks] = bytes.array()?.map(|flag| flag != 0);
            Ok((class, has_blocks, read_codec(bytes, is_compressed)?))
        })?;
        if class != TEXT && class != BYTES {
            bail!(
                FeatureNotSupported,
                "skep cannot read values of the class {}",
                class.escape_ascii()
            );
        }
        Ok(Self { file, codec, has_blocks, values_are_text: class == TEXT, values: Vec::new() })
    }

    /// Visits the rows of the next record or block. Returns false at the end of the range.
    pub fn read(&mut self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<bool> {
        if !self.file.has_record()? {
            return Ok(false);
        }
        let mut count = 1;
        if self.has_blocks {
            count = self.file.read(9, Cursor::vlong)?;
            // The lengths of the keys, the keys and the lengths of the values come first.
            for part in 0..4 {
                let size = length(self.file.read(9, Cursor::vlong)?)?;
                let packed = self.file.take(size)?;
                if part == 3 {
                    unpack(self.codec, packed, &mut self.values)?;
                }
            }
        } else {
            let (size, key_size) = (self.file.length()?, self.file.length()?);
            let mut record = Cursor(self.file.take(size)?);
            record.take(key_size)?;
            unpack(self.codec, record.0, &mut self.values)?;
        }
        let mut values = Cursor(&self.values);
        for _ in 0..count {
            let size = if self.values_are_text {
                values.vlong()?
            } else {
                i32::from_be_bytes(values.array()?).into()
            };
            visit(values.take(length(size)?)?)?;
        }
        Ok(true)
    }
}

/// Writes plain records, or compressed blocks if there is a codec.
pub struct SequenceWriter {
    output: Output,
    codec: Option<Codec>,
    marker: Marker,
    count: usize,
    /// The parts of a block. Plain records gather in the last.
    parts: [Vec<u8>; 4],
    value: Vec<u8>,
}

impl SequenceWriter {
    pub fn new(mut output: Output, codec: Option<Codec>) -> Result<Self> {
        let (mut header, marker) = (SIGNATURE.to_vec(), rand::random::<Marker>());
        [BYTES, TEXT].iter().for_each(|class| write_text(class, &mut header));
        header.extend([u8::from(codec.is_some()); 2]);
        codec.iter().for_each(|codec| write_text(codec.class().as_bytes(), &mut header));
        output.write_all(&[&header, &0_i32.to_be_bytes()[..], &marker].concat())?;
        Ok(Self { output, codec, marker, count: 0, parts: Default::default(), value: Vec::new() })
    }

    pub fn write(&mut self, row: &[u8]) -> Result<()> {
        let [key_lengths, keys, value_lengths, values] = &mut self.parts;
        self.value.clear();
        write_text(row, &mut self.value);
        if self.codec.is_some() {
            write_vlong(KEY.len(), key_lengths);
            keys.extend(KEY);
            write_vlong(self.value.len(), value_lengths);
        } else {
            values.extend(
                [KEY.len() + self.value.len(), KEY.len()]
                    .map(|size| (size as u32).to_be_bytes())
                    .as_flattened(),
            );
            values.extend(KEY);
        }
        values.extend_from_slice(&self.value);
        self.count += 1;
        if values.len() >= BLOCK_BYTES { self.write_block() } else { Ok(()) }
    }

    fn write_block(&mut self) -> Result<()> {
        let mut block = [&MARKER_AHEAD.to_be_bytes()[..], &self.marker].concat();
        match self.codec {
            None => block.append(&mut self.parts[3]),
            Some(codec) => {
                write_vlong(self.count, &mut block);
                for part in std::mem::take(&mut self.parts) {
                    let mut compressor = codec.compress(Vec::new())?;
                    compressor.write_all(&part)?;
                    write_text(&compressor.finish()?, &mut block);
                }
            }
        }
        self.count = 0;
        Ok(self.output.write_all(&block)?)
    }

    pub fn finish(mut self) -> Result<Output> {
        if self.count > 0 {
            self.write_block()?;
        }
        Ok(self.output)
    }
}
