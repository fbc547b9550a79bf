"""Just enough HTTP/2 to time single calls on a connection that is already open."""

import socket

from .process import BenchError

DATA, HEADERS, SETTINGS, WINDOW_UPDATE = 0, 1, 4, 8
END_STREAM, ACK, END_HEADERS = 1, 1, 4
REQUEST = {
    ":method": "POST",
    ":scheme": "http",
    ":authority": "localhost",
    "content-type": "application/grpc",
}


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


class Client:
    def __init__(self, address: str) -> None:
        host, port = address.split(":")
        self.socket = socket.create_connection((host, int(port)))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, 0))
        self.socket.sendall(frame(WINDOW_UPDATE, 0, 0, (1 << 30).to_bytes(4)))
        self.replies, self.stream = self.socket.makefile("rb"), -1

    def call(self, method: str, *fields: str) -> bytes:
        """Takes the request's first fields, each a short text, and returns the encoded reply."""
        self.stream += 2
        # Pseudo-headers must come first.
        request = {":path": f"/cachegate.v1.CacheService/{method}"} | REQUEST
        literals = (f"\0{chr(len(name))}{name}{chr(len(value))}{value}" for name, value in request.items())
        headers = frame(HEADERS, END_HEADERS, self.stream, "".join(literals).encode())
        message = b"".join(bytes([number << 3 | 2, len(text)]) + text.encode() for number, text in enumerate(fields, 1))
        self.socket.sendall(headers + frame(DATA, END_STREAM, self.stream, len(message).to_bytes(5) + message))
        reply = b""
        while head := self.replies.read(9):
            kind, flags = head[3:5]
            payload = self.replies.read(int.from_bytes(head[:3]))
            if kind == DATA:
                reply += payload
            if kind == SETTINGS and not flags & ACK:
                self.socket.sendall(frame(SETTINGS, ACK, 0))
            if kind == HEADERS and flags & END_STREAM:
                break
        if not reply:
            raise BenchError(f"{method} failed")
        return reply
