//! The PostgreSQL type that each Hive type travels as.

use postgres_types::Type as Pg;

use super::{SystemType, Type};

impl Type {
    /// Arrays of scalars are arrays. Maps, structs and arrays that may be ragged are json.
    pub fn postgres(&self) -> Pg {
        match self {
            Self::Array(element) => element.postgres_scalar().map_or(Pg::JSON, |(_, array)| array),
            _ => self.postgres_scalar().map_or(Pg::JSON, |(scalar, _)| scalar),
        }
    }

    /// The type, and that of its arrays.
    fn postgres_scalar(&self) -> Option<(Pg, Pg)> {
        Some(match self {
            Self::Boolean => (Pg::BOOL, Pg::BOOL_ARRAY),
            Self::TinyInt | Self::SmallInt => (Pg::INT2, Pg::INT2_ARRAY),
            Self::Int => (Pg::INT4, Pg::INT4_ARRAY),
            Self::BigInt => (Pg::INT8, Pg::INT8_ARRAY),
            Self::Float => (Pg::FLOAT4, Pg::FLOAT4_ARRAY),
            Self::Double => (Pg::FLOAT8, Pg::FLOAT8_ARRAY),
            Self::Decimal(..) => (Pg::NUMERIC, Pg::NUMERIC_ARRAY),
            Self::Void | Self::String => (Pg::TEXT, Pg::TEXT_ARRAY),
            Self::Varchar(_) => (Pg::VARCHAR, Pg::VARCHAR_ARRAY),
            Self::Char(_) => (Pg::BPCHAR, Pg::BPCHAR_ARRAY),
            Self::Binary => (Pg::BYTEA, Pg::BYTEA_ARRAY),
            Self::Date => (Pg::DATE, Pg::DATE_ARRAY),
            Self::Timestamp => (Pg::TIMESTAMP, Pg::TIMESTAMP_ARRAY),
            Self::TimestampLocalTz => (Pg::TIMESTAMPTZ, Pg::TIMESTAMPTZ_ARRAY),
            Self::IntervalYearMonth | Self::IntervalDayTime => (Pg::INTERVAL, Pg::INTERVAL_ARRAY),
            Self::System(SystemType::Name) => (Pg::NAME, Pg::NAME_ARRAY),
            Self::System(SystemType::Letter) => (Pg::CHAR, Pg::CHAR_ARRAY),
            Self::System(_) => (Pg::OID, Pg::OID_ARRAY),
            Self::Array(_) | Self::Map(..) | Self::Struct(_) | Self::Union(_) => return None,
        })
    }

    /// `atttypmod`: the length, or the precision and scale, plus 4. Otherwise -1.
    pub fn postgres_modifier(&self) -> i32 {
        match self {
            Self::Decimal(precision, scale) => {
                (i32::from(*precision) << 16 | i32::from(*scale)) + 4
            }
            Self::Varchar(length) | Self::Char(length) => length.cast_signed() + 4,
            Self::Array(element) if !element.is_nested() => element.postgres_modifier(),
            _ => -1,
        }
    }

    /// `typlen`: the bytes of a value, or -1 if that varies.
    pub fn postgres_size(&self) -> i16 {
        match self {
            Self::Boolean | Self::System(SystemType::Letter) => 1,
            Self::System(SystemType::Name) => 64,
            Self::System(_) => 4,
            Self::TinyInt | Self::SmallInt => 2,
            Self::Int | Self::Float | Self::Date => 4,
            Self::BigInt | Self::Double | Self::Timestamp | Self::TimestampLocalTz => 8,
            Self::IntervalYearMonth | Self::IntervalDayTime => 16,
            _ => -1,
        }
    }

    /// The type that holds a client's value. What Hive has no type for, such as uuid, is text.
    pub fn from_postgres(ty: &Pg) -> Self {
        if let postgres_types::Kind::Array(element) = ty.kind() {
            return Self::Array(Self::from_postgres(element).into());
        }
        match *ty {
            Pg::BOOL => Self::Boolean,
            Pg::INT2 => Self::SmallInt,
            Pg::INT4 => Self::Int,
            Pg::INT8 | Pg::OID => Self::BigInt,
            Pg::FLOAT4 => Self::Float,
            Pg::FLOAT8 => Self::Double,
            Pg::NUMERIC => Self::Decimal(38, 18),
            Pg::BYTEA => Self::Binary,
            Pg::DATE => Self::Date,
            Pg::TIMESTAMP => Self::Timestamp,
            Pg::TIMESTAMPTZ => Self::TimestampLocalTz,
            Pg::INTERVAL => Self::IntervalDayTime,
            _ => Self::String,
        }
    }
}
