//! Dates and timestamps.

use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::logical_expr::lit;
use itertools::Itertools;

use crate::error::Result;
use crate::functions::call::{Call, Compiled};
use crate::functions::kernel::{Batch, Row};
use crate::functions::registry::family;
use crate::functions::{cast, constant};
use crate::types::Type::{BigInt, Date, Int, Timestamp, TimestampLocalTz};
use crate::types::calendar::{
    Civil, NANOS_PER_DAY, NANOS_PER_SECOND, SECONDS_PER_DAY, Zone, day_of, midnight, split_seconds,
    weekday,
};
use crate::types::date_pattern::{DatePattern, WEEKDAYS};
use crate::types::{Type, Typed, ViewBuilder, print};

const TEXT: Type = Type::String;
const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

family!("Dates and times", Scalar {
    "current_timestamp", "current_timestamp", "The wall-clock time at which the statement started." => |call| now(call, Timestamp);
    "current_date", "current_date", "The date on which the statement started." => |call| now(call, Date);
    "to_date", "to_date(time[, template])", "The date of a timestamp or text. A template is PostgreSQL's." => |call| match call.args.len() {
        2 => cast(call.apply("to_timestamp", [call.arg(0), call.arg(1)])?, &Date, call.context),
        _ => Ok(call.takes(&[Date])?.arg(0)),
    };
    "year", "year(date)", "The year, or the years of an interval." => |call| month_part(call, |date| date.year, |months| months / 12);
    "quarter", "quarter(date)", "The quarter, from 1 to 4." => |call| date_part(call, |days| (Civil::from_days(days).month + 2) / 3);
    "month", "month(date)", "The month, from 1, or the months of an interval." => |call| month_part(call, |date| date.month, |months| months % 12);
    "day" | "dayofmonth", "day(date)", "The day of the month, or the days of an interval." => |call| match call.ty(0) {
        Type::IntervalDayTime => clock_part(call, SECONDS_PER_DAY, i64::MAX),
        _ => date_part(call, |days| Civil::from_days(days).day),
    };
    "dayofweek", "dayofweek(date)", "From 1 for Sunday to 7 for Saturday." => |call| date_part(call, |days| weekday(days) % 7 + 1);
    "weekofyear", "weekofyear(date)", "The ISO week number." => |call| date_part(call, |days| iso_week(days).1);
    "hour", "hour(time)", "The hour, or the hours of an interval." => |call| clock_part(call, 3600, 24);
    "minute", "minute(time)", "The minute, or the minutes of an interval." => |call| clock_part(call, 60, 60);
    "second", "second(time)", "The second, or the seconds of an interval." => |call| clock_part(call, 1, 60);
    "date_add", "date_add(date, days)", "The date so many days later." => |call| call.takes(&[Date, Int])?.date(|row| row.int(0).checked_add(row.int(1)));
    "date_sub", "date_sub(date, days)", "The date so many days earlier." => |call| call.takes(&[Date, Int])?.date(|row| row.int(0).checked_sub(row.int(1)));
    "datediff", "datediff(end, start)", "The number of days from start to end." => |call| call.takes(&[Date, Date])?.int(|row| row.int(0).checked_sub(row.int(1)));
    "add_months", "add_months(date, months[, pattern])", "The date so many months later, as text. A month's last day stays the last." => add_months;
    "months_between", "months_between(end, start[, round])", "The number of months, with a fraction of 31-day months." => months_between;
    "last_day", "last_day(date)", "The last day of the month, as text." => |call| call.takes(&[Date])?.bytes(TEXT, |row, out| {
        let date = Civil::from_days(row.int(0).into());
        print::date(Civil { day: date.month_length(), ..date }.days(), out);
    });
    "next_day", "next_day(date, weekday)", "The first later day that is `MO`, `TUE`, `Friday` and so on, as text."
        => |call| call.takes(&[Date, TEXT])?.bytes(TEXT, |row, out| {
            let names = |name: &&str| [&name[..2], &name[..3], name].iter().any(|form| form.eq_ignore_ascii_case(row.text(1)));
            let (days, wanted) = (i64::from(row.int(0)), WEEKDAYS.iter().position(names)? as i64);
            print::date(days + (wanted - weekday(days)).rem_euclid(7) + 1, out);
            Some(())
        });
    "date_format", "date_format(time, pattern)", "The time as text; NULL for an invalid pattern." => date_format;
    "unix_timestamp" | "to_unix_timestamp", "unix_timestamp([time | text[, pattern]])", "Seconds since 1970. As in Hive 3.1, a time without a zone counts as UTC."
        => unix_timestamp;
    "from_unixtime", "from_unixtime(seconds[, pattern])", "The time in UTC, as text." => from_unixtime;
    "to_epoch_milli", "to_epoch_milli(time)", "Milliseconds since 1970." => |call| {
        let ty = if *call.ty(0) == TimestampLocalTz { TimestampLocalTz } else { Timestamp };
        call.takes(&[ty])?.bigint(|row| row.wide(0).div_euclid(1_000_000) as i64)
    };
    "from_utc_timestamp", "from_utc_timestamp(time, zone)", "The wall-clock time in a zone at a time in UTC. An unknown zone is UTC."
        => |call| shift_zone(call, Zone::to_local);
    "to_utc_timestamp", "to_utc_timestamp(time, zone)", "The time in UTC at a wall-clock time in a zone." => |call| shift_zone(call, Zone::to_instant);
    "floor_year", "floor_year(time)", "The start of the year." => |call| floor(call.arity(1..=1)?, Unit::Months(12));
    "floor_quarter", "floor_quarter(time)", "The start of the quarter." => |call| floor(call.arity(1..=1)?, Unit::Months(3));
    "floor_month", "floor_month(time)", "The start of the month." => |call| floor(call.arity(1..=1)?, Unit::Months(1));
    "floor_week", "floor_week(time)", "The start of the week's Monday." => |call| floor(call.arity(1..=1)?, Unit::Week);
    "floor_day", "floor_day(time)", "The start of the day." => |call| floor(call.arity(1..=1)?, Unit::Nanos(NANOS_PER_DAY));
    "floor_hour", "floor_hour(time)", "The start of the hour." => |call| floor(call.arity(1..=1)?, Unit::Nanos(3600 * NANOS_PER_SECOND));
    "floor_minute", "floor_minute(time)", "The start of the minute." => |call| floor(call.arity(1..=1)?, Unit::Nanos(60 * NANOS_PER_SECOND));
    "floor_second", "floor_second(time)", "The start of the second." => |call| floor(call.arity(1..=1)?, Unit::Nanos(NANOS_PER_SECOND));
});

