//! The script form, here and against a server, and the demo.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Client, PASSWORD, Sandbox, Server, failure, files, skep, stdout, write};

#[test]
fn rows_go_to_stdout_as_hive_prints_them_and_progress_to_stderr() {
    let sandbox = Sandbox::new();
    let sql =
        r#"SELECT "a;b", NULL, 1e7, map('k', true); SET hive.cli.print.header=true; SELECT 1 AS n"#;
    let output = sandbox.skep().args(["-e", sql]).output().unwrap();
    assert_eq!(stdout(&output), "a;b\tNULL\t1.0E7\t{\"k\":true}\nn\n1\n");
    assert!(String::from_utf8_lossy(&output.stderr).contains("OK: SELECT 1 row in"));
    assert_eq!(sandbox.skep().args(["-S", "-e", sql]).output().unwrap().stderr, b"");
}

#[test]
fn variables_init_files_and_source_work_here_and_on_a_server() {
    let server = Server::start();
    server.script("CREATE DATABASE d");
    write(server.local.join("init.sql"), "SET hivevar:from_init=3;");
    write(
        server.local.join("part.sql"),
        "-- a comment; with a semicolon\nSELECT '${env:COLOUR}', current_database()",
    );
    write(
        server.local.join("job.sql"),
        "\u{feff}SELECT '${a}', ${hiveconf:b}, ${from_init};\r\nsource ${part}; exit; never run",
    );
    let url = format!(
        "postgresql://skep:{}@127.0.0.1:{}/?sslmode=require&channel_binding=require",
        PASSWORD.replace(' ', "%20"),
        server.port
    );
    for place in [["--warehouse", server.warehouse.to_str().unwrap()], ["--url", &url]] {
        let mut command = skep();
        command.args(place).args([
            "--hivevar",
            "a=x; y=z",
            "-d",
            "part=part.sql",
            "-hiveconf",
            "b=2",
            "--database",
            "d",
            "-i",
            "init.sql",
            "-f",
            "job.sql",
        ]);
        assert_eq!(
            stdout(&command.env("COLOUR", "red").current_dir(&server.local).output().unwrap()),
            "x; y=z\t2\t3\nred\td\n"
        );

        let message = failure(
            &skep().args(place).args(["-S", "-e", "SELECT 1;\nSELECT nope"]).output().unwrap(),
        );
        assert!(message.starts_with("ERROR 42703: line 2, column 8:"), "{message}");
        let message = failure(
            &skep()
                .args(place)
                .args(["-S", "-e", "BEGIN; CREATE TABLE t (a INT)"])
                .output()
                .unwrap(),
        );
        assert!(message.contains("rolled back"), "{message}");
    }
}

#[test]
fn the_first_error_ends_the_script_and_earlier_statements_stay() {
    let sandbox = Sandbox::new();
    let message = sandbox
        .failing_script("CREATE TABLE a (n INT);\nSELECT * FROM missing;\nCREATE TABLE b (n INT)");
    assert!(message.contains("42P01: line 2"), "{message}");
    assert_eq!(sandbox.script("SHOW TABLES"), "a\n");
}

#[test]
fn show_create_table_makes_the_same_table_again() {
    let sandbox = Sandbox::new();
    let first = sandbox.script(
        r"CREATE EXTERNAL TABLE t (`a``b` INT NOT NULL COMMENT 'it\'s; $\173x}', s STRUCT<`x y`:INT>, d DATE DEFAULT current_date, UNIQUE (d) DISABLE)
          PARTITIONED BY (p STRING) CLUSTERED BY (d) SORTED BY (d DESC) INTO 4 BUCKETS SKEWED BY (d) ON ('2020-01-01')
          ROW FORMAT DELIMITED FIELDS TERMINATED BY '\t' ESCAPED BY '\\' TBLPROPERTIES ('k' = '\001');
          SHOW CREATE TABLE t; DROP TABLE t",
    );
    assert_eq!(sandbox.script(&format!("SET hivevar:x=1; {first}; SHOW CREATE TABLE t")), first);
}

#[test]
fn dfs_and_shell_commands_work_on_local_files() {
    let sandbox = Sandbox::new();
    write(sandbox.local.join("in.txt"), "1\n2\n");
    let script = "dfs -mkdir -p a/b; dfs -put in.txt a/b; dfs -cp a c; dfs -mv c/b/in.txt c/moved; dfs -touchz c/_SUCCESS;
        dfs -cat c/mov*; dfs -rm -r a; dfs -rm -f nothing; !echo done";
    assert_eq!(sandbox.script(script), "1\n2\ndone\n");
    assert_eq!(files(&sandbox.local), ["c/_SUCCESS", "c/moved", "in.txt"]);
    assert!(sandbox.script("dfs -ls c").starts_with("Found 3 items\n-rw"));
    assert!(files(sandbox.warehouse.join(".skep/trash"))[0].ends_with("a/b/in.txt"));
    std::os::unix::fs::symlink(sandbox.local.join("c"), sandbox.local.join("link")).unwrap();
    sandbox.script("dfs -rm -r lin*");
    assert_eq!(files(&sandbox.local), ["c/_SUCCESS", "c/moved", "in.txt"]);
    assert!(sandbox.failing_script("dfs -rmr ..").contains("42501"));
    assert!(sandbox.failing_script("dfs -chown x c").contains("dfs -chown is not supported"));
}

#[test]
fn a_temporary_table_leaves_nothing_behind() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.script("CREATE TEMPORARY TABLE t (n INT) PARTITIONED BY (p INT); INSERT INTO t VALUES (1, 2); SELECT * FROM t"), "1\t2\n");
    assert_eq!(files(&sandbox.warehouse), [".skep/catalog.db", ".skep/commit.lock"]);
}

#[test]
fn the_demo_runs_the_job_and_keeps_serving() {
    let mut demo = skep()
        .args(["demo", "--listen", "127.0.0.1:0"])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines().map(Result::unwrap);
    let psql = lines.find(|line| line.contains("psql"));
    let check = || {
        let between =
            |from, to| psql.as_ref().unwrap().split_once(from).unwrap().1.split_once(to).unwrap().0;
        let password = std::fs::read_to_string(between("'", "'")).unwrap();
        let mut config = tokio_postgres::Config::new();
        config
            .host("127.0.0.1")
            .port(between("-p ", " ").parse().unwrap())
            .user("skep")
            .password(password.trim());
        let client = Client::connect(&config).unwrap();
        let expected = client.run("SELECT count(*), sum(t) FROM (SELECT min(log_time) t FROM r_wa_funnel GROUP BY cookie_id, step_id) firsts");
        assert_eq!(
            client.run("SELECT count(*), sum(log_time) FROM t_wa_funnel_distinct"),
            expected
        );
        assert_eq!(
            client.run("SELECT count(*) FROM t_wa_funnel_distinct WHERE step_id = 1"),
            ["2000"]
        );
    };
    let checked = std::panic::catch_unwind(check);
    kill_process(Pid::from_child(&demo), Signal::TERM).unwrap();
    assert!(demo.wait().unwrap().success() && checked.is_ok());
}
