"""psqlODBC, through pyodbc. It wraps statements in savepoints, and can fetch through cursors."""

import os
from decimal import Decimal

import pyodbc

address = "Driver=PostgreSQL Unicode;Server={PGHOST};Port={PGPORT};Database={PGDATABASE}"
address += ";Uid={PGUSER};Pwd={PGPASSWORD}"
for options in ("", ";UseDeclareFetch=1;Fetch=100"):
    connection = pyodbc.connect(address.format_map(os.environ) + options)
    cursor = connection.cursor()

    assert {(row.table_name, row.table_type) for row in cursor.tables(schema="shop")} == {
        ("orders", "TABLE"),
        ("daily", "VIEW"),
    }
    columns = {row.column_name: row for row in cursor.columns(schema="shop", table="orders")}
    assert (columns["amount"].column_size, columns["amount"].decimal_digits) == (10, 2)
    assert cursor.primaryKeys("orders", schema="shop").fetchall() == []

    rows = cursor.execute(
        "SELECT amount FROM shop.orders WHERE customer <> ? ORDER BY id", "Åse"
    ).fetchall()
    assert (len(rows), rows[0].amount) == (167, Decimal("0.25"))

    cursor.execute("CREATE TABLE from_odbc (n INTEGER, s VARCHAR(10))")
    cursor.executemany("INSERT INTO from_odbc VALUES (?, ?)", [(1, "a"), (2, None)])
    assert cursor.execute("SELECT sum(n) FROM from_odbc").fetchval() == 3
    connection.rollback()
    assert cursor.tables(table="from_odbc").fetchall() == []
    connection.close()
