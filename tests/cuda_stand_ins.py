"""A pretended GPU: ONNX Runtime's real CUDA provider, on libraries that compute nothing.

It shows where nodes are placed, how the API is used and what each failure says. It shows neither
numerics nor speed.
"""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

from agnosia.model.bundle import read_manifest
from agnosia.model.engine import Engine
from agnosia.model.sessions import runtime
from agnosia.schemas.input_rule import InputRule

ONNX_RUNTIME = Path(find_spec("onnxruntime").origin).parent
PROVIDER = ONNX_RUNTIME / "capi/libonnxruntime_providers_cuda.so"
CUDNN = ONNX_RUNTIME.parent / "nvidia/cudnn/lib"  # It comes with torch.

_BODIES = Path(__file__).with_suffix(".c")
_SHAPE_OPERATORS = {"Concat", "Slice", "Squeeze", "Reshape", "Mul"}
_DRIVER, _CUDNN = "libcuda.so.1", "libcudnn.so.9"


def build(folder):
    """Compile a library for each that the provider needs. A function without a body returns 0."""
    names = defaultdict(set, {"libcurand.so.10": set()})
    for name, library in re.findall(r" U (_*cu\w+)@?(\S*)", _symbols("--undefined-only", PROVIDER)):
        names[library or _DRIVER].add(name)
    names[_CUDNN] = set(re.findall(r" T (cudnn\w+)", _symbols("--defined-only", CUDNN / _CUDNN)))
    # The header as a whole needs others that come with the compiler only.
    header = (CUDNN.parents[1] / "cu13/include/driver_types.h").read_text()
    fields = re.search(r" cudaDeviceProp\s*({.*?\n};)", header, re.DOTALL)[1]
    (folder / "device_properties.h").write_text(f"struct cudaDeviceProp {fields}")
    for library, functions in names.items():
        stubs, versions = folder / "stubs.c", folder / "versions"
        stubs.write_text(
            "".join(f"__attribute__((weak)) long {name}() {{ return 0; }}\n" for name in functions)
        )
        versions.write_text(f"{library} {{ global: *; }};")
        options = ["-w", "-shared", "-fPIC", f"-D{library.partition('.')[0].upper()}"]
        options.append(f"-I{folder}")
        linking = f"-Wl,-soname,{library},--version-script,{versions}"
        subprocess.run(
            ["cc", *options, linking, stubs, _BODIES, "-o", folder / library], check=True
        )
    return folder


def _symbols(kind, library):
    return subprocess.check_output(["nm", "--dynamic", kind, library], text=True)


class PretendedGpu:
    """`env` makes a process see a driver, and the libraries where the [gpu] extra puts them."""

    def __init__(self, built, folder):
        self._packages, driver = folder / "packages", folder / "driver"
        for library in built.glob("lib*"):
            package = "cudnn" if library.name == _CUDNN else "cu13"
            place = driver if library.name == _DRIVER else self._packages / f"nvidia/{package}/lib"
            place.mkdir(parents=True, exist_ok=True)
            (place / library.name).symlink_to(library)
        (self._packages / "onnxruntime").symlink_to(ONNX_RUNTIME)  # It looks beside itself.
        self._fault, self._calls = folder / "fault", folder / "calls"
        self._calls.touch()
        paths = [str(self._packages), *filter(None, [os.environ.get("PYTHONPATH")])]
        self.env = {
            "LD_LIBRARY_PATH": str(driver),
            "PYTHONPATH": os.pathsep.join(paths),
            "STAND_IN_FAULT": str(self._fault),
            "STAND_IN_CALLS": str(self._calls),
        }

    def suffer(self, fault):
        """Take a fault of cuda_stand_ins.c, `no-cudnn`, `no-libraries`, or "" for none."""
        missing = {"no-cudnn": "cudnn", "no-libraries": "*"}.get(fault)
        for library in self._packages.glob(f"nvidia/{missing}/lib/*"):
            library.unlink()
        self._fault.write_text(fault)

    def threads_that(self, call):
        """Give the thread of each `pin`, `unpin`, `capture` or `replay` so far."""
        return re.findall(rf"^(?:{call}) (\d+)$", self._calls.read_text(), re.MULTILINE)

    def check_bundles(self, *folders):
        manifests = {folder: read_manifest(folder) for folder in folders}
        self.check_graphs(
            *(
                (folder / graph.file, manifest.input)
                for folder, manifest in manifests.items()
                for precision, graph in manifest.graphs.items()
                if precision != "int8"
            )
        )

    def check_graphs(self, *graphs):
        """Each (file, input rule) must compute wholly on CUDA, and replay as a CUDA graph."""
        given = json.dumps([(str(file), rule.model_dump()) for file, rule in graphs])
        printed = subprocess.check_output(
            [sys.executable, __file__, given], env=os.environ | self.env
        )
        for graph, started in zip(graphs, json.loads(printed), strict=True):
            # ONNX Runtime refuses CUDA graphs if the CPU computes anything but shapes.
            assert started["why_no_cuda_graphs"] is None, (graph, started)
            assert {*started["on_cpu"]} <= _SHAPE_OPERATORS, (graph, started)


def _start(file, rule):
    graph, options = Path(file).read_bytes(), runtime().SessionOptions()
    engine = Engine(graph, InputRule(**rule), "cuda")
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.log_severity_level = 3
    session = runtime().InferenceSession(graph, options, ["CUDAExecutionProvider"])
    on_cpu = {
        node.op_type
        for part in session.get_provider_graph_assignment_info()
        for node in part.get_nodes()
        if part.ep_name == "CPUExecutionProvider"
    }
    return {"on_cpu": sorted(on_cpu), "why_no_cuda_graphs": engine.cuda.why_no_cuda_graphs}


if __name__ == "__main__":
    print(json.dumps([_start(*graph) for graph in json.loads(sys.argv[1])]))
