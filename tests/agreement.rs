//! Random queries over random data give the same rows however they are run.
//! `AGREEMENT_QUERIES` and `AGREEMENT_SEED` search further.

use std::env;
use std::sync::Arc;

use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::{Sandbox, Server, Worker, write};

/// Every table and every generated query has the columns `k INT, n INT, s STRING`.
const TABLES: &str = "
    CREATE EXTERNAL TABLE plain (k INT, n INT, s STRING) PARTITIONED BY (p INT)
        ROW FORMAT DELIMITED FIELDS TERMINATED BY ',' LOCATION 'plain';
    MSCK REPAIR TABLE plain;
    CREATE TABLE orc STORED AS ORC AS SELECT k, n, s FROM plain WHERE p < 2 DISTRIBUTE BY k SORT BY n;
    CREATE TABLE parquet PARTITIONED BY (p) STORED AS PARQUET AS SELECT * FROM plain WHERE p > 0;
    CREATE TABLE buckets (k INT, n INT, s STRING) CLUSTERED BY (k) SORTED BY (k) INTO 4 BUCKETS;
    INSERT INTO buckets SELECT k, n, s FROM plain WHERE p = 1;
    CREATE TABLE few AS SELECT k, n, s FROM plain WHERE n = 7;
    CREATE TABLE nothing LIKE few";

/// The flags of a server, and the settings of its connection. The first is the plain way.
/// Every server has workers, but these tables are so small that it must be told to use them.
const WAYS: &[(&[&str], &str)] = &[
    (&["--threads", "1"], "SET skep.rules=off"),
    (&["--threads", "1"], "SET skep.rules=on"),
    (&["--threads", "5"], "SET skep.split.bytes=3000"),
    (&["--threads", "3", "--memory-limit", "24MB"], "SET mapred.reduce.tasks=7"),
    (&[], "SET skep.distribute=always; SET skep.split.bytes=3000"),
];

struct Generator(StdRng);

impl Generator {
    fn pick(&mut self, choices: &[&str]) -> String {
        let choice = choices.choose(&mut self.0).unwrap();
        choice
            .split('#')
            .map(str::to_owned)
            .reduce(|text, part| format!("{text}{}{part}", self.0.random_range(0..20)))
            .unwrap()
    }

    fn line(&mut self) -> String {
        let key = self.0.random_range(-50..400).to_string();
        let fields = [
            self.pick(&[&key, &key, &key, &key, "#", "0#", "\\N"]),
            self.pick(&["#", "#", "-#", "#0#", "\\N"]),
        ];
        format!(
            "{},{}\n",
            fields.join(","),
            self.pick(&["a#", "é#", "", "\\N", "#", "a string too long to be kept inline #"])
        )
    }

    fn condition(&mut self) -> String {
        let simple = [
            "k = #",
            "k < #0",
            "n >= #",
            "k IN (#, #, NULL)",
            "k NOT IN (#, #)",
            "n BETWEEN # AND #0",
            "s > 'a#'",
            "s LIKE '%#'",
            "s IS NULL",
            "k IS NOT NULL",
            "k % 3 = n % 3",
            "coalesce(k, 0) <= #",
            "k <=> NULL",
            "s = #",
        ];
        match self.0.random_range(0..8) {
            0 => format!("({} OR {})", self.condition(), self.condition()),
            1 => format!("({} AND NOT {})", self.condition(), self.condition()),
            _ => self.pick(&simple),
        }
    }

