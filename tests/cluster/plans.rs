//! What runs where, and that it comes out as in one process.

use itertools::Itertools;

use super::{Cluster, ROWS};
use crate::support::{Worker, files, write};

const FUNNEL: &str = "SELECT k, group_first(n), group_first(s) FROM (SELECT * FROM t DISTRIBUTE BY k SORT BY n % 3) r GROUP BY k";

#[test]
fn each_kind_of_work_runs_on_all_workers() {
    let cluster = Cluster::start();
    cluster.client.run(
        "CREATE TABLE buckets (k INT, n INT) CLUSTERED BY (k) SORTED BY (k) INTO 4 BUCKETS;
         INSERT INTO buckets SELECT k, n FROM t",
    );
    // Each query, and a step of it that must be in a stage on all workers.
    let queries = [
        ("SELECT k, sum(n), max(s) FROM t GROUP BY k ORDER BY k", "Group by k"),
        (
            "SELECT k % 3, k % 2, count(*) FROM t GROUP BY CUBE(k % 3, k % 2) ORDER BY 1, 2",
            "Group by",
        ),
        (
            "SELECT k, collect_list(n) FROM (SELECT * FROM t ORDER BY s) r GROUP BY k ORDER BY k",
            "Sort by k",
        ),
        ("SELECT n, lag(n) OVER (PARTITION BY k ORDER BY n % 2) FROM t ORDER BY n", "Window"),
        ("SELECT * FROM t DISTRIBUTE BY k SORT BY s DESC, n", "Sort by"),
        ("SELECT n FROM t ORDER BY if(n % 2 = 0, 0.0D, -0.0D), n", "Sort by"),
        (&format!("{FUNNEL} ORDER BY k"), "Fetch the winning rows"),
        ("SELECT count(*), sum(b.n) FROM t a JOIN t b ON a.n = b.k", "Map join"),
        ("SELECT /*+ MAPJOIN(a) */ count(*), sum(b.n) FROM t a JOIN t b ON a.n = b.k", "Map join"),
        ("SELECT count(a.n), count(b.n) FROM t a FULL JOIN t b ON a.n = b.k - 5", "Map join"),
        (
            "SELECT count(*), sum(b.n) FROM (SELECT * FROM t WHERE k = 7 AND n % 2 = 1) a LEFT JOIN t b ON a.n = b.k",
            "Give the keys to the scans",
        ),
        (
            "SELECT count(*), sum(b.n) FROM buckets a JOIN buckets b ON a.k = b.k",
            "Sort-merge bucket join",
        ),
        ("SELECT count(*) FROM t a JOIN t b ON a.n = cast(rand() * 100 AS INT) + b.k", "Map join"),
        ("SELECT count(*) FROM t WHERE n > (SELECT avg(n) FROM t)", "Nested loop join"),
        (
            "SELECT sum(n) FROM (SELECT TRANSFORM(n) USING 'cat' AS (n INT) FROM (SELECT n FROM t CLUSTER BY n) c) r",
            "Transform",
        ),
    ];
    let reducers = "SET mapred.reduce.tasks=5";
    cluster.client.run(reducers);
    for (sql, step) in queries {
        assert_eq!(cluster.client.run(sql), cluster.alone(&format!("{reducers}; {sql}")), "{sql}");
        assert_spread(&cluster.explain(sql), step);
    }
    cluster.await_idle_workers();
}

#[track_caller]
fn assert_spread(plan: &str, step: &str) {
    let stages = plan.split("\nStage-").filter(|stage| stage.contains(&format!("\n  {step}")));
    let mut headings = stages.filter_map(|stage| stage.lines().next());
    assert!(headings.any(|heading| heading.contains("on 3 workers")), "{step} in\n{plan}");
}

