"""Revisions of each model's threshold, and the sample sets that they rest on."""

import hashlib
import time
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from pydantic_core import to_json, to_jsonable_python

from agnosia.errors import ConflictError, NotFoundError
from agnosia.model.bundle import Manifest
from agnosia.schemas.calibration import Calibrations, SampleScores, ScoresByGraph
from agnosia.schemas.history import SampleSet, StoredRevision
from agnosia.schemas.left_out import LeftOut
from agnosia.store.database import transaction
from agnosia.store.tables import activations, revisions, sample_sets

_ABANDONED_SECONDS = 60  # A running job writes its progress far more often than this.


class History:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine

    def close(self) -> None:
        self._engine.dispose()

    def register(self, manifest: Manifest) -> None:
        """Add and activate a bundle's own calibration, the first time that it is seen."""
        scores = {key: graph.samples for key, graph in manifest.current_graphs.items()}
        with transaction(self._engine, write=True) as connection:
            if not _is_registered(connection, manifest):
                count = len(scores["fp32"].known) + len(scores["fp32"].unknown)
                samples = SampleSet(model_version=manifest.model_version, total=count)
                samples = _write_samples(connection, samples.finished(scores, LeftOut()), scores)
                _add_revision(
                    connection, _own_calibrations(manifest), samples, _bundle_key(manifest)
                )

    def would_use_default(self, manifest: Manifest) -> bool:
        """Tell whether serving this bundle would put its own threshold in force."""
        with transaction(self._engine) as connection:
            if not _is_registered(connection, manifest):
                return True
        return self.active(manifest.model_version).source == "bundle"

    def active(self, model_version: str) -> StoredRevision:
        with transaction(self._engine) as connection:
            query = revisions.select().where(revisions.c.id == _active_id(model_version))
            row = connection.execute(query).first()
        if row is None:
            raise ConflictError("The database has lost this model's history. Reload the model.")
        return _revision(row, active=True)

    def revisions(self, model_version: str) -> list[StoredRevision]:
        """List a model's revisions, newest first."""
        query = (
            sa.select(revisions, (revisions.c.id == _active_id(model_version)).label("active"))
            .where(revisions.c.model_version == model_version)
            .order_by(revisions.c.id.desc())
        )
        with transaction(self._engine) as connection:
            return [_revision(row, active=row.active) for row in connection.execute(query)]

    def add(
        self, calibrations: Calibrations, samples: SampleSet, scores: ScoresByGraph
    ) -> StoredRevision:
        """Add and activate a revision. A sample set without an id is stored with it."""
        with transaction(self._engine, write=True) as connection:
            if not samples.id:
                samples = _write_samples(connection, samples, scores)
            return _add_revision(connection, calibrations, samples, None)

    def activate(self, revision: int, model_version: str) -> StoredRevision:
        with transaction(self._engine, write=True) as connection:
            row = _find(connection, revisions.select(), revisions, revision, "revision")
            _check_model(f"Revision {revision}", row.model_version, model_version)
            return _activate(connection, row)

    def write_samples(self, samples: SampleSet, scores: ScoresByGraph | None = None) -> SampleSet:
        """Store a new sample set, or update the one with its id."""
        with transaction(self._engine, write=True) as connection:
            return _write_samples(connection, samples, scores)

    def samples(self, sample_set: int) -> SampleSet:
        query = sa.select(sample_sets.c.state, sample_sets.c.updated_at)
        with transaction(self._engine) as connection:
            row = _find(connection, query, sample_sets, sample_set, "sample set")
        samples = SampleSet(id=sample_set, **row.state)
        if samples.status == "running" and time.time() - row.updated_at > _ABANDONED_SECONDS:
            return samples.failed("The worker stopped while scoring. Upload the samples again.")
        return samples

    def scores(self, sample_set: int, model_version: str) -> tuple[SampleSet, ScoresByGraph]:
        samples = self.samples(sample_set)
        _check_model(f"Sample set {sample_set}", samples.model_version, model_version)
        if samples.status != "done":
            raise ConflictError(f"Sample set {sample_set} has the status {samples.status!r}.")
        query = sa.select(sample_sets.c.scores).where(sample_sets.c.id == sample_set)
        with transaction(self._engine) as connection:
            stored = connection.execute(query).scalar_one()
        return samples, {key: SampleScores(**scores) for key, scores in stored.items()}


def _own_calibrations(manifest: Manifest) -> Calibrations:
    return {key: graph.calibration for key, graph in manifest.current_graphs.items()}


def _bundle_key(manifest: Manifest) -> str:
    return hashlib.sha256(to_json(_own_calibrations(manifest))).hexdigest()


def _is_registered(connection: sa.Connection, manifest: Manifest) -> bool:
    query = sa.select(revisions.c.id).filter_by(
        model_version=manifest.model_version, bundle_key=_bundle_key(manifest)
    )
    return connection.scalar(query) is not None


def _active_id(model_version: str) -> sa.ScalarSelect[Any]:
    query = sa.select(activations.c.revision).filter_by(model_version=model_version)
    return query.order_by(activations.c.id.desc()).limit(1).scalar_subquery()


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


def _add_revision(
    connection: sa.Connection,
    calibrations: Calibrations,
    samples: SampleSet,
    bundle_key: str | None,
) -> StoredRevision:
    insert = revisions.insert().values(
        model_version=samples.model_version,
        created_at=time.time(),
        bundle_key=bundle_key,
        sample_set=samples.id,
        calibrations=to_jsonable_python(calibrations),
    )
    return _activate(connection, connection.execute(insert.returning(revisions)).one())


def _activate(connection: sa.Connection, row: Any) -> StoredRevision:
    connection.execute(
        activations.insert().values(model_version=row.model_version, revision=row.id)
    )
    return _revision(row, active=True)


def _revision(row: Any, *, active: bool) -> StoredRevision:
    return StoredRevision(
        id=row.id,
        active=active,
        model_version=row.model_version,
        created_at=datetime.fromtimestamp(row.created_at, UTC),
        source="bundle" if row.bundle_key else "admin",
        sample_set=row.sample_set,
        calibrations=row.calibrations,
    )
