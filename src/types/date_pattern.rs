//! The patterns of `java.text.SimpleDateFormat`, in the US locale and with its lenient parsing.

use std::ops::Range;

use chrono::{DateTime, TimeZone};

use crate::bail;
use crate::error::Result;
use crate::types::calendar::{
    Civil, NANOS_PER_SECOND, SECONDS_PER_DAY, Zone, day_of, midnight, split_seconds, weekday,
};
use crate::types::print;

pub const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const WEEKDAYS: [&str; 7] =
    ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/// Stands for Joda-Time's `S`.
const FRACTION: u8 = b'f';

#[derive(Debug)]
pub struct DatePattern {
    parts: Vec<Part>,
    stencil: Option<Stencil>,
}

/// A pattern of literals and the usual pairs of digits, whose text always has the same length.
#[derive(Debug, Default)]
struct Stencil {
    text: Vec<u8>,
    /// Where each pair goes, and its place in [`Stencil::PAIRS`].
    holes: Vec<(usize, usize)>,
}

impl Stencil {
    /// `C` is the century.
    const PAIRS: [u8; 7] = *b"CyMdHms";
    /// The seconds of the years 1 to 9999.
    const YEARS: Range<i64> = -62_135_596_800..253_402_300_800;

    fn new(parts: &[Part]) -> Option<Self> {
        let mut stencil = Self::default();
        for part in parts {
            match part {
                Part::Literal(text) => stencil.text.extend(text.bytes()),
                Part::Number(b'y', 4) => b"Cy".iter().try_for_each(|half| stencil.cut(half))?,
                Part::Number(letter, 2) => stencil.cut(letter)?,
                _ => return None,
            }
        }
        Some(stencil)
    }

    fn cut(&mut self, letter: &u8) -> Option<()> {
        self.holes.push((self.text.len(), Self::PAIRS.iter().position(|pair| pair == letter)?));
        self.text.extend(b"00");
        Some(())
    }

    /// `time` is in [`Self::YEARS`], and `text` is a copy of the stencil's.
    #[inline(always)]
    fn fill(&self, time: i64, text: &mut [u8]) {
        let seconds = (time - Self::YEARS.start) as u64;
        let (days, clock) = (seconds / SECONDS_PER_DAY as u64, seconds % SECONDS_PER_DAY as u64);
        let date = Civil::from_days(i64::from(days as u32) + Self::YEARS.start / SECONDS_PER_DAY);
        let [year, month, day, clock] =
            [date.year, date.month, date.day, clock as i64].map(|n| n as u32);
        let pairs = [year / 100, year % 100, month, day, clock / 3600, clock / 60 % 60, clock % 60];
        for &(at, pair) in &self.holes {
            text[at..at + 2].copy_from_slice(&print::two_digits(pairs[pair]));
        }
    }
}

#[derive(Debug)]
enum Part {
    Literal(String),
    /// A pattern letter, and how often it is repeated.
    Number(u8, usize),
    Name(u8, usize),
}

/// The Sunday on which the week of `days` begins.
fn week_start(days: i64) -> i64 {
    days - weekday(days) % 7
}

fn new_year(year: i64) -> i64 {
    Civil { year, month: 1, day: 1 }.days()
}

