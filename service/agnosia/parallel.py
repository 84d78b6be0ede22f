"""Ordered, bounded work on threads. Pillow and ONNX Runtime release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from agnosia.hardware import cores

T = TypeVar("T")
R = TypeVar("R")


def map_chunks(work: Callable[[list[T]], list[R]], items: Iterable[T], size: int) -> Iterator[R]:
    """Yield one result an item, in order, with only a few chunks in memory at a time."""
    remaining = iter(items)
    running: deque[Future[list[R]]] = deque()
    with ThreadPoolExecutor(cores()) as pool:
        while chunk := list(islice(remaining, size)):
            running.append(pool.submit(work, chunk))
            if len(running) > cores():
                yield from running.popleft().result()
        while running:
            yield from running.popleft().result()
