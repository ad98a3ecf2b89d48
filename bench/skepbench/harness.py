"""Times the contenders of a case, compares their results, and prints the ratios."""

import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path


@dataclass(frozen=True, order=True)
class Measurement:
    seconds: float
    resident_bytes: int
    output: str
    busy: float | None = None
    """The measured process's CPU time, as a share of the time for which it ran."""


@dataclass(frozen=True)
class Contender:
    name: str
    run: Callable[[], Measurement]
    result: Callable[[Measurement], object]
    """What the run produced, in a form that is equal for all who got it right."""


@dataclass(frozen=True)
class Case:
    name: str
    ours: Sequence[Contender]
    peers: Sequence[Contender]


@dataclass(frozen=True)
class Bench:
    skep: Path
    data: Path
    scale: float
    runs: int
    only: re.Pattern[str]
    peers: bool

    def wants(self, case: str) -> bool:
        return self.only.search(case) is not None

    def scaled(self, factor: float) -> "Bench":
        scale = self.scale * factor
        return replace(self, scale=scale, data=self.data.with_name(f"scale-{scale:g}"))

    def script(self, warehouse: Path, sql: str, *flags: str) -> Measurement:
        """Runs the script form. The time is that of the whole process."""
        return measure([str(self.skep), "--warehouse", str(warehouse), "-S", *flags, "-e", sql])

    def once(self, name: str, make: Callable[[Path], object]) -> Path:
        """A directory that `make` fills, unless an earlier run has finished doing so."""
        directory, done = self.data / name, self.data / f"{name}.done"
        if not done.exists():
            print(f"making {name}", file=sys.stderr)
            make(emptied(directory))
            os.sync()
            done.touch()
        return directory

    def scratch(self, name: str) -> Path:
        return emptied(self.data / "scratch" / name)


Suite = Callable[[Bench], Iterator[Case]]


def emptied(directory: Path) -> Path:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    return directory


def literal(text: object) -> str:
    """A string literal that HiveQL and ClickHouse both read back as `text`."""
    return "'" + str(text).replace("\\", "\\\\").replace("'", "\\'") + "'"


def measure(command: Sequence[str]) -> Measurement:
    os.sync()
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            raise subprocess.CalledProcessError(process.returncode, command[0])
        output.seek(0)
        busy = (usage.ru_utime + usage.ru_stime) / seconds
        return Measurement(seconds, usage.ru_maxrss * 1024, output.read(), busy)


@dataclass(frozen=True, eq=False)
class Number:
    """Equal within the rounding by which engines' averages differ."""

    value: float

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Number) and math.isclose(
            self.value, other.value, rel_tol=1e-9, abs_tol=1e-6
        )


def printed_rows(measured: Measurement) -> object:
    """The result of a contender that prints tab-separated rows."""

    def cell(text: str) -> object:
        if re.fullmatch(r"-?\d+(\.\d*)?([eE][-+]?\d+)?", text):
            return Number(float(text))
        return "NULL" if text == "\\N" else text

    return [list(map(cell, line.split("\t"))) for line in measured.output.splitlines()]


def best_of(contender: Contender, runs: int) -> tuple[Measurement, object]:
    measurements = [contender.run() for _ in range(runs)]
    return min(measurements), contender.result(measurements[-1])


def report(suite: str, cases: Iterable[Case], bench: Bench) -> bool:
    """Prints a Markdown table. Returns whether all contenders agreed in every case."""
    print(f"\n## {suite}\n\n| Case | Contender | Seconds | Resident GB | Against the best peer |")
    print("|---|---|---:|---:|---:|")
    agreed, ratios = True, []
    for case in cases:
        peers = [(each, *best_of(each, bench.runs)) for each in case.peers if bench.peers]
        ours = [(each, *best_of(each, bench.runs)) for each in case.ours]
        best = min((measured.seconds for _, measured, _ in peers), default=None)
        expected = (peers or ours)[0][2]
        for contender, measured, result in ours + peers:
            ratio = ""
            if best and contender in case.ours:
                ratios.append(best / measured.seconds)
                ratio = f"{ratios[-1]:.2f}"
            if result != expected:
                agreed, ratio = False, "RESULT DIFFERS"
                print(f"{contender.name}: {result!r:.500}\nnot {expected!r:.500}", file=sys.stderr)
            cells = [case.name, contender.name, f"{measured.seconds:.3f}"]
            cells += [f"{measured.resident_bytes / 1e9:.2f}", ratio]
            print(f"| {' | '.join(cells)} |", flush=True)
    if ratios:
        mean = math.exp(sum(map(math.log, ratios)) / len(ratios))
        print(f"\nRatios: lowest {min(ratios):.2f}, geometric mean {mean:.2f}")
    shutil.rmtree(bench.data / "scratch", ignore_errors=True)
    return agreed
