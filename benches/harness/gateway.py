"""The servers under test."""

import http.client
import json
from dataclasses import dataclass
from typing import Any

from .databases import SELECT
from .process import Process

Settings = dict[str, Any]

PRODUCT: Settings = {
    "origin": "shop",
    "query": f"{SELECT} product WHERE id = :key",
    "key": {"type": "int"},
    "ttl": "30m",
}
WITHOUT_L1: Settings = {"l1": {"enabled": False}}


@dataclass
class Server:
    process: Process
    address: str


@dataclass
class Gateway(Server):
    admin_port: int

    def fetch(self, path: str) -> tuple[int, bytes]:
        connection = http.client.HTTPConnection("127.0.0.1", self.admin_port, timeout=30)
        try:
            connection.request("GET", path)
            reply = connection.getresponse()
            return reply.status, reply.read()
        finally:
            connection.close()

    def is_ready(self) -> bool:
        return self.fetch("/readyz")[0] == 200

    def status(self) -> Any:
        return json.loads(self.fetch("/status.json")[1])
