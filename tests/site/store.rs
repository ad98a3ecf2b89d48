//! What must hold of any remote store, whichever catalog is in use. `root` is a URL on the store.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::Site;
use super::services::{Relay, Service};
use crate::support::{eventually, numbers, write};

/// Each statement that touches files, with queries that show what it did.
const STATEMENTS: &str = include_str!("statements.sql");

pub fn statements_do_what_they_do_on_disk(site: &Site, root: &str) {
    let run = |site: &Site, root: &str| {
        write(site.sandbox.local.join("rows.txt"), "7\x01seven\n8\x01eight\n");
        let schema = r#"{"type": "record", "name": "r", "fields": [{"name": "n", "type": "int"}]}"#;
        write(site.sandbox.local.join("r.avsc"), schema);
        site.script(&STATEMENTS.replace("${root}", root).replace("${numbers}", &numbers(20_000)))
            .replace(root, "")
    };
    let disk = Site::new(None);
    let expected = run(&disk, disk.sandbox.root.join("site").to_str().unwrap());
    assert!(expected.lines().count() > 40, "{expected}");
    assert_eq!(run(site, &format!("{root}/statements")), expected);
}

/// skep may have no right to write above a location, and others may have the right to read there.
pub fn staging_and_bins_stay_inside_their_location(site: &Site, root: &str, relay: &Relay) {
    let top = format!("{root}/above");
    write(site.sandbox.local.join("row"), "1\n");
    let script = format!(
        "CREATE DATABASE inside LOCATION '{top}/db=1'; USE inside;
         CREATE TABLE a AS SELECT 1 AS n; DROP TABLE a;
         CREATE TABLE t (n int) PARTITIONED BY (p int) LOCATION '{top}/t=1';
         ALTER TABLE t ADD PARTITION (p = 2) LOCATION '{top}/p=2';
         INSERT INTO t VALUES (1, 1), (2, 2); INSERT OVERWRITE TABLE t SELECT * FROM t;
         LOAD DATA LOCAL INPATH 'row' INTO TABLE t PARTITION (p = 2); ALTER TABLE t CONCATENATE;
         INSERT OVERWRITE DIRECTORY '{top}/out=1' SELECT 1; INSERT OVERWRITE DIRECTORY '{top}/out=1' SELECT 2;
         dfs -put row {top}/out=1; dfs -rm {top}/out=1/row;
         LOAD DATA INPATH '{top}/out=1' INTO TABLE t PARTITION (p = 1);
         SELECT sum(n) FROM t; ALTER TABLE t DROP PARTITION (p = 1)"
    );
    let run = || assert_eq!(site.script(&script), "6\n");
    assert_eq!(relay.count("above/.skep-", run), 0);
    let outlying = "INSERT OVERWRITE TABLE inside.t PARTITION (p = 2) SELECT 3";
    assert_eq!(relay.count("t=1/.skep-", || drop(site.script(outlying))), 0);
    assert_eq!(site.script("MSCK REPAIR TABLE inside.t; SHOW PARTITIONS inside.t"), "p=2\n");
}

/// Makes table `big`, one file of about 40 MB, which is more than a query reads ahead.
fn make_big(site: &Site, root: &str) {
    let rows = numbers(40_000);
    site.script(&format!(
        "CREATE DATABASE IF NOT EXISTS large LOCATION '{root}/large'; DROP TABLE IF EXISTS large.big PURGE;
         CREATE TABLE large.big AS SELECT n, repeat('x', 1000) AS padding FROM ({rows}) t ORDER BY n"
    ));
}

const OPEN_CURSOR: &str = "SET skep.split.bytes = 1000000; BEGIN;
    DECLARE c CURSOR FOR SELECT n, padding FROM large.big; FETCH 1 FROM c";

pub fn a_running_query_keeps_its_files(site: &Site, root: &str) {
    let server = site.serve(&[]);
    for change in [
        "ALTER TABLE large.big RENAME TO large.moved; INSERT OVERWRITE TABLE large.moved SELECT 0, ''; DROP TABLE large.moved",
        "DROP TABLE large.big PURGE",
    ] {
        make_big(site, root);
        let client = server.connect();
        client.run(OPEN_CURSOR);
        site.script(change);
        assert_eq!(client.run("FETCH ALL FROM c").len(), 39_999, "{change}");
    }
}

pub fn two_passes_read_the_input_twice_in_few_requests(site: &Site, root: &str) {
    make_big(site, root);
    let mut server = site.serve(&["--metrics-listen", "127.0.0.1:0", "--threads", "2"]);
    let port = server.logged_port("metrics at http://127.0.0.1:");
    let first_rows = "SELECT count(*), sum(length(padding)) FROM (SELECT *, row_number() OVER (PARTITION BY n DIV 3 ORDER BY n) AS r FROM large.big) t WHERE r = 1";
    assert_eq!(server.connect().run(first_rows), ["13334 13334000"]);
    let size = 40_000.0 * 1002.0 + 188_890.0;
    let passes = metric(port, "skep_storage_read_bytes_total") / size;
    assert!((1.0..2.01).contains(&passes), "{passes}");
    assert!(metric(port, "skep_storage_requests_total") <= 30.0);
}

