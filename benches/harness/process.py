"""Child processes, each pinned to its cores."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# The server under test has one core. The load, Redis and the databases share another.
SERVER_CORE, LOAD_CORE = "0", "1"


class BenchError(Exception):
    """A case that gave no valid figure."""


_ports_given: set[int] = set()


def free_port() -> int:
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port: int = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def run(*command: object, **options: Any) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        raise BenchError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
    return str(done.stdout)


def wait_until(what: str, holds: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            raise BenchError(f"gave up waiting until {what}")
        time.sleep(0.005)


class Process:
    def __init__(self, child: subprocess.Popen[bytes]) -> None:
        self.child = child

    def end(self, signal: int) -> None:
        self.child.send_signal(signal)
        self.child.wait()

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.child.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def resident_bytes(self, *, peak: bool = False) -> int:
        status = Path(f"/proc/{self.child.pid}/status").read_text()
        return int(status.split("VmHWM:" if peak else "VmRSS:")[1].split()[0]) * 1024


@contextmanager
def background(cores: str, *command: object, port: int | None = None, **options: Any) -> Iterator[Process]:
    """Runs a command until the block ends. With `port`, the block starts once that takes connections."""
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen(["taskset", "-c", cores, *map(str, command)], stdout=log, stderr=log, **options)

        def listens() -> bool:
            if child.poll() is not None:
                log.seek(0)
                raise BenchError(f"{command[0]} did not start:\n{log.read()}")
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            if port:
                wait_until(f"{command[0]} listens", listens)
            yield Process(child)
        finally:
            child.kill()
            child.wait()
