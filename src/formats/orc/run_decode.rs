//! Decodes ORC's run-length encodings of bytes, booleans and integers.

use arrow::buffer::{BooleanBuffer, Buffer};

use super::compression::Stream;
use crate::error::Result;
use crate::formats::cursor::{Cursor, unzigzag};
use crate::formats::damage::damaged;

/// No run is longer than this: 512 values of 8 bytes, their patches and a header.
const MAX_RUN_BYTES: usize = 4400;

/// Values that come in runs, of which the last may reach into the next batch.
pub struct Runs<T> {
    stream: Stream,
    decode: fn(&mut Cursor, &mut Vec<T>) -> Result<()>,
    surplus: Vec<T>,
}

impl<T> Runs<T> {
    pub fn take(&mut self, count: usize) -> Result<Vec<T>> {
        let mut values = Vec::with_capacity(count.min(1 << 16) + 512);
        values.append(&mut self.surplus);
        while values.len() < count {
            self.stream.read(MAX_RUN_BYTES, |bytes| {
                (self.decode)(bytes, &mut values)?;
                while values.len() < count && bytes.0.len() >= MAX_RUN_BYTES {
                    (self.decode)(bytes, &mut values)?;
                }
                Ok(())
            })?;
        }
        self.surplus.extend(values.drain(count..));
        Ok(values)
    }
}

impl Runs<u8> {
    pub fn bytes(stream: Stream) -> Self {
        Self { stream, decode: byte_run, surplus: Vec::new() }
    }
}

impl Runs<i64> {
    pub fn integers(stream: Stream, is_version_2: bool, is_signed: bool) -> Self {
        let decode = match (is_version_2, is_signed) {
            (false, false) => run_v1::<false>,
            (false, true) => run_v1::<true>,
            (true, false) => run_v2::<false>,
            (true, true) => run_v2::<true>,
        };
        Self { stream, decode, surplus: Vec::new() }
    }
}

/// Booleans, eight to a byte with the first in the highest bit.
pub struct Bits {
    bytes: Runs<u8>,
    /// How many bits of the next byte the last batch took.
    used: usize,
}

impl Bits {
    pub fn new(stream: Stream) -> Self {
        Self { bytes: Runs::bytes(stream), used: 0 }
    }

    pub fn take(&mut self, count: usize) -> Result<BooleanBuffer> {
        let (first, end) = (self.used, self.used + count);
        let mut bytes = self.bytes.take(end.div_ceil(8))?;
        self.used = end % 8;
        self.bytes.surplus.splice(..0, bytes.last().copied().filter(|_| self.used > 0));
        bytes.iter_mut().for_each(|byte| *byte = byte.reverse_bits());
        Ok(BooleanBuffer::new(Buffer::from_vec(bytes), first, count))
    }
}

fn byte_run(bytes: &mut Cursor, out: &mut Vec<u8>) -> Result<()> {
    match bytes.byte()?.cast_signed() {
        repeats @ 0.. => out.resize(out.len() + repeats as usize + 3, bytes.byte()?),
        literals => out.extend_from_slice(bytes.take(literals.unsigned_abs().into())?),
    }
    Ok(())
}

#[inline]
fn number<const SIGNED: bool>(stored: u64) -> i64 {
    if SIGNED { unzigzag(stored) } else { stored.cast_signed() }
}

fn progression(first: i64, step: i64, count: usize, out: &mut Vec<i64>) {
    if step == 0 {
        return out.resize(out.len() + count, first);
    }
    out.extend((0..count as i64).map(|index| first.wrapping_add(step.wrapping_mul(index))));
}

fn run_v1<const SIGNED: bool>(bytes: &mut Cursor, out: &mut Vec<i64>) -> Result<()> {
    let header = bytes.byte()?.cast_signed();
    if header >= 0 {
        let step = bytes.byte()?.cast_signed();
        progression(number::<SIGNED>(bytes.varint()?), step.into(), header as usize + 3, out);
    }
    for _ in header..0 {
        out.push(number::<SIGNED>(bytes.varint()?));
    }
    Ok(())
}

