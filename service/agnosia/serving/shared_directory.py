"""The temporary folder that one server's workers share.

It holds a copy of the served bundle and the last known revision, so that a replacement worker
serves what the others do, even if the bundle has changed on disk or the database is down.
"""

import os
import shutil
from pathlib import Path

from filelock import FileLock, Timeout

from agnosia.model.bundle import MANIFEST, Bundle
from agnosia.schemas.history import StoredRevision
from agnosia.system.files import write_atomically


class SharedDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.metrics = path / "metrics"
        self.failure = path / "failure"
        self._bundle = path / "bundle"
        self.metrics.mkdir(exist_ok=True)

    def publish(self, bundle: Bundle, revision: StoredRevision) -> tuple[int, int]:
        self.remember(revision)
        with self._lock():
            bundle.save(self._bundle)
            return self.stamp()

    def stamp(self) -> tuple[int, int]:
        """Return a value that changes whenever a bundle is published."""
        status = (self._bundle / MANIFEST).stat()
        return status.st_ino, status.st_mtime_ns

    def bundle(self) -> tuple[Bundle, tuple[int, int]]:
        with self._lock():
            return Bundle.load(self._bundle), self.stamp()

    def remember(self, revision: StoredRevision) -> None:
        write_atomically(
            self.path / f"{revision.model_version}.json", revision.model_dump_json().encode()
        )

    def recall(self, model_version: str) -> StoredRevision:
        return StoredRevision.model_validate_json(
            (self.path / f"{model_version}.json").read_bytes()
        )

    def join(self) -> Path:
        """Clear up after dead workers, and return a private folder for this one's uploads."""
        with self._lock():
            for folder in self.path.glob("worker-*"):
                try:
                    FileLock(folder / "alive", blocking=False).acquire().lock.release()
                except Timeout:
                    continue
                shutil.rmtree(folder)
            own = self.path / f"worker-{os.getpid()}"
            own.mkdir()
            self._alive = FileLock(own / "alive", thread_local=False)
            self._alive.acquire()
        return own

    def _lock(self) -> FileLock:
        return FileLock(self.path / "lock")
