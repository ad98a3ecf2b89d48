//! Decompresses Snappy blocks, which takes most of the time that reading Parquet and ORC does.
//!
//! A block is a series of short pieces, each either literal bytes or a copy of earlier output.
//! Which comes next cannot be predicted, so the main loop handles both without a branch.

use std::hint::select_unpredictable;
use std::ops::Range;
use std::ptr;

use super::cursor::Cursor;

/// The length of the longest copy. The main loop moves half or all of this, whatever it needs.
const STRIDE: usize = 64;
/// How far past the start of a piece the main loop may write.
const SLACK: usize = 2 * STRIDE;
/// No piece gives more bytes than this for each of its own.
const MOST_GAIN: usize = 22;

/// For each tag, from the low byte up: the piece's length, the bits of its offset that the tag holds,
/// and a mask for the bytes that hold the others. A rare kind of piece has no length here.
const TAGS: [u32; 256] = {
    let (mut tags, mut tag) = ([0; 256], 0);
    while tag < 256 {
        tags[tag as usize] = match tag & 3 {
            0 if tag >> 2 < 60 => (tag >> 2) + 1,
            1 => ((tag >> 2 & 7) + 4) | tag >> 5 << 8 | 0xFF << 16,
            2 => ((tag >> 2) + 1) | 0xFFFF << 16,
            _ => 0,
        };
        tag += 1;
    }
    tags
};

/// Appends the contents of `block` to `out`. Returns `None` if the block is damaged.
pub fn decompress(block: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut input = Cursor(block);
    let length = usize::try_from(input.varint().ok()?).ok();
    let length = length.filter(|length| length / MOST_GAIN <= block.len())?;
    out.reserve(length + SLACK);
    let (start, end) = (out.len(), out.len() + length);
    while !input.0.is_empty() && out.len() < end {
        let before = out.len();
        short_pairs(&mut input.0, out, start..end);
        // Text is not made of such pairs, and each try for one costs a missed prediction.
        let stretch = if out.len() - before < STRIDE { 32 * STRIDE } else { 1 };
        let (before, stop) = (out.len(), end.min(out.len() + stretch));
        common_pieces(&mut input.0, out, start..stop);
        if out.len() == before && !input.0.is_empty() {
            any_piece(&mut input, out, start)?;
        }
    }
    (input.0.is_empty() && out.len() == end).then_some(())
}

/// The length and the offset of the piece with this tag and these next bytes.
#[inline(always)]
fn piece(tag: u8, next: u16) -> (usize, usize) {
    let entry = TAGS[usize::from(tag)];
    let offset = u32::from(next) & entry >> 16 | entry & 0xFF00;
    (usize::from(entry as u8), offset as usize)
}

/// Takes pieces while they are a few literal bytes and then a short copy, as those of a column of
/// numbers are. One load has both tags, so a pair takes hardly longer than one piece.
#[expect(unsafe_code, reason = "bounds checks and filling the room first would double the work")]
fn short_pairs(input: &mut &[u8], out: &mut Vec<u8>, room: Range<usize>) {
    assert!(room.start <= out.len() && room.end + SLACK <= out.capacity());
    let (last, source, target) = (input.len().saturating_sub(16), input.as_ptr(), out.as_mut_ptr());
    let (mut at, mut written) = (0, out.len());
    // SAFETY: as in `common_pieces`. A pair reads at most 10 bytes, and writes at most 22.
    unsafe {
        while at < last && written < room.end {
            let word = u64::from_le(source.add(at).cast::<u64>().read_unaligned());
            let is_literal = word & 3 == 0;
            let size = select_unpredictable(is_literal, (word as usize & 0xFF) / 4 + 2, 0);
            if size > 7 {
                break;
            }
            let (tag, literal) = ((word >> (8 * size)) as u8, size.saturating_sub(1));
            let next = u16::from_le(source.add(at + size + 1).cast::<u16>().read_unaligned());
            let (length, offset) = piece(tag, next);
            if !(1..=16.min(offset)).contains(&length) || offset > written + literal - room.start {
                break;
            }
            ptr::copy(source.add(at + 1), target.add(written), 8);
            written += literal;
            ptr::copy(target.add(written - offset), target.add(written), 16);
            written += length;
            at += size + 1 + usize::from(tag & 3);
        }
        out.set_len(written);
    }
    *input = &input[at..];
}

