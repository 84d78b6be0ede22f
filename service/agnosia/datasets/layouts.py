"""Join what folders and label lists say into labelled samples, and choose among the splits."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from agnosia.datasets.annotations import annotation_file, remove_masks
from agnosia.datasets.folder_layouts import FolderLayout, Part, innermost_labels, named_folders
from agnosia.datasets.label_lists import (
    Entry,
    FileIndex,
    LabelList,
    possible_lists,
    read_label_list,
)
from agnosia.datasets.names import (
    SPLITS,
    Split,
    folder_names,
    means_background,
    spelling_key,
    split_mentioned,
)
from agnosia.datasets.samples import Dataset, Omission, Sample
from agnosia.datasets.tables import BoxesError
from agnosia.datasets.tree import File, Folder
from agnosia.errors import DataError
from agnosia.schemas.left_out import first_few

Use = Literal["train", "test"]

_TABLE = re.compile(r".*\.(csv|tsv|xlsx?|ods|numbers|parquet)|.*(label|class).*\.jsonl?", re.I)


@dataclass(frozen=True)
class Reading:
    """What the data is read for, and the user's or the model's answers to what is ambiguous."""

    use: Use
    classes: Collection[str] = ()
    innermost: bool = False
    label_column: str | None = None


def read_tree(root: Folder, reading: Reading) -> Dataset:
    """Return a tree's samples. For a model that has its classes, a sample may have no label."""
    dataset = Dataset(layout="a folder for each class")
    remove_masks(root, reading.classes, dataset)
    require_images(root)
    layout = FolderLayout(reading.classes)
    parts = layout.parts(root)
    lists, problem = _label_lists(root, reading)
    used = [one for one in lists if _overrules_folders(one, parts, reading, dataset)]
    if used:
        parts = _relabelled(parts, used, dataset)
    elif reading.label_column is not None:
        raise problem or DataError(f"--label-column needs a label list, and {root.name} has none.")
    leave_out_other_files(root, dataset, {one.name for one in lists})
    chosen = choose_splits(parts, reading.use, dataset)
    if not reading.innermost and (doubt := next((p.doubt for p in chosen if p.doubt), None)):
        raise DataError(doubt)
    samples = [sample for part in chosen for sample in part.samples]

    if any(part.labels for part in chosen):
        loose = [sample for sample in samples if sample.label is None]
        if not reading.classes:  # Otherwise the caller decides, once it knows what is a class.
            dataset.leave_out(loose, "It is in no class folder.")
            samples = [sample for sample in samples if sample.label is not None]
        if reading.innermost:
            dataset.layout, samples = "each innermost folder is a class", innermost_labels(samples)
        elif not used and not reading.classes:
            _note_subfolders(samples, dataset)
    elif not reading.classes:
        _refuse_unread_labels(root, problem)
        _note_name_prefixes(samples, dataset)
        dataset.layout = "one class, named after its folder"
        samples = [s if s.label else s.labelled(layout.name or "images") for s in samples]
    dataset.samples = samples + _under_their_classes(layout.reviewed, samples)
    return dataset


def read_listed(label_list: LabelList, use: Use) -> Dataset:
    """Return the samples of a label list that was given by itself."""
    dataset = Dataset()
    samples = [Sample(name, entry.file.source) for name, entry in label_list.entries.items()]
    parts = _relabelled([Part(label_list.name, None, samples)], [label_list], dataset)
    dataset.samples = [s for part in choose_splits(parts, use, dataset) for s in part.samples]
    return dataset


def require_images(root: Folder) -> None:
    if not root.count_images():
        others = [file for _, folder in root.walk() for file in folder.others]
        packed = [file.name for file in others if file.suffix in (".zip", ".npz")]
        advice = f" Give {packed[0]} itself." if packed else ""
        if others and not packed:
            advice = f" {others[0].name}, for one, cannot be read as an image."
        raise DataError(f"{root.name} holds no images.{advice}")


def leave_out_other_files(root: Folder, dataset: Dataset, but: Collection[str] = ()) -> None:
    """Name the files that are no images, and the empty folders beside the classes."""
    for _, folder in root.walk():
        others = folder.others.items()
        dataset.left_out += (Omission(f.name, why, True) for f, why in others if f.name not in but)
    empty = (f for path, f in root.walk() if path and not (f.images or f.others or f.folders))
    dataset.left_out += (Omission(folder.name, "The folder is empty.") for folder in empty)


