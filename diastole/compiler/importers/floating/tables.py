"""Any function of one value as a table in the DSL: of an int8 itself, or of straight segments."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from diastole import dsl
from diastole.compiler.importers.floating.linear import Linear, Range, Stored, store
from diastole.compiler.importers.floating.ops import Array

Function = Callable[[Array], Array]
_KNOTS = np.arange(-128, 129) * 256
"""The int16 places at which segments meet."""
_TANH_REACH = 6.0
"""Beyond this, tanh is within half a step of int16 from one."""
_MOST_FOR_ONE_TABLE = 2048
_TOLERATED_STEPS = 16
"""An error of the result below which even segments do, since they take fewer passes."""


def sampled(function: Function, arguments: Array) -> Array:
    """`function` in float64, with zero where it has no value."""
    with np.errstate(all="ignore"):
        results = np.asarray(function(np.asarray(arguments, np.float64)), np.float64)
    return np.asarray(np.nan_to_num(results, posinf=1e30, neginf=-1e30).clip(-1e30, 1e30))


def image_of(function: Function, span: Range) -> Range:
    """The least and greatest finite values of `function` over `span`."""
    results = sampled(function, np.linspace(*span, 4081))
    finite = results[np.abs(results) < 1e30]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def varying_part(function: Function, span: Range, out: dsl.Quantization) -> Range:
    """`span` without the ends along which `function` stays on one step of `out`."""
    arguments = np.linspace(*span, 4081)
    changes = np.flatnonzero(np.diff(out.quantize(sampled(function, arguments))))
    if not changes.size:
        return span
    margin = (arguments[changes[-1] + 1] - arguments[changes[0]]) / 100
    low, high = np.clip(arguments[[changes[0], changes[-1] + 1]] + [-margin, margin], *span)
    return float(low), float(high)


def table(name: str, function: Function, x: Stored, out: dsl.Quantization) -> Stored:
    """One lookup of an int8."""
    entries = out.quantize(sampled(function, x.grid.dequantize(np.arange(-128, 128))))
    looked_up = dsl.elementwise(name, out.dtype, lambda q: dsl.lookup(entries, q, -128), x.tensor)
    return Stored(looked_up, out)


def interpolated(
    name: str, function: Function, x: Linear, span: Range, out: dsl.Quantization
) -> Stored:
    """256 straight segments over `span`, for results that need more than eight bits.

    They are of equal length, unless lengths that grow with the distance from zero fit far better.
    They do for roots, logarithms and reciprocals, and for an activation with outliers.
    """
    even, growing = _EvenSpacing.over(*span), _GrowingSpacing(*span)
    probes = np.concatenate([spacing.arguments(_KNOTS[:-1] + 128) for spacing in (even, growing)])
    probes = probes[(span[0] <= probes) & (probes <= span[1])]
    wanted = out.quantize(sampled(function, probes))

    def knots_of(spacing: _EvenSpacing | _GrowingSpacing) -> Array:
        return out.quantize(sampled(function, spacing.arguments(_KNOTS))).astype(np.int64)

    def error_steps(spacing: _EvenSpacing | _GrowingSpacing) -> float:
        fitted = np.interp(probes, spacing.arguments(_KNOTS), knots_of(spacing))
        return float(np.abs(fitted - wanted).max(initial=0))

    grows = error_steps(even) > max(_TOLERATED_STEPS, 2 * error_steps(growing))
    knots = knots_of(growing if grows else even)
    place = (growing if grows else even).place(f"{name}/place", x)
    return Stored(_along_segments(name, knots, place, out.dtype), out)


def hyperbolic_tangent(name: str, x: Linear) -> Linear:
    """By one table for every layer, so that the gates of a recurrent cell need not swap tables."""
    out = dsl.Quantization(1 / dsl.i16.high, 0, dsl.i16)
    spacing = _EvenSpacing(0.0, _TANH_REACH / 32768)
    knots = out.quantize(np.tanh(spacing.arguments(_KNOTS))).astype(np.int64)
    place = spacing.place(f"{name}/place", x)
    return Stored(_along_segments(name, knots, place, dsl.i16), out).linear()


def _along_segments(name: str, knots: Array, place: dsl.Tensor, dtype: dsl.DType) -> dsl.Tensor:
    """A small tensor spends its time loading tables, so one holds both starts and rises."""
    rises = np.diff(knots)
    if place.size > _MOST_FOR_ONE_TABLE or np.abs(rises).max() > dsl.i16.high:
        return dsl.elementwise(name, dtype, lambda q: between(knots, q, -128), place)
    packed = (knots[:-1] << 16) + rises - dsl.i16.low

    def element(q: dsl.Value) -> dsl.Value:
        entry = dsl.lookup(packed, q >> 8, -128)
        return dsl.scale((entry & 0xFFFF) + dsl.i16.low, q & 255, 8) + (entry >> 16)

    return dsl.elementwise(name, dtype, element, place)


def between(knots: Array, place: dsl.Value, first: int = 0) -> dsl.Value:
    """`knots[place / 256 - first]`, on a straight line between neighbours."""
    segment = place >> 8
    rise = dsl.scale(place & 255, dsl.lookup(np.diff(knots), segment, first), 8)
    return rise + dsl.lookup(knots[:-1], segment, first)


@dataclass(frozen=True)
class _EvenSpacing:
    """An argument's place is an int16 that counts steps from `middle`."""

    middle: float
    step: float

    @staticmethod
    def over(low: float, high: float) -> "_EvenSpacing":
        """Segments meet at zero, where PReLU and its kin have their corner."""
        segment = max(high - low, 1e-30) / 254
        start = math.floor(low / segment) * segment if low < 0 < high else low
        return _EvenSpacing(start + 128 * segment, segment / 256)

    def arguments(self, places: Array) -> Array:
        return self.middle + places * self.step

    def place(self, name: str, x: Linear) -> dsl.Tensor:
        centered = x.plus(Linear((), (), np.asarray(-self.middle)))
        return store(name, centered, dsl.Quantization(self.step, 0, dsl.i16)).tensor


@dataclass(frozen=True)
class _GrowingSpacing:
    """An argument's place is a small floating-point number, with eight segments to an octave.

    For a magnitude of `m` steps it is `(e << 11) + (m >> e)`, where `e` is the least shift that
    leaves 12 bits. If no argument is negative, the sign's bit goes to more octaves.
    """

    low: float
    high: float

    @property
    def _most_steps(self) -> int:
        return (1 << (26 if self.low < 0 else 30)) - 1

    @property
    def _step(self) -> float:
        return max(-self.low, self.high, 1e-30) / self._most_steps

    def arguments(self, places: Array) -> Array:
        codes = places if self.low < 0 else places - dsl.i16.low
        shifts = np.maximum(np.abs(codes) // 2048 - 1, 0)
        return np.asarray(
            np.sign(codes) * (np.abs(codes) - shifts * 2048) * 2.0**shifts * self._step
        )

    def place(self, name: str, x: Linear) -> dsl.Tensor:
        most = self._most_steps * self._step
        inside = x.clamp(-most if self.low < 0 else 0, most)
        steps = store(f"{name}/steps", inside, dsl.Quantization(self._step, 0, dsl.i32)).tensor

        def element(value: dsl.Value) -> dsl.Value:
            magnitude = abs(value) if self.low < 0 else value
            shift = dsl.maximum(20 - dsl.leading_zeros(magnitude), 0)
            code = (shift << 11) + (magnitude >> shift)
            return dsl.select(value < 0, -code, code) if self.low < 0 else code + dsl.i16.low

        return dsl.elementwise(name, dsl.i16, element, steps)
