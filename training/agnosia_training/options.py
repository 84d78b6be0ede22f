"""What `agnosia train` was asked for."""

import os
from pathlib import Path

import platformdirs
from pydantic import BaseModel, ConfigDict

from agnosia.schemas.calibration import Rate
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
    fine_tune: bool = False
    glyphs: bool = False
    one_class: bool = False
    size: int | None = None
    epochs: int | None = None
    report: Path | None = None
    seed: int = 0
    device: Device = "auto"
    precision: PrecisionChoice = "auto"

    @property
    def loss(self) -> Method:
        """The method whose loss trains the network."""
        return "softmax" if self.method in ("openmax", "mlp-ensemble") else self.method


def cache_folder() -> Path:
    """Return where features and checkpoints are kept. All of it is safe to delete."""
    return Path(os.environ.get("AGNOSIA_CACHE") or platformdirs.user_cache_path("agnosia"))
