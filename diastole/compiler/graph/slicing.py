"""Cutting a stage where its padded reads begin and end, as those of a concatenation do.

Each slice then reads only the tensors that reach it, and their producers can write in place.
"""

import bisect
import dataclasses
from collections.abc import Mapping, Sequence

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.indices import with_operands
from diastole.compiler.graph import affine
from diastole.compiler.graph.algebra import narrowest, simplify
from diastole.compiler.graph.stages import (
    Ref,
    Stage,
    dense,
    replace,
    replace_axis,
    storage,
    substitute,
)

WORTHWHILE_SHARE = 0.6
"""Cut if at most this share of the padded reads along an axis is real."""
MOST_SLICES_PER_READ = 4
"""On average. Reads that overlap more, as a filter's taps do, would multiply the program."""
SHORT_AXIS = 8
MOST_READS = 64
"""Scheduling a stage with more would take too long."""


def slice_stage(stage: Stage) -> list[Stage]:
    """The stage as slices, each in as many stages as its reads need."""
    return [part for piece in _sliced(stage) for part in _shortened(piece)]


def _shortened(stage: Stage) -> list[Stage]:
    """Store the partial results of a formula that has too many reads for one stage."""
    if len(stage.refs) <= MOST_READS:
        return [stage]
    summed = {node for reduction in stage.reductions for node in ir.walk(reduction.body)}
    before: list[Stage] = []
    done: dict[ir.Expr, ir.Expr] = {}
    reads: dict[ir.Expr, frozenset[ir.Expr]] = {}
    for node in stage.nodes:
        value = done[node] = with_operands(node, [done[part] for part in node.operands()])
        own = frozenset([node] if isinstance(node, Ref) else [])
        reads[node] = own.union(*(reads[part] for part in node.operands()))
        if len(reads[node]) >= MOST_READS and node is not stage.body and node not in summed:
            axes = tuple(axis for axis in stage.axes if axis in stage.free[node])
            out = storage(f"{stage.out.name}.part", axes, narrowest(value))
            before.append(Stage(out, axes, value, stage.layers[:1]))
            done[node] = dense(out, axes)
            reads[node] = frozenset([done[node]])
    return [*before, stage.with_body(done[stage.body])]


def _sliced(stage: Stage) -> list[Stage]:
    if not stage.reductions and sum(1 for ref in stage.refs if ref.guards) > 1:
        # Slices of a short last axis would store an element at a time.
        interleaves = len(stage.axes) > 1 and stage.axes[-1].extent < SHORT_AXIS
        for axis in stage.axes[:-1] if interleaves else stage.axes:
            reach = {ref: found for ref in stage.refs if (found := _reach(ref, axis)) is not None}
            real = sum(map(len, reach.values()))
            if len(reach) < 2 or real > WORTHWHILE_SHARE * len(reach) * axis.extent:
                continue
            ends = {end for span in reach.values() if span for end in (span.start, span.stop)}
            cuts = sorted({0, axis.extent, *ends})
            reads = sum(
                bisect.bisect_left(cuts, span.stop) - bisect.bisect_left(cuts, span.start)
                for span in reach.values()
                if span
            )
            if reads <= MOST_SLICES_PER_READ * len(reach):
                return _slices(stage, axis, cuts, reach)
    return [stage]


def _reach(ref: Ref, axis: ir.Axis) -> range | None:
    """Where along `axis` the read can be real, if a guard on that axis alone says so."""
    for index, bound in ref.guards:
        if index.terms in (((axis, 1),), ((axis, -1),)):
            start = -index.offset if index.terms[0][1] > 0 else index.offset - bound + 1
            return range(max(start, 0), min(start + bound, axis.extent))
    return None


def _slices(
    stage: Stage, axis: ir.Axis, cuts: Sequence[int], reach: Mapping[Ref, range]
) -> list[Stage]:
    """Halve the cuts again and again, so that no slice has to look at all of the reads."""
    if len(cuts) > 2:
        halves = cuts[: len(cuts) // 2 + 1], cuts[len(cuts) // 2 :]
        return [
            part
            for half in halves
            for part in _slices(_reaching(stage, half[0], half[-1], reach), axis, half, reach)
        ]
    start, stop = cuts
    part = ir.Axis(stop - start, axis.name)
    values = {axis: affine.shifted(affine.of(part), start)}
    axes = replace_axis(stage.axes, axis, [part])
    body = simplify(substitute(_reaching(stage, start, stop, reach).body, values))
    return [dataclasses.replace(stage, axes=axes, body=body, view=stage.target.substitute(values))]


def _reaching(stage: Stage, start: int, stop: int, reach: Mapping[Ref, range]) -> Stage:
    """The stage without the reads that are only padding from `start` to `stop`."""
    absent: dict[ir.Expr, ir.Expr] = {
        ref: ir.Literal(ref.pad)
        for ref in stage.refs
        if ref in reach and max(start, reach[ref].start) >= min(stop, reach[ref].stop)
    }
    return stage.with_body(simplify(replace(stage.body, absent)))
