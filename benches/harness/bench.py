"""One run's servers. Those that cases share start when first needed."""

import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from .databases import MariaDB
from .gateway import PRODUCT, Gateway, Server, Settings
from .load import Latency, Load, Result
from .process import LOAD_CORE, SERVER_CORE, BenchError, Process, background, free_port, run, wait_until
from .redis import Redis

BENCHES = Path(__file__).resolve().parent.parent


class Bench:
    def __init__(self, stack: ExitStack, binary: Path, seconds: int) -> None:
        self.stack, self.binary, self.seconds = stack, binary, seconds
        self.work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # The developer's own tokens and collectors have no part in a measurement.
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("CACHEGATE_", "OTEL_"))}

    @cached_property
    def redis(self) -> Redis:
        return Redis(self.stack, self.work)

    @cached_property
    def mariadb(self) -> MariaDB:
        return MariaDB(self.stack, self.work)

    @cached_property
    def load_program(self) -> Path:
        run("rustc", "--edition=2024", "-O", "-o", self.work / "load", BENCHES / "load/main.rs")
        return self.work / "load"

    @cached_property
    def peer_program(self) -> Path:
        go_env = os.environ | {"GO111MODULE": "off", "GOPATH": "/usr/share/gocode", "CGO_ENABLED": "0"}
        run("go", "build", "-o", self.work / "peer", BENCHES / "peer/main.go", env=go_env)
        return self.work / "peer"

    @cached_property
    def l1_bytes_per_row(self) -> int:
        """What a product with an id of six digits counts against `l1.capacity`."""
        with self.gateway() as gateway:
            self.load([gateway], Load(keys=1000, first=100_001).warm_up())
            l1 = gateway.status()["l1"]
        return int(l1["bytes"] // l1["entries"])

    @contextmanager
    def peer(self, mode: str, database: str = "shop") -> Iterator[Server]:
        """A Go peer, on an emptied Redis."""
        self.redis.call("flushall")
        port, origin = free_port(), f"root@tcp(127.0.0.1:{self.mariadb.port})/{database}"
        command = [self.peer_program, mode, f"127.0.0.1:{port}", origin, self.redis.address]
        with background(SERVER_CORE, *command, port=port) as process:
            yield Server(process, f"127.0.0.1:{port}")

    def write_files(self, policies: dict[str, Settings], config: Settings) -> tuple[Path, int, int]:
        """Returns a replica's config file, its port and its admin port."""
        folder, port, admin_port = Path(tempfile.mkdtemp(dir=self.work)), free_port(), free_port()
        listeners = {"listen": f"127.0.0.1:{port}", "admin_listen": f"127.0.0.1:{admin_port}"}
        servers = {"redis": self.redis.config, "origins": {"shop": {"url": self.mariadb.url}}}
        (folder / "cachegate.yaml").write_text(json.dumps(listeners | servers | config))
        (folder / "namespaces").mkdir()
        for name, policy in policies.items():
            (folder / f"namespaces/{name}.yaml").write_text(json.dumps(PRODUCT | policy))
        return folder / "cachegate.yaml", port, admin_port

    @contextmanager
    def serve(
        self, file: Path, port: int, admin_port: int, /, cores: str = SERVER_CORE, **env: str
    ) -> Iterator[Gateway]:
        with background(cores, self.binary, "serve", "--config", file, port=admin_port, env=self.env | env) as process:
            gateway = Gateway(process, f"127.0.0.1:{port}", admin_port)
            wait_until("the gateway is ready", gateway.is_ready)
            yield gateway

    @contextmanager
    def fleet(
        self, replicas: int, policies: dict[str, Settings], config: Settings | None = None, **options: str
    ) -> Iterator[list[Gateway]]:
        """Gateways on an emptied Redis. Each policy is laid over PRODUCT, and `options` go to `serve`."""
        self.redis.call("flushall")
        with ExitStack() as stack:
            files = [self.write_files(policies, config or {}) for _ in range(replicas)]
            yield [stack.enter_context(self.serve(*each, **options)) for each in files]

    @contextmanager
    def gateway(self, policy: Settings | None = None, config: Settings | None = None) -> Iterator[Gateway]:
        with self.fleet(1, {"product": policy or {}}, config) as [gateway]:
            yield gateway

    def load_command(self, servers: Sequence[Server], load: Load) -> list[object]:
        addresses = ",".join(server.address for server in servers)
        arguments = replace(load, seconds=load.seconds or self.seconds).arguments()
        return [self.load_program, f"addresses={addresses}", *arguments]

    def load(
        self,
        servers: Sequence[Server],
        load: Load,
        tier: str | None = None,
        *,
        may_refuse: bool = False,
        stdin: int | None = None,
    ) -> Result:
        """Every answer must be right, and with `tier`, 99% must come from there."""
        command = self.load_command(servers, load)
        before = sum(server.process.cpu_seconds() for server in servers)
        report = json.loads(run("taskset", "-c", LOAD_CORE, *command, stdin=stdin))
        cpu = sum(server.process.cpu_seconds() for server in servers) - before
        incomplete = report["refused"] or not report["answered"] + report["invalidated"]
        if report["wrong"] or (incomplete and not may_refuse):
            statuses = [server.status() for server in servers if isinstance(server, Gateway)]
            errors = [each["errors"] for status in statuses for each in status["namespaces"] if each["errors"]]
            raise BenchError(f"wrong or missing answers: {report}; the gateways' errors: {errors}")
        answered, invalidated, seconds = report["answered"], report["invalidated"], report["seconds"]
        reads, invalidations = Latency(*report["read_ms"]), Latency(*report["invalidate_ms"])
        result = Result(answered, invalidated, report["refused"], seconds, report["by_tier"], reads, invalidations, cpu)
        if tier and result.share(tier) < 0.99:
            raise BenchError(f"answers did not come from {tier}: {report}")
        return result

    @contextmanager
    def paced_load(self, servers: Sequence[Server], load: Load) -> Iterator[Future[Result]]:
        """Keeps up a load with a `rate` until the block ends. Its calls may fail."""
        output, stop = os.pipe()
        with ThreadPoolExecutor() as pool:
            running = pool.submit(self.load, servers, replace(load, seconds=600), may_refuse=True, stdin=output)
            running.add_done_callback(lambda _: os.close(output))
            try:
                yield running
            finally:
                os.close(stop)

    def background_load(self, servers: Sequence[Server], load: Load) -> AbstractContextManager[Process]:
        return background(LOAD_CORE, *self.load_command(servers, load))

    def cachegate_bench(self, server: Server, *options: object, **env: str) -> Any:
        """The report of `cachegate bench`: a slower client than the load generator, but with TLS and fixed rates."""
        command = [self.binary, "bench", "product", "--json", "--addr", server.address, *options]
        return json.loads(run("taskset", "-c", LOAD_CORE, *command, env=self.env | env))

    def await_invalidations(self, gateway: Gateway) -> None:
        """On an emptied Redis, Invalidate waits until the new epoch is one lease old."""
        run(self.binary, "invalidate", "product", 0, "--addr", gateway.address, env=self.env)
