//! PostgreSQL's date functions that BI tools generate.

use std::sync::Arc;

use arrow::array::Decimal128Array;
use arrow::datatypes::Int32Type;
use datafusion::common::ScalarValue;

use super::date::{Unit, floor, iso_week, now};
use super::postgres_template;
use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::registry::family;
use crate::functions::{cast, constant, field};
use crate::types::Type::{Int, IntervalDayTime, IntervalYearMonth, Timestamp, TimestampLocalTz};
use crate::types::calendar::{
    Civil, NANOS_PER_DAY, NANOS_PER_SECOND, Zone, day_of, midnight, weekday,
};
use crate::types::nested::list;
use crate::types::{NANOS, Type, Typed};
use crate::{bail, error};

const TEXT: Type = Type::String;
const MINUTE: i128 = 60 * NANOS_PER_SECOND;
const HOUR: i128 = 60 * MINUTE;
const LONGEST_SERIES: usize = 10_000_000;

family!("PostgreSQL's dates and times", Scalar {
    "now" | "transaction_timestamp" | "statement_timestamp", "now()", "The instant at which the statement started." => |call| now(call, TimestampLocalTz);
    "localtimestamp", "localtimestamp", "The same, as a wall-clock time." => |call| now(call, Timestamp);
    "date_trunc", "date_trunc(unit, time[, zone])", "The start of the `year`, `quarter`, `month`, `week`, `day`, `hour` and so on." => |call| with_unit(call, date_trunc);
    "date_part", "date_part(field, time | interval)", "A field such as `year`, `doy`, `dow`, `isodow`, `week` or `epoch`, as a DOUBLE." => |call| with_unit(call, date_part);
    "date_bin", "date_bin(width, time, origin)", "The start of the span of that width, counted from origin, that holds the time." => |call| {
        let ty = if *call.ty(1) == TimestampLocalTz { TimestampLocalTz } else { Timestamp };
        call.takes(&[IntervalDayTime, ty.clone(), ty.clone()])?.wide(ty, |row| match row.wide(0) {
            ..=0 => bail!(InvalidParameterValue, "the width of date_bin must be positive"),
            width => Ok(Some(row.wide(1) - (row.wide(1) - row.wide(2)).rem_euclid(width))),
        })
    };
    "age", "age([end, ]start)", "The time between them, as a struct of two intervals (`months`, `days`), from which `extract` takes a field." => age;
    "timezone", "timezone(zone, time)", "`time AT TIME ZONE zone`: an instant's wall-clock time there, or the reverse." => timezone;
    "to_number", "to_number(text, template)", "The DECIMAL in the text, by a constant template of `9 0 , . G D S MI L FM`." => postgres_template::parse_number;
    "to_char", "to_char(time | number, template)", "The value as text, by a template such as `YYYY-MM-DD HH24:MI` or `FM999,990.00`." => |call| {
        if call.ty(0).is_numeric() {
            return postgres_template::format_number(call);
        }
        let call = call.takes(&[Timestamp, TEXT])?;
        let (template, zone) = (call.compile(1, postgres_template::Template::new)?, call.context.zone.into());
        call.bytes(TEXT, move |row, out| template.write(row, |template| template.format(row.wide(0), zone, out)))
    };
    "to_timestamp", "to_timestamp(seconds), to_timestamp(text, template)", "The instant so many seconds after 1970, or the one that the text names." => to_timestamp;
    "make_date", "make_date(year, month, day)", "That date." => |call| call.takes(&[Int, Int, Int])?.date(|row| {
        let [year, month, day] = [0, 1, 2].map(|arg| i64::from(row.int(arg)));
        Ok(i32::try_from(postgres_template::checked_days(Civil { year, month, day })?).ok())
    });
    "make_timestamp", "make_timestamp(year, month, day, hour, minute, second)", "That timestamp." => |call| {
        let call = call.takes(&[Int, Int, Int, Int, Int, Type::Decimal(20, 9)])?;
        call.wide(Timestamp, |row| {
            let [year, month, day, hour, minute] = [0, 1, 2, 3, 4].map(|arg| i64::from(row.int(arg)));
            let days = postgres_template::checked_days(Civil { year, month, day })?;
            Ok(Some(midnight(days) + i128::from(hour * 60 + minute) * MINUTE + row.wide(5)))
        })
    };
});

/// A unit's name in lower case and in the singular.
fn unit_name(call: &Call) -> Result<String> {
    let name = call.constant_text(0)?.to_lowercase();
    Ok(name.strip_suffix('s').unwrap_or(&name).to_owned())
}

fn unknown_unit(call: &Call, name: &str) -> error::Error {
    error!(
        InvalidParameterValue,
        "{} has no unit \"{name}\" for {}",
        call.function.name,
        call.ty(1)
    )
}

