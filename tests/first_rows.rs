//! The fast first-rows operator against a plain sort, and against a model, on random dirty text.

use std::collections::BTreeMap;
use std::io::Write;

use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::support::{Client, Server, files, write};

/// `t(k INT, s STRING, tm BIGINT, v STRING, n INT)`: a few spellings of a few values, so that keys
/// repeat and times tie. Rows have from one to seven fields.
fn line() -> impl Strategy<Value = Vec<&'static str>> {
    let pick = |choices: &'static [&'static str]| prop::sample::select(choices);
    let integer = || {
        pick(&["1", "01", "+1", "1.9", "2", "-3", "0", "-0", "\\N", "", "x", " 2", "3000000000"])
    };
    let text = || pick(&["a", "b", "", "\\N", "é", "a longer value, past twelve bytes", "中文"]);
    let fields = prop::sample::select(&[5, 5, 5, 5, 5, 5, 5, 1, 2, 3, 4, 7][..]);
    (integer(), text(), integer(), text(), integer(), fields)
        .prop_map(|(k, s, tm, v, n, fields)| [k, s, tm, v, n, "extra", "more"][..fields].to_vec())
}

#[derive(Clone, Debug)]
struct File {
    lines: Vec<Vec<&'static str>>,
    gzip: bool,
    line_end: &'static str,
}

fn file() -> impl Strategy<Value = File> {
    (
        prop::collection::vec(line(), 0..120),
        prop::bool::weighted(0.15),
        prop::sample::select(&["\n", "\n", "\r\n"][..]),
    )
        .prop_map(|(lines, gzip, line_end)| File { lines, gzip, line_end })
}

impl File {
    fn bytes(&self) -> Vec<u8> {
        let text = self.lines.iter().map(|fields| fields.join("\x01") + self.line_end).join("");
        if !self.gzip {
            return text.into_bytes();
        }
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    }
}

/// The lines that the job must write, worked out with no help from skep.
fn expected(files: &[File], descending: bool) -> Vec<String> {
    let integer = |text: Option<&&str>, most: i64| {
        text?.split('.').next()?.parse::<i64>().ok().filter(|value| *value <= most)
    };
    let text = |text: Option<&&'static str>| text.copied().filter(|text| *text != "\\N");
    let mut firsts = BTreeMap::new();
    for fields in files.iter().flat_map(|file| &file.lines) {
        let (k, s, tm) = (
            integer(fields.first(), i32::MAX.into()),
            text(fields.get(1)),
            integer(fields.get(2), i64::MAX),
        );
        let row = (tm, text(fields.get(3)), integer(fields.get(4), i32::MAX.into()));
        // NULL is least, so it comes first ascending and last descending.
        let first = firsts.entry((k, s)).or_insert(row);
        if if descending { tm > first.0 } else { tm < first.0 } {
            *first = row;
        }
    }
    let number = |value: Option<i64>| value.map_or("\\N".to_owned(), |value| value.to_string());
    let lines = firsts.into_iter().map(|((k, s), (tm, v, n))| {
        [&number(k), s.unwrap_or("\\N"), &number(tm), v.unwrap_or("\\N"), &number(n)].join("\x01")
    });
    lines.sorted().collect()
}

fn forms(order: &str) -> [String; 4] {
    let firsts = "k, s, group_first(tm), group_first(v), group_first(n)";
    [
        format!("SELECT {firsts} FROM (SELECT * FROM t ORDER BY k, s, {order}) x GROUP BY k, s"),
        format!("SELECT {firsts} FROM (SELECT * FROM t DISTRIBUTE BY k, s SORT BY {order}) x GROUP BY k, s"),
        format!(
            "SELECT k, s, tm, v, n FROM (SELECT *, row_number(k, s) rn FROM
             (SELECT * FROM t DISTRIBUTE BY k, s SORT BY k, s, {order}) x) y WHERE rn = 1"
        ),
        format!(
            "SELECT k, s, tm, v, n FROM
             (SELECT *, row_number() OVER (PARTITION BY k, s ORDER BY {order}) rn FROM t) x WHERE rn = 1"
        ),
    ]
}

fn written(server: &Server, client: &Client, query: &str) -> Vec<String> {
    client.run(&format!("INSERT OVERWRITE TABLE result {query}"));
    let directory = server.warehouse.join("result");
    let texts = files(&directory)
        .into_iter()
        .map(|name| std::fs::read_to_string(directory.join(name)).unwrap());
    texts.flat_map(|text| text.lines().map(str::to_owned).collect_vec()).sorted().collect()
}

fn create_tables(client: &Client) {
    client.run(
        "CREATE TABLE t (k INT, s STRING, tm BIGINT, v STRING, n INT); CREATE TABLE result LIKE t",
    );
}

