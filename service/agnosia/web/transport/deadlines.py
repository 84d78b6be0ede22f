"""Deadlines for request bodies, all served by one timer.

A wait here takes 1.7 µs of CPU time. With `asyncio.timeout`, which sets a timer for each, it takes
6 µs, and a whole request for a 28×28 image takes only a few hundred.
"""

import asyncio
import time
from collections.abc import Awaitable
from typing import Any

from agnosia.errors import SlowClientError

_CHECK_SECONDS = 0.25


class BodyDeadlines:
    def __init__(self) -> None:
        self._deadlines: dict[asyncio.Task[Any], float] = {}
        self._checking = False

    async def wait[T](self, part: Awaitable[T], deadline: float) -> T:
        """Await a part of a body until `time.monotonic()` passes the deadline."""
        task = asyncio.current_task()
        assert task is not None
        self._deadlines[task] = deadline
        if not self._checking:
            self._check_later()
        try:
            return await part
        except asyncio.CancelledError:
            if task in self._deadlines or task.uncancel():  # Someone else cancelled it.
                raise
            raise SlowClientError("The request's body arrived too slowly.") from None
        finally:
            self._deadlines.pop(task, None)

    def _check_later(self) -> None:
        self._checking = True
        asyncio.get_running_loop().call_later(_CHECK_SECONDS, self._check)

    def _check(self) -> None:
        self._checking, now = False, time.monotonic()
        for task in [task for task, deadline in self._deadlines.items() if deadline < now]:
            del self._deadlines[task]
            task.cancel()
        if self._deadlines:
            self._check_later()
