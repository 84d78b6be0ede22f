"""A bundle on disk: a folder with `manifest.json` and the ONNX graphs that it names."""

import hashlib
import json
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError, field_validator

from agnosia.datasets.reading import is_clutter
from agnosia.errors import BundleError, describe_faults
from agnosia.schemas.arrays import StoredDigests, StoredFloats
from agnosia.schemas.calibration import Calibration, Calibrations, SampleScores, ScoresByGraph
from agnosia.schemas.choices import Ensemble, Method, Precision, ScoreRule
from agnosia.schemas.input_rule import InputRule
from agnosia.system.files import write_atomically

FORMAT_VERSION = 1
MANIFEST = "manifest.json"


_GRAPH_FILE = r"^graph-[0-9a-f]{12}\.onnx$"


class Graph(BaseModel):
    """One exported graph, with the threshold that belongs to it."""

    file: str = Field(pattern=_GRAPH_FILE)
    sha256: str
    calibration: Calibration
    samples: SampleScores
    probe: StoredFloats | None = None  # What a reduced graph gave where it was exported.
    stale: bool = False  # It missed the bundle's last calibration, so it is not served.

    @classmethod
    def describe(cls, graph: bytes, calibration: Calibration, samples: SampleScores) -> "Graph":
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

    @field_validator("graphs")
    @classmethod
    def _has_fp32(cls, graphs: dict[Precision, Graph]) -> dict[Precision, Graph]:
        if "fp32" not in graphs:
            raise ValueError("fp32 is missing")
        return graphs

    @property
    def current_graphs(self) -> dict[Precision, Graph]:
        return {precision: graph for precision, graph in self.graphs.items() if not graph.stale}

    @cached_property
    def model_version(self) -> str:
        """Identify what gives the scores. The calibration is no part of it."""
        graphs = {precision: graph.sha256 for precision, graph in self.graphs.items()}
        return _checksum([graphs, self.classes, self.input.model_dump()])[:12]


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    graphs: dict[Precision, bytes]

    @property
    def light(self) -> bool:
        """Tell whether scoring an image costs about as little as handing it to another thread."""
        return self.manifest.input.size <= 64 and len(self.graphs["fp32"]) <= 2 * 2**20

    @classmethod
    def load(cls, path: Path) -> "Bundle":
        """Read and verify a bundle."""
        manifest = _read_manifest(path)
        return cls(manifest, {key: _read_graph(path, g) for key, g in manifest.graphs.items()})

    def save(self, path: Path) -> None:
        """Write the bundle. Until the manifest is renamed into place, an older one stays whole."""
        check_destination(path)
        files = {entry.file: self.graphs[key] for key, entry in self.manifest.graphs.items()}
        content = self.manifest.model_dump(mode="json")
        text = json.dumps({"checksum": _checksum(content), **content}, indent=1, ensure_ascii=False)
        try:
            path.mkdir(parents=True, exist_ok=True)
            for file, graph in files.items():
                write_atomically(path / file, graph, durable=True)
            write_atomically(path / MANIFEST, f"{text}\n".encode(), durable=True)
            for old in path.iterdir():
                if old.name not in files and re.match(_GRAPH_FILE, old.name):
                    old.unlink()
        except OSError as error:
            raise BundleError(f"{path} cannot be written: {error.strerror}.") from error

    def recalibrated(self, calibrations: Calibrations, samples: ScoresByGraph) -> "Bundle":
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
    graphs = [name for name in names if re.match(_GRAPH_FILE, name)]
    if not (graphs and MANIFEST in names) and any(not is_clutter(n) for n in {*names} - {*graphs}):
        raise BundleError(f"{path} holds other files and is not a bundle. Choose a new folder.")


def _read_manifest(path: Path) -> Manifest:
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
