//! Text cut at separators, as by Java's `String.split`.

use std::sync::Arc;

use arrow::array::ArrayRef;

use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::constant;
use crate::functions::kernel::Batch;
use crate::types::java_regex::{Groups, JavaRegex, resume};
use crate::types::{Type, Typed, ViewBuilder, nested, short};

/// Most separators are one plain character and need no regex.
enum Separator {
    Byte(u8),
    Regex(JavaRegex),
}

impl Separator {
    fn new(pattern: &str) -> Result<Self> {
        Ok(match plain_byte(pattern) {
            Some(byte) => Self::Byte(byte),
            None => Self::Regex(JavaRegex::new(pattern)?),
        })
    }

    /// Yields at most `limit` parts, empty ones included.
    #[inline]
    fn split<'a>(
        &self,
        text: &'a str,
        limit: usize,
        groups: &mut Groups,
        mut part: impl FnMut(&'a str),
    ) -> Result<()> {
        let mut copied = 0;
        match self {
            Self::Byte(byte) => {
                for at in memchr::memchr_iter(*byte, text.as_bytes()).take(limit - 1) {
                    part(&text[copied..at]);
                    copied = at + 1;
                }
            }
            Self::Regex(regex) => {
                let (mut next, mut count) = (Some(0), 1);
                while let Some(start) = next.filter(|_| count < limit)
                    && let Some(found) = regex.find(text, start, groups)?
                {
                    // An empty match at the start makes no empty first part.
                    if found.end > 0 {
                        part(&text[copied..found.start]);
                        count += 1;
                    }
                    (copied, next) = (found.end, resume(text, &found));
                }
            }
        }
        part(&text[copied..]);
        Ok(())
    }
}

/// The ASCII character that is all that `pattern` matches.
fn plain_byte(pattern: &str) -> Option<u8> {
    match *pattern.as_bytes() {
        [byte] if !b".$|()[{^?*+\\".contains(&byte) => Some(byte),
        [b'\\', byte] if !byte.is_ascii_alphanumeric() => Some(byte),
        _ => None,
    }
}

pub fn split(call: Call) -> Result<Typed> {
    let (call, ty) = (call.takes(&[Type::String, Type::String])?, Type::array(Type::String));
    if let Some(byte) = call.literal_text(1).and_then(plain_byte) {
        return call.kernel(ty, move |batch| split_together(batch, byte));
    }
    let separator = call.compile(1, Separator::new)?;
    call.kernel(ty, move |batch| {
        let mut groups = Groups::default();
        batch.text_lists(&mut |row, parts| {
            separator.with(row, |at| {
                at.split(row.text(0), usize::MAX, &mut groups, |part| parts.push(part)).map(Some)
            })
        })
    })
}

/// Joins the texts with the separator and cuts the whole, 64 bytes at a time. Parts are mostly too
/// short to repay a search for each.
fn split_together(batch: &Batch, separator: u8) -> Result<ArrayRef> {
    let (mut joined, mut row_ends) = (Vec::new(), Vec::with_capacity(batch.rows));
    for row in batch.iter() {
        if let Some(row) = row {
            joined.extend_from_slice(row.text(0).as_bytes());
            joined.push(separator);
        }
        row_ends.push(joined.len());
    }
    let size = joined.len();
    joined.resize((size + 1).next_multiple_of(64), !separator);

    // For each chunk, a bit for each separator in it, and the number of those before it.
    let mut chunks = Vec::with_capacity(joined.len() / 64);
    let (mut lengths, mut start) = (Vec::new(), 0);
    for (number, chunk) in joined.as_chunks::<64>().0.iter().enumerate() {
        let words = chunk.as_chunks().0.iter();
        let mut marks = words.rfold(0, |marks, word| marks << 8 | short::matches(*word, separator));
        chunks.push((marks, lengths.len()));
        lengths.extend((0..marks.count_ones()).map(|_| {
            let end = 64 * number + marks.trailing_zeros() as usize;
            marks &= marks - 1;
            (end - std::mem::replace(&mut start, end + 1)) as i64
        }));
    }

    let counts = row_ends.iter().scan(0, |before, end| {
        let (marks, earlier) = chunks[end / 64];
        let upto = earlier + (marks & ((1 << (end % 64)) - 1)).count_ones() as usize;
        Some(upto - std::mem::replace(before, upto))
    });
    let parts = ViewBuilder::packed(&joined[..size], &lengths, 1, None)?.into_text()?;
    nested::list(batch.ty, counts, Arc::new(parts), batch.nulls.clone())
}

pub fn str_to_map(call: Call) -> Result<Typed> {
    let call = call.or_default(1, constant::text(",")).or_default(2, constant::text(":"));
    let call = call.takes(&[Type::String, Type::String, Type::String])?;
    let (between_pairs, after_key) =
        (call.compile(1, Separator::new)?, call.compile(2, Separator::new)?);
    call.kernel(Type::map(Type::String, Type::String), move |batch| {
        let (mut keys, mut values) = (ViewBuilder::new(batch.rows), ViewBuilder::new(batch.rows));
        let (mut lengths, mut pairs, mut sides) = (Vec::new(), Vec::new(), Vec::new());
        let mut groups = Groups::default();
        for row in batch.iter() {
            pairs.clear();
            if let Some(row) = row {
                between_pairs.with(row, |at| {
                    at.split(row.text(0), usize::MAX, &mut groups, |pair| pairs.push(pair))
                })?;
                while !row.text(0).is_empty() && pairs.pop_if(|pair| pair.is_empty()).is_some() {}
                for pair in &pairs {
                    sides.clear();
                    after_key
                        .with(row, |at| at.split(pair, 2, &mut groups, |side| sides.push(side)))?;
                    keys.push_option(sides.first());
                    values.push_option(sides.get(1));
                }
            }
            lengths.push(pairs.len());
        }
        let (keys, values): (ArrayRef, ArrayRef) =
            (Arc::new(keys.into_text()?), Arc::new(values.into_text()?));
        nested::map(batch.ty, lengths.into_iter(), [keys, values], batch.nulls.clone())
    })
}
