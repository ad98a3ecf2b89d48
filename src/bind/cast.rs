//! CAST, which is Hive's, and `::`, which is PostgreSQL's.

use datafusion::common::ScalarValue;
use itertools::Itertools;

use super::{Binder, literal};
use crate::error::{Code, Result};
use crate::functions::require;
use crate::sql::WIDE_DECIMAL;
use crate::sql::ast::{self, CastTarget};
use crate::types::{Type, Typed, is_implicit};
use crate::{error, functions};

const TRUE_WORDS: &[&str] = &["t", "true", "y", "yes", "on", "1"];
const FALSE_WORDS: &[&str] = &["f", "false", "n", "no", "off", "0"];

impl Binder<'_> {
    pub fn cast(&mut self, value: &ast::Expr, target: &CastTarget) -> Result<Typed> {
        match target {
            CastTarget::Type(ty) => self.expr_as(value, ty),
            CastTarget::Postgres(ty) => {
                let value = self.expr_like(value, ty)?;
                self.postgres_cast(value, ty)
            }
            CastTarget::Numeric => {
                let value = self.expr_like(value, &WIDE_DECIMAL)?;
                match (value.ty.exact_digits(), text_of(&value)?) {
                    (Some((precision, scale)), _) => {
                        self.convert(value, &Type::Decimal(precision, scale))
                    }
                    (_, Some(text)) if text.trim().parse::<f64>().is_ok() => {
                        let number = literal::number(&format!("{}BD", text.trim()));
                        number.or_else(|_| self.parsed(value, &Type::Double))
                    }
                    _ => self.parsed(value, &WIDE_DECIMAL),
                }
            }
        }
    }

    /// Converts, and fails where Hive's cast would give NULL.
    pub fn parsed(&self, value: Typed, ty: &Type) -> Result<Typed> {
        let value = if ty.is_time() { self.named_time(value)? } else { value };
        let converted = self.convert(value.clone(), ty)?;
        if value.ty == *ty || ty.is_text() {
            return Ok(converted);
        }
        let code = match ty {
            _ if !value.ty.is_text() => Code::NumericValueOutOfRange,
            _ if ty.is_time() || ty.is_interval() => Code::InvalidDatetimeFormat,
            _ => Code::InvalidTextRepresentation,
        };
        match (functions::constant(&value)?, functions::constant(&converted)?) {
            (Some(before), Some(after)) if after.is_null() && !before.is_null() => {
                Err(error::Error::new(code, format!("'{before}' is not a valid {ty}")))
            }
            (_, Some(after)) => Ok(literal::of(after, ty.clone())),
            _ => {
                let is_valid = converted.expr.clone().is_not_null().or(value.expr.is_null());
                Ok(require(is_valid, converted, code, format!("a value is not a valid {ty}")))
            }
        }
    }

    /// PostgreSQL's words for times. Any other value stays as it is.
    fn named_time(&self, value: Typed) -> Result<Typed> {
        let today_plus = |days| {
            let today = self.function("current_date", Vec::new())?;
            self.function("date_add", vec![today, literal::int(days)])
        };
        match value.expr.as_literal().and_then(|text| text.try_as_str()?) {
            Some("epoch") => Ok(literal::string("1970-01-01 00:00:00+00")),
            Some("now") => self.function("now", Vec::new()),
            Some("yesterday") => today_plus(-1),
            Some("today") => today_plus(0),
            Some("tomorrow") => today_plus(1),
            _ => Ok(value),
        }
    }

    pub fn postgres_cast(&self, value: Typed, ty: &Type) -> Result<Typed> {
        match (&value.ty, ty) {
            (Type::System(_), _) | (_, Type::System(_)) => self.convert(value, ty),
            (from, _) if from.is_numeric() && ty.is_integer() && !is_implicit(from, ty) => {
                self.whole(value, ty)
            }

            (Type::Boolean, _) if ty.is_text() => {
                let text = self.function("lower", vec![self.convert(value, &Type::String)?])?;
                self.convert(text, ty)
            }
            // `{1,NULL}` is the JSON `[1,null]` in other letters.
            (Type::Array(element), _) if element.is_integer() && ty.is_text() => {
                let json = self.function("to_json", vec![value])?;
                let letters = ["[]nul", "{}NUL"].map(literal::string);
                self.convert(
                    self.function("translate", [json].into_iter().chain(letters).collect())?,
                    ty,
                )
            }
            (from, Type::Boolean) if from.is_text() => self.boolean_from_text(value),
            (from, Type::Binary) if from.is_text() => {
                match text_of(&value)?.as_ref().and_then(|t| t.strip_prefix("\\x")) {
                    Some(digits) => {
                        let bytes = hex::decode(digits)
                            .map_err(|e| error!(InvalidTextRepresentation, "invalid bytea: {e}"))?;
                        Ok(literal::of(ScalarValue::BinaryView(Some(bytes)), Type::Binary))
                    }
                    None => self.convert(value, ty),
                }
            }
            (from, Type::Array(element)) if from.is_text() => match text_of(&value)? {
                Some(text) => self.array_from_text(&text, element),
                None => self.convert(value, ty),
            },
            _ => self.parsed(value, ty),
        }
    }

    /// Rounds, and fails where Hive's cast would wrap around or give the nearest limit.
    fn whole(&self, value: Typed, ty: &Type) -> Result<Typed> {
        let rounded = match value.ty {
            Type::Float | Type::Double => self.function("bround", vec![value])?,
            Type::Decimal(..) => self.function("round", vec![value])?,
            _ => value,
        };
        let whole = self.convert(rounded.clone(), ty)?;
        let fits = self.function("<=>", vec![whole.clone(), rounded])?.expr;
        Ok(require(
            fits,
            whole,
            Code::NumericValueOutOfRange,
            format!("a value is out of range for {ty}"),
        ))
    }

    fn boolean_from_text(&self, value: Typed) -> Result<Typed> {
        let word = self.function("lower", vec![self.function("trim", vec![value.clone()])?])?;
        let is_among = |words: &[&str]| {
            let words = words.iter().map(|word| literal::string(word));
            self.function("in", std::iter::once(word.clone()).chain(words).collect())
        };
        let is_valid = is_among(&[TRUE_WORDS, FALSE_WORDS].concat())?.expr;
        let message = "a value is not a valid boolean".to_owned();
        Ok(require(is_valid, is_among(TRUE_WORDS)?, Code::InvalidTextRepresentation, message))
    }

    /// `'{1,2,"a b",NULL}'`.
    fn array_from_text(&self, text: &str, element: &Type) -> Result<Typed> {
        let items = array_items(text).ok_or_else(|| {
            error!(InvalidTextRepresentation, "'{text}' is not an array of one dimension")
        })?;
        let item = |item: Option<String>| match item {
            Some(text) => self.postgres_cast(literal::string(&text), element),
            None => literal::null(element),
        };
        let items: Vec<_> = items.into_iter().map(item).try_collect()?;
        let ty = Type::array(element.clone());
        if items.is_empty() {
            return Typed::empty_array(ty);
        }
        self.convert(self.function("array", items)?, &ty)
    }
}

fn text_of(value: &Typed) -> Result<Option<String>> {
    Ok(functions::constant(value)?.and_then(|value| Some(value.try_as_str()??.to_owned())))
}

fn array_items(text: &str) -> Option<Vec<Option<String>>> {
    let mut rest = text.trim().strip_prefix('{')?.strip_suffix('}')?.trim();
    let mut items = Vec::new();
    while !rest.is_empty() {
        if let Some(quoted) = rest.strip_prefix('"') {
            let (mut item, mut characters) = (String::new(), quoted.chars());
            loop {
                match characters.next()? {
                    '"' => break,
                    '\\' => item.push(characters.next()?),
                    other => item.push(other),
                }
            }
            items.push(Some(item));
            rest = characters.as_str().trim_start();
        } else {
            let (item, after) =
                rest.split_at(rest.find([',', '{', '}', '"']).unwrap_or(rest.len()));
            items.push(
                Some(item.trim().to_owned()).filter(|item| !item.eq_ignore_ascii_case("null")),
            );
            rest = after;
        }
        if !rest.is_empty() {
            rest = rest.strip_prefix(',')?.trim_start();
        }
    }
    Some(items)
}
