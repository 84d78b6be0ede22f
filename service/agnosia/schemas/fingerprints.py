"""What a bundle keeps of its training images, to recognise copies of them."""

from typing import Self

from pydantic import BaseModel, model_validator

from agnosia.schemas.arrays import StoredHalves, StoredMask

FINGERPRINT_WIDTH = 24


class Fingerprints(BaseModel):
    """For each image a point, the distance within which its copies fall, and its kind."""

    points: StoredHalves  # `FINGERPRINT_WIDTH` numbers an image.
    radii: StoredHalves
    background: StoredMask

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if not len(self.points) / FINGERPRINT_WIDTH == len(self.radii) == len(self.background):
            raise ValueError("points, radii and background differ in length")
        return self