/// The widths in bits that the five bits of a header stand for.
pub const WIDTHS: [u8; 32] = [
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 26, 28,
    30, 32, 40, 48, 56, 64,
];

/// The code of the narrowest width that holds `bits` bits.
pub fn width_code(bits: u32) -> u8 {
    WIDTHS.partition_point(|width| u32::from(*width) < bits).min(31) as u8
}

fn width(code: u8) -> usize {
    WIDTHS[usize::from(code & 31)].into()
}

/// Appends `count` big-endian numbers of `width` bits, each through `convert`.
#[inline]
fn unpack(
    bytes: &mut Cursor,
    count: usize,
    width: usize,
    out: &mut Vec<i64>,
    convert: impl Fn(u64) -> i64,
) -> Result<()> {
    let (mut source, padded) = (bytes.0, bytes.take((count * width).div_ceil(8))?);
    // Writers prefer widths that divide a byte, and string lengths nearly always have one.
    let end = out.len() + count;
    match width {
        1 => split_bytes::<8>(padded, out, &convert),
        2 => split_bytes::<4>(padded, out, &convert),
        4 => split_bytes::<2>(padded, out, &convert),
        8 => split_bytes::<1>(padded, out, &convert),
        _ => {}
    }
    if out.len() >= end {
        out.truncate(end);
        return Ok(());
    }
    // Each value is cut from a load of 8 bytes, which may reach past the run.
    let padded = (bytes.0.len() < 8).then(|| [padded, &[0; 8]].concat());
    source = padded.as_deref().unwrap_or(source);
    out.extend((0..count).map(|index| {
        let bit = index * width;
        let word = source[bit / 8..].first_chunk().copied().map_or(0, u64::from_be_bytes);
        convert(word << (bit % 8) >> (64 - width))
    }));
    Ok(())
}

/// Appends the `PARTS` values of each byte, highest bits first.
#[inline(always)]
fn split_bytes<const PARTS: usize>(bytes: &[u8], out: &mut Vec<i64>, convert: impl Fn(u64) -> i64) {
    let width = 8 / PARTS;
    out.extend(bytes.iter().flat_map(|&byte| {
        let part = |part| u64::from(byte) >> (8 - width * (part + 1)) & ((1 << width) - 1);
        std::array::from_fn::<_, PARTS, _>(|at| convert(part(at)))
    }));
}

fn run_v2<const SIGNED: bool>(bytes: &mut Cursor, out: &mut Vec<i64>) -> Result<()> {
    let header = bytes.byte()?;
    if header >> 6 == 0 {
        let value = number::<SIGNED>(bytes.big_endian(usize::from(header >> 3) + 1)?);
        // Filling the most that there can be, and cutting, spares a loop of unpredictable length.
        let end = out.len() + usize::from(header & 7) + 3;
        out.extend_from_slice(&[value; 10]);
        out.truncate(end);
        return Ok(());
    }
    let (code, count) =
        (header >> 1 & 31, (usize::from(header & 1) << 8 | usize::from(bytes.byte()?)) + 1);
    match header >> 6 {
        1 => unpack(bytes, count, width(code), out, number::<SIGNED>),
        2 => patched_run(bytes, count, width(code), out),
        _ => {
            let (first, step) = (number::<SIGNED>(bytes.varint()?), bytes.signed_varint()?);
            progression(first, step, if code == 0 { count } else { count.min(2) }, out);
            if code != 0 {
                let (start, mut value) = (out.len(), first.wrapping_add(step));
                unpack(bytes, count.saturating_sub(2), width(code), out, u64::cast_signed)?;
                for delta in &mut out[start..] {
                    value = if step < 0 {
                        value.wrapping_sub(*delta)
                    } else {
                        value.wrapping_add(*delta)
                    };
                    *delta = value;
                }
            }
            Ok(())
        }
    }
}

