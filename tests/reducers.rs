//! What ORDER BY, SORT BY and DISTRIBUTE BY leave in files and results. Placements are Hive's.

use std::fs;

use itertools::Itertools;
use rand::prelude::*;

use crate::support::{Client, Server, files, write};

/// The lines of each file of a table, with a space between fields.
fn contents(server: &Server, table: &str) -> Vec<Vec<String>> {
    let directory = server.warehouse.join(table);
    let lines = |name| {
        fs::read_to_string(directory.join(name))
            .unwrap()
            .lines()
            .map(|line| line.replace('\x01', " "))
            .collect()
    };
    files(&directory).into_iter().map(lines).collect()
}

fn keys(server: &Server) -> Client {
    let client = server.connect();
    client.run(
        "CREATE TABLE t (i INT, s STRING);
         INSERT INTO t VALUES (NULL, NULL), (0, 'a'), (1, 'b'), (2, 'c'), (3, 'd'), (4, 'abc'), (-1, '中'), (-2, 'é')",
    );
    client
}

#[test]
fn a_key_goes_to_the_file_that_hive_puts_it_in() {
    let server = Server::start();
    let client = keys(&server);
    client.run("SET mapred.reduce.tasks=3; CREATE TABLE by_int AS SELECT i FROM t DISTRIBUTE BY i SORT BY i DESC");
    assert_eq!(
        contents(&server, "by_int"),
        [&["3", "0", "-2", "\\N"][..], &["4", "1", "-1"], &["2"]]
    );
    client.run("CREATE TABLE by_string AS SELECT s FROM (SELECT * FROM t CLUSTER BY s) x");
    assert_eq!(
        contents(&server, "by_string"),
        [&["\\N", "abc", "c"][..], &["a", "d", "é"], &["b", "中"]]
    );
    client.run("CREATE TABLE by_both AS SELECT i FROM t DISTRIBUTE BY i, s SORT BY i");
    assert_eq!(
        contents(&server, "by_both"),
        [&["\\N", "1"][..], &["-1", "0", "3", "4"], &["-2", "2"]]
    );
    assert_eq!(
        client.run("SELECT i FROM t CLUSTER BY i"),
        ["NULL", "-2", "0", "3", "-1", "1", "4", "2"]
    );
}

#[test]
fn settings_give_the_number_of_files() {
    let server = Server::start();
    let client = keys(&server);
    client.run("CREATE TABLE o LIKE t");
    for (setting, clause, count) in [
        ("hive.exec.reducers.bytes.per.reducer=10", "DISTRIBUTE BY i", 5),
        ("hive.exec.reducers.max=2", "DISTRIBUTE BY i", 2),
        ("mapreduce.job.reduces=12", "DISTRIBUTE BY i", 12),
        ("mapred.reduce.tasks=3", "SORT BY i", 3),
        ("mapred.reduce.tasks=3", "ORDER BY i", 1),
    ] {
        client.run(&format!("SET {setting}; INSERT OVERWRITE TABLE o SELECT * FROM t {clause}"));
        assert_eq!(
            files(server.warehouse.join("o")),
            (0..count).map(|n| format!("{n:06}_0")).collect_vec(),
            "{setting}"
        );
        assert_eq!(contents(&server, "o").concat().len(), 8);
    }
}

#[test]
fn distributing_by_the_partition_key_gives_a_file_for_each_partition() {
    let server = Server::start_with(&["--threads", "4"]);
    let client = server.connect();
    client.run("CREATE TABLE t (n INT); CREATE TABLE o (n INT) PARTITIONED BY (p INT); SET skep.split.bytes=100");
    for file in 0..8 {
        write(
            server.warehouse.join(format!("t/{file}")),
            (0..125).map(|n| format!("{n}\n")).join(""),
        );
    }
    client.run("INSERT INTO o PARTITION (p) SELECT n, n % 5 p FROM t DISTRIBUTE BY p");
    assert_eq!(contents(&server, "o").iter().map(Vec::len).collect_vec(), [200; 5]);
}

#[test]
fn a_counter_sees_each_reducer_in_order_and_no_filter_passes_it() {
    let server = Server::start();
    let client = server.connect();
    client.run("CREATE TABLE t (k STRING, tm INT); INSERT INTO t VALUES ('a', 5), ('b', 4), ('a', 3), ('a', 2), ('b', 1)");
    let counted =
        "SELECT k, tm, row_number(k) rn FROM (SELECT * FROM t DISTRIBUTE BY k SORT BY tm) x";
    let counts =
        |filter: &str| client.run(&format!("SELECT rn FROM ({counted}) y {filter}")).join(" ");
    assert_eq!(counts(""), "1 1 2 1 1");
    assert_eq!(counts("WHERE tm > 2"), "2 1 1");
    client.run("SET mapred.reduce.tasks=2");
    assert_eq!(counts(""), "1 2 1 2 3");
}

#[test]
fn a_sort_of_many_runs_is_in_order_in_any_memory() {
    let mut random = StdRng::seed_from_u64(7);
    let mut row = |id: i64| {
        let number = random.random::<i64>() >> random.random_range(0..64);
        let text = "ab\u{0}é"
            .chars()
            .cycle()
            .skip(random.random_range(0..4))
            .take(random.random_range(0..90))
            .collect::<String>();
        (random.random_bool(0.9).then_some(text), random.random_bool(0.9).then_some(number), id)
    };
    let mut rows = (0..120_000).map(&mut row).collect_vec();
    let line = |(text, number, id): &(Option<String>, Option<i64>, i64)| {
        format!(
            "{}\x01{}\x01{id}\n",
            text.as_deref().unwrap_or("\\N"),
            number.map_or("\\N".to_owned(), |n| n.to_string())
        )
    };
    let unsorted = rows.iter().map(line).join("");
    rows.sort_by(|a, b| b.0.cmp(&a.0).then(a.1.cmp(&b.1)).then(b.2.cmp(&a.2)));
    for limit in ["1GB", "4MB"] {
        let server = Server::start_with(&["--threads", "3", "--memory-limit", limit]);
        let client = server.connect();
        client.run("CREATE TABLE t (s STRING, n BIGINT, id BIGINT)");
        write(server.warehouse.join("t/rows"), &unsorted);
        client.run("CREATE TABLE sorted AS SELECT * FROM t ORDER BY s DESC, n, id DESC");
        assert!(
            fs::read_to_string(server.warehouse.join("sorted/000000_0")).unwrap()
                == rows.iter().map(line).join(""),
            "{limit}"
        );
    }
}
