"""The command line and table that every runner has."""

import argparse
import os
import resource
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

from .bench import BENCHES, Bench
from .process import LOAD_CORE, BenchError


def parser(about: str | None, cases: Iterable[str], seconds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=about, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, default=BENCHES.parent / "target/release/cachegate")
    parser.add_argument("--seconds", type=int, default=seconds, help="of each measurement (default: %(default)s)")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"all unless named: {', '.join(cases)}")
    return parser


def run_cases(
    arguments: argparse.Namespace, cases: Iterable[str], header: list[str], row: Callable[[Bench, str], list[str]]
) -> int:
    """Prints a Markdown table with a row for each case, and returns the exit code."""
    if unknown := set(arguments.cases) - set(cases):
        sys.exit(f"unknown case {', '.join(sorted(unknown))}; there are {', '.join(cases)}")
    if not arguments.binary.is_file():
        sys.exit(f"{arguments.binary} is missing; run `cargo build --release`, or give --binary")
    os.sched_setaffinity(0, {int(LOAD_CORE)})
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the servers are stopped

    def show(name: str, cells: list[str]) -> None:
        padded = (cell.ljust(len(title)) for cell, title in zip(cells, header, strict=True))
        print(f"| {name:{max(map(len, cases))}} | {' | '.join(padded)} |", flush=True)

    show("Case", header)
    show("---", ["---"] * len(header))
    failed = False
    with ExitStack() as stack:
        bench = Bench(stack, arguments.binary.resolve(), arguments.seconds)
        for name in arguments.cases or cases:
            try:
                show(name, row(bench, name))
            except BenchError as error:
                print(f"{name}: {error}", file=sys.stderr, flush=True)
                failed = True
    return int(failed)
