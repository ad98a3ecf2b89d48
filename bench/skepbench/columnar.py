"""The funnel job from Parquet to Parquet, compressed with Snappy."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from . import peers
from .formats import CHDB_SNAPPY, declaration, writer
from .funnel import SOURCE, forms, polars_first
from .harness import Bench, Case, literal
from .peers import standard_literal
from .weblogs import STANDARD


def polars_job(source: Path, target: Path, pl: Any) -> None:
    rows = polars_first(STANDARD, pl, pl.scan_parquet(source / "*"))
    rows.sink_parquet(target / "part", compression="snappy")


def suite(bench: Bench) -> Iterator[Case]:
    table = STANDARD.table(bench)

    def convert(to: Path) -> None:
        options = "FORMAT parquet, FILE_SIZE_BYTES '128MB', OVERWRITE_OR_IGNORE"
        peers.ask_duckdb(f"COPY (FROM {table.duckdb()}) TO {standard_literal(to)} ({options})")

    source = bench.once("funnel-parquet", convert)
    warehouse, target = bench.scratch("warehouse"), bench.scratch("target")
    for name, directory in ("logs", source), ("copy", target):
        bench.script(warehouse, declaration(name, table, "parquet", directory))

    contender = partial(writer, bench, warehouse, target)
    keys = ", ".join(STANDARD.keys)
    earliest = f"SELECT {keys}, min(log_time) AS log_time FROM t GROUP BY {keys}"
    ours = "INSERT INTO copy " + forms(STANDARD)[1].replace(SOURCE, "logs")
    duckdb = (
        f"CREATE VIEW t AS FROM read_parquet({standard_literal(source / '*')});"
        f" COPY (FROM t SEMI JOIN ({earliest}) USING ({keys}, log_time))"
        f" TO {standard_literal(target)} (FORMAT parquet, PER_THREAD_OUTPUT, OVERWRITE_OR_IGNORE)"
    )
    chdb = (
        f"INSERT INTO FUNCTION file({literal(target / 'part')}, Parquet)"
        f" SELECT * FROM t WHERE ({keys}, log_time) IN ({earliest}) SETTINGS {CHDB_SNAPPY}"
    ).replace("FROM t", f"FROM file({literal(source / '*')}, Parquet)")
    jobs: dict[str, peers.Job] = {
        "DuckDB": partial(peers.duckdb_sql, duckdb),
        "Polars": partial(polars_job, source, target),
        "chdb": partial(peers.chdb_sql, chdb),
    }
    yield Case(
        "funnel job, Parquet to Parquet",
        [contender("skep", partial(bench.script, warehouse, ours))],
        [contender(name, partial(peers.run, name.lower(), job)) for name, job in jobs.items()],
    )
