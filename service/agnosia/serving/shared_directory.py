"""The temporary folder that one server's workers share.

It holds a copy of each served bundle and its last known revision, so that a replacement worker
serves what the others do, even if the bundle has changed on disk or the database is down.
"""

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from agnosia.model.bundle import Bundle, Manifest, read_manifest
from agnosia.schemas.choices import Precision
from agnosia.store.succession import Registration
from agnosia.system.files import despite_readers, folder_lock, write_atomically

_PREFIX = "agnosia-"
_REGISTRATION = "registration.json"


class SharedDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.metrics = path / "metrics"
        self.metrics.mkdir(exist_ok=True)

    @classmethod
    @contextmanager
    def create(cls) -> Iterator[SharedDirectory]:
        """Make a server's folder, and delete those that killed servers left.

        The lock marks it as in use, both for later servers and for systemd-tmpfiles.
        """
        _delete_abandoned(Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/metrics"))
        with (
            tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True) as path,
            folder_lock(Path(path), shared=True),
        ):
            yield cls(Path(path))

    def model(self, number: int) -> SharedModel:
        return SharedModel(self.path / f"model-{number}")

    @contextmanager
    def private_folder(self) -> Iterator[Path]:
        """Give a worker a folder for its uploads, and delete those of dead workers."""
        with ExitStack() as stack:
            with FileLock(self.path / "lock"):
                _delete_abandoned(self.path.glob("worker-*/uploads"))
                folder = Path(tempfile.mkdtemp(prefix="worker-", dir=self.path))
                stack.callback(shutil.rmtree, folder, ignore_errors=True)
                stack.enter_context(folder_lock(folder, shared=True))
                (folder / "uploads").mkdir()
            yield folder / "uploads"


class SharedModel:
    """One model's part of the folder. Each start or reload publishes a new generation of it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._pointer = path / "generation"
        path.mkdir(exist_ok=True)

    def lock(self) -> FileLock:
        """Take turns with other workers and threads at changing or reading the generation."""
        return FileLock(self._path / "lock")

    def generation(self) -> str:
        return self._pointer.read_text()

    def manifest(self) -> Manifest:
        return read_manifest(self._path / self.generation())

    def bundle(self, generation: str) -> Bundle:
        manifest = read_manifest(self._path / generation)
        return Bundle(manifest, _GraphsOnDisk(self._path / generation, manifest))

    def recall(self, generation: str) -> Registration:
        stored = (self._path / generation / _REGISTRATION).read_bytes()
        return Registration.model_validate_json(stored)

    def remember(self, generation: str, registration: Registration) -> None:
        content = registration.model_dump_json().encode()
        write_atomically(self._path / generation / _REGISTRATION, content)

    @contextmanager
    def publishing(self, bundle: Bundle) -> Iterator[str]:
        """Write a new generation, and make it current if the block succeeds.

        All that needs room on the disk happens before the block ends.
        """
        folder = Path(tempfile.mkdtemp(prefix="generation-", dir=self._path))
        try:
            for name, content in (bundle.files() | {"pointer": folder.name.encode()}).items():
                write_atomically(folder / name, content)
            yield folder.name
            despite_readers((folder / "pointer").replace, self._pointer)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        for old in set(self._path.glob("generation-*")) - {folder}:
            shutil.rmtree(old, ignore_errors=True)


class _GraphsOnDisk(Mapping[Precision, bytes]):
    """Reads a graph whenever it is asked for, so that a worker holds only those that it runs.

    The files stay open, and so outlast their generation's deletion.
    """

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._lock, closer = threading.Lock(), ExitStack()
        weakref.finalize(self, closer.close)
        self._files = {
            precision: closer.enter_context((folder / graph.file).open("rb"))
            for precision, graph in manifest.graphs.items()
        }

    def __getitem__(self, precision: Precision) -> bytes:
        with self._lock:
            self._files[precision].seek(0)
            return self._files[precision].read()

    def __iter__(self) -> Iterator[Precision]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


def _delete_abandoned(marks: Iterator[Path]) -> None:
    """Delete each mark's folder if no process holds its lock. Owners lock before they mark."""
    if os.name != "posix":  # Without locks, a folder in use looks abandoned.
        return
    for folder in [mark.parent for mark in marks]:
        with suppress(OSError), folder_lock(folder, wait=False):
            if folder.name.startswith("worker-") or (folder / "model-0").is_dir():
                shutil.rmtree(folder)
