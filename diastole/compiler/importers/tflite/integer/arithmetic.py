"""The operators that compute: each reads its node and calls the operator library."""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from diastole import dsl
from diastole.compiler.importers.floating.graph import axis_of
from diastole.compiler.importers.floating.ops import (
    UnsupportedError,
    require,
)
from diastole.compiler.importers.tflite import movement
from diastole.compiler.importers.tflite.integer.graph import BYTES, INTEGERS, grid, scales_of
from diastole.compiler.importers.tflite.integer.node import IntegerNode
from diastole.compiler.importers.tflite.node import CLAMPS
from diastole.compiler.quantized import elementwise, layers, reductions, tables
from diastole.compiler.quantized import movement as moves
from diastole.compiler.quantized.layers import Pair, Quantized, Weights, Window
from diastole.compiler.quantized.scales import Grid, round_away
from diastole.dsa.fixed import Values

Translation = Callable[[IntegerNode], dsl.Tensor | list[dsl.Tensor]]

REAL_FUNCTIONS: dict[str, Callable[[tables.Floats], tables.Floats]] = {
    "LOGISTIC": tables.logistic,
    "TANH": tables.tanh,
    "ELU": tables.elu,
    "EXP": tables.exp,
    "LOG": tables.log,
}
"""The operators that LiteRT runs on int8 by tabulating their float32 form."""


def _window(node: IntegerNode, size: Pair) -> Window:
    strides = node.option("stride_h"), node.option("stride_w")
    dilations = node.option("dilation_h_factor", 1), node.option("dilation_w_factor", 1)
    return Window(size, strides, dilations, "valid" if node.option("padding") else "same")


def _weights(node: IntegerNode, position: int, channel_dimension: int, bias: int | None) -> Weights:
    tensor = node.operand(position)
    scales, zero_points = scales_of(tensor)
    values = node[position]
    if scales.size > 1 and values.shape[channel_dimension] != scales.size:
        raise UnsupportedError(f"{tensor.name!r} has scales that are not by output channel")
    if bias is None or not node.has(bias) or 0 in node.operand(bias).shape:
        return Weights(values, scales, zero_points)
    if node.operand(bias).dtype not in INTEGERS:
        raise UnsupportedError(f"its bias is {node.operand(bias).dtype}, not int32")
    return Weights(values, scales, zero_points, node[bias])


def _convolution(
    node: IntegerNode, layer: Callable[..., Quantized], channel_dimension: int
) -> dsl.Tensor:
    x, (_, height, width, _) = node.quantized(0), node.ranked(1, 4).shape
    weights, window = _weights(node, 1, channel_dimension, bias=2), _window(node, (height, width))
    return layer(node.name, x, weights, window, node.out, node.limits()).tensor


def _transposed_convolution(node: IntegerNode) -> dsl.Tensor:
    x, (_, height, width, _) = node.quantized(2), node.ranked(1, 4).shape
    shape = node.integers(0, count=4)
    window = _window(node, (height, width))
    # The padding is that of the convolution which this one is the gradient of.
    before = (0, 0)
    if window.padding == "same":
        rows, columns = window.over(tuple(shape))
        before = (rows.before, columns.before)
    weights, size = _weights(node, 1, 0, bias=3), (shape[1], shape[2])
    return layers.transposed_conv2d(
        node.name, x, weights, window.strides, before, size, node.out, node.limits()
    ).tensor


def _fully_connected(node: IntegerNode) -> dsl.Tensor:
    if node.option("weights_format"):
        raise UnsupportedError("its weights are in a shuffled format")
    x, weights = node.quantized(0), _weights(node, 1, 0, bias=2)
    result = layers.fully_connected(node.name, x, weights, node.out, node.limits()).tensor
    if node.option("keep_num_dims"):
        return layers.reshaped(result, (*x.shape[:-1], result.shape[1]))
    return result


