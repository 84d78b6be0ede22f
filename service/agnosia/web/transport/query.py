"""What a classification request may ask for in its URL."""

from urllib.parse import parse_qs

from pydantic import TypeAdapter, ValidationError
from starlette.types import Scope

from agnosia.errors import DataError
from agnosia.schemas.area import parse_area
from agnosia.serving.batching import NO_OPTIONS, Options

_BOOLEAN = TypeAdapter(bool)


def options_of(scope: Scope) -> Options:
    if not scope["query_string"]:
        return NO_OPTIONS
    given = parse_qs(scope["query_string"].decode("latin-1"), keep_blank_values=True)
    # HTTP libraries send a list of four numbers by repeating the name.
    area = parse_area(",".join(given["area"]), allow_pixels=True) if "area" in given else None
    try:
        return Options(area, _BOOLEAN.validate_python(given.get("heat_map", ["false"])[-1]))
    except ValidationError:
        raise DataError("heat_map takes true or false.") from None


def refuse_in_body(field: str) -> None:
    """An option that was passed over would give a verdict on something that was not meant."""
    if field in Options._fields:
        raise DataError(f"Give {field!r} in the URL, as ?{field}=..., and not in the body.")
