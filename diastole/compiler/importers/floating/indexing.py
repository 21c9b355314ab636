"""Layers that pick or rearrange elements, spelled in the graph's operators."""

import math
from collections.abc import Sequence

import numpy as np

from diastole.compiler.importers.floating import ops
from diastole.compiler.importers.floating.graph import (
    MAX_FOLDED_ELEMENTS,
    Builder,
    Value,
    axis_of,
    constant,
)
from diastole.compiler.importers.floating.ops import Array, Pads, Shape, require

MAX_RESAMPLED_SIDE = 1 << 16


def pad(b: Builder, x: Value, pads: Pads, mode: str = "constant", fill: float = 0.0) -> Value:
    """`mode` is NumPy's. Negative padding crops."""
    require(len(pads) == x.rank, f"it pads {len(pads)} of {x.rank} dimensions")
    for axis, (before, after) in enumerate(pads):
        x = b.slice(x, axis, slice(max(-before, 0), max(x.shape[axis] + min(after, 0), 0)))
    widths = {
        axis: (max(before, 0), max(after, 0))
        for axis, (before, after) in enumerate(pads)
        if max(before, after) > 0
    }
    if mode == "constant":
        require(not math.isnan(fill), "it pads with NaN")
        return b.node(ops.Pad(tuple(widths), tuple(widths.values()), fill), x) if widths else x
    for axis, width in widths.items():
        require(0 < x.shape[axis] <= MAX_RESAMPLED_SIDE - sum(width), "its padding is too wide")
        x = take(b, x, axis, np.pad(np.arange(x.shape[axis]), width, mode))  # type: ignore[call-overload]
    return x


def take(b: Builder, x: Value, axis: int, indices: Array) -> Value:
    """NumPy's `take`, as a few slices where the indices allow."""
    axis = axis_of(axis, x.rank)
    side, flat = x.shape[axis], indices.astype(np.int64).ravel()
    require(((-side <= flat) & (flat < side)).all(), f"an index is outside {side} elements")
    flat = np.where(flat < 0, flat + side, flat)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if x.is_constant and flat.size:
        picked = ops.Resample((axis,), flat[:, None], np.ones((flat.size, 1), bool))
        return b.reshape(b.node(picked, x), shape)
    if not flat.size:
        return constant(np.zeros(shape, np.float32))
    repeats = flat.size // side
    if repeats and np.array_equal(flat, np.arange(side).repeat(repeats)):
        split = b.reshape(x, (*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]))
        return b.reshape(b.broadcast(split, ops.replaced(split.shape, axis + 1, repeats)), shape)
    if (runs := _runs(flat, most=4)) is None:
        return b.reshape(resample(b, x, axis, flat[:, None], np.ones((flat.size, 1))), shape)
    parts = []
    for start, step, count in runs:
        stop = start + (step * count or 1)
        part = b.slice(x, axis, slice(start, stop if stop >= 0 else None, step or 1))
        parts.append(b.broadcast(part, ops.replaced(part.shape, axis, count)))
    return b.reshape(b.concat(parts, axis), shape)


def gather(b: Builder, x: Value, axis: int, indices: Value) -> Value:
    """NumPy's `take`, whether the indices are constant or computed."""
    if indices.is_constant:
        return take(b, x, axis, known_indices(indices))
    axis = axis_of(axis, x.rank)
    rows = b.node(ops.Gather(), b.move_axis(x, axis, 0), indices)
    before = range(indices.rank, indices.rank + axis)
    return b.transpose(rows, (*before, *range(indices.rank), *range(before.stop, rows.rank)))


def gather_at(b: Builder, x: Value, coordinates: Sequence[Value]) -> Value:
    """`x[i, j, ...]` for coordinates in its leading dimensions, which broadcast together."""
    if not all(coordinate.is_constant for coordinate in coordinates):
        return b.node(ops.Gather(), x, *coordinates)
    ops.Gather().shape(x.shape, *(coordinate.shape for coordinate in coordinates))
    points = np.stack(np.broadcast_arrays(*map(known_indices, coordinates)), -1)
    points, sides = _points(x, constant(points))
    rows = b.reshape(x, (math.prod(sides), *x.shape[len(sides) :]))
    return take(b, rows, 0, np.asarray(np.ravel_multi_index(tuple(points.T), sides)).T)


def positions(shape: Shape, axis: int) -> Value:
    """Each element's own index along `axis`, to broadcast against `shape`."""
    return constant(np.arange(shape[axis]).reshape(ops.replaced((1,) * len(shape), axis, -1)))


def known_indices(indices: Value) -> Array:
    if not indices.is_constant:
        raise ops.UnsupportedError("its addresses depend on data")
    require(indices.data.dtype.kind in "iu", "its indices are not integers")
    require(indices.size <= MAX_FOLDED_ELEMENTS, "it has too many indices")
    return indices.data.astype(np.int64)


def _points(x: Value, indices: Value) -> tuple[Array, Shape]:
    """Coordinates in the leading dimensions of `x`, along the last axis; and those dimensions."""
    points = known_indices(indices)
    require(points.ndim and 0 < points.shape[-1] <= x.rank, "its indices do not fit its input")
    sides = x.shape[: points.shape[-1]]
    require(((points >= np.negative(sides)) & (points < sides)).all(), "an index is out of range")
    return points % sides, sides


def take_points(b: Builder, x: Value, indices: Value, batch_rank: int = 0) -> Value:
    """`x[i, j, ...]` for each row `i, j` of `indices`. Both may start with the same batch."""
    require(
        0 <= batch_rank < indices.rank and 0 < indices.shape[-1] <= x.rank - batch_rank,
        "its indices do not fit its input",
    )
    shape = indices.shape[:-1]
    columns = split(b, indices, -1, [1] * indices.shape[-1])
    batch = [positions(shape, axis) for axis in range(batch_rank)]
    return gather_at(b, x, batch + [b.reshape(column, shape) for column in columns])


