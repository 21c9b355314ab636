"""From a mapped stage to its loop nest."""

from collections.abc import Sequence
from typing import assert_never

from diastole.compiler.dsl import ir
from diastole.compiler.graph import contraction
from diastole.compiler.graph.datapath import Datapath
from diastole.compiler.graph.stages import (
    Begin,
    ByRows,
    Graph,
    OnArray,
    OnFilter,
    OnTransposer,
    OnVector,
    Ref,
    Stage,
    free_axes,
    points,
    replace,
)
from diastole.compiler.nest.loops import Loops
from diastole.compiler.nest.nest import (
    Access,
    Filter,
    Kind,
    Lanewise,
    Nest,
    Nibbles,
    Product,
    Slide,
    Transposition,
    Use,
)
from diastole.compiler.nest.operands import Operands
from diastole.compiler.nest.passes import Pass, Temporary, select
from diastole.compiler.nest.steps import Steps
from diastole.dsa.fixed import Alu

STAGING_REUSE = 4


def lower(graph: Graph, datapath: Datapath) -> tuple[Nest, ...]:
    """One nest for each of the graph's stages."""
    around = graph.loops_around.items()
    return tuple(lower_stage(stage, outside, datapath) for stage, outside in around)


def lower_stage(stage: Stage, around: Sequence[Begin], datapath: Datapath) -> Nest:
    """`around` are the graph's loops outside it."""
    loops = Loops(stage, around, datapath)
    operands = Operands(loops)
    kind = _kind(loops, operands)
    inner, outer, total = _passes(stage)
    sources = (source for made in inner + outer for source in made.sources)
    operands.share_buffers([source for source in sources if isinstance(source, Ref)])
    lookup = next((made.table for made in inner + outer if made.table), None)
    table = operands.table(lookup) if lookup else None
    result = operands.access(stage.target, Use.RESULT)
    maker = Steps(operands)
    steps = maker.of(inner + outer, total, result)
    if inner and total:
        kind = Lanewise(steps[: len(inner)], maker.new_slot(total))
    guards = [guard for access in operands.accesses.values() for guard in access.guards]
    return Nest(
        stage=stage,
        loops=loops.described(guards),
        operands=tuple(operands.operands),
        lane=loops.lane,
        kind=kind,
        outer=steps[len(inner) :],
        slots=tuple(maker.slots),
        table=table,
    )


def _kind(loops: Loops, operands: Operands) -> Kind:
    """Its operands come first. The steps of a reduction on the lanes are filled in later."""
    stage, number_of = loops.stage, loops.number_of

    def factors() -> tuple[Access, Access]:
        x, w = contraction.operands(stage)
        return operands.access(x, Use.STREAMED), operands.access(w, Use.STATIONARY)

    match kind := stage.kind:
        case OnVector():
            return Lanewise()
        case OnArray():
            halves = number_of[kind.halves] if kind.halves else None
            product = Product(*factors(), number_of[kind.depth[0]], halves)
            if kind.palette and loops.lane is not None:
                nibbles = Nibbles(product.depth, loops.lane, kind.palette)
                operands.narrow(product.stationary.operand, nibbles)
            return product
        case OnFilter():
            first, second = (
                Slide(*(number_of[axis] if axis else None for axis in slide))
                for slide in kind.slides
            )
            return Filter(*factors(), (first, second))
        case OnTransposer():
            operands.access(stage.refs[0], Use.VECTOR)
            return Transposition(number_of[kind.lanes[0]], number_of[kind.source[0]])
        case ByRows():
            operands.displace(kind)
            return Lanewise()
    assert_never(kind)


def _passes(stage: Stage) -> tuple[list[Pass], list[Pass], Temporary | None]:
    """Those up to the first reduction, those after it, and its result."""
    if isinstance(stage.kind, OnTransposer):
        return [], [], None
    free, axes = stage.free, frozenset(stage.axes)
    if not stage.reductions:
        return [], select(stage.body, axes, free, {}), None
    reduction, whole = stage.reductions[0], axes.union(stage.pooled)
    if isinstance(stage.kind, OnArray) and stage.kind.halves:
        return [], *_adding_halves(stage)
    inner = [] if stage.uses_array else _staged(select(reduction, whole, free, {}))
    total = inner[-1].out if inner else Temporary(whole)
    return inner, select(stage.body, axes, free, {reduction: total}), total


def _adding_halves(stage: Stage) -> tuple[list[Pass], Temporary]:
    """The passes after sums whose second half lies in other columns, and those sums."""
    axes, first = frozenset(stage.axes), stage.reductions[0]
    second = ir.Reduce(first.op, first.body, first.axes)
    body = replace(stage.body, {first: ir.Binary(Alu.ADD, first, second)})
    sums, copied = Temporary(axes), Temporary(axes, second_half=True)
    rest = select(body, axes, free_axes(body), {first: sums, second: copied})
    return [Pass(copied, a=sums), *rest], sums


def _staged(passes: list[Pass]) -> list[Pass]:
    """Copy a small operand of a reduction, such as a depthwise filter, to the accumulator.

    The scratchpad and the accumulator each serve one operand a cycle, so this doubles the rate.
    """
    last = passes[-1]
    moving = [s for s in last.sources if not isinstance(s, int) and set(s.axes) & set(last.reduced)]
    refs = [source for source in moving if isinstance(source, Ref)]
    if len(refs) < 2 or len(refs) < len(moving):
        return passes
    small = min(refs, key=lambda ref: points(ref.axes))
    if STAGING_REUSE * points(small.axes) > points((*last.out.axes, *last.reduced)):
        return passes
    copy = Pass(Temporary(frozenset(small.axes)), a=small)
    last.replace_source(small, copy.out)
    return [*passes[:-1], copy, last]