def _batch_matmul(node: IntegerNode) -> dsl.Tensor:
    transposed = bool(node.option("adj_x")), bool(node.option("adj_y"))
    other = node.quantized(1)
    weights = Weights(other.tensor, other.grid.scale, other.grid.zero_point)
    return layers.batch_matmul(node.name, node.quantized(0), weights, node.out, transposed).tensor


def _pool(node: IntegerNode) -> dsl.Tensor:
    x, window = (
        node.quantized(0),
        _window(node, (node.option("filter_height"), node.option("filter_width"))),
    )
    if node.kind == "MAX_POOL_2D":
        return reductions.max_pool(node.name, x, window, node.limits()).tensor
    return reductions.average_pool(
        node.name, x, window, node.limits(), unsigned=node.unsigned()
    ).tensor


def _binary(
    node: IntegerNode, quantized: Callable[..., Quantized], plain: Callable[..., dsl.Value]
) -> dsl.Tensor:
    if node.result.dtype in BYTES:
        a, b = node.quantized(0), node.quantized(1)
        return quantized(node.name, a, b, node.out, node.limits()).tensor
    activation = CLAMPS.get(node.option("fused_activation_function"), CLAMPS[0])
    low, high = (int(end) for end in np.clip(activation, dsl.i32.low, dsl.i32.high))
    return _on_stored_values(node, lambda a, b: dsl.clamp(plain(a, b), low, high))


def _on_stored_values(node: IntegerNode, function: Callable[..., dsl.Value]) -> dsl.Tensor:
    a, b = node[0], node[1]
    return dsl.elementwise(node.name, a.dtype, function, a, b)


def _pair(node: IntegerNode, function: Callable[..., Quantized]) -> dsl.Tensor:
    return function(node.name, node.quantized(0), node.quantized(1), node.out).tensor


def _fold(node: IntegerNode, function: Callable[[Values, Values], Values]) -> dsl.Tensor:
    """Division in shape arithmetic."""
    if node.result.dtype not in INTEGERS:
        raise UnsupportedError("the accelerator has no divider")
    a, b = (np.reshape(node.integers(i), node.shape(i)) for i in (0, 1))
    fits = b.all() and (a.shape == b.shape or min(a.size, b.size) == 1)
    require(fits, f"it divides {list(a.shape)} by zero, or by the shape {list(b.shape)}")
    return dsl.constant(function(a, b), dsl.i32, name=node.name)


def _table(node: IntegerNode, make: Callable[[Grid, Grid], Values]) -> dsl.Tensor:
    x = node.quantized(0)
    return elementwise.apply_table(node.name, x, make(x.grid, node.out), node.out).tensor


def _leaky_relu(node: IntegerNode) -> dsl.Tensor:
    require(np.isfinite(node.option("alpha")), "its slope is not finite")
    return _table(node, partial(tables.leaky_relu, alpha=node.option("alpha")))


def _gelu(node: IntegerNode) -> dsl.Tensor:
    function = tables.gelu_by_tanh if node.option("approximate") else tables.gelu
    return _table(node, partial(tables.real_function, function))


def _on_fixed_grid(node: IntegerNode, result: Quantized) -> dsl.Tensor:
    """Some kernels ignore the output's grid, and LiteRT only checks that it is near theirs."""
    out = node.out
    if out.zero_point != result.grid.zero_point or abs(out.scale / result.grid.scale - 1) > 0.01:
        raise UnsupportedError(f"its output must have the scale {result.grid.scale}")
    return result.tensor


def _softmax(node: IntegerNode) -> dsl.Tensor:
    result = reductions.softmax(node.name, node.quantized(0), node.option("beta", 1.0))
    return _on_fixed_grid(node, result)


def _log_softmax(node: IntegerNode) -> dsl.Tensor:
    if node.unsigned():
        raise UnsupportedError("it is translated for int8, not uint8")
    return _on_fixed_grid(node, reductions.log_softmax(node.name, node.quantized(0)))