def choose_splits(parts: list[Part], use: Use, dataset: Dataset) -> list[Part]:
    """Keep the last split for testing, and train on the others. Unlabelled ones serve neither."""
    found = [split for split in SPLITS if any(part.split == split for part in parts)]
    if not found:
        return parts
    parts = sorted(parts, key=lambda part: (*SPLITS, None).index(part.split))
    labelled = [part for part in parts if part.split and part.labels]
    if use == "test":
        wanted = [labelled[-1].split if labelled else found[-1]]
    else:
        wanted = [*(found[:-1] or found)]
    chosen = [part for part in parts if part.split in wanted]
    if use == "train":
        classes = {spelling_key(x) for p in chosen if p.split == found[0] for x in p.labels}
        later = (part for part in chosen if part.split != found[0])
        for part in later if classes else ():
            _drop_strangers(part, classes, dataset)
    if any(part.labels for part in chosen):
        chosen = [part for part in chosen if part.labels]

    for part in parts:
        if part.samples and not any(part is one for one in chosen):
            if part.split is None:
                reason = "It is outside the train/val/test layout."
            elif labelled and not part.labels:
                reason = "Its images have no labels."
            else:
                kept_for = "`evaluate` and `calibrate`" if use == "train" else "training"
                reason = f"It is the split for {kept_for}."
            dataset.leave_out_folder(part.name, len(part.samples), reason)
    names = ", ".join(first_few([*dict.fromkeys(part.name for part in chosen)]))
    dataset.notes.append(f"This is a train/val/test layout: using {names}.")
    return chosen


def detection_error(name: str) -> DataError:
    return DataError(
        f"This is detection data: {name} marks things within images. Agnosia needs one class for "
        "each whole image: a folder for each class, or a list of file names and labels. Crop the "
        "boxes into class folders, or add --one-class if all the images are one class."
    )


def _drop_strangers(part: Part, classes: set[str], dataset: Dataset) -> None:
    strangers = {label for label in part.labels if spelling_key(label) not in classes}
    for label, count in Counter(s.label for s in part.samples if s.label in strangers).items():
        dataset.leave_out_folder(f"{part.name}/{label}", count, "The first split lacks this class.")
    part.samples = [sample for sample in part.samples if sample.label not in strangers]


def _label_lists(root: Folder, reading: Reading) -> tuple[list[LabelList], DataError | None]:
    """Read the lists in a tree. A fault in one matters only if the folders give no classes."""
    index, lists, problem = FileIndex(root), [], None
    for path, file in possible_lists(root):
        try:
            find = index.finder(path, split_mentioned(file.stem))
            found = read_label_list(file, reading.label_column, find)
        except BoxesError:
            problem = detection_error(file.name)
        except DataError as error:
            problem = problem or (None if file.suffix == ".txt" else error)
        else:
            lists += [found] if found else []
    return lists, problem


def _overrules_folders(
    label_list: LabelList, parts: list[Part], reading: Reading, dataset: Dataset
) -> bool:
    """Tell whether a list gives the classes, or only repeats or describes the class folders."""
    entries = label_list.entries
    pairs = {
        (sample.label, entry.label)
        for part in parts
        for sample in part.samples
        if (entry := entries.get(sample.name)) and entry.label is not None
    }
    folders = {folder for folder, _ in pairs if folder is not None}
    labels = {spelling_key(label) for _, label in pairs}
    if reading.label_column is not None or not folders:
        return bool(pairs)
    shared = labels & {spelling_key(folder) for folder in folders}
    if len(pairs) == len(folders) == len(labels) and (shared or "".join(labels).isdigit()):
        return False
    if not label_list.names_its_labels:
        if len({label for part in parts for label in part.labels}) == 1:
            return True
        dataset.notes.append(
            f"The folders are the classes. To take them from {label_list.name} instead "
            f"({label_list.labels_in}), add --label-column."
        )
        return False
    if not shared:
        return True
    disputed = [(f, label) for f, label in pairs if f and spelling_key(f) != spelling_key(label)]
    if disputed:
        folder, label = min(disputed)
        raise DataError(
            f"The folders and {label_list.name} disagree: an image in {folder!r} is listed as "
            f"{label!r}. To go by the list, give it in place of the folder, or name its column "
            "with --label-column. To go by the folders, move the list away."
        )
    return any(folder is None for folder, _ in pairs)