impl DatePattern {
    pub fn new(pattern: &str) -> Result<Self> {
        let (mut parts, mut is_quoted) = (Vec::new(), false);
        let mut characters = pattern.chars().peekable();
        while let Some(character) = characters.next() {
            if character == '\'' && characters.next_if_eq(&'\'').is_none() {
                is_quoted = !is_quoted;
            } else if character.is_ascii_alphabetic() && !is_quoted {
                if !"GyYMLwWDdFEuaHkKhmsSzZX".contains(character) {
                    bail!(
                        InvalidDatetimeFormat,
                        "the date pattern \"{pattern}\" has the unknown letter {character}"
                    );
                }
                let repeats = std::iter::from_fn(|| characters.next_if_eq(&character)).count();
                let is_name =
                    "GEazZX".contains(character) || ("ML".contains(character) && repeats >= 2);
                parts.push(if is_name { Part::Name } else { Part::Number }(
                    character as u8,
                    repeats + 1,
                ));
            } else if let Some(Part::Literal(text)) = parts.last_mut() {
                text.push(character);
            } else {
                parts.push(Part::Literal(character.into()));
            }
        }
        if is_quoted {
            bail!(InvalidDatetimeFormat, "the date pattern \"{pattern}\" has an unclosed quote");
        }
        Ok(Self { stencil: Stencil::new(&parts), parts })
    }

    /// A pattern of Joda-Time, for parsing. There `S` is a fraction, and `Y` an ordinary year.
    pub fn joda(pattern: &str) -> Result<Self> {
        let translate = |part| match part {
            Part::Number(b'S', width) => Part::Number(FRACTION, width),
            Part::Number(b'Y', width) => Part::Number(b'y', width),
            other => other,
        };
        let parts = Self::new(pattern)?.parts.into_iter().map(translate).collect();
        Ok(Self { parts, stencil: None })
    }

    /// Many times, in seconds, as texts of one length that lie end to end. Gives nothing unless the
    /// pattern is of plain numbers and each year has four digits.
    pub fn format_all(&self, times: &[i64]) -> Option<Vec<u8>> {
        let stencil = self.stencil.as_ref().filter(|stencil| !stencil.text.is_empty())?;
        times.iter().all(|time| Stencil::YEARS.contains(time)).then(|| {
            let mut texts = stencil.text.repeat(times.len());
            let pairs = times.iter().zip(texts.chunks_exact_mut(stencil.text.len()));
            pairs.for_each(|(time, text)| stencil.fill(*time, text));
            texts
        })
    }

    /// Appends a wall-clock time. `zone` serves only the letters that name it.
    pub fn format(&self, local: i128, zone: Zone, out: &mut Vec<u8>) {
        let (seconds, nanos) = split_seconds(local);
        let (days, clock) =
            (seconds.div_euclid(SECONDS_PER_DAY), seconds.rem_euclid(SECONDS_PER_DAY));
        let date = Civil::from_days(days);
        for part in &self.parts {
            match *part {
                Part::Literal(ref text) => match text.as_bytes() {
                    [byte] => out.push(*byte),
                    bytes => out.extend_from_slice(bytes),
                },
                Part::Name(letter, width) => write_name(letter, width, local, zone, out),
                Part::Number(letter, width) => {
                    let number = match letter {
                        b'y' if width != 2 && date.year > 0 => date.year,
                        b'M' | b'L' => date.month,
                        b'd' => date.day,
                        b'H' => clock / 3600,
                        b'm' => clock / 60 % 60,
                        b's' => clock % 60,
                        b'S' => i64::from(nanos / 1_000_000),
                        _ => rare_number(letter, width, days, clock / 3600),
                    };
                    print::padded(number, width, out);
                }
            }
        }
    }

    /// Reads a wall-clock time and its zone, if it names one, from the start of `text`. Also
    /// returns the text that is left.
    pub fn parse<'a>(&self, mut text: &'a str) -> Option<(i128, Option<Zone>, &'a str)> {
        let mut fields = Fields::default();
        for (index, part) in self.parts.iter().enumerate() {
            let (letter, width) = match part {
                Part::Literal(literal) => {
                    text = text.strip_prefix(literal.as_str())?;
                    continue;
                }
                Part::Number(letter, width) | Part::Name(letter, width) => (*letter, *width),
            };
            text = text.trim_start_matches([' ', '\t']);
            if let Part::Name(..) = part {
                text = fields.read_name(letter, text)?;
                continue;
            }
            // The width limits a number only when another follows at once.
            let most = if let Some(Part::Number(..)) = self.parts.get(index + 1) {
                width.min(9)
            } else {
                9
            };
            let sign = usize::from(text.starts_with('-'));
            let digits = text.bytes().skip(sign).take(most).take_while(u8::is_ascii_digit).count();
            let number: i64 = text[..sign + digits].parse().ok()?;
            text = &text[sign + digits..];
            match letter {
                b'y' | b'Y' if width <= 2 && digits == 2 => fields.set(letter, nearby_year(number)),
                FRACTION => fields.set(b'S', number * 1000 / 10_i64.pow(digits as u32)),
                _ => fields.set(letter, number),
            }
        }
        Some((fields.local(), fields.zone, text))
    }
}

