"""The classification routes."""

import asyncio
import io
from collections import deque
from itertools import chain
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel
from pydantic_core import to_json
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from agnosia.errors import AgnosiaError, DataError, TooLargeError
from agnosia.schemas.verdict import Verdict, joined_json, verdict_json
from agnosia.serving.batching import Result
from agnosia.system.parallel import chunks
from agnosia.web import limits
from agnosia.web.routes.openapi import ERRORS, FILE, FILES, OPTIONS, body, form
from agnosia.web.transport.admission import model_of
from agnosia.web.transport.forms import FormReader, boundary_of, plain_files
from agnosia.web.transport.json_images import JsonImage, image_in_json, is_json_object
from agnosia.web.transport.policy import Policy
from agnosia.web.transport.query import options_of, refuse_in_body

_WATCH_AFTER_SECONDS = 0.05  # A watcher costs a task, and most answers come sooner.
_JSON_BYTES_ON_THE_LOOP = 256 * 1024  # Parsed in about a millisecond.
_SMALL_FORM_BYTES = 4 * limits.MIB  # Splitting a form in memory copies it twice.

router = APIRouter(responses=ERRORS)


class FileVerdict(Verdict):
    file: str


class FileError(BaseModel):
    file: str
    error: str


class BatchResults(BaseModel):
    results: list[FileVerdict | FileError]


@router.post(
    "/classify",
    response_model=Verdict,
    openapi_extra=OPTIONS
    | body(
        {
            "application/octet-stream": {"schema": FILE},
            "application/json": {"schema": JsonImage.model_json_schema()},
        }
        | form(file=FILE)
    ),
)
@Policy(body_bytes=limits.IMAGE_BYTES, queued=True, direct=True)
async def classify(request: Request) -> Response:
    """Classify one image: the raw body, the multipart field `file`, or `image` in JSON."""
    model, receive, options = model_of(request), request.receive, options_of(request.scope)
    parts, more = [], True
    while more:  # `request.body()` is slower, and keeps the body until the answer.
        if (message := await receive())["type"] == "http.disconnect":
            raise ClientDisconnect
        parts.append(message.get("body", b""))
        more = message.get("more_body", False)
    content = b"".join(parts)
    parts.clear()
    if (boundary := boundary_of(request.scope)) and b"--" + boundary in content:
        files = _Files(1, "Send one 'file' field, or use /classify/batch.")
        reader = FormReader(boundary, files.open)
        reader.feed(content)
        reader.finish()
        ((_, content),) = files.named_contents()
    elif is_json_object(content) and _claims_json(request, content):
        small = len(content) <= _JSON_BYTES_ON_THE_LOOP
        content = (
            image_in_json(content) if small else await run_in_threadpool(image_in_json, content)
        )
    future, tiny = model.batcher.submit(content, model.deployment.served, options)
    result = await (future if tiny else _while_connected(receive, future))
    if isinstance(result, AgnosiaError):
        raise result.detached()
    return Response(verdict_json(result), media_type="application/json")


@router.post(
    "/classify/batch", response_model=BatchResults, openapi_extra=OPTIONS | body(form(file=FILES))
)
@Policy(body_bytes=limits.BATCH_BYTES, queued=True)
async def classify_batch(request: Request) -> Response:
    """Classify each multipart field `file`. An image that fails gets an error in its place."""
    names, contents = zip(*await _batch_files(request), strict=True)
    results = b",".join(
        joined_json(verdict_json(result), to_json({"file": name}))
        if isinstance(result, Verdict)
        else to_json(FileError(file=name, error=str(result)))
        for name, result in zip(names, await judge_all(request, [*contents]), strict=True)
    )
    return Response(b'{"results":[%s]}' % results, media_type="application/json")


async def judge_all(request: Request, contents: list[bytes]) -> list[Result]:
    """Judge images by one revision, a few at a time, so that other requests get their turn."""
    model, options = model_of(request), options_of(request.scope)
    batcher, served = model.batcher, model.deployment.served
    run_length, runs_ahead = batcher.pace(served)

    async def in_turn() -> list[Result]:
        results: list[Result] = []
        running: deque[list[asyncio.Future[Result]]] = deque()

        async def finish_a_run() -> None:
            results.extend([await future for future in running[0]])
            running.popleft()

        try:
            fitting = [content for content in contents if len(content) <= limits.IMAGE_BYTES]
            for run in chunks(fitting, run_length):
                running.append(batcher.submit_run(run, served, options))
                if len(running) >= runs_ahead:
                    await finish_a_run()
            while running:
                await finish_a_run()
        finally:
            for future in chain(*running):
                future.cancel()
        return results

    judged = iter(await _while_connected(request.receive, asyncio.ensure_future(in_turn())))
    too_large = f"The image is past the limit of {limits.IMAGE_BYTES // limits.MIB} MiB."
    return [
        next(judged) if len(content) <= limits.IMAGE_BYTES else TooLargeError(too_large)
        for content in contents
    ]


async def _batch_files(request: Request) -> list[tuple[str, bytes]]:
    if not (boundary := boundary_of(request.scope)):
        raise DataError("Send multipart/form-data with a 'file' field for each image.")
    small = 0 < int(request.headers.get("content-length", 0)) <= _SMALL_FORM_BYTES
    if small and (plain := plain_files(await request.body(), boundary)):
        return plain
    files = _Files(limits.BATCH_IMAGES, f"A batch holds at most {limits.BATCH_IMAGES:,} images.")
    reader = FormReader(boundary, files.open)
    async for chunk in request.stream():
        reader.feed(chunk)
    reader.finish()
    return files.named_contents()


def _claims_json(request: Request, content: bytes) -> bool:
    """curl and fetch() send JSON under other types unless told, so the key is enough too."""
    return "json" in request.headers.get("content-type", "").lower() or b'"image"' in content[:64]


class _Files:
    """Collects a form's `file` fields in memory."""

    def __init__(self, most: int, too_many: str) -> None:
        self._names: list[str] = []
        self._buffers: list[io.BytesIO] = []
        self._most = most
        self._too_many = too_many
        self._other_fields = 0

    def open(self, field: str, filename: str) -> io.BytesIO:
        if field != "file":
            refuse_in_body(field)
            self._other_fields += 1
            if filename or self._other_fields > limits.BATCH_IMAGES:
                raise DataError(f"Send images in the multipart field 'file', not {field!r}.")
            return io.BytesIO()
        if len(self._names) == self._most:
            raise TooLargeError(self._too_many)
        self._names.append(filename)
        self._buffers.append(io.BytesIO())
        return self._buffers[-1]

    def named_contents(self) -> list[tuple[str, bytes]]:
        if not self._buffers:
            raise DataError("The form has no 'file' field.")
        return [*zip(self._names, map(io.BytesIO.getvalue, self._buffers), strict=True)]


async def _while_connected[T](receive: Receive, work: asyncio.Future[T]) -> T:
    """Await `work`, and give up its place if the client leaves. Quick work is never watched."""
    watcher: asyncio.Future[Any] | None = None

    def watch() -> None:
        nonlocal watcher
        watcher = asyncio.ensure_future(receive())
        watcher.add_done_callback(lambda _: work.cancel())

    timer = asyncio.get_running_loop().call_later(_WATCH_AFTER_SECONDS, watch)
    try:
        return await work
    except asyncio.CancelledError:
        if watcher and watcher.done():
            raise ClientDisconnect from None
        raise
    finally:
        timer.cancel()
        if watcher:
            watcher.cancel()
