"""TPC-H at scale 5 on Hive text, Parquet and ORC. No engine gets statistics or a load step."""

import re
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from . import peers
from .harness import Bench, Case, Contender, literal, printed_rows
from .peers import standard_literal
from .tables import TextTable

SCALE = 5
MONEY = "decimal(15,2)"
SCHEMA = {
    "region": "r_regionkey bigint, r_name string, r_comment string",
    "nation": "n_nationkey bigint, n_name string, n_regionkey bigint, n_comment string",
    "supplier": "s_suppkey bigint, s_name string, s_address string, s_nationkey bigint,"
    f" s_phone string, s_acctbal {MONEY}, s_comment string",
    "customer": "c_custkey bigint, c_name string, c_address string, c_nationkey bigint,"
    f" c_phone string, c_acctbal {MONEY}, c_mktsegment string, c_comment string",
    "part": "p_partkey bigint, p_name string, p_mfgr string, p_brand string, p_type string,"
    f" p_size int, p_container string, p_retailprice {MONEY}, p_comment string",
    "partsupp": f"ps_partkey bigint, ps_suppkey bigint, ps_availqty int, ps_supplycost {MONEY},"
    " ps_comment string",
    "orders": f"o_orderkey bigint, o_custkey bigint, o_orderstatus string, o_totalprice {MONEY},"
    " o_orderdate date, o_orderpriority string, o_clerk string, o_shippriority int,"
    " o_comment string",
    "lineitem": "l_orderkey bigint, l_partkey bigint, l_suppkey bigint, l_linenumber int,"
    f" l_quantity {MONEY}, l_extendedprice {MONEY}, l_discount {MONEY}, l_tax {MONEY},"
    " l_returnflag string, l_linestatus string, l_shipdate date, l_commitdate date,"
    " l_receiptdate date, l_shipinstruct string, l_shipmode string, l_comment string",
}


def columns(table: str) -> list[tuple[str, str]]:
    return [(name, kind) for name, kind in map(str.split, SCHEMA[table].split(", "))]


def queries() -> list[str]:
    text = Path(__file__).with_suffix(".sql").read_text()
    return text.partition("\n")[2].split(";")[:-1]


def generate(scale: float, directory: Path) -> None:
    command = ["tpchgen-cli", "parquet", "-s", f"{scale:g}", "--output-dir", str(directory)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    for table in SCHEMA:
        (directory / table).mkdir()
        (directory / f"{table}.parquet").rename(directory / table / "000000_0")


def to_text(parquet: Path, directory: Path) -> None:
    for table in SCHEMA:
        (directory / table).mkdir()
        rows = f"read_parquet({standard_literal(parquet / table / '000000_0')})"
        target = standard_literal(directory / table / "000000_0")
        peers.ask_duckdb(
            "SET preserve_insertion_order = true;"
            f" COPY (FROM {rows}) TO {target} (delim '|', header false, quote '', escape '')"
        )


def write_orc(parquet: Path, directory: Path, pq: Any) -> None:
    from pyarrow import orc, schema, string, table, types

    for name in SCHEMA:
        (directory / name).mkdir()
        source = pq.ParquetFile(parquet / name / "000000_0")
        fields = source.schema_arrow
        plain = schema(f.with_type(string()) if types.is_string_view(f.type) else f for f in fields)
        options = {"compression": "snappy", "dictionary_key_size_threshold": 0.8}
        with orc.ORCWriter(directory / name / "000000_0", **options) as writer:
            for batch in source.iter_batches():
                writer.write(table(batch).cast(plain))


def files(bench: Bench, stored_as: str) -> Path:
    """A directory with a directory for each table."""
    parquet = bench.once("tpch-parquet", partial(generate, SCALE * bench.scale))
    if stored_as == "textfile":
        return bench.once("tpch-text", partial(to_text, parquet))
    if stored_as == "orc":
        return bench.once(
            "tpch-orc", lambda to: peers.run("pyarrow.parquet", partial(write_orc, parquet, to))
        )
    return parquet


def declaration(table: str, directory: Path, stored_as: str) -> str:
    delimited = "ROW FORMAT DELIMITED FIELDS TERMINATED BY '|'" if stored_as == "textfile" else ""
    return (
        f"CREATE EXTERNAL TABLE {table} ({SCHEMA[table]}) {delimited} STORED AS {stored_as}"
        f" LOCATION {literal(directory)};"
    )


def warehouse(bench: Bench, stored_as: str) -> Path:
    directory, tables = bench.scratch(f"tpch-{stored_as}"), files(bench, stored_as)
    bench.script(directory, "".join(declaration(t, tables / t, stored_as) for t in SCHEMA))
    return directory


def duckdb_source(table: str, directory: Path, stored_as: str) -> str:
    if stored_as == "textfile":
        return TextTable(directory, columns(table), "|").duckdb()
    return f"read_parquet({standard_literal(directory / '*')})"


def peer(stored_as: str, tables: Path, query: str) -> Contender:
    used = [table for table in SCHEMA if table in query]
    if stored_as == "orc":
        views = (f"{t} AS (SELECT * FROM file({literal(tables / t / '*')}, ORC))" for t in used)
        sql = f"WITH {', '.join(views)} SELECT * FROM ({query}) SETTINGS join_use_nulls = 1"
        return Contender(
            "chdb", lambda: peers.run("chdb", partial(peers.chdb_sql, sql)), printed_rows
        )
    views = (f"CREATE VIEW {t} AS FROM {duckdb_source(t, tables / t, stored_as)};" for t in used)
    setup, job = partial(peers.duckdb_sql, "".join(views)), partial(peers.duckdb_sql, query)
    return Contender("DuckDB", lambda: peers.run("duckdb", job, setup), printed_rows)


def cases(stored_as: str, bench: Bench, named: dict[str, str]) -> Iterator[Case]:
    directory, tables = warehouse(bench, stored_as), files(bench, stored_as)
    for name, query in named.items():
        if bench.wants(name):
            ours = Contender("skep", partial(bench.script, directory, query), printed_rows)
            yield Case(name, [ours], [peer(stored_as, tables, query)])


def suite(stored_as: str, bench: Bench) -> Iterator[Case]:
    return cases(stored_as, bench, {f"Q{n}": query for n, query in enumerate(queries(), 1)})


def reports(bench: Bench) -> Iterator[Case]:
    """Kinds of query that TPC-H lacks, on its tables in Parquet."""
    text = Path(__file__).with_name("reports.sql").read_text()
    return cases("parquet", bench, dict(re.findall(r"^-- (.*)\n([^;]*);", text, re.MULTILINE)))
