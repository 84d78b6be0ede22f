"""The console's page and its files. They hold no data, so they need no key."""

from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse

from agnosia.errors import NotFoundError
from agnosia.web.transport.policy import Policy

_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_FILES = {file.name: file for file in Path(__file__).parent.iterdir() if file.suffix in _TYPES}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}

router = APIRouter(include_in_schema=False)


@router.get("/")
@Policy(open=True)
async def page() -> FileResponse:
    return await asset("index.html")


@router.get("/console/{file}")
@Policy(open=True)
async def asset(file: str) -> FileResponse:
    if file not in _FILES:
        raise NotFoundError("The console has no such file.")
    return FileResponse(_FILES[file], headers=_HEADERS, media_type=_TYPES[_FILES[file].suffix])
