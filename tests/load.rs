//! Many connections, slow clients, and work that must stop.
//!
//! The bounds here are loose, because the tests run unoptimised and side by side.
#![cfg(target_os = "linux")]

use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::support::{Raw, Server, endless, eventually, numbers, torrent};

/// Clock ticks that the server has spent computing.
fn processor_time(server: &Server) -> u64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", server.process.id())).unwrap();
    stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

fn resident_bytes(server: &Server) -> u64 {
    let pages = fs::read_to_string(format!("/proc/{}/statm", server.process.id())).unwrap();
    pages.split(' ').nth(1).unwrap().parse::<u64>().unwrap() * rustix::param::page_size() as u64
}

fn descriptors(server: &Server) -> usize {
    fs::read_dir(format!("/proc/{}/fd", server.process.id())).unwrap().count()
}

fn wait_until_idle(server: &Server) {
    eventually("the server is idle", || {
        let before = processor_time(server);
        thread::sleep(Duration::from_millis(300));
        processor_time(server) == before
    });
}

#[test]
fn five_hundred_connections_are_served_and_leave_nothing_open() {
    let server = Server::start();
    server.connect().run("SHOW TABLES; CREATE TABLE t AS SELECT 1 AS n");
    wait_until_idle(&server);
    let before = descriptors(&server);
    let mut connections: Vec<Raw> = (0..500).map(|_| Raw::log_in(&server)).collect();
    connections.iter_mut().for_each(|raw| _ = raw.query("SELECT n FROM t"));
    connections.iter_mut().for_each(|raw| assert_eq!(raw.transcript(), "T D(1) C(SELECT 1) Z(I)"));
    drop(connections);
    eventually("the descriptors are closed", || descriptors(&server) <= before);
}

#[test]
fn a_cancel_and_a_disconnect_stop_the_work() {
    let server = Server::start();
    server.connect().run(&format!("CREATE TABLE t AS {}", numbers(300_000)));
    // These joins find no pair, and so give no batch, for as long as they run.
    let unequal = "SELECT count(*) FROM t a JOIN t b ON a.n + b.n < 0".to_owned();
    let skewed = format!("{unequal} AND a.n % 2 = b.n % 2");
    for (query, disconnects) in
        [endless(), unequal, skewed].iter().flat_map(|query| [(query, false), (query, true)])
    {
        let mut raw = Raw::log_in(&server);
        assert_eq!(raw.query(query).receive().unwrap().kind, 'T');
        thread::sleep(Duration::from_millis(200));
        if disconnects {
            drop(raw);
        } else {
            raw.cancel(&server);
            assert_eq!(raw.transcript(), "E(57014) Z(I)");
        }
        wait_until_idle(&server);
    }
}

#[test]
fn a_client_that_stops_reading_holds_little_and_blocks_nobody() {
    let mut server = Server::start();
    let client = server.connect();
    client.run(&format!("CREATE TABLE t AS {}", numbers(10_000)));
    let before = resident_bytes(&server);
    let mut stalled = [Raw::log_in(&server), Raw::log_in(&server)];
    stalled[0].query(&torrent());
    stalled[1].query("SELECT * FROM t a, t b, t c");
    wait_until_idle(&server);
    assert!(resident_bytes(&server) < before + (100 << 20));
    assert_eq!(client.run("INSERT OVERWRITE TABLE t SELECT 1; SELECT n FROM t"), ["1"]);
    drop(stalled);
    assert!(server.stop().success());
}

#[test]
fn a_short_query_does_not_wait_for_long_ones() {
    let server = Server::start_with(&["--threads", "1"]);
    let (client, mut busy) = (server.connect(), [(); 4].map(|()| Raw::log_in(&server)));
    busy.iter_mut().for_each(|raw| assert_eq!(raw.query(&endless()).receive().unwrap().kind, 'T'));
    let started = Instant::now();
    (0..20).for_each(|_| assert_eq!(client.run("SELECT 1"), ["1"]));
    assert!(started.elapsed() < Duration::from_secs(5));
}

#[test]
fn large_queries_that_would_not_fit_together_queue_and_all_finish() {
    let server = Server::start_with(&["--memory-limit", "32MB", "--threads", "2"]);
    server.script(&format!(
        "CREATE TABLE t AS SELECT concat(n, space(200)) AS s FROM ({}) n",
        numbers(10_000)
    ));
    let mut clients = [(); 32].map(|()| Raw::log_in(&server));
    clients
        .iter_mut()
        .for_each(|raw| _ = raw.query("SELECT count(*) FROM t a JOIN t b ON a.s = b.s"));
    clients.iter_mut().for_each(|raw| assert_eq!(raw.transcript(), "T D(10000) C(SELECT 1) Z(I)"));
}

#[test]
fn a_timeout_stops_and_frees_every_operator_that_gathers_its_input() {
    let server = Server::start();
    let client = server.connect();
    client.run(&format!("CREATE TABLE t AS {}; SET statement_timeout = 300", numbers(10_000)));
    let (before, rows) =
        (descriptors(&server), "SELECT a.n + b.n + c.n AS k, a.n FROM t a, t b, t c");
    for query in [
        "SELECT * FROM (@) r ORDER BY k",
        "SELECT k, count(*) FROM (@) r GROUP BY k",
        "SELECT k, group_first(n) FROM (SELECT * FROM (@) r ORDER BY n) o GROUP BY k",
        "SELECT /*+ MAPJOIN(r) */ count(*) FROM (@) r JOIN t ON r.k = t.n",
        "FROM (@) r INSERT INTO t SELECT max(k) INSERT INTO t SELECT min(k)",
    ] {
        assert_eq!(client.sqlstate(&query.replace('@', rows)), "57014", "{query}");
        wait_until_idle(&server);
    }
    assert!(descriptors(&server) <= before + 2, "only the catalog may have been opened again");
}
