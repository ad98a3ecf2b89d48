//! The numbers and strings that Hadoop's binary formats are built of.

use super::damage::damaged;
use crate::error::Result;

/// Unread bytes. Reading past their end is an error.
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(|| damaged("a value is cut short"))
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let bytes;
        (bytes, self.0) =
            self.0.split_first_chunk().ok_or_else(|| damaged("a value is cut short"))?;
        Ok(*bytes)
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.array::<1>()?[0])
    }

    /// An unsigned big-endian number of up to 8 bytes.
    #[inline]
    pub fn big_endian(&mut self, length: usize) -> Result<u64> {
        Ok(self.take(length)?.iter().fold(0, |value, byte| value << 8 | u64::from(*byte)))
    }

    /// An unsigned little-endian number of up to 8 bytes.
    #[inline]
    pub fn little_endian(&mut self, length: usize) -> Result<u64> {
        Ok(self.take(length)?.iter().rfold(0, |value, byte| value << 8 | u64::from(*byte)))
    }

    /// A number in groups of 7 bits, the lowest first, as Avro and ORC write them.
    #[inline]
    pub fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(damaged("a number is too long"))
    }

    /// Hadoop's `WritableUtils.readVLong`: a small number in one byte, or a byte that gives the
    /// sign and length of those that follow.
    #[inline]
    pub fn vlong(&mut self) -> Result<i64> {
        Ok(match self.byte()?.cast_signed() {
            small @ -112.. => small.into(),
            first @ -120.. => self.big_endian((-112 - first) as usize)?.cast_signed(),
            first => !self.big_endian((-120 - first) as usize)?.cast_signed(),
        })
    }

    /// Bytes after their length as a [`vlong`](Self::vlong), which is how Hadoop writes `Text`.
    #[inline]
    pub fn text(&mut self) -> Result<&'a [u8]> {
        let length = length(self.vlong()?)?;
        self.take(length)
    }

    #[inline]
    pub fn signed_varint(&mut self) -> Result<i64> {
        self.varint().map(unzigzag)
    }
}

/// Undoes the mapping of 0, -1, 1, -2 to 0, 1, 2, 3.
#[inline]
pub fn unzigzag(value: u64) -> i64 {
    (value >> 1).cast_signed() ^ -(value & 1).cast_signed()
}

#[inline]
pub fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63).cast_unsigned()
}

#[inline]
pub fn write_varint<T>(value: T, out: &mut Vec<u8>)
where
    u128: From<T>,
{
    let mut value = u128::from(value);
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// The inverse of [`Cursor::text`].
pub fn write_text(bytes: &[u8], out: &mut Vec<u8>) {
    write_vlong(bytes.len(), out);
    out.extend_from_slice(bytes);
}

/// The inverse of [`Cursor::vlong`], for a count.
pub fn write_vlong(count: usize, out: &mut Vec<u8>) {
    let length = (count.max(1).ilog2() / 8 + 1) as usize;
    out.extend((count > 127).then(|| (-112 - length as i8).cast_unsigned()));
    out.extend_from_slice(&(count as u64).to_be_bytes()[8 - length..]);
}

/// A signed big-endian number, as Java's `BigInteger` stores one, if it fits.
pub fn big_integer(bytes: &[u8]) -> Option<i128> {
    let sign = -i128::from(bytes.first()? >> 7);
    bytes.iter().try_fold(sign, |value, byte| Some(value.checked_mul(256)? | i128::from(*byte)))
}

/// A length that a file states.
#[inline]
pub fn length(value: impl TryInto<i32>) -> Result<usize> {
    let length = value.try_into().ok().and_then(|value| usize::try_from(value).ok());
    length.ok_or_else(|| damaged("a length is impossible"))
}
