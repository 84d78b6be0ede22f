"""The review queue: a model's rejected and borderline images, and what an admin made of them."""

import hashlib
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from agnosia.errors import NotFoundError
from agnosia.schemas.arrays import Floats
from agnosia.schemas.review import KeptImage
from agnosia.schemas.verdict import Verdict
from agnosia.store.database import transaction
from agnosia.store.tables import kept_images as table


class Entry(NamedTuple):
    image: KeptImage
    decided: bool
    label: str | None
    model_version: str
    sketch: Floats


class ReviewQueue:
    """Holds `size` undecided images of one model. A decided one stays until it is deleted.

    `key` names the queue. A model's later versions get the same one: see `succession`.
    """

    def __init__(self, engine: sa.Engine, key: str, size: int) -> None:
        self._engine = engine
        self._key = key
        self.size = size

    def add(self, image: bytes, verdict: Verdict, sketch: Floats) -> None:
        """Keep an image once, and drop the oldest undecided ones that no longer fit."""
        identity = {"model": self._key, "digest": hashlib.sha256(image).hexdigest()[:16]}
        undecided = sa.select(table.c.id).filter_by(model=self._key, decided=False)
        with transaction(self._engine, write=True) as connection:
            if connection.scalar(sa.select(table.c.id).filter_by(**identity)):
                return
            row = table.insert().values(
                **identity,
                model_version=verdict.model_version,
                created_at=time.time(),
                verdict=verdict.model_dump(include=set(KeptImage.model_fields)),
                sketch=sketch.astype("<f4").tobytes(),
                image=image,
            )
            connection.execute(row)
            oldest = undecided.order_by(table.c.id.desc()).offset(self.size)
            connection.execute(table.delete().where(table.c.id.in_(oldest)))

    def entries(self) -> list[Entry]:
        """List all but the pixels, newest first."""
        query = sa.select(*(column for column in table.c if column is not table.c.image))
        with transaction(self._engine) as connection:
            rows = connection.execute(
                query.filter_by(model=self._key).order_by(table.c.id.desc())
            ).all()
        return [
            Entry(
                KeptImage(
                    id=r.id, created_at=datetime.fromtimestamp(r.created_at, UTC), **r.verdict
                ),
                r.decided,
                r.label,
                r.model_version,
                np.frombuffer(r.sketch, "<f4"),
            )
            for r in rows
        ]

    def image(self, number: int) -> bytes:
        query = sa.select(table.c.image).filter_by(model=self._key, id=number)
        with transaction(self._engine) as connection:
            image: bytes | None = connection.scalar(query)
        if image is None:
            raise NotFoundError(f"The review queue has no image {number}.")
        return image

    def decide(self, numbers: list[int], label: str | None, *, decided: bool) -> int:
        change = table.update().values(decided=decided, label=label)
        return self._change(change, numbers)

    def delete(self, numbers: list[int]) -> int:
        return self._change(table.delete(), numbers)

    def decided(self) -> Iterator[tuple[str | None, str, bytes]]:
        """Yield each decided image's label, digest and file, in short transactions."""
        query = (
            sa.select(table).filter_by(model=self._key, decided=True).order_by(table.c.id).limit(50)
        )
        last = 0
        while True:
            with transaction(self._engine) as connection:
                if not (rows := connection.execute(query.where(table.c.id > last)).all()):
                    return
            last = rows[-1].id
            yield from ((row.label, row.digest, row.image) for row in rows)

    def _change(self, change: sa.Update | sa.Delete, numbers: list[int]) -> int:
        with transaction(self._engine, write=True) as connection:
            chosen = change.where(table.c.model == self._key, table.c.id.in_(numbers))
            return connection.execute(chosen).rowcount
