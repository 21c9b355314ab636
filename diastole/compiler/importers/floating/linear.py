"""Real values as integer tensors, and the arithmetic that rounds them onto a grid.

A `Linear` postpones rounding. Scaling by a constant, adding one and clamping only change its
coefficients, so a bias, a batch normalization and a ReLU all fold into one requantization.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import numpy.typing as npt

from diastole import dsl
from diastole.compiler.dsl import ir
from diastole.compiler.importers.floating.ops import (
    Array,
    Move,
    Reshape,
    Shape,
    compact,
    replaced,
    require,
)
from diastole.compiler.quantized.scales import split

Range = tuple[float, float]
Reader = Callable[[tuple[dsl.Axis, ...]], dsl.Operand]
_SUM_FRACTION_BITS = 20
"""How much finer than an int8 result its terms are added."""
_OFFSET_ERROR = 1 / 64
"""The part of a step that rounding an offset may lose."""
_TINY, _HUGE = 1e-30, 1e39
"""Infinities become `_HUGE`, which is just beyond float32."""


def grid_for(span: Range, dtype: dsl.DType) -> dsl.Quantization:
    """int8 spends all of its steps on `span`. Wider types are symmetric, so products fit."""
    low, high = max(min(span[0], 0), -_HUGE), min(max(span[1], 0), _HUGE)
    if dtype is not dsl.i8:
        return dsl.Quantization(max(-low, high, _TINY) / dtype.high, 0, dtype)
    scale = max(high - low, _TINY) / 255
    return dsl.Quantization(scale, round(-128 - low / scale), dtype)


def span_of(grid: dsl.Quantization) -> Range:
    low, high = grid.dequantize([grid.dtype.low, grid.dtype.high])
    return float(low), float(high)


@dataclass(frozen=True)
class Stored:
    """A tensor whose elements all lie on one grid."""

    tensor: dsl.Tensor
    grid: dsl.Quantization
    clamped_to: int | None = None
    """How many steps from zero its elements were clamped to, if to less than their type holds."""

    @property
    def reach(self) -> int:
        """How many steps an element can lie from the zero point."""
        return self.clamped_to or abs(self.grid.zero_point) - self.tensor.dtype.low

    def linear(self) -> Linear:
        kind, scale = self.tensor.dtype, self.grid.scale
        term = Term(self.tensor, np.asarray(scale), kind.low, kind.high)
        return Linear(self.tensor.shape, (term,), np.asarray(-self.grid.zero_point * scale))


@dataclass(frozen=True)
class Term:
    """`tensor * scale`, where the tensor's elements lie from `low` to `high`."""

    tensor: dsl.Tensor
    scale: Array
    low: int
    high: int
    loose: bool = False
    """Whether real elements stay so far inside those bounds that they say nothing of the range."""