/// The statement's start, to the millisecond, as a value of type `ty`.
pub fn now(call: Call, ty: Type) -> Result<Typed> {
    let context = call.arity(0..=0)?.context;
    let fixed = context.settings.get("hive.test.currenttimestamp").filter(|text| !text.is_empty());
    let instant = match fixed {
        Some(text) => cast(constant::text(text), &TimestampLocalTz, context)?,
        None => constant::nanos(
            i128::from(context.now.timestamp_millis()) * 1_000_000,
            TimestampLocalTz,
        ),
    };
    cast(instant, &ty, context)
}

/// The ISO year and week: those of the week's Thursday.
pub fn iso_week(days: i64) -> (i64, i64) {
    let thursday = days - weekday(days) + 4;
    let year = Civil::from_days(thursday).year;
    (year, (thursday - Civil { year, month: 1, day: 1 }.days()) / 7 + 1)
}

fn date_part(call: Call, part: impl Fn(i64) -> i64 + Send + Sync + 'static) -> Result<Typed> {
    call.takes(&[Date])?.int(move |row| part(row.int(0).into()) as i32)
}

fn month_part(
    call: Call,
    of_date: impl Fn(Civil) -> i64 + Send + Sync + 'static,
    of_interval: fn(i32) -> i32,
) -> Result<Typed> {
    match call.ty(0) {
        Type::IntervalYearMonth => call.arity(1..=1)?.int(move |row| of_interval(row.int(0))),
        _ => date_part(call, move |days| of_date(Civil::from_days(days))),
    }
}

