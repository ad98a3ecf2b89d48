//! A real Hive, its metastore and HDFS.

use std::env;
use std::process::Command;
use std::sync::Arc;

use itertools::Itertools;

use super::services::{Relay, Service};
use super::{Site, neighbours, store};
use crate::support::{PASSWORD, Server, files, numbers, stdout, write};
use crate::users::add_user;

const RENAMES: &[&str] = &["rename2"];
const EDITS: &[&str] = &["alter_table", "drop_table", "add_partitions", "alter_partitions"];

/// The job as it was first written for Hive.
const FUNNEL: &str = "SELECT cookie, group_first(page) page, group_first(log_time) log_time FROM
    (SELECT * FROM clicks WHERE pt = '21' DISTRIBUTE BY cookie SORT BY log_time ASC) t GROUP BY cookie";

struct Hadoop {
    site: Site,
    /// Where Hive keeps its tables.
    root: String,
    hdfs: Arc<Service>,
    metastore: Arc<Service>,
    /// Between skep and the metastore.
    relay: Relay,
}

impl Hadoop {
    fn start() -> Self {
        let hdfs = Service::start("hdfs", &[]);
        let root = format!("hdfs://127.0.0.1:{}/user/hive/warehouse", hdfs.port);
        let metastore = Service::start(
            "metastore",
            &["--hiveconf", &format!("hive.metastore.warehouse.dir={root}")],
        );
        let relay = Relay::to(&metastore);
        let mut site = Site::new(None);
        site.flags = vec!["--metastore".to_owned(), format!("thrift://127.0.0.1:{}", relay.port)];
        Self { site, root, hdfs, metastore, relay }
    }

    #[track_caller]
    fn hive(&self, script: &str) -> String {
        let mut command = Command::new(env::var_os("HIVE_ORACLE").unwrap());
        command.args([
            "--hiveconf",
            &format!("hive.metastore.uris=thrift://127.0.0.1:{}", self.metastore.port),
        ]);
        command.args([
            "--hiveconf",
            "hive.compute.query.using.stats=true",
            "--hiveconf",
            "hive.stats.autogather=true",
        ]);
        stdout(&command.args(["-e", &script.replace("; ", ";\n")]).output().unwrap())
    }
}

#[test]
#[ignore = "needs HIVE_ORACLE"]
fn skep_joins_a_hadoop_site() {
    let hadoop = Hadoop::start();
    let Hadoop { site, root, hdfs, metastore, relay: metastore_relay } = &hadoop;
    let hdfs_relay = Relay::to(hdfs);

    hive_and_skep_share_tables(&hadoop, metastore_relay);
    what_hive_wrote_keeps_its_meaning(&hadoop);
    a_moved_partition_keeps_its_record(&hadoop);
    a_stored_path_with_no_scheme_is_on_hdfs(&hadoop);
    store::statements_do_what_they_do_on_disk(site, root);
    store::a_running_query_keeps_its_files(site, root);
    store::a_commit_cut_short_at_any_request_is_undone(site, root, metastore_relay, EDITS);
    store::readers_see_nothing_of_a_commit_under_way(site, root, metastore_relay, EDITS, 3);
    store::passing_errors_are_retried(site, metastore_relay, &["get_table_req"]);
    store::a_stopped_service_loses_nothing(
        site,
        root,
        metastore,
        metastore_relay,
        EDITS,
        "metastore",
    );
    metastore.stop();

    let (embedded, root) =
        (Site::new(None), format!("hdfs://127.0.0.1:{}/embedded", hdfs_relay.port));
    store::staging_and_bins_stay_inside_their_location(&embedded, &root, &hdfs_relay);
    store::two_passes_read_the_input_twice_in_few_requests(&embedded, &root);
    store::a_commit_cut_short_at_any_request_is_undone(&embedded, &root, &hdfs_relay, RENAMES);
    store::readers_see_nothing_of_a_commit_under_way(&embedded, &root, &hdfs_relay, RENAMES, 6);
    store::an_undo_keeps_what_another_program_added(&embedded, &root, &hdfs_relay, RENAMES);
    store::passing_errors_are_retried(&embedded, &hdfs_relay, &["getListing"]);
    hadoop_conf_dir_names_the_name_nodes(&embedded, hdfs.port);
    store::a_stopped_service_loses_nothing(&embedded, &root, hdfs, &hdfs_relay, RENAMES, "HDFS");
}

