"""Operators that move integers without changing them, and bilinear resizing."""

import itertools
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
_MOST_RUNS = 4
"""Each run of `take` costs a vector pass over the result; beyond this the array is quicker."""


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

    def along(value: int, others: Sequence[int]) -> list[int]:
        return [value if d == dimension else other for d, other in enumerate(others)]

    times = wanted.size // extent
    if np.array_equal(wanted, np.arange(extent).repeat(times)):
        return repeat(name, x, along(times, [1] * x.ndim), whole=False)
    runs = _runs(wanted)
    if runs is not None:
        zeros, ones = [0] * x.ndim, [1] * x.ndim
        parts = [
            crop(name, x, along(start, zeros), along(count, x.shape), along(step, ones))
            for start, count, step in runs
        ]
        return parts[0] if len(parts) == 1 else dsl.concatenate(parts, dimension, name=name)
    choice = dsl.lazy_constant(
        f"{name}_choice",
        (wanted.size, extent),
        dsl.i8,
        lambda: wanted[:, None] == np.arange(extent),
        bounds=(0, 1),
    )
    k = dsl.axis(extent, "k")

    def element(*at: dsl.Axis) -> dsl.Value:
        candidate = x[(*at[:dimension], k, *at[dimension + 1 :])]
        return dsl.sum(candidate * choice[at[dimension], k], k, wrap=True)

    return dsl.compute(name, along(wanted.size, x.shape), x.dtype, element)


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
    taps = take(f"{name}_columns", take(f"{name}_rows", x, 1, down.taps), 2, across.taps)
    products = np.multiply.outer(down.weights, across.weights)
    weights = dsl.constant(products, dsl.i32, name=f"{name}_weights")
    r, s = dsl.axis(2, "r"), dsl.axis(2, "s")
    origin = -128 if unsigned else 0

    def element(
        n: dsl.Axis, p: dsl.Axis, a: dsl.Axis, q: dsl.Axis, b: dsl.Axis, c: dsl.Axis
    ) -> dsl.Value:
        cell = taps[n, p * down.step + r, q * across.step + s, c] - origin
        weight = dsl.broadcast_read(weights, (p, a, r, q, b, s))
        if x.dtype is dsl.i8:
            total = dsl.sum(cell * weight, (r, s), wrap=True)
            return dsl.rounding_shift(total, 2 * POSITION_BITS) + origin
        # The sum has 36 bits. Of its lowest 8, rounding needs to know only whether any is set.
        high, low = (dsl.sum(part * weight, (r, s), wrap=True) for part in (cell >> 8, cell & 255))
        total = (high + (low >> 8)) * 2 + ((low & 255) != 0)
        return dsl.rounding_shift(total, 2 * POSITION_BITS - 7)

    batch, depth = x.shape[0], x.shape[3]
    shape = (batch, down.count, down.phases, across.count, across.phases, depth)
    whole = dsl.compute(name, shape, x.dtype, element)
    whole = dsl.reshape(whole, (batch, down.count * down.phases, -1, depth))
    size = (batch, rows.size, columns.size, depth)
    return crop(f"{name}_cropped", whole, (0, down.skip, across.skip, 0), size)


def _runs(indices: Values) -> list[tuple[int, int, int]] | None:
    """The start, count and step of each arithmetic run, unless there are too many."""
    runs: list[tuple[int, int, int]] = []
    start = 0
    while start < indices.size:
        if len(runs) == _MOST_RUNS:
            return None
        steps = np.diff(indices[start:])
        count = 1 + sum(1 for _ in itertools.takewhile(bool, steps == steps[:1]))
        runs.append((int(indices[start]), count, int(steps[0]) if steps.size else 1))
        start += count
    return runs


@dataclass(frozen=True)
class _Blend:
    """Place `j` blends taps `j * step` and the next in `phases` ways. `skip` are spare."""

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
        taps, step = ((positions >> POSITION_BITS)[:, None] + np.arange(2)).reshape(-1), 2
    weights = np.stack([one - fractions, fractions], axis=-1)
    return _Blend(np.clip(taps, 0, extent - 1), step, weights, count, skip)
