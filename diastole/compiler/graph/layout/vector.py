"""The ways to run a stage on the vector lanes."""

from collections.abc import Iterator, Sequence

from diastole.compiler.dsl import ir
from diastole.compiler.graph import relayout
from diastole.compiler.graph.chains import widened
from diastole.compiler.graph.datapath import Datapath
from diastole.compiler.graph.layout import words
from diastole.compiler.graph.layout.choice import (
    Choice,
    chain_from,
    copy_cycles,
    misfits,
    neighbours,
    steps,
    work,
)
from diastole.compiler.graph.stages import Chain, Ref, Stage, points


def vector_choices(datapath: Datapath, stage: Stage) -> Iterator[Choice]:
    lanes, elements = datapath.lanes, work(stage)
    copy = stage.body if isinstance(stage.body, Ref) else None
    for axis in (*stage.axes[::-1], *(() if stage.pooled else stage.reduced[::-1])):
        astray = misfits(stage, axis, stage.refs)
        if not (copy and astray) or _may_transpose_first(copy, axis, astray):
            chain = chain_from(datapath, stage, axis, lanes, astray)
            yield _along(datapath, stage, chain, astray, elements)
            if not astray and axis not in stage.reduced:
                if points(chain) % lanes == 0:
                    return
                yield from _packed_lanes(datapath, stage, chain, elements)
        wide = words.in_words(stage, axis) if astray and datapath.shuffles else None
        if wide and not (copy and misfits(wide, axis, wide.refs)):
            yield word_choice(datapath, wide, axis)
    yield Choice(elements, stage, None)


def word_choice(datapath: Datapath, stage: Stage, lane: ir.Axis) -> Choice:
    """For a stage that reads or writes several elements in each lane."""
    astray = misfits(stage, lane, stage.refs)
    chain = chain_from(datapath, stage, lane, datapath.lanes, astray)
    unpacking = sum(points(ref.axes) for ref in stage.refs if ref.seen_as)
    return _along(datapath, stage, chain, astray, work(stage) + unpacking)


def _along(
    datapath: Datapath, stage: Stage, chain: Chain, astray: Sequence[Ref], elements: float
) -> Choice:
    lane = chain[0]
    cycles = elements * (steps(points(chain), datapath.lanes) / points(chain))
    cycles += sum(copy_cycles(datapath, stage, ref, lane) for ref in astray)
    if lane in stage.reduced:
        cycles += work(stage, after_reduction=True)
    return Choice(cycles, stage, lane)


def _may_transpose_first(copy: Ref, axis: ir.Axis, astray: Sequence[Ref]) -> bool:
    """A copy gets no copy of its own, unless it pads: the transposer cannot."""
    movable = relayout.movable_dimension(copy, axis) is not None
    return movable and bool(copy.guards) and list(astray) == [copy]


def _packed_lanes(
    datapath: Datapath, stage: Stage, chain: Chain, elements: float
) -> Iterator[Choice]:
    lanes = datapath.lanes
    for axis, factor in neighbours(datapath, stage, chain, lanes):
        split, inner = stage.split(axis, factor)
        packed = widened(split, (*chain, inner))
        length = points(chain_from(datapath, packed, chain[0], lanes))
        yield Choice(elements * steps(length, lanes) / length, packed, chain[0])