#[test]
#[ignore = "needs HIVE_ORACLE"]
fn tables_keep_out_of_each_others_way() {
    let hadoop = Hadoop::start();
    let Hadoop { site, root, hdfs, .. } = &hadoop;
    // A second name for the name node.
    let [direct, alias] =
        [hdfs.port, Relay::to(hdfs).port].map(|port| format!("hdfs://127.0.0.1:{port}"));
    neighbours::an_outlying_partition_keeps_its_files(
        site,
        &format!("{root}/outlying"),
        &format!("{root}/outlying"),
    );
    for (site, top) in [(site, "shared"), (&Site::new(None), "embedded")] {
        let [root, alias] = [&direct, &alias].map(|store| format!("{store}/{top}"));
        neighbours::an_outlying_partition_keeps_its_files(site, &root, &alias);
        neighbours::a_limited_user_reads_no_other_database(site, &root, &alias);
        neighbours::partitions_under_another_name_stay_with_their_table(site, &root, &alias);
    }
    tables_that_skep_cannot_read_keep_their_files(&hadoop);
    a_link_hides_no_table(&hadoop);
    the_metastore_moves_no_files_of_a_renamed_table(&hadoop);
    only_a_removal_reads_other_tables_partitions(&hadoop);
    a_database_with_a_function_keeps_its_tables(&hadoop);
}

fn tables_that_skep_cannot_read_keep_their_files(hadoop: &Hadoop) {
    let Hadoop { site, root, .. } = hadoop;
    site.script("CREATE TABLE a AS SELECT 'a' AS s; CREATE TABLE b AS SELECT 'b' AS s");
    hadoop.hive(&format!(
        "CREATE EXTERNAL TABLE hudi (s string) PARTITIONED BY (p int) TBLPROPERTIES ('table_type' = 'hudi'); \
         ALTER TABLE hudi ADD PARTITION (p = 1) LOCATION '{root}/a'; \
         CREATE EXTERNAL TABLE spark (s string) LOCATION '{root}/spark-__PLACEHOLDER__'; \
         ALTER TABLE spark SET SERDEPROPERTIES ('path' = '{root}/b')"
    ));
    assert_eq!(
        site.script(&format!("DROP TABLE a; DROP TABLE b; dfs -cat {root}/[ab]/0*")),
        "a\nb\n"
    );
}

fn the_metastore_moves_no_files_of_a_renamed_table(Hadoop { site, root, relay, .. }: &Hadoop) {
    site.script(&format!(
        "CREATE TABLE first AS SELECT 'kept' AS s; CREATE EXTERNAL TABLE reader (s string) LOCATION '{root}/first'"
    ));
    let assert_is_called = |name: &str| {
        let state = site.elsewhere().script(&format!(
            "SELECT * FROM reader; SELECT * FROM {name}; SHOW CREATE TABLE {name}"
        ));
        assert!(state.starts_with("kept\nkept\nCREATE TABLE"), "{state}");
    };
    // On the way back, it is the undo that renames a table which lies where Hive would put it.
    for (old, new) in [("first", "second"), ("second", "first")] {
        let rename = format!("ALTER TABLE {old} RENAME TO {new}");
        for step in 0..2 {
            relay.cut_at(&["alter_table"], step);
            site.fails(&rename, &["58030"]);
            relay.mend();
            site.script("SELECT 1");
            assert_is_called(old);
        }
        site.script(&rename);
        assert_is_called(new);
    }
    site.script("DROP TABLE reader");
}

/// A metastore may spell a local directory through a symbolic link.
fn a_link_hides_no_table(hadoop: &Hadoop) {
    let site = &hadoop.site;
    let [real, link] = ["real", "link"].map(|name| site.sandbox.local.join(name));
    write(real.join("t/rows"), "kept\n");
    std::os::unix::fs::symlink(&real, &link).unwrap();
    hadoop.hive(&format!(
        "CREATE EXTERNAL TABLE linked (s string) LOCATION 'file:{}/t'",
        link.display()
    ));
    let over = format!("CREATE TABLE web.over (s string) LOCATION 'file:{}/t'", real.display());
    let server = site.elsewhere().serve(&["--allow-local-files", real.to_str().unwrap()]);
    let ann = add_user(&server, &["--role", "read-write", "--database", "web"]);
    assert_eq!(ann.sqlstate(&over), "42501");
    assert_eq!(
        site.script(&format!("{over}; DROP TABLE web.over; SELECT * FROM linked")),
        "kept\n"
    );
}

