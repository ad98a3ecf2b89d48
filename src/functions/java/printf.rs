//! The format strings of `java.util.Formatter`.

use std::sync::LazyLock;

use regex::Regex;

use super::digits::Digits;
use crate::bail;
use crate::error::Result;
use crate::types::print;

/// An argument, as Java would see it.
pub enum Value {
    Null,
    Boolean(bool),
    /// With the number of bits of its type.
    Integer(i64, u32),
    Double(f64),
    /// A decimal, which `%s` prints as the text and `%f` takes as the double.
    Number(String, f64),
    Text(String),
}

pub struct Format(Vec<Part>);

enum Part {
    Literal(String),
    Field(Field),
}

struct Field {
    argument: usize,
    flags: String,
    width: usize,
    precision: Option<u16>,
    conversion: char,
}

#[expect(clippy::expect_used, reason = "the pattern is a constant")]
static SPECIFIER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"%(?:([0-9]{1,4})\$)?([-#+ 0,(<]*)([0-9]{0,6})(?:\.([0-9]{1,4}))?((?s:.)|$)")
        .expect("a valid pattern")
});

impl Format {
    pub fn new(format: &str) -> Result<Self> {
        let (mut parts, mut copied, mut next, mut previous) = (Vec::new(), 0, 0.., 0);
        for found in SPECIFIER.captures_iter(format) {
            let whole = found.get_match();
            parts.push(Part::Literal(format[copied..whole.start()].to_owned()));
            copied = whole.end();
            let number = |group| found.get(group)?.as_str().parse::<usize>().ok();
            parts.push(match found[5].chars().next() {
                Some('%') => Part::Literal("%".to_owned()),
                Some('n') => Part::Literal("\n".to_owned()),
                Some(conversion) if "bBhHsScCdoxXeEfgGaA".contains(conversion) => {
                    if !found[2].contains('<') {
                        previous = number(1)
                            .map(|place| place.saturating_sub(1))
                            .or_else(|| next.next())
                            .unwrap_or(0);
                    }
                    let (width, precision) =
                        (number(3).unwrap_or(0), number(4).map(|digits| digits as u16));
                    Part::Field(Field {
                        argument: previous,
                        flags: found[2].to_owned(),
                        width,
                        precision,
                        conversion,
                    })
                }
                Some('t' | 'T') => {
                    bail!(FeatureNotSupported, "printf does not support %t; use date_format")
                }
                _ => bail!(InvalidParameterValue, "printf does not know \"{}\"", whole.as_str()),
            });
        }
        parts.push(Part::Literal(format[copied..].to_owned()));
        Ok(Self(parts))
    }

    pub fn write(&self, values: &[Value], out: &mut String) -> Result<()> {
        for part in &self.0 {
            match part {
                Part::Literal(text) => *out += text,
                Part::Field(field) => match values.get(field.argument) {
                    Some(value) => field.write(value, out)?,
                    None => bail!(
                        InvalidParameterValue,
                        "printf has no argument for %{}",
                        field.conversion
                    ),
                },
            }
        }
        Ok(())
    }
}

impl Value {
    fn text(&self) -> String {
        match self {
            Self::Null => "null".to_owned(),
            Self::Boolean(value) => value.to_string(),
            Self::Integer(value, _) => value.to_string(),
            Self::Number(text, _) | Self::Text(text) => text.clone(),
            Self::Double(value) => {
                let mut text = Vec::new();
                print::double(*value, &mut text);
                String::from_utf8_lossy(&text).into_owned()
            }
        }
    }
}

impl Field {
    fn has(&self, flag: char) -> bool {
        self.flags.contains(flag)
    }

