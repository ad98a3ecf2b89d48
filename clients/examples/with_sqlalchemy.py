"""SQLAlchemy and pandas: reflection, generated queries, `read_sql` and `to_sql`."""

import pandas
import sqlalchemy

for driver in ("psycopg", "psycopg2"):
    engine = sqlalchemy.create_engine(f"postgresql+{driver}://")
    with engine.begin() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE via_{driver}")

    inspector = sqlalchemy.inspect(engine)
    assert {"shop", f"via_{driver}"} <= set(inspector.get_schema_names())
    assert inspector.get_table_names("shop") == ["orders"]
    assert inspector.get_view_names("shop") == ["daily"]

    orders = sqlalchemy.Table("orders", sqlalchemy.MetaData(), schema="shop", autoload_with=engine)
    assert (orders.comment, orders.c.id.comment) == ("All orders", "The order number")
    assert [str(column.type) for column in orders.c][:4] == [
        "BIGINT",
        "VARCHAR(20)",
        "NUMERIC(10, 2)",
        "TIMESTAMP",
    ]

    count = sqlalchemy.func.count().label("Orders")
    query = (
        sqlalchemy.select(orders.c.day, count)
        .where(orders.c.customer != "O'Brien")
        .group_by(orders.c.day)
    )
    assert pandas.read_sql(query, engine)["Orders"].sum() == 167

    frame = pandas.DataFrame(
        {
            "n": [1, 2],
            "x": [0.5, None],
            "user": ["a\\b", None],
            "at": pandas.to_datetime(["2024-05-01"] * 2),
            "ok": True,
        }
    )
    for _ in range(2):
        frame.to_sql("frame", engine, schema=f"via_{driver}", index=False, if_exists="replace")
    again = pandas.read_sql_table("frame", engine, schema=f"via_{driver}")
    pandas.testing.assert_frame_equal(again, frame, check_dtype=False)