fn only_a_removal_reads_other_tables_partitions(Hadoop { site, relay, .. }: &Hadoop) {
    site.script(
        "CREATE TABLE other (n int) PARTITIONED BY (p string); ALTER TABLE other ADD PARTITION (p = 'mark')",
    );
    let fetches = |sql: &str| relay.count("p=mark", || drop(site.script(sql)));
    let harmless = "CREATE TABLE t (n int); ALTER TABLE t RENAME TO u; DROP TABLE u;
        CREATE TEMPORARY TABLE t AS SELECT 1 AS n; DROP TABLE t;
        CREATE TABLE t AS SELECT 1 AS n; INSERT OVERWRITE TABLE t SELECT 2; TRUNCATE TABLE t; DROP TABLE t;
        CREATE EXTERNAL TABLE e (n int); INSERT INTO e VALUES (1); DROP TABLE e;
        INSERT OVERWRITE DIRECTORY '/new' SELECT 1;
        CREATE DATABASE d; CREATE TABLE d.a AS SELECT 1 AS n; CREATE TABLE d.b AS SELECT 1 AS n";
    assert_eq!(fetches(harmless), 0);
    assert_eq!(fetches("DROP DATABASE d CASCADE"), 1);
}

fn a_database_with_a_function_keeps_its_tables(hadoop: &Hadoop) {
    hadoop.hive(
        "CREATE DATABASE udfs; CREATE TABLE udfs.t (n int); \
         CREATE FUNCTION udfs.f AS 'org.apache.hadoop.hive.ql.udf.UDFAscii'",
    );
    let refused = || drop(hadoop.site.fails("DROP DATABASE udfs CASCADE", &["function"]));
    assert_eq!(hadoop.relay.count("drop_table", refused), 0);
}

