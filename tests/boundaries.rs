//! Which files a connection can reach.

use std::os::unix::fs::symlink;

use crate::support::{Server, files, write};

#[test]
fn paths_reach_only_the_warehouse_and_the_allowed_directories() {
    let server = Server::start();
    let (client, private) = (server.connect(), server.root.join("private"));
    write(private.join("data"), "1\n");
    write(server.root.join("local-too/data"), "1\n");
    symlink(&private, server.local.join("link")).unwrap();
    symlink(private.join("new"), server.local.join("dangling")).unwrap();
    symlink(server.warehouse.join(".skep"), server.local.join("state")).unwrap();
    client.run("CREATE TABLE t (n INT); CREATE TABLE p (n INT) PARTITIONED BY (k INT)");

    let absolute = format!("file://{}", private.display());
    let paths = [
        &absolute,
        "../private",
        "../local-too",
        "missing/../../private",
        "link",
        "link/../private",
        "dangling",
        "state",
        "../warehouse/.skep",
        "../warehouse/t/../.skep/trash",
    ];
    for path in paths {
        for statement in [
            "CREATE EXTERNAL TABLE e (n INT) LOCATION '@'",
            "CREATE DATABASE d LOCATION '@'",
            "ALTER TABLE t SET LOCATION '@'",
            "LOAD DATA LOCAL INPATH '@/data' INTO TABLE t",
            "LOAD DATA INPATH '@/*' INTO TABLE t",
            "INSERT OVERWRITE DIRECTORY '@' SELECT 1",
            "COPY t FROM '@/data'",
            "COPY t TO '@/out'",
            "ADD FILE @/data",
        ] {
            let error = client.error(&statement.replace('@', path));
            assert!(
                error.code().code() == "42501" && error.message().contains("--allow-local-files"),
                "{statement} {path}: {error}"
            );
        }
    }
    for sql in [
        "CREATE TABLE everything (n INT) LOCATION '../warehouse'",
        "ALTER TABLE p ADD PARTITION (k = 1) LOCATION '../../private'",
        "LOAD DATA LOCAL INPATH 'l*/data' INTO TABLE t",
        "LOAD DATA LOCAL INPATH '../warehouse/.s*/catalog.db' INTO TABLE t",
    ] {
        assert_eq!(client.sqlstate(sql), "42501", "{sql}");
    }
    assert_eq!(files(&private), ["data"]);
}

#[test]
fn a_link_inside_an_allowed_directory_does_not_lead_out() {
    let server = Server::start();
    let (client, private) = (server.connect(), server.root.join("private"));
    write(private.join("data"), "1\n");
    write(server.local.join("in/own"), "2\n");
    symlink(&private, server.local.join("in/link")).unwrap();
    client.run("CREATE TABLE t (n INT); CREATE TABLE e (n INT) LOCATION 'in'");
    assert_eq!(client.sqlstate("SELECT * FROM e"), "42501");
    assert_eq!(client.sqlstate("LOAD DATA LOCAL INPATH 'in' INTO TABLE t"), "42501");
    client.run("DROP TABLE e PURGE");
    assert_eq!(files(&private), ["data"]);
}

#[test]
fn a_location_that_later_becomes_a_link_does_not_lead_out() {
    let server = Server::start();
    let (client, private) = (server.connect(), server.root.join("private"));
    write(private.join("data"), "1\n");
    client.run("CREATE TABLE t (n INT) LOCATION 'place'");
    std::fs::remove_dir(server.local.join("place")).unwrap();
    symlink(&private, server.local.join("place")).unwrap();
    for sql in ["SELECT * FROM t", "INSERT INTO t VALUES (2)", "DROP TABLE t"] {
        assert_eq!(client.sqlstate(sql), "42501", "{sql}");
    }
    assert_eq!(files(&private), ["data"]);
}

#[test]
fn names_and_partition_values_stay_in_their_directory() {
    let server = Server::start();
    let client = server.connect();
    for sql in [
        "CREATE TABLE `a/b` (n INT)",
        "CREATE TABLE default.`..` (n INT)",
        "CREATE TABLE default.`.skep` (n INT)",
        "CREATE DATABASE `/tmp`",
    ] {
        assert_eq!(client.sqlstate(sql), "42602", "{sql}");
    }
    client.run(
        "CREATE TABLE t (n INT) PARTITIONED BY (`../k` STRING); INSERT INTO t SELECT 1, '../../up'",
    );
    assert_eq!(files(server.warehouse.join("t")), ["..%2Fk=..%2F..%2Fup/000000_0"]);
    assert_eq!(client.run("SELECT * FROM t"), ["1 ../../up"]);
}

#[test]
fn transform_needs_its_flag() {
    let server = Server::start();
    let error = server.connect().error("SELECT TRANSFORM (n) USING 'cat' FROM (SELECT 1 AS n) t");
    assert!(error.code().code() == "42501" && error.message().contains("--allow-transform"));
}
