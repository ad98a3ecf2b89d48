//! Text.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListBuilder, StringViewBuilder};
use memchr::memmem;

use crate::bail;
use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::constant;
use crate::functions::kernel::Row;
use crate::functions::registry::family;
use crate::types::Type::{Binary, Char, Int, Varchar};
use crate::types::{Type, Typed, raw_bytes};

const TEXT: Type = Type::String;
/// The most bytes that a function builds a text of, so that a wild argument cannot exhaust memory.
const LONGEST: usize = 256 << 20;

family!("Text", Scalar {
    "concat" | "||", "concat(a, ...)", "The texts, or binaries, joined." => concat;
    "concat_ws", "concat_ws(separator, text | array, ...)", "The texts joined by the separator. NULL arguments are skipped." => concat_ws;
    "substr" | "substring", "substr(text | binary, start[, length])", "The part from start on. A negative start counts from the end." => substr;
    "substring_index", "substring_index(text, separator, n)", "The text before the n-th separator, or after it from the end if n is negative."
        => |call| call.takes(&[TEXT, TEXT, Int])?.slice(|row| Some(substring_index(row.text(0), row.text(1), row.int(2))));
    "length", "length(text | binary)", "The number of characters, or of a binary's bytes." => |call| {
        if *call.ty(0) == Binary {
            return call.takes(&[Binary])?.int(|row| row.binary(0).len() as i32);
        }
        call.takes(&[TEXT])?.int(|row| length(row.text(0)) as i32)
    };
    "character_length" | "char_length", "character_length(text | binary)", "The number of characters."
        => |call| call.takes(&[TEXT])?.int(|row| length(row.text(0)) as i32);
    "octet_length", "octet_length(text | binary)", "The number of bytes."
        => |call| call.takes(&[TEXT])?.int(|row| raw_bytes::encode(row.text(0)).len() as i32);
    "upper" | "ucase", "upper(text)", "The text in upper case." => |call| recase(call, str::make_ascii_uppercase, str::to_uppercase);
    "lower" | "lcase", "lower(text)", "The text in lower case." => |call| recase(call, str::make_ascii_lowercase, str::to_lowercase);
    "initcap", "initcap(text)", "Each word with a capital first and the rest in lower case." => |call| call.takes(&[TEXT])?.text(|row, out| {
        for word in row.text(0).split_inclusive(char::is_whitespace) {
            let mut characters = word.chars();
            out.extend(characters.next().into_iter().flat_map(char::to_uppercase));
            out.extend(characters.flat_map(char::to_lowercase));
        }
    });
    "trim" | "btrim", "trim(text[, characters])", "The text without spaces, or these characters, at its ends." => |call| trim(call, true, true);
    "ltrim", "ltrim(text[, characters])", "As `trim`, at the start only." => |call| trim(call, true, false);
    "rtrim", "rtrim(text[, characters])", "As `trim`, at the end only." => |call| trim(call, false, true);
    "lpad", "lpad(text, length[, filler])", "The text cut, or filled on the left, to length characters." => |call| pad(call, true);
    "rpad", "rpad(text, length[, filler])", "The text cut, or filled on the right, to length characters." => |call| pad(call, false);
    "repeat", "repeat(text, n)", "The text n times."
        => |call| call.takes(&[TEXT, Int])?.text(|row, out| repeat(row.text(0), row.int(1), out));
    "space", "space(n)", "n spaces." => |call| call.takes(&[Int])?.text(|row, out| repeat(" ", row.int(0), out));
    "reverse", "reverse(text)", "The characters in reverse order."
        => |call| call.takes(&[TEXT])?.text(|row, out| out.extend(row.text(0).chars().rev()));
    "replace", "replace(text, old, new)", "The text with each old replaced by new." => |call| call.takes(&[TEXT, TEXT, TEXT])?.text(|row, out| {
        let (text, old) = (row.text(0), row.text(1));
        if old.is_empty() {
            return *out = text.replace(old, row.text(2));
        }
        let mut copied = 0;
        while let Some(at) = find(&text[copied..], old) {
            out.extend([&text[copied..copied + at], row.text(2)]);
            copied += at + old.len();
        }
        *out += &text[copied..];
    });
    "translate", "translate(text, from, to)", "The text with each character of from replaced by the one at its place in to, or dropped."
        => |call| call.takes(&[TEXT, TEXT, TEXT])?.text(|row, out| out.extend(translate(row.text(0), row.text(1), row.text(2))));
    "instr" | "strpos", "instr(text, part)", "The position of the first occurrence of part, or 0."
        => |call| call.takes(&[TEXT, TEXT])?.int(|row| locate(row.text(0), row.text(1), 1));
    "locate" | "position", "locate(part, text[, start])", "The position of the first occurrence of part from start on, or 0."
        => |call| call.or_default(2, constant::int(1)).takes(&[TEXT, TEXT, Int])?.int(|row| locate(row.text(1), row.text(0), row.int(2)));
    "find_in_set", "find_in_set(text, list)", "The text's place in a comma-separated list, or 0." => |call| call.takes(&[TEXT, TEXT])?.int(|row| {
        row.text(1).split(',').position(|item| item == row.text(0)).map_or(0, |place| place as i32 + 1)
    });
    "ascii", "ascii(text)", "The first byte, as a signed number; 0 for empty text."
        => |call| call.takes(&[TEXT])?.int(|row| row.text(0).bytes().next().map_or(0, |byte| i32::from(byte.cast_signed())));
    "chr", "chr(n)", "The character with the code n modulo 256; empty if n is negative." => |call| {
        call.takes(&[Type::BigInt])?.text(|row, out| out.extend((row.bigint(0) >= 0).then(|| char::from(row.bigint(0) as u8))))
    };
    "levenshtein", "levenshtein(a, b)", "The number of single-character edits between two texts."
        => |call| call.takes(&[TEXT, TEXT])?.int(|row| strsim::levenshtein(row.text(0), row.text(1)) as i32);
    "soundex", "soundex(text)", "The Soundex code; NULL if a letter is not English."
        => |call| call.takes(&[TEXT])?.text(|row, out| soundex(row.text(0), out));
    "sentences", "sentences(text[, language[, country]])", "An array of sentences, each an array of words. The rules are the same for every locale."
        => sentences;
});