/// Builds a call whose first argument is a unit. If that is NULL, as a parameter is while its
/// statement is described, so is the result.
fn with_unit(mut call: Call, build: fn(Call) -> Result<Typed>) -> Result<Typed> {
    if call.literal(0).is_some_and(ScalarValue::is_null) {
        call.args[0] = constant::text("day");
        return constant::null(build(call)?.ty);
    }
    build(call)
}

fn date_trunc(call: Call) -> Result<Typed> {
    if call.args.len() == 3 {
        let call = call.convert(1, &TimestampLocalTz)?;
        let local = call.apply("timezone", [call.arg(2), call.arg(1)])?;
        return call
            .apply("timezone", [call.arg(2), call.apply("date_trunc", [call.arg(0), local])?]);
    }
    let mut call = call.arity(2..=2)?;
    let unit = match unit_name(&call)?.as_str() {
        "millennium" => Unit::Era(1000),
        "century" => Unit::Era(100),
        "decade" => Unit::Months(120),
        "year" => Unit::Months(12),
        "quarter" => Unit::Months(3),
        "month" => Unit::Months(1),
        "week" => Unit::Week,
        "day" => Unit::Nanos(NANOS_PER_DAY),
        "hour" => Unit::Nanos(HOUR),
        "minute" => Unit::Nanos(MINUTE),
        "second" => Unit::Nanos(NANOS_PER_SECOND),
        "millisecond" => Unit::Nanos(1_000_000),
        "microsecond" => Unit::Nanos(1000),
        name => return Err(unknown_unit(&call, name)),
    };
    call.args.reverse();
    floor(call, unit)
}

/// A field of a time of day or of a day-time interval.
fn clock_field(name: &str) -> Option<fn(i128) -> f64> {
    Some(match name {
        "hour" => |nanos| (nanos % NANOS_PER_DAY / HOUR) as f64,
        "minute" => |nanos| (nanos % HOUR / MINUTE) as f64,
        "second" => |nanos| (nanos % MINUTE) as f64 / 1e9,
        "millisecond" => |nanos| (nanos % MINUTE) as f64 / 1e6,
        "microsecond" => |nanos| (nanos % MINUTE / 1000) as f64,
        _ => return None,
    })
}

fn calendar_field(name: &str) -> Option<fn(i64) -> i64> {
    Some(match name {
        "millennium" => |days| (Civil::from_days(days).year + 999) / 1000,
        "century" => |days| (Civil::from_days(days).year + 99) / 100,
        "decade" => |days| Civil::from_days(days).year / 10,
        "year" => |days| Civil::from_days(days).year,
        "isoyear" => |days| iso_week(days).0,
        "quarter" => |days| (Civil::from_days(days).month + 2) / 3,
        "month" => |days| Civil::from_days(days).month,
        "week" => |days| iso_week(days).1,
        "day" => |days| Civil::from_days(days).day,
        "doy" => |days| days - Civil { month: 1, day: 0, ..Civil::from_days(days) }.days(),
        "dow" => |days| weekday(days) % 7,
        "isodow" => weekday,
        _ => return None,
    })
}

fn date_part(call: Call) -> Result<Typed> {
    let call = call.arity(2..=2)?;
    let name = unit_name(&call)?;
    if let Type::Struct(_) = call.ty(1) {
        let part = |half| call.apply("date_part", [call.arg(0), field(call.arg(1), half)?]);
        return call.apply("+", [part("months")?, part("days")?]);
    }
    match (name.as_str(), call.ty(1), clock_field(&name), calendar_field(&name)) {
        ("year", IntervalYearMonth, ..) => call.double(|row| f64::from(row.int(1) / 12)),
        ("month", IntervalYearMonth, ..) => call.double(|row| f64::from(row.int(1) % 12)),
        ("epoch", IntervalYearMonth, ..) => call.double(|row| {
            (f64::from(row.int(1) / 12) * 365.25 + f64::from(row.int(1) % 12) * 30.0) * 86_400.0
        }),
        ("epoch", IntervalDayTime | TimestampLocalTz, ..) => {
            call.double(|row| row.wide(1) as f64 / 1e9)
        }
        ("epoch", ..) => call.convert(1, &Timestamp)?.double(|row| row.wide(1) as f64 / 1e9),
        ("day", IntervalDayTime, ..) => call.double(|row| (row.wide(1) / NANOS_PER_DAY) as f64),
        (_, IntervalDayTime, Some(field), _) => call.double(move |row| field(row.wide(1))),
        ("year" | "month", IntervalDayTime, ..)
        | ("day", IntervalYearMonth, ..)
        | (_, IntervalYearMonth, Some(_), _) => call.double(|_| 0.0),
        (_, _, Some(field), _) => call
            .convert(1, &Timestamp)?
            .double(move |row| field(row.wide(1).rem_euclid(NANOS_PER_DAY))),
        (_, _, _, Some(field)) => {
            call.convert(1, &Type::Date)?.double(move |row| field(row.int(1).into()) as f64)
        }
        _ => Err(unknown_unit(&call, &name)),
    }
}

