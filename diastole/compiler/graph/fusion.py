"""Moving producers into their consumers, so that what lies between is never stored."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator

from diastole.compiler.dsl import ir
from diastole.compiler.graph import affine
from diastole.compiler.graph.algebra import simplify
from diastole.compiler.graph.contraction import factors, has_filters, has_planes
from diastole.compiler.graph.stages import (
    Begin,
    End,
    Graph,
    Item,
    OnVector,
    Ref,
    Stage,
    points,
    replace,
    substitute,
)
from diastole.dsa.isa import GUARDS

MOST_READS = 14
"""Each read wants a buffer and an offset register; past this many, two stages do better."""
MOST_NODES = 200
CHEAP_OPERATIONS = 2
"""An elementwise step this small is done again in each consumer rather than stored."""


def fuse(graph: Graph, *, compute: bool, pool_points: int) -> Graph:
    """Inline data movement and, if `compute`, arithmetic and pools of up to `pool_points`."""
    readers: dict[ir.Tensor, int] = defaultdict(int)
    for stage in graph.stages:
        for tensor in {ref.tensor for ref in stage.refs}:
            readers[tensor] += 1
    producers: dict[ir.Tensor, tuple[Stage, int]] = {}
    blocks = [0]
    items: list[Item] = []
    for position, item in enumerate(graph.items):
        if overwritten := graph.states.intersection(_written_by(graph, position)):
            # What read a state before this cannot be done again after it.
            producers = {
                tensor: found
                for tensor, found in producers.items()
                if not any(ref.tensor in overwritten for ref in found[0].refs)
            }
        if isinstance(item, Stage) and isinstance(item.kind, OnVector):
            item = _inline_movement(item, producers, readers)
            # The latest producer goes first: the others' results are waiting by then.
            tensors = {ref.tensor for ref in item.refs if ref.tensor in producers}
            order = {tensor: producers[tensor][1] for tensor in tensors}
            for tensor in sorted(tensors, key=order.__getitem__, reverse=True):
                if compute and order[tensor] >= blocks[-1]:
                    producer = producers[tensor][0]
                    fused = _inline_compute(item, producer, readers[tensor] == 1, pool_points)
                    if fused:
                        item = fused
                        _inherit(readers, producer)
            if item.out not in graph.pinned and not item.view:
                producers[item.out] = item, position
        elif isinstance(item, Begin):
            blocks.append(position)
        elif isinstance(item, End):
            blocks.pop()
        items.append(item)
    return without_dead_stages(graph.with_items(items))


def _written_by(graph: Graph, position: int) -> Iterator[ir.Tensor]:
    """The tensors that a stage writes, or a whole loop that begins there."""
    depth = 0
    for item in itertools.islice(graph.items, position, None):
        if isinstance(item, Stage):
            yield item.out
        else:
            depth += 1 if isinstance(item, Begin) else -1
        if depth <= 0:
            return


def _inherit(readers: dict[ir.Tensor, int], producer: Stage) -> None:
    """One reader of `producer` now reads its sources instead."""
    readers[producer.out] -= 1
    if readers[producer.out]:
        for tensor in {ref.tensor for ref in producer.refs}:
            readers[tensor] += 1


def _values(ref: Ref, producer: Stage) -> dict[ir.Axis, ir.Index] | None:
    """The producer's axes at the element that `ref` reads."""
    indices = affine.reindex(ref.indices, ref.shape, [axis.extent for axis in producer.axes])
    return None if indices is None else dict(zip(producer.axes, indices, strict=True))


def _inline_movement(
    stage: Stage, producers: dict[ir.Tensor, tuple[Stage, int]], readers: dict[ir.Tensor, int]
) -> Stage:
    moved: dict[ir.Expr, ir.Expr] = {}
    for ref in stage.refs:
        producer = producers[ref.tensor][0] if ref.tensor in producers else None
        if producer is None or not isinstance(producer.body, Ref):
            continue
        values = _values(ref, producer)
        if values is None:
            continue
        source = producer.body.substitute(values)
        guards = tuple(dict.fromkeys(source.guards + ref.guards))
        pads = {read.pad for read in (source, ref) if read.guards}
        # The transposer cannot pad, so a copy that pads stays ahead of one that transposes.
        transposes = (
            ref is stage.body and stage.axes and abs(ref.strides.get(stage.axes[-1], 0)) > 1
        )
        if len(guards) <= GUARDS and len(pads) <= 1 and not (transposes and source.guards):
            moved[ref] = dataclasses.replace(source, guards=guards, pad=min(pads, default=0))
    if not moved:
        return stage
    for tensor in {ref.tensor for ref in stage.refs if ref in moved}:
        if all(ref in moved for ref in stage.refs if ref.tensor is tensor):
            _inherit(readers, producers[tensor][0])
    return stage.with_body(simplify(replace(stage.body, moved)))


def _inline_compute(stage: Stage, producer: Stage, only: bool, pool_points: int) -> Stage | None:
    reads = [ref for ref in stage.refs if ref.tensor is producer.out]
    if len(reads) != 1 or reads[0].guards or isinstance(producer.body, Ref):
        return None
    ref = reads[0]
    reduced = [node for node in stage.reductions if ref in set(ir.walk(node.body))]
    scope = {*stage.axes, *(axis for node in reduced for axis in node.axes)}
    if scope != set(ref.axes) or not ref.reads_each_once or (reduced and factors(stage)):
        return None
    if producer.reductions:
        single = len(reduced) == len(stage.reductions) == len(producer.reductions) == 1
        small = len(stage.reduced) <= 2 and points(stage.reduced) <= pool_points
        pools = (
            single
            and small
            and not (has_planes(producer) and has_filters(producer) and len(stage.reduced) > 1)
        )
        if not only or (stage.reductions and not pools):
            return None
    elif not only and not _is_cheap(producer):
        return None
    values = _values(ref, producer)
    if values is None:
        return None
    body = simplify(replace(stage.body, {ref: substitute(producer.body, values)}))
    first, second = (producer, stage) if producer.reductions else (stage, producer)
    layers = tuple(dict.fromkeys(first.layers + second.layers))
    fused = dataclasses.replace(stage, body=body, layers=layers)
    tables = {(node.table, node.first) for node in fused.nodes if isinstance(node, ir.Lookup)}
    fits = len(fused.refs) <= MOST_READS and len(fused.nodes) <= MOST_NODES and len(tables) <= 1
    nested = not fused.pooled or fused.reductions[0] in set(ir.walk(fused.reductions[1]))
    return fused if fits and nested else None


def _is_cheap(stage: Stage) -> bool:
    operations = sum(1 for node in stage.nodes if node.operands())
    whole = [ref for ref in stage.refs if points(ref.axes) == stage.out.size]
    read_bytes = sum(ref.tensor.dtype.size_bytes for ref in whole)
    return operations <= CHEAP_OPERATIONS and read_bytes <= stage.out.dtype.size_bytes


def without_dead_stages(graph: Graph) -> Graph:
    """The graph without the stages whose results nothing reads, and the loops left empty."""
    live = set(graph.pinned)
    kept: list[Item] = []
    for item in reversed(graph.items):
        if isinstance(item, Stage):
            if item.out not in live:
                continue
            live.update(ref.tensor for ref in item.refs)
        if isinstance(item, Begin) and isinstance(kept[-1], End):
            kept.pop()
        else:
            kept.append(item)
    return graph.with_items(reversed(kept))
