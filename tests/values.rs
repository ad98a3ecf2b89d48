//! Each type in PostgreSQL's text and binary formats, as a result and as a parameter.

use postgres_types::Type;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::{Raw, Server};

/// An expression, the type that it is sent as, its text, and its bytes in hex.
const CASES: &[(&str, Type, &str, &str)] = &[
    ("true", Type::BOOL, "t", "01"),
    ("-2Y", Type::INT2, "-2", "fffe"),
    ("7", Type::INT4, "7", "00000007"),
    ("4294967296L", Type::INT8, "4294967296", "0000000100000000"),
    ("cast(1.5 AS float)", Type::FLOAT4, "1.5", "3fc00000"),
    ("1e20", Type::FLOAT8, "1e+20", "4415af1d78b58c40"),
    ("0.00001D", Type::FLOAT8, "1e-05", "3ee4f8b588e368f1"),
    ("cast('-Infinity' AS double)", Type::FLOAT8, "-Infinity", "fff0000000000000"),
    ("cast(-12345.6 AS decimal(10,2))", Type::NUMERIC, "-12345.60", "0003000140000002000109291770"),
    ("cast(0.00001 AS decimal(6,5))", Type::NUMERIC, "0.00001", "0001fffe0000000503e8"),
    ("cast(0 AS decimal(3,1))", Type::NUMERIC, "0.0", "0000000000000001"),
    (
        "10000000000000000000000000000000000001BD",
        Type::NUMERIC,
        "10000000000000000000000000000000000001",
        "000a000900000000000a000000000000000000000000000000000001",
    ),
    ("'é'", Type::TEXT, "é", "c3a9"),
    ("cast('a' AS char(2))", Type::BPCHAR, "a ", "6120"),
    ("unhex('00ff')", Type::BYTEA, "\\x00ff", "00ff"),
    ("date '9999-12-31'", Type::DATE, "9999-12-31", "002c95d3"),
    (
        "timestamp '1999-12-31 23:59:59.5'",
        Type::TIMESTAMP,
        "1999-12-31 23:59:59.5",
        "fffffffffff85ee0",
    ),
    (
        "cast('2000-01-01 00:00:00 UTC' AS timestamp with local time zone)",
        Type::TIMESTAMPTZ,
        "2000-01-01 05:30:00+05:30",
        "0000000000000000",
    ),
    (
        "interval '1-2' year to month",
        Type::INTERVAL,
        "1 year 2 mons",
        "0000000000000000000000000000000e",
    ),
    (
        "interval '-3 00:00:01' day to second",
        Type::INTERVAL,
        "-3 days -00:00:01",
        "fffffffffff0bdc0fffffffd00000000",
    ),
    (
        "array(1, NULL)",
        Type::INT4_ARRAY,
        "{1,NULL}",
        "00000001000000010000001700000002000000010000000400000001ffffffff",
    ),
    (
        "array('a\\042', '')",
        Type::TEXT_ARRAY,
        r#"{"a\"",""}"#,
        "000000010000000000000019000000020000000100000002612200000000",
    ),
    ("map(1, array(true))", Type::JSON, r#"{"1":[true]}"#, "7b2231223a5b747275655d7d"),
];

/// The one value that the unnamed statement gives.
fn value(raw: &mut Raw, parameters: &[&[u8]], formats: [u8; 2]) -> Vec<u8> {
    let replies = raw.bind_as("", "", parameters, formats).execute("", 0).sync().replies();
    let row = replies.iter().find(|reply| reply.kind == 'D').unwrap_or_else(|| {
        panic!("{:?}", replies.iter().map(|reply| reply.field(b'M')).collect::<Vec<_>>())
    });
    row.values()[0].unwrap().to_vec()
}

#[test]
fn values_go_out_and_come_back_in_both_formats() {
    let server = Server::start();
    let (client, mut raw) = (server.connect(), Raw::log_in(&server));
    raw.query("SET TimeZone='Asia/Kolkata'").transcript();
    for (expression, ty, text, bytes) in CASES {
        let query = format!("SELECT {expression}");
        assert_eq!(
            client.block_on(client.driver.prepare(&query)).unwrap().columns()[0].type_(),
            ty,
            "{expression}"
        );
        raw.parse("", &query, &[]);
        assert_eq!(value(&mut raw, &[], [0, 0]), text.as_bytes(), "{expression}");
        assert_eq!(hex::encode(value(&mut raw, &[], [0, 1])), *bytes, "{expression}");
        raw.parse("", "SELECT $1", &[ty.oid()]);
        assert_eq!(
            hex::encode(value(&mut raw, &[text.as_bytes()], [0, 1])),
            *bytes,
            "{expression}"
        );
        assert_eq!(
            value(&mut raw, &[&hex::decode(bytes).unwrap()], [1, 0]),
            text.as_bytes(),
            "{expression}"
        );
    }
}

#[test]
fn damaged_parameters_are_errors_and_never_a_bug() {
    let server = Server::start();
    let (mut raw, mut random) = (Raw::log_in(&server), StdRng::seed_from_u64(2));
    for (_, ty, text, bytes) in CASES {
        raw.parse("", "SELECT $1", &[ty.oid()]);
        for round in 0..200_u8 {
            let (format, mut value) = if round % 2 == 0 {
                (0, text.as_bytes().to_vec())
            } else {
                (1, hex::decode(bytes).unwrap())
            };
            for _ in 0..random.random_range(1..4) {
                let at = random.random_range(0..value.len().max(1));
                let byte = if format == 0 {
                    b"09e-+.:{}\",\\ "[random.random_range(0..13)]
                } else {
                    [0x7f, 0x80, 0xff, random.random()][random.random_range(0..4)]
                };
                let end = (at + random.random_range(0..2)).min(value.len());
                value.splice(at..end, vec![byte; [0, 1, 1, 12][random.random_range(0..4)]]);
            }
            let transcript = raw
                .bind_as("", "", &[&value], [format, 1 - format])
                .execute("", 0)
                .sync()
                .transcript();
            assert!(
                transcript.ends_with("Z(I)") && !transcript.contains("XX000"),
                "{ty} {value:?}: {transcript}"
            );
        }
    }
}

#[test]
fn parameter_types_are_inferred_and_values_are_not_cut_to_fit() {
    let server = Server::start();
    let client = server.connect();
    client.run("CREATE TABLE t (n BIGINT, d DECIMAL(4,1), s VARCHAR(2), m MAP<STRING,INT>)");
    let insert =
        client.block_on(client.driver.prepare("INSERT INTO t VALUES ($1, $2, $3, $4)")).unwrap();
    assert_eq!(insert.params(), [Type::INT8, Type::NUMERIC, Type::TEXT, Type::JSON]);
    let mut raw = Raw::log_in(&server);
    raw.parse("", "INSERT INTO t VALUES ($1, $2, $3, $4)", &[])
        .bind("", "", &["1", "1.5", "ab", r#"{"z":1,"a":2}"#])
        .execute("", 0)
        .sync()
        .transcript();
    assert_eq!(client.run("SELECT * FROM t"), [r#"1 1.5 ab {"z":1,"a":2}"#]);
    raw.parse("", "SELECT count(*) FROM t WHERE d = $1 OR s = $2", &[]);
    assert_eq!(value(&mut raw, &[b"1.51", b"abc"], [0, 0]), b"0");
}

#[test]
fn columns_carry_their_modifiers_and_may_share_a_name() {
    let server = Server::start();
    let client = server.connect();
    let query = "SELECT cast(1 AS decimal(12,3)) AS a, cast('' AS varchar(7)) AS a";
    let statement = client.block_on(client.driver.prepare(query)).unwrap();
    let columns: Vec<_> =
        statement.columns().iter().map(|column| (column.name(), column.type_modifier())).collect();
    assert_eq!(columns, [("a", (12 << 16) + 3 + 4), ("a", 11)]);
}

#[test]
fn nanoseconds_are_never_cut_in_silence() {
    let server = Server::start();
    let (client, query) = (server.connect(), "SELECT timestamp '2020-01-01 00:00:00.123456789'");
    assert_eq!(client.run(query), ["2020-01-01 00:00:00.123456"]);
    assert!(client.notices()[0].contains("nanoseconds were left out"));
    client.run("SET skep.output=hive");
    assert_eq!(client.run(query), ["2020-01-01 00:00:00.123456789"]);
}

#[test]
fn bytes_that_are_not_utf8_reach_a_client_as_replacements_and_a_script_as_they_are() {
    let server = Server::start();
    server.script("CREATE TABLE t (s STRING)");
    crate::support::write(server.warehouse.join("t/a"), b"a\xffb\n");
    assert_eq!(server.connect().run("SELECT s, array(s) FROM t"), ["a\u{fffd}b {a\u{fffd}b}"]);
    assert_eq!(server.skep().args(["-e", "SELECT s FROM t"]).output().unwrap().stdout, b"a\xffb\n");
}
