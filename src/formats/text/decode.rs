//! Fields to the values of one column. What does not parse is NULL.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryViewBuilder, BooleanBuilder, NullArray, NullBufferBuilder, PrimitiveArray,
};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type,
};
use arrow::datatypes::{Int8Type, Int16Type, Int32Type, Int64Type};
use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use chrono_tz::Tz;

use super::Delimiters;
use super::index::{FieldIndex, Row};
use super::nested::nested_decoder;
use super::strings::Strings;
use crate::error::Result;
use crate::types::date_pattern::DatePattern;
use crate::types::{Type, parse, short};

const LENIENT_BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Collects the values of a column.
pub trait Decoder: Send {
    /// Appends one value, or NULL for `None`. Returns false if the text did not parse.
    fn push(&mut self, text: Option<&[u8]>) -> bool;

    /// Takes the values so far.
    fn finish(&mut self) -> Result<ArrayRef>;

    /// Appends a value for each row of a block, and notes the rows whose text did not parse.
    fn extend(&mut self, fields: &Fields<'_>, unparsed: &mut Vec<usize>) {
        for (number, &row) in fields.rows.iter().enumerate() {
            let text = fields.range(row).map(|range| &fields.block[range]);
            // An empty field is how most programs write "no value".
            if !self.push(text) && text.is_some_and(|text| !text.is_empty()) {
                unparsed.push(number);
            }
        }
    }
}

/// One column of an indexed block.
pub struct Fields<'a> {
    pub(super) block: &'a [u8],
    pub(super) index: &'a FieldIndex,
    pub(super) rows: &'a [Row],
    pub(super) column: usize,
    pub(super) null: &'a [u8],
}

impl Fields<'_> {
    /// Where the row's field lies, unless it is missing or NULL.
    #[inline(always)]
    pub(super) fn range(&self, row: Row) -> Option<Range<usize>> {
        self.index
            .field(row, self.column)
            .filter(|range| !is_null(&self.block[range.clone()], self.null))
    }
}

/// Looks at the first byte itself, to spare most fields a call to `memcmp`.
#[inline(always)]
pub(super) fn is_null(text: &[u8], null: &[u8]) -> bool {
    (text.len() == null.len()) & (text.first() == null.first()) && short::is_equal(text, null)
}

/// A decoder for values of `ty` inside `level` delimiters: 1 for a table's column.
pub fn decoder(
    ty: &Type,
    delimiters: &Arc<Delimiters>,
    level: usize,
    zone: Tz,
) -> Result<Box<dyn Decoder>> {
    Ok(match *ty {
        Type::Void => Box::new(Nulls(0)),
        Type::Boolean => Box::new(Booleans {
            values: BooleanBuilder::new(),
            extended: delimiters.extended_booleans,
        }),
        Type::TinyInt => scalars::<Int8Type>(ty, |text| parse::integer(text)?.try_into().ok()),
        Type::SmallInt => scalars::<Int16Type>(ty, |text| parse::integer(text)?.try_into().ok()),
        Type::Int => scalars::<Int32Type>(ty, |text| parse::integer(text)?.try_into().ok()),
        Type::BigInt => scalars::<Int64Type>(ty, parse::integer),
        Type::Float => scalars::<Float32Type>(ty, parse::float),
        Type::Double => scalars::<Float64Type>(ty, parse::double),
        Type::Decimal(precision, scale) => {
            scalars::<Decimal128Type>(ty, move |text| parse::decimal(text, precision, scale))
        }
        Type::Date => scalars::<Date32Type>(ty, parse::date),
        Type::Timestamp if !delimiters.timestamp_formats.is_empty() => {
            scalars::<Decimal128Type>(ty, formatted_timestamps(&delimiters.timestamp_formats)?)
        }
        Type::Timestamp => scalars::<Decimal128Type>(ty, parse::timestamp),
        Type::TimestampLocalTz => {
            scalars::<Decimal128Type>(ty, move |text| parse::instant(text, zone))
        }
        Type::IntervalYearMonth => scalars::<Int32Type>(ty, parse::interval_year_month),
        Type::IntervalDayTime => scalars::<Decimal128Type>(ty, parse::interval_day_time),
        Type::String | Type::Varchar(_) | Type::Char(_) => {
            Box::new(Strings::new(ty, delimiters.escape))
        }
        Type::Binary => Box::new(Binaries(BinaryViewBuilder::new())),
        _ => nested_decoder(ty, delimiters, level, zone)?,
    })
}

