//! The proleptic Gregorian calendar over day and nanosecond counts, and time zones.

use chrono::{DateTime, MappedLocalTime, Offset, TimeZone};
use chrono_tz::Tz;

pub const NANOS_PER_SECOND: i128 = 1_000_000_000;
pub const SECONDS_PER_DAY: i64 = 86_400;
pub const NANOS_PER_DAY: i128 = NANOS_PER_SECOND * SECONDS_PER_DAY as i128;

const DAYS_PER_ERA: i64 = 146_097;
/// Days from 0000-03-01 to 1970-01-01. Years that start in March end with their leap day.
const EPOCH_SHIFT: i64 = 719_468;

/// A day as people write it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Civil {
    pub year: i64,
    pub month: i64,
    pub day: i64,
}

impl Civil {
    /// Neri and Schneider's method, in which one product gives a quotient and its remainder.
    #[inline]
    pub fn from_days(days: i64) -> Self {
        let shifted = days + EPOCH_SHIFT;
        let era = shifted.div_euclid(DAYS_PER_ERA);
        let quarters = 4 * shifted.rem_euclid(DAYS_PER_ERA) as u32 + 3;
        let (century, of_century) =
            (quarters / DAYS_PER_ERA as u32, quarters % DAYS_PER_ERA as u32);
        let years = 2_939_745 * u64::from(of_century | 3);
        let from_march = years as u32 / (4 * 2_939_745);
        let months = 2141 * from_march + 197_913;
        let is_next_year = i64::from(from_march >= 306);
        Self {
            year: era * 400 + i64::from(100 * century + (years >> 32) as u32) + is_next_year,
            month: i64::from(months >> 16) - 12 * is_next_year,
            day: i64::from((months & 0xFFFF) / 2141 + 1),
        }
    }

    /// Days since 1970-01-01. A month or day out of range rolls over, as in Java's lenient mode.
    #[inline]
    pub fn days(self) -> i64 {
        let months = self.year * 12 + self.month - 3;
        let (year, from_march) = (months.div_euclid(12), months.rem_euclid(12));
        let of_era = year.rem_euclid(400);
        let day = of_era * 365 + of_era / 4 - of_era / 100 + (153 * from_march + 2) / 5 + self.day;
        year.div_euclid(400) * DAYS_PER_ERA + day - 1 - EPOCH_SHIFT
    }

    pub fn month_length(self) -> i64 {
        Self { month: self.month + 1, ..self }.days() - self.days()
    }

    /// The same day of another month, or that month's last day if it is shorter.
    pub fn plus_months(self, months: i64) -> Self {
        let first = Self::from_days(Self { month: self.month + months, day: 1, ..self }.days());
        Self { day: self.day.min(first.month_length()), ..first }
    }
}

/// From 1 for Monday to 7 for Sunday.
pub fn weekday(days: i64) -> i64 {
    (days + 3).rem_euclid(7) + 1
}

/// Whole seconds, rounded down, and the nanoseconds after them.
#[inline]
pub fn split_seconds(nanos: i128) -> (i64, u32) {
    // Years 1678 to 2261 avoid a 128-bit division.
    match i64::try_from(nanos) {
        Ok(nanos) => (nanos.div_euclid(1_000_000_000), nanos.rem_euclid(1_000_000_000) as u32),
        Err(_) => {
            (nanos.div_euclid(NANOS_PER_SECOND) as i64, nanos.rem_euclid(NANOS_PER_SECOND) as u32)
        }
    }
}

/// The day that a timestamp falls on.
#[inline]
pub fn day_of(nanos: i128) -> i64 {
    split_seconds(nanos).0.div_euclid(SECONDS_PER_DAY)
}

#[inline]
pub fn midnight(days: impl Into<i128>) -> i128 {
    days.into() * NANOS_PER_DAY
}

/// A region, or a fixed number of seconds east of UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    Region(Tz),
    Fixed(i32),
}

