"""JSON log lines on stderr."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic_core import to_json

log = logging.getLogger("agnosia")

# A request's time, id, method, route, status and seconds, and whether it is for the debug level.
Answered = tuple[float, bytes, str, str, int, float, bool]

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


class LastingFault:
    """Logs a fault that repeats at every poll once, and logs its end."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self.active = False

    @contextmanager
    def catching(self, kind: type[Exception]) -> Iterator[None]:
        try:
            yield
        except kind as error:
            if not self.active:
                log.error("%s failed: %s", self._subject, str(error) or type(error).__name__)
            self.active = True
        else:
            if self.active:
                log.warning("%s works again.", self._subject)
            self.active = False


def log_requests(requests: list[Answered], model: str | None) -> None:
    """Write a line for each, in few writes. `logging` is slow beside classifying a 28×28 image."""
    if not requests or not log.isEnabledFor(logging.INFO):
        return
    pid, debugging, text = os.getpid(), log.isEnabledFor(logging.DEBUG), ""
    model_json = to_json(model, ensure_ascii=True).decode()
    for time, request_id, method, route, status, seconds, quiet in requests:
        level = "debug" if quiet else "info"
        if debugging or level == "info":
            # The id is checked, the route is one of ours, and a method is an HTTP token.
            line = (
                f'{{"time":{time:.3f},"level":"{level}","pid":{pid},'
                f'"message":"request","request_id":"{request_id.decode()}","method":"{method}",'
                f'"route":"{route}","model":{model_json},"status":{status},'
                f'"ms":{1000 * seconds:.2f}}}\n'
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