/// How many units of `seconds` have passed since the last `count` of them.
fn clock_part(call: Call, seconds: i64, count: i64) -> Result<Typed> {
    if *call.ty(0) == Type::IntervalDayTime {
        return call
            .arity(1..=1)?
            .int(move |row| ((row.wide(0) / NANOS_PER_SECOND) as i64 / seconds % count) as i32);
    }
    call.takes(&[Timestamp])?
        .int(move |row| split_seconds(row.wide(0)).0.div_euclid(seconds).rem_euclid(count) as i32)
}

fn add_months(call: Call) -> Result<Typed> {
    let call = call.or_default(2, constant::text("yyyy-MM-dd")).takes(&[Timestamp, Int, TEXT])?;
    let pattern = call.compile(2, DatePattern::new)?;
    call.bytes(TEXT, move |row, out| {
        let days = day_of(row.wide(0));
        let from = Civil::from_days(days);
        let day = if from.day == from.month_length() { 31 } else { from.day };
        let moved = row.wide(0)
            + midnight(Civil { day, ..from }.plus_months(row.int(1).into()).days() - days);
        pattern.write(row, |pattern| pattern.format(moved, Zone::UTC, out))
    })
}

fn months_between(call: Call) -> Result<Typed> {
    let call = call.or_default(2, Typed::new(lit(true), Type::Boolean)).takes(&[
        Timestamp,
        Timestamp,
        Type::Boolean,
    ])?;
    let rounds = call.args[2].expr == lit(true);
    let months = call.step(call.args.clone()).double(|row| {
        let [end, start] = [0, 1].map(|arg| Civil::from_days(day_of(row.wide(arg))));
        let months = ((end.year - start.year) * 12 + end.month - start.month) as f64;
        if end.day == start.day || [end, start].iter().all(|date| date.day == date.month_length()) {
            return months;
        }
        let clock = |arg| split_seconds(row.wide(arg)).0.rem_euclid(SECONDS_PER_DAY);
        months
            + ((end.day - start.day) * SECONDS_PER_DAY + clock(0) - clock(1)) as f64
                / (31 * SECONDS_PER_DAY) as f64
    })?;
    if rounds { call.apply("round", [months, constant::int(8)]) } else { Ok(months) }
}

/// An invalid pattern gives NULL for every row.
fn lenient_pattern(call: &Call) -> Result<Compiled<Option<DatePattern>>> {
    call.compile(1, |pattern| Ok(DatePattern::new(pattern).ok()))
}

fn date_format(call: Call) -> Result<Typed> {
    let zone = if *call.ty(0) == TimestampLocalTz { call.context.zone.into() } else { Zone::UTC };
    let call = call.takes(&[Timestamp, TEXT])?;
    let pattern = lenient_pattern(&call)?;
    let constant = constant_pattern(&call);
    call.kernel(TEXT, move |batch| {
        let all = format_all(batch, constant.as_ref(), |row| split_seconds(row.wide(0)).0);
        all.unwrap_or_else(|| {
            batch.bytes(&mut |row, out| {
                pattern.with(row, |pattern| {
                    Ok(pattern.as_ref().map(|pattern| pattern.format(row.wide(0), zone, out)))
                })
            })
        })
    })
}

fn from_unixtime(call: Call) -> Result<Typed> {
    let call = call.or_default(1, constant::text(DEFAULT_PATTERN)).takes(&[BigInt, TEXT])?;
    let (pattern, constant) = (call.compile(1, DatePattern::new)?, constant_pattern(&call));
    call.kernel(TEXT, move |batch| {
        format_all(batch, constant.as_ref(), |row| row.bigint(0)).unwrap_or_else(|| {
            batch.bytes(&mut |row, out| {
                let time = i128::from(row.bigint(0).wrapping_mul(1000)) * 1_000_000;
                pattern.write(row, |pattern| pattern.format(time, Zone::UTC, out))
            })
        })
    })
}

fn constant_pattern(call: &Call) -> Option<DatePattern> {
    DatePattern::new(call.literal_text(1)?).ok()
}

