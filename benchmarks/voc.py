"""Cut the objects of PASCAL VOC into class folders."""

from pathlib import Path
from xml.etree import ElementTree

from PIL import Image

SMALLEST_SIDE = 48


def crop_objects(root: Path, split: str, out: Path, most: int = 40) -> None:
    """Write up to `most` crops a class, at most one a class from each photo."""
    counts: dict[str, int] = {}
    for name in (root / f"ImageSets/Main/{split}.txt").read_text().split():
        for item in ElementTree.parse(root / f"Annotations/{name}.xml").findall("object"):
            label = item.findtext("name")
            box = [
                round(float(item.findtext(f"bndbox/{k}"))) for k in ("xmin", "ymin", "xmax", "ymax")
            ]
            file = out / label / f"{name}.png"
            small = min(box[2] - box[0], box[3] - box[1]) < SMALLEST_SIDE
            if small or item.findtext("difficult") == "1" or file.exists():
                continue
            counts[label] = counts.get(label, 0) + 1
            if counts[label] <= most:
                file.parent.mkdir(parents=True, exist_ok=True)
                with Image.open(root / f"JPEGImages/{name}.jpg") as photo:
                    photo.crop(box).save(file)
