//! Operators that carry something from batch to batch give what the plain way gives.

use itertools::Itertools;

use crate::support::{Client, Server, write};

const ROWS: usize = 40_000;

/// Has `t (n INT, g INT, day INT, v BIGINT, d DECIMAL(9,2), x DOUBLE, s STRING)` in several splits.
/// Most rows are in one of two groups `g`, and one `day` has a third of them.
fn with_table(flags: &[&str]) -> (Server, Client) {
    let server = Server::start_with(flags);
    let client = server.connect();
    client.run(
        "CREATE TABLE t (n INT, g INT, day INT, v BIGINT, d DECIMAL(9,2), x DOUBLE, s STRING)
             ROW FORMAT DELIMITED FIELDS TERMINATED BY ',';
         SET skep.split.bytes=500000",
    );
    let line = |n: usize| {
        let (g, mixed) =
            (if n.is_multiple_of(9) { n % 700 } else { n % 2 * 350 }, n * 7919 % 10_007);
        let day = if n.is_multiple_of(3) { 500 } else { mixed % 1000 };
        match n.is_multiple_of(11) || (200..260).contains(&day) {
            true => format!("{n},{g},{day}\n"),
            false => format!("{n},{g},{day},{mixed},-{mixed}.25,{mixed}.5,text number {mixed}\n"),
        }
    };
    write(server.warehouse.join("t/rows"), (0..ROWS).map(line).join(""));
    (server, client)
}

#[track_caller]
fn assert_as_plain(client: &Client, sql: &str) {
    let [fast, plain] = ["on", "off"].map(|it| client.run(&format!("SET skep.rules={it}; {sql}")));
    assert_eq!(fast, plain, "{sql}");
}

#[test]
fn windows_go_on_across_batches() {
    let (_server, client) = with_table(&["--threads", "3"]);
    let by_peers =
        "rank() OVER w, dense_rank() OVER w, sum(v) OVER w, sum(d) OVER w, avg(x) OVER w,
                    count(s) OVER w, min(s) OVER w, max(x) OVER w, last_value(n) OVER w";
    let by_rows = "row_number() OVER w, lag(s, 5000) OVER w, lead(v, 3, 0) OVER w,
                   sum(x) OVER (w ROWS UNBOUNDED PRECEDING),
                   max(v) OVER (w ROWS BETWEEN UNBOUNDED PRECEDING AND 2 FOLLOWING),
                   avg(d) OVER (w ROWS BETWEEN 99 PRECEDING AND 70 FOLLOWING),
                   sum(v) OVER (w ROWS 60 PRECEDING), min(x) OVER (w ROWS 3 PRECEDING),
                   first_value(s) OVER (w ROWS 7 PRECEDING), first_value(s, true) OVER (w ROWS 2 PRECEDING)";
    let apart = "count(v) OVER (w ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING),
                 min(n) OVER (w ROWS BETWEEN UNBOUNDED PRECEDING AND 80 PRECEDING),
                 avg(n) OVER (w ROWS BETWEEN UNBOUNDED PRECEDING AND 2 PRECEDING),
                 sum(n) OVER (w ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING),
                 sum(d) OVER (w ROWS BETWEEN 2 FOLLOWING AND 90 FOLLOWING),
                 last_value(n) OVER (w ROWS BETWEEN 5 PRECEDING AND 2 PRECEDING)";
    let whole = "last_value(s, true) OVER w, first_value(x, true) OVER (w ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING),
                 min(n) OVER (w ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING)";
    for (calls, groups) in
        itertools::iproduct!([by_peers, by_rows, apart, whole], ["", "PARTITION BY g"])
    {
        let window = format!("WINDOW w AS ({groups} ORDER BY day)");
        let rows = format!("SELECT hash(n, {calls}) AS h FROM t {window}");
        assert_as_plain(&client, &format!("SELECT count(*), sum(h) FROM ({rows}) r"));
    }
}

#[test]
fn a_running_total_needs_no_memory_for_its_group() {
    let (_server, client) = with_table(&["--threads", "1", "--memory-limit", "16MB"]);
    let window = "OVER (PARTITION BY n % 2 ORDER BY n)";
    let rows = format!("SELECT wide, sum(n) {window} AS total, rank() {window} AS r FROM w");
    let sql = format!(
        "WITH w AS (SELECT n, rpad(n, 400, '.') AS wide FROM t)
         SELECT max(total), max(r), sum(length(wide)) FROM ({rows}) r"
    );
    let half = ROWS / 2;
    assert_eq!(client.run(&sql), [format!("{} {half} {}", half * half, ROWS * 400)]);
}

