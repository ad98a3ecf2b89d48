//! Keeps the values of each group, in the order in which they arrive.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, make_array, new_empty_array};
use arrow::compute::{concat, take};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::Aggregate;
use super::groups::{Groups, udaf};
use crate::error::Result;
use crate::types::nested::{list, used_entries};
use crate::types::{Type, Typed, nan};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    /// The result is that value, where the others give an array.
    First,
    All,
    Distinct,
}

pub fn collect(name: &str, value: Typed, keep: Keep, keeps_nulls: bool) -> Aggregate {
    let (element, lists) = (value.ty.clone(), Type::array(value.ty.clone()));
    let ty = if keep == Keep::First { element.clone() } else { lists.clone() };
    let make =
        move || Box::new(Collection::new(element.clone(), keep, keeps_nulls)) as Box<dyn Groups>;
    Aggregate::new(
        udaf(name, ty.clone(), vec![lists.storage()], keep as usize, make),
        vec![value],
        ty,
    )
}

struct Collection {
    element: Type,
    keep: Keep,
    keeps_nulls: bool,
    chunks: Vec<ArrayRef>,
    chunk_bytes: usize,
    /// The group of each value in `chunks`.
    owners: Vec<u32>,
    /// How many values each group has.
    lengths: Vec<u32>,
    seen: Seen,
}

/// A set of pairs of a group and a value's bytes.
#[derive(Default)]
struct Seen {
    /// A hash, and where in `keys` the pair lies.
    table: HashTable<(u64, usize, usize)>,
    keys: Vec<u8>,
    hasher: foldhash::fast::RandomState,
}

impl Seen {
    /// Whether the pair is new.
    fn insert(&mut self, group: usize, value: &[u8]) -> bool {
        let start = self.keys.len();
        self.keys.extend_from_slice(&(group as u32).to_le_bytes());
        self.keys.extend_from_slice(value);
        let (keys, hash) = (&self.keys, self.hasher.hash_one(&self.keys[start..]));
        match self.table.entry(
            hash,
            |(_, from, to)| keys[*from..*to] == keys[start..],
            |entry| entry.0,
        ) {
            Entry::Vacant(entry) => drop(entry.insert((hash, start, keys.len()))),
            Entry::Occupied(_) => self.keys.truncate(start),
        }
        self.keys.len() > start
    }
}

/// Copies the strings out of buffers that are shared with rows that were not kept.
fn compact(array: ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Utf8View => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView => Arc::new(array.as_binary_view().gc()),
        DataType::List(_) | DataType::Struct(_) => {
            let data = array.to_data();
            let children = data
                .child_data()
                .iter()
                .map(|child| Ok(compact(make_array(child.clone()))?.to_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => array,
    })
}

impl Collection {
    fn new(element: Type, keep: Keep, keeps_nulls: bool) -> Self {
        let (chunks, owners, lengths, seen) = Default::default();
        Self { element, keep, keeps_nulls, chunks, chunk_bytes: 0, owners, lengths, seen }
    }

    /// Offers rows of `values`, each with its group.
    fn add(&mut self, values: &ArrayRef, rows: impl Iterator<Item = (usize, usize)>) -> Result<()> {
        let nulls = values.logical_nulls().filter(|_| !self.keeps_nulls);
        let keys = (self.keep == Keep::Distinct).then(|| -> Result<_> {
            let converter = RowConverter::new(vec![SortField::new(self.element.storage())])?;
            Ok(converter.convert_columns(&[nan::unified(values)?])?)
        });
        let keys = keys.transpose()?;
        let mut kept = Vec::new();
        for (row, group) in
            rows.filter(|(row, _)| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row)))
        {
            let is_wanted = match &keys {
                Some(keys) => self.seen.insert(group, keys.row(row).data()),
                None => self.keep == Keep::All || self.lengths[group] == 0,
            };
            if is_wanted {
                kept.push(row as u32);
                self.owners.push(group as u32);
                self.lengths[group] += 1;
            }
        }
        if !kept.is_empty() {
            let chunk = compact(take(values, &UInt32Array::from(kept), None)?)?;
            self.chunk_bytes += chunk.get_array_memory_size();
            self.chunks.push(chunk);
        }
        Ok(())
    }

    fn values(&self) -> Result<ArrayRef> {
        if self.chunks.is_empty() {
            return Ok(new_empty_array(&self.element.storage()));
        }
        Ok(concat(&self.chunks.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?)
    }

    fn lists(&self, count: usize) -> Result<ArrayRef> {
        let lengths = self.lengths[..count].iter().map(|length| *length as usize);
        let mut total = 0;
        let mut next: Vec<usize> =
            lengths.clone().map(|length| (total, total += length).0).collect();
        let mut order = vec![0; total];
        for (value, owner) in self.owners.iter().enumerate() {
            if let Some(place) = next.get_mut(*owner as usize) {
                order[*place] = value as u32;
                *place += 1;
            }
        }
        let values = take(&self.values()?, &UInt32Array::from(order), None)?;
        list(&Type::array(self.element.clone()), lengths, values, None)
    }
}

impl Groups for Collection {
    fn resize(&mut self, count: usize) {
        self.lengths.resize(count, 0);
    }

    fn update(&mut self, values: &[ArrayRef], groups: &[usize]) -> Result<()> {
        self.add(&values[0], groups.iter().copied().enumerate())
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize]) -> Result<()> {
        let lengths = states[0].as_list::<i32>().offsets().lengths();
        let owners =
            lengths.zip(groups).flat_map(|(length, group)| std::iter::repeat_n(*group, length));
        self.add(&used_entries(&states[0]), owners.enumerate())
    }

    fn state(&self, count: usize) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.lists(count)?])
    }

    fn result(&self, count: usize) -> Result<ArrayRef> {
        if self.keep != Keep::First {
            return self.lists(count);
        }
        let mut places = vec![None; self.lengths.len()];
        self.owners
            .iter()
            .zip(0_u32..)
            .for_each(|(owner, value)| places[*owner as usize] = Some(value));
        places.truncate(count);
        Ok(take(&self.values()?, &UInt32Array::from(places), None)?)
    }

    fn forget(&mut self, count: usize) -> Result<()> {
        let old =
            std::mem::replace(self, Self::new(self.element.clone(), self.keep, self.keeps_nulls));
        self.resize(old.lengths.len() - count);
        let renumber =
            |(row, owner): (usize, &u32)| Some((row, (*owner as usize).checked_sub(count)?));
        self.add(&old.values()?, old.owners.iter().enumerate().filter_map(renumber))
    }

    fn size(&self) -> usize {
        let numbers = (self.owners.capacity() + self.lengths.capacity()) * size_of::<u32>();
        self.chunk_bytes + numbers + self.seen.table.allocation_size() + self.seen.keys.capacity()
    }
}