#[test]
fn workers_write_the_files_that_one_process_would() {
    let cluster = Cluster::start();
    let targets = [
        ("CLUSTERED BY (k) SORTED BY (n DESC) INTO 5 BUCKETS", "SELECT k, n FROM t"),
        (
            "PARTITIONED BY (p INT) CLUSTERED BY (k) SORTED BY (n) INTO 4 BUCKETS",
            "SELECT k, n, if(n = 17, 2, n % 2) FROM t",
        ),
        ("", "SELECT k, n FROM t WHERE k % 7 < 5 DISTRIBUTE BY k SORT BY n"),
        ("PARTITIONED BY (p INT)", "SELECT k, n, n % 3 AS p FROM t DISTRIBUTE BY p SORT BY n"),
        ("", "SELECT k, n FROM t WHERE n < 0"),
    ];
    for (number, (layout, query)) in targets.into_iter().enumerate() {
        let insert = |table: &str| format!("INSERT OVERWRITE TABLE {table} {query}");
        let [spread, alone] = ["always", "never"].map(|mode| {
            let table = format!("{mode}_{number}");
            cluster.client.run(&format!(
                "SET skep.distribute={mode}; SET mapred.reduce.tasks=7;
                 CREATE TABLE {table} (k INT, n INT) {layout}; {}",
                insert(&table)
            ));
            let directory = cluster.server.warehouse.join(table);
            let read = |file: String| (std::fs::read(directory.join(&file)).unwrap(), file);
            files(&directory).into_iter().map(read).collect_vec()
        });
        assert!(!alone.is_empty() && spread == alone, "{layout} {query}");
        cluster.client.run("SET skep.distribute=always");
        assert_spread(&cluster.explain(&insert(&format!("always_{number}"))), "Write");
    }
}

#[test]
fn sort_by_alone_and_a_multi_insert_lose_no_row() {
    let cluster = Cluster::start();
    cluster.client.run("CREATE TABLE a (n INT); CREATE TABLE b (k INT, rows BIGINT)");
    for reducers in [2, 7] {
        cluster.client.run(&format!(
            "SET mapred.reduce.tasks={reducers};
             FROM t INSERT OVERWRITE TABLE a SELECT n SORT BY n
                    INSERT OVERWRITE TABLE b SELECT k, count(*) GROUP BY k"
        ));
        let table = cluster.server.warehouse.join("a");
        let numbers = |file: &String| -> Vec<usize> {
            let text = std::fs::read_to_string(table.join(file)).unwrap();
            text.lines().map(|line| line.parse().unwrap()).collect()
        };
        let files = files(&table).iter().map(numbers).collect_vec();
        assert!(files.len() == reducers && files.iter().all(|file| file.is_sorted()));
        assert!(files.concat().into_iter().sorted().eq(0..ROWS));
        assert_eq!(cluster.alone("SELECT count(*), sum(rows) FROM b"), [format!("1000 {ROWS}")]);
    }
}

#[test]
fn the_funnel_job_ships_keys_and_positions() {
    let cluster = Cluster::start();
    let kilobytes = |sql: &str| shuffled_kilobytes(&cluster, sql);
    cluster.client.run("CREATE TABLE wide AS SELECT k, n, repeat(s, 40) AS s FROM t");
    cluster.client.run("SET skep.split.bytes=100000");
    let (narrow, wide) = (kilobytes(FUNNEL), kilobytes(&FUNNEL.replace("FROM t", "FROM wide")));
    assert!(narrow > 5.0 && wide < 2.0 * narrow, "{narrow} kB and {wide} kB");
    let plan = cluster.explain(&format!("ANALYZE {FUNNEL}"));
    assert!(plan.contains(&format!("position [rows: {ROWS}, ")), "{plan}");
    assert!(plan.contains("positions, to their splits [rows: 1000, "), "{plan}");
}

#[test]
fn records_that_lose_on_their_worker_are_not_sent() {
    let cluster = Cluster::start();
    cluster.client.run("SET skep.split.bytes=100000");
    // A key of the second never comes twice in one batch, though ten times on each worker.
    let kilobytes = |key: &str| {
        let rows = format!(
            "SELECT n, {key} AS k FROM t LATERAL VIEW posexplode(split(space(39), '')) e AS i, c"
        );
        shuffled_kilobytes(
            &cluster,
            &format!("SELECT count(*) FROM ({}) f", best_of_keys(&rows, "row_number", 1)),
        )
    };
    let (distinct, repeated) = (kilobytes("n * 40 + i"), kilobytes("(n * 40 + i) % 8000"));
    assert!(repeated < distinct / 4.0, "{repeated} kB and {distinct} kB");
}