/// Idle cursors use up the allowance, and a query that finds none left still reads every byte.
pub fn read_ahead_keeps_to_an_eighth_of_the_memory_limit(site: &Site, root: &str) {
    make_big(site, root);
    site.script("DROP TABLE IF EXISTS large.hashes; CREATE TABLE large.hashes STORED AS PARQUET AS SELECT n, sha2(n, 512) AS s FROM large.big");
    let mut server = site.serve(&[
        "--metrics-listen",
        "127.0.0.1:0",
        "--threads",
        "1",
        "--memory-limit",
        "64MB",
    ]);
    let port = server.logged_port("metrics at http://127.0.0.1:");
    let cursors = [server.connect(), server.connect()];
    for cursor in &cursors {
        cursor.run(&OPEN_CURSOR.replace("1000000", "100000000"));
    }
    let sum = "SELECT sum(hash(s)) FROM large.hashes";
    assert_eq!(server.connect().run(sum), [site.script(sum).trim()]);
    let megabytes = metric(port, "skep_storage_read_bytes_total") / 1e6;
    assert!(megabytes < 30.0, "{megabytes}");
    assert_eq!(cursors[1].run("FETCH ALL FROM c").len(), 39_999);
}

fn metric(port: u16, name: &str) -> f64 {
    let url = format!("http://127.0.0.1:{port}/metrics");
    let page = Command::new("curl").args(["-s", "--noproxy", "*", &url]).output().unwrap();
    let page = String::from_utf8(page.stdout).unwrap();
    page.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
}

/// The commit overwrites two partitions, adds one, renames a table and drops another.
const COMMIT: &str = "BEGIN; USE steps;
    INSERT OVERWRITE TABLE a PARTITION (p) VALUES ('new', '1'), ('new', '2'), ('new', '3');
    DROP TABLE c; ALTER TABLE b RENAME TO c; COMMIT";
const STATE: &str =
    "USE steps; SHOW TABLES; SHOW PARTITIONS a; SELECT * FROM a ORDER BY p; SELECT * FROM c";
const OLD: &str = "a\nb\nc\np=1\np=2\nold\t1\nold\t2\nc\t1\n";
const NEW: &str = "a\nc\np=1\np=2\np=3\nnew\t1\nnew\t2\nnew\t3\nb\t1\n";

fn prepare_commit(site: &Site, root: &str) {
    site.script(&format!(
        "DROP DATABASE IF EXISTS steps CASCADE; CREATE DATABASE steps LOCATION '{root}/steps'; USE steps;
         CREATE TABLE a PARTITIONED BY (p) AS SELECT * FROM (VALUES ('old', '1'), ('old', '2')) v (s, p);
         CREATE TABLE b PARTITIONED BY (p) AS SELECT 'b' AS s, 1 AS p;
         CREATE TABLE c PARTITIONED BY (p) AS SELECT 'c' AS s, 1 AS p"
    ));
}

/// What a program that knows nothing of the journal finds in the directories.
fn seen_from_outside(site: &Site, root: &str) -> String {
    let mut outside = site.elsewhere();
    outside.flags.clear();
    outside.script(&format!(
        "CREATE EXTERNAL TABLE t (s string) LOCATION '{root}/steps'; SELECT * FROM t ORDER BY s"
    ))
}

fn assert_undone(site: &Site, root: &str, context: &str) {
    assert_eq!(site.script(STATE), OLD, "{context}");
    assert_eq!(seen_from_outside(site, root), "b\nc\nold\nold\n", "{context}");
    if !site.flags.is_empty() {
        assert_eq!(site.elsewhere().script(STATE), OLD, "the metastore itself, {context}");
    }
}

/// Stops the commit at each request that holds one of `signs`: by turns, the reply is lost, and skep is killed.
pub fn a_commit_cut_short_at_any_request_is_undone(
    site: &Site,
    root: &str,
    relay: &Relay,
    signs: &'static [&'static str],
) {
    prepare_commit(site, root);
    for step in 0.. {
        let (sender, process) = channel();
        if step % 2 == 0 {
            relay.cut_at(signs, step);
        } else {
            relay.act_at(signs, step, move || {
                kill_process(process.recv().unwrap(), Signal::KILL).unwrap();
                false
            });
        }
        let child = site.command(COMMIT).stderr(Stdio::piped()).spawn().unwrap();
        let _ = sender.send(Pid::from_child(&child));
        let output = child.wait_with_output().unwrap();
        relay.mend();
        if output.status.success() {
            assert!(step > 3, "the commit made only {step} such requests");
            break;
        }
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(step % 2 == 1 || error.contains("ERROR 58030"), "step {step}: {error}");
        assert_undone(site, root, &format!("step {step}"));
    }
    assert_eq!(site.script(STATE), NEW);
    assert_eq!(seen_from_outside(site, root), "b\nnew\nnew\nnew\n");
}

