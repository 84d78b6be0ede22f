"""The classification routes."""

import asyncio
import io
from typing import Any, TypeVar

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from agnosia.errors import AgnosiaError, DataError, TooLargeError
from agnosia.verdict import Verdict
from agnosia.web import limits
from agnosia.web.forms import FormReader, boundary_of
from agnosia.web.schemas import ERRORS, FILE, FILES, body, form
from agnosia.web.worker import worker_of

T = TypeVar("T")

_LEAST_WINDOW = 8
_WATCH_AFTER_SECONDS = 0.05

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
    openapi_extra=body({"application/octet-stream": {"schema": FILE}} | form(file=FILE)),
)
async def classify(request: Request) -> Response:
    """Classify one image: the raw body, or the multipart field `file`."""
    content = await request.body()
    if (boundary := boundary_of(request)) and b"--" + boundary in content:
        files = _Files(1, "Send one 'file' field, or use /classify/batch.")
        reader = FormReader(boundary, files.open)
        reader.feed(content)
        reader.finish()
        content = files.contents()[0]
    worker = worker_of(request)
    result = await _while_connected(
        request, worker.batcher.submit(content, worker.deployment.served)
    )
    if isinstance(result, AgnosiaError):
        raise result.detached()
    return Response(result.model_dump_json(), media_type="application/json")


@router.post("/classify/batch", response_model=BatchResults, openapi_extra=body(form(file=FILES)))
async def classify_batch(request: Request) -> Response:
    """Classify each multipart field `file`. An image that fails gets an error in its place."""
    if not (boundary := boundary_of(request)):
        raise DataError("Send multipart/form-data with a 'file' field for each image.")
    files = _Files(limits.BATCH_IMAGES, f"A batch holds at most {limits.BATCH_IMAGES:,} images.")
    reader = FormReader(boundary, files.open)
    async for chunk in request.stream():
        reader.feed(chunk)
    reader.finish()

    worker = worker_of(request)
    served = worker.deployment.served
    window = asyncio.Semaphore(max(2 * served.classifier.engine.max_batch, _LEAST_WINDOW))

    async def judge(name: str, content: bytes) -> FileVerdict | FileError:
        async with window:  # Other requests get their turn between this one's images.
            result = await worker.batcher.submit(content, served)
        if isinstance(result, Verdict):
            return FileVerdict(file=name, **dict(result))
        return FileError(file=name, error=str(result))

    judging = asyncio.gather(*map(judge, files.names, files.contents()))
    results = BatchResults(results=await _while_connected(request, judging))
    return Response(results.model_dump_json(), media_type="application/json")


class _Files:
    """Collects a form's `file` fields in memory."""

    def __init__(self, most: int, too_many: str) -> None:
        self.names: list[str] = []
        self._buffers: list[io.BytesIO] = []
        self._most = most
        self._too_many = too_many
        self._other_fields = 0

    def open(self, field: str, filename: str) -> io.BytesIO:
        if field != "file":
            self._other_fields += 1
            if filename or self._other_fields > limits.BATCH_IMAGES:
                raise DataError(f"Send images in the multipart field 'file', not {field!r}.")
            return io.BytesIO()
        if len(self.names) == self._most:
            raise TooLargeError(self._too_many)
        self.names.append(filename)
        self._buffers.append(io.BytesIO())
        return self._buffers[-1]

    def contents(self) -> list[bytes]:
        if not self._buffers:
            raise DataError("The form has no 'file' field.")
        return [buffer.getvalue() for buffer in self._buffers]


async def _while_connected(request: Request, work: asyncio.Future[T]) -> T:
    """Await `work`, and give up its place if the client leaves. Quick work is never watched."""
    watcher: asyncio.Future[Any] | None = None

    def watch() -> None:
        nonlocal watcher
        watcher = asyncio.ensure_future(request.receive())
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
