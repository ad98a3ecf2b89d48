//! Types from the names that Hive's metastore keeps, such as `map<string,array<int>>`.

use super::decimal::MAX_PRECISION;
use super::{Column, Type};
use crate::error::Result;
use crate::{bail, error};

const MAX_CHAR_LENGTH: u32 = 255;
const MAX_VARCHAR_LENGTH: u32 = 65_535;

impl Type {
    /// The inverse of `Display`.
    pub fn parse(name: &str) -> Result<Self> {
        let mut reader = Reader { name, rest: name };
        let ty = reader.ty()?;
        if reader.rest.trim().is_empty() { Ok(ty) } else { Err(reader.invalid()) }
    }

    /// DECIMAL, if Hive allows the precision and scale.
    pub fn decimal(precision: u32, scale: u32) -> Result<Self> {
        if !(1..=u32::from(MAX_PRECISION)).contains(&precision) || scale > precision {
            bail!(
                InvalidParameterValue,
                "decimal({precision},{scale}) needs a precision from 1 to {MAX_PRECISION} and a \
                 scale no greater"
            );
        }
        Ok(Self::Decimal(precision as u8, scale as u8))
    }

    /// CHAR, if Hive allows the length.
    pub fn char(length: u32) -> Result<Self> {
        check_length("char", length, MAX_CHAR_LENGTH).map(Self::Char)
    }

    /// VARCHAR, if Hive allows the length.
    pub fn varchar(length: u32) -> Result<Self> {
        check_length("varchar", length, MAX_VARCHAR_LENGTH).map(Self::Varchar)
    }
}

fn check_length(name: &str, length: u32, most: u32) -> Result<u32> {
    if !(1..=most).contains(&length) {
        bail!(InvalidParameterValue, "the length of {name} must be from 1 to {most}, not {length}");
    }
    Ok(length)
}

struct Reader<'a> {
    name: &'a str,
    rest: &'a str,
}

impl<'a> Reader<'a> {
    fn invalid(&self) -> error::Error {
        error!(UndefinedObject, "\"{}\" is not a type", self.name)
    }

    fn take(&mut self, symbol: char) -> bool {
        self.rest.trim_start().strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    /// The text up to the next punctuation.
    fn word(&mut self) -> &'a str {
        let end = self.rest.find(['<', '>', '(', ')', ',', ':']).unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(end);
        self.rest = rest;
        word.trim()
    }

    /// Items between two brackets; none if the opening one is missing.
    fn list<T>(
        &mut self,
        [open, close]: [char; 2],
        item: fn(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        if self.take(open) {
            while !self.take(close) {
                if !items.is_empty() && !self.take(',') {
                    return Err(self.invalid());
                }
                items.push(item(self)?);
            }
        }
        Ok(items)
    }

    fn number(&mut self) -> Result<u32> {
        self.word().parse().map_err(|_| self.invalid())
    }

    fn field(&mut self) -> Result<Column> {
        let name = self.word().trim_matches('`');
        if self.take(':') { Ok(Column::new(name, self.ty()?)) } else { Err(self.invalid()) }
    }

    #[recursive::recursive]
    fn ty(&mut self) -> Result<Type> {
        let word = self.word().to_ascii_lowercase();
        if word == "struct" {
            return self.list(['<', '>'], Self::field).map(Type::Struct);
        }
        let numbers = self.list(['(', ')'], Self::number)?;
        let members = self.list(['<', '>'], Self::ty)?;
        Ok(match (word.as_str(), numbers.as_slice(), members.as_slice()) {
            ("void", [], []) => Type::Void,
            ("boolean", [], []) => Type::Boolean,
            ("tinyint", [], []) => Type::TinyInt,
            ("smallint", [], []) => Type::SmallInt,
            ("int" | "integer", [], []) => Type::Int,
            ("bigint", [], []) => Type::BigInt,
            ("float", [], []) => Type::Float,
            ("double" | "double precision", [], []) => Type::Double,
            ("decimal" | "numeric", [], []) => Type::Decimal(10, 0),
            ("decimal" | "numeric", [precision], []) => Type::decimal(*precision, 0)?,
            ("decimal" | "numeric", [precision, scale], []) => Type::decimal(*precision, *scale)?,
            ("string", [], []) => Type::String,
            ("varchar", [length], []) => Type::varchar(*length)?,
            ("char", [length], []) => Type::char(*length)?,
            ("binary", [], []) => Type::Binary,
            ("date", [], []) => Type::Date,
            ("timestamp", [], []) => Type::Timestamp,
            ("timestamp with local time zone" | "timestamplocaltz", [], []) => {
                Type::TimestampLocalTz
            }
            ("interval_year_month", [], []) => Type::IntervalYearMonth,
            ("interval_day_time", [], []) => Type::IntervalDayTime,
            ("array", [], [element]) => Type::array(element.clone()),
            ("map", [], [key, value]) => Type::map(key.clone(), value.clone()),
            ("uniontype", [], [_, ..]) => Type::Union(members),
            _ => return Err(self.invalid()),
        })
    }
}
