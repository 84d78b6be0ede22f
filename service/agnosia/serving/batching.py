"""Dynamic batching: threads decode, and the engine takes whatever has been decoded meanwhile.

No idle core waits for a batch to fill, so a lone request pays no delay. The queues need no bound of
their own: admission limits the requests, and each request has only a few images here at a time.

A tiny image for a light model costs less than a hand-over between threads. It stays on the event
loop, and is batched with the others that the loop can read without waiting. A heavy image may have
to wait for memory, so it moves to threads of its own, and no small image waits behind it.
"""

import asyncio
import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from queue import Empty, SimpleQueue
from time import perf_counter
from typing import NamedTuple

from agnosia.errors import AgnosiaError, ImageError, TooLargeError, UnavailableError
from agnosia.imaging.decoding import Decoded, decode, decode_tiny
from agnosia.imaging.shrinking import HeavyImage
from agnosia.imaging.sources import is_tiny_file
from agnosia.schemas.area import Area
from agnosia.schemas.verdict import Verdict
from agnosia.serving.deployment import Served
from agnosia.serving.logs import log
from agnosia.serving.metrics import Monitor
from agnosia.serving.review_writer import ReviewWriter
from agnosia.system.hardware import cores

Result = Verdict | AgnosiaError

_TINY_BATCH = 32  # A few milliseconds of work, during which the loop serves no one else.
_LONGEST_WAIT_SECONDS = 0.05  # For a decoder to add to a batch: about one large photo's time.
_MOST_BULK_THREADS = 4  # One event loop decodes no faster than these run a light model.


class Options(NamedTuple):
    """What a request asks for beside a verdict on the bundle's own area."""

    area: Area | None = None
    heat_map: bool = False


NO_OPTIONS = Options()


@dataclass(slots=True)
class _Job:
    content: bytes
    options: Options
    served: Served
    future: asyncio.Future[Result]

    def release(self, _: object) -> None:
        self.content = b""


_Batch = list[tuple[_Job, Decoded]]


def is_tiny(content: bytes, served: Served) -> bool:
    return served.light and is_tiny_file(content)


