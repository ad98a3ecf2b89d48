//! The keys of a join's held side, as a bitmap with which scans of the other side skip rows and
//! partitions. It may let a key through that is not there, but never stops one that is.

use std::hash::BuildHasher;
use std::sync::OnceLock;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Date32Type, Int32Type, Int64Type};
use foldhash::fast::FixedState;

use super::keys::KeyColumn;
use crate::error::Result;
use crate::formats::RowTest;

/// For hashed keys. It lets about one stranger in sixteen through.
const BITS_PER_KEY: u64 = 16;
/// Integers get a bit each, and so no strangers, if that takes no more than this.
const EXACT_BITS: u64 = 1 << 26;
/// So many fit in the fastest cache, so fewer would be no quicker.
const MIN_BITS: u64 = 1 << 18;
const MAX_BITS: u64 = 1 << 28;

/// Until it is filled, and if the join spills, everything passes.
#[derive(Debug, Default)]
pub struct KeySet(OnceLock<Bitmap>);

#[derive(Debug)]
struct Bitmap {
    words: Vec<u64>,
    /// The integer of the first bit, unless keys are hashed.
    least: Option<i64>,
}

impl KeySet {
    pub fn fill(&self, arrays: &[ArrayRef]) -> Result<()> {
        let keys: u64 = arrays.iter().map(|array| array.len() as u64).sum();
        let (mut least, mut most) = (i64::MAX, i64::MIN);
        let is_integer = arrays.iter().all(|array| {
            for_each_integer(array, |row, value| {
                if array.is_valid(row) {
                    (least, most) = (least.min(value), most.max(value));
                }
            })
        });
        let hashed_bits = (keys * BITS_PER_KEY).next_power_of_two().clamp(MIN_BITS, MAX_BITS);
        let span = most.abs_diff(least).saturating_add(1);
        let is_exact = is_integer && span <= hashed_bits.max(EXACT_BITS.min(keys << 16));
        let words = vec![0; if is_exact { span } else { hashed_bits }.div_ceil(64) as usize];
        let mut bitmap = Bitmap { words, least: is_exact.then_some(least) };
        for array in arrays {
            for bit in bitmap.bits(array)? {
                if let Some(word) = bitmap.words.get_mut((bit / 64) as usize) {
                    *word |= 1 << (bit % 64);
                }
            }
        }
        self.0.get_or_init(|| bitmap);
        Ok(())
    }

    /// Whether each of `keys` may be in the set. NULL is in none.
    pub fn may_hold(&self, keys: &ArrayRef) -> Result<BooleanArray> {
        let Some(bitmap) = self.0.get() else {
            return Ok(BooleanBuffer::new_set(keys.len()).into());
        };
        let is_set = |bit: u64| {
            bitmap.words.get((bit / 64) as usize).is_some_and(|word| word >> (bit % 64) & 1 == 1)
        };
        let passes = match (bitmap.least, keys.as_primitive_opt::<Int64Type>()) {
            // The commonest case, in one pass.
            (Some(least), Some(keys)) => BooleanArray::from_unary(keys, |key| {
                is_set(key.wrapping_sub(least).cast_unsigned())
            }),
            _ => {
                let bits = bitmap.bits(keys)?;
                BooleanArray::new(
                    BooleanBuffer::collect_bool(bits.len(), |row| is_set(bits[row])),
                    keys.logical_nulls(),
                )
            }
        };
        Ok(passes)
    }
}

impl RowTest for KeySet {
    fn evaluate(&self, arrays: Vec<ArrayRef>, _: usize) -> Result<BooleanArray> {
        self.may_hold(&arrays[0])
    }
}

impl Bitmap {
    /// Each key's bit, which may lie past the end.
    fn bits(&self, keys: &ArrayRef) -> Result<Vec<u64>> {
        let mut bits = vec![0; keys.len()];
        if let Some(least) = self.least {
            for_each_integer(keys, |row, value| {
                bits[row] = value.wrapping_sub(least).cast_unsigned()
            });
            return Ok(bits);
        }
        let (hasher, mask) = (FixedState::default(), self.words.len() as u64 * 64 - 1);
        if !for_each_integer(keys, |row, value| bits[row] = hasher.hash_one(value) & mask) {
            let (column, mut key) = (KeyColumn::new(keys, None)?, Vec::new());
            for (row, bit) in bits.iter_mut().enumerate() {
                key.clear();
                column.write(row, &mut key);
                *bit = hasher.hash_one(&key) & mask;
            }
        }
        Ok(bits)
    }
}

/// Returns false, having done nothing, if `array` holds some other type.
#[inline(always)]
fn for_each_integer(array: &ArrayRef, mut visit: impl FnMut(usize, i64)) -> bool {
    let narrow = match array.data_type() {
        DataType::Int32 => array.as_primitive::<Int32Type>().values(),
        DataType::Date32 => array.as_primitive::<Date32Type>().values(),
        DataType::Int64 => {
            array
                .as_primitive::<Int64Type>()
                .values()
                .iter()
                .enumerate()
                .for_each(|(row, &value)| visit(row, value));
            return true;
        }
        _ => return false,
    };
    narrow.iter().enumerate().for_each(|(row, &value)| visit(row, value.into()));
    true
}
