"""Open a tiny PNG file that holds nothing but pixels.

Pillow's parser takes several times as long for it as Pillow's decompressor, which is still used.
"""

import struct
import zlib
from functools import lru_cache

from PIL import Image

_MOST_PIXELS = 128 * 128
_START = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR"
_END = b"\0\0\0\0IEND\xaeB`\x82"
_HEADER_BYTES = 33  # The signature and the IHDR chunk.
_DATA_AT = _HEADER_BYTES + 8
_AFTER_DATA = 4 + len(_END)
_MODES = {b"\x08\0\0\0\0": "L", b"\x08\x02\0\0\0": "RGB"}  # 8 bits, and not interlaced.


def open_plain_png(content: bytes) -> Image.Image | None:
    """Return None for any other file, damaged ones included, and leave those to Pillow's parser."""
    if not content.endswith(_END) or not (header := _read_header(content[:_HEADER_BYTES])):
        return None
    data = content[_DATA_AT:-_AFTER_DATA]
    if content[_HEADER_BYTES:_DATA_AT] != len(data).to_bytes(4) + b"IDAT":
        return None
    mode, size = header
    try:
        return Image.frombytes(mode, size, data, "zip", mode)
    except ValueError:
        return None


@lru_cache(maxsize=64)
def _read_header(header: bytes) -> tuple[str, tuple[int, int]] | None:
    mode = _MODES.get(header[24:29]) if header.startswith(_START) else None
    if mode is None or header[29:] != zlib.crc32(header[12:29]).to_bytes(4):
        return None
    width, height = struct.unpack(">II", header[16:24])
    return (mode, (width, height)) if 0 < width * height <= _MOST_PIXELS else None
