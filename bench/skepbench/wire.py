"""Rows and round trips through libpq's own programs, beside a PostgreSQL server."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import psycopg

from . import tpch
from .harness import Bench, Case, Contender, Measurement, measure
from .server import serving

ROWS = 3_000_000
TRIPS = 20_000


def program(name: str) -> str:
    """Debian keeps PostgreSQL's server programs off the PATH."""
    found = shutil.which(name) or max(
        Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None
    )
    if found is None:
        raise SystemExit(f"the wire suite needs PostgreSQL's {name}")
    return str(found)


@contextmanager
def postgresql() -> Iterator[str]:
    """Starts a server on a free loopback port, and gives its address."""
    with tempfile.TemporaryDirectory() as directory, socket.create_server(("127.0.0.1", 0)) as free:
        port, user = free.getsockname()[1], "nobody" if os.geteuid() == 0 else None
        free.close()
        if user:
            shutil.chown(directory, user)
        run = partial(subprocess.run, check=True, capture_output=True, user=user, cwd=directory)
        run([program("initdb"), "-A", "trust", "-U", "bench", "-E", "UTF8", "--no-sync", "data"])
        options = f"-p {port} -h 127.0.0.1 -k {directory} -c shared_buffers=1GB"
        run([program("pg_ctl"), "-D", "data", "-l", "log", "-o", options, "start"])
        try:
            yield f"host=127.0.0.1 port={port} user=bench dbname=postgres"
        finally:
            run([program("pg_ctl"), "-D", "data", "-m", "immediate", "stop"])


def psql(address: str, command: str, output: Path) -> Measurement:
    return measure([program("psql"), address, "-XqAt", "-o", str(output), "-c", command])


def pgbench(address: str, sql: str, trips: int, script: Path) -> Measurement:
    """The time is the sum of the round trips, without connecting."""
    script.write_text(sql)
    measured = measure([program("pgbench"), "-n", "-t", str(trips), "-f", str(script), address])
    latency = re.findall(r"tps = ([\d.]+)", measured.output)
    return replace(measured, seconds=trips / float(latency[0]))


def first_row(address: str) -> Measurement:
    with psycopg.connect(address, autocommit=True) as connection:
        start = time.perf_counter()
        for _ in connection.cursor().stream("SELECT * FROM lineitem"):
            return Measurement(time.perf_counter() - start, 0, "")
    raise SystemExit("lineitem is empty")


def suite(bench: Bench) -> Iterator[Case]:
    scratch, count = bench.scratch("wire"), max(1000, round(ROWS * bench.scale))
    source, output = scratch / "lineitem", scratch / "output"
    with (
        open(tpch.files(bench, "textfile") / "lineitem" / "000000_0") as lines,
        open(source, "w") as copy,
    ):
        copy.writelines(line for _, line in zip(range(count), lines, strict=False))
    trips = max(100, round(TRIPS * bench.scale))

    with serving(str(bench.skep)) as server, postgresql() as peer:
        ours = f"host=127.0.0.1 port={server.port} user=skep dbname=default sslmode=disable"
        os.environ["PGPASSWORD"] = server.password
        for address in ours, peer:
            columns = tpch.SCHEMA["lineitem"].replace("string", "text")
            psql(address, f"CREATE TABLE lineitem ({columns}); CREATE TABLE empty (n int)", output)
            psql(address, f"\\copy lineitem FROM '{source}' (DELIMITER '|')", output)
        psql(peer, "VACUUM FREEZE", output)

        def checksum(_: Measurement) -> object:
            with open(output, "rb") as rows:
                return sum(map(hash, rows))

        script = scratch / "script"
        runs: dict[str, tuple[Callable[[str], Measurement], Callable[[Measurement], object]]] = {
            f"SELECT of {count:,} rows": (
                partial(pgbench, sql="SELECT * FROM lineitem", trips=1, script=script),
                lambda _: None,
            ),
            f"COPY of {count:,} rows": (
                partial(psql, command="COPY lineitem TO STDOUT", output=output),
                checksum,
            ),
            "first row": (first_row, lambda _: None),
            f"{trips:,} counts of an empty table": (
                partial(pgbench, sql="SELECT count(*) FROM empty", trips=trips, script=script),
                lambda _: None,
            ),
        }
        timed: dict[str, list[Measurement]] = {}

        def noted(name: str, run: Callable[[str], Measurement], address: str) -> Measurement:
            timed.setdefault(name, []).append(measured := run(address))
            return measured

        for name, (run, result) in runs.items():
            if bench.wants(name):
                skep, theirs = (
                    Contender(who, partial(noted, f"{name} from {who}", run, address), result)
                    for who, address in (("skep", ours), ("PostgreSQL", peer))
                )
                yield Case(name, [skep], [theirs])
        print("\nThe client has one thread, so near 100% it sets the pace. In the best runs:\n")
        for name, measurements in timed.items():
            if (busy := min(measurements).busy) is not None:
                print(f"- {name}: the client was on the CPU for {busy:.0%} of the time.")
        print(f"\nskep's server peaked at {server.megabytes('VmHWM')} MB resident.")
