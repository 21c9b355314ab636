"""Functions of one int16 value and softmax, bit-exact with LiteRT's reference kernels.

No table holds 65,536 entries, so each is a formula, or a short table with interpolation.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from diastole import dsl
from diastole.compiler.dsl.diagnostics import refusal
from diastole.compiler.quantized import tables
from diastole.compiler.quantized.scales import Grid, power_of_two, round_away
from diastole.compiler.quantized.values import Quantized, rescale, reshaped, settle
from diastole.dsa.fixed import Values

Function = Callable[[dsl.Value], dsl.Value]
RealFunction = Callable[[npt.NDArray[Any]], npt.NDArray[Any]]
FRACTIONS = Grid(2.0**-15, 0, dsl.i16)
"""The results of the logistic function, tanh and softmax."""
_F = np.float32
_SEGMENTS = 512


def requantize(source: Grid, out: Grid) -> Function:
    """The same real values on another grid, of any width."""
    return lambda x: settle(rescale(x - source.zero_point, source.scale / out.scale), out)


def relu(source: Grid, out: Grid, low: float = 0, high: float = np.inf) -> Function:
    return lambda x: settle(rescale(x, source.scale / out.scale), out, out.limits(low, high))


def leaky_relu(source: Grid, out: Grid, alpha: float) -> Function:
    above, below = source.scale / out.scale, source.scale * alpha / out.scale
    return lambda x: rescale(dsl.maximum(x, 0), above) + rescale(dsl.minimum(x, 0), below)


def absolute(source: Grid, out: Grid) -> Function:
    return lambda x: rescale(abs(x), source.scale / out.scale)


def logistic(source: Grid) -> Function:
    """On the grid `FRACTIONS`."""

    def element(x: dsl.Value) -> dsl.Value:
        argument = _table_argument(x, source, (-12,))
        positive = (_sigmoid(abs(argument), 9, 0x7FFF << 10) + (1 << 9)) >> 10
        return dsl.select(argument >= 0, positive, (1 << 15) - positive)

    return element


def tanh(source: Grid) -> Function:
    """On the grid `FRACTIONS`. It is `2 * logistic(2 * x) - 1`."""

    def element(x: dsl.Value) -> dsl.Value:
        argument = _table_argument(x, source, (-12, -11))
        positive = (_sigmoid(abs(argument), 8, 0xFFFF << 8) + ((1 << 7) - (1 << 23))) >> 8
        return positive * ((argument >> 31) | 1)

    return element


def real_function(function: RealFunction, source: Grid, out: Grid) -> Function:
    """Interpolated between 513 samples that are worked out in float32."""
    table = _samples(function, _F(source.scale), source.zero_point, _F(out.scale))
    return lambda x: _interpolate(table, x)


def reciprocal_root(source: Grid, out: Grid) -> Function:
    """LiteRT refuses negative inputs; here they count as zero."""
    greatest = _F(dsl.i16.high) * _F(out.scale)
    return real_function(lambda x: np.where(x > 0, _F(1) / np.sqrt(x), greatest), source, out)


def logarithm(source: Grid, out: Grid) -> Function:
    least = _F(dsl.i16.low) * _F(out.scale)
    return real_function(lambda x: np.where(x > 0, tables.log(x), least), source, out)


def softmax(name: str, x: Quantized, beta: float = 1.0) -> Quantized:
    """Softmax over the last dimension, on the grid `FRACTIONS`."""
    if not 0 < beta < math.inf:
        raise refusal(f"The beta of softmax must be positive, not {beta}.")
    rows = reshaped(x.tensor, (math.prod(x.shape[:-1]), math.prod(x.shape[-1:])))
    count, c = rows.shape[0], dsl.axis(rows.shape[1], "c")
    step = np.float64(1 / 65535)
    exponentials = _samples(np.exp, 10 * step, dsl.i16.high, 2 * step)
    reciprocals = _samples(lambda rest: 1 / (1 + rest), step, dsl.i16.low, 2 * step)
    ratio = x.grid.scale * beta / (10 / 65535)

    def by_row(part: str, function: Callable[[dsl.Axis], dsl.Value]) -> dsl.Tensor:
        return dsl.compute(f"{name}_{part}", (count,), dsl.i32, function)

    def power(n: dsl.Axis, k: dsl.Axis) -> dsl.Value:
        argument = rescale(rows[n, k] - greatest[n], ratio) + dsl.i16.high
        return _interpolate(exponentials, dsl.maximum(argument, dsl.i16.low))

    def reciprocal(n: dsl.Axis) -> dsl.Value:
        # The sum, shifted to lie between one and two, with 16 fraction bits.
        fraction = dsl.rounding_shift(sums[n] << (30 - shift[n]), 14)
        return _interpolate(reciprocals, dsl.minimum(fraction - (3 << 15), dsl.i16.high))

    greatest = by_row("max", lambda n: dsl.max(rows[n, c], c))
    powers = dsl.compute(f"{name}_exp", rows.shape, dsl.i16, power)
    sums = by_row("sum", lambda n: dsl.sum(powers[n, c], c, wrap=True))
    shift = by_row("shift", lambda n: 31 - dsl.leading_zeros(sums[n]))
    inverse = by_row("inverse", reciprocal)
    result = dsl.compute(
        name,
        rows.shape,
        dsl.i16,
        lambda n, k: dsl.maximum(dsl.scale(powers[n, k], inverse[n], shift[n], dsl.TWICE), 0),
    )
    return Quantized(reshaped(result, x.shape), FRACTIONS)


def _table_argument(x: dsl.Value, source: Grid, exact_exponents: tuple[int, ...]) -> dsl.Value:
    """`x` in steps of 1 / 12288, which are 512 to an entry of the sigmoid's table."""
    exponent = power_of_two(source.scale)
    if exponent is not None and exponent in exact_exponents:
        return x * (3 << (exponent + 12))
    multiplier, shift = source.scale * 12288, 0
    while multiplier <= dsl.i16.high / 2 and shift <= 30:
        multiplier, shift = 2 * multiplier, shift + 1
    return dsl.scale(x, min(int(multiplier), 1 << 16), shift, dsl.TWICE)


