//! The messages of the PostgreSQL protocol, in the order that clients rely on.

use std::io::{Read, Write};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio_postgres::error::ErrorPosition;

use crate::support::{Client, Raw, Server, endless, numbers, torrent};

#[test]
fn each_result_comes_before_the_next_statement_and_an_error_ends_the_string() {
    let server = Server::start();
    let replies = Raw::log_in(&server)
        .query("SELECT 1; CREATE TABLE t (a INT); SELECT nope; SELECT 2")
        .transcript();
    assert_eq!(replies, "T D(1) C(SELECT 1) C(CREATE TABLE) E(42703) Z(I)");
}

#[test]
fn an_empty_statement_gets_an_empty_response() {
    let server = Server::start();
    let mut raw = Raw::log_in(&server);
    for text in ["", "/* hi */", ";;"] {
        assert_eq!(raw.query(text).transcript(), "I Z(I)");
        assert_eq!(
            raw.parse("", text, &[])
                .bind("", "", &[])
                .send('D', &[b"P\0"])
                .execute("", 0)
                .sync()
                .transcript(),
            "1 2 n I Z(I)"
        );
    }
}

#[test]
fn an_error_points_at_its_character_in_what_was_sent() {
    let server = Server::start();
    let client = server.connect();
    client.run("SET hivevar:long=a_much_longer_value");
    for (text, word) in [
        ("SELECT 'é';\nSELECT * FROM a JOIN b ON a.id=b.id AND WHERE b.num>=10", "WHERE"),
        ("/* é */ SELECT '${long}', missing", "missing"),
        ("SELECT missing, '${long}'", "missing"),
    ] {
        let position = text[..text.find(word).unwrap()].chars().count() as u32 + 1;
        assert_eq!(
            client.error(text).position(),
            Some(&ErrorPosition::Original(position)),
            "{text}"
        );
    }
}

#[test]
fn ready_for_query_tracks_the_transaction_and_settings_are_reported() {
    let server = Server::start();
    let mut raw = Raw::log_in(&server);
    assert_eq!(
        raw.query("BEGIN; SET skep.quoting=postgres").transcript(),
        "C(BEGIN) C(SET) S(standard_conforming_strings=on) Z(T)"
    );
    assert_eq!(raw.query("SELEC").transcript(), "E(42601) Z(E)");
    assert_eq!(
        raw.query("COMMIT").transcript(),
        "C(ROLLBACK) S(standard_conforming_strings=off) Z(I)"
    );
    assert_eq!(raw.query("COMMIT").transcript(), "N(01000) C(COMMIT) Z(I)");
}

#[test]
fn a_portal_is_read_in_parts_and_ends_with_its_transaction() {
    let server = Server::start();
    let mut raw = Raw::log_in(&server);
    raw.query("BEGIN").transcript();
    assert_eq!(
        raw.parse("", &numbers(3), &[]).bind("p", "", &[]).execute("p", 2).sync().transcript(),
        "1 2 D(0) D(1) s Z(T)"
    );
    assert_eq!(raw.execute("p", i32::MAX).sync().transcript(), "D(2) C(SELECT 1) Z(T)");
    raw.query("COMMIT").transcript();
    assert_eq!(raw.execute("p", 1).sync().transcript(), "E(34000) Z(I)");
}

#[test]
fn rows_stream_in_both_protocols_and_a_cancel_stops_them() {
    let server = Server::start();
    let mut raw = Raw::log_in(&server);
    for is_simple in [true, false] {
        match is_simple {
            true => raw.query(&torrent()),
            false => raw.parse("", &torrent(), &[]).bind("", "", &[]).execute("", 0).sync(),
        };
        while raw.receive().unwrap().kind != 'D' {}
        raw.cancel(&server);
        let replies = raw.replies();
        assert_eq!(replies[replies.len() - 2].field(b'C').unwrap(), "57014");
    }
    assert_eq!(raw.query("SELECT 1").transcript(), "T D(1) C(SELECT 1) Z(I)");
}

