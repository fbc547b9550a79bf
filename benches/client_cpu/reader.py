"""reader.py resp|grpc PORT NAMESPACE... prints its CPU, in µs, for one call that reads a key of each namespace."""

import sys
import time
from collections.abc import Callable

import grpc
import redis
from cachegate.v1 import cache_pb2, cache_pb2_grpc

CALLS = 5000

Read = Callable[[str], object]


def by_resp(port: str, namespaces: list[str]) -> Read:
    cache = redis.Redis(port=int(port), host="127.0.0.1", decode_responses=True)
    if len(namespaces) == 1:
        return lambda key: cache.get(f"{namespaces[0]}:{key}")
    return lambda key: all(cache.mget([f"{namespace}:{key}" for namespace in namespaces]))


def by_grpc(port: str, namespaces: list[str]) -> Read:
    cache = cache_pb2_grpc.CacheServiceStub(grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]))
    if len(namespaces) == 1:
        return lambda key: cache.Get(cache_pb2.GetRequest(namespace=namespaces[0], key=key)).json

    def page(key: str) -> bool:
        request = cache_pb2.MultiGetRequest(gets=[cache_pb2.GetRequest(namespace=each, key=key) for each in namespaces])
        return all(result.answer.json for result in cache.MultiGet(request).results)

    return page


def cpu_us(read: Read) -> float:
    started = time.process_time()
    for key in range(1, CALLS + 1):
        assert read(f"{key:012}")
    return (time.process_time() - started) * 1e6 / CALLS


if __name__ == "__main__":
    reader = {"resp": by_resp, "grpc": by_grpc}[sys.argv[1]](sys.argv[2], sys.argv[3:])
    cpu_us(reader)  # To warm up.
    print(cpu_us(reader))
