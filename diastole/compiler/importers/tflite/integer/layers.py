"""The operators with weights or windows: each reads its node and calls the operator library."""

from collections.abc import Callable
from functools import partial

import numpy as np
import tflite

from diastole import dsl
from diastole.compiler.importers.floating.ops import UnsupportedError, replaced
from diastole.compiler.importers.tflite.integer import recurrent
from diastole.compiler.importers.tflite.integer.node import IntegerNode, Translator
from diastole.compiler.importers.tflite.integer.types import INTEGERS, scales_of
from diastole.compiler.importers.tflite.recurrent import LSTMS
from diastole.compiler.quantized import layers, reductions
from diastole.compiler.quantized.accumulation import Scaling
from diastole.compiler.quantized.layers import Window
from diastole.compiler.quantized.values import Pair, Quantized, Weights, reshaped


def _window(node: IntegerNode, size: Pair) -> Window:
    strides = node.option("stride_h"), node.option("stride_w")
    dilations = node.option("dilation_h_factor", 1), node.option("dilation_w_factor", 1)
    return Window(size, strides, dilations, "valid" if node.option("padding") else "same")


def _weights(node: IntegerNode, x: Quantized, channel_dimension: int, bias: int) -> Weights:
    """Those of operand 1. `bias` is the position of the bias."""
    tensor, values = node.operand(1), node[1]
    scales, zero_points = scales_of(tensor)
    sides = values.shape[channel_dimension : channel_dimension + 1]
    by_channel = replaced((1,) * values.ndim, channel_dimension, sides[0]) if sides else ()
    if scales.size > 1 and scales.shape != by_channel:
        raise UnsupportedError(f"{tensor.name!r} has scales that are not by output channel")
    if values.dtype is not dsl.i8 and (values.dtype, x.grid.dtype) != (dsl.i16, dsl.i16):
        raise UnsupportedError(f"its weights are {tensor.dtype}")
    has_bias = node.has(bias) and 0 not in node.shape(bias)
    if has_bias and node.operand(bias).dtype not in INTEGERS:
        raise UnsupportedError(f"its bias is {node.operand(bias).dtype}, not int32 or int64")
    if x.grid.dtype is dsl.i8:
        return Weights(values, scales, zero_points, node[bias] if has_bias else None)
    if zero_points.any() or x.grid.zero_point:
        raise UnsupportedError("with int16 activations, it is translated without zero points")
    known = node.graph.is_constant(tensor) and values.dtype is dsl.i8
    offsets = node.constant(bias).astype(np.int64) if has_bias else None
    return Weights(values, scales, 0, offsets, node.constant(1) if known else None)


def _scaling(node: IntegerNode, x: Quantized, bias: int) -> Scaling:
    """Convolutions of int16 sum in the type of their bias."""
    declared_32_bits = node.option("quantized_bias_type") == tflite.TensorType.INT32
    in_32_bits = node.operand(bias).dtype == "int32" if node.has(bias) else declared_32_bits
    narrow = x.grid.dtype is dsl.i8 or in_32_bits
    return Scaling.TWO_ROUNDINGS if narrow else Scaling.SHORT_MULTIPLIER


def _convolution(
    node: IntegerNode, layer: Callable[..., Quantized], channel_dimension: int
) -> dsl.Tensor:
    x, (_, height, width, _) = node.quantized(0), node.ranked(1, 4).shape
    weights, window = _weights(node, x, channel_dimension, bias=2), _window(node, (height, width))
    return layer(
        node.name, x, weights, window, node.out, node.limits(), _scaling(node, x, 2)
    ).tensor


def _transposed_convolution(node: IntegerNode) -> dsl.Tensor:
    x, (_, height, width, _) = node.quantized(2), node.ranked(1, 4).shape
    shape = node.integers(0, count=4)
    window = _window(node, (height, width))
    # The padding is that of the convolution which this one is the gradient of.
    before = (0, 0)
    if window.padding == "same":
        rows, columns = window.over(tuple(shape))
        before = (rows.before, columns.before)
    weights, size = _weights(node, x, 0, bias=3), (shape[1], shape[2])
    limits, scaling = node.limits(), _scaling(node, x, 3)
    return layers.transposed_conv2d(
        node.name, x, weights, window.strides, before, size, node.out, limits, scaling
    ).tensor


def _fully_connected(node: IntegerNode) -> dsl.Tensor:
    node.option("quantized_bias_type")  # The result does not depend on it.
    x = node.quantized(0)
    weights = _weights(node, x, 0, bias=2)
    result = layers.fully_connected(node.name, x, weights, node.out, node.limits()).tensor
    if node.option("keep_num_dims"):
        return reshaped(result, (*x.shape[:-1], result.shape[1]))
    return result


def _batch_matmul(node: IntegerNode) -> dsl.Tensor:
    transposed = bool(node.option("adj_x")), bool(node.option("adj_y"))
    x, other = node.quantized(0), node.quantized(1)
    if x.grid.dtype is dsl.i16 and (x.grid.zero_point or other.grid.zero_point):
        raise UnsupportedError("with int16 activations, it is translated without zero points")
    weights = Weights(other.tensor, other.grid.scale, other.grid.zero_point)
    scaling = Scaling.SHORT_MULTIPLIER if x.grid.dtype is dsl.i16 else Scaling.TWO_ROUNDINGS
    return layers.batch_matmul(node.name, x, weights, node.out, transposed, scaling=scaling).tensor


def _pool(node: IntegerNode) -> dsl.Tensor:
    x, size = node.quantized(0), (node.option("filter_height"), node.option("filter_width"))
    window, limits = _window(node, size), node.limits()
    if node.kind == "MAX_POOL_2D":
        return reductions.max_pool(node.name, x, window, limits).tensor
    return reductions.average_pool(node.name, x, window, limits, unsigned=node.unsigned()).tensor


TRANSLATIONS: dict[str, Translator] = {
    "CONV_2D": partial(_convolution, layer=layers.conv2d, channel_dimension=0),
    "DEPTHWISE_CONV_2D": partial(_convolution, layer=layers.depthwise_conv2d, channel_dimension=3),
    "TRANSPOSE_CONV": _transposed_convolution,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), _pool),
    **dict.fromkeys(LSTMS, recurrent.lstm),
    "SVDF": recurrent.svdf,
}
