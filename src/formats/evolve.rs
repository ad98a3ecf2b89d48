//! Values as a file typed them, in the types that the table has now.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StructArray, new_null_array};
use arrow::compute;
use arrow::datatypes::{Date32Type, Decimal128Type};
use chrono_tz::Tz;

use super::ReadRequest;
use crate::error;
use crate::error::Result;
use crate::types::calendar::{Civil, day_of, midnight};
use crate::types::{self, Column, Type, is_castable, nested, storage_fields};

/// How one file's values are read.
#[derive(Clone, Copy, Debug)]
pub struct Evolution {
    /// The zone in which the file's instants are wall-clock times.
    pub zone: Tz,
    /// Whether days before 1582 are counted in the Julian calendar, as `java.sql.Date` does.
    pub is_julian: bool,
    /// Whether a float widens by its digits, as in ORC, so that 0.1 stays 0.1.
    pub floats_by_digits: bool,
}

/// Where a table's column is among a file's: by name in any case, the exact one first.
pub fn find_column<'a>(
    mut names: impl Iterator<Item = &'a str> + Clone,
    name: &str,
) -> Option<usize> {
    let exact = names.clone().position(|other| other == name);
    exact.or_else(|| names.position(|other| other.to_lowercase() == name.to_lowercase()))
}

impl Evolution {
    /// A batch of the request's columns. `read` gives the one at a place in the projection as the
    /// file has it, or nothing if the file lacks it.
    pub fn batch(
        &self,
        request: &ReadRequest,
        rows: usize,
        mut read: impl FnMut(usize) -> Result<Option<(ArrayRef, Type)>>,
    ) -> Result<RecordBatch> {
        let columns = request.projected_columns();
        let arrays = columns.iter().enumerate().map(|(place, column)| match read(place)? {
            Some(stored) => self.column(stored, column),
            None => Ok(new_null_array(&column.ty.storage(), rows)),
        });
        request.batch(arrays.collect::<Result<_>>()?, rows)
    }

    /// The values of a table's column, from those of a file and their type there.
    pub fn column(&self, (array, from): (ArrayRef, Type), to: &Column) -> Result<ArrayRef> {
        let values = self.apply(&array, &from, &to.ty);
        values.map_err(|error| error.within(format_args!("column {}", to.name)))
    }

    pub fn apply(&self, array: &ArrayRef, from: &Type, to: &Type) -> Result<ArrayRef> {
        match (from, to) {
            _ if from == to && !self.is_julian => Ok(array.clone()),
            (Type::Void, _) | (_, Type::Void) => Ok(new_null_array(&to.storage(), array.len())),
            (Type::Array(from), Type::Array(to)) => self.list(array, from, to),
            (Type::Map(from_key, from), Type::Map(key, value)) => {
                self.list(array, &Type::map_entry(from_key, from), &Type::map_entry(key, value))
            }
            (Type::Map(key, value), Type::Array(entry)) => {
                self.list(array, &Type::map_entry(key, value), entry)
            }
            (Type::Array(entry), Type::Map(..)) => self.pairs(array, entry, to),
            (Type::Struct(from), Type::Struct(to)) => self.fields(array, from, to),
            (Type::Struct(from), Type::Union(to)) => {
                self.fields(array, from, &Type::union_fields(to))
            }
            (Type::Union(from), Type::Union(_)) => {
                self.apply(array, &Type::Struct(Type::union_fields(from)), to)
            }
            // Parquet's old lists do not say whether a group of one field is a struct or its field.
            (Type::Struct(fields), _) if fields.len() == 1 => {
                let field =
                    compute::nullif(array.as_struct().column(0), &compute::is_null(array)?)?;
                self.apply(&field, &fields[0].ty, to)
            }
            (_, Type::Struct(fields)) if fields.len() == 1 => {
                let field = self.apply(array, from, &fields[0].ty)?;
                Ok(Arc::new(StructArray::try_new(storage_fields(fields), vec![field], None)?))
            }
            _ => self.scalar(array, from, to),
        }
    }