/// The three-letter names that `java.util.TimeZone` knows and the tz database does not.
const JAVA_ZONES: &[(&str, Tz)] = &[
    ("ACT", Tz::Australia__Darwin),
    ("AET", Tz::Australia__Sydney),
    ("AGT", Tz::America__Argentina__Buenos_Aires),
    ("ART", Tz::Africa__Cairo),
    ("AST", Tz::America__Anchorage),
    ("BET", Tz::America__Sao_Paulo),
    ("BST", Tz::Asia__Dhaka),
    ("CAT", Tz::Africa__Harare),
    ("CNT", Tz::America__St_Johns),
    ("CST", Tz::America__Chicago),
    ("CTT", Tz::Asia__Shanghai),
    ("EAT", Tz::Africa__Addis_Ababa),
    ("ECT", Tz::Europe__Paris),
    ("IET", Tz::America__Indiana__Indianapolis),
    ("IST", Tz::Asia__Kolkata),
    ("JST", Tz::Asia__Tokyo),
    ("MIT", Tz::Pacific__Apia),
    ("NET", Tz::Asia__Yerevan),
    ("NST", Tz::Pacific__Auckland),
    ("PLT", Tz::Asia__Karachi),
    ("PNT", Tz::America__Phoenix),
    ("PRT", Tz::America__Puerto_Rico),
    ("PST", Tz::America__Los_Angeles),
    ("SST", Tz::Pacific__Guadalcanal),
    ("VST", Tz::Asia__Ho_Chi_Minh),
];

impl Zone {
    pub const UTC: Self = Self::Fixed(0);

    /// Reads `Asia/Tokyo`, `PST`, `Z`, `+01:00` or `GMT-8`.
    pub fn parse(name: &str) -> Option<Self> {
        let offset = name.strip_prefix("GMT").or_else(|| name.strip_prefix("UTC")).unwrap_or(name);
        let sign = match offset.as_bytes().first() {
            Some(b'+') => 1,
            Some(b'-') => -1,
            _ if name == "Z" => return Some(Self::UTC),
            _ => {
                let java = JAVA_ZONES.iter().find(|(short, _)| *short == name);
                return java.map(|(_, zone)| *zone).or_else(|| name.parse().ok()).map(Self::from);
            }
        };
        let digits = &offset[1..];
        let (hours, minutes) = match digits.split_once(':') {
            Some((hours, rest)) => (hours, rest.strip_suffix(":00").unwrap_or(rest)),
            None if digits.len() > 2 => digits.split_at_checked(digits.len() - 2)?,
            None => (digits, "0"),
        };
        let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?);
        let seconds = i32::from(hours) * 3600 + i32::from(minutes) * 60;
        (hours < 24 && minutes < 60).then_some(Self::Fixed(sign * seconds))
    }

    /// Seconds east of UTC at an instant.
    #[inline]
    pub fn offset_at(self, utc_seconds: i64) -> i32 {
        match self {
            Self::Fixed(offset) => offset,
            Self::Region(zone) => DateTime::from_timestamp(utc_seconds, 0).map_or(0, |instant| {
                zone.offset_from_utc_datetime(&instant.naive_utc()).fix().local_minus_utc()
            }),
        }
    }

    /// The wall-clock time at an instant.
    #[inline]
    pub fn to_local(self, instant: i128) -> i128 {
        instant + i128::from(self.offset_at(split_seconds(instant).0)) * NANOS_PER_SECOND
    }

    /// The instant of a wall-clock time. In a gap or an overlap the earlier offset applies, as in
    /// `java.time`.
    pub fn to_instant(self, local: i128) -> i128 {
        let seconds = split_seconds(local).0;
        let offset = match (self, DateTime::from_timestamp(seconds, 0)) {
            (Self::Region(zone), Some(time)) => {
                match zone.offset_from_local_datetime(&time.naive_utc()) {
                    MappedLocalTime::Single(offset) | MappedLocalTime::Ambiguous(offset, _) => {
                        offset.fix().local_minus_utc()
                    }
                    MappedLocalTime::None => self.offset_at(seconds - SECONDS_PER_DAY),
                }
            }
            _ => self.offset_at(seconds),
        };
        local - i128::from(offset) * NANOS_PER_SECOND
    }
}

impl From<Tz> for Zone {
    fn from(zone: Tz) -> Self {
        match zone {
            Tz::UTC | Tz::Etc__UTC | Tz::GMT => Self::UTC,
            _ => Self::Region(zone),
        }
    }
}