def _l2_normalization(node: IntegerNode) -> dsl.Tensor:
    result = reductions.l2_normalize(node.name, node.quantized(0), unsigned=node.unsigned())
    return _on_fixed_grid(node, result)


def _keep_or_drop(value: dsl.Tensor, dimensions: list[int], *, keep: bool) -> dsl.Tensor:
    """The result of a reduction, without its reduced dimensions unless they are kept."""
    return layers.reshaped(
        value, tuple(e for d, e in enumerate(value.shape) if keep or d not in dimensions)
    )


def _reduction(node: IntegerNode) -> dsl.Tensor:
    x, kind = node[0], node.kind
    over = [axis_of(number, x.ndim) for number in node.integers(1)]
    if kind in ("REDUCE_MAX", "REDUCE_MIN"):
        result = reductions.reduce(node.name, x, over, dsl.max if kind == "REDUCE_MAX" else dsl.min)
    elif kind == "SUM" and node.result.dtype in INTEGERS:
        result = reductions.reduce(node.name, x, over, partial(dsl.sum, wrap=True))
    else:
        function = reductions.mean if kind == "MEAN" else reductions.total
        result = function(node.name, Quantized(x, grid(node.operand(0))), over, node.out).tensor
    return _keep_or_drop(result, over, keep=node.option("keep_dims"))


def _position(node: IntegerNode, *, least: bool) -> dsl.Tensor:
    if node.operand(0).dtype not in BYTES:
        raise UnsupportedError(f"it takes 8-bit values, not {node.operand(0).dtype}")
    x = node[0]
    dimension = node.axis(1, x.ndim)
    result = reductions.position_of_extreme(node.name, x, dimension, least=least)
    return _keep_or_drop(result, [dimension], keep=False)


def _cast(node: IntegerNode) -> dsl.Tensor:
    """Between integer types and bool. Narrowing keeps the low bits."""
    source, target = node.operand(0).dtype, node.result.dtype

    def element(held: dsl.Value) -> dsl.Value:
        value = held + (128 if source == "uint8" else 0)
        if target == "bool":
            return value != 0
        if target in INTEGERS:
            return value
        return ((value + (128 if target == "int8" else 0)) & 255) - 128

    return dsl.elementwise(node.name, dsl.i32 if target in INTEGERS else dsl.i8, element, node[0])


def _comparison(node: IntegerNode, test: Callable[..., dsl.Value]) -> dsl.Tensor:
    if node.operand(0).dtype in BYTES and node.operand(0).scales.size:
        return elementwise.compare(node.name, node.quantized(0), node.quantized(1), test)
    return dsl.elementwise(node.name, dsl.i8, test, node[0], node[1])


def _select(node: IntegerNode) -> dsl.Tensor:
    condition, a, b = (node[position] for position in range(3))
    if node.kind == "SELECT" and condition.ndim == 1:
        condition = layers.reshaped(condition, (condition.size, *[1] * (a.ndim - 1)))
    return dsl.elementwise(node.name, a.dtype, dsl.select, condition, a, b)