/// Takes pieces up to a rare or damaged one, until the input is short or the room is filled.
#[expect(unsafe_code, reason = "choosing between two pointers spares a branch for each piece")]
fn common_pieces(input: &mut &[u8], out: &mut Vec<u8>, room: Range<usize>) {
    assert!(room.start <= out.len() && room.end + SLACK <= out.capacity());
    let (source, target) = (input.as_ptr(), out.as_mut_ptr());
    let (last, mut at, mut written) = (input.len().saturating_sub(STRIDE + 2), 0, out.len());
    // SAFETY: while `at < last` there are `STRIDE + 2` more bytes of input, and while `written` is
    // in the room there is capacity for `SLACK` more of output. A copy starts inside the room, and
    // each of its bytes that counts has been written. `ptr::copy` may move unwritten bytes.
    unsafe {
        while at < last && written < room.end {
            let tag = *source.add(at);
            let next = u16::from_le(source.add(at + 1).cast::<u16>().read_unaligned());
            let ((length, offset), is_literal) = (piece(tag, next), tag & 3 == 0);
            let (to, distance) =
                (target.add(written), select_unpredictable(is_literal, STRIDE, offset));
            if length == 0 || offset > written - room.start {
                break;
            } else if distance >= length {
                let from = select_unpredictable(is_literal, source.add(at + 1), to.sub(offset));
                ptr::copy(from, to, STRIDE / 2);
                if length > STRIDE / 2 {
                    ptr::copy(from.add(STRIDE / 2), to.add(STRIDE / 2), STRIDE / 2);
                }
            } else if offset > 0 {
                // The piece repeats a pattern. Each copy doubles what there is to copy from.
                let mut done = 0;
                while done < length {
                    ptr::copy(to.sub(offset), to.add(done), STRIDE);
                    done = 2 * done + offset;
                }
            } else {
                break;
            }
            written += length;
            at += usize::from(select_unpredictable(is_literal, (tag >> 2) + 2, (tag & 3) + 1));
        }
        out.set_len(written);
    }
    *input = &input[at..];
}

fn any_piece(input: &mut Cursor, out: &mut Vec<u8>, start: usize) -> Option<()> {
    let tag = usize::from(input.byte().ok()?);
    let mut number = |bytes| input.little_endian(bytes).ok().map(|number| number as usize);
    let (mut length, offset) = match (tag & 3, tag >> 2) {
        (0, size) => {
            let length = if size < 60 { size } else { number(size - 59)? } + 1;
            out.extend_from_slice(input.take(length).ok()?);
            return Some(());
        }
        (1, size) => ((size & 7) + 4, size >> 3 << 8 | number(1)?),
        (kind, size) => (size + 1, number(2 * (kind - 1))?),
    };
    let from = out.len().checked_sub(offset).filter(|from| offset > 0 && *from >= start)?;
    while length > 0 {
        let part = length.min(out.len() - from);
        out.extend_from_within(from..from + part);
        length -= part;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    /// Noise, patterns that repeat at every short distance, and columns of small numbers.
    fn contents() -> impl Strategy<Value = Vec<u8>> {
        let pattern =
            (vec(any::<u8>(), 1..70), 1..40_usize).prop_map(|(unit, times)| unit.repeat(times));
        let numbers = vec(0..3000_u64, 0..200)
            .prop_map(|numbers| numbers.into_iter().flat_map(u64::to_le_bytes).collect());
        vec(prop_oneof![vec(0..4_u8, 0..300), pattern, numbers], 0..8)
            .prop_map(|parts| parts.concat())
    }

    proptest! {
        #[test]
        fn whole_and_damaged_blocks_give_what_the_snap_crate_gives(
            contents in contents(),
            changes in vec(any::<(prop::sample::Index, u8)>(), 0..3),
        ) {
            let mut block = snap::raw::Encoder::new().compress_vec(&contents)?;
            for (place, byte) in changes {
                // A changed length would have the crate allocate gigabytes.
                if let Some(body @ [_, ..]) = block.get_mut(3..) {
                    *place.get_mut(body) = byte;
                }
            }
            let mut out = b"before".to_vec();
            let ours = super::decompress(&block, &mut out).map(|()| out.split_off(6));
            prop_assert_eq!(ours, snap::raw::Decoder::new().decompress_vec(&block).ok());
        }
    }
}
