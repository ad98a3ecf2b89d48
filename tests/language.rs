//! What sqllogictest cannot say about the language: huge statements, positions and parameters.

use itertools::Itertools;
use tokio_postgres::error::ErrorPosition;
use tokio_postgres::types::Type;

use crate::support::{Client, Server};

fn with_numbers(server: &Server) -> Client {
    let client = server.connect();
    client.run("CREATE TABLE t (n INT, s STRING); INSERT INTO t VALUES (1, 'a'), (19999, 'b'), (70000, 'c')");
    client
}

#[test]
fn long_chains_are_answered() {
    let server = Server::start();
    let client = with_numbers(&server);
    let count =
        |condition: String| client.run(&format!("SELECT count(*) FROM t WHERE {condition}"));
    assert_eq!(count((0..20_000).map(|n| format!("n = {n}")).join(" OR ")), ["2"]);
    assert_eq!(count((0..5_000).map(|n| format!("(n = {n} AND s = 'a')")).join(" OR ")), ["1"]);
    assert_eq!(count((2..5_000).map(|n| format!("n <> {n}")).join(" AND ")), ["3"]);
    assert_eq!(count(format!("n IN ({})", (0..50_000).join(", "))), ["2"]);
    assert_eq!(count(format!("n{} > 400", " + 1".repeat(400))), ["3"]);

    let union = (0..2_000).map(|n| format!("SELECT {n} n")).join(" UNION ALL ");
    assert_eq!(client.run(&format!("SELECT sum(n) FROM ({union}) u")), ["1999000"]);
}

#[test]
fn what_skep_lacks_is_named() {
    let server = Server::start();
    let client = with_numbers(&server);
    for (value, name) in [
        ("s SIMILAR TO 'a%'", "SIMILAR TO"),
        ("n = 1 AND s NOT SIMILAR TO 'a%'", "SIMILAR TO"),
        ("array(1, 2)[0:1]", "array slice"),
        ("array(1, 2)[:1]", "array slice"),
        ("round(1.5, places => 1)", "named argument"),
        ("round(x := 1.5)", "named argument"),
    ] {
        let error = client.error(&format!("SELECT {value} FROM t"));
        assert!(error.code().code() == "0A000" && error.message().contains(name), "{error}");
    }
}

#[test]
fn deep_nests_are_refused() {
    let server = Server::start();
    let client = with_numbers(&server);
    let nest = |open: &str, core: &str, close: &str| {
        format!("{}{core}{}", open.repeat(100_000), close.repeat(100_000))
    };
    let doubling =
        (1..40).map(|n| format!("c{n} AS (SELECT 1 FROM c{0} a, c{0} b)", n - 1)).join(", ");
    for statement in [
        format!("SELECT {}", nest("(", "1", ")")),
        format!("SELECT {}", nest("NOT ", "true", "")),
        format!("SELECT {}", nest("", "1", " + 1")),
        format!("SELECT {}", nest("abs(", "1", ")")),
        format!("SELECT {}", nest("(SELECT ", "1", ")")),
        format!("SELECT CAST(NULL AS {})", nest("array<", "int", ">")),
        format!("SELECT * FROM {}", nest("(", "t", ")")),
        format!("SELECT 1 FROM {}", nest("", "t", ", t")),
        nest("SELECT * FROM (", "SELECT 1", ") t"),
        nest("", "SELECT 1", " EXCEPT SELECT 1"),
        nest("EXPLAIN ", "SELECT 1", ""),
        format!("WITH c0 AS (SELECT 1), {doubling} SELECT * FROM c39"),
    ] {
        assert_eq!(client.sqlstate(&statement), "54001", "{statement:.40}");
    }
    let nested =
        format!("{}SELECT n FROM t{}", "SELECT n + 1 n FROM (".repeat(150), ") t".repeat(150));
    assert_eq!(client.run(&format!("{nested} WHERE n < 200")), ["151"]);
}

#[test]
fn errors_point_at_their_cause() {
    let server = Server::start();
    let client = with_numbers(&server);
    for (statement, culprit, hint) in [
        ("SELECT 'é' FROM t a\nJOIN t b ON a.n=b.n AND WHERE b.n>=10", "WHERE", None),
        (
            "SELECT 1; SELECT total FROM (SELECT n totl FROM t) u",
            "total",
            Some("Did you mean totl?"),
        ),
        ("SELECT uper(s) FROM t", "uper", Some("Did you mean upper?")),
        ("WITH sales AS (SELECT 1) SELECT * FROM sale", "sale", Some("Did you mean sales?")),
        ("SELECT count(*), n FROM t GROUP BY s", "n FROM", None),
    ] {
        let error = client.error(statement);
        let position = statement[..statement.rfind(culprit).unwrap()].chars().count() + 1;
        assert_eq!(
            error.position(),
            Some(&ErrorPosition::Original(position as u32)),
            "{statement}"
        );
        assert_eq!(error.hint(), hint);
    }
}

#[test]
fn parameters_take_the_type_of_their_place() {
    let server = Server::start();
    let client = with_numbers(&server);
    for (statement, types) in [
        ("SELECT $1, $2::date", vec![Type::TEXT, Type::DATE]),
        (
            "SELECT * FROM t WHERE $1 < n AND s IN ($2, $3) AND $4 LIMIT $5",
            vec![Type::INT4, Type::TEXT, Type::TEXT, Type::BOOL, Type::INT8],
        ),
        ("SELECT coalesce($1, n) FROM t WHERE n = ANY($2)", vec![Type::INT4, Type::INT4_ARRAY]),
        ("SELECT substr(s, $1), repeat($2, $3) FROM t", vec![Type::INT4, Type::TEXT, Type::INT4]),
        ("INSERT INTO t (s, n) VALUES ($1, $2)", vec![Type::TEXT, Type::INT4]),
        ("UPDATE t SET n = $1 WHERE s = $2", vec![Type::INT4, Type::TEXT]),
    ] {
        assert_eq!(
            client.block_on(client.driver.prepare(statement)).unwrap().params(),
            types,
            "{statement}"
        );
    }
    let wanted = vec![1, 19999];
    let query = "SELECT s FROM t WHERE n = ANY($1) ORDER BY n DESC LIMIT $2";
    let rows = client.block_on(client.driver.query(query, &[&wanted, &1_i64]));
    assert_eq!(rows.unwrap()[0].get::<_, &str>(0), "b");
}

#[test]
fn an_update_rewrites_only_its_files_and_the_later_of_two_fails() {
    let server = Server::start();
    let (first, second) = (with_numbers(&server), server.connect());
    first.run("INSERT INTO t VALUES (5, 'e')");
    let file_of_five = "SELECT input__file__name FROM t WHERE n = 5";
    let untouched = first.run(file_of_five);
    first.run("BEGIN; UPDATE t SET s = 'first' WHERE n = 1");
    second.run("BEGIN; UPDATE t SET s = 'second' WHERE n = 70000");
    first.run("COMMIT");
    assert_eq!(second.sqlstate("COMMIT"), "40001");
    assert_eq!(second.run("SELECT s FROM t ORDER BY n"), ["first", "e", "b", "c"]);
    assert_eq!(second.run(file_of_five), untouched);
}
