"""Makes the newest export from the review queue the truth for the images that came from it.

Unzipping adds and replaces files, but removes none. So an export also holds a list of all that is
labelled, and the reader passes over earlier exports' files that the list contradicts.
"""

import re
from collections import defaultdict

from pydantic import ValidationError

from agnosia.datasets.samples import REVIEW_MARK
from agnosia.datasets.tree import File, Folder
from agnosia.errors import DataError, ImageError
from agnosia.imaging.sources import open_encoded
from agnosia.schemas.review import ExportList

_LIST = re.compile(rf"{REVIEW_MARK}([0-9a-f]{{8}})\b.*\.json")
_IMAGE = re.compile(rf"{REVIEW_MARK}([0-9a-f]{{16}})")
_MAX_LIST_BYTES = 2**27  # Room for a million images.


def follow_review_exports(root: Folder) -> Folder:
    """Take the lists out of a tree, and move outdated images to their folders' `others`.

    An image whose folder the user has renamed stays in use, as no copy lies where the list says.
    """
    if not (lists := _take_newest_lists(root)):
        return root
    listed = {digest: name for one in lists for digest, name in one.folders.items()}
    copies: dict[str, list[tuple[Folder, File]]] = defaultdict(list)
    for _, folder in root.walk():
        for file in folder.images:
            if found := _IMAGE.search(file.base):
                copies[found[1]].append((folder, file))
    for digest, places in copies.items():
        if digest not in listed:
            outdated, reason = places, "The newest review export no longer holds it."
        else:
            name = listed[digest].casefold()
            elsewhere = [place for place in places if place[0].base.casefold() != name]
            outdated = elsewhere if len(elsewhere) < len(places) else []
            reason = "The newest review export has it under another label."
        for folder, file in outdated:
            folder.others[file] = reason
    for _, folder in root.walk():
        folder.images = [file for file in folder.images if file not in folder.others]
    return root


def _take_newest_lists(root: Folder) -> list[ExportList]:
    """Return each queue's newest list, the oldest of them first."""
    found = []
    for _, folder in root.walk():
        for file in [*folder.others]:
            if named := _LIST.fullmatch(file.base):
                del folder.others[file]
                found.append((named[1], _read(file)))
    newest = dict(sorted(found, key=lambda pair: pair[1].exported_at))
    return sorted(newest.values(), key=lambda one: one.exported_at)


def _read(file: File) -> ExportList:
    try:
        with open_encoded(file.source) as stream:
            return ExportList.model_validate_json(stream.read(_MAX_LIST_BYTES))
    except (ImageError, ValidationError) as error:
        raise DataError(
            f"{file.name} cannot be read. Export the labelled images again, and unzip them over it."
        ) from error
