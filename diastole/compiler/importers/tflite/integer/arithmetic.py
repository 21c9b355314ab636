"""Elementwise arithmetic, conditions and reductions, each by way of the operator library."""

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
from diastole.compiler.importers.tflite.integer.node import IntegerNode, Translator
from diastole.compiler.importers.tflite.integer.types import (
    BYTES,
    INTEGERS,
    QUANTIZED,
    STORAGE,
    as_held,
)
from diastole.compiler.importers.tflite.node import CLAMPS
from diastole.compiler.quantized import elementwise, int16, reductions
from diastole.compiler.quantized import movement as moves
from diastole.compiler.quantized.scales import Grid, round_away
from diastole.compiler.quantized.values import Quantized, reshaped
from diastole.dsa.fixed import Values


def _binary(
    node: IntegerNode, quantized: Callable[..., Quantized], plain: Callable[..., dsl.Value]
) -> dsl.Tensor:
    by_shifts = node.kind != "MUL" and node.option("pot_scale_int16", default=True)
    if node.result.dtype in BYTES or (node.result.dtype == "int16" and node.result.scales.size):
        operands = *_pair(node), node.limits()
        if by_shifts and node.result.dtype == "int16":
            return (elementwise.combine_by_shifts(*operands, plain) or quantized(*operands)).tensor
        return quantized(*operands).tensor
    activation = CLAMPS.get(node.option("fused_activation_function"))
    if activation is None or node.result.dtype not in INTEGERS:
        raise UnsupportedError(f"it is not translated for {node.result.dtype} with its activation")
    low, high = (int(end) for end in np.clip(activation, dsl.i32.low, dsl.i32.high))
    return _on_stored_values(node, lambda a, b: dsl.clamp(plain(a, b), low, high))


def _on_stored_values(node: IntegerNode, function: Callable[..., dsl.Value]) -> dsl.Tensor:
    a, b = node[0], node[1]
    return dsl.elementwise(node.name, a.dtype, function, a, b)


def _pair(node: IntegerNode) -> tuple[str, Quantized, Quantized, Grid]:
    if node.result.dtype not in QUANTIZED:
        raise UnsupportedError(f"it takes quantized values, not {node.result.dtype}")
    return node.name, node.quantized(0), node.quantized(1), node.out


def _prelu(node: IntegerNode) -> dsl.Tensor:
    operands, slopes = _pair(node), node.operand(1)
    known = None if slopes.data is None else as_held(slopes.data, slopes.dtype).astype(np.int64)
    return elementwise.prelu(*operands, known).tensor


def _fold(node: IntegerNode, function: Callable[[Values, Values], Values]) -> dsl.Tensor:
    """Division in shape arithmetic."""
    if node.result.dtype not in INTEGERS:
        raise UnsupportedError("the accelerator has no divider")
    a, b = (np.reshape(node.integers(i), node.shape(i)) for i in (0, 1))
    fits = b.all() and (a.shape == b.shape or min(a.size, b.size) == 1)
    require(fits, f"it divides {list(a.shape)} by zero, or by the shape {list(b.shape)}")
    return dsl.constant(function(a, b), dsl.i32, name=node.name)


def _softmax(node: IntegerNode) -> dsl.Tensor:
    x, beta = node.quantized(0), node.option("beta")
    if x.grid.dtype is dsl.i16:
        return node.on_fixed_grid(int16.softmax(node.name, x, beta))
    fine = node.out.dtype is dsl.i16
    out = reductions.FINE_PROBABILITIES if fine else reductions.PROBABILITIES
    return node.on_fixed_grid(reductions.softmax(node.name, x, beta, out))


def _log_softmax(node: IntegerNode) -> dsl.Tensor:
    if node.operand(0).dtype != "int8":
        raise UnsupportedError(f"it is translated for int8, not {node.operand(0).dtype}")
    return node.on_fixed_grid(reductions.log_softmax(node.name, node.quantized(0)))


def _l2_normalization(node: IntegerNode) -> dsl.Tensor:
    if node.operand(0).dtype not in BYTES:
        raise UnsupportedError(f"it takes 8-bit values, not {node.operand(0).dtype}")
    result = reductions.l2_normalize(node.name, node.quantized(0), unsigned=node.unsigned())
    return node.on_fixed_grid(result)


