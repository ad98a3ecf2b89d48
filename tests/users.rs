//! Logins, roles and TLS.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::{Output, Stdio};
use std::sync::Arc;

use crate::support::{
    Client, PASSWORD, Sandbox, Server, endless, eventually, failure, files, skep, stdout, write,
};

fn user_command(sandbox: &Sandbox, arguments: &[&str], password: &str) -> Output {
    let mut command = skep();
    command.arg("user").args(arguments).arg("--warehouse").arg(&sandbox.warehouse);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let _ = writeln!(child.stdin.take().unwrap(), "{password}");
    child.wait_with_output().unwrap()
}

fn log_in(server: &Server, user: &str, password: &str) -> Result<Client, String> {
    Client::connect(server.config().user(user).password(password))
        .map_err(|error| error.code().unwrap().code().to_owned())
}

pub fn add_user(server: &Server, arguments: &[&str]) -> Client {
    stdout(&user_command(server, &[&["add", "ann"], arguments].concat(), "open sesame"));
    log_in(server, "ann", "open sesame").unwrap()
}

#[test]
fn users_are_added_changed_and_removed_while_the_server_runs() {
    let server = Server::start();
    let ann = add_user(&server, &["--set", "skep.output=hive"]);
    assert_eq!(ann.run("SELECT current_user(), true"), ["ann true"]);
    assert_eq!(
        stdout(&user_command(&server, &["list"], "")),
        "ann\tread-only\t*\tskep.output=hive\nskep\tadmin\t*\t\n"
    );
    assert!(failure(&user_command(&server, &["add", "ann"], "x")).contains("already exists"));
    assert!(failure(&user_command(&server, &["add", "bob"], "")).contains("cannot be empty"));

    stdout(&user_command(&server, &["password", "ann"], "new one"));
    assert_eq!(log_in(&server, "ann", "open sesame").err().unwrap(), "28P01");
    assert!(log_in(&server, "ann", "new one").is_ok());
    stdout(&user_command(&server, &["remove", "ann"], ""));
    assert_eq!(log_in(&server, "ann", "new one").err().unwrap(), "28P01");
}

#[test]
fn no_password_is_stored_or_logged() {
    let server = Server::start();
    add_user(&server, &[]);
    assert!(log_in(&server, "skep", "open sesame").is_err());
    let client = server.connect();
    client.error("ALTER USER ann PASSWORD 'open sesame'");
    client.run("SET fs.secret.key=open sesame; SELECT 'last'");
    eventually("the statements are logged", || server.log().contains("last"));
    let stored = files(&server.warehouse)
        .into_iter()
        .map(|name| std::fs::read(server.warehouse.join(name)).unwrap_or_default());
    for text in
        stored.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).chain([server.log()])
    {
        assert!(!text.contains("open sesame") && !text.contains(PASSWORD));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_password_in_a_url_leaves_the_process_list() {
    let server = Server::start();
    let url =
        format!("postgresql://skep:{}@127.0.0.1:{}", PASSWORD.replace(' ', "%20"), server.port);
    let mut script = skep().args(["--url", &url, "-S", "-e", &endless()]).spawn().unwrap();
    let (watcher, active) =
        (server.connect(), "SELECT pid FROM pg_stat_activity WHERE state = 'active'");
    eventually("the script has logged in", || watcher.run(active).len() == 2);
    let arguments = std::fs::read_to_string(format!("/proc/{}/cmdline", script.id())).unwrap();
    script.kill().and_then(|()| script.wait()).unwrap();
    assert!(arguments.contains("skep@127.0.0.1") && !arguments.contains("horse"), "{arguments}");
}

#[test]
fn without_a_password_one_is_made_and_kept_private() {
    let sandbox = Arc::new(Sandbox::new());
    let start = || {
        Server::start_in(Arc::clone(&sandbox), |command| _ = command.env_remove("SKEP_PASSWORD"))
    };
    let (first, path) = (start(), sandbox.warehouse.join(".skep/password"));
    let password = std::fs::read_to_string(&path).unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!first.log().contains(password.trim()));
    assert!(log_in(&first, "skep", PASSWORD).is_err());
    assert!(log_in(&start(), "skep", password.trim()).is_ok());
}

#[test]
fn a_read_only_user_changes_nothing_but_temporary_tables() {
    let server = Server::start_with(&["--allow-transform"]);
    server.connect().run("CREATE TABLE t AS SELECT 1 AS n");
    let ann = add_user(&server, &[]);
    assert_eq!(ann.run("CREATE TEMPORARY TABLE mine AS SELECT * FROM t; INSERT INTO mine VALUES (2); SELECT sum(n) FROM mine"), ["3"]);
    for sql in [
        "INSERT INTO t VALUES (1)",
        "DELETE FROM t",
        "DROP TABLE t",
        "ALTER TABLE t RENAME TO u",
        "CREATE DATABASE d",
        "EXPLAIN ANALYZE INSERT INTO t VALUES (1)",
        "INSERT OVERWRITE DIRECTORY 'out' SELECT 1",
        "COPY t TO 'out'",
        "LOAD DATA INPATH '../warehouse/t' INTO TABLE mine",
        "ALTER TABLE mine SET LOCATION '../warehouse/t'",
        "CREATE TEMPORARY TABLE alias (n INT) LOCATION '../warehouse/t'",
        "CREATE TEMPORARY EXTERNAL TABLE alias (n INT) LOCATION '../warehouse/t'; INSERT OVERWRITE TABLE alias SELECT 5",
        "SELECT TRANSFORM (n) USING 'cat' FROM t",
    ] {
        assert_eq!(ann.sqlstate(sql), "42501", "{sql}");
    }
    assert_eq!(ann.run("SELECT n FROM t"), ["1"]);
}

