//! The templates of PostgreSQL's `to_char`, `to_timestamp` and `to_number`.

use super::date::iso_week;
use crate::error::Result;
use crate::functions::call::Call;
use crate::types::calendar::{
    Civil, NANOS_PER_DAY, NANOS_PER_SECOND, Zone, day_of, midnight, weekday,
};
use crate::types::date_pattern::{DatePattern, MONTHS, WEEKDAYS, take_name};
use crate::types::{Type, Typed, decimal, print};
use crate::{bail, error};

/// Each field's name and its width when padded. A name comes before those that it starts with.
const FIELDS: &[(&str, usize)] = &[
    ("YYYY", 4),
    ("IYYY", 4),
    ("YY", 2),
    ("Q", 1),
    ("MONTH", 9),
    ("MON", 3),
    ("MM", 2),
    ("WW", 2),
    ("IW", 2),
    ("W", 1),
    ("DAY", 9),
    ("DY", 3),
    ("DDD", 3),
    ("DD", 2),
    ("ID", 1),
    ("D", 1),
    ("HH24", 2),
    ("HH12", 2),
    ("HH", 2),
    ("MI", 2),
    ("SSSS", 1),
    ("SS", 2),
    ("MS", 3),
    ("US", 6),
    ("AM", 2),
    ("PM", 2),
    ("TZ", 0),
    ("OF", 0),
];

pub struct Template(Vec<Part>);

