//! Builds an array of any type a value at a time, for the formats that store whole rows.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Decimal128Array, Float64Array, Int64Array, ListArray, NullArray, NullBufferBuilder,
    StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use chrono_tz::Tz;

use super::cursor::length;
use crate::error::Result;
use crate::types::{self, Type, ViewBuilder};

/// Each value is appended by the one method that suits the type.
pub struct Builder {
    ty: Type,
    nulls: NullBufferBuilder,
    /// Booleans, integers, dates and months; for a list, the length of each.
    integers: Vec<i64>,
    doubles: Vec<f64>,
    wide: Vec<i128>,
    bytes: ViewBuilder,
    children: Vec<Builder>,
}

impl Builder {
    pub fn new(ty: &Type) -> Self {
        let children = match ty {
            Type::Array(element) => vec![Self::new(element)],
            Type::Map(key, value) => vec![Self::new(&Type::map_entry(key, value))],
            Type::Struct(fields) => fields.iter().map(|field| Self::new(&field.ty)).collect(),
            Type::Union(members) => {
                [&Type::TinyInt].into_iter().chain(members).map(Self::new).collect()
            }
            _ => Vec::new(),
        };
        let (integers, doubles, wide) = Default::default();
        let (nulls, bytes) = (NullBufferBuilder::new(0), ViewBuilder::new(0));
        Self { ty: ty.clone(), nulls, integers, doubles, wide, bytes, children }
    }

    pub fn ty(&self) -> &Type {
        &self.ty
    }

    pub fn len(&self) -> usize {
        self.nulls.len()
    }

    pub fn null(&mut self) {
        self.nulls.append_null();
        match self.ty {
            Type::Float | Type::Double => self.doubles.push(0.0),
            Type::Decimal(..)
            | Type::Timestamp
            | Type::TimestampLocalTz
            | Type::IntervalDayTime => self.wide.push(0),
            Type::String | Type::Varchar(_) | Type::Char(_) | Type::Binary => {
                self.bytes.push_option(None::<&[u8]>)
            }
            Type::Struct(_) | Type::Union(_) => self.children.iter_mut().for_each(Self::null),
            _ => self.integers.push(0),
        }
    }

    #[inline]
    pub fn integer(&mut self, value: i64) {
        self.nulls.append_non_null();
        self.integers.push(value);
    }

    #[inline]
    pub fn double(&mut self, value: f64) {
        self.nulls.append_non_null();
        self.doubles.push(value);
    }

    /// A decimal, a timestamp or a day-time interval, or NULL for one that does not fit.
    #[inline]
    pub fn wide(&mut self, value: Option<i128>) {
        self.nulls.append(value.is_some());
        self.wide.push(value.unwrap_or(0));
    }

    #[inline]
    pub fn bytes(&mut self, value: &[u8]) {
        self.nulls.append_non_null();
        self.bytes.push(value);
    }

    /// An array or map of the elements or entries that `fill` appends.
    pub fn list(&mut self, fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let before = self.children[0].len();
        fill(&mut self.children[0])?;
        self.integer((length(self.children[0].len())? - before) as i64);
        Ok(())
    }

    /// A struct, a map's entry, or a union's tag and members. What `fill` leaves out is NULL.
    pub fn record(&mut self, fill: impl FnOnce(&mut [Self]) -> Result<()>) -> Result<()> {
        let before = self.len();
        fill(&mut self.children)?;
        self.children.iter_mut().filter(|child| child.len() == before).for_each(Self::null);
        self.nulls.append_non_null();
        Ok(())
    }

    /// A union whose member numbered `tag` `fill` appends to.
    pub fn member(&mut self, tag: usize, fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.record(|children| {
            children[0].integer(tag as i64);
            fill(
                children
                    .get_mut(tag + 1)
                    .ok_or_else(|| super::damage::damaged("a union has an unknown tag"))?,
            )
        })
    }

    /// Takes the values so far.
    pub fn finish(&mut self) -> Result<ArrayRef> {
        let (rows, nulls, integers) =
            (self.len(), self.nulls.finish(), std::mem::take(&mut self.integers));
        let mut children: Vec<_> =
            self.children.iter_mut().map(Self::finish).collect::<Result<_>>()?;
        let capacity = self.bytes.count();
        let bytes = std::mem::replace(&mut self.bytes, ViewBuilder::new(capacity));
        Ok(match self.ty.storage() {
            DataType::Null => Arc::new(NullArray::new(rows)),
            DataType::BinaryView => Arc::new(bytes.into_binary()?),
            DataType::Utf8View => {
                let texts: ArrayRef = Arc::new(bytes.into_text()?);
                types::cast(&texts, &Type::String, &self.ty, Tz::UTC)?
            }
            storage @ DataType::Decimal128(..) => Arc::new(
                Decimal128Array::try_new(std::mem::take(&mut self.wide).into(), nulls)?
                    .with_data_type(storage),
            ),
            storage @ (DataType::Float32 | DataType::Float64) => cast(
                &Float64Array::try_new(std::mem::take(&mut self.doubles).into(), nulls)?,
                &storage,
            )?,
            DataType::List(item) => {
                let offsets =
                    OffsetBuffer::from_lengths(integers.into_iter().map(|length| length as usize));
                Arc::new(ListArray::try_new(item, offsets, children.remove(0), nulls)?)
            }
            DataType::Struct(fields) => {
                Arc::new(StructArray::try_new_with_length(fields, children, nulls, rows)?)
            }
            storage => cast(&Int64Array::try_new(integers.into(), nulls)?, &storage)?,
        })
    }
}