@dataclass(frozen=True)
class Linear:
    """`clamp(sum(terms) + offset, low, high)`, everything broadcast to `shape`."""

    shape: Shape
    terms: tuple[Term, ...]
    offset: Array = field(default_factory=lambda: np.zeros(()))
    low: float = -math.inf
    high: float = math.inf
    layer: str = ""
    """The layer that the rounding belongs to; empty if none is waiting for it."""

    @property
    def clamped(self) -> bool:
        return self.low > -math.inf or self.high < math.inf

    @property
    def accumulated(self) -> bool:
        """Whether it holds full-size int32 sums, which should be rounded soon and only once."""
        size = math.prod(self.shape)
        return any(t.tensor.dtype is dsl.i32 and t.tensor.size == size for t in self.terms)

    @property
    def loose(self) -> bool:
        """Whether its bounds are too far from its real range to round by."""
        return any(term.loose for term in self.terms) and math.inf in (-self.low, self.high)

    @property
    def shareable(self) -> bool:
        """Whether several consumers can read it without repeating work."""
        return len(self.terms) <= 1 and not self.accumulated and not self.clamped

    def times(self, factor: Array) -> Linear:
        """A clamped value takes only a positive scalar."""
        terms = tuple(replace(term, scale=term.scale * factor) for term in self.terms)
        shape = np.broadcast_shapes(self.shape, factor.shape)
        gain = float(factor.flat[0]) if self.clamped else 1
        return Linear(
            shape, terms, self.offset * factor, self.low * gain, self.high * gain, self.layer
        )

    def plus(self, other: Linear) -> Linear:
        """`other` is not clamped; if this one is, `other` is a scalar constant."""
        shape = np.broadcast_shapes(self.shape, other.shape)
        shift = float(other.offset.flat[0]) if self.clamped else 0
        layer = other.layer if other.accumulated else self.layer or other.layer
        terms, offset = self.terms + other.terms, self.offset + other.offset
        return Linear(shape, terms, offset, self.low + shift, self.high + shift, layer)

    def clamp(self, low: float, high: float) -> Linear:
        return replace(self, low=min(max(self.low, low), high), high=min(max(self.high, low), high))

    def moved(self, op: Move, move: Callable[[dsl.Tensor], dsl.Tensor]) -> Linear | None:
        """`op` applied before rounding, unless that would blow the coefficients up."""
        if any(term.tensor.shape != self.shape for term in self.terms):
            return None
        before = [self.offset, *(term.scale for term in self.terms)]
        if (after := _moved_coefficients(before, self.shape, op)) is None:
            return None
        offset, *scales = after
        terms = tuple(
            replace(term, tensor=move(term.tensor), scale=scale)
            for term, scale in zip(self.terms, scales, strict=True)
        )
        return replace(self, shape=op.shape(self.shape), terms=terms, offset=offset)

    def with_significant_terms(self, step: float) -> Linear:
        """With each term large enough to move the result by several of these steps."""
        terms = []
        for term in self.terms:
            least = 16 * step / max(-term.low, term.high, 1)
            faint = np.abs(term.scale).max() < least
            terms.append(replace(term, scale=np.full_like(term.scale, least)) if faint else term)
        return replace(self, terms=tuple(terms))

    def is_stored(self, dtype: dsl.DType) -> bool:
        """Whether this is one whole tensor of `dtype`, whatever its coefficients."""
        held = [(term.tensor.shape, term.tensor.dtype) for term in self.terms]
        return held == [(self.shape, dtype)] and not self.clamped

    def bounds(self) -> Range:
        """No input takes the value outside these."""
        low = high = self.offset
        for term in self.terms:
            ends = term.scale * term.low, term.scale * term.high
            low, high = low + np.minimum(*ends), high + np.maximum(*ends)
        least, most = np.clip([low.min(), high.max()], self.low, self.high)
        return float(least), float(most)

    def grid(self) -> dsl.Quantization | None:
        """The grid on which this is exactly one int8 or int16 tensor, its clamp aside."""
        if len(self.terms) != 1:
            return None
        tensor, scale, offset = self.terms[0].tensor, self.terms[0].scale, self.offset
        if tensor.dtype is dsl.i32 or tensor.shape != self.shape or np.ptp(scale) or np.ptp(offset):
            return None
        if not _TINY / 65536 < (step := float(scale.flat[0])) < _HUGE:
            return None
        zero = -float(offset.flat[0]) / step
        inside = tensor.dtype.low - 0.5 < zero < tensor.dtype.high + 0.5
        if not inside or abs(zero - round(zero)) > 1e-4:
            return None
        return dsl.Quantization(step, round(zero), tensor.dtype)


def of_constant(data: Array) -> Linear:
    values = np.asarray(compact(data), np.float64)
    require(not np.isnan(values).any(), "a constant holds NaN")
    return Linear(data.shape, (), values.clip(-_HUGE, _HUGE))


def of_sums(tensor: dsl.Tensor, scale: npt.ArrayLike, reach: int, *, loose: bool = False) -> Linear:
    """An int32 tensor whose magnitudes are at most `reach`."""
    reach = min(reach, dsl.i32.high)
    term = Term(tensor, np.asarray(scale, np.float64), -reach, reach, loose)
    return Linear(tensor.shape, (term,), layer=tensor.node.layer)


