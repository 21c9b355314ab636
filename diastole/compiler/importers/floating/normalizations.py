"""Softmax and normalization in the DSL, on int8 or int16 operands."""

import math
from collections.abc import Callable

import numpy as np

from diastole import dsl
from diastole.compiler.importers.floating import ops, tables
from diastole.compiler.importers.floating.flags import Flags
from diastole.compiler.importers.floating.linear import Linear, Range, Stored, Term
from diastole.compiler.importers.floating.ops import Shape

_EXPONENT_STEP = 1 / 25
"""The spacing of the table of exponentials for wide scores: e**-10.2 is a step of int16."""
_MOST_DEVIATIONS = 64
"""A normalized element saturates this many root mean squares from zero."""


def _per_row(
    name: str,
    dtype: dsl.DType,
    axes: Shape,
    x: dsl.Tensor,
    reduction: Callable[[dsl.Value, list[dsl.Axis], tuple[dsl.Axis, ...]], dsl.Value],
) -> dsl.Tensor:
    """`reduction(element, its axes, position)` for each row of `x` along `axes`."""
    over = {axis: dsl.axis(x.shape[axis]) for axis in axes}

    def element(*at: dsl.Axis) -> dsl.Value:
        seen = x[tuple(over.get(axis, index) for axis, index in enumerate(at))]
        return reduction(seen, list(over.values()), at)

    return dsl.compute(name, ops.Reduce(axes, "sum").shape(x.shape), dtype, element)


