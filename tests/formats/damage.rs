//! A damaged file gives rows or an error that names it, and never harms the server.

use std::fs;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{OTHER_FORMATS, SHARED_FORMATS, columns, source_script};
use crate::support::{Server, files};

#[test]
fn damage_is_an_error_that_names_the_file() {
    let server = Server::start();
    let client = server.connect();
    client.run(&source_script());
    let mut random = StdRng::seed_from_u64(1);
    for format in SHARED_FORMATS.iter().chain(OTHER_FORMATS) {
        for statement in format.script(&columns(|_| true).0, "SELECT * FROM source").split(';') {
            client.run(statement);
        }
        let directory = server.sandbox.warehouse.join(format.0);
        let path = directory.join(&files(&directory)[0]);
        let (sound, query) = (fs::read(&path).unwrap(), format!("SELECT * FROM {}", format.0));
        let names_the_file = |error: &tokio_postgres::error::DbError| {
            error.message().contains(path.to_str().unwrap())
        };

        // A file of lines that is cut short may still be one.
        if !["text", "json", "multiple"].contains(&format.0) {
            fs::write(&path, &sound[..sound.len() - 5]).unwrap();
            let error = client.error(&query);
            assert!(
                error.code().code() == "XX001" && names_the_file(&error),
                "{}: {error}",
                format.0
            );
        }

        for _ in 0..60 {
            let mut bytes = sound.clone();
            bytes[random.random_range(0..sound.len())] = random.random();
            fs::write(&path, bytes).unwrap();
            if let Err(error) = client.send(&query) {
                let error = error.as_db_error().unwrap();
                assert!(
                    error.code().code() != "XX000" && names_the_file(error),
                    "{}: {error}",
                    format.0
                );
            }
        }
    }
}