enum Part {
    Literal(char),
    /// A name from [`FIELDS`], its width, its spelling in the template, and whether it is padded.
    Field(&'static str, usize, String, bool),
}

/// The day, or an error if the calendar has none such.
pub fn checked_days(date: Civil) -> Result<i64> {
    if Civil::from_days(date.days()) != date {
        bail!(
            DatetimeFieldOverflow,
            "there is no date {}-{:02}-{:02}",
            date.year,
            date.month,
            date.day
        );
    }
    Ok(date.days())
}

impl Template {
    pub fn new(mut text: &str) -> Result<Self> {
        let (mut parts, mut is_quoted, mut is_padded) = (Vec::new(), false, true);
        while let Some(character) = text.chars().next() {
            let starts_with = |name: &str| {
                !is_quoted
                    && text.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name))
            };
            let mut length = character.len_utf8();
            if starts_with("FM") || starts_with("TM") {
                (is_padded, length) = (false, 2);
            } else if let Some((name, width)) = FIELDS.iter().find(|(name, _)| starts_with(name)) {
                length = name.len();
                parts.push(Part::Field(
                    name,
                    *width,
                    text[..length].to_owned(),
                    std::mem::replace(&mut is_padded, true),
                ));
            } else if character == '"' {
                is_quoted = !is_quoted;
            } else {
                parts.push(Part::Literal(character));
            }
            text = &text[length..];
        }
        Ok(Self(parts))
    }

    pub fn format(&self, local: i128, zone: Zone, out: &mut Vec<u8>) {
        let days = day_of(local);
        let (date, nanos) = (Civil::from_days(days), local.rem_euclid(NANOS_PER_DAY) as i64);
        let (seconds, of_year) =
            (nanos / 1_000_000_000, days - Civil { month: 1, day: 0, ..date }.days());
        for part in &self.0 {
            let (name, width, spelling) = match part {
                Part::Literal(character) => {
                    out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                    continue;
                }
                Part::Field(name, width, spelling, is_padded) => {
                    (*name, if *is_padded { *width } else { 0 }, spelling)
                }
            };
            let mut word = |word: &str| {
                let word = match spelling.as_bytes() {
                    [b'a'..=b'z', ..] => word.to_lowercase(),
                    [_, b'A'..=b'Z', ..] => word.to_uppercase(),
                    _ => word.to_owned(),
                };
                out.extend_from_slice(format!("{word:width$}").as_bytes());
            };
            let (month, day) =
                (MONTHS[date.month as usize - 1], WEEKDAYS[weekday(days) as usize - 1]);
            match name {
                "MONTH" => word(month),
                "MON" => word(&month[..3]),
                "DAY" => word(day),
                "DY" => word(&day[..3]),
                "AM" | "PM" => word(if seconds < 12 * 3600 { "AM" } else { "PM" }),
                "TZ" | "OF" => {
                    let pattern = DatePattern::new(if name == "TZ" { "z" } else { "XXX" });
                    pattern.iter().for_each(|pattern| pattern.format(local, zone, out));
                }
                _ => {
                    let number = match name {
                        "YYYY" => date.year,
                        "IYYY" => iso_week(days).0,
                        "YY" => date.year % 100,
                        "Q" => (date.month + 2) / 3,
                        "MM" => date.month,
                        "WW" => (of_year + 6) / 7,
                        "IW" => iso_week(days).1,
                        "W" => (date.day + 6) / 7,
                        "DDD" => of_year,
                        "DD" => date.day,
                        "ID" => weekday(days),
                        "D" => weekday(days) % 7 + 1,
                        "HH24" => seconds / 3600,
                        "MI" => seconds / 60 % 60,
                        "SSSS" => seconds,
                        "SS" => seconds % 60,
                        "MS" => nanos / 1_000_000 % 1000,
                        "US" => nanos / 1000 % 1_000_000,
                        _ => (seconds / 3600 + 11) % 12 + 1,
                    };
                    print::padded(number, width, out);
                }
            }
        }
    }

    /// The wall-clock time that `text` names.
    pub fn parse(&self, text: &str) -> Result<i128> {
        let invalid =
            || error!(InvalidDatetimeFormat, "\"{text}\" does not match the date template");
        let (mut date, mut nanos, mut rest) = (Civil { year: 1, month: 1, day: 1 }, 0, text);
        for part in &self.0 {
            if rest.is_empty() {
                break;
            }
            let (name, width) = match part {
                Part::Literal(literal) => {
                    rest = rest
                        .strip_prefix(|next: char| next == *literal || !next.is_alphanumeric())
                        .unwrap_or(rest);
                    continue;
                }
                Part::Field(name, width, ..) => (*name, *width),
            };
            rest = rest.trim_start();
            let digits = rest.bytes().take(width).take_while(u8::is_ascii_digit).count();
            let number;
            (number, rest) = match name {
                "MONTH" | "MON" => take_name(&MONTHS, rest),
                "DAY" | "DY" => take_name(&WEEKDAYS, rest),
                "AM" | "PM" => take_name(&["AM", "PM"], rest),
                _ => rest[..digits].parse().ok().map(|number| (number, &rest[digits..])),
            }
            .ok_or_else(invalid)?;
            let seconds = |count: i64| i128::from(count) * NANOS_PER_SECOND;
            match name {
                "YYYY" => date.year = number,
                "YY" => date.year = number + if number < 70 { 2000 } else { 1900 },
                "MONTH" | "MON" | "MM" => date.month = number,
                "DD" => date.day = number,
                "DDD" => date = Civil::from_days(Civil { month: 1, day: number, ..date }.days()),
                "HH24" if number < 24 => nanos += seconds(number * 3600),
                "HH12" | "HH" if (1..=12).contains(&number) => nanos += seconds(number % 12 * 3600),
                "AM" | "PM" => nanos += seconds((number - 1) * 12 * 3600),
                "MI" if number < 60 => nanos += seconds(number * 60),
                "SS" if number < 60 => nanos += seconds(number),
                "MS" | "US" => nanos += i128::from(number) * decimal::power(9 - digits as u8),
                "DAY" | "DY" => {}
                "HH24" | "HH12" | "HH" | "MI" | "SS" => return Err(invalid()),
                _ => bail!(
                    FeatureNotSupported,
                    "the template field {name} is not supported in reading a date"
                ),
            }
        }
        Ok(midnight(checked_days(date)?) + nanos)
    }
}

