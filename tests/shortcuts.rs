//! Each fast path of a function gives what the plain way gives, on seeded random input.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringViewArray};
use chrono::{DateTime, Datelike};
use itertools::Itertools;
use rand::prelude::*;
use regex::Regex;
use skep::functions::{self, Context};
use skep::types::calendar::Civil;
use skep::types::java_regex::{Groups, JavaRegex};
use skep::types::json::{Follower, Scanner};
use skep::types::{Column, Type, Typed, print, storage_schema};

use crate::functions::evaluate;

fn pick<'a>(random: &mut StdRng, choices: &[&'a str]) -> &'a str {
    choices.choose(random).unwrap()
}

/// Up to `most` of the pieces, joined.
fn jumble(random: &mut StdRng, pieces: &[&str], most: usize) -> String {
    (0..random.random_range(0..=most)).map(|_| pick(random, pieces)).collect()
}

/// Applies a function to a column of texts and a literal.
fn apply(function: &str, texts: &StringViewArray, literal: &str) -> ArrayRef {
    let (user, database, settings) = Default::default();
    let context =
        Context { zone: chrono_tz::UTC, now: Default::default(), user, database, settings };
    let columns = [Column::new("text", Type::String)];
    let literal = Typed::literal(Arc::new(StringViewArray::from(vec![literal])), Type::String);
    let call = functions::call(function, vec![columns[0].reference(), literal.unwrap()], &context);
    let batch = RecordBatch::try_new(storage_schema(&columns), vec![Arc::new(texts.clone())]);
    evaluate(&call.unwrap(), &batch.unwrap()).unwrap()
}

/// A pattern that means the same in Java and in Rust.
fn random_pattern(random: &mut StdRng, depth: u32) -> String {
    const ATOMS: &[&str] = &["a", "b", "ab", "é", ".", "[ab]", "[^a]", "[0-9]", "[aé]", "(?i:a)"];
    const COUNTS: &[&str] =
        &["", "", "", "", "*", "+", "?", "*?", "+?", "??", "{2}", "{1,3}", "{2,}?"];
    let term = |_| match random.random_range(0..12) {
        0 if depth > 0 => pick(random, &["^", "\\z"]).to_owned(),
        1..6 if depth > 0 => {
            let open = pick(random, &["(", "(", "(?:"]);
            let count = random.random_range(1..3);
            let inside = (0..count).map(|_| random_pattern(random, depth - 1)).join("|");
            format!("{open}{inside}){}", pick(random, COUNTS))
        }
        _ => format!("{}{}", pick(random, ATOMS), pick(random, COUNTS)),
    };
    (0..1 + depth).map(term).collect()
}

#[test]
fn groups_lie_where_the_regex_crate_puts_them() {
    let random = &mut StdRng::seed_from_u64(1);
    for round in 0..900 {
        let pattern = random_pattern(random, round % 3);
        let (ours, plain) = (JavaRegex::new(&pattern).unwrap(), Regex::new(&pattern).unwrap());
        for _ in 0..30 {
            let pieces = &["a", "a", "b", "ab", "A", "1", "é"][..random.random_range(4..8)];
            let text = jumble(random, pieces, 14);
            let start = text.floor_char_boundary(random.random_range(0..3));
            let mut groups = Groups::default();
            let found = ours.capture(&text, start, &mut groups).unwrap();
            let ranges = (0..plain.captures_len()).map(|group| groups.range(group)).collect_vec();
            let expected = plain
                .captures_at(&text, start)
                .map(|all| all.iter().map(|group| group.map(|group| group.range())).collect_vec());
            assert_eq!(
                found.as_ref().map(|_| ranges),
                expected,
                "{pattern} in {text} from {start}"
            );
            assert_eq!(ours.find(&text, start, &mut groups).unwrap(), found);
        }
    }
}

#[test]
fn a_pattern_that_would_backtrack_for_years_is_answered() {
    let text = "a".repeat(5000) + "b";
    let mut groups = Groups::default();
    let found = JavaRegex::new("(a+)+c|(a|aa)+(b)").unwrap().capture(&text, 0, &mut groups);
    assert_eq!((found.unwrap(), groups.text(3, &text)), (Some(0..5001), Some("b")));
}

#[test]
fn like_matches_as_its_regex_does() {
    let random = &mut StdRng::seed_from_u64(2);
    for _ in 0..500 {
        let mut side = || jumble(random, &["a", "b", "é", "%", "%", "_", "\n"], 3);
        let pattern = [side(), side(), side()].concat();
        // In the simple forms a wildcard may match a line break.
        if pattern.matches('%').count() < 3 && !pattern.contains('_') {
            continue;
        }
        let plain = Regex::new(&format!("^{}$", pattern.replace('%', ".*").replace('_', ".")));
        let text = |_| Some(jumble(random, &["a", "a", "b", "b", "é", "\n"], 7));
        let (texts, plain): (StringViewArray, _) = ((0..200).map(text).collect(), plain.unwrap());
        for (text, found) in texts.iter().zip(apply("like", &texts, &pattern).as_boolean()) {
            assert_eq!(found, text.map(|text| plain.is_match(text)), "{text:?} {pattern:?}");
        }
    }
}

