"""What a server says of its model and its health."""

from typing import Literal

from pydantic import BaseModel, Field

from agnosia.schemas.choices import Ensemble, Method, ScoreRule
from agnosia.schemas.history import Revision
from agnosia.schemas.input_rule import InputRule


class Model(BaseModel):
    model: str
    model_version: str
    classes: list[str]
    method: Method
    score_rule: ScoreRule
    backbone: str
    backbone_licence: str | None = Field(None, description="Of its pretrained weights, if known.")
    ensemble: Ensemble | None
    input: InputRule
    heat_map: bool = Field(False, description="Whether it gives a heat map on request.")
    device: Literal["cpu", "cuda"]
    calibration: Revision
    keep: int | None = Field(description="The size of the review queue, if there is one.")


class Health(BaseModel):
    status: Literal["ok"] = "ok"
