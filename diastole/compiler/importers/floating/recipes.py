"""Layers that models name, spelled in the graph's few operators. Images are channels-last."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from scipy import special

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

FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "abs": np.abs,
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atanh": np.arctanh,
    "ceil": np.ceil,
    "cos": np.cos,
    "cosh": np.cosh,
    "erf": special.erf,
    "exp": np.exp,
    "expm1": np.expm1,
    "floor": np.floor,
    "gelu": lambda x: x * special.ndtr(x),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "hardswish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "log": np.log,
    "log1p": np.log1p,
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "round": np.rint,
    "sigmoid": special.expit,
    "sign": np.sign,
    "sin": np.sin,
    "sinh": np.sinh,
    "softplus": lambda x: np.logaddexp(x, 0),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "sqrt": np.sqrt,
    "tan": np.tan,
    "tanh": np.tanh,
    "trunc": np.trunc,
}


def unary(b: Builder, name: str, x: Value) -> Value:
    return b.function(name, FUNCTIONS[name], x)


def power(b: Builder, x: Value, exponent: Value) -> Value:
    """Squares and roots get the form in which normalizations are recognized."""
    if x.is_constant or exponent.size != 1:
        return b.function("pow", np.float_power, x, exponent)
    if exponent.scalar == 2:
        return b.mul(x, x)
    if exponent.scalar in (0.5, -0.5):
        root = unary(b, "sqrt", x)
        return root if exponent.scalar == 0.5 else b.apply("div", 1.0, root)
    return b.function("pow", np.float_power, x, exponent)


def elu(b: Builder, x: Value, alpha: float, width: float = 1.0) -> Value:
    return b.function("elu", lambda v: np.where(v > 0, v, alpha * np.expm1(v / width)), x)


def prelu(b: Builder, x: Value, slope: Value) -> Value:
    return b.add(b.apply("max", x, 0.0), b.mul(b.apply("min", x, 0.0), slope))


def reduce(
    b: Builder,
    kind: Literal["sum", "mean", "max", "min", "argmax"],
    x: Value,
    axes: Sequence[int],
    keep: bool = True,
) -> Value:
    along = tuple(sorted({axis_of(axis, x.rank) for axis in axes}))
    if not x.size:
        if kind != "sum" and not all(x.shape[axis] for axis in along):
            raise ops.UnsupportedError("it reduces no elements")
        result = constant(np.zeros(ops.Reduce(along, "sum").shape(x.shape), np.float32))
    elif kind == "min":
        result = b.mul(b.node(ops.Reduce(along, "max"), b.mul(x, -1)), -1)
    elif kind == "mean":
        total = b.node(ops.Reduce(along, "sum"), x)
        result = b.mul(total, total.size / x.size)
    else:
        result = b.node(ops.Reduce(along, kind), x)
    if keep:
        return result
    return b.reshape(result, [side for axis, side in enumerate(x.shape) if axis not in along])


def standardize(
    b: Builder, x: Value, axes: Sequence[int], epsilon: float, *, centered: bool = True
) -> Value:
    """`x` with a mean square of one along `axes`, and if `centered` a mean of zero."""
    require(0 <= epsilon < math.inf, f"its epsilon is {epsilon}")
    along = tuple(sorted({axis_of(axis, x.rank) for axis in axes}))
    count = math.prod(x.shape[axis] for axis in along)
    if centered:
        x = b.sub(x, reduce(b, "mean", x, along))
    return b.mul(b.node(ops.Normalize(along, epsilon * count), x), math.sqrt(count))


def log_softmax(b: Builder, x: Value, axes: Shape) -> Value:
    return b.sub(x, log_sum_exp(b, x, axes))


def log_sum_exp(b: Builder, x: Value, axes: Shape) -> Value:
    """The reduced axes stay, with one element."""
    # The largest element's share is at least 1 / count, where a table of logarithms is precise.
    count = math.prod(x.shape[axis] for axis in axes)
    share = reduce(b, "max", b.node(ops.Softmax(axes), x), axes)
    logarithm = b.function("log", lambda v: np.log(np.maximum(v, 1 / count)), share)
    return b.sub(reduce(b, "max", x, axes), logarithm)


def same_pads(sides: Shape, size: Shape, strides: Shape, dilations: Shape) -> Pads:
    """Padding for `ceil(side / stride)` positions, with the odd element at the end."""
    require(
        len(sides) == len(size) == len(strides) == len(dilations) and min(strides, default=1) > 0,
        "its window does not fit its input",
    )
    totals = (
        max((-(-side // stride) - 1) * stride + dilation * (width - 1) + 1 - side, 0)
        for side, width, stride, dilation in zip(sides, size, strides, dilations, strict=True)
    )
    return tuple((total // 2, total - total // 2) for total in totals)


def average_pool(b: Builder, x: Value, window: ops.Window, counted: Pads | None = None) -> Value:
    """Each window's sum over the elements that it covers, of which `counted` padding is part."""
    total = b.node(ops.Pool("sum", window), x)
    counts = np.ones((1,) * x.rank)
    for axis, size in enumerate(window.size):
        side = total.shape[axis + 1]
        require(side * size <= 1 << 26, "its window is too large")
        before, after = counted[axis] if counted else (0, 0)
        starts = np.arange(side) * window.strides[axis] - window.pads[axis][0]
        places = starts[:, None] + np.arange(size) * window.dilations[axis]
        inside = ((places >= -before) & (places < x.shape[axis + 1] + after)).sum(1)
        inside = inside[:1] if (inside == inside[0]).all() else inside
        counts = counts * inside.reshape(ops.replaced((1,) * x.rank, axis + 1, -1))
    return b.mul(total, 1 / np.maximum(counts, 1))


