"""The PASCAL VOC layout: photos with a labelled box around each object."""

from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from agnosia.errors import DataError
from agnosia.schemas.arrays import Floats, Mask

Boxes = NDArray[np.int64]  # Rows of left, top, right and bottom, in pixels.


@dataclass(frozen=True)
class Photo:
    file: Path
    names: list[str]
    boxes: Boxes
    difficult: Mask

    def truth(self, classes: list[str]) -> list[int]:
        """Give each class 1 if present, −1 if absent, and 0 if only marked as difficult."""
        clear = {name for name, hard in zip(self.names, self.difficult, strict=True) if not hard}
        return [1 if name in clear else 0 if name in self.names else -1 for name in classes]


def read_voc(root: Path, split: str) -> list[Photo]:
    """Read a list from `ImageSets/Main`. `root` also holds `Annotations` and `JPEGImages`."""
    photos = []
    file = root / f"ImageSets/Main/{split}.txt"
    try:
        for name in file.read_text("utf-8-sig").split():
            file = root / f"Annotations/{name}.xml"
            items = ElementTree.parse(file).findall("object")
            edges = ("xmin", "ymin", "xmax", "ymax")
            boxes = np.array([[float(i.findtext(f"bndbox/{e}", "")) for e in edges] for i in items])
            photos.append(
                Photo(
                    root / f"JPEGImages/{name}.jpg",
                    [item.findtext("name", "").strip() for item in items],
                    (boxes.reshape(-1, 4).round().astype(np.int64) - [1, 1, 0, 0]).clip(min=0),
                    np.array(
                        [item.findtext("difficult", "").strip() == "1" for item in items], bool
                    ),
                )
            )
    except (OSError, ValueError, ElementTree.ParseError) as error:
        raise DataError(f"{file} is not as the PASCAL VOC layout needs it: {error}") from error
    return photos


def average_precision(scores: Floats, truth: NDArray[np.int64]) -> float:
    """VOC 2007's measure: the mean, over 11 recalls, of the best precision at or beyond each."""
    scores, present = scores[truth != 0], truth[truth != 0] > 0
    order = np.argsort(-scores)
    last_of_ties = np.diff(scores[order], append=-np.inf) != 0
    found = present[order].cumsum()[last_of_ties]
    precision, recall = found / (np.flatnonzero(last_of_ties) + 1), found / present.sum()
    return float(np.mean([precision[recall >= level / 10].max() for level in range(11)]))
