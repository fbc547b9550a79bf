"""Redis, alone or as a cluster."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from .process import LOAD_CORE, Process, background, free_port, run, wait_until


class Redis:
    def __init__(self, stack: ExitStack, work: Path, *options: object) -> None:
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.config = {"url": f"redis://{self.address}"}
        command = ["redis-server", "--bind", "127.0.0.1", "--port", self.port, "--save", "", "--dir", work, *options]
        self.start: Callable[[], Process] = lambda: stack.enter_context(background(LOAD_CORE, *command, port=self.port))
        self.process = self.start()

    def call(self, *command: object) -> str:
        return run("redis-cli", "-p", self.port, *command)

    def info(self, name: str) -> int:
        return int(self.call("info").split(f"\n{name}:")[1].split()[0])


def start_cluster(stack: ExitStack, work: Path) -> dict[str, object]:
    """Starts three primaries, and returns the gateway's `redis` section for them."""
    nodes = []
    for bus in (free_port() for _ in range(3)):
        options = ["--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-config-file", f"nodes-{bus}.conf"]
        nodes.append(Redis(stack, work, *options))
    run("redis-cli", "--cluster", "create", *(node.address for node in nodes), "--cluster-yes")
    wait_until("the cluster is up", lambda: all("cluster_state:ok" in node.call("cluster", "info") for node in nodes))
    return {"cluster": {"urls": [node.config["url"] for node in nodes]}}
