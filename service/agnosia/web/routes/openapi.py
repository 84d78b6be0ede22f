"""Pieces of the OpenAPI schema for the bodies that routes read by themselves."""

from typing import Any

from pydantic import BaseModel

FILE = {"type": "string", "format": "binary"}
FILES = {"type": "array", "items": FILE}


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