/// PostgreSQL subtracts field by field, and borrows days from the month of the earlier time.
fn months_and_rest(end: i128, start: i128) -> (i32, i128) {
    if end < start {
        let (months, rest) = months_and_rest(start, end);
        return (-months, -rest);
    }
    let [(to, end), (from, start)] = [end, start].map(|time| {
        let date = Civil::from_days(day_of(time));
        (date, time - midnight(Civil { day: 1, ..date }.days()))
    });
    let months = ((to.year - from.year) * 12 + to.month - from.month) as i32;
    match end - start {
        rest @ ..0 => (months - 1, rest + midnight(from.month_length())),
        rest => (months, rest),
    }
}

fn age(mut call: Call) -> Result<Typed> {
    if call.args.len() == 1 {
        call.args.insert(0, call.apply("current_date", [])?);
    }
    let call = call.takes(&[Timestamp, Timestamp])?;
    let both = || call.step(call.args.clone());
    let months = both().map::<Int32Type, _>(IntervalYearMonth, |row| {
        months_and_rest(row.wide(0), row.wide(1)).0
    })?;
    let days = both().wide(IntervalDayTime, |row| months_and_rest(row.wide(0), row.wide(1)).1)?;
    call.apply("named_struct", [constant::text("months"), months, constant::text("days"), days])
}

fn timezone(call: Call) -> Result<Typed> {
    let (from, to, shift): (_, _, fn(Zone, i128) -> i128) = match call.ty(1) {
        Timestamp => (Timestamp, TimestampLocalTz, Zone::to_instant),
        _ => (TimestampLocalTz, Timestamp, Zone::to_local),
    };
    let call = call.takes(&[TEXT, from])?;
    let zone = call.compile(0, |name| {
        match Zone::parse(name).or_else(|| Zone::parse(&name.to_uppercase())) {
            // PostgreSQL reads an offset here by POSIX's rule, in which west is positive.
            Some(Zone::Fixed(offset)) => Ok(Zone::Fixed(-offset)),
            Some(zone) => Ok(zone),
            None => bail!(InvalidParameterValue, "there is no time zone \"{name}\""),
        }
    })?;
    call.wide(to, move |row| zone.with(row, |zone| Ok(Some(shift(*zone, row.wide(1))))))
}

fn to_timestamp(call: Call) -> Result<Typed> {
    if call.args.len() == 1 && call.ty(0).is_numeric() {
        let seconds = cast(call.arg(0), &Type::Decimal(25, 9), call.context)?;
        return call.step(vec![seconds]).wide(TimestampLocalTz, |row| row.wide(0));
    }
    if call.args.len() == 1 {
        return Ok(call.takes(&[TimestampLocalTz])?.arg(0));
    }
    let call = call.takes(&[TEXT, TEXT])?;
    let (template, zone) =
        (call.compile(1, postgres_template::Template::new)?, Zone::from(call.context.zone));
    call.wide(TimestampLocalTz, move |row| {
        template.with(row, |template| Ok(Some(zone.to_instant(template.parse(row.text(0))?))))
    })
}

/// An array of the timestamps from the first argument to the second, in steps of the third.
pub fn series(call: Call) -> Result<Typed> {
    let by_months = *call.ty(2) == IntervalYearMonth;
    call.convert_each(0..2, &Timestamp)?.kernel(Type::array(Timestamp), move |batch| {
        let (mut lengths, mut times) = (Vec::new(), Vec::new());
        for row in batch.iter() {
            let before = times.len();
            if let Some(row) = row {
                let step = if by_months { row.int(2).into() } else { row.wide(2) };
                let advance = |time: &i128| match day_of(*time) {
                    day if by_months => Some(
                        time + midnight(
                            Civil::from_days(day).plus_months(step as i64).days() - day,
                        ),
                    ),
                    _ => Some(time + step),
                };
                let is_within = |time: &i128| (row.wide(1) - time).signum() * step.signum() >= 0;
                times.extend(
                    std::iter::successors(Some(row.wide(0)), advance)
                        .take_while(is_within)
                        .take(LONGEST_SERIES + 1),
                );
                if times.len() > LONGEST_SERIES {
                    bail!(
                        ProgramLimitExceeded,
                        "generate_series has a step of zero or more than {LONGEST_SERIES} steps"
                    );
                }
            }
            lengths.push(times.len() - before);
        }
        list(batch.ty, lengths, Arc::new(Decimal128Array::from(times).with_data_type(NANOS)), None)
    })
}
