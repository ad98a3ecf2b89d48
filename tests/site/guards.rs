//! What is refused before any real service is needed.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;

use skep::storage::Location;

use super::Site;
use crate::support::failure;

#[test]
fn a_connection_names_no_url_outside_the_allowed_prefixes() {
    let store = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = store.local_addr().unwrap().port();
    let hdfs = format!("hdfs://127.0.0.1:{port}");
    let site = Site::new(Some(port));
    let server =
        site.serve(&["--allow-url", "s3://data/open", "--allow-url", &format!("{hdfs}/open/")]);
    let client = server.connect();
    client.run("CREATE TABLE t (s string) PARTITIONED BY (p string)");
    for (url, sqlstate) in [
        ("s3://data/other", "42501"),
        ("s3://data", "42501"),
        ("s3://data/opened", "42501"),
        ("s3://data/OPEN", "42501"),
        ("s3://DATA/open", "42501"),
        ("S3A://data-2/open", "42501"),
        ("s3://data/%6fpen", "42501"),
        ("s3://data/open%2F..%2Fother", "42501"),
        ("s3://data/ope*", "42501"),
        ("s3://data/open/.skep-trash-1", "42501"),
        ("s3://data/open/../other", "22023"),
        ("s3://../data/open", "22023"),
        ("s3://data?x/open", "22023"),
        ("s3://data@other/open", "22023"),
        ("s3://AKIAKEY:hu/nter2@data/open", "22023"),
        ("hdfs:///open", "22023"),
        (&format!("{hdfs}/opened"), "42501"),
        (&format!("{hdfs}/open/a/../../other"), "22023"),
        (&format!("{hdfs}/.reserved/raw/open"), "42501"),
        ("gs://data/open", "0A000"),
    ] {
        for statement in [
            "CREATE TABLE u (s string) LOCATION 'URL'",
            "CREATE DATABASE d LOCATION 'URL'",
            "ALTER TABLE t ADD PARTITION (p = 1) LOCATION 'URL'",
            "ALTER TABLE t SET LOCATION 'URL'",
            "LOAD DATA INPATH 'URL' INTO TABLE t PARTITION (p = 1)",
            "INSERT OVERWRITE DIRECTORY 'URL' SELECT 1",
            "CREATE TABLE u STORED AS AVRO TBLPROPERTIES ('avro.schema.url' = 'URL')",
        ] {
            let statement = statement.replace("URL", url);
            let error = client.error(&statement);
            assert_eq!(error.code().code(), sqlstate, "{statement}: {error}");
            assert!(!error.to_string().contains("nter2"), "{error}");
        }
    }
    for statement in [
        "COPY t TO 's3://data/open/f'",
        "LOAD DATA LOCAL INPATH 's3://data/open/f' INTO TABLE t PARTITION (p = 1)",
    ] {
        assert_eq!(client.sqlstate(statement), "0A000", "{statement}");
    }
    client.run("SET fs.s3a.access.key = AKIAKEY");
    assert!(
        !server.log().contains("nter2") && !server.log().contains("AKIAKEY"),
        "{}",
        server.log()
    );
    assert!(
        !site.fails("SELECT nonsense('s3://AKIAKEY:hunter2@data')", &["42883"]).contains("hunter2")
    );
    store.set_nonblocking(true).unwrap();
    assert!(store.accept().is_err(), "a refused statement reached the store");
}

#[test]
fn spellings_of_one_place_are_one_location() {
    let at = |url| Location::parse(url).unwrap();
    for (left, right) in [("hdfs://nn/a", "hdfs://nn:8020/a/"), ("s3://b/a", "s3a://b//a")] {
        assert_eq!(at(left), at(right));
        assert_eq!(at(left).to_bytes(), at(right).to_bytes());
    }
    assert_ne!(at("hdfs://nn/a"), at("hdfs://nn:18020/a"));
}

#[test]
fn a_metastore_that_cannot_be_used_is_an_error_that_says_why() {
    // What Thrift's SASL transport answers to a plain call, and what a web server does.
    for (reply, signs) in [
        (&b"\x04\0\0\0\x13Invalid status -128"[..], ["0A000", "Kerberos"]),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", ["58030", "not Thrift"]),
        (b"", ["58030", "cannot be reached"]),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut site = Site::new(None);
        site.flags =
            vec!["--metastore".to_owned(), format!("thrift://{}", listener.local_addr().unwrap())];
        thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let _ = socket.read(&mut [0; 1024]).and_then(|_| socket.write_all(reply));
            }
        });
        site.fails("SELECT 1", &signs);
    }
    let mut site = Site::new(None);
    site.flags = vec!["--metastore".to_owned(), "metastore:9083".to_owned()];
    site.fails("SELECT 1", &["22023", "thrift://HOST:PORT"]);
    let mut command = crate::support::skep();
    command.current_dir(&site.sandbox.local).args([
        "--warehouse",
        "hdfs:///warehouse",
        "-e",
        "SELECT 1",
    ]);
    assert!(failure(&command.output().unwrap()).contains("takes a local directory"));
}
