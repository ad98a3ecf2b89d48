//! Cuts sorted runs into ranges of keys, and merges one range.

use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::runs::{Runs, SortedRun};
use crate::error::Result;
use crate::exec::record::Record;
use crate::types::short;

/// A range takes about this many blocks, or more if there are many runs: it reads one block of each
/// run only to find where it starts.
const MIN_RANGE_BLOCKS: usize = 128;
const RANGE_BLOCKS_PER_RUN: usize = 2;
const MAX_RANGE_BLOCKS: usize = 1024;

pub struct Sorted {
    /// Kept for the memory that they have reserved.
    _partitions: Vec<Runs>,
    runs: Vec<SortedRun>,
    /// Where each range but the first starts.
    cuts: Vec<Cut>,
}

/// A place in the order. The run and the block settle ties, so equal keys can be cut apart.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Cut {
    key: Box<[u8]>,
    block: (usize, usize),
}

impl Cut {
    fn is_after(&self, key: &[u8], block: (usize, usize)) -> bool {
        (key, block) < (&self.key, self.block)
    }
}

impl Sorted {
    /// With `keep_groups`, no cut parts the rows of a group.
    pub fn new(mut partitions: Vec<Runs>, keep_groups: bool) -> Self {
        let runs: Vec<_> =
            partitions.iter_mut().flat_map(|runs| std::mem::take(&mut runs.sorted)).collect();
        let numbered = runs.iter().enumerate().flat_map(|(run, sorted)| {
            sorted
                .blocks
                .iter()
                .enumerate()
                .map(move |(number, block)| (&block.sort_key, (run, number), block.group_bytes))
        });
        let mut starts: Vec<_> = numbered.collect();
        starts.sort_unstable();
        let step = (RANGE_BLOCKS_PER_RUN * runs.len()).clamp(MIN_RANGE_BLOCKS, MAX_RANGE_BLOCKS);
        let cuts = starts.into_iter().step_by(step).skip(1).map(|(key, block, group_bytes)| {
            match keep_groups {
                true => Cut { key: key[..group_bytes].into(), block: (0, 0) },
                false => Cut { key: key.clone(), block },
            }
        });
        let mut cuts: Vec<_> = cuts.collect();
        cuts.dedup();
        Self { _partitions: partitions, runs, cuts }
    }

    pub fn ranges(&self) -> usize {
        self.cuts.len() + 1
    }

    pub fn merge(self: &Arc<Self>, range: usize) -> Result<Merge> {
        let (start, end) =
            (range.checked_sub(1).map(|before| &self.cuts[before]), self.cuts.get(range));
        let mut cursors = Vec::new();
        for (run, sorted) in self.runs.iter().enumerate() {
            let blocks_before = |cut: &Cut| {
                let mut range = 0..sorted.blocks.len();
                while !range.is_empty() {
                    let middle = range.start.midpoint(range.end);
                    range = if cut.is_after(&sorted.blocks[middle].sort_key, (run, middle)) {
                        middle + 1..range.end
                    } else {
                        range.start..middle
                    };
                }
                range.start
            };
            let blocks = start.map_or(0, |cut| blocks_before(cut).saturating_sub(1))
                ..end.map_or(sorted.blocks.len(), blocks_before);
            let mut cursor = Cursor { run, blocks, bytes: Bytes::new(), record: 0..0, key: 0..0 };
            cursor.load(self, start, end)?;
            cursors.extend((!cursor.is_spent()).then_some(cursor));
        }
        let shared_bytes = start.zip(end).map_or(0, |(start, end)| {
            std::iter::zip(&start.key, &end.key).take_while(|(one, other)| one == other).count()
        });
        let losers = vec![Player::default(); cursors.len()];
        let mut merge = Merge { sorted: self.clone(), range, shared_bytes, losers, cursors };
        if !merge.cursors.is_empty() {
            merge.losers[0] = merge.play(1);
        }
        Ok(merge)
    }
}

/// A place in one run.
struct Cursor {
    run: usize,
    /// The blocks that are still to be read.
    blocks: Range<usize>,
    /// The part of the current block that is in the range.
    bytes: Bytes,
    record: Range<usize>,
    key: Range<usize>,
}

impl Cursor {
    fn is_spent(&self) -> bool {
        self.record.is_empty()
    }

