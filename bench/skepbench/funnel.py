"""The funnel job in its four forms, and other rearrangements of its table. Text in, text out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from . import peers
from .harness import Bench, Case, Contender, Measurement, emptied, literal
from .peers import standard_literal
from .tables import CHDB_TEXT, DUCKDB_TEXT, POLARS_TEXT, TextTable, fingerprint
from .weblogs import STANDARD, VARIANTS, Variant

SOURCE = "r_wa_funnel WHERE pt='${SRCTIME}'"
TARGET = "t_wa_funnel_distinct"
HOUR = "2011.11.01.21"


def declarations(table: TextTable, target: str = "", by: str = "") -> str:
    return (
        f"CREATE EXTERNAL TABLE r_wa_funnel ({table.hive_columns()}) PARTITIONED BY (pt string);"
        f" ALTER TABLE r_wa_funnel ADD PARTITION (pt='{HOUR}') LOCATION {literal(table.directory)};"
        f" CREATE TABLE {TARGET} ({target or table.hive_columns()})"
        f" PARTITIONED BY (pt string{f', {by} int' if by else ''})"
    )


def insert(query: str, by: str = "") -> str:
    partition = f"pt='${{SRCTIME}}', {by}" if by else "pt='${SRCTIME}'"
    return f"INSERT OVERWRITE TABLE {TARGET} PARTITION ({partition}) {query}"


@dataclass(frozen=True)
class TextJobs:
    """Makes contenders that read `table` and write text files."""

    bench: Bench
    table: TextTable

    def skep(self, name: str, query: str, *flags: str, target: str = "", by: str = "") -> Contender:
        """`target` lists the result's columns, and `by` its dynamic partition key, if any."""
        warehouse = self.bench.data / "scratch" / "warehouse"

        def run() -> Measurement:
            self.bench.script(emptied(warehouse), declarations(self.table, target, by))
            hour = f"SRCTIME={HOUR}"
            return self.bench.script(warehouse, insert(query, by), "--hivevar", hour, *flags)

        return Contender(name, run, lambda _: fingerprint(warehouse / TARGET))

    def peer(self, name: str, module: str, job: Callable[[Path], peers.Job]) -> Contender:
        output = self.bench.data / "scratch" / "peer"
        return Contender(
            name, lambda: peers.run(module, job(emptied(output))), lambda _: fingerprint(output)
        )

    def duckdb(self, name: str, query: str, options: str = "per_thread_output") -> Contender:
        def job(output: Path) -> peers.Job:
            view = f"CREATE VIEW t AS FROM {self.table.duckdb()}"
            copy = f"COPY ({query}) TO {standard_literal(output / 'rows')}"
            return partial(peers.duckdb_sql, f"{view}; {copy} ({DUCKDB_TEXT}, {options})")

        return self.peer(name, "duckdb", job)

    def chdb(self, query: str, by: str = "") -> Contender:
        def job(output: Path) -> peers.Job:
            file = literal(output / ("{_partition_id}" if by else "rows"))
            target = f"file({file}, CustomSeparated) {f'PARTITION BY {by}' if by else ''}"
            select = query.replace("FROM t", f"FROM {self.table.chdb()}")
            sql = f"INSERT INTO FUNCTION {target} {select} SETTINGS {CHDB_TEXT}"
            return partial(peers.chdb_sql, sql)

        return self.peer("chdb", "chdb", job)

    def polars(self, query: Callable[[Any, Any], Any], by: str = "") -> Contender:
        return self.peer("Polars", "polars", lambda to: partial(sink, self.table, query, by, to))


def sink(table: TextTable, query: Callable[[Any, Any], Any], by: str, to: Path, pl: Any) -> None:
    target = pl.PartitionBy(to, key=by, include_key=False) if by else to / "rows"
    query(pl, table.polars(pl)).sink_csv(target, maintain_order=True, **POLARS_TEXT)


def forms(variant: Variant) -> list[str]:
    keys, order, columns = ", ".join(variant.keys), variant.order, ", ".join(variant.columns)
    firsts = ", ".join(c if c in variant.keys else f"group_first({c}) {c}" for c in variant.columns)
    rows = f"SELECT * FROM {SOURCE}"
    return [
        f"SELECT {firsts} FROM ({rows} ORDER BY {keys}, {order} ASC) t1 GROUP BY pt, {keys}",
        f"SELECT {firsts} FROM ({rows} distribute by {keys} sort by {order} ASC) t1"
        f" GROUP BY {keys}",
        f"SELECT {columns} FROM (SELECT {columns}, row_number({keys}) rn FROM"
        f" ({rows} distribute by {keys} sort by {keys}, {order} asc) t1) t2 WHERE t2.rn=1",
        f"SELECT {columns} FROM (SELECT *, row_number() OVER (PARTITION BY {keys}"
        f" ORDER BY {order}) rn FROM {SOURCE}) t2 WHERE t2.rn=1",
    ]


