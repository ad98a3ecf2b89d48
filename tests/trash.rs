//! What becomes of dropped and overwritten data, and of a warehouse that is copied.

use std::process::Command;
use std::time::Duration;

use skep::warehouse::{TrashPolicy, Warehouse};

use crate::support::{Sandbox, Server, files, write};

/// The files in the trash, without the directory of their commit.
fn trash(sandbox: &Sandbox) -> Vec<String> {
    files(sandbox.warehouse.join(".skep/trash"))
        .iter()
        .map(|path| path.split_once('/').unwrap().1.to_owned())
        .collect()
}

#[test]
fn replaced_data_can_be_loaded_back_unless_purged() {
    let sandbox = Sandbox::new();
    sandbox
        .script("CREATE TABLE t AS SELECT 'first' AS s; INSERT OVERWRITE TABLE t SELECT 'second'");
    sandbox.script("CREATE TABLE u AS SELECT 1 AS n; DROP TABLE u PURGE");
    sandbox.script(
        "CREATE TABLE v TBLPROPERTIES ('auto.purge' = 'true') AS SELECT 1 AS n; TRUNCATE TABLE v",
    );
    assert_eq!(trash(&sandbox), ["t/000000_0"]);
    assert_eq!(
        files(sandbox.warehouse.join(".skep")).len(),
        3,
        "only the catalog, its lock and the trash stay"
    );
    let restore = "LOAD DATA LOCAL INPATH '../warehouse/.skep/trash/*/t' OVERWRITE INTO TABLE t; SELECT * FROM t";
    assert_eq!(sandbox.script(restore), "first\n");
}

#[test]
fn the_trash_keeps_to_its_cap_and_its_retention() {
    let sandbox = Sandbox::new();
    let set = |retention, max_bytes| {
        Warehouse::open(&sandbox.warehouse)
            .unwrap()
            .set_trash_policy(TrashPolicy { retention, max_bytes })
            .unwrap()
    };
    let drop_table = |name: &str, bytes: usize| {
        sandbox.script(&format!(
            "CREATE TABLE {name} AS SELECT space({}) AS s; DROP TABLE {name}",
            bytes - 1
        ))
    };
    set(Duration::from_secs(3600), 250);
    for name in ["a", "b", "c"] {
        drop_table(name, 100);
    }
    assert_eq!(trash(&sandbox), ["b/000000_0", "c/000000_0"]);
    drop_table("large", 1000);
    assert_eq!(trash(&sandbox), ["large/000000_0"]);
    set(Duration::ZERO, 250);
    sandbox.script("SELECT 1");
    assert_eq!(trash(&sandbox), [""; 0]);
}

#[test]
fn a_drop_leaves_the_files_that_another_table_covers() {
    let server = Server::start();
    let client = server.connect();
    client.run("CREATE TABLE t (n INT) PARTITIONED BY (p INT); INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)");
    client.run("CREATE EXTERNAL TABLE part (n INT) LOCATION '../warehouse/t/p=1'; ALTER TABLE t ADD PARTITION (p = 4) LOCATION 'p=3'");
    client.run("CREATE EXTERNAL TABLE around (n INT) LOCATION '../warehouse/t'");
    assert_eq!(client.sqlstate("INSERT OVERWRITE TABLE around SELECT 0"), "55000");
    client.run("DROP TABLE around; ALTER TABLE t DROP PARTITION (p = 3)");
    assert_eq!(client.run("SELECT n FROM t WHERE p = 4"), ["3"]);
    client.run("DROP TABLE t PURGE");
    assert!(client.notices()[1].contains("because default.part reads them"));
    assert_eq!(files(server.warehouse.join("t")), ["p=1/000000_0"]);
}

#[test]
fn a_new_table_does_not_take_the_directory_that_a_renamed_one_kept() {
    let sandbox = Sandbox::new();
    sandbox.script(
        "CREATE TABLE t AS SELECT 1 AS n; CREATE EXTERNAL TABLE reader (n INT) LOCATION '../warehouse/t';
         ALTER TABLE t RENAME TO old",
    );
    let error = sandbox.failing_script("CREATE TABLE t (n INT); INSERT OVERWRITE TABLE t SELECT 2");
    assert!(error.contains("holds the data of table default.old"), "{error}");
    assert_eq!(sandbox.script("SELECT n FROM old"), "1\n");
}

#[test]
fn a_copy_of_the_directory_is_a_warehouse_of_its_own() {
    let (original, copy) = (Sandbox::new(), Sandbox::new());
    original.script(
        "CREATE DATABASE d; CREATE TABLE d.t PARTITIONED BY (p) AS SELECT 1 AS n, 'a' AS p",
    );
    assert!(
        Command::new("cp")
            .arg("-R")
            .args([&original.warehouse, &copy.warehouse])
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(
        copy.script("INSERT OVERWRITE TABLE d.t SELECT n + 1, p FROM d.t; SELECT n FROM d.t"),
        "2\n"
    );
    assert_eq!(original.script("SELECT n FROM d.t"), "1\n");
}

#[test]
fn a_newer_or_damaged_catalog_is_refused() {
    let sandbox = Sandbox::new();
    let catalog = sandbox.warehouse.join(".skep/catalog.db");
    sandbox.script("SELECT 1");
    rusqlite::Connection::open(&catalog).unwrap().pragma_update(None, "user_version", 99).unwrap();
    assert!(sandbox.failing_script("SELECT 1").contains("format version 99"));
    write(&catalog, "not a database at all, but long enough to have a header");
    assert!(sandbox.failing_script("SELECT 1").contains("XX001: cannot use the catalog"));
}

/// `/dev/shm` is a file system apart from the temporary directory's on most Linux machines.
#[cfg(target_os = "linux")]
#[test]
fn a_table_on_another_file_system_is_staged_and_trashed_there() {
    let Ok(elsewhere) = tempfile::tempdir_in("/dev/shm") else { return };
    let (sandbox, place) = (Sandbox::new(), elsewhere.path().display());
    let script = format!(
        "CREATE TABLE t (n INT) PARTITIONED BY (p INT); ALTER TABLE t ADD PARTITION (p = 1) LOCATION '{place}';
         INSERT INTO t SELECT 1, 1; INSERT OVERWRITE TABLE t SELECT n + 1, p FROM t; SELECT n FROM t"
    );
    assert_eq!(sandbox.script(&script), "2\n");
    assert_eq!(std::fs::read_to_string(elsewhere.path().join("000000_0")).unwrap(), "2\n");
}
