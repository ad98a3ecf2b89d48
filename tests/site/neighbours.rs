//! Tables whose directories meet. `alias` is `root` again, perhaps under another name for its store.

use super::Site;
use crate::users::add_user;

pub fn an_outlying_partition_keeps_its_files(site: &Site, root: &str, alias: &str) {
    let (filled, parted) = (
        "CREATE TABLE t AS SELECT 'kept' AS s",
        "CREATE TABLE t PARTITIONED BY (p) AS SELECT 'kept' AS s, 1 AS p",
    );
    let nested = format!(
        "CREATE TABLE t (s string); INSERT OVERWRITE DIRECTORY '{root}/owner/t/inner' SELECT 'kept'"
    );
    let output = format!("INSERT OVERWRITE DIRECTORY '{root}/owner/t' SELECT 'kept'");
    for (making, directory, statement, is_refused) in [
        (filled, "t", "DROP TABLE t PURGE", false),
        (filled, "", "DROP TABLE t", false),
        (filled, "t", "USE default; DROP DATABASE owner CASCADE", false),
        (filled, "t", "ALTER TABLE t RENAME TO u", false),
        (parted, "t/p=1", "ALTER TABLE t DROP PARTITION (p = 1)", false),
        (&nested, "t/inner", "TRUNCATE TABLE t", true),
        (&nested, "t/inner", "INSERT OVERWRITE TABLE t SELECT 'new'", true),
        (&output, "t", &output.replace("kept", "new"), true),
    ] {
        site.script(&format!(
            "CREATE DATABASE owner LOCATION '{root}/owner'; USE owner; {making};
             CREATE TABLE default.reader (s string) PARTITIONED BY (p int) LOCATION '{root}/reader';
             ALTER TABLE default.reader ADD PARTITION (p = 1) LOCATION '{alias}/owner/{directory}'"
        ));
        let statement = format!("USE owner; {statement}");
        if is_refused {
            site.fails(&statement, &["55000", "default.reader"]);
        } else {
            site.script(&statement);
        }
        let rest =
            "SELECT s FROM reader; DROP TABLE reader PURGE; DROP DATABASE IF EXISTS owner CASCADE";
        assert_eq!(site.script(rest), "kept\n", "{statement}");
    }
}

pub fn a_limited_user_reads_no_other_database(site: &Site, root: &str, alias: &str) {
    site.script(&format!(
        "CREATE DATABASE hr LOCATION '{root}/hr'; CREATE DATABASE web LOCATION '{root}/hr/web';
         CREATE TABLE hr.pay LOCATION '{root}/pay' AS SELECT 'secret' AS s;
         CREATE TABLE hr.days (s string) PARTITIONED BY (p int);
         ALTER TABLE hr.days ADD PARTITION (p = 1) LOCATION '{root}/day';
         ALTER TABLE hr.days ADD PARTITION (p = 2) LOCATION '{root}/hr/web/inside';
         INSERT INTO hr.days VALUES ('secret', 1), ('secret', 2);
         CREATE TABLE web.hits AS SELECT 'open' AS s"
    ));
    let peek = |url: &str| {
        format!(
            "CREATE TEMPORARY EXTERNAL TABLE peek (s string) LOCATION '{url}'; SELECT * FROM peek; DROP TABLE peek"
        )
    };
    let stores = [root, alias].map(|url| url.rsplit_once('/').unwrap().0);
    let server = site.serve(&["--allow-url", stores[0], "--allow-url", stores[1]]);
    let ann = add_user(&server, &["--role", "read-write", "--database", "web"]);
    for (top, store) in [root, alias].into_iter().zip(stores) {
        assert_eq!(ann.run(&peek(&format!("{top}/hr/web/hits"))), ["open"]);
        let inside = ["hr", "hr/loose", "pay", "day", "hr/web/inside", ".snapshot/s/pay"];
        for url in inside
            .map(|path| format!("{top}/{path}"))
            .into_iter()
            .chain([format!("{store}/.reserved/.inodes/16386")])
        {
            assert_eq!(ann.sqlstate(&peek(&url)), "42501", "{url}");
        }
    }
    assert_eq!(ann.sqlstate("CREATE TABLE web.inside (s string)"), "42501");

    // A partition's location may be named without a prefix, but only as the catalog spells it.
    let server = site.serve(&[]);
    assert_eq!(server.connect().run(&peek(&format!("{root}/day"))), ["secret"]);
    assert_eq!(server.connect().sqlstate(&peek(&format!("{alias}/day"))), "42501");
}

/// A site that has renamed its name node may have a table's partitions under the old name.
pub fn partitions_under_another_name_stay_with_their_table(site: &Site, root: &str, alias: &str) {
    let script = format!(
        "CREATE DATABASE mixed LOCATION '{root}/mixed'; USE mixed;
         CREATE TABLE t PARTITIONED BY (p) AS SELECT 'kept' AS s, 1 AS p;
         ALTER TABLE t PARTITION (p = 1) SET LOCATION '{alias}/mixed/t/p=1';
         ALTER TABLE t RENAME TO u; SELECT s FROM u;
         DROP TABLE u; CREATE TABLE t (s string); SELECT count(*) FROM t"
    );
    assert_eq!(site.script(&script), "kept\n0\n");
}