    fn scalar(&self, array: &ArrayRef, from: &Type, to: &Type) -> Result<ArrayRef> {
        let cast =
            |array: &ArrayRef, from: &Type, to: &Type| types::cast(array, from, to, self.zone);
        match (from, to) {
            _ if to.is_interval() && from.storage() == to.storage() => Ok(array.clone()),
            _ if !is_castable(from, to) => {
                Err(error!(DatatypeMismatch, "the file has {from} where the table has {to}")
                    .hint("Change the column's type with ALTER TABLE."))
            }
            (Type::Date, _) if self.is_julian => {
                let days = array
                    .as_primitive::<Date32Type>()
                    .unary::<_, Date32Type>(|days| from_julian(days.into()) as i32);
                cast(&(Arc::new(days) as ArrayRef), from, to)
            }
            (Type::Timestamp | Type::TimestampLocalTz, _) if self.is_julian => {
                let shift = |nanos| nanos + midnight(from_julian(day_of(nanos)) - day_of(nanos));
                let nanos =
                    array.as_primitive::<Decimal128Type>().unary::<_, Decimal128Type>(shift);
                cast(&(Arc::new(nanos.with_data_type(from.storage())) as ArrayRef), from, to)
            }
            (Type::Float, Type::Double) if self.floats_by_digits => {
                cast(&cast(array, from, &Type::String)?, &Type::String, to)
            }
            // Unlike CAST, which keeps the low bits, a number that no longer fits becomes NULL.
            _ if to.is_integer() && from.is_numeric() && !matches!(from, Type::Decimal(..)) => {
                Ok(compute::cast(array, &to.storage())?)
            }
            _ => cast(array, from, to),
        }
    }

    fn list(&self, array: &ArrayRef, from: &Type, to: &Type) -> Result<ArrayRef> {
        let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
        Ok(Arc::new(ListArray::try_new(
            to.item_field(),
            offsets,
            self.apply(&values, from, to)?,
            nulls,
        )?))
    }

    /// A map from a list of structs, whose first two fields are the key and the value.
    fn pairs(&self, array: &ArrayRef, entry: &Type, to: &Type) -> Result<ArrayRef> {
        let (Type::Struct(fields), Type::Map(key, value)) = (entry, to) else {
            return self.scalar(array, &Type::array(entry.clone()), to);
        };
        let [key_field, value_field, ..] = fields.as_slice() else {
            return self.scalar(array, &Type::array(entry.clone()), to);
        };
        let entries = nested::used_entries(array);
        let side = |at, from: &Column, to| self.apply(entries.as_struct().column(at), &from.ty, to);
        let sides = [side(0, key_field, key)?, side(1, value_field, value)?];
        nested::map(to, array.as_list::<i32>().offsets().lengths(), sides, array.nulls().cloned())
    }

    /// Fields match by name, or by position if no name does.
    fn fields(&self, array: &ArrayRef, from: &[Column], to: &[Column]) -> Result<ArrayRef> {
        let names = from.iter().map(|field| field.name.as_str());
        let mut places: Vec<_> =
            to.iter().map(|field| find_column(names.clone(), &field.name)).collect();
        if places.iter().all(Option::is_none) && from.len() == to.len() {
            places = (0..to.len()).map(Some).collect();
        }
        let columns = to.iter().zip(places).map(|(to, place)| match place {
            Some(place) => self.apply(array.as_struct().column(place), &from[place].ty, &to.ty),
            None => Ok(new_null_array(&to.ty.storage(), array.len())),
        });
        let (columns, nulls) = (columns.collect::<Result<_>>()?, array.nulls().cloned());
        Ok(Arc::new(StructArray::try_new_with_length(
            storage_fields(to),
            columns,
            nulls,
            array.len(),
        )?))
    }
}

/// The Gregorian day that is written like this day of the Julian calendar, if that was in force.
fn from_julian(days: i64) -> i64 {
    const OCTOBER_15_1582: i64 = -141_427;
    /// From Julian 0000-03-01 to 1970-01-01.
    const EPOCH_SHIFT: i64 = 719_470;
    if days >= OCTOBER_15_1582 {
        return days;
    }
    let year = (4 * (days + EPOCH_SHIFT) + 3).div_euclid(1461);
    let since_march = days + EPOCH_SHIFT - (1461 * year).div_euclid(4);
    Civil { year, month: 3, day: 1 + since_march }.days()
}
