//! Hive's types, with their casts, printing and hashes. Arrow's types are only their storage.

pub mod calendar;
mod cast;
mod coerce;
pub mod date_pattern;
pub mod decimal;
mod hash;
pub mod java_regex;
pub mod json;
mod name;
pub mod nan;
pub mod nested;
pub mod ordered_bits;
pub mod parse;
pub mod portable;
mod postgres;
pub mod print;
mod printer;
pub mod raw_bytes;
pub mod short;
mod system;
pub mod views;

use std::fmt;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, lit};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::error::Result;
pub use cast::{cast, limit_length};
pub use coerce::{common_type, comparison_type, is_castable, is_implicit};
pub use hash::{HashVersion, hive_hash};
pub use printer::Printer;
pub use system::{Referent, SystemType};
pub use views::ViewBuilder;

/// Storage of timestamps and day-time intervals: nanoseconds in 128 bits, because no Arrow
/// timestamp spans years 1 to 9999 at that resolution.
pub const NANOS: DataType = DataType::Decimal128(38, 9);

/// A Hive type.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub enum Type {
    /// The type of a bare NULL.
    Void,
    Boolean,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Float,
    Double,
    /// Precision and scale.
    Decimal(u8, u8),
    String,
    Varchar(u32),
    /// Stored without trailing spaces, which comparisons ignore; printing pads it.
    Char(u32),
    Binary,
    Date,
    /// A wall-clock time, counted from 1970-01-01 00:00:00.
    Timestamp,
    /// An instant, counted from 1970-01-01 00:00:00 UTC and shown in the session's time zone.
    TimestampLocalTz,
    /// Stored as months.
    IntervalYearMonth,
    IntervalDayTime,
    Array(Box<Type>),
    /// Stored as a list of `key`, `value` structs, which Arrow can group, compare and hash.
    Map(Box<Type>, Box<Type>),
    Struct(Vec<Column>),
    /// Stored as a struct of `tag`, then `field0`, `field1` and so on.
    Union(Vec<Type>),
    /// Only in queries on the system catalogs, and never in a table.
    System(SystemType),
}

/// A name with a type: a table's column, a result's column or a struct's field.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub ty: Type,
}

/// An expression whose Arrow type is `ty.storage()`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash)]
pub struct Typed {
    pub expr: Expr,
    pub ty: Type,
}

impl Type {
    pub fn array(element: Self) -> Self {
        Self::Array(Box::new(element))
    }

    pub fn map(key: Self, value: Self) -> Self {
        Self::Map(Box::new(key), Box::new(value))
    }

    /// The Arrow type that holds this type's values. Every nested field is nullable.
    pub fn storage(&self) -> DataType {
        match self {
            Self::Void => DataType::Null,
            Self::System(system) => system.base().storage(),
            Self::Boolean => DataType::Boolean,
            Self::TinyInt => DataType::Int8,
            Self::SmallInt => DataType::Int16,
            Self::Int | Self::IntervalYearMonth => DataType::Int32,
            Self::BigInt => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal(precision, scale) => {
                DataType::Decimal128(*precision, scale.cast_signed())
            }
            Self::String | Self::Varchar(_) | Self::Char(_) => DataType::Utf8View,
            Self::Binary => DataType::BinaryView,
            Self::Date => DataType::Date32,
            Self::Timestamp | Self::TimestampLocalTz | Self::IntervalDayTime => NANOS,
            Self::Array(element) => DataType::List(element.item_field()),
            Self::Map(key, value) => DataType::List(Self::map_entry(key, value).item_field()),
            Self::Struct(fields) => DataType::Struct(storage_fields(fields)),
            Self::Union(members) => DataType::Struct(storage_fields(&Self::union_fields(members))),
        }
    }

    /// The field of an Arrow list that has this type's values as its elements.
    pub fn item_field(&self) -> FieldRef {
        Arc::new(Field::new_list_field(self.storage(), true))
    }

    /// The struct that one entry of a map is stored as.
    pub fn map_entry(key: &Self, value: &Self) -> Self {
        Self::Struct(vec![Column::new("key", key.clone()), Column::new("value", value.clone())])
    }

    /// The fields of the struct that a union is stored as.
    pub fn union_fields(members: &[Self]) -> Vec<Column> {
        let members = members
            .iter()
            .enumerate()
            .map(|(tag, ty)| Column::new(format!("field{tag}"), ty.clone()));
        std::iter::once(Column::new("tag", Self::TinyInt)).chain(members).collect()
    }

