"""psycopg2, which puts parameters into the text and opens transactions unasked."""

import io
from datetime import date
from decimal import Decimal

import psycopg2

connection = psycopg2.connect("")
cursor = connection.cursor()

cursor.execute(
    "SELECT amount, items, extras FROM shop.orders WHERE customer = %s AND day = %s ORDER BY id",
    ("O'Brien", date(2024, 5, 2)),
)
assert cursor.fetchone() == (Decimal("1.25"), [1, 2], {"gift": "no"})

awkward = "a\\' OR 1=1 -- ${x}"
cursor.execute("SELECT %s, %s", (awkward, b"\x00\xff"))
assert [(text, bytes(blob)) for text, blob in cursor] == [(awkward, b"\x00\xff")]

with connection.cursor("on_the_server") as named:
    named.itersize = 100
    named.execute("SELECT id FROM shop.orders")
    assert len(list(named)) == 250

cursor.execute("CREATE TABLE from_psycopg2 (n INT, s STRING)")
connection.commit()
cursor.copy_from(io.StringIO("1\ta\n2\t\\N\n"), "from_psycopg2")
cursor.execute("SELECT * FROM from_psycopg2 ORDER BY n")
assert cursor.fetchall() == [(1, "a"), (2, None)]
connection.rollback()
cursor.execute("SELECT count(*) FROM from_psycopg2")
assert cursor.fetchone() == (0,)
