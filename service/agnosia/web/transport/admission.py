"""What happens before a body is read: authentication, admission, limits, and the request's log.

This is plain ASGI, because FastAPI reads a declared body before its dependencies run.
"""

import os
import re
import time
from collections.abc import Awaitable
from itertools import count

from fastapi import Request
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agnosia.errors import AgnosiaError, BusyError, SlowClientError, TooLargeError
from agnosia.serving.hosted_model import Admitted, HostedModel
from agnosia.serving.logs import log
from agnosia.serving.metrics import Monitor
from agnosia.web import limits
from agnosia.web.transport.authentication import refusal
from agnosia.web.transport.compression import decompressing
from agnosia.web.transport.deadlines import BodyDeadlines
from agnosia.web.transport.policy import Policy, Route, RouteTable
from agnosia.web.transport.responses import error_response
from agnosia.web.worker import Worker

_MODEL = "agnosia.model"
_REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")
_CLIENT_LEFT = 499  # As nginx logs it.


def model_of(request: Request) -> HostedModel:
    """Return the model that the request's path chose."""
    model: HostedModel = request.scope[_MODEL]
    return model


def worker_of(request: Request) -> Worker:
    worker: Worker = request.app.state.worker
    return worker


class RequestIds:
    """Gives a request the id that it came with, if that is safe to log, or else a new one."""

    def __init__(self) -> None:
        self._numbers = count(int.from_bytes(os.urandom(8)) | 1 << 63)

    def of(self, headers: dict[bytes, bytes]) -> bytes:
        given = headers.get(b"x-request-id")
        return given if given and _REQUEST_ID.fullmatch(given) else b"%x" % next(self._numbers)


def has_room(worker: Worker, admitted: Admitted, size: int) -> bool:
    """Tell whether a model's queue can take one more request, with a body of this size."""
    return admitted.requests < limits.QUEUED_REQUESTS and not _holds_too_much(
        worker, admitted, size
    )


def record_answer(
    monitor: Monitor, route: Route, method: str, request_id: bytes, status: int, began: float
) -> None:
    """Note a request for the log and the metrics. It `began` at that `time.perf_counter()`."""
    seconds, quiet = time.perf_counter() - began, route.policy.quiet and status == 200
    if route.policy.queued:
        monitor.observed["request"].append(seconds)
    monitor.answered.append(
        (time.time(), request_id, method, route.template, status, seconds, quiet)
    )


class AdmissionMiddleware:
    def __init__(self, app: ASGIApp, worker: Worker, routes: RouteTable) -> None:
        self._app = app
        self._worker = worker
        self._routes = routes
        self._deadlines = BodyDeadlines()
        self._ids = RequestIds()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, headers = time.perf_counter(), dict(scope["headers"])
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        route, name = self._routes.find(path)
        request_id = self._ids.of(headers)
        status, monitor, policy = _CLIENT_LEFT, self._worker.monitor, route.policy

        def send_tagged(message: Message) -> Awaitable[None]:
            nonlocal status
            if "status" in message:
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id)]
            return send(message)

        try:
            credential = headers.get(b"authorization", b"")
            if refused := refusal(self._worker.settings, path, policy, credential):
                await refused(scope, receive, send_tagged)
            else:
                model = scope[_MODEL] = self._worker.model(name)
                monitor = model.monitor if route.concerns == "model" else monitor
                admitted = model.admitted if policy.queued else None
                await self._admit(route, admitted, headers, scope, receive, send_tagged)
        except AgnosiaError as error:
            closing = {"Connection": "close"} if isinstance(error, SlowClientError) else None
            await error_response(error.status, str(error), closing)(scope, receive, send_tagged)
        except ClientDisconnect:
            pass
        except Exception:
            log.exception("A request failed.", extra={"fields": {"request_id": request_id}})
            await error_response(500, "Internal error.")(scope, receive, send_tagged)
        return record_answer(monitor, route, scope["method"], request_id, status, began)

    async def _admit(
        self,
        route: Route,
        admitted: Admitted | None,
        headers: dict[bytes, bytes],
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        limit, declared = _body_limit(route.policy, headers), int(headers.get(b"content-length", 0))
        if declared > limit:
            raise _too_large(limit)
        if b"content-encoding" in headers:
            receive = decompressing(receive, headers[b"content-encoding"], route.policy)
        if admitted and not has_room(self._worker, admitted, declared):
            raise _busy()
        received, allowed_pause, more = 0, float(limits.BODY_PAUSE_SECONDS), True

        async def receive_limited() -> Message:
            nonlocal received, allowed_pause, more
            if not more:
                return await receive()
            deadline = time.monotonic() + allowed_pause
            message = await self._deadlines.wait(receive(), deadline)
            size, more = len(message.get("body", b"")), message.get("more_body", False)
            if more:  # Each byte earns some time, up to the longest pause.
                left = deadline - time.monotonic() + size / limits.BODY_BYTES_PER_SECOND
                allowed_pause = min(left, limits.BODY_PAUSE_SECONDS)
            received += size
            if admitted:
                admitted.body_bytes += size
            if received > limit:
                raise _too_large(limit)
            if admitted and _holds_too_much(self._worker, admitted, 0):
                raise _busy()
            return message

        if admitted:
            admitted.requests += 1
        try:
            if route.direct_endpoint and scope["method"] == "POST":
                response = await route.direct_endpoint(Request(scope, receive_limited))
                await response(scope, receive, send)
            else:
                await self._app(scope, receive_limited, send)
        finally:
            if admitted:
                admitted.requests -= 1
                admitted.body_bytes -= received


def _holds_too_much(worker: Worker, admitted: Admitted, coming: int) -> bool:
    """The models share the room for bodies, but none is refused its reserve of a sixteenth."""
    if admitted.body_bytes + coming <= limits.QUEUED_BYTES // 16:
        return False
    held = sum(model.admitted.body_bytes for model in worker.models)
    return held + coming > limits.QUEUED_BYTES


def _body_limit(policy: Policy, headers: dict[bytes, bytes]) -> int:
    if policy.form_bytes and headers.get(b"content-type", b"").lower().startswith(b"multipart/"):
        return policy.form_bytes
    return policy.body_bytes


def _too_large(limit: int) -> TooLargeError:
    return TooLargeError(f"The body is past this route's limit of {limit // limits.MIB:,} MiB.")


def _busy() -> BusyError:
    return BusyError("The server's queue is full. Try again shortly.")