    fn write(&self, value: &Value, out: &mut String) -> Result<()> {
        let cut = |text: String| {
            text.chars().take(self.precision.map_or(usize::MAX, usize::from)).collect()
        };
        let mut text: String = match (self.conversion.to_ascii_lowercase(), value) {
            ('b', _) => cut((!matches!(value, Value::Null | Value::Boolean(false))).to_string()),
            ('s', _) | (_, Value::Null) => cut(value.text()),
            ('c', Value::Integer(code, _)) => char::from_u32(*code as u32).into_iter().collect(),
            ('h', Value::Integer(value, _)) => format!("{:x}", *value as i32),
            ('h', _) => {
                let add = |hash: u32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
                format!("{:x}", value.text().encode_utf16().fold(0, add))
            }
            ('d', Value::Integer(value, _)) => {
                self.decimal('f', Digits::of_decimal((*value).into(), 0), 0)
            }
            (base @ ('o' | 'x'), Value::Integer(value, bits)) => {
                let value = value.cast_unsigned() & u64::MAX >> (64 - bits);
                let (prefix, digits) = if base == 'o' {
                    ("0", format!("{value:o}"))
                } else {
                    ("0x", format!("{value:x}"))
                };
                self.fill(if self.has('#') { prefix } else { "" }, &digits, "")
            }
            (form @ ('e' | 'f' | 'g' | 'a'), Value::Double(value) | Value::Number(_, value)) => {
                match form {
                    _ if !value.is_finite() => Value::Double(*value).text(),
                    'a' => hexadecimal(*value),
                    _ => self.decimal(
                        form,
                        Digits::of_double(*value),
                        self.precision.map_or(6, i64::from),
                    ),
                }
            }
            _ => bail!(
                InvalidParameterValue,
                "printf cannot format {} with %{}",
                value.text(),
                self.conversion
            ),
        };
        if self.conversion.is_ascii_uppercase() {
            text = text.to_uppercase();
        }
        let padding = " ".repeat(self.width.saturating_sub(text.chars().count()));
        out.extend(if self.has('-') { [text, padding] } else { [padding, text] });
        Ok(())
    }

    fn decimal(&self, form: char, mut number: Digits, mut places: i64) -> String {
        let mut is_scientific = form == 'e';
        if form != 'f' {
            let significant = if is_scientific { places + 1 } else { places.max(1) };
            let at = significant - number.point;
            number = number.round(at, false);
            is_scientific |= !(-3..=significant).contains(&number.point);
            places = significant - if is_scientific { 1 } else { number.point };
        }
        let power = if is_scientific { std::mem::replace(&mut number.point, 1) - 1 } else { 0 };
        let (is_negative, mut digits) = (number.is_negative, String::new());
        number.round(places, false).write(
            1,
            if self.has(',') { 3 } else { 0 },
            places,
            &mut digits,
        );
        if is_scientific {
            digits += &format!("e{power:+03}");
        }
        match is_negative {
            true if self.has('(') => self.fill("(", &digits, ")"),
            true => self.fill("-", &digits, ""),
            false => self.fill(
                ["+", " "].into_iter().find(|sign| self.flags.contains(sign)).unwrap_or(""),
                &digits,
                "",
            ),
        }
    }

    /// Joins the parts of a number, with zeros after the prefix if the flag asks for them.
    fn fill(&self, prefix: &str, digits: &str, suffix: &str) -> String {
        let missing = self.width.saturating_sub(prefix.len() + digits.len() + suffix.len());
        format!("{prefix}{}{digits}{suffix}", "0".repeat(if self.has('0') { missing } else { 0 }))
    }
}

/// `Double.toHexString`.
fn hexadecimal(value: f64) -> String {
    let (biased, fraction) =
        ((value.to_bits() >> 52 & 0x7ff) as i32, value.to_bits() & ((1 << 52) - 1));
    let digits = format!("{fraction:013x}");
    let digits = &digits[..digits.trim_end_matches('0').len().max(1)];
    let exponent = if value == 0.0 { 0 } else { biased.max(1) - 1023 };
    format!(
        "{}0x{}.{digits}p{exponent}",
        if value.is_sign_negative() { "-" } else { "" },
        u8::from(biased > 0)
    )
}
