//! LIKE and regular expressions.

use std::sync::Arc;

use arrow::array::ArrayRef;
use memchr::memmem::Finder;

use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::constant;
use crate::functions::registry::family;
use crate::types::java_regex::{Groups, JavaRegex, resume};
use crate::types::{Type, Typed, ViewBuilder, nested};
use crate::{bail, error};

const TWO_TEXTS: &[Type] = &[Type::String, Type::String];

family!("Patterns", Scalar {
    "like", "text LIKE pattern", "Whether the whole text matches. `%` is any run of characters, `_` is one, and a backslash escapes either."
        => like;
    "ilike", "text ILIKE pattern", "LIKE that ignores case." => |call| {
        let call = call.takes(TWO_TEXTS)?;
        call.apply("like", [call.apply("lower", [call.arg(0)])?, call.apply("lower", [call.arg(1)])?])
    };
    "like_escape", "text LIKE pattern ESCAPE character", "The pattern, rewritten to escape with backslashes."
        => |call| call.takes(TWO_TEXTS)?.text(|row, out| {
            let mut characters = row.text(0).chars();
            while let Some(character) = characters.next() {
                let escaped = row.text(1).starts_with(character).then(|| characters.next()).flatten();
                out.extend(escaped.filter(|escaped| matches!(escaped, '%' | '_')).map(|_| '\\'));
                out.push(escaped.unwrap_or(character));
            }
        });
    "likeany", "text LIKE ANY (pattern, ...)", "Whether some pattern matches." => |call| like_each(call, "or");
    "likeall", "text LIKE ALL (pattern, ...)", "Whether every pattern matches." => |call| like_each(call, "and");
    "rlike" | "regexp" | "regexp_like", "text RLIKE regex", "Whether some part of the text matches; false for an empty regex." => |call| {
        let call = call.takes(TWO_TEXTS)?;
        let regex = call.compile(1, JavaRegex::new)?;
        call.boolean(move |row| regex.with(row, |regex| Ok(Some(!row.text(1).is_empty() && regex.is_match(row.text(0))?))))
    };
    "regexp_extract", "regexp_extract(text, regex[, group])", "A group (by default 1) of the first match; empty if nothing matches."
        => regexp_extract;
    "regexp_replace", "regexp_replace(text, regex, replacement)", "The text with every match replaced. `$1` is the first group. PostgreSQL's flags `g` and `gi` may follow."
        => regexp_replace;
    "split" | "regexp_split_to_array", "split(text, regex)", "The parts between matches, as an array." => |call| {
        let call = call.takes(TWO_TEXTS)?;
        let separator = call.compile(1, Separator::new)?;
        call.kernel(Type::array(Type::String), move |batch| {
            batch.text_lists(&mut |row, parts| {
                separator.with(row, |at| at.split(row.text(0), usize::MAX, |part| parts.push(part)).map(Some))
            })
        })
    };
    "str_to_map", "str_to_map(text[, between_pairs[, after_key]])", "A map of the pairs in the text. The separators are regexes, `,` and `:` by default."
        => str_to_map;
});

