//! One row as a run of bytes, as the sort and the first-rows operator hold it.
//!
//! A record is four lengths and then four sections: the key that groups rows, their order in the
//! group, what settles ties, and the packed columns that are carried along.

use std::hash::{BuildHasher, Hasher};

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::Schema;
use foldhash::quality::FixedState;

use super::columns_at;
use super::keys::{KeyColumn, read_length, write_length};
use super::rows::RowCodec;
use crate::error::Result;

/// Which input columns go into each section.
#[derive(Debug)]
pub struct Layout {
    /// The key, the order and the tie. Without sort options, a column's bytes only tell equality.
    sections: [Vec<(usize, Option<SortOptions>)>; 3],
    carried: Vec<usize>,
    pub codec: RowCodec,
}

impl Layout {
    pub fn new(
        sections: [Vec<(usize, Option<SortOptions>)>; 3],
        carried: Vec<usize>,
        input: &Schema,
    ) -> Result<Self> {
        let codec = RowCodec::new(carried.iter().map(|&column| input.field(column).data_type()))?;
        Ok(Self { sections, carried, codec })
    }

    /// Appends a record for each row of `batch`.
    pub fn write(&self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let [key, order, tie] = self.sections.each_ref().map(|columns| -> Result<Vec<_>> {
            columns
                .iter()
                .map(|&(column, order)| KeyColumn::new(batch.column(column), order))
                .collect()
        });
        let (sections, packer) =
            ([key?, order?, tie?], self.codec.packer(&columns_at(batch, &self.carried))?);
        // The lengths come first and are known last. They mostly take as much room as the last row's.
        let (mut header, mut room) = (Vec::new(), 4);
        for row in 0..batch.num_rows() {
            let start = out.len();
            out.extend_from_slice(&[0; 32]);
            out.truncate(start + room);
            let (mut lengths, mut end) = ([0; 4], start + room);
            for (columns, length) in sections.iter().zip(&mut lengths) {
                columns.iter().for_each(|column| column.write(row, out));
                (*length, end) = (out.len() - end, out.len());
            }
            if !self.carried.is_empty() {
                packer.write(row, out);
            }
            lengths[3] = out.len() - end;
            if room == 4 && lengths.iter().fold(0, |all, length| all | length) < 0x80 {
                out[start..start + 4].copy_from_slice(&lengths.map(|length| length as u8));
                continue;
            }
            header.clear();
            lengths.into_iter().for_each(|length| write_length(length, &mut header));
            if header.len() == room {
                out[start..start + room].copy_from_slice(&header);
            } else {
                out.splice(start..start + room, header.iter().copied());
                room = header.len();
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// All of it, lengths included.
    pub bytes: &'a [u8],
    /// Where each section starts.
    starts: [u32; 4],
}

impl<'a> Record<'a> {
    /// The record that `bytes` start with.
    #[inline(always)]
    pub fn first(bytes: &'a [u8]) -> Option<Self> {
        let first = bytes.first_chunk::<4>()?;
        let (mut at, mut lengths) = (4, first.map(usize::from));
        if u32::from_ne_bytes(*first) & 0x8080_8080 != 0 {
            at = 0;
            lengths.iter_mut().for_each(|length| *length = read_length(bytes, &mut at));
        }
        let [key, order, tie, payload] = lengths;
        let starts = [at, at + key, at + key + order, at + key + order + tie];
        Some(Self {
            bytes: &bytes[..starts[3] + payload],
            starts: starts.map(|start| start as u32),
        })
    }

    #[inline(always)]
    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            Self::first(bytes).inspect(|record| bytes = &bytes[record.bytes.len()..])
        })
    }

    /// Where the sections from `first` up to `last` lie.
    #[inline(always)]
    pub fn span(&self, first: usize, last: usize) -> std::ops::Range<usize> {
        self.starts[first] as usize..self.starts[last] as usize
    }

    #[inline(always)]
    pub fn key(&self) -> &'a [u8] {
        &self.bytes[self.span(0, 1)]
    }

    #[inline(always)]
    pub fn order(&self) -> &'a [u8] {
        &self.bytes[self.span(1, 2)]
    }

    #[inline(always)]
    pub fn tie(&self) -> &'a [u8] {
        &self.bytes[self.span(2, 3)]
    }

    /// The order and the tie: of two records with one key, the lesser comes first.
    #[inline(always)]
    pub fn standing(&self) -> &'a [u8] {
        &self.bytes[self.span(1, 3)]
    }

    /// The key, the order and the tie: what a sort compares.
    #[inline(always)]
    pub fn sort_key(&self) -> &'a [u8] {
        &self.bytes[self.span(0, 3)]
    }

    #[inline(always)]
    pub fn payload(&self) -> &'a [u8] {
        &self.bytes[self.starts[3] as usize..]
    }

    #[inline(always)]
    pub fn hash(&self) -> u64 {
        let mut hasher = FixedState::default().build_hasher();
        hasher.write(self.key());
        hasher.finish()
    }
}
