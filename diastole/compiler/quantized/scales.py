"""Real scales as the integer multipliers and shifts of LiteRT's reference kernels."""

import math
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from diastole import dsl
from diastole.dsa import fixed
from diastole.dsa.fixed import Rounding, Values

Reals = npt.NDArray[np.float64]
INT8_RANGE = (-128, 127)


@dataclass(frozen=True)
class Grid:
    """The stored value `q` stands for the real number `scale * (q - zero_point)`."""

    scale: float
    zero_point: int = 0
    dtype: dsl.DType = dsl.i8

    def quantize(self, reals: npt.ArrayLike) -> Values:
        """The nearest stored values, worked out in float32 as LiteRT does."""
        with np.errstate(over="ignore"):
            steps = round_away(np.asarray(reals, np.float32) / np.float32(self.scale))
        stored = np.clip(np.nan_to_num(steps) + self.zero_point, self.dtype.low, self.dtype.high)
        return np.asarray(stored, np.int64)

    def limits(self, low: float = -np.inf, high: float = np.inf) -> tuple[int, int]:
        """The clamp of an activation that keeps real values from `low` to `high`."""
        return int(self.quantize(low)), int(self.quantize(high))


def round_away(reals: npt.ArrayLike) -> Reals:
    """C's `round`: to nearest, with ties away from zero."""
    values = np.asarray(reals, np.float64)
    return np.asarray(np.trunc(values + np.copysign(np.nextafter(0.5, 0), values)))


def power_of_two(scale: float) -> int | None:
    """The exponent of a scale that is a power of two, as nearly as LiteRT asks."""
    exponent = round(math.log2(scale)) if scale > 0 else None
    return exponent if exponent is not None and abs(math.log2(scale) - exponent) < 1e-3 else None


def split(ratio: npt.ArrayLike) -> tuple[Values, Values]:
    """A 31-bit multiplier and a shift with `ratio ~ multiplier / 2**shift`, elementwise.

    A ratio under 2**-32 becomes zero. One over 2**31 saturates every product anyway.
    """
    fraction, exponent = np.frexp(np.clip(np.asarray(ratio, np.float64), -(2.0**30), 2.0**30))
    multiplier = round_away(fraction * 2.0**31).astype(np.int64)
    carried = multiplier == 1 << 31
    multiplier, shift = multiplier >> carried, 31 - exponent.astype(np.int64) - carried
    return np.where(shift > 62, 0, multiplier), np.where(shift > 62, 31, shift)


def split_for_one_rounding(ratios: Reals) -> tuple[Values, Values] | None:
    """As `split`, but so that one rounding equals `round(sum * ratio)` in float64 on all of int8.

    The two can differ only where the exact product steps from one output to the next. So the
    nearest multiplier and its neighbours are tried on the sums beside each step; both roundings
    are odd, so positive sums are enough. None means that 31 bits cannot do it for some ratio.
    """
    multipliers, shifts = split(ratios)
    for start in range(0, ratios.size, _CHANNELS_AT_ONCE):
        rows = np.arange(start, min(start + _CHANNELS_AT_ONCE, ratios.size))
        for change in (0, 1, -2):
            multipliers[rows] = np.minimum(multipliers[rows] + change, fixed.INT32_MAX)
            rows = rows[_misses_a_step(ratios[rows], multipliers[rows], shifts[rows])]
        if rows.size:
            return None
    return multipliers, shifts


def rescale(values: npt.ArrayLike, ratio: npt.ArrayLike) -> Values:
    """`values * ratio` with the two roundings of most reference kernels."""
    return fixed.scale(values, *split(ratio), Rounding.TWICE)


_CHANNELS_AT_ONCE = 1024
_STEPS = np.arange(255) + 0.5
"""Where the output steps, from a zero point at one end of int8 to the other end."""


def _misses_a_step(ratios: Reals, multipliers: Values, shifts: Values) -> npt.NDArray[np.bool_]:
    ratio = np.maximum(ratios, 2.0**-40)[:, None]
    below = np.floor(_STEPS / ratio)
    sums = np.minimum(np.hstack([below, below + 1]), fixed.INT32_MAX).astype(np.int64)
    got = fixed.scale(sums, multipliers[:, None], shifts[:, None], Rounding.ONCE)
    wanted = round_away(sums * ratio)
    return np.asarray((np.minimum(got, _STEPS.size) != np.minimum(wanted, _STEPS.size)).any(axis=1))