#[inline]
pub fn length(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.chars().count() }
}

/// The text cut in two after `count` characters, or at its end.
#[inline]
pub fn split_after(text: &str, count: usize) -> (&str, &str) {
    let count = count.min(text.len());
    if text.as_bytes()[..count].is_ascii() {
        return text.split_at(count);
    }
    text.split_at(text.char_indices().nth(count).map_or(text.len(), |(at, _)| at))
}

#[inline]
fn find(text: &str, part: &str) -> Option<usize> {
    match part.as_bytes() {
        [byte] => memchr::memchr(*byte, text.as_bytes()),
        bytes => memmem::find(text.as_bytes(), bytes),
    }
}

pub fn translate(text: &str, from: &str, to: &str) -> impl Iterator<Item = char> {
    text.chars().filter_map(move |character| match from.chars().position(|old| old == character) {
        Some(place) => to.chars().nth(place),
        None => Some(character),
    })
}

fn concat(call: Call) -> Result<Typed> {
    let mut call = call.arity(1..)?;
    if call.args.iter().any(|arg| matches!(arg.ty, Type::Array(_))) && call.args.len() > 1 {
        let join = |all, next: &Typed| call.apply("array_cat", [all, next.clone()]);
        return call.args[1..].iter().try_fold(call.arg(0), join);
    }
    // `GenericUDFConcat` writes a boolean in lower case, where CAST writes capitals.
    for index in 0..call.args.len() {
        if *call.ty(index) == Type::Boolean {
            call.args[index] = call.apply("lower", [call.arg(index)])?;
        }
    }
    if call.args.iter().all(|arg| arg.ty == Binary) {
        return call.bytes(Binary, |row, out| {
            row.args_from(0).for_each(|arg| out.extend_from_slice(row.binary(arg)))
        });
    }
    // CHARs add up to a CHAR, and with VARCHARs to a VARCHAR.
    let join = |all: Type, arg: &Typed| match (all, &arg.ty) {
        (Char(a), Char(b)) => Type::char(a + b).unwrap_or(TEXT),
        (Char(a) | Varchar(a), Char(b) | Varchar(b)) => Type::varchar(a + b).unwrap_or(TEXT),
        _ => TEXT,
    };
    let ty = call.args.iter().fold(Char(0), join);
    let joined = call
        .convert_from(0, &TEXT)?
        .text(|row, out| out.extend(row.args_from(0).map(|arg| row.text(arg))))?;
    Ok(Typed::new(joined.expr, ty))
}

