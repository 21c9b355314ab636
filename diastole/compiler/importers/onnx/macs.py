"""How many multiply-accumulates a node that is left to the host does."""

import math
from collections.abc import Iterable, Sequence

import onnx

from diastole.compiler.importers.floating import ops
from diastole.compiler.importers.floating.graph import Loop, Looped, Value
from diastole.compiler.importers.floating.ops import Shape

_WEIGHTS_POSITION = {"QLinearConv": 3, "QLinearMatMul": 3, "QGemm": 3}
_RECURRENT = ("LSTM", "GRU", "RNN")
_STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")


def of_values(values: Iterable[Value]) -> int:
    """Of translated values, with their loops and their own host nodes."""
    total = 0
    shared: dict[Loop | ops.HostCall, int] = {}
    for value in values:
        match value.op:
            case ops.Conv():
                total += value.size * math.prod(value.inputs[1].shape[1:])
            case ops.MatMul():
                total += value.size * value.inputs[0].shape[-1]
            case Looped(loop=loop):
                shared[loop] = loop.steps * of_values(loop.body.values)
            case ops.Hosted(call=call):
                shared[call] = call.macs
    return total + sum(shared.values())


def of_node(node: onnx.NodeProto, operands: Sequence[Shape | None], result: Shape | None) -> int:
    """From the shapes that are known. Where too few are, each weight counts as used once."""
    kind = str(node.op_type)
    position = _WEIGHTS_POSITION.get(kind, 1)
    x, w = (operands[at] if at < len(operands) else None for at in (0, position))
    weights = sum(math.prod(shape) for shape in operands[1:] if shape and len(shape) > 1)
    families = ("Conv", "MatMul", "Gemm", "Attention", "Einsum", *_RECURRENT)
    family = next((name for name in families if name in kind), None)
    if family is None:
        return 0 if node.domain in (*_STANDARD_DOMAINS, "com.microsoft") else weights
    if not (x and w):
        return weights
    if family in _RECURRENT:
        return math.prod(x[:2]) * sum(math.prod(shape) for shape in operands[1:3] if shape)
    if family == "Einsum":
        return _of_einsum(node, operands) or weights
    if family == "Attention":
        return _of_attention(x, w, operands)
    if "ConvTranspose" in kind:
        return math.prod(x) * math.prod(w[1:])
    if not result:
        return weights
    if family == "Gemm":
        return math.prod(x) * result[-1]
    return math.prod(result) * (math.prod(w[1:]) if family == "Conv" else x[-1])


def _of_attention(query: Shape, second: Shape, operands: Sequence[Shape | None]) -> int:
    """The second operand holds the keys, or else the weights that project them."""
    if len(second) == 2 and len(query) == 3:
        return math.prod(query) * (second[1] + 2 * query[1])
    keys = second[-2] if len(second) > 1 else 1
    caches = [shape[2] for shape in operands[3:] if shape and len(shape) == 4]
    repeated = [length for length in caches if caches.count(length) > 1]
    return 2 * math.prod(query) * (keys + max(repeated, default=0))


def _of_einsum(node: onnx.NodeProto, operands: Sequence[Shape | None]) -> int:
    equation = next((a.s for a in node.attribute if a.name == "equation"), b"")
    groups = equation.replace(b" ", b"").partition(b"->")[0].split(b",")
    sizes: dict[int, int] = {}
    for group, shape in zip(groups, operands, strict=False):
        if shape is None or len(group) != len(shape):
            return 0
        sizes |= zip(group, shape, strict=True)
    return math.prod(sizes.values())


def passes_and_arguments(
    node: onnx.NodeProto, operands: Sequence[Value | None]
) -> tuple[int, list[Shape]]:
    """How often a node runs its subgraph, and the shapes of what it passes in."""
    shapes = [() if operand is None else operand.shape for operand in operands]
    if node.op_type == "Loop" and operands:
        count = operands[0].scalar if operands[0] else None
        known = count is not None and 0 <= count < 1 << 31
        return int(count) if count is not None and known else 1, [(), (), *shapes[2:]]
    if node.op_type != "Scan":
        return 1, []
    attributes = {attribute.name: attribute for attribute in node.attribute}
    scanned = attributes["num_scan_inputs"].i if "num_scan_inputs" in attributes else 0
    axes = attributes["scan_input_axes"].ints if "scan_input_axes" in attributes else []
    passes = 1
    for number, at in enumerate(range(max(len(shapes) - scanned, 0), len(shapes))):
        sides, axis = list(shapes[at]), axes[number] if number < len(axes) else 0
        if -len(sides) <= axis < len(sides):
            passes = sides.pop(axis)
        shapes[at] = tuple(sides)
    return passes, shapes
