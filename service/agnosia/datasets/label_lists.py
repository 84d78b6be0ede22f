"""Match the rows of label lists to the images that they name."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from agnosia.datasets.names import Split, readable_name, spelling_key, split_mentioned, split_named
from agnosia.datasets.samples import Omission
from agnosia.datasets.tables import read_table
from agnosia.datasets.tree import File, Folder, folder_tree
from agnosia.errors import DataError, ImageError
from agnosia.imaging.sources import open_encoded

LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl")
MAX_LIST_BYTES = 128 * 2**20

_MOST_LISTS_IN_A_FOLDER = 12  # More are notes on single images.
_NO_LIST = re.compile(r".*(submission|prediction|verdict).*|readme.*|licen[cs]e.*", re.I)

FindFiles = Callable[[str], list[File]]


class Entry(NamedTuple):
    """`label` is None if the image cannot be used, which its list's `left_out` then explains."""

    file: File
    label: str | None
    split: Split | None


@dataclass
class LabelList:
    """What one list says, by the images' names. `labels_in` tells which column was read."""

    name: str
    labels_in: str
    names_its_labels: bool
    entries: dict[str, Entry] = field(default_factory=dict)
    left_out: list[Omission] = field(default_factory=list)


def read_label_list(
    file: File, label_column: str | None, find: FindFiles, find_quickly: FindFiles | None = None
) -> LabelList | None:
    """Return what a file says of the images, or None if it gives none of them a label.

    `find_quickly` is tried first, to tell which column names the files.
    """
    try:
        with open_encoded(file.source) as stream:
            content = stream.read(MAX_LIST_BYTES + 1)
    except ImageError as error:
        raise DataError(f"{file.name}: {error}") from error
    if len(content) > MAX_LIST_BYTES:
        raise DataError(f"{file.name} is past {MAX_LIST_BYTES >> 20} MiB, the limit of a list.")
    tables = (read_table(file.name, content, way) for way in (find_quickly, find) if way)
    table = next(filter(None, tables), None)
    if table is None or (found := table.labels(label_column)) is None:
        return None
    result = LabelList(file.name, found[0], table.names_its_labels or label_column is not None)

    own_split, key, entries = split_mentioned(file.stem), cache(spelling_key), result.entries
    several = set()
    for name, labels, split in zip(table.file_names, found[1], table.splits(), strict=True):
        if len(files := find(name)) != 1:
            fault = "the name fits several files" if files else "the file is missing"
            result.left_out.append(Omission(name, f"It is in {file.name}, but {fault}."))
            continue
        (image,) = files
        if (earlier := entries.get(image.name)) and earlier.label is not None:
            labels = [earlier.label, *labels]  # An image may have a row for each of its labels.
        if len(labels) > 1 and len({*map(key, labels)}) > 1:
            several.add(image.name)
        usable = labels and image.name not in several
        entries[image.name] = Entry(image, labels[0] if usable else None, split or own_split)
    result.left_out += (
        Omission(
            name, f"{file.name} gives it {'several labels' if name in several else 'no label'}."
        )
        for name, entry in entries.items()
        if entry.label is None
    )
    return result if any(entry.label is not None for entry in result.entries.values()) else None


def possible_lists(root: Folder) -> list[tuple[tuple[str, ...], File]]:
    """Return the files that may be label lists, each after the path of its folder.

    A text file that is named after an image is about that image alone.
    """
    found = []
    for path, folder in root.walk():
        for suffix in LIST_SUFFIXES if folder.others else ():
            files = [file for file in folder.others if file.suffix == suffix]
            if len(files) <= _MOST_LISTS_IN_A_FOLDER:
                found += [(path, file) for file in files if not _NO_LIST.fullmatch(file.stem)]
    any_text = any(file.suffix == ".txt" for _, file in found)
    stems = {image.stem for image in root.all_images()} if any_text else ()
    return [(path, file) for path, file in found if file.suffix != ".txt" or file.stem not in stems]


class FileIndex:
    """Finds images in a tree by the end of their path, in any letter case."""

    def __init__(self, root: Folder) -> None:
        self._folders = [((root.base, *path), folder) for path, folder in root.walk()]
        self._folder_names = {path[-1].casefold() for path, _ in self._folders}
        self._tables: dict[tuple[int, bool], dict[str, list[tuple[tuple[str, ...], File]]]] = {}

    def finder(self, beside: tuple[str, ...], split: Split | None) -> FindFiles:
        """Return the search for a list that lies in the folder `beside`, and is about `split`."""

        @cache
        def rank(folder: tuple[str, ...]) -> tuple[bool, bool, bool]:
            below = folder[1 : 1 + len(beside)] == beside
            return (
                below,
                split is not None and split in map(split_named, folder),
                folder[1:] == beside,
            )

        existing_end = cache(self._existing_end)

        @cache
        def find(name: str) -> list[File]:
            folders, _, base = name.replace("\\", "/").rpartition("/")
            (depth, start), folded = existing_end(folders), base.casefold()
            found = self._table(depth, True).get(f"{start}/{folded}")
            found = found or self._table(depth, False).get(f"{start}/{_stem_key(folded)}", [])
            if len(found) > 1:
                ranks = [(*rank(path), base in (file.base, file.stem)) for path, file in found]
                best = max(ranks)
                found = [one for one, own in zip(found, ranks, strict=True) if own == best]
            return [file for _, file in found]

        return find

    def _existing_end(self, path: str) -> tuple[int, str]:
        """Keep a path's last folders as far as they exist here: it may be another machine's."""
        folders = [name for name in path.casefold().split("/") if name.strip(".")]
        known = [*takewhile(self._folder_names.__contains__, reversed(folders))]
        return len(known), "/".join(reversed(known))

    def _table(
        self, depth: int, whole_names: bool
    ) -> dict[str, list[tuple[tuple[str, ...], File]]]:
        if (depth, whole_names) not in self._tables:
            table = self._tables[depth, whole_names] = defaultdict(list)
            for path, folder in self._folders:
                start = "/".join(path[len(path) - depth :]).casefold()
                for file in folder.images if depth <= len(path) else ():
                    end = file.base.casefold() if whole_names else _stem_key(file.stem.casefold())
                    table[f"{start}/{end}"].append((path, file))
        return self._tables[depth, whole_names]


class FilesOnDisk:
    """Finds the images of a list that was given by itself: by their path, or else near the list."""

    def __init__(self, label_list: Path) -> None:
        self._folder, self._split = label_list.parent, split_mentioned(label_list.stem)
        self._listing = cache(self._list)

    def find(self, name: str) -> list[File]:
        return self.find_by_path(name) or self._find_nearby(name)

    def find_by_path(self, name: str) -> list[File]:
        folder, _, base = name.replace("\\", "/").rpartition("/")
        location, shown, names = self._listing(folder)
        return [File(shown + base, base, location / names[base])] if base in names else []

    def _list(self, folder: str) -> tuple[Path, str, dict[str, str]]:
        """Listing a folder once is quicker than asking for each of its files."""
        location, names = self._folder / folder, {}
        with suppress(OSError, ValueError), os.scandir(location) as entries:
            names = {
                readable_name(e.name): e.name for e in entries if e.is_symlink() or e.is_file()
            }
        return location, readable_name(str(location / "_"))[:-1], names

    @cached_property
    def _find_nearby(self) -> FindFiles:
        return FileIndex(folder_tree(self._folder)).finder((), self._split)


def _stem_key(stem: str) -> str:
    """A spreadsheet saves the name 007 as 7, and pandas as 7.0."""
    number = stem.removesuffix(".0")
    return number.lstrip("0") or "0" if number.isdigit() else stem