    /// This type with `change` applied to it and to each type inside it, innermost first.
    #[must_use]
    pub fn rewrite(&self, change: &impl Fn(Self) -> Self) -> Self {
        let field = |field: &Column| Column::new(&field.name, field.ty.rewrite(change));
        change(match self {
            Self::Array(element) => Self::array(element.rewrite(change)),
            Self::Map(key, value) => Self::map(key.rewrite(change), value.rewrite(change)),
            Self::Struct(fields) => Self::Struct(fields.iter().map(field).collect()),
            Self::Union(members) => {
                Self::Union(members.iter().map(|ty| ty.rewrite(change)).collect())
            }
            scalar => scalar.clone(),
        })
    }

    /// The same shape, with each TIMESTAMP as an instant.
    #[must_use]
    pub fn with_instants(&self) -> Self {
        self.rewrite(&|ty| if ty == Self::Timestamp { Self::TimestampLocalTz } else { ty })
    }

    /// The same type, with the names of its fields in lower case.
    #[must_use]
    pub fn in_lower_case(&self) -> Self {
        let lower = |field: Column| Column::new(field.name.to_lowercase(), field.ty);
        self.rewrite(&|ty| match ty {
            Self::Struct(fields) => Self::Struct(fields.into_iter().map(lower).collect()),
            other => other,
        })
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Self::TinyInt | Self::SmallInt | Self::Int | Self::BigInt)
    }

    pub fn is_numeric(&self) -> bool {
        self.is_integer() || matches!(self, Self::Float | Self::Double | Self::Decimal(..))
    }

    /// STRING, VARCHAR or CHAR.
    pub fn is_text(&self) -> bool {
        matches!(self, Self::String | Self::Varchar(_) | Self::Char(_))
    }

    /// DATE or either TIMESTAMP.
    pub fn is_time(&self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::TimestampLocalTz)
    }

    pub fn is_interval(&self) -> bool {
        matches!(self, Self::IntervalYearMonth | Self::IntervalDayTime)
    }

    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Map(..) | Self::Struct(_) | Self::Union(_))
    }
}

/// The name that DESCRIBE prints.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Void => f.write_str("void"),
            Self::System(system) => f.write_str(system.name()),
            Self::Boolean => f.write_str("boolean"),
            Self::TinyInt => f.write_str("tinyint"),
            Self::SmallInt => f.write_str("smallint"),
            Self::Int => f.write_str("int"),
            Self::BigInt => f.write_str("bigint"),
            Self::Float => f.write_str("float"),
            Self::Double => f.write_str("double"),
            Self::Decimal(precision, scale) => write!(f, "decimal({precision},{scale})"),
            Self::String => f.write_str("string"),
            Self::Varchar(length) => write!(f, "varchar({length})"),
            Self::Char(length) => write!(f, "char({length})"),
            Self::Binary => f.write_str("binary"),
            Self::Date => f.write_str("date"),
            Self::Timestamp => f.write_str("timestamp"),
            Self::TimestampLocalTz => f.write_str("timestamp with local time zone"),
            Self::IntervalYearMonth => f.write_str("interval_year_month"),
            Self::IntervalDayTime => f.write_str("interval_day_time"),
            Self::Array(element) => write!(f, "array<{element}>"),
            Self::Map(key, value) => write!(f, "map<{key},{value}>"),
            Self::Struct(fields) => {
                let fields = fields.iter().map(|field| format!("{}:{}", field.name, field.ty));
                write!(f, "struct<{}>", fields.format(","))
            }
            Self::Union(members) => write!(f, "uniontype<{}>", members.iter().format(",")),
        }
    }
}

impl Column {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty }
    }

    pub fn field(&self) -> Field {
        Field::new(&self.name, self.ty.storage(), true)
    }

    /// Refers to this column in a plan, where its name is a generated id.
    pub fn reference(&self) -> Typed {
        Typed::new(
            Expr::Column(datafusion::common::Column::new_unqualified(&self.name)),
            self.ty.clone(),
        )
    }
}

impl Typed {
    pub fn new(expr: Expr, ty: Type) -> Self {
        Self { expr, ty }
    }

    /// The first value of `array`, which has the storage of `ty`.
    pub fn literal(array: ArrayRef, ty: Type) -> Result<Self> {
        Ok(Self::new(lit(ScalarValue::try_from_array(&array, 0)?), ty))
    }

    /// The value of the array type `ty` that has no elements.
    pub fn empty_array(ty: Type) -> Result<Self> {
        Ok(Self::new(lit(ScalarValue::new_default(&ty.storage())?), ty))
    }
}

pub fn storage_fields(columns: &[Column]) -> Fields {
    columns.iter().map(Column::field).collect()
}

pub fn storage_schema(columns: &[Column]) -> SchemaRef {
    Arc::new(Schema::new(storage_fields(columns)))
}
