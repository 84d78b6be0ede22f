"""How an image becomes a graph's input."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class InputRule(BaseModel):
    """How an image becomes a graph's input. It travels with the weights."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    version: Literal[1] = 1
    fit: Literal["stretch", "glyph"] = "stretch"
    size: int = Field(ge=8, le=1024)
    channels: Literal[1, 3]

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.size, self.channels
