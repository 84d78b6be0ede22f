"""Multipart bodies, written part by part to wherever the route wants them.

Starlette's reader keeps a file open for every large part and every small part in memory, and
neither suits 10,000 photos.
"""

import re
from collections.abc import Callable, Mapping
from typing import IO, Any

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from agnosia.errors import DataError
from agnosia.web import limits

_PLAIN_FILE = re.compile(
    rb'\r\nContent-Disposition: form-data; name="file"; filename="([^"\\\r\n]{0,255})"\r\n'
    rb"(?:Content-Type: [!-~]{1,255}\r\n)?\r\n"
)


def boundary_of(scope: Mapping[str, Any]) -> bytes | None:
    """Return the boundary if the request says that it is a multipart form."""
    for name, value in scope["headers"]:
        if name == b"content-type" and value.lower().startswith(b"multipart/form-data"):
            return parse_options_header(value)[1].get(b"boundary")
    return None


def plain_files(body: bytes, boundary: bytes) -> list[tuple[str, bytes]] | None:
    """Return each file's name and content, if a form holds only `file` fields as usually written.

    Any other form is left to `FormReader`, which takes half as long for a part as decoding a 28×28
    image does.
    """
    pieces = (b"\r\n" + body).split(b"\r\n--" + boundary, limits.BATCH_IMAGES + 1)
    if len(pieces) < 3 or pieces[0] or pieces[-1] not in (b"--", b"--\r\n"):
        return None
    files = []
    for part in pieces[1:-1]:
        if not (head := _PLAIN_FILE.match(part)):
            return None
        files.append((head[1].decode(errors="replace"), part[head.end() :]))
    return files


class FormReader:
    """Calls `open_part(field, filename)` for each part, and writes the part to what it returns."""

    def __init__(self, boundary: bytes, open_part: Callable[[str, str], IO[bytes]]) -> None:
        self._open_part = open_part
        self._boundary = boundary
        self._parser: MultipartParser | None = None
        self._header = b""
        self._options: dict[bytes, bytes] = {}
        self._complete = False

    def feed(self, chunk: bytes) -> None:
        try:
            self._parser = self._parser or self._new_parser()
            self._parser.write(chunk)
        except FormParserError as error:
            raise DataError(f"The multipart body is malformed: {error}") from error

    def finish(self) -> None:
        self._parser = None  # It refers back to this reader, which would delay freeing the parts.
        if not self._complete:
            raise DataError("The multipart body is empty or truncated.")

    def _new_parser(self) -> MultipartParser:
        return MultipartParser(
            self._boundary,
            {
                "on_header_field": self._on_header_text,
                "on_header_value": self._on_header_text,
                "on_header_end": self._on_header_end,
                "on_headers_finished": self._on_part,
                "on_part_data": self._on_data,
                "on_end": self._on_end,
            },
        )

    def _on_header_text(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def _on_header_end(self) -> None:
        name = b"content-disposition"
        if self._header.lower().startswith(name):
            self._options = parse_options_header(self._header[len(name) :])[1]
        self._header = b""

    def _on_part(self) -> None:
        names = (self._options.get(key, b"") for key in (b"name", b"filename"))
        self._part = self._open_part(*(name.decode(errors="replace") for name in names))
        self._options = {}

    def _on_data(self, data: bytes, start: int, end: int) -> None:
        self._part.write(memoryview(data)[start:end])

    def _on_end(self) -> None:
        self._complete = True
