//! Delimited text as people save it, and as skep writes it. Expected values are Hive's.

use std::fs;

use crate::support::{Client, Sandbox, Server, files, write};

/// Makes `t` with `definition`, and gives it one file.
fn table_with(server: &Server, definition: &str, name: &str, bytes: &[u8]) -> Client {
    let client = server.connect();
    client
        .run(&format!("SET skep.output=hive; DROP TABLE IF EXISTS t; CREATE TABLE t {definition}"));
    write(server.warehouse.join("t").join(name), bytes);
    client.notices();
    client
}

const CSV: &str = "(n INT, s STRING) ROW FORMAT DELIMITED FIELDS TERMINATED BY ','";

#[test]
fn marks_and_line_ends_change_nothing_wherever_a_split_falls() {
    let server = Server::start_with(&["--threads", "3"]);
    for text in
        ["1,a\n2,é\n3,c\n", "1,a\r\n2,é\r\n3,c\r\n", "1,a\r2,é\r3,c", "\u{feff}1,a\n2,é\r\n3,c"]
    {
        let client = table_with(&server, CSV, "f", text.as_bytes());
        for split in 1..=text.len() {
            let rows =
                client.run(&format!("SET skep.split.bytes={split}; SELECT * FROM t ORDER BY n"));
            assert_eq!(rows, ["1 a", "2 é", "3 c"], "{text:?} in splits of {split}");
        }
        assert_eq!(client.notices(), [""; 0]);
    }
}

#[test]
fn one_warning_gives_the_count_the_place_and_the_cause() {
    let server = Server::start();
    for (text, count, place, cause) in [
        ("1;a\n2;b\n", "2 fields", "line 1", "separated by ';', and the table's separator is ','"),
        ("n,s\n1,a\n", "1 field ", "line 1", "header row; set the table property skip.header"),
        ("Sales, by day\n1,a\n", "1 field ", "line 1", "header or title row"),
        ("1,a\n\n2,b\n", "1 line ", "line 2", "blank line"),
        (
            "1,a\r\n2,b\r\n 3,c\r\nx,d",
            "2 fields",
            "line 3",
            "\" 3\" is not a valid int for column n; it has spaces",
        ),
    ] {
        let client = table_with(&server, CSV, "sales.csv", text.as_bytes());
        assert_eq!(client.run("SELECT * FROM t").len(), text.lines().count());
        let warnings = client.notices();
        let has_all = |warning: &String| {
            [count, place, "sales.csv", cause].iter().all(|part| warning.contains(part))
        };
        assert!(
            matches!(warnings.as_slice(), [warning] if has_all(warning)),
            "{text:?}: {warnings:?}"
        );
    }
}