#[test]
fn a_batch_splits_as_its_texts_do_one_by_one() {
    let random = &mut StdRng::seed_from_u64(3);
    for rows in (1..200).step_by(3) {
        let (pattern, separator) =
            *[(",", ','), ("\\|", '|'), ("\0", '\0')].choose(random).unwrap();
        let pieces = [",", "|", "\0", "a", "é", "longer than a view"];
        let text = |_| random.random_bool(0.9).then(|| jumble(random, &pieces, rows % 20));
        let texts: StringViewArray = (0..rows).map(text).collect();
        for (text, parts) in
            texts.iter().zip(apply("split", &texts, pattern).as_list::<i32>().iter())
        {
            let parts =
                parts.as_ref().map(|parts| parts.as_string_view().iter().flatten().collect());
            assert_eq!(parts, text.map(|text| text.split(separator).collect_vec()));
        }
    }
}

/// JSON with `#` in place of its values.
fn random_outline(random: &mut StdRng, depth: u32) -> String {
    let count = random.random_range(0..5);
    let member = |_| {
        let key = pick(random, &["a", "a", "b", "\\u0061", "a key of more than sixteen bytes"]);
        let is_nested = depth > 0 && random.random();
        let value = if is_nested { random_outline(random, depth - 1) } else { "#".to_owned() };
        format!("\"{key}\"{}{value}", pick(random, &[":", ": "]))
    };
    format!("{{{}}}", (0..count).map(member).join(","))
}

#[test]
fn json_that_resembles_the_last_reads_as_it_does_alone() {
    const VALUES: &[&str] = &[
        "1",
        "-20.5e3",
        "123456789012",
        "null",
        "true",
        "\"\"",
        "\"x\\\"y\"",
        "[1,\"]\"]",
        "{\"a\":2}",
    ];
    let random = &mut StdRng::seed_from_u64(4);
    for _ in 0..1500 {
        let outline = random_outline(random, 2);
        let keys = (0..random.random_range(1..4)).map(|_| pick(random, &["a", "b"]).to_owned());
        let keys = keys.collect_vec();
        let values =
            &VALUES.choose_multiple(random, 3).copied().collect_vec()[random.random_range(0..3)..];
        let text = |_| {
            let mut pieces = outline.split('#');
            let first = pieces.next().unwrap().to_owned();
            let mut text = pieces.fold(first, |text, piece| text + pick(random, values) + piece);
            if random.random_bool(0.2) {
                let at = random.random_range(1..text.len());
                text.replace_range(at..=at, pick(random, &["", "\"", "}", ",", " ", "b", "0"]));
            }
            text
        };
        let texts = (0..20).map(text).collect_vec();
        let mut follower = Follower::default();
        for text in &texts {
            let plain = Scanner::new(text.as_bytes()).follow(&keys);
            assert_eq!(follower.follow(text.as_bytes(), &keys), plain, "{keys:?} in {text}");
        }
    }
}

#[test]
fn times_print_as_chrono_prints_them() {
    for days in -800_000..800_000 {
        let date = DateTime::from_timestamp(days * 86_400, 0).unwrap();
        let (year, month, day) = (date.year().into(), date.month().into(), date.day().into());
        assert_eq!(Civil::from_days(days), Civil { year, month, day });
    }
    let random = &mut StdRng::seed_from_u64(5);
    let parts = [
        ("yyyy", "%Y"),
        ("yy", "%y"),
        ("MM", "%m"),
        ("dd", "%d"),
        ("HH", "%H"),
        ("mm", "%M"),
        ("ss", "%S"),
        ("d", "%-d"),
        ("'é'", "é"),
    ];
    for _ in 0..300 {
        let (java, plain): (Vec<_>, Vec<_>) = parts.choose_multiple(random, 4).copied().unzip();
        let time = |_| {
            let seconds = random.random_range(-62_135_596_800..253_402_300_800);
            DateTime::from_timestamp(seconds, 0).filter(|_| random.random_bool(0.9))
        };
        let times = (0..20).map(time).collect_vec();
        let printed = |pattern: &str| -> StringViewArray {
            times.iter().map(|time| time.map(|time| time.format(pattern).to_string())).collect()
        };
        let seconds = times.iter().map(|time| time.map(|time| time.timestamp().to_string()));
        for (function, texts) in
            [("from_unixtime", seconds.collect()), ("date_format", printed("%F %T"))]
        {
            let found = apply(function, &texts, &java.join("-"));
            assert_eq!(*found.as_string_view(), printed(&plain.join("-")), "{function} {java:?}");
        }
    }
}

#[test]
fn numbers_print_as_the_standard_library_prints_them() {
    let random = &mut StdRng::seed_from_u64(6);
    let edges = (0..19).flat_map(|power| [10_i64.pow(power) - 1, 10_i64.pow(power)]);
    let others = (0..20_000).map(|_| random.random::<i64>() >> random.random_range(0..64));
    for value in edges.chain(others) {
        for scale in 0..10 {
            let digits = format!("{:0width$}", value.unsigned_abs(), width = scale + 1);
            let (whole, fraction) = digits.split_at(digits.len() - scale);
            let expected =
                format!("{value} {}{whole}.{fraction}", if value < 0 { "-" } else { "" });
            let mut out = Vec::new();
            print::integer(value, &mut out);
            out.push(b' ');
            print::decimal(value.into(), scale as u8, &mut out);
            assert_eq!(String::from_utf8(out).unwrap(), expected.trim_end_matches('.'));
        }
    }
}
