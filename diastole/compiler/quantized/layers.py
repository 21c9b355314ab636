"""Quantized layers with weights, bit-exact with LiteRT's reference kernels.

Activations are int8 and channels-last. Each function takes the name of its result first.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from diastole import dsl
from diastole.compiler.dsl.diagnostics import refusal
from diastole.compiler.dsl.ranges import narrowest_type
from diastole.compiler.quantized.movement import crop
from diastole.compiler.quantized.scales import (
    INT8_RANGE,
    Grid,
    Reals,
    split,
    split_for_one_rounding,
)

Pair = tuple[int, int]
Reader = Callable[..., dsl.Operand]
"""Gives a value for the indices of some channel dimensions."""


@dataclass(frozen=True)
class Quantized:
    """An int8 tensor and what its values mean."""

    tensor: dsl.Tensor
    grid: Grid

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape

    def centred(self, *position: dsl.Operand) -> dsl.Value:
        """An element less the zero point, and zero outside the tensor."""
        return self.tensor.padded(self.grid.zero_point)[position] - self.grid.zero_point


@dataclass(frozen=True)
class Weights:
    """int8 weights. Scales and zero points are single, or one for each output channel."""

    tensor: dsl.Tensor
    scales: npt.ArrayLike
    zero_points: npt.ArrayLike = 0
    bias: dsl.Tensor | None = None
    """One int32 for each output channel, in steps of the input's scale times the weights'."""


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
            total = max((extent - 1) // stride * stride + reach - extent, 0)
            total *= self.padding == "same"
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
    limits: Pair = INT8_RANGE,
    rounding: dsl.Rounding = dsl.TWICE,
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
    finish = _requantizer(name, x, weights, channels, out, limits, rounding)
    r, s, c = rows.tap, columns.tap, dsl.axis(depth, "c")

    def element(n: dsl.Axis, p: dsl.Axis, q: dsl.Axis, *k: dsl.Axis) -> dsl.Operand:
        pixel = x.centred(n, rows.at(p), columns.at(q), c if groups == 1 else k[0] * depth + c)
        return finish(dsl.sum(pixel * (w[(*k, r, s, c)] - zero(*k)), (r, s, c), wrap=True), *k)

    return _feature_map(name, (x.shape[0], rows.count, columns.count), channels, element, out)


def depthwise_conv2d(
    name: str,
    x: Quantized,
    weights: Weights,
    window: Window,
    out: Grid,
    limits: Pair = INT8_RANGE,
    rounding: dsl.Rounding = dsl.TWICE,
) -> Quantized:
    """Weights are (height, width, channels * multiplier), perhaps with a 1 in front."""
    rows, columns = window.over(x.shape)
    *size, filters = weights.tensor.shape
    if tuple(size) not in (window.size, (1, *window.size)) or filters % x.shape[3]:
        raise _mismatch(x, weights)
    channels = (filters,) if filters == x.shape[3] else (x.shape[3], filters // x.shape[3])
    w = reshaped(weights.tensor, (*window.size, *channels))
    zero = parameter(f"{name}_zero_points", weights.zero_points, channels)
    finish = _requantizer(name, x, weights, channels, out, limits, rounding)
    r, s = rows.tap, columns.tap

    def element(n: dsl.Axis, p: dsl.Axis, q: dsl.Axis, *k: dsl.Axis) -> dsl.Operand:
        pixel = x.centred(n, rows.at(p), columns.at(q), k[0])
        return finish(dsl.sum(pixel * (w[(r, s, *k)] - zero(*k)), (r, s), wrap=True), *k)

    return _feature_map(name, (x.shape[0], rows.count, columns.count), channels, element, out)


def _feature_map(
    name: str, places: tuple[int, ...], channels: tuple[int, ...], element: Reader, out: Grid
) -> Quantized:
    """`element` at each place and channel, with the channel dimensions merged."""
    result = dsl.compute(name, (*places, *channels), dsl.i8, element)
    return Quantized(reshaped(result, (*places, math.prod(channels))), out)


def transposed_conv2d(
    name: str,
    x: Quantized,
    weights: Weights,
    strides: Pair,
    before: Pair,
    size: Pair,
    out: Grid,
    limits: Pair = INT8_RANGE,
    rounding: dsl.Rounding = dsl.TWICE,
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
    c = dsl.axis(depth, "c")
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
    finish = _requantizer(name, x, weights, (filters,), out, limits, rounding)
    (top, skip_rows), (left, skip_columns) = divmod(before[0], down), divmod(before[1], across)
    rows, columns = -(-(size[0] + skip_rows) // down), -(-(size[1] + skip_columns) // across)

    def element(
        n: dsl.Axis, p: dsl.Axis, a: dsl.Axis, q: dsl.Axis, b: dsl.Axis, k: dsl.Axis
    ) -> dsl.Operand:
        pixel = x.centred(n, p + r + (top + 1 - r.extent), q + s + (left + 1 - s.extent), c)
        total = dsl.sum(pixel * (phases[a, b, k, r, s, c] - zero(k)), (r, s, c), wrap=True)
        return finish(total, k)

    batch = x.shape[0]
    whole = dsl.compute(name, (batch, rows, down, columns, across, filters), dsl.i8, element)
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
    limits: Pair = INT8_RANGE,
    rounding: dsl.Rounding = dsl.ONCE,
) -> Quantized:
    """Weights are (units, depth). `x` is read as rows of that depth, giving (rows, units)."""
    if weights.tensor.ndim != 2 or x.tensor.size % weights.tensor.shape[1]:
        raise _mismatch(x, weights)
    units, depth = weights.tensor.shape
    rows = Quantized(reshaped(x.tensor, (x.tensor.size // depth, depth)), x.grid)
    zero = parameter(f"{name}_zero_points", weights.zero_points, (units,))
    finish = _requantizer(name, x, weights, (units,), out, limits, rounding)
    c = dsl.axis(depth, "c")

    def element(n: dsl.Axis, k: dsl.Axis) -> dsl.Operand:
        products = rows.centred(n, c) * (weights.tensor[k, c] - zero(k))
        return finish(dsl.sum(products, c, wrap=True), k)

    return Quantized(dsl.compute(name, (rows.shape[0], units), dsl.i8, element), out)


def batch_matmul(
    name: str,
    x: Quantized,
    weights: Weights,
    out: Grid,
    transposed: tuple[bool, bool] = (False, False),
    limits: Pair = INT8_RANGE,
    rounding: dsl.Rounding = dsl.TWICE,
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
    finish = _requantizer(name, x, weights, (columns,), out, limits, rounding)
    c = dsl.axis(depth, "c")

    def element(*position: dsl.Axis) -> dsl.Operand:
        *outer, i, j = position
        a = dsl.broadcast_read(x.tensor, (*outer, *(i, c)[::first])) - x.grid.zero_point
        b = dsl.broadcast_read(w, (*outer, *(c, j)[::second])) - zero(j)
        return finish(dsl.sum(a * b, c, wrap=True), j)

    return Quantized(dsl.compute(name, (*batch, rows, columns), dsl.i8, element), out)


def parameter(name: str, values: npt.ArrayLike, shape: tuple[int, ...]) -> Reader:
    """Integers by channel: a literal if all are equal, or else the narrowest constant."""
    array = np.asarray(values)
    low, high = int(array.min()), int(array.max())
    if array.size not in (1, np.prod(shape)):
        raise refusal(f"{name!r} has {array.size} values for {np.prod(shape)} channels.")
    if low == high:
        return lambda *_: low
    stored = dsl.constant(array.reshape(shape), narrowest_type((low, high)), name=name)
    return lambda *channel: stored[channel]


def settle(steps: dsl.Value, out: Grid, limits: Pair = INT8_RANGE) -> dsl.Value:
    """Steps from zero as a stored value. Storing saturates, so only tighter limits clamp."""
    value = steps + out.zero_point
    value = dsl.maximum(value, limits[0]) if limits[0] > INT8_RANGE[0] else value
    return dsl.minimum(value, limits[1]) if limits[1] < INT8_RANGE[1] else value


def reshaped(tensor: dsl.Tensor, shape: tuple[int, ...]) -> dsl.Tensor:
    return tensor if tensor.shape == shape else dsl.reshape(tensor, shape)


def _requantizer(
    name: str,
    x: Quantized,
    weights: Weights,
    channels: tuple[int, ...],
    out: Grid,
    limits: Pair,
    rounding: dsl.Rounding,
) -> Reader:
    """A function from a sum of products and its channel to the stored result."""
    ratios = x.grid.scale * np.asarray(weights.scales, np.float64).reshape(-1) / out.scale
    bias = None if weights.bias is None else reshaped(weights.bias, channels)
    fitted = split_for_one_rounding(ratios) if rounding is dsl.ONCE else split(ratios)
    if fitted is None and ratios.max() < 0.5:
        scaled = _wide_scaler(name, ratios, channels)
    else:
        multipliers, shifts = fitted or split(ratios)
        multiplier = parameter(f"{name}_multipliers", multipliers, channels)
        shift = parameter(f"{name}_shifts", shifts, channels)

        def scaled(total: dsl.Value, k: tuple[dsl.Axis, ...]) -> dsl.Value:
            return dsl.scale(total, multiplier(*k), shift(*k), rounding)

    return lambda total, *k: settle(scaled(total + (bias[k] if bias else 0), k), out, limits)


def _wide_scaler(
    name: str, ratios: Reals, channels: tuple[int, ...]
) -> Callable[[dsl.Value, tuple[dsl.Axis, ...]], dsl.Value]:
    """One rounding with a 62-bit multiplier, for the rare ratio that 31 bits get wrong."""
    fractions, exponents = np.frexp(np.maximum(ratios, 2.0**-40))
    # A float64 product that is half a unit of its last place below a tie rounds to the tie.
    wide = (fractions * 2.0**62).astype(np.int64) + (1 << 8)
    upper = parameter(f"{name}_multipliers", wide >> 31, channels)
    lower = parameter(f"{name}_remainders", wide & ((1 << 31) - 1), channels)
    shift = parameter(f"{name}_shifts", -exponents, channels)

    def scaled(total: dsl.Value, k: tuple[dsl.Axis, ...]) -> dsl.Value:
        size = abs(total)
        low_word = ((size * upper(*k)) & ((1 << 31) - 1)) + dsl.scale(
            size, lower(*k), 31, dsl.FLOOR
        )
        high_word = dsl.scale(size, upper(*k), 31, dsl.FLOOR) + (low_word < 0)
        return dsl.scale(high_word, (total >> 31) | 1, shift(*k), dsl.ONCE)

    return scaled


def _mismatch(x: Quantized, weights: Weights) -> Exception:
    return refusal(
        f"Weights of shape {list(weights.tensor.shape)} do not fit an input of {list(x.shape)}."
    )
