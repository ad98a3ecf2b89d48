//! Type names: Hive's, and PostgreSQL's for the same types.

use sqlparser::tokenizer::Token;

use super::Parser;
use super::ast::CastTarget;
use crate::error;
use crate::error::Result;
use crate::types::{Column, SystemType, Type};

/// Holds PostgreSQL's NUMERIC without a precision.
pub const WIDE_DECIMAL: Type = Type::Decimal(38, 18);

impl Parser<'_> {
    pub fn data_type(&mut self) -> Result<Type> {
        Ok(self.type_name(self.reading.quotes_names())?.plain())
    }

    /// The type of a CAST, or of `::` if `colons`.
    pub(super) fn cast_target(&mut self, colons: bool) -> Result<CastTarget> {
        let postgres = colons || self.reading.quotes_names();
        let start = self.position();
        let name = self.unqualified_type()?;
        let is_bare = !self.at(Token::LParen) && !self.at(Token::LBracket);
        if is_bare && postgres && matches!(name.as_str(), "numeric" | "decimal") {
            return Ok(CastTarget::Numeric);
        }
        self.rewind(start);
        self.type_name(postgres).map(if colons { CastTarget::Postgres } else { CastTarget::Type })
    }

    fn unqualified_type(&mut self) -> Result<String> {
        if !matches!(self.peek(), Token::Word(_)) {
            return Err(self.expected("a type"));
        }
        let mut word = self.word()?;
        let is_schema = matches!(word.name.as_str(), "pg_catalog" | "information_schema");
        if is_schema && self.eat(Token::Period) {
            word = self.word()?;
        }
        // In quotes, `char` is another type.
        Ok(if word.name == "char" && word.quote == Some('"') {
            "\"char\"".into()
        } else {
            word.name
        })
    }

    fn type_name(&mut self, postgres: bool) -> Result<Type> {
        self.nested(|parser| {
            let mut ty = parser.element_type(postgres)?;
            while parser.at(Token::LBracket) && *parser.peek_at(1) == Token::RBracket {
                parser.deepen()?;
                parser.advance();
                parser.advance();
                ty = Type::Array(ty.into());
            }
            Ok(ty)
        })
    }

    fn element_type(&mut self, postgres: bool) -> Result<Type> {
        let span = self.span();
        let name = self.unqualified_type()?;
        Ok(match name.as_str() {
            "void" => Type::Void,
            "boolean" | "bool" => Type::Boolean,
            "tinyint" => Type::TinyInt,
            "smallint" | "int2" => Type::SmallInt,
            "int" | "integer" | "int4" => Type::Int,
            "bigint" | "int8" => Type::BigInt,
            _ if let Some(system) = SystemType::named(&name) => Type::System(system),
            "xid" => Type::BigInt,
            "cardinal_number" => Type::Int,
            "real" | "float4" => Type::Float,
            "float" => match self.size("FLOAT precision", 1, 53)? {
                Some(25..) => Type::Double,
                None if postgres => Type::Double,
                _ => Type::Float,
            },
            "double" | "float8" => {
                self.eat("PRECISION");
                Type::Double
            }
            "decimal" | "dec" | "numeric" if self.at(Token::LParen) => self.decimal()?,
            "decimal" | "dec" | "numeric" if postgres => WIDE_DECIMAL,
            "decimal" | "dec" | "numeric" => Type::Decimal(10, 0),
            "string" | "text" | "json" | "jsonb" | "uuid" | "unknown" | "sql_identifier"
            | "character_data" | "yes_or_no" => Type::String,
            "varchar" => self.varchar()?,
            "char" | "character" if self.eat("VARYING") => self.varchar()?,
            "char" | "character" | "bpchar" => {
                self.size("CHAR length", 1, 255)?.map_or(Type::String, Type::Char)
            }
            "binary" | "bytea" => Type::Binary,
            "date" => Type::Date,
            "timestamp" | "timestamptz" | "timestamplocaltz" => {
                self.size("TIMESTAMP precision", 0, 9)?;
                let zones = [
                    ("WITH LOCAL TIME ZONE", true),
                    ("WITH TIME ZONE", true),
                    ("WITHOUT TIME ZONE", false),
                ];
                let zoned = self.choose(&zones).unwrap_or(name != "timestamp");
                if zoned { Type::TimestampLocalTz } else { Type::Timestamp }
            }
            "interval_year_month" => Type::IntervalYearMonth,
            "interval" if self.eat("YEAR TO MONTH") => Type::IntervalYearMonth,
            "interval" | "interval_day_time" => {
                self.eat("DAY TO SECOND");
                Type::IntervalDayTime
            }
            "array" => Type::Array(self.angled(Self::data_type)?.into()),
            "map" => self.angled(|parser| {
                let key = parser.data_type()?;
                if key.is_nested() {
                    return Err(error!(DatatypeMismatch, "a map's key cannot be {key}").at(span));
                }
                parser.expect(Token::Comma)?;
                Ok(Type::Map(key.into(), parser.data_type()?.into()))
            })?,
            "struct" => Type::Struct(self.angled(|parser| parser.list(Self::struct_field))?),
            "uniontype" => Type::Union(self.angled(|parser| parser.list(Self::data_type))?),
            "time" | "timetz" | "datetime" | "serial" | "bigserial" | "money" | "xml" | "inet" => {
                return Err(error!(FeatureNotSupported, "type {name} is not supported").at(span));
            }
            _ => return Err(error!(UndefinedObject, "type {name} does not exist").at(span)),
        })
    }

    fn angled<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect(Token::Lt)?;
        let value = rule(self)?;
        self.expect(Token::Gt)?;
        Ok(value)
    }

    fn struct_field(&mut self) -> Result<Column> {
        let name = self.word()?.written;
        self.expect(Token::Colon)?;
        let ty = self.data_type()?;
        self.after("COMMENT", Self::string)?;
        Ok(Column::new(name, ty))
    }

    fn varchar(&mut self) -> Result<Type> {
        Ok(self.size("VARCHAR length", 1, 65535)?.map_or(Type::String, Type::Varchar))
    }

    fn decimal(&mut self) -> Result<Type> {
        self.parenthesized(|parser| {
            let precision = parser.bounded("DECIMAL precision", 1, 38)?;
            let scale = parser.after(Token::Comma, |p| p.bounded("DECIMAL scale", 0, precision))?;
            Ok(Type::Decimal(precision as u8, scale.unwrap_or(0) as u8))
        })
    }

    /// An optional number in parentheses.
    fn size(&mut self, what: &str, least: u32, most: u32) -> Result<Option<u32>> {
        let present = self.at(Token::LParen);
        present.then(|| self.parenthesized(|parser| parser.bounded(what, least, most))).transpose()
    }

    fn bounded(&mut self, what: &str, least: u32, most: u32) -> Result<u32> {
        let span = self.span();
        let value = self.number()?;
        if (least..=most).contains(&value) {
            return Ok(value);
        }
        Err(error!(InvalidParameterValue, "{what} {value} is not between {least} and {most}")
            .at(span))
    }
}
