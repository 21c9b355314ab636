"""The ways to run a sum of products on the array."""

import dataclasses
import math
from collections.abc import Iterator

from diastole.compiler.dsl import ir
from diastole.compiler.graph import affine, contraction
from diastole.compiler.graph.algebra import multiply
from diastole.compiler.graph.chains import runs_along, widened
from diastole.compiler.graph.datapath import Datapath
from diastole.compiler.graph.folding import gathered
from diastole.compiler.graph.layout import halves, words
from diastole.compiler.graph.layout.choice import (
    Choice,
    Engine,
    can_stay,
    chain_from,
    column_chain,
    copy_cycles,
    cut_evenly,
    misfits,
    neighbours,
    overlapped,
    steps,
    work,
)
from diastole.compiler.graph.stages import Chain, Stage, points, replace, replace_axis
from diastole.dsa.isa import Combine


def promising_choices(datapath: Datapath, stage: Stage, stationary: str) -> Iterator[Choice]:
    """`array_choices` up to one that wastes nothing, and keeps `stationary` if that is given."""
    macs = points((*stage.axes, *stage.pooled, *stage.reduced))
    vector = work(stage, after_reduction=True) / datapath.lanes
    least = overlapped(macs / (datapath.rows * datapath.cols), vector)
    for choice in array_choices(datapath, stage):
        yield choice
        if math.isclose(choice.cycles, least) and stationary in ("", choice.stationary):
            return


def array_choices(datapath: Datapath, stage: Stage) -> Iterator[Choice]:
    """For a stage in array form."""
    if datapath.pack and datapath.shuffles:
        stage = _with_whole_columns(datapath, stage)
    x, w = contraction.operands(stage)
    yield from orientations(datapath, stage, "weights")
    yield from orientations(datapath, contraction.with_operands(stage, w, x), "input")
    if datapath.shuffles and w.packable and not w.pad:
        yield from _of_padded_pixels(datapath, stage)
    if not stage.axes or (w.guards and not isinstance(w.tensor, ir.Constant)):
        return
    last = stage.axes[-1]
    chain = () if last in x.axes else column_chain(datapath, stage, last)
    groups = [
        *neighbours(datapath, stage, chain, datapath.cols),
        *_row_fillers(datapath, stage, chain),
        *halves.neighbours_leaving_room(datapath, stage, chain),
    ]
    for axis, factor in dict.fromkeys(groups):
        # Small groups of a grouped convolution lie side by side too, each with its own weights.
        of_groups = bool(chain) and w.packable and datapath.shuffles
        if axis in x.axes and (axis not in w.axes or of_groups):
            even, shorter, rest = cut_evenly(stage, axis, factor)
            packed, inner = contraction.side_by_side(even, shorter, factor)
            band, packed = contraction.with_stored_band(packed, inner)
            for choice in orientations(datapath, widened(packed, (*chain, inner)), "weights"):
                yield choice.behind(band, datapath).with_remainder(rest)


def _with_whole_columns(datapath: Datapath, stage: Stage) -> Stage:
    """Repeat each constant that keeps a few filters from sharing the columns with the next axis."""
    x, w = contraction.operands(stage)
    chain: Chain = ()
    for axis in stage.axes[::-1]:
        if axis in x.axes or axis not in w.axes or (chain and points(chain) % datapath.cols == 0):
            break
        chain += (axis,)
    return widened(stage, chain) if len(chain) > 1 else stage


def _of_padded_pixels(datapath: Datapath, stage: Stage) -> Iterator[Choice]:
    """Three planes interleave fastest into pixels of four bytes, the last with zero weights."""
    x, w = contraction.operands(stage)
    for plane in stage.reduced:
        if plane.extent == 3 and (found := words.planes_in_words(stage, x, plane)):
            copy, pixels, byte = found
            padded = w.substitute({plane: affine.of(byte)})
            padded = dataclasses.replace(
                padded, guards=(*padded.guards, (affine.of(byte), 3)), pad=0
            )
            product = multiply(pixels, gathered(w.tensor.name, padded, padded.axes))
            total = ir.Reduce(Combine.ADD, product, replace_axis(stage.reduced, plane, [byte]))
            wider = stage.with_body(replace(stage.body, {stage.reductions[0]: total}))
            for choice in array_choices(datapath, wider):
                yield choice.after([copy], copy.out.size / datapath.lanes)


def _row_fillers(datapath: Datapath, stage: Stage, chain: Chain) -> Iterator[tuple[ir.Axis, int]]:
    """As `neighbours`, but minding the rows too: a factor that divides the axis, and any factor."""
    inner = points(chain)
    if not (datapath.pack and datapath.shuffles and inner % datapath.cols):
        return
    if len(chain) == len(stage.axes):
        return
    x, _ = contraction.operands(stage)
    axis = stage.axes[-1 - len(chain)]
    step = x.strides.get(axis, 0)
    near = [tap for tap in stage.reduced if 0 < x.strides.get(tap, 0) <= step]
    window = 1 + sum(x.strides[tap] * (tap.extent - 1) for tap in near)

    def passes(factor: int) -> float:
        rows = steps(window + (factor - 1) * step, datapath.rows)
        return rows * steps(factor * inner, datapath.cols) / factor

    factors = range(1, min(axis.extent, 2 * datapath.cols) + 1) if step > 0 else [1]
    for allowed in ([f for f in factors if axis.extent % f == 0], factors):
        if (best := min(allowed, key=passes)) > 1:
            yield axis, best


def orientations(datapath: Datapath, stage: Stage, stationary: str) -> Iterator[Choice]:
    """The ways to stream the stage's first operand through its second."""
    x, w = contraction.operands(stage)
    rows, cols, lanes = datapath.rows, datapath.cols, datapath.lanes
    every = points((*stage.axes, *stage.pooled, *stage.reduced))
    streamed = points(axis for axis in (*stage.axes, *stage.pooled) if axis not in w.axes)
    after = work(stage, after_reduction=True)
    depths = []
    for axis in (axis for axis in stage.reduced if axis in x.axes):
        fits = runs_along(x, axis, (1,))
        length = points(chain_from(datapath, stage, axis, rows, () if fits else [x]))
        copies = 0 if fits else copy_cycles(datapath, stage, x, axis)
        depths.append((axis, steps(length, rows) / length, copies))
    columns = [axis for axis in stage.axes if axis in w.axes and axis not in x.axes]
    for lane in (*columns[::-1], None):
        astray = misfits(stage, lane, stage.later_refs)
        copies = sum(copy_cycles(datapath, stage, ref, lane) for ref in astray)
        if not can_stay(w, lane):
            astray.append(w)
            copies += copy_cycles(datapath, stage, w, lane, keep_guards=False)
        width = points(column_chain(datapath, stage, lane, astray))
        passes = every / streamed * steps(width, cols) / width
        beside = (
            halves.fitting_side_by_side(datapath, stage, width) if lane and not astray else None
        )
        for depth, per_element, more in depths:
            cycles = passes * per_element * max(streamed, rows)
            vector = after * steps(width, lanes) / width
            total = overlapped(cycles, vector) + copies + more
            yield Choice(total, stage, lane, Engine.ARRAY, depth, stationary)
            if beside:
                total = overlapped(cycles / 2, vector + points(stage.axes) / width) + copies + more
                yield Choice(total, stage, lane, Engine.ARRAY, depth, stationary, halves=beside)
