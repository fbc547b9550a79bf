"""Redis: alone, under Sentinel, or as a cluster."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from .process import LOAD_CORE, Process, background, free_port, run, wait_until


class Redis:
    def __init__(self, stack: ExitStack, work: Path, *options: object, settings: str = 'save ""') -> None:
        """`settings` are lines of its config file."""
        self.port, folder = free_port(), Path(tempfile.mkdtemp(dir=work))
        self.address = f"127.0.0.1:{self.port}"
        self.config = {"url": f"redis://{self.address}"}
        (folder / "redis.conf").write_text(f"bind 127.0.0.1\nport {self.port}\ndir {folder}\n{settings}\n")
        command = ["redis-server", folder / "redis.conf", *options]
        self.start: Callable[[], Process] = lambda: stack.enter_context(background(LOAD_CORE, *command, port=self.port))
        self.process = self.start()

    def call(self, *command: object) -> str:
        return run("redis-cli", "-p", self.port, *command)

    def field(self, name: str) -> str:
        """Of INFO, or nothing if it has none of that name."""
        return self.call("info").partition(f"\n{name}:")[2].partition("\n")[0].strip()

    def info(self, name: str) -> int:
        return int(self.field(name))

    def await_replication(self) -> None:
        wait_until("the Redis replica is in step", lambda: self.field("master_link_status") == "up")


# By default a primary waits 5 s for further replicas before it serves the first.
SYNC_AT_ONCE = ("--repl-diskless-sync-delay", 0)


class Sentinels:
    """A primary, its replica and three Sentinels."""

    def __init__(self, stack: ExitStack, work: Path) -> None:
        self.primary = Redis(stack, work, *SYNC_AT_ONCE)
        self.replica = Redis(stack, work, *SYNC_AT_ONCE, "--replicaof", "127.0.0.1", self.primary.port)
        self.replica.await_replication()
        settings = f"sentinel monitor main 127.0.0.1 {self.primary.port} 2\nsentinel down-after-milliseconds main 5000"
        self.sentinels = [Redis(stack, work, "--sentinel", settings=settings) for _ in range(3)]
        self.config = {"sentinel": {"master": "main", "urls": [each.config["url"] for each in self.sentinels]}}
        wait_until("the Sentinels have met", lambda: all("sentinels=3" in s.field("master0") for s in self.sentinels))

    def await_promotion(self) -> None:
        def agree() -> bool:
            return all(self.replica.address in sentinel.field("master0") for sentinel in self.sentinels)

        wait_until("the Sentinels name the new primary", agree)


class Cluster:
    """Three shards. With `replicated`, each has a replica, and the others serve on while one is down."""

    def __init__(self, stack: ExitStack, work: Path, *, replicated: bool = False) -> None:
        options = ["--cluster-enabled", "yes", "--cluster-require-full-coverage", "no", *SYNC_AT_ONCE]
        count = 6 if replicated else 3
        self.nodes = [Redis(stack, work, *options, "--cluster-port", free_port()) for _ in range(count)]
        self.config = {"cluster": {"urls": [node.config["url"] for node in self.nodes]}}
        addresses = [node.address for node in self.nodes]
        run("redis-cli", "--cluster", "create", *addresses, "--cluster-replicas", int(replicated), "--cluster-yes")
        wait_until("the cluster is up", lambda: all("state:ok" in node.call("cluster", "info") for node in self.nodes))
        self.primaries, self.replicas = self.nodes[:3], self.nodes[3:]
        for replica in self.replicas:
            replica.await_replication()

    def replica_of(self, primary: Redis) -> Redis:
        return next(replica for replica in self.replicas if replica.info("master_port") == primary.port)
