"""From a layer's products to its stored result, as each of LiteRT's kernels sums and rounds them.

Kernels of int16 sum in 64 bits. Where the weights let such a sum pass 32 bits, it is made in pieces
that cannot, and the pieces are joined as an upper word and 16 lower bits.
"""

import enum
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from diastole import dsl
from diastole.compiler.dsl.diagnostics import refusal
from diastole.compiler.quantized.scales import Grid, Reals, split, split_for_one_rounding
from diastole.compiler.quantized.values import Pair, Weights, parameter, reshaped, settle
from diastole.dsa.fixed import INT32_MAX, Values

Factors = Callable[[dsl.Index], tuple[dsl.Value, dsl.Value]]
"""The input and the weight, each less its zero point, at one index of the layer's depth."""
Channel = tuple[dsl.Axis, ...]
_LOW_BITS = 16
_LOW_MASK = (1 << _LOW_BITS) - 1
_MAX_BIAS = 1 << 45
_MAX_PIECES = 256


class Scaling(enum.Enum):
    """How a kernel multiplies a sum by the ratio of the scales."""

    TWO_ROUNDINGS = enum.auto()
    """A sum of 32 bits, a multiplier of 31, and gemmlowp's roundings."""
    SHORT_MULTIPLIER = enum.auto()
    """A sum of 64 bits, a multiplier of 15, and one rounding with ties upward."""
    FLOAT64 = enum.auto()
    """The rounded product of two doubles, with ties away from zero."""


@dataclass(frozen=True)
class _Wide:
    """`high * 2**16 + low`, where `low` has 16 bits and no sign."""

    high: dsl.Value
    low: dsl.Value