/// A LIKE pattern. As in `UDFLike`, only the simple forms let a wildcard match a line break.
enum Like {
    Equals(String),
    StartsWith(String),
    EndsWith(String),
    Contains(Finder<'static>),
    /// The longest literal part rules out most texts before the regex runs.
    General(Finder<'static>, JavaRegex),
}

impl Like {
    fn new(pattern: &str) -> Result<Self> {
        let (mut literals, mut wildcards) = (vec![String::new()], String::new());
        let mut characters = pattern.chars().peekable();
        while let Some(character) = characters.next() {
            let escaped = characters.next_if(|next| character == '\\' && matches!(next, '%' | '_'));
            if matches!(character, '%' | '_') {
                wildcards.push(character);
                literals.push(String::new());
            } else if let Some(literal) = literals.last_mut() {
                literal.push(escaped.unwrap_or(character));
            }
        }
        let finder = |part: &str| Finder::new(part).into_owned();
        let parts: Vec<&str> = literals.iter().map(String::as_str).collect();
        Ok(match (wildcards.as_str(), parts.as_slice()) {
            ("", [all]) => Self::Equals((*all).to_owned()),
            ("%", [start, ""]) => Self::StartsWith((*start).to_owned()),
            ("%", ["", end]) => Self::EndsWith((*end).to_owned()),
            ("%%", ["", middle, ""]) => Self::Contains(finder(middle)),
            _ => {
                let gaps =
                    wildcards.chars().map(|wildcard| if wildcard == '%' { ".*" } else { "." });
                let pieces = parts.iter().zip(gaps.chain([""]));
                let regex: String = pieces.map(|(part, gap)| regex::escape(part) + gap).collect();
                let longest = parts.iter().max_by_key(|part| part.len()).unwrap_or(&"");
                Self::General(finder(longest), JavaRegex::new(&format!("\\A{regex}\\z"))?)
            }
        })
    }

    #[inline]
    fn matches(&self, text: &str) -> bool {
        match self {
            Self::Equals(all) => text == all,
            Self::StartsWith(start) => text.starts_with(start),
            Self::EndsWith(end) => text.ends_with(end),
            Self::Contains(part) => part.find(text.as_bytes()).is_some(),
            Self::General(part, regex) => {
                part.find(text.as_bytes()).is_some() && regex.is_match(text).unwrap_or(false)
            }
        }
    }
}

fn like(call: Call) -> Result<Typed> {
    let call = call.takes(TWO_TEXTS)?;
    if let Some(pattern) = call.literal_text(1).map(Like::new).transpose()? {
        return call.kernel(Type::Boolean, move |batch| {
            Ok(batch.test(|row| pattern.matches(row.text(0))))
        });
    }
    let pattern = call.compile(1, Like::new)?;
    call.boolean(move |row| pattern.with(row, |pattern| Ok(Some(pattern.matches(row.text(0))))))
}

fn like_each(call: Call, connective: &str) -> Result<Typed> {
    let call = call.arity(2..)?;
    // In `GenericUDFLikeAny`, one NULL pattern makes the result NULL whatever the others match.
    if call.args.iter().any(|arg| arg.ty == Type::Void) {
        return constant::null(Type::Boolean);
    }
    let tests =
        (1..call.args.len()).map(|index| call.apply("like", [call.arg(0), call.arg(index)]));
    crate::functions::call(connective, tests.collect::<Result<_>>()?, call.context)
}

fn no_group(group: impl std::fmt::Display) -> error::Error {
    error!(InvalidParameterValue, "the regular expression has no group {group}")
}

fn regexp_extract(call: Call) -> Result<Typed> {
    let call =
        call.or_default(2, constant::int(1)).takes(&[Type::String, Type::String, Type::Int])?;
    let regex = call.compile(1, JavaRegex::new)?;
    call.kernel(Type::String, move |batch| {
        let mut groups = Groups::default();
        batch.slices(&mut |row| {
            let (text, group) = (row.text(0), row.int(2));
            regex.with(row, |regex| {
                if group == 0 {
                    return Ok(Some(regex.find(text, 0)?.map_or("", |found| &text[found])));
                }
                match regex.capture(text, 0, &mut groups)? {
                    None => Ok(Some("")),
                    Some(_) if group as usize > regex.group_count() => Err(no_group(group)),
                    Some(_) => Ok(groups.text(group as usize, text)),
                }
            })
        })
    })
}

/// With a fourth argument the call is PostgreSQL's, where `\1` is a group and `$` is itself.
fn replace_with_flags(call: Call) -> Result<Typed> {
    let call = call.convert_from(0, &Type::String)?;
    let flags = call.literal_text(3).unwrap_or("g");
    if call.literal(3).is_none() || !matches!(flags, "g" | "gi" | "ig") {
        bail!(FeatureNotSupported, "regexp_replace supports only the flags 'g' and 'gi'");
    }
    let modes = constant::text(if flags == "g" { "(?s)" } else { "(?si)" });
    let rewrite = |text, (from, to)| {
        call.apply("regexp_replace", [text, constant::text(from), constant::text(to)])
    };
    let replacement = [(r"\$", r"\\\$"), (r"\\([1-9])", r"\$$1"), (r"\\&", r"\$0")]
        .into_iter()
        .try_fold(call.arg(2), rewrite)?;
    call.apply(
        "regexp_replace",
        [call.arg(0), call.apply("concat", [modes, call.arg(1)])?, replacement],
    )
}

fn regexp_replace(call: Call) -> Result<Typed> {
    if call.args.len() == 4 {
        return replace_with_flags(call);
    }
    let call = call.takes(&[Type::String, Type::String, Type::String])?;
    let regex = call.compile(1, JavaRegex::new)?;
    call.kernel(Type::String, move |batch| {
        let mut groups = Groups::default();
        batch.texts(&mut |row, out| {
            regex.with(row, |regex| {
                replace_all(regex, row.text(0), row.text(2), &mut groups, out).map(Some)
            })
        })
    })
}

fn replace_all(
    regex: &JavaRegex,
    text: &str,
    replacement: &str,
    groups: &mut Groups,
    out: &mut String,
) -> Result<()> {
    let is_plain = !replacement.contains(['$', '\\']);
    let (mut copied, mut next) = (0, Some(0));
    while let Some(start) = next {
        let found =
            if is_plain { regex.find(text, start)? } else { regex.capture(text, start, groups)? };
        let Some(found) = found else { break };
        *out += &text[copied..found.start];
        if is_plain {
            *out += replacement;
        } else {
            expand(regex, replacement, |group| groups.text(group, text).unwrap_or_default(), out)?;
        }
        (copied, next) = (found.end, resume(text, &found));
    }
    *out += &text[copied..];
    Ok(())
}

/// Writes a replacement as `Matcher.appendReplacement` does.
fn expand<'a>(
    regex: &JavaRegex,
    replacement: &str,
    group: impl Fn(usize) -> &'a str,
    out: &mut String,
) -> Result<()> {
    let mut rest = replacement.chars().peekable();
    while let Some(character) = rest.next() {
        if !matches!(character, '$' | '\\') {
            out.push(character);
            continue;
        }
        let number = match (character, rest.next()) {
            ('\\', Some(escaped)) => {
                out.push(escaped);
                continue;
            }
            (_, Some('{')) => {
                let name: String =
                    rest.by_ref().take_while(|character| *character != '}').collect();
                regex.group_named(&name).ok_or_else(|| no_group(name))?
            }
            (_, Some(digit @ '0'..='9')) => {
                let longer =
                    |number: usize, digit: char| Some(number * 10 + digit.to_digit(10)? as usize);
                let mut number = digit as usize - usize::from(b'0');
                while let Some(more) = rest.peek().and_then(|digit| longer(number, *digit))
                    && more <= regex.group_count()
                {
                    number = more;
                    rest.next();
                }
                number
            }
            _ => bail!(
                InvalidParameterValue,
                "the replacement \"{replacement}\" has a stray {character}"
            ),
        };
        if number > regex.group_count() {
            return Err(no_group(number));
        }
        *out += group(number);
    }
    Ok(())
}

/// The argument of Java's `String.split`. Most are one plain character and need no regex.
enum Separator {
    Byte(u8),
    Regex(JavaRegex),
}

impl Separator {
    fn new(pattern: &str) -> Result<Self> {
        Ok(match *pattern.as_bytes() {
            [byte] if !b".$|()[{^?*+\\".contains(&byte) => Self::Byte(byte),
            [b'\\', byte] if !byte.is_ascii_alphanumeric() => Self::Byte(byte),
            _ => Self::Regex(JavaRegex::new(pattern)?),
        })
    }

