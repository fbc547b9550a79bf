"""Stock Redis clients, with their default settings, against a real gateway.

Each takes the same steps and gives its replies as a list: GET, MGET, a transaction, DEL, a refused SET, and a flush.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import redis

from support import PRODUCT, ROOT, TOKEN, gateway, run

SOURCES = Path(__file__).with_name("redis_clients")


def redis_py(url: str) -> list[Any]:
    with redis.Redis.from_url(url, decode_responses=True) as cache:
        steps: list[Any] = [cache.get("product:1"), cache.mget("product:2", "product:404")]
        transaction = cache.pipeline()
        transaction.get("product:2")
        transaction.exists("product:404")
        steps += [transaction.execute(), cache.delete("product:1")]
        with pytest.raises(redis.ResponseError) as refusal:
            cache.set("product:1", "x")
        return [*steps, str(refusal.value), cache.execute_command("CACHEGATE.FLUSH", "product")]


def redis_cli(url: str) -> list[Any]:
    commands = """GET product:1
        MGET product:2 product:404
        MULTI
        GET product:2
        EXISTS product:404
        EXEC
        DEL product:1
        SET product:1 x
        CACHEGATE.FLUSH product
        """
    # redis-cli takes an empty user name for a user's.
    output = run("redis-cli", "-u", url.replace("//:", "//default:"), "--json", stdin=commands.rstrip())
    steps = [json.loads(line.removeprefix("error:")) for line in output.splitlines()]
    assert steps[2:5] == ["OK", "QUEUED", "QUEUED"]
    return steps[:2] + steps[5:]


CLIENTS: dict[str, Callable[[str], list[Any]]] = {
    "redis-cli": redis_cli,
    "redis-py": redis_py,
    "ioredis": lambda url: json.loads(run("node", SOURCES / "ioredis.mjs", url)),
    "node-redis": lambda url: json.loads(run("node", SOURCES / "node-redis.mjs", url)),
    "redigo": lambda url: json.loads(run(ROOT / "target/clients/go/redigo", url)),
}


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("has_token", [True, False])
def test_reads_and_invalidates(client: str, has_token: bool, tmp_path: Path) -> None:
    settings: dict[str, Any] = {} if has_token else {"auth": None}
    with gateway(tmp_path, {"product": PRODUCT}, **settings) as server:
        login = f":{TOKEN}@" if has_token else ""
        got, several, transaction, deleted, refusal, flushed = CLIENTS[client](
            f"redis://{login}127.0.0.1:{server.ports['resp']}"
        )
        kettle, teapot = (answer.json for answer in server.get("product", "1", "2"))
        assert (got, several, transaction, deleted, flushed) == (kettle, [teapot, None], [teapot, 0], 1, "OK")
        assert "write there" in refusal
        assert server.status()["namespaces"][0]["invalidations"] >= 1
