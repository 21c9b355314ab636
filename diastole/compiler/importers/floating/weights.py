"""The constant operands of convolutions and matrix products, as integers for the array."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from diastole import dsl
from diastole.compiler.dsl.evaluate import evaluate
from diastole.compiler.importers.floating import ops
from diastole.compiler.importers.floating.graph import Value
from diastole.compiler.importers.floating.linear import Stored
from diastole.compiler.importers.floating.ops import Array, Shape, compact, require
from diastole.compiler.importers.floating.weight_rounding import round_weights

_GROUPS = (32, 24, 40, 48, 16)
"""How many 4-bit weights of a matrix share a scale: the first of these that divides its rows."""
_SHORTEST_GROUP = 8
_MOST_MOMENTS = 5000
"""A layer with more inputs to each output is rounded without error feedback, for its memory."""


@dataclass(frozen=True)
class Factor:
    """An operand of a product. Its scale and zero point broadcast against it.

    Along the axes that are summed over they have one element; or, for the right operand of a matrix
    product, one for each `group` of rows.
    """

    tensor: dsl.Tensor
    scale: Array
    zero: Array
    reach: int
    """How many steps an element can lie from its zero point."""
    group: int | None = None

    @staticmethod
    def of_stored(x: Stored) -> "Factor":
        return Factor(x.tensor, np.asarray(x.grid.scale), np.asarray(x.grid.zero_point), x.reach)


@dataclass(frozen=True)
class Rounded:
    """Float weights as the array gets them, for the account of what each layer loses."""

    position: int
    type_name: str
    factor: Factor

    def real(self) -> Array:
        scale, rows = self.factor.scale, self.factor.group
        steps = scale.repeat(rows, -2) if rows else scale
        return np.asarray(_integers(self.factor) * steps, np.float32)


class Weights:
    """Takes a model's own integers where the array can, and else rounds to `type_name`.

    `moments` holds `x.T @ x` of each product's `input_rows` over the calibration samples. It is
    None without samples, and then the weights' values must not change what is timed.
    """

    def __init__(self, type_name: str, moments: Mapping[Value, Array] | None) -> None:
        self._type_name, self._moments = type_name, moments
        self.rounded: dict[Value, Rounded] = {}
        """For each product whose weights are not the model's own integers."""

    def factor(self, product: Value, position: int, w: ops.Constant) -> Factor:
        name, summed = f"{product.layer}/weights", summed_axes(product, position)
        groupable = isinstance(product.op, ops.MatMul) and position == 1
        if exact := _exact(name, w, summed, groupable=groupable):
            return exact
        require(np.isfinite(compact(w.real)).all(), "its weights are not finite")
        # A depthwise layer has too few weights to save traffic, or to average their errors out.
        depthwise = isinstance(product.op, ops.Conv) and product.op.groups > 1 == w.data.shape[-1]
        type_name = "int8" if depthwise else self._type_name
        prunable = self._moments is not None
        moments = (self._moments or {}).get(product)
        if type_name == "int8" and moments is None:
            factor = _nearest_int8(name, w, summed, prunable=prunable)
        else:
            bits = 4 if type_name == "int4" else 8
            factor = _fitted(name, w, summed, bits, moments, by_column=groupable, prunable=prunable)
        self.rounded[product] = Rounded(position, type_name, factor)
        return factor


def summed_axes(product: Value, position: int) -> Shape:
    if isinstance(product.op, ops.Conv):
        return tuple(range(1, product.rank))
    return (product.rank - 1 - position,)


def largest_sum(w: Factor, summed: Shape) -> int:
    """The most that the magnitudes of one output's constant weights add up to."""
    return int(np.abs(_integers(w) - w.zero.astype(np.int16)).sum(summed).max())


def input_rows(product: Value, operands: Sequence[Array]) -> Array | None:
    """`[positions, inputs]`: what each output's weights multiply, if it is the same for all."""
    op, (left, right) = product.op, product.inputs
    if isinstance(op, ops.Conv):
        if op.groups > 1 or not right.is_constant or right.size > _MOST_MOMENTS * right.shape[0]:
            return None
        rows = np.concatenate([seen for _, seen in op.window.taps(operands[0], 0)], -1)
    elif right.is_constant and math.prod(right.shape[:-2]) == 1:
        rows = operands[0]
    elif left.is_constant and math.prod(left.shape[:-2]) == 1:
        rows = operands[1].swapaxes(-1, -2)
    else:
        return None
    return rows.reshape(-1, rows.shape[-1]) if rows.shape[-1] <= _MOST_MOMENTS else None


