//! LIKE and regular expressions.

use super::like::Like;
use super::split;
use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::constant;
use crate::functions::registry::family;
use crate::types::java_regex::{Groups, JavaRegex, resume};
use crate::types::{Type, Typed};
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
    "split" | "regexp_split_to_array", "split(text, regex)", "The parts between matches, as an array." => split::split;
    "str_to_map", "str_to_map(text[, between_pairs[, after_key]])", "A map of the pairs in the text. The separators are regexes, `,` and `:` by default."
        => split::str_to_map;
});

fn like(call: Call) -> Result<Typed> {
    let call = call.takes(TWO_TEXTS)?;
    if let Some(pattern) = call.literal_text(1).map(Like::new) {
        return call.kernel(Type::Boolean, move |batch| {
            Ok(batch.test(|row| pattern.matches(row.text(0))))
        });
    }
    let pattern = call.compile(1, |pattern| Ok(Like::new(pattern)))?;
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
                    let found = regex.find(text, 0, &mut groups)?;
                    return Ok(Some(found.map_or("", |found| &text[found])));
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
        let found = if is_plain {
            regex.find(text, start, groups)?
        } else {
            regex.capture(text, start, groups)?
        };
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