def put_points(b: Builder, x: Value, indices: Value, updates: Value) -> Value:
    """`x` after `x[i, j, ...] = update`, as exporters write an assignment to a slice."""
    points, sides = _points(x, indices)
    if not points.size:
        return x
    points = points.reshape(-1, len(sides))
    corner, extents = points.min(0), np.ptp(points, 0) + 1
    if len(points) != extents.prod() or (points != np.argwhere(np.ones(extents)) + corner).any():
        raise ops.UnsupportedError("it writes to places that are not one block")
    block = b.reshape(updates, (*extents, *x.shape[len(sides) :]))
    spans = [slice(int(at), int(at + n)) for at, n in zip(corner, extents, strict=True)]
    surroundings = [x]
    for axis, span in enumerate(spans[:-1]):
        surroundings.append(b.slice(surroundings[-1], axis, span))
    for axis, span in reversed(list(enumerate(spans))):
        before, after = (
            b.slice(surroundings[axis], axis, part)
            for part in (slice(span.start), slice(span.stop, None))
        )
        block = b.concat([before, block, after], axis)
    return block


def progression(start: float, stop: float, step: float) -> Value:
    require(step and (stop - start) / step <= MAX_FOLDED_ELEMENTS, "its range is too long")
    return constant(start + step * np.arange(math.ceil(max((stop - start) / step, 0))))


def _runs(indices: Array, most: int) -> list[tuple[int, int, int]] | None:
    """`indices` as at most `most` progressions: start, step and count."""
    runs: list[tuple[int, int, int]] = []
    while indices.size and len(runs) < most:
        steps = np.diff(indices)
        changes = np.flatnonzero(steps != steps[:1])
        count = int(changes[0]) + 1 if changes.size else indices.size
        runs.append((int(indices[0]), int(steps[0]) if steps.size else 1, count))
        indices = indices[count:]
    return None if indices.size else runs


def resample(b: Builder, x: Value, axis: int, sources: Array, weights: Array) -> Value:
    """With the period that needs the fewest products, which may leave spare results to crop."""
    count, side = len(sources), x.shape[axis]

    def with_phases(phases: int) -> ops.Resample:
        spare = ((0, -count % phases), (0, 0))
        period = phases, round(phases * side / count)
        return ops.Resample((axis,), np.pad(sources, spare, "edge"), np.pad(weights, spare), period)

    def products(op: ops.Resample) -> int:
        cropping = 1 if len(op.sources) > count else 0
        return len(op.sources) * (int(np.ptp(op.distances())) + 1 + cropping)

    exact = count // math.gcd(count, side)
    best = min(map(with_phases, (exact, *range(1, min(count, 64)))), key=products)
    if products(best) > 1 << 22:
        raise ops.UnsupportedError("it picks from too long an axis without a regular pattern")
    return b.slice(b.node(best, x), axis, slice(count))


def interpolate(
    b: Builder, x: Value, axis: int, places: Array, cubic: float | None = None
) -> Value:
    """`x` at fractional `places`, linearly or with a `cubic` coefficient. Edges repeat."""
    reach = 1 if cubic is None else 2
    sources = np.floor(places).astype(np.int64)[:, None] + np.arange(1 - reach, 1 + reach)
    gap = np.abs(sources - places[:, None])
    if cubic is None:
        weights = 1 - gap
    else:
        near = ((cubic + 2) * gap - (cubic + 3)) * gap * gap + 1
        weights = np.where(gap <= 1, near, cubic * (((gap - 5) * gap + 8) * gap - 4))
    return resample(b, x, axis, np.clip(sources, 0, x.shape[axis] - 1), weights)


def depth_to_space(b: Builder, x: Value, block: int, *, channels_outermost: bool = False) -> Value:
    require(x.rank == 4 and block > 0, "it needs four dimensions and a positive block size")
    batch, height, width, _ = x.shape
    if channels_outermost:
        split, order = (-1, block, block), (0, 1, 4, 2, 5, 3)
    else:
        split, order = (block, block, -1), (0, 1, 3, 2, 4, 5)
    y = b.transpose(b.reshape(x, (batch, height, width, *split)), order)
    return b.reshape(y, (batch, height * block, width * block, -1))


def space_to_depth(b: Builder, x: Value, block: int, *, channels_outermost: bool = False) -> Value:
    require(x.rank == 4 and block > 0, "it needs four dimensions and a positive block size")
    batch, height, width, channels = x.shape
    y = b.reshape(x, (batch, height // block, block, width // block, block, channels))
    y = b.transpose(y, (0, 1, 3, 5, 2, 4) if channels_outermost else (0, 1, 3, 2, 4, 5))
    return b.reshape(y, (batch, height // block, width // block, -1))


def tile(b: Builder, x: Value, repeats: Sequence[int]) -> Value:
    require(len(repeats) == x.rank and min(repeats, default=0) >= 0, "its repeats do not fit")
    for axis, count in enumerate(repeats):
        split = b.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
        repeated = b.broadcast(split, ops.replaced(split.shape, axis, count))
        x = b.reshape(repeated, ops.replaced(x.shape, axis, count * x.shape[axis]))
    return x


def split(b: Builder, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    side = x.shape[axis_of(axis, x.rank)]
    require(
        sum(sizes) == side and min(sizes, default=-1) >= 0,
        f"parts of {list(sizes)} do not make {side}",
    )
    ends = np.cumsum(sizes).tolist()
    return [b.slice(x, axis, slice(end - size, end)) for end, size in zip(ends, sizes, strict=True)]
