"""Functions of one int8 value as tables, entry for entry what LiteRT's reference kernels give.

Entry `i` is the result for the input `i - 128`. Where a kernel works in float32, so does its table.
"""

import math
from collections.abc import Callable

import numpy as np
import numpy.typing as npt

from diastole.compiler.quantized.scales import (
    INT8_RANGE,
    Grid,
    Reals,
    rescale,
    round_away,
    split,
)
from diastole.dsa import fixed
from diastole.dsa.fixed import INT32_MAX, INT32_MIN, Rounding, Values

INPUTS = np.arange(-128, 128, dtype=np.int64)
Floats = npt.NDArray[np.float32]
_F = np.float32


def real_function(function: Callable[[Floats], npt.ArrayLike], source: Grid, out: Grid) -> Values:
    """Dequantize, apply `function`, and quantize."""
    with np.errstate(all="ignore"):
        results = np.asarray(function(_F(source.scale) * _steps(source).astype(_F)), _F)
        steps = np.nan_to_num(results * (_F(1) / _F(out.scale)), nan=-np.inf)
    return _on(out, round_away(steps))


def logistic(reals: Floats) -> Floats:
    return _F(1) / (_F(1) + exp(-reals))


def exp(reals: Floats) -> Floats:
    return _rounded(np.exp, reals)


def log(reals: Floats) -> Floats:
    return _rounded(np.log, reals)


def tanh(reals: Floats) -> Floats:
    return _rounded(np.tanh, reals)


def sin(reals: Floats) -> Floats:
    return _rounded(np.sin, reals)


def cos(reals: Floats) -> Floats:
    return _rounded(np.cos, reals)


def elu(reals: Floats) -> Floats:
    return np.where(reals < 0, _rounded(np.expm1, reals), reals)


def gelu(reals: Floats) -> Floats:
    tail = _rounded(np.vectorize(math.erfc), reals * _F(-math.sqrt(0.5)))
    return _F(0.5) * reals * tail


def gelu_by_tanh(reals: Floats) -> Floats:
    inner = math.sqrt(2 / math.pi) * (reals + 0.044715 * reals * reals * reals)
    return np.asarray(0.5 * reals * (1 + tanh(np.asarray(inner, _F))), _F)


def requantize(source: Grid, out: Grid) -> Values:
    """The same real values on another grid."""
    return _on(out, rescale(_steps(source), source.scale / out.scale))


def requantize_in_float(source: Grid, out: Grid) -> Values:
    """As `requantize`, the way that concatenation does it for uint8."""
    ratio = _F(source.scale) * (_F(1) / _F(out.scale))
    unsigned, zero = (INPUTS + 128).astype(_F), _F(source.zero_point + 128)
    return _on(out, round_away(unsigned * ratio - zero * ratio))


def relu(source: Grid, out: Grid, low: float = 0, high: float = np.inf) -> Values:
    """Real values clamped from `low` to `high`."""
    return np.clip(requantize(source, out), *out.limits(low, high))


def leaky_relu(source: Grid, out: Grid, alpha: float) -> Values:
    steps = _steps(source)
    return _on(out, rescale(steps, np.where(steps >= 0, 1, alpha) * source.scale / out.scale))


def absolute(source: Grid, out: Grid) -> Values:
    return _on(out, rescale(np.abs(_steps(source)), source.scale / out.scale))


def square_root(source: Grid, out: Grid) -> Values:
    """Rounded down. LiteRT refuses negative inputs; here they count as zero."""
    reals = _F(source.scale) * np.maximum(_steps(source), 0).astype(_F)
    return _on(out, np.floor(np.sqrt(reals) / _F(out.scale)))


def hard_swish(source: Grid, out: Grid) -> Values:
    """`x * relu6(x + 3) / 6`, in 16-bit fixed point."""
    fine, fine_scale = _steps(source) << 7, _F(source.scale) / _F(128)
    out_multiplier, out_exponent = _split16(fine_scale / _F(out.scale))
    gate_multiplier, gate_exponent = _split16(fine_scale / _F(3 / 32768))
    # The gate runs from -1 to 1 as x runs from -3 to 3. Its last doubling alone may saturate.
    gate = _int16(fine << max(gate_exponent - 1, 0))
    gate = _int16(fixed.scale(gate, gate_multiplier, 15, Rounding.TWICE) << (gate_exponent > 0))
    gate = (_halved(gate, max(-gate_exponent, 0)) + (1 << 15)) >> 1
    product = gate * fixed.scale(fine, out_multiplier, 15, Rounding.TWICE)
    truncated = np.sign(product) * (np.abs(product) >> 15)
    return _on(out, _halved(truncated << max(out_exponent, 0), max(-out_exponent, 0)))


def softmax_arguments(step: float) -> Values:
    """`-step * n` with 26 fraction bits, for `n` from 255 down to 0; `INT32_MIN` if too large.

    `step` is the input's scale times beta.
    """
    multiplier, shift = split(min(step * 2.0**26, 2.0**30))
    if step * 2.0**26 > 2.0**30:
        return np.where(INPUTS == 127, 0, INT32_MIN)
    differences = INPUTS - 127
    radius = (31 << 26) >> max(31 - int(shift), 0)
    arguments = fixed.scale(differences, multiplier, shift, Rounding.TWICE)
    return np.where(differences >= -radius, arguments, INT32_MIN)


def softmax_exponentials(step: float) -> Values:
    """The exponentials of `softmax_arguments`, with 31 fraction bits."""
    arguments = softmax_arguments(step)
    return np.where(arguments > INT32_MIN, _exp_of_negative(arguments), 0)


def _exp_of_negative(arguments: Values) -> Values:
    """gemmlowp's method: a Taylor series about -1/8, times a factor for each higher bit."""
    quarter = 1 << 24
    rest = (arguments & (quarter - 1)) - quarter
    x = (rest << 5) + (1 << 28)
    square = _times(x, x)
    cube, fourth = _times(square, x), _times(square, square)
    series = _halved(_times(_halved(fourth, 2) + cube, _fraction(1 / 3)) + square, 1)
    centre = _fraction(math.exp(-1 / 8))
    result = centre + _times(centre, x + series)
    for bit in range(7):
        factor = _fraction(math.exp(-(2.0**bit) / 4))
        result = np.where((rest - arguments) & (quarter << bit), _times(result, factor), result)
    return np.where(arguments == 0, INT32_MAX, result)


def _rounded(function: Callable[[Reals], Reals], reals: Floats) -> Floats:
    """NumPy's float32 functions vary with the processor; float64 rounded once does not."""
    return function(reals.astype(np.float64)).astype(_F)


def _steps(source: Grid) -> Values:
    return INPUTS - source.zero_point


def _on(out: Grid, steps: npt.ArrayLike) -> Values:
    return np.asarray(np.clip(np.add(steps, out.zero_point), *INT8_RANGE), np.int64)


def _split16(ratio: npt.ArrayLike) -> tuple[int, int]:
    multiplier, shift = split(ratio)
    return min((int(multiplier) + (1 << 15)) >> 16, (1 << 15) - 1), 31 - int(shift)


def _int16(values: Values) -> Values:
    return np.clip(values, -(1 << 15), (1 << 15) - 1)


def _fraction(real: float) -> int:
    return round(real * 2**31)


def _times(first: npt.ArrayLike, second: npt.ArrayLike) -> Values:
    return fixed.scale(first, second, 31, Rounding.TWICE)


def _halved(values: Values, times: int) -> Values:
    return fixed.scale(values, 1, times, Rounding.ONCE)
