//! A commit is all or nothing, whatever fails and whenever the process dies.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Instant;
use std::{env, fs, io, thread};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use skep::warehouse::{Boundary, Checkpoint, Disposal, Editor, Snapshot, Warehouse};

use crate::support::{Client, Sandbox, Server, eventually, files, stdout};

/// The text of each file, by its table and partition.
type Contents = BTreeMap<String, String>;

const SETUP: &str = "CREATE TABLE a PARTITIONED BY (p) AS SELECT * FROM (VALUES ('old', 1), ('old', 2)) v (s, p); CREATE TABLE b AS SELECT 'old' AS s";

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    DiskFull,
    /// The thread unwinds out of the commit, which therefore undoes nothing.
    Crash,
}

/// Strikes at the `step`th checkpoint, and says whether it came to that.
fn fault_at(step: usize, fault: Fault) -> (Checkpoint, Arc<AtomicBool>) {
    let (count, struck) = (AtomicUsize::new(0), Arc::new(AtomicBool::new(false)));
    let flag = Arc::clone(&struck);
    let checkpoint = move || {
        if count.fetch_add(1, SeqCst) != step {
            return Ok(());
        }
        flag.store(true, SeqCst);
        if fault == Fault::Crash {
            resume_unwind(Box::new(()))
        } else {
            Err(io::ErrorKind::StorageFull.into())
        }
    };
    (Box::new(checkpoint), struck)
}

fn snapshot(warehouse: &Arc<Warehouse>) -> Snapshot {
    warehouse.snapshot(Arc::default(), Arc::new(Boundary::open(warehouse))).unwrap()
}

/// Overwrites two partitions, adds a third, and drops another table.
fn commit_everything(warehouse: &Arc<Warehouse>) -> skep::error::Result<()> {
    let mut editor = Editor::new(&snapshot(warehouse));
    let (a, b) = (editor.table("default", "a")?.unwrap(), editor.table("default", "b")?.unwrap());
    for value in ["1", "2", "3"] {
        let (partition, staging) = (
            editor.ensure_partition(&a, &[Some(value.to_owned())])?,
            warehouse.staging(&a.location)?,
        );
        fs::write(staging.location().path().join("file"), "new\n")?;
        editor.clear_partition(&a, &partition)?;
        editor.add_file(
            &partition.location,
            "000000_0".as_ref(),
            &staging.location().join("file"),
            &staging,
            None,
        )?;
    }
    editor.drop_table(&b, Disposal::Purge)?;
    warehouse.commit(&editor.finish()).map(drop)
}

fn read(snapshot: &Snapshot) -> Contents {
    let mut contents = Contents::new();
    for table in snapshot.tables().unwrap() {
        for file in
            snapshot.files(&table, &snapshot.partitions(&table, &[]).unwrap()).unwrap().concat()
        {
            let name = file
                .path
                .strip_prefix(&snapshot.warehouse().root().into())
                .unwrap()
                .display()
                .to_string();
            contents.insert(name, io::read_to_string(file.open().unwrap().reader(0)).unwrap());
        }
    }
    contents
}

/// What another program finds.
fn on_disk(root: &Path) -> Contents {
    let names = files(root).into_iter().filter(|name| !name.starts_with(".skep"));
    names.map(|name| (name.clone(), fs::read_to_string(root.join(name)).unwrap())).collect()
}

#[test]
fn a_failure_at_any_step_of_commit_or_of_recovery_leaves_the_old_data() {
    let sandbox = Sandbox::new();
    sandbox.script(SETUP);
    let (root, reader) = (&sandbox.warehouse, Warehouse::open(&sandbox.warehouse).unwrap());
    let (earliest, old) = (snapshot(&reader), on_disk(root));
    for step in 0.. {
        for fault in [Fault::DiskFull, Fault::Crash] {
            let (checkpoint, struck) = fault_at(step, fault);
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                commit_everything(&Warehouse::open_with(root, None, checkpoint).unwrap())
            }));
            if !struck.load(SeqCst) {
                outcome.unwrap().unwrap();
                assert!(step > 8, "only {step} steps were tried");
                assert_eq!(on_disk(root).into_values().collect::<Vec<_>>(), ["new\n"; 3]);
                assert_eq!(read(&snapshot(&reader)), on_disk(root));
                reader.sweep().unwrap();
                return assert_eq!(read(&earliest), old, "a running query keeps its files");
            }
            if fault == Fault::DiskFull {
                assert_eq!(outcome.unwrap().unwrap_err().code().sqlstate(), "53100");
            }
            // Each attempt at recovery dies a step later than the last, until one gets through.
            for recovery_step in 0.. {
                assert_eq!(
                    read(&snapshot(&reader)),
                    old,
                    "step {step}, recovery step {recovery_step}"
                );
                if catch_unwind(|| {
                    Warehouse::open_with(root, None, fault_at(recovery_step, Fault::Crash).0)
                        .unwrap()
                })
                .is_ok()
                {
                    break;
                }
            }
            assert_eq!(on_disk(root), old, "step {step}");
        }
    }
}

