"""Ordered, bounded work on threads. Pillow and ONNX Runtime release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from operator import length_hint
from typing import TypeVar

from agnosia.system.hardware import cores

T = TypeVar("T")
R = TypeVar("R")


def map_chunks(work: Callable[[list[T]], list[R]], items: Iterable[T], size: int) -> Iterator[R]:
    """Yield one result an item, in order, with only a few chunks in memory at a time."""
    remaining = iter(items)
    running: deque[Future[list[R]]] = deque()
    with ThreadPoolExecutor(cores()) as pool:
        while chunk := list(islice(remaining, _next_size(remaining, size))):
            running.append(pool.submit(work, chunk))
            if len(running) > 2 * cores():
                yield from running.popleft().result()
        while running:
            yield from running.popleft().result()


def _next_size(remaining: Iterator[T], size: int) -> int:
    """Shrink the last chunks of a list, so that the threads finish together."""
    return max(min(size, length_hint(remaining, size * cores()) // cores()), 1)