def _sigmoid(size: dsl.Value, bits: int, saturated: int) -> dsl.Value:
    """The sigmoid of `size / 2**bits / 24`, with `16 + bits` fraction bits."""

    def exact(entries: npt.ArrayLike) -> npt.NDArray[np.float64]:
        return np.asarray(65536 / (1 + np.exp(np.negative(entries) / 24)))

    # Each entry is raised by half of what the chord to the next one misses at its middle.
    at = np.arange(255)
    raised = exact(at) + (exact(at + 0.5) - (exact(at) + exact(at + 1)) / 2) / 2
    table = np.append(np.rint(raised), 65535).astype(np.int64)
    base = dsl.lookup([*(table[:-1] << bits).tolist(), saturated], size >> bits)
    slope = dsl.lookup([*np.diff(table).tolist(), 0], size >> bits)
    return base + slope * (size & ((1 << bits) - 1))


def _samples(
    function: RealFunction, scale: np.floating[Any], zero_point: int, out_scale: np.floating[Any]
) -> Values:
    """The ends of each segment of int16, less half of what the chord misses at its middle.

    The arithmetic has the precision of the scales.
    """
    real = type(scale)
    low, high = (scale * real(end - zero_point) for end in (dsl.i16.low, dsl.i16.high))
    step = (high - low) / real(_SEGMENTS)
    gain = real(65536) / (out_scale * real(dsl.i16.high) - out_scale * real(dsl.i16.low))
    ends = low + np.arange(_SEGMENTS + 1).astype(real) * step
    with np.errstate(all="ignore"):
        exact, middles = function(ends) * gain, function(ends[:-1] + step / real(2)) * gain
        starts = round_away(exact[:-1]).astype(real)
        misses = round_away((exact[1:] + starts) / real(2)) - round_away(middles)
        last = round_away(function(np.array([high])) * gain)
        table = np.append(starts - round_away(misses / 2), last)
    return np.nan_to_num(table, nan=dsl.i16.high).clip(dsl.i16.low, dsl.i16.high).astype(np.int64)


def _interpolate(samples: Values, x: dsl.Value) -> dsl.Value:
    """A segment's start and its slope share an entry, and two tables hold the 512 of them."""
    entries = (samples[:-1] << 16 | np.diff(samples) & 0xFFFF).tolist()
    half = _SEGMENTS // 2
    below, above = dsl.lookup(entries[:half], x >> 7, -half), dsl.lookup(entries[half:], x >> 7)
    entry = dsl.select(x < 0, below, above)
    return (entry >> 16) + dsl.scale(entry << 16, x & 127, 16 + 7, dsl.TWICE)
