"""The one form of an error's answer."""

from collections.abc import Mapping

from fastapi.responses import JSONResponse


def error_response(
    status: int, message: str, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    retry = {"Retry-After": "1"} if status in (429, 503) else {}
    text = message.encode(errors="backslashreplace").decode()
    return JSONResponse({"error": text}, status, {**retry, **(headers or {})})