class Batcher:
    """Create it on the event loop that will call `submit`."""

    def __init__(
        self,
        decoders: int,
        runners: int,
        models: int,
        monitor: Monitor,
        review_writer: ReviewWriter | None,
        on_engine_fault: Callable[[], None],
        is_only_request: Callable[[], bool],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._models = models
        self._monitor = monitor
        self._review_writer = review_writer
        self._on_engine_fault = on_engine_fault
        self._is_only_request = is_only_request
        self._tiny: list[_Job] = []
        self._encoded: SimpleQueue[tuple[_Job, float] | None] = SimpleQueue()
        self._heavy: SimpleQueue[tuple[_Job, float] | None] = SimpleQueue()
        self._decoded: SimpleQueue[tuple[_Job, Decoded] | None] = SimpleQueue()
        self._decoders = [_started(self._decode, self._encoded) for _ in range(decoders)]
        self._heavy_decoders = [_started(self._decode, self._heavy) for _ in range(decoders)]
        self._runners = [_started(self._infer) for _ in range(runners)]
        self._bulk_threads = min(cores(), _MOST_BULK_THREADS)
        self._bulk_runners = ThreadPoolExecutor(self._bulk_threads)

    def submit(
        self, content: bytes, served: Served, options: Options = NO_OPTIONS
    ) -> tuple[asyncio.Future[Result], bool]:
        """Queue an image, and tell if it is tiny.

        Cancelling the future drops whatever work has not begun.
        """
        job = _Job(content, options, served, self._loop.create_future())
        if not is_tiny(content, served):
            self._hand_over(job)
            return job.future, False
        if not self._tiny:
            self._loop.call_soon(self._gather_tiny, 0)
        self._tiny.append(job)
        return job.future, True

    def pace(self, served: Served) -> tuple[int, int]:
        """Tell how long a request's runs of images should be, and how many it may have here."""
        batch = served.classifier.engine.max_batch
        if served.light:
            return batch, self._bulk_threads + 1
        return 1, 2 * batch * len(self._runners)

    def submit_run(
        self, contents: list[bytes], served: Served, options: Options
    ) -> list[asyncio.Future[Result]]:
        """Queue some of one request's images.

        Tiny ones are decoded at once, and judged on threads beyond the worker's share of the
        cores: one connection reaches only one worker, and the others may well be idle.
        """
        if len(contents) == 1 or not served.light:
            return [self.submit(content, served, options)[0] for content in contents]
        jobs = [_Job(content, options, served, self._loop.create_future()) for content in contents]
        if batch := self._decode_tiny(jobs):
            self._bulk_runners.submit(lambda: self._deliver(self._judge(batch)))
        return [job.future for job in jobs]

    def close(self) -> None:
        self._bulk_runners.shutdown()
        for threads, queue in (
            (self._decoders, self._encoded),
            (self._heavy_decoders, self._heavy),
            (self._runners, self._decoded),
        ):
            for _ in threads:
                queue.put(None)
            for thread in threads:
                thread.join()

    def _hand_over(self, job: _Job) -> None:
        job.future.add_done_callback(job.release)
        self._encoded.put((job, perf_counter()))

    def _decode(self, queue: SimpleQueue[tuple[_Job, float] | None]) -> None:
        while item := queue.get():
            (job, queued_at), began = item, perf_counter()
            if job.future.done():
                continue
            rule, wait = job.served.classifier.manifest.input, queue is self._heavy
            try:
                self._decoded.put(
                    (job, decode(job.content, rule, wait=wait, area=job.options.area))
                )
            except HeavyImage:
                self._heavy.put(item)
                continue
            except ImageError as error:
                self._deliver([(job, error.detached())])
            except MemoryError:
                self._deliver([(job, TooLargeError("The image does not fit in memory."))])
            except Exception:
                log.exception("The decoder failed.")
                self._deliver([(job, ImageError("The image cannot be decoded."))])
            self._monitor.observed["queue"].append(began - queued_at)
            self._monitor.observed["decode"].append(perf_counter() - began)

    def _infer(self) -> None:
        while first := self._decoded.get():
            batch, engine = [first], first[0].served.classifier.engine
            # On a CPU, a worker's models together take the working memory of one.
            most = math.ceil(engine.max_batch / (self._models if engine.device == "cpu" else 1))
            share = 1 + self._decoded.qsize() // len(self._runners)  # The other runners get theirs.
            with suppress(Empty):
                while len(batch) < most:
                    # While images wait for a decoder the cores are busy, so waiting here is free.
                    busy = engine.device == "cpu" and not self._encoded.empty()
                    if len(batch) >= share and not busy:
                        break
                    if (item := self._decoded.get(busy, _LONGEST_WAIT_SECONDS)) is None:
                        self._decoded.put(None)
                        break
                    batch.append(item)
            self._deliver(self._judge(batch))

    def _gather_tiny(self, before: int) -> None:
        """Judge the tiny images after the first turn of the loop that brings no more."""
        if before < len(self._tiny) < _TINY_BATCH:
            self._loop.call_soon(self._gather_tiny, len(self._tiny))
            return
        jobs, self._tiny, batch = self._tiny, [], []
        for _, alike in groupby(jobs, lambda job: (id(job.served), job.options.area)):
            batch += self._decode_tiny([*alike])
        _resolve(self._judge(batch))

    def _decode_tiny(self, jobs: list[_Job]) -> _Batch:
        """Decode images of one model and area. Threads take any that is large or bad."""
        began, contents = perf_counter(), [job.content for job in jobs]
        rule, area = jobs[0].served.classifier.manifest.input, jobs[0].options.area
        try:
            images = decode_tiny(contents, rule, area, wait=False)
        except Exception:
            images = [*contents]
        batch = []
        for job, image in zip(jobs, images, strict=True):
            if isinstance(image, Decoded):
                batch.append((job, image))
            else:
                self._hand_over(job)
        self._monitor.observed["decode"] += [(perf_counter() - began) / len(jobs)] * len(batch)
        return batch

    def _judge(self, batch: _Batch) -> list[tuple[_Job, Result]]:
        results: list[tuple[_Job, Result]] = []
        wanted = [item for item in batch if not item[0].future.done()]
        for _, group in groupby(wanted, lambda item: id(item[0].served)):
            jobs, images = zip(*group, strict=True)
            results += zip(jobs, self._run([*jobs], [*images]), strict=True)
        return results

    def _run(self, jobs: list[_Job], images: list[Decoded]) -> list[Result]:
        began, served = perf_counter(), jobs[0].served
        idle = self._encoded.empty() and self._heavy.empty() and self._decoded.empty()
        alone = len(jobs) == 1 and idle and not served.light and self._is_only_request()
        heat_maps = (job.options.heat_map for job in jobs)
        try:
            judged, outputs = served.classifier.judge(
                images, served.revision, heat_maps=heat_maps, use_all_cores=alone
            )
        except Exception:
            log.exception("The engine failed.")
            self._on_engine_fault()
            return [UnavailableError("The inference engine failed. Try again.") for _ in images]
        self._monitor.count(judged, perf_counter() - began)
        if self._review_writer:
            for job, image, verdict, row in zip(
                jobs, images, judged, outputs.embedding, strict=True
            ):
                self._review_writer.offer(job.content, image.area, verdict, row, served)
        return [*judged]

    def _deliver(self, results: list[tuple[_Job, Result]]) -> None:
        self._loop.call_soon_threadsafe(_resolve, results)


def _resolve(results: list[tuple[_Job, Result]]) -> None:
    for job, result in results:
        if not job.future.done():
            job.future.set_result(result)


def _started(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
