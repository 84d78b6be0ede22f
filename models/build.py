"""Rebuild a digits bundle from MNIST, EMNIST letters, CIFAR-100 and characters drawn in fonts."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

SIDE = 28
PRINTED = 3000
# O, I, l, S and Z are often digits to anyone. As background they would drag 0, 1, 5 and 2 down.
DIGIT_LIKE = list("OILSZ")
CHARACTERS = "ABCEFHKMNPRTUVWXYacdefhkmnprtuvwxy+=#%&@?*<>"


def fonts() -> list[ImageFont.FreeTypeFont]:
    """Load the text fonts that come with Matplotlib and Pillow."""
    folder = Path(matplotlib.get_data_path(), "fonts/ttf")
    patterns = ("DejaVu*", "STIXGeneral*", "cm[brst][1st]*")
    files = sorted(f for p in patterns for f in folder.glob(p) if "Display" not in f.name)
    return [*[ImageFont.load_default(64)] * 4, *(ImageFont.truetype(file, 64) for file in files)]


def fitted(image: Image.Image) -> np.ndarray:
    image = image.crop(image.getbbox())
    image.thumbnail((SIDE - 4, SIDE - 4))
    canvas = Image.new("L", (SIDE, SIDE))
    canvas.paste(image, ((SIDE - image.width) // 2, (SIDE - image.height) // 2))
    return np.asarray(canvas)


def printed(texts: np.ndarray, random: np.random.Generator) -> np.ndarray:
    choices, images = fonts(), []
    for text in texts:
        image = Image.new("L", (128, 128))
        font, stroke = choices[random.integers(len(choices))], random.choice([0, 0, 0, 1, 2])
        ImageDraw.Draw(image).text((64, 64), text, 255, font, "mm", stroke_width=int(stroke))
        images.append(fitted(image.rotate(random.normal(0, 3), Image.Resampling.BILINEAR)))
    return np.stack(images)


def continental(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Draw 1 with an upstroke and 7 with a bar, which MNIST's American writers seldom do."""
    images = []
    for label in labels:
        if label == 1:
            reach = random.uniform(12, 34)
            lines = [[(70 - reach, 20 + reach * random.uniform(0.8, 1.5)), (70, 20), (68, 108)]]
        else:
            lines = [[(34, 22), (90, 20), (54, 108)], [(46, 66), (96, 64)]]
        image, pen = Image.new("L", (128, 128)), int(random.integers(7, 14))
        for line in lines:
            points = [tuple(point) for point in line + random.normal(0, 2.5, (len(line), 2))]
            ImageDraw.Draw(image).line(points, 255, pen, "curve")
        images.append(fitted(image))
    return np.stack(images)


def pairs(images: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Put two marks side by side or over each other: neither "12" nor "th" is a digit."""
    made = []
    for first, second in images[random.integers(len(images), size=(count, 2))]:
        shift = random.integers(6, 20)
        both = np.maximum(np.pad(first, ((0, 0), (0, shift))), np.pad(second, ((0, 0), (shift, 0))))
        made.append(fitted(Image.fromarray(both)))
    return np.stack(made)


def turned(images: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Lay marks on their sides, mirrored or not: new shapes in real handwriting."""
    chosen = images[random.integers(len(images), size=count)]
    return np.stack([np.rot90(i[:: random.choice([1, -1])], random.choice([1, 3])) for i in chosen])


def ruled(images: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Add straight strokes along or across marks, as underlining and crossing out do."""
    made = []
    for mark in images[random.integers(len(images), size=count)]:
        image = Image.fromarray(mark).resize((112, 112), Image.Resampling.BILINEAR)
        for upright in random.permutation(2)[: random.integers(1, 3)]:
            at = random.uniform(8, 104)
            ends = np.array([(4, at), (108, at)]) + random.normal(0, 5, (2, 2))
            line = (ends[:, ::-1] if upright else ends).ravel().tolist()
            ImageDraw.Draw(image).line(line, 255, int(random.integers(6, 12)))
        made.append(fitted(image))
    return np.stack(made)


def prepare(data: Path, folder: Path) -> list[object]:
    """Write the training sets, and return the arguments that name them."""
    random = np.random.default_rng(0)
    mnist, emnist = np.load(data / "mnist-train.npz"), np.load(data / "emnist-letters-train.npz")
    labels = np.arange(PRINTED) % 10
    styled = np.resize([1, 1, 7], 750)
    drawn = [printed(labels.astype(str), random), continental(styled, random)]
    np.savez(
        folder / "known.npz",
        images=np.concatenate([mnist["images"], *drawn]),
        labels=np.concatenate([mnist["labels"], labels, styled]),
    )
    names = np.char.upper(emnist["classes"][emnist["labels"]])
    letters, names = (a[~np.isin(names, DIGIT_LIKE)] for a in (emnist["images"], names))
    np.savez(folder / "letters.npz", images=letters, labels=names)
    made = [
        printed(random.choice(list(CHARACTERS), 1500), random),
        pairs(letters, 3000, random),
        turned(letters, 3000, random),
        turned(mnist["images"][mnist["labels"] > 0], 2000, random),
        ruled(letters, 4000, random),
        ruled(turned(letters, 2000, random), 2000, random),
        pairs(mnist["images"], 1500, random),
    ]
    np.savez(folder / "made.npz", images=np.concatenate(made))
    np.savez(folder / "photos.npz", images=np.load(data / "cifar100-train.npz")["images"][:1200])
    background = [f"--background={folder / name}.npz" for name in ("letters", "made", "photos")]
    return [folder / "known.npz", *background]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=["digits", "digits-latent"])
    name = parser.parse_args().name
    with tempfile.TemporaryDirectory() as folder:
        arguments = prepare(Path(os.environ["AGNOSIA_DATA"]), Path(folder))
        arguments += ["--out", Path(__file__).with_name(name), "--report", Path(folder, "r.html")]
        arguments += ["--glyphs", "--max-false-reject", 0.01]
        arguments += ["--epochs", 18] if name == "digits" else ["--epochs", 6, "--ensemble=latent"]
        subprocess.run([sys.executable, "-m", "agnosia", "train", *map(str, arguments)], check=True)
    shutil.rmtree(Path(__file__).with_name(name) / "previous", ignore_errors=True)  # Git has it.


if __name__ == "__main__":
    main()
