"""Revisions of each model's threshold, and the sample sets that they rest on.

One rule gives the threshold in force: it is the revision that an admin last chose for that model
version, or, if there is none, the calibration of the server's own bundle.
"""

import hashlib
import time
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

import sqlalchemy as sa
from pydantic_core import to_json, to_jsonable_python

from agnosia.errors import ConflictError, NotFoundError
from agnosia.model.bundle import Manifest
from agnosia.schemas.calibration import Calibrations, SampleScores, ScoresByGraph
from agnosia.schemas.history import SampleSet, StoredRevision
from agnosia.schemas.left_out import LeftOut
from agnosia.store.database import transaction
from agnosia.store.tables import activations, revisions, sample_sets

_ABANDONED_SECONDS = 60  # A running job writes its progress twice a second.
_LISTED_SAMPLE_SETS = 50
_STATES = sa.select(sample_sets.c.id, sample_sets.c.state, sample_sets.c.updated_at)

# Databases store hashes of these fields, in this order. Never change the list: every bundle would
# then look recalibrated.
_KEY_FIELDS = (
    "threshold",
    "false_reject_rate",
    "false_accept_rate",
    "promise",
    "basis",
    "max_false_reject",
    "max_false_accept",
    "confidence",
    "known_samples",
    "unknown_samples",
)


class ModelKey(NamedTuple):
    """What the history knows a bundle by."""

    name: str
    version: str
    bundle_key: str = ""  # Identifies the bundle's own calibration.

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        calibrations = {
            precision: {field: getattr(graph.calibration, field) for field in _KEY_FIELDS}
            for precision, graph in manifest.current_graphs.items()
        }
        digest = hashlib.sha256(to_json(calibrations)).hexdigest()
        return cls(manifest.name, manifest.model_version, digest)


class ModelHistory:
    """One model version's revisions, within a transaction."""

    def __init__(self, connection: sa.Connection, key: ModelKey) -> None:
        self._connection, self.key = connection, key

    def last_decision(self) -> Any:
        """Return the newest row of `activations`, or None if no admin has ever decided."""
        query = activations.select().where(self._owns(activations))
        return self._connection.execute(query.order_by(activations.c.id.desc()).limit(1)).first()

    def admins_choice(self) -> StoredRevision | None:
        decision = self.last_decision()
        if decision is None or not decision.overrides_bundle:
            return None
        return self._first(revisions.c.id == decision.revision)

    def bundles_own(self) -> StoredRevision | None:
        return self._first(revisions.c.bundle_key == self.key.bundle_key)

    def active(self) -> StoredRevision:
        if revision := self.admins_choice() or self.bundles_own():
            return revision
        raise ConflictError("The database has lost this model's history. Reload the model.")

    def newest_first(self) -> list[StoredRevision]:
        active = self.active().id
        query = revisions.select().where(self._owns(revisions)).order_by(revisions.c.id.desc())
        return [_revision(row, active=row.id == active) for row in self._connection.execute(query)]

    def add_bundles_own(self, manifest: Manifest) -> StoredRevision:
        """Enter the bundle's calibration, unless it is there already. This activates nothing."""
        if revision := self.bundles_own():
            return revision
        scores = manifest.stored_scores
        count = len(scores["fp32"].known) + len(scores["fp32"].unknown)
        samples = SampleSet(model_version=self.key.version, total=count)
        samples = _write_samples(self._connection, samples.finished(scores, LeftOut()), scores)
        calibrations = {key: graph.calibration for key, graph in manifest.current_graphs.items()}
        return self._insert(calibrations, samples.id, bundle_key=self.key.bundle_key)

    def add(
        self, calibrations: Calibrations, sample_set: int, carried_from: int | None = None
    ) -> StoredRevision:
        """Add and activate an admin's revision."""
        added = self._insert(
            calibrations, sample_set, model=self.key.name, carried_from=carried_from
        )
        return self.activate(added.id)

    def activate(self, revision: int) -> StoredRevision:
        row = _find(self._connection, revisions.select(), revisions, revision, "revision")
        _check_model(f"Revision {revision}", row.model_version, self.key.version)
        _check_model(f"Revision {revision}", row.model or self.key.name, self.key.name)
        decision = activations.insert().values(
            model=self.key.name,
            model_version=self.key.version,
            revision=row.id,
            overrides_bundle=row.bundle_key != self.key.bundle_key,
            bundle_key=self.key.bundle_key,
        )
        self._connection.execute(decision)
        return _revision(row, active=True)

    def _insert(
        self, calibrations: Calibrations, sample_set: int, **columns: Any
    ) -> StoredRevision:
        insert = revisions.insert().values(
            model_version=self.key.version,
            created_at=time.time(),
            sample_set=sample_set,
            calibrations=to_jsonable_python(calibrations),
            **columns,
        )
        return _revision(self._connection.execute(insert.returning(revisions)).one(), active=True)

    def _first(self, condition: sa.ColumnElement[bool]) -> StoredRevision | None:
        query = revisions.select().where(self._owns(revisions), condition)
        row = self._connection.execute(query).first()
        return None if row is None else _revision(row, active=True)

    def _owns(self, table: sa.Table) -> sa.ColumnElement[bool]:
        named = sa.or_(table.c.model.is_(None), table.c.model == self.key.name)
        return sa.and_(table.c.model_version == self.key.version, named)


