//! The system catalogs across users and sessions, and their types on the wire.

use std::thread;

use crate::support::{Server, eventually, numbers};
use crate::users::add_user;

#[test]
fn every_system_table_can_be_read() {
    let server = Server::start();
    let client = server.connect();
    let names =
        client.run("SELECT table_schema || '.' || table_name FROM information_schema.tables");
    assert!(names.contains(&"pg_catalog.pg_class".to_owned()));
    for name in names {
        let columns = client.block_on(client.driver.prepare(&format!("SELECT * FROM {name}")));
        let listed = format!("SELECT relnatts FROM pg_class WHERE oid = '{name}'::regclass");
        assert_eq!(client.run(&listed), [columns.unwrap().columns().len().to_string()], "{name}");
        client.run(&format!("SELECT * FROM {name}"));
    }
}

#[test]
fn system_types_travel_as_themselves() {
    let server = Server::start();
    let client = server.connect();
    let sql = "SELECT oid, typname, typtype, ARRAY[typelem] FROM pg_type \
               WHERE oid = ANY ($1::oid[]) AND typname = $2";
    let row = client.block_on(client.driver.query_one(sql, &[&vec![1007_u32], &"_int4"])).unwrap();
    let values: (u32, &str, i8, Vec<u32>) = (row.get(0), row.get(1), row.get(2), row.get(3));
    assert_eq!(values, (1007, "_int4", b'b'.cast_signed(), vec![23]));
}

#[test]
fn a_parameter_may_stand_where_a_constant_is_needed() {
    let server = Server::start();
    let client = server.connect();
    let sql = "SELECT date_part($1, date '2020-03-01'), percentile_cont($2) WITHIN GROUP (ORDER BY n), \
               ntile($3) OVER (), pg_cancel_backend($4) FROM generate_series(1, 5) n";
    let row = client.block_on(client.driver.query_one(sql, &[&"month", &0.25, &2, &-1])).unwrap();
    let values: (f64, f64, i32, bool) = (row.get(0), row.get(1), row.get(2), row.get(3));
    assert_eq!(values, (3.0, 2.0, 1, false));
}

#[test]
fn a_limited_user_sees_only_their_databases_and_sessions() {
    let server = Server::start();
    let admin = server.connect();
    admin.run(
        "CREATE DATABASE open; CREATE TABLE open.t (a INT);
         CREATE DATABASE secret COMMENT 'secret';
         CREATE TABLE secret.secret (secret INT DEFAULT 1 COMMENT 'secret') COMMENT 'secret';
         USE secret",
    );
    let [oid, pid] = ["'secret.secret'::regclass::oid", "pg_backend_pid()"]
        .map(|value| admin.run(&format!("SELECT {value}")).remove(0));
    let ann = add_user(&server, &["--database", "open"]);
    for name in ann.run("SELECT table_schema || '.' || table_name FROM information_schema.tables") {
        let rows = ann.run(&format!("SELECT * FROM {name}")).concat();
        assert!(!rows.contains("secret") && !rows.contains(&oid), "{name}");
    }
    assert_eq!(
        ann.run(&format!("SELECT {oid}::regclass, obj_description({oid}), pg_table_size({oid})")),
        [format!("{oid} NULL NULL")]
    );
    assert_eq!(ann.sqlstate("SELECT 'secret.secret'::regclass"), "42P01");
    assert_eq!(ann.sqlstate(&format!("SELECT pg_terminate_backend({pid})")), "42501");
    assert_eq!(
        admin.run(
            "SELECT has_table_privilege('ann', 'open.t', 'SELECT'), has_table_privilege('ann', 'open.t', 'INSERT'),
               has_schema_privilege('ann', 'secret', 'USAGE'), has_table_privilege('open.t', 'INSERT')"
        ),
        ["t f f t"]
    );
}

#[test]
fn one_session_cancels_and_ends_another() {
    let server = Server::start();
    let (admin, other) = (server.connect(), server.connect());
    admin.run(&format!("CREATE TABLE many AS {}", numbers(100_000)));
    let endless = "SELECT count(*) FROM many a, many b, many c WHERE a.n + b.n > c.n";
    let session = format!("FROM pg_stat_activity WHERE query = '{endless}'");
    let running = thread::spawn(move || (other.sqlstate(endless), other));
    eventually("the query runs", || admin.run(&format!("SELECT state {session}")) == ["active"]);
    assert_eq!(admin.run(&format!("SELECT pg_cancel_backend(pid) {session}")), ["t"]);
    let (sqlstate, other) = running.join().unwrap();
    assert_eq!(sqlstate, "57014");
    assert_eq!(admin.run(&format!("SELECT pg_terminate_backend(pid) {session}")), ["t"]);
    eventually("the session ends", || admin.run(&format!("SELECT pid {session}")).is_empty());
    assert!(other.send("SELECT 1").is_err());
}
