"""Messages and progress on stderr, which leaves stdout to the results."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from agnosia.system.imports import one_import_at_a_time

if TYPE_CHECKING:
    from rich.console import Console

_SECONDS_BETWEEN_LINES = 10


def printable(text: str) -> str:
    """Escape control characters, so that a file's name cannot drive the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


class Reporter:
    """Shows a bar on a terminal, and a line now and then in a log."""

    def __init__(self, *, quiet: bool = False) -> None:
        self._quiet = quiet

    @cached_property
    def _console(self) -> Console:
        with one_import_at_a_time:  # Slow to import, and a quiet run has no use for it.
            from rich.console import Console

        return Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)

    def say(self, message: str) -> None:
        if not self._quiet:
            self._console.print(printable(message))

    @contextmanager
    def task(self, title: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
        """Yield a function to call with each amount of work done."""
        if not self._quiet and self._console.is_terminal:
            with one_import_at_a_time:
                from rich.progress import Progress

            with Progress(console=self._console, transient=True, redirect_stdout=False) as progress:
                bar = progress.add_task(title, total=total, completed=done)
                yield lambda amount: progress.advance(bar, amount)
            return
        shown = time.monotonic()

        def advance(amount: int) -> None:
            nonlocal done, shown
            done += amount
            if time.monotonic() - shown > _SECONDS_BETWEEN_LINES:
                shown = time.monotonic()
                self.say(f"{title}: {done / total:.0%}")

        yield advance
