//! Encodes bytes, booleans and integers in ORC's runs (version 2 for integers).

use arrow::buffer::BooleanBuffer;

use super::run_decode::{WIDTHS, width_code};
use crate::formats::cursor::{write_varint, zigzag};

const MAX_RUN: usize = 512;
/// A shorter progression saves less than the two headers that it costs.
const MIN_PROGRESSION: usize = 8;

pub fn bytes(mut values: &[u8], out: &mut Vec<u8>) {
    while let Some(&first) = values.first() {
        let mut length = values.iter().take(130).take_while(|value| **value == first).count();
        if length >= 3 {
            out.extend([length as u8 - 3, first]);
        } else {
            let repeat = values
                .windows(3)
                .take(128)
                .position(|three| three[0] == three[1] && three[1] == three[2]);
            length = repeat.unwrap_or(values.len().min(128));
            out.push((length as u8).wrapping_neg());
            out.extend_from_slice(&values[..length]);
        }
        values = &values[length..];
    }
}

pub fn bits(values: &BooleanBuffer, out: &mut Vec<u8>) {
    let packed: Vec<u8> = values
        .sliced()
        .iter()
        .take(values.len().div_ceil(8))
        .map(|byte| byte.reverse_bits())
        .collect();
    bytes(&packed, out);
}

pub fn integers(mut values: &[i64], is_signed: bool, out: &mut Vec<u8>) {
    let store = |value: i64| if is_signed { zigzag(value) } else { value.cast_unsigned() };
    while !values.is_empty() {
        let window = &values[..values.len().min(MAX_RUN)];
        let (start, step, length) = find_progression(window).unwrap_or((window.len(), 0, 0));
        if start > 0 {
            literals(&window[..start], store, out);
        }
        if length > 0 {
            header(3, 0, length, out);
            write_varint(store(window[start]), out);
            write_varint(zigzag(step), out);
        }
        values = &values[start + length..];
    }
}

/// The start, step and length of the first long stretch of equal steps. Any such stretch covers
/// one of the groups that are tried.
fn find_progression(values: &[i64]) -> Option<(usize, i64, usize)> {
    let (groups, _) = values.as_chunks::<MIN_PROGRESSION>();
    groups.iter().enumerate().find_map(|(number, group)| {
        let step = group[1].checked_sub(group[0])?;
        let is_step = |pair: &&[i64]| pair[1].checked_sub(pair[0]) == Some(step);
        let at = group.windows(2).all(|pair| is_step(&pair)).then_some(number * MIN_PROGRESSION)?;
        let start = at - values[..=at].windows(2).rev().take_while(is_step).count();
        Some((start, step, 1 + values[start..].windows(2).take_while(is_step).count()))
    })
}

fn header(kind: u8, code: u8, length: usize, out: &mut Vec<u8>) {
    out.extend([kind << 6 | code << 1 | ((length - 1) >> 8) as u8, (length - 1) as u8]);
}

/// Widths are whole bytes or divide one, so that the compressor still sees repeated values.
fn aligned_code(all_bits: u64) -> u8 {
    let bits = u64::BITS - all_bits.leading_zeros();
    width_code(if bits <= 8 { bits.next_power_of_two() } else { bits.next_multiple_of(8) })
}

/// Packs the values themselves, or their differences if they ascend in smaller steps.
fn literals(values: &[i64], store: impl Fn(i64) -> u64 + Copy, out: &mut Vec<u8>) {
    let stored = values.iter().map(|value| store(*value));
    let code = aligned_code(stored.clone().fold(0, |all, value| all | value));
    if values.len() > MIN_PROGRESSION && values.is_sorted() {
        let deltas = values.windows(2).map(|pair| pair[1].abs_diff(pair[0]));
        // The code for one bit means "no deltas" here.
        let narrow = aligned_code(deltas.clone().fold(2, |all, delta| all | delta));
        if narrow < code {
            header(3, narrow, values.len(), out);
            write_varint(store(values[0]), out);
            write_varint(zigzag(values[1] - values[0]), out);
            return pack(deltas.skip(1), values.len() - 2, narrow, out);
        }
    }
    header(1, code, values.len(), out);
    pack(stored, values.len(), code, out);
}

fn pack(values: impl Iterator<Item = u64>, count: usize, code: u8, out: &mut Vec<u8>) {
    let (width, start) = (usize::from(WIDTHS[usize::from(code)]), out.len());
    let end = start + (count * width).div_ceil(8);
    out.resize(end + 8, 0);
    let packed = &mut out[start..];
    for (bit, value) in (0..).step_by(width).zip(values) {
        if width < 8 {
            packed[bit / 8] |= (value as u8) << (8 - width - bit % 8);
        } else {
            packed[bit / 8..][..8].copy_from_slice(&(value << (64 - width)).to_be_bytes());
        }
    }
    out.truncate(end);
}
