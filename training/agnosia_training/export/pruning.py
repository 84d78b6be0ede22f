"""Drop the channels inside a backbone's blocks that the others can stand in for.

On one kind of image, many of a block's channels are nearly sums of its other channels. The layers
that read a dropped channel get that sum, fitted by least squares, in its place.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor

from agnosia.imaging.decoding import Pixels
from agnosia.model.engine import Engine
from agnosia.schemas.input_rule import InputRule
from agnosia.system.parallel import map_chunks
from agnosia_training.export.quantisation import rewrites

EXAMPLES = 64  # The images on which the sums are fitted.
_KEPT = 0.58  # The share of the blocks' arithmetic that is left.
_CHANNELWISE = {"Relu", "Sigmoid", "HardSigmoid", "HardSwish", "Clip", "Mul", "GlobalAveragePool"}
_MULTIPLE = 16  # Of channels. INT8 kernels work on so many at a time.
_ELEMENTWISE_COST = 30  # A step on one value takes as long as so many multiplications in a layer.
_PLACES = 64  # Sampled from each image's feature map.
# An error in the last block moves the embedding so many times as much as one in the first.
_LAST_BLOCK_HARM = 40
# Ridge penalties: shares of a channel's own variance, and of the mean variance.
_OWN_RIDGE, _COMMON_RIDGE = 0.05, 0.01


@dataclass
class _Block:
    """Tensors that share one set of channels, and the convolutions around them."""

    tensors: list[str] = field(default_factory=list)
    writers: list[onnx.NodeProto] = field(default_factory=list)  # Depthwise ones too.
    readers: list[onnx.NodeProto] = field(default_factory=list)  # The last gives its output.


class _Statistics(NamedTuple):
    places: dict[str, int]  # In each tensor's feature map.
    moments: dict[str, Tensor]  # Of each reader's input: the mean products of its channels and 1.
    variances: dict[str, float]  # Of each block's output, summed over its channels.


class _Ranking(NamedTuple):
    order: Tensor  # The channels, the most needed first.
    errors: Tensor  # With only the first n, as a share of the output's variance.
    cost: float  # Of one channel.


def prune(graph: bytes, rule: InputRule, examples: Pixels) -> bytes:
    """Return an fp32 graph whose blocks do less arithmetic, if it has any blocks."""
    model = onnx.load_from_string(graph)
    rewrites.means_as_pooling(model)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    if not (blocks := list(_blocks(model, weights))):
        return graph
    statistics = _measure(model, blocks, rule, examples)
    blocks = [block for block in blocks if statistics.places[block.readers[-1].input[0]] > 1]
    rankings = [_rank(block, weights, statistics) for block in blocks]
    for block, ranking, count in zip(blocks, rankings, _allot(rankings), strict=True):
        if count < len(ranking.order):
            _keep(block, ranking.order[:count].sort().values, weights, statistics)
    pruned: bytes = model.SerializeToString()
    return pruned


def _blocks(model: onnx.ModelProto, weights: dict[str, onnx.TensorProto]) -> Iterator[_Block]:
    """Find the sets of channels that only convolutions write and read."""
    uses = np.unique([name for n in model.graph.node for name in n.input], return_counts=True)
    shared = {name for name, count in zip(*uses, strict=True) if count > 1 and name in weights}
    sets, roles = DisjointSet(), []
    exposed = {value.name for value in (*model.graph.input, *model.graph.output)}
    for node in model.graph.node:
        tensors = [name for name in (*node.input, *node.output) if name not in weights]
        for name in tensors:
            sets.add(name)
        constants = [weights[name] for name in node.input if name in weights]
        groups = next((a.i for a in node.attribute if a.name == "group"), 1)
        convolves = node.op_type == "Conv" and len(constants) == 2 and not shared & {*node.input}
        if convolves and groups == 1:
            roles += [("readers", node.input[0], node), ("writers", node.output[0], node)]
        elif convolves and groups == constants[0].dims[0] and constants[0].dims[1] == 1:
            sets.merge(*tensors)
            roles.append(("writers", node.output[0], node))
        elif node.op_type in _CHANNELWISE and not any(constant.dims for constant in constants):
            for name in tensors:
                sets.merge(name, node.output[0])
        else:
            exposed.update(tensors)
    blocks: dict[str, _Block] = defaultdict(_Block)
    for name in sets:
        blocks[sets[name]].tensors.append(name)
    for role, name, node in roles:
        getattr(blocks[sets[name]], role).append(node)
    for block in blocks.values():
        widths = {weights[writer.input[1]].dims[0] for writer in block.writers}
        if block.readers and len(widths) == 1 and exposed.isdisjoint(block.tensors):
            yield block


def _measure(
    model: onnx.ModelProto, blocks: list[_Block], rule: InputRule, examples: Pixels
) -> _Statistics:
    inputs = {reader.input[0] for block in blocks for reader in block.readers}
    # A block's error is weighed against the sum that its output is added to, if there is one.
    sums = {i: n.output[0] for n in model.graph.node if n.op_type == "Add" for i in n.input}
    ends = {name: sums.get(name, name) for name in (b.readers[-1].output[0] for b in blocks)}
    wanted = {*inputs, *ends.values()}
    engine = Engine(rewrites.with_outputs(model.SerializeToString(), wanted), rule, "cpu")

    def sample(chunk: list[Pixels]) -> list[dict[str, Tensor]]:
        outputs = engine.compute(np.stack(chunk))
        maps = {name: torch.from_numpy(outputs[name][0]).flatten(1) for name in wanted}
        return [{n: m[:, :: m.shape[1] // _PLACES | 1].clone() for n, m in maps.items()}]

    samples = list(map_chunks(sample, examples, 1))
    moments = {}
    for name in inputs:
        values = torch.cat([each[name] for each in samples], 1)
        values = torch.nn.functional.pad(values, (0, 0, 0, 1), value=1)
        moments[name] = values @ values.T / values.shape[1]
    variances = {
        name: float(torch.cat([each[total] for each in samples], 1).var(1).sum())
        for name, total in ends.items()
    }
    shaped = onnx.shape_inference.infer_shapes(model).graph
    inferred = [*shaped.value_info, *shaped.output]
    sides = {v.name: [d.dim_value for d in v.type.tensor_type.shape.dim[2:]] for v in inferred}
    return _Statistics({name: int(np.prod(s)) for name, s in sides.items()}, moments, variances)


def _rank(block: _Block, weights: dict[str, onnx.TensorProto], statistics: _Statistics) -> _Ranking:
    reader, places = block.readers[-1], statistics.places
    kernels = _tensor(weights[reader.input[1]])
    _, covariance = _spread(statistics.moments[reader.input[0]], kernels)
    taps = kernels.permute(0, 2, 3, 1).flatten(0, 2)
    unexplained = 1 / torch.cholesky_inverse(torch.linalg.cholesky(covariance)).diag()
    order = (taps.square().sum(0) * unexplained).argsort(descending=True, stable=True)
    added = (taps[:, order] @ torch.linalg.cholesky(covariance[order][:, order])).square().sum(0)
    errors = torch.cat([added.flip(0).cumsum(0).flip(0), torch.zeros(1)])
    products = sum(
        places[layer.output[0]] * np.prod(weights[layer.input[1]].dims) / len(order)
        for layer in (*block.writers, *block.readers)
    )
    steps = sum(places[name] for name in block.tensors) - places[block.writers[0].output[0]]
    variance = statistics.variances[reader.output[0]] + 1e-12
    return _Ranking(order, errors / variance, products + _ELEMENTWISE_COST * steps)


def _allot(rankings: list[_Ranking]) -> list[int]:
    """Give each block its number of channels, at one price in error for all arithmetic."""
    whole = sum(ranking.cost * len(ranking.order) for ranking in rankings)
    prices, counts = np.geomspace(1e-2, 1e4, 1000)[:, None] / max(whole, 1), []
    harms = np.geomspace(1, _LAST_BLOCK_HARM, len(rankings))
    for (order, errors, cost), harm in zip(rankings, harms, strict=True):
        choices = np.array([*range(_MULTIPLE, len(order), _MULTIPLE), len(order)])
        counts.append(choices[(harm * errors.numpy()[choices] + prices * cost * choices).argmin(1)])
    too_costly = np.dot([ranking.cost for ranking in rankings], counts) > _KEPT * whole
    return [int(each[min(too_costly.sum(), len(prices) - 1)]) for each in counts]


def _keep(
    block: _Block, kept: Tensor, weights: dict[str, onnx.TensorProto], statistics: _Statistics
) -> None:
    def store(name: str, values: Tensor) -> None:
        weights[name].CopyFrom(numpy_helper.from_array(values.contiguous().numpy(), name))

    for writer in block.writers:
        for name in writer.input[1:]:
            store(name, _tensor(weights[name])[kept])
        for attribute in writer.attribute:
            if attribute.name == "group" and attribute.i > 1:
                attribute.i = len(kept)
    for reader in block.readers:
        kernels, bias = (_tensor(weights[name]) for name in reader.input[1:])
        mean, covariance = _spread(statistics.moments[reader.input[0]], kernels)
        taps = kernels.permute(0, 2, 3, 1).flatten(0, 2)
        factor = torch.linalg.cholesky(covariance[kept][:, kept])
        fitted = torch.cholesky_solve(covariance[kept] @ taps.T, factor).T
        shift = (taps @ mean - fitted @ mean[kept]).view(len(bias), -1).sum(1)
        store(reader.input[1], fitted.view(len(bias), *kernels.shape[2:], -1).permute(0, 3, 1, 2))
        store(reader.input[2], bias + shift)


def _spread(moments: Tensor, kernels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the channels' mean and covariance. A padded layer's bias cannot hold a mean."""
    mean = moments[-1, :-1] * (kernels[0, 0].numel() == 1)
    covariance = moments[:-1, :-1] - mean.outer(mean)
    variances = covariance.diag().clamp(min=0)
    floor = _COMMON_RIDGE * variances.mean() + 1e-4 * moments.diag()[:-1] + 1e-9
    return mean, covariance + torch.diag(_OWN_RIDGE * variances + floor)


def _tensor(stored: onnx.TensorProto) -> Tensor:
    return torch.tensor(numpy_helper.to_array(stored))
