"""Calibration samples as they are uploaded: images and zips, on disk until they are scored."""

import errno
import io
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO

from fastapi import Request
from fastapi.concurrency import run_in_threadpool

from agnosia.calibration.scoring import MAX_CALIBRATION_SAMPLES
from agnosia.datasets.reading import Sample, is_clutter
from agnosia.errors import BusyError, DataError, TooLargeError
from agnosia.web import limits
from agnosia.web.transport.forms import FormReader
from agnosia.web.worker import Worker

_MOST_FIELDS = 16
_FREE_BYTES = 64 * limits.MIB  # Left on the disk for everything else.


class Upload:
    """Holds one of the worker's job slots, and the images, until `discard`."""

    def __init__(self, worker: Worker) -> None:
        if not worker.job_slots.acquire(blocking=False):
            raise BusyError("Other samples are being scored. Try again when they are done.")
        self._worker = worker
        self._folder = Path(tempfile.mkdtemp(dir=worker.uploads))
        self._numbers = count()
        self._file: IO[bytes] = io.BytesIO()
        self._fields: dict[str, Path] = {}
        self._room = min(limits.SAMPLE_BYTES, shutil.disk_usage(self._folder).free - _FREE_BYTES)
        self.samples: dict[str, list[Sample]] = {"known": [], "unknown": []}
        self.unreadable: list[str] = []

    @property
    def total(self) -> int:
        return sum(map(len, self.samples.values()))

    @property
    def fields(self) -> dict[str, str]:
        """The form's other fields. An empty one counts as absent."""
        if any(path.stat().st_size > 1024 for path in self._fields.values()):
            raise DataError("Send images in the multipart fields 'known' and 'unknown'.")
        values = {name: path.read_text(errors="replace") for name, path in self._fields.items()}
        return {name: value for name, value in values.items() if value}

    async def receive(self, request: Request, boundary: bytes) -> None:
        reader = FormReader(boundary, self._open_part)
        with _full_disk():
            async for chunk in request.stream():
                self._spend(len(chunk))
                await run_in_threadpool(reader.feed, chunk)
            reader.finish()
            self._file.close()
            await run_in_threadpool(self._unpack)
        if not self.total and not self.unreadable:
            raise DataError("Send images or zips in the multipart fields 'known' and 'unknown'.")

    def discard(self) -> None:
        self._file.close()
        shutil.rmtree(self._folder, ignore_errors=True)
        self._worker.job_slots.release()

    def _new_path(self) -> Path:
        """Files are numbered, so no name from a client reaches the file system."""
        number = next(self._numbers)
        if number >= MAX_CALIBRATION_SAMPLES + _MOST_FIELDS:
            raise _too_many()
        return self._folder / str(number)

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise TooLargeError(
                f"The samples, unpacked, are past the limit of {limits.SAMPLE_BYTES >> 30} GiB or "
                "the room in the server's temporary folder."
            )

    def _open_part(self, field: str, filename: str) -> IO[bytes]:
        path = self._new_path()
        if field in self.samples:
            name = filename or f"{field} {len(self.samples[field]) + 1}"
            self.samples[field].append(Sample(name, path, _folder_of(filename)))
        elif filename or len(self._fields) == _MOST_FIELDS:
            raise DataError(f"Send images in the fields 'known' and 'unknown', not {field!r}.")
        else:
            self._fields[field] = path
        self._file.close()
        self._file = path.open("wb")
        return self._file

    def _unpack(self) -> None:
        for kind, parts in self.samples.items():
            self.samples[kind] = [sample for part in parts for sample in self._images_in(part)]
        if self.total > MAX_CALIBRATION_SAMPLES:
            raise _too_many()

    def _images_in(self, part: Sample) -> Iterator[Sample]:
        path = Path(str(part.source))
        with _BoundedFile(path) as file:
            if file.read(2) != b"PK":
                yield part
                return
            try:
                archive = zipfile.ZipFile(file)
            except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError) as error:
                raise DataError(f"{part.name} is a damaged zip: {error}") from error
            members = [
                member
                for member in archive.infolist()
                if not member.filename.endswith("/")
                and not any(is_clutter(name) for name in _parts(member.filename) if name.strip("."))
            ]
            if len(members) > MAX_CALIBRATION_SAMPLES:
                raise _too_many()
            self._spend(sum(member.file_size for member in members))
            for member in members:
                yield from self._extract(archive, member, f"{part.name}/{member.filename}")
        path.unlink()

    def _extract(
        self, archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str
    ) -> Iterator[Sample]:
        if member.file_size > limits.IMAGE_BYTES:
            self.unreadable.append(f"{name}: It is past {limits.IMAGE_BYTES // limits.MIB} MiB.")
            return
        # Python unpacks the other methods without a bound on memory.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise DataError(f"{name} uses an unusual compression. Zip it again with Deflate.")
        path = self._new_path()
        try:
            with _full_disk(), archive.open(member) as source, path.open("wb") as copy:
                shutil.copyfileobj(source, copy)
        except TooLargeError:
            raise
        except Exception as error:  # Passwords, checksums and zlib each raise their own type.
            self.unreadable.append(f"{name}: It cannot be unpacked: {error}")
        else:
            yield Sample(name, path, _folder_of(member.filename))


class _BoundedFile(io.FileIO):
    """zipfile reads an archive's whole index at once, whatever size the archive claims for it."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > limits.ZIP_INDEX_BYTES:
            raise _too_many()
        return super().read(size)


def _parts(name: str) -> list[str]:
    return name.replace("\\", "/").split("/")


def _folder_of(name: str) -> str | None:
    return ["", *_parts(name)][-2] or None


def _too_many() -> TooLargeError:
    return TooLargeError(f"A sample set holds at most {MAX_CALIBRATION_SAMPLES:,} images.")


@contextmanager
def _full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise TooLargeError("The samples do not fit in the server's temporary folder.") from error
