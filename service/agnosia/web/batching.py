"""Dynamic batching: threads decode, and the engine takes whatever has been decoded meanwhile.

Nothing waits for a batch to fill, so a lone request pays no delay. The queues need no bound of
their own: admission limits the requests, and each request has only a few images here at a time.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby
from queue import SimpleQueue

from agnosia.errors import AgnosiaError, ImageError, TooLargeError, UnavailableError
from agnosia.images import Decoded, decode
from agnosia.verdict import Verdict
from agnosia.web.deployment import Served
from agnosia.web.logs import log
from agnosia.web.monitoring import Monitor

Result = Verdict | AgnosiaError


@dataclass(slots=True)
class _Job:
    content: bytes
    served: Served
    future: asyncio.Future[Result]
    queued_at: float

    def release(self, _: object) -> None:
        self.content = b""


class Batcher:
    """Create it on the event loop that will call `submit`."""

    def __init__(
        self, decoders: int, monitor: Monitor, on_engine_fault: Callable[[], None]
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._monitor = monitor
        self._on_engine_fault = on_engine_fault
        self._encoded: SimpleQueue[_Job | None] = SimpleQueue()
        self._decoded: SimpleQueue[tuple[_Job, Decoded] | None] = SimpleQueue()
        self._decoders = [_started(self._decode) for _ in range(decoders)]
        self._engine = _started(self._infer)

    def submit(self, content: bytes, served: Served) -> asyncio.Future[Result]:
        """Queue an image. Cancelling the future drops whatever work has not begun."""
        job = _Job(content, served, self._loop.create_future(), time.perf_counter())
        job.future.add_done_callback(job.release)
        self._encoded.put(job)
        return job.future

    def close(self) -> None:
        for _ in self._decoders:
            self._encoded.put(None)
        for thread in self._decoders:
            thread.join()
        self._decoded.put(None)
        self._engine.join()

    def _decode(self) -> None:
        waiting, decoding = map(self._monitor.stages.labels, ("queue", "decode"))
        while job := self._encoded.get():
            if job.future.done():
                continue
            began = time.perf_counter()
            waiting.observe(began - job.queued_at)
            try:
                self._decoded.put((job, decode(job.content, job.served.classifier.manifest.input)))
            except ImageError as error:
                self._deliver([job], [error.detached()])
            except MemoryError:
                self._deliver([job], [TooLargeError("The image does not fit in memory.")])
            except Exception:
                log.exception("The decoder failed.")
                self._deliver([job], [ImageError("The image cannot be decoded.")])
            decoding.observe(time.perf_counter() - began)

    def _infer(self) -> None:
        while first := self._decoded.get():
            batch = [first]
            most = first[0].served.classifier.engine.max_batch
            while len(batch) < most and not self._decoded.empty():
                if (item := self._decoded.get()) is None:
                    self._decoded.put(None)
                    break
                batch.append(item)
            wanted = (item for item in batch if not item[0].future.done())
            for _, group in groupby(wanted, lambda item: id(item[0].served)):
                jobs, images = zip(*group, strict=True)
                self._deliver(list(jobs), self._judge(jobs[0].served, list(images)))

    def _judge(self, served: Served, images: list[Decoded]) -> list[Result]:
        began = time.perf_counter()
        try:
            judged = served.classifier.judge(images, served.revision.threshold, served.revision.id)
        except Exception:
            log.exception("The engine failed.")
            self._on_engine_fault()
            return [UnavailableError("The inference engine failed. Try again.") for _ in images]
        self._monitor.stages.labels("inference").observe(time.perf_counter() - began)
        self._monitor.batch_size.observe(len(images))
        for verdict in judged:
            self._monitor.count(verdict)
        return [*judged]

    def _deliver(self, jobs: list[_Job], results: list[Result]) -> None:
        def resolve() -> None:
            for job, result in zip(jobs, results, strict=True):
                if not job.future.done():
                    job.future.set_result(result)

        self._loop.call_soon_threadsafe(resolve)


def _started(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread
