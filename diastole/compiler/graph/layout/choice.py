"""A way to run a stage, and the measures by which the ways are priced."""

import dataclasses
import enum
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from diastole.compiler.dsl import ir
from diastole.compiler.graph import affine, contraction, relayout
from diastole.compiler.graph.chains import grow, runs_along
from diastole.compiler.graph.datapath import Datapath
from diastole.compiler.graph.stages import Chain, Ref, Stage, points, replace_axis, substitute

STAGE_CYCLES = 200
"""About what it takes to start and finish one more stage."""
OPERATIONS_PER_PASS = 3
MOST_PACKED_VECTORS = 8
BUS_BYTES = 8
"""What a typical bus loads in a cycle."""
UNEVEN_PENALTY = 1.25
"""What a way counts for more if it leaves a remainder to a stage of its own."""


class Engine(enum.Enum):
    VECTOR = enum.auto()
    ARRAY = enum.auto()
    FILTER = enum.auto()
    TRANSPOSER = enum.auto()


@dataclass(frozen=True)
class Choice:
    """A way to run a stage, before the copies that it needs are made."""

    cycles: float
    stage: Stage
    lane: ir.Axis | None
    engine: Engine = Engine.VECTOR
    across: ir.Axis | None = None
    """Along the array's rows, or contiguous in the transposer's source."""
    stationary: str = ""
    before: tuple[Stage, ...] = ()
    """Stages that compute some of its operands, or the rest of its result."""
    halves: ir.Axis | None = None
    """As in `OnArray`."""

    def after(self, stages: Sequence[Stage], cycles: float) -> "Choice":
        """The choice behind some stages that take `cycles`."""
        if not stages:
            return self
        total = self.cycles + cycles + STAGE_CYCLES * len(stages)
        return dataclasses.replace(self, cycles=total, before=(*stages, *self.before))

    def behind(self, stages: Sequence[Stage], datapath: Datapath) -> "Choice":
        """As `after`, for stages that keep the lanes busy."""
        return self.after(stages, sum(map(work, stages)) / datapath.lanes)

    def with_remainder(self, rest: Sequence[Stage]) -> "Choice":
        return self.after(rest, (UNEVEN_PENALTY - 1) * self.cycles)


def cheapest(choices: Iterable[Choice]) -> Choice:
    return min(choices, key=lambda choice: choice.cycles)


