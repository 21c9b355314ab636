"""Convolutions and matrix products in the DSL. Their int32 sums stay unrounded, and never wrap."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from diastole import dsl
from diastole.compiler.importers.floating import ops
from diastole.compiler.importers.floating.graph import Value
from diastole.compiler.importers.floating.integers import IntegerForms
from diastole.compiler.importers.floating.kernels import moved, window_places
from diastole.compiler.importers.floating.linear import Linear, of_sums, reader
from diastole.compiler.importers.floating.ops import Shape
from diastole.compiler.importers.floating.weights import Factor, Weights, largest_sum, summed_axes

_LARGEST_SUM = (1 << 31) - (1 << 21)
"""What int32 holds, less room for a bias."""


def lower(forms: IntegerForms, weights: Weights, value: Value) -> Linear:
    """An `ops.Conv` or an `ops.MatMul`.

    An int16 operand gives up as many bits as it takes for any sum to fit.
    """
    name, shape, (left, right) = value.layer, value.shape, value.inputs
    depth = math.prod(right.shape[axis] for axis in summed_axes(value, 1))
    fixed = 0 if left.is_constant and isinstance(value.op, ops.MatMul) else 1
    if isinstance(w := value.inputs[fixed].op, ops.Constant):
        constant, varying = weights.factor(value, fixed, w), value.inputs[1 - fixed]
        if value in weights.rounded:
            forms.grids.note_guess(name)
        total = (constant.group or depth) * constant.reach
        if forms.for_array(varying).reach * total > _LARGEST_SUM and not constant.group:
            total = largest_sum(constant, summed_axes(value, fixed))
        other = Factor.of_stored(forms.for_array(varying, _LARGEST_SUM // max(total, 1)))
        a, b = (other, constant) if fixed == 1 else (constant, other)
    elif isinstance(value.op, ops.Conv):
        room = _LARGEST_SUM // depth
        a = Factor.of_stored(forms.for_array(left, math.isqrt(room)))
        b = Factor.of_stored(forms.for_array(right, room // a.reach))
    else:
        return _matmul_of_activations(forms, value, depth)
    if isinstance(value.op, ops.Conv):
        return _convolution(name, value.op, shape, a, b)
    return _matmul_by_groups(name, shape, a, b, b.group) if b.group else _matmul(name, shape, a, b)


def _matmul_of_activations(forms: IntegerForms, value: Value, depth: int) -> Linear:
    """Two int16 operands would overflow, so the sums of the left one's two bytes stay apart."""
    name, shape, (left, right) = value.layer, value.shape, value.inputs
    a = forms.for_array(left)
    total = a.reach * depth
    if a.grid.dtype is dsl.i16 and _are_shares(left):
        total = min(total, round(1 / a.grid.scale) + depth)  # They add up to one, but for rounding.
    if a.grid.dtype is dsl.i8 or total * forms.for_array(right).reach <= _LARGEST_SUM:
        b = forms.for_array(right, _LARGEST_SUM // total)
        return _matmul(name, shape, Factor.of_stored(a), Factor.of_stored(b))
    planes = [
        dsl.elementwise(f"{name}/high", dsl.i8, lambda q: q >> 8, a.tensor),
        dsl.elementwise(f"{name}/low", dsl.i8, lambda q: (q & 255) - 128, a.tensor),
    ]
    rows, axis, zero = shape[-2], len(shape) - 2, a.grid.zero_point
    zeros = np.repeat([zero >> 8, (zero & 255) - 128], rows)[:, None]
    both = Factor(dsl.concatenate(planes, axis, name=name), np.asarray(a.grid.scale), zeros, 255)
    b = forms.for_array(right, _LARGEST_SUM // (255 * depth))
    (sums,) = _matmul(name, ops.replaced(shape, axis, 2 * rows), both, Factor.of_stored(b)).terms
    high, low = (
        moved(name, ops.Slice((axis,), range(start, start + rows)), shape, sums.tensor)
        for start in (0, rows)
    )
    terms = replace(sums, tensor=high, scale=256 * sums.scale), replace(sums, tensor=low)
    return Linear(shape, terms, layer=name)


def _are_shares(value: Value) -> bool:
    """Whether each row is one of a softmax."""
    width = value.shape[-1]
    while isinstance(value.op, ops.Reshape):
        value = value.inputs[0]
    is_softmax = isinstance(value.op, ops.Softmax) and value.op.axes == (value.rank - 1,)
    return is_softmax and value.shape[-1] == width


def _convolution(name: str, op: ops.Conv, shape: Shape, x: Factor, w: Factor) -> Linear:
    filters, depth = shape[-1], w.tensor.shape[-1]
    taps, channel = [dsl.axis(size) for size in op.window.size], dsl.axis(depth, "c")
    each = filters // op.groups
    # Groups are a dimension of their own, so that no index needs a division.
    split = (filters,) if 1 in (op.groups, each) else (op.groups, each)
    zeros = reader(np.broadcast_to(w.zero.ravel(), filters).reshape(split), f"{name}/zero")
    zero = int(x.zero)
    image = x.tensor.padded(zero)

    def element(batch: dsl.Axis, *rest: dsl.Axis) -> dsl.Value:
        positions, which = rest[: len(taps)], rest[len(taps) :]
        first = which[0] * depth if op.groups > 1 else 0
        out = which[0] * each + which[1] if len(which) == 2 else which[0]
        inner = channel if depth > 1 else 0
        seen = image[(batch, *window_places(op.window, positions, taps), first + inner)]
        product = (seen - zero) * (w.tensor[(out, *taps, inner)] - zeros(which))
        return dsl.sum(product, over=[*taps, channel] if depth > 1 else taps, wrap=True)

    sums = dsl.reshape(dsl.compute(f"{name}/sums", (*shape[:-1], *split), dsl.i32, element), shape)
    reach = x.reach * w.reach * depth * math.prod(op.window.size)
    return of_sums(sums, x.scale * w.scale.ravel(), reach, loose=True)


def _matmul(name: str, shape: Shape, a: Factor, b: Factor) -> Linear:
    depth = dsl.axis(a.tensor.shape[-1], "k")
    a_zero, b_zero = reader(a.zero, f"{name}/left_zero"), reader(b.zero, f"{name}/right_zero")

    def element(*at: dsl.Axis) -> dsl.Value:
        left = dsl.broadcast_read(a.tensor, (*at[:-1], depth)) - a_zero(at)
        right = dsl.broadcast_read(b.tensor, (*at[:-2], depth, at[-1])) - b_zero(at)
        return dsl.sum(left * right, over=depth, wrap=True)

    sums = dsl.compute(f"{name}/sums", shape, dsl.i32, element)
    return of_sums(sums, a.scale * b.scale, a.reach * b.reach * depth.extent, loose=True)


def _matmul_by_groups(name: str, shape: Shape, x: Factor, w: Factor, group: int) -> Linear:
    """Each group of rows has a sum of its own, and these add up with 16-bit multipliers."""
    rows, zero = x.tensor.shape[-1], int(x.zero)
    count = -(-rows // group)
    member, which = dsl.axis(group, "k"), dsl.axis(count, "g")
    w_zero = reader(w.zero, f"{name}/right_zero")

    def own(tensor: dsl.Tensor, batch: Sequence[dsl.Axis]) -> list[dsl.Operand]:
        return [at if side > 1 else 0 for at, side in zip(batch, tensor.shape, strict=False)]

    def partial_sum(*at: dsl.Axis) -> dsl.Value:
        *batch, row, part, column = at
        k = part * group + member  # The last group may be short, and then reads padding.
        left = x.tensor.padded(zero)[(*own(x.tensor, batch), row, k)] - zero
        right = w.tensor.padded(0)[(*own(w.tensor, batch), k, column)]
        return dsl.sum(left * (right - w_zero((*batch, part, column))), over=member, wrap=True)

    parts = dsl.compute(f"{name}/groups", (*shape[:-1], count, shape[-1]), dsl.i32, partial_sum)
    unit = np.maximum(np.abs(w.scale).max(-2, keepdims=True), 1e-30) / dsl.i16.high
    multipliers = reader(np.rint(w.scale / unit), f"{name}/group_scales")
    reach = x.reach * w.reach * group * count << 15
    shift = max(reach.bit_length() - 30, 0)

    def total(*at: dsl.Axis) -> dsl.Value:
        *batch, row, column = at
        multiplier = multipliers((*batch, which, column))
        scaled = dsl.scale(parts[(*batch, row, which, column)], multiplier, shift)
        return dsl.sum(scaled, over=which, wrap=True)

    sums = dsl.compute(f"{name}/sums", shape, dsl.i32, total)
    return of_sums(sums, x.scale * unit * 2.0**shift, (reach >> shift) + count, loose=True)
