"""Dropping copies: those that another has made already, and those that carry state."""

import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Mapping

from diastole.compiler.dsl import ir
from diastole.compiler.graph.fusion import without_dead_stages
from diastole.compiler.graph.stages import Begin, ByRows, Graph, OnVector, Ref, Stage, replace


def update_in_place(graph: Graph) -> Graph:
    """The graph with one tensor in place of the two of each copy that needs no more.

    The first graph computes a state's next value into a tensor of its own, and then copies it. The
    two can be one if neither is written while the other holds a value that is needed.
    """
    copies = [(stage.out, source) for stage in graph.stages if (source := _copied(stage))]
    if not copies:
        return graph
    conflicts = _conflicts(graph, {tensor for pair in copies for tensor in pair})
    outputs = set(graph.outputs.values())
    groups = {tensor: {tensor} for pair in copies for tensor in pair}
    for out, source in copies:
        joined = groups[out] | groups[source]
        clashes = any(conflicts[tensor] & joined for tensor in joined)
        placed = [tensor for tensor in joined if tensor in outputs or tensor in graph.persistent]
        # An output cannot stay on chip, where a state would rather be.
        leaves_chip = joined & outputs and joined & graph.states
        if not clashes and len(placed) <= 1 and not leaves_chip:
            groups.update(dict.fromkeys(joined, joined))
    # Each group takes the place of its output or persistent state, or else of any other state.
    ranked = [*outputs, *graph.persistent, *(t for t in groups if t in graph.states), *groups]
    homes = {old: new for new in reversed(ranked) for old in groups.get(new, ())}

    def moved(stage: Stage) -> list[Stage]:
        stage = _with_homes(stage, homes)
        return [] if _copied(stage) is stage.out else [stage]

    states = frozenset(homes.get(state, state) for state in graph.states)
    return without_dead_stages(dataclasses.replace(graph.expand(moved), states=states))


def share_copies(graph: Graph) -> Graph:
    """The graph with one stage for each way in which a tensor is copied or gathered."""
    made: dict[Hashable, ir.Tensor] = {}
    homes: dict[ir.Tensor, ir.Tensor] = {}

    def share(stage: Stage) -> list[Stage]:
        stage = _with_homes(stage, homes)
        ref = stage.body
        if not isinstance(ref, Ref) or ref.guards or ref.is_moving or stage.view:
            return [stage]
        if stage.out in graph.pinned or not graph.states.isdisjoint(r.tensor for r in stage.refs):
            return [stage]
        walk = tuple((axis.extent, ref.strides.get(axis, 0)) for axis in stage.axes)
        offsets = stage.kind.offsets if isinstance(stage.kind, ByRows) else None
        key = ref.tensor, ref.flat.offset, walk, offsets, stage.out.dtype
        if made.setdefault(key, stage.out) is stage.out:
            return [stage]
        homes[stage.out] = made[key]
        return []

    return graph.expand(share)


def _with_homes(stage: Stage, homes: Mapping[ir.Tensor, ir.Tensor]) -> Stage:
    """The stage with other tensors in place of some that it reads and writes."""

    def moved(ref: Ref) -> Ref:
        return dataclasses.replace(ref, tensor=homes[ref.tensor]) if ref.tensor in homes else ref

    if homes.keys().isdisjoint(ref.tensor for ref in (*stage.refs, stage.target)):
        return stage
    kind = stage.kind
    if isinstance(kind, ByRows) and isinstance(kind.offsets, Ref):
        kind = dataclasses.replace(kind, offsets=moved(kind.offsets))
    body = replace(stage.body, {ref: moved(ref) for ref in stage.refs})
    out, view = homes.get(stage.out, stage.out), stage.view and moved(stage.view)
    return dataclasses.replace(stage, out=out, body=body, view=view, kind=kind)


def _copied(stage: Stage) -> ir.Tensor | None:
    """The tensor that a stage copies whole, unless it is one that no stage may write."""
    ref = stage.body
    if not isinstance(ref, Ref) or ref.guards or stage.view or not _is_in_step(stage, ref):
        return None
    same = (ref.tensor.size, ref.tensor.dtype) == (stage.out.size, stage.out.dtype)
    return ref.tensor if same and not isinstance(ref.tensor, ir.Input | ir.Constant) else None


def _is_in_step(stage: Stage, ref: Ref) -> bool:
    """Whether a read is of the very element that the stage writes, were their tensors one."""
    read, written = ref.flat, stage.target.flat
    same = (set(read.terms), read.offset) == (set(written.terms), written.offset)
    return same and isinstance(stage.kind, OnVector)


def _conflicts(graph: Graph, tensors: set[ir.Tensor]) -> dict[ir.Tensor, set[ir.Tensor]]:
    """For each of `tensors`, those that a write to it would destroy if they shared its place."""
    conflicts: dict[ir.Tensor, set[ir.Tensor]] = defaultdict(set)
    for stage, needed in _needed_after(graph, tensors).items():
        if stage.out in tensors:
            # A reduction on the lanes writes its result before it has read its last term.
            summed = {node for reduction in stage.reductions for node in ir.walk(reduction)}
            refs = (ref for ref in stage.refs if ref in summed or not _is_in_step(stage, ref))
            out_of_step = {ref.tensor for ref in refs}
            conflicts[stage.out] |= (needed | out_of_step) - {stage.out, _copied(stage)}
    return conflicts


def _needed_after(graph: Graph, tensors: set[ir.Tensor]) -> dict[Stage, set[ir.Tensor]]:
    """Those of `tensors` whose values may be read after each stage, in this run or the next."""
    after: dict[Stage, set[ir.Tensor]] = {}
    at_start: dict[int, set[ir.Tensor]] = defaultdict(set)
    """What each loop's next iteration needs, by the position of its end."""
    growing = True
    while growing:
        growing = False
        needed = tensors.intersection([*graph.outputs.values(), *graph.persistent])
        ends: list[int] = []
        for position, item in reversed(list(enumerate(graph.items))):
            if isinstance(item, Stage):
                after[item] = needed
                kept = needed if item.view else needed - {item.out}
                needed = kept | tensors.intersection(ref.tensor for ref in item.refs)
            elif isinstance(item, Begin):
                growing = growing or not needed <= at_start[ends[-1]]
                at_start[ends.pop()] |= needed
            else:
                ends.append(position)
                needed = needed | at_start[position]
    return after
