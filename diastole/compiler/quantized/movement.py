"""Operators that move integers without changing them, and bilinear resizing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from diastole import dsl
from diastole.compiler.dsl.diagnostics import refusal
from diastole.dsa.fixed import Values

POSITION_BITS = 10
"""The fraction bits of a position in `resize_bilinear`."""
_MANY_CHANNELS = 16
"""From here on, a weight for each pixel and corner is small beside the pixel itself."""


def crop(
    name: str,
    x: dsl.Tensor,
    starts: Sequence[int],
    shape: Sequence[int],
    steps: Sequence[int] | None = None,
    fill: int | None = None,
) -> dsl.Tensor:
    """Element `i` is `x[start + i * step]` in each dimension, or `fill` outside `x`."""
    strides = [1] * x.ndim if steps is None else steps
    if not len(starts) == len(shape) == len(strides) == x.ndim:
        raise refusal(f"{name!r} needs a start and a size for each dimension of {list(x.shape)}.")
    if tuple(shape) == x.shape and not any(starts) and all(step == 1 for step in strides):
        return x
    source = x if fill is None else x.padded(fill)

    def element(*position: dsl.Axis) -> dsl.Value:
        moved = zip(position, strides, starts, strict=True)
        return source[tuple(i * step + start for i, step, start in moved)]

    return dsl.compute(name, shape, x.dtype, element)


def pad(name: str, x: dsl.Tensor, widths: Sequence[Sequence[int]], value: int) -> dsl.Tensor:
    """`x` with (before, after) cells of `value` in each dimension."""
    shape = [extent + sum(pair) for extent, pair in zip(x.shape, widths, strict=True)]
    return crop(name, x, [-before for before, _ in widths], shape, fill=value)


def transpose(name: str, x: dsl.Tensor, order: Sequence[int]) -> dsl.Tensor:
    """A mere reshape where only dimensions of one element move."""
    moved = [d for d in order if x.shape[d] > 1]
    if moved == sorted(moved):
        return dsl.reshape(x, [x.shape[d] for d in order])
    return dsl.transpose(x, order, name=name)


def repeat(name: str, x: dsl.Tensor, times: Sequence[int], *, whole: bool) -> dsl.Tensor:
    """Each dimension `times` as long: by repeating the `whole` of it, or else each element."""
    if all(count == 1 for count in times):
        return x
    shape: list[int] = []
    read: list[int] = []
    for extent, count in zip(x.shape, times, strict=True):
        read.append(len(shape) + (whole and count != 1))
        shape += [extent] if count == 1 else [count, extent] if whole else [extent, count]
    copies = dsl.compute(name, shape, x.dtype, lambda *at: x[tuple(at[d] for d in read)])
    return dsl.reshape(copies, [e * count for e, count in zip(x.shape, times, strict=True)])


def take(name: str, x: dsl.Tensor, dimension: int, indices: npt.ArrayLike) -> dsl.Tensor:
    """The slices of `x` at a list of indices that is known in advance."""
    wanted, extent = np.asarray(indices, np.int64).reshape(-1), x.shape[dimension]
    if wanted.size == 0 or wanted.min() < 0 or wanted.max() >= extent:
        raise refusal(f"{name!r} needs indices from 0 to {extent - 1}.")
    if np.array_equal(wanted, np.arange(extent)):
        return x
    return dsl.gather(x, dsl.constant(wanted), dimension, name=name)


def take_points(name: str, x: dsl.Tensor, indices: dsl.Tensor, batch_rank: int) -> dsl.Tensor:
    """`x[i, j, ...]` for each row `i, j` of `indices`. Both may start with the same batch.

    An index out of range takes the nearest one.
    """
    sides = x.shape[: batch_rank + indices.shape[-1]]

    def flat(*at: dsl.Axis) -> dsl.Operand:
        listed = enumerate(sides[batch_rank:])
        point = [*at[:batch_rank], *(dsl.clamp(indices[(*at, d)], 0, e - 1) for d, e in listed)]
        return sum(index * math.prod(sides[d + 1 :]) for d, index in enumerate(point))

    positions = dsl.compute(f"{name}_positions", indices.shape[:-1], dsl.i32, flat)
    return dsl.gather(dsl.reshape(x, (-1, *x.shape[len(sides) :])), positions, name=name)


def resize_bilinear(
    name: str, x: dsl.Tensor, rows: Values, columns: Values, *, unsigned: bool = False
) -> dsl.Tensor:
    """Sample NHWC at positions with `POSITION_BITS` fraction bits, clamped to the edges.

    Ties go away from zero, or up if `unsigned`.
    """
    down, across = _blend(rows, x.shape[1]), _blend(columns, x.shape[2])
    # Columns are dearer to gather than rows, so they are gathered while there are fewer rows.
    sides = [("rows", 1, down), ("columns", 2, across)]
    taps = x
    for side, dimension, blend in sides if down.taps.size < x.shape[1] else sides[::-1]:
        taps = take(f"{name}_{side}", taps, dimension, blend.taps)
    # A power of two that all weights share changes no rounding, and without it they may fit int8.
    shared = [int(np.gcd.reduce(blend.weights, axis=None)) for blend in (down, across)]
    bits = 2 * POSITION_BITS - (shared[0] * shared[1]).bit_length() + 1
    vertical, horizontal = (
        dsl.constant(blend.weights // factor, name=f"{name}_weights")
        for blend, factor in zip((down, across), shared, strict=True)
    )
    r, s = dsl.axis(2, "r"), dsl.axis(2, "s")
    origin = -128 if unsigned else 0

    def element(
        n: dsl.Axis, p: dsl.Axis, a: dsl.Axis, q: dsl.Axis, b: dsl.Axis, c: dsl.Axis
    ) -> dsl.Value:
        def blended(value: dsl.Value) -> dsl.Value:
            first = dsl.broadcast_read(vertical, (p, a, r))
            second = dsl.broadcast_read(horizontal, (q, b, s))
            if down.step == across.step == 1 or x.shape[3] >= _MANY_CHANNELS:
                return dsl.sum(value * (first * second), (r, s), wrap=True)
            return dsl.sum(dsl.sum(value * second, s, wrap=True) * first, r, wrap=True)

        cell = taps[n, p + r * down.step, q + s * across.step, c] - origin
        if x.dtype is dsl.i8 or bits <= 15:
            return dsl.rounding_shift(blended(cell), bits) + origin
        # The sum can have 36 bits. Of its lowest 8, rounding needs only whether any is set.
        high, low = blended(cell >> 8), blended(cell & 255)
        total = (high + (low >> 8)) * 2 + ((low & 255) != 0)
        return dsl.rounding_shift(total, bits - 7)

    batch, depth = x.shape[0], x.shape[3]
    shape = (batch, down.count, down.phases, across.count, across.phases, depth)
    whole = dsl.compute(name, shape, x.dtype, element)
    whole = dsl.reshape(whole, (batch, down.count * down.phases, -1, depth))
    size = (batch, rows.size, columns.size, depth)
    return crop(f"{name}_cropped", whole, (0, down.skip, across.skip, 0), size)


@dataclass(frozen=True)
class _Blend:
    """Place `j` blends taps `j` and `j + step` in `phases` ways. `skip` are spare."""

    taps: Values
    step: int
    weights: Values
    """By place (or one for all), phase and tap."""
    count: int
    skip: int

    @property
    def phases(self) -> int:
        return int(self.weights.shape[1])


def _blend(positions: Values, extent: int) -> _Blend:
    one = 1 << POSITION_BITS
    pitch = int(positions[1] - positions[0]) if positions.size > 1 else one
    first = int(positions[0]) >> POSITION_BITS
    if pitch > 0 and one % pitch == 0 and (np.diff(positions) == pitch).all():
        # Enlarging by a power of two: neighbouring outputs share their two taps.
        skip, rest = divmod(int(positions[0]) % one, pitch)
        fractions = (np.arange(one // pitch) * pitch + rest)[None]
        count = (int(positions[-1]) >> POSITION_BITS) - first + 1
        taps, step = first + np.arange(count + 1), 1
    else:
        fractions, count, skip = (positions % one)[:, None], positions.size, 0
        taps, step = np.add.outer((0, 1), positions >> POSITION_BITS).reshape(-1), count
    weights = np.stack([one - fractions, fractions], axis=-1)
    return _Blend(np.clip(taps, 0, extent - 1), step, weights, count, skip)
