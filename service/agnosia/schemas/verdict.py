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
