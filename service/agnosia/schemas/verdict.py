"""The answer for one image, the same through every interface."""

from pydantic import BaseModel, Field


class Candidate(BaseModel):
    label: str
    probability: float


class Region(BaseModel):
    """A box in pixels of the upright original."""

    x: int
    y: int
    width: int
    height: int


class HeatMap(Region):
    """How strange each place is, on a grid that evenly covers a box of the upright original."""

    values: list[list[float]] = Field(
        description="Rows from the top. Typical places are near 0, and good images rarely pass 1."
    )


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
    heat_map: HeatMap | None = Field(
        None,
        description="Only on request, and only from a model that gives one.",
        exclude_if=lambda heat_map: heat_map is None,
    )


verdict_json = Verdict.__pydantic_serializer__.to_json


def joined_json(first: bytes, second: bytes) -> bytes:
    """Join two JSON objects that both have fields. It is far quicker than building a model."""
    return first[:-1] + b"," + second[1:]
