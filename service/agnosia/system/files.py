"""Writing a file so that no reader ever sees a part of it, and locking a folder."""

import os
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_WINDOWS_FILE_IN_USE = (5, 32)  # Access denied, and sharing violation.
_PAUSES = [0.01 * 2**n for n in range(9)]  # Five seconds in all.


def write_atomically(
    path: Path, content: bytes, *, durable: bool = False, private: bool = False
) -> None:
    """Write beside `path`, then rename. An error, such as a full disk, names `path`.

    `durable` waits for the disk first. A `private` file is for its owner only.
    """
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    mode = 0o600 if private else 0o666
    try:
        nameless = _open_nameless(path.parent, mode)
        flags = os.O_WRONLY | os.O_CREAT | getattr(os, "O_BINARY", 0)
        descriptor = os.open(partial, flags, mode) if nameless is None else nameless
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            if durable:
                os.fsync(file.fileno())
            if nameless is not None:
                # Only with a descriptor for its source does Python follow the link.
                os.link(f"/proc/self/fd/{nameless}", partial, src_dir_fd=nameless)
        despite_readers(partial.replace, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def despite_readers(change: Callable[..., object], *paths: Path) -> None:
    """Rename or delete. Windows refuses while a reader or a virus scanner has the file open."""
    for pause in [*_PAUSES, None]:
        try:
            change(*paths)
            return
        except PermissionError as error:
            if pause is None or getattr(error, "winerror", None) not in _WINDOWS_FILE_IN_USE:
                raise
            time.sleep(pause)


@contextmanager
def folder_lock(folder: Path, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """Hold an advisory lock that adds no file, and ends with the process. Windows has none.

    Without `wait`, raise BlockingIOError if someone else holds it.
    """
    if sys.platform == "win32":
        yield
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        try:
            fcntl.flock(descriptor, kind if wait else kind | fcntl.LOCK_NB)
        except OSError:
            if not wait:  # Otherwise the file system, as NFS does, refuses to lock folders.
                raise
        yield
    finally:
        os.close(descriptor)


def _open_nameless(folder: Path, mode: int) -> int | None:
    """Open a file that vanishes if the process is killed, where the system has such files."""
    if sys.platform == "linux" and Path("/proc/self/fd").exists():
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, mode)
    return None
