"""Just enough HTTP/2 to time Sync on a connection that is already open."""

import socket
import time

from .process import BenchError

DATA, HEADERS, SETTINGS = 0, 1, 4
END_STREAM, ACK, END_HEADERS = 1, 1, 4
REQUEST = {
    ":method": "POST",
    ":scheme": "http",
    ":authority": "localhost",
    ":path": "/cachegate.v1.CacheService/Sync",
    "content-type": "application/grpc",
}


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


class SyncClient:
    def __init__(self, address: str) -> None:
        host, port = address.split(":")
        self.socket = socket.create_connection((host, int(port)))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, 0))
        self.replies, self.stream = self.socket.makefile("rb"), -1

    def seconds_for_a_call(self) -> float:
        self.stream += 2
        literals = (f"\0{chr(len(name))}{name}{chr(len(value))}{value}" for name, value in REQUEST.items())
        headers = frame(HEADERS, END_HEADERS, self.stream, "".join(literals).encode())
        began = time.perf_counter()
        self.socket.sendall(headers + frame(DATA, END_STREAM, self.stream, bytes(5)))
        has_message = False
        while head := self.replies.read(9):
            kind, flags = head[3:5]
            self.replies.read(int.from_bytes(head[:3]))
            has_message |= kind == DATA
            if kind == SETTINGS and not flags & ACK:
                self.socket.sendall(frame(SETTINGS, ACK, 0))
            if kind == HEADERS and flags & END_STREAM:
                break
        if not has_message:
            raise BenchError("Sync failed")
        return time.perf_counter() - began
