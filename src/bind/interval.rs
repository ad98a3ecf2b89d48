//! INTERVAL literals, in Hive's forms and in PostgreSQL's.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::lit;

use super::{Binder, literal};
use crate::error::Result;
use crate::sql::ast::{self, IntervalUnit};
use crate::types::{Type, Typed, parse};
use crate::{error, functions};

/// Has the storage of a day-time interval, which counts seconds.
const SECONDS: Type = Type::Decimal(38, 9);
const NANOS_PER_SECOND: i128 = 1_000_000_000;

impl Binder<'_> {
    pub fn interval(&mut self, value: &ast::Expr, unit: IntervalUnit) -> Result<Typed> {
        let is_count = matches!(unit, IntervalUnit::Months(_) | IntervalUnit::Seconds(_));
        let value = self.expr_like(value, if is_count { &Type::Int } else { &Type::String })?;
        let (count, factor, stored, ty) = match unit {
            IntervalUnit::YearToMonth => return self.parsed(value, &Type::IntervalYearMonth),
            IntervalUnit::DayToSecond => return self.parsed(value, &Type::IntervalDayTime),
            IntervalUnit::InText => return self.interval_in_text(value),
            IntervalUnit::Months(months) => (Type::Int, months, Type::Int, Type::IntervalYearMonth),
            IntervalUnit::Seconds(seconds) => {
                (Type::Decimal(27, 9), seconds, SECONDS, Type::IntervalDayTime)
            }
        };
        let product =
            self.function("*", vec![self.parsed(value, &count)?, literal::int(factor)])?;
        Ok(Typed::new(self.convert(product, &stored)?.expr, ty))
    }

    /// Reads a string literal as an interval where only one can stand: `time + '1 day'`.
    pub fn with_intervals(&self, function: &str, mut arguments: Vec<Typed>) -> Result<Vec<Typed>> {
        let follows_time = arguments.first().is_some_and(|first| first.ty.is_time());
        let place = match function {
            "+" if follows_time => 1,
            "generate_series" if follows_time => 2,
            "date_bin" => 0,
            _ => return Ok(arguments),
        };
        if let Some(text) = arguments.get_mut(place).filter(|it| it.ty == Type::String) {
            *text = self.interval_in_text(text.clone())?;
        }
        Ok(arguments)
    }

    fn interval_in_text(&self, value: Typed) -> Result<Typed> {
        let constant = functions::constant(&value)?;
        let Some(text) = constant.as_ref().and_then(|text| text.try_as_str()?) else {
            return if value.ty.is_interval() {
                Ok(value)
            } else {
                self.parsed(value, &Type::IntervalDayTime)
            };
        };
        let parts = months_and_nanos(text)
            .ok_or_else(|| error!(InvalidDatetimeFormat, "'{text}' is not an interval"))?;
        match parts {
            (0, nanos) => {
                Ok(literal::of(ScalarValue::Decimal128(Some(nanos), 38, 9), Type::IntervalDayTime))
            }
            (months, 0) => Ok(Typed::new(lit(months), Type::IntervalYearMonth)),
            _ => Err(error!(
                FeatureNotSupported,
                "an interval of both months and days is not supported"
            )
            .hint("Add two intervals, one after the other.")),
        }
    }
}

/// Reads PostgreSQL's `1 day 2 hours`, `3 mons`, `15m`, `1 day 02:30:00` and `2 days ago`.
fn months_and_nanos(text: &str) -> Option<(i32, i128)> {
    let text = text.to_lowercase();
    let (mut rest, sign) =
        text.trim().strip_suffix("ago").map_or((text.trim(), 1), |rest| (rest.trim(), -1));
    let (mut months, mut nanos) = (0_i128, 0_i128);
    loop {
        let (number, after) =
            rest.split_at(rest.find(|c: char| !"+-.:0123456789".contains(c)).unwrap_or(rest.len()));
        let after = after.trim_start();
        let (unit, after) =
            after.split_at(after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len()));
        let billionths = |number: &str| parse::decimal(number.as_bytes(), 27, 9);
        if number.contains(':') {
            let parts = number.trim_start_matches(['+', '-']).splitn(3, ':').zip([3600, 60, 1]);
            let clock: i128 = parts
                .map(|(part, seconds)| Some(billionths(part)? * seconds))
                .sum::<Option<_>>()?;
            nanos += if number.starts_with('-') { -clock } else { clock };
        } else {
            match postgres_unit(unit)? {
                (each, 0) => months += billionths(number)? * each,
                (_, each) => nanos += billionths(number)?.checked_mul(each)? / NANOS_PER_SECOND,
            }
        }
        rest = after.trim_start_matches([' ', ',']);
        if rest.is_empty() {
            // As in PostgreSQL, a fraction of a month counts 30 days to the month.
            nanos += months % NANOS_PER_SECOND * 30 * 86400;
            return Some((i32::try_from(sign * months / NANOS_PER_SECOND).ok()?, sign * nanos));
        }
    }
}

/// The months or the nanoseconds in one `unit`.
fn postgres_unit(unit: &str) -> Option<(i128, i128)> {
    let full = match unit {
        "ms" | "millisecond" | "milliseconds" => return Some((0, 1_000_000)),
        "us" | "microsecond" | "microseconds" => return Some((0, 1_000)),
        "decade" | "decades" => return Some((120, 0)),
        "quarter" | "quarters" => return Some((3, 0)),
        "y" | "yr" | "yrs" => "year",
        "mon" | "mons" => "month",
        "w" => "week",
        "d" => "day",
        "h" | "hr" | "hrs" => "hour",
        "m" | "min" | "mins" => "minute",
        "" | "s" | "sec" | "secs" => "second",
        other => other,
    };
    match IntervalUnit::named(full)? {
        IntervalUnit::Months(months) => Some((months.into(), 0)),
        IntervalUnit::Seconds(seconds) => Some((0, i128::from(seconds) * NANOS_PER_SECOND)),
        _ => None,
    }
}
