"""What happens to Redis. Each event starts its own servers, and lasts until they have settled."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from .process import run, wait_until
from .redis import SYNC_AT_ONCE, Cluster, Redis, Sentinels


class Event(ABC):
    goal: int | None = 5000  # fewer keys than this are read again
    invalidates_per_second = 100
    spares_other_shards = False  # whether all of their Invalidates must succeed
    config: Mapping[str, object]  # the gateways' `redis` section

    @abstractmethod
    def __init__(self, stack: ExitStack, work: Path) -> None: ...

    def prepare(self) -> set[int]:
        """Runs once the cache is warm. Returns the keys on the Cluster shard that will fail, if there is one."""
        return set()

    @abstractmethod
    def happen(self) -> None: ...


class SentinelFailover(Event):
    def __init__(self, stack: ExitStack, work: Path) -> None:
        self.servers = Sentinels(stack, work)
        self.config = self.servers.config

    def happen(self) -> None:
        leader = self.servers.sentinels[0]
        wait_until("a failover begins", lambda: leader.call("sentinel", "failover", "main").strip() == "OK")
        self.servers.await_promotion()
        self.servers.primary.await_replication()


class SentinelCrash(SentinelFailover):
    goal = None

    def happen(self) -> None:
        self.servers.primary.process.child.kill()
        self.servers.await_promotion()


class ClusterFailover(Event):
    of_the_log = True

    def __init__(self, stack: ExitStack, work: Path) -> None:
        self.cluster = Cluster(stack, work, replicated=True)
        self.config = self.cluster.config

    def prepare(self) -> set[int]:
        def has_log(node: Redis) -> bool:
            return node.call("exists", "cachegate:control").strip() == "1"

        self.old = next(node for node in self.cluster.primaries if has_log(node) == self.of_the_log)
        self.new = self.cluster.replica_of(self.old)
        return {int(name.rpartition(":")[2]) for name in self.old.call("keys", "*:e:product:*").split()}

    def happen(self) -> None:
        self.new.call("cluster", "failover")
        self.old.await_replication()


class ShardKilled(ClusterFailover):
    of_the_log = False
    invalidates_per_second = 18
    spares_other_shards = True

    def happen(self) -> None:
        self.old.process.child.kill()
        wait_until("its replica is promoted", lambda: self.new.field("role") == "master")


class Standalone(Event):
    options: tuple[object, ...] = ()

    def __init__(self, stack: ExitStack, work: Path) -> None:
        self.stack, self.work = stack, work
        self.redis = Redis(stack, work, *SYNC_AT_ONCE, *self.options)
        self.config = self.redis.config

    def happen(self) -> None:
        before = self.redis.field("master_replid")
        self.change_identity()
        wait_until("Redis has a new identity", lambda: self.redis.field("master_replid") != before)

    @abstractmethod
    def change_identity(self) -> None: ...

    def back_up(self) -> None:
        run("redis-cli", "-p", self.redis.port, "--rdb", self.work / "backup.rdb")


class AofRestart(Standalone):
    options = ("--appendonly", "yes")
    AWAY_SECONDS = 0.6

    def prepare(self) -> set[int]:
        # Replaying every fill would take longer than the restart may.
        self.redis.call("bgrewriteaof")
        wait_until("the AOF is rewritten", lambda: not self.redis.info("aof_rewrite_in_progress"))
        return set()

    def change_identity(self) -> None:
        began = time.monotonic()
        self.redis.process.child.terminate()
        self.redis.process.child.wait()
        # Loading 100,000 entries takes about the other half.
        time.sleep(max(0, began + self.AWAY_SECONDS / 2 - time.monotonic()))
        self.redis.process = self.redis.start()
        wait_until("Redis has loaded", lambda: not self.redis.info("loading"))


class Backup(Standalone):
    goal = 1000

    def change_identity(self) -> None:
        self.back_up()


class FirstReplica(Standalone):
    goal = 1000

    def change_identity(self) -> None:
        Redis(self.stack, self.work, "--replicaof", "127.0.0.1", self.redis.port).await_replication()


class BacklogEnds(Standalone):
    goal = 1000

    def __init__(self, stack: ExitStack, work: Path) -> None:
        super().__init__(stack, work)
        self.back_up()

    def change_identity(self) -> None:
        self.redis.call("config", "set", "repl-backlog-ttl", 1)


EVENTS: dict[str, type[Event]] = {
    "sentinel-failover": SentinelFailover,
    "cluster-failover": ClusterFailover,
    "aof-restart": AofRestart,
    "backup": Backup,
    "first-replica": FirstReplica,
    "backlog-ends": BacklogEnds,
    "shard-killed": ShardKilled,
    "sentinel-crash": SentinelCrash,
}
