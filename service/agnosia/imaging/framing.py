"""The geometry of decoding: which part of an image is taken, and at what size."""

from typing import Literal, NamedTuple

from agnosia.errors import ImageError
from agnosia.schemas.area import Area, Box, is_in_pixels

Size = tuple[int, int]  # Width and height.
PixelBox = tuple[int, int, int, int]
Fit = Literal["stretch", "within"]  # "within" keeps the proportions, and never enlarges.


class Cut(NamedTuple):
    """A part of an image that is stored in one of EXIF's eight orientations."""

    upright_size: Size
    upright_box: PixelBox
    orientation: int

    @classmethod
    def of(cls, stored_size: Size, orientation: int, area: Area | None) -> Cut:
        size = stored_size[::-1] if orientation > 4 else stored_size
        return cls(size, pixel_box(area, size) if area else (0, 0, *size), orientation)

    @property
    def shares(self) -> Box:
        (width, height), (left, top, right, bottom) = self.upright_size, self.upright_box
        return left / width, top / height, right / width, bottom / height

    @property
    def stored_box(self) -> PixelBox:
        left, top, right, bottom = self.upright_box
        width, height = self.as_stored(self.upright_size)
        if self.orientation > 4:
            left, top, right, bottom = top, left, bottom, right
        if self.orientation in (2, 3, 7, 8):
            left, right = width - right, width - left
        if self.orientation in (3, 4, 6, 7):
            top, bottom = height - bottom, height - top
        return left, top, right, bottom

    def as_stored(self, upright: Size) -> Size:
        return upright[::-1] if self.orientation > 4 else upright

    def jpeg_reduction(self, bounds: Size, fit: Fit) -> int:
        """Choose how many times smaller libjpeg may decode, and still leave the part its detail."""
        if fit == "within":
            least = [side // 2 for side in bounds]
        else:
            least = [side * 3 // 2 for side in self.as_stored(bounds)]
        width, height = size_of(self.stored_box)
        room = min(width // max(least[0], 1), height // max(least[1], 1))
        return next((factor for factor in (8, 4, 2) if factor <= room), 1)


def pixel_box(area: Area, size: Size) -> PixelBox:
    """Place an area on an upright image. It gets at least one pixel."""
    width, height = size
    if is_in_pixels(area):
        left, top, right, bottom = map(int, area)
        if right > width or bottom > height:
            raise ImageError(
                f"The area {left},{top},{right},{bottom} reaches outside the image, which is "
                f"{width}×{height} pixels when upright. Shares from 0 to 1 fit any size."
            )
        return left, top, right, bottom
    left, top, right, bottom = (_nearest(edge * n) for edge, n in zip(area, size * 2, strict=True))
    left, top = min(left, width - 1), min(top, height - 1)
    return left, top, max(right, left + 1), max(bottom, top + 1)


def size_of(box: PixelBox) -> Size:
    return box[2] - box[0], box[3] - box[1]


def placed_in(outer: Box, inner: Box) -> Box:
    """Turn shares of the box `outer` into shares of the image that `outer` lies in."""
    left, top, right, bottom = outer
    width, height = right - left, bottom - top
    return (
        left + inner[0] * width,
        top + inner[1] * height,
        left + inner[2] * width,
        top + inner[3] * height,
    )


def _nearest(value: float) -> int:
    """Round halves up, as most other languages do."""
    return int(value + 0.5)
