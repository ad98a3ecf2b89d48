"""Measures the server as a service: latency, load, cancels, and growth over time. Linux only."""

import argparse
import os
import re
import secrets
import socket
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import psycopg

Figures = Iterator[tuple[str, str]]

ROWS = 2_000_000
EVENTS = f"""CREATE TABLE events AS
    SELECT a * 1000 + b AS id, md5(cast(a * 1000 + b AS string)) AS token,
    concat('https://shop.example/item/', b) AS url, b / 7 AS price
    FROM (SELECT posexplode(split(space({ROWS // 1000 - 1}), ' ')) AS (a, x)) thousands
    LATERAL VIEW posexplode(split(space(999), ' ')) units AS b, y"""
HEAVY = "SELECT count(*), sum(n) FROM (SELECT token, min(id) n FROM events GROUP BY token) g"
ENDLESS = "SELECT count(*) FROM events a JOIN events b ON a.id + b.id < 0"


class Listener:
    """A server or a worker, on a free port of loopback."""

    def __init__(self, command: list[str], environment: Mapping[str, str], log: Path) -> None:
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [*command, "--listen", "127.0.0.1:0"],
                env={**os.environ, **environment},
                stderr=output,
            )
        while not (listening := re.search(r"listening on [\d.]+:(\d+) ", log.read_text())):
            assert self.process.poll() is None, log.read_text()
            time.sleep(0.01)
        self.port = int(listening[1])

    def close(self) -> None:
        self.process.terminate()
        self.process.wait()

    def proc(self, name: str) -> Path:
        return Path(f"/proc/{self.process.pid}/{name}")

    def megabytes(self, field: str = "VmRSS") -> int:
        return int(self.proc("status").read_text().split(f"{field}:")[1].split()[0]) // 1024

    def seconds_until_idle(self) -> float:
        def busy() -> int:
            return sum(map(int, self.proc("stat").read_text().split()[13:15]))

        start = time.perf_counter()
        while True:
            before, since = busy(), time.perf_counter()
            time.sleep(0.05)
            if busy() - before <= 1:
                return since - start


class Server(Listener):
    def __init__(
        self,
        skep: str,
        warehouse: Path,
        log: Path,
        flags: list[str],
        environment: Mapping[str, str],
    ) -> None:
        self.skep, self.warehouse, self.password = skep, warehouse, secrets.token_hex()
        command = [skep, "serve", "--warehouse", str(warehouse), *flags]
        super().__init__(command, {**environment, "SKEP_PASSWORD": self.password}, log)

    def connect(self) -> psycopg.Connection:
        address = f"host=127.0.0.1 port={self.port} user=skep sslmode=disable"
        return psycopg.connect(address, password=self.password, autocommit=True)


@contextmanager
def serving(skep: str) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as directory:
        warehouse, log = Path(directory, "warehouse"), Path(directory, "log")
        with closing(Server(skep, warehouse, log, ["--memory-limit", "1GB"], {})) as server:
            yield server


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def median(work: Callable[[], object], runs: int) -> str:
    return milliseconds(statistics.median(seconds(work) for _ in range(runs)))


def milliseconds(elapsed: float) -> str:
    return f"{elapsed * 1000:.2f} ms"


def latency(server: Server) -> Figures:
    script = [server.skep, "--warehouse", str(server.warehouse), "-S", "-e", "SELECT 1"]
    run = partial(subprocess.run, script, check=True, capture_output=True)
    yield "`skep -e 'SELECT 1'`, the whole process", median(run, 20)
    yield "Connecting and logging in", median(lambda: server.connect().close(), 20)
    with server.connect() as client:
        yield "`SELECT 1`", median(lambda: client.pgconn.exec_(b"SELECT 1"), 2000)
        client.execute("CREATE TABLE small (n INT, s STRING)")
        insert = "INSERT INTO small VALUES (%s, %s)"
        yield "Committing a row", median(lambda: client.execute(insert, (1, "a")), 100)
        rows = [(n, "a") for n in range(10_000)]
        batch = partial(client.cursor().executemany, insert, rows)
        yield "10,000 INSERTs in one pipeline", median(batch, 1)


def partitions(server: Server) -> Figures:
    with server.connect() as client:
        client.execute("CREATE TABLE wide (n INT) PARTITIONED BY (day INT, hour INT)")
        for day, hour in ((day, hour) for day in range(4000) for hour in range(25)):
            (server.warehouse / f"wide/day={day}/hour={hour}").mkdir(parents=True)
        yield (
            "MSCK of 100,000 partitions",
            median(lambda: client.execute("MSCK REPAIR TABLE wide"), 1),
        )
        for condition in ("day = 77 AND hour = 7", "day > 3998 AND hour > 23"):
            query = f"SELECT * FROM wide WHERE {condition}"
            yield f"One of them, by `{condition}`", median(partial(client.execute, query), 9)
        client.execute("DROP TABLE wide PURGE")