    #[inline(always)]
    fn key(&self) -> &[u8] {
        &self.bytes[self.key.clone()]
    }

    /// Moves to the first record, between the two cuts, of the next block that has one.
    fn load(&mut self, sorted: &Sorted, start: Option<&Cut>, end: Option<&Cut>) -> Result<()> {
        while self.is_spent() {
            let Some(block) = self.blocks.next() else { return Ok(()) };
            let bytes = sorted.runs[self.run].read(block)?;
            let bytes_before = |cut: &Cut| {
                let before = Record::all(&bytes)
                    .take_while(|record| cut.is_after(record.sort_key(), (self.run, block)));
                before.map(|record| record.bytes.len()).sum()
            };
            let (from, to) = (
                start.map_or(0, bytes_before),
                end.filter(|_| self.blocks.is_empty()).map_or(bytes.len(), bytes_before),
            );
            self.bytes = bytes.slice(from..to);
            self.move_to(0);
        }
        Ok(())
    }

    #[inline(always)]
    fn move_to(&mut self, at: usize) {
        (self.record, self.key) = match Record::first(&self.bytes[at..]) {
            Some(record) => (
                at..at + record.bytes.len(),
                at + record.span(0, 3).start..at + record.span(0, 3).end,
            ),
            None => (at..at, at..at),
        };
    }
}

/// A tournament among the runs.
pub struct Merge {
    sorted: Arc<Sorted>,
    range: usize,
    /// How many first bytes all keys of the range have in common.
    shared_bytes: usize,
    cursors: Vec<Cursor>,
    /// The winner, and then the loser of each match in a heap's layout. The cursors are its leaves.
    losers: Vec<Player>,
}

#[derive(Clone, Copy, Default)]
struct Player {
    /// The first bytes of the cursor's key that can differ. They settle most matches.
    head: u64,
    cursor: usize,
}

impl Merge {
    #[inline]
    pub fn peek(&self) -> Option<Record<'_>> {
        let cursor = &self.cursors[self.losers.first()?.cursor];
        Record::first(&cursor.bytes[cursor.record.clone()])
    }

    #[inline]
    pub fn advance(&mut self) -> Result<()> {
        let number = self.losers[0].cursor;
        let cursor = &mut self.cursors[number];
        cursor.move_to(cursor.record.end);
        if cursor.is_spent() {
            cursor.load(&self.sorted, None, self.sorted.cuts.get(self.range))?;
        }
        // The processor cannot follow hundreds of runs by itself.
        let rest = &cursor.bytes[cursor.record.end..];
        short::prefetch(&rest[..rest.len().min(cursor.record.len())]);
        let (mut winner, mut game) = (self.player(number), (self.cursors.len() + number) / 2);
        while game > 0 {
            let other = self.losers[game];
            (winner, self.losers[game]) =
                select_unpredictable(self.beats(other, winner), (other, winner), (winner, other));
            game /= 2;
        }
        self.losers[0] = winner;
        Ok(())
    }

    #[inline(always)]
    fn player(&self, number: usize) -> Player {
        let cursor = &self.cursors[number];
        let head = match cursor.key().get(self.shared_bytes..) {
            Some(rest) if !cursor.is_spent() => (short::head(rest) >> u64::BITS) as u64,
            _ => u64::MAX,
        };
        Player { head, cursor: number }
    }

    /// Plays the matches under `game` for the first time, and returns their winner.
    fn play(&mut self, game: usize) -> Player {
        if let Some(leaf) = game.checked_sub(self.cursors.len()) {
            return self.player(leaf);
        }
        let (left, right) = (self.play(2 * game), self.play(2 * game + 1));
        let (winner, loser) = if self.beats(left, right) { (left, right) } else { (right, left) };
        self.losers[game] = loser;
        winner
    }

    #[inline(always)]
    fn beats(&self, one: Player, other: Player) -> bool {
        if one.head != other.head {
            return one.head < other.head;
        }
        let (mine, theirs) = (&self.cursors[one.cursor], &self.cursors[other.cursor]);
        if mine.is_spent() || theirs.is_spent() {
            return theirs.is_spent();
        }
        (mine.key(), one.cursor) < (theirs.key(), other.cursor)
    }
}
