//! One row as a run of bytes: four lengths, then its key, order, tie and payload.

use std::hash::{BuildHasher, Hasher};

use foldhash::quality::FixedState;

use crate::exec::keys::{read_length, write_length};

#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// All of it, lengths included.
    pub bytes: &'a [u8],
    /// Where the key, the order, the tie and the payload start.
    starts: [u32; 4],
}

impl<'a> Record<'a> {
    /// The most that the lengths can take.
    pub const MAX_HEADER: usize = 20;

    /// `sections` is the key, the order and the tie, end to end.
    #[inline(always)]
    pub fn write(sections: &[u8], key: usize, order: usize, payload: &[u8], out: &mut Vec<u8>) {
        let lengths = [key, order, sections.len() - key - order, payload.len()];
        if (sections.len() | payload.len()) < 0x80 {
            out.extend_from_slice(&lengths.map(|length| length as u8));
        } else {
            lengths.into_iter().for_each(|length| write_length(length, out));
        }
        out.extend_from_slice(sections);
        if !payload.is_empty() {
            out.extend_from_slice(payload);
        }
    }

    /// The records of `chunk`.
    #[inline(always)]
    pub fn all(mut chunk: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let first = chunk.first_chunk::<4>()?;
            let (mut at, mut lengths) = (4, first.map(usize::from));
            if u32::from_ne_bytes(*first) & 0x8080_8080 != 0 {
                at = 0;
                lengths = [(); 4].map(|()| read_length(chunk, &mut at));
            }
            let starts = lengths.map(|length| {
                at += length;
                (at - length) as u32
            });
            let bytes;
            (bytes, chunk) = chunk.split_at(at);
            Some(Self { bytes, starts })
        })
    }

    #[inline(always)]
    fn between(&self, first: usize, last: usize) -> &'a [u8] {
        &self.bytes[self.starts[first] as usize..self.starts[last] as usize]
    }

    pub fn key(&self) -> &'a [u8] {
        self.between(0, 1)
    }

    pub fn order(&self) -> &'a [u8] {
        self.between(1, 2)
    }

    pub fn tie(&self) -> &'a [u8] {
        self.between(2, 3)
    }

    /// The order and the tie: of two records with one key, the lesser comes first.
    pub fn standing(&self) -> &'a [u8] {
        self.between(1, 3)
    }

    pub fn payload(&self) -> &'a [u8] {
        &self.bytes[self.starts[3] as usize..]
    }
}

#[inline(always)]
pub fn hash_key(key: &[u8]) -> u64 {
    let mut hasher = FixedState::default().build_hasher();
    hasher.write(key);
    hasher.finish()
}
