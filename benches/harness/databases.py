"""The three origins, each with the same `product` table, whose rows are about 256 bytes of JSON."""

import getpass
import hashlib
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from .process import LOAD_CORE, BenchError, Process, background, free_port, run, wait_until

ROWS = 200_000
COLUMNS = "id BIGINT PRIMARY KEY, name VARCHAR(40), price DECIMAL(10,2), body VARCHAR(200)"
SELECT = "SELECT id, name, price, body FROM"


class Query(NamedTuple):
    at: float  # as `time.time` counts
    connection: int
    keys: set[int]


class MariaDB:
    def __init__(self, stack: ExitStack, work: Path, *settings: str) -> None:
        self.port, self.socket = free_port(), f"--socket={work}/db.sock"
        self.url = f"mysql://root@127.0.0.1:{self.port}/shop"
        self.client: list[object] = ["mariadb", "--no-defaults", "-uroot", self.socket, "-N", "--unbuffered", "shop"]
        common = ["--no-defaults", f"--datadir={work}/db", f"--user={getpass.getuser()}"]
        run("mariadb-install-db", *common, "--auth-root-authentication-method=normal")
        listen = ["--bind-address=127.0.0.1", f"--port={self.port}", self.socket]
        sizes = ["--innodb-buffer-pool-size=512M", "--max-allowed-packet=128M", "--group-concat-max-len=128M"]
        command = ["mariadbd", *common, *listen, *sizes, *settings]
        self.start: Callable[[], Process] = lambda: stack.enter_context(background(LOAD_CORE, *command, port=self.port))
        self.process = self.start()
        run("mariadb", "--no-defaults", "-uroot", self.socket, "-e", "CREATE DATABASE shop")
        self.tables: set[str] = set()
        self.products("product", ROWS)

    def restart(self) -> None:
        self.process.end(signal.SIGTERM)
        self.process = self.start()

    def sql(self, statements: str) -> str:
        return run(*self.client, input=statements)

    def counter(self, name: str) -> int:
        return int(self.sql(f"SHOW GLOBAL STATUS LIKE '{name}'").split()[1])

    @contextmanager
    def logging(self) -> Iterator[None]:
        """Start the gateways inside it: MariaDB logs no parameters for a statement that was prepared before."""
        self.sql("TRUNCATE mysql.general_log; SET GLOBAL log_output = 'TABLE', GLOBAL general_log = 1")
        try:
            yield
        finally:
            self.sql("SET GLOBAL general_log = 0")

    def logged(self, since: float = 0) -> list[Query]:
        """The prepared statements that ran under the last `logging`, in order."""
        columns = "UNIX_TIMESTAMP(event_time), thread_id, SUBSTRING_INDEX(argument, 'WHERE', -1)"
        wanted = f"command_type = 'Execute' AND event_time >= FROM_UNIXTIME({since})"
        lines = self.sql(f"SELECT {columns} FROM mysql.general_log WHERE {wanted} ORDER BY 1").splitlines()
        if any("?" in line for line in lines):
            raise BenchError("the database logged a query without its keys")
        rows = (line.split("\t") for line in lines)
        return [Query(float(at), int(thread), set(map(int, re.findall(r"\d+", terms)))) for at, thread, terms in rows]

    def table(self, name: str, columns: str, rows: str) -> str:
        """Makes the table unless an earlier case has, and returns its name."""
        if name not in self.tables:
            # These two let InnoDB fill an empty table in bulk.
            bulk = "SET unique_checks = 0, foreign_key_checks = 0"
            self.sql(f"CREATE TABLE {name} ({columns}); {bulk}; INSERT INTO {name} {rows}")
            self.tables.add(name)
        return name

    def products(self, name: str, count: int) -> str:
        cells = "seq, CONCAT('Product ', seq), seq % 9999 / 100, CONCAT(SHA2(seq, 512), SHA2(seq, 256))"
        return self.table(name, COLUMNS, f"SELECT {cells} FROM seq_1_to_{count}")

    def numbers(self, count: int) -> str:
        """A table of nothing but ids."""
        return self.table(f"numbers_{count}", "id BIGINT PRIMARY KEY", f"SELECT seq FROM seq_1_to_{count}")

    def documents(self, count: int, size: int) -> str:
        """Returns the query for rows of `size` bytes of hashes, which hardly compress."""
        body = f"(SELECT GROUP_CONCAT(SHA2(seq, 512) SEPARATOR '') FROM seq_1_to_{size // 128})"
        columns = "id BIGINT PRIMARY KEY, body LONGTEXT"
        name = self.table(f"documents_{count}_{size}", columns, f"SELECT seq, {body} FROM seq_1_to_{count}")
        return f"SELECT id, body FROM {name} WHERE id = :key"


class Postgres:
    def __init__(self, stack: ExitStack, *more_settings: str) -> None:
        initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        if not initdb:
            raise BenchError("PostgreSQL is not installed")
        self.stack, self.programs, self.port = stack, Path(initdb).resolve().parent, free_port()
        self.url = f"postgres://postgres@127.0.0.1:{self.port}/postgres"
        self.client: list[object] = [self.programs / "psql", "-XAtq", "-v", "ON_ERROR_STOP=1", self.url]
        data = stack.enter_context(tempfile.TemporaryDirectory())
        self.options: dict[str, Any] = {"cwd": data}
        if os.getuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(data, "nobody")
            self.options["user"] = "nobody"
        run(initdb, "-D", data, "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-sync", **self.options)
        listen = ["-p", self.port, "--listen_addresses=127.0.0.1", "--unix_socket_directories="]
        settings = ["--shared_buffers=512MB", "--fsync=off", *more_settings]
        self.command = [self.programs / "postgres", "-D", data, *listen, *settings]
        self.process = self.start()
        body = "encode(sha512(n::text::bytea) || sha256(n::text::bytea), 'hex')"
        rows = f"SELECT n, 'Product ' || n, n % 9999 / 100.0, {body} FROM generate_series(1, {ROWS}) n"
        self.sql(f"CREATE TABLE product ({COLUMNS}); INSERT INTO product {rows}; VACUUM ANALYZE product")

    def start(self) -> Process:
        server = self.stack.enter_context(background(LOAD_CORE, *self.command, port=self.port, **self.options))
        # SIGKILL would leave its children and shared memory behind.
        self.stack.callback(server.end, signal.SIGINT)
        wait_until("PostgreSQL is up", lambda: subprocess.call([self.programs / "pg_isready", "-qd", self.url]) == 0)
        return server

    def restart(self) -> None:
        self.process.end(signal.SIGINT)
        self.process = self.start()

    def sql(self, statements: str) -> str:
        return run(*self.client, input=statements)


def make_sqlite(work: Path) -> str:
    """Returns its URL."""

    def body(text: bytes) -> str:
        return hashlib.sha512(text).hexdigest() + hashlib.sha256(text).hexdigest()

    rows = ((n, f"Product {n}", n % 9999 / 100, body(b"%d" % n)) for n in range(1, ROWS + 1))
    with closing(sqlite3.connect(work / "shop.db")) as database, database:
        database.execute(f"CREATE TABLE product ({COLUMNS})")
        database.executemany("INSERT INTO product VALUES (?, ?, ?, ?)", rows)
    return f"sqlite:{work}/shop.db"