#[test]
fn an_undo_keeps_both_an_old_file_and_another_programs_that_has_taken_its_name() {
    let sandbox = Sandbox::new();
    sandbox.script(SETUP);
    let (root, name) = (&sandbox.warehouse, sandbox.warehouse.join("b/000000_0"));
    let vacated = name.clone();
    let crash = move || if vacated.exists() { Ok(()) } else { resume_unwind(Box::new(())) };
    let warehouse = Warehouse::open_with(root, None, Box::new(crash)).unwrap();
    assert!(catch_unwind(AssertUnwindSafe(|| commit_everything(&warehouse))).is_err());
    fs::write(name, "appended\n").unwrap();
    assert_eq!(sandbox.script("SELECT s FROM b ORDER BY s"), "appended\nold\n");
}

#[test]
fn a_rename_fails_rather_than_leave_another_programs_file_behind() {
    let server = Server::start();
    let client = server.connect();
    client.run(SETUP);
    client.run("BEGIN; ALTER TABLE a RENAME TO c");
    fs::write(server.warehouse.join("a/p=1/late"), "late\n").unwrap();
    assert_eq!(client.sqlstate("COMMIT"), "40001");
    client.run("ALTER TABLE a RENAME TO c");
    assert_eq!(client.run("SELECT s FROM c ORDER BY s"), ["late", "old", "old"]);
}

#[test]
fn a_directory_that_cannot_be_written_fails_one_statement() {
    let sandbox = Sandbox::new();
    sandbox.script(SETUP);
    fs::write(sandbox.warehouse.join("a/p=3"), "a file, where a directory is needed").unwrap();
    assert!(
        sandbox
            .failing_script("INSERT OVERWRITE TABLE a VALUES ('new', 1), ('new', 3)")
            .contains("p=3")
    );
    assert_eq!(sandbox.script("INSERT INTO b VALUES ('more'); SELECT DISTINCT s FROM a"), "old\n");
}

#[cfg(target_os = "linux")]
#[test]
fn a_write_that_the_system_refuses_fails_its_statement_and_leaves_the_old_data() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    let server = Server::start();
    let client = server.connect();
    client.run(SETUP);
    let limit = |current| {
        prlimit(
            Some(Pid::from_child(&server.process)),
            Resource::Fsize,
            Rlimit { current, maximum: None },
        )
        .unwrap()
    };
    limit(Some(1 << 20));
    assert_eq!(client.sqlstate("INSERT OVERWRITE TABLE b SELECT space(2000000)"), "53100");
    // Now the data fits, and the catalog's log cannot grow.
    limit(Some(100));
    assert_eq!(client.sqlstate("INSERT OVERWRITE TABLE b SELECT 'new'"), "58030");
    limit(None);
    assert_eq!(
        client.run("INSERT INTO b VALUES ('more'); SELECT s FROM b ORDER BY s"),
        ["more", "old"]
    );
    eventually("nothing is left in staging", || {
        files(server.warehouse.join(".skep/work")).is_empty()
    });
}

