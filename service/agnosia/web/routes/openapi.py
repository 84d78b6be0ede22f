"""Pieces of the OpenAPI schema for the bodies and options that routes read by themselves."""

from typing import Any

from pydantic import BaseModel

FILE = {"type": "string", "format": "binary"}
FILES = {"type": "array", "items": FILE}
AREA = {
    "name": "area",
    "in": "query",
    "description": "Judge only this part, in place of the bundle's own: left,top,right,bottom as "
    "shares of the upright image, or in whole pixels.",
    "schema": {"type": "string", "examples": ["0.5,0,1,0.5"]},
}
_HEAT_MAP = {
    "name": "heat_map",
    "in": "query",
    "description": "Add `heat_map` to the verdict, if the model gives one.",
    "schema": {"type": "boolean", "default": False},
}
OPTIONS = {"parameters": [AREA, _HEAT_MAP]}


class Error(BaseModel):
    error: str


ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Error, "description": "The request was refused. `error` names the cause."},
    503: {"model": Error, "description": "The database or the engine is not available."},
}


async def declare_name(name: str) -> None:
    """Put a prefix's parameter in the schema. The admission middleware has looked it up."""


async def declare_version(version: str) -> None:
    """Put a prefix's parameter in the schema. The routes check it."""


def form(**fields: object) -> dict[str, Any]:
    return {"multipart/form-data": {"schema": {"type": "object", "properties": fields}}}


def body(content: dict[str, Any]) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": content}}
