"""uvicorn's HTTP protocol, with a shortcut for requests that arrive whole and hold a tiny image.

This is the only use of uvicorn's private parts, and the reason that its version is pinned.
"""

from functools import partial
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from agnosia.web.transport.tiny_requests import TinyRequests

_VERDICT = (
    b"HTTP/1.1 200 OK\r\n%scontent-length: %d\r\ncontent-type: application/json\r\n"
    b"x-request-id: %s\r\n%s\r\n%s"
)


class ShortcutProtocol(HttpToolsProtocol):
    """Offers a request to `tiny_requests` before it starts an ASGI task for it."""

    def __init__(self, tiny_requests: TinyRequests, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._tiny_requests = tiny_requests
        self._parsing = False
        self._begun: tuple[RequestResponseCycle, Any] | None = None

    def data_received(self, data: bytes | memoryview) -> None:
        self._parsing = True
        try:
            super().data_received(data)
        finally:
            self._parsing = False
        if self._begun:
            (cycle, app), self._begun = self._begun, None
            ready = not (cycle.more_body or self.flow.write_paused)
            answer = partial(self._answer, cycle)
            if not (ready and self._tiny_requests.take(cycle.scope, bytes(cycle.body), answer)):
                super()._start_asgi_task(cycle, app)

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        """uvicorn calls this after the headers, when the body may be in the same packet."""
        if self._parsing:
            self._begun = cycle, app
        else:
            super()._start_asgi_task(cycle, app)

    def _answer(self, cycle: RequestResponseCycle, request_id: bytes, answer: Any) -> None:
        if not isinstance(answer, bytes):
            return super()._start_asgi_task(cycle, answer)
        cycle.response_started = cycle.response_complete = True
        if not self.transport.is_closing():
            usual = b"".join([b"%s: %s\r\n" % header for header in cycle.default_headers])
            closing = b"" if cycle.keep_alive else b"connection: close\r\n"
            self.transport.write(_VERDICT % (usual, len(answer), request_id, closing, answer))
            if closing:
                self.transport.close()
        return self.on_response_complete()
