"""Pooling, reductions, data movement and elementwise products in the DSL. Sums stay unrounded."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from diastole import dsl
from diastole.compiler.importers.floating import ops
from diastole.compiler.importers.floating.linear import Linear, Stored, of_sums
from diastole.compiler.importers.floating.ops import Shape

_RESAMPLE_BITS = 13


def window_places(
    window: ops.Window, positions: Sequence[dsl.Index], taps: Sequence[dsl.Axis]
) -> list[dsl.Index]:
    return [
        position * stride + tap * dilation - before
        for position, tap, stride, dilation, (before, _) in zip(
            positions, taps, window.strides, window.dilations, window.pads, strict=True
        )
    ]


def pool(name: str, op: ops.Pool, shape: Shape, x: Stored) -> Linear:
    taps = [dsl.axis(size) for size in op.window.size]
    fill = x.grid.zero_point if op.kind == "sum" else x.tensor.dtype.low

    def seen(at: Sequence[dsl.Axis]) -> dsl.Value:
        return x.tensor.padded(fill)[(at[0], *window_places(op.window, at[1:-1], taps), at[-1])]

    return _combined(name, op.kind, shape, x, taps, seen)


def reduction(name: str, op: ops.Reduce, shape: Shape, x: Stored) -> Linear:
    over = {axis: dsl.axis(x.tensor.shape[axis]) for axis in op.axes}

    def seen(at: Sequence[dsl.Axis]) -> dsl.Value:
        return x.tensor[tuple(over.get(axis, index) for axis, index in enumerate(at))]

    if op.kind != "argmax":
        return _combined(name, op.kind, shape, x, list(over.values()), seen)
    (along,) = over.values()
    peak = dsl.compute(f"{name}/max", shape, x.tensor.dtype, lambda *at: dsl.max(seen(at), along))
    first = dsl.compute(
        name,
        shape,
        dsl.i32,
        lambda *at: dsl.min(dsl.select(seen(at) == peak[at], along, along.extent), along),
    )
    return of_sums(first, 1.0, along.extent)


def _combined(
    name: str,
    kind: str,
    shape: Shape,
    x: Stored,
    over: list[dsl.Axis],
    seen: Callable[[Sequence[dsl.Axis]], dsl.Value],
) -> Linear:
    if kind == "max":
        peaks = dsl.compute(name, shape, x.tensor.dtype, lambda *at: dsl.max(seen(at), over))
        return Stored(peaks, x.grid).linear()
    count = math.prod(axis.extent for axis in over)
    reach = count * -x.tensor.dtype.low
    drop = max(reach.bit_length() - 30, 0)
    sums = dsl.compute(
        f"{name}/sums",
        shape,
        dsl.i32,
        lambda *at: dsl.sum(dsl.rounding_shift(seen(at), drop), over, wrap=True),
    )
    offset = np.asarray(-x.grid.zero_point * x.grid.scale * count)
    return replace(of_sums(sums, x.grid.scale * 2**drop, reach >> drop), offset=offset)


def resample(name: str, op: ops.Resample, shape: Shape, x: Stored) -> Linear:
    """A banded matrix along one axis, in phases that repeat, so that indices stay affine."""
    axis = op.axes[0]
    phases, stride = op.period
    periods, distances = shape[axis] // phases, op.distances()
    first, width = int(distances.min()), int(np.ptp(distances)) + 1
    picks = op.picks
    unit = 1 if picks else 2**_RESAMPLE_BITS
    band = np.zeros((shape[axis], width))
    np.add.at(band, (np.arange(shape[axis])[:, None], distances - first), op.weights * unit)
    table = dsl.constant(np.rint(band).astype(np.int16).reshape(periods, phases, width), name=name)
    tap, zero = dsl.axis(width), x.grid.zero_point

    def element(*at: dsl.Axis) -> dsl.Value:
        period, phase = at[axis : axis + 2]
        seen = x.tensor.padded(zero)[(*at[:axis], period * stride + tap + first, *at[axis + 2 :])]
        return dsl.sum((seen if picks else seen - zero) * table[period, phase, tap], tap, wrap=True)

    split = (*shape[:axis], periods, phases, *shape[axis + 1 :])
    sums = dsl.compute(name, split, x.tensor.dtype if picks else dsl.i32, element)
    sums = dsl.reshape(sums, shape)
    if picks:
        return Stored(sums, x.grid).linear()
    reach = math.ceil(np.abs(band).sum(1).max() + width) * x.reach
    return of_sums(sums, x.grid.scale / unit, reach)


def moved(name: str, op: ops.Op, shape: Shape, x: dsl.Tensor, fill: int = 0) -> dsl.Tensor:
    """A `Move`, or a `Pad` with `fill`."""
    if isinstance(op, ops.Reshape):
        return dsl.reshape(x, shape)
    if isinstance(op, ops.Transpose):
        return dsl.transpose(x, op.order, name=name)

    def element(*at: dsl.Axis) -> dsl.Value:
        places: list[dsl.Index] = list(at)
        if isinstance(op, ops.Slice):
            places[op.axes[0]] = at[op.axes[0]] * op.taken.step + op.taken.start
        elif isinstance(op, ops.Pad):
            places = [i - before for i, (before, _) in zip(at, op.widths(len(at)), strict=True)]
        else:
            return dsl.broadcast_read(x, at)
        return x.padded(fill)[tuple(places)]

    return dsl.compute(name, shape, x.dtype, element)


def product(name: str, a: Stored, b: Stored) -> Linear:
    a_zero, b_zero = a.grid.zero_point, b.grid.zero_point
    reach = a.reach * b.reach
    drop = max((reach - 1).bit_length() - 31, 0)

    def element(x: dsl.Value, y: dsl.Value) -> dsl.Value:
        return dsl.scale(x - a_zero, y - b_zero, drop) if drop else (x - a_zero) * (y - b_zero)

    products = dsl.elementwise(f"{name}/product", dsl.i32, element, a.tensor, b.tensor)
    return of_sums(products, a.grid.scale * b.grid.scale * 2**drop, reach >> drop)


def quotient(name: str, a: Stored, b: Stored) -> Linear:
    """Division by zero gives zero."""
    a_zero, b_zero, lift = a.grid.zero_point, b.grid.zero_point, 14

    def inverse(y: dsl.Value) -> dsl.Value:
        return dsl.reciprocal(abs(y - b_zero))[0] * dsl.clamp(y - b_zero, -1, 1)

    multiplier = dsl.elementwise(f"{name}/inverse", dsl.i32, inverse, b.tensor)
    shift = dsl.elementwise(
        f"{name}/shift", dsl.i8, lambda y: dsl.reciprocal(abs(y - b_zero))[1], b.tensor
    )
    quotients = dsl.elementwise(
        f"{name}/quotient",
        dsl.i32,
        lambda x, m, s: dsl.scale((x - a_zero) << lift, m, s),
        a.tensor,
        multiplier,
        shift,
    )
    return of_sums(quotients, a.grid.scale / b.grid.scale / 2**lift, a.reach << lift, loose=True)


def gather(name: str, x: Stored, indices: Sequence[dsl.Tensor]) -> Stored:
    """`x[i, j, ...]`. An index may count from the end, and one out of range takes the nearest."""
    sides, rest = x.tensor.shape[: len(indices)], x.tensor.shape[len(indices) :]

    def row(*coordinates: dsl.Value) -> dsl.Operand:
        total: dsl.Operand = 0
        for at, side in zip(coordinates, sides, strict=True):
            total = total * side + dsl.clamp(dsl.select(at < 0, at + side, at), 0, side - 1)
        return total

    rows = dsl.elementwise(f"{name}/rows", dsl.i32, row, *indices)
    return Stored(dsl.gather(dsl.reshape(x.tensor, (math.prod(sides), *rest)), rows), x.grid)


def rounded(name: str, fine: dsl.Tensor, fraction_bits: int, rounding: str) -> dsl.Tensor:
    """A fixed-point int32 rounded to whole numbers in one of the ways of `ops.ROUNDINGS`."""
    half, almost_one = 1 << (fraction_bits - 1), (1 << fraction_bits) - 1
    addends: dict[str, Callable[[dsl.Value], dsl.Operand]] = {
        "half_even": lambda q: ((q >> fraction_bits) & 1) + (half - 1),
        "half_up": lambda q: dsl.select(q < 0, half - 1, half),
        "half_down": lambda q: dsl.select(q < 0, half, half - 1),
        "up": lambda q: dsl.select(q < 0, 0, almost_one),
        "down": lambda q: dsl.select(q < 0, almost_one, 0),
        "ceil": lambda q: almost_one,
        "floor": lambda q: 0,
    }
    return dsl.elementwise(
        name, dsl.i32, lambda q: (q + addends[rounding](q)) >> fraction_bits, fine
    )
