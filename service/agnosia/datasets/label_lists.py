"""Match the rows of label lists to the images that they name."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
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


def read_label_list(file: File, find: FindFiles, label_column: str | None) -> LabelList | None:
    """Return what a file says of the images, or None if it gives none of them a label."""
    try:
        with open_encoded(file.source) as stream:
            content = stream.read(MAX_LIST_BYTES + 1)
    except ImageError as error:
        raise DataError(f"{file.name}: {error}") from error
    if len(content) > MAX_LIST_BYTES:
        raise DataError(f"{file.name} is past {MAX_LIST_BYTES >> 20} MiB, the limit of a list.")
    table = read_table(file.name, content, lambda name: bool(find(name)))
    if table is None or (found := table.labels(label_column)) is None:
        return None
    result = LabelList(file.name, found[0], table.names_its_labels or label_column is not None)

    said: dict[str, dict[str, str]] = defaultdict(dict)  # An image may have a row for each label.
    own_split, key = split_mentioned(file.stem), cache(spelling_key)
    for name, labels, split in zip(table.file_names, found[1], table.splits(), strict=True):
        if len(files := find(name)) == 1:
            result.entries[files[0].name] = Entry(files[0], None, split or own_split)
            said[files[0].name].update({key(label): label for label in labels})
        elif files:
            result.left_out.append(Omission(name, f"In {file.name}, the name fits several files."))
        else:
            result.left_out.append(
                Omission(name, f"It is in {file.name}, but the file is missing.")
            )
    for name, own in said.items():
        if len(own) == 1:
            result.entries[name] = result.entries[name]._replace(label=own.popitem()[1])
        else:
            amount = "several labels" if own else "no label"
            result.left_out.append(Omission(name, f"{file.name} gives it {amount}."))
    return result if any(entry.label is not None for entry in result.entries.values()) else None


def possible_lists(root: Folder) -> Iterator[tuple[tuple[str, ...], File]]:
    """Yield the files that may be label lists, each after the path of its folder."""
    for path, folder in root.walk():
        for suffix in LIST_SUFFIXES if folder.others else ():
            files = [file for file in folder.others if file.suffix == suffix]
            if len(files) <= _MOST_LISTS_IN_A_FOLDER:
                yield from ((path, file) for file in files if not _NO_LIST.fullmatch(file.stem))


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

        @cache
        def find(name: str) -> list[File]:
            *folders, base = name.replace("\\", "/").split("/")
            found = self._matches([f.casefold() for f in folders if f.strip(".")], base.casefold())
            if len(found) > 1:
                ranks = [(*rank(path), base in (file.base, file.stem)) for path, file in found]
                best = max(ranks)
                found = [one for one, own in zip(found, ranks, strict=True) if own == best]
            return [file for _, file in found]

        return find

    def _matches(self, folders: list[str], base: str) -> list[tuple[tuple[str, ...], File]]:
        """Go by as much of the path as exists here: it may begin on another machine."""
        depth = 0
        while depth < len(folders) and folders[-1 - depth] in self._folder_names:
            depth += 1
        start = "/".join(folders[len(folders) - depth :])
        whole = self._table(depth, whole_names=True).get(f"{start}/{base}")
        return whole or self._table(depth, whole_names=False).get(f"{start}/{_stem_key(base)}", [])

    def _table(
        self, depth: int, *, whole_names: bool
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
        self.find = cache(self._find)

    def _find(self, name: str) -> list[File]:
        path = self._folder / name.replace("\\", "/")
        if "." in path.name and os.path.isfile(path):  # noqa: PTH113  It never raises.
            return [File(readable_name(str(path)), path.name, path)]
        return self._find_nearby(name)

    @cached_property
    def _find_nearby(self) -> FindFiles:
        return FileIndex(folder_tree(self._folder)).finder((), self._split)


def _stem_key(stem: str) -> str:
    """A spreadsheet saves the name 007 as 7."""
    return stem.lstrip("0") if stem.isdigit() else stem
