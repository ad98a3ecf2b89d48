//! Picks the winners among the records of one bucket.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use serde::{Deserialize, Serialize};

use crate::exec::record::Record;
use crate::types::short;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ranking {
    RowNumber,
    Rank,
    DenseRank,
}

impl Ranking {
    /// The rank of a row that has `before` rows ahead of it in its group, the last with `rank`.
    #[inline(always)]
    pub fn next(self, rank: u64, before: usize, is_peer: impl Fn() -> bool) -> u64 {
        match self {
            Self::Rank | Self::DenseRank if is_peer() => rank,
            Self::RowNumber | Self::Rank => before as u64 + 1,
            Self::DenseRank => rank + 1,
        }
    }

    /// By the name of DataFusion's window function.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "row_number" => Some(Self::RowNumber),
            "rank" => Some(Self::Rank),
            "dense_rank" => Some(Self::DenseRank),
            _ => None,
        }
    }
}

pub struct Selection {
    ranking: Ranking,
    limit: u64,
    /// Each key's hash and group number. It is kept between buckets, so that it grows only once.
    groups: HashTable<(u32, u32)>,
}

impl Selection {
    pub fn new(ranking: Ranking, limit: u64) -> Self {
        Self { ranking, limit, groups: HashTable::new() }
    }

    /// Calls `keep` with each record of `chunks` whose rank in its key is within the limit.
    /// Only keys whose hash passes `takes_part` are looked at.
    pub fn run<'a>(
        &mut self,
        chunks: impl Iterator<Item = &'a [u8]>,
        takes_part: impl Fn(u64) -> bool,
        mut keep: impl FnMut(Record<'a>, u64),
    ) {
        let only_best = self.ranking == Ranking::RowNumber && self.limit == 1;
        let mut best: Vec<Record<'a>> = Vec::with_capacity(self.groups.len());
        let mut others: Vec<(u32, Record<'a>)> = Vec::new();
        // Spreads the stored 32 bits over the 64 that the table looks at.
        let widen = |hash: u32| u64::from(hash).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        self.groups.clear();
        for mut chunk in chunks {
            while let Some(record) = Record::first(chunk) {
                chunk = &chunk[record.bytes.len()..];
                let hash = record.hash();
                if !takes_part(hash) {
                    continue;
                }
                let hash = hash as u32;
                let is_same = |&(other, group): &(u32, u32)| {
                    other == hash && short::is_equal(best[group as usize].key(), record.key())
                };
                match self.groups.entry(widen(hash), is_same, |&(hash, _)| widen(hash)) {
                    Entry::Vacant(entry) => {
                        entry.insert((hash, best.len() as u32));
                        best.push(record);
                    }
                    Entry::Occupied(entry) if only_best => {
                        let best = &mut best[entry.get().1 as usize];
                        if short::compare(record.standing(), best.standing()).is_lt() {
                            *best = record;
                        }
                    }
                    Entry::Occupied(entry) => others.push((entry.get().1, record)),
                }
            }
        }
        if only_best {
            return best.into_iter().for_each(|record| keep(record, 1));
        }
        others.sort_unstable_by_key(|(group, _)| *group);
        let (mut others, mut members) = (others.into_iter().peekable(), Vec::new());
        for (group, first) in best.into_iter().enumerate() {
            members.clear();
            members.push(first);
            members.extend(
                std::iter::from_fn(|| others.next_if(|(of, _)| *of as usize == group))
                    .map(|other| other.1),
            );
            self.rank(&mut members, &mut keep);
        }
    }

    #[inline(always)]
    fn rank<'a>(&self, members: &mut Vec<Record<'a>>, keep: &mut impl FnMut(Record<'a>, u64)) {
        if self.ranking == Ranking::RowNumber && members.len() as u64 > self.limit {
            members.select_nth_unstable_by_key(self.limit as usize, Record::standing);
            members.truncate(self.limit as usize);
        }
        members.sort_unstable_by_key(Record::standing);
        let mut rank = 0;
        for (before, member) in members.iter().enumerate() {
            let is_peer = || before > 0 && members[before - 1].order() == member.order();
            rank = self.ranking.next(rank, before, is_peer);
            if rank > self.limit {
                return;
            }
            keep(*member, rank);
        }
    }
}
