"""The one reader: every command and upload finds its images and their labels through it.

A source of data is a folder, a zip, a label list, an .npz file or a single image.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from agnosia.datasets.annotations import remove_masks
from agnosia.datasets.archives import is_zip
from agnosia.datasets.arrays import read_npz
from agnosia.datasets.folder_layouts import labelled, loose_images
from agnosia.datasets.label_lists import LIST_SUFFIXES, FilesOnDisk, LabelList, read_label_list
from agnosia.datasets.layouts import (
    Reading,
    detection_error,
    leave_out_other_files,
    read_listed,
    read_tree,
    require_images,
)
from agnosia.datasets.names import means_background, readable_name, spelling_key
from agnosia.datasets.review_exports import follow_review_exports
from agnosia.datasets.samples import Dataset, Sample
from agnosia.datasets.tables import BoxesError
from agnosia.datasets.tree import File, Folder, folder_tree, real_name, zip_tree
from agnosia.errors import DataError
from agnosia.schemas.left_out import first_few

MAX_CLASSES = 1_000

# Data that has been found, and not yet read for any purpose.
Found = Folder | LabelList | list[Sample]


def read_training_data(
    path: Path,
    background: Sequence[Path] = (),
    *,
    one_class: bool = False,
    innermost: bool = False,
    label_column: str | None = None,
) -> Dataset:
    """Return the labelled images to train on, and the background from `path` and `background`."""
    if one_class and (innermost or label_column):
        raise DataError("--one-class leaves nothing for --innermost or --label-column to choose.")
    found = find_data(path, label_column)
    inside = _take_out(found, path, background) if isinstance(found, Folder) else {}
    if one_class:
        dataset = _as_one_class(found, real_name(path) if path.is_dir() else path.stem)
    else:
        dataset = read_labelled(found, Reading("train", (), innermost, label_column))
        if not isinstance(found, list):
            _set_background_apart(dataset)
    if dataset.samples and not dataset.counts:
        raise DataError(f"{path} has no labels. Give a folder for each class, or add --one-class.")
    dataset.leave_out((s for s in dataset.samples if s.label is None), "It has no label.")
    dataset.samples = [sample for sample in dataset.samples if sample.label is not None]
    _merge_spellings(dataset)
    if not dataset.samples:
        raise DataError("\n".join([f"{path} holds no images of a class.", *dataset.remarks()]))
    if (count := len(dataset.counts)) > MAX_CLASSES:
        raise DataError(f"{path} has {count:,} classes; the limit is {MAX_CLASSES:,}.")
    for source in background:
        others = _not_empty(inside[source]) if source in inside else find_data(source)
        dataset.background += read_unknown(others, dataset)
    return dataset


def read_images(path: Path) -> list[Sample]:
    """List every file at `path`, whatever the layout. First-level folders are labels.

    Files that are no images are among them, for the decoder to report.
    """
    found = find_data(path)
    if isinstance(found, Folder):
        for _, folder in found.walk():
            folder.images = sorted([*folder.images, *folder.others], key=lambda file: file.base)
        require_images(found)
    return _flat(found)


def read_unknown(found: Found, account: Dataset) -> list[Sample]:
    """Return images of none of the classes, labelled by kind, and note the rest in `account`."""
    if isinstance(found, Folder):
        remove_masks(found, (), account)
        leave_out_other_files(found, account)
    elif isinstance(found, LabelList):
        account.left_out += (one for one in found.left_out if one.name not in found.entries)
    return _flat(found)


def read_labelled(found: Found, reading: Reading) -> Dataset:
    if isinstance(found, Folder):
        return read_tree(found, reading)
    if isinstance(found, LabelList):
        return read_listed(found, reading.use)
    return Dataset(found, layout="arrays in an .npz file")


def find_data(path: Path, label_column: str | None = None) -> Found:
    """List what is at `path`."""
    name, suffix = readable_name(str(path)), path.suffix.lower()
    if path.is_dir():
        return _not_empty(follow_review_exports(folder_tree(path)))
    if not os.path.lexists(path):
        raise DataError(f"{path} does not exist.")
    if suffix == ".npz":
        return read_npz(path, name)
    if suffix in (".xlsx", ".xls", ".ods", ".numbers"):
        raise DataError(f"{path} is a spreadsheet. Save it as 'CSV UTF-8', and give that.")
    if path.is_file() and (suffix == ".zip" or is_zip(path)):
        return _not_empty(follow_review_exports(zip_tree(path, name)))
    if suffix not in LIST_SUFFIXES:
        return [Sample(name, path)]
    file, disk = File(name, path.name, path), FilesOnDisk(path)
    try:
        found = read_label_list(file, label_column, disk.find, disk.find_by_path)
    except BoxesError:
        raise detection_error(name) from None
    if found is None:
        raise DataError(
            f"No labelled image was found through {path}. A label list needs a column of file "
            "names and a column 'label', with the images in or below its own folder."
        )
    return found


def _not_empty(root: Folder) -> Folder:
    if not any(folder.images or folder.others for _, folder in root.walk()):
        raise DataError(f"{root.name} holds no images.")
    return root


def _flat(found: Found) -> list[Sample]:
    if isinstance(found, LabelList):
        return [
            Sample(name, entry.file.source, entry.label) for name, entry in found.entries.items()
        ]
    if not isinstance(found, Folder):
        return found
    root = _unzipped(found)
    return loose_images(root) + [sample for folder in root.folders for sample in labelled(folder)]


def _unzipped(root: Folder) -> Folder:
    """Return the folder that a zip was made of, if it holds just that."""
    lone = root.zipped and len(root.folders) == 1 and not root.images
    return root.folders[0] if lone and root.folders[0].folders else root


def _take_out(root: Folder, path: Path, background: Iterable[Path]) -> dict[Path, Folder]:
    """Take out background folders that lie among the data, so that they are background only.

    They are returned as the tree has them, since a review export's list lies above them.
    """
    top = Path(os.path.realpath(path))
    places = {
        source: tuple(map(readable_name, real.relative_to(top).parts))
        for source in background
        if top in (real := Path(os.path.realpath(source))).parents
    }
    folders = dict(root.walk()) if places else {}
    taken = {source: folders[place] for source, place in places.items() if place in folders}
    for source, folder in taken.items():
        parent = folders[places[source][:-1]]
        parent.folders = [inner for inner in parent.folders if inner is not folder]
    return taken


def _as_one_class(found: Found, label: str) -> Dataset:
    """Make every image one class, except those that review filed as something else."""
    dataset = Dataset(layout="one class, as --one-class says")
    if isinstance(found, Folder) and found.zipped and len(found.folders) == 1 and not found.images:
        label = found.folders[0].base
    label, samples = readable_name(label), read_unknown(found, dataset)
    folders = [f"{sample.label or ''}/{sample.folder}".strip("/") for sample in samples]
    users = {"", *(folder for s, folder in zip(samples, folders, strict=True) if not s.reviewed)}
    for sample, folder in zip(samples, folders, strict=True):
        kind = folder.rpartition("/")[2]
        if sample.reviewed and means_background(kind):
            dataset.background.append(sample.labelled(kind, ""))
        elif folder in users or spelling_key(kind) == spelling_key(label):
            dataset.samples.append(sample.labelled(label, folder))
        else:
            dataset.leave_out([sample], f"Review labelled it {kind!r}, and the class is {label!r}.")
    return dataset


def _set_background_apart(dataset: Dataset) -> None:
    labels: Collection[str] = [label for label in dataset.counts if means_background(label)]
    dataset.background = [sample for sample in dataset.samples if sample.label in labels]
    dataset.samples = [sample for sample in dataset.samples if sample.label not in labels]
    dataset.notes += (
        f"{label!r} is used as background, as --background would, and not as a class. Rename it "
        "to make it a class."
        for label in labels
    )


def _merge_spellings(dataset: Dataset) -> None:
    """Make `Kiwi` and `kiwi` one class, under the commoner spelling."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for label, count in dataset.counts.items():
        spellings[spelling_key(label)][label] = count
    merged: dict[str | None, str] = {}
    for counts in spellings.values():
        name, *others = (label for label, _ in counts.most_common())
        merged |= dict.fromkeys(others, name)
        if others:
            names = " and ".join(map(repr, sorted(counts)))
            dataset.notes.append(f"{names} are one class, {name!r}. Rename one to keep them apart.")
    if merged:
        dataset.samples = [s.labelled(merged.get(s.label, s.label)) for s in dataset.samples]
    if both := [key for key in spellings if key.isupper() and key.lower() in spellings]:
        pairs = ", ".join(first_few([f"{letter} and {letter.lower()}" for letter in both], 3))
        dataset.notes.append(f"Capital and small letters are separate classes: {pairs}.")
