"""The images to train on, with their labels checked and the user told what was left out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from agnosia.calibration.scoring import split_unreadable
from agnosia.datasets.samples import Sample
from agnosia.errors import DataError, ImageError
from agnosia.imaging.decoding import Pixels, decode_all, digest
from agnosia.schemas.arrays import Indexes, Mask
from agnosia.schemas.input_rule import InputRule
from agnosia.schemas.left_out import LeftOut, listing
from agnosia.system.parallel import map_chunks
from agnosia.system.progress import Reporter
from agnosia_training.data.tensors import BACKGROUND

MAX_PIXEL_BYTES = 8 * 2**30


@dataclass(frozen=True)
class Files:
    """Known images, then background images, none of them opened yet."""

    known: list[Sample]
    background: list[Sample]
    left_out: Sequence[str] = ()  # Lines on what the reader did not take.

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
    left_out: Sequence[str] = ()  # Lines on every file that is not among them.

    @cached_property
    def known(self) -> Mask:
        return np.not_equal(self.labels, BACKGROUND)

    @property
    def background_classes(self) -> list[str]:
        return sorted({s.label for s in self.pick(~self.known) if s.label} - set(self.classes))

    def only(self, mask: Mask) -> Corpus:
        return Corpus(self.pick(mask), self.classes, self.labels[mask], self.digests[mask])

    def pick(self, rows: Mask | Indexes) -> list[Sample]:
        return [self.samples[row] for row in np.arange(len(self.samples))[rows]]


def load_pixels(files: Files, rule: InputRule, reporter: Reporter) -> tuple[Corpus, Pixels]:
    """Decode everything into memory, and keep what is usable."""
    pixels, errors = _decode(files.samples, rule, reporter)
    corpus, kept = screen(files, errors, [digest(image) for image in pixels], reporter)
    return corpus, pixels[kept]


def decode_corpus(corpus: Corpus, rule: InputRule, reporter: Reporter) -> Pixels:
    pixels, errors = _decode(corpus.samples, rule, reporter)
    _check_unchanged(corpus.samples, errors)
    return pixels


def decode_again(samples: list[Sample], rule: InputRule) -> Pixels:
    """Decode a few images that were readable a moment ago."""
    pixels, errors = decode_all((sample.source for sample in samples), rule)
    _check_unchanged(samples, errors)
    return pixels


def _check_unchanged(samples: list[Sample], errors: list[ImageError | None]) -> None:
    if changed := split_unreadable(samples, errors)[1]:
        raise DataError(f"Files changed while they were being read:{listing(changed)}")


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
    notes = LeftOut(unreadable=unreadable, duplicates=repeats).notes()
    if contradictory:
        notes.append(
            f"Left out, because one image is filed under two classes:{listing(contradictory)}"
        )
    for note in notes:
        reporter.say(note)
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
        [*files.left_out, *notes],
    )
    if reviewed := sum(sample.reviewed for sample in corpus.samples):
        reporter.say(
            f"{reviewed:,} images come from the review queue. They are a biased sample, so they "
            "are learnt from and kept out of the calibration."
        )
    return corpus, np.array(kept)
