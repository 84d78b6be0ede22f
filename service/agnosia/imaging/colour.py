"""Bring any mode, colour profile and transparency to plain sRGB or grey."""

import io
from functools import lru_cache

from PIL import Image, ImageCms

from agnosia.imaging import glyphs


def in_a_plain_mode(image: Image.Image) -> Image.Image:
    """Return an 8-bit image as L, LA, RGB, RGBA or CMYK."""
    mode = "CMYK" if image.mode == "CMYK" else "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        mode += "A"
    return image if image.mode == mode else image.convert(mode)


def flatten(image: Image.Image, profile: bytes | None, contrast_ground: bool) -> Image.Image:
    """Apply the colour profile, and put a transparent image on a ground."""
    alpha = image.getchannel("A") if image.mode.endswith("A") else None
    if alpha is not None:
        image = image.convert(image.mode[:-1])
    if profile and (transform := _to_srgb(profile, image.mode)):
        image = transform.apply(image)
    elif image.mode == "CMYK":
        image = image.convert("RGB")
    if alpha is None:
        return image
    ground = glyphs.ground_for(image, alpha) if contrast_ground else "white"
    return Image.composite(image, Image.new(image.mode, image.size, ground), alpha)


@lru_cache(maxsize=8)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB")
    except ImageCms.PyCMSError:  # Like a viewer, take an image with a broken profile as sRGB.
        return None
