"""Read known and unknown samples for a model that has its classes: to calibrate or evaluate it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from agnosia.datasets.folder_layouts import joined_label, named_folders
from agnosia.datasets.layouts import Reading
from agnosia.datasets.names import folder_names, means_background, spelling_key
from agnosia.datasets.reading import Found, find_data, read_labelled, read_unknown
from agnosia.datasets.samples import Dataset, Sample, count_of
from agnosia.datasets.tree import Folder
from agnosia.errors import DataError
from agnosia.schemas.left_out import LeftOut, first_few

_WITHOUT_DEFECT = re.compile(r"good|ok|normal|pass", re.I)


@dataclass
class CalibrationSamples:
    """A known sample's label is one of the model's classes, or None."""

    known: list[Sample]
    unknown: list[Sample]
    left_out: LeftOut

    def __len__(self) -> int:
        return len(self.known) + len(self.unknown)


@dataclass
class EvaluationSamples:
    """Known samples, each labelled with one of the model's classes, and unknown sets by name."""

    known: list[Sample]
    unknown: dict[str, list[Sample]]
    remarks: list[str]

    def __len__(self) -> int:
        return len(self.known) + sum(map(len, self.unknown.values()))


@dataclass
class _Matched:
    """Samples of the model's classes, those with no label, and the rest by their label."""

    account: Dataset
    known: list[Sample]
    loose: list[Sample]
    strangers: dict[str, list[Sample]]


def read_calibration_samples(
    known: Iterable[Path | Found], unknown: Iterable[Path | Found], classes: Sequence[str]
) -> CalibrationSamples:
    """Read the same samples from the same files, whichever interface they came through.

    Known samples need no labels. But once a source has the model's classes, what it files under
    another name is not known, and neither is anything that is filed as `other`.
    """
    account = Dataset()
    for source in known:
        found = _found(source)
        if isinstance(found, Folder) and not found.count_images():
            read_unknown(found, account)  # It names the files that are no images.
            continue
        matched = _match(found, classes)
        account.notes += matched.account.notes
        account.left_out += matched.account.left_out
        account.samples += matched.known
        if matched.known:
            account.leave_out(matched.loose, "It is in no class folder.")
        else:
            account.samples += matched.loose
        for label, samples in matched.strangers.items():
            if matched.known or means_background(label):
                account.leave_out_folder(label, len(samples), "It is no class of the model.")
            else:
                account.samples += (sample.labelled(None) for sample in samples)
        if not matched.known and (
            names := [x for x in matched.strangers if not means_background(x)]
        ):
            account.notes.append(
                f"None of these is a class of the model, so their images all count as known, "
                f"without labels: {', '.join(first_few(names, 5))}."
            )
    if len(classes) == 1:
        account.samples = [sample.labelled(classes[0]) for sample in account.samples]
    if 0 < (loose := sum(s.label is None for s in account.samples)) < len(account.samples):
        account.notes.append(
            f"The accuracy is not measured, because {count_of(loose, 'known image')} came "
            "without a class."
        )
    others = [sample for source in unknown for sample in read_unknown(_found(source), account)]
    named = [(f"{one.name}: {one.reason}", one.unreadable) for one in account.left_out]
    left_out = LeftOut(
        unreadable=[line for line, unreadable in named if unreadable],
        not_used=[line for line, unreadable in named if not unreadable],
        remarks=account.notes,
    )
    return CalibrationSamples(account.samples, others, left_out)


def read_evaluation_samples(
    known: Path, unknown: Sequence[Path], classes: Sequence[str], label_column: str | None = None
) -> EvaluationSamples:
    """Read labelled known samples, and a set for each unknown source.

    Folders among the known that are named like `other` are unknown sets too. So is every other
    folder beside the class of a one-class model: those are its defects.
    """
    matched = _match(find_data(known, label_column), classes, label_column)
    account, one_class = matched.account, len(classes) == 1
    strangers = [label for label in matched.strangers if not means_background(label)]
    if strangers and not (one_class and matched.known):
        raise DataError(
            f"{known} has classes that the model lacks: {', '.join(first_few(strangers))}. "
            "Rename them, or give them to --unknown."
        )
    if matched.known:
        account.leave_out(matched.loose, "It is in no class folder.")
    elif one_class and matched.loose:
        matched.known = [sample.labelled(classes[0]) for sample in matched.loose]
    else:
        raise DataError(f"{known} has no labels. Give a folder for each class, or a label list.")
    sets = {str(path): read_unknown(find_data(path), account) for path in unknown}
    for label, samples in matched.strangers.items():
        account.notes.append(f"{label!r} is not one of the classes, so it counts as unknown.")
        sets[str(known / label)] = samples
    return EvaluationSamples(matched.known, sets, account.remarks())


def _found(source: Path | Found) -> Found:
    return find_data(source) if isinstance(source, Path) else source


def _match(found: Found, classes: Sequence[str], label_column: str | None = None) -> _Matched:
    """Find each sample's class among its folders, however that is spelled."""
    names = {name: label for label, name in folder_names(classes).items()}
    names |= {label: label for label in classes}
    by_key = {spelling_key(name): label for name, label in names.items()}

    @cache
    def class_of(label: str, folder: str) -> str | None:
        path = named_folders(Sample("", b"", label, folder))
        for name in (*path, joined_label(path, in_full=True)):
            if found := names.get(name) or by_key.get(spelling_key(name)):
                return found
            if means_background(name):
                break
        return None

    dataset = read_labelled(found, Reading("test", [*names], label_column=label_column))
    matched = _Matched(dataset, [], [], defaultdict(list))
    for sample in dataset.samples:
        if sample.label is None:
            matched.loose.append(sample)
        elif label := class_of(sample.label, sample.folder):
            matched.known.append(sample.labelled(label))
        else:
            matched.strangers[sample.label].append(sample)
    if len(classes) == 1 and not matched.known:
        for label in [x for x in matched.strangers if _WITHOUT_DEFECT.fullmatch(x)]:
            dataset.notes.append(f"{label!r} is taken as the model's class, {classes[0]!r}.")
            matched.known += (s.labelled(classes[0]) for s in matched.strangers.pop(label))
    matched.strangers = dict(sorted(matched.strangers.items()))
    return matched
