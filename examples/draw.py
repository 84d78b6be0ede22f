"""Draw the sample images in this folder."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.interpolate import splev, splprep

# Pen strokes through points in a unit square.
STROKES = {
    "2": [[(0.2, 0.25), (0.5, 0), (0.75, 0.25), (0.5, 0.65), (0.2, 1)], [(0.2, 1), (0.85, 0.97)]],
    "3": [
        [(0.25, 0.1), (0.55, 0), (0.72, 0.22), (0.42, 0.47)],
        [(0.42, 0.47), (0.76, 0.7), (0.55, 0.98), (0.2, 0.88)],
    ],
    "4": [[(0.3, 0), (0.15, 0.58)], [(0.15, 0.58), (0.85, 0.55)], [(0.68, 0.05), (0.6, 1)]],
    "7": [[(0.15, 0.04), (0.8, 0)], [(0.8, 0), (0.56, 0.5), (0.4, 1)]],
    "K": [[(0.2, 0), (0.2, 1)], [(0.8, 0), (0.22, 0.52)], [(0.22, 0.52), (0.85, 1)]],
}


def draw(
    mark: str,
    size: tuple[int, int] = (200, 200),
    box: tuple[int, int, int] = (30, 30, 140),
    ink: str = "black",
    ground: str | tuple[int, int, int, int] = "white",
    pen: int = 12,
) -> Image.Image:
    """Draw a mark within the square `box`, given as left, top and side."""
    image = Image.new("RGB" if isinstance(ground, str) else "RGBA", size, ground)
    for stroke in STROKES[mark]:
        spline, _ = splprep(np.transpose(stroke), s=0, k=min(2, len(stroke) - 1))
        for point in np.transpose(splev(np.linspace(0, 1, 600), spline)) * box[2] + box[:2]:
            ImageDraw.Draw(image).circle(tuple(point), pen / 2, ink)
    return image


def main() -> None:
    here = Path(__file__).parent
    draw("7").save(here / "seven.png")
    draw("3", (320, 200), (200, 70, 100), "gold", "navy", 7).save(here / "three.png")
    draw("2", ink="crimson", ground=(0, 0, 0, 0)).save(here / "two.png")
    draw("K").save(here / "letter-k.png")


if __name__ == "__main__":
    main()
