"""The functions that log processing spends its time in, over Parquet, beside DuckDB."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from . import peers
from .harness import Bench, Case, Contender, literal, printed_rows
from .peers import standard_literal

ROWS = 10_000_000
COLUMNS = """
    'http://www' || hash(i, 1) % 50 || '.example.com/catalog/item/' || hash(i, 2) % 10000000
        || '?utm_source=mail&id=' || i AS url,
    '{"user":{"id":' || hash(i, 3) % 1000000 || ',"name":"user ' || i || '"},"tags":["a","b"],'
        || '"price":' || hash(i, 4) % 10000 || '.5,"referrer":"http://example.org/"}' AS json,
    i || ',' || hash(i, 5) % 1000 || ',checkout,' || hash(i, 6) % 100000 || ',web' AS fields,
    (1300000000 + hash(i, 7) % 400000000)::bigint AS seconds
"""

# skep's expression, then DuckDB's fastest with the same result.
EXPRESSIONS = {
    "regexp_extract": (
        "regexp_extract(url, 'item/([0-9]+)', 1)",
        "regexp_extract(url, 'item/([0-9]+)', 1)",
    ),
    "get_json_object": (
        "get_json_object(json, '$.user.name')",
        "json_extract_string(json, '$.user.name')",
    ),
    "split with explode": ("explode(split(fields, ','))", "unnest(string_split(fields, ','))"),
    "from_unixtime": (
        "from_unixtime(seconds)",
        "strftime(make_timestamp(seconds * 1000000), '%Y-%m-%d %H:%M:%S')",
    ),
    "parse_url": ("parse_url(url, 'HOST')", "split_part(url, '/', 3)"),
}


def suite(bench: Bench) -> Iterator[Case]:
    def generate(to: Path) -> None:
        rows = f"SELECT {COLUMNS} FROM range({round(ROWS * bench.scale)}) r(i)"
        peers.ask_duckdb(f"COPY ({rows}) TO {standard_literal(to / 'part')} (FORMAT parquet)")

    directory, warehouse = bench.once("functions", generate), bench.scratch("warehouse")
    bench.script(
        warehouse,
        "CREATE EXTERNAL TABLE logs (url string, json string, fields string, seconds bigint)"
        f" STORED AS PARQUET LOCATION {literal(directory)}",
    )
    source = f"read_parquet({standard_literal(directory / 'part')})"
    for name, (ours, theirs) in EXPRESSIONS.items():
        if bench.wants(name):
            run = partial(
                bench.script, warehouse, f"SELECT max(v) FROM (SELECT {ours} AS v FROM logs) t"
            )
            job = partial(
                peers.duckdb_sql, f"SELECT max(v) FROM (SELECT {theirs} AS v FROM {source})"
            )
            duckdb = Contender("duckdb", partial(peers.run, "duckdb", job), printed_rows)
            yield Case(name, [Contender("skep", run, printed_rows)], [duckdb])