fn concat_ws(call: Call) -> Result<Typed> {
    let call = call.arity(2..)?;
    let is_array: Vec<bool> =
        call.args.iter().map(|arg| matches!(arg.ty, Type::Array(_))).collect();
    let call = (1..is_array.len()).try_fold(call.convert(0, &TEXT)?, |call, index| {
        call.convert(index, &if is_array[index] { Type::array(TEXT) } else { TEXT })
    })?;
    call.seeing_nulls().kernel(TEXT, move |batch| {
        batch.texts(&mut |row, out| {
            let mut separators = std::iter::once("").chain(std::iter::repeat(row.text(0)));
            let mut push = |text| out.extend(separators.next().into_iter().chain([text]));
            for arg in row.args_from(1).filter(|arg| !row.is_null(*arg)) {
                if is_array[arg] {
                    // `GenericUDFConcatWS` prints a NULL element.
                    let texts = batch.entries(arg).as_string_view();
                    row.list(arg).for_each(|at| {
                        push(if texts.is_null(at) { "null" } else { texts.value(at) })
                    });
                } else {
                    push(row.text(arg));
                }
            }
            Ok((!row.is_null(0)).then_some(()))
        })
    })
}

/// Which of `total` characters or bytes `substr` takes. The end may lie beyond them.
#[inline]
fn span(row: Row, total: impl FnOnce() -> usize) -> Range<usize> {
    let first = match row.int(1) {
        start @ 0.. => Some((start as usize).saturating_sub(1)),
        start => total().checked_sub(start.unsigned_abs() as usize),
    };
    first.map_or(0..0, |first| first..first + row.int(2).max(0) as usize)
}

fn substr(call: Call) -> Result<Typed> {
    let call = call.or_default(2, constant::int(i32::MAX));
    if *call.ty(0) == Binary {
        return call.takes(&[Binary, Int, Int])?.bytes(Binary, |row, out| {
            let span = span(row, || row.binary(0).len());
            out.extend(row.binary(0).iter().skip(span.start).take(span.len()));
        });
    }
    call.takes(&[TEXT, Int, Int])?.slice(|row| {
        let text = row.text(0);
        let span = span(row, || length(text));
        Some(split_after(split_after(text, span.start).1, span.len()).0)
    })
}

fn substring_index<'a>(text: &'a str, separator: &str, count: i32) -> &'a str {
    let skipped = (count.unsigned_abs() as usize).wrapping_sub(1);
    match count {
        _ if count == 0 || separator.is_empty() => "",
        1.. => text.match_indices(separator).nth(skipped).map_or(text, |(at, _)| &text[..at]),
        _ => text
            .rmatch_indices(separator)
            .nth(skipped)
            .map_or(text, |(at, _)| &text[at + separator.len()..]),
    }
}

fn recase(call: Call, ascii: fn(&mut str), unicode: fn(&str) -> String) -> Result<Typed> {
    let ty = if call.ty(0).is_text() { call.ty(0).clone() } else { TEXT };
    let recased = call.takes(&[TEXT])?.text(move |row, out| {
        if row.text(0).is_ascii() {
            *out += row.text(0);
            ascii(out);
        } else {
            *out += &unicode(row.text(0));
        }
    })?;
    Ok(Typed::new(recased.expr, ty))
}

fn trim(call: Call, start: bool, end: bool) -> Result<Typed> {
    call.or_default(1, constant::text(" ")).takes(&[TEXT, TEXT])?.slice(move |row| {
        let is_trimmed = |character| row.text(1).chars().any(|trimmed| trimmed == character);
        let text = if start { row.text(0).trim_start_matches(is_trimmed) } else { row.text(0) };
        Some(if end { text.trim_end_matches(is_trimmed) } else { text })
    })
}

fn check_length(bytes: usize) -> Result<()> {
    if bytes > LONGEST {
        bail!(
            ProgramLimitExceeded,
            "a text of {bytes} bytes is more than the {LONGEST} that a function may build"
        );
    }
    Ok(())
}

