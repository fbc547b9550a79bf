"""Ports, child processes, waiting, and a gateway over a small SQLite shop."""

import contextlib
import json
import os
import random
import socket
import sqlite3
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import grpc
from cachegate.v1 import cache_pb2, cache_pb2_grpc

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ["CACHEGATE_BINARY"]).resolve()
PATIENCE_SECONDS = 90
PORT_NAMES = ("grpc", "resp", "http", "admin")
TOKEN = "admin-token-for-these-tests"
PRODUCT = {"origin": "shop", "query": "SELECT id, name, price FROM product WHERE id = :key", "key": {"type": "int"}}

T = TypeVar("T")
Env = Mapping[str, str]

# Below the range of outgoing connections, which could otherwise take a port before its server starts.
_PORTS = iter(random.sample(range(10_000, 32_000), 2_000))
_HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_port() -> int:
    return next(port for port in _PORTS if not listens(port))


def eventually(what: str, probe: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := probe()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.1)
    return value


def http_get(port: int, path: str, token: str = "") -> tuple[int, str]:
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", headers={"Authorization": f"Bearer {token}"})
    try:
        with _HTTP.open(request, timeout=PATIENCE_SECONDS) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()


def environment(extra: Env | None) -> dict[str, str]:
    """Leaves out what would point a child at the user's own proxy, collector, gateway or cluster."""
    foreign = ("OTEL_", "CACHEGATE_", "HELM_")
    own = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    return {**own, "no_proxy": "127.0.0.1,localhost", "KUBECONFIG": os.devnull, **(extra or {})}


def attempt(
    *command: object, env: Env | None = None, stdin: str = "", cwd: Path = ROOT
) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    return subprocess.run(
        words, env=environment(env), input=stdin, cwd=cwd, text=True, capture_output=True, timeout=PATIENCE_SECONDS
    )


def run(*command: object, env: Env | None = None, stdin: str = "") -> str:
    result = attempt(*command, env=env, stdin=stdin)
    assert result.returncode == 0, f"{command} failed:\n{result.stdout}{result.stderr}"
    return result.stdout


@contextlib.contextmanager
def running(
    *command: object, port: int | None = None, env: Env | None = None, cwd: Path = ROOT
) -> Iterator[subprocess.Popen[bytes]]:
    """A child, once it listens on `port`. pytest shows its output if the test fails."""
    words = [str(word) for word in command]
    with subprocess.Popen(words, env=environment(env), cwd=cwd, stdin=subprocess.DEVNULL) as child:
        try:
            if port:
                eventually(f"{words[0]} listens", lambda: child.poll() is not None or listens(port))
                assert child.poll() is None, f"{words[0]} ended"
            yield child
        finally:
            child.kill()


@contextlib.contextmanager
def redis(port: int) -> Iterator[str]:
    options = ["--bind", "127.0.0.1", "--port", port, "--save", "", "--maxmemory", "64mb", "--loglevel", "warning"]
    with running("redis-server", *options, port=port):
        yield f"redis://127.0.0.1:{port}"


def make_shop(folder: Path) -> str:
    """The compose example's rows in SQLite; returns the URL."""
    with contextlib.closing(sqlite3.connect(folder / "shop.db")) as database:
        database.executescript((ROOT / "examples/compose/shop.sql").read_text())
    return f"sqlite:{folder / 'shop.db'}"


@dataclass
class Gateway:
    process: subprocess.Popen[bytes]
    ports: Mapping[str, int]
    token: str

    def status(self) -> Any:
        return json.loads(http_get(self.ports["admin"], "/status.json", self.token)[1])

    def get(self, namespace: str, *keys: str) -> list[cache_pb2.GetResponse]:
        with grpc.insecure_channel(f"127.0.0.1:{self.ports['grpc']}", [("grpc.enable_http_proxy", 0)]) as channel:
            request = cache_pb2.BatchGetRequest(namespace=namespace, keys=keys)
            metadata = [("authorization", f"Bearer {self.token}")]
            reply = cache_pb2_grpc.CacheServiceStub(channel).BatchGet(request, PATIENCE_SECONDS, metadata)
            return list(reply.results)


@contextlib.contextmanager
def gateway(
    folder: Path, policies: Mapping[str, object], admin_host: str = "127.0.0.1", **more: object
) -> Iterator[Gateway]:
    ports = {name: free_port() for name in PORT_NAMES}
    config = {
        "listen": f"127.0.0.1:{ports['grpc']}",
        "admin_listen": f"{admin_host}:{ports['admin']}",
        "resp": {"listen": f"127.0.0.1:{ports['resp']}"},
        "http": {"listen": f"127.0.0.1:{ports['http']}"},
        "origins": {"shop": {"url": make_shop(folder), "timeout": "30s"}},
        "auth": {"clients": [{"name": "test", "token": TOKEN, "read": ["*"], "invalidate": ["*"], "admin": True}]},
        **more,
    }
    (folder / "cachegate.yaml").write_text(json.dumps(config))
    (folder / "namespaces").mkdir()
    for namespace, policy in policies.items():
        (folder / f"namespaces/{namespace}.yaml").write_text(json.dumps(policy))
    with running(BINARY, "serve", "--config", folder / "cachegate.yaml", port=ports["admin"]) as process:
        eventually("the gateway is ready", lambda: http_get(ports["admin"], "/readyz")[0] == 200)
        yield Gateway(process, ports, TOKEN)
