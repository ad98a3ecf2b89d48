"""ADBC, which moves Arrow tables through binary COPY."""

import pyarrow
from adbc_driver_postgresql import dbapi

with dbapi.connect("postgresql://") as connection, connection.cursor() as cursor:
    cursor.execute("SELECT id, customer, placed, items FROM shop.orders ORDER BY id LIMIT 2")
    orders = cursor.fetch_arrow_table()
    assert orders.schema.types == [
        pyarrow.int64(),
        pyarrow.string(),
        pyarrow.timestamp("us"),
        pyarrow.list_(pyarrow.int32()),
    ]
    assert orders["customer"].to_pylist() == ["Ann", "O'Brien"]

    table = pyarrow.table({"n": [1, 2], "x": [0.5, None], "s": ["a", None]})
    assert cursor.adbc_ingest("from_adbc", table) == 2
    connection.commit()
    cursor.execute("SELECT * FROM from_adbc WHERE n >= $1 ORDER BY n", (1,))
    assert cursor.fetch_arrow_table() == table

    schema = connection.adbc_get_table_schema("orders", db_schema_filter="shop")
    assert schema.names[:2] == ["id", "customer"]
