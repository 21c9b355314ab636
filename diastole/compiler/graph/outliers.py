"""Giving the few filters whose weights exceed int8 a stage of their own.

Weights less a zero point need nine bits, but in a trained layer only a handful use the ninth. The
other filters then take one pass of the array, with no correction.
"""

import dataclasses
import itertools

import numpy as np

from diastole.compiler.dsl import ir
from diastole.compiler.graph import affine
from diastole.compiler.graph.algebra import factors_of_sum, narrowest, simplify
from diastole.compiler.graph.contraction import factors, has_filters
from diastole.compiler.graph.folding import constant, is_prunable, listed
from diastole.compiler.graph.stages import (
    Graph,
    Stage,
    ordered,
    points,
    replace,
    replace_axis,
    substitute,
)

MOST_SLICES = 3
"""Each reads all of the input again."""
LEAST_SAVED_PRODUCTS = 50_000
"""For each stage that is added."""
FILTER_MODE_COST = 4
"""About how many products the array does in the time of one in filter mode."""


def separate_outliers(graph: Graph, columns: int, filter_mode: bool) -> Graph:
    """Slice stages between groups of `columns` filters that fit int8 and groups that do not."""
    sliced = graph.expand(lambda stage: _sliced(stage, columns, filter_mode))
    return graph if sliced.items == graph.items else sliced


def _sliced(stage: Stage, columns: int, filter_mode: bool) -> list[Stage]:
    pair = factors_of_sum(stage.reductions[0]) if stage.reductions and stage.axes else None
    weights = next(filter(is_prunable, pair or ()), None)
    if weights is None or narrowest(weights) is not ir.DType.I16 or not factors(stage):
        return [stage]
    channel = stage.axes[-1]
    if channel not in stage.free[weights] or not (filter_mode or has_filters(stage)):
        return [stage]
    others = ordered(weights, stage.free[weights] - {channel})
    values = constant("weights", weights, (channel, *others)).data
    wide = (values != values.astype(np.int8)).reshape(channel.extent, -1).any(axis=1)
    groups = [wide[first : first + columns] for first in range(0, channel.extent, columns)]
    runs = [(any_wide, sum(map(len, run))) for any_wide, run in itertools.groupby(groups, np.any)]
    products = points((*stage.axes[:-1], *stage.pooled, *stage.reduced))
    saved = products * sum(count for any_wide, count in runs if not any_wide)
    saved *= 1 if has_filters(stage) else FILTER_MODE_COST
    if len(runs) > MOST_SLICES or saved <= LEAST_SAVED_PRODUCTS * (len(runs) - 1):
        return [stage]
    slices, start = [], 0
    for _, count in runs:
        part = ir.Axis(count, channel.name)
        place = {channel: affine.shifted(affine.of(part), start)}
        own = listed(
            values[start : start + count], replace_axis((channel, *others), channel, [part])
        )
        slices.append(
            dataclasses.replace(
                stage,
                name=f"{stage.name}.from{start}" if start else stage.name,
                axes=replace_axis(stage.axes, channel, [part]),
                body=simplify(substitute(replace(stage.body, {weights: own}), place)),
                view=stage.target.substitute(place) if len(runs) > 1 else stage.view,
            )
        )
        start += count
    return slices