#[test]
fn a_cancel_between_statements_does_nothing_and_a_timeout_cancels() {
    let server = Server::start();
    let mut raw = Raw::log_in(&server);
    raw.cancel(&server);
    assert_eq!(raw.query("SET statement_timeout=500").transcript(), "C(SET) Z(I)");
    assert!(raw.query(&endless()).transcript().ends_with("E(57014) Z(I)"));
}

#[test]
fn pg_sleep_lasts_until_a_cancel_or_a_timeout_and_holds_up_nobody() {
    let server = Server::start();
    let (mut raw, other) = (Raw::log_in(&server), server.connect());
    raw.query("SELECT pg_sleep(1e30)");
    let sleeping = "SELECT count(*) FROM pg_stat_activity WHERE query = 'SELECT pg_sleep(1e30)'";
    while other.run(sleeping) != ["1"] {}
    raw.cancel(&server);
    assert!(raw.transcript().ends_with("E(57014) Z(I)"));
    assert!(
        raw.query("SELECT pg_sleep(0.01), pg_sleep(-1)").transcript().ends_with("C(SELECT 1) Z(I)")
    );
    raw.query("SET statement_timeout=500").transcript();
    for sql in [
        "SELECT 1 FROM pg_sleep(60)",
        "SELECT pg_sleep(0.1) FROM generate_series(1, 600)",
        "CREATE TABLE t AS SELECT pg_sleep(60) s",
    ] {
        assert!(raw.query(sql).transcript().ends_with("E(57014) Z(I)"), "{sql}");
    }
}

#[test]
fn a_pipeline_is_one_transaction_and_skips_to_sync_after_an_error() {
    let server = Server::start();
    let mut raw = Raw::log_in(&server);
    raw.query("CREATE TABLE t (a INT)").transcript();
    raw.parse("add", "INSERT INTO t VALUES ($1)", &[]);
    for value in ["1", "x", "3"] {
        raw.bind("", "add", &[value]).execute("", 0);
    }
    assert_eq!(raw.sync().transcript(), "1 2 C(INSERT 0 1) E(22P02) Z(I)");
    for value in ["4", "5"] {
        raw.bind("", "add", &[value]).execute("", 0);
    }
    assert_eq!(raw.sync().transcript(), "2 C(INSERT 0 1) 2 C(INSERT 0 1) Z(I)");
    assert_eq!(std::fs::read_to_string(server.warehouse.join("t/000000_0")).unwrap(), "4\n5\n");
    assert_eq!(raw.query("DEALLOCATE add").transcript(), "C(DEALLOCATE) Z(I)");
}

#[test]
fn mistakes_in_the_extended_protocol_are_errors() {
    let server = Server::start();
    let mut raw = Raw::log_in(&server);
    assert_eq!(raw.parse("", "SELECT 1; SELECT 2", &[]).sync().transcript(), "E(42601) Z(I)");
    assert_eq!(
        raw.parse("s", "SELECT $1", &[]).parse("s", "SELECT 2", &[]).sync().transcript(),
        "1 E(42P05) Z(I)"
    );
    assert_eq!(raw.bind("", "s", &[]).sync().transcript(), "E(08P01) Z(I)");
    assert_eq!(raw.bind("", "other", &[]).sync().transcript(), "E(26000) Z(I)");
    assert_eq!(raw.bind_as("", "s", &[b"\xff"], [0, 0]).sync().transcript(), "E(22021) Z(I)");
    assert_eq!(raw.send('Q', &[b"SELECT '\xff'\0"]).transcript(), "E(22021) Z(I)");
    // A bound value is never expanded.
    raw.query("SET hivevar:x=1").transcript();
    assert_eq!(
        raw.bind("", "s", &["${x}"]).execute("", 0).sync().transcript(),
        "2 D(${x}) C(SELECT 1) Z(I)"
    );
}

