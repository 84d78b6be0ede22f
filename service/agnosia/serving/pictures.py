"""An image as the decoder saw it, in a format that every browser shows."""

import base64
import io

from PIL import Image, PngImagePlugin

from agnosia.imaging.decoding import decode_thumbnail
from agnosia.imaging.drawing import with_heat_map
from agnosia.imaging.framing import Size
from agnosia.imaging.shrinking import ALREADY_CUT
from agnosia.schemas.area import WHOLE, Box
from agnosia.schemas.input_rule import InputRule
from agnosia.schemas.verdict import HeatMap

_LOSSLESS_SIDE = 128  # Up to this side PNG is small, and JPEG's artefacts would move a score.


def encode_picture(
    content: bytes, side: int, rule: InputRule, heat_map: HeatMap | None = None
) -> tuple[bytes, Size]:
    """Return an upright file within `side` pixels, and the upright original's size."""
    image, size = _as_seen(content, side, rule)
    return _encoded(with_heat_map(image, (0, 0, *size), heat_map) if heat_map else image), size


def kept_picture(content: bytes, side: int, rule: InputRule, judged: Box) -> bytes:
    """Return only the part that was judged, marked so that no bundle cuts its area from it."""
    image, _ = _as_seen(content, side, rule, judged)
    return _encoded(image, ALREADY_CUT if judged != WHOLE or rule.area else "")


def data_url(picture: bytes) -> str:
    return f"data:image/{picture_format(picture)};base64,{base64.b64encode(picture).decode()}"


def picture_format(picture: bytes) -> str:
    return "png" if picture.startswith(b"\x89PNG") else "jpeg"


def _as_seen(
    content: bytes, side: int, rule: InputRule, area: Box | None = None
) -> tuple[Image.Image, Size]:
    return decode_thumbnail(
        content, side, stretch=False, contrast_ground=rule.fit == "glyph", rule=rule, area=area
    )


def _encoded(image: Image.Image, comment: str = "") -> bytes:
    """Encode the pixels afresh, which leaves EXIF and all other metadata behind."""
    file, texts = io.BytesIO(), PngImagePlugin.PngInfo()
    if comment:
        texts.add_text("comment", comment)
    kind = "PNG" if max(image.size) <= _LOSSLESS_SIDE else "JPEG"
    image.save(file, kind, quality=92, comment=comment, pnginfo=texts)
    return file.getvalue()
