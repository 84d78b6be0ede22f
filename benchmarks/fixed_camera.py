"""Drawn scenes from a fixed camera."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

FRAME = (640, 480)
STATES = 3
_STATE_CORNER = (500, 40, 600, 140)
_SHAKE = 4  # Pixels.


def with_object(scene: Image.Image, thing: Image.Image, share: float, random) -> Image.Image:
    """Paste the middle of a photo as a disc that covers a share of the scene, anywhere."""
    side = round(2 * (share * scene.width * scene.height / np.pi) ** 0.5)
    disc = Image.new("L", (side, side))
    ImageDraw.Draw(disc).ellipse((0, 0, side - 1, side - 1), 255)
    middle = np.array([0.2, 0.2, 0.8, 0.8]) * np.tile(thing.size, 2)
    room = np.array(scene.size) - side - 2 * _SHAKE
    corner = _SHAKE + random.integers(room)
    pasted = scene.convert("RGB")
    cut = thing.convert("RGB").resize(disc.size, box=middle.tolist())
    pasted.paste(cut, corner.tolist(), disc.filter(ImageFilter.GaussianBlur(0.7)))
    return pasted


class FixedCamera:
    """One view, whose `STATES` differ in one corner."""

    def __init__(self, view: Path, things: list[Path], seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.view = Image.open(view).convert("RGB").resize(FRAME, Image.Resampling.BICUBIC)
        order = self.random.permutation(len(things))
        self.states, self.strangers = np.split(np.array(things)[order], [STATES - 1])

    def frame(self, state: int, *, stranger: bool = False) -> Image.Image:
        """Shoot the scene in changing light, with noise and shake. A stranger covers 1% of it."""
        random, scene = self.random, self.view.copy()
        if state:
            left, top, right, bottom = _STATE_CORNER
            thing = Image.open(self.states[state - 1]).resize((right - left, bottom - top))
            scene.paste(thing, (left, top))
        if stranger:
            scene = with_object(scene, Image.open(random.choice(self.strangers)), 0.01, random)
        x, y = random.uniform(0, 2 * _SHAKE, 2)
        box = x, y, x + FRAME[0] - 2 * _SHAKE, y + FRAME[1] - 2 * _SHAKE
        pixels = np.asarray(scene.resize(FRAME, Image.Resampling.BICUBIC, box), np.float32)
        across, down = (np.linspace(-1, 1, n) * random.uniform(-0.12, 0.12) for n in FRAME)
        colour = random.uniform(0.7, 1.25) * random.uniform(0.94, 1.06, 3)
        lit = pixels * (1 + across + down[:, None])[..., None] * colour
        noisy = lit + random.uniform(2, 6) * random.standard_normal(lit.shape, np.float32)
        return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))
