"""What the load generator takes and gives."""

from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

TIERS = {"l1": 1, "l2": 2, "origin": 3, "filter": 4}


@dataclass(frozen=True)
class Load:
    connections: int = 8
    streams: int = 32  # calls in flight on each connection
    batch: int = 1  # keys in each call
    keys: int = 20_000
    first: int = 1  # the lowest id
    order: str = "zipf"  # or uniform, once, or the path of a file of ids
    seconds: int = 0  # 0 stands for --seconds
    namespaces: str = "product"  # several, with commas between them, share the ids
    template: str = "{}"  # makes a key from an id
    token: str = ""
    invalidate_percent: int = 0  # of calls
    rate: int = 0  # keys a second; 0 for as many as are answered
    absent: bool = False  # whether the right answer is "no such row"
    never_read: bool = False
    multi_get: bool = False  # in place of BatchGet, each key in the namespace of its id

    def warm_up(self) -> "Load":
        """Reads each of this load's keys once."""
        batch = 100 if self.keys > 100_000 else 1
        return replace(self, connections=4, streams=8, batch=batch, order="once", seconds=300, invalidate_percent=0)

    def arguments(self) -> list[str]:
        return [f"{name}={int(value) if isinstance(value, bool) else value}" for name, value in asdict(self).items()]


class Latency(NamedTuple):
    """In milliseconds."""

    p50: float
    p99: float
    max: float


@dataclass(frozen=True)
class Result:
    answered: int  # keys
    invalidated: int  # keys
    refused: int  # keys
    seconds: float
    by_tier: list[int]
    reads: Latency
    invalidations: Latency
    cpu_seconds: float  # of the servers under test

    @property
    def rate(self) -> float:
        return (self.answered + self.invalidated) / self.seconds

    @property
    def cpu_us_per_key(self) -> float:
        return self.cpu_seconds * 1e6 / (self.answered + self.invalidated)

    def share(self, tier: str) -> float:
        return self.by_tier[TIERS[tier]] / self.answered


@dataclass(frozen=True)
class Scenario:
    tier: str
    load: Load
    peer: str
    goal: float


SCENARIOS = {
    "l1-get": Scenario("l1", Load(8, 32, 1, 20_000, order="zipf"), "groupcache", 3.5),
    "l1-get-unpipelined": Scenario("l1", Load(50, 1, 1, 20_000, order="zipf"), "groupcache", 2.0),
    "l1-batch": Scenario("l1", Load(8, 4, 100, 20_000, order="zipf"), "groupcache", 5.0),
    "l2-get": Scenario("l2", Load(8, 32, 1, 20_000, order="uniform"), "aside", 4.0),
    "l2-batch": Scenario("l2", Load(8, 4, 100, 20_000, order="uniform"), "aside", 1.3),
    "cold-get": Scenario("origin", Load(8, 32, 1, 200_000, order="once"), "aside", 9.0),
}