class Accumulation:
    """The sums and the requantization of one layer, whose output channels have a shape."""

    def __init__(
        self,
        name: str,
        source: Grid,
        weights: Weights,
        channels: tuple[int, ...],
        out: Grid,
        limits: Pair,
        scaling: Scaling,
    ) -> None:
        self._name, self._weights, self._channels = name, weights, channels
        self._out, self._limits, self._scaling = out, limits, scaling
        self._ratios = source.scale * np.asarray(weights.scales, np.float64).ravel() / out.scale
        self._sums_64_bits = source.dtype is dsl.i16 and scaling is not Scaling.TWO_ROUNDINGS

    def result(
        self, factors: Factors, taps: Sequence[dsl.Axis], depth: int, channel: Channel
    ) -> dsl.Value:
        """The element that sums the products of `factors` over `taps` and any `depth`.

        `Weights.values` must have the channels first and the depth last.
        """
        taps_count = math.prod(tap.extent for tap in taps)
        pieces = self._pieces(taps_count, depth) if self._sums_64_bits else None
        if pieces is None:
            c = dsl.axis(depth or 1, "c")
            x, w = factors(c)
            total = dsl.sum(x * w, (*taps, c) if depth else taps, wrap=True)
            total += self._narrow_bias(channel)
            steps = self._scaled(total, channel)
        else:
            wide = self._wide_sum(factors, taps, pieces, channel)
            short = self._scaling is Scaling.SHORT_MULTIPLIER
            steps = (self._wide_by_short if short else self._wide_by_float64)(wide, channel)
        return settle(steps, self._out, self._limits)

    def _parameter(self, role: str, values: Values, channel: Channel) -> dsl.Operand:
        return parameter(f"{self._name}_{role}", values, self._channels)(*channel)

    def _narrow_bias(self, channel: Channel) -> dsl.Operand:
        bias = self._weights.bias
        if isinstance(bias, np.ndarray):
            bias = dsl.constant(bias, dsl.i32, name=f"{self._name}_bias")
        return 0 if bias is None else reshaped(bias, self._channels)[channel]

    def _wide_bias(self) -> Values:
        bias = np.zeros(1, np.int64) if self._weights.bias is None else self._weights.bias
        if not isinstance(bias, np.ndarray) or np.abs(bias.astype(float)).max() > _MAX_BIAS:
            raise refusal(f"{self._name!r} needs a constant bias of at most 46 bits.")
        return bias.astype(np.int64).ravel()

    def _pieces(self, taps: int, depth: int) -> list[range] | None:
        """Parts of the depth whose sums fit 32 bits; None if the whole does, with its bias."""
        values, depth = self._weights.values, max(depth, 1)
        if values is None:
            # A weight of 16 bits enters as two bytes, the lower one without a sign.
            greatest = 255 if self._weights.tensor.dtype is dsl.i16 else 128
            sizes = np.full((1, depth), taps * greatest)
        else:
            by_tap = values.reshape(math.prod(self._channels), -1, depth).astype(np.int16)
            sizes = np.abs(by_tap).sum(axis=1, dtype=np.int32)
        reach = np.pad(sizes.cumsum(axis=1, dtype=np.int64), ((0, 0), (1, 0))) << 15
        bias = self._wide_bias()
        fits = reach[:, -1].max() + np.abs(bias).max() <= INT32_MAX
        if fits and self._weights.tensor.dtype is dsl.i8:
            return None
        for count in range(1, min(depth, _MAX_PIECES) + 1):
            ends = [depth * piece // count for piece in range(count + 1)]
            if np.diff(reach[:, ends]).max() <= INT32_MAX:
                return [range(start, stop) for start, stop in itertools.pairwise(ends)]
        raise refusal(f"{self._name!r} sums too many products of int16. Split the layer.")

    def _wide_sum(
        self, factors: Factors, taps: Sequence[dsl.Axis], pieces: list[range], channel: Channel
    ) -> _Wide:
        bias = self._wide_bias()
        highs = [self._parameter("bias_high", bias >> _LOW_BITS, channel)]
        lows = [self._parameter("bias_low", bias & _LOW_MASK, channel)]
        for piece in pieces:
            c = dsl.axis(len(piece), "c")
            x, w = factors(c + piece.start)
            by_place = {0: w & 255, 8: w >> 8} if self._weights.tensor.dtype is dsl.i16 else {0: w}
            for place, byte in by_place.items():
                total = dsl.sum(x * byte, (*taps, c), wrap=True)
                highs.append(total >> (_LOW_BITS - place))
                lows.append((total << place) & _LOW_MASK)
        low = sum(lows)
        assert isinstance(low, dsl.Value)
        return _Wide(sum(highs) + (low >> _LOW_BITS), low & _LOW_MASK)

    def _scaled(self, total: dsl.Value, channel: Channel) -> dsl.Value:
        ratios, rounding = self._ratios, dsl.TWICE
        multipliers, shifts = split(ratios)
        if self._scaling is Scaling.FLOAT64:
            fitted = split_for_one_rounding(ratios) if self._out.dtype is dsl.i8 else None
            if fitted is None and ratios.max() < 0.5:
                return self._by_62_bits(total, 0, channel)
            (multipliers, shifts), rounding = fitted or (multipliers, shifts), dsl.ONCE
        elif self._scaling is Scaling.SHORT_MULTIPLIER:
            multipliers, shifts = _shortened(ratios)
            if shifts.max() > 31:
                # Only the first 31 bits of a shift round ties upward.
                return self._wide_by_short(_Wide(total >> _LOW_BITS, total & _LOW_MASK), channel)
        multiplier = self._parameter("multipliers", multipliers, channel)
        return dsl.scale(total, multiplier, self._parameter("shifts", shifts, channel), rounding)

    def _wide_by_short(self, total: _Wide, channel: Channel) -> dsl.Value:
        multipliers, shifts = _shortened(self._ratios)
        # The shift must pass the lower bits, so that the rest below keeps the bit that rounds.
        raised = np.maximum(_LOW_BITS + 1 - shifts, 0)
        multipliers, bits = multipliers << raised, shifts + raised - _LOW_BITS
        multiplier = self._parameter("multipliers", multipliers, channel)
        shift = self._parameter("shifts", bits, channel)
        # Beyond this the result is far outside int16, and further on it would leave 32 bits.
        bounds = np.ceil(2 / np.maximum(self._ratios, 2.0**-29)).astype(np.int64) + 1
        bound = self._parameter("bounds", bounds, channel)
        high = dsl.clamp(total.high, -bound, bound)
        rest = (high * multiplier) & self._parameter("masks", (1 << bits) - 1, channel)
        rest += dsl.scale(total.low, multiplier, _LOW_BITS, dsl.FLOOR)
        return dsl.scale(high, multiplier, shift, dsl.FLOOR) + dsl.scale(rest, 1, shift, dsl.TWICE)

    def _wide_by_float64(self, total: _Wide, channel: Channel) -> dsl.Value:
        """A sum beyond 32 bits loses its lowest bits, and the shift makes up for them."""
        excess = dsl.maximum(_LOW_BITS + 1 - dsl.leading_zeros(total.high ^ (total.high >> 31)), 0)
        narrowed = (total.high << (_LOW_BITS - excess)) + (total.low >> excess)
        narrowed = dsl.maximum(narrowed, -INT32_MAX)
        if self._ratios.max() < 0.5:
            return self._by_62_bits(narrowed, excess, channel)
        multipliers, shifts = split(self._ratios)
        shift = dsl.maximum(self._parameter("shifts", shifts, channel) - excess, 0)
        return dsl.scale(narrowed, self._parameter("multipliers", multipliers, channel), shift)

    def _by_62_bits(self, total: dsl.Value, excess: dsl.Operand, channel: Channel) -> dsl.Value:
        """`total * 2**excess` times a ratio under a half, where 31 bits of that are too few."""
        fractions, exponents = np.frexp(np.maximum(self._ratios, 2.0**-40))
        # A float64 product that is half a unit of its last place below a tie rounds to the tie.
        wide = (fractions * 2.0**62).astype(np.int64) + (1 << 8)
        upper = self._parameter("multipliers", wide >> 31, channel)
        lower = self._parameter("remainders", wide & INT32_MAX, channel)
        shift = self._parameter("shifts", -exponents, channel)
        if isinstance(excess, dsl.Value):
            shift = dsl.maximum(shift - excess, 0)
        size = abs(total)
        low_word = ((size * upper) & INT32_MAX) + dsl.scale(size, lower, 31, dsl.FLOOR)
        high_word = dsl.scale(size, upper, 31, dsl.FLOOR) + (low_word < 0)
        return dsl.scale(high_word, (total >> 31) | 1, shift, dsl.ONCE)


def _shortened(ratios: Reals) -> tuple[Values, Values]:
    """Multipliers of 15 bits and their shifts. LiteRT defines none for a ratio of 128 or more."""
    multipliers, shifts = split(np.minimum(ratios, 127))
    return np.minimum((multipliers + (1 << 15)) >> 16, (1 << 15) - 1), shifts - 16
