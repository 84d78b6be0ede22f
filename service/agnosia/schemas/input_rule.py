"""How an image becomes a graph's input."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class InputRule(BaseModel):
    """How an image becomes a graph's input. It travels with the weights."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    version: Literal[1, 2] = 1
    fit: Literal["stretch", "glyph"] = "stretch"
    size: int = Field(ge=8, le=1024)
    channels: Literal[1, 3]
    # Version 2: what stood for white in training's images of more than 8 bits, if it had any.
    # A rule without them is written as version 1 was, which keeps its bundle's model_version.
    integer_white: float | None = Field(None, gt=0, exclude_if=lambda white: white is None)
    float_white: float | None = Field(None, gt=0, exclude_if=lambda white: white is None)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.size, self.channels
