"""The processor time of `agnosia inspect`, start included, as the number of files grows."""

import io
import resource
import tempfile
import zipfile
from pathlib import Path

from PIL import Image

from common import agnosia, print_table

CLASSES = 100


def write_layouts(root: Path, count: int) -> list[Path]:
    Image.new("L", (8, 8)).save(image := io.BytesIO(), "PNG")
    folders, archive, listed = root / "folders", root / "images.zip", root / "listed"
    for folder in (listed / "images", *(folders / f"class {n}" for n in range(CLASSES))):
        folder.mkdir(parents=True)
    with zipfile.ZipFile(archive, "w") as zipped, (listed / "labels.csv").open("w") as labels:
        labels.write("file,label\n")
        for number in range(count):
            label, name = f"class {number % CLASSES}", f"IMG_{number}.png"
            (folders / label / name).write_bytes(image.getvalue())
            (listed / "images" / name).hardlink_to(folders / label / name)
            zipped.writestr(f"{label}/{name}", image.getvalue())
            labels.write(f"images/{name},{label}\n")
    return [folders, archive, listed]


def processor_seconds(data: Path) -> str:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    agnosia("inspect", data)
    return f"{sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before:.1f}"


def row(count: int) -> list[str]:
    with tempfile.TemporaryDirectory() as root:
        return [f"{count:,}", *map(processor_seconds, write_layouts(Path(root), count))]


if __name__ == "__main__":
    print_table(["Images", "Folders", "A zip", "A label list"], map(row, (10_000, 100_000)))
