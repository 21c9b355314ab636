"""Quantized elementwise operators, bit-exact with LiteRT's reference kernels.

Operands broadcast as in NumPy.
"""

from collections.abc import Callable

import numpy as np
import numpy.typing as npt

from diastole import dsl
from diastole.compiler.quantized.scales import INT8_RANGE, Grid, power_of_two, split
from diastole.compiler.quantized.tables import INPUTS
from diastole.compiler.quantized.values import NO_LIMITS, Pair, Quantized, rescale, settle
from diastole.dsa import fixed
from diastole.dsa.fixed import Values

_SUM_FRACTION_BITS = {dsl.i8: 20, dsl.i16: 15}
_SLOPE_BITS = 8
_SQUARE_FRACTION_BITS = {dsl.i8: 7, dsl.i16: 0}


def add(name: str, a: Quantized, b: Quantized, out: Grid, limits: Pair = NO_LIMITS) -> Quantized:
    return _aligned(name, a, b, out, limits, lambda x, y: x + y)


def subtract(
    name: str, a: Quantized, b: Quantized, out: Grid, limits: Pair = NO_LIMITS
) -> Quantized:
    return _aligned(name, a, b, out, limits, lambda x, y: x - y)


def combine_by_shifts(
    name: str,
    a: Quantized,
    b: Quantized,
    out: Grid,
    limits: Pair,
    combine: Callable[[dsl.Value, dsl.Value], dsl.Value],
) -> Quantized | None:
    """The older sum or difference of int16, which rounds each operand to the result's grid first.

    None unless every scale is a power of two.
    """
    first, second, last = (power_of_two(grid.scale) for grid in (a.grid, b.grid, out))
    if first is None or second is None or last is None or max(first, second) != last:
        return None
    shifts = min(last - first, 31), min(last - second, 31)

    def element(x: dsl.Value, y: dsl.Value) -> dsl.Value:
        return settle(combine(*map(dsl.rounding_shift, (x, y), shifts)), out, limits)

    return _pairwise(name, a, b, out, element)


def squared_difference(name: str, a: Quantized, b: Quantized, out: Grid) -> Quantized:
    return _aligned(name, a, b, out, NO_LIMITS, lambda x, y: (x - y) ** 2, power=2)


def multiply(
    name: str, a: Quantized, b: Quantized, out: Grid, limits: Pair = NO_LIMITS
) -> Quantized:
    ratio = a.grid.scale * b.grid.scale / out.scale
    return _pairwise(name, a, b, out, lambda x, y: settle(rescale(x * y, ratio), out, limits))


def prelu(
    name: str, x: Quantized, slopes: Quantized, out: Grid, known: Values | None = None
) -> Quantized:
    """`x` where it is positive, and `x * slopes` elsewhere. `known` has the slopes as stored."""
    ratio = x.grid.scale * slopes.grid.scale / out.scale
    merged = None
    if known is not None and x.grid.dtype is dsl.i8:
        merged = _merged_multipliers(known - slopes.grid.zero_point, ratio)
    if merged is not None:
        # Schedule files know this operand by the name of the slopes.
        slopes = Quantized(dsl.constant(merged, dsl.i32, name=slopes.tensor.name), Grid(1))

    def element(value: dsl.Value, slope: dsl.Value) -> dsl.Value:
        negative = dsl.minimum(value, 0)
        if merged is None:
            below = rescale(negative * slope, ratio)
        else:
            below = dsl.scale(negative << _SLOPE_BITS, slope, int(split(ratio)[1]), dsl.TWICE)
        return settle(rescale(dsl.maximum(value, 0), x.grid.scale / out.scale) + below, out)

    return _pairwise(name, x, slopes, out, element)


def _merged_multipliers(slopes: Values, ratio: float) -> Values | None:
    """Each slope times the ratio's multiplier, less `_SLOPE_BITS`, so that one product does both.

    It is tried on every negative int8. None if some slope has no such number that is exact.
    """
    distinct, places = np.unique(slopes, return_inverse=True)
    (multiplier, shift), negatives = split(ratio), np.arange(-255, 0)
    wanted = fixed.scale(distinct[:, None] * negatives, multiplier, shift, dsl.TWICE)
    tried = (distinct * multiplier >> _SLOPE_BITS)[:, None] + np.arange(2)
    got = fixed.scale(negatives << _SLOPE_BITS, tried[..., None], shift, dsl.TWICE)
    exact = (got == wanted[:, None]).all(axis=2)
    if not exact.any(axis=1).all():
        return None
    chosen: Values = tried[np.arange(len(tried)), exact.argmax(axis=1)]
    return chosen[places].reshape(slopes.shape)


def compare(
    name: str, a: Quantized, b: Quantized, test: Callable[[dsl.Value, dsl.Value], dsl.Value]
) -> dsl.Tensor:
    """1 where `test` holds for the real values, each rounded to 8 fraction bits, and else 0."""

    def element(x: dsl.Value, y: dsl.Value) -> dsl.Value:
        return test(rescale(x << 8, a.grid.scale), rescale(y << 8, b.grid.scale))

    return _pairwise(name, a, b, Grid(1), element).tensor


def apply_table(name: str, x: Quantized, table: npt.ArrayLike, out: Grid) -> Quantized:
    """`table[x + 128]`, for one of `tables`. A mere offset and clamp needs no table."""
    entries = np.asarray(table, np.int64)
    if np.array_equal(entries, INPUTS):
        return Quantized(x.tensor, out)
    low, high = int(entries.min()), int(entries.max())
    offset = int((entries - INPUTS)[np.argmax(entries > low)])

    def element(value: dsl.Value) -> dsl.Value:
        if np.array_equal(entries, np.clip(INPUTS + offset, low, high)):
            return dsl.clamp(value + offset, low, high)
        return dsl.lookup(entries.tolist(), value, first=INT8_RANGE[0])

    return Quantized(dsl.elementwise(name, dsl.i8, element, x.tensor), out)


def _pairwise(
    name: str,
    a: Quantized,
    b: Quantized,
    out: Grid,
    function: Callable[[dsl.Value, dsl.Value], dsl.Value],
) -> Quantized:
    """`function` of two operands less their zero points."""

    def element(x: dsl.Value, y: dsl.Value) -> dsl.Value:
        return function(x - a.grid.zero_point, y - b.grid.zero_point)

    return Quantized(dsl.elementwise(name, out.dtype, element, a.tensor, b.tensor), out)


def _aligned(
    name: str,
    a: Quantized,
    b: Quantized,
    out: Grid,
    limits: Pair,
    combine: Callable[[dsl.Value, dsl.Value], dsl.Value],
    power: int = 1,
) -> Quantized:
    """Bring both operands to one fine scale, combine them to that scale's `power`, requantize."""
    bits = (_SUM_FRACTION_BITS if power == 1 else _SQUARE_FRACTION_BITS)[out.dtype]
    common = 2 * max(a.grid.scale, b.grid.scale)
    ratio = common**power / (2.0 ** (bits * power) * out.scale)

    def fine(value: dsl.Value, scale: float) -> dsl.Value:
        if 2 * scale == common and bits:
            return value * (1 << (bits - 1))
        return rescale(value << bits, scale / common)

    def element(x: dsl.Value, y: dsl.Value) -> dsl.Value:
        combined = combine(fine(x, a.grid.scale), fine(y, b.grid.scale))
        return settle(rescale(combined, ratio), out, limits)

    return _pairwise(name, a, b, out, element)