#[test]
fn every_form_equals_a_plain_sort() {
    let server = Server::start_with(&["--threads", "3"]);
    let client = server.connect();
    create_tables(&client);
    let cases = (
        prop::collection::vec(file(), 1..4),
        any::<bool>(),
        prop::sample::select(&[0, 150, 900][..]),
        -1..4,
        1..4,
    );
    let cases_to_run = std::env::var("FIRST_ROWS_CASES").map_or(24, |count| count.parse().unwrap());
    let config = Config {
        cases: cases_to_run,
        failure_persistence: None,
        max_shrink_iters: 100,
        ..Config::default()
    };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&cases, |(files, descending, split_bytes, reducers, most)| {
        let directory = server.warehouse.join("t");
        std::fs::remove_dir_all(&directory).unwrap();
        for (number, file) in files.iter().enumerate() {
            write(directory.join(format!("{number}{}", if file.gzip { ".gz" } else { "" })), file.bytes());
        }
        client.run(&format!("SET skep.split.bytes={split_bytes}; SET mapred.reduce.tasks={reducers}"));
        let (expected, order) = (expected(&files, descending), if descending { "tm DESC" } else { "tm" });
        for (rules, form) in itertools::iproduct!(["on", "off"], forms(order)) {
            client.run(&format!("SET skep.rules={rules}"));
            prop_assert_eq!(&written(&server, &client, &form), &expected, "rules {}: {}", rules, form);
        }
        for function in ["row_number", "rank", "dense_rank"] {
            let query = format!(
                "SELECT * FROM (SELECT *, {function}() OVER (PARTITION BY k ORDER BY s, {order}) r FROM t) x WHERE r <= {most}"
            );
            let [fast, plain] = ["on", "off"].map(|rules| client.run(&format!("SET skep.rules={rules}; {query}")).into_iter().sorted().collect_vec());
            prop_assert_eq!(fast, plain, "{}", query);
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn no_form_sorts() {
    let server = Server::start();
    let client = server.connect();
    create_tables(&client);
    for form in forms("tm") {
        let explain = |rules| {
            client
                .run(&format!("SET skep.rules={rules}; EXPLAIN INSERT INTO result {form}"))
                .join("\n")
        };
        let plan = explain("on");
        assert!(
            plan.contains("First row per key (k, s) by tm") && plan.contains("Sort avoided"),
            "{plan}"
        );
        assert!(!plan.contains("Sort by") && plan.contains("whole line"), "{plan}");
        assert!(explain("off").contains("Sort by"));
    }
}

#[test]
fn a_union_is_sorted_only_for_those_who_see_its_order() {
    let server = Server::start();
    let client = server.connect();
    create_tables(&client);
    let union =
        "((SELECT k, tm FROM t ORDER BY s) UNION ALL (SELECT k, tm FROM t ORDER BY tm DESC)) u";
    for (item, sorts) in
        [("sum(tm)", false), ("group_first(tm)", false), ("collect_list(tm)", true)]
    {
        let plan =
            client.run(&format!("EXPLAIN SELECT k, {item} FROM {union} GROUP BY k")).join("\n");
        assert_eq!(plan.contains("Sort by"), sorts, "{plan}");
        assert_eq!(
            plan.contains("Sort avoided: ORDER BY s and ORDER BY tm DESC"),
            !sorts,
            "{plan}"
        );
    }
}

#[test]
fn short_memory_spills_and_gives_the_same_rows() {
    let server = Server::start_with(&["--threads", "2", "--memory-limit", "2MB"]);
    let client = server.connect();
    create_tables(&client);
    // Row `i` has key `i % 20000`, so the last 20,000 rows, with the lowest times, win.
    let row = |i: u32| {
        format!("{}\x01key {:030}\x01{}\x01value {i}\x01{i}", i % 20_000, i % 20_000, 60_000 - i)
    };
    let plain = (0..60_000).map(|i| row(i) + "\n").join("");
    let expected = (40_000..60_000).map(row).sorted().collect_vec();
    write(server.warehouse.join("t/rows"), plain);
    for (rules, form) in itertools::iproduct!(["on", "off"], forms("tm")) {
        client.run(&format!("SET skep.rules={rules}"));
        assert!(written(&server, &client, &form) == expected, "rules {rules}: {form}");
    }
    let plan = client.run(&format!("SET skep.rules=on; EXPLAIN ANALYZE {}", forms("tm")[0]));
    let step = plan.iter().find(|line| line.contains("First row per key")).unwrap();
    assert!(step.contains("rows: 20000") && !step.contains("spill: 0 B"), "{step}");
}
