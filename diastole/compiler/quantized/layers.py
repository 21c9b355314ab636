"""Quantized layers with weights, bit-exact with LiteRT's reference kernels.

Activations are int8 or int16, and channels-last. Each function takes the name of its result first.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from diastole import dsl
from diastole.compiler.dsl.diagnostics import refusal
from diastole.compiler.quantized.accumulation import Accumulation, Scaling
from diastole.compiler.quantized.movement import crop
from diastole.compiler.quantized.scales import (
    Grid,
)
from diastole.compiler.quantized.values import (
    NO_LIMITS,
    Pair,
    Quantized,
    Reader,
    Weights,
    parameter,
    reshaped,
)


@dataclass(frozen=True)
class Window:
    """How a filter moves over height and width."""

    size: Pair
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    padding: tuple[Pair, Pair] | str = "valid"
    """`valid`, `same` (any odd cell goes at the end), or ((top, bottom), (left, right))."""

    def __post_init__(self) -> None:
        if min(*self.size, *self.strides, *self.dilations) < 1:
            raise refusal(
                f"A window's size {self.size}, strides {self.strides} and dilations "
                f"{self.dilations} must be positive."
            )
        if isinstance(self.padding, str) and self.padding not in ("valid", "same"):
            raise refusal(f"Padding is 'valid', 'same' or two pairs, not {self.padding!r}.")

    def over(self, shape: tuple[int, ...]) -> tuple[Sweep, Sweep]:
        """The movement down the rows and along the columns of an NHWC shape."""
        if len(shape) != 4:
            raise refusal(f"A window moves over a tensor of 4 dimensions, not {list(shape)}.")
        return self._sweep(0, shape[1]), self._sweep(1, shape[2])

    def _sweep(self, side: int, extent: int) -> Sweep:
        size, stride, dilation = self.size[side], self.strides[side], self.dilations[side]
        reach = (size - 1) * dilation + 1
        if not isinstance(self.padding, str):
            before, total = self.padding[side][0], sum(self.padding[side])
        else:
            needed = max((extent - 1) // stride * stride + reach - extent, 0)
            total = needed if self.padding == "same" else 0
            before = total // 2
        if reach > extent + total:
            raise refusal(f"A window {reach} wide does not fit an input {extent + total} wide.")
        count = (extent + total - reach) // stride + 1
        return Sweep(count, dsl.axis(size, "rs"[side]), stride, dilation, before)


@dataclass(frozen=True, eq=False)
class Sweep:
    """A window's `count` places along one side, and the axis of its taps."""

    count: int
    tap: dsl.Axis
    stride: int
    dilation: int
    before: int

    def at(self, place: dsl.Index) -> dsl.Index:
        return place * self.stride + self.tap * self.dilation - self.before


