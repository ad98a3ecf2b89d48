//! COPY in and out.

use crate::support::{Raw, Server, files};

const TABLE: &str = "(n INT, s STRING, at TIMESTAMP, a ARRAY<STRING>, m MAP<STRING,DECIMAL(30,2)>) STORED AS PARQUET";

fn copy_out(raw: &mut Raw, sql: &str) -> Vec<u8> {
    let replies = raw.query(sql).replies();
    assert_eq!(replies[0].kind, 'H', "{:?}", replies[0].field(b'M'));
    replies.into_iter().filter(|reply| reply.kind == 'd').flat_map(|reply| reply.body).collect()
}

/// Sends the data three bytes at a time, since a client may cut it anywhere.
fn copy_in(raw: &mut Raw, sql: &str, data: &[u8]) -> String {
    raw.query(sql);
    data.chunks(3).for_each(|chunk| _ = raw.send('d', &[chunk]));
    raw.send('c', &[]).transcript()
}

#[test]
fn every_format_brings_back_the_same_rows() {
    let server = Server::start();
    let (client, mut raw) = (server.connect(), Raw::log_in(&server));
    client.run(&format!("CREATE TABLE source {TABLE}"));
    client.run(
        r"INSERT INTO source SELECT 1, 'tab\t, line\n, \042quote\042 \\N', '2020-01-05 10:00:00.5', array('a b', NULL), map('k', 12345678901234567890.25)
          UNION ALL SELECT 2, '', NULL, NULL, NULL UNION ALL SELECT NULL, NULL, NULL, NULL, NULL",
    );
    for options in [
        "",
        "WITH CSV HEADER",
        "(FORMAT csv, DELIMITER '|', NULL 'none', ESCAPE '~')",
        "(FORMAT binary)",
    ] {
        client.run(&format!("DROP TABLE IF EXISTS target; CREATE TABLE target {TABLE}"));
        let data = copy_out(&mut raw, &format!("COPY source TO STDOUT {options}"));
        assert_eq!(
            copy_in(&mut raw, &format!("COPY target FROM STDIN {options}"), &data),
            "G C(COPY 3) Z(I)",
            "{options}"
        );
        assert_eq!(
            client.run("SELECT * FROM target ORDER BY n"),
            client.run("SELECT * FROM source ORDER BY n"),
            "{options}"
        );
    }
}

#[test]
fn text_and_csv_are_written_as_postgresql_writes_them() {
    let server = Server::start();
    let (mut raw, query) =
        (Raw::log_in(&server), r"(SELECT 'a\tb,\042' AS x, '' AS y, NULL AS z, true AS t)");
    assert_eq!(copy_out(&mut raw, &format!("COPY {query} TO STDOUT")), b"a\\tb,\"\t\t\\N\tt\n");
    assert_eq!(
        copy_out(&mut raw, &format!("COPY {query} TO STDOUT CSV HEADER")),
        b"x,y,z,t\n\"a\tb,\"\"\",\"\",,t\n"
    );
}

#[test]
fn copy_in_fills_partitions_and_defaults() {
    let server = Server::start();
    let (client, mut raw) = (server.connect(), Raw::log_in(&server));
    client.run("CREATE TABLE t (n INT, s STRING DEFAULT 'none') PARTITIONED BY (p STRING)");
    assert_eq!(
        copy_in(
            &mut raw,
            "COPY t (p, n) FROM STDIN CSV",
            "\u{feff}a,1\r\nb,2\r\n\\.\r\n".as_bytes()
        ),
        "G C(COPY 2) Z(I)"
    );
    assert_eq!(client.run("SELECT * FROM t ORDER BY n"), ["1 none a", "2 none b"]);
}

#[test]
fn bad_or_abandoned_data_writes_nothing() {
    let server = Server::start();
    let (client, mut raw) = (server.connect(), Raw::log_in(&server));
    client.run("CREATE TABLE t (n TINYINT, s VARCHAR(2))");
    for (data, sqlstate) in [
        ("1,a\nx,b\n", "22P02"),
        ("1,a\n2\n", "22P04"),
        ("300,a\n", "22003"),
        ("1,abc\n", "22001"),
        ("1,\"a\n", "22P04"),
    ] {
        assert_eq!(
            copy_in(&mut raw, "COPY t FROM STDIN CSV", data.as_bytes()),
            format!("G E({sqlstate}) Z(I)"),
            "{data}"
        );
    }
    assert_eq!(
        raw.query("COPY t FROM STDIN").send('d', &[b"1\ta\n"]).send('f', &[b"no\0"]).transcript(),
        "G E(57014) Z(I)"
    );
    assert_eq!(files(server.warehouse.join("t")), [""; 0]);
}

#[test]
fn copy_reaches_the_servers_allowed_files() {
    let server = Server::start();
    let client = server.connect();
    client
        .run("CREATE TABLE t (n INT); COPY (SELECT 7) TO 'out.csv' CSV; COPY t FROM 'out.csv' CSV");
    assert_eq!(client.run("SELECT n FROM t"), ["7"]);
    assert_eq!(client.sqlstate("COPY t TO 'out.csv'"), "58P02");
}
