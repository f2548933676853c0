"""Time actorgraph beside its peers and print a Markdown table. Exits with 1 if a program fails or is wrong."""

import argparse
import os
import platform
import sys
import time
import traceback
from importlib import import_module
from pathlib import Path

from benchmarks import report
from benchmarks.measuring import Result, measure


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the rows whose name contains one of these")
    parser.add_argument("--quick", action="store_true", help="repeat each program less")
    parser.add_argument("--chart", type=Path, metavar="PATH", help="also write the ratios as an SVG bar chart")
    table = parser.add_mutually_exclusive_group()
    table.add_argument("--growth", dest="table", action="store_const", const="growth", help="scaling and memory")
    table.add_argument("--wide", dest="table", action="store_const", const="wide", help="other shapes and sizes")
    parser.set_defaults(table="speed")
    return parser


def main() -> int:
    parser = _parser()
    options, began = parser.parse_intermixed_args(), time.monotonic()
    table, is_growth = import_module(f"benchmarks.{options.table}"), options.table == "growth"
    rows = [row for row in table.ROWS if not options.names or any(name in row.key for name in options.names)]
    if not rows:
        parser.error(f"no row has such a name. Choose from: {', '.join(row.key for row in table.ROWS)}.")
    if is_growth and options.chart:
        parser.error("--growth has no ratios to a peer, so no chart. Leave out --chart.")
    seconds = 0.0 if options.quick else getattr(table, "SECONDS", 5.0)
    print(report.heading(*(table.HEADINGS if is_growth else report.HEADINGS)), flush=True)
    results: list[Result] = []
    failures = 0
    for row in rows:
        try:
            measured = [] if is_growth else list(measure(row, seconds))
            print(*(row.lines(seconds) if is_growth else map(report.result_line, measured)), sep="\n", flush=True)
            results += measured
        except Exception as error:
            failures += 1
            traceback.print_exc()
            print(report.line(row.key, row.title, f"**failed**: {type(error).__name__}"), flush=True)
    machine = f"CPython {platform.python_version()}, {platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    print(f"\n{machine}; measured in {time.monotonic() - began:.0f} s.")
    if options.chart:
        options.chart.write_text(report.chart(results), encoding="utf-8")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
