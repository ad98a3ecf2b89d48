"""The funnel job and TPC-H on 1 and 2 workers of one thread each, and what they shuffle."""

import mmap
import os
import re
import secrets
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path

from . import funnel, tpch
from .harness import Bench, Case, Contender, Measurement, emptied, printed_rows
from .server import Listener, Server
from .tables import fingerprint
from .weblogs import STANDARD

UNITS = {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}
PROJECTED_WORKERS = (10, 100)
BYTES_PER_SECOND = 10e9 / 8
TOUCHED_BYTES = 4 << 30


@dataclass(frozen=True)
class Cluster:
    server: Server
    workers: list[Listener]

    def run(self, sql: str) -> Measurement:
        """The time is the statement's alone, and the memory is the workers' peak so far."""
        with self.server.connect() as client:
            client.execute("SET skep.output=hive; SET skep.distribute=always")
            start = time.perf_counter()
            cursor = client.execute(sql.encode())
            rows = cursor.fetchall() if cursor.description else []
            seconds = time.perf_counter() - start
        resident = sum(worker.megabytes("VmHWM") for worker in self.workers) << 20
        return Measurement(seconds, resident, "\n".join("\t".join(map(str, row)) for row in rows))


@contextmanager
def cluster_of(bench: Bench, warehouse: Path, size: int) -> Iterator[Cluster]:
    secret = {"SKEP_CLUSTER_SECRET": secrets.token_hex()}
    with ExitStack() as stack:
        logs = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workers = []
        # Each worker stands for a machine with one core, which also does its network's work.
        for number, core in zip(range(size), cycle(sorted(os.sched_getaffinity(0)))):
            command = ["taskset", "-c", str(core), str(bench.skep), "worker", "--threads", "1"]
            worker = Listener(command, secret, logs / f"worker-{number}")
            workers.append(stack.enter_context(closing(worker)))
        flags = ["--workers", ",".join(f"127.0.0.1:{worker.port}" for worker in workers)]
        flags += ["--threads", "1", "--allow-local-files", str(bench.data)]
        server = Server(str(bench.skep), warehouse, logs / "server", flags, secret)
        yield Cluster(stack.enter_context(closing(server)), workers)


@dataclass
class Totals:
    """Of one workload, with each statement's best time."""

    name: str
    one_worker: float = 0
    two_workers: float = 0
    divided_bytes: float = 0
    """Half of these rows stay on their worker, and the other half is what this counts."""
    copied_bytes: float = 0
    """Rows that go to every worker."""

    def count_bytes(self, plan: str) -> None:
        for line, number, unit in re.findall(r"(.*)shuffled: ([\d.]+) (\w+)", plan):
            if ": every row" in line:
                self.copied_bytes += float(number) * UNITS[unit]
            else:
                self.divided_bytes += float(number) * UNITS[unit]

    def measured(self) -> list[str]:
        times = [self.one_worker, self.two_workers, self.one_worker / self.two_workers]
        sizes = [self.divided_bytes, self.copied_bytes]
        return [self.name, *(f"{t:.2f}" for t in times), *(f"{size / 1e6:.0f}" for size in sizes)]

    def projected(self, workers: int) -> list[str]:
        """For the same data. Each worker receives while it does no other work."""
        from_others = (workers - 1) / workers
        received = (2 * self.divided_bytes / workers + self.copied_bytes) * from_others
        seconds = 2 * self.two_workers / workers + received / BYTES_PER_SECOND
        sizes = [received * workers, received]
        return [self.name, str(workers), *(f"{size / 1e6:.0f}" for size in sizes), f"{seconds:.2f}"]


def touch_memory() -> None:
    """A virtual machine hands free pages back to its host, and pays to get them again.

    That can double the time of a job that writes gigabytes, so it is paid before the clock starts.
    """
    with mmap.mmap(-1, TOUCHED_BYTES, mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(TOUCHED_BYTES // mmap.PAGESIZE)


def cases(
    bench: Bench,
    warehouse: Path,
    statements: dict[str, str],
    totals: Totals,
    written: Path | None = None,
) -> Iterator[Case]:
    """One worker stands as the peer, so each ratio is what the second worker gains."""

    def timed(cluster: Cluster, sql: str) -> Measurement:
        if written:
            emptied(written)
        os.sync()
        if written:
            touch_memory()
        measured = cluster.run(sql)
        times[len(cluster.workers)].append(measured.seconds)
        return measured

    def result(measured: Measurement) -> object:
        return fingerprint(written) if written else printed_rows(measured)

    with cluster_of(bench, warehouse, 1) as one, cluster_of(bench, warehouse, 2) as two:
        for name, sql in statements.items():
            times: dict[int, list[float]] = {1: [], 2: []}
            contenders = [
                Contender(label, partial(timed, cluster, sql), result)
                for label, cluster in [("2 workers", two), ("1 worker", one)]
            ]
            yield Case(name, contenders[:1], contenders[1:])
            totals.one_worker += min(times[1], default=0)
            totals.two_workers += min(times[2])
            totals.count_bytes(two.run(f"EXPLAIN ANALYZE {sql}").output)


def print_table(heading: list[str], rows: Iterable[list[str]]) -> None:
    print(f"\n| {' | '.join(heading)} |\n|---|{'---:|' * (len(heading) - 1)}")
    for row in rows:
        print(f"| {' | '.join(row)} |")


def suite(bench: Bench) -> Iterator[Case]:
    workloads = []
    if bench.wants(name := "Funnel job"):
        warehouse = bench.scratch("funnel")
        bench.script(warehouse, funnel.declarations(STANDARD.table(bench)))
        insert = funnel.insert(funnel.forms(STANDARD)[1]).replace("${SRCTIME}", funnel.HOUR)
        workloads.append(Totals(name))
        written = warehouse / funnel.TARGET / f"pt={funnel.HOUR}"
        yield from cases(bench, warehouse, {name: insert}, workloads[-1], written)
    for stored_as, workload in [("textfile", "TPC-H, text"), ("parquet", "TPC-H, Parquet")]:
        named = {f"{workload}, Q{number}": sql for number, sql in enumerate(tpch.queries(), 1)}
        if queries := {name: sql for name, sql in named.items() if bench.wants(name)}:
            workloads.append(Totals(workload))
            warehouse = tpch.warehouse(bench, stored_as)
            yield from cases(bench, warehouse, queries, workloads[-1])
    print_table(
        ["Work", "1 worker, s", "2 workers, s", "Ratio", "Divided, MB", "Copied, MB"],
        (totals.measured() for totals in workloads),
    )
    print_table(
        ["Projection", "Workers", "Shuffled, MB", "To each worker, MB", "At least, s"],
        (totals.projected(workers) for totals in workloads for workers in PROJECTED_WORKERS),
    )