def steps(extent: int, unit: int) -> int:
    return -(-extent // unit)


def overlapped(array_cycles: float, vector_cycles: float) -> float:
    return max(array_cycles, vector_cycles) + min(array_cycles, vector_cycles) / 8


def work(stage: Stage, after_reduction: bool = False) -> float:
    """Roughly the elements that pass through the vector pipeline."""
    results = points((*stage.axes, *stage.pooled))
    sizes = [
        points(axes)
        for node, axes in stage.free.items()
        if node.operands() and not (after_reduction and axes.intersection(stage.reduced))
    ]
    least = results if after_reduction else results * points(stage.reduced)
    return max(least, sum(sizes) / OPERATIONS_PER_PASS)


def chain_from(
    datapath: Datapath,
    stage: Stage,
    axis: ir.Axis | None,
    unit: int,
    relaid: Sequence[Ref] = (),
    without: Sequence[ir.Axis] = (),
) -> Chain:
    """The chain from `axis` once the reads in `relaid` have been copied to suit it."""
    if axis is None:
        return ()
    if not datapath.pack and axis.extent % unit:
        return (axis,)
    refs = [ref for ref in (*stage.refs, stage.target) if ref not in relaid]
    refs += [
        relayout.relay_read(stage, ref, axis, True)[1] for ref in relaid if ref is not stage.target
    ]
    if axis not in stage.reduced:
        return grow(axis, (other for other in stage.axes if other not in without), refs, unit)
    # A longer reduction that wastes no rows would only hide the overlap of its windows.
    return grow(axis, stage.reduced, refs, unit) if axis.extent % unit else (axis,)


def column_chain(
    datapath: Datapath, stage: Stage, lane: ir.Axis | None, relaid: Sequence[Ref] = ()
) -> Chain:
    """For a stage in array form. All columns see the same input, and the same padding of it."""
    x, _ = contraction.operands(stage)
    return chain_from(datapath, stage, lane, datapath.cols, relaid, without=x.axes)


def misfits(stage: Stage, lane: ir.Axis | None, refs: Sequence[Ref]) -> list[Ref]:
    """Those of `refs`, and the result, that lanes along `lane` cannot reach as they lie."""
    if lane is None:
        return []
    return [ref for ref in (*refs, stage.target) if not runs_along(ref, lane)]


def can_stay(w: Ref, lane: ir.Axis | None) -> bool:
    """Whether the array can load `w` as it lies: unguarded, and contiguous along its columns."""
    return w.packable or (not w.guards and (lane is None or w.strides.get(lane) == 1))


def copy_cycles(
    datapath: Datapath, stage: Stage, ref: Ref, axis: ir.Axis | None, keep_guards: bool = True
) -> float:
    """What it takes to copy `ref` so that `axis` is contiguous, or back if it is the result."""
    rate = 1.0
    if axis:
        rate = _transposer_rate(datapath, stage, ref, axis, keep_guards)
        moved = relayout.moved_dimension(ref, axis, keep_guards)
        if datapath.shuffles and (not ref.guards or moved is not None):
            # The array streams what lies between the elements, or each of a few planes.
            spread = min(abs(ref.strides.get(axis, 0)) or 1, axis.extent)
            byte_rate = min(datapath.lanes, min(datapath.rows, datapath.cols) / spread)
            rate = max(rate, byte_rate / ref.dtype.size_bytes)
    return STAGE_CYCLES + relayout.copied_elements(ref, axis, keep_guards) / rate


def _transposer_rate(
    datapath: Datapath, stage: Stage, ref: Ref, axis: ir.Axis, keep_guards: bool
) -> float:
    """In elements a cycle."""
    forwards = (1, -1) if datapath.shuffles else (1,)
    source = next((other for other, stride in ref.strides.items() if stride in forwards), None)
    lanes, size = datapath.lanes, ref.dtype.size_bytes
    if source is axis:
        return min(axis.extent, lanes)
    if source is None or (size > 1 and not datapath.shuffles):
        return 1
    run = source.extent
    if (moved := relayout.moved_dimension(ref, axis, keep_guards)) is not None:
        run = math.prod(ref.shape[moved + 1 :])
    elif run < lanes and relayout.keeps_order(stage, ref, axis):
        run = points(grow(source, (a for a in ref.axes if a is not axis), [ref]))
    byte_rate = min(axis.extent, lanes) * min(run * size, lanes) / lanes
    # Wide elements are transposed as planes of bytes, which a second stage joins.
    return byte_rate if size == 1 else max(1, 1 / (size / byte_rate + size / lanes))


def neighbours(
    datapath: Datapath, stage: Stage, chain: Chain, unit: int
) -> Iterator[tuple[ir.Axis, int]]:
    """The axis just outside `chain`, with the factors of it that fill `unit` lanes best."""
    if not datapath.pack or len(chain) == len(stage.axes):
        return
    axis, inner = stage.axes[-1 - len(chain)], points(chain)
    most = MOST_PACKED_VECTORS * unit // inner
    factors = [f for f in range(2, min(most, axis.extent) + 1) if axis.extent % f == 0]
    factors.sort(key=lambda factor: steps(factor * inner, unit) / factor)
    for factor in factors[:2]:
        if steps(factor * inner, unit) < factor * steps(inner, unit):
            yield axis, factor


def cut_evenly(stage: Stage, axis: ir.Axis, factor: int) -> tuple[Stage, ir.Axis, list[Stage]]:
    """The stage over as much of `axis` as `factor` divides, that axis, and a stage for the rest."""
    whole = axis.extent // factor * factor
    if whole == axis.extent:
        return stage, axis, []

    def part(start: int, stop: int, name: str) -> tuple[Stage, ir.Axis]:
        shorter = ir.Axis(stop - start, axis.name)
        values = {axis: affine.shifted(affine.of(shorter), start)}
        axes, body = replace_axis(stage.axes, axis, [shorter]), substitute(stage.body, values)
        view = stage.target.substitute(values)
        return dataclasses.replace(stage, axes=axes, body=body, view=view, name=name), shorter

    # Like a copy, it comes and goes with the layout, so a schedule may name it in vain.
    rest, _ = part(whole, axis.extent, stage.name + relayout.SUFFIX)
    return *part(0, whole, stage.name), [rest]