def joined(name: str, parts: list[Linear], axis: int) -> Linear:
    """Stored `parts` end to end, each element keeping its coefficients."""
    tensor = dsl.concatenate([part.terms[0].tensor for part in parts], axis, name=name)

    def join(arrays: list[Array]) -> Array:
        sides = np.broadcast_shapes(
            *(replaced((1,) * (tensor.ndim - a.ndim) + a.shape, axis, 1) for a in arrays)
        )
        shapes = (replaced(sides, axis, part.shape[axis]) for part in parts)
        return np.concatenate(list(map(np.broadcast_to, arrays, shapes)), axis)

    scale = join([part.terms[0].scale for part in parts])
    term = Term(tensor, scale, tensor.dtype.low, tensor.dtype.high)
    return Linear(tensor.shape, (term,), join([part.offset for part in parts]))


def _moved_coefficients(arrays: list[Array], shape: Shape, op: Move) -> list[Array] | None:
    """Coefficients that broadcast to `shape`, moved; None if that takes a copy at full size."""
    views = [np.broadcast_to(array, shape) for array in arrays]
    if not isinstance(op, Reshape):
        return [compact(op.evaluate(view)) for view in views]
    try:
        return [compact(view.reshape(op.target, copy=False)) for view in views]
    except ValueError:
        return None


def reader(integers: npt.ArrayLike, name: str) -> Reader:
    """Reads broadcast constants at a position: a literal if they are all the same."""
    values = np.asarray(integers).astype(np.int64)
    if not np.ptp(values):
        return lambda at: int(values.flat[0])
    tensor = dsl.constant(values, name=name)
    return lambda at: dsl.broadcast_read(tensor, at)


def store(name: str, value: Linear, grid: dsl.Quantization) -> Stored:
    """`value` rounded onto `grid`, and saturated."""
    coefficients = (value.offset, *(term.scale for term in value.terms))
    require(all(np.isfinite(array).all() for array in coefficients), "its values are not finite")
    if not value.terms:
        data = np.broadcast_to(grid.quantize(value.offset.clip(value.low, value.high)), value.shape)
        return Stored(dsl.lazy_constant(name, value.shape, grid.dtype, data.view), grid)
    if len(value.terms) > 1:
        value = _summed(name, value, grid)
    return Stored(_requantized(name, value, grid), grid)


def _summed(name: str, value: Linear, grid: dsl.Quantization) -> Linear:
    """The terms added on one int32 scale, a pass for each."""
    reach = sum(float(np.abs(term.scale).max()) * max(-term.low, term.high) for term in value.terms)
    # An offset beyond this saturates the result anyway, as a mask's minus infinity does.
    farthest = reach + max(map(abs, span_of(grid)))
    value = replace(value, offset=value.offset.clip(-farthest, farthest))
    reach += float(np.abs(value.offset).max())
    fraction_bits = _SUM_FRACTION_BITS if grid.dtype is dsl.i8 else 0
    unit = max(grid.scale / 2**fraction_bits, reach / 2**30)
    # Small terms go first, to be computed once; sums go last, to be read where they are made.
    terms = sorted(value.terms, key=lambda term: (term.tensor.size, term.tensor.dtype.size_bytes))
    partial = reader(np.rint(value.offset / unit), f"{name}/offset")
    shape = value.offset.shape
    for term in terms:
        ratio = split(term.scale / unit)
        multiplier, shift = (
            reader(ratio[0], f"{name}/multiplier"),
            reader(ratio[1], f"{name}/shift"),
        )
        shape = np.broadcast_shapes(shape, term.tensor.shape, term.scale.shape)
        total = _add_scaled(f"{name}/sum", shape, term.tensor, multiplier, shift, partial)
        partial = _tensor_reader(total)
    summed = Term(total, np.asarray(unit), -(1 << 30), 1 << 30)
    return replace(value, terms=(summed,), offset=np.zeros(()))