/// Kept out of line, or the compiler would work all of these out for every pattern.
#[inline(never)]
fn rare_number(letter: u8, width: usize, days: i64, hour: i64) -> i64 {
    let date = Civil::from_days(days);
    // A week belongs to the year of its Saturday.
    let week_year = || Civil::from_days(week_start(days) + 6).year;
    let weeks_since = |first: i64| (week_start(days) - week_start(first)) / 7 + 1;
    match letter {
        b'y' | b'Y' => {
            let year = if letter == b'y' { date.year } else { week_year() };
            let of_era = if year > 0 { year } else { 1 - year };
            if width == 2 { of_era % 100 } else { of_era }
        }
        b'k' => (hour + 23) % 24 + 1,
        b'K' => hour % 12,
        b'h' => (hour + 11) % 12 + 1,
        b'w' => weeks_since(new_year(week_year())),
        b'W' => weeks_since(days - date.day + 1),
        b'D' => days - new_year(date.year) + 1,
        b'F' => (date.day + 6) / 7,
        _ => weekday(days),
    }
}

#[inline(never)]
fn write_name(letter: u8, width: usize, local: i128, zone: Zone, out: &mut Vec<u8>) {
    let days = day_of(local);
    let name = |name: &'static str| if width < 4 { &name[..3] } else { name };
    let text = match letter {
        b'M' | b'L' => name(MONTHS[Civil::from_days(days).month as usize - 1]),
        b'E' => name(WEEKDAYS[weekday(days) as usize - 1]),
        b'G' => ["BC", "AD"][usize::from(Civil::from_days(days).year > 0)],
        b'a' => ["AM", "PM"][usize::from(local - midnight(days) >= 12 * 3600 * NANOS_PER_SECOND)],
        _ => &zone_text(letter, width, zone, split_seconds(zone.to_instant(local)).0),
    };
    out.extend_from_slice(text.as_bytes());
}

/// A two-digit year lies in the century that began 80 years ago.
fn nearby_year(digits: i64) -> i64 {
    let first = Civil::from_days(chrono::Utc::now().timestamp() / SECONDS_PER_DAY).year - 80;
    first + (digits - first).rem_euclid(100)
}

fn zone_text(letter: u8, width: usize, zone: Zone, utc_seconds: i64) -> String {
    let offset = zone.offset_at(utc_seconds);
    let (sign, hours, minutes) =
        (if offset < 0 { '-' } else { '+' }, offset.abs() / 3600, offset.abs() / 60 % 60);
    match (letter, width, zone, DateTime::from_timestamp(utc_seconds, 0)) {
        (b'z', _, Zone::Region(zone), Some(time)) => {
            zone.offset_from_utc_datetime(&time.naive_utc()).to_string()
        }
        (b'z', ..) => "UTC".to_owned(),
        (b'X', ..) if offset == 0 => "Z".to_owned(),
        (b'X', 1, ..) => format!("{sign}{hours:02}"),
        (b'X', 3.., ..) => format!("{sign}{hours:02}:{minutes:02}"),
        _ => format!("{sign}{hours:02}{minutes:02}"),
    }
}

