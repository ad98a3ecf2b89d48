//! The rows of a system table, built a column at a time.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Decimal128Array, Int64Array, ListBuilder, StringViewArray,
    StringViewBuilder,
};
use chrono::{DateTime, Utc};

use crate::types::NANOS;

/// The columns whose values vary. Whole numbers are BIGINT, whatever the table declares.
#[derive(Clone, Default)]
pub struct Contents {
    pub rows: usize,
    columns: Vec<(&'static str, ArrayRef)>,
}

impl Contents {
    /// A table whose one row is its fixed values.
    pub(super) fn one_row() -> Self {
        Self { rows: 1, columns: Vec::new() }
    }

    pub(super) fn of<T>(items: &[T]) -> Builder<'_, T> {
        Builder { items, contents: Self { rows: items.len(), columns: Vec::new() } }
    }

    pub fn column(&self, name: &str) -> Option<&ArrayRef> {
        let is_meant = |names: &str| names.split(' ').any(|own| own == name);
        self.columns.iter().find(|(names, _)| is_meant(names)).map(|(_, array)| array)
    }
}

/// Makes a row of each item.
pub(super) struct Builder<'a, T> {
    items: &'a [T],
    contents: Contents,
}

impl<'a, T> Builder<'a, T> {
    /// `names` are the columns that have this value, with spaces between them.
    pub fn with<V: Cell>(self, names: &'static str, value: impl Fn(&'a T) -> V) -> Self {
        self.maybe(names, |item| Some(value(item)))
    }

    pub fn maybe<V: Cell>(
        mut self,
        names: &'static str,
        value: impl Fn(&'a T) -> Option<V>,
    ) -> Self {
        self.contents.columns.push((names, V::array(&mut self.items.iter().map(value))));
        self
    }

    pub fn finish(self) -> Contents {
        self.contents
    }
}

type Values<'a, V> = &'a mut dyn Iterator<Item = Option<V>>;

pub(super) trait Cell: Sized {
    fn array(values: Values<Self>) -> ArrayRef;
}

macro_rules! cells {
    ($($value:ty => $array:ty),*) => {$(
        impl Cell for $value {
            fn array(values: Values<Self>) -> ArrayRef {
                Arc::new(values.collect::<$array>())
            }
        }
    )*};
}

cells!(
    bool => BooleanArray,
    i64 => Int64Array,
    &str => StringViewArray,
    &String => StringViewArray,
    String => StringViewArray
);

impl Cell for Vec<String> {
    fn array(values: Values<Self>) -> ArrayRef {
        let mut lists = ListBuilder::new(StringViewBuilder::new());
        lists.extend(values.map(|texts| Some(texts?.into_iter().map(Some))));
        Arc::new(lists.finish())
    }
}

impl Cell for DateTime<Utc> {
    fn array(values: Values<Self>) -> ArrayRef {
        let nanos = values.map(|time| Some(i128::from(time?.timestamp_micros()) * 1000));
        Arc::new(nanos.collect::<Decimal128Array>().with_data_type(NANOS))
    }
}
