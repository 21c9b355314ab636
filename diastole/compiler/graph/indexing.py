"""Turning the DSL's reads into those that the engines can do: affine, with few guards."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from diastole.compiler.dsl import ir, ranges, tensors
from diastole.compiler.dsl.indices import (
    axes_of,
    combine,
    interval,
    is_affine,
    replace_reads,
    values_of,
)
from diastole.compiler.dsl.rows import gather
from diastole.compiler.dsl.tensors import Tensor, current_layer, reshape
from diastole.compiler.graph import affine
from diastole.compiler.graph.algebra import multiply, narrowest
from diastole.compiler.graph.folding import constant
from diastole.compiler.graph.gathers import WIDE_ROW_BYTES
from diastole.compiler.graph.stages import Ref, dense, points, replace_axis, substitute
from diastole.dsa.fixed import Alu
from diastole.dsa.isa import GUARDS

MOST_GROWTH = 4
"""A copy that makes a read simple may be this many times as large as what is read."""

Stored = Callable[[ir.Tensor], ir.Tensor]
"""Gives the storage of a tensor of the DSL, after making any stages that compute it."""


def split_divided_axes(
    axes: tuple[ir.Axis, ...], body: ir.Expr
) -> tuple[tuple[ir.Axis, ...], ir.Expr]:
    """Split axes until no `//` or `%` is left that splitting could remove."""
    while found := next(_useful_splits(body), None):
        axis, factor = found
        outer, inner, index = affine.split(axis, factor)
        axes, body = replace_axis(axes, axis, (outer, inner)), substitute(body, {axis: index})
    return axes, body


def _useful_splits(body: ir.Expr) -> Iterator[tuple[ir.Axis, int]]:
    reads = [node for node in ir.walk(body) if isinstance(node, ir.Read)]
    pending = [index for read in reads for index in read.indices]
    while pending:
        for term, _ in pending.pop().terms:
            if isinstance(term, ir.Divided):
                pending.append(term.index)
                for axis, coefficient in affine.coefficients(term.index).items():
                    factor, rest = divmod(term.divisor, abs(coefficient))
                    if not rest and 1 < factor < axis.extent and axis.extent % factor == 0:
                        yield axis, factor


def unrotated(body: ir.Expr) -> ir.Expr:
    """`body` with each `x[(i + k) % n]` as the sum of two padded reads, which needs no copy.

    A reduction keeps its reads whole, since the array and the lanes' reducer take only one.
    """
    if any(isinstance(node, ir.Reduce) for node in ir.walk(body)):
        return body

    def change(node: ir.Read) -> ir.Expr:
        if node.pad:
            return node
        parts = list(map(_rotation_parts, node.indices, node.tensor.shape))
        if not 0 < sum(1 for some in parts if len(some) > 1) <= GUARDS:
            return node
        reads: list[ir.Expr] = [ir.Read(node.tensor, at, 0) for at in itertools.product(*parts)]
        return functools.reduce(functools.partial(ir.Binary, Alu.ADD), reads)

    return replace_reads(body, change)


def _rotation_parts(index: ir.Index, extent: int) -> list[ir.Index]:
    """Indices of which exactly one lies inside a dimension, and equals `index` there."""
    match index:
        case ir.Index(((ir.Divided(ir.Index(((ir.Axis(), 1),)) as inner, divisor, True), 1),), 0):
            first = affine.shifted(inner, inner.offset % divisor - inner.offset)
            if divisor == extent and affine.within(first, 2 * extent):
                return [first, affine.shifted(first, -extent)]
    return [index]


def position(index: ir.Index) -> ir.Expr:
    """An index as a value: a sum of reads of small constants."""
    total: ir.Expr = ir.Literal(index.offset)
    for term, coefficient in index.terms:
        part = ir.Index(((term, 1),))
        axes = axes_of(part)
        low, high = interval(part)
        dtype = narrowest(ir.Select(ir.Literal(0), ir.Literal(low), ir.Literal(high)))
        values = (
            _counting(term.extent, dtype)
            if isinstance(term, ir.Axis)
            else constant("position", ir.Position(part), axes, dtype)
        )
        total = ir.Binary(Alu.ADD, total, multiply(dense(values, axes), ir.Literal(coefficient)))
    return total


def _counting(extent: int, dtype: ir.DType) -> ir.Constant:
    make = ranges.Bounded(lambda: np.arange(extent, dtype=dtype.value), (0, extent - 1))
    return ir.Constant("position", (extent,), dtype, make, prunable=True)


def reference(read: ir.Read, stored: Stored) -> Ref:
    """`read` as a `Ref` to its tensor's storage, or to a copy that makes it simple enough."""
    while dividing := [d for d, index in enumerate(read.indices) if not is_affine(index)]:
        read = _without_division(read, min(dividing, key=functools.partial(_turn, read)))
    shape, indices = read.tensor.shape, read.indices
    guarded = [
        dimension
        for dimension, index in enumerate(indices)
        if read.pad is not None and not affine.within(index, shape[dimension])
    ]
    if len(guarded) > GUARDS:
        padded = _of_padded_copy(read, guarded[:GUARDS])
        return reference(
            padded if _is_modest(padded, read) else _of_gather(read, guarded[0]), stored
        )
    kept = [dimension for dimension, extent in enumerate(shape) if extent > 1]
    return Ref(
        stored(read.tensor),
        tuple(shape[dimension] for dimension in kept),
        tuple(indices[dimension] for dimension in kept),
        tuple((indices[dimension], shape[dimension]) for dimension in guarded),
        read.pad or 0 if guarded else 0,
    )