#[test]
fn fields_read_as_in_hive() {
    let server = Server::start();
    for (definition, bytes, expected) in [
        (
            "(a INT, b STRING, c STRING)",
            &b"1\n2\x01\x01\\N\x01extra"[..],
            &["1 NULL NULL", "2  NULL"][..],
        ),
        ("(a INT)", b"+1\n1.9\n1e2\n3000000000", &["1", "1", "NULL", "NULL"]),
        ("(a BINARY)", b"YWJj\na!b", &["abc", "a!b"]),
        ("(a VARCHAR(2), b CHAR(3))", "éab\x01x ".as_bytes(), &["éa x  "]),
        ("(a ARRAY<STRING>, b INT)", b"\\N\x02\x011\n\x012", &["[null,\"\"] 1", "[] 2"]),
        ("(a MAP<STRING,STRING>)", b"k\x03v\x02k\x03w\x02j", &[r#"{"k":"v","j":null}"#]),
        ("(a STRUCT<x:INT,y:INT,z:INT>)", b"1\x022", &[r#"{"x":1,"y":2,"z":null}"#]),
        ("(a UNIONTYPE<INT,STRING>)", b"1\x02s\n0\x027", &[r#"{1:"s"}"#, "{0:7}"]),
        (
            "(a STRING, b STRING) ROW FORMAT DELIMITED FIELDS TERMINATED BY ',' ESCAPED BY '\\\\'",
            b"a\\,b,c",
            &["a,b c"],
        ),
        (
            "(a INT) TBLPROPERTIES ('skip.header.line.count'='2', 'skip.footer.line.count'='1')",
            b"h\nh\n1\n2\ntotal\n",
            &["1", "2"],
        ),
        (
            "(a STRING) TBLPROPERTIES ('serialization.encoding'='GBK')",
            b"\xD6\xD0\xCE\xC4",
            &["中文"],
        ),
        (
            "(a STRING) TBLPROPERTIES ('serialization.encoding'='Big5')",
            b"\xA4\xA4\xA4\xE5",
            &["中文"],
        ),
    ] {
        assert_eq!(
            table_with(&server, definition, "f", bytes).run("SELECT * FROM t"),
            expected,
            "{definition}"
        );
    }
}

#[test]
fn bytes_that_are_not_utf8_are_kept_and_told_apart() {
    let server = Server::start();
    let client = table_with(&server, "(s STRING)", "f", b"a\xFF\na\xFE\nlonger than a view \xC3\n");
    assert_eq!(client.run("SELECT count(DISTINCT s) FROM t"), ["3"]);
    client.run("CREATE TABLE copy AS SELECT concat(s, '!') FROM t");
    assert_eq!(
        fs::read(server.warehouse.join("copy/000000_0")).unwrap(),
        b"a\xFF!\na\xFE!\nlonger than a view \xC3!\n"
    );
}

#[test]
fn every_codec_reads_back_and_damage_names_the_file() {
    let server = Server::start();
    let client = table_with(&server, CSV, "f", "1,a\n".repeat(100_000).as_bytes());
    client.run("CREATE TABLE packed LIKE t; SET hive.exec.compress.output=true");
    let codecs = [
        ("Gzip", "gz"),
        ("Default", "deflate"),
        ("BZip2", "bz2"),
        ("ZStandard", "zst"),
        ("Snappy", "snappy"),
        ("Lz4", "lz4"),
    ];
    for (codec, extension) in codecs {
        client.run(&format!(
            "SET mapred.output.compression.codec=org.apache.hadoop.io.compress.{codec}Codec;
             INSERT OVERWRITE TABLE packed SELECT * FROM t"
        ));
        assert_eq!(client.run("SELECT count(*), sum(n) FROM packed"), ["100000 100000"]);
        let name = format!("000000_0.{extension}");
        let path = server.warehouse.join("packed").join(&name);
        let bytes = fs::read(&path).unwrap();
        write(&path, &bytes[..bytes.len() - 9]);
        let error = client.error("SELECT count(*) FROM packed");
        assert!(error.code().code() == "XX001" && error.message().contains(&name), "{error}");
    }
}

#[test]
fn a_file_of_another_kind_is_refused_by_name() {
    let server = Server::start();
    for (bytes, kind) in
        [(&b"PAR1\x15\x04"[..], "Parquet"), (b"\x1f\x8b\x08\0", "gzip"), (b"\xff\xfe1\0", "UTF-16")]
    {
        let error = table_with(&server, CSV, "odd", bytes).error("SELECT * FROM t");
        assert!(error.message().contains("odd") && error.message().contains(kind), "{error}");
    }
}

#[test]
fn subdirectories_are_read_and_hidden_names_are_not() {
    let server = Server::start();
    let client = table_with(&server, CSV, "HIVE_UNION_SUBDIR_1/000000_0", b"1,a\n");
    for name in ["HIVE_UNION_SUBDIR_2/000000_0", "_temporary/0/f", ".hive-staging_x/f", "_SUCCESS"]
    {
        write(server.warehouse.join("t").join(name), "2,b\n");
    }
    assert_eq!(client.run("SELECT * FROM t"), ["1 a", "2 b"]);
}

/// Hive would write these, and read back other rows.
#[test]
fn a_value_that_would_not_read_back_is_refused() {
    let server = Server::start();
    let client = table_with(&server, CSV, "f", b"1,a\n");
    client.run("CREATE TABLE escaped (n INT, s STRING) ROW FORMAT DELIMITED FIELDS TERMINATED BY ',' ESCAPED BY '\\\\'");
    for value in ["'a,b'", "'a\\nb'", "'a\\rb'", "'\\\\N'"] {
        let error = client.error(&format!("INSERT OVERWRITE TABLE t VALUES (2, {value})"));
        assert!(
            error.message().contains("column s") && error.hint().unwrap().contains("ESCAPED BY"),
            "{error}"
        );
        client.run(&format!("INSERT OVERWRITE TABLE escaped VALUES (2, {value})"));
        assert_eq!(client.run(&format!("SELECT n, s = {value} FROM escaped")), ["2 true"]);
    }
    // Nor does a comma slip through when lines are copied between tables.
    client.run("CREATE TABLE plain (n INT, s STRING); INSERT INTO plain VALUES (3, 'x,y')");
    assert_eq!(client.sqlstate("INSERT INTO t SELECT * FROM plain"), "22000");
    assert_eq!(files(server.warehouse.join("t")), ["f"]);
}

/// Hive writes no header, and so loses the first row.
#[test]
fn a_table_that_skips_a_header_gets_one() {
    let server = Server::start();
    let client = table_with(
        &server,
        &format!("{CSV} TBLPROPERTIES ('skip.header.line.count'='1')"),
        "f",
        b"",
    );
    client.run("INSERT OVERWRITE TABLE t VALUES (1, 'a'), (2, 'b'), (3, 'c')");
    assert_eq!(client.run("SELECT count(*) FROM t"), ["3"]);
    assert_eq!(
        fs::read_to_string(server.warehouse.join("t/000000_0")).unwrap(),
        "n,s\n1,a\n2,b\n3,c\n"
    );
}

#[test]
fn fields_that_pass_by_a_computed_one_are_written_as_if_parsed() {
    let sandbox = Sandbox::new();
    let lines = b"1,a,07,1.50,x\n2,\\N,+8,2,caf\xe9\n3,c\n4,d,bad,1e2,y,extra\n";
    write(sandbox.warehouse.join("source/f"), lines);
    sandbox.script(
        "CREATE EXTERNAL TABLE source (n int, s string, m int, x double, last string)
         ROW FORMAT DELIMITED FIELDS TERMINATED BY ','",
    );
    let insert = "INSERT OVERWRITE TABLE copy
                  SELECT -n, s, m, x, last, lag(s) OVER (ORDER BY n), n FROM source ORDER BY n";
    for rules in ["on", "off"] {
        let plan = sandbox.script(&format!(
            "CREATE TABLE IF NOT EXISTS copy
               (a int, s string, m int, x double, last string, before string, n int)
             ROW FORMAT DELIMITED FIELDS TERMINATED BY '|';
             SET skep.rules={rules}; {insert}; EXPLAIN {insert}"
        ));
        assert_eq!(plan.contains("part of line"), rules == "on", "{plan}");
        assert_eq!(
            fs::read(sandbox.warehouse.join("copy/000000_0")).unwrap(),
            b"-1|a|7|1.5|x|\\N|1\n-2|\\N|8|2.0|caf\xe9|a|2\n\
              -3|c|\\N|\\N|\\N|\\N|3\n-4|d|\\N|100.0|y|c|4\n"
        );
    }
}
