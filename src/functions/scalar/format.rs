//! Numbers and other values as formatted text.

use arrow::array::AsArray;
use itertools::Itertools;

use crate::bail;
use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::java::digits::Digits;
use crate::functions::java::number_pattern::NumberPattern;
use crate::functions::java::printf::{Format, Value};
use crate::functions::kernel::Row;
use crate::functions::registry::family;
use crate::types::{Printer, Type, Typed, decimal, print, raw_bytes};

family!("Formatting", Scalar {
    "printf", "printf(format, a, ...)", "The arguments, formatted as by Java's `String.format`." => printf;
    "format_number", "format_number(x, places | pattern)", "x with commas and so many places, or by a pattern such as `#,##0.0#`."
        => format_number;
});

fn printf(call: Call) -> Result<Typed> {
    let mut call = call.arity(1..)?.convert(0, &Type::String)?;
    let (types, zone) =
        (call.args.iter().map(|arg| arg.ty.clone()).collect_vec(), call.context.zone);
    for (index, ty) in
        types.iter().enumerate().filter(|(_, ty)| ty.is_integer() || **ty == Type::Float)
    {
        call = call.convert(index, if ty.is_integer() { &Type::BigInt } else { &Type::Double })?;
    }
    let format = call.compile(0, Format::new)?;
    call.seeing_nulls().kernel(Type::String, move |batch| {
        let value = |row: Row, arg: usize| match &types[arg] {
            _ if row.is_null(arg) => Value::Null,
            Type::Boolean => Value::Boolean(batch.operand(arg).as_boolean().value(row.index(arg))),
            Type::TinyInt => Value::Integer(row.bigint(arg), 8),
            Type::SmallInt => Value::Integer(row.bigint(arg), 16),
            Type::Int => Value::Integer(row.bigint(arg), 32),
            Type::BigInt => Value::Integer(row.bigint(arg), 64),
            Type::Double => Value::Double(row.double(arg)),
            Type::Float => Value::Number(
                printed(|out| print::float(row.double(arg) as f32, out)),
                row.double(arg),
            ),
            Type::Decimal(_, scale) => {
                let (value, scale) = decimal::normalize(row.wide(arg), *scale);
                Value::Number(
                    printed(|out| print::decimal(value, scale, out)),
                    decimal::to_double(value, scale),
                )
            }
            Type::Binary => Value::Text(format!("{:02x}", row.binary(arg).iter().format(" "))),
            ty => Value::Text(printed(|out| {
                Printer::new(batch.operand(arg), ty, zone).write(row.index(arg), out)
            })),
        };
        batch.texts(&mut |row, out| {
            if row.is_null(0) {
                return Ok(None);
            }
            let values = row.args_from(1).map(|arg| value(row, arg)).collect_vec();
            format.with(row, |format| format.write(&values, out).map(Some))
        })
    })
}

fn printed(print: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut text = Vec::new();
    print(&mut text);
    raw_bytes::decode(&text).into_owned()
}

/// `DecimalFormat` prints no more digits than this after the point.
const MOST_PLACES: i64 = 340;

fn format_number(call: Call) -> Result<Typed> {
    let exact = call.ty(0).exact_digits();
    let number = exact.map_or(Type::Double, |(precision, scale)| Type::Decimal(precision, scale));
    let has_pattern = call.ty(1).is_text();
    let call = call.takes(&[number, if has_pattern { Type::String } else { Type::Int }])?;
    let pattern = call.compile(1, NumberPattern::new)?;
    call.text(move |row, out| {
        let number = match exact {
            Some((_, scale)) => Digits::of_decimal(row.wide(0), scale),
            None if row.double(0).is_finite() => Digits::of_exact_double(row.double(0)),
            None => {
                *out = printed(|out| print::double(row.double(0), out)).replace("Infinity", "∞");
                return Ok(Some(()));
            }
        };
        if has_pattern {
            return pattern.write(row, |pattern| pattern.format(number, out));
        }
        if row.int(1) < 0 {
            bail!(InvalidParameterValue, "format_number cannot print {} places", row.int(1));
        }
        NumberPattern::grouped(MOST_PLACES.min(row.int(1).into())).format(number, out);
        Ok(Some(()))
    })
}
