//! A real Hive writes each format and skep reads it, and the reverse.
//!
//! `HIVE_ORACLE` names a command that takes `--warehouse DIR -f FILE` and runs Hive 2.3 or later:
//! `HIVE_ORACLE=path/to/hive cargo test formats::hive -- --ignored`.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use itertools::Itertools;

use super::{
    COMPRESS, CSV, Format, SHARED_FORMATS, VARIED_COLUMNS, VARIED_ROWS, assert_splits, checksum,
    columns, source_script,
};
use crate::support::{Sandbox, files, stdout, write};

const TEXT_COLUMNS: &str =
    "ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.columnar.ColumnarSerDe' STORED AS RCFILE";
const WRITTEN_BY_HIVE_ALONE: &[Format] = &[
    Format("rc", "STORED AS RCFILE", ""),
    Format("rc_deflate", "STORED AS RCFILE", COMPRESS),
    Format("rc_text", TEXT_COLUMNS, ""),
    Format("orc_old", "STORED AS ORC", "SET hive.exec.orc.write.format=0.11;"),
    Format(
        "sequence_blocks",
        "STORED AS SEQUENCEFILE",
        "SET hive.exec.compress.output=true; SET mapred.output.compression.type=BLOCK;",
    ),
];

/// Runs a script in Hive, whose warehouse is `hive/` in the sandbox.
fn hive(sandbox: &Sandbox, script: &str) -> String {
    let file = sandbox.root.join("script.sql");
    write(&file, script.replace(';', ";\n"));
    let mut command = Command::new(env::var_os("HIVE_ORACLE").unwrap());
    stdout(
        &command
            .arg("--warehouse")
            .arg(sandbox.root.join("hive"))
            .arg("-f")
            .arg(file)
            .output()
            .unwrap(),
    )
}

/// Hive cannot put a union in Parquet, and its CSV loses backslashes and what is not text.
fn columns_of(format: &Format) -> (String, String) {
    columns(|ty| match format.0 {
        "parquet" | "parquet_gzip" => !ty.starts_with("union"),
        "csv" => ty.starts_with("varchar"),
        _ => true,
    })
}

/// The query that fills a format's table from `source`.
fn rows_of(format: &Format) -> String {
    format!(
        "SELECT {} FROM source {}",
        columns_of(format).1,
        if format.0 == "csv" { "WHERE id < 3" } else { "" }
    )
}

/// Declares the tables that the other program wrote under `warehouse`.
fn external(format: &Format, definitions: &str, warehouse: &Path) -> String {
    let (name, clauses) = (format.0, format.1.split("TBLPROPERTIES").next().unwrap());
    format!(
        "CREATE EXTERNAL TABLE {name} ({definitions}) {clauses} LOCATION '{}';",
        warehouse.join(name).display()
    )
}

fn sorted(rows: &str) -> Vec<&str> {
    rows.lines().sorted().collect()
}

/// A script's rows under headings, so that a difference names its format.
fn under_headings<'a>(
    formats: impl Iterator<Item = &'a Format>,
    query: impl Fn(&Format) -> String,
) -> String {
    formats
        .map(|format| format!("SELECT '{}', * FROM ({}) rows_read;", format.0, query(format)))
        .collect()
}

#[test]
#[ignore = "needs HIVE_ORACLE"]
fn skep_reads_every_type_that_hive_writes() {
    let sandbox = Sandbox::new();
    let formats = || SHARED_FORMATS.iter().chain([&CSV]).chain(WRITTEN_BY_HIVE_ALONE);
    let writes: String =
        formats().map(|format| format.script(&columns_of(format).0, &rows_of(format))).collect();
    let reads = under_headings(formats(), |format| format!("SELECT * FROM {}", format.0));
    let expected = hive(&sandbox, &(source_script() + &writes + &reads));
    let tables: String = formats()
        .map(|format| external(format, &columns_of(format).0, &sandbox.root.join("hive")))
        .collect();
    assert_eq!(sorted(&sandbox.script(&(tables + &reads))), sorted(&expected));
    assert_eq!(expected.lines().count(), 4 * formats().count() - 1);
}

#[test]
#[ignore = "needs HIVE_ORACLE"]
fn hive_reads_every_type_that_skep_writes() {
    let sandbox = Sandbox::new();
    let formats = || SHARED_FORMATS.iter().chain([&CSV]);
    let writes: String =
        formats().map(|format| format.script(&columns_of(format).0, &rows_of(format))).collect();
    let expected =
        sandbox.script(&(source_script() + &writes + &under_headings(formats(), rows_of)));
    let tables: String = formats()
        .map(|format| external(format, &columns_of(format).0, &sandbox.warehouse))
        .collect();
    let reads = under_headings(formats(), |format| format!("SELECT * FROM {}", format.0));
    assert_eq!(sorted(&hive(&sandbox, &(tables + &reads))), sorted(&expected));
}

/// Many rows reach the encodings that a few do not: dictionaries, patched runs, several blocks.
#[test]
#[ignore = "needs HIVE_ORACLE"]
fn large_files_pass_both_ways() {
    let writes = |formats: &[&Format]| -> String {
        formats
            .iter()
            .map(|format| format.script(VARIED_COLUMNS, VARIED_ROWS) + &checksum(format.0))
            .collect()
    };
    let reads = |formats: &[&Format], warehouse: &Path| -> String {
        formats
            .iter()
            .map(|format| external(format, VARIED_COLUMNS, warehouse) + &checksum(format.0))
            .collect()
    };
    let shared = [1, 4, 7, 9].map(|at| &SHARED_FORMATS[at]).to_vec();
    let all = [shared.clone(), WRITTEN_BY_HIVE_ALONE.iter().collect()].concat();

    let sandbox = Sandbox::new();
    let expected = hive(&sandbox, &writes(&all));
    assert_eq!(sandbox.script(&reads(&all, &sandbox.root.join("hive"))), expected);
    all.iter().for_each(|format| assert_splits(format, &sandbox.root.join("hive")));

    let sandbox = Sandbox::new();
    let expected = sandbox.script(&writes(&shared));
    assert_eq!(hive(&sandbox, &reads(&shared, &sandbox.warehouse)), expected);
}

#[test]
#[ignore = "needs HIVE_ORACLE"]
fn version_1_buckets_hold_the_rows_that_hive_puts_in_them() {
    let sandbox = Sandbox::new();
    let keys = ["c0, c1, c2", "c3", "c4", "c5, c6", "c7, c8", "c9", "c10, c11", "c12", "c13, c14"];
    let (definitions, names) = columns(|ty| !ty.contains('<'));
    let table = |(number, keys): (usize, &&str)| {
        format!(
            "CREATE TABLE b{number} ({definitions}) CLUSTERED BY ({keys}) INTO 5 BUCKETS TBLPROPERTIES ('bucketing_version'='1');
             INSERT INTO b{number} SELECT {names} FROM source;"
        )
    };
    let script = source_script() + &keys.iter().enumerate().map(table).collect::<String>();
    hive(&sandbox, &script);
    sandbox.script(&script);
    let buckets = |directory: &Path| -> Vec<(String, String)> {
        let rows =
            |name: &String| sorted(&fs::read_to_string(directory.join(name)).unwrap()).join("\n");
        files(directory)
            .into_iter()
            .map(|name| (rows(&name), name))
            .filter(|(rows, _)| !rows.is_empty())
            .collect()
    };
    for (number, keys) in keys.iter().enumerate() {
        let table = format!("b{number}");
        assert_eq!(
            buckets(&sandbox.warehouse.join(&table)),
            buckets(&sandbox.root.join("hive").join(&table)),
            "{keys}"
        );
    }
}
