"""What the reader returns: samples, and an account of how they were read."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from agnosia.imaging.decoding import capture_time
from agnosia.imaging.sources import Source
from agnosia.schemas.left_out import first_few, listing

MAX_IMAGES = 1_000_000
REVIEW_MARK = "agnosia-review-"


@dataclass(frozen=True, slots=True)
class Sample:
    """One image, not yet decoded. `folder` is its subfolder within its class."""

    name: str
    source: Source
    label: str | None = None
    folder: str = ""

    @property
    def file_name(self) -> str:
        return self.name.replace("\\", "/").rpartition("/")[2]

    @property
    def reviewed(self) -> bool:
        """Tell whether the review queue exported it. It then scored low, and is no fair sample."""
        return REVIEW_MARK in self.name and REVIEW_MARK in self.file_name

    def labelled(self, label: str | None, folder: str | None = None) -> Sample:
        return Sample(self.name, self.source, label, self.folder if folder is None else folder)

    def capture_time(self) -> str | None:
        """Return the EXIF time at which a readable photo was taken, if it has one."""
        return None if isinstance(self.source, np.ndarray) else capture_time(self.source)


class Omission(NamedTuple):
    """A file, a folder or a row of a label list that is not used. `reason` is a sentence."""

    name: str
    reason: str
    unreadable: bool = False


@dataclass
class Dataset:
    """Images of the classes, images of none of them, and what the user should know."""

    samples: list[Sample] = field(default_factory=list)
    background: list[Sample] = field(default_factory=list)
    layout: str = ""
    left_out: list[Omission] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def counts(self) -> dict[str, int]:
        """The number of images in each class, by name."""
        return dict(sorted(Counter(s.label for s in self.samples if s.label is not None).items()))

    def leave_out(self, samples: Iterable[Sample], reason: str) -> None:
        self.left_out += (Omission(sample.name, reason) for sample in samples)

    def leave_out_folder(self, name: str, images: int, reason: str) -> None:
        self.left_out.append(Omission(f"{name} ({count_of(images, 'image')})", reason))

    def describe(self) -> list[str]:
        """Return the lines that show a user how the data was read."""
        counts = self.counts
        width = len(f"{max(counts.values(), default=0):,}")
        return [
            f"Layout: {self.layout}.",
            f"{count_of(len(self.samples), 'image')} in {count_of(len(counts), 'class')}:",
            *(f"  {count:>{width},}  {label}" for label, count in counts.items()),
            f"Background: {count_of(len(self.background), 'image')}.",
            *self.remarks(),
        ]

    def remarks(self) -> list[str]:
        """Return the notes, and what was left out, with the first few names for each reason."""
        by_reason = defaultdict(list)
        for omission in self.left_out:
            by_reason[omission.reason].append(omission.name)
        lines = [f"Left out. {why}{listing(first_few(names))}" for why, names in by_reason.items()]
        return self.notes + lines


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"
