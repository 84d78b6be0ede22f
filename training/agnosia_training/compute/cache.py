"""The folder for features, exported backbones and checkpoints. All of it is safe to delete."""

import hashlib
import os
from pathlib import Path

import platformdirs

from agnosia.errors import TrainingError
from agnosia.system.files import write_atomically

_CHECKSUM_BYTES = 32


def cache_folder() -> Path:
    return Path(os.environ.get("AGNOSIA_CACHE") or platformdirs.user_cache_path("agnosia"))


def cache_key(*parts: bytes) -> str:
    """Name a cached result after everything that determines it."""
    digests = b"".join(hashlib.sha256(part).digest() for part in parts)
    return hashlib.sha256(digests).hexdigest()[:24]


def read_cached(file: Path) -> bytes | None:
    """Return what `write_cached` stored, or None if the file is missing or damaged."""
    try:
        stored = file.read_bytes()
    except OSError:
        return None
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return content if hashlib.sha256(content).digest() == checksum else None


def write_cached(file: Path, content: bytes) -> None:
    try:
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_atomically(file, hashlib.sha256(content).digest() + content)
    except OSError as error:
        raise TrainingError(
            f"The cache in {cache_folder()} cannot be written: {error.strerror}. Delete it to make "
            "room, or set AGNOSIA_CACHE to another folder."
        ) from error