    /// Each form has one right answer: every order that matters is total.
    fn query(&mut self, depth: u32) -> String {
        if depth == 0 {
            let tables = [
                "plain",
                "plain WHERE p = # % 3",
                "orc",
                "parquet WHERE p IN (1, #)",
                "buckets",
                "buckets WHERE k = #",
                "few",
                "nothing",
            ];
            return format!("SELECT k, n, s FROM {}", self.pick(&tables));
        }
        let lower = self.0.random_range(0..depth);
        let (a, b, condition) = (self.query(depth - 1), self.query(lower), self.condition());
        let key = self.pick(&["k", "k", "s", "k, s", "n"]);
        let order = self.pick(&[
            "n, s, k",
            "n DESC, s, k",
            "s DESC, k, n NULLS LAST",
            "k DESC NULLS FIRST, n, s",
        ]);
        let template = self.pick(&[
            "SELECT * FROM ({a}) a WHERE {condition}",
            "SELECT n % 5 AS k, k + # AS n, concat(s, '!') AS s FROM ({a}) a",
            "SELECT DISTINCT k, n % 3 AS n, s FROM ({a}) a",
            "SELECT k, cast(sum(n) AS INT) AS n, max(s) AS s FROM ({a}) a GROUP BY k",
            "SELECT min(k) AS k, cast(count(DISTINCT n) AS INT) AS n, s FROM ({a}) a GROUP BY s",
            "SELECT k, cast(count(*) AS INT) AS n, s FROM ({a}) a GROUP BY k, s WITH ROLLUP",
            "SELECT max(k) AS k, cast(count(n) AS INT) AS n, min(s) AS s FROM ({a}) a",
            "SELECT * FROM ({a}) a ORDER BY {order} LIMIT #0",
            "SELECT k, group_first(n) AS n, group_first(s) AS s FROM (SELECT * FROM ({a}) a ORDER BY {order}) o GROUP BY k",
            "SELECT k, group_first(n) AS n, group_first(s) AS s FROM (SELECT * FROM ({a}) a DISTRIBUTE BY k SORT BY {order}) o WHERE {condition} GROUP BY k",
            "SELECT k, n, s FROM (SELECT *, row_number({key}) r FROM (SELECT * FROM ({a}) a DISTRIBUTE BY {key} SORT BY {key}, {order}) o) c WHERE r <= 1 + # % 3 AND {condition}",
            "SELECT k, n, s FROM (SELECT *, row_number() OVER (PARTITION BY {key} ORDER BY {order}) r FROM ({a}) a) w WHERE r = 1 + # % 2 AND {condition}",
            "SELECT k, r AS n, s FROM (SELECT *, rank() OVER (PARTITION BY {key} ORDER BY n) r FROM ({a}) a) w WHERE r <= 2",
            "SELECT k, cast(sum(n) OVER (PARTITION BY {key} ORDER BY s) AS INT) AS n, min(s) OVER (PARTITION BY n) AS s FROM ({a}) a",
            "SELECT k, cast(sum(n) OVER (w ROWS BETWEEN # PRECEDING AND 1 FOLLOWING) AS INT) AS n, max(s) OVER (w ROWS 2 PRECEDING) AS s FROM ({a}) a WINDOW w AS (PARTITION BY {key} ORDER BY {order})",
            "SELECT first_value(n) OVER (w RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS k, cast(count(s) OVER w AS INT) AS n, last_value(s) OVER w AS s FROM ({a}) a WINDOW w AS (PARTITION BY {key} ORDER BY n, s)",
            "SELECT k, lag(n) OVER (PARTITION BY {key} ORDER BY {order}) AS n, s FROM ({a}) a",
            "SELECT coalesce(a.k, b.k) AS k, b.n, a.s FROM ({a}) a {join} JOIN (SELECT k, max(n) AS n FROM ({b}) b GROUP BY k) b ON {on}",
            "SELECT b.k, a.n, b.s FROM ({a}) a {join} JOIN (SELECT * FROM ({b}) b ORDER BY {order} LIMIT #) b ON {on}",
            "SELECT * FROM ({a}) a WHERE k {not} IN (SELECT n FROM ({b}) b WHERE {condition})",
            "SELECT * FROM ({a}) a WHERE {not} EXISTS (SELECT 1 FROM ({b}) b WHERE {on})",
            "SELECT k, (SELECT max(b.n) FROM ({b}) b WHERE b.k = a.k) AS n, s FROM ({a}) a",
            "SELECT * FROM ({a}) a {operator} SELECT * FROM ({b}) b",
            "SELECT k, e AS n, s FROM ({a}) a LATERAL VIEW explode(array(k, n)) v AS e",
        ]);
        let parts = [
            ("{join}", self.pick(&["", "LEFT", "RIGHT", "FULL"])),
            (
                "{on}",
                self.pick(&[
                    "a.k = b.k",
                    "a.k <=> b.k",
                    "a.k = b.k AND a.n < b.n",
                    "a.k = b.k AND b.n > #",
                    "a.k = b.k AND a.n > #",
                ]),
            ),
            ("{not}", self.pick(&["", "NOT"])),
            (
                "{operator}",
                self.pick(&[
                    "UNION ALL",
                    "UNION",
                    "INTERSECT",
                    "INTERSECT ALL",
                    "EXCEPT",
                    "EXCEPT ALL",
                ]),
            ),
            ("{key}", key),
            ("{order}", order),
            ("{condition}", condition),
            ("{a}", a),
            ("{b}", b),
        ];
        parts.iter().fold(template, |text, (name, part)| text.replace(name, part))
    }
}

#[test]
fn every_way_of_running_a_query_gives_the_same_rows() {
    let number = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut generator = Generator(StdRng::seed_from_u64(number("AGREEMENT_SEED", 5)));
    let sandbox = Arc::new(Sandbox::new());
    for (partition, file) in (0..3).cartesian_product(0..2) {
        write(
            sandbox.local.join(format!("plain/p={partition}/{file}")),
            (0..400).map(|_| generator.line()).join(""),
        );
    }
    sandbox.script(TABLES);
    let workers = Worker::trio();
    let start = |(flags, settings): &(&[&str], &str)| {
        let server = Server::start_in(Arc::clone(&sandbox), |command| {
            Worker::employ(&workers, command.args(*flags))
        });
        let client = server.connect();
        client.run(settings);
        (client, server)
    };
    let ways = WAYS.iter().map(start).collect_vec();

    let (count, mut with_rows) = (number("AGREEMENT_QUERIES", 100), 0);
    for round in 0..count {
        let query = generator.query(1 + round as u32 % 3);
        let mut results =
            ways.iter().map(|(client, _)| client.run(&query).into_iter().sorted().collect_vec());
        let expected = results.next().unwrap();
        for (found, way) in results.zip(&WAYS[1..]) {
            let difference = found
                .iter()
                .zip_longest(&expected)
                .find(|pair| pair.as_ref().both().is_none_or(|(left, right)| left != right));
            assert!(difference.is_none(), "{query}\nwith {way:?} differs at {difference:?}");
        }
        with_rows += u64::from(!expected.is_empty());
    }
    assert!(with_rows > count / 2, "most queries should have rows");
}
