"""Finding the windows that the array's filter mode slides, from index structure alone.

A sum of int8 products suits it when the lanes run along both factors and the result, so that each
column has inputs and weights of its own: a depthwise layer, an average pool, a stencil.
"""

from collections.abc import Iterator

from diastole.compiler.dsl import ir
from diastole.compiler.graph import affine, contraction, relayout
from diastole.compiler.graph.algebra import multiply
from diastole.compiler.graph.chains import runs_along, widened
from diastole.compiler.graph.datapath import Datapath
from diastole.compiler.graph.filter_plan import Column, Sweep, plan_filter, slide
from diastole.compiler.graph.folding import gathered
from diastole.compiler.graph.layout.choice import (
    BUS_BYTES,
    Choice,
    Engine,
    can_stay,
    chain_from,
    cheapest,
    copy_cycles,
    misfits,
    neighbours,
    overlapped,
    steps,
    work,
)
from diastole.compiler.graph.layout.copies import copy_choices
from diastole.compiler.graph.layout.vector import vector_choices
from diastole.compiler.graph.stages import Chain, Ref, Slide, Stage, points, replace
from diastole.dsa.isa import MAX_COUNT, MAX_FILTER_STEP, Combine

TILE_SIDE = 12
"""The outputs along each side of a typical tile, whose halo is streamed too."""


def weighted(stage: Stage) -> contraction.Form | None:
    """A plain sum of int8 values in array form, as a sum of products with ones."""
    if not stage.reductions or (total := stage.reductions[0]).op is not Combine.ADD:
        return None
    ones = gathered("ones", ir.Literal(1), [min(total.axes, key=lambda axis: axis.extent)])
    products = ir.Reduce(Combine.ADD, multiply(total.body, ones), total.axes)
    weighted = stage.with_body(replace(stage.body, {total: products}))
    pair = contraction.factors(weighted)
    plain = pair and isinstance(pair[0].value, Ref) and pair[0].value.tensor.dtype is ir.DType.I8
    return contraction.array_form(weighted) if plain else None


def filter_choices(datapath: Datapath, stage: Stage) -> Iterator[Choice]:
    """The ways to give each column inputs and weights of its own, for a stage in array form."""
    x, _ = contraction.operands(stage)
    for lane in stage.axes[::-1]:
        if lane in x.axes:
            if own := _with_weights_along(stage, lane):
                yield from _along(datapath, own, lane)
        elif lane is stage.axes[-1] and lane.extent < datapath.cols:
            yield from _of_repeats(datapath, stage)


def _of_repeats(datapath: Datapath, stage: Stage) -> Iterator[Choice]:
    """A few results from each channel fill the columns once each input is repeated."""
    x, w = contraction.operands(stage)
    if len(stage.axes) > 1 and stage.axes[-2] in x.axes and stage.axes[-2] in w.axes:
        copy, read = relayout.repeat_read(stage, x, stage.axes[-1])
        copying = cheapest([*vector_choices(datapath, copy), *copy_choices(datapath, copy)])
        for choice in filter_choices(datapath, contraction.with_operands(stage, read, w)):
            yield choice.after([copy], copying.cycles)


def _along(datapath: Datapath, stage: Stage, lane: ir.Axis, pack: bool = True) -> Iterator[Choice]:
    x, w = contraction.operands(stage)
    cols, lanes = datapath.cols, datapath.lanes
    astray = misfits(stage, lane, stage.later_refs)
    if not runs_along(x, lane, (1,)):
        if relayout.moved_dimension(x, lane, keep_guards=True) is None:
            return
        astray.append(x)
    if not can_stay(w, lane):
        astray.append(w)
    copies = sum(copy_cycles(datapath, stage, ref, lane, ref is not w) for ref in astray)
    chain = chain_from(datapath, stage, lane, cols, astray)
    width = points(chain)
    array = max(
        _column_cycles(datapath, stage, chain) * steps(width, cols), points(w.axes) / BUS_BYTES
    )
    # A requantization fills the whole pipeline, and so takes half the passes of other formulas.
    after = max(points((*stage.axes, *stage.pooled)), work(stage, after_reduction=True) / 2)
    vector = after * steps(width, lanes) / width
    yield Choice(overlapped(array, vector) + copies, stage, lane, Engine.FILTER)
    if pack and not astray and width % cols and chain == stage.axes[: -1 - len(chain) : -1]:
        for axis, factor in neighbours(datapath, stage, chain, cols):
            split, inner = stage.split(axis, factor)
            yield from _along(datapath, widened(split, (*chain, inner)), lane, pack=False)


def _with_weights_along(stage: Stage, lane: ir.Axis) -> Stage | None:
    """The stage with weights for each lane, if it has them or they are constants to repeat."""
    x, w = contraction.operands(stage)
    if lane in w.axes:
        return stage
    if not w.packable:
        return None
    return contraction.with_operands(stage, x, gathered(w.tensor.name, w, (*w.axes, lane)))


def find_slides(stage: Stage, lanes: Chain) -> tuple[Slide, Slide]:
    """The two reduced axes that slide most densely, each with the axis that it slides along."""
    x, w = contraction.operands(stage)
    outputs = [a for a in (*stage.axes, *stage.pooled) if a not in lanes and a not in w.axes]
    outputs.sort(key=lambda axis: -axis.extent)
    taps = sorted((axis for axis in stage.reduced if axis in x.axes), key=lambda a: -a.extent)
    pairs = [(_sweep(x, Slide(output, tap)), output, tap) for tap in taps for output in outputs]
    pairs.sort(key=lambda pair: pair[0].stride * pair[0].dilation)
    slides: list[Slide] = []
    for sweep, output, tap in pairs:
        useful = 0 < sweep.stride <= MAX_FILTER_STEP and sweep.dilation < sweep.outputs
        if useful and output in outputs and tap in taps:
            slides.append(Slide(output, tap))
            outputs.remove(output)
            taps.remove(tap)
    while len(slides) < 2:
        slides.append(Slide(outputs.pop(0) if outputs else None, taps.pop(0) if taps else None))
    return slides[0], slides[1]


def _sweep(x: Ref, along: Slide) -> Sweep:
    output, tap = along.outputs, along.taps
    if output is None or tap is None:
        return Sweep(output.extent if output else 1, tap.extent if tap else 1)
    forms = [x.strides, *(affine.coefficients(index) for index, _ in x.guards)]
    stride, dilation = slide((form.get(output, 0), form.get(tap, 0)) for form in forms)
    return Sweep(output.extent, tap.extent, stride, dilation)


def _column_cycles(datapath: Datapath, stage: Stage, lanes: Chain) -> float:
    """Roughly the cycles for as many of `lanes` as the array has columns, in typical tiles."""
    x, _ = contraction.operands(stage)
    sweeps = [_sweep(x, along) for along in find_slides(stage, lanes)]
    narrowest = min(TILE_SIDE, *(sweep.outputs for sweep in sweeps))
    first, second = (
        sweep._replace(
            outputs=min(sweep.outputs, TILE_SIDE**2 // narrowest), taps=min(sweep.taps, MAX_COUNT)
        )
        for sweep in sweeps
    )
    planned = first.outputs * first.taps * second.outputs * second.taps * points(lanes)
    every = points((*stage.axes, *stage.pooled, *stage.reduced))
    column = Column(datapath.rows, datapath.single_port_accumulator)
    return plan_filter((first, second), column).cycles * every / planned
