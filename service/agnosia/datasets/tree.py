"""A folder, a zip or an upload as one tree of files, before anything is made of its layout."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from agnosia.datasets.archives import ZipMember, too_many_files, zip_members
from agnosia.datasets.names import is_clutter, readable_name
from agnosia.datasets.samples import MAX_IMAGES
from agnosia.errors import DataError, ImageError
from agnosia.imaging.sources import (
    NOT_AN_IMAGE,
    SIGNATURE_BYTES,
    open_encoded,
    starts_like_an_image,
)

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp"),
    *(".tif", ".tiff", ".avif", ".heic", ".heif"),
)
MAX_DEPTH = 64


class File(NamedTuple):
    """`name` is for messages, and `base` is its last part."""

    name: str
    base: str
    source: Path | ZipMember

    @property
    def stem(self) -> str:
        return self.base.rpartition(".")[0] or self.base

    @property
    def suffix(self) -> str:
        return self.base[len(self.stem) :].lower()


@dataclass
class Folder:
    """`name` is for messages, and `base` is its last part. `others` are no images, and say why."""

    name: str
    base: str
    images: list[File] = field(default_factory=list)
    others: dict[File, str] = field(default_factory=dict)
    folders: list[Folder] = field(default_factory=list)
    zipped: bool = False

    def walk(self, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Folder]]:
        """Yield this folder and all below it, each after the names that lead to it."""
        yield path, self
        for folder in self.folders:
            yield from folder.walk((*path, folder.base))

    def all_images(self) -> Iterator[File]:
        for _, folder in self.walk():
            yield from folder.images

    def count_images(self) -> int:
        return sum(len(folder.images) for _, folder in self.walk())

    def add(self, file: File, *, by_content: bool = False) -> None:
        """File it as an image or not. Only a file without an image's suffix is opened for that."""
        if not by_content and file.base.lower().endswith(IMAGE_SUFFIXES):
            self.images.append(file)
        elif problem := _why_no_image(file):
            self.others[file] = problem
        else:
            self.images.append(file)


def folder_tree(path: Path) -> Folder:
    """List a folder on disk, following links but not in circles."""
    entries_seen = 0

    def scan(location: Path, folder: Folder, above: tuple[tuple[int, int], ...]) -> Folder:
        nonlocal entries_seen
        try:
            status = location.stat()
            if (identity := (status.st_dev, status.st_ino)) in above:
                return folder
            with os.scandir(location) as found:
                entries = [(readable_name(e.name), e) for e in found if not is_clutter(e.name)]
        except OSError as error:
            raise DataError(f"{folder.name} cannot be read: {error.strerror}.") from error
        if (entries_seen := entries_seen + len(entries)) > MAX_IMAGES:
            raise too_many_files(str(path), MAX_IMAGES)
        _check_depth(len(above), str(path))
        prefix = "" if folder.name == "." else folder.name.removesuffix(os.sep) + os.sep
        for base, entry in sorted(entries, key=itemgetter(0)):
            inner = location / entry.name
            if entry.is_symlink() and not os.path.exists(entry):  # noqa: PTH110  It never raises.
                folder.add(File(prefix + base, base, inner), by_content=True)
            elif entry.is_file():
                folder.add(File(prefix + base, base, inner))
            elif entry.is_dir():
                folder.folders.append(scan(inner, Folder(prefix + base, base), (*above, identity)))
        return folder

    return scan(path, Folder(readable_name(str(path)), real_name(path)), ())


def zip_tree(path: Path, name: str, max_files: int = MAX_IMAGES) -> Folder:
    """List a zip as the folder that it unzips to."""
    paths = ((member.path, member) for member in zip_members(path, name, max_files))
    members = [(parts, member) for parts, member in paths if not any(map(is_clutter, parts))]
    if len(members) > max_files:
        raise too_many_files(name, max_files)
    root = Folder(name, Path(name).stem, zipped=True)
    return tree_of(root, sorted(members, key=itemgetter(0)))


def tree_of(root: Folder, files: Iterable[tuple[Sequence[str], Path | ZipMember]]) -> Folder:
    """Put files into `root`, each under its folders and its name."""
    folders: dict[tuple[str, ...], Folder] = {(): root}

    def folder_at(path: tuple[str, ...]) -> Folder:
        if path not in folders:
            _check_depth(len(path), root.name or path[0])
            parent = folder_at(path[:-1])
            folders[path] = Folder(_joined(parent, path[-1]), path[-1])
            parent.folders.append(folders[path])
        return folders[path]

    for parts, source in files:
        if parts:
            folder = folder_at(tuple(parts[:-1]))
            folder.add(File(_joined(folder, parts[-1]), parts[-1], source))
    return root


def real_name(path: Path) -> str:
    """Return the name of the folder that a path such as `.` stands for."""
    return readable_name(Path(os.path.realpath(path)).name)


def _joined(folder: Folder, base: str) -> str:
    return f"{folder.name}/{base}" if folder.name else base


def _check_depth(depth: int, name: str) -> None:
    if depth > MAX_DEPTH:
        raise DataError(f"{name} has folders more than {MAX_DEPTH} deep.")


def _why_no_image(file: File) -> str | None:
    try:
        if isinstance(file.source, ZipMember):
            start = file.source.read_start(SIGNATURE_BYTES)
        else:
            with open_encoded(file.source) as stream:
                start = stream.read(SIGNATURE_BYTES)
    except ImageError as error:
        return str(error)
    return None if starts_like_an_image(start) else NOT_AN_IMAGE
