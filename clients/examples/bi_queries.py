"""Queries of the kinds that Grafana, Metabase, DBeaver, Tableau and Power BI send.

They are written from descriptions of those tools, and none of the tools is run.
"""

from datetime import datetime
from decimal import Decimal
from typing import Any

import psycopg

connection = psycopg.connect(autocommit=True)


def rows(query: str) -> list[tuple[Any, ...]]:
    """The rows of the last statement that has any."""
    results = [
        result.fetchall()
        for result in connection.execute(query.encode()).results()
        if result.description
    ]
    return results[-1] if results else []


def grafana() -> None:
    assert rows("-- ping") == []
    assert rows("SELECT current_setting('server_version_num')::int / 100") == [(1500,)]
    assert rows("SELECT extversion FROM pg_extension WHERE extname = 'timescaledb'") == []
    assert rows("""
        SELECT quote_ident(column_name), data_type FROM information_schema.columns
        WHERE quote_ident(table_name) = 'orders' AND ordinal_position = 1
          AND array_length(parse_ident('shop.orders'), 1) = 2""") == [("id", "bigint")]
    assert rows("""
        SELECT floor(extract(epoch FROM placed) / 86400) * 86400 AS "time", count(*)
        FROM shop.orders
        WHERE placed BETWEEN '2024-05-01T00:00:00Z' AND '2024-05-01T23:59:59Z'
        GROUP BY 1 ORDER BY 1""") == [(1714521600, 50)]


def metabase() -> None:
    rows(
        "SET ROLE NONE; SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL READ UNCOMMITTED"
    )
    assert rows("""
        SELECT tablename FROM pg_catalog.pg_tables
        WHERE schemaname = 'shop' AND has_schema_privilege(current_user, schemaname, 'usage')
          AND has_table_privilege(current_user, schemaname || '.' || tablename, 'select')""") == [
        ("orders",)
    ]
    assert rows("""-- Metabase:: queryType: MBQL
        SELECT DATE_TRUNC('month', "shop"."orders"."placed") AS "placed", COUNT(*) AS "count",
          PERCENTILE_CONT(0.5) WITHIN GROUP (ORDER BY "shop"."orders"."id") AS "median"
        FROM "shop"."orders" WHERE "shop"."orders"."placed" < NOW() + INTERVAL '1 day'
        GROUP BY DATE_TRUNC('month', "shop"."orders"."placed")
        ORDER BY DATE_TRUNC('month', "shop"."orders"."placed") ASC
        """) == [(datetime(2024, 5, 1), 250, 125.5)]


def dbeaver() -> None:
    assert (
        len(rows("SELECT db.oid, db.* FROM pg_database db WHERE datname = current_database()")) == 1
    )
    assert (
        len(rows("SELECT * FROM pg_catalog.pg_settings WHERE name = 'standard_conforming_strings'"))
        == 1
    )
    assert len(rows("SELECT a.oid, a.* FROM pg_catalog.pg_roles a")) == 1
    assert rows("SELECT i.* FROM pg_catalog.pg_inherits i") == []
    [(description, size)] = rows("""
        SELECT d.description, pg_catalog.pg_total_relation_size(c.oid) FROM pg_catalog.pg_class c
        LEFT OUTER JOIN pg_catalog.pg_description d
          ON d.objoid = c.oid AND d.objsubid = 0 AND d.classoid = 'pg_class'::regclass
        WHERE c.relname = 'orders' AND c.relkind NOT IN ('i', 'I', 'c')
        """)
    assert description == "All orders" and size > 0


def tableau() -> None:
    rows('CREATE LOCAL TEMPORARY TABLE "#probe" ("c" INTEGER) ON COMMIT PRESERVE ROWS')
    rows('DROP TABLE "#probe"')
    rows("""BEGIN; DECLARE "SQL_CUR1" CURSOR WITH HOLD FOR
        SELECT CAST("t"."customer" AS TEXT) AS "c", SUM("t"."amount") AS "sum:amount:ok"
        FROM "shop"."orders" "t" WHERE "t"."id" <= 3 GROUP BY 1 ORDER BY 2; COMMIT""")
    assert rows('FETCH 1 IN "SQL_CUR1"; CLOSE "SQL_CUR1"') == [("Ann", Decimal("0.25"))]


def power_bi() -> None:
    known = rows("""
        SELECT t.oid FROM pg_type t
        JOIN pg_namespace ns ON ns.oid = t.typnamespace
        JOIN pg_proc p ON p.oid = t.typreceive
        LEFT JOIN pg_range r ON r.rngtypid = t.oid
        LEFT JOIN pg_enum e ON e.enumtypid = t.oid""")
    sent = connection.execute("SELECT * FROM shop.orders LIMIT 1", binary=True).description or []
    assert len(sent) == 7 and all((column.type_code,) in known for column in sent)
    rows("DISCARD ALL")


for tool in (grafana, metabase, dbeaver, tableau, power_bi):
    tool()