def _resize_bilinear(node: IntegerNode) -> dsl.Tensor:
    if node.operand(0).dtype not in BYTES:
        raise UnsupportedError(f"it takes 8-bit values, not {node.operand(0).dtype}")
    x, one = node.ranked(0, 4), 1 << moves.POSITION_BITS
    centred, sides = bool(node.option("half_pixel_centers")), []
    for extent, count in zip(x.shape[1:3], node.integers(1, count=2), strict=True):
        cells, (source, target) = (
            movement.positions(count),
            movement.resized_spans(node, extent, count),
        )
        if node.unsigned():
            exact = (cells + centred / 2) * source / target - centred / 2
            sides.append(round_away(exact * one).astype(np.int64))
        else:
            pitch = (one * source + target // 2) // target
            sides.append(cells * pitch + centred * (pitch // 2 - one // 2))
    if node.unsigned():
        node.graph.notes.append(
            "LiteRT resizes uint8 in floating point, so RESIZE_BILINEAR may be a step from it."
        )
    return moves.resize_bilinear(node.name, x, sides[0], sides[1], unsigned=node.unsigned())


def _gather(node: IntegerNode) -> dsl.Tensor:
    if not node.graph.is_constant(node.operand(1)):
        raise UnsupportedError("its addresses depend on data")
    if node.option("batch_dims"):
        raise UnsupportedError("it has batch dimensions")
    return movement.gather_fixed(node, node[0], np.reshape(node.integers(1), node.shape(1)))


_COMPARISONS = {
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
    "EQUAL": operator.eq,
    "NOT_EQUAL": operator.ne,
}


TRANSLATIONS: dict[str, Translation] = {
    **movement.TRANSLATIONS,
    "GATHER": _gather,
    "RESIZE_BILINEAR": _resize_bilinear,
    "CONV_2D": partial(_convolution, layer=layers.conv2d, channel_dimension=0),
    "DEPTHWISE_CONV_2D": partial(_convolution, layer=layers.depthwise_conv2d, channel_dimension=3),
    "TRANSPOSE_CONV": _transposed_convolution,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    "AVERAGE_POOL_2D": _pool,
    "MAX_POOL_2D": _pool,
    "ADD": partial(_binary, quantized=elementwise.add, plain=operator.add),
    "SUB": partial(_binary, quantized=elementwise.subtract, plain=operator.sub),
    "MUL": partial(_binary, quantized=elementwise.multiply, plain=operator.mul),
    "MAXIMUM": partial(_on_stored_values, function=dsl.maximum),
    "MINIMUM": partial(_on_stored_values, function=dsl.minimum),
    "SQUARED_DIFFERENCE": partial(_pair, function=elementwise.squared_difference),
    "PRELU": partial(_pair, function=elementwise.prelu),
    "DIV": partial(_fold, function=lambda a, b: np.sign(a) * np.sign(b) * (abs(a) // abs(b))),
    "FLOOR_DIV": partial(_fold, function=operator.floordiv),
    "FLOOR_MOD": partial(_fold, function=operator.mod),
    "QUANTIZE": partial(_table, make=tables.requantize),
    "RELU": partial(_table, make=tables.relu),
    "RELU6": partial(_table, make=partial(tables.relu, high=6)),
    "RELU_N1_TO_1": partial(_table, make=partial(tables.relu, low=-1, high=1)),
    "RELU_0_TO_1": partial(_table, make=partial(tables.relu, high=1)),
    "LEAKY_RELU": _leaky_relu,
    "HARD_SWISH": partial(_table, make=tables.hard_swish),
    "ABS": partial(_table, make=tables.absolute),
    "SQRT": partial(_table, make=tables.square_root),
    "RSQRT": partial(_table, make=reductions.reciprocal_root_table),
    "GELU": _gelu,
    **{
        kind: partial(_table, make=partial(tables.real_function, function))
        for kind, function in REAL_FUNCTIONS.items()
    },
    "SOFTMAX": _softmax,
    "LOG_SOFTMAX": _log_softmax,
    "L2_NORMALIZATION": _l2_normalization,
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"), _reduction),
    "ARG_MAX": partial(_position, least=False),
    "ARG_MIN": partial(_position, least=True),
    "CAST": _cast,
    **{kind: partial(_comparison, test=test) for kind, test in _COMPARISONS.items()},
    "LOGICAL_AND": partial(_on_stored_values, function=dsl.minimum),
    "LOGICAL_OR": partial(_on_stored_values, function=dsl.maximum),
    "LOGICAL_NOT": lambda node: dsl.elementwise(node.name, dsl.i8, lambda x: x == 0, node[0]),
    **dict.fromkeys(("SELECT", "SELECT_V2"), _select),
}
