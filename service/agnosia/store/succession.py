"""What a bundle takes over from the one that its folder held before: a target and a review queue.

A start and a reload both come through `register`, so they cannot disagree.
"""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel

from agnosia.calibration.thresholds import calibrate_each
from agnosia.errors import CalibrationError, ConflictError
from agnosia.model.bundle import Manifest, previous_manifest
from agnosia.schemas.calibration import DEFAULT_CONFIDENCE, Calibration, Target
from agnosia.schemas.history import StoredRevision
from agnosia.store.database import transaction
from agnosia.store.history import ModelHistory, ModelKey
from agnosia.store.tables import kept_images, servings

_WAY_OUT = {"start": "start with --force", "reload": "reload with ?force=true"}


class Registration(BaseModel):
    """What the database holds for a served bundle."""

    revision: StoredRevision
    review_queue: str


@dataclass(frozen=True)
class Arrival:
    """A bundle that a server is about to serve."""

    manifest: Manifest
    folder: Path
    occasion: Literal["start", "reload"]
    force: bool = False  # Where an admin's choice cannot be kept, use the bundle's threshold.
    replaces: ModelKey | None = None  # What a reloading server has been serving.


@contextmanager
def register(engine: sa.Engine, arrival: Arrival) -> Iterator[tuple[Registration, list[str]]]:
    """Yield the bundle's registration, and warnings to log. An error in the block undoes it all."""
    with transaction(engine, write=True) as connection:
        succession = _Succession(connection, arrival)
        revision = succession.choose_revision()
        registration = Registration(revision=revision, review_queue=succession.record())
        yield registration, succession.warnings


