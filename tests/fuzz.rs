//! Damaged statements get an answer or a clear error. `FUZZ_ROUNDS` and `FUZZ_SEED` search further.

use std::collections::BTreeMap;
use std::env;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use regex::Regex;
use sqllogictest::{DefaultColumnType, Record};

use crate::support::Server;

const ODDITIES: &[&str] = &[
    "NULL",
    "0",
    "-1",
    "9223372036854775807",
    "1e308",
    "0.5",
    "''",
    "'é'",
    "true",
    "*",
    "(",
    ")",
    ",",
    "'",
    "`",
    "$1",
    "array()",
    "map()",
    "DISTINCT",
];

fn statements_of(file: &std::path::Path) -> Vec<String> {
    let records = sqllogictest::parse_file::<DefaultColumnType>(file).unwrap().into_iter();
    let sql = |record| match record {
        Record::Statement { sql, .. } | Record::Query { sql, .. } => Some(sql),
        _ => None,
    };
    // COPY FROM STDIN would wait for data.
    records.filter_map(sql).filter(|sql| !sql.contains("STDIN")).collect()
}

/// Drops, repeats, swaps or replaces a token.
fn damage(mut tokens: Vec<&str>, others: &[&str], random: &mut StdRng) -> String {
    let (at, elsewhere) =
        (random.random_range(0..tokens.len()), random.random_range(0..tokens.len()));
    match random.random_range(0..8) {
        0 => drop(tokens.remove(at)),
        1 => tokens.insert(at, tokens[elsewhere]),
        2 => tokens.swap(at, elsewhere),
        3 => tokens[at] = tokens[elsewhere],
        4 => {
            return [&tokens[..at], &[*others.choose(random).unwrap()], &tokens[at + 1..]]
                .concat()
                .join(" ");
        }
        _ => tokens[at] = ODDITIES.choose(random).unwrap(),
    }
    tokens.join(" ")
}

#[test]
fn no_damaged_statement_is_reported_as_a_bug() {
    let number = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (rounds, mut random) =
        (number("FUZZ_ROUNDS", 3), StdRng::seed_from_u64(number("FUZZ_SEED", 4)));
    let token = Regex::new(r#"'(?:[^'\\]|\\.)*'|"[^"]*"|`[^`]*`|[\w.$]+|[<=>!|:]+|\S"#).unwrap();
    let mut bugs = BTreeMap::new();
    for file in
        glob::glob(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sql/*.slt")).unwrap().flatten()
    {
        let (server, statements) = (Server::start(), statements_of(&file));
        let client = server.connect();
        let tokens_of = |sql| token.find_iter(sql).map(|found| found.as_str()).collect::<Vec<_>>();
        let others: Vec<&str> = statements.iter().flat_map(|sql| tokens_of(sql)).collect();
        for sql in &statements {
            for damaged in (0..rounds).map(|_| damage(tokens_of(sql), &others, &mut random)) {
                client.run("ROLLBACK; BEGIN; SET LOCAL statement_timeout = '2s'");
                if let Err(error) = client.send(&damaged) {
                    let error = error.as_db_error().unwrap_or_else(|| {
                        panic!("{damaged} ended the connection: {}", server.log())
                    });
                    if error.code().code() == "XX000" {
                        bugs.insert(error.message().to_owned(), damaged);
                    }
                }
            }
            // The undamaged statement makes what the next ones need, and may be one that fails.
            client.run("ROLLBACK");
            let _ = client.send(sql);
        }
    }
    assert!(bugs.is_empty(), "{bugs:#?}");
}
