//! Arrays of lists, maps and structs, from their parts.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray, UInt32Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{SortOptions, take};
use arrow::datatypes::DataType;

use super::{Type, nan};
use crate::bail;
use crate::error::Result;

/// An array or map of type `ty` whose rows have `lengths` of the `entries` each.
pub fn list(
    ty: &Type,
    lengths: impl IntoIterator<Item = usize>,
    entries: ArrayRef,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let DataType::List(field) = ty.storage() else {
        bail!(Internal, "{ty} is not stored as a list")
    };
    if i32::try_from(entries.len()).is_err() {
        bail!(ProgramLimitExceeded, "a batch of arrays has more than {} elements", i32::MAX);
    }
    Ok(Arc::new(ListArray::try_new(field, OffsetBuffer::from_lengths(lengths), entries, nulls)?))
}

/// A struct or union of type `ty`.
pub fn record(
    ty: &Type,
    columns: Vec<ArrayRef>,
    rows: usize,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let DataType::Struct(fields) = ty.storage() else {
        bail!(Internal, "{ty} is not stored as a struct")
    };
    Ok(Arc::new(StructArray::try_new_with_length(fields, columns, nulls, rows)?))
}

/// Lists of the same lengths as `lists` and of type `ty`, over other entries.
pub fn with_entries(lists: &ListArray, ty: &Type, entries: ArrayRef) -> Result<ArrayRef> {
    let DataType::List(field) = ty.storage() else {
        bail!(Internal, "{ty} is not stored as a list")
    };
    Ok(Arc::new(ListArray::try_new(
        field,
        lists.offsets().clone(),
        entries,
        lists.nulls().cloned(),
    )?))
}

/// Maps of type `ty` from `lengths` of the pairs each. A repeated key keeps its first place and its
/// last value, as in Java's `LinkedHashMap`.
pub fn map(
    ty: &Type,
    lengths: impl Iterator<Item = usize>,
    [keys, values]: [ArrayRef; 2],
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let Type::Map(key, value) = ty else { bail!(Internal, "{ty} is not a map") };
    let compare = nan::comparator(&keys, &keys, SortOptions::default())?;
    let (mut kept, mut kept_lengths, mut next) = (Vec::<u32>::new(), Vec::new(), 0);
    for length in lengths {
        let first = kept.len();
        for pair in next..next + length {
            match kept[first..].iter_mut().find(|seen| compare(**seen as usize, pair).is_eq()) {
                Some(seen) => *seen = pair as u32,
                None => kept.push(pair as u32),
            }
        }
        next += length;
        kept_lengths.push(kept.len() - first);
    }
    let count = keys.len();
    let pairs = record(&Type::map_entry(key, value), vec![keys, values], count, None)?;
    list(ty, kept_lengths, take(&pairs, &UInt32Array::from(kept), None)?, nulls)
}

/// The entries that some row of an array of lists refers to.
pub fn used_entries(lists: &ArrayRef) -> ArrayRef {
    let lists = lists.as_list::<i32>();
    let (first, last) = (lists.offsets()[0] as usize, lists.offsets()[lists.len()] as usize);
    lists.values().slice(first, last - first)
}
