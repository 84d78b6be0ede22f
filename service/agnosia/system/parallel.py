"""Ordered, bounded work on threads. Pillow and ONNX Runtime release the GIL."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count, islice
from operator import length_hint

from agnosia.system.hardware import cores


def map_chunks[T, R](
    work: Callable[[list[T]], list[R]], items: Iterable[T], size: int
) -> Iterator[R]:
    """Yield one result an item, in order, with only a few chunks in memory at a time."""
    return map_in_order(work, chunks(items, size))


def map_in_order[T, R](work: Callable[[T], list[R]], tasks: Iterable[T]) -> Iterator[R]:
    """Yield each task's results. The tasks are drawn on the caller's thread, only a few ahead."""
    running: deque[Future[list[R]]] = deque()
    with ThreadPoolExecutor(cores()) as pool:
        for task in tasks:
            running.append(pool.submit(work, task))
            if len(running) > 2 * cores():
                yield from running.popleft().result()
        while running:
            yield from running.popleft().result()


def chunks[T](items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Cut items into lists of up to `size`.

    The first are shorter, so that every thread starts soon. So are the last of a list, so that the
    threads finish together.
    """
    remaining, least = iter(items), max(size // 4, 1)
    for number in count():
        share = length_hint(remaining, size * cores()) // cores()
        length = least if number < cores() else max(min(size, share), least)
        if not (chunk := list(islice(remaining, length))):
            return
        yield chunk
