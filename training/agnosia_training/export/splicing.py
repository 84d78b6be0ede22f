"""Export a network around graphs that are already exported, and perhaps quantised."""

import onnx
import torch
from onnx import compose, helper
from torch import Tensor, nn

from agnosia_training.export.graph import BACKBONE

_DOMAIN = "agnosia"


class Placeholder(nn.Module):
    """Marks where `splice` is to put a graph. `shape` is that of its output for one image."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, pixels: Tensor) -> Tensor:
        shape = pixels.shape[0], *self.shape
        name = f"{_DOMAIN}::Placeholder"
        return torch.onnx.ops.symbolic(name, (pixels,), dtype=torch.float32, shape=shape, version=1)


def splice(frame: bytes, *graphs: bytes) -> bytes:
    """Put graphs in a frame's placeholders, in order. Equal weights are stored once."""
    model = onnx.load_from_string(frame)
    versions = {entry.domain: entry.version for entry in model.opset_import}
    stored: dict[tuple[object, ...], str] = {}
    nodes, remaining = [], enumerate(graphs)
    for node in model.graph.node:
        if node.domain != _DOMAIN:
            nodes.append(node)
            continue
        number, graph = next(remaining)
        inner = compose.add_prefix(
            onnx.load_from_string(graph), f"{BACKBONE}{number}.", inplace=True
        )
        versions |= {entry.domain: entry.version for entry in inner.opset_import}
        names = {inner.graph.input[0].name: node.input[0]}
        names[inner.graph.output[0].name] = node.output[0]
        for tensor in inner.graph.initializer:
            if len(tensor.dims) > 1 and tensor.raw_data:
                key = tensor.data_type, *tensor.dims, tensor.raw_data
                names[tensor.name] = stored.setdefault(key, tensor.name)
            if names.get(tensor.name, tensor.name) == tensor.name:
                model.graph.initializer.append(tensor)
        for part in inner.graph.node:
            if _reads_batch_size(
                part
            ):  # Behind a Transpose, it would cost CUDA a Gather on the CPU.
                part.input[0] = model.graph.input[0].name
            part.input[:] = [names.get(name, name) for name in part.input]
            part.output[:] = [names.get(name, name) for name in part.output]
            nodes.append(part)
    del model.graph.node[:], model.opset_import[:], versions[_DOMAIN]
    model.graph.node.extend(nodes)
    model.opset_import.extend(helper.make_opsetid(*entry) for entry in versions.items())
    spliced: bytes = model.SerializeToString()
    return spliced


def _reads_batch_size(node: onnx.NodeProto) -> bool:
    of_pixels = node.op_type == "Shape" and node.input[0].endswith(".pixels")
    return of_pixels and any(given.name == "end" and given.i == 1 for given in node.attribute)
