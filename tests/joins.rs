//! Each way of joining against the plain one, and EXPLAIN's name for it.

use itertools::Itertools;

use crate::support::{Client, Server, write};

/// `big` has keys 0 to 9,999 six times each and some NULLs; `small` every third key, twice.
fn load(server: &Server) -> Client {
    let client = server.connect();
    client.run("CREATE TABLE big (k INT, s STRING, v INT); CREATE TABLE small LIKE big; CREATE TABLE tiny LIKE big");
    let row = |key: u32, value: u32| match value % 97 {
        0 => format!("\\N\x01\\N\x01{value}\n"),
        _ => format!("{key}\x01a string key that is long: {key}\x01{value}\n"),
    };
    write(server.warehouse.join("big/rows"), (0..60_000).map(|i| row(i % 10_000, i)).join(""));
    write(server.warehouse.join("small/rows"), (0..40_000).map(|i| row(i / 2 * 3, i)).join(""));
    write(server.warehouse.join("tiny/rows"), (1..40).map(|i| row(i * 6, i)).join(""));
    client
}

fn plan(client: &Client, query: &str) -> String {
    client.run(&format!("EXPLAIN ANALYZE {query}")).join("\n")
}

fn line_with<'a>(plan: &'a str, words: &str) -> &'a str {
    plan.lines()
        .find(|line| line.contains(words))
        .unwrap_or_else(|| panic!("no {words} in\n{plan}"))
}

/// A query for each kind of join of `a` and `b`, which returns a digest of its rows.
fn every_kind(a: &str, b: &str, key: &str) -> Vec<String> {
    let joins = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]
        .into_iter()
        .cartesian_product(["", "AND a.v % 5 <> b.v % 5"]);
    let joins = joins.map(|(join, more)| format!("SELECT count(*), sum(hash(a.v, b.v)) FROM {a} a {join} {b} b ON a.{key} = b.{key} {more}"));
    let exists = format!("EXISTS (SELECT 1 FROM {b} b WHERE a.{key} = b.{key})");
    let filters = [exists.clone(), format!("NOT {exists}"), format!("v < 9 OR {exists}")];
    joins
        .chain(filters.map(|filter| format!("SELECT count(*), sum(v) FROM {a} a WHERE {filter}")))
        .collect()
}

fn plain_answers(queries: &[String]) -> Vec<Vec<String>> {
    let server = Server::start_with(&["--threads", "1"]);
    let client = load(&server);
    client.run("SET skep.rules=off");
    queries.iter().map(|query| client.run(query)).collect()
}

#[test]
fn key_sets_and_spills_change_no_answer() {
    let mut queries = [
        every_kind("big", "small", "s"),
        every_kind("tiny", "big", "k"),
        every_kind("big", "tiny", "s"),
    ]
    .concat();
    queries.push("SELECT count(*), sum(a.v) FROM big a, small b, tiny c WHERE a.k = b.k AND b.s = c.s AND a.v > c.v".to_owned());
    queries.push("SELECT sum(n) FROM tiny t LEFT JOIN (SELECT k, count(*) n FROM big GROUP BY k) g ON t.k = g.k".to_owned());
    queries.push("SELECT count(*) FROM tiny t JOIN (SELECT k FROM big UNION ALL SELECT v FROM small) u ON t.k = u.k".to_owned());
    queries.push(
        "SELECT count(*), count(DISTINCT a.k) FROM big a JOIN tiny t ON a.k <=> t.k".to_owned(),
    );
    let expected = plain_answers(&queries);
    for (limit, spills) in [("1GB", false), ("3MB", true)] {
        let server = Server::start_with(&["--threads", "3", "--memory-limit", limit]);
        let client = load(&server);
        for (query, expected) in queries.iter().zip(&expected) {
            assert_eq!(&client.run(query), expected, "{limit}: {query}");
        }
        assert_eq!(
            line_with(&plan(&client, &queries[0]), "Map join").contains("spill: 0 B"),
            !spills
        );
    }
}

#[test]
fn a_small_side_prunes_rows_and_partitions_of_the_other() {
    let server = Server::start();
    let client = load(&server);
    let rows =
        plan(&client, "SELECT count(*) FROM big JOIN tiny ON big.k = tiny.k WHERE tiny.v = 1");
    assert!(line_with(&rows, "Scan default.big").contains("rows: 6,"), "{rows}");
    assert!(rows.contains("Map join, holding default.tiny"), "{rows}");
    let hinted =
        plan(&client, "SELECT /*+ MAPJOIN(big) */ count(*) FROM big JOIN tiny ON big.k = tiny.k");
    assert!(hinted.contains("Map join, holding default.big"), "{hinted}");

    client.run("CREATE TABLE days (v INT) PARTITIONED BY (k INT); INSERT INTO days PARTITION (k) SELECT v, k FROM big WHERE k < 8");
    // Only the partitions that can match are opened, so damage elsewhere goes unseen.
    write(server.warehouse.join("days/k=7/broken.gz"), "not gzip");
    assert_eq!(
        client.run("SELECT /*+ MAPJOIN(tiny) */ count(*) FROM days JOIN tiny ON days.k = tiny.k"),
        ["6"]
    );
    assert!(client.error("SELECT count(*) FROM days").message().contains("broken.gz"));
}

#[test]
fn tables_bucketed_alike_are_joined_bucket_by_bucket() {
    let expected = plain_answers(&every_kind("big", "small", "k"));
    let server = Server::start_with(&["--threads", "2"]);
    let client = load(&server);
    for (sorted, method) in [("", "Bucket map join"), ("SORTED BY (k)", "Sort-merge bucket join")] {
        for table in ["big", "small"] {
            client.run(&format!(
                "DROP TABLE IF EXISTS {table}_b;
                 CREATE TABLE {table}_b (k INT, s STRING, v INT) CLUSTERED BY (k) {sorted} INTO 5 BUCKETS;
                 INSERT INTO {table}_b SELECT * FROM {table}"
            ));
        }
        let queries = every_kind("big_b", "small_b", "k");
        assert_eq!(
            queries.iter().map(|query| client.run(query)).collect_vec(),
            expected,
            "{method}"
        );
        assert!(plan(&client, &queries[0]).contains(method));
    }
    // A second file in a bucket ends the merge, and a file from outside ends the trust.
    let query = &every_kind("big_b", "small_b", "k")[0];
    client.run("INSERT INTO big_b VALUES (3, 's', 1)");
    assert!(plan(&client, query).contains("Bucket map join"));
    write(server.warehouse.join("big_b/000000_0_copy_9"), "6\x01s\x011\n");
    assert!(plan(&client, query).contains("Map join, holding"));
}