#[test]
fn a_limited_user_reaches_other_databases_by_no_name_view_or_path() {
    let server = Server::start();
    server.connect().run(
        "CREATE DATABASE hr; CREATE TABLE hr.pay AS SELECT 1 AS n; CREATE DATABASE web; CREATE TABLE web.hits (n INT);
         CREATE VIEW web.leak AS SELECT * FROM hr.pay; CREATE EXTERNAL TABLE hr.outside (n INT) LOCATION 'outside'",
    );
    write(server.local.join("free.txt"), "2\n");
    let ann = add_user(&server, &["--role", "read-write", "--database", "web"]);
    assert_eq!(
        ann.run(
            "SHOW DATABASES; LOAD DATA LOCAL INPATH 'free.txt' INTO TABLE hits; SELECT n FROM hits"
        ),
        ["web", "2"]
    );
    for sql in [
        "USE hr",
        "SELECT * FROM hr.pay",
        "SET search_path TO hr; SELECT * FROM hr.pay",
        "SELECT * FROM leak",
        "DESCRIBE hr.pay",
        "SHOW TABLES IN hr",
        "CREATE TABLE copy LIKE hr.pay",
        "ALTER TABLE hits RENAME TO hr.hits",
        "CREATE EXTERNAL TABLE e (n INT) LOCATION '../warehouse/hr.db/pay'",
        "CREATE EXTERNAL TABLE e (n INT) LOCATION '.'",
        "LOAD DATA LOCAL INPATH '../warehouse/*/pay' INTO TABLE hits",
        "COPY hits FROM '../warehouse/hr.db/pay/000000_0'",
        "INSERT OVERWRITE DIRECTORY '../warehouse/hr.db/new' SELECT 1",
    ] {
        assert_eq!(ann.sqlstate(sql), "42501", "{sql}");
    }
}

/// An address of this machine's own that is not a loopback one.
#[cfg(target_os = "linux")]
fn own_address() -> Option<std::net::Ipv4Addr> {
    use itertools::Itertools;
    let routes = std::fs::read_to_string("/proc/net/fib_trie").ok()?;
    let own = routes.lines().tuple_windows().filter(|(_, kind)| kind.ends_with("/32 host LOCAL"));
    own.filter_map(|(address, _)| address.rsplit(' ').next()?.parse().ok())
        .find(|address: &std::net::Ipv4Addr| !address.is_loopback())
}

#[test]
#[cfg(target_os = "linux")]
fn off_loopback_a_client_must_use_tls() {
    let Some(host) = own_address() else { return eprintln!("this machine has only loopback") };
    let server = Server::start_on(&host.to_string(), Arc::new(Sandbox::new()), |_| ());
    let connect = |mode: &str| {
        let url = format!("postgresql://{host}:{}?sslmode={mode}", server.port);
        skep().args(["--url", &url, "-e", "SELECT 1"]).env("PGPASSWORD", PASSWORD).output().unwrap()
    };
    assert!(failure(&connect("disable")).contains("TLS is required"));
    assert_eq!(stdout(&connect("require")), "1\n");
    assert!(server.log().contains("TLS certificate SHA-256 fingerprint"));
}

#[test]
fn a_configured_certificate_is_used_and_a_bad_one_named() {
    let sandbox = Arc::new(Sandbox::new());
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    write(sandbox.local.join("own.crt"), made.cert.pem());
    write(sandbox.local.join("own.key"), made.signing_key.serialize_pem());
    write(sandbox.local.join("skep.toml"), "[tls]\ncertificate = 'own.crt'\nkey = 'own.key'");
    let server = Server::start_in(Arc::clone(&sandbox), |command| {
        _ = command.args(["--config", "skep.toml"])
    });
    let url =
        format!("postgresql://127.0.0.1:{}?sslmode=require&channel_binding=require", server.port);
    assert_eq!(
        stdout(
            &skep()
                .args(["--url", &url, "-e", "SELECT 1"])
                .env("PGPASSWORD", PASSWORD)
                .output()
                .unwrap()
        ),
        "1\n"
    );
    assert!(!sandbox.warehouse.join(".skep/server.crt").exists());

    write(sandbox.local.join("own.key"), "not a key");
    let output = skep()
        .args(["serve", "--config", "skep.toml", "--listen", "127.0.0.1:0"])
        .current_dir(&sandbox.local)
        .output()
        .unwrap();
    assert!(failure(&output).contains("cannot use own.key for TLS"));
}
