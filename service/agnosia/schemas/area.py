"""An area of interest: the part of an upright image that is judged."""

import math
from collections.abc import Sequence

from agnosia.errors import DataError

Box = tuple[float, float, float, float]  # Left, top, right and bottom, as shares of an image.
Area = Box  # The same, or in whole pixels if any of the four is above 1.

WHOLE: Box = (0, 0, 1, 1)

_LEAST_PIXELS = 8  # A smaller area is far more likely to be a mistake in shares.
_FORM = "Give left,top,right,bottom as shares of the image, such as 0.5,0,1,0.5"


def parse_area(given: str | Sequence[float], *, allow_pixels: bool = False) -> Area:
    """Check an area, given as four numbers or as text such as "0.5,0,1,0.5"."""
    form = f"{_FORM}, or in whole pixels." if allow_pixels else f"{_FORM}."
    try:
        parts = given.strip("()[] ").split(",") if isinstance(given, str) else given
        area = left, top, right, bottom = tuple(map(float, parts))
    except TypeError, ValueError, OverflowError:
        raise DataError(f"The area is not four numbers with commas between them. {form}") from None
    if not all(0 <= edge < math.inf for edge in area):
        raise DataError(f"The area has an edge that is negative or not finite. {form}")
    if right <= left or bottom <= top:
        raise DataError(
            "The area is empty: right must be more than left, and bottom more than top. "
            f"They are edges, not a width and a height. {form}"
        )
    if max(area) > 1:
        if not allow_pixels:
            raise DataError(f"The area has an edge above 1. {form}")
        if not all(edge.is_integer() for edge in area):
            raise DataError(f"The area has both a fraction and an edge above 1. {form}")
        if min(right - left, bottom - top) < _LEAST_PIXELS:
            raise DataError(
                f"The area has an edge above 1, but is under {_LEAST_PIXELS} pixels a side. {form}"
            )
    return left, top, right, bottom


def optional_area(given: str | Sequence[float] | None) -> Area | None:
    """Check the area that a call may name, in shares or in pixels."""
    return None if given is None else parse_area(given, allow_pixels=True)


def is_in_pixels(area: Area) -> bool:
    return max(area) > 1
