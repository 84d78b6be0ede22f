"""The images to train on, with their labels checked and the user told what was left out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from agnosia.calibration.scoring import split_unreadable
from agnosia.datasets.reading import Sample, as_one_class, is_clutter, read_classes, read_images
from agnosia.errors import DataError, ImageError
from agnosia.imaging.decoding import Pixels, decode_all, digest
from agnosia.schemas.arrays import Indexes, Mask
from agnosia.schemas.input_rule import InputRule
from agnosia.schemas.left_out import LeftOut, listing
from agnosia.system.parallel import map_chunks
from agnosia.system.progress import Reporter
from agnosia_training.data.tensors import BACKGROUND
from agnosia_training.options import Options

MAX_PIXEL_BYTES = 8 * 2**30
MAX_CLASSES = 1_000


@dataclass(frozen=True)
class Files:
    """Known images, then background images, none of them opened yet."""

    known: list[Sample]
    background: list[Sample]

    @property
    def samples(self) -> list[Sample]:
        return self.known + self.background


@dataclass(frozen=True)
class Corpus:
    """Readable images, each once. `labels` index `classes`, or are `BACKGROUND`."""

    samples: list[Sample]
    classes: list[str]
    labels: Indexes
    digests: NDArray[np.uint64]

    @cached_property
    def known(self) -> Mask:
        return np.not_equal(self.labels, BACKGROUND)

    @property
    def background_classes(self) -> list[str]:
        return sorted({s.label for s in self.pick(~self.known) if s.label} - set(self.classes))

    def only(self, mask: Mask) -> "Corpus":
        return Corpus(self.pick(mask), self.classes, self.labels[mask], self.digests[mask])

    def pick(self, rows: Mask | Indexes) -> list[Sample]:
        return [self.samples[row] for row in np.arange(len(self.samples))[rows]]


def find_files(options: Options, reporter: Reporter) -> Files:
    if options.one_class:
        known, others = as_one_class(read_images(options.known), options.known.resolve().stem), []
    else:
        dataset = read_classes(options.known, "train")
        known, others = dataset.samples, dataset.others
        for note in dataset.notes:
            reporter.say(note)
    labels = {sample.label for sample in known}
    if None in labels:
        raise DataError(f"{options.known} has no labels. Give a folder with a subfolder a class.")
    if len(labels) > MAX_CLASSES:
        raise DataError(
            f"{options.known} has {len(labels):,} classes; the limit is {MAX_CLASSES:,}."
        )
    for label in sorted({str(sample.label) for sample in others}):
        reporter.say(
            f"The folder {label!r} is used as background, as --background would, and not as a "
            "class. Rename it to make it a class."
        )
    if options.known.is_dir():
        _mention_empty_folders(options, reporter)
    background = others + [sample for path in options.background for sample in read_images(path)]
    if options.loss == "softmax" and background:
        reporter.say(
            f"The {options.method} method uses no background images, so they are left out."
        )
        background = []
    # A background folder that lies among the class folders is background only.
    inside = [path.resolve().name for path in options.background if _within(path, options)]
    return Files([sample for sample in known if sample.label not in inside], background)


def load_pixels(files: Files, rule: InputRule, reporter: Reporter) -> tuple[Corpus, Pixels]:
    """Decode everything into memory, and keep what is usable."""
    pixels, errors = _decode(files.samples, rule, reporter)
    corpus, kept = screen(files, errors, [digest(image) for image in pixels], reporter)
    return corpus, pixels[kept]


def decode_corpus(corpus: Corpus, rule: InputRule, reporter: Reporter) -> Pixels:
    pixels, errors = _decode(corpus.samples, rule, reporter)
    if changed := split_unreadable(corpus.samples, errors)[1]:
        raise DataError(f"Files changed while they were being read:{listing(changed)}")
    return pixels


def _decode(
    samples: list[Sample], rule: InputRule, reporter: Reporter
) -> tuple[Pixels, list[ImageError | None]]:
    if len(samples) * np.prod(rule.shape) > MAX_PIXEL_BYTES:
        raise DataError(
            f"{len(samples):,} images of {rule.size} pixels need more than "
            f"{MAX_PIXEL_BYTES >> 30} GiB. Use fewer, or a smaller --size."
        )
    with reporter.task("Reading", len(samples)) as advance:

        def work(chunk: list[Sample]) -> list[tuple[Pixels, list[ImageError | None]]]:
            advance(len(chunk))
            return [decode_all((sample.source for sample in chunk), rule)]

        parts = list(map_chunks(work, samples, 64))
    pixels = np.concatenate([part for part, _ in parts])
    return pixels, [error for _, chunk in parts for error in chunk]


def screen(
    files: Files, errors: Sequence[ImageError | None], digests: Sequence[int], reporter: Reporter
) -> tuple[Corpus, Indexes]:
    """Drop the unreadable, the repeated and the contradictory. `digests` are of the readable."""
    readable, unreadable = split_unreadable(files.samples, errors)
    known_count = errors[: len(files.known)].count(None)
    labels = [str(s.label) if row < known_count else None for row, s in enumerate(readable)]
    copies: dict[int, list[int]] = defaultdict(list)
    for row, value in enumerate(digests):
        copies[value].append(row)
    kept, contradictory = [], []
    for rows in copies.values():
        if len({labels[row] for row in rows}) == 1:
            kept.append(rows[0])
        else:
            contradictory.append(" = ".join(readable[row].name for row in rows))

    repeats = sum(len(copies[digests[row]]) - 1 for row in kept)
    for note in LeftOut(unreadable=unreadable, duplicates=repeats).notes():
        reporter.say(note)
    if contradictory:
        reporter.say(
            f"Left out, because one image is filed under two classes:{listing(contradictory)}"
        )
    classes = sorted({label for row in kept if (label := labels[row]) is not None})
    if not classes:
        raise DataError("No usable image of any class is left.")
    if lost := sorted({str(sample.label) for sample in files.known} - set(classes)):
        reporter.say(f"These folders have no usable image, and are not classes: {', '.join(lost)}.")
    index: dict[str | None, int] = {label: i for i, label in enumerate(classes)}
    corpus = Corpus(
        [readable[row] for row in kept],
        classes,
        np.array([index.get(labels[row], BACKGROUND) for row in kept]),
        np.array([digests[row] for row in kept], np.uint64),
    )
    if reviewed := sum(sample.reviewed for sample in corpus.samples):
        reporter.say(
            f"{reviewed:,} images come from the review queue. They are a biased sample, so they "
            "are learnt from and kept out of the calibration."
        )
    counts = np.bincount(corpus.labels[corpus.known])
    reporter.say(
        f"Found {counts.sum():,} images in {len(classes):,} class{'es' * (len(classes) > 1)} "
        f"({counts.min():,} to {counts.max():,} each), and {(~corpus.known).sum():,} as background."
    )
    return corpus, np.array(kept)


def _within(background: Path, options: Options) -> bool:
    return background.resolve().parent == options.known.resolve()


def _mention_empty_folders(options: Options, reporter: Reporter) -> None:
    folders = (path for path in sorted(options.known.iterdir()) if path.is_dir())
    empty = [path.name for path in folders if all(is_clutter(p.name) for p in path.iterdir())]
    if empty := [name for name in empty if not is_clutter(name)]:
        reporter.say(f"These folders are empty, and are not classes: {', '.join(empty)}.")
