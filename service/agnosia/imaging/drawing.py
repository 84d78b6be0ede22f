"""Draw what a verdict found over a picture of its image."""

import numpy as np
from PIL import Image, ImageDraw

from agnosia.imaging.framing import PixelBox, size_of
from agnosia.schemas.verdict import HeatMap, Region

# The scale is the same for every image, so a good one stays clear: yellow at 1, red from 1.5.
_LEVELS = (0.75, 1, 1.5)
_RED_GREEN_BLUE_ALPHA = (255, 255, 255), (230, 210, 0), (0, 0, 0), (0, 110, 140)


def with_heat_map(picture: Image.Image, shown: PixelBox, heat_map: HeatMap) -> Image.Image:
    """Tint the strange places on an RGB copy. The picture shows that box of the original."""
    left, top, right, bottom = _on_picture(heat_map, picture, shown)
    grid = Image.fromarray(np.array(heat_map.values, np.float32))
    heat = np.asarray(grid.resize((right - left, bottom - top), Image.Resampling.BILINEAR))
    bands = [np.interp(heat, _LEVELS, band).astype(np.uint8) for band in _RED_GREEN_BLUE_ALPHA]
    tint, tinted = Image.fromarray(np.dstack(bands)), picture.convert("RGB")
    tinted.paste(tint, (left, top), tint)
    return tinted


def with_region(picture: Image.Image, shown: PixelBox, region: Region, colour: str) -> Image.Image:
    """Outline a region on an RGB copy. The picture shows that box of the original."""
    left, top, right, bottom = _on_picture(region, picture, shown)
    outlined, line = picture.convert("RGB"), max(max(picture.size) // 150, 1)
    ImageDraw.Draw(outlined).rectangle((left, top, right - 1, bottom - 1), None, colour, line)
    return outlined


def _on_picture(region: Region, picture: Image.Image, shown: PixelBox) -> PixelBox:
    width, height = size_of(shown)
    across, down = picture.width / width, picture.height / height
    left, top = round((region.x - shown[0]) * across), round((region.y - shown[1]) * down)
    right = left + max(round(region.width * across), 1)
    return left, top, right, top + max(round(region.height * down), 1)
