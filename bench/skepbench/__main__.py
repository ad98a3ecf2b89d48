"""Runs the chosen suites, and prints a table for each."""

import argparse
import os
import re
import sys
from functools import partial
from pathlib import Path

from . import cluster, columnar, formats, functions, funnel, metastore, scaling, storage, tpch, wire
from .harness import Bench, Suite, report

SUITES: dict[str, Suite] = {
    "funnel": funnel.first_rows,
    "funnel-parquet": columnar.suite,
    "arrange": funnel.arrangements,
    "formats": formats.suite,
    "functions": functions.suite,
    "tpch-text": partial(tpch.suite, "textfile"),
    "tpch-parquet": partial(tpch.suite, "parquet"),
    "tpch-orc": partial(tpch.suite, "orc"),
    "reports": tpch.reports,
    "buckets": scaling.buckets,
    "memory": scaling.memory,
    "growth": scaling.growth,
    "cluster": cluster.suite,
    "storage": storage.suite,
    "metastore": metastore.suite,
    "wire": wire.suite,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"{', '.join(SUITES)} or all (default: funnel)")
    parser.add_argument("--data", type=Path, required=True, help="where generated data is kept")
    parser.add_argument("--scale", type=float, default=1.0, help="share of the full data size")
    parser.add_argument("--runs", type=int, default=3, help="the best of this many runs counts")
    parser.add_argument("--only", default="", help="a pattern for the names of cases to run")
    parser.add_argument("--no-peers", action="store_true", help="time skep alone")
    options = parser.parse_args()
    names = list(SUITES) if options.suites == ["all"] else options.suites or ["funnel"]
    if unknown := [name for name in names if name not in SUITES]:
        parser.error(f"no suite is called {unknown[0]}")

    bench = Bench(
        skep=Path(os.environ["SKEP_BIN"]).resolve(),
        data=(options.data / f"scale-{options.scale:g}").resolve(),
        scale=options.scale,
        runs=options.runs,
        only=re.compile(options.only),
        peers=not options.no_peers,
    )
    agreed = [report(name, SUITES[name](bench), bench) for name in names]
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