/// Formats a whole batch at once, if the pattern and the times allow it.
fn format_all(
    batch: &Batch,
    pattern: Option<&DatePattern>,
    seconds: impl Fn(Row) -> i64,
) -> Option<Result<ArrayRef>> {
    let (pattern, times) = (pattern?, batch.iter().flatten().map(seconds).collect_vec());
    let texts = pattern.format_all(&times)?;
    let width = texts.len().checked_div(times.len())? as i64;
    let lengths = batch.iter().map(|row| row.map_or(0, |_| width)).collect_vec();
    let builder = ViewBuilder::packed(&texts, &lengths, 0, batch.nulls.as_ref());
    Some(builder.and_then(ViewBuilder::into_text).map(|texts| Arc::new(texts) as ArrayRef))
}

fn unix_timestamp(mut call: Call) -> Result<Typed> {
    let context = call.context;
    if call.args.is_empty() {
        return cast(now(call, TimestampLocalTz)?, &BigInt, context);
    }
    if call.ty(0).is_time() {
        let time = call.arity(1..=2)?.arg(0);
        return cast(
            if time.ty == Date { cast(time, &Timestamp, context)? } else { time },
            &BigInt,
            context,
        );
    }
    call = call.or_default(1, constant::text(DEFAULT_PATTERN)).takes(&[TEXT, TEXT])?;
    let pattern = lenient_pattern(&call)?;
    call.bigint(move |row| {
        let time = pattern.with(row, |pattern| {
            Ok(pattern.as_ref().and_then(|pattern| pattern.parse(row.text(0))))
        })?;
        Ok(time.map(|(local, zone, _)| {
            (zone.unwrap_or(Zone::UTC).to_instant(local) / NANOS_PER_SECOND) as i64
        }))
    })
}

fn shift_zone(mut call: Call, shift: fn(Zone, i128) -> i128) -> Result<Typed> {
    if call.ty(0).is_numeric() {
        call.args[0] = cast(call.arg(0), &Timestamp, call.context)?;
    }
    let call = call.takes(&[Timestamp, TEXT])?;
    let zone = call.compile(1, |name| Ok(Zone::parse(name).unwrap_or(Zone::UTC)))?;
    call.wide(Timestamp, move |row| zone.with(row, |zone| Ok(Some(shift(*zone, row.wide(0))))))
}

/// A span of the calendar that a time can be cut down to the start of.
#[derive(Clone, Copy)]
pub enum Unit {
    Months(i64),
    /// So many years, counted from the year 1.
    Era(i64),
    Week,
    Nanos(i128),
}

impl Unit {
    pub fn start(self, time: i128) -> i128 {
        let days = day_of(time);
        let first_of = |year, month| midnight(Civil { year, month, day: 1 }.days());
        match self {
            Self::Nanos(length) => time - time.rem_euclid(length),
            Self::Week => midnight(days - weekday(days) + 1),
            Self::Era(years) => {
                first_of((Civil::from_days(days).year - 1).div_euclid(years) * years + 1, 1)
            }
            Self::Months(length) => {
                let Civil { year, month, .. } = Civil::from_days(days);
                first_of(0, (year * 12 + month - 1).div_euclid(length) * length + 1)
            }
        }
    }
}

/// Cuts the first argument down to the start of its `unit`.
pub fn floor(call: Call, unit: Unit) -> Result<Typed> {
    let (ty, zone) = match call.ty(0) {
        TimestampLocalTz => (TimestampLocalTz, call.context.zone.into()),
        _ => (Timestamp, Zone::UTC),
    };
    call.convert(0, &ty)?
        .wide(ty, move |row| zone.to_instant(unit.start(zone.to_local(row.wide(0)))))
}

/// `trunc` of a date.
pub fn truncate(call: Call) -> Result<Typed> {
    call.takes(&[Date, TEXT])?.bytes(TEXT, |row, out| {
        let months = match row.text(1) {
            "MONTH" | "MON" | "MM" => 1,
            "QUARTER" | "Q" => 3,
            "YEAR" | "YYYY" | "YY" => 12,
            _ => return None,
        };
        print::date(day_of(Unit::Months(months).start(midnight(row.int(0)))), out);
        Some(())
    })
}
