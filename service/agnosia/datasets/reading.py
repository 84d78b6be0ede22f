"""Find the images and their labels in a folder or an .npz file."""

import os
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from agnosia.errors import DataError
from agnosia.imaging.decoding import Source
from agnosia.schemas.left_out import listing

MAX_IMAGES = 1_000_000
MAX_NPZ_BYTES = 8 * 2**30
REVIEW_MARK = "agnosia-review-"

_CLUTTER = {"__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "@eadir", "icon\r"}
_SPLITS = {
    "train": re.compile(r"(seg_)?train(ing)?([ _-]?(set|data|images))?", re.IGNORECASE),
    "val": re.compile(r"(val|valid|validation|dev)([ _-]?(set|data|images))?", re.IGNORECASE),
    "test": re.compile(r"(seg_)?test(ing)?([ _-]?(set|data|images))?", re.IGNORECASE),
}
_NOT_A_CLASS = re.compile(
    r"[_\W\d]*(unknown|other|background|negative|misc|miscellaneous|none)s?[_\W]*", re.IGNORECASE
)


@dataclass(frozen=True, slots=True)
class Sample:
    """One image, not yet decoded. `folder` is its subfolder within its class."""

    name: str
    source: Source
    label: str | None = None
    folder: str = ""

    @property
    def reviewed(self) -> bool:
        """Tell whether the review queue exported it. It then scored low, and is no fair sample."""
        return REVIEW_MARK in self.name.replace("\\", "/").rpartition("/")[2]


@dataclass
class Dataset:
    """Labelled images, those filed under a name like `other`, and what the user should know."""

    samples: list[Sample]
    others: list[Sample] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def read_images(path: Path) -> list[Sample]:
    """List a file, an .npz file or all files under a folder. First-level folders are labels."""
    if path.is_dir():
        samples: list[Sample] = []
        for file in _walk(path, ()):
            folders = [_text(part) for part in file.relative_to(path).parts[:-1]]
            label = folders[0] if folders else None
            samples.append(Sample(_text(str(file)), file, label, "/".join(folders[1:])))
            if len(samples) > MAX_IMAGES:
                raise DataError(f"{path} holds more than {MAX_IMAGES:,} files. Use a part of it.")
        if not samples:
            raise DataError(f"{path} holds no images.")
        return samples
    if not path.exists():
        raise DataError(f"{path} does not exist.")
    return _read_npz(path) if path.suffix.lower() == ".npz" else [Sample(_text(str(path)), path)]


def read_classes(
    path: Path, use: Literal["train", "test"], classes: Collection[str] = ()
) -> Dataset:
    """List images by class. A train/val/test layout gives the part that suits `use`.

    `classes` are the names already known to be classes, which settle an ambiguous layout.
    """
    samples = read_images(path)
    if not path.is_dir():
        return Dataset(samples)
    name = _text(path.resolve().name)
    labels = {sample.label for sample in samples} - {None}
    if not labels or (name in classes and not labels & set(classes)):
        return Dataset(as_one_class(samples, name))
    inside = [sample for sample in samples if sample.label is not None]
    if len(labels) == 1 and all(s.folder for s in inside) and not labels <= set(classes):
        samples = _unwrap(path, name, inside, classes)
    return _split_or_classes(path, samples, use, classes)


def as_one_class(samples: list[Sample], label: str) -> list[Sample]:
    """Give all the samples one label, and keep their folders as subfolders."""
    return [
        replace(s, label=label, folder=f"{s.label or ''}/{s.folder}".strip("/")) for s in samples
    ]


def is_clutter(name: str) -> bool:
    """Tell whether a file or folder is one that systems leave among people's images."""
    return name.startswith(".") or name.lower() in _CLUTTER


def means_background(folder: str) -> bool:
    return _NOT_A_CLASS.fullmatch(folder) is not None


def _descend(sample: Sample) -> Sample:
    label, _, folder = sample.folder.partition("/")
    return replace(sample, label=label or None, folder=folder)


def _unwrap(path: Path, name: str, samples: list[Sample], classes: Collection[str]) -> list[Sample]:
    """Look inside a lone folder of folders, such as unzipping leaves, if it is clearly no class."""
    wrapper = str(samples[0].label)
    inner = [_descend(sample) for sample in samples]
    labels = sorted({str(sample.label) for sample in inner})
    if _split_of(wrapper):
        return samples
    if wrapper == name or classes or all(map(_split_of, labels)):
        return inner
    raise DataError(
        f"{path} holds one folder, {wrapper!r}, with folders inside ({', '.join(labels[:3])}). "
        f"If those are the classes, give {path / wrapper} instead. "
        f"If {wrapper!r} is the only class, give {path / wrapper} and add --one-class."
    )


def _split_of(folder: str | None) -> str | None:
    return next((split for split, name in _SPLITS.items() if name.fullmatch(folder or "")), None)


def _split_or_classes(
    path: Path, samples: list[Sample], use: str, classes: Collection[str]
) -> Dataset:
    dataset = Dataset([])
    splits = {label: _split_of(label) for label in {s.label for s in samples} if label}
    found = [split for split in _SPLITS if split in splits.values()]
    # A lone folder named "train" beside "bus" and "car" is a class.
    nested = any(s.folder for s in samples if splits.get(s.label or ""))
    if not set(splits) <= set(classes) and (len(found) > 1 or (nested and all(splits.values()))):
        wanted = found[-1:] if use == "test" else found[:-1] or found
        chosen = sorted(label for label, split in splits.items() if split in wanted)
        rest = sorted(set(splits) - set(chosen))
        dataset.notes.append(
            f"{path} has a train/val/test layout: using {', '.join(chosen)}"
            + (f", and leaving out {', '.join(rest)}." if rest else ".")
        )
        samples = [_descend(sample) for sample in samples if sample.label in chosen]
        if not nested:
            samples = as_one_class(samples, _text(path.resolve().name))

    loose = [sample.name for sample in samples if sample.label is None]
    if loose:
        dataset.notes.append(f"Left out, because they are in no class folder:{listing(loose)}")
    for sample in samples:
        if sample.label is not None:
            other = sample.label not in classes and means_background(sample.label)
            (dataset.others if other else dataset.samples).append(sample)
    if not dataset.samples:
        raise DataError(f"{path} holds no class folder with images.")
    return dataset


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # A link back up the tree.
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: _text(entry.name))
    except OSError as error:
        raise DataError(f"{folder} cannot be read: {error.strerror}.") from error
    for entry in entries:
        if is_clutter(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(folder / entry.name, (*above, real))
        elif entry.is_file() or not Path(entry).exists():  # A broken link is reported later.
            yield folder / entry.name


def _text(name: str) -> str:
    """Return a name as valid Unicode, spelled the same on macOS as elsewhere."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def _read_npz(path: Path) -> list[Sample]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_NPZ_BYTES:
                raise DataError(f"{path} unpacks to more than {MAX_NPZ_BYTES >> 30} GiB.")
        with np.load(path) as arrays:
            images, labels, classes = (arrays.get(k) for k in ("images", "labels", "classes"))
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"{path} is not a readable .npz file: {error}") from error
    shaped = images is not None and images.ndim > 2 and images.shape[3:] in ((), (1,), (3,), (4,))
    if not shaped or images.dtype != np.uint8 or not 0 < len(images) <= MAX_IMAGES:
        raise DataError(
            f"{path} needs an array 'images' of uint8, shaped N×H×W or N×H×W×3, "
            f"with N from 1 to {MAX_IMAGES:,}."
        )
    if labels is None:
        return [Sample(f"{path}[{i}]", image) for i, image in enumerate(images)]
    if labels.shape not in ((len(images),), (len(images), 1)):
        raise DataError(f"{path} needs one entry of 'labels' for each image.")
    labels = labels.ravel()
    if classes is not None:
        indexes = labels.dtype.kind in "iu" and labels.min() >= 0
        if not indexes or classes.ndim != 1 or labels.max() >= len(classes):
            raise DataError(f"In {path}, 'labels' must be indexes into 'classes', from 0.")
        labels = classes[labels]
    names = labels.astype(str).tolist()
    return [Sample(f"{path}[{i}]", image, names[i]) for i, image in enumerate(images)]
