"""How connections reach the workers, and how answers leave them."""

import asyncio
import socket
import sys
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from agnosia.errors import UnavailableError


def reserve(host: str, port: int) -> socket.socket:
    """Bind the address, which fails if another server listens there."""
    reserved = _new_socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        reserved.bind((host, port))
    except OSError as error:
        reserved.close()
        raise UnavailableError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host."
        ) from error
    return reserved


def share(reserved: socket.socket, workers: int) -> None:
    """Prepare the address for that many workers, each of which then calls `for_worker`.

    On one socket the quickest worker takes a whole burst of connections, and keeps them. Linux
    spreads connections evenly over separate sockets.
    """
    if workers > 1 and sys.platform == "linux":
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    else:
        reserved.listen(2048)  # So that connections wait while a worker is replaced.


def for_worker(reserved: socket.socket) -> socket.socket:
    if sys.platform != "linux" or not reserved.getsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT):
        return reserved
    own = _new_socket(reserved.family)
    own.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    own.bind(reserved.getsockname())
    return own


def _new_socket(family: int) -> socket.socket:
    new = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    new.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if sys.platform != "win32":  # There it would allow a second server on the port.
        new.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return new


class OneWriteProtocol(HttpToolsProtocol):
    """Sends a verdict's head and body together: a second packet costs as much as a digit does."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._joining: Any = _Joining(transport)

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        if self.url == b"/classify" and self.scope["method"] == "POST":
            self.cycle.transport = self._joining


class _Joining:
    """A transport that holds the head of a 200 back, for answers whose body follows at once."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.close, self.is_closing = transport.close, transport.is_closing
        self._write, self._head = transport.write, b""

    def write(self, data: bytes) -> None:
        if data.startswith(b"HTTP/1.1 200"):
            self._head = data
        else:
            self._write(self._head + data)
            self._head = b""
