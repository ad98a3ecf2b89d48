//! The decoders of arrays, maps, structs and unions. Each level has its own separator.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListArray, NullBufferBuilder, StructArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::row::{RowConverter, SortField};
use chrono_tz::Tz;

use super::Delimiters;
use super::decode::{Decoder, decoder, is_null};
use crate::bail;
use crate::error::Result;
use crate::types::{Column, Type, parse, storage_fields};

pub fn nested_decoder(
    ty: &Type,
    delimiters: &Arc<Delimiters>,
    level: usize,
    zone: Tz,
) -> Result<Box<dyn Decoder>> {
    let splitter = |level| {
        delimiters
            .at_level(level, ty)
            .map(|separator| Splitter { separator, delimiters: delimiters.clone() })
    };
    let record = |columns: Vec<Column>, level, shape| -> Result<Box<dyn Decoder>> {
        let fields = columns.iter().map(|column| decoder(&column.ty, delimiters, level + 1, zone));
        let fields = fields.collect::<Result<_>>()?;
        Ok(Box::new(Records {
            splitter: splitter(level)?,
            shape,
            columns,
            fields,
            nulls: NullBufferBuilder::new(0),
        }))
    };
    let list = |item: Type, items, is_map| -> Result<Box<dyn Decoder>> {
        let (lengths, nulls) = (Vec::new(), NullBufferBuilder::new(0));
        Ok(Box::new(Lists { splitter: splitter(level)?, item, items, is_map, lengths, nulls }))
    };
    match ty {
        Type::Array(element) => {
            list((**element).clone(), decoder(element, delimiters, level + 1, zone)?, false)
        }
        Type::Map(key, value) => {
            let sides =
                vec![Column::new("key", (**key).clone()), Column::new("value", (**value).clone())];
            list(Type::map_entry(key, value), record(sides, level + 1, Shape::Entry)?, true)
        }
        Type::Struct(fields) => record(fields.clone(), level, Shape::Struct),
        Type::Union(members) => record(Type::union_fields(members), level, Shape::Union),
        _ => bail!(FeatureNotSupported, "a text table cannot hold a {ty}"),
    }
}

struct Splitter {
    separator: u8,
    delimiters: Arc<Delimiters>,
}

impl Splitter {
    /// The text before the first separator that is not escaped, and the text after it.
    fn split<'a>(&self, text: &'a [u8]) -> (&'a [u8], Option<&'a [u8]>) {
        let mut at = 0;
        while let Some(&byte) = text.get(at) {
            if byte == self.separator {
                return (&text[..at], Some(&text[at + 1..]));
            }
            at += if Some(byte) == self.delimiters.escape { 2 } else { 1 };
        }
        (text, None)
    }

    fn parts<'a>(&self, mut rest: Option<&'a [u8]>) -> impl Iterator<Item = &'a [u8]> {
        std::iter::from_fn(move || {
            let part;
            (part, rest) = self.split(rest?);
            Some(part)
        })
    }

    fn value<'a>(&self, text: Option<&'a [u8]>) -> Option<&'a [u8]> {
        text.filter(|text| !is_null(text, &self.delimiters.null))
    }
}

/// Pushes a part of a nested value. An empty part is no more a fault than an empty field.
fn push_part(decoder: &mut dyn Decoder, text: Option<&[u8]>) -> bool {
    decoder.push(text) || text.is_some_and(<[u8]>::is_empty)
}

struct Lists {
    splitter: Splitter,
    item: Type,
    items: Box<dyn Decoder>,
    is_map: bool,
    lengths: Vec<usize>,
    nulls: NullBufferBuilder,
}

impl Decoder for Lists {
    fn push(&mut self, text: Option<&[u8]>) -> bool {
        let (mut length, mut parsed) = (0, true);
        for part in self.splitter.parts(text.filter(|text| !text.is_empty())) {
            parsed &= push_part(&mut *self.items, self.splitter.value(Some(part)));
            length += 1;
        }
        self.lengths.push(length);
        self.nulls.append(text.is_some());
        parsed
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        let mut items = self.items.finish()?;
        if self.is_map {
            items = first_of_each_key(&items, &mut self.lengths)?;
        }
        let offsets = OffsetBuffer::from_lengths(self.lengths.drain(..));
        Ok(Arc::new(ListArray::try_new(
            self.item.item_field(),
            offsets,
            items,
            self.nulls.finish(),
        )?))
    }
}

/// Hive's `LazyMap` drops an entry whose key is NULL or has come before.
fn first_of_each_key(entries: &ArrayRef, lengths: &mut [usize]) -> Result<ArrayRef> {
    let keys = arrow::array::AsArray::as_struct(entries).column(0);
    let converter = RowConverter::new(vec![SortField::new(keys.data_type().clone())])?;
    let comparable = converter.convert_columns(std::slice::from_ref(keys))?;
    let (mut kept, mut start) = (Vec::new(), 0);
    let mut seen = HashSet::with_hasher(foldhash::fast::RandomState::default());
    for length in lengths {
        let (map, before) = (start..start + *length, kept.len());
        start = map.end;
        seen.clear();
        kept.extend(
            map.filter(|&at| keys.is_valid(at) && seen.insert(comparable.row(at)))
                .map(|at| at as u32),
        );
        *length = kept.len() - before;
    }
    if kept.len() == entries.len() {
        return Ok(entries.clone());
    }
    Ok(take(entries, &UInt32Array::from(kept), None)?)
}

enum Shape {
    /// Missing fields are NULL, and extra ones are dropped.
    Struct,
    /// A key, and all the rest as its value.
    Entry,
    /// A tag, and all the rest as the member that it names.
    Union,
}

struct Records {
    splitter: Splitter,
    shape: Shape,
    columns: Vec<Column>,
    fields: Vec<Box<dyn Decoder>>,
    nulls: NullBufferBuilder,
}

impl Decoder for Records {
    fn push(&mut self, text: Option<&[u8]>) -> bool {
        let (first, rest) = text.map(|text| self.splitter.split(text)).unzip();
        let rest = rest.flatten();
        let member = match self.shape {
            Shape::Struct => None,
            Shape::Entry => Some(1),
            Shape::Union => first
                .and_then(parse::integer)
                .and_then(|tag| usize::try_from(tag).ok())
                .map(|tag| tag + 1),
        };
        let is_whole = matches!(self.shape, Shape::Struct)
            || member.is_some_and(|member| member < self.fields.len());
        let mut parsed = is_whole || text.is_none();
        let mut parts = self.splitter.parts(rest);
        for (position, field) in self.fields.iter_mut().enumerate() {
            let part = match self.shape {
                _ if position == 0 => first,
                Shape::Struct => parts.next(),
                Shape::Entry | Shape::Union => rest.filter(|_| member == Some(position)),
            };
            parsed &= push_part(&mut **field, self.splitter.value(part));
        }
        self.nulls.append(text.is_some() && is_whole);
        parsed
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        let fields = self.fields.iter_mut().map(|field| field.finish()).collect::<Result<_>>()?;
        let rows = self.nulls.len();
        Ok(Arc::new(StructArray::try_new_with_length(
            storage_fields(&self.columns),
            fields,
            self.nulls.finish(),
            rows,
        )?))
    }
}
