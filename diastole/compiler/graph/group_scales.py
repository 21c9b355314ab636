"""Sums that are scaled by group.

Each group's products go to an accumulator row of their own, and the lanes scale and add the rows.
That is a fused pool over the groups, so all of them must fit in the accumulator. Too many are cut
into bundles that do fit, and a small stage adds the bundles.
"""

import collections
import dataclasses

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.indices import axes_of
from diastole.compiler.graph import affine
from diastole.compiler.graph.contraction import factors
from diastole.compiler.graph.stages import (
    Graph,
    OnVector,
    Ref,
    Stage,
    dense,
    free_axes,
    points,
    replace,
    storage,
    substitute,
)

LEAST_BUNDLE = 3
STREAMED_SHARE = 4
"""Several rows of inputs share the accumulator, so their bundles are this many times smaller."""


def bundle_groups(graph: Graph, pool_points: int) -> Graph:
    """`pool_points` is the largest pool that fusion takes."""
    producers = {stage.out: stage for stage in graph.stages if stage.reductions and not stage.view}
    readers = collections.Counter(ref.tensor for stage in graph.stages for ref in stage.refs)

    def bundled(stage: Stage) -> list[Stage]:
        one_axis = len(stage.reductions) == len(stage.reduced) == 1
        if one_axis and isinstance(stage.kind, OnVector) and not factors(stage):
            for ref in stage.refs:
                if ref.tensor in producers and readers[ref.tensor] == 1:
                    rows = _rows_of_inputs(producers[ref.tensor], ref, stage.reduced[0])
                    if rows is not None:
                        few = rows < STREAMED_SHARE
                        return _in_bundles(
                            stage, pool_points if few else pool_points // STREAMED_SHARE
                        )
        return [stage]

    return graph.expand(bundled)


def _rows_of_inputs(producer: Stage, ref: Ref, group: ir.Axis) -> int | None:
    """How many inputs meet each weight, if `group` picks inputs and weights for several filters."""
    pair = factors(producer)
    at = affine.reindex(ref.indices, ref.shape, [axis.extent for axis in producer.axes])
    if pair is None or at is None:
        return None
    own = {axis for axis, index in zip(producer.axes, at, strict=True) if group in axes_of(index)}
    x, w = (free_axes(factor.value)[factor.value] for factor in pair)
    by_group = own and own <= x & w and not (w - x).isdisjoint(producer.axes)
    return points((x - w).intersection(producer.axes)) if by_group else None


def _in_bundles(stage: Stage, most: int) -> list[Stage]:
    total, (group,) = stage.reductions[0], stage.reduced
    sizes = (size for size in range(most, LEAST_BUNDLE - 1, -1) if group.extent % size == 0)
    size = next(sizes, None)
    if size is None or group.extent <= most:
        return [stage]
    bundle, member, index = affine.split(group, size)
    axes = (bundle, *stage.axes)
    part = ir.Reduce(total.op, substitute(total.body, {group: index}), (member,))
    first = Stage(
        storage(f"{stage.out.name}.bundles", axes, ir.DType.I32), axes, part, stage.layers
    )
    again = ir.Axis(bundle.extent)
    whole = ir.Reduce(total.op, dense(first.out, (again, *stage.axes)), (again,))
    return [first, dataclasses.replace(stage, body=replace(stage.body, {total: whole}))]
