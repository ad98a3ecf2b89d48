"""Runs one peer's job in a process of its own, so that its memory can be told apart.

Only the job is timed: not Python's start, the import, or the connection. Peers do not sync
their output, and skep does.
"""

import os
import pickle
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from .harness import Measurement, measure

Job = Callable[[Any], object]
"""Takes the peer's module. It must pickle: a function, or a `partial` of one."""


def run(module: str, job: Job, setup: Job | None = None) -> Measurement:
    """`setup` runs before the clock starts."""
    with tempfile.NamedTemporaryFile() as file:
        pickle.dump((module, setup, job), file)
        file.flush()
        measured = measure([sys.executable, "-m", __name__, file.name])
    seconds, _, output = measured.output.partition("\n")
    return replace(measured, seconds=float(seconds), output=output)


def duckdb_sql(sql: str, duckdb: Any) -> str:
    """Returns the rows of the last statement as tab-separated lines."""
    duckdb.execute("SET preserve_insertion_order = false; SET enable_progress_bar = false")
    rows = duckdb.execute(sql).fetchall()
    return "".join("\t".join("NULL" if v is None else str(v) for v in row) + "\n" for row in rows)


def ask_duckdb(sql: str) -> str:
    """Makes or checks data out of process, since contenders inherit this one's peak memory."""
    return run("duckdb", partial(duckdb_sql, sql)).output


def chdb_sql(sql: str, chdb: Any) -> str:
    return str(chdb.query(sql, "TabSeparatedRaw"))


def standard_literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def main() -> None:
    with open(sys.argv[1], "rb") as file:
        name, setup, job = pickle.load(file)
    module = import_module(name)
    if name == "chdb":
        module.query("SELECT 1")
    if setup:
        setup(module)
    start = time.perf_counter()
    output = job(module)
    print(time.perf_counter() - start, output or "", sep="\n", end="", flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
