"""An image as the decoder saw it, in a format that every browser shows."""

import io

from agnosia.imaging.decoding import decode_thumbnail
from agnosia.schemas.input_rule import InputRule

_LOSSLESS_SIDE = 128  # Up to this side PNG is small, and JPEG's artefacts would move a score.


def encode_picture(content: bytes, side: int, rule: InputRule) -> tuple[bytes, tuple[int, int]]:
    """Return an upright file within `side` pixels, and the upright original's size.

    The pixels are encoded afresh, which leaves EXIF and all other metadata behind.
    """
    image, size = decode_thumbnail(
        content, side, stretch=False, contrast_ground=rule.fit == "glyph", rule=rule
    )
    file = io.BytesIO()
    image.save(file, "PNG" if max(image.size) <= _LOSSLESS_SIDE else "JPEG", quality=92)
    return file.getvalue(), size


def picture_format(picture: bytes) -> str:
    return "png" if picture.startswith(b"\x89PNG") else "jpeg"