/// The fields that a text has given so far.
#[derive(Default)]
struct Fields {
    year: Option<i64>,
    week_year: Option<i64>,
    week: Option<i64>,
    weekday: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    millis: i64,
    has_24_hours: bool,
    is_afternoon: bool,
    is_before_christ: bool,
    zone: Option<Zone>,
}

/// Zone abbreviations that name one offset, in hours.
const ABBREVIATIONS: [(&str, i32); 10] = [
    ("EST", -5),
    ("EDT", -4),
    ("CST", -6),
    ("CDT", -5),
    ("MST", -7),
    ("MDT", -6),
    ("PST", -8),
    ("PDT", -7),
    ("CET", 1),
    ("CEST", 2),
];

/// The place of the name, in full or in three letters, that `text` starts with, and the rest.
pub fn take_name<'a>(names: &[&str], text: &'a str) -> Option<(i64, &'a str)> {
    let strip = |name: &str| {
        text.split_at_checked(name.len()).filter(|(start, _)| start.eq_ignore_ascii_case(name))
    };
    (1..)
        .zip(names)
        .find_map(|(place, name)| Some((place, strip(name).or_else(|| strip(name.get(..3)?))?.1)))
}

impl Fields {
    fn set(&mut self, letter: u8, number: i64) {
        self.has_24_hours |= matches!(letter, b'H' | b'k');
        match letter {
            b'y' => self.year = Some(number),
            b'Y' => self.week_year = Some(number),
            b'M' | b'L' => self.month = Some(number),
            b'd' | b'D' => self.day = Some(number),
            b'w' => self.week = Some(number),
            b'u' | b'E' => self.weekday = Some(number),
            b'h' if number == 12 => {}
            b'k' if number == 24 => {}
            b'H' | b'k' | b'K' | b'h' => self.millis += number * 3_600_000,
            b'm' => self.millis += number * 60_000,
            b's' => self.millis += number * 1000,
            b'S' => self.millis += number,
            _ => {}
        }
    }

    fn read_name<'a>(&mut self, letter: u8, text: &'a str) -> Option<&'a str> {
        let names: &[&str] = match letter {
            b'M' | b'L' => &MONTHS,
            b'E' => &WEEKDAYS,
            b'a' => &["AM", "PM"],
            b'G' => &["AD", "BC"],
            _ => {
                let is_in_zone = |character: char| {
                    character.is_ascii_alphanumeric() || "+-:/_".contains(character)
                };
                let (name, rest) = text
                    .split_at(text.find(|character| !is_in_zone(character)).unwrap_or(text.len()));
                let fixed = ABBREVIATIONS.iter().find(|(short, _)| *short == name);
                self.zone = Some(
                    fixed
                        .map(|(_, hours)| Zone::Fixed(hours * 3600))
                        .or_else(|| Zone::parse(name))?,
                );
                return Some(rest);
            }
        };
        let (place, rest) = take_name(names, text)?;
        self.is_afternoon |= letter == b'a' && place == 2;
        self.is_before_christ |= letter == b'G' && place == 2;
        self.set(letter, place);
        Some(rest)
    }

    fn local(&self) -> i128 {
        let year = self.year.or(self.week_year).unwrap_or(1970);
        let year = if self.is_before_christ { 1 - year } else { year };
        // A week year overrides the month and day, which is why `YYYY-MM-dd` parses so oddly.
        let days = if (self.year.is_none() && self.week_year.is_some())
            || (self.week.is_some() && self.day.is_none())
        {
            week_start(new_year(year))
                + 7 * (self.week.unwrap_or(1) - 1)
                + self.weekday.unwrap_or(0) % 7
        } else {
            Civil { year, month: self.month.unwrap_or(1), day: self.day.unwrap_or(1) }.days()
        };
        let afternoon = if self.is_afternoon && !self.has_24_hours { 12 * 3600 } else { 0 };
        midnight(days) + afternoon * NANOS_PER_SECOND + i128::from(self.millis) * 1_000_000
    }
}