def softmax(
    name: str, axes: Shape, x: Stored, mask: Flags | None, out: dsl.Quantization, *, precise: bool
) -> Stored:
    """`precise` interpolates in the table of exponentials, whose entries are 4% apart."""
    scores, count = x.tensor, math.prod(x.tensor.shape[axis] for axis in axes)
    # An int8 indexes the table itself. Then the table is wide, and the result within a step.
    direct = scores.dtype is dsl.i8 and mask is None
    live_rows = None
    if mask is not None:
        scores, live_rows = _masked(name, axes, scores, mask)
    step = x.grid.scale if direct else _EXPONENT_STEP
    one = min((1 << 30) // count, dsl.i32.high if direct else dsl.i16.high)
    exponentials = np.rint(one * np.exp(-step * np.arange(256))).astype(np.int64)
    ratio = min(x.grid.scale / step, 256)
    if not direct:
        exponentials[-1] = 0

    def power(score: dsl.Value, most: dsl.Value) -> dsl.Value:
        if direct:
            return dsl.lookup(exponentials, most - score)
        if precise:
            place = dsl.rescale(most - score, 256 * ratio)
            return tables.between(np.append(exponentials, 0), place)
        return dsl.lookup(exponentials, dsl.rescale(most - score, ratio))

    peak = _per_row(f"{name}/max", scores.dtype, axes, scores, lambda s, over, _: dsl.max(s, over))
    powers = dsl.elementwise(f"{name}/exp", dsl.i32 if direct else dsl.i16, power, scores, peak)
    total = _per_row(
        f"{name}/total", dsl.i32, axes, powers, lambda p, over, _: dsl.sum(p, over, wrap=True)
    )
    multiplier, shift = _factors(name, dsl.reciprocal, 1 / out.scale, total)
    if live_rows is not None:
        multiplier = dsl.elementwise(
            f"{name}/live", dsl.i32, lambda live, m: dsl.select(live, m, 0), live_rows, multiplier
        )
    shares = dsl.elementwise(
        name,
        out.dtype,
        lambda p, m, s: dsl.scale(p, m, s) + out.zero_point,
        powers,
        multiplier,
        shift,
    )
    return Stored(shares, out)


def _masked(
    name: str, axes: Shape, scores: dsl.Tensor, mask: Flags
) -> tuple[dsl.Tensor, dsl.Tensor | None]:
    """The scores after `mask`; and which rows are not minus infinity throughout, if any can be.

    In each row, the elements at the highest level that the mask has there take part. They keep
    their scores unless that level absorbs them, and then they tie.
    """
    levels, entries = np.unique(mask.levels, return_inverse=True)
    ranks = mask.mapped(f"{name}/rank", entries)
    absorbing = int(np.count_nonzero(levels <= ops.ABSORBING))
    top = _per_row(f"{name}/top_rank", dsl.i8, axes, ranks, lambda r, over, _: dsl.max(r, over))
    keep = dsl.elementwise(
        f"{name}/keep", dsl.i8, lambda r, t: r >= dsl.maximum(t, absorbing), ranks, top
    )
    if absorbing > 1:
        fill = dsl.elementwise(
            f"{name}/fill", dsl.i16, lambda r, t: dsl.select(r == t, 0, dsl.i16.low), ranks, top
        )
        scores = dsl.elementwise(f"{name}/masked", dsl.i16, dsl.select, keep, scores, fill)
    else:
        scores = dsl.elementwise(
            f"{name}/masked", dsl.i16, lambda k, s: dsl.select(k, s, dsl.i16.low), keep, scores
        )
    return scores, top if np.isneginf(levels[0]) else None


def softmax_span(span: Range, masked: bool) -> Range:
    """The span for wide scores, with room below for masked ones to vanish from the table."""
    return (span[0] - 256 * _EXPONENT_STEP, span[1]) if masked else span


def _factors(
    name: str,
    inverse: Callable[[dsl.Value], tuple[dsl.Value, dsl.Value]],
    gain: float,
    rows: dsl.Tensor,
    extra_shift: dsl.Tensor | None = None,
) -> tuple[dsl.Tensor, dsl.Tensor]:
    """For each row, the multiplier and shift of `gain` times `inverse`."""
    fraction, exponent = math.frexp(gain)

    def bits(row: dsl.Value, extra: dsl.Operand = 0) -> dsl.Value:
        return dsl.clamp(inverse(row)[1] + extra - exponent, 0, 63)

    multiplier = dsl.elementwise(
        f"{name}/multiplier", dsl.i32, lambda row: dsl.rescale(inverse(row)[0], fraction), rows
    )
    operands = (rows,) if extra_shift is None else (rows, extra_shift)
    return multiplier, dsl.elementwise(f"{name}/shift", dsl.i8, bits, *operands)


def normalize(name: str, op: ops.Normalize, x: Stored) -> Linear:
    """The result is int16. `x` has a zero point of 0.

    Rows of a transformer differ a thousandfold in size, so each gets its own shift: a rough sum of
    squares says how few bits the real one must drop to fit.
    """
    count = math.prod(x.tensor.shape[axis] for axis in op.axes)
    epsilon = min(op.epsilon / x.grid.scale**2, 2.0**56)
    least = max(math.frexp(epsilon)[1] - 28, 0)
    rough_bits = max(count.bit_length(), least) + 1
    slack = count + math.ceil(epsilon / 2**rough_bits)

    def half_shift(d: dsl.Value, over: list[dsl.Axis], _: object) -> dsl.Value:
        rough = dsl.sum(dsl.scale(d, d, rough_bits), over, wrap=True) + slack
        return dsl.maximum((rough_bits + 3 - dsl.leading_zeros(rough)) >> 1, (least + 1) // 2)

    half = _per_row(f"{name}/half_shift", dsl.i8, op.axes, x.tensor, half_shift)
    drop = dsl.elementwise(f"{name}/drop", dsl.i8, lambda h: 2 * h, half)

    def squares(d: dsl.Value, over: list[dsl.Axis], at: tuple[dsl.Axis, ...]) -> dsl.Value:
        floor = dsl.rounding_shift(round(epsilon / 2**least), drop[at] - least)
        return dsl.sum(dsl.scale(d, d, drop[at]), over, wrap=True) + floor

    total = _per_row(f"{name}/squares", dsl.i32, op.axes, x.tensor, squares)
    step = min(1, _MOST_DEVIATIONS / math.sqrt(count)) / dsl.i16.high
    multiplier, shift = _factors(name, dsl.reciprocal_sqrt, 1 / step, total, half)
    unit = dsl.elementwise(name, dsl.i16, dsl.scale, x.tensor, multiplier, shift)
    term = Term(unit, np.asarray(step), dsl.i16.low, dsl.i16.high)
    return Linear(unit.shape, (term,), layer=unit.node.layer)
