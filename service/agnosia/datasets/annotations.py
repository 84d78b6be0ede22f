"""Recognise what datasets for detection and segmentation hold beside their images."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from agnosia.datasets.names import is_container
from agnosia.datasets.samples import Dataset
from agnosia.datasets.tree import File, Folder
from agnosia.errors import ImageError
from agnosia.imaging.decoding import decode_thumbnail

_ALWAYS_MASKS = re.compile(r"ground[ _-]?truths?|segmentation[ _-]?(class|object|mask|map).*", re.I)
_MASK_WORDS = r"(masks?|gt|labels?|annotations?|seg|segmentations?|trimaps?)"
_MAYBE_MASKS = re.compile(rf"{_MASK_WORDS}([ _-](images?|png))?|.*[ _-](masks|gt|labels)", re.I)
_WORN_OR_NOT = re.compile(r"(with(out)?|no[nt]?|un)[ _-]?(mask|label).*", re.I)
_MASK_ENDING = re.compile(rf"[ _.-]{_MASK_WORDS}$", re.I | re.M)
_ANNOTATION_INDEX = re.compile(r".*(coco|instances|annotations?).*\.json|data(set)?\.ya?ml", re.I)
_MASK_REASON = "Masks are never a class."
_FILES_LOOKED_AT = 5


def remove_masks(root: Folder, classes: Collection[str], dataset: Dataset) -> None:
    """Take masks out of the tree: folders of them, and those that lie beside their images.

    A name alone seldom tells, since `mask` and `label` are also things that people photograph.
    """
    for _, folder in root.walk():
        if any(_WORN_OR_NOT.fullmatch(f.base) and not is_container(f.base) for f in folder.folders):
            continue
        for inner in [
            f for f in folder.folders if f.base not in classes and _holds_masks(f, folder)
        ]:
            folder.folders.remove(inner)
            dataset.leave_out_folder(inner.name, inner.count_images(), _MASK_REASON)
        if masks := _masks_beside_images(folder.images):
            folder.images = [file for file in folder.images if file not in masks]
            dataset.leave_out_folder(f"The masks in {folder.name}", len(masks), _MASK_REASON)


def annotation_file(root: Folder) -> File | None:
    """Return a file that shows the images to be annotated one by one, as for detection."""
    others = [file for _, folder in root.walk() for file in folder.others]
    if index := next((file for file in others if _ANNOTATION_INDEX.fullmatch(file.base)), None):
        return index
    sidecars = {file.stem: file for file in others if file.suffix in (".txt", ".xml", ".json")}
    matched = [sidecars[file.stem] for file in root.all_images() if file.stem in sidecars]
    return matched[0] if 2 * len(matched) > root.count_images() else None


def _holds_masks(folder: Folder, parent: Folder) -> bool:
    if not _ALWAYS_MASKS.fullmatch(folder.base) and not _MAYBE_MASKS.fullmatch(folder.base):
        return False
    files = [*folder.all_images()]
    if _ALWAYS_MASKS.fullmatch(folder.base) or _look_like_masks(files):
        return bool(files)
    # Masks are lossless, and named after their images. Plain numbers recur in any two classes.
    stems = {file.stem for f in parent.folders if f is not folder for file in f.all_images()}
    names = [_MASK_ENDING.sub("", file.stem) for file in _lossless(files)]
    return 2 * sum(name in stems and not name.isdigit() for name in names) > len(files)


def _masks_beside_images(files: list[File]) -> set[File]:
    """Find `a.png` or `a_mask.png` beside `a.jpg`."""
    if not (lossless := _lossless(files)):
        return set()
    stems = Counter(file.base.rpartition(".")[0] for file in files)
    if len(stems) == len(files) and not _MASK_ENDING.search("\n".join(stems)):
        return set()
    twins = [file for file in lossless if stems[file.stem] > 1]
    marked = [
        f for f in lossless if (m := _MASK_ENDING.search(f.stem)) and f.stem[: m.start()] in stems
    ]
    if _look_like_masks(marked):
        return {*marked}
    masks = {*twins}
    if _look_like_masks(twins) and len(masks) < len(files):
        return set() if _look_like_masks([file for file in files if file not in masks]) else masks
    return set()


def _lossless(files: list[File]) -> list[File]:
    return [file for file in files if not file.base.lower().endswith((".jpg", ".jpeg"))]


def _look_like_masks(files: Sequence[File]) -> bool:
    """Tell whether a few of the files are each a handful of flat colours."""
    flat = []
    for file in files[:: len(files) // _FILES_LOOKED_AT + 1]:
        try:
            image, _ = decode_thumbnail(file.source, 256, stretch=False)
        except ImageError:
            continue
        commonest = np.sort(image.convert("L").histogram())[-6:]
        flat.append(int(commonest.sum()) >= 0.85 * image.width * image.height)
    return 2 * sum(flat) > len(flat)