def local_response(
    b: Builder, x: Value, reach: tuple[int, int], alpha: float, beta: float, bias: float
) -> Value:
    """`x / (bias + alpha * s) ** beta`, where `s` sums the squares of channels within `reach`."""
    rows = b.reshape(b.mul(x, x), (-1, x.shape[-1], 1))
    window = ops.Window((sum(reach) + 1,), (1,), (1,), (reach,))
    total = b.reshape(b.node(ops.Pool("sum", window), rows), x.shape)
    return b.mul(x, b.function("lrn", lambda s: (bias + alpha * np.maximum(s, 0)) ** -beta, total))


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
        return len(op.sources) * (int(np.ptp(op.distances())) + 1 + (len(op.sources) > count))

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


def conv_transpose(
    b: Builder, x: Value, w: Value, bias: Value | None, window: ops.Window, groups: int = 1
) -> Value:
    """With `w[filters, *window, channels / groups]`; `window.pads` crop the full result.

    Each phase of the stride is an ordinary convolution over the input as it is, so the array never
    multiplies the zeros that stretching the input would insert.
    """
    rank, filters = x.rank - 2, w.shape[0]
    require(
        {len(window.strides), len(window.dilations), len(window.pads), w.rank - 2} == {rank}
        and 0 < min(window.strides + window.dilations) <= max(window.strides) <= 64
        and max(window.dilations) <= 64
        and groups > 0
        and filters % groups == 0,
        "its strides, dilations or groups do not fit its input",
    )
    if not isinstance(w.op, ops.Constant):
        raise ops.UnsupportedError("its weights are computed at run time")
    # Along a side of one element the stride means nothing, and this one needs a single tap.
    strides = tuple(
        stride if side > 1 else dilation * (size - 1) + 1
        for side, stride, dilation, size in zip(
            x.shape[1:-1], window.strides, window.dilations, window.size, strict=True
        )
    )
    window = replace(window, strides=strides)
    phases = _phase_weights(w.op, window, groups)
    sides, taps = x.shape[1:-1], phases.shape[1:-1]
    wanted = [
        (side - 1) * stride + dilation * (size - 1) + 1 - after
        for side, stride, dilation, size, (_, after) in zip(
            sides, window.strides, window.dilations, window.size, window.pads, strict=True
        )
    ]
    pads = tuple(
        (tap - 1, max(-(-end // stride) - side, 0))
        for tap, end, stride, side in zip(taps, wanted, window.strides, sides, strict=True)
    )
    require(all(before >= 0 for before, _ in window.pads), "its padding is negative")
    y = b.node(ops.Conv(ops.Window(taps, (1,) * rank, (1,) * rank, pads), groups), x, phases)
    if bias is not None:
        each = b.reshape(bias, (groups, 1, -1))
        y = b.add(y, b.reshape(b.broadcast(each, (1, math.prod(window.strides), 1)), (-1,)))
    places = y.shape[1:-1]
    y = b.reshape(y, (x.shape[0], *places, groups, *window.strides, -1))
    interleaved = [at for axis in range(1, rank + 1) for at in (axis, rank + 1 + axis)]
    y = b.transpose(y, (0, *interleaved, rank + 1, y.rank - 1))
    y = b.reshape(y, (x.shape[0], *np.multiply(places, window.strides), filters))
    for axis, ((before, _), end) in enumerate(zip(window.pads, wanted, strict=True)):
        require(before < end, "its padding leaves nothing")
        y = b.slice(y, axis + 1, slice(before, end))
    return y


def _phase_weights(w: ops.Constant, window: ops.Window, groups: int) -> Value:
    """Weights `[groups * phases * filters / groups, *taps, depth]`, quantized if they were."""
    spans = [d * (size - 1) + 1 for d, size in zip(window.dilations, window.size, strict=True)]
    taps = [-(-span // stride) for span, stride in zip(spans, window.strides, strict=True)]
    rank, filters, depth = len(taps), len(w.data), w.data.shape[-1]
    require(
        filters * depth * math.prod(taps) * math.prod(window.strides) <= 1 << 28,
        "its weights are too large",
    )

    def spread(array: Array, fill: Array | float) -> Array:
        full = np.empty((filters, *np.multiply(taps, window.strides), depth), array.dtype)
        full[...] = fill
        places = (slice(0, span, d) for span, d in zip(spans, window.dilations, strict=True))
        full[(slice(None), *places)] = array
        pairs = [side for pair in zip(taps, window.strides, strict=True) for side in pair]
        split = full.reshape(groups, -1, *pairs, depth)
        tap_axes, phase_axes = range(2, 2 + 2 * rank, 2), range(3, 3 + 2 * rank, 2)
        flipped = np.flip(split, tuple(tap_axes))
        return flipped.transpose(0, *phase_axes, 1, *tap_axes, -1).reshape(-1, *taps, depth)

    if w.scale is None or w.zero is None or w.scale[0].size > 1 or w.zero[0].size > 1:
        return constant(spread(w.real, 0.0))
    first = (slice(None), *[slice(1)] * (rank + 1))
    scale, zero = (spread(array, array)[first] for array in (w.scale, w.zero))
    return constant(spread(w.data, w.zero), scale, zero)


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
