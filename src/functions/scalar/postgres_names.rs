//! PostgreSQL's functions that quote and split names and literals.

use itertools::Itertools;

use crate::error::Result;
use crate::functions::kernel::Row;
use crate::functions::registry::family;
use crate::types::Type;
use crate::{bail, error};

const TEXT: Type = Type::String;

/// The words that Hive reserves, and those of PostgreSQL's that skep's grammar has.
pub const RESERVED_WORDS: &str = "all alter analyze and any array as asc authorization between \
    bigint binary boolean both by cache case cast char check collate column commit conf constraint \
    create cross cube current current_date current_timestamp current_user cursor database date \
    dayofweek decimal delete desc describe distinct do double drop else end except exchange \
    exists extended external extract false fetch float floor following for foreign from full \
    function grant group grouping having if ilike import in inner insert int integer intersect \
    interval into is join lateral leading left less like limit local macro map more natural none \
    not null numeric of offset on only or order out outer over partialscan partition percent \
    preceding precision preserve primary procedure range reads reduce references regexp returning \
    revoke right rlike rollback rollup row rows select session_user set smallint some start sync \
    table tablesample then time timestamp to trailing transform trigger true truncate unbounded \
    union unique uniquejoin update user using utc_tmestamp values varchar views when where window \
    with";

family!("PostgreSQL's names and literals", Scalar {
    "quote_ident", "quote_ident(name)", "The name, in double quotes if it needs them."
        => |call| call.takes(&[TEXT])?.text(|row, out| *out = quote_name(row.text(0)));
    "quote_literal", "quote_literal(text)", "The text as a literal."
        => |call| call.takes(&[TEXT])?.text(|row, out| *out = quote_text(row.text(0)));
    "parse_ident", "parse_ident(name)", "The parts of a qualified name, as an array."
        => |call| call.takes(&[TEXT])?.kernel(Type::array(TEXT), |batch| batch.text_lists(&mut |row, out| {
            let invalid = || error!(InvalidParameterValue, "'{}' is not a valid name", row.text(0));
            name_parts(row.text(0)).ok_or_else(invalid)?.iter().for_each(|part| out.push(part));
            Ok(Some(()))
        }));
    "format", "format(template, a, ...)", "The template with an argument for each `%s`, `%I` (a name) and `%L` (a literal)."
        => |call| call.arity(1..)?.convert_from(0, &TEXT)?.seeing_nulls().text(format);
});

pub fn quote_name(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
        && !RESERVED_WORDS.split(' ').contains(&name);
    if is_plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

/// A backslash means the same in `E'...'` in every quoting mode.
fn quote_text(text: &str) -> String {
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// `a."B.c"` as `a` and `B.c`. A part without quotes is put in lower case.
pub fn name_parts(name: &str) -> Option<Vec<String>> {
    let (mut parts, mut part, mut is_quoted) = (Vec::new(), String::new(), false);
    let mut characters = name.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '"' if is_quoted && characters.next_if_eq(&'"').is_some() => part.push('"'),
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => part.push(character),
            '.' => parts.push(std::mem::take(&mut part)),
            _ if character.is_whitespace() => {}
            _ => part.extend(character.to_lowercase()),
        }
    }
    parts.push(part);
    (!is_quoted && parts.iter().all(|part| !part.is_empty())).then_some(parts)
}

fn format(row: Row, out: &mut String) -> Result<Option<()>> {
    if row.is_null(0) {
        return Ok(None);
    }
    let (mut characters, mut arguments) = (row.text(0).chars().peekable(), row.args_from(1));
    while let Some(character) = characters.next() {
        if character != '%' || characters.next_if_eq(&'%').is_some() {
            out.push(character);
            continue;
        }
        let Some(arg) = arguments.next() else {
            bail!(InvalidParameterValue, "format has too few arguments")
        };
        match (characters.next(), (!row.is_null(arg)).then(|| row.text(arg))) {
            (Some('s'), text) => out.push_str(text.unwrap_or_default()),
            (Some('L'), text) => out.push_str(&text.map_or_else(|| "NULL".to_owned(), quote_text)),
            (Some('I'), Some(name)) => out.push_str(&quote_name(name)),
            (Some('I'), None) => bail!(InvalidParameterValue, "format cannot make a name of NULL"),
            _ => bail!(FeatureNotSupported, "format supports only %s, %I, %L and %%"),
        }
    }
    Ok(Some(()))
}
