"""JSON log lines on stderr."""

import logging
import os
import sys
from typing import Any

from pydantic_core import to_json

log = logging.getLogger("agnosia")

Answered = tuple[float, bytes, str, str, int, float]  # Time, id, method, route, status and seconds.

_QUIET_ROUTES: tuple[str, ...] = (
    "/health/live",
    "/health/ready",
    "/openapi.json",
    "/metrics",
    "/stats",
)
_QUIET_ROUTES += ("/v2/health/live", "/v2/health/ready")
_ATOMIC_BYTES = 4096  # Workers' writes to one pipe do not mix up to this size.


class JsonFormatter(logging.Formatter):
    """Adds whatever a call passes as `extra={"fields": {...}}`."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": round(record.created, 3),
            "level": record.levelname.lower(),
            "pid": record.process,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return to_json(entry, ensure_ascii=True).decode()


def log_requests(requests: list[Answered]) -> None:
    """Write a line for each, in few writes. Through `logging`, a line costs as much as a digit."""
    if not log.isEnabledFor(logging.INFO):
        return
    pid, debugging, text = os.getpid(), log.isEnabledFor(logging.DEBUG), ""
    for time, request_id, method, route, status, seconds in requests:
        level = "debug" if status == 200 and route in _QUIET_ROUTES else "info"
        if debugging or level == "info":
            # The id is checked, the route is one of ours, and a method is an HTTP token.
            line = (
                f'{{"time":{time:.3f},"level":"{level}","pid":{pid},'
                f'"message":"request","request_id":"{request_id.decode()}","method":"{method}",'
                f'"route":"{route}","status":{status},"ms":{1000 * seconds:.2f}}}\n'
            )
            if len(text) + len(line) > _ATOMIC_BYTES:
                sys.stderr.write(text)
                text = ""
            text += line
    sys.stderr.write(text)


def log_config(level: str) -> dict[str, Any]:
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"json": {"()": JsonFormatter}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {"agnosia": {"level": level.upper()}},
    }
