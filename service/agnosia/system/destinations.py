"""Find out before the work whether its result can be written."""

import os
import tempfile
from pathlib import Path

from agnosia.errors import DataError


def check_writable_folder(folder: Path, option: str) -> None:
    """Refuse a folder in which no file could be made, whether or not it exists yet.

    It tries, because permissions do not tell of a read-only disk, and root has them all.
    """
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    try:
        with tempfile.TemporaryDirectory(dir=existing, prefix=".") as trial:
            missing = folder.absolute().relative_to(existing.absolute())
            Path(trial, *(part for part in missing.parts if part != "..")).mkdir(
                parents=True, exist_ok=True
            )
    except OSError as error:
        raise DataError(
            f"Nothing can be written in {folder}: {error.strerror}. Choose another {option}."
        ) from error
