"""How connections reach the workers."""

import socket
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager

from agnosia.errors import UnavailableError

_BACKLOG = 2048  # As uvicorn's.


class Address:
    """The server's listening sockets. Connections wait in them while a worker is replaced."""

    def __init__(self, first: socket.socket) -> None:
        self._sockets = [first]
        host, port = first.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def spread(self, workers: int) -> list[socket.socket]:
        """Return a socket for each worker.

        On one socket the quickest worker takes a whole burst of connections, and keeps them. Linux
        spreads connections evenly over separate sockets.
        """
        first = self._sockets[0]
        if workers == 1 or sys.platform != "linux":
            return [first] * workers
        first.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        while len(self._sockets) < workers:
            self._sockets.append(another := _new_socket(first.family))
            another.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            another.bind(first.getsockname())
            another.listen(_BACKLOG)
        return self._sockets

    def close(self) -> None:
        for listener in self._sockets:
            listener.close()


@contextmanager
def listening(host: str, port: int) -> Iterator[Address]:
    """Take the address. Listening before SO_REUSEPORT is set shuts out any other server."""
    with _new_socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as first:
        try:
            first.bind((host, port))
            first.listen(_BACKLOG)
        except OSError as error:
            raise UnavailableError(
                f"Cannot listen on {host}:{port}: {error.strerror}. "
                "Choose another --port or --host."
            ) from error
        with closing(Address(first)) as address:
            yield address


def _new_socket(family: int) -> socket.socket:
    new = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    new.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if sys.platform != "win32":  # There it would allow a second server on the port.
        new.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return new
