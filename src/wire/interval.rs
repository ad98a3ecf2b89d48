//! PostgreSQL's one interval type, which stands for both of Hive's.

use std::io::Write;

use bytes::{Buf, BufMut};

use crate::types::calendar::{NANOS_PER_DAY, NANOS_PER_SECOND};
use crate::types::{parse, print};

const NANOS_PER_MINUTE: i128 = 60 * NANOS_PER_SECOND;
const NANOS_PER_HOUR: i128 = 60 * NANOS_PER_MINUTE;

#[derive(Clone, Copy, Debug, Default)]
pub struct Interval {
    pub months: i32,
    pub nanos: i128,
}

impl Interval {
    pub fn write_binary(self, out: &mut Vec<u8>) {
        out.put_i64((self.nanos % NANOS_PER_DAY / 1000) as i64);
        out.put_i32((self.nanos / NANOS_PER_DAY).clamp(i32::MIN.into(), i32::MAX.into()) as i32);
        out.put_i32(self.months);
    }

    pub fn read_binary(mut bytes: &[u8]) -> Option<Self> {
        (bytes.len() == 16).then(|| {
            let nanos =
                i128::from(bytes.get_i64()) * 1000 + i128::from(bytes.get_i32()) * NANOS_PER_DAY;
            Self { nanos, months: bytes.get_i32() }
        })
    }

    /// `1 year 2 mons` or `-3 days -04:05:06.5`.
    pub fn write_text(self, out: &mut Vec<u8>) {
        let start = out.len();
        let (months, time) = (i128::from(self.months), self.nanos % NANOS_PER_DAY);
        for (count, unit) in
            [(months / 12, "year"), (months % 12, "mon"), (self.nanos / NANOS_PER_DAY, "day")]
        {
            if count != 0 {
                let _ = write!(out, "{count} {unit}{} ", if count == 1 { "" } else { "s" });
            }
        }
        if time == 0 && out.len() > start {
            out.pop();
            return;
        }
        out.extend((time < 0).then_some(b'-'));
        let mut clock = Vec::new();
        print::timestamp(time.abs(), &mut clock);
        out.extend_from_slice(&clock["1970-01-01 ".len()..]);
    }

    /// `P1Y2M` or `P3DT4H5M6.5S`.
    pub fn write_iso(self, out: &mut Vec<u8>) {
        let (time, months) = (self.nanos % NANOS_PER_DAY, self.months);
        let (days, hours, minutes) = (
            self.nanos / NANOS_PER_DAY,
            time / NANOS_PER_HOUR,
            time % NANOS_PER_HOUR / NANOS_PER_MINUTE,
        );
        let seconds = (time % NANOS_PER_MINUTE) as f64 / 1e9;
        let _ =
            write!(out, "P{}Y{}M{days}DT{hours}H{minutes}M{seconds}S", months / 12, months % 12);
    }

    /// Reads what [`Self::write_text`] writes, with units spelled out or not, and Hive's forms.
    pub fn parse(text: &str) -> Option<Self> {
        if let Some(months) = parse::interval_year_month(text.as_bytes()) {
            return Some(Self { months, nanos: 0 });
        }
        if let Some(nanos) = parse::interval_day_time(text.as_bytes()) {
            return Some(Self { months: 0, nanos });
        }
        let (mut total, mut words) = (Self::default(), text.split_whitespace());
        while let Some(word) = words.next() {
            if word.contains(':') {
                let parts = word.trim_start_matches(['+', '-']).split(':').zip([3600, 60, 1]);
                let nanos: i128 = parts
                    .map(|(part, seconds)| Some(billionths(part)? * seconds))
                    .sum::<Option<_>>()?;
                total.nanos += if word.starts_with('-') { -nanos } else { nanos };
                continue;
            }
            let months =
                |each: i32| word.parse::<i32>().ok()?.checked_mul(each)?.checked_add(total.months);
            match words.next()?.to_lowercase().trim_end_matches('s') {
                "year" => total.months = months(12)?,
                "mon" | "month" => total.months = months(1)?,
                "week" => total.nanos += billionths(word)? * 7 * 86_400,
                "day" => total.nanos += billionths(word)? * 86_400,
                "hour" => total.nanos += billionths(word)? * 3600,
                "min" | "minute" => total.nanos += billionths(word)? * 60,
                "sec" | "second" => total.nanos += billionths(word)?,
                "millisecond" => total.nanos += billionths(word)? / 1000,
                "microsecond" => total.nanos += billionths(word)? / 1_000_000,
                _ => return None,
            }
        }
        (!text.trim().is_empty()).then_some(total)
    }
}

fn billionths(number: &str) -> Option<i128> {
    parse::decimal(number.as_bytes(), 22, 9)
}
