"""Commits through a database's own client, on a connection that stays open."""

import multiprocessing
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.sharedctypes import Synchronized

from .databases import MariaDB, Postgres
from .process import BenchError


@contextmanager
def writer(server: MariaDB | Postgres) -> Iterator[Callable[[str], None]]:
    """Gives a function that returns once its statement has committed."""
    with subprocess.Popen(list(map(str, server.client)), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:

        def commit(statement: str) -> None:
            assert client.stdin and client.stdout
            client.stdin.write(f"{statement}; SELECT 1;\n".encode())
            client.stdin.flush()
            if not client.stdout.readline():
                raise BenchError(f"the database refused {statement}")

        yield commit


@contextmanager
def paced_commits(server: MariaDB | Postgres, rate: int, statement: Callable[[int], str]) -> Iterator[None]:
    """Commits `rate` statements a second until the block ends, and fails if it fell behind."""
    began, stop = time.monotonic(), multiprocessing.Event()
    count: Synchronized[int] = multiprocessing.Value("i")

    def keep_committing() -> None:
        with writer(server) as commit:
            while not stop.is_set():
                time.sleep(max(0, began + count.value / rate - time.monotonic()))
                commit(statement(count.value))
                count.value += 1

    process = multiprocessing.get_context("fork").Process(target=keep_committing)
    process.start()
    try:
        yield
    finally:
        stop.set()
        process.join()
    if (reached := count.value / (time.monotonic() - began)) < 0.95 * rate:
        raise BenchError(f"only {reached:.0f} commits a second were made")
