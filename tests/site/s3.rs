//! The embedded catalog, with tables on an S3 server.

use super::services::{KEY, Relay, SECRET, Service};
use super::{Site, store};
use crate::support::{eventually, write};

const ROOT: &str = "s3a://skep/site";
/// A copy and a deletion.
const MOVES: &[&str] = &["x-amz-copy-source:", "?delete"];

#[test]
#[ignore = "needs an S3 server"]
fn tables_live_on_s3() {
    let service = Service::start("s3", &[]);
    let relay = Relay::to(&service);
    let site = Site::new(Some(relay.port));
    store::statements_do_what_they_do_on_disk(&site, ROOT);
    store::a_running_query_keeps_its_files(&site, ROOT);
    store::two_passes_read_the_input_twice_in_few_requests(&site, ROOT);
    store::read_ahead_keeps_to_an_eighth_of_the_memory_limit(&site, ROOT);
    store::a_commit_cut_short_at_any_request_is_undone(&site, ROOT, &relay, MOVES);
    store::readers_see_nothing_of_a_commit_under_way(
        &site,
        ROOT,
        &relay,
        &["x-amz-copy-source:"],
        6,
    );
    store::an_undo_keeps_what_another_program_added(&site, ROOT, &relay, &["x-amz-copy-source:"]);
    store::passing_errors_are_retried(&site, &relay, &["range:"]);
    connections_reach_allowed_and_registered_prefixes(&site);
    credentials_come_from_files_and_stay_secret(&site, relay.port);
    the_trash_gives_data_back_and_staging_is_swept(&site);
    store::a_stopped_service_loses_nothing(&site, ROOT, &service, &relay, MOVES, "S3");
}

fn connections_reach_allowed_and_registered_prefixes(site: &Site) {
    let server = site.serve(&["--allow-url", "s3://skep/open"]);
    let client = server.connect();
    client.run("CREATE TABLE allowed LOCATION 's3a://skep/open/t' AS SELECT 1 AS n");
    let over = |url: &str| {
        format!(
            "CREATE TEMPORARY EXTERNAL TABLE peek (s string) LOCATION '{url}'; SELECT * FROM peek"
        )
    };
    assert_eq!(client.sqlstate(&over("s3://skep/site/steps")), "42501");
    assert_eq!(client.run(&over("s3://skep/site/steps/a/p=1")), ["new"]);
    // Nothing is decoded, so this is a directory named %2e%2e inside the prefix.
    assert!(server.connect().run(&over("s3://skep/open/%2e%2e/site/steps/a")).is_empty());
}

fn credentials_come_from_files_and_stay_secret(site: &Site, port: u16) {
    let query = "SELECT count(*) FROM steps.a";
    let wrong = site.with("AWS_SECRET_ACCESS_KEY", "wrong-one").with("AWS_SESSION_TOKEN", "t0ken");
    let error = wrong.fails(query, &["42501", "S3: "]);
    assert!([KEY, "wrong-one", "t0ken"].iter().all(|secret| !error.contains(secret)), "{error}");

    let property = |name: &str, value: &str| {
        format!("<property><name>fs.s3a.{name}</name><value>{value}</value></property>")
    };
    let (hadoop, profile) =
        (site.sandbox.root.join("hadoop"), site.sandbox.root.join("credentials"));
    let keys = property("access.key", KEY) + &property("bucket.skep.secret.key", SECRET);
    write(hadoop.join("core-site.xml"), format!("<configuration>{keys}</configuration>"));
    write(
        &profile,
        format!(
            "[other]\naws_access_key_id = no\n[default]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"
        ),
    );
    for (variable, path) in [("HADOOP_CONF_DIR", hadoop), ("AWS_SHARED_CREDENTIALS_FILE", profile)]
    {
        let mut command = site.command(query);
        command
            .env_remove("AWS_ACCESS_KEY_ID")
            .env_remove("AWS_SECRET_ACCESS_KEY")
            .env_remove("AWS_PROFILE");
        // If the file were not read, the search for a role would end at the test's own server.
        command
            .env("AWS_METADATA_ENDPOINT", format!("http://127.0.0.1:{port}"))
            .env(variable, path);
        assert_eq!(crate::support::stdout(&command.output().unwrap()), "3\n", "{variable}");
    }
}

fn the_trash_gives_data_back_and_staging_is_swept(site: &Site) {
    site.script(&format!("CREATE TABLE kept LOCATION '{ROOT}/kept' AS SELECT 'first' AS s; INSERT OVERWRITE TABLE kept SELECT 'second'"));
    let ledger =
        rusqlite::Connection::open(site.sandbox.warehouse.join(".skep/catalog.db")).unwrap();
    let format: i64 = ledger.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap();
    assert_eq!(format, 2, "a skep that knows no URLs must refuse this catalog");
    let restore = format!(
        "LOAD DATA INPATH '{ROOT}/kept/.skep-trash-*' INTO TABLE kept; SELECT * FROM kept ORDER BY s"
    );
    assert_eq!(site.script(&restore), "first\nsecond\n");
    eventually("no staging is left", || {
        site.script("SELECT 1");
        crate::support::files(site.sandbox.warehouse.join(".skep/remote")).is_empty()
    });
}
