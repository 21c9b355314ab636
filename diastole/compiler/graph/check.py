"""The rules of the graph level. A graph that breaks one shows a bug in the pass that made it."""

import collections
import itertools
import math
from collections.abc import Iterator
from typing import assert_never

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.indices import axes_of, interval, is_affine
from diastole.compiler.graph import affine
from diastole.compiler.graph.stages import (
    Begin,
    ByRows,
    Chain,
    Counter,
    End,
    Graph,
    OnArray,
    OnFilter,
    OnTransposer,
    OnVector,
    Ref,
    Stage,
    points,
)
from diastole.dsa.isa import GUARDS


def check_graph(graph: Graph) -> None:
    """Raise `RuntimeError` for the first broken rule."""
    for problem in _graph_problems(graph):
        raise RuntimeError(f"compiler bug: {problem}")


def _graph_problems(graph: Graph) -> Iterator[str]:
    depth = 0
    for item in graph.items:
        if isinstance(item, Begin):
            depth += 1
            if item.count < 1:
                yield "a loop never runs"
            if item.counter and item.counter.extent != item.count:
                yield "a loop's counter has another extent than its count"
        elif isinstance(item, End):
            depth -= 1
            if depth < 0:
                yield "an End has no Begin"
    if depth:
        yield "a Begin has no End"
    given = {*graph.inputs, *graph.persistent}
    written: collections.Counter[ir.Tensor] = collections.Counter()
    for stage, loops in graph.loops_around.items():
        counters = {loop.counter for loop in loops if loop.counter}
        problems = list(_stage_problems(stage, counters))
        for ref in stage.refs:
            if not (ref.tensor in written or ref.tensor in given or _is_constant(ref.tensor)):
                problems.append(f"reads {ref.tensor.name!r} before it is written")
        if stage.out in graph.inputs or _is_constant(stage.out):
            problems.append("writes an input or a constant")
        if stage.out in written and not stage.view and stage.out not in graph.states:
            problems.append("writes a tensor again that is no state")
        yield from (f"stage {stage.name or stage.out.name!r} {problem}" for problem in problems)
        written[stage.out] += points(stage.target.variables) * stage.target.dtype.size_bytes
    for name, tensor in graph.outputs.items():
        if written[tensor] < _size_bytes(tensor):
            yield f"output {name!r} is not written in full"


def _size_bytes(tensor: ir.Tensor) -> int:
    return tensor.size * tensor.dtype.size_bytes


def _is_constant(tensor: ir.Tensor) -> bool:
    return isinstance(tensor, ir.Constant)


def _stage_problems(stage: Stage, counters: set[Counter]) -> Iterator[str]:
    axes = (*stage.axes, *stage.pooled, *stage.reduced)
    if len(set(axes)) < len(axes) or any(axis.extent < 2 for axis in axes):
        yield "has an axis twice, or one of extent 1"
    if any(inner not in ir.walk(outer) for inner, outer in itertools.pairwise(stage.reductions)):
        yield "has reductions side by side"
    if any(isinstance(node, ir.Read | ir.Position) for node in stage.nodes):
        yield "holds a node of the DSL's level"
    if not stage.free[stage.body].issubset(stage.axes):
        yield "uses an unbound axis"
    if stage.target.tensor is not stage.out or set(stage.target.axes) != set(stage.axes):
        yield "has a view that does not match its result and axes"
    for ref in (*stage.refs, stage.target):
        if not counters.issuperset(set(ref.variables).difference(ref.axes)):
            yield "uses a counter outside its loop"
        yield from (f"{problem} {ref.tensor.name!r}" for problem in _ref_problems(ref))
    yield from _kind_problems(stage)


def _ref_problems(ref: Ref) -> Iterator[str]:
    if ref.elements * ref.dtype.size_bytes != _size_bytes(ref.tensor):
        yield "has the wrong size for"
    if len(ref.guards) > GUARDS and not ref.packable:
        yield "has too many guards on"
    if not all(is_affine(index) for index in (*ref.indices, *(index for index, _ in ref.guards))):
        yield "divides an index of"
    elif not all(_stays_inside(index, extent, ref) for index, extent in _dimensions(ref)):
        yield "goes out of range in"


def _dimensions(ref: Ref) -> Iterator[tuple[ir.Index, int]]:
    """Each index and its extent. A window may run on across dimensions that have no guard."""
    guarded = {axis for position, _ in ref.guards for axis in axes_of(position)}
    sides = zip(ref.indices, ref.shape, strict=True)
    for free, group in itertools.groupby(sides, lambda side: guarded.isdisjoint(axes_of(side[0]))):
        if free:
            indices, shape = zip(*group, strict=True)
            yield affine.flatten(indices, shape), math.prod(shape)
        else:
            yield from group


def _stays_inside(index: ir.Index, extent: int, ref: Ref) -> bool:
    """Exact, unless a guard limits the index's axes in another combination. That one is trusted."""
    low, high = interval(index)
    for position, bound in ref.guards:
        if not position.terms and not 0 <= position.offset < bound:
            return True
        if set(position.terms) == set(index.terms):
            shift = index.offset - position.offset
            low, high = max(low, shift), min(high, shift + bound - 1)
        elif not set(axes_of(position)).isdisjoint(axes_of(index)):
            return True
    return low > high or (low >= 0 and high < extent)


def _kind_problems(stage: Stage) -> Iterator[str]:
    def among(chain: Chain, axes: Chain) -> bool:
        return set(chain).issubset(axes)

    match kind := stage.kind:
        case OnVector():
            fits = among(kind.lanes, stage.axes) or among(kind.lanes, stage.reduced)
        case OnArray():
            summed = (*kind.depth, kind.halves) if kind.halves else kind.depth
            fits = among(kind.lanes, stage.axes) and among(summed, stage.reduced)
        case OnFilter():
            outputs, taps = (tuple(filter(None, axes)) for axes in zip(*kind.slides, strict=True))
            fits = among(kind.lanes, stage.axes) and among(taps, stage.reduced)
            fits = fits and among(outputs, stage.axes + stage.pooled)
        case OnTransposer():
            fits = among(kind.lanes + kind.source, stage.axes)
            if not isinstance(stage.body, Ref) or stage.body.guards:
                yield "is on the transposer, and is no plain copy"
        case ByRows():
            fits = among(kind.lanes + kind.rows, stage.axes)
            if not isinstance(stage.body, Ref) or stage.body.guards:
                yield "moves rows, and is no plain copy"
        case _:
            assert_never(kind)
    if not fits:
        yield "lays the wrong axes along its engine"
    if stage.uses_array and not _sums_int8_products(stage):
        yield "is on the array, and is no sum of int8 products"


def _sums_int8_products(stage: Stage) -> bool:
    if not stage.reductions or not isinstance(product := stage.reductions[0].body, ir.Scale):
        return False
    factors = product.value, product.multiplier
    return all(isinstance(ref, Ref) and ref.dtype is ir.DType.I8 for ref in factors)
