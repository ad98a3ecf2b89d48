//! Picks the rows of a scan that pass its tests, before their other columns are built.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;

use super::prune::Bounds;
use crate::error::Result;

#[derive(Clone, Debug)]
pub struct Condition {
    /// The table's columns that the test looks at.
    pub columns: Vec<usize>,
    pub test: Arc<dyn RowTest>,
}

pub trait RowTest: Debug + Send + Sync {
    /// `arrays` hold the condition's columns, in its order.
    fn evaluate(&self, arrays: Vec<ArrayRef>, rows: usize) -> Result<BooleanArray>;

    /// For a test of one column that no `filter` covers: which containers with these bounds have no
    /// row that passes. `None` if it cannot tell.
    fn rules_out(&self, _bounds: &dyn Fn() -> Option<Bounds>) -> Result<Option<BooleanBuffer>> {
        Ok(None)
    }
}

impl Condition {
    pub fn passing(&self, arrays: Vec<ArrayRef>, rows: usize) -> Result<BooleanBuffer> {
        self.test.evaluate(arrays, rows).map(true_rows)
    }
}

/// A bit for each row that passes a test. A row for which it is NULL does not.
pub fn true_rows(results: BooleanArray) -> BooleanBuffer {
    let (passes, nulls) = results.into_parts();
    nulls.map_or(passes.clone(), |nulls| &passes & nulls.inner())
}

/// Sifts the batches of one range, in order.
pub struct Sieve {
    conditions: Vec<Condition>,
    /// As in [`ReadRequest`](super::ReadRequest).
    only: Option<Arc<[u64]>>,
    /// How many rows have passed the conditions, and how many of those were wanted.
    passed: u64,
    given: usize,
}

/// What is left of a batch.
pub struct Sifted {
    /// `None` stands for all rows.
    pub picked: Option<UInt32Array>,
    pub rows: usize,
    /// The picked rows of the columns that were read and are still needed.
    held: Vec<(usize, ArrayRef)>,
}

impl Sieve {
    pub fn new(conditions: Vec<Condition>, only: Option<Arc<[u64]>>) -> Self {
        Self { conditions, only, passed: 0, given: 0 }
    }

    /// Whether no later row is wanted.
    pub fn is_spent(&self) -> bool {
        self.only.as_ref().is_some_and(|only| self.given == only.len())
    }

    /// Sifts the next batch. `read` gives some rows of a column, and is called at most once for
    /// each: a condition sees only the rows that have passed so far.
    pub fn sift(
        &mut self,
        rows: usize,
        kept: &[usize],
        mut read: impl FnMut(usize, Option<&UInt32Array>) -> Result<ArrayRef>,
    ) -> Result<Sifted> {
        let mut sifted = Sifted { picked: None, rows, held: Vec::new() };
        for (number, condition) in (1..).zip(&self.conditions) {
            if sifted.rows == 0 {
                break;
            }
            let passing =
                condition.passing(sifted.get(&condition.columns, &mut read)?, sifted.rows)?;
            let later = self.conditions[number..].iter().flat_map(|later| &later.columns);
            sifted.held.retain(|(held, _)| later.clone().chain(kept).any(|column| column == held));
            if passing.count_set_bits() < sifted.rows {
                sifted.narrow(set_bits(&passing))?;
            }
        }
        if let Some(only) = &self.only {
            let (first, rest) = (self.passed, &only[self.given..]);
            self.passed += sifted.rows as u64;
            let wanted = &rest[..rest.partition_point(|&place| place < self.passed)];
            self.given += wanted.len();
            sifted.narrow(wanted.iter().map(|place| (place - first) as u32).collect())?;
        }
        Ok(sifted)
    }

    /// The `columns` of the next batch's rows that are left, and their number, unless none is.
    pub fn columns(
        &mut self,
        rows: usize,
        columns: &[usize],
        mut read: impl FnMut(usize, Option<&UInt32Array>) -> Result<ArrayRef>,
    ) -> Result<Option<(Vec<ArrayRef>, usize)>> {
        let mut sifted = self.sift(rows, columns, &mut read)?;
        (sifted.rows > 0).then(|| Ok((sifted.get(columns, &mut read)?, sifted.rows))).transpose()
    }
}

impl Sifted {
    fn get(
        &mut self,
        columns: &[usize],
        read: &mut impl FnMut(usize, Option<&UInt32Array>) -> Result<ArrayRef>,
    ) -> Result<Vec<ArrayRef>> {
        let get = |&column: &usize| {
            if let Some((_, array)) = self.held.iter().find(|(held, _)| *held == column) {
                return Ok(array.clone());
            }
            let array = read(column, self.picked.as_ref())?;
            self.held.push((column, array.clone()));
            Ok(array)
        };
        columns.iter().map(get).collect()
    }

    /// Keeps the rows at `places` among those that are left.
    fn narrow(&mut self, places: Vec<u32>) -> Result<()> {
        let places = UInt32Array::from(places);
        for (_, array) in &mut self.held {
            *array = take(array, &places, None)?;
        }
        self.rows = places.len();
        self.picked = Some(match &self.picked {
            Some(picked) => places.unary(|place| picked.values()[place as usize]),
            None => places,
        });
        Ok(())
    }
}

/// For each byte, the numbers of its set bits and how many they are.
const SET_BITS: [([u32; 8], u8); 256] = {
    let (mut table, mut bit) = ([([0; 8], 0); 256], 0);
    while bit < 256 * 8 {
        let (numbers, count) = &mut table[bit / 8];
        if (bit / 8) & 1 << (bit % 8) != 0 {
            numbers[*count as usize] = bit as u32 % 8;
            *count += 1;
        }
        bit += 1;
    }
    table
};

/// The numbers of the set bits. A byte at a time, no branch depends on how many there are.
pub(super) fn set_bits(bits: &BooleanBuffer) -> Vec<u32> {
    let (mut numbers, mut found) = (vec![0; bits.count_set_bits() + 8], 0);
    let words = bits.bit_chunks();
    for (word, first) in words.iter_padded().zip((0..).step_by(64)).filter(|(word, _)| *word != 0) {
        for (byte, first) in word.to_le_bytes().into_iter().zip((first..).step_by(8)) {
            let (set, count) = SET_BITS[usize::from(byte)];
            numbers[found..found + 8].copy_from_slice(&set.map(|bit| first + bit));
            found += usize::from(count);
        }
    }
    numbers.truncate(found);
    numbers
}