def _integers(w: Factor) -> Array:
    (integers,) = evaluate([w.tensor.node], {})
    return integers


def _exact(name: str, w: ops.Constant, summed: Shape, *, groupable: bool) -> Factor | None:
    """The model's own integers, if its scales suit the array."""
    if w.scale is None or w.zero is None or w.data.dtype.name not in ("int8", "uint8"):
        return None
    if w.zero.dtype.kind == "f" and (w.zero % 1).any():
        return None
    changes = [np.zeros(0, np.int64)]
    for axis in summed:
        for array in (w.scale, w.zero):
            rows = np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)
            changes.append(np.flatnonzero((rows[1:] != rows[:-1]).any(1)) + 1)
    group = int(np.gcd.reduce(np.concatenate(changes))) or None
    if group and not (groupable and group >= _SHORTEST_GROUP):
        return None
    each = slice(None, None, group) if group else slice(1)
    firsts = tuple(each if axis in summed else slice(None) for axis in range(w.data.ndim))
    low, high = int(compact(w.data).min()), int(compact(w.data).max())
    # Unsigned integers move to the signed range of their width, which the compiler then sees.
    rebase = 0 if w.data.dtype == np.int8 else 8 if high < 16 else 128
    bounds = (-8, 7) if low - rebase >= -8 and high - rebase < 8 else (-128, 127)
    zero = w.zero[firsts].astype(np.int64) - rebase
    tensor = dsl.lazy_constant(
        name,
        w.data.shape,
        dsl.i8,
        lambda: w.data.astype(np.int16) - rebase,
        bounds=bounds,
        prunable=True,
    )
    reach = int(np.abs(zero).max()) - bounds[0]
    return Factor(tensor, w.scale[firsts].astype(np.float64), zero, reach, group)


def _nearest_int8(name: str, w: ops.Constant, summed: Shape, *, prunable: bool) -> Factor:
    """Symmetric, with a scale for each output."""
    shape, stored = w.data.shape, compact(w.real)
    ends = (stored.max(summed, keepdims=True), stored.min(summed, keepdims=True))
    peak = np.maximum(*(np.abs(end.astype(np.float64)) for end in ends))
    step = np.where(peak > 1e-30, peak, max(peak.max(), 1e-30)) / 127

    def rounded() -> Array:
        return np.broadcast_to(np.rint(stored / step.astype(np.float32)).astype(np.int8), shape)

    tensor = dsl.lazy_constant(name, shape, dsl.i8, rounded, prunable=prunable)
    return Factor(tensor, step, np.zeros(()), 128)


def _fitted(
    name: str,
    w: ops.Constant,
    summed: Shape,
    bits: int,
    moments: Array | None,
    *,
    by_column: bool,
    prunable: bool,
) -> Factor:
    """With a scale for each output; or in 4 bits, for each group in a matrix's column."""
    shape = w.data.shape
    depth = math.prod(shape[axis] for axis in summed)
    sizes = _GROUPS if by_column and bits == 4 else ()
    group = next((size for size in sizes if depth > size and depth % size == 0), None)
    by_output = w.real.swapaxes(-1, -2) if by_column else w.real
    integers, scales = round_weights(by_output.reshape(-1, depth), bits, group, moments)
    integers = integers.reshape(by_output.shape)
    kept = by_output.shape[: len(shape) - len(summed)]
    scales = scales.astype(np.float64).reshape(*kept, -1, *[1] * (len(summed) - 1))
    if by_column:
        integers, scales = integers.swapaxes(-1, -2), scales.swapaxes(-1, -2)
    reach = 1 << (bits - 1)
    tensor = dsl.lazy_constant(
        name, shape, dsl.i8, integers.view, bounds=(-reach, reach - 1), prunable=prunable
    )
    return Factor(tensor, scales, np.zeros(()), reach, group)