class _Succession:
    def __init__(self, connection: sa.Connection, arrival: Arrival) -> None:
        self.warnings: list[str] = []
        self._connection, self._arrival = connection, arrival
        self._key = ModelKey.of(arrival.manifest)
        self._history = ModelHistory(connection, self._key)
        # A folder is known by both paths, as a link may be moved on from one bundle to the next.
        paths = os.path.abspath(arrival.folder), arrival.folder.resolve()  # noqa: PTH100
        self._folders = {os.fsencode(path).decode(errors="backslashreplace") for path in paths}
        self._served_here = self._servings(servings.c.folder.in_(self._folders))
        self._served_anywhere = self._servings_of(arrival.manifest)
        # In a new place, a copied folder still tells what it was trained over.
        is_new = not self._served_anywhere
        self._trained_over = previous_manifest(arrival.folder) if is_new else None

    def choose_revision(self) -> StoredRevision:
        default = self._history.add_bundles_own(self._arrival.manifest)
        decision, predecessor = self._history.last_decision(), self._predecessor()
        if decision and decision.overrides_bundle and decision.bundle_key != self._key.bundle_key:
            self._meet_recalibrated_bundle(default, decision.revision)
        earlier = predecessor and ModelHistory(self._connection, predecessor).admins_choice()
        if predecessor and earlier:
            if decision is None and not self._goes_back_from(predecessor):
                self._carry_over(earlier, default)
            elif self._is_replacing(predecessor):
                self.warnings.append(
                    f"Version {self._key.version} of {self._key.name} gets back the threshold "
                    f"that it had. The admin's revision {earlier.id} stays with version "
                    f"{predecessor.version}."
                )
        return self._history.active()

    def record(self) -> str:
        """Note that the folder holds this bundle now, and return its review queue."""
        queue = self._inherited_queue() or f"{self._key.name}/{secrets.token_hex(8)}"
        if not self._served_anywhere:
            self._adopt_unassigned_images(queue)
        last_in = {row.folder: _identity(row) for row in self._served_here}
        for folder in self._folders:
            if last_in.get(folder) != self._key[:2]:
                row = servings.insert().values(
                    folder=folder,
                    model=self._key.name,
                    model_version=self._key.version,
                    classes=self._arrival.manifest.classes,
                    review_queue=queue,
                )
                self._connection.execute(row)
        return queue

    def _predecessor(self) -> ModelKey | None:
        candidates = [
            self._arrival.replaces,
            *(ModelKey(*_identity(row)) for row in reversed(self._served_here)),
            ModelKey.of(self._trained_over) if self._trained_over else None,
        ]
        return next((key for key in candidates if key and key[:2] != self._key[:2]), None)

    def _goes_back_from(self, predecessor: ModelKey) -> bool:
        """Tell whether this folder held the bundle before it first held the predecessor."""
        both = self._key[:2], predecessor[:2]
        order = [name for name in map(_identity, self._served_here) if name in both]
        return predecessor[:2] in order and order[0] == self._key[:2]

    def _is_replacing(self, predecessor: ModelKey) -> bool:
        last = _identity(self._served_here[-1]) if self._served_here else None
        return last == predecessor[:2] or self._arrival.replaces == predecessor

    def _carry_over(self, earlier: StoredRevision, default: StoredRevision) -> None:
        choice = f"the admin's revision {earlier.id} of version {earlier.model_version}"
        arriving = f"Version {self._key.version} of {self._key.name}"
        try:
            target = _target_of(earlier.calibrations["fp32"])
            calibrations = calibrate_each(self._arrival.manifest.stored_scores, target)
        except CalibrationError as error:
            if not self._arrival.force:
                raise ConflictError(
                    f"{arriving} cannot take over {choice}. {error} To serve it with its own "
                    f"threshold, {_WAY_OUT[self._arrival.occasion]}, and then calibrate it. To "
                    f"go back, run `agnosia rollback {self._arrival.folder}`."
                ) from error
            self._history.activate(default.id)
            self.warnings.append(f"{arriving} was forced to use its own threshold, not {choice}.")
        else:
            added = self._history.add(calibrations, default.sample_set, carried_from=earlier.id)
            self.warnings.append(
                f"{arriving} took over the target of {choice}, as revision {added.id}. "
                f"Promise: {calibrations['fp32'].promise}"
            )

    def _meet_recalibrated_bundle(self, default: StoredRevision, chosen: int) -> None:
        """An admin and `agnosia calibrate` both set a threshold. Only force drops the admin's."""
        facts = (
            f"The calibration in {self._arrival.folder} has changed since an admin chose "
            f"revision {chosen}."
        )
        way_out = f"To use the bundle's, {_WAY_OUT['reload']}."
        if self._arrival.occasion == "start":
            self.warnings.append(f"{facts} The admin's stays in force. {way_out}")
        elif self._arrival.force:
            self._history.activate(default.id)
            self.warnings.append(f"{facts} The bundle's was forced, as revision {default.id}.")
        else:
            raise ConflictError(f"{facts} {way_out} To keep the admin's, activate it again first.")

    def _inherited_queue(self) -> str | None:
        relatives = [
            *filter(self._is_related, self._served_here[-1:]),
            *self._served_anywhere[-1:],
            *filter(self._is_related, self._servings_of(self._trained_over)[-1:]),
        ]
        return relatives[0].review_queue if relatives else None

    def _is_related(self, row: Any) -> bool:
        return row.model == self._key.name or self._knows_any(row.classes)

    def _knows_any(self, classes: list[str]) -> bool:
        return not set(classes).isdisjoint(self._arrival.manifest.classes)

    def _adopt_unassigned_images(self, queue: str) -> None:
        """Take this model's images from a database of migration 1, which filed them by name alone.

        This version's are certain, and are taken back if a namesake got them first. Another
        version's count as an ancestor's if any of them was closest to one of this model's classes.
        """
        name, table = self._key.name, kept_images
        query = sa.select(table.c.model_version, table.c.verdict).filter_by(model=name)
        ancestors = {
            row.model_version
            for row in self._connection.execute(query)
            if self._knows_any([row.verdict["closest"]])
        }
        by_name = table.c.model == name
        misfiled = table.c.model.startswith(f"{name}/", autoescape=True)
        ours = sa.or_(
            by_name & table.c.model_version.in_(ancestors),
            (by_name | misfiled) & (table.c.model_version == self._key.version),
        )
        present = table.alias()
        is_new = table.c.digest.not_in(sa.select(present.c.digest).where(present.c.model == queue))
        self._connection.execute(table.update().where(ours, is_new).values(model=queue))

    def _servings_of(self, manifest: Manifest | None) -> list[Any]:
        if manifest is None:
            return []
        return self._servings(
            (servings.c.model == manifest.name)
            & (servings.c.model_version == manifest.model_version)
        )

    def _servings(self, condition: sa.ColumnElement[bool]) -> list[Any]:
        query = servings.select().where(condition).order_by(servings.c.id)
        return [*self._connection.execute(query)]


def _identity(row: Any) -> tuple[str, str]:
    return row.model, row.model_version


def _target_of(calibration: Calibration) -> Target:
    if calibration.basis == "manual":
        raise CalibrationError("A threshold set by hand means nothing for another model's scores.")
    # Held-out samples get that confidence unasked. The new samples then get their own default.
    unasked = calibration.basis == "held-out" and calibration.confidence == DEFAULT_CONFIDENCE
    return Target(
        max_false_reject=calibration.max_false_reject,
        max_false_accept=calibration.max_false_accept,
        confidence=None if unasked else calibration.confidence,
    )
