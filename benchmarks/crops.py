"""Cut the objects of PASCAL VOC into class folders."""

from collections import Counter
from pathlib import Path

from PIL import Image

from agnosia_training.data.voc import read_voc

SMALLEST_SIDE = 48


def crop_objects(root: Path, split: str, out: Path, most: int = 40) -> None:
    """Write up to `most` crops a class, at most one a class from each photo."""
    counts: Counter = Counter()
    for photo in read_voc(root, split):
        for name, box, difficult in zip(photo.names, photo.boxes, photo.difficult, strict=True):
            file = out / name / f"{photo.file.stem}.png"
            small = min(box[2:] - box[:2]) < SMALLEST_SIDE
            if not (small or difficult or file.exists() or counts[name] == most):
                counts[name] += 1
                file.parent.mkdir(parents=True, exist_ok=True)
                with Image.open(photo.file) as image:
                    image.crop(box.tolist()).save(file)