def polars_first(variant: Variant, pl: Any, rows: Any) -> Any:
    return rows.filter(pl.col(variant.order) == pl.col(variant.order).min().over(variant.keys))


def first_rows(bench: Bench) -> Iterator[Case]:
    for variant in filter(lambda variant: bench.wants(variant.name), VARIANTS):
        jobs = TextJobs(bench, variant.table(bench))
        keys, order = ", ".join(variant.keys), variant.order
        earliest = f"SELECT {keys}, min({order}) AS {order} FROM t GROUP BY {keys}"
        yield Case(
            variant.name,
            [jobs.skep(f"skep, form {n}", form) for n, form in enumerate(forms(variant), 1)],
            [
                jobs.duckdb("DuckDB", f"FROM t SEMI JOIN ({earliest}) USING ({keys}, {order})"),
                jobs.polars(partial(polars_first, variant)),
                jobs.chdb(f"SELECT * FROM t WHERE ({keys}, {order}) IN ({earliest})"),
            ],
        )


def polars_sorted(pl: Any, rows: Any) -> Any:
    return rows.sort([*STANDARD.keys, "log_time"])


def polars_distributed(pl: Any, rows: Any) -> Any:
    return polars_sorted(pl, rows).with_columns(reducer=pl.col("cookie_id").hash() % 8)


def polars_top(pl: Any, rows: Any) -> Any:
    return rows.filter(pl.col("log_time").rank("ordinal").over(STANDARD.keys) <= 3)


def polars_lag(pl: Any, rows: Any) -> Any:
    previous = pl.col("log_time").shift().over("cookie_id", "session_id", order_by="log_time")
    return rows.with_columns(gap=pl.col("log_time") - previous)


def polars_partitioned(pl: Any, rows: Any) -> Any:
    return rows.with_columns(shop=pl.col("bussiness_id"))


def arrangements(bench: Bench) -> Iterator[Case]:
    table = STANDARD.table(bench)
    jobs = TextJobs(bench, table)
    keys, columns = ", ".join(STANDARD.keys), ", ".join(table.names())
    order = f"ORDER BY {keys}, log_time"
    rank = f"row_number() OVER (PARTITION BY {keys} ORDER BY log_time)"
    sessions = "OVER (PARTITION BY cookie_id, session_id ORDER BY log_time)"
    gap = f"log_time - lag(log_time) {sessions}"
    cases = [
        Case(
            "global ORDER BY",
            [jobs.skep("skep", f"SELECT {columns} FROM {SOURCE} {order}")],
            [
                jobs.duckdb("DuckDB", f"FROM t {order}", "preserve_order true"),
                jobs.polars(polars_sorted),
                jobs.chdb(f"SELECT * FROM t {order}"),
            ],
        ),
        Case(
            "DISTRIBUTE BY and SORT BY into 8 files",
            [
                jobs.skep(
                    "skep",
                    f"SELECT {columns} FROM {SOURCE} DISTRIBUTE BY cookie_id"
                    f" SORT BY {keys}, log_time",
                    *("--hiveconf", "mapred.reduce.tasks=8"),
                )
            ],
            [
                jobs.duckdb(
                    "DuckDB",
                    f"SELECT *, hash(cookie_id) % 8 AS reducer FROM t {order}",
                    "partition_by reducer",
                ),
                jobs.polars(polars_distributed, by="reducer"),
                jobs.chdb(f"SELECT * FROM t {order}", by="assumeNotNull(xxHash32(cookie_id) % 8)"),
            ],
        ),
        Case(
            "top 3 per key",
            [
                jobs.skep(
                    "skep",
                    f"SELECT {columns} FROM (SELECT *, {rank} rn FROM {SOURCE}) t WHERE rn <= 3",
                )
            ],
            [
                jobs.duckdb("DuckDB", f"FROM t QUALIFY {rank} <= 3"),
                jobs.polars(polars_top),
                jobs.chdb(f"SELECT * FROM t ORDER BY log_time LIMIT 3 BY {keys}"),
            ],
        ),
        Case(
            "lag over sessions",
            [
                jobs.skep(
                    "skep",
                    f"SELECT {columns}, {gap} FROM {SOURCE}",
                    target=f"{table.hive_columns()}, gap bigint",
                )
            ],
            [
                jobs.duckdb("DuckDB", f"SELECT *, {gap} FROM t"),
                jobs.polars(polars_lag),
                jobs.chdb(f"SELECT *, {gap} FROM t"),
            ],
        ),
        Case(
            "500 dynamic partitions",
            [jobs.skep("skep", f"SELECT {columns}, bussiness_id FROM {SOURCE}", by="shop")],
            [
                jobs.duckdb("DuckDB", "SELECT *, bussiness_id AS shop FROM t", "partition_by shop"),
                jobs.polars(polars_partitioned, by="shop"),
                jobs.chdb("SELECT * FROM t", by="assumeNotNull(bussiness_id)"),
            ],
        ),
    ]
    yield from (case for case in cases if bench.wants(case.name))