class History:
    """Every model's history. Each call is one transaction."""

    def __init__(self, engine: sa.Engine) -> None:
        self.engine = engine
        self._closed = False
        sa.event.listen(engine, "checkin", self._close_if_late)

    def close(self) -> None:
        self._closed = True
        self.engine.dispose()

    def _close_if_late(self, _: object, entry: sa.pool.ConnectionPoolEntry) -> None:
        """A stopping server does not wait for its background threads' last transactions."""
        if self._closed:
            entry.invalidate()

    def active(self, key: ModelKey) -> StoredRevision:
        with transaction(self.engine) as connection:
            return ModelHistory(connection, key).active()

    def revisions(self, key: ModelKey) -> list[StoredRevision]:
        with transaction(self.engine) as connection:
            return ModelHistory(connection, key).newest_first()

    def add(
        self, key: ModelKey, calibrations: Calibrations, samples: SampleSet, scores: ScoresByGraph
    ) -> StoredRevision:
        """Add and activate a revision. A sample set without an id is stored with it."""
        with transaction(self.engine, write=True) as connection:
            if not samples.id:
                samples = _write_samples(connection, samples, scores)
            return ModelHistory(connection, key).add(calibrations, samples.id)

    def activate(self, key: ModelKey, revision: int) -> StoredRevision:
        with transaction(self.engine, write=True) as connection:
            return ModelHistory(connection, key).activate(revision)

    def write_samples(self, samples: SampleSet, scores: ScoresByGraph | None = None) -> SampleSet:
        """Store a new sample set, or update the one with its id."""
        with transaction(self.engine, write=True) as connection:
            return _write_samples(connection, samples, scores)

    def samples(self, sample_set: int) -> SampleSet:
        with transaction(self.engine) as connection:
            return _sample_set(_find(connection, _STATES, sample_sets, sample_set, "sample set"))

    def samples_of(self, key: ModelKey, sample_set: int) -> SampleSet:
        """Return a sample set, unless it is another model version's."""
        samples = self.samples(sample_set)
        _check_model(f"Sample set {sample_set}", samples.model_version, key.version)
        return samples

    def newest_samples(self, key: ModelKey) -> list[SampleSet]:
        query = _STATES.filter_by(model_version=key.version).order_by(sample_sets.c.id.desc())
        with transaction(self.engine) as connection:
            return [*map(_sample_set, connection.execute(query.limit(_LISTED_SAMPLE_SETS)))]

    def scores(self, key: ModelKey, sample_set: int | None) -> tuple[SampleSet, ScoresByGraph]:
        """Return a sample set, by default the active revision's, and its scores."""
        sample_set = self.active(key).sample_set if sample_set is None else sample_set
        samples = self.samples_of(key, sample_set)
        if samples.status != "done":
            raise ConflictError(f"Sample set {sample_set} has the status {samples.status!r}.")
        query = sa.select(sample_sets.c.scores).where(sample_sets.c.id == sample_set)
        with transaction(self.engine) as connection:
            stored = connection.execute(query).scalar_one()
        return samples, {graph: SampleScores(**scores) for graph, scores in stored.items()}


def _find(connection: sa.Connection, query: Any, table: sa.Table, key: int, noun: str) -> Any:
    row = connection.execute(query.where(table.c.id == key)).first() if 0 < key < 2**31 else None
    if row is None:
        raise NotFoundError(f"There is no {noun} {key}.")
    return row


def _check_model(what: str, its_version: str, served: str) -> None:
    if its_version != served:
        raise ConflictError(f"{what} belongs to model {its_version}, and {served} is being served.")


def _write_samples(
    connection: sa.Connection, samples: SampleSet, scores: ScoresByGraph | None
) -> SampleSet:
    write = sample_sets.update().filter_by(id=samples.id) if samples.id else sample_sets.insert()
    values = write.values(
        model_version=samples.model_version,
        updated_at=time.time(),
        state=samples.model_dump(exclude={"id"}),
        scores=to_jsonable_python(scores),
    )
    return samples.model_copy(update={"id": connection.scalar(values.returning(sample_sets.c.id))})


def _sample_set(row: Any) -> SampleSet:
    samples = SampleSet(id=row.id, **row.state)
    if samples.status == "running" and time.time() - row.updated_at > _ABANDONED_SECONDS:
        return samples.failed("The worker stopped while scoring. Upload the samples again.")
    return samples


def _revision(row: Any, *, active: bool) -> StoredRevision:
    return StoredRevision(
        id=row.id,
        active=active,
        model_version=row.model_version,
        created_at=datetime.fromtimestamp(row.created_at, UTC),
        source="bundle" if row.bundle_key else "admin",
        sample_set=row.sample_set,
        carried_from=row.carried_from,
        calibrations=row.calibrations,
    )
