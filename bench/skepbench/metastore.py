"""What DROP TABLE costs in a metastore, where it must look at every other table's partitions."""

from collections.abc import Iterator
from functools import partial

from .harness import Bench, Case, Contender, Measurement, printed_rows
from .storage import free_port, service

TABLES = 100
PARTITIONS = 20_000


def suite(bench: Bench) -> Iterator[Case]:
    port, warehouse = free_port(), bench.scratch("warehouse")
    tables = max(1, round(TABLES * bench.scale))

    def script(sql: str) -> Measurement:
        return bench.script(warehouse, sql, "--metastore", f"thrift://127.0.0.1:{port}")

    def drop(definition: str) -> Measurement:
        script(f"CREATE TABLE dropped {definition}")
        return script("DROP TABLE dropped")

    with service("metastore", bench.scratch("metastore"), port, {}) as is_running:
        if not is_running:
            return
        days = " ".join(f"PARTITION (day = {day})" for day in range(PARTITIONS // TABLES))
        columns = ", ".join(f"c{number} string" for number in range(20))
        for number in range(tables):
            script(
                f"CREATE TABLE t{number} ({columns}) PARTITIONED BY (day int);"
                f" ALTER TABLE t{number} ADD {days}"
            )
        contenders = [
            Contender(name, partial(drop, definition), printed_rows)
            for name, definition in [("no files", "(n int)"), ("one file", "AS SELECT 1 AS n")]
        ]
        yield Case(f"DROP TABLE beside {tables * PARTITIONS // TABLES} partitions", contenders, [])
