"""Images that come as text in JSON."""

import base64
import codecs
import re

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from agnosia.errors import DataError, describe_faults
from agnosia.web.transport.query import refuse_in_body

_MOST_JSON_VALUES = 1_000
_DATA_URL = re.compile(r"\s*data:[^,]*;base64,", re.IGNORECASE)
_JSON_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\{")
_TO_STANDARD_BASE64 = str.maketrans("-_", "+/", " \t\r\n")
_HOW = 'Send {"image": "<the file in base64, or a data: URL>"}.'


class JsonImage(BaseModel):
    model_config = ConfigDict(extra="allow")

    image: str = Field(description="The image's file in base64, or a data: URL.")


def is_json_object(body: bytes) -> bool:
    """No image format begins with a brace, so this tells JSON from a mislabelled image."""
    return _JSON_OBJECT.match(body) is not None


def image_in_json(body: bytes) -> bytes:
    if body.count(b",") + body.count(b"[") > _MOST_JSON_VALUES:  # Parsing would fill the memory.
        raise DataError(f"This JSON holds far too many values. {_HOW}")
    try:
        given = JsonImage.model_validate_json(body.removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        raise DataError(f"{describe_faults(error.errors())}. {_HOW}") from error
    for field in given.model_extra or ():
        refuse_in_body(field)
    text = given.image
    start = prefix.end() if (prefix := _DATA_URL.match(text)) else 0
    letters = text[start:].translate(_TO_STANDARD_BASE64).rstrip("=")
    try:
        return base64.b64decode(letters + "=" * (-len(letters) % 4), validate=True)
    except ValueError as error:
        raise DataError(f"'image' is not base64, and no other URL is fetched. {_HOW}") from error
