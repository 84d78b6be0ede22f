"""Sending a verdict in one packet, which saves 5 µs of CPU time for each on loopback.

This is the only use of uvicorn's private parts, and the reason that its version is pinned.
"""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class OneWriteProtocol(HttpToolsProtocol):
    """Sends a verdict's head and body together: uvicorn alone sends them in two writes."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._joining: Any = _JoiningTransport(transport)

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        if self.url.endswith(b"/classify") and self.scope["method"] == "POST":
            self.cycle.transport = self._joining


class _JoiningTransport:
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
