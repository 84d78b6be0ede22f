"""A shortcut for the commonest request to a light model: one tiny image, and no options.

ASGI's task, messages and deadlines are a tenth of the CPU time of such a request, and it needs none
of them once its body is here. The shortcut refuses nothing: any doubt leaves a request to the app.
"""

import time
from asyncio import Future
from collections.abc import Callable, Mapping
from typing import Any

from fastapi import Response

from agnosia.errors import AgnosiaError, NotFoundError
from agnosia.schemas.verdict import verdict_json
from agnosia.serving.batching import Result, is_tiny
from agnosia.web.transport.admission import RequestIds, has_room, record_answer
from agnosia.web.transport.authentication import refusal
from agnosia.web.transport.forms import boundary_of, plain_files
from agnosia.web.transport.policy import RouteTable
from agnosia.web.transport.responses import error_response
from agnosia.web.worker import Worker

# It is given the request's id, and a verdict's JSON or the response for an error.
Answer = Callable[[bytes, bytes | Response], None]

_FOR_THE_APP = frozenset([b"origin", b"content-encoding", b"transfer-encoding"])


class TinyRequests:
    def __init__(self, worker: Worker, routes: RouteTable) -> None:
        self._worker = worker
        self._routes = routes
        self._ids = RequestIds()

    def take(self, scope: Mapping[str, Any], body: bytes, answer: Answer) -> bool:
        """Tell whether the request is taken. If so, `answer` is called once, later."""
        began, headers, path = time.perf_counter(), dict(scope["headers"]), scope["path"]
        route, name = self._routes.find(path)
        plain = route.direct_endpoint and scope["method"] == "POST" and not scope["query_string"]
        if not plain or not _FOR_THE_APP.isdisjoint(headers):
            return False
        if refusal(self._worker.settings, path, route.policy, headers.get(b"authorization", b"")):
            return False
        try:
            model = self._worker.model(name)
        except NotFoundError:
            return False
        served, admitted = model.deployment.served, model.admitted
        if served.light and body.startswith(b"--") and (boundary := boundary_of(scope)):
            files = plain_files(body, boundary) or []
            body = files[0][1] if len(files) == 1 else body
        if not (is_tiny(body, served) and has_room(self._worker, admitted, len(body))):
            return False
        request_id = self._ids.of(headers)

        def finish(future: Future[Result]) -> None:
            admitted.requests -= 1
            admitted.body_bytes -= len(body)
            if isinstance(result := future.result(), AgnosiaError):
                status, tag = result.status, {"X-Request-ID": request_id.decode()}
                answer(request_id, error_response(status, str(result), tag))
            else:
                status = 200
                answer(request_id, verdict_json(result))
            record_answer(model.monitor, route, "POST", request_id, status, began)

        admitted.requests += 1
        admitted.body_bytes += len(body)
        model.batcher.submit(body, served)[0].add_done_callback(finish)
        return True