/// skep dies with a table's file in the bin, and Hive appends one of the same name and size.
pub fn an_undo_keeps_what_another_program_added(
    site: &Site,
    root: &str,
    relay: &Relay,
    signs: &'static [&'static str],
) {
    write(site.sandbox.local.join("000000_0"), "old\n");
    site.script(&format!(
        "CREATE TABLE shared (s string) LOCATION '{root}/shared'; LOAD DATA LOCAL INPATH '000000_0' INTO TABLE shared"
    ));
    let (sender, process) = channel();
    relay.act_at(signs, 1, move || {
        kill_process(process.recv().unwrap(), Signal::KILL).unwrap();
        false
    });
    let mut child = site.command("INSERT OVERWRITE TABLE shared SELECT 'newer'").spawn().unwrap();
    sender.send(Pid::from_child(&child)).unwrap();
    assert!(!child.wait().unwrap().success());
    let other = site.elsewhere();
    write(other.sandbox.local.join("000000_0"), "add\n");
    other.script(&format!("dfs -put 000000_0 {root}/shared/000000_0"));
    assert_eq!(site.script("SELECT * FROM shared ORDER BY s"), "add\nold\n");
}

/// While a commit is half made, skep's queries see none of it.
pub fn readers_see_nothing_of_a_commit_under_way(
    site: &Site,
    root: &str,
    relay: &Relay,
    signs: &'static [&'static str],
    passes: usize,
) {
    prepare_commit(site, root);
    let server = site.serve(&[]);
    let (reached, is_reached) = channel();
    let (resume, is_resumed) = channel::<()>();
    relay.act_at(signs, passes, move || reached.send(()).is_ok() && is_resumed.recv().is_ok());
    let mut writer = site.command(COMMIT).spawn().unwrap();
    is_reached.recv_timeout(Duration::from_secs(60)).unwrap();
    let client = server.connect();
    let state =
        || client.run(STATE).iter().map(|row| row.replace(' ', "\t") + "\n").collect::<String>();
    client.run("BEGIN ISOLATION LEVEL REPEATABLE READ");
    assert_eq!(state(), OLD);
    resume.send(()).unwrap();
    assert!(writer.wait().unwrap().success());
    assert_eq!(state(), OLD);
    assert_eq!(client.run("SELECT * FROM steps.b; COMMIT"), ["b 1"]);
    assert_eq!(state(), NEW);
}

/// Stops the service itself in the middle of a commit, while a query is half way through a table.
pub fn a_stopped_service_loses_nothing(
    site: &Site,
    root: &str,
    service: &Arc<Service>,
    relay: &Relay,
    signs: &'static [&'static str],
    name: &str,
) {
    prepare_commit(site, root);
    make_big(site, root);
    let server = site.serve(&[]);
    let (reader, writer) = (server.connect(), server.connect());
    reader.run(OPEN_CURSOR);
    let stopped = Arc::clone(service);
    relay.act_at(signs, 2, move || {
        stopped.stop();
        false
    });
    let is_clear = |error: &tokio_postgres::error::DbError| {
        assert_eq!(error.code().code(), "58030", "{error}");
        assert!(error.message().contains(name), "{error}");
    };
    is_clear(&writer.error(COMMIT));
    if name == "metastore" {
        assert_eq!(
            reader.run("FETCH ALL FROM c").len(),
            39_999,
            "a query that has begun needs only its files"
        );
    } else {
        is_clear(&reader.error("FETCH ALL FROM c"));
    }
    is_clear(&writer.error("SELECT * FROM steps.a"));
    assert_eq!(writer.run("SELECT 1"), ["1"]);

    // The same server carries on, and undoes the commit unasked.
    service.resume();
    eventually("the commit is undone", || seen_from_outside(site, root) == "b\nc\nold\nold\n");
    assert_eq!(writer.run("SELECT count(*) FROM large.big"), ["40000"]);
    assert_undone(site, root, "after the restart");
    writer.run(COMMIT);
    assert_eq!(site.script(STATE), NEW);
}

pub fn passing_errors_are_retried(site: &Site, relay: &Relay, signs: &'static [&'static str]) {
    relay.cut_at(signs, 0);
    let patient = site.with("SKEP_RETRY_SECONDS", "60");
    let query = patient.command(STATE).stdout(Stdio::piped()).spawn().unwrap();
    eventually("a request is lost", || relay.is_cut());
    std::thread::sleep(Duration::from_millis(300));
    relay.mend();
    assert_eq!(crate::support::stdout(&query.wait_with_output().unwrap()), NEW);
}