/// Narrow offsets from a base, and the high bits of the few that are wider.
fn patched_run(bytes: &mut Cursor, count: usize, bits: usize, out: &mut Vec<i64>) -> Result<()> {
    let [third, fourth] = bytes.array()?;
    let (base_bytes, patch_bits) = (usize::from(third >> 5) + 1, width(third));
    let (stored, sign) = (bytes.big_endian(base_bytes)?, 1 << (8 * base_bytes - 1));
    let base = (stored & !sign).cast_signed() * if stored & sign == 0 { 1 } else { -1 };
    let (start, mut patches) = (out.len(), Vec::new());
    unpack(bytes, count, bits, out, u64::cast_signed)?;
    let entry_bits = width(width_code(patch_bits as u32 + u32::from(fourth >> 5) + 1));
    unpack(bytes, usize::from(fourth & 31), entry_bits, &mut patches, u64::cast_signed)?;
    let mut at = start;
    for entry in patches.into_iter().map(i64::cast_unsigned) {
        at = at.saturating_add(entry.unbounded_shr(patch_bits as u32) as usize);
        let patch = entry & u64::MAX >> (64 - patch_bits);
        *out.get_mut(at).ok_or_else(|| damaged("a patch lies outside its run"))? |=
            patch.unbounded_shl(bits as u32).cast_signed();
    }
    out[start..].iter_mut().for_each(|value| *value = value.wrapping_add(base));
    Ok(())
}

/// The next `count` signed numbers of a decimal column.
pub fn varints(bytes: &mut Cursor, count: usize) -> Result<Vec<i128>> {
    let mut values = vec![0; count];
    let (decoded, used) = short_varints(bytes.0, &mut values);
    bytes.take(used)?;
    for value in &mut values[decoded..] {
        *value = wide_varint(bytes)?;
    }
    Ok(values)
}

/// Fills `out` while the numbers have at most 8 bytes. Returns how many numbers and bytes that was.
///
/// The last bytes are found for a whole block first, so that no number waits for the one before.
fn short_varints(bytes: &[u8], out: &mut [i128]) -> (usize, usize) {
    const HIGH_BITS: u64 = u64::from_ne_bytes([0x80; 8]);
    let (mut decoded, mut start) = (0, 0);
    for (block, base) in bytes.as_chunks::<64>().0.iter().zip((0..).step_by(64)) {
        let gather = |word: &[u8; 8]| {
            (!u64::from_le_bytes(*word) & HIGH_BITS).wrapping_mul(0x0002_0408_1020_4081) >> 56
        };
        let mut last_bytes =
            block.as_chunks().0.iter().rev().fold(0, |all, word| all << 8 | gather(word));
        while last_bytes != 0 {
            let length = base + last_bytes.trailing_zeros() as usize + 1 - start;
            let (1..=8, Some(word), Some(value)) =
                (length, bytes[start..].first_chunk(), out.get_mut(decoded))
            else {
                return (decoded, start);
            };
            // Squeezes out the high bit of each byte, in three steps of doubling width.
            let mut bits = u64::from_le_bytes(*word) & !HIGH_BITS >> (64 - 8 * length);
            bits = bits & 0x007f_007f_007f_007f | (bits & 0x7f00_7f00_7f00_7f00) >> 1;
            bits = bits & 0x0000_3fff_0000_3fff | (bits & 0x3fff_0000_3fff_0000) >> 2;
            *value = unzigzag(bits & 0x0fff_ffff | bits >> 32 << 28).into();
            (decoded, start, last_bytes) =
                (decoded + 1, start + length, last_bytes & (last_bytes - 1));
        }
    }
    (decoded, start)
}

#[inline]
fn wide_varint(bytes: &mut Cursor) -> Result<i128> {
    let mut value = 0_u128;
    for shift in (0..u128::BITS).step_by(7) {
        let byte = bytes.byte()?;
        value |= u128::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok((value >> 1).cast_signed() ^ -(value & 1).cast_signed());
        }
    }
    Err(damaged("a decimal is too long"))
}