def _keep_or_drop(value: dsl.Tensor, dimensions: list[int], *, keep: bool) -> dsl.Tensor:
    """The result of a reduction, without its reduced dimensions unless they are kept."""
    return reshaped(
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
        result = function(node.name, node.quantized(0), over, node.out).tensor
    return _keep_or_drop(result, over, keep=node.option("keep_dims"))


def _position(node: IntegerNode, *, least: bool) -> dsl.Tensor:
    if node.operand(0).dtype not in QUANTIZED:
        raise UnsupportedError(f"it takes 8-bit or 16-bit values, not {node.operand(0).dtype}")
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
        if target == "int16":
            return value << 16 >> 16
        return ((value + (128 if target == "int8" else 0)) & 255) - 128

    return dsl.elementwise(node.name, STORAGE[target], element, node[0])


def _comparison(node: IntegerNode, test: Callable[..., dsl.Value]) -> dsl.Tensor:
    # LiteRT orders int16 by their stored values, but tests their equality by their real ones.
    by_real_values = QUANTIZED if node.kind in ("EQUAL", "NOT_EQUAL") else BYTES
    if node.operand(0).dtype in by_real_values and node.operand(0).scales.size:
        return elementwise.compare(node.name, node.quantized(0), node.quantized(1), test)
    return dsl.elementwise(node.name, dsl.i8, test, node[0], node[1])


def _select(node: IntegerNode) -> dsl.Tensor:
    condition, a, b = (node[position] for position in range(3))
    if node.kind == "SELECT" and condition.ndim == 1:
        condition = reshaped(condition, (condition.size, *[1] * (a.ndim - 1)))
    return dsl.elementwise(node.name, a.dtype, dsl.select, condition, a, b)


def _resize_bilinear(node: IntegerNode) -> dsl.Tensor:
    if node.operand(0).dtype not in QUANTIZED:
        raise UnsupportedError(f"it takes 8-bit or 16-bit values, not {node.operand(0).dtype}")
    x, one = node.ranked(0, 4), 1 << moves.POSITION_BITS
    centred, sides = node.option("half_pixel_centers"), []
    half = 0.5 if centred else 0
    for extent, count in zip(x.shape[1:3], node.integers(1, count=2), strict=True):
        cells, (source, target) = (
            movement.positions(count),
            movement.resized_spans(node, extent, count),
        )
        if node.unsigned():
            exact = (cells + half) * source / target - half
            sides.append(round_away(exact * one).astype(np.int64))
        else:
            pitch = (one * source + target // 2) // target
            sides.append(cells * pitch + (pitch // 2 - one // 2 if centred else 0))
    if node.unsigned():
        node.graph.notes.append(
            "LiteRT resizes uint8 in floating point, so RESIZE_BILINEAR may be a step from it."
        )
    return moves.resize_bilinear(node.name, x, sides[0], sides[1], unsigned=node.unsigned())


def _update_slice(node: IntegerNode) -> dsl.Tensor:
    x, part, starts = node[0], node[1], node.ranked(2, 1)
    require(part.ndim == x.ndim == starts.size, "its operands do not have the same dimensions")
    shorter = [d for d in range(x.ndim) if part.shape[d] != x.shape[d]]
    if len(shorter) > 1:
        raise UnsupportedError("its part is shorter than its target in more than one dimension")
    if not shorter:
        return part
    start = moves.crop(f"{node.name}_start", starts, shorter, [1])
    return dsl.update(x, part, start, shorter[0], name=node.name)


_COMPARISONS = {
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
    "EQUAL": operator.eq,
    "NOT_EQUAL": operator.ne,
}


TRANSLATIONS: dict[str, Translator] = {
    "RESIZE_BILINEAR": _resize_bilinear,
    "DYNAMIC_UPDATE_SLICE": _update_slice,
    "ADD": partial(_binary, quantized=elementwise.add, plain=operator.add),
    "SUB": partial(_binary, quantized=elementwise.subtract, plain=operator.sub),
    "MUL": partial(_binary, quantized=elementwise.multiply, plain=operator.mul),
    "MAXIMUM": partial(_on_stored_values, function=dsl.maximum),
    "MINIMUM": partial(_on_stored_values, function=dsl.minimum),
    "SQUARED_DIFFERENCE": lambda node: elementwise.squared_difference(*_pair(node)).tensor,
    "PRELU": _prelu,
    "DIV": partial(_fold, function=lambda a, b: np.sign(a) * np.sign(b) * (abs(a) // abs(b))),
    "FLOOR_DIV": partial(_fold, function=operator.floordiv),
    "FLOOR_MOD": partial(_fold, function=operator.mod),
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
