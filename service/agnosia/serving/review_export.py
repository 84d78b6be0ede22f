"""Writes a review queue's labelled images as a zip, to unpack among the training images."""

import hashlib
import time
import zipfile
from typing import IO

from agnosia.datasets.names import folder_names, is_clutter, safe_name, spelling_key
from agnosia.datasets.samples import REVIEW_MARK
from agnosia.schemas.review import ExportList
from agnosia.serving.pictures import picture_format
from agnosia.store.review import ReviewQueue


def write_export(queue: ReviewQueue, classes: list[str], file: IO[bytes]) -> None:
    """Write a folder for each label, and the list that `datasets.review_exports` reads.

    The list is named after the queue, so that unzipping replaces that queue's last one only.
    """
    background = "_background" if "background" in map(spelling_key, classes) else "background"
    labels = [*classes, *(entry.label for entry in queue.entries() if entry.label)]
    folders = folder_names(labels, taken=[background])
    folders |= {name: name for name in classes if _may_be_a_training_folder(name)}
    listed, exported = ExportList(exported_at=time.time(), folders={}), {}
    with zipfile.ZipFile(file, "w") as archive:
        for number, label, digest, content in queue.decided():
            folder = background if label is None else folders.get(label) or safe_name(label)
            archive.writestr(f"{folder}/{REVIEW_MARK}{digest}.{picture_format(content)}", content)
            listed.folders[digest], exported[number] = folder, label
        name = hashlib.sha256(queue.key.encode()).hexdigest()[:8]
        archive.writestr(f"{REVIEW_MARK}{name}.json", listed.model_dump_json(indent=1))
    queue.mark_exported(exported)


def _may_be_a_training_folder(name: str) -> bool:
    """Such a class keeps its name, even one that Windows forbids, so the export merges with it."""
    return name.isprintable() and not {"/", "\\"} & set(name) and not is_clutter(name or ".")