def _covering(index: ir.Index) -> tuple[ir.Axis, ir.Index, ir.Index]:
    """An axis over all values of `index`; those values in its terms; and it in terms of `index`."""
    low, high = interval(index)
    axis = ir.Axis(high - low + 1)
    return axis, affine.shifted(affine.of(axis), low), affine.shifted(index, -low)


def _copy(read: ir.Read, axes: Sequence[ir.Axis]) -> ir.Computed:
    tensor, pad = read.tensor, read.pad or 0
    dtype = tensor.dtype if tensor.dtype.low <= pad <= tensor.dtype.high else ir.DType.I32
    shape = tuple(axis.extent for axis in axes)
    return ir.Computed(
        f"{tensor.name}.copy", shape, dtype, tuple(axes), read, layer=current_layer()
    )


def _turn(read: ir.Read, dimension: int) -> tuple[int, int]:
    """Shrink from the outside and then grow from the inside, so that narrow rows are few."""
    shrinks = points(axes_of(read.indices[dimension])) < read.tensor.shape[dimension]
    return (0, dimension) if shrinks else (1, -dimension)


def _without_division(read: ir.Read, dimension: int) -> ir.Read:
    """An equal read of a copy, with fewer divisions in one dimension."""
    term = next(term for term, _ in read.indices[dimension].terms if isinstance(term, ir.Divided))
    low, high = interval(term.index)
    visited = points(axes_of(term.index))
    if high - low < visited and term.divisor < 2 * visited:
        undivided = _of_dividend(read, term)
        if _is_modest(undivided, read):
            return undivided
    return _of_gather(read, dimension)


def _is_modest(of_copy: ir.Read, read: ir.Read) -> bool:
    """Whether a copy is not much larger than what it stands for. That of a diagonal would be."""
    reached = points({axis for index in read.indices for axis in axes_of(index)})
    return of_copy.tensor.size <= MOST_GROWTH * max(read.tensor.size, reached)


