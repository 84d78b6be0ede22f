"""Work out splits and labels from the folders that images lie in."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace

from agnosia.datasets.names import (
    Split,
    is_container,
    means_background,
    spelling_key,
    split_mentioned,
    split_named,
    without_split,
)
from agnosia.datasets.samples import REVIEW_MARK, Sample, count_of
from agnosia.datasets.tree import File, Folder
from agnosia.schemas.left_out import first_few


@dataclass
class Part:
    """The images of one split, or all of them. A sample in no class folder has no label.

    `doubt` says why the folders may not be the classes, and how the user can settle that.
    """

    name: str
    split: Split | None
    samples: list[Sample]
    doubt: str | None = None

    @property
    def labels(self) -> set[str]:
        """The labels that could be classes."""
        labels = {sample.label for sample in self.samples}
        return {label for label in labels if label is not None and not means_background(label)}


@dataclass
class FolderLayout:
    """Splits a tree into parts. `classes`, if a model has them already, settle what is ambiguous.

    Folders of nothing but images from the review queue are set aside in `reviewed`, so that
    unzipping an export never changes how the rest is read.
    """

    classes: Collection[str] = ()
    reviewed: list[Sample] = field(default_factory=list)
    name: str = ""  # Of the innermost folder that holds everything: the name of a lone class.

    def __post_init__(self) -> None:
        self._class_keys = {spelling_key(label) for label in self.classes}

    def parts(self, folder: Folder, split: Split | None = None) -> list[Part]:
        inner = self._without_exports(folder)
        if split is None and not (self.name and is_container(folder.base)):
            self.name = folder.base
        if splits := self._splits(inner):
            others = [f for f in inner if f.base not in splits]
            rest = [Part(f.name, None, unlabelled(f)) for f in others]
            if (
                others and "train" not in splits.values()
            ):  # Class folders, and a `test` beside them.
                rest = self.parts(replace(folder, images=[], folders=others), "train")
            loose = Part(folder.name, None, loose_images(folder))
            found = (self.parts(f, splits[f.base]) for f in inner if f.base in splits)
            return [part for parts in (*found, rest, [loose]) for part in parts if part.samples]
        if not any(self._is_class(f.base) for f in inner) and self._is_class(folder.base):
            return [Part(folder.name, split, self._one_class(folder, inner))]
        if len(inner) == 1 and self._only_wraps(folder, inner[0]):
            parts = self.parts(inner[0], split)
            parts[0].samples += loose_images(folder)
            return parts
        if split is None and inner and all(self._is_split_inside(f) for f in inner):
            return self._splits_within_classes(folder, inner)
        samples = loose_images(folder)
        for one in inner:
            samples += unlabelled(one) if self._says_nothing(one, inner) else labelled(one)
        return [Part(folder.name, split, samples, self._doubt(folder, inner))]

    def _is_class(self, name: str) -> bool:
        return spelling_key(name) in self._class_keys

    def _without_exports(self, folder: Folder) -> list[Folder]:
        inner = _with_images(folder.folders)
        rest = [f for f in inner if not _all_reviewed(f.all_images())]
        if not rest and not folder.images:
            return inner
        kept = {id(f) for f in rest}
        self.reviewed += (
            Sample(file.name, file.source, own.base)
            for export in inner
            if id(export) not in kept
            for _, own in export.walk()
            for file in own.images
        )
        return rest

    def _splits(self, inner: list[Folder]) -> dict[str, Split]:
        """Return the folders that are splits. A lone `train` beside `bus` and `car` is a class."""
        named = {f.base: split for f in inner if (split := split_named(f.base))}
        if not named:
            named = {f.base: split for f in inner if (split := split_mentioned(f.base))}
            if len({*named.values()}) < 2 or len({*map(without_split, named)}) > 1:
                return {}
        classes = {f.base for f in inner if self._is_class(f.base)}
        if classes >= {*named} and (len(classes) == len(inner) or classes != {*named}):
            return {}
        if len(named) == len(inner) or len({*named.values()}) > 1:
            return named
        others = [f for f in inner if f.base not in named]
        splits = (_is_split_among(f, named[f.base], others) for f in inner if f.base in named)
        return named if all(splits) else {}

    def _only_wraps(self, outer: Folder, folder: Folder) -> bool:
        """Tell whether a lone folder is no class, but what unzipping or an exporter left."""
        if self._is_class(folder.base) or means_background(folder.base):
            return False
        inner = _with_images(folder.folders)
        if outer.images and (not inner or len(outer.images) >= folder.count_images()):
            return False
        if is_container(folder.base) or folder.base == outer.base or outer.zipped:
            return True
        if self.classes and inner and not folder.images:
            return True
        holder = _last_lone(folder)
        if [f.base for f in inner] == [folder.base] or (
            holder.folders and is_container(holder.base)
        ):
            return True
        return bool(self._splits(_with_images(holder.folders)))

    def _says_nothing(self, folder: Folder, siblings: list[Folder]) -> bool:
        """Tell whether a name such as `images` is no label. `photos` beside `drawings` is one."""
        rival = folder.base.lower() in ("photos", "pictures") and len(siblings) > 1
        return is_container(folder.base) and not rival and not self._is_class(folder.base)

    def _is_split_inside(self, folder: Folder) -> bool:
        splits = {split_named(f.base) for f in _with_images(folder.folders)}
        return _all_reviewed(folder.images) and len(splits) > 1 and None not in splits

    def _splits_within_classes(self, folder: Folder, inner: list[Folder]) -> list[Part]:
        """Read `cats/train/`, `cats/test/`, `dogs/train/` and so on."""
        by_split: dict[Split | None, Part] = {None: Part(folder.name, None, loose_images(folder))}
        for one in inner:
            self.reviewed += (sample.labelled(one.base) for sample in loose_images(one))
            for part in _with_images(one.folders):
                split, name = split_named(part.base), f"{folder.name}/*/{part.base}"
                by_split.setdefault(split, Part(name, split, [])).samples += labelled(
                    part, one.base
                )
        return [part for part in by_split.values() if part.samples]

    def _one_class(self, folder: Folder, inner: list[Folder]) -> list[Sample]:
        own = replace(folder, folders=[f for f in inner if not means_background(f.base)])
        others = (sample for f in inner if means_background(f.base) for sample in labelled(f))
        return [*labelled(own), *others]

    def _doubt(self, folder: Folder, inner: list[Folder]) -> str | None:
        candidates = [f for f in inner if not means_background(f.base)]
        if self.classes or len(candidates) != 1:
            return None
        (lone,) = candidates
        if len(folder.images) > lone.count_images():
            return (
                f"{folder.name} holds {count_of(len(folder.images), 'loose image')} beside the "
                f"folder {lone.base!r}. If they are all one class, add --one-class. Otherwise move "
                "the loose images into a folder for their class."
            )
        holder = _last_lone(lone)
        names = [f.base for f in _with_images(holder.folders)]
        if 2 * len(holder.images) >= holder.count_images() or len(names) < 2:
            return None
        return (
            f"{folder.name} holds one folder, {lone.base!r}, with folders inside "
            f"({', '.join(first_few(names, 3))}). If those are the classes, give {holder.name} "
            f"instead, or add --innermost. If {lone.base!r} is the only class, add --one-class."
        )


def loose_images(folder: Folder) -> list[Sample]:
    return [Sample(file.name, file.source) for file in folder.images]


def unlabelled(folder: Folder) -> list[Sample]:
    return [*_samples(folder, None)]


def labelled(folder: Folder, label: str | None = None) -> list[Sample]:
    """Return all the images in and below a folder, as one class that is named after it."""
    return [*_samples(folder, label or folder.base)]


def innermost_labels(samples: list[Sample]) -> list[Sample]:
    """Label each sample by the folder that it lies in. Two such folders of one name stay apart."""
    paths = {(s.label, s.folder): named_folders(s) for s in samples if s.label is not None}
    namesakes = Counter(path[-1] for path in {*paths.values()})
    labels = {
        key: path[0] if means_background(path[0]) else joined_label(path, namesakes[path[-1]] > 1)
        for key, path in paths.items()
    }
    return [s if s.label is None else s.labelled(labels[s.label, s.folder], "") for s in samples]


def named_folders(sample: Sample) -> tuple[str, ...]:
    """Return a labelled sample's folders from its class inwards, without those like `images`."""
    inside = (name for name in sample.folder.split("/") if name and not is_container(name))
    return (str(sample.label), *inside)


def joined_label(path: tuple[str, ...], in_full: bool) -> str:
    return " ".join(path) if in_full else path[-1]


def _is_split_among(folder: Folder, split: Split, others: list[Folder]) -> bool:
    """Tell `test` beside `cats` and `dogs` from `valid` beside `invalid`."""
    if not folder.base.isalpha():
        return True
    if folder.images:
        return split == "test" and len(others) > 1
    if split == "train":
        return not any(f.folders for f in others)
    return bool({f.base for f in folder.folders} & {f.base for f in others})


def _with_images(folders: list[Folder]) -> list[Folder]:
    return [folder for folder in folders if folder.count_images()]


def _all_reviewed(files: Iterable[File]) -> bool:
    return all(REVIEW_MARK in file.base for file in files)


def _last_lone(folder: Folder) -> Folder:
    """Go down for as long as a folder holds nothing but one other, which is no split."""
    while not folder.images and len(inner := _with_images(folder.folders)) == 1:
        if split_named(inner[0].base):
            break
        folder = inner[0]
    return folder


def _samples(folder: Folder, label: str | None) -> Iterator[Sample]:
    for path, inner in folder.walk():
        subfolder = "/".join(path)
        for file in inner.images:
            yield Sample(file.name, file.source, label, subfolder)
