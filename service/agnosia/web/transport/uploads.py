"""Calibration samples as they are uploaded: images and zips, on disk until they are scored."""

import errno
import io
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO, get_args

from fastapi import Request
from fastapi.concurrency import run_in_threadpool

from agnosia.calibration.scoring import MAX_CALIBRATION_SAMPLES
from agnosia.calibration.stored_scores import Kind
from agnosia.datasets.reading import Found
from agnosia.datasets.uploads import find_uploaded
from agnosia.errors import BusyError, DataError, TooLargeError
from agnosia.web import limits
from agnosia.web.transport.forms import FormReader

_MOST_FIELDS = 16
_FIELD_BYTES = 1024
_FREE_BYTES = 64 * limits.MIB  # Left on the disk for everything else.
_EMPTY_ZIP = b"PK\5\6" + bytes(18)


class Upload:
    """Holds one of the worker's job slots, and the files, until `discard`."""

    def __init__(self, folder: Path, slots: threading.BoundedSemaphore) -> None:
        if not slots.acquire(blocking=False):
            raise BusyError("Other samples are being scored. Try again when they are done.")
        with ExitStack() as resources, _full_disk():
            resources.callback(slots.release)
            self._folder = Path(tempfile.mkdtemp(dir=folder))
            resources.callback(shutil.rmtree, self._folder, ignore_errors=True)
            self._room = min(limits.SAMPLE_BYTES, shutil.disk_usage(folder).free - _FREE_BYTES)
            self._resources = resources.pop_all()
        self._numbers = count()
        self._file: IO[bytes] = io.BytesIO()
        self._fields: dict[str, Path] = {}
        self._files: dict[str, list[tuple[str, Path]]] = {kind: [] for kind in get_args(Kind)}

    @property
    def fields(self) -> dict[str, str]:
        """The form's other fields. An empty one counts as absent."""
        if any(path.stat().st_size > _FIELD_BYTES for path in self._fields.values()):
            raise DataError("Send images in the multipart fields 'known' and 'unknown'.")
        values = {name: path.read_text(errors="replace") for name, path in self._fields.items()}
        return {name: value for name, value in values.items() if value}

    async def receive(self, request: Request, boundary: bytes) -> None:
        reader = FormReader(boundary, self._open_part)
        with _full_disk():
            async for chunk in request.stream():
                self._room -= len(chunk)
                if self._room < 0:
                    raise _no_room()
                await run_in_threadpool(reader.feed, chunk)
            reader.finish()
            self._file.close()

    def found(self, kind: Kind) -> list[Found]:
        """List what came in one of the two fields."""
        files = [
            (name or f"{kind} {number}", path)
            for number, (name, path) in enumerate(self._files[kind], 1)
            if not _is_placeholder(name, path)
        ]
        return find_uploaded(files, MAX_CALIBRATION_SAMPLES, limits.SAMPLE_BYTES)

    def discard(self) -> None:
        with self._resources, suppress(OSError):  # Closing flushes, and the disk may be full.
            self._file.close()

    def _open_part(self, field: str, filename: str) -> IO[bytes]:
        """Files are numbered, so no name from a client reaches the file system."""
        if (number := next(self._numbers)) >= MAX_CALIBRATION_SAMPLES + _MOST_FIELDS:
            raise too_many_samples()
        path = self._folder / str(number)
        if field in self._files:
            self._files[field].append((filename, path))
        elif filename or len(self._fields) == _MOST_FIELDS:
            raise DataError(f"Send images in the fields 'known' and 'unknown', not {field!r}.")
        else:
            self._fields[field] = path
        self._file.close()
        self._file = path.open("wb")
        return self._file


def too_many_samples() -> TooLargeError:
    return TooLargeError(f"A sample set holds at most {MAX_CALIBRATION_SAMPLES:,} images.")


def _is_placeholder(name: str, path: Path) -> bool:
    """For a field without files, a browser sends an empty part, and a client an empty zip."""
    size = path.stat().st_size
    return (not name and not size) or (size == len(_EMPTY_ZIP) and path.read_bytes() == _EMPTY_ZIP)


def _no_room() -> TooLargeError:
    return TooLargeError(
        f"The samples are past the limit of {limits.SAMPLE_BYTES >> 30} GiB, or do not fit in the "
        f"server's temporary folder, {tempfile.gettempdir()}."
    )


@contextmanager
def _full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise _no_room() from error
