"""Giving the two halves of wide weights columns side by side, so that they share one pass.

That pays where a few outputs take much input, as in a sum over interleaved channels: the array is
then short of input, and not of columns. No lane can read another's column, so the second half's
sums take a detour through the scratchpad, as int16.
"""

from collections.abc import Iterator

import numpy as np

from diastole.compiler.dsl import ir
from diastole.compiler.graph import contraction
from diastole.compiler.graph.datapath import Datapath
from diastole.compiler.graph.folding import constant, is_prunable
from diastole.compiler.graph.stages import Chain, Stage, points

MOST_WEIGHTS = 4096
"""Larger ones are not built to find out whether their sums fit."""


def neighbours_leaving_room(
    datapath: Datapath, stage: Stage, chain: Chain
) -> Iterator[tuple[ir.Axis, int]]:
    """The axis just outside `chain`, with the factor of it that fills half of the lanes."""
    factor = datapath.lanes // (2 * points(chain))
    if datapath.pack and len(chain) < len(stage.axes) and _halves(datapath, stage):
        axis = stage.axes[-1 - len(chain)]
        if 1 < factor <= axis.extent:
            yield axis, factor


def fitting_side_by_side(datapath: Datapath, stage: Stage, width: int) -> ir.Axis | None:
    """The axis of the halves, if `width` columns for each fit the lanes, and their sums int16."""
    halves = _halves(datapath, stage) if 2 * width <= datapath.lanes else None
    _, w = contraction.operands(stage)
    if halves is None or points({*w.axes, *stage.reduced}) > MOST_WEIGHTS:
        return None
    taps = [axis for axis in stage.reduced if axis is not halves]
    filters = [axis for axis in w.axes if axis not in stage.reduced]
    weights = constant(w.tensor.name, w, [halves, *filters, *taps]).data[1].astype(np.int64)
    gain = np.abs(weights).reshape(points(filters), -1).sum(axis=1).max()
    return halves if gain * -ir.DType.I8.low <= ir.DType.I16.high else None


def _halves(datapath: Datapath, stage: Stage) -> ir.Axis | None:
    """A reduced axis of two along which only known weights differ, if the detour is cheap."""
    if not (datapath.shuffles and datapath.int16_in_one_step) or stage.pooled:
        return None
    x, w = contraction.operands(stage)
    found = [a for a in stage.reduced if a.extent == 2 and a in w.axes and a not in x.axes]
    return found[0] if found and w.packable and is_prunable(w) else None
