//! Workers that share a remote store with their server.

use std::sync::Arc;

use super::Site;
use super::services::Service;
use crate::support::{Server, Worker, numbers};

#[test]
#[ignore = "needs an S3 server"]
fn on_s3() {
    let s3 = Service::start("s3", &[]);
    workers_read_and_write(&Site::new(Some(s3.port)), "s3a://skep/site");
}

#[test]
#[ignore = "needs HIVE_ORACLE"]
fn on_hdfs() {
    let hdfs = Service::start("hdfs", &[]);
    workers_read_and_write(&Site::new(None), &format!("hdfs://127.0.0.1:{}/site", hdfs.port));
}

fn workers_read_and_write(site: &Site, root: &str) {
    site.script(&format!(
        "CREATE DATABASE shared LOCATION '{root}/shared';
         CREATE TABLE shared.clicks AS SELECT n % 1000 AS k, n FROM ({}) t",
        numbers(20_000)
    ));
    let workers = [(); 2].map(|()| Worker::start_at("127.0.0.1:0", |command| site.equip(command)));
    let server = Server::start_in(Arc::clone(&site.sandbox), |command| {
        site.equip(command);
        Worker::employ(&workers, command);
    });
    let client = server.connect();
    client.run(
        "USE shared; SET skep.distribute=always; SET skep.split.bytes=20000;
         CREATE TABLE firsts (k INT, n INT) PARTITIONED BY (p INT) CLUSTERED BY (k) INTO 3 BUCKETS STORED AS ORC",
    );
    let insert = "INSERT OVERWRITE TABLE firsts PARTITION (p) SELECT k, group_first(n), k % 2
        FROM (SELECT * FROM clicks DISTRIBUTE BY k SORT BY n DESC) t GROUP BY k";
    assert!(client.run(&format!("EXPLAIN {insert}")).concat().contains("on 2 workers"));
    client.run(insert);
    let totals = "SELECT count(*), min(n), count(DISTINCT INPUT__FILE__NAME) FROM shared.firsts";
    assert_eq!(client.run(totals), ["1000 19000 6"]);
    assert_eq!(site.script(totals), "1000\t19000\t6\n");
}
