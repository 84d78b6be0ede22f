"""A bundle on disk: a folder with `manifest.json` and the ONNX graphs that it names."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError, field_validator

from agnosia.datasets.names import is_clutter
from agnosia.errors import BundleError, describe_faults
from agnosia.model import bundle_folder
from agnosia.model.bundle_folder import GRAPH_FILE, MANIFEST, PREVIOUS, Files
from agnosia.schemas.arrays import StoredDigests, StoredFloats
from agnosia.schemas.calibration import Calibration, Calibrations, SampleScores, ScoresByGraph
from agnosia.schemas.choices import Ensemble, Method, Precision, ScoreRule
from agnosia.schemas.fingerprints import Fingerprints
from agnosia.schemas.input_rule import InputRule
from agnosia.system.files import folder_lock

FORMAT_VERSION = 2


class Graph(BaseModel):
    """One exported graph, with the threshold that belongs to it."""

    file: str = Field(pattern=GRAPH_FILE)
    sha256: str
    calibration: Calibration
    samples: SampleScores
    probe: StoredFloats | None = None  # A reduced graph's output for fixed images, at export.
    stale: bool = False  # It missed the bundle's last calibration, so it is not served.

    @classmethod
    def describe(cls, graph: bytes, calibration: Calibration, samples: SampleScores) -> Graph:
        sha256 = hashlib.sha256(graph).hexdigest()
        file = f"graph-{sha256[:12]}.onnx"
        return cls(file=file, sha256=sha256, calibration=calibration, samples=samples)


class Manifest(BaseModel):
    """Everything about a model but its weights."""

    format_version: int = FORMAT_VERSION
    name: str
    classes: list[str] = Field(min_length=1)
    input: InputRule
    method: Method
    score_rule: ScoreRule
    backbone: str
    ensemble: Ensemble | None = None
    background_classes: list[str]
    duplicate_distance: float
    group_distance: float = Field(gt=0)
    graphs: dict[Precision, Graph]
    seen: StoredDigests  # Sorted.
    # Since format 2. A bundle of format 1 is written back without these keys.
    fingerprints: Fingerprints | None = Field(None, exclude_if=lambda value: value is None)
    backbone_licence: str | None = Field(None, exclude_if=lambda value: value is None)

    @field_validator("graphs")
    @classmethod
    def _has_fp32(cls, graphs: dict[Precision, Graph]) -> dict[Precision, Graph]:
        if "fp32" not in graphs:
            raise ValueError("fp32 is missing")
        return graphs

    @property
    def current_graphs(self) -> dict[Precision, Graph]:
        return {precision: graph for precision, graph in self.graphs.items() if not graph.stale}

    @property
    def stored_scores(self) -> ScoresByGraph:
        return {precision: graph.samples for precision, graph in self.current_graphs.items()}

    @property
    def model_version(self) -> str:
        """Identify what gives the scores. The calibration is no part of it."""
        graphs = {precision: graph.sha256 for precision, graph in self.graphs.items()}
        return _checksum([graphs, self.classes, self.input.model_dump()])[:12]


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    graphs: Mapping[Precision, bytes]

    @property
    def light(self) -> bool:
        """Tell whether scoring an image costs about as little as handing it to another thread.

        The bounds admit the shipped digits and their latent ensemble, and no photo backbone.
        """
        return self.manifest.input.pixel_count <= 64 * 64 and len(self.graphs["fp32"]) <= 2 * 2**20

    @classmethod
    def load(cls, path: Path) -> Bundle:
        """Read and verify a bundle, after any save that is under way."""
        with cls.loading(path) as bundle:
            return cls(bundle.manifest, dict(bundle.graphs))

    @staticmethod
    @contextmanager
    def loading(path: Path) -> Iterator[Bundle]:
        """Yield a bundle while threads read and verify its graphs. The block's end waits for all.

        So a model can start on one graph while the others are checked.
        """
        lock = folder_lock(path, shared=True) if (path / MANIFEST).exists() else nullcontext()
        with lock, _reading(path) as bundle:
            yield bundle

    def save(self, path: Path) -> None:
        """Write the bundle, and keep the one that it replaces for `roll_back`."""
        with _writing(path):
            files, outgoing = self.files(), None
            with suppress(BundleError):  # There is none, or it is damaged.
                outgoing = _stored_files(path)
            bundle_folder.replace_files(path, files, None if outgoing == files else outgoing)

    def save_over(self, original: Bundle, path: Path) -> None:
        """Write a changed copy of `original`, unless someone else has replaced that meanwhile."""
        with _writing(path):
            if read_manifest(path).model_dump_json() != original.manifest.model_dump_json():
                raise BundleError(
                    f"{path} was trained or calibrated again while this ran, and is left as it "
                    "now is. Run this command again."
                )
            bundle_folder.replace_files(path, self.files())

    def files(self) -> Files:
        content = self.manifest.model_dump(mode="json")
        text = json.dumps({"checksum": _checksum(content), **content}, indent=1, ensure_ascii=False)
        return self._graph_files() | {MANIFEST: f"{text}\n".encode()}

    def _graph_files(self) -> Files:
        return {entry.file: self.graphs[key] for key, entry in self.manifest.graphs.items()}

    def recalibrated(self, calibrations: Calibrations, samples: ScoresByGraph) -> Bundle:
        """Set each graph's threshold. A graph without a new one goes stale."""
        graphs = {
            key: graph.model_copy(
                update={"calibration": calibrations[key], "samples": samples[key], "stale": False}
                if key in calibrations
                else {"stale": True}
            )
            for key, graph in self.manifest.graphs.items()
        }
        return Bundle(self.manifest.model_copy(update={"graphs": graphs}), self.graphs)