def _of_gather(read: ir.Read, dimension: int) -> ir.Read:
    """Read the rows that an index visits, gathered in the order of its axes.

    Other dimensions that use those axes, and any between, count as one with it.
    """
    span = slice(dimension, dimension + 1)
    while True:
        axes = tuple(dict.fromkeys(a for index in read.indices[span] for a in axes_of(index)))
        users = [d for d, index in enumerate(read.indices) if set(axes_of(index)) & set(axes)]
        if span == slice(users[0], users[-1] + 1):
            break
        span = slice(users[0], users[-1] + 1)
    read = _of_box(read, span)
    shape = read.tensor.shape
    if read.tensor.size >= WIDE_ROW_BYTES * math.prod(shape[span]):
        # Rows move whole, in any order. Long axes last suit the lanes.
        axes = tuple(sorted(axes, key=lambda axis: axis.extent))
    extents = [axis.extent for axis in axes]
    grid = dict(zip(axes, np.indices(extents, sparse=True), strict=True))
    places = [np.broadcast_to(values_of(index, grid), extents) for index in read.indices[span]]
    positions = np.ravel_multi_index(places, shape[span], mode="clip")
    rows = reshape(Tensor(read.tensor), (*shape[: span.start], -1, *shape[span.stop :]))
    picked = gather(rows, tensors.constant(positions), span.start).node
    indices = (*read.indices[: span.start], *map(affine.of, axes), *read.indices[span.stop :])
    return ir.Read(picked, indices, read.pad)


def _of_box(read: ir.Read, span: slice) -> ir.Read:
    """Read a copy that has a border of padding where `span` needs it, and little that is unused."""
    shape, dimensions = read.tensor.shape, range(len(read.indices))
    box = []
    for dimension, index, size in zip(dimensions, read.indices, shape, strict=True):
        border = 1 if dimension in dimensions[span] and read.pad is not None else 0
        box.append(ranges.clamped(ranges.exact_index_bounds(index), (-border, size - 1 + border)))
    axes = [ir.Axis(high - low + 1) for low, high in box]
    pads = any(low < 0 or high >= size for (low, high), size in zip(box, shape, strict=True))
    if not pads and 2 * points(axes) > read.tensor.size:
        return read
    inside = tuple(affine.shifted(affine.of(a), low) for a, (low, _) in zip(axes, box, strict=True))
    moved = (affine.shifted(index, -low) for index, (low, _) in zip(read.indices, box, strict=True))
    return ir.Read(_copy(ir.Read(read.tensor, inside, read.pad), axes), tuple(moved), read.pad)


def _of_dividend(read: ir.Read, term: ir.Divided) -> ir.Read:
    """Read a copy that has the dividend as a dimension of its own.

    `x[e // d]` is `copy[e]`, where the copy is written as `copy[i, j] = x[i]` with `j < d`.
    """
    low, high = interval(term.index)
    first = low // term.divisor
    quotient, remainder = ir.Axis(high // term.divisor - first + 1), ir.Axis(term.divisor)
    parts: dict[ir.Axis | ir.Divided, ir.Index] = {
        ir.Divided(term.index, term.divisor, False): affine.shifted(affine.of(quotient), first),
        ir.Divided(term.index, term.divisor, True): affine.of(remainder),
    }
    axes: list[ir.Axis] = []
    shape: list[int] = []
    source: list[ir.Index] = []
    outer: list[ir.Index] = []
    for index in read.indices:
        divided = [(parts[part], factor) for part, factor in index.terms if part in parts]
        rest = ir.Index(tuple(item for item in index.terms if item[0] not in parts), index.offset)
        axis, values, place = _covering(rest)
        source.append(combine([(values, 1), *divided]))
        if divided and quotient not in axes:
            axes += [quotient, remainder]
            shape.append(quotient.extent * term.divisor)
            outer.append(affine.shifted(term.index, -first * term.divisor))
        axes.append(axis)
        shape.append(axis.extent)
        outer.append(place)
    # The copy covers a box around the elements that are read, so it may overhang the tensor.
    copy = _copy(ir.Read(read.tensor, tuple(source), read.pad or 0), axes)
    return ir.Read(ir.Reshaped(copy.name, tuple(shape), copy.dtype, copy), tuple(outer))


def _of_padded_copy(read: ir.Read, dimensions: Sequence[int]) -> ir.Read:
    """Read a copy in which the padding of some dimensions is written out."""
    axes = [ir.Axis(extent) for extent in read.tensor.shape]
    source, outer = [affine.of(axis) for axis in axes], list(read.indices)
    for dimension in dimensions:
        axes[dimension], source[dimension], outer[dimension] = _covering(read.indices[dimension])
    return ir.Read(
        _copy(ir.Read(read.tensor, tuple(source), read.pad), axes), tuple(outer), read.pad
    )
