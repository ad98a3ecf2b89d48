"""The funnel job on local disk, HDFS and S3, with the bytes and requests that it takes."""

import os
import re
import secrets
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from . import funnel
from .harness import Bench, Case, Contender, Measurement, literal
from .server import Server
from .tables import TextTable, fingerprint
from .weblogs import STANDARD

SERVICE = Path(__file__).parents[2] / "tests" / "site" / "service"
UNAVAILABLE = 3
MOST_PASSES = 2.005
"""Two, and the ends of the lines that cross from one range into the next."""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return int(holder.getsockname()[1])


@contextmanager
def service(kind: str, directory: Path, port: int, variables: dict[str, str]) -> Iterator[bool]:
    """Yields whether it runs. If this machine cannot have it, it has said why."""
    command = [str(SERVICE), kind, str(directory), str(port)]
    environment = {**os.environ, **variables}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        try:
            is_ready = process.stdout is not None and bool(process.stdout.readline())
            if not is_ready and process.wait() != UNAVAILABLE:
                raise subprocess.CalledProcessError(process.returncode, command)
            yield is_ready
        finally:
            process.terminate()


@dataclass
class Store:
    bench: Bench
    table: TextTable
    name: str
    root: str
    variables: dict[str, str] = field(default_factory=dict)
    traffic: list[int] = field(default_factory=list)
    """Of the last run: bytes read, bytes written, and requests."""

    def script(self, sql: str) -> None:
        command = [str(self.bench.skep), "--warehouse", str(self.warehouse()), "-S", "-e", sql]
        subprocess.run(command, env={**os.environ, **self.variables}, check=True)

    def warehouse(self) -> Path:
        return self.bench.data / "scratch" / f"warehouse on {self.name}"

    def load(self) -> None:
        columns, partition = self.table.hive_columns(), f"PARTITION (pt='{funnel.HOUR}')"
        source = literal(self.table.directory)
        fill = f"LOAD DATA LOCAL INPATH {source} INTO TABLE r_wa_funnel {partition}"
        if "://" not in self.root:
            fill = f"ALTER TABLE r_wa_funnel ADD {partition} LOCATION {source}"
        self.script(
            f"ALTER DATABASE default SET LOCATION {literal(self.root)};"
            f" CREATE EXTERNAL TABLE r_wa_funnel ({columns}) PARTITIONED BY (pt string); {fill}"
        )

    def counters(self, server: Server, log: Path) -> list[int]:
        if "://" not in self.root:
            io = dict(re.findall(r"(\w+): (\d+)", server.proc("io").read_text()))
            return [int(io["rchar"]), int(io["wchar"]), int(io["syscr"]) + int(io["syscw"])]
        url = re.findall(r"metrics at (\S+)", log.read_text())[0]
        page = build_opener(ProxyHandler({})).open(url).read().decode()
        metrics = dict(re.findall(r"^skep_storage_(\w+)_total (\d+)", page, re.MULTILINE))
        return [int(metrics[name]) for name in ("read_bytes", "written_bytes", "requests")]

    def run(self) -> Measurement:
        """The time is the statement's, from the client's side, with its commit."""
        self.script("DROP TABLE IF EXISTS firsts PURGE; CREATE TABLE firsts LIKE r_wa_funnel")
        job = funnel.forms(STANDARD)[0].replace("${SRCTIME}", funnel.HOUR)
        log, flags = self.bench.scratch("log") / "server", ["--metrics-listen", "127.0.0.1:0"]
        flags += ["--allow-local-files", str(self.bench.data)]
        server = Server(str(self.bench.skep), self.warehouse(), log, flags, self.variables)
        with closing(server), server.connect() as client:
            os.sync()
            before, start = self.counters(server, log), time.perf_counter()
            client.execute(f"INSERT OVERWRITE TABLE firsts PARTITION (pt='x') {job}".encode())
            seconds = time.perf_counter() - start
            after = self.counters(server, log)
            self.traffic = [new - old for new, old in zip(after, before, strict=True)]
            return Measurement(seconds, server.megabytes("VmHWM") << 20, "")

    def passes(self) -> float:
        return self.traffic[0] / sum(file.stat().st_size for file in self.table.directory.iterdir())

    def result(self, _: Measurement) -> object:
        if "://" in self.root and self.passes() > MOST_PASSES:
            return f"the input was read {self.passes():.3f} times"
        copy = self.bench.scratch("result")
        self.script(f"dfs -get {self.root}/firsts/pt=x {copy}")
        return fingerprint(copy)


def suite(bench: Bench) -> Iterator[Case]:
    table = STANDARD.table(bench)
    hdfs_port, s3_port = free_port(), free_port()
    key = {
        "AWS_ACCESS_KEY_ID": "bench",
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(),
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{s3_port}",
        "NO_PROXY": "*",
    }
    remote = [
        ("hdfs", hdfs_port, Store(bench, table, "HDFS", f"hdfs://127.0.0.1:{hdfs_port}/bench")),
        ("s3", s3_port, Store(bench, table, "S3", "s3://skep/bench", key)),
    ]
    stores, skipped = [Store(bench, table, "local disk", str(bench.scratch("disk")))], []
    with ExitStack() as stack:
        for kind, port, store in remote:
            if stack.enter_context(service(kind, bench.scratch(kind), port, store.variables)):
                stores.append(store)
            else:
                skipped.append(store.name)
        for store in stores:
            store.load()
        yield Case("funnel", [Contender(each.name, each.run, each.result) for each in stores], [])

    print("\n| Store | MB read | Times the input | MB written | Requests, or system calls |")
    print("|---|---:|---:|---:|---:|")
    for store in stores:
        read, written, requests = store.traffic
        figures = f"{read / 1e6:.1f} | {store.passes():.3f} | {written / 1e6:.1f} | {requests}"
        print(f"| {store.name} | {figures} |")
    for name in skipped:
        print(f"\n{name} is skipped: this machine cannot run it.")
