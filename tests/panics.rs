//! A panic ends one statement, and undoes that statement's transaction alone.

use arrow::array::RecordBatch;
use skep::error::{Code, Result};
use skep::session::{Caller, Client, Notice, Service, ServiceOptions, Session, Shape};
use skep::users::User;

use crate::support::Sandbox;

/// Stands for a bug, since no statement is known to reach one.
struct PanicsAtRows;

impl Client for PanicsAtRows {
    fn notice(&mut self, _: Notice) -> Result<()> {
        Ok(())
    }

    fn start_rows(&mut self, _: &Shape) -> Result<()> {
        Ok(())
    }

    fn send_rows(&mut self, _: &RecordBatch) -> Result<()> {
        panic!("on purpose")
    }

    fn keep_waiting(&mut self) -> Result<()> {
        Ok(())
    }
}

#[test]
fn a_session_outlives_a_panic() {
    let sandbox = Sandbox::new();
    let service = Service::start(ServiceOptions {
        warehouse: sandbox.warehouse.clone(),
        metastore: None,
        threads: 1,
        memory_limit: 1 << 30,
        cluster: None,
        caller: Caller::Script,
        settings: Default::default(),
    });
    let mut session = Session::open(&service.unwrap(), User::admin("ann"), "", &[]).unwrap();
    let mut run = |sql| session.run(sql, true, &mut PanicsAtRows).inspect_err(|_| session.fail());
    for sql in ["CREATE TABLE t AS SELECT 1 n", "BEGIN", "INSERT INTO t VALUES (2)"] {
        run(sql).unwrap();
    }
    let error = run("SELECT n FROM t").unwrap_err();
    assert!(error.code() == Code::Internal && error.message().contains("on purpose"), "{error}");
    for sql in ["COMMIT", "INSERT INTO t VALUES (3)"] {
        run(sql).unwrap();
    }
    assert_eq!(sandbox.script("SELECT n FROM t ORDER BY n"), "1\n3\n");
}