#[test]
fn a_prepared_statement_never_sends_other_types_than_it_described() {
    let server = Server::start();
    let client = server.connect();
    client.run("CREATE TABLE t AS SELECT 1 AS a");
    let statement = client.block_on(client.driver.prepare("SELECT a FROM t")).unwrap();
    client.run("ALTER TABLE t CHANGE a a FLOAT");
    let error = client.block_on(client.driver.query(&statement, &[])).unwrap_err();
    assert_eq!(error.code().unwrap().code(), "0A000");
}

#[test]
fn startup_picks_the_database_and_the_settings() {
    let server = Server::start();
    server.connect().run("CREATE DATABASE d");
    let connect = |database: &str, options: &str| {
        Client::connect(server.config().dbname(database).options(options))
    };
    for (asked, current) in [("d", "d"), ("postgres", "default"), ("skep", "default")] {
        assert_eq!(connect(asked, "").unwrap().run("SELECT current_database()"), [current]);
    }
    assert_eq!(connect("nowhere", "").err().unwrap().code().unwrap().code(), "3D000");
    let client = connect("d", r"-c standard_conforming_strings=on -c hivevar:x=a\ b").unwrap();
    assert_eq!(client.run(r"SELECT length('a\t'), '${x}'"), ["3 a b"]);
}

#[test]
fn a_newer_protocol_is_negotiated_down_and_an_older_one_refused() {
    let server = Server::start();
    let mut raw = Raw::open(&server);
    raw.start(&[&[0, 3, 0, 2], b"user\0skep\0\0"]);
    assert_eq!([raw.receive().unwrap().kind, raw.receive().unwrap().kind], ['v', 'R']);
    let mut raw = Raw::open(&server);
    raw.start(&[&[0, 2, 0, 0]]);
    assert_eq!(raw.transcript(), "E(0A000)");
}

#[test]
fn oversized_messages_and_plaintext_before_tls_are_refused() {
    let server = Server::start();
    let mut raw = Raw::open(&server);
    raw.socket.write_all(&[0, 1, 0, 0]).unwrap();
    assert_eq!(raw.transcript(), "E(54000)");

    let mut raw = Raw::log_in(&server);
    raw.socket.write_all(b"Q\x3f\0\0\0").unwrap();
    // The client can go on sending, and then still reads the reason.
    raw.socket.write_all(&vec![b' '; 20 << 20]).unwrap();
    assert_eq!(raw.transcript(), "E(54000)");

    let mut raw = Raw::open(&server);
    raw.socket.write_all(b"\0\0\0\x08\x04\xd2\x16\x2fQ\0\0\0\x05\0").unwrap();
    assert_eq!(raw.transcript(), "E(08P01)");
}

#[test]
fn random_messages_get_errors_and_never_a_bug() {
    let server = Server::start();
    let mut random = StdRng::seed_from_u64(1);
    let mut raw = Raw::log_in(&server);
    for _ in 0..2000 {
        let kind = b"PBDECQHdcfF"[random.random_range(0..11)];
        let body: Vec<u8> = (0..random.random_range(0..24))
            .map(|_| b"\0\0\0\0\x01\xffSP$1"[random.random_range(0..10)])
            .collect();
        raw.send(kind.into(), &[&body]).sync();
        let transcript = (0..1 + usize::from(b"QF".contains(&kind)))
            .map(|_| raw.transcript())
            .collect::<String>();
        assert!(
            transcript.ends_with("Z(I)") && !transcript.contains("XX000"),
            "{kind} {body:?}: {transcript}"
        );
    }
    for _ in 0..50 {
        let mut raw = Raw::open(&server);
        raw.start(&[&[0, 3, 0, 0], &random.random::<[u8; 12]>().map(|byte| byte % 3)]);
        raw.send('p', &[&random.random::<[u8; 8]>()]);
        let _ = raw.socket.read_to_end(&mut Vec::new());
    }
    assert!(!server.log().contains("panicked"), "{}", server.log());
}