#[test]
fn grouping_sets_are_summed_up_from_the_finest() {
    let [(_roomy, roomy), (_tight, tight)] =
        ["1GB", "12MB"].map(|memory| with_table(&["--threads", "3", "--memory-limit", memory]));
    for (sets, condition) in [
        ("g, day, s WITH ROLLUP", "true"),
        ("g, day, s WITH CUBE", "n < 9000"),
        ("g, day, s GROUPING SETS (g, (day, s), ())", "true"),
        ("g, day, s GROUPING SETS ((), (g, day, s), s)", "n < 0"),
    ] {
        let calls = "count(*), sum(d), avg(x), max(s), count(DISTINCT n % 3), sum(v) FILTER (WHERE n % 2 = 0)";
        let rows = format!(
            "SELECT hash(g, day, s, grouping__id, {calls}) AS h FROM t WHERE {condition} GROUP BY {sets}"
        );
        let sql = format!("SELECT count(*), sum(h) FROM ({rows}) r");
        // The plain way does not always fit in the smaller memory.
        let plain = roomy.run(&format!("SET skep.rules=off; {sql}"));
        for client in [&roomy, &tight] {
            assert_eq!(client.run(&format!("SET skep.rules=on; {sql}")), plain, "{sql}");
        }
    }
}

#[test]
fn keys_of_every_width_find_their_groups() {
    let (_server, client) = with_table(&["--threads", "3"]);
    // The last two have no NULL, or no long text, until late in the input.
    for keys in [
        "cast(g AS TINYINT), cast(day AS SMALLINT)",
        "v, date_add('2020-01-01', g % 3)",
        "d, substr(s, 12), n % 2 = 0",
        "x * (n % 3 - 1), cast(g AS FLOAT) * (n % 3 - 1)",
        "if(n > 30000 AND g = 0, NULL, day)",
        "substr(s, if(n % 9000 > 8500, 1, 13))",
    ] {
        let rows = format!("SELECT hash({keys}, count(*), sum(n)) AS h FROM t GROUP BY {keys}");
        assert_as_plain(&client, &format!("SELECT count(*), sum(h) FROM ({rows}) r"));
    }
}

#[test]
fn rows_go_past_a_table_that_merges_none_of_them() {
    let (_server, client) = with_table(&["--threads", "2"]);
    // Each thread has well over 100,000 keys, of which only a few come twice, far apart.
    let rows = "SELECT (n * 8 + i) % 310000 AS k, g, d, x, s FROM t LATERAL VIEW posexplode(split(space(7), '')) e AS i, c";
    let calls = "count(x), sum(d), avg(x), max(g), sum(g) FILTER (WHERE k % 2 = 0)";
    for rollup in ["", "WITH ROLLUP"] {
        let groups = format!("SELECT hash(k, {calls}) AS h FROM ({rows}) r GROUP BY k {rollup}");
        assert_as_plain(&client, &format!("SELECT count(*), sum(h) FROM ({groups}) r"));
    }
}

#[test]
fn distinct_values_are_counted_beside_other_calls() {
    let (_server, client) = with_table(&["--threads", "3"]);
    let calls = "count(DISTINCT s), count(DISTINCT g), count(DISTINCT v, day), max(s), min(x), count(*),
                 avg(x), sum(d), sum(x * 1e308 * -1e308), count(DISTINCT 1), count(DISTINCT day) FILTER (WHERE n < 99)";
    for rest in ["", "WHERE n < 0", "GROUP BY g ORDER BY g", "WHERE n < 0 GROUP BY g"] {
        assert_as_plain(&client, &format!("SELECT {calls} FROM t {rest}"));
    }
}

#[test]
fn distinct_values_need_not_fit_in_memory() {
    let (_server, client) = with_table(&["--threads", "2", "--memory-limit", "24MB"]);
    let sql = "SELECT count(DISTINCT rpad(n, 600, '.')), count(DISTINCT day), count(*) FROM t";
    assert_eq!(client.run(sql), [format!("{ROWS} 1000 {ROWS}")]);
}

#[test]
fn the_rows_that_tie_for_a_rank_must_fit_in_memory() {
    let (_server, client) = with_table(&["--threads", "2", "--memory-limit", "24MB"]);
    let rows = "SELECT rpad(n, 1500, '.') AS wide, i FROM t LATERAL VIEW explode(array(1)) e AS i";
    let ranked =
        format!("SELECT wide, rank() OVER (PARTITION BY i ORDER BY i) AS r FROM ({rows}) a");
    assert_eq!(
        client.sqlstate(&format!("SELECT max(wide) FROM ({ranked}) b WHERE r = 1")),
        "53200"
    );
}

