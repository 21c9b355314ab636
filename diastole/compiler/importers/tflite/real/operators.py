"""TFLite's float operators in the real-valued graph."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Literal

import numpy as np

from diastole.compiler.importers.floating import indexing, ops, recipes
from diastole.compiler.importers.floating.graph import Value, axis_of, constant
from diastole.compiler.importers.floating.ops import require
from diastole.compiler.importers.floating.transposed_convolution import conv_transpose
from diastole.compiler.importers.tflite import gathers, movement
from diastole.compiler.importers.tflite.model import LOOKUPS
from diastole.compiler.importers.tflite.real import recurrent
from diastole.compiler.importers.tflite.real.node import RealNode
from diastole.compiler.importers.tflite.recurrent import LSTMS


def _window(n: RealNode, sides: ops.Shape, size: ops.Shape) -> ops.Window:
    letters = "dhw"[-len(size) :]
    strides = tuple(n.option(f"stride_{letter}") for letter in letters)
    dilations = tuple(n.option(f"dilation_{letter}_factor", 1) for letter in letters)
    same = recipes.same_pads(sides, size, strides, dilations)
    return ops.Window(
        size, strides, dilations, ((0, 0),) * len(size) if n.option("padding") else same
    )


def _convolution(n: RealNode) -> Value:
    x, w = n.ranked(0, 4), n.ranked(1, 4)
    if n.kind == "DEPTHWISE_CONV_2D":
        w = n.b.transpose(w, (3, 1, 2, 0))
    op = ops.Conv(_window(n, x.shape[1:3], w.shape[1:3]), x.shape[-1] // max(w.shape[-1], 1))
    return n.finished(n.b.node(op, x, w), 2)


def _convolution_3d(n: RealNode) -> Value:
    require(n[0].rank == n[1].rank == 5, "its operands do not have five dimensions")
    w = n.b.move_axis(n[1], -1, 0)
    return n.finished(n.b.node(ops.Conv(_window(n, n[0].shape[1:4], w.shape[1:4]), 1), n[0], w), 2)


def _transposed_convolution(n: RealNode) -> Value:
    sides, w, x = tuple(n.integers(0, 4)[1:3]), n.ranked(1, 4), n.ranked(2, 4)
    window = _window(n, sides, w.shape[1:3])
    pads = tuple(
        (before, (side - 1) * stride + size - before - wanted)
        for (before, _), side, stride, size, wanted in zip(
            window.pads, x.shape[1:3], window.strides, window.size, sides, strict=True
        )
    )
    cropped = ops.Window(window.size, window.strides, (1, 1), pads)
    return n.finished(conv_transpose(n.b, x, w, n[3] if n.has(3) else None, cropped))


def _fully_connected(n: RealNode) -> Value:
    w = n[1]
    require(w.rank == 2, "its weights are not a matrix")
    x = n[0] if n.option("keep_num_dims") else n.b.reshape(n[0], (-1, w.shape[1]))
    return n.finished(n.b.matmul(x, n.b.transpose(w, (1, 0))), 2)


def _batch_matmul(n: RealNode) -> Value:
    left, right = (
        n.b.move_axis(n[position], -1, -2) if n.option(flag) else n[position]
        for position, flag in enumerate(("adj_x", "adj_y"))
    )
    return n.b.matmul(left, right)


def _pool(n: RealNode) -> Value:
    x = n.ranked(0, 4)
    window = _window(n, x.shape[1:3], (n.option("filter_height"), n.option("filter_width")))
    if n.kind == "MAX_POOL_2D":
        return n.finished(n.b.node(ops.Pool("max", window), x))
    return n.finished(recipes.average_pool(n.b, x, window))


def _binary(name: str, n: RealNode) -> Value:
    if name == "div" and n.result.dtype.startswith("int"):
        return n.b.function("quotient", lambda a, b: (a - np.fmod(a, b)) // b, n[0], n[1])
    return n.finished(n.b.apply(name, n[0], n[1]))


def _squared_difference(n: RealNode) -> Value:
    difference = n.b.sub(n[0], n[1])
    return n.b.mul(difference, difference)


def _reduction(kind: Literal["sum", "mean", "max", "min"], n: RealNode) -> Value:
    return recipes.reduce(n.b, kind, n[0], n.integers(1), bool(n.option("keep_dims")))


def _last_axis(n: RealNode) -> ops.Shape:
    return (axis_of(-1, n[0].rank),)


def _local_response(n: RealNode) -> Value:
    radius = n.option("radius")
    require(0 <= radius <= 1 << 12, f"its radius is {radius}")
    terms = (n.option(name) for name in ("alpha", "beta", "bias"))
    return recipes.local_response(n.b, n.ranked(0, 4), (radius, radius), *terms)


def _cast(n: RealNode) -> Value:
    source, target = next(iter(n.operator.inputs), None), n.result
    if target.dtype == "bool":
        return n.b.apply("equal", n.b.apply("equal", n[0], 0.0), 0.0)
    rounds = source and "float" in source.dtype and "int" in target.dtype
    return recipes.unary(n.b, "trunc", n[0]) if rounds else n[0]


def _gather(n: RealNode) -> Value:
    """Rows of a constant at indices that the host holds are an embedding, which it may look up."""
    table, indices = (n[position] for position in LOOKUPS[n.kind])
    on_host = isinstance(indices.op, ops.Source | ops.Hosted)
    if on_host and isinstance(table.op, ops.Constant) and table.size and table.rank:
        by_rows = not (axis_of(n.option("axis"), table.rank) or n.option("batch_dims"))
        if by_rows:
            return n.b.node(ops.Embedding(table.op, f"{n.kind} {n.name}"), indices)
    return gathers.gather(n)


def _resize_bilinear(n: RealNode) -> Value:
    x, half = n.ranked(0, 4), 0.5 if n.option("half_pixel_centers") else 0
    for axis, size in enumerate(n.integers(1, 2), start=1):
        places = movement.resized_centres(n, x.shape[axis], size)
        x = indexing.interpolate(n.b, x, axis, places.astype(np.float64) - half)
    return x


def _select(n: RealNode) -> Value:
    by_row = n.kind == "SELECT" and n[0].rank == 1
    condition = n.b.reshape(n[0], (-1, *[1] * (n[1].rank - 1))) if by_row else n[0]
    return n.b.apply("where", condition, n[1], n[2])


def _named(name: str, n: RealNode) -> Value:
    return recipes.unary(n.b, name, n[0])


def _leaky_relu(n: RealNode) -> Value:
    alpha = n.option("alpha")
    return n.b.function("leaky_relu", lambda x: np.where(x < 0, alpha * x, x), n[0])


_UNARY = ("ABS", "CEIL", "COS", "EXP", "FLOOR", "LOG", "ROUND", "SIGN", "SIN", "SQRT", "TANH")
_BINARY = ("ADD", "SUB", "MUL", "DIV", "LESS", "LESS_EQUAL", "EQUAL")

TRANSLATIONS: dict[str, Callable[[RealNode], Value | Sequence[Value]]] = {
    **movement.TRANSLATIONS,
    **gathers.TRANSLATIONS,
    **dict.fromkeys(("QUANTIZE", "DEQUANTIZE"), lambda n: n[0]),
    **dict.fromkeys(LSTMS, recurrent.lstm),
    "SVDF": recurrent.svdf,
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _convolution,
    "CONV_3D": _convolution_3d,
    "TRANSPOSE_CONV": _transposed_convolution,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    "AVERAGE_POOL_2D": _pool,
    "MAX_POOL_2D": _pool,
    **{kind: partial(_binary, kind.lower()) for kind in _BINARY},
    **dict.fromkeys(("MAXIMUM", "LOGICAL_OR"), partial(_binary, "max")),
    **dict.fromkeys(("MINIMUM", "LOGICAL_AND"), partial(_binary, "min")),
    "GREATER": lambda n: n.b.apply("less", n[1], n[0]),
    "GREATER_EQUAL": lambda n: n.b.apply("less_equal", n[1], n[0]),
    "NOT_EQUAL": lambda n: n.b.apply("equal", _binary("equal", n), 0.0),
    "LOGICAL_NOT": lambda n: n.b.apply("equal", n[0], 0.0),
    **dict.fromkeys(("SELECT", "SELECT_V2"), _select),
    "FLOOR_DIV": lambda n: n.b.function("floor_div", np.floor_divide, n[0], n[1]),
    "FLOOR_MOD": lambda n: n.b.function("mod", np.mod, n[0], n[1]),
    "ADD_N": lambda n: reduce(n.b.add, n.parts()),
    "SQUARED_DIFFERENCE": _squared_difference,
    "SQUARE": lambda n: n.b.mul(n[0], n[0]),
    "NEG": lambda n: n.b.mul(n[0], -1.0),
    "POW": lambda n: recipes.power(n.b, n[0], n[1]),
    "RSQRT": lambda n: n.b.apply("div", 1.0, _named("sqrt", n)),
    **{kind: partial(_named, kind.lower()) for kind in _UNARY},
    "LOGISTIC": partial(_named, "sigmoid"),
    "HARD_SWISH": partial(_named, "hardswish"),
    "GELU": lambda n: _named("gelu_tanh" if n.option("approximate") else "gelu", n),
    "ELU": lambda n: recipes.elu(n.b, n[0], 1.0),
    "RELU": lambda n: n.activated(n[0], 1),
    "RELU_N1_TO_1": lambda n: n.activated(n[0], 2),
    "RELU6": lambda n: n.activated(n[0], 3),
    "RELU_0_TO_1": lambda n: n.b.apply("min", n.activated(n[0], 1), 1.0),
    "LEAKY_RELU": _leaky_relu,
    "PRELU": lambda n: recipes.prelu(n.b, n[0], n[1]),
    "SOFTMAX": lambda n: n.b.node(ops.Softmax(_last_axis(n)), n.b.mul(n[0], n.option("beta"))),
    "LOG_SOFTMAX": lambda n: recipes.log_softmax(n.b, n[0], _last_axis(n)),
    "L2_NORMALIZATION": lambda n: n.finished(n.b.node(ops.Normalize(_last_axis(n), 1e-12), n[0])),
    "LOCAL_RESPONSE_NORMALIZATION": _local_response,
    "MEAN": partial(_reduction, "mean"),
    "SUM": partial(_reduction, "sum"),
    **dict.fromkeys(("REDUCE_MAX", "REDUCE_ANY"), partial(_reduction, "max")),
    **dict.fromkeys(("REDUCE_MIN", "REDUCE_ALL"), partial(_reduction, "min")),
    "ARG_MAX": lambda n: recipes.reduce(n.b, "argmax", n[0], n.integers(1, 1), False),
    "ARG_MIN": lambda n: recipes.reduce(
        n.b, "argmax", n.b.mul(n[0], -1.0), n.integers(1, 1), False
    ),
    "CAST": _cast,
    "ZEROS_LIKE": lambda n: constant(np.broadcast_to(np.float32(0), n[0].shape)),
    **dict.fromkeys(LOOKUPS, _gather),
    "RESIZE_BILINEAR": _resize_bilinear,
}