def _tensor_reader(tensor: dsl.Tensor) -> Reader:
    return lambda at: dsl.broadcast_read(tensor, at)


def _add_scaled(
    name: str, shape: Shape, x: dsl.Tensor, multiplier: Reader, shift: Reader, rest: Reader
) -> dsl.Tensor:
    return dsl.compute(
        name,
        shape,
        dsl.i32,
        lambda *at: dsl.scale(dsl.broadcast_read(x, at), multiplier(at), shift(at)) + rest(at),
    )


def _requantized(name: str, value: Linear, grid: dsl.Quantization) -> dsl.Tensor:
    """`clamp((x + before) * ratio + after)`, which is one pass of the vector engine."""
    term, kind, shape = value.terms[0], grid.dtype, value.shape
    x, ratio, offset = term.tensor, term.scale / grid.scale, value.offset / grid.scale
    ratio = np.where(np.abs(ratio - 1) < 1e-6, 1.0, ratio)
    low, high = grid.literal(value.low), grid.literal(value.high)
    if isinstance(x.node, ir.Reshaped) and x.shape == shape and x.dtype is dsl.i32:
        # In the shape that they were made in, sums are rounded without being stored first.
        source = x.node.source
        if moved := _moved_coefficients([ratio, offset], shape, Reshape(source.shape)):
            x, shape, (ratio, offset) = dsl.Tensor(source), source.shape, moved
    before, after = _split_offset(offset, ratio, max(-term.low, term.high))
    after = after + grid.zero_point
    unchanged = (ratio == 1).all() and not (before + after).any()
    if unchanged and (x.dtype, x.shape, low, high) == (kind, shape, kind.low, kind.high):
        return dsl.reshape(x, value.shape)
    multipliers, shifts = (np.ones(()), np.zeros(())) if (ratio == 1).all() else split(ratio)
    if unchanged:
        before = after = np.zeros(())
    bias, zero = reader(before, f"{name}/bias"), reader(after, f"{name}/zero")
    multiplier, shift = reader(multipliers, f"{name}/multiplier"), reader(shifts, f"{name}/shift")

    def element(*at: dsl.Axis) -> dsl.Value:
        result = dsl.scale(dsl.broadcast_read(x, at) + bias(at), multiplier(at), shift(at))
        result = result + zero(at)
        result = dsl.maximum(result, low) if low > kind.low else result
        return dsl.minimum(result, high) if high < kind.high else result

    return dsl.reshape(dsl.compute(name, shape, kind, element), value.shape)


def _split_offset(offset: Array, ratio: Array, reach: int) -> tuple[Array, Array]:
    """Integers with `before * ratio + after ~ offset`; `after` is zero wherever that will do."""
    room = max(min(dsl.i32.high - reach, 1 << 30), 1 << 20)
    divisor = np.where(ratio == 0, _TINY, ratio)
    before = np.rint(offset / divisor).clip(-room, room)
    if (np.abs(before * ratio - offset) <= _OFFSET_ERROR).all():
        return before, np.zeros(())
    # A step of the operand is coarse, or a channel is all but dead. Among a few values of `before`,
    # one leaves a remainder that is nearly whole: only the ratio's fraction moves that remainder.
    drift = ratio - np.rint(ratio)
    drift = np.where(np.abs(drift) < 1e-4, divisor, drift)
    nearest = np.rint((offset - np.rint(offset)) / drift).clip(-room + 16, room - 16)
    tries = nearest + np.array(sorted(range(-16, 17), key=abs)).reshape(-1, *[1] * nearest.ndim)
    left = offset - tries * ratio
    best = np.maximum(np.abs(left - np.rint(left)), _OFFSET_ERROR).argmin(0, keepdims=True)
    before = np.take_along_axis(tries, best, 0)[0]
    return before, np.rint(offset - before * ratio).clip(-(1 << 30), 1 << 30)