#[test]
fn one_row_of_a_split_shows_that_its_partition_has_rows() {
    let (_server, client) = with_table(&["--threads", "2"]);
    client.run(
        "CREATE TABLE p PARTITIONED BY (m) AS SELECT n, n % 3 AS m FROM t;
         ALTER TABLE p ADD PARTITION (m = 9);
         INSERT INTO p PARTITION (m = 8) SELECT n FROM t WHERE n < 0",
    );
    for (sql, expected, is_short) in [
        ("SELECT max(m), count(DISTINCT m) FROM p", "2 3".to_owned(), true),
        ("SELECT sum(m) FROM (SELECT DISTINCT m + 1 AS m FROM p) d", "6".to_owned(), true),
        ("SELECT max(m), count(*) FROM p", format!("2 {ROWS}"), false),
        ("SELECT max(m) FROM p WHERE n = 3001", "1".to_owned(), false),
        ("SELECT count(DISTINCT m, floor(rand() * 9)) FROM p", "27".to_owned(), false),
    ] {
        assert_eq!(client.run(sql), [expected], "{sql}");
        let plan = client.run(&format!("EXPLAIN ANALYZE {sql}")).join("\n");
        assert_eq!(plan.contains("one row of each split [rows: 3,"), is_short, "{plan}");
    }
}

#[test]
fn a_limit_takes_the_first_rows_of_the_whole_order() {
    let (_server, client) = with_table(&["--threads", "3"]);
    client.run(
        "CREATE TABLE p STORED AS PARQUET AS
         SELECT n, g, day, v, d, if(n % 50 = 1, exp(1e3 * n) - exp(1e3 * n), (n % 3 - 1) * (x % 4 - 0.5)) AS x, s FROM t",
    );
    client.run(
        "SET parquet.block.size=50000; SET orc.stripe.size=50000;
         CREATE TABLE q STORED AS PARQUET AS SELECT * FROM p ORDER BY hash(n DIV 3000), n;
         CREATE TABLE o STORED AS ORC AS SELECT * FROM p ORDER BY v NULLS LAST;
         SET skep.split.bytes=100000",
    );
    let sources = [
        "q",
        "o",
        "t JOIN (SELECT DISTINCT day AS e FROM p WHERE n % 5 = 0 AND day > 50) u ON day = e",
    ];
    let orders = [
        "n DESC",
        "v, n",
        "s NULLS LAST, n",
        "d DESC NULLS FIRST, n",
        "x DESC, n",
        "x NULLS LAST, n",
        "array(v) NULLS LAST, n",
    ];
    for (source, order) in itertools::iproduct!(sources, orders) {
        let sql = format!("SELECT n FROM {source} WHERE g <> 18 ORDER BY {order}");
        let all = client.run(&sql);
        for limit in [1, 4000] {
            assert!(client.run(&format!("{sql} LIMIT {limit}")) == all[..limit], "{sql} {limit}");
        }
    }
    let plan = client.run("EXPLAIN SELECT * FROM p ORDER BY v DESC LIMIT 3").join("\n");
    assert!(plan.contains("only v that can be among the first"), "{plan}");
}

#[test]
fn the_rows_that_lose_need_not_fit_in_memory() {
    let (_server, client) = with_table(&["--threads", "2", "--memory-limit", "24MB"]);
    let rows = "SELECT n * 4 + i AS k, rpad(n, 800, '.') AS wide
                FROM t LATERAL VIEW posexplode(split(space(3), '')) e AS i, c";
    let first = format!("SELECT * FROM ({rows}) a ORDER BY k DESC LIMIT 9000");
    assert_eq!(
        client.run(&format!("SELECT min(k), sum(length(wide)) FROM ({first}) b")),
        [format!("{} {}", 4 * ROWS - 9000, 9000 * 800)]
    );
}

#[test]
fn nans_of_either_sign_are_one_key() {
    let (_server, client) = with_table(&["--threads", "3"]);
    let nan = "exp(1e3 + n) - exp(1e3 + n)";
    let x = format!("CASE n % 3 WHEN 0 THEN {nan} WHEN 1 THEN -({nan}) ELSE 1.5D END");
    for key in
        ["x", "cast(x AS FLOAT)", "array(x)", "map('a', x)", "struct(1, array(cast(x AS FLOAT)))"]
    {
        let with = format!(
            "WITH k AS (SELECT n, {key} AS k FROM (SELECT n, {x} AS x FROM t WHERE n % 5000 < 3) x)"
        );
        for (sql, expected) in [
            ("SELECT count(*) AS c FROM k GROUP BY k ORDER BY c", &["8", "16"][..]),
            (
                "SELECT count(DISTINCT k), count(DISTINCT k, 1), size(collect_set(k)) FROM k",
                &["2 2 2"],
            ),
            ("SELECT count(*) FROM k a JOIN k b ON a.k = b.k", &["320"]),
            ("SELECT n FROM k ORDER BY k, n LIMIT 1", &["2"]),
            ("SELECT n FROM k ORDER BY k DESC, n LIMIT 2", &["0", "1"]),
        ] {
            assert_eq!(client.run(&format!("{with} {sql}")), expected, "{key}: {sql}");
        }
    }
    let sorted = format!("SELECT sort_array(array({x}, 2D)) FROM t WHERE n < 2");
    assert_eq!(client.run(&sorted), ["{2,NaN}"; 2]);
}
