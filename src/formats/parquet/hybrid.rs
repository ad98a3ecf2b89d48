//! Parquet's encoding of small numbers: runs of one value, and groups of eight packed into bits.
//! Dictionary keys use it, and so do the levels that mark NULLs.

use arrow::buffer::Buffer;

use crate::error::Result;
use crate::formats::cursor::{Cursor, write_varint};
use crate::formats::damage::damaged;

const GROUP: usize = 8;
/// A group of the widest numbers, and what the load of its last one reaches past it.
const GROUP_REACH: usize = 32 + 8;
/// Other writers keep the header of a packed run to one byte, and so readers are tuned to that.
const MOST_GROUPS: usize = 63;

pub struct Hybrid {
    bytes: Buffer,
    at: usize,
    width: usize,
    run: Run,
    /// The rest of a group that the last call took part of.
    surplus: Vec<u32>,
}

enum Run {
    Repeated { value: u32, count: usize },
    Packed { groups: usize },
}

impl Hybrid {
    pub fn new(bytes: Buffer, width: u8) -> Result<Self> {
        if width > 32 {
            return Err(damaged("its dictionary keys are too wide"));
        }
        let run = Run::Packed { groups: 0 };
        Ok(Self { bytes, at: 0, width: width.into(), run, surplus: Vec::new() })
    }

    /// Passes over the next `wanted` numbers if they are all in one run of `expected`.
    pub fn skip_run(&mut self, expected: u32, wanted: usize) -> Result<bool> {
        if !self.surplus.is_empty() {
            return Ok(false);
        }
        self.start_run()?;
        Ok(match &mut self.run {
            Run::Repeated { value, count } if *value == expected && *count >= wanted => {
                *count -= wanted;
                true
            }
            _ => false,
        })
    }

    pub fn take(&mut self, wanted: usize) -> Result<Vec<u32>> {
        let mut values = Vec::with_capacity(wanted + GROUP);
        values.append(&mut self.surplus);
        while values.len() < wanted {
            self.start_run()?;
            let missing = wanted - values.len();
            match &mut self.run {
                Run::Repeated { value, count } => {
                    values.resize(values.len() + missing.min(*count), *value);
                    *count = count.saturating_sub(missing);
                }
                Run::Packed { groups } => {
                    let taken = missing.div_ceil(GROUP).min(*groups);
                    // Some writers leave out the padding of the last group.
                    let rest = self.bytes.get(self.at..).unwrap_or_default();
                    if rest.len() * 8 < missing.min(taken * GROUP) * self.width {
                        return Err(damaged("a page is cut short"));
                    }
                    UNPACKERS[self.width](rest, taken, &mut values);
                    (*groups, self.at) = (*groups - taken, self.at + taken * self.width);
                }
            }
        }
        self.surplus.extend(values.drain(wanted..));
        Ok(values)
    }

    /// Reads the next header, if the current run is spent.
    #[inline]
    fn start_run(&mut self) -> Result<()> {
        if let Run::Repeated { count: 0, .. } | Run::Packed { groups: 0 } = self.run {
            let mut rest = Cursor(self.bytes.get(self.at..).unwrap_or_default());
            let header = rest.varint()? as usize;
            self.run = match header & 1 {
                1 => Run::Packed { groups: header >> 1 },
                _ => {
                    let value = rest.little_endian(self.width.div_ceil(8))? as u32;
                    Run::Repeated { value, count: header >> 1 }
                }
            };
            self.at = self.bytes.len() - rest.0.len();
        }
        Ok(())
    }
}

/// Appends the numbers of some groups. With a constant width, each is a load, a shift and a mask.
fn unpack<const WIDTH: usize>(bytes: &[u8], groups: usize, out: &mut Vec<u32>) {
    let numbers = |group: &[u8; GROUP_REACH]| -> [u32; GROUP] {
        std::array::from_fn(|number| {
            let bit = number * WIDTH;
            let word = group[bit / 8..].first_chunk().copied().map_or(0, u64::from_le_bytes);
            (word >> (bit % 8) & ((1 << WIDTH) - 1)) as u32
        })
    };
    out.extend((0..groups).flat_map(|group| {
        let rest = bytes.get(group * WIDTH..).unwrap_or_default();
        match rest.first_chunk() {
            Some(group) => numbers(group),
            None => numbers(&padded(rest)),
        }
    }));
}

#[cold]
fn padded(bytes: &[u8]) -> [u8; GROUP_REACH] {
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
}

macro_rules! for_widths {
    ($function:ident: $($width:literal)*) => { [$($function::<$width>),*] };
}

type Unpacker = fn(&[u8], usize, &mut Vec<u32>);
const UNPACKERS: [Unpacker; 33] = for_widths!(
    unpack: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32
);

/// Appends a run of `count` times `value`.
pub fn repeat(value: u16, count: usize, width: usize, out: &mut Vec<u8>) {
    write_varint((count as u64) << 1, out);
    out.extend_from_slice(&value.to_le_bytes()[..width.div_ceil(8)]);
}

/// Appends the header of `groups` packed groups.
pub fn start_groups(groups: usize, out: &mut Vec<u8>) {
    write_varint((groups as u64) << 1 | 1, out);
}

/// Appends `values`, which have `width` bits.
pub fn encode(mut values: &[u16], width: usize, out: &mut Vec<u8>) {
    // A shorter run would cost more in headers than it saves.
    let starts_run = |rest: &[u16]| {
        rest.first_chunk::<{ 2 * GROUP }>().is_some_and(|next| *next == [next[0]; _])
    };
    while let Some(&first) = values.first() {
        let taken = if starts_run(values) {
            let count = values.iter().take_while(|value| **value == first).count();
            repeat(first, count, width, out);
            count
        } else {
            let most = values.len().div_ceil(GROUP).min(MOST_GROUPS);
            let groups = (1..most).find(|group| starts_run(&values[group * GROUP..]));
            let taken = values.len().min(groups.unwrap_or(most) * GROUP);
            start_groups(taken.div_ceil(GROUP), out);
            PACKERS[width](&values[..taken], out);
            taken
        };
        values = &values[taken..];
    }
}

fn pack<const WIDTH: usize>(values: &[u16], out: &mut Vec<u8>) {
    let mut append = |group: &[u16]| {
        let bits = group.iter().rfold(0, |bits, value| bits << WIDTH | u128::from(*value));
        out.extend_from_slice(&bits.to_le_bytes()[..WIDTH]);
    };
    let (groups, rest) = values.as_chunks::<GROUP>();
    groups.iter().for_each(|group| append(group));
    if !rest.is_empty() {
        append(rest);
    }
}

type Packer = fn(&[u16], &mut Vec<u8>);
const PACKERS: [Packer; 17] = for_widths!(pack: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