    /// Yields at most `limit` parts, empty ones included.
    #[inline]
    fn split<'a>(&self, text: &'a str, limit: usize, mut part: impl FnMut(&'a str)) -> Result<()> {
        let mut copied = 0;
        match self {
            Self::Byte(byte) => {
                for at in memchr::memchr_iter(*byte, text.as_bytes()).take(limit - 1) {
                    part(&text[copied..at]);
                    copied = at + 1;
                }
            }
            Self::Regex(regex) => {
                let (mut next, mut count) = (Some(0), 1);
                while let Some(start) = next.filter(|_| count < limit)
                    && let Some(found) = regex.find(text, start)?
                {
                    // An empty match at the start makes no empty first part.
                    if found.end > 0 {
                        part(&text[copied..found.start]);
                        count += 1;
                    }
                    (copied, next) = (found.end, resume(text, &found));
                }
            }
        }
        part(&text[copied..]);
        Ok(())
    }
}

fn str_to_map(call: Call) -> Result<Typed> {
    let call = call.or_default(1, constant::text(",")).or_default(2, constant::text(":"));
    let call = call.takes(&[Type::String, Type::String, Type::String])?;
    let (between_pairs, after_key) =
        (call.compile(1, Separator::new)?, call.compile(2, Separator::new)?);
    call.kernel(Type::map(Type::String, Type::String), move |batch| {
        let (mut keys, mut values) = (ViewBuilder::new(batch.rows), ViewBuilder::new(batch.rows));
        let (mut lengths, mut pairs, mut sides) = (Vec::new(), Vec::new(), Vec::new());
        for row in batch.iter() {
            pairs.clear();
            if let Some(row) = row {
                between_pairs
                    .with(row, |at| at.split(row.text(0), usize::MAX, |pair| pairs.push(pair)))?;
                while !row.text(0).is_empty() && pairs.pop_if(|pair| pair.is_empty()).is_some() {}
                for pair in &pairs {
                    sides.clear();
                    after_key.with(row, |at| at.split(pair, 2, |side| sides.push(side)))?;
                    keys.push_option(sides.first());
                    values.push_option(sides.get(1));
                }
            }
            lengths.push(pairs.len());
        }
        let (keys, values): (ArrayRef, ArrayRef) =
            (Arc::new(keys.into_text()?), Arc::new(values.into_text()?));
        nested::map(batch.ty, lengths.into_iter(), [keys, values], batch.nulls.clone())
    })
}
