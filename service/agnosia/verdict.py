"""The answer for one image, the same through every interface."""

from typing import Self

import numpy as np
from pydantic import BaseModel, Field, TypeAdapter

from agnosia.arrays import Floats
from agnosia.bundle import Manifest
from agnosia.calibration import accepted
from agnosia.engine import Outputs
from agnosia.images import Decoded

TOP = 3


class Candidate(BaseModel):
    label: str
    probability: float


class Region(BaseModel):
    """A box in pixels of the upright original."""

    x: int
    y: int
    width: int
    height: int

    @classmethod
    def locate(cls, box: Floats, image: Decoded) -> Self:
        """Place a box, given in shares of the graph's input, on the original."""
        size = np.array([image.width, image.height])
        start, end = np.reshape(image.shown, (2, 2))
        corners = ((start + box.reshape(2, 2) * (end - start)) * size).round().astype(int)
        near = corners[0].clip(0, size - 1)
        (x, y), (width, height) = near, corners[1].clip(near + 1, size) - near
        return cls(x=x, y=y, width=width, height=height)


class Verdict(BaseModel):
    label: str | None = Field(description="The class, or null if the image is unknown.")
    unknown: bool
    closest: str = Field(description="The likeliest class, even if the image is unknown.")
    probability: float
    magnitude: float = Field(description="‖F‖, the length of the feature vector.")
    score: float = Field(description="The image is known iff this exceeds the threshold.")
    threshold: float
    top: list[Candidate]
    region: Region | None = None
    model: str
    model_version: str
    calibration: int | None = Field(description="The server's revision that gave the threshold.")


_VERDICTS = TypeAdapter(list[Verdict])


def verdicts(
    outputs: Outputs,
    images: list[Decoded],
    manifest: Manifest,
    threshold: float,
    revision: int | None,
) -> list[Verdict]:
    """Judge each row of a graph's outputs."""
    rows = zip(
        (-outputs.probabilities).argsort(kind="stable")[:, :TOP].tolist(),
        outputs.probabilities.tolist(),
        outputs.magnitude.tolist(),
        outputs.score.tolist(),
        accepted(outputs.score, threshold).tolist(),
        [None] * len(images)
        if outputs.region is None
        else map(Region.locate, outputs.region, images),
        strict=True,
    )
    classes = manifest.classes
    shared = {"model": manifest.name, "model_version": manifest.model_version}
    return _VERDICTS.validate_python(  # One call builds them all, nested models included.
        [
            {
                "label": classes[ranks[0]] if known else None,
                "unknown": not known,
                "closest": classes[ranks[0]],
                "probability": probabilities[ranks[0]],
                "magnitude": magnitude,
                "score": score,
                "threshold": threshold,
                "top": [{"label": classes[i], "probability": probabilities[i]} for i in ranks],
                "region": region,
                "calibration": revision,
                **shared,
            }
            for ranks, probabilities, magnitude, score, known, region in rows
        ]
    )