def _relabelled(parts: list[Part], lists: list[LabelList], dataset: Dataset) -> list[Part]:
    """Give the listed images their lists' labels, and their splits unless a folder gave one."""
    described = [f"{one.name} ({one.labels_in})" for one in lists]
    dataset.layout = f"the labels in {', '.join(first_few(described, 3))}"
    dataset.left_out += (omission for one in lists for omission in one.left_out)
    entries, disputed = _merged_entries(lists)
    result = []
    for part in parts:
        if not any(sample.name in entries for sample in part.samples):
            result.append(part)
            continue
        by_split: dict[Split | None, list[Sample]] = defaultdict(list)
        for sample in part.samples:
            if sample.name in disputed:
                dataset.leave_out([sample], "Two label lists give it different labels.")
            elif entry := entries.get(sample.name):
                if entry.label is not None:
                    by_split[part.split or entry.split].append(sample.labelled(entry.label, ""))
            elif sample.label is not None and means_background(sample.label):
                by_split[part.split].append(sample)
            else:
                dataset.leave_out([sample], "It is in no label list.")
        for split, samples in by_split.items():
            name = part.name if split == part.split else f"the {split} rows"
            result.append(Part(name, split, samples))
    return result


def _merged_entries(lists: list[LabelList]) -> tuple[dict[str, Entry], set[str]]:
    """Return what the lists say of each image, and the images that they disagree on.

    A list whose header speaks of classes overrules one whose labels were only guessed at.
    """
    first, *rest = sorted(lists, key=lambda one: not one.names_its_labels)
    entries, disputed = {**first.entries}, set()
    for one in rest:
        for name, entry in one.entries.items():
            earlier = entries.setdefault(name, entry)
            if earlier.label != entry.label and one.names_its_labels == first.names_its_labels:
                disputed.add(name)
            if earlier.split is None and entry.split:
                entries[name] = earlier._replace(split=entry.split)
    return entries, disputed


def _refuse_unread_labels(root: Folder, problem: DataError | None) -> None:
    """Keep images whose labels could not be read from passing as one class."""
    if problem:
        raise problem
    if annotation := annotation_file(root):
        raise detection_error(annotation.name)
    others: list[File] = [file for _, folder in root.walk() for file in folder.others]
    if table := next((file for file in others if _TABLE.fullmatch(file.base)), None):
        raise DataError(
            f"{root.name} has no class folders, and no labels were found in {table.name}. A label "
            "list is a CSV file with a column of file names and a column 'label'. If all the "
            "images are one class, add --one-class."
        )


def _note_subfolders(samples: list[Sample], dataset: Dataset) -> None:
    inside = defaultdict(set)
    for sample in {(s.label, s.folder): s for s in samples if s.folder}.values():
        label, *folders = named_folders(sample)
        if folders and not means_background(label):
            inside[label].add(folders[-1])
    if inside:
        held = [
            f"{k} holds {', '.join(first_few(sorted(v), 4))}" for k, v in sorted(inside.items())
        ]
        dataset.notes.append(
            f"Subfolders belong to their class: {'; '.join(first_few(held, 3))}. To make the "
            "innermost folders the classes, add --innermost."
        )


def _note_name_prefixes(samples: list[Sample], dataset: Dataset) -> None:
    """Remark on `cat.1.jpg` beside `dog.1.jpg`, in what is about to be one class."""
    starts = (re.match(r"([^\W\d]{3,})[ ._-]\d", s.file_name) for s in samples if s.label is None)
    words = Counter(start[1] for start in starts if start)
    if 1 < len(words) <= words.total() / 2 and words.total() == len(samples):
        dataset.notes.append(
            f"The files' names begin with {', '.join(first_few(sorted(words), 4))}. If those are "
            "classes, sort the files into a folder for each, or add a label list."
        )


def _under_their_classes(reviewed: list[Sample], samples: list[Sample]) -> list[Sample]:
    """Undo the export's renaming of a class, such as `a/b`, whose name no folder can have."""
    labels = {sample.label for sample in samples if sample.label is not None} if reviewed else ()
    classes: dict[str | None, str] = {name: label for label, name in folder_names(labels).items()}
    return [sample.labelled(classes.get(sample.label, sample.label)) for sample in reviewed]
