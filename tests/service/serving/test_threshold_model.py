"""Whatever people do in whichever order, each server's threshold is that of a plain model."""

import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from agnosia.calibration.thresholds import calibrate
from agnosia.cli.calibrate import calibrate as calibrate_command
from agnosia.cli.rollback import rollback
from agnosia.errors import ConflictError
from agnosia.model.bundle import Bundle, Graph
from agnosia.schemas.calibration import SampleScores, Target
from support import ROOT, SEVEN, in_process

TINY = Bundle.load(ROOT / "tests/released/bundles/frozen")
RATES = [{"max_false_reject": rate} for rate in (0.05, 0.1, 0.2)]
TARGETS = st.sampled_from([*RATES, *RATES, {"threshold": 3.0}])


def scores_of(version):
    known = np.random.default_rng(version).uniform(1, 10, 200).astype(np.float32)
    return SampleScores(known=known, unknown=known[:0])


def threshold_of(version, target):
    return calibrate(scores_of(version), Target(**target)).threshold


@dataclass(frozen=True)
class Folder:
    """A bundle: the number of its training, and the target that it is calibrated to."""

    version: int
    target: dict


class Reference:
    """The rules of docs/service.md, for one folder and with no database."""

    def __init__(self):
        self.choices = {}  # By version: an admin's target, and the bundle's at the time. Or None.
        self.first_served = []
        self.served = None

    def threshold(self, bundle):
        choice = self.choices.get(bundle.version)
        return threshold_of(bundle.version, choice[0] if choice else bundle.target)

    def serve(self, bundle, occasion, force):
        """Take up a bundle, or return False if that must be refused."""
        new, old = bundle.version, self.served and self.served.version
        if (
            (choice := self.choices.get(new))
            and choice[1] != bundle.target
            and occasion == "reload"
        ):
            if not force:
                return False
            self.choices[new] = None
        order = [*self.first_served, new]
        if (
            self.choices.get(old)
            and new not in self.choices
            and order.index(new) > order.index(old)
        ):
            target = self.choices[old][0]
            if "threshold" in target and not force:
                return False
            self.choices[new] = None if "threshold" in target else (target, bundle.target)
        self.first_served, self.served = order, bundle
        return True


class Releases(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.path = self.root / "model"
        self.reference = Reference()
        self.trainings, self.on_disk, self.second = 0, None, None
        self.first_stack, self.second_stack = ExitStack(), ExitStack()
        self.train()
        self.restart(force=False)

    def teardown(self):
        self.first_stack.close()
        self.second_stack.close()
        shutil.rmtree(self.root)

    @rule()
    def train(self):
        self.trainings += 1
        scores = scores_of(self.trainings)
        graph = Graph.describe(TINY.graphs["fp32"], calibrate(scores, Target(**RATES[0])), scores)
        changes = {"classes": ["red", "blue", str(self.trainings)], "graphs": {"fp32": graph}}
        Bundle(TINY.manifest.model_copy(update=changes), TINY.graphs).save(self.path)
        self.previous, self.on_disk = self.on_disk, Folder(self.trainings, RATES[0])

    @rule(target_=TARGETS)
    def calibrate_the_bundle(self, target_):
        calibrate_command(self.path, device="cpu", **target_)
        self.on_disk = replace(self.on_disk, target=target_)

    @precondition(lambda self: self.previous)
    @rule()
    def roll_back(self):
        rollback(self.path)
        self.previous, self.on_disk = self.on_disk, self.previous

    @rule(target_=TARGETS)
    def calibrate_as_admin(self, target_):
        self.first.post("/admin/calibrations", json=target_).raise_for_status()
        served = self.reference.served
        self.reference.choices[served.version] = target_, served.target

    @rule()
    def go_back_to_the_bundles_threshold(self):
        served = self.reference.served
        wanted = "bundle", threshold_of(served.version, served.target)
        history = self.first.get("/admin/calibrations").json()
        (number,) = [r["id"] for r in history if (r["source"], r["threshold"]) == wanted]
        self.first.post(f"/admin/calibrations/{number}/activate").raise_for_status()
        self.reference.choices[served.version] = None

    @rule(force=st.booleans())
    def reload(self, force):
        status = self.first.post("/admin/reload", params={"force": force}).status_code
        assert status == (200 if self.reference.serve(self.on_disk, "reload", force) else 409)

    @rule(force=st.booleans())
    def restart(self, force):
        """As in a rollout, the old server stays until the new one has started."""
        server = in_process(self.root, self.path, force=force)
        if not self.reference.serve(self.on_disk, "start", force):
            with pytest.raises(ConflictError, match="--force"), server:
                pass
            return
        old, self.first_stack = self.first_stack, ExitStack()
        with old:
            self.first = self.first_stack.enter_context(server)

    @precondition(lambda self: self.on_disk.version == self.reference.served.version)
    @rule(target_=TARGETS)
    def start_a_second_server_on_a_recalibrated_copy(self, target_):
        self.second_stack.close()
        copy = shutil.copytree(self.path, Path(tempfile.mkdtemp(dir=self.root), "model"))
        calibrate_command(copy, device="cpu", **target_)
        server = self.second_stack.enter_context(in_process(self.root, copy))
        self.second = server, replace(self.on_disk, target=target_)

    @invariant()
    def each_threshold_is_the_references(self):
        for server, bundle in filter(None, [(self.first, self.reference.served), self.second]):
            server.worker.models[0].deployment.follow_history()  # Without waiting for its poll.
            verdict = server.post("/classify", content=SEVEN.read_bytes()).json()
            assert verdict["threshold"] == self.reference.threshold(bundle)
            assert server.get("/model").json()["classes"][2] == str(bundle.version)


TestReleases = Releases.TestCase
TestReleases.settings = settings(max_examples=12, stateful_step_count=40)
