//! Numbers the distinct values of a column chunk, in the order in which they come.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

/// Keys have 16 bits, and one is the mark of a free slot.
const MOST_ENTRIES: usize = u16::MAX as usize;
const FREE: u16 = u16::MAX;
const MOST_BYTES: usize = 1 << 20;
/// With so many slots for each entry, the first one tried is nearly always the right one. A second
/// try costs a missed prediction, which is more than all the rest.
const SLOTS_PER_ENTRY: usize = 16;

/// A value as it is looked up.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    /// All of a number or a short string. Of a long string, its length and first bytes.
    pub word: u128,
    /// All of a long string.
    pub long: &'a [u8],
}

pub struct Dictionary {
    /// The values in the plain encoding.
    pub plain: Vec<u8>,
    /// Each value's word, and where it ends in `plain`.
    words: Vec<u128>,
    ends: Vec<u32>,
    hashes: Vec<u32>,
    slots: Vec<u16>,
    hasher: RandomState,
}

impl Dictionary {
    pub fn new() -> Self {
        Self {
            plain: Vec::new(),
            words: Vec::new(),
            ends: Vec::new(),
            hashes: Vec::new(),
            slots: vec![FREE; 256],
            hasher: RandomState::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.words.len()
    }

    pub fn memory(&self) -> usize {
        self.plain.capacity() + 24 * self.words.capacity() + 2 * self.slots.len()
    }

    /// Whether `count` more values may be added.
    pub fn has_room(&self, count: usize) -> bool {
        self.len() + count <= MOST_ENTRIES && self.plain.len() < MOST_BYTES
    }

    /// The key of `value`. If it is new, `write` appends its plain encoding.
    #[inline(always)]
    pub fn key(&mut self, value: Value, write: impl FnOnce(&mut Vec<u8>)) -> u16 {
        let hash = match value.long {
            [] => self.hasher.hash_one(value.word),
            long => self.hasher.hash_one(long),
        } as u32;
        let mask = self.slots.len() - 1;
        let mut slot = hash as usize & mask;
        loop {
            let key = usize::from(self.slots[slot]);
            match self.words.get(key) {
                None => break,
                Some(word)
                    if *word == value.word
                        && (value.long.is_empty()
                            || self.plain[..self.ends[key] as usize].ends_with(value.long)) =>
                {
                    return key as u16;
                }
                Some(_) => slot = (slot + 1) & mask,
            }
        }
        write(&mut self.plain);
        self.add(value.word, hash, slot)
    }

    #[inline(never)]
    fn add(&mut self, word: u128, hash: u32, slot: usize) -> u16 {
        let key = self.len() as u16;
        self.slots[slot] = key;
        self.words.push(word);
        self.hashes.push(hash);
        self.ends.push(self.plain.len() as u32);
        // A large table misses the cache whatever is done, so it may as well be fuller.
        if self.slots.len() < (SLOTS_PER_ENTRY * self.len()).min(2 * MOST_ENTRIES) {
            self.slots = vec![FREE; 2 * self.slots.len()];
            let mask = self.slots.len() - 1;
            for (key, &hash) in self.hashes.iter().enumerate() {
                let mut tries = (hash as usize..).map(|slot| slot & mask);
                let free = tries.find(|&slot| self.slots[slot] == FREE).unwrap_or(0);
                self.slots[free] = key as u16;
            }
        }
        key
    }
}