fn hive_and_skep_share_tables(hadoop: &Hadoop, relay: &Relay) {
    let Hadoop { site, root, .. } = hadoop;
    write(
        site.sandbox.local.join("r.avsc"),
        r#"{"type": "record", "name": "r", "fields": [{"name": "n", "type": "int"}]}"#,
    );
    site.script("dfs -put r.avsc /r.avsc");
    let schema = root.replace("user/hive/warehouse", "r.avsc");
    let by_hive = hadoop.hive(&format!(
        "CREATE TABLE clicks (cookie string COMMENT 'who', page string, log_time bigint) COMMENT 'raw' PARTITIONED BY (pt string); \
         INSERT INTO clicks PARTITION (pt = '21') SELECT concat('c', n % 50), concat('p', n), n * 7919 % 1000 FROM ({}) t; \
         INSERT INTO clicks PARTITION (pt = '22') SELECT 'c0', 'other', -1; \
         CREATE TABLE firsts LIKE clicks; INSERT INTO firsts PARTITION (pt = '21') SELECT 'stale', '', 0; \
         CREATE TABLE lists (a array<int>) ROW FORMAT DELIMITED COLLECTION ITEMS TERMINATED BY '|'; \
         INSERT INTO lists SELECT array(1, 2); \
         CREATE VIEW late AS SELECT cookie FROM clicks WHERE log_time < 0; \
         CREATE TABLE by_url STORED AS AVRO TBLPROPERTIES ('avro.schema.url' = '{schema}'); \
         CREATE TABLE hours (n int) PARTITIONED BY (h int); SET hive.typecheck.on.insert = false; \
         ALTER TABLE hours ADD PARTITION (h = '07'); \
         CREATE TABLE acid (n int) CLUSTERED BY (n) INTO 2 BUCKETS STORED AS ORC TBLPROPERTIES ('transactional' = 'true'); \
         CREATE TABLE ice (n int) TBLPROPERTIES ('table_type' = 'ICEBERG'); \
         CREATE TABLE wide (n int); \
         ALTER TABLE wide SET TBLPROPERTIES ('storage_handler' = 'org.apache.hadoop.hive.hbase.HBaseStorageHandler'); \
         {FUNNEL} ORDER BY cookie",
        numbers(1000)
    ));
    assert_eq!(by_hive.lines().count(), 50);

    let server = site.serve(&[]);
    psql(&server, &format!("INSERT OVERWRITE TABLE firsts PARTITION (pt = '21') {FUNNEL}"));
    let client = server.connect();
    assert_eq!(client.run("SELECT * FROM late; SELECT a[1] FROM lists"), ["c0", "2"]);
    let described = psql(&server, r"\d+ clicks") + &psql(&server, r"\dt+");
    assert!(["who", "raw", "acid"].iter().all(|word| described.contains(word)), "{described}");
    for (table, kind) in [("acid", "ACID"), ("ice", "Iceberg"), ("wide", "HBase")] {
        for statement in ["SELECT * FROM", "DROP TABLE", "INSERT INTO"] {
            let error = client.error(&format!(
                "{statement} {table} {}",
                if statement == "INSERT INTO" { "VALUES (1)" } else { "" }
            ));
            assert_eq!(error.code().code(), "0A000");
            assert!(error.message().contains(&format!("default.{table} is an {kind}")), "{error}");
        }
    }
    for (statement, sqlstate) in [
        ("CREATE TABLE k (n int NOT NULL)", "0A000"),
        ("CREATE TABLE k (n int) TBLPROPERTIES ('transactional' = 'true')", "0A000"),
        ("CREATE VIEW k AS SELECT \"cookie\" FROM \"clicks\"", "0A000"),
        ("CREATE FUNCTION group_first AS 'GroupFirst'", "0A000"),
        ("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT * FROM lists", "0A000"),
        (
            "ALTER TABLE lists RENAME TO k; ALTER TABLE hours RENAME TO lists; ALTER TABLE k RENAME TO hours",
            "0A000",
        ),
        ("ALTER DATABASE default SET LOCATION '/user/hive/warehouse/lists'", "0A000"),
        ("CREATE TABLE k (n int) LOCATION '/user'", "42501"),
    ] {
        assert_eq!(server.connect().sqlstate(statement), sqlstate, "{statement}");
    }
    client.run(
        "INSERT INTO lists SELECT array(3); INSERT INTO by_url VALUES (5); ALTER TABLE by_url SET TBLPROPERTIES ('a' = 'b');
         INSERT INTO hours PARTITION (h = 7) VALUES (7);
         CREATE DATABASE made COMMENT 'by skep'; USE made;
         CREATE TABLE m (n int COMMENT 'a number', a array<int>) PARTITIONED BY (p string) CLUSTERED BY (n) INTO 2 BUCKETS
             ROW FORMAT DELIMITED COLLECTION ITEMS TERMINATED BY '|';
         INSERT INTO m PARTITION (p) VALUES (1, array(1, 2), 'x/y'), (2, array(3, 4), NULL);
         CREATE VIEW v (second) AS WITH c AS (SELECT * FROM m) SELECT a[1] AS item FROM c;
         CREATE TABLE o STORED AS ORC AS SELECT n FROM m",
    );
    client.run("ALTER TABLE o RENAME TO renamed; USE default");
    assert_eq!(
        client.run("SELECT * FROM hours WHERE h = 7; SHOW PARTITIONS hours"),
        ["7 7", "h=7"]
    );

    // A transaction does not overrule what Hive does meanwhile.
    let late = server.connect();
    late.run("BEGIN; INSERT INTO hours PARTITION (h = 8) VALUES (8)");
    let read = hadoop.hive(
        "SELECT cookie, page, log_time FROM firsts ORDER BY cookie; SELECT count(*) FROM firsts; SELECT count(*) FROM lists; \
         SELECT n FROM by_url; SELECT second FROM made.v ORDER BY second; SELECT sum(n) FROM made.renamed; \
         SELECT n, p FROM made.m TABLESAMPLE (BUCKET 2 OUT OF 2); SHOW TBLPROPERTIES by_url ('avro.schema.url'); \
         ALTER TABLE hours ADD COLUMNS (m int); INSERT INTO made.renamed SELECT 10",
    );
    assert_eq!(read.trim_end(), format!("{by_hive}50\n2\n5\n2\n4\n3\n1\tx/y\n{schema}"));
    assert_eq!(late.sqlstate("COMMIT"), "40001");
    assert_eq!(client.run("SELECT sum(n) FROM made.renamed"), ["13"]);

    partitions_come_by_filter_and_in_pages(&server, relay);
    // Before 2.3, Hive has only the older calls.
    relay.hide(&["get_table_req", "get_table_objects_by_name_req"]);
    assert_eq!(
        client.run("SELECT count(*) FROM lists, pg_tables WHERE tablename = 'lists'"),
        ["2"]
    );
    relay.hide(&[]);
}

