"""The command line and table that every runner has."""

import argparse
import os
import resource
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from .bench import BENCHES, Bench
from .process import LOAD_CORE, BenchError


def parser(about: str | None, cases: Iterable[str], seconds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=about, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, default=BENCHES.parent / "target/release/cachegate")
    parser.add_argument("--seconds", type=int, default=seconds, help="of each measurement (default: %(default)s)")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"all unless named: {', '.join(cases)}")
    return parser


class Table(NamedTuple):
    cases: Iterable[str]
    header: list[str]
    row: Callable[[Bench, str], list[str]]

    def show(self, name: str, cells: list[str]) -> None:
        padded = (cell.ljust(len(title)) for cell, title in zip(cells, self.header, strict=True))
        print(f"| {name:{max(map(len, self.cases))}} | {' | '.join(padded)} |", flush=True)


def run_cases(
    arguments: argparse.Namespace, cases: Iterable[str], header: list[str], row: Callable[[Bench, str], list[str]]
) -> int:
    return run_tables(arguments, [Table(cases, header, row)])


def run_tables(arguments: argparse.Namespace, tables: list[Table]) -> int:
    """Prints Markdown tables with a row for each case, and returns the exit code."""
    cases = [name for table in tables for name in table.cases]
    if unknown := set(arguments.cases) - set(cases):
        sys.exit(f"unknown case {', '.join(sorted(unknown))}; there are {', '.join(cases)}")
    if not arguments.binary.is_file():
        sys.exit(f"{arguments.binary} is missing; run `cargo build --release`, or give --binary")
    os.sched_setaffinity(0, {int(LOAD_CORE)})
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the servers are stopped

    failed, separator = False, ""
    with ExitStack() as stack:
        bench = Bench(stack, arguments.binary.resolve(), arguments.seconds)
        for table in tables:
            names = [name for name in arguments.cases or cases if name in table.cases]
            if names:
                print(end=separator)
                separator = "\n"
                table.show("Case", table.header)
                table.show("---", ["---"] * len(table.header))
            for name in names:
                try:
                    table.show(name, table.row(bench, name))
                except BenchError as error:
                    print(f"{name}: {error}", file=sys.stderr, flush=True)
                    failed = True
    return int(failed)
