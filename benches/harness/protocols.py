"""Warm servers of the Redis protocol and HTTP, and the stock programs that load them."""

import csv
import json
import re
import resource
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from .bench import Bench
from .gateway import Gateway
from .process import LOAD_CORE, SERVER_CORE, BenchError, Process, background, free_port, run

KEYS = 20_000
# For nginx, which would fail requests once its cache of open files had used up the limit.
OPEN_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)[1] - 200
PAGE = ["product", "price", "stock", "rating", "seller"]


class Figures(NamedTuple):
    rate: float  # keys a second
    p99_ms: float
    cpu_us_per_key: float


@dataclass
class Listener:
    process: Process
    port: int


def redis_keys(namespace: str) -> list[str]:
    """With twelve digits, as redis-benchmark writes them."""
    return [f"{namespace}:{key:012}" for key in range(1, KEYS)]


@contextmanager
def warm_gateway(bench: Bench, namespaces: Sequence[str] = ("product",)) -> Iterator[tuple[Gateway, int, int]]:
    """With its ports for the Redis protocol and HTTP."""
    resp, http = free_port(), free_port()
    config = {"resp": {"listen": f"127.0.0.1:{resp}"}, "http": {"listen": f"127.0.0.1:{http}"}}
    policies = {name: {"http": {"max_age": "10m", "public": True}} for name in namespaces}
    with bench.fleet(1, policies, config) as [gateway]:
        for keys in map(redis_keys, namespaces):
            commands = "".join(f"MGET {' '.join(keys[at : at + 100])}\n" for at in range(0, len(keys), 100))
            rows = run("redis-cli", "-p", resp, input=commands).splitlines()
            if [json.loads(row)["id"] for row in rows] != list(range(1, KEYS)):
                raise BenchError("wrong or missing answers over the Redis protocol")
        yield gateway, resp, http


@contextmanager
def warm_redis(bench: Bench, program: str, namespaces: Sequence[str] = ("product",)) -> Iterator[Listener]:
    if not shutil.which(program):
        raise BenchError(f"{program} is not on PATH")
    port = free_port()
    options = ["--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", bench.work]
    with background(SERVER_CORE, program, *options, port=port) as process:
        commands = "".join(f"SET {key} {'x' * 250}\r\n" for name in namespaces for key in redis_keys(name))
        run("redis-cli", "-p", port, "--pipe", input=commands)
        yield Listener(process, port)


@contextmanager
def warm_nginx(bench: Bench) -> Iterator[Listener]:
    """With every row in its `proxy_cache`, and no gateway left behind it, so that a miss would fail."""
    port = free_port()
    with warm_gateway(bench) as (gateway, _, http):
        folder = bench.work / f"nginx-{port}"
        folder.mkdir()
        (folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; error_log stderr;
            events {{}}
            http {{
                access_log off; keepalive_requests 100000000; open_file_cache max={OPEN_FILES};
                proxy_temp_path temp; proxy_cache_path cache levels=1 keys_zone=rows:16m;
                server {{
                    listen 127.0.0.1:{port};
                    location / {{ proxy_pass http://127.0.0.1:{http}; proxy_cache rows; }}
                }}
            }}""")
        with background(SERVER_CORE, "nginx", "-p", folder, "-c", "nginx.conf", port=port) as process:
            run("curl", "--silent", "--fail", "--noproxy", "*", f"http://127.0.0.1:{port}/v1/product/[1-{KEYS - 1}]")
            gateway.process.child.kill()
            yield Listener(process, port)


def per_cpu_second(count: int, cpu_seconds: float, p99_ms: float) -> Figures:
    """Neither redis-benchmark nor wrk can fill the server's core, so the rate is for each second of its CPU."""
    return Figures(count / cpu_seconds, p99_ms, cpu_seconds * 1e6 / count)


def redis_benchmark(bench: Bench, server: Listener, connections: int, pipeline: int) -> Figures:
    count = bench.seconds * (700_000 if pipeline > 1 else 80_000)
    options = ["-p", server.port, "--csv", "-c", connections, "-P", pipeline, "-r", KEYS, "-n", count]
    before = server.process.cpu_seconds()
    report = run("taskset", "-c", LOAD_CORE, "redis-benchmark", *options, "GET", "product:__rand_int__")
    figures = next(csv.DictReader(line for line in report.splitlines() if line.startswith('"')))
    return per_cpu_second(count, server.process.cpu_seconds() - before, float(figures["p99_latency_ms"]))


def wrk(bench: Bench, server: Listener) -> Figures:
    script = bench.work / "wrk.lua"
    script.write_text(f"""
        function request() return wrk.format("GET", "/v1/product/" .. math.random({KEYS - 1})) end
        function done(summary, latency) print("figures", summary.requests, latency:percentile(99) / 1000) end""")
    options = ["-t1", "-c50", f"-d{bench.seconds}s", "-s", script, f"http://127.0.0.1:{server.port}"]
    before = server.process.cpu_seconds()
    report = run("taskset", "-c", LOAD_CORE, "wrk", *options)
    if re.search("Non-2xx|Socket errors", report):
        raise BenchError(f"wrong or missing answers:\n{report}")
    count, p99_ms = report.partition("figures")[2].split()
    return per_cpu_second(int(count), server.process.cpu_seconds() - before, float(p99_ms))
