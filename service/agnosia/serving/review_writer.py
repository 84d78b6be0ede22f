"""Puts rejected and borderline images into the review queue, away from the requests' path."""

import threading
import time
from collections import deque
from typing import NamedTuple

import sqlalchemy as sa

from agnosia.errors import AgnosiaError
from agnosia.model.bundle import Manifest
from agnosia.schemas.area import Box
from agnosia.schemas.arrays import Floats
from agnosia.schemas.verdict import Verdict
from agnosia.serving.deployment import Served
from agnosia.serving.grouping import scaled_sketches
from agnosia.serving.logs import log
from agnosia.serving.pictures import kept_picture
from agnosia.store.review import ReviewQueue

_MOST_WAITING = 256
_MOST_WAITING_BYTES = 256 * 2**20
_LEAST_SIDE = 640  # Enough for a person to judge, and to train on at larger inputs later.
_REST_FOR_EACH_SECOND_OF_WORK = 9  # So that keeping takes at most a tenth of one core.
_IDLE_SECONDS = 0.1


class _Offer(NamedTuple):
    content: bytes
    area: Box
    verdict: Verdict
    embedding: Floats
    manifest: Manifest
    queue: ReviewQueue


class ReviewWriter:
    def __init__(self, database: sa.Engine, queue_size: int) -> None:
        self.queue_size = queue_size
        self._database = database
        self._waiting: deque[_Offer] = deque()
        self._bytes = 0
        self._lock = threading.Lock()
        self._closed = threading.Event()
        threading.Thread(target=self._work, daemon=True).start()

    def queue(self, served: Served) -> ReviewQueue:
        return ReviewQueue(self._database, served.review_queue, self.queue_size)

    def offer(
        self, content: bytes, area: Box, verdict: Verdict, embedding: Floats, served: Served
    ) -> None:
        """Return at once. While images come faster than they are stored, some are not kept."""
        if content and (verdict.unknown or verdict.score < served.borderline):
            with self._lock:
                fits = self._bytes + len(content) <= _MOST_WAITING_BYTES
                if fits and len(self._waiting) < _MOST_WAITING:
                    self._bytes += len(content)
                    manifest, queue = served.classifier.manifest, self.queue(served)
                    self._waiting.append(_Offer(content, area, verdict, embedding, manifest, queue))

    def close(self) -> None:
        self._closed.set()

    def _work(self) -> None:
        pause, failing = _IDLE_SECONDS, False
        while not self._closed.wait(pause):
            pause, began = _IDLE_SECONDS, time.thread_time()
            if not self._waiting:
                continue
            with self._lock:
                self._bytes -= len(self._waiting[0].content)
            try:
                self._store(self._waiting.popleft())
                pause, failing = _REST_FOR_EACH_SECOND_OF_WORK * (time.thread_time() - began), False
            except Exception as error:
                if not failing:
                    unforeseen = not isinstance(error, AgnosiaError)
                    log.error("Images are not being kept: %s", error, exc_info=unforeseen)
                failing = True

    def _store(self, offer: _Offer) -> None:
        rule = offer.manifest.input
        side = max(_LEAST_SIDE, 2 * max(rule.shape))
        picture = kept_picture(offer.content, side, rule, offer.area)
        (sketch,) = scaled_sketches(offer.embedding[None], offer.manifest)
        offer.queue.add(picture, offer.verdict, sketch)
