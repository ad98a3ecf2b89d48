//! A damaged file gives rows or an error that names it, and never harms the server.

use std::path::Path;
use std::{env, fs};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio_postgres::error::DbError;

use super::{CSV, OTHER_FORMATS, SHARED_FORMATS, columns, rcfile, source_script};
use crate::support::{Client, Server, files, write};

/// Changes a byte to any other or to one that lengths and quotes are made of, or moves a few.
fn damage(sound: &[u8], random: &mut StdRng) -> Vec<u8> {
    let (mut bytes, at) = (sound.to_vec(), random.random_range(0..sound.len()));
    let span = at..sound.len().min(at + random.random_range(1..9));
    match random.random_range(0..8) {
        0 => drop(bytes.drain(span)),
        1 => drop(bytes.splice(at..at, sound[span].to_vec())),
        2 => bytes[span].fill_with(|| random.random()),
        3 | 4 => bytes[at] = b"\0\x7f\x80\x88\x8c\xff\"\\\n"[random.random_range(0..9)],
        _ => bytes[at] = random.random(),
    }
    bytes
}

/// Damages the table's one file again and again. `FUZZ_ROUNDS` and `FUZZ_SEED` search further.
fn assert_survives(client: &Client, directory: &Path, is_of_lines: bool) {
    let number = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let table = directory.file_name().unwrap().to_str().unwrap();
    let path = directory.join(&files(directory)[0]);
    let (sound, query) = (fs::read(&path).unwrap(), format!("SELECT * FROM {table}"));
    let names_the_file = |error: &DbError| error.message().contains(path.to_str().unwrap());

    // A file of lines that is cut short may still be one.
    if !is_of_lines {
        fs::write(&path, &sound[..sound.len() - 5]).unwrap();
        let error = client.error(&query);
        assert!(error.code().code() == "XX001" && names_the_file(&error), "{table}: {error}");
    }

    let mut random = StdRng::seed_from_u64(number("FUZZ_SEED", 1));
    for _ in 0..20 * number("FUZZ_ROUNDS", 3) {
        fs::write(&path, damage(&sound, &mut random)).unwrap();
        if let Err(error) = client.send(&query) {
            let error = error.as_db_error().unwrap_or_else(|| panic!("{table}: {error}"));
            assert!(error.code().code() != "XX000" && names_the_file(error), "{table}: {error}");
        }
    }
}

#[test]
fn damage_is_an_error_that_names_the_file() {
    let server = Server::start();
    let client = server.connect();
    client.run(&source_script());
    for format in SHARED_FORMATS.iter().chain(OTHER_FORMATS).chain([&CSV]) {
        let (definitions, names) = columns(|ty| format.0 != "csv" || !ty.contains('<'));
        let script = format.script(&definitions, &format!("SELECT {names} FROM source"));
        script.split(';').for_each(|statement| _ = client.run(statement));
        let is_of_lines = ["text", "json", "multiple", "csv"].contains(&format.0);
        assert_survives(&client, &server.warehouse.join(format.0), is_of_lines);
    }
}

/// These readers are skep's own throughout, so not even a caught panic is excused.
#[test]
fn the_formats_that_skep_only_reads_survive_damage_too() {
    let server = Server::start();
    let client = server.connect();
    for (table, serde, file) in rcfile::samples() {
        client.run(&format!(
            "CREATE TABLE {table} ({}) ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.columnar.{serde}' STORED AS RCFILE",
            rcfile::definitions()
        ));
        write(server.warehouse.join(&table).join("000000_0"), file);
        assert_eq!(client.run(&format!("SELECT * FROM {table}")), rcfile::rows(), "{table}");
        assert_survives(&client, &server.warehouse.join(table), false);
    }

    client.run(
        r#"CREATE TABLE logged (n int, price decimal(5,2), at_time timestamp, note string)
           ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.RegexSerDe'
           WITH SERDEPROPERTIES ('input.regex' = '(\\S+) (\\S+) \\[(.*?)\\](?: <(.*)>)?')"#,
    );
    let lines = "1 2.50 [2020-01-05 10:00:00] <añ中>\n-2 0 [1969-12-31 23:59:58.5]\n";
    write(server.warehouse.join("logged/000000_0"), lines);
    assert_eq!(
        client.run("SELECT * FROM logged"),
        ["1 2.50 2020-01-05 10:00:00 añ中", "-2 0.00 1969-12-31 23:59:58.5 NULL"]
    );
    assert_survives(&client, &server.warehouse.join("logged"), true);
    assert!(
        !server.log().contains("panicked"),
        "{:.3000}",
        server.log().split_once("panicked").unwrap().1
    );
}
