"""One tile's instructions for the array in filter mode."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from diastole.compiler.codegen.tile import Tile, padded, shifted
from diastole.compiler.graph.filter_plan import Block, Cut
from diastole.compiler.nest.array_loops import ArrayWork
from diastole.compiler.nest.nest import Filter, Slide
from diastole.dsa import isa

PASS_LOOPS = isa.MATRIX_LOOPS - isa.STREAM_LOOPS


class _Loop(NamedTuple):
    """A loop of an instruction, which moves `by` elements along one of the nest's."""

    loop: int
    by: int
    times: int = 1


_IDLE = _Loop(0, 0)


def filter_instructions(tile: Tile, kind: Filter, first: bool) -> Iterator[isa.Matrix]:
    """The `first` tile of a reduction starts the sums afresh."""
    nest, passes = tile.nest, tile.tiling.array.passes
    others = [
        _Loop(loop, nest.loops[loop].unit, -(-tile.sizes[loop] // nest.loops[loop].unit))
        for loop in passes
    ]
    adds = not first or any(loop in nest.reduced for loop in passes)
    work = ArrayWork(nest, tile.tiling.tiles, tile.tiling.array, tile.hardware)
    plan = work.filter_plan(kind, tile.sizes, adds)
    slides = kind.slides[plan.along], kind.slides[1 - plan.along]
    flip = tile.accumulator_phase if first else 0
    for block in plan.blocks:
        sides = list(zip(slides, (block.along, block.across), strict=True))
        own = [loop for side in sides for loop in _pass_loops(*side) if loop.times > 1]
        own.sort(key=lambda loop: loop.times)
        unrolled = own[: max(0, len(own) + len(others) - PASS_LOOPS)]
        loops = sorted(own[len(unrolled) :] + others, key=lambda it: it.loop not in nest.reduced)
        for indices in itertools.product(*(range(loop.times) for loop in unrolled)):
            start = [0] * len(nest.loops)
            for along, cut in sides:
                for loop, place in ((along.outputs, cut.first_output), (along.taps, cut.first_tap)):
                    if loop is not None:
                        start[loop] = place
            accumulate = block.accumulates or not first
            for moved, index in zip(unrolled, indices, strict=True):
                start[moved.loop] += index * moved.by
                accumulate = accumulate or (index > 0 and moved.loop in nest.reduced)
            matrix = _instruction(tile, kind, block, sides, loops, start)
            yield dataclasses.replace(matrix, accumulate=accumulate, flip=flip)
            flip = 0


def _pass_loops(along: Slide, cut: Cut) -> Iterator[_Loop]:
    if along.taps is not None:
        yield _Loop(along.taps, cut.taps * cut.spacing, cut.groups)
    if along.outputs is not None:
        yield _Loop(along.outputs, 1, cut.phases)
        yield _Loop(along.outputs, cut.outputs * cut.period, cut.strips)


def _instruction(
    tile: Tile,
    kind: Filter,
    block: Block,
    sides: Sequence[tuple[Slide, Cut]],
    passes: Sequence[_Loop],
    start: Sequence[int],
) -> isa.Matrix:
    nest, hardware = tile.nest, tile.hardware
    taps, outputs, stream = [], [], []
    for along, cut in sides:
        taps.append(
            _Loop(along.taps, cut.spacing) if along.taps is not None and cut.taps > 1 else _IDLE
        )
        outputs.append(_IDLE if along.outputs is None else _Loop(along.outputs, cut.period))
        stream.append(taps[-1] if cut.taps > 1 else outputs[-1])

    def strides(along: Sequence[int], loops: Sequence[_Loop], length: int) -> tuple[int, ...]:
        return padded([along[step.loop] * step.by for step in loops], length)

    x = shifted(kind.streamed, start)
    (x_place, x_strides), (w_place, w_strides) = map(
        tile.place, (x, shifted(kind.stationary, start))
    )
    _, sums, layout = tile.slots[0]
    sum_strides = layout.array_strides(nest.lane)
    first_sum = sum(place * stride for place, stride in zip(start, sum_strides, strict=True))
    out_steps = [
        step._replace(by=step.by // hardware.cols) if step.loop == nest.lane else step
        for step in (*outputs, *passes)
    ]
    tap_stride, line_stride = strides(w_strides, taps, isa.STREAM_LOOPS)
    counts = [block.along.outputs, block.across.outputs, *(step.times for step in passes)]
    return isa.Matrix(
        counts=padded(counts, isa.MATRIX_LOOPS, 1),
        x=x_place,
        x_strides=strides(x_strides, (*stream, *passes), isa.MATRIX_LOOPS),
        w=w_place,
        w_strides=strides(w_strides, passes, PASS_LOOPS),
        w_row_stride=tap_stride,
        out=dataclasses.replace(sums, address=sums.address + first_sum),
        out_strides=strides(sum_strides, out_steps, isa.MATRIX_LOOPS),
        depth=isa.Span(block.depth, block.depth, isa.STREAM_LOOPS),
        width=tile.span(nest.lane, hardware.cols, [step.loop for step in passes], isa.STREAM_LOOPS),
        reduce_loops=sum(step.loop in nest.reduced for step in passes),
        guards=tile.guards(x, [(step.loop, step.by) for step in (*stream, *passes)], nest.lane),
        pad=x.pad,
        filter=isa.Filter(
            block.line, block.along.taps, line_stride, (block.along.step, block.across.step)
        ),
    )
