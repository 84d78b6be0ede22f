"""What `agnosia train` was asked for."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict

from agnosia.schemas.area import Box
from agnosia.schemas.calibration import Confidence, Rate
from agnosia.schemas.choices import Device, Ensemble, Method, PrecisionChoice


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    known: Path
    out: Path
    background: list[Path] = []
    backbone: str | None = None
    method: Method = "objectosphere"
    ensemble: Ensemble | None = None
    made_background: bool = True
    flip: bool = False
    max_false_reject: Rate | None = None
    confidence: Confidence | None = None
    fine_tune: bool = False
    local_novelty: bool | None = None
    area: Box | None = None
    glyphs: bool = False
    one_class: bool = False
    innermost: bool = False
    label_column: str | None = None
    size: int | None = None
    epochs: int | None = None
    report: Path | None = None
    seed: int = 0
    device: Device = "auto"
    precision: PrecisionChoice = "auto"