fn what_hive_wrote_keeps_its_meaning(hadoop: &Hadoop) {
    let Hadoop { site, root, .. } = hadoop;
    hadoop.hive(
        "CREATE TABLE spared (n int); INSERT INTO spared SELECT 1; \
         ALTER TABLE spared SET TBLPROPERTIES ('EXTERNAL' = 'true'); \
         CREATE TABLE prices (n int) PARTITIONED BY (d decimal(5, 2), t timestamp); \
         INSERT INTO prices PARTITION (d = 1.5, t = '2024-05-01 10:00:00') SELECT 1; \
         CREATE TABLE counted (n int) PARTITIONED BY (p string); INSERT INTO counted PARTITION (p = 'a') SELECT 1; \
         CREATE TABLE cased (s struct<camelCase: int>); \
         CREATE TABLE twins (n int) PARTITIONED BY (h int); SET hive.typecheck.on.insert = false; \
         INSERT INTO twins PARTITION (h = '07') SELECT 1; INSERT INTO twins PARTITION (h = '7') SELECT 2",
    );
    assert_eq!(site.script(&format!("DROP TABLE spared; dfs -cat {root}/spared/0*")), "1\n");
    let overwrite =
        "INSERT OVERWRITE TABLE prices PARTITION (d = 1.5, t = '2024-05-01 10:00:00') SELECT 2";
    assert_eq!(site.script(&format!("{overwrite}; SELECT n FROM prices")), "2\n");
    for change in [
        "INSERT OVERWRITE TABLE twins PARTITION (h = 7) SELECT 3",
        "ALTER TABLE twins DROP PARTITION (h = 7)",
        "ALTER TABLE twins RENAME TO moved",
    ] {
        site.fails(change, &["55000", "h=07 and h=7"]);
    }
    let beside =
        "BEGIN; INSERT INTO twins PARTITION (h = 8) SELECT 4; SELECT sum(n) FROM twins; COMMIT";
    assert_eq!(site.script(beside), "7\n");

    site.script("ALTER TABLE counted ADD IF NOT EXISTS PARTITION (p = 'a'); ALTER TABLE cased ADD COLUMNS (n int)");
    let described =
        hadoop.hive("DESCRIBE EXTENDED counted PARTITION (p = 'a'); DESCRIBE EXTENDED cased");
    assert!(
        ["numRows=1", "type:struct<camelCase:int>"].iter().all(|sign| described.contains(sign)),
        "{described}"
    );
}

fn a_stored_path_with_no_scheme_is_on_hdfs(hadoop: &Hadoop) {
    let site = &hadoop.site;
    let path = site.sandbox.local.join("bare");
    write(path.join("rows"), "local\n");
    hadoop.hive(&format!(
        "CREATE TABLE bare (s string) PARTITIONED BY (p int); ALTER TABLE bare ADD PARTITION (p = 1); \
         ALTER TABLE bare PARTITION (p = 1) SET LOCATION '{}'",
        path.display()
    ));
    let script = format!(
        "INSERT OVERWRITE DIRECTORY '{}' SELECT 'remote'; SELECT s FROM bare; DROP TABLE bare PURGE",
        path.display()
    );
    assert_eq!(site.script(&script), "remote\n");
    assert_eq!(files(path), ["rows"]);
}