/// Hive's `TimestampParser`, whose patterns keep only milliseconds.
fn formatted_timestamps(formats: &[String]) -> Result<impl Fn(&[u8]) -> Option<i128> + use<>> {
    let patterns = formats
        .iter()
        .map(|format| (format != "millis").then(|| DatePattern::joda(format)).transpose());
    let patterns = patterns.collect::<Result<Vec<_>>>()?;
    Ok(move |text: &[u8]| {
        let read = |pattern: &Option<DatePattern>| match pattern {
            None => Some(i128::from(parse::integer(text)?) * 1_000_000),
            Some(pattern) => match pattern.parse(str::from_utf8(text).ok()?)? {
                (local, zone, "") => Some(zone.map_or(local, |zone| zone.to_instant(local))),
                _ => None,
            },
        };
        patterns.iter().find_map(read).or_else(|| parse::timestamp(text))
    })
}

/// Removes escapes (`LazyUtils.copyAndEscapeStringDataToText`).
pub(super) fn unescape(text: &[u8], escape: Option<u8>) -> Cow<'_, [u8]> {
    let Some(escape) = escape.filter(|escape| text.contains(escape)) else {
        return Cow::Borrowed(text);
    };
    let mut bytes = text.iter().copied();
    let mut plain = Vec::with_capacity(text.len());
    while let Some(byte) = bytes.next() {
        plain.push(match (byte == escape).then(|| bytes.next()).flatten() {
            None => byte,
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            Some(escaped) => escaped,
        });
    }
    Cow::Owned(plain)
}

struct Scalars<T: ArrowPrimitiveType, F> {
    values: Vec<T::Native>,
    /// The rows that are NULL. Most columns have few.
    nulls: Vec<usize>,
    data_type: DataType,
    parse: F,
}

fn scalars<T: ArrowPrimitiveType>(
    ty: &Type,
    parse: impl Fn(&[u8]) -> Option<T::Native> + Send + 'static,
) -> Box<dyn Decoder> {
    Box::new(Scalars::<T, _> {
        values: Vec::new(),
        nulls: Vec::new(),
        data_type: ty.storage(),
        parse,
    })
}

impl<T: ArrowPrimitiveType, F: Fn(&[u8]) -> Option<T::Native> + Send> Decoder for Scalars<T, F> {
    #[inline(always)]
    fn push(&mut self, text: Option<&[u8]>) -> bool {
        let value = text.and_then(&self.parse);
        if value.is_none() {
            self.nulls.push(self.values.len());
        }
        self.values.push(value.unwrap_or_default());
        value.is_some() || text.is_none()
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        let rows = self.values.len();
        let mut valid = NullBufferBuilder::new(rows);
        valid.append_n_non_nulls(rows);
        self.nulls.drain(..).for_each(|row| valid.set_bit(row, false));
        let values = std::mem::replace(&mut self.values, Vec::with_capacity(rows + rows / 8));
        Ok(Arc::new(
            PrimitiveArray::<T>::try_new(values.into(), valid.finish())?
                .with_data_type(self.data_type.clone()),
        ))
    }
}

struct Booleans {
    values: BooleanBuilder,
    extended: bool,
}

impl Decoder for Booleans {
    fn push(&mut self, text: Option<&[u8]>) -> bool {
        let value = text.and_then(|text| match text {
            b"t" | b"T" | b"1" if self.extended => Some(true),
            b"f" | b"F" | b"0" if self.extended => Some(false),
            _ => parse::boolean(text),
        });
        self.values.append_option(value);
        value.is_some() || text.is_none()
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        Ok(Arc::new(self.values.finish()))
    }
}

/// Text that looks like Base64 is decoded, and any other is taken as it is (`LazyBinary`).
struct Binaries(BinaryViewBuilder);

impl Decoder for Binaries {
    fn push(&mut self, text: Option<&[u8]>) -> bool {
        self.0.append_option(
            text.map(|text| LENIENT_BASE64.decode(text).map_or(Cow::Borrowed(text), Cow::Owned)),
        );
        true
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        Ok(Arc::new(self.0.finish()))
    }
}

struct Nulls(usize);

impl Decoder for Nulls {
    fn push(&mut self, _: Option<&[u8]>) -> bool {
        self.0 += 1;
        true
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        Ok(Arc::new(NullArray::new(std::mem::take(&mut self.0))))
    }
}
