"""Reads and writes the web logs in each format.

A read aggregates every column of files that pyarrow wrote. A write converts the Parquet files.
Parquet and ORC are compressed with Snappy throughout.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from . import peers
from .harness import Bench, Case, Contender, Measurement, emptied, literal, printed_rows
from .peers import standard_literal
from .tables import CHDB_TEXT, DUCKDB_TEXT, TextTable
from .weblogs import STANDARD

SHARE_OF_LOGS = 0.25
CLAUSES = {
    "text": "STORED AS TEXTFILE",
    "parquet": "STORED AS PARQUET",
    "orc": "STORED AS ORC",
}
CHDB_FORMATS = {"text": "CustomSeparated", "parquet": "Parquet", "orc": "ORC"}
CHDB_SNAPPY = (
    "output_format_parquet_compression_method = 'snappy',"
    " output_format_orc_compression_method = 'snappy'"
)


def declaration(name: str, table: TextTable, kind: str, directory: Path) -> str:
    return (
        f"CREATE EXTERNAL TABLE {name} ({table.hive_columns()}) {CLAUSES[kind]}"
        f" LOCATION {literal(directory)} TBLPROPERTIES ('orc.compress' = 'SNAPPY');"
    )


def aggregates(table: TextTable) -> str:
    """Neither can be answered from a footer."""
    return ", ".join(
        f"count(CASE WHEN {name} <> 'x' THEN 1 END)" if kind == "string" else f"sum({name} + 0)"
        for name, kind in table.columns
    )


def pyarrow_aggregates(kind: str, directory: Path, dataset: Any) -> str:
    compute = import_module("pyarrow.compute")
    files = dataset.dataset(directory, format=kind)
    totals = [0] * len(files.schema)
    for batch in files.to_batches():
        for at, column in enumerate(batch.columns):
            values = compute.not_equal(column, "x") if column.type == "string" else column
            totals[at] += compute.sum(values).as_py() or 0
    return "\t".join(map(str, totals))


def pyarrow_convert(source: Path, kind: str, target: Path, dataset: Any) -> None:
    def convert(file: Any) -> None:
        path = target / Path(file.path).name
        import_module(f"pyarrow.{kind}").write_table(file.to_table(), path, compression="snappy")

    with ThreadPoolExecutor(import_module("pyarrow").cpu_count()) as pool:
        list(pool.map(convert, dataset.dataset(source, format="parquet").get_fragments()))


def files(bench: Bench, table: TextTable) -> dict[str, Path]:
    def staged(to: Path) -> None:
        target = standard_literal(to)
        peers.ask_duckdb(
            f"COPY (FROM {table.duckdb()}) TO {target}"
            " (FORMAT parquet, FILE_SIZE_BYTES '32MB', OVERWRITE_OR_IGNORE)"
        )

    def converted(kind: str, to: Path) -> None:
        peers.run(
            "pyarrow.dataset", partial(pyarrow_convert, bench.once("staged", staged), kind, to)
        )

    made = {kind: bench.once(kind, partial(converted, kind)) for kind in ("parquet", "orc")}
    return {"text": table.directory} | made


def sources(table: TextTable, kind: str, directory: Path) -> dict[str, str]:
    """How each SQL peer names the files."""
    if kind == "text":
        return {"duckdb": table.duckdb(), "chdb": table.chdb()}
    chdb = {"chdb": f"file({literal(directory / '*')}, {CHDB_FORMATS[kind]})"}
    duckdb = {"duckdb": f"read_parquet({standard_literal(directory / '*')})"}
    return chdb if kind == "orc" else duckdb | chdb


def reading(bench: Bench, table: TextTable, kind: str, directory: Path) -> Case:
    warehouse = bench.scratch("warehouse")
    bench.script(warehouse, declaration("logs", table, kind, directory))
    query = f"SELECT {aggregates(table)} FROM"
    named = sources(table, kind, directory)
    jobs: dict[str, peers.Job] = {
        "chdb": partial(peers.chdb_sql, f"{query} {named['chdb']} SETTINGS {CHDB_TEXT}")
    }
    if "duckdb" in named:
        jobs["duckdb"] = partial(peers.duckdb_sql, f"{query} {named['duckdb']}")
    if kind != "text":
        jobs["pyarrow.dataset"] = partial(pyarrow_aggregates, kind, directory)
    ours = Contender("skep", partial(bench.script, warehouse, f"{query} logs"), printed_rows)
    others = [
        Contender(module.split(".")[0], partial(peers.run, module, job), printed_rows)
        for module, job in jobs.items()
    ]
    return Case(f"read {kind}", [ours], others)


def writer(
    bench: Bench, warehouse: Path, target: Path, name: str, run: partial[Measurement]
) -> Contender:
    """One that fills `target`, which `warehouse` declares as the table `copy`."""

    def afresh() -> Measurement:
        emptied(target)
        return run()

    check = "SELECT count(*), sum(hash(*)) FROM copy"
    return Contender(name, afresh, lambda _: bench.script(warehouse, check).output)


def writing(bench: Bench, table: TextTable, kind: str, source: Path) -> Case:
    warehouse, target = bench.scratch("warehouse"), bench.scratch("target")
    tables = declaration("logs", table, "parquet", source) + declaration(
        "copy", table, kind, target
    )
    bench.script(warehouse, tables)
    named = sources(table, "parquet", source)
    chdb_target = f"file({literal(target / 'part')}, {CHDB_FORMATS[kind]})"
    jobs: dict[str, peers.Job] = {
        "chdb": partial(
            peers.chdb_sql,
            f"INSERT INTO FUNCTION {chdb_target} SELECT * FROM {named['chdb']}"
            f" SETTINGS {CHDB_TEXT}, {CHDB_SNAPPY}",
        )
    }
    if kind != "orc":
        options = DUCKDB_TEXT if kind == "text" else "FORMAT parquet"
        jobs["duckdb"] = partial(
            peers.duckdb_sql,
            f"COPY (FROM {named['duckdb']}) TO {standard_literal(target)}"
            f" ({options}, PER_THREAD_OUTPUT, OVERWRITE_OR_IGNORE)",
        )
    if kind != "text":
        jobs["pyarrow.dataset"] = partial(pyarrow_convert, source, kind, target)

    contender = partial(writer, bench, warehouse, target)
    ours = contender(
        "skep", partial(bench.script, warehouse, "INSERT INTO copy SELECT * FROM logs")
    )
    others = [
        contender(module.split(".")[0], partial(peers.run, module, job))
        for module, job in jobs.items()
    ]
    return Case(f"write {kind}", [ours], others)


def suite(bench: Bench) -> Iterator[Case]:
    bench = replace(bench, scale=bench.scale * SHARE_OF_LOGS, data=bench.data / "formats")
    table = STANDARD.table(bench)
    directories = files(bench, table)
    for kind, directory in directories.items():
        if bench.wants(f"read {kind}"):
            yield reading(bench, table, kind, directory)
        if bench.wants(f"write {kind}"):
            yield writing(bench, table, kind, directories["parquet"])
