"""What happens before a body is read: authentication, admission, limits, and the request's log.

This is plain ASGI, because FastAPI reads a declared body before its dependencies run.
"""

import hmac
import os
import re
import time
from collections.abc import Awaitable, Mapping
from itertools import count

from fastapi.responses import JSONResponse
from pydantic import SecretStr
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agnosia.errors import AgnosiaError, BusyError, SlowClientError, TooLargeError
from agnosia.serving.logs import log
from agnosia.serving.metrics import Monitor
from agnosia.web import limits
from agnosia.web.settings import Settings
from agnosia.web.transport.deadlines import BodyDeadlines

_CLASSIFYING = {"/classify": limits.IMAGE_BYTES, "/classify/batch": limits.BATCH_BYTES}
_INFER = "/v2/models/{name}/infer"  # Stands for every path of that kind.
_CLASSIFYING[_INFER] = limits.BATCH_BYTES
_UPLOADING = ("/admin/samples", "/admin/calibrations")
_OPEN = (
    "/health/live",
    "/health/ready",
    "/v2/health/live",
    "/v2/health/ready",
    "/openapi.json",
    "/",
)
_REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")
_CLIENT_LEFT = 499


def error_response(
    status: int, message: str, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    retry = {"Retry-After": "1"} if status in (429, 503) else {}
    text = message.encode(errors="backslashreplace").decode()
    return JSONResponse({"error": text}, status, {**retry, **(headers or {})})


class AdmissionMiddleware:
    """`shortcuts` are POST routes called directly, as FastAPI's routing costs more than a digit."""

    def __init__(
        self, app: ASGIApp, settings: Settings, monitor: Monitor, shortcuts: Mapping[str, ASGIApp]
    ) -> None:
        self._app = app
        self._settings = settings
        self._monitor = monitor
        self._shortcuts = shortcuts
        self._deadlines = BodyDeadlines()
        self._ids = count(int.from_bytes(os.urandom(8)) | 1 << 63)
        self._bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began = time.perf_counter()
        path, headers = (
            scope["path"].removeprefix(scope.get("root_path", "")),
            dict(scope["headers"]),
        )
        if path.endswith("/infer") and path.startswith("/v2/models/"):
            path = _INFER
        offered = headers.get(b"x-request-id")
        request_id = (
            offered if offered and _REQUEST_ID.fullmatch(offered) else b"%x" % next(self._ids)
        )
        status = _CLIENT_LEFT

        def send_tagged(message: Message) -> Awaitable[None]:
            nonlocal status
            if "status" in message:
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id)]
            return send(message)

        try:
            if refusal := self._refusal(path, headers):
                await refusal(scope, receive, send_tagged)
            else:
                await self._admit(path, scope, headers, receive, send_tagged)
        except AgnosiaError as error:
            closing = {"Connection": "close"} if isinstance(error, SlowClientError) else None
            await error_response(error.status, str(error), closing)(scope, receive, send_tagged)
        except ClientDisconnect:
            pass
        except Exception:
            log.exception("A request failed.", extra={"fields": {"request_id": request_id}})
            await error_response(500, "Internal error.")(scope, receive, send_tagged)
        seconds = time.perf_counter() - began
        if path in _CLASSIFYING:
            self._monitor.observed["request"].append(seconds)
        route = path if path in _CLASSIFYING else getattr(scope.get("route"), "path", "other")
        entry = time.time(), request_id, scope["method"], route, status, seconds
        return self._monitor.answered.append(entry)

    def _refusal(self, path: str, headers: dict[bytes, bytes]) -> JSONResponse | None:
        admin_token, api_key = self._settings.admin_token, self._settings.api_key
        if path.startswith("/admin"):
            if admin_token is None:
                return error_response(403, "Admin routes are closed: set AGNOSIA_ADMIN_TOKEN.")
            needed, allowed = "admin token", _bears(headers, admin_token)
        else:
            needed = "API key"
            allowed = api_key is None or _is_open(path) or _bears(headers, api_key)
            allowed = allowed or (admin_token is not None and _bears(headers, admin_token))
        if allowed:
            return None
        message = f"Send the {needed} as 'Authorization: Bearer <secret>'."
        return error_response(401, message, {"WWW-Authenticate": "Bearer"})

    async def _admit(
        self, path: str, scope: Scope, headers: dict[bytes, bytes], receive: Receive, send: Send
    ) -> None:
        monitor = self._monitor
        queued = path in _CLASSIFYING
        limit = _CLASSIFYING[path] if queued else _body_limit(path, headers)
        declared = int(headers.get(b"content-length", 0))
        if declared > limit:
            raise _too_large(limit)
        full = monitor.queue_depth >= limits.QUEUED_REQUESTS
        if queued and (full or self._bytes + declared > limits.QUEUED_BYTES):
            raise _busy()
        received, patience, more = 0, float(limits.BODY_PAUSE_SECONDS), True

        async def receive_limited() -> Message:
            nonlocal received, patience, more
            if not more:
                return await receive()
            deadline = time.monotonic() + patience
            message = await self._deadlines.wait(receive(), deadline)
            size, more = len(message.get("body", b"")), message.get("more_body", False)
            if more:
                left = deadline - time.monotonic() + size / limits.BODY_BYTES_PER_SECOND
                patience = min(left, limits.BODY_PAUSE_SECONDS)
            received += size
            self._bytes += size * queued
            if received > limit:
                raise _too_large(limit)
            if queued and self._bytes > limits.QUEUED_BYTES:
                raise _busy()
            return message

        app = self._shortcuts.get(path, self._app) if scope["method"] == "POST" else self._app
        monitor.queue_depth += queued
        try:
            await app(scope, receive_limited, send)
        finally:
            self._bytes -= received * queued
            monitor.queue_depth -= queued


def _is_open(path: str) -> bool:
    return path in _OPEN or path.startswith("/console/")


def _bears(headers: dict[bytes, bytes], secret: SecretStr) -> bool:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    matches = hmac.compare_digest(token.strip(), secret.get_secret_value().strip().encode())
    return matches and bool(token.strip()) and scheme.lower() == b"bearer"


def _body_limit(path: str, headers: dict[bytes, bytes]) -> int:
    if path in _UPLOADING and headers.get(b"content-type", b"").lower().startswith(b"multipart/"):
        return limits.SAMPLE_BYTES
    return limits.JSON_BYTES


def _too_large(limit: int) -> TooLargeError:
    return TooLargeError(f"The body is past this route's limit of {limit // limits.MIB:,} MiB.")


def _busy() -> BusyError:
    return BusyError("The server's queue is full. Try again shortly.")
