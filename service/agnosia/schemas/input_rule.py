"""How an image becomes a graph's input."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from agnosia.errors import DataError
from agnosia.schemas.area import Box, parse_area


def _is_unset(value: object) -> bool:
    return value is None


class InputRule(BaseModel):
    """How an image becomes a graph's input. It travels with the weights."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    # Fields of later versions are written only when set, which keeps older model_versions.
    version: Literal[1, 2, 3] = 1
    fit: Literal["stretch", "glyph"] = "stretch"
    size: int = Field(ge=8, le=1024, description="The width, and the height unless that is given.")
    channels: Literal[1, 3]
    # Version 2: what stood for white in training's images of more than 8 bits, if it had any.
    integer_white: float | None = Field(None, gt=0, exclude_if=_is_unset)
    float_white: float | None = Field(None, gt=0, exclude_if=_is_unset)
    # Version 3.
    height: int | None = Field(None, ge=8, le=1024, exclude_if=_is_unset)
    area: Box | None = Field(
        None,
        description="The part that is judged: left, top, right and bottom, as shares of the image.",
        exclude_if=_is_unset,
    )

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height or self.size, self.size, self.channels

    @property
    def pixel_count(self) -> int:
        return self.size * (self.height or self.size)

    def changed(self, **fields: Any) -> Self:
        """Copy the rule. Unlike `model_copy`, this checks the fields and raises the version."""
        return self.model_validate(self.model_dump() | fields)

    @model_validator(mode="before")
    @classmethod
    def _with_the_version_that_its_fields_need(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or fields.get("version", 1) not in (1, 2):
            return fields
        if fields.get("height") or fields.get("area") is not None:
            return fields | {"version": 3}
        if fields.get("integer_white") or fields.get("float_white"):
            return fields | {"version": 2}
        return fields

    @field_validator("area")
    @classmethod
    def _is_in_shares(cls, area: Box | None) -> Box | None:
        try:
            return area and parse_area(area)
        except DataError as error:
            raise ValueError(str(error)) from None

    @model_validator(mode="after")
    def _glyphs_are_square(self) -> Self:
        if self.fit == "glyph" and self.height not in (None, self.size):
            raise ValueError("the glyph rule needs a square input")
        return self