def transfer(server: Server) -> Figures:
    def rate(work: Callable[[], object]) -> str:
        return f"{ROWS / min(seconds(work) for _ in range(3)) / 1e6:.1f} million rows/s"

    with server.connect() as client:
        yield (
            "Sending rows of 4 columns",
            rate(lambda: client.pgconn.exec_(b"SELECT * FROM events")),
        )
        client.execute("CREATE TABLE copied LIKE events")
        data = b"1\t0123456789abcdef0123456789abcdef\thttps://shop.example/item/1\t1.5\n" * 1000

        def copy_in() -> None:
            with client.cursor().copy("COPY copied FROM STDIN") as copy:
                for _ in range(ROWS // 1000):
                    copy.write(data)

        yield "COPY of such rows in", rate(copy_in)


def load(server: Server) -> Figures:
    with ExitStack() as stack, ThreadPoolExecutor(32) as pool:
        before = server.megabytes()
        clients = [stack.enter_context(server.connect()) for _ in range(500)]
        assert all(client.execute("SELECT 1").fetchone() == (1,) for client in clients)
        yield "Memory of 500 connections", f"{server.megabytes() - before} MB"
        heavy = [pool.submit(client.execute, HEAVY) for client in clients[:32]]
        waits = []
        while not all(query.done() for query in heavy):
            waits.append(seconds(lambda: clients[-1].pgconn.exec_(b"SELECT 1")))
            time.sleep(0.01)
        finished = sum(query.exception() is None for query in heavy)
        yield "32 large GROUP BYs at once in 1 GB", f"{finished} finish"
        yield (
            "`SELECT 1` meanwhile, 99th percentile",
            milliseconds(statistics.quantiles(waits, n=100)[98]),
        )


def stopping(server: Server) -> Figures:
    def worst(query: str, stop: Callable[[psycopg.Connection], object]) -> float:
        times = []
        for pause in (0.05, 0.1, 0.15, 0.2, 0.3):
            client = server.connect()
            client.pgconn.send_query(query.encode())
            time.sleep(pause)
            times.append(seconds(partial(stop, client)) + server.seconds_until_idle())
            client.close()
        return max(times)

    def disconnect(client: psycopg.Connection) -> None:
        with socket.socket(fileno=os.dup(client.fileno())) as wire:
            wire.shutdown(socket.SHUT_RDWR)

    for name, stop in (("cancel", psycopg.Connection.cancel), ("disconnect", disconnect)):
        slowest = max(worst(query, stop) for query in (HEAVY, ENDLESS))
        yield f"From a {name} until idle, worst of 10", f"{slowest * 1000:.0f} ms"


def soak(server: Server, duration: float) -> Figures:
    def visit(worker: int) -> None:
        with server.connect() as client:
            client.execute(
                f"CREATE TABLE soak{worker} PARTITIONED BY (p)"
                " AS SELECT id, id % 4 p FROM events LIMIT 1000"
            )
            client.execute(f"CREATE TEMPORARY TABLE mine AS SELECT * FROM soak{worker} ORDER BY id")
            client.execute(f"BEGIN; UPDATE soak{worker} SET id = id + 1; ROLLBACK")
            client.execute(f"INSERT OVERWRITE TABLE soak{worker} SELECT * FROM mine")
            with suppress(psycopg.errors.QueryCanceled):
                client.execute(f"SET LOCAL statement_timeout = 30; {HEAVY}")
            client.execute(f"DROP TABLE soak{worker} PURGE")

    def work(worker: int, until: threading.Event) -> int:
        visits = 0
        while not until.wait(0.5):
            visit(worker)
            visits += 1
        return visits

    visits = 0
    for fifth in range(1, 6):
        until = threading.Event()
        with ThreadPoolExecutor(4) as pool:
            threading.Timer(duration / 5, until.set).start()
            visits += sum(pool.map(work, range(4), [until] * 4))
        time.sleep(2)
        kept = (server.warehouse / ".skep").rglob("*")
        files = sum(path.is_file() and "trash" not in path.parts for path in kept)
        descriptors = len(list(server.proc("fd").iterdir()))
        state = f"{server.megabytes()} MB, {descriptors} descriptors, {files} files"
        yield f"After {duration * fifth / 5:.0f} s of mixed work, {visits} sessions", state


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run server", description=__doc__)
    parser.add_argument(
        "--soak", type=float, metavar="SECONDS", help="only run mixed work, this long"
    )
    options = parser.parse_args()
    print("| Measure | Result |\n|---|---:|")
    parts = [latency, partitions, transfer, load, stopping]
    for part in [lambda server: soak(server, options.soak)] if options.soak else parts:
        with serving(os.environ["SKEP_BIN"]) as server:
            with server.connect() as client:
                client.execute(EVENTS)
            for name, figure in part(server):
                print(f"| {name} | {figure} |", flush=True)


if __name__ == "__main__":
    main()
