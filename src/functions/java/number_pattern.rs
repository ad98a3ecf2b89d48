//! The patterns of `java.text.DecimalFormat`, such as `#,##0.00`.

use super::digits::Digits;
use crate::bail;
use crate::error::Result;

pub struct NumberPattern {
    /// The text before and after a positive number, and a negative one.
    affixes: [[String; 2]; 2],
    whole: i64,
    group: i64,
    least_places: i64,
    most_places: i64,
    /// The least number of digits of an exponent, if the pattern has one.
    exponent: Option<usize>,
    /// The power of ten that `%` or `‰` multiplies by.
    shift: i64,
}

/// A pattern's prefix, number and suffix.
fn parts(pattern: &str) -> [&str; 3] {
    const MARKS: [char; 4] = ['#', '0', ',', '.'];
    let start = pattern.find(MARKS).unwrap_or(pattern.len());
    let end = pattern.rfind(MARKS).map_or(start, |at| at + 1);
    [&pattern[..start], &pattern[start..end], &pattern[end..]]
}

impl NumberPattern {
    pub fn new(pattern: &str) -> Result<Self> {
        let (positive, negative) = pattern.split_once(';').unwrap_or((pattern, ""));
        let [prefix, number, suffix] = parts(positive);
        let (number, exponent) = number
            .split_once('E')
            .map_or((number, None), |(number, zeros)| (number, Some(zeros.len())));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if !whole.chars().all(|mark| "#0,".contains(mark))
            || !fraction.chars().all(|mark| "#0".contains(mark))
        {
            bail!(InvalidParameterValue, "\"{pattern}\" is not a number pattern");
        }
        let unquote = |affix: &str| affix.replace('\'', "");
        let negative = match parts(negative) {
            ["", "", ""] => [format!("-{}", unquote(prefix)), unquote(suffix)],
            [prefix, _, suffix] => [prefix, suffix].map(unquote),
        };
        let zeros = |digits: &str| digits.matches('0').count() as i64;
        Ok(Self {
            affixes: [[prefix, suffix].map(unquote), negative],
            // Java keeps one whole digit unless the pattern asks for zeros after the point.
            whole: zeros(whole).max(i64::from(zeros(fraction) == 0 && !whole.is_empty())),
            group: whole.rsplit_once(',').map_or(0, |(_, last)| last.len() as i64),
            least_places: zeros(fraction),
            most_places: fraction.len() as i64,
            exponent,
            shift: 2 * i64::from(positive.contains('%')) + 3 * i64::from(positive.contains('‰')),
        })
    }

    /// Groups of three, and exactly `places` digits after the point.
    pub fn grouped(places: i64) -> Self {
        let affixes = [Default::default(), ["-".to_owned(), String::new()]];
        Self {
            affixes,
            whole: 1,
            group: 3,
            least_places: places,
            most_places: places,
            exponent: None,
            shift: 0,
        }
    }

    pub fn format(&self, mut number: Digits, out: &mut String) {
        let [prefix, suffix] = &self.affixes[usize::from(number.is_negative)];
        number.point += self.shift;
        let mut power = 0;
        if self.exponent.is_some() {
            let places = self.whole + self.most_places - number.point;
            number = number.round(places, true);
            power = number.point - self.whole;
            number.point = self.whole;
        }
        let number = number.round(self.most_places, true);
        *out += prefix;
        number.write(self.whole, self.group, number.places().max(self.least_places), out);
        if let Some(width) = self.exponent {
            *out += &format!("E{}{:0width$}", if power < 0 { "-" } else { "" }, power.abs());
        }
        *out += suffix;
    }
}
