//! Numbers the groups of keys that are a few numbers, times and short texts.
//!
//! A slot holds its key whole, so a row costs one cache miss, which is asked for ahead. Keys are
//! compared by their bits, so equal ones may get two groups, which the map side allows.

use arrow::array::{Array, ArrayRef, AsArray, MAX_INLINE_VIEW_LEN};
use datafusion::error::Result as EngineResult;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::GroupValues;

use crate::bail;
use crate::exec::fixed_rows::FixedRows;
use crate::types::short;

const FEWEST_SLOTS: usize = 64;
/// Slots of up to this size in all are in cache, and three in four are left empty. Then one in two is.
const CACHED_BYTES: usize = 1 << 20;
/// How many rows ahead a slot is asked for.
const LEAD: usize = 16;

/// A key in so many words. In a slot, the last four bytes are its group's number, from 1.
type Key<const WORDS: usize> = [[u8; 8]; WORDS];

struct ShortKeys<const WORDS: usize> {
    layout: FixedRows,
    /// Of each group.
    keys: Vec<Key<WORDS>>,
    slots: Vec<Key<WORDS>>,
}

/// A table for keys like these, if they are short.
pub fn table_for(keys: &[ArrayRef]) -> Option<Box<dyn GroupValues>> {
    let layout = are_fixed(keys).then(|| FixedRows::new(keys.iter().map(Array::data_type)))?;
    Some(match layout.width() + size_of::<u32>() {
        ..=16 => Box::new(ShortKeys::<2>::new(layout)),
        17..=32 => Box::new(ShortKeys::<4>::new(layout)),
        33..=48 => Box::new(ShortKeys::<6>::new(layout)),
        49..=64 => Box::new(ShortKeys::<8>::new(layout)),
        _ => return None,
    })
}

pub fn are_fixed(keys: &[ArrayRef]) -> bool {
    keys.iter().all(|key| match key.as_string_view_opt() {
        Some(texts) => {
            let is_inline = |all, view: &u128| all & (*view as u32 <= MAX_INLINE_VIEW_LEN);
            texts.data_buffers().is_empty() || texts.views().iter().fold(true, is_inline)
        }
        None => key.data_type().is_primitive(),
    })
}

impl<const WORDS: usize> ShortKeys<WORDS> {
    const EMPTY: Key<WORDS> = [[0; 8]; WORDS];
    const STRIDE: usize = size_of::<Key<WORDS>>();

    fn new(layout: FixedRows) -> Self {
        Self { layout, keys: Vec::new(), slots: vec![Self::EMPTY; FEWEST_SLOTS] }
    }

    /// The group of `key`, or else the empty slot for it.
    #[inline(always)]
    fn find(&self, key: &Key<WORDS>, hash: usize) -> Result<usize, usize> {
        let (key, mask) = (key.map(u64::from_le_bytes), self.slots.len() - 1);
        let mut at = hash & mask;
        loop {
            let mut slot = self.slots[at].map(u64::from_le_bytes);
            let Some(group) = (slot[WORDS - 1] >> 32).checked_sub(1) else { return Err(at) };
            slot[WORDS - 1] &= u64::from(u32::MAX);
            if slot.iter().zip(key).fold(0, |differ, (held, new)| differ | held ^ new) == 0 {
                return Ok(group as usize);
            }
            at = (at + 1) & mask;
        }
    }

    fn fill(&mut self, slot: usize, group: usize) {
        self.slots[slot] = self.keys[group];
        self.slots[slot][WORDS - 1][4..].copy_from_slice(&(group as u32 + 1).to_le_bytes());
    }

    fn is_cached(&self) -> bool {
        size_of_val(self.slots.as_slice()) <= CACHED_BYTES
    }

    #[inline(never)]
    fn add(&mut self, key: &Key<WORDS>, slot: usize) -> usize {
        let group = self.keys.len();
        self.keys.push(*key);
        self.fill(slot, group);
        if group * if self.is_cached() { 4 } else { 2 } >= self.slots.len() {
            self.slots = vec![Self::EMPTY; 2 * self.slots.len()];
            for group in 0..self.keys.len() {
                self.prefetch(self.keys.get(group + LEAD).map(hash));
                if let Err(slot) = self.find(&self.keys[group], hash(&self.keys[group])) {
                    self.fill(slot, group);
                }
            }
        }
        group
    }

    #[inline(always)]
    fn prefetch(&self, hash: Option<usize>) {
        if let Some(hash) = hash {
            short::prefetch(self.slots[hash & (self.slots.len() - 1)].as_flattened());
        }
    }
}

impl<const WORDS: usize> GroupValues for ShortKeys<WORDS> {
    fn intern(&mut self, arrays: &[ArrayRef], groups: &mut Vec<usize>) -> EngineResult<()> {
        let mut keys = vec![Self::EMPTY; arrays[0].len()];
        self.layout.pack(arrays, keys.as_flattened_mut().as_flattened_mut(), Self::STRIDE);
        // Each row has its hash here until its group is known.
        groups.clear();
        groups.extend(keys.iter().map(hash));
        let is_cached = self.is_cached();
        for (row, key) in keys.iter().enumerate() {
            if !is_cached {
                self.prefetch(groups.get(row + LEAD).copied());
            }
            groups[row] = self.find(key, groups[row]).unwrap_or_else(|slot| self.add(key, slot));
        }
        Ok(())
    }

    fn size(&self) -> usize {
        (self.keys.capacity() + self.slots.len()) * Self::STRIDE
    }

    fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    fn len(&self) -> usize {
        self.keys.len()
    }

    fn emit(&mut self, which: EmitTo) -> EngineResult<Vec<ArrayRef>> {
        let EmitTo::All = which else {
            bail!(Internal, "the map side gives up all groups at once")
        };
        Ok(self.layout.unpack(self.keys.as_flattened().as_flattened(), Self::STRIDE)?)
    }

    fn clear_shrink(&mut self, groups: usize) {
        self.slots = vec![Self::EMPTY; (2 * groups).next_power_of_two().max(FEWEST_SLOTS)];
        self.keys = Vec::new();
    }
}

#[inline(always)]
fn hash<const WORDS: usize>(key: &Key<WORDS>) -> usize {
    const ODD: u64 = 0x9E37_79B9_7F4A_7C15;
    let (mut sum, mut salt) = (0_u64, ODD);
    for pair in key.as_chunks::<2>().0 {
        let [one, other] = pair.map(|word| {
            salt = salt.wrapping_mul(ODD);
            u128::from(u64::from_le_bytes(word) ^ salt)
        });
        let product = one * other;
        sum ^= product as u64 ^ (product >> 64) as u64;
    }
    (sum.wrapping_mul(ODD) >> 32) as usize
}