#[test]
fn first_rows_are_the_same_however_little_memory_the_workers_have() {
    let rows = "SELECT n, concat(repeat('x', 2000), (n * 5 + i) % 12000) AS k
                FROM t LATERAL VIEW posexplode(array(1, 2, 3, 4, 5)) e AS i, c";
    for (limit, spills) in [("1GB", false), ("24MB", true)] {
        let worker = |threads| Worker::start_with(&["--memory-limit", limit, "--threads", threads]);
        let cluster = Cluster::of(vec![worker("2"), worker("3")], "");
        for (function, most) in [("row_number", 1), ("rank", 2)] {
            let winners = best_of_keys(rows, function, most);
            let sql = format!("SELECT count(*), sum(n), sum(hash(k, n, r)) FROM ({winners}) f");
            let plain = cluster.alone(&format!("SET skep.rules=off; {sql}"));
            assert_eq!(cluster.client.run(&sql), plain, "{function} in {limit}");
            let plan = cluster.explain(&format!("ANALYZE {sql}"));
            let step = plan.lines().find(|line| line.contains("in a hash table")).unwrap();
            assert_eq!(!step.contains("spill: 0 B"), spills, "{plan}");
        }
        cluster.await_idle_workers();
    }
}

/// The first `most` of each `k` among `rows`.
fn best_of_keys(rows: &str, function: &str, most: usize) -> String {
    format!(
        "SELECT * FROM (SELECT *, {function}() OVER (PARTITION BY k ORDER BY n % 7) r FROM ({rows}) a) b WHERE r <= {most}"
    )
}

fn shuffled_kilobytes(cluster: &Cluster, sql: &str) -> f64 {
    let plan = cluster.explain(&format!("ANALYZE {sql}"));
    let total = plan.rsplit_once("Shuffled between workers: ").unwrap().1;
    let (number, unit) = total.split_once(' ').unwrap();
    let power = ["B", "kB", "MB"].iter().position(|name| *name == unit).unwrap();
    number.parse::<f64>().unwrap() * 1000_f64.powi(power as i32 - 1)
}

#[test]
fn explain_says_why_a_statement_stays_on_the_coordinator() {
    let plain = Worker::start_with(&[]);
    let cluster = Cluster::of(vec![plain], "");
    let stays = |sql: &str, reason: &str| {
        let plan = cluster.explain(sql);
        assert!(plan.ends_with(&format!("Runs on the coordinator: {reason}")), "{plan}");
        assert_eq!(cluster.client.run(sql), cluster.alone(sql));
    };
    stays("SELECT count(*) FROM pg_class", "it reads no table's files");
    stays("SELECT max(pg_get_userbyid(k)) FROM t", "it calls pg_get_userbyid");
    stays("SELECT max(rand(5)) FROM t", "it calls rand");
    stays(
        "SELECT (SELECT b.n FROM t b WHERE b.n > a.n ORDER BY b.n LIMIT 1) FROM t a WHERE n < 2",
        "it runs a subquery for each value",
    );
    stays(
        "SELECT TRANSFORM(n) USING 'cat' FROM t WHERE n < 2",
        "it has a TRANSFORM, and a worker lacks --allow-transform",
    );
    let nested =
        |levels| format!("SELECT max({}n{}) FROM t", "hash(".repeat(levels), ")".repeat(levels));
    stays(&nested(60), "an expression is nested too deeply");
    assert!(cluster.explain(&nested(40)).contains("on 1 worker"));
    cluster.client.run("SET skep.distribute=auto");
    stays("SELECT count(*) FROM t", "it reads less than 32.00 MB");
    cluster.client.run("SET skep.distribute.bytes=1000");
    stays("SELECT * FROM t", "it takes rows in the order of their files");
    assert!(cluster.explain("SELECT count(*) FROM t").contains("on 1 worker"));
}