fn pad(call: Call, on_left: bool) -> Result<Typed> {
    call.or_default(2, constant::text(" ")).takes(&[TEXT, Int, TEXT])?.text(move |row, out| {
        let (Ok(wanted), filler) = (usize::try_from(row.int(1)), row.text(2)) else {
            return Ok(None);
        };
        check_length(wanted)?;
        let text = split_after(row.text(0), wanted).0;
        let missing = wanted - length(text);
        let [before, after] = if on_left { ["", text] } else { [text, ""] };
        *out += before;
        out.extend(filler.chars().cycle().take(missing));
        *out += after;
        Ok((missing == 0 || !filler.is_empty()).then_some(()))
    })
}

fn repeat(text: &str, count: i32, out: &mut String) -> Result<Option<()>> {
    let count = if text.is_empty() { 0 } else { count.max(0) as usize };
    check_length(text.len() * count)?;
    out.extend(std::iter::repeat_n(text, count));
    Ok(Some(()))
}

fn locate(text: &str, part: &str, start: i32) -> i32 {
    if start < 1 {
        return 0;
    }
    let (skipped, rest) = split_after(text, start as usize - 1);
    let found = find(rest, part).filter(|_| length(skipped) == start as usize - 1);
    found.map_or(0, |at| start + length(&rest[..at]) as i32)
}

fn soundex(text: &str, out: &mut String) -> Option<()> {
    const CODES: &[u8; 26] = b"01230120022455012623010202";
    let mut last = b'0';
    for letter in
        text.chars().filter(|character| character.is_alphabetic()).flat_map(char::to_uppercase)
    {
        let code = *CODES.get((letter as usize).checked_sub(usize::from(b'A'))?)?;
        match letter {
            _ if out.is_empty() => out.push(letter),
            // These two do not separate letters with the same code.
            'H' | 'W' => continue,
            _ => out.extend((code != b'0' && code != last).then_some(char::from(code))),
        }
        last = code;
        if out.len() == 4 {
            break;
        }
    }
    while (1..4).contains(&out.len()) {
        out.push('0');
    }
    Some(())
}

/// The words of a text. Like Java's `BreakIterator`, it keeps `don't`, `e-mail` and `3.14` whole.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = text;
    std::iter::from_fn(move || {
        rest = &rest[rest.find(char::is_alphanumeric)?..];
        let joins = |at: usize, mark: char| {
            let sides =
                [rest[..at].chars().next_back(), rest[at + mark.len_utf8()..].chars().next()];
            let both = |kind: fn(char) -> bool| sides.iter().all(|side| side.is_some_and(kind));
            "'.-_\"".contains(mark) && both(char::is_alphabetic)
                || "'.,\"".contains(mark) && both(char::is_numeric)
        };
        let end = rest
            .char_indices()
            .find(|(at, character)| !character.is_alphanumeric() && !joins(*at, *character));
        let word;
        (word, rest) = rest.split_at(end.map_or(rest.len(), |(at, _)| at));
        Some(word)
    })
}

/// The first sentence. A full stop ends one only before a space and something not in lower case.
fn first_sentence(text: &str) -> &str {
    let end = text.match_indices(['.', '!', '?', '。']).find_map(|(at, mark)| {
        let after = text[at..].trim_start_matches(['.', '!', '?', '。', '"', '\'', ')']);
        let next = after.trim_start();
        let ends = mark != "."
            || next.len() < after.len()
                && !next.starts_with(|first: char| first.is_lowercase() || first.is_numeric());
        ends.then_some(text.len() - next.len())
    });
    &text[..end.unwrap_or(text.len())]
}

fn sentences(call: Call) -> Result<Typed> {
    call.arity(1..=3)?.convert_from(0, &TEXT)?.kernel(Type::array(Type::array(TEXT)), |batch| {
        let mut texts = ListBuilder::new(ListBuilder::new(StringViewBuilder::new()));
        for row in batch.iter() {
            let mut rest = row.map_or("", |row| row.text(0));
            while !rest.is_empty() {
                let sentence = first_sentence(rest);
                texts.values().append_value(words(sentence).map(Some));
                rest = &rest[sentence.len()..];
            }
            texts.append(row.is_some());
        }
        Ok(Arc::new(texts.finish()) as ArrayRef)
    })
}
