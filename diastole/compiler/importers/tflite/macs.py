"""The multiply-accumulates of an operator that is not translated, from its shapes."""

import math
from collections.abc import Callable

from diastole.compiler.importers.floating.ops import Shape
from diastole.compiler.importers.tflite import loops
from diastole.compiler.importers.tflite.model import Operator, Tensor

_RECURRENT = ("RNN", "LSTM", "SVDF")


def count_macs(
    operator: Operator, shape_of: Callable[[Tensor], Shape], counting: loops.Counting | None
) -> int:
    """A branch counts as its dearer side, and a loop without a `counting` as one step."""
    if operator.subgraphs:
        inner = [
            sum(count_macs(o, _declared, _own_count(o)) for o in graph.operators)
            for graph in operator.subgraphs.values()
        ]
        if operator.kind != "WHILE":
            return max(inner)
        return sum(inner) * (len(counting.steps) if counting else 1)
    shapes = [shape_of(tensor) if tensor else () for tensor in (*operator.inputs, None, None, None)]
    x, w = shapes[:2]
    results = math.prod(shape_of(operator.outputs[0])) if operator.outputs else 0
    match operator.kind:
        case "CONV_2D":
            return results * math.prod(w[1:])
        case "DEPTHWISE_CONV_2D" | "CONV_3D":
            return results * math.prod(w[:-1])
        case "FULLY_CONNECTED":
            return math.prod(x) * math.prod(w[:1])
        case "BATCH_MATMUL":
            return results * math.prod(x[-2:-1] if operator.options.get("adj_x") else x[-1:])
        case "TRANSPOSE_CONV" | "CONV_3D_TRANSPOSE":
            return math.prod(shapes[2][:-1]) * math.prod(w)
        case "CUSTOM:Convolution2DTransposeBias":
            return math.prod(x[:-1]) * math.prod(w)
    if operator.kind.endswith(_RECURRENT):
        matrices = [t for t in operator.inputs[1:] if t and len(t.shape) == 2 and not t.variable]
        return math.prod(x[:-1]) * sum(math.prod(shape_of(tensor)) for tensor in matrices)
    return 0


def _declared(tensor: Tensor) -> Shape:
    return tensor.shape


def _own_count(operator: Operator) -> loops.Counting | None:
    first = [
        x.data.reshape(-1) if x and x.data is not None and loops.is_counter(x, x.shape) else None
        for x in operator.inputs
    ]
    return loops.count(operator, first)