#[test]
fn a_deep_plan_runs_on_the_workers() {
    let cluster = Cluster::start();
    let wrap =
        |inner, level| format!("SELECT k, max(n) + {level} AS n FROM ({inner}) r GROUP BY k");
    let sql = format!("{} ORDER BY k", (0..100).fold("SELECT k, n FROM t".to_owned(), wrap));
    assert_eq!(cluster.client.run(&sql), cluster.alone(&sql));
    assert_spread(&cluster.explain(&sql), "Group by");
}

#[test]
fn errors_and_warnings_come_back_as_they_are() {
    let cluster = Cluster::start();
    let alone = cluster.server.connect();
    alone.run("SET skep.distribute=never");
    for sql in [
        "SELECT k, count(*) FROM t WHERE assert_true(n <> 4321) IS NULL GROUP BY k",
        "SELECT (SELECT n FROM t)",
        "INSERT OVERWRITE DIRECTORY 'out' SELECT concat(k, '\\n') FROM t WHERE n = 5",
    ] {
        assert_eq!(cluster.client.error(sql), alone.error(sql));
    }
    for file in ["t/7", "t/8", "t/9"] {
        write(cluster.server.local.join(file), "1,1,good\n1,bad,row\n");
    }
    let [spread, alone] = [&cluster.client, &alone].map(|client| {
        client.run("SELECT sum(n) FROM t");
        client.notices()
    });
    assert!(alone.concat().contains("3 fields did not parse"), "{alone:?}");
    assert_eq!(spread, alone);
}

#[test]
fn a_long_error_keeps_its_code_and_both_ends() {
    let cluster = Cluster::start();
    for filler in ["\\001", "é"] {
        let pattern = format!("concat('(', repeat('{filler}', 9000), substr(s, 0, 0))");
        let sql = format!("SELECT k, count(*) FROM t WHERE s RLIKE {pattern} GROUP BY k");
        let error = cluster.client.error(&sql);
        assert_eq!(error.code().code(), "2201B");
        assert!(error.message().starts_with("invalid regular expression"), "{error:?}");
        assert!(error.message().ends_with("without closing parenthesis"), "{error:?}");
    }
}

#[test]
fn workers_see_the_session_and_not_their_own_machine() {
    let abroad = || Worker::start_at("127.0.0.1:0", |it| _ = it.env("TZ", "Asia/Tokyo"));
    let cluster = Cluster::of(vec![abroad(), abroad()], "");
    let rows = cluster.client.run(
        "SET TIME ZONE 'Europe/Berlin';
         CREATE TEMPORARY MACRO twice(x INT) 2 * x;
         CREATE TEMPORARY TABLE mine AS SELECT n FROM t;
         BEGIN;
         DELETE FROM mine WHERE n >= 10;
         INSERT INTO mine VALUES (30);
         SELECT count(*), max(cast(extract(epoch FROM cast(wall AS TIMESTAMPTZ)) AS INT))
         FROM (SELECT from_unixtime(twice(n)) AS wall FROM mine) r",
    );
    assert_eq!(rows, ["11 -3540"]);
}

#[test]
fn workers_spill_and_keep_to_their_memory_limit() {
    let small = || Worker::start_with(&["--memory-limit", "32MB", "--threads", "1"]);
    let cluster = Cluster::of(vec![small(), small()], "");
    let rows = "SELECT n, repeat(s, 600) AS s FROM t";
    let sql = format!(
        "SELECT sum(hash(before)) FROM (SELECT lag(s) OVER (PARTITION BY n % 500 ORDER BY n) AS before FROM ({rows}) r) w"
    );
    assert_eq!(cluster.client.run(&sql), cluster.alone(&sql));
    let plan = cluster.explain(&format!("ANALYZE {sql}"));
    assert!(plan.lines().any(|line| line.contains("Sort by") && line.ends_with(" MB]")), "{plan}");
    let whole =
        format!("SELECT max(size(l)) FROM (SELECT collect_list(s) OVER () l FROM ({rows}) r) w");
    assert_eq!(cluster.client.sqlstate(&whole), "53200");
    cluster.await_idle_workers();
}
