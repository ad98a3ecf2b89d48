"""skep against itself: under a memory limit, on ten times the rows, and with bucketed tables.

The contender that a case is measured against stands in the place of the peer.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from . import tpch
from .funnel import SOURCE, TextJobs, forms
from .harness import Bench, Case, Contender, printed_rows
from .weblogs import STANDARD

LIMIT = "512MB"


def large_jobs() -> Iterator[tuple[str, str, str]]:
    """Each job's name, its query, and the columns of its result if they are not the table's."""
    keys, columns = ", ".join(STANDARD.keys), ", ".join(STANDARD.columns)
    rows = f"(SELECT * FROM {SOURCE})"
    yield "funnel job", forms(STANDARD)[1], ""
    yield "global sort", f"SELECT {columns} FROM {SOURCE} ORDER BY {keys}, log_time", ""
    yield (
        "window",
        "SELECT url, log_time - lag(log_time) OVER (PARTITION BY cookie_id, session_id"
        f" ORDER BY log_time) FROM {SOURCE}",
        "url string, gap bigint",
    )
    yield (
        "GROUP BY of 3.9 million keys",
        f"SELECT session_id, step_id, count(*), max(log_time) FROM {SOURCE} GROUP BY {keys}",
        "session_id string, step_id int, n bigint, last bigint",
    )
    yield "count(DISTINCT)", f"SELECT count(DISTINCT url) FROM {SOURCE}", "n bigint"
    yield (
        "join of the table with itself",
        f"SELECT a.refer, b.cookie_id FROM {rows} a JOIN {rows} b ON a.url = b.url",
        "refer string, cookie_id string",
    )


def memory(bench: Bench) -> Iterator[Case]:
    jobs = TextJobs(bench, STANDARD.table(bench))
    for name, query, target in large_jobs():
        if bench.wants(name):
            limited = jobs.skep(f"skep in {LIMIT}", query, "--memory-limit", LIMIT, target=target)
            yield Case(name, [limited], [jobs.skep("skep", query, target=target)])


def growth(bench: Bench) -> Iterator[Case]:
    """The results differ by design, so only the times count."""
    sizes = [(bench, "all rows"), (bench.scaled(0.1), "a tenth of the rows")]
    for name, query, target in large_jobs():
        if bench.wants(name):
            runs = (TextJobs(b, STANDARD.table(b)).skep(n, query, target=target) for b, n in sizes)
            whole, tenth = (replace(run, result=lambda _: None) for run in runs)
            yield Case(name, [whole], [tenth])


def buckets(bench: Bench) -> Iterator[Case]:
    warehouse = tpch.warehouse(bench, "parquet")
    tables = [
        ("o", "o_orderkey", "o_custkey bigint, o_comment string", "orders"),
        ("l", "l_orderkey", "l_partkey bigint", "lineitem"),
    ]

    def contender(name: str, layout: str) -> Contender:
        suffix = name.split()[0].replace("-", "_")
        for table, key, others, source in tables:
            names = ", ".join(column.split()[0] for column in others.split(", "))
            bench.script(
                warehouse,
                f"CREATE TABLE {table}_{suffix} ({key} bigint, {others}) {layout.format(key)}"
                f" STORED AS parquet; INSERT INTO {table}_{suffix}"
                f" SELECT {key} * 1000003 % 4294967291, {names} FROM {source}",
            )
        query = (
            "SELECT count(*), sum(o_custkey % 7 * l_partkey), sum(length(o_comment))"
            f" FROM o_{suffix} JOIN l_{suffix} ON o_orderkey = l_orderkey"
        )
        return Contender(name, partial(bench.script, warehouse, query), printed_rows)

    yield Case(
        "orders with lineitem, on sparse keys",
        [
            contender("bucket map join", "CLUSTERED BY ({0}) INTO 64 BUCKETS"),
            contender(
                "sort-merge bucket join", "CLUSTERED BY ({0}) SORTED BY ({0}) INTO 64 BUCKETS"
            ),
        ],
        [contender("map join", "")],
    )
