"""psycopg 3: binary values, pipelines, savepoints, and ending another session."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from decimal import Decimal

import psycopg

connection = psycopg.connect(autocommit=True)

query = "SELECT amount, placed, items FROM shop.orders WHERE id = ANY(%s) ORDER BY id LIMIT %s"
for binary in (False, True):
    rows = connection.execute(query, ([2, 3], 1), binary=binary, prepare=True).fetchall()
    assert rows == [(Decimal("1.25"), datetime(2024, 5, 2, 12), [1, 2])]

connection.execute("CREATE TABLE from_psycopg3 (n INT, s STRING)")
with connection.transaction():
    insert = "INSERT INTO from_psycopg3 VALUES (%s, %s)"
    connection.cursor().executemany(insert, [(n, str(n)) for n in range(100)])
    with suppress(psycopg.errors.UndefinedTable), connection.transaction():
        connection.execute(insert, (-1, "undone by the savepoint"))
        connection.execute("SELECT * FROM missing")
    with connection.cursor(name="on_the_server") as cursor:
        cursor.execute("SELECT n FROM from_psycopg3 WHERE n < %s ORDER BY n", (5,))
        assert cursor.fetchmany(2) == [(0,), (1,)]

with connection.cursor().copy(
    "COPY (SELECT max(n) FROM from_psycopg3) TO STDOUT (FORMAT binary)"
) as copy:
    copy.set_types(["int4"])
    assert list(copy.rows()) == [(99,)]

for function, error in (
    ("pg_cancel_backend", psycopg.errors.QueryCanceled),
    ("pg_terminate_backend", psycopg.errors.AdminShutdown),
):
    with psycopg.connect(autocommit=True) as other, ThreadPoolExecutor() as pool:
        pid = other.execute("SELECT pg_backend_pid()").fetchall()[0][0]
        running = pool.submit(other.execute, "SELECT * FROM endless")
        stop = f"SELECT {function}(pid) FROM pg_stat_activity WHERE pid = %s AND state = 'active'"
        while not connection.execute(stop, (pid,)).fetchall():
            time.sleep(0.05)
        assert isinstance(running.exception(), error)