def roll_back(path: Path) -> tuple[Manifest, Manifest]:
    """Swap a bundle with the one that it replaced. Return the manifests from before and after."""
    before = read_manifest(path)
    with _writing(path):
        if not (path / PREVIOUS).exists():
            raise BundleError(f"{path} has no earlier version: no training has replaced one there.")
        outgoing = None
        with suppress(BundleError):  # A damaged graph is one more reason to go back.
            outgoing = _stored_files(path)
        bundle_folder.replace_files(path, _stored_files(path / PREVIOUS), outgoing)
        return before, read_manifest(path)


def previous_manifest(path: Path) -> Manifest | None:
    """Describe the bundle that the last training in this folder replaced."""
    with suppress(BundleError):
        return read_manifest(path / PREVIOUS)
    return None


def digits_path() -> Path:
    """Locate the digits bundle: inside an installed package, or in a checkout's `models/`."""
    package = Path(__file__).parents[1]
    return (
        package / "digits"
        if (package / "digits").is_dir()
        else package.parents[1] / "models/digits"
    )


def check_destination(path: Path) -> None:
    """Refuse to write a bundle over anything but a bundle, or where it cannot be written."""
    existing = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise BundleError(f"{path} cannot be written: {existing} is not a writable folder.")
    names = [file.name for file in path.iterdir()] if path.exists() else []
    graphs = [name for name in names if re.match(GRAPH_FILE, name)]
    if not (graphs and MANIFEST in names) and any(not is_clutter(n) for n in {*names} - {*graphs}):
        raise BundleError(f"{path} holds other files and is not a bundle. Choose a new folder.")
    if bundle_folder.holds_foreign_files(path / PREVIOUS):
        raise BundleError(f"{path / PREVIOUS} is where a replaced bundle is kept. Move it away.")


def read_manifest(path: Path) -> Manifest:
    try:
        content = json.loads((path / MANIFEST).read_bytes())
    except OSError as error:
        raise BundleError(
            f"{path} is not a bundle: its {MANIFEST} cannot be read ({error.strerror}). "
            "Give the folder that `agnosia train --out` wrote."
        ) from error
    except ValueError as error:
        raise _damaged(path, f"{MANIFEST} is not valid JSON ({error})") from error
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise _damaged(path, f"{MANIFEST} has no format_version")
    if version > FORMAT_VERSION:
        raise BundleError(
            f"{path} has bundle format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade Agnosia."
        )
    checksum = content.pop("checksum", None)
    try:
        manifest = Manifest.model_validate(content)
    except ValidationError as error:
        raise _damaged(path, describe_faults(error.errors())) from error
    if checksum != _checksum(content):
        raise _damaged(path, f"{MANIFEST} was edited, and does not match its checksum")
    return manifest


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """Take turns with other writers, starting from a folder that holds no unfinished save."""
    check_destination(path)
    try:
        path.mkdir(parents=True, exist_ok=True)
        with folder_lock(path):
            bundle_folder.tidy(path)
            yield
    except OSError as error:
        raise BundleError(f"{path} cannot be written: {error.strerror}.") from error


@contextmanager
def _reading(path: Path) -> Iterator[Bundle]:
    manifest = read_manifest(path)
    with ThreadPoolExecutor() as pool:
        graphs = {key: pool.submit(_read_graph, path, g) for key, g in manifest.graphs.items()}
        yield Bundle(manifest, _ComingGraphs(graphs))
        for graph in graphs.values():
            graph.result()


class _ComingGraphs(Mapping[Precision, bytes]):
    def __init__(self, graphs: dict[Precision, Future[bytes]]) -> None:
        self._graphs = graphs

    def __getitem__(self, precision: Precision) -> bytes:
        return self._graphs[precision].result()

    def __iter__(self) -> Iterator[Precision]:
        return iter(self._graphs)

    def __len__(self) -> int:
        return len(self._graphs)


def _stored_files(path: Path) -> Files:
    """Verify a bundle, and return its files as they are, in whichever format."""
    with _reading(path) as bundle:
        return bundle._graph_files() | {MANIFEST: (path / MANIFEST).read_bytes()}


def _read_graph(path: Path, entry: Graph) -> bytes:
    try:
        graph = (path / entry.file).read_bytes()
    except OSError as error:
        raise _damaged(path, f"{entry.file} cannot be read ({error.strerror})") from error
    if hashlib.sha256(graph).hexdigest() != entry.sha256:
        raise _damaged(path, f"{entry.file} does not match its checksum")
    return graph


def _checksum(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _damaged(path: Path, reason: str) -> BundleError:
    return BundleError(f"The bundle {path} is damaged: {reason}. Copy or train it again.")
