"""Cut a graph into its backbone and its head, so that models with one backbone can share it.

Serving does not install the `onnx` package. The few fields that the cut reads are declared here,
with their numbers from onnx.proto, and protobuf carries all the others along unread.
"""

from functools import cache
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

JOINT = "pooled"  # The tensor at which training joins the two.

_FLOAT_TENSOR = b"\x0a\x02\x08\x01"  # A TypeProto: float32, of any shape.
_WITH_SUBGRAPHS = {"If", "Loop", "Scan"}  # They use tensors that they do not list as inputs.
_MESSAGES = {
    "Model": [("graph", 7, "Graph")],
    "Graph": [
        ("nodes", 1, "Node"),
        ("initializers", 5, "Tensor"),
        ("inputs", 11, "Value"),
        ("outputs", 12, "Value"),
        ("shapes", 13, "Value"),
    ],
    "Node": [("inputs", 1, "string"), ("outputs", 2, "string"), ("operator", 4, "string")],
    "Tensor": [("name", 8, "string")],
    "Value": [("name", 1, "string"), ("type", 2, "bytes")],
}


class Split(NamedTuple):
    backbone: bytes
    head: bytes


def split(graph: bytes) -> Split | None:
    """Return the nodes that lead to the joint and those after it, or None if they are entangled."""
    backbone, head = (_model_class().FromString(graph) for _ in range(2))
    nodes, before = [*backbone.graph.nodes], {JOINT}
    for node in reversed(nodes):  # They are in topological order.
        if before.intersection(node.outputs):
            before.update(filter(None, node.inputs))
    in_backbone = [not before.isdisjoint(node.outputs) for node in nodes]
    after = {
        name for node, b in zip(nodes, in_backbone, strict=True) if not b for name in node.inputs
    }
    after |= {output.name for output in head.graph.outputs}
    weights = {tensor.name for tensor in head.graph.initializers}
    if before & after - weights != {JOINT} or any(n.operator in _WITH_SUBGRAPHS for n in nodes):
        return None
    _keep(backbone.graph, in_backbone, before, joint_is="outputs")
    _keep(head.graph, [not inside for inside in in_backbone], after, joint_is="inputs")
    return Split(backbone.SerializeToString(), head.SerializeToString())


def _keep(graph: Any, nodes: list[bool], tensors: set[str], joint_is: str) -> None:
    used = [tensor.name in tensors for tensor in graph.initializers]
    for items, wanted in ((graph.nodes, nodes), (graph.initializers, used)):
        for number in reversed(range(len(items))):
            if not wanted[number]:
                del items[number]
    graph.ClearField("shapes")
    graph.ClearField(joint_is)
    getattr(graph, joint_is).add(name=JOINT, type=_FLOAT_TENSOR)


@cache
def _model_class() -> Any:
    file, kinds = (
        descriptor_pb2.FileDescriptorProto(name="cut"),
        descriptor_pb2.FieldDescriptorProto,
    )
    scalars = {"string": kinds.TYPE_STRING, "bytes": kinds.TYPE_BYTES}
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field, number, kind in fields:
            message.field.add(
                name=field,
                number=number,
                label=kinds.LABEL_REPEATED if field.endswith("s") else kinds.LABEL_OPTIONAL,
                type=scalars.get(kind, kinds.TYPE_MESSAGE),
                type_name=None if kind in scalars else kind,
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Model"))