/// An ALTER by Hive gives a partition the parameter `last_modified_by`, and skep reads no case in a type.
fn a_moved_partition_keeps_its_record(hadoop: &Hadoop) {
    hadoop.hive(
        "CREATE TABLE source (s struct<camelCase: int>) PARTITIONED BY (p string); \
         CREATE TABLE target (s struct<camelcase: int>) PARTITIONED BY (p string); \
         ALTER TABLE source ADD PARTITION (p = 'a') PARTITION (p = 'b') PARTITION (p = 'c'); \
         ALTER TABLE source PARTITION (p = 'a') SET SERDEPROPERTIES ('k' = 'v'); \
         ALTER TABLE source PARTITION (p = 'c') SET SERDEPROPERTIES ('k' = 'v')",
    );
    hadoop.site.script(
        "BEGIN;
         ALTER TABLE source PARTITION (p = 'a') RENAME TO PARTITION (p = 'aside');
         ALTER TABLE source PARTITION (p = 'b') RENAME TO PARTITION (p = 'a');
         ALTER TABLE source PARTITION (p = 'aside') RENAME TO PARTITION (p = 'b');
         COMMIT;
         ALTER TABLE source PARTITION (p = 'c') RENAME TO PARTITION (p = 'd');
         ALTER TABLE target EXCHANGE PARTITION (p = 'd') WITH TABLE source",
    );
    let described = hadoop.hive(
        "DESCRIBE EXTENDED source PARTITION (p = 'a'); DESCRIBE EXTENDED source PARTITION (p = 'b'); \
         DESCRIBE EXTENDED target PARTITION (p = 'd')",
    );
    let records = described.lines().filter(|line| line.contains("Partition(values:"));
    let kept = records.map(|record| {
        ["last_modified_by", "struct<camelCase:int>"].map(|sign| record.contains(sign))
    });
    assert_eq!(kept.collect_vec(), [[false, true], [true, true], [true, true]], "{described}");
}

fn partitions_come_by_filter_and_in_pages(server: &Server, relay: &Relay) {
    let client = server.connect();
    let all = (0..310).map(|day| format!("PARTITION (day = 'd{day:03}')")).join(" ");
    client.run(&format!(
        "CREATE TABLE days (n int) PARTITIONED BY (day string); ALTER TABLE days ADD {all}"
    ));
    let count = |sign, condition| {
        relay.count(sign, || {
            assert_eq!(client.run(&format!("SELECT count(*) FROM days WHERE {condition}")), ["0"])
        })
    };
    assert_eq!(count("get_partitions_by_names", "n = 1"), 2);
    assert_eq!(count("get_partition_names_ps", "day = 'd007'"), 1);
    assert_eq!(count("day=d299", "day > 'd300'"), 0);
    assert_eq!(count("day=d301", "day > 'd300'"), 1);
    client.run("DROP TABLE days");
}

/// The first name node of the service is down.
fn hadoop_conf_dir_names_the_name_nodes(site: &Site, port: u16) {
    let down = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let property = |name: &str, value: String| {
        format!("<property><name>{name}</name><value>{value}</value></property>")
    };
    let name_nodes = [
        property("dfs.ha.namenodes.site", "one,two".to_owned()),
        property("dfs.namenode.rpc-address.site.one", down.local_addr().unwrap().to_string()),
        property("dfs.namenode.rpc-address.site.two", format!("127.0.0.1:{port}")),
    ];
    std::thread::spawn(move || down.incoming().for_each(drop));
    let directory = site.sandbox.root.join("hadoop");
    for (file, settings) in [
        ("core", property("fs.defaultFS", "hdfs://site".to_owned())),
        ("hdfs", name_nodes.concat()),
    ] {
        write(
            directory.join(format!("{file}-site.xml")),
            format!("<configuration>{settings}</configuration>"),
        );
    }
    let query = "CREATE TEMPORARY EXTERNAL TABLE t (s string) LOCATION 'hdfs:///embedded/steps/c'; SELECT * FROM t";
    assert_eq!(site.with("HADOOP_CONF_DIR", directory.to_str().unwrap()).script(query), "b\n");
}

#[track_caller]
fn psql(server: &Server, command: &str) -> String {
    let url = format!("postgresql://skep@127.0.0.1:{}/default", server.port);
    stdout(
        &Command::new("psql")
            .env("PGPASSWORD", PASSWORD)
            .args(["-X", &url, "-c", command])
            .output()
            .unwrap(),
    )
}
