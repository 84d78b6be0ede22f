"""Run any number of images through a bundle's graphs, on every core."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from agnosia.errors import ImageError
from agnosia.imaging.decoding import Decoded, Pixels, decode_each, decode_tiny, stack
from agnosia.imaging.sources import Source
from agnosia.model.engine import Engine, Outputs
from agnosia.schemas.area import Area
from agnosia.system.parallel import chunks, map_in_order


class Batch(NamedTuple):
    """The sources from number `start` on. Only the readable ones have pixels and outputs."""

    start: int
    results: Sequence[Decoded | ImageError]
    pixels: Pixels
    outputs: list[Outputs]  # One for each engine.


def map_batches[R](
    finish: Callable[[Batch], R],
    sources: Iterable[Source],
    engines: Sequence[Engine],
    area: Area | None = None,
) -> Iterator[R]:
    """Yield what `finish` makes of each batch, in order.

    Threads do all the work for large images. Tiny ones are mostly Python's work, so the caller's
    thread decodes and finishes them. The threads then only run the graph, and seldom need the GIL.
    """
    rule = engines[0].rule

    def run(start: int, results: Sequence[Decoded | ImageError], pixels: Pixels) -> Batch:
        return Batch(start, results, pixels, [engine.run(pixels) for engine in engines])

    def do_everything(start: int, chunk: list[Source | Decoded]) -> R:
        results = decode_each(chunk, rule, area)
        return finish(run(start, results, stack(decoded_among(results), rule)))

    def tasks() -> Iterator[Callable[[], R | Batch]]:
        start = 0
        for chunk in chunks(sources, engines[0].max_batch):
            partly_decoded = decode_tiny(chunk, rule, area)
            if len(tiny := decoded_among(partly_decoded)) == len(chunk):
                yield partial(run, start, tiny, stack(tiny, rule))
            else:
                yield partial(do_everything, start, partly_decoded)
            start += len(chunk)

    for done in map_in_order(lambda task: [task()], tasks()):
        yield finish(done) if isinstance(done, Batch) else done


def decoded_among(results: Iterable[object]) -> list[Decoded]:
    return [result for result in results if isinstance(result, Decoded)]
