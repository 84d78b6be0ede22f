"""The files of a bundle's folder: replacing them safely, and keeping the bundle they replace.

Graphs are named after their hash, so renaming the manifest into place is the one step that turns
the old bundle into the new. Callers hold the folder's lock.
"""

import re
import shutil
from pathlib import Path

from agnosia.system.files import despite_readers, write_atomically

MANIFEST = "manifest.json"
GRAPH_FILE = r"^graph-[0-9a-f]{12}\.onnx$"
PREVIOUS = "previous"

_OUTGOING = ".outgoing"  # The replaced bundle, until its replacement is in place.
_PARTIAL_FILE = r"^\.([0-9a-f]{16}\.partial|(manifest\.json|graph-\w+\.onnx)\.[0-9a-f]{8})$"

Files = dict[str, bytes]


def replace_files(folder: Path, files: Files, outgoing: Files | None = None) -> None:
    """Make `files` the folder's bundle, and `outgoing`, if given, the one in `previous`."""
    try:
        if outgoing:
            _write(folder / _OUTGOING, outgoing)
        _write(folder, files)
    finally:
        tidy(folder)


def tidy(folder: Path) -> None:
    """Finish or undo the last replacement, however far it got, and delete what it left over."""
    manifest, outgoing = _manifest_in(folder), folder / _OUTGOING
    if _manifest_in(outgoing) not in (b"", manifest):
        if (folder / PREVIOUS).exists():
            despite_readers(shutil.rmtree, folder / PREVIOUS)
        despite_readers(outgoing.rename, folder / PREVIOUS)
    shutil.rmtree(outgoing, ignore_errors=True)
    for file in folder.iterdir():
        unused = re.match(GRAPH_FILE, file.name) and file.name.encode() not in manifest
        if unused or re.match(_PARTIAL_FILE, file.name):
            despite_readers(file.unlink)


def holds_foreign_files(previous: Path) -> bool:
    """Tell whether `previous` is something of the user's, which must not be replaced."""
    names = [file.name for file in previous.iterdir()] if previous.is_dir() else []
    ours = (name == MANIFEST or name[0] == "." or re.match(GRAPH_FILE, name) for name in names)
    return previous.is_file() or previous.is_symlink() or not all(ours)


def _write(folder: Path, files: Files) -> None:
    folder.mkdir(exist_ok=True)
    for name in sorted(files, key=MANIFEST.__eq__):
        write_atomically(folder / name, files[name], durable=True)


def _manifest_in(folder: Path) -> bytes:
    return (folder / MANIFEST).read_bytes() if (folder / MANIFEST).exists() else b""