def conv2d(
    name: str,
    x: Quantized,
    weights: Weights,
    window: Window,
    out: Grid,
    limits: Pair = NO_LIMITS,
    scaling: Scaling = Scaling.TWO_ROUNDINGS,
) -> Quantized:
    """Weights are (filters, height, width, channels); fewer channels than `x` has make groups."""
    rows, columns = window.over(x.shape)
    filters, *size, depth = weights.tensor.shape
    groups = x.shape[3] // depth
    if tuple(size) != window.size or x.shape[3] % depth or filters % groups:
        raise _mismatch(x, weights)
    channels = (filters,) if groups == 1 else (groups, filters // groups)
    w = reshaped(weights.tensor, (*channels, *size, depth))
    zero = parameter(f"{name}_zero_points", weights.zero_points, channels)
    sums = Accumulation(name, x.grid, weights, channels, out, limits, scaling)
    r, s = rows.tap, columns.tap

    def element(n: dsl.Axis, p: dsl.Axis, q: dsl.Axis, *k: dsl.Axis) -> dsl.Operand:
        def factors(c: dsl.Index) -> tuple[dsl.Value, dsl.Value]:
            pixel = x.centred(n, rows.at(p), columns.at(q), c if groups == 1 else k[0] * depth + c)
            return pixel, w[(*k, r, s, c)] - zero(*k)

        return sums.result(factors, (r, s), depth, k)

    return _feature_map(name, (x.shape[0], rows.count, columns.count), channels, element, out)


def depthwise_conv2d(
    name: str,
    x: Quantized,
    weights: Weights,
    window: Window,
    out: Grid,
    limits: Pair = NO_LIMITS,
    scaling: Scaling = Scaling.TWO_ROUNDINGS,
) -> Quantized:
    """Weights are (height, width, channels * multiplier), perhaps with a 1 in front."""
    rows, columns = window.over(x.shape)
    *size, filters = weights.tensor.shape
    if tuple(size) not in (window.size, (1, *window.size)) or filters % x.shape[3]:
        raise _mismatch(x, weights)
    channels = (filters,) if filters == x.shape[3] else (x.shape[3], filters // x.shape[3])
    w = reshaped(weights.tensor, (*window.size, *channels))
    if weights.values is not None:
        weights = replace(weights, values=weights.values.reshape(-1, filters).T)
    zero = parameter(f"{name}_zero_points", weights.zero_points, channels)
    sums = Accumulation(name, x.grid, weights, channels, out, limits, scaling)
    r, s = rows.tap, columns.tap

    def element(n: dsl.Axis, p: dsl.Axis, q: dsl.Axis, *k: dsl.Axis) -> dsl.Operand:
        pixel = x.centred(n, rows.at(p), columns.at(q), k[0])
        return sums.result(lambda _: (pixel, w[(r, s, *k)] - zero(*k)), (r, s), 0, k)

    return _feature_map(name, (x.shape[0], rows.count, columns.count), channels, element, out)


def _feature_map(
    name: str, places: tuple[int, ...], channels: tuple[int, ...], element: Reader, out: Grid
) -> Quantized:
    """`element` at each place and channel, with the channel dimensions merged."""
    result = dsl.compute(name, (*places, *channels), out.dtype, element)
    return Quantized(reshaped(result, (*places, math.prod(channels))), out)


def transposed_conv2d(
    name: str,
    x: Quantized,
    weights: Weights,
    strides: Pair,
    before: Pair,
    size: Pair,
    out: Grid,
    limits: Pair = NO_LIMITS,
    scaling: Scaling = Scaling.TWO_ROUNDINGS,
) -> Quantized:
    """Input row `i` and tap `r` add to output row `i * stride + r - before`, of `size[0]` rows.

    Weights are (filters, height, width, channels). Outputs a stride apart share their taps, so each
    such phase is a plain convolution, and no zeros are stuffed between the inputs.
    """
    if len(x.shape) != 4 or weights.tensor.ndim != 4 or weights.tensor.shape[3] != x.shape[3]:
        raise _mismatch(x, weights)
    filters, height, width, depth = weights.tensor.shape
    down, across = Window((height, width), strides).strides
    r, s = dsl.axis(-(-height // down), "r"), dsl.axis(-(-width // across), "s")
    zero = parameter(f"{name}_zero_points", weights.zero_points, (filters,))

    def tap(
        a: dsl.Axis, b: dsl.Axis, k: dsl.Axis, i: dsl.Axis, j: dsl.Axis, d: dsl.Axis
    ) -> dsl.Operand:
        row, column = (r.extent - 1 - i) * down + a, (s.extent - 1 - j) * across + b
        if np.ptp(weights.zero_points) == 0:
            return weights.tensor.padded(int(np.max(weights.zero_points)))[k, row, column, d]
        real = (row < height) & (column < width)
        return dsl.select(real, weights.tensor.padded(0)[k, row, column, d], zero(k))

    shape = (down, across, filters, r.extent, s.extent, depth)
    phases = dsl.compute(f"{name}_phases", shape, dsl.i8, tap)
    sums = Accumulation(name, x.grid, weights, (filters,), out, limits, scaling)
    (top, skip_rows), (left, skip_columns) = divmod(before[0], down), divmod(before[1], across)
    rows, columns = -(-(size[0] + skip_rows) // down), -(-(size[1] + skip_columns) // across)

    def element(
        n: dsl.Axis, p: dsl.Axis, a: dsl.Axis, q: dsl.Axis, b: dsl.Axis, k: dsl.Axis
    ) -> dsl.Operand:
        row, column = p + r + (top + 1 - r.extent), q + s + (left + 1 - s.extent)

        def factors(c: dsl.Index) -> tuple[dsl.Value, dsl.Value]:
            return x.centred(n, row, column, c), phases[a, b, k, r, s, c] - zero(k)

        return sums.result(factors, (r, s), depth, (k,))

    batch = x.shape[0]
    whole = dsl.compute(name, (batch, rows, down, columns, across, filters), out.dtype, element)
    whole = reshaped(whole, (batch, rows * down, columns * across, filters))
    result = crop(
        f"{name}_cropped", whole, (0, skip_rows, skip_columns, 0), (batch, *size, filters)
    )
    return Quantized(result, out)


def fully_connected(
    name: str,
    x: Quantized,
    weights: Weights,
    out: Grid,
    limits: Pair = NO_LIMITS,
    scaling: Scaling = Scaling.FLOAT64,
) -> Quantized:
    """Weights are (units, depth). `x` is read as rows of that depth, giving (rows, units)."""
    if weights.tensor.ndim != 2 or x.tensor.size % weights.tensor.shape[1]:
        raise _mismatch(x, weights)
    units, depth = weights.tensor.shape
    rows = Quantized(reshaped(x.tensor, (x.tensor.size // depth, depth)), x.grid)
    zero = parameter(f"{name}_zero_points", weights.zero_points, (units,))
    sums = Accumulation(name, x.grid, weights, (units,), out, limits, scaling)

    def element(n: dsl.Axis, k: dsl.Axis) -> dsl.Operand:
        def factors(c: dsl.Index) -> tuple[dsl.Value, dsl.Value]:
            return rows.centred(n, c), weights.tensor[k, c] - zero(k)

        return sums.result(factors, (), depth, (k,))

    return Quantized(dsl.compute(name, (rows.shape[0], units), out.dtype, element), out)


def batch_matmul(
    name: str,
    x: Quantized,
    weights: Weights,
    out: Grid,
    transposed: tuple[bool, bool] = (False, False),
    limits: Pair = NO_LIMITS,
    scaling: Scaling = Scaling.TWO_ROUNDINGS,
) -> Quantized:
    """`x @ weights` as in NumPy, after swapping the last two dimensions of those `transposed`.

    The weights may be activations. Their channels are the result's columns.
    """
    w = weights.tensor
    first, second = (-1 if flag else 1 for flag in transposed)
    try:
        (rows, depth), (inner, columns) = x.shape[-2:][::first], w.shape[-2:][::second]
        batch = np.broadcast_shapes(x.shape[:-2], w.shape[:-2])
    except ValueError:
        raise _mismatch(x, weights) from None
    if depth != inner:
        raise _mismatch(x, weights)
    zero = parameter(f"{name}_zero_points", weights.zero_points, (columns,))
    sums = Accumulation(name, x.grid, weights, (columns,), out, limits, scaling)

    def element(*position: dsl.Axis) -> dsl.Operand:
        *outer, i, j = position

        def factors(c: dsl.Index) -> tuple[dsl.Value, dsl.Value]:
            a = dsl.broadcast_read(x.tensor, (*outer, *(i, c)[::first])) - x.grid.zero_point
            return a, dsl.broadcast_read(w, (*outer, *(c, j)[::second])) - zero(j)

        return sums.result(factors, (), depth, (j,))

    return Quantized(dsl.compute(name, (*batch, rows, columns), out.dtype, element), out)


def _mismatch(x: Quantized, weights: Weights) -> Exception:
    return refusal(
        f"Weights of shape {list(weights.tensor.shape)} do not fit an input of {list(x.shape)}."
    )
