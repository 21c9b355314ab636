"""Updating state in place.

The first graph computes a state's next value into a tensor of its own, and then copies it. A copy
goes if its two tensors can be one: neither is written while the other holds a value that is needed.
"""

import dataclasses
from collections import defaultdict

from diastole.compiler.dsl import ir
from diastole.compiler.graph.fusion import without_dead_stages
from diastole.compiler.graph.stages import Begin, Graph, OnVector, Ref, Stage, transform


def update_in_place(graph: Graph) -> Graph:
    """The graph with one tensor in place of the two of each copy that needs no more."""
    # Only a stage's body is rewritten, so what it reads besides must stay where it is.
    fixed = {ref.tensor for stage in graph.stages for ref in set(stage.refs) - set(stage.nodes)}
    writers = (stage for stage in graph.stages if stage.out not in fixed)
    copies = [(stage.out, source) for stage in writers if (source := _copied(stage))]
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

    def move(node: ir.Expr) -> ir.Expr:
        if isinstance(node, Ref) and homes.get(node.tensor, node.tensor) is not node.tensor:
            return dataclasses.replace(node, tensor=homes[node.tensor])
        return node

    def moved(stage: Stage) -> list[Stage]:
        out = homes.get(stage.out, stage.out)
        view = stage.view and dataclasses.replace(stage.view, tensor=out)
        stage = dataclasses.replace(stage, out=out, body=transform(stage.body, move), view=view)
        return [] if _copied(stage) is out else [stage]

    states = frozenset(homes.get(state, state) for state in graph.states)
    return without_dead_stages(dataclasses.replace(graph.expand(moved), states=states))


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
            out_of_step = {ref.tensor for ref in stage.refs if not _is_in_step(stage, ref)}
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
