//! Finds every field of a block of lines, 64 bytes at a time.

use std::ops::Range;

use super::Delimiters;
use crate::types::short::matches;

/// Where the fields of a block lie.
#[derive(Default)]
pub struct FieldIndex {
    /// The start of each field, and after the last the end of the block. A field runs to one byte
    /// before the next one's start. Only a prefix is in use.
    starts: Vec<u32>,
    pub rows: Vec<Row>,
}

#[derive(Clone, Copy)]
pub struct Row {
    /// The row's first field, as an index into `starts`.
    first: u32,
    pub fields: u32,
}

impl FieldIndex {
    /// `block` is whole lines, each with its line end.
    pub fn build(&mut self, block: &[u8], delimiters: &Delimiters, columns: usize) {
        self.rows.clear();
        // The slack lets the search write a chunk's starts without counting them first.
        if self.starts.len() < block.len() + 66 {
            self.starts = vec![0; block.len() + 66];
        }
        match delimiters.escape.filter(|&escape| memchr::memchr(escape, block).is_some()) {
            Some(escape) => self.search_escaped(block, delimiters.field(), escape),
            None => self.search(block, delimiters.field()),
        }
        if delimiters.last_column_takes_rest {
            self.join_extra_fields(columns as u32);
        }
    }

    #[inline(always)]
    pub fn field(&self, row: Row, column: usize) -> Option<Range<usize>> {
        if column >= row.fields as usize {
            return None;
        }
        let bounds = &self.starts[row.first as usize + column..][..2];
        Some(bounds[0] as usize..bounds[1] as usize - 1)
    }

    /// The whole line, without its line end.
    #[inline]
    pub fn line(&self, row: Row) -> Range<usize> {
        self.starts[row.first as usize] as usize
            ..self.starts[(row.first + row.fields) as usize] as usize - 1
    }