/// Each transaction raises a number in four partitions and another table. `KILLS=1000` runs longer.
#[test]
fn sigkill_at_random_moments_loses_no_acknowledged_write_and_shows_no_mixture() {
    const STATE: &str = "SELECT min(n), max(n), count(*) FROM (SELECT n FROM a UNION ALL SELECT n FROM b) everything";
    const RAISE: &str = "BEGIN; INSERT OVERWRITE TABLE a SELECT n + 1, p FROM a; INSERT OVERWRITE TABLE b SELECT n + 1 FROM b; COMMIT";
    let level = |client: &Client| match client.run(STATE)[0].split(' ').collect::<Vec<_>>()[..] {
        [least, most, "5"] if least == most => least.parse::<u32>().unwrap(),
        ref mixed => panic!("a read saw {mixed:?}"),
    };
    let mut survivor = Server::start();
    survivor.script("CREATE TABLE a PARTITIONED BY (p) AS SELECT 0 AS n, p FROM (SELECT explode(array(1, 2, 3, 4)) AS p) v; CREATE TABLE b AS SELECT 0 AS n");
    let (mut random, is_done) = (StdRng::seed_from_u64(3), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            let (reader, mut seen) = (survivor.connect(), 0);
            while !is_done.load(SeqCst) {
                let now = level(&reader);
                assert!(now >= std::mem::replace(&mut seen, now), "a read went back in time");
            }
        });
        let killing = scope.spawn(|| {
            for _ in 0..env::var("KILLS").map_or(30, |count| count.parse().unwrap()) {
                let victim = Server::start_in(Arc::clone(&survivor.sandbox), |_| {});
                let (writer, started) = (victim.connect(), Instant::now());
                // The kill falls within the next two transactions, however slow the machine is.
                writer.run(RAISE);
                let pause = started.elapsed().mul_f64(random.random_range(0.0..2.0));
                let mut acknowledged = level(&writer);
                thread::scope(|scope| {
                    scope.spawn(|| {
                        (thread::sleep(pause), victim.signal(rustix::process::Signal::KILL))
                    });
                    while writer.send(RAISE).is_ok() {
                        acknowledged += 1;
                    }
                });
                drop(victim);
                assert!([acknowledged, acknowledged + 1].contains(&level(&survivor.connect())));
            }
        });
        let killed = killing.join();
        is_done.store(true, SeqCst);
        killed.unwrap();
    });
    assert!(level(&survivor.connect()) > 0);
    assert!(survivor.stop().success());
    survivor.script("SELECT 1");
    assert_eq!(on_disk(&survivor.warehouse).len(), 5);
    for leftovers in ["work", "leases", "retired", "purged"] {
        assert_eq!(files(survivor.warehouse.join(".skep").join(leftovers)), [""; 0], "{leftovers}");
    }
}

#[test]
fn a_reader_never_notices_tables_being_replaced_and_renamed() {
    let server = Server::start();
    let make = |name: &str, n: usize| {
        format!(
            "CREATE TABLE {name} PARTITIONED BY (p) AS SELECT * FROM (VALUES ({n}, 1), ({n}, 2)) v (n, p)"
        )
    };
    server.script(&make("live", 0));
    let swaps = (1..60).map(|n| {
        format!(
            "{}; BEGIN; DROP TABLE live PURGE; ALTER TABLE next RENAME TO live; COMMIT;",
            make("next", n)
        )
    });
    let (mut writer, reader) = (
        server.skep().args(["-S", "-e", &swaps.collect::<String>()]).spawn().unwrap(),
        server.connect(),
    );
    while writer.try_wait().unwrap().is_none() {
        assert_eq!(reader.run("SELECT count(*), count(DISTINCT n) FROM live"), ["2 1"]);
    }
    assert!(writer.wait().unwrap().success());
    assert_eq!(reader.run("SELECT max(n) FROM live"), ["59"]);
}

#[test]
fn scripts_and_a_server_write_one_warehouse_at_once() {
    let sandbox = Arc::new(Sandbox::new());
    let appends = |writer: usize| {
        (0..20).map(|round| format!("INSERT INTO t{writer} VALUES (1); INSERT INTO t PARTITION (p = {round}) VALUES (1);")).collect::<String>()
    };
    // They race to make the warehouse itself, too.
    let start = |sql: String| {
        sandbox
            .skep()
            .args(["-e", &sql])
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let finish = |scripts: Vec<std::process::Child>| {
        scripts.into_iter().for_each(|script| drop(stdout(&script.wait_with_output().unwrap())))
    };
    let create = |writer| {
        format!(
            "CREATE TABLE IF NOT EXISTS t (n INT) PARTITIONED BY (p INT); CREATE TABLE t{writer} (n INT)"
        )
    };
    finish((0..4).map(create).map(start).collect());

    let server = Server::start_in(Arc::clone(&sandbox), |_| {});
    let (client, scripts) = (server.connect(), (1..4).map(appends).map(start).collect());
    client.run(&appends(0));
    finish(scripts);
    assert_eq!(client.run("SELECT count(*), count(DISTINCT p) FROM t"), ["80 20"]);
    eventually("the server has tidied up", || {
        files(sandbox.warehouse.join(".skep/retired")).is_empty()
    });
}