/// `to_char` of a number, for templates of `9`, `0`, `,` and `.` that may begin with `FM`.
pub fn format_number(call: Call) -> Result<Typed> {
    call.takes(&[Type::Decimal(38, 12), Type::String])?.text(|row, out| {
        let template = row.text(1).to_uppercase().replace('G', ",").replace('D', ".");
        let (is_tight, template) =
            template.strip_prefix("FM").map_or((false, template.as_str()), |rest| (true, rest));
        let (whole, fraction) = template.split_once('.').unwrap_or((template, ""));
        if !whole.chars().all(|mark| "09,".contains(mark))
            || !fraction.chars().all(|mark| "09".contains(mark))
            || fraction.len() > 12
        {
            bail!(FeatureNotSupported, "the number template \"{}\" is not supported", row.text(1));
        }
        let value = decimal::divide(row.wide(0), decimal::power(12 - fraction.len() as u8));
        let digits = format!("{:0width$}", value.unsigned_abs(), width = fraction.len().max(1));
        let (before, after) = digits.split_at(digits.len() - fraction.len());
        let mut before = before.chars().rev().peekable();
        let padded_from = whole.find('0').unwrap_or(whole.len());
        let place = |(at, mark): (usize, char)| match mark {
            _ if before.peek().is_none() && at < padded_from => None,
            ',' => Some(','),
            _ => before.next().or(Some('0')),
        };
        let places: Vec<char> = whole.char_indices().rev().map_while(place).collect();
        let mut text: String =
            (value < 0).then_some('-').into_iter().chain(places.into_iter().rev()).collect();
        if template.contains('.') {
            let needed =
                after.trim_end_matches('0').len().max(fraction.trim_end_matches('9').len());
            text.extend([".", if is_tight { &after[..needed] } else { after }]);
        }
        if before.peek().is_some() {
            text = template.replace(['0', '9'], "#");
        }
        *out = format!("{text:>width$}", width = if is_tight { 0 } else { template.len() + 1 });
        Ok(Some(()))
    })
}

/// `to_number`. The result has as many decimals as the template, which must be a constant.
pub fn parse_number(call: Call) -> Result<Typed> {
    let call = call.takes(&[Type::String, Type::String])?;
    let written = call.constant_text(1)?;
    let template = written.to_uppercase().replace("FM", "").replace("MI", "S");
    let template = template.replace('G', ",").replace('D', ".").replace('0', "9");
    let scale = template.split_once('.').map_or(0, |(_, fraction)| fraction.matches('9').count());
    if template.contains(|mark: char| mark == '"' || (mark.is_alphabetic() && !"SL".contains(mark)))
        || template.matches('.').count() > 1
        || template.matches('9').count() > decimal::MAX_PRECISION.into()
    {
        bail!(FeatureNotSupported, "the number template \"{written}\" is not supported");
    }
    call.wide(Type::Decimal(decimal::MAX_PRECISION, scale as u8), move |row| {
        let text = row.text(0);
        read_number(text, &template, scale).map(Some).ok_or_else(|| {
            error!(InvalidTextRepresentation, "\"{text}\" does not match the number template")
        })
    })
}

/// As in PostgreSQL, a place for a digit passes over whatever else stands there, and text beyond the
/// template is not read.
fn read_number(text: &str, template: &str, scale: usize) -> Option<i128> {
    let mut text = text.chars().peekable();
    let (mut digits, mut decimals, mut is_negative) = (String::new(), None, false);
    let is_sign = |next: &char| "+-".contains(*next);
    for mark in template.chars() {
        match mark {
            '9' | '.' => {
                text.next_if_eq(&' ');
                if digits.is_empty() {
                    is_negative |= text.next_if(is_sign) == Some('-');
                }
                match text.next() {
                    Some(digit @ '0'..='9') if decimals != Some(scale) => {
                        digits.push(digit);
                        decimals = decimals.map(|count| count + 1);
                    }
                    Some('.') if template.contains('.') => decimals = decimals.or(Some(0)),
                    Some('-') if template.contains('S') => is_negative = true,
                    _ => {}
                }
            }
            'S' => is_negative |= text.next_if(is_sign) == Some('-'),
            ',' => drop(text.next_if_eq(&',')),
            'L' => drop(text.next_if(|next| !next.is_ascii_digit() && !"+-.,".contains(*next))),
            _ => drop(text.next()),
        }
    }
    let value = decimal::rescale(digits.parse().ok()?, decimals.unwrap_or(0) as u8, scale as u8)?;
    decimal::fit(if is_negative { -value } else { value }, decimal::MAX_PRECISION)
}
