//! Configuration, logs, metrics, limits and shutdown.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustix::process::Signal;

use crate::support::{
    Client, Raw, Sandbox, Server, endless, eventually, failure, files, skep, stdout, write,
};

fn configured(toml: &str) -> Server {
    let sandbox = Sandbox::new();
    write(sandbox.local.join("skep.toml"), toml);
    Server::start_in(Arc::new(sandbox), |command| _ = command.args(["--config", "skep.toml"]))
}

#[test]
fn the_sample_configuration_is_valid_with_every_key_turned_on() {
    let sample = include_str!("../conf/skep.toml").replace("\n#", "\n").replace("\n ", "\n# ");
    let sandbox = Sandbox::new();
    write(sandbox.local.join("skep.toml"), sample);
    let config = skep::config::Config::read(&sandbox.local.join("skep.toml")).unwrap();
    assert!(config.tls.is_some() && config.settings().unwrap().get("statement_timeout").is_some());
}

#[test]
fn a_mistake_in_the_configuration_is_named() {
    let sandbox = Sandbox::new();
    for (toml, named) in [
        ("threads = 2\nmemory_limt = '4GB'", "line 2: unknown field `memory_limt`"),
        ("[trash]\nretention = 'soon'", "\"soon\" is not a time"),
        ("[settings]\nstatement_timout = '1s'", "statement_timout"),
    ] {
        write(sandbox.local.join("skep.toml"), toml);
        let message = failure(
            &skep()
                .args(["serve", "--config", "skep.toml", "--listen", "127.0.0.1:0"])
                .current_dir(&sandbox.local)
                .output()
                .unwrap(),
        );
        assert!(message.contains(named), "{message}");
    }
}

#[test]
fn connections_logins_and_idle_transactions_have_limits() {
    let server = configured(
        "max_connections = 2\nlogin_timeout = '1s'\n[settings]\nidle_in_transaction_session_timeout = '100ms'",
    );
    let (_first, mut second) = (server.connect(), Raw::log_in(&server));
    assert_eq!(Client::connect(&server.config()).err().unwrap().code().unwrap().code(), "53300");
    assert_eq!(Raw::open(&server).transcript(), "E(57014)");
    assert_eq!(second.query("BEGIN").transcript(), "C(BEGIN) Z(T)");
    assert_eq!(second.transcript(), "E(25P03)");
    server.connect();
}

#[test]
fn sigterm_lets_a_transaction_finish_and_ends_idle_connections() {
    let mut server = Server::start();
    let (writer, mut idle) = (server.connect(), Raw::log_in(&server));
    writer.run("BEGIN; CREATE TABLE t AS SELECT 1 AS n");
    server.signal(Signal::TERM);
    assert_eq!(idle.transcript(), "E(57P01)");
    writer.run("COMMIT");
    assert!(server.process.wait().unwrap().success());
    assert_eq!(files(server.warehouse.join(".skep/leases")), [""; 0]);
    assert_eq!(server.script("SELECT n FROM t"), "1\n");
}

#[test]
fn sigterm_cancels_what_outlasts_the_timeout() {
    let mut server = configured("shutdown_timeout = '200ms'");
    let mut raw = Raw::log_in(&server);
    assert_eq!(raw.query(&endless()).receive().unwrap().kind, 'T');
    assert!(server.stop().success());
    assert_eq!(raw.transcript(), "E(57P01)");
}

#[test]
fn each_statement_is_logged_and_counted() {
    let mut server = configured("log_format = 'json'\nmetrics_listen = '127.0.0.1:0'");
    let (port, client) = (server.logged_port("metrics at http://127.0.0.1:"), server.connect());
    client.run("SELECT 'two\nlines'");
    client.error("SELECT nope");
    let get = |path: &str| {
        let (mut socket, mut reply) =
            (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
        write!(socket, "GET {path} HTTP/1.1\r\nHost: skep\r\n\r\n").unwrap();
        socket.read_to_string(&mut reply).unwrap();
        reply
    };
    assert!(get("/health").starts_with("HTTP/1.1 200"));
    assert!(
        ["skep_connections 1\n", "skep_statements_total 2\n", "skep_statement_failures_total 1\n"]
            .iter()
            .all(|line| get("/metrics").contains(line))
    );

    assert!(server.stop().success());
    let lines: Vec<serde_json::Value> =
        server.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["statement"] == "SELECT 'two\nlines'"
        && line["tag"] == "SELECT 1"
        && line["user"] == "skep"));
    assert!(lines.iter().any(|line| line["sqlstate"] == "42703"));
}

#[test]
fn progress_comes_as_notices_when_asked_for() {
    let server = Server::start();
    let client = server.connect();
    client.run("SELECT 1; SET skep.progress=on; SELECT 2");
    assert!(matches!(&client.notices()[..], [only] if only.contains("OK: SELECT 1 row in")));
}

/// The procedure of docs/warehouse.md.
#[test]
fn a_paused_scan_shows_its_progress_and_names_a_file_that_shrinks() {
    let server = Server::start_with(&["--threads", "1"]);
    let (reader, watcher) = (server.connect(), server.connect());
    reader.run("CREATE TABLE t (s STRING)");
    let path = server.warehouse.join("t/long");
    write(&path, format!("{:099}\n", 0).repeat(300_000));
    let mut raw = Raw::log_in(&server);
    raw.query("SELECT s FROM t");
    let progress = "SELECT bytes_total, bytes_read < bytes_total FROM pg_stat_progress_query
                    WHERE query = 'SELECT s FROM t' AND rows_read > 0";
    eventually("the scan is under way", || watcher.run(progress) == ["30000000 t"]);

    reader.run("BEGIN; DECLARE rest CURSOR FOR SELECT s FROM t; FETCH 1 FROM rest");
    std::fs::File::options().write(true).open(&path).unwrap().set_len(1000).unwrap();
    let error = reader.error("FETCH ALL FROM rest");
    assert!(error.message().contains(&format!("{} shrank", path.display())), "{error}");
}

#[test]
fn a_backup_taken_during_writes_restores_to_one_moment() {
    let server = Server::start();
    server.script("CREATE TABLE a AS SELECT 0 AS n; CREATE TABLE b AS SELECT 0 AS n");
    let raise = "BEGIN; INSERT OVERWRITE TABLE a SELECT n + 1 FROM a; INSERT OVERWRITE TABLE b SELECT n + 1 FROM b; COMMIT;";
    let mut writer = server.skep().args(["-S", "-e", &raise.repeat(100)]).spawn().unwrap();
    let client = server.connect();
    eventually("the writer has begun", || client.run("SELECT n FROM a") != ["0"]);

    let restored = Sandbox::new();
    let mut backup = skep();
    backup.arg("backup").arg("--warehouse").args([&server.warehouse, &restored.warehouse]);
    stdout(&backup.output().unwrap());
    assert!(writer.wait().unwrap().success());
    assert_eq!(restored.script("SELECT a.n = b.n AND a.n > 0 FROM a, b"), "true\n");
}

#[test]
fn completions_name_the_flags() {
    assert!(
        stdout(&skep().args(["completions", "bash"]).output().unwrap())
            .contains("--allow-local-files")
    );
}
