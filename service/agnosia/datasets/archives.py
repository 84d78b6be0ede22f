"""The files in a zip, read where they lie. Nothing is unpacked to disk."""

import io
import unicodedata
import zipfile
from dataclasses import dataclass
from pathlib import Path

from agnosia.datasets.samples import MAX_IMAGES
from agnosia.errors import DataError, ImageError, TooLargeError

MAX_MEMBER_BYTES = 128 * 2**20

_INDEX_BYTES_PER_FILE = 640  # Room for a name of 250 bytes, twice: macOS adds a file for each.
_UTF8_NAME = 0x800
_ENCRYPTED = 0x1


@dataclass(frozen=True, slots=True)
class ZipMember:
    """A file in a zip. Threads may read several of one zip at once."""

    archive: zipfile.ZipFile
    info: zipfile.ZipInfo

    @property
    def path(self) -> list[str]:
        """Its folders and its name, however Windows or macOS wrote them."""
        name = self.info.filename
        if not name.isascii():
            if not self.info.flag_bits & _UTF8_NAME:  # macOS writes UTF-8, and does not say so.
                as_utf8 = name.encode("cp437", "replace").decode(errors="replace")
                name = name if "\ufffd" in as_utf8 else as_utf8
            name = unicodedata.normalize("NFC", name)
        return [part for part in name.replace("\\", "/").split("/") if part.strip(".")]

    @property
    def size(self) -> int:
        return self.info.file_size

    def read_bytes(self) -> bytes:
        if self.size > MAX_MEMBER_BYTES:
            raise TooLargeError(f"It is past {MAX_MEMBER_BYTES >> 20} MiB.")
        return self.read_start(self.size)

    def read_start(self, size: int) -> bytes:
        try:
            with self.archive.open(self.info) as stream:
                return stream.read(size)
        except Exception as error:  # Headers, checksums and zlib each raise their own type.
            raise ImageError(f"It cannot be unpacked: {error}") from error


def is_zip(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(4) in (b"PK\3\4", b"PK\5\6")
    except OSError:
        return False


def zip_members(path: Path, name: str, max_files: int = MAX_IMAGES) -> list[ZipMember]:
    """List the files of the zip at `path`, which messages call `name`."""
    file = _ReopenedFile(path)
    file.largest_read = max_files * _INDEX_BYTES_PER_FILE
    try:
        archive = zipfile.ZipFile(file)
    except OverflowError as error:
        raise too_many_files(name, max_files) from error
    except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError) as error:
        raise DataError(f"{name} is a damaged zip: {error}") from error
    file.largest_read = 2 * MAX_MEMBER_BYTES
    files = [info for info in archive.infolist() if not info.filename.endswith(("/", "\\"))]
    for info in files:
        if info.flag_bits & _ENCRYPTED:
            raise DataError(f"{name} has a password. Zip it again without one.")
        # Python unpacks the other methods without a bound on memory.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise DataError(
                f"{name} uses an unusual compression. Unzip it, or zip it again with Deflate."
            )
    return [ZipMember(archive, info) for info in files]


def too_many_files(name: str, limit: int) -> TooLargeError:
    return TooLargeError(
        f"{name} has too many files: at most {limit:,} are read. Use a part of it."
    )


class _ReopenedFile(io.RawIOBase):
    """Opens its file for each read, so that samples hold no descriptor and need no closing.

    Reads are bounded, because zipfile reads an index whole, whatever size the zip claims for it.
    """

    largest_read: int

    def __init__(self, path: Path) -> None:
        self._path, self._position, self._size = path.absolute(), 0, path.stat().st_size

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("it is cut short")
        self._position = position
        return position

    def read(self, size: int = -1, /) -> bytes:
        if size > self.largest_read:
            raise OverflowError("it claims to be too large")
        with io.FileIO(self._path) as file:
            file.seek(self._position)
            content = file.read(size)
        self._position += len(content)
        return content
