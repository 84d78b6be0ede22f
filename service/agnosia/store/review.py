"""The review queue: a model's rejected and borderline images, and what an admin made of them."""

import hashlib
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from agnosia.errors import ConflictError, NotFoundError
from agnosia.schemas.arrays import Floats
from agnosia.schemas.review import Decision, KeptImage
from agnosia.schemas.verdict import Verdict
from agnosia.store.database import transaction
from agnosia.store.tables import kept_images as table


class Entry(NamedTuple):
    image: KeptImage
    decided: bool
    label: str | None
    model_version: str
    sketch: Floats


class DecidedImage(NamedTuple):
    id: int
    label: str | None
    digest: str
    content: bytes


class ReviewQueue:
    """Holds one model's `size` newest images. One that was ever decided stays until it is deleted.

    `key` names the queue. A model's later versions get the same one: see `succession`.
    """

    def __init__(self, engine: sa.Engine, key: str, size: int) -> None:
        self._engine = engine
        self.key = key
        self.size = size

    def add(self, image: bytes, verdict: Verdict, sketch: Floats) -> None:
        """Keep an image once, and drop the oldest untouched ones that no longer fit."""
        identity = {"model": self.key, "digest": hashlib.sha256(image).hexdigest()[:16]}
        untouched = sa.select(table.c.id).filter_by(model=self.key, decided=False, put_back=False)
        with transaction(self._engine, write=True) as connection:
            if connection.scalar(sa.select(table.c.id).filter_by(**identity)):
                return
            row = table.insert().values(
                **identity,
                model_version=verdict.model_version,
                created_at=time.time(),
                verdict=verdict.model_dump(include=set(KeptImage.model_fields)),
                sketch=_packed(sketch),
                image=image,
            )
            connection.execute(row)
            oldest = untouched.order_by(table.c.id.desc()).offset(self.size)
            connection.execute(table.delete().where(table.c.id.in_(oldest)))

    def entries(self) -> list[Entry]:
        """List all but the pixels, newest first."""
        query = sa.select(*(column for column in table.c if column is not table.c.image))
        with transaction(self._engine) as connection:
            rows = connection.execute(
                query.filter_by(model=self.key).order_by(table.c.id.desc())
            ).all()
        return [
            Entry(
                KeptImage(
                    id=r.id,
                    created_at=datetime.fromtimestamp(r.created_at, UTC),
                    exported=r.exported,
                    **r.verdict,
                ),
                r.decided,
                r.label,
                r.model_version,
                np.frombuffer(r.sketch, "<f4"),
            )
            for r in rows
        ]

    def image(self, number: int) -> bytes:
        query = sa.select(table.c.image).filter_by(model=self.key, id=number)
        with transaction(self._engine) as connection:
            image: bytes | None = connection.scalar(query)
        if image is None:
            raise NotFoundError(f"The review queue has no image {number}.")
        return image

    def decide(self, numbers: list[int], decision: Decision, expect: Decision | None) -> int:
        change = table.update().values(
            decided=decision.decided,
            label=decision.label,
            put_back=table.c.put_back | table.c.decided,
            exported=table.c.exported & _stands_at(decision),
        )
        return self._change(change, numbers, expect)

    def delete(self, numbers: list[int], expect: Decision | None) -> int:
        return self._change(table.delete(), numbers, expect)

    def decided(self) -> Iterator[DecidedImage]:
        """Yield the decided images, in short transactions."""
        query = sa.select(table.c.id, table.c.label, table.c.digest, table.c.image)
        query = query.filter_by(model=self.key, decided=True).order_by(table.c.id).limit(50)
        last = 0
        while True:
            with transaction(self._engine) as connection:
                if not (rows := connection.execute(query.where(table.c.id > last)).all()):
                    return
            last = rows[-1].id
            yield from map(DecidedImage._make, rows)

    def mark_exported(self, labels: Mapping[int, str | None]) -> None:
        """Mark images, given by id, if they still have the label that they were exported under."""
        as_exported = table.c.label.is_not_distinct_from(sa.bindparam("exported_as"))
        change = table.update().where(table.c.decided, as_exported).values(exported=True)
        self._change_each(change, {n: {"exported_as": label} for n, label in labels.items()})

    def replace_sketches(self, sketches: Mapping[int, Floats], model_version: str) -> None:
        change = table.update().values(model_version=model_version)
        self._change_each(change, {n: {"sketch": _packed(one)} for n, one in sketches.items()})

    def _change(
        self, change: sa.Update | sa.Delete, numbers: list[int], expect: Decision | None
    ) -> int:
        chosen = sa.and_(table.c.model == self.key, table.c.id.in_(numbers))
        with transaction(self._engine, write=True) as connection:
            if expect:
                others = sa.select(sa.func.count()).where(chosen, ~_stands_at(expect))
                if count := connection.scalar(others):
                    raise ConflictError(
                        f"Nothing was changed, as someone else has just sorted {count:,} of these "
                        "images."
                    )
            return connection.execute(change.where(chosen)).rowcount

    def _change_each(self, change: sa.Update, values: Mapping[int, Mapping[str, object]]) -> None:
        if values:
            change = change.where(table.c.model == self.key, table.c.id == sa.bindparam("number"))
            with transaction(self._engine, write=True) as connection:
                connection.execute(change, [{"number": n, **row} for n, row in values.items()])


def _stands_at(decision: Decision) -> sa.ColumnElement[bool]:
    same_label = table.c.label.is_not_distinct_from(decision.label)
    return sa.and_(table.c.decided == decision.decided, same_label)


def _packed(sketch: Floats) -> bytes:
    return sketch.astype("<f4").tobytes()