    #[cfg(target_arch = "x86_64")]
    #[expect(
        unsafe_code,
        reason = "vector instructions, chosen at run time, in the hottest loop of a text scan"
    )]
    fn search(&mut self, block: &[u8], separator: u8) {
        use std::arch::is_x86_feature_detected as has;
        if has!("avx2") && has!("bmi1") && has!("popcnt") {
            // SAFETY: the processor has the features that the function is compiled for.
            unsafe { self.search_avx2(block, separator) }
        } else {
            self.search_with(block, |chunk| portable_masks(chunk, separator));
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn search(&mut self, block: &[u8], separator: u8) {
        self.search_with(block, |chunk| portable_masks(chunk, separator));
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,bmi1,popcnt")]
    #[expect(unsafe_code, reason = "an unaligned vector load")]
    fn search_avx2(&mut self, block: &[u8], separator: u8) {
        use std::arch::x86_64::{_mm256_cmpeq_epi8, _mm256_loadu_si256, _mm256_movemask_epi8};
        use std::arch::x86_64::{_mm256_or_si256, _mm256_set1_epi8};
        let [separator, lf, cr] =
            [separator, b'\n', b'\r'].map(|byte| _mm256_set1_epi8(byte.cast_signed()));
        self.search_with(block, |chunk| {
            let (mut separators, mut line_ends) = (0, 0);
            for half in [0, 32] {
                // SAFETY: 32 bytes from `half` lie inside the 64-byte chunk.
                let bytes = unsafe { _mm256_loadu_si256(chunk[half..].as_ptr().cast()) };
                let ends =
                    _mm256_or_si256(_mm256_cmpeq_epi8(bytes, lf), _mm256_cmpeq_epi8(bytes, cr));
                let between = _mm256_cmpeq_epi8(bytes, separator);
                line_ends |= u64::from(_mm256_movemask_epi8(ends).cast_unsigned()) << half;
                separators |= u64::from(_mm256_movemask_epi8(between).cast_unsigned()) << half;
            }
            (separators, line_ends)
        });
    }

    /// `masks` gives a bit for each field separator of a chunk, and one for each CR or LF.
    #[inline(always)]
    fn search_with(&mut self, block: &[u8], masks: impl Fn(&[u8; 64]) -> (u64, u64)) {
        let (chunks, rest) = block.as_chunks::<64>();
        let mut last = [0; 64];
        last[..rest.len()].copy_from_slice(rest);
        let starts = self.starts.as_mut_slice();
        let (mut used, mut first) = (1, 0);
        for number in 0..=chunks.len() {
            let (mut separators, mut line_ends) = masks(chunks.get(number).unwrap_or(&last));
            if number == chunks.len() {
                separators &= (1 << rest.len()) - 1;
            }
            let all = separators | line_ends;
            let (base, count) = (number as u32 * 64, all.count_ones() as usize);
            // Eight at a time, whether or not there are as many: a loop of exact length would
            // end in a mispredicted branch for every chunk.
            let (mut left, mut written) = (all, 0);
            loop {
                for start in &mut starts[used + written..][..8] {
                    *start = base + left.trailing_zeros() + 1;
                    left &= left.wrapping_sub(1);
                }
                written += 8;
                if written >= count {
                    break;
                }
            }
            while line_ends != 0 {
                let bit = line_ends.trailing_zeros();
                let next = used as u32 + (all & ((1 << bit) - 1)).count_ones();
                end_row(&mut self.rows, block, (base + bit) as usize, first, next);
                first = next;
                line_ends &= line_ends - 1;
            }
            used += count;
        }
    }

    /// An escape hides a separator, but never a line end.
    fn search_escaped(&mut self, block: &[u8], separator: u8, escape: u8) {
        let (mut used, mut first, mut hidden) = (1, 0, false);
        for (at, &byte) in block.iter().enumerate() {
            let ends_line = matches!(byte, b'\n' | b'\r');
            if ends_line {
                end_row(&mut self.rows, block, at, first, used);
                first = used;
            }
            if ends_line || (byte == separator && !hidden) {
                self.starts[used as usize] = at as u32 + 1;
                used += 1;
            }
            hidden = byte == escape && !hidden && byte != separator;
        }
    }

    fn join_extra_fields(&mut self, columns: u32) {
        for row in self.rows.iter_mut().filter(|row| row.fields > columns) {
            self.starts[(row.first + columns) as usize] =
                self.starts[(row.first + row.fields) as usize];
            row.fields = columns;
        }
    }
}

/// Ends the row of fields `first..next` at the line end `at`, unless that is the LF of a CRLF.
#[inline(always)]
fn end_row(rows: &mut Vec<Row>, block: &[u8], at: usize, first: u32, next: u32) {
    let fields = next - first;
    if fields > 1 || at == 0 || block[at - 1..=at] != *b"\r\n" {
        rows.push(Row { first, fields });
    }
}

/// The same masks from ordinary arithmetic, eight bytes at a time.
#[inline(always)]
fn portable_masks(chunk: &[u8; 64], separator: u8) -> (u64, u64) {
    let (mut separators, mut line_ends) = (0, 0);
    for (number, &word) in chunk.as_chunks::<8>().0.iter().enumerate() {
        separators |= matches(word, separator) << (number * 8);
        line_ends |= (matches(word, b'\n') | matches(word, b'\r')) << (number * 8);
    }
    (separators, line_ends)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn every_search_finds_the_same_fields(text in "[a,\r\né]{0,300}\n") {
            let block = text.as_bytes();
            let fields = |search: &dyn Fn(&mut FieldIndex)| {
                let mut index = FieldIndex { starts: vec![0; block.len() + 66], rows: Vec::new() };
                search(&mut index);
                let row = |&row: &Row| (0..).map_while(|column| index.field(row, column)).map(|at| &text[at]).collect();
                index.rows.iter().map(row).collect::<Vec<Vec<_>>>()
            };
            let plain = text.replace("\r\n", "\n").replace('\r', "\n");
            let expected: Vec<Vec<_>> = plain.lines().map(|line| line.split(',').collect()).collect();
            prop_assert_eq!(&fields(&|index| index.search(block, b',')), &expected);
            prop_assert_eq!(&fields(&|index| index.search_escaped(block, b',', b'\\')), &expected);
            prop_assert_eq!(&fields(&|index| index.search_with(block, |chunk| portable_masks(chunk, b','))), &expected);
        }
    }
}
