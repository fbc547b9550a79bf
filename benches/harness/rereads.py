"""How many warm keys an event in Redis sends to the database again. `benches/README.md` has the method."""

import time
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from .bench import Bench
from .events import EVENTS, Event
from .gateway import Gateway
from .load import Load, Result

KEYS, READS_PER_SECOND = 100_000, 10_000
READS = Load(connections=8, streams=128, keys=KEYS, order="uniform", rate=READS_PER_SECOND)
EVERY_KEY = replace(READS.warm_up(), batch=100, rate=0)
# Reading these again is right, so they are not counted where there are writes.
WRITTEN = range(1, 1001)
# Longer than a lease, so that one which is not renewed shows.
QUIET_SECONDS = 3

HEADER = ["Keys read again", "Goal" + " " * 7, "Of the failed shard", "Gets failed", "Slowest ms", "Invalidates failed"]


class Case(NamedTuple):
    event: type[Event]
    writes: bool
    tenth: bool


VARIANTS = {"": (False, False), "-writes": (True, False), "-tenth": (True, True)}
CASES = {name + end: Case(event, *variant) for name, event in EVENTS.items() for end, variant in VARIANTS.items()}
# With no goal to meet, one case is enough.
del CASES["sentinel-crash-writes"], CASES["sentinel-crash-tenth"]


class Outcome(NamedTuple):
    cells: list[str]
    misses: list[str]


def measure(bench: Bench, case: Case, window: int, whole_window: bool) -> Outcome:
    database, written = bench.mariadb, set(WRITTEN if case.writes else ())
    small_l1 = {"l1": {"capacity": KEYS // 10 * bench.l1_bytes_per_row}} if case.tenth else {}
    with ExitStack() as stack:
        stack.enter_context(database.logging())
        event = case.event(stack, bench.work)
        config = {"redis": event.config, **small_l1}
        fleet = stack.enter_context(bench.fleet(2, {"product": {}}, config))
        read_every_key(bench, fleet)
        bench.await_invalidations(fleet[0])
        on_shard = event.prepare()
        # Without L1, a failed shard's keys have nowhere else to come from.
        excused = on_shard if case.tenth else set()

        with ExitStack() as loads:
            reading = loads.enter_context(bench.paced_load(fleet, READS))
            writing = [start_writes(loads, bench, fleet, event, keys) for keys in split(written, on_shard)]
            time.sleep(1)
            began = time.time()
            event.happen()
            ends = began + window
            is_quiet = not whole_window and wait_for_quiet(bench, ends, written | excused)
            if not is_quiet:
                time.sleep(max(0, ends - time.time()))
        if is_quiet:
            read_every_key(bench, fleet)
        queries = [query for query in database.logged(began) if is_quiet or query.at < ends]

    again = sum(len(query.keys - written - excused) for query in queries)
    own_share = sum(len(query.keys & on_shard - written) for query in queries)
    reads, writes = reading.result(), [each.result() for each in writing]
    cells = [
        f"{again:,}",
        f"under {event.goal:,}" if event.goal else "none",
        f"{own_share:,}{' more' if excused else ''}" if on_shard else "",
        f"{reads.refused:,}",
        f"{reads.reads.max:,.0f}",
        ", and on that shard ".join(f"{each.refused} of {each.refused + each.invalidated}" for each in writes),
    ]
    misses = []
    if event.goal and again >= event.goal:
        misses.append(f"{again:,} keys were read again")
    if event.spares_other_shards and writes and writes[0].refused:
        misses.append(f"{writes[0].refused} Invalidates failed on healthy shards")
    if (rate := (reads.answered + reads.refused) / reads.seconds) < 0.95 * READS_PER_SECOND:
        misses.append(f"only {rate:,.0f} reads a second ended")
    return Outcome(cells, misses)


def read_every_key(bench: Bench, fleet: list[Gateway]) -> None:
    for gateway in fleet:
        bench.load([gateway], EVERY_KEY)


def split(written: set[int], on_shard: set[int]) -> list[set[int]]:
    """The keys on healthy shards, and then those on the failing one, where there are any."""
    return [keys for keys in (written - on_shard, written & on_shard) if keys]


def start_writes(loads: ExitStack, bench: Bench, fleet: list[Gateway], event: Event, keys: set[int]) -> Future[Result]:
    """Invalidates the keys round and round, at their share of the event's rate."""
    file = bench.work / f"written-{min(keys)}"
    file.write_text("".join(f"{key}\n" for key in keys) * 100)
    rate = round(event.invalidates_per_second * len(keys) / len(WRITTEN))
    load = Load(connections=2, streams=128, order=str(file), invalidate_percent=100, rate=rate)
    return loads.enter_context(bench.paced_load(fleet, load))


def wait_for_quiet(bench: Bench, ends: float, ignored: set[int]) -> bool:
    """Returns whether the database went `QUIET_SECONDS` without a key that counts, before the window's end."""
    while time.time() + QUIET_SECONDS < ends:
        since = time.time()
        time.sleep(QUIET_SECONDS)
        if all(query.keys <= ignored for query in bench.mariadb.logged(since)):
            return True
    return False
