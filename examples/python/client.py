"""Reads products through cachegate and invalidates the first: python client.py KEY..."""

import json
import os
import sys
import time
from pathlib import Path

import grpc
from cachegate.v1 import cache_pb2, cache_pb2_grpc

TARGET = "dns:///" + os.environ.get("CACHEGATE_ADDR", "127.0.0.1:50051")
METADATA = [("authorization", "Bearer " + os.environ.get("CACHEGATE_TOKEN", ""))]
SERVICE_CONFIG = (Path(__file__).parent.parent / "service-config.json").read_text()  # Round-robin and retries.
DEADLINE_SECONDS = 5
RETRY_PAUSES_SECONDS = [0.5, 1, 2, 4, 8]


def describe(answer: cache_pb2.GetResponse) -> str:
    if not answer.found:
        return "absent"
    row = json.loads(answer.json)  # Python's integers keep every digit.
    return f"{row['id']} {row['name']}"


def invalidate(cache: cache_pb2_grpc.CacheServiceStub, key: str) -> None:
    """Call it after the commit. If it fails in the end, readers may get the old row until its `ttl`."""
    request = cache_pb2.InvalidateRequest(namespace="product", keys=[key])
    for pause in [*RETRY_PAUSES_SECONDS, None]:
        try:
            cache.Invalidate(request, timeout=DEADLINE_SECONDS, metadata=METADATA)
            return
        except grpc.RpcError as error:
            if pause is None or error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                raise
            print(f"retrying: {error.details()}", file=sys.stderr)
            time.sleep(pause)


def main(keys: list[str]) -> None:
    with grpc.insecure_channel(TARGET, options=[("grpc.service_config", SERVICE_CONFIG)]) as channel:
        cache = cache_pb2_grpc.CacheServiceStub(channel)

        get = cache_pb2.GetRequest(namespace="product", key=keys[0])
        print("get:", describe(cache.Get(get, timeout=DEADLINE_SECONDS, metadata=METADATA)))

        batch = cache_pb2.BatchGetRequest(namespace="product", keys=keys)
        for answer in cache.BatchGet(batch, timeout=DEADLINE_SECONDS, metadata=METADATA).results:
            print("batch:", describe(answer))

        invalidate(cache, keys[0])
        print("invalidated:", keys[0])


if __name__ == "__main__":
    main(sys.argv[1:] or ["1"])
