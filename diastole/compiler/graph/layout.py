"""Choosing for each stage its engine and the axes that lie along lanes and array rows.

Candidates come from the index structure. Each is priced in rough cycles, with the copies that it
needs, and the cheapest is built. One lane with no copy is always possible.
"""

import dataclasses
import enum
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import assert_never

from diastole.compiler.dsl import ir
from diastole.compiler.graph import contraction, filtering, relayout
from diastole.compiler.graph.chains import grow, runs_along, widened
from diastole.compiler.graph.folding import fold_subexpressions
from diastole.compiler.graph.mapping import Datapath
from diastole.compiler.graph.stages import (
    ByRows,
    Chain,
    Graph,
    Kind,
    OnArray,
    OnFilter,
    OnTransposer,
    OnVector,
    Ref,
    Stage,
    points,
    replace,
)
from diastole.dsa.errors import UserError

STAGE_CYCLES = 200
"""About what it takes to start and finish one more stage."""
OPERATIONS_PER_PASS = 3
MOST_PACKED_VECTORS = 8
ARRAY_PREFERENCE = 1.25
"""At a near tie the array wins: it leaves the vector engine free for the rest of the stage."""
BUS_BYTES = 8
"""What a typical bus loads in a cycle."""


class _Engine(enum.Enum):
    VECTOR = enum.auto()
    ARRAY = enum.auto()
    FILTER = enum.auto()
    TRANSPOSER = enum.auto()


@dataclass(frozen=True)
class _Choice:
    """A way to run a stage, before the copies that it needs are made."""

    cycles: float
    stage: Stage
    lane: ir.Axis | None
    engine: _Engine = _Engine.VECTOR
    across: ir.Axis | None = None
    """Along the array's rows, or contiguous in the transposer's source."""
    stationary: str = ""
    before: tuple[Stage, ...] = ()
    """Stages that compute some of its operands."""


def _cheapest(choices: Iterable[_Choice]) -> _Choice:
    return min(choices, key=lambda choice: choice.cycles)


class Layouts:
    """Lays one graph out for any array. What does not depend on the array is worked out once."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph.expand(lambda stage: [fold_subexpressions(stage)])
        # Folding hides the zero point of constant weights in values too wide for the array.
        self.forms = {
            folded: contraction.array_form(stage)
            for folded, stage in zip(self.graph.stages, graph.stages, strict=True)
        }

    def on(self, datapath: Datapath, default: str, stationary: Mapping[str, str]) -> Graph:
        """Map every stage. `stationary` names the operand by stage; `default` does for the rest."""
        planner = _Planner(datapath, self.forms)

        def place(stage: Stage) -> list[Stage]:
            asked = stationary.get(stage.name, "")
            return planner.place(stage, asked or default, bool(asked))

        return self.graph.expand(place).named()


def _steps(extent: int, unit: int) -> int:
    return -(-extent // unit)


class _Planner:
    def __init__(self, datapath: Datapath, forms: Mapping[Stage, contraction.Form | None]) -> None:
        self.datapath, self.forms = datapath, forms

    def place(self, stage: Stage, stationary: str = "", insist: bool = False) -> list[Stage]:
        if isinstance(stage.kind, ByRows):
            return [stage]
        form = self.forms[stage] if stage in self.forms else contraction.array_form(stage)
        if form is None and insist:
            raise UserError(
                f"Stage {stage.name!r} is no sum of int8 products, so it has no stationary "
                "operand. Remove `stationary` from its schedule."
            )
        best = _cheapest(self._vector_choices(stage))
        limit = ARRAY_PREFERENCE * best.cycles
        if form is not None:
            choices = [self._after(form[0], choice) for choice in self._array_choices(form[1])]
            if insist or _cheapest(choices).cycles <= limit:
                limit = _cheapest(choices).cycles
                best = _cheapest(c for c in choices if stationary in ("", c.stationary))
        if self.datapath.filter_mode and not insist:
            form = form or filtering.with_unit_weights(stage)
            for choice in self._filter_choices(form[1]) if form else ():
                if form and (choice := self._after(form[0], choice)).cycles < limit:
                    best, limit = choice, choice.cycles
        return [placed for other in best.before for placed in self.place(other)] + self._build(best)

    def _after(self, before: Sequence[Stage], choice: _Choice) -> _Choice:
        """The choice with some stages in front of it."""
        if not before:
            return choice
        extra = sum(STAGE_CYCLES + _work(other) / self.datapath.lanes for other in before)
        cycles = choice.cycles + extra
        return dataclasses.replace(choice, cycles=cycles, before=(*before, *choice.before))

    def _chain(self, stage: Stage, axis: ir.Axis | None, relaid: Sequence[Ref], unit: int) -> Chain:
        """The chain from `axis` once the reads in `relaid` have been copied to suit it."""
        if axis is None:
            return ()
        if not self.datapath.pack and axis.extent % unit:
            return (axis,)
        refs = [ref for ref in (*stage.refs, stage.target) if ref not in relaid]
        refs += [
            relayout.relay_read(stage, ref, axis, True)[1]
            for ref in relaid
            if ref is not stage.target
        ]
        if axis not in stage.reduced:
            return grow(axis, stage.axes, refs, unit)
        # A longer reduction that wastes no rows would only hide the overlap of its windows.
        return grow(axis, stage.reduced, refs, unit) if axis.extent % unit else (axis,)

    def _misfits(self, stage: Stage, lane: ir.Axis | None, refs: Sequence[Ref]) -> list[Ref]:
        """Those of `refs`, and the result, that lanes along `lane` cannot reach as they lie."""
        if lane is None:
            return []
        return [ref for ref in (*refs, stage.target) if not runs_along(ref, lane)]

    def _copy_cycles(
        self, stage: Stage, ref: Ref, axis: ir.Axis | None, keep_guards: bool = True
    ) -> float:
        rate = 1.0
        source = next((other for other, stride in ref.strides.items() if stride == 1), None)
        lanes = self.datapath.lanes
        if axis and source is axis:
            rate = min(axis.extent, lanes)
        elif axis and source and ref.tensor.dtype is ir.DType.I8:
            run = source.extent
            if (moved := relayout.moved_dimension(ref, axis, keep_guards)) is not None:
                run = math.prod(ref.shape[moved + 1 :])
            elif run < lanes and relayout.keeps_order(stage, ref, axis):
                run = points(grow(source, (a for a in ref.axes if a is not axis), [ref]))
            rate = min(axis.extent, lanes) * min(run, lanes) / lanes
        return STAGE_CYCLES + relayout.copied_elements(ref, axis, keep_guards) / rate

    def _vector_choices(self, stage: Stage) -> Iterator[_Choice]:
        lanes, work = self.datapath.lanes, _work(stage)
        if not stage.axes and not stage.reduced:
            yield _Choice(work, stage, None)
            return
        copy = stage.body if isinstance(stage.body, Ref) else None
        for axis in (*stage.axes[::-1], *(() if stage.pooled else stage.reduced[::-1])):
            misfits = self._misfits(stage, axis, stage.refs)
            if copy and misfits and not self._may_transpose_first(copy, axis, misfits):
                continue
            chain = self._chain(stage, axis, misfits, lanes)
            vectors = _steps(points(chain), lanes) / points(chain)
            cycles = work * vectors + sum(self._copy_cycles(stage, ref, axis) for ref in misfits)
            if axis in stage.reduced:
                cycles += _work(stage, after_reduction=True)
            yield _Choice(cycles, stage, axis)
            if not misfits and axis not in stage.reduced:
                if points(chain) % lanes == 0:
                    return
                yield from self._packed_lanes(stage, chain, work)
        if copy and not copy.guards and copy.tensor.dtype is stage.out.dtype is ir.DType.I8:
            source = next((axis for axis, stride in copy.strides.items() if stride == 1), None)
            contiguous = stage.target.strides[stage.axes[-1]] == 1
            if source and source is not stage.axes[-1] and contiguous and not copy.packable:
                sides = [points(self._chain(stage, a, (), lanes)) for a in (source, stage.axes[-1])]
                blocks = _steps(sides[0], lanes) * _steps(sides[1], lanes) / (sides[0] * sides[1])
                yield _Choice(
                    work * blocks * lanes, stage, stage.axes[-1], _Engine.TRANSPOSER, source
                )
        yield _Choice(work, stage, None)

    @staticmethod
    def _may_transpose_first(copy: Ref, axis: ir.Axis, misfits: Sequence[Ref]) -> bool:
        """A copy gets no copy of its own, unless it pads: the transposer cannot."""
        movable = relayout.movable_dimension(copy, axis) is not None
        return movable and bool(copy.guards) and list(misfits) == [copy]

    def _neighbours(self, stage: Stage, chain: Chain, unit: int) -> Iterator[tuple[ir.Axis, int]]:
        """The axis just outside `chain`, with the factors of it that fill `unit` lanes best."""
        if not self.datapath.pack or len(chain) == len(stage.axes):
            return
        axis, inner = stage.axes[-1 - len(chain)], points(chain)
        most = MOST_PACKED_VECTORS * unit // inner
        factors = [f for f in range(2, min(most, axis.extent) + 1) if axis.extent % f == 0]
        factors.sort(key=lambda factor: _steps(factor * inner, unit) / factor)
        for factor in factors[:2]:
            if _steps(factor * inner, unit) < factor * _steps(inner, unit):
                yield axis, factor

    def _packed_lanes(self, stage: Stage, chain: Chain, work: float) -> Iterator[_Choice]:
        lanes = self.datapath.lanes
        for axis, factor in self._neighbours(stage, chain, lanes):
            split, inner = stage.split(axis, factor)
            packed = widened(split, (*chain, inner))
            length = points(self._chain(packed, chain[0], (), lanes))
            yield _Choice(work * _steps(length, lanes) / length, packed, chain[0])

    def _array_choices(self, stage: Stage) -> Iterator[_Choice]:
        x, w = contraction.operands(stage)
        yield from self._orientations(stage, "weights")
        yield from self._orientations(contraction.with_operands(stage, w, x), "input")
        if not stage.axes or (w.guards and not isinstance(w.tensor, ir.Constant)):
            return
        last = stage.axes[-1]
        chain = () if last in x.axes else self._chain(stage, last, (), self.datapath.cols)
        for axis, factor in self._neighbours(stage, chain, self.datapath.cols):
            if axis in x.axes and axis not in w.axes:
                packed, inner = contraction.side_by_side(stage, axis, factor)
                yield from self._orientations(widened(packed, (*chain, inner)), "weights")

    def _orientations(self, stage: Stage, stationary: str) -> Iterator[_Choice]:
        """The ways to stream the stage's first operand through its second."""
        x, w = contraction.operands(stage)
        rows, cols, lanes = self.datapath.rows, self.datapath.cols, self.datapath.lanes
        every = points((*stage.axes, *stage.pooled, *stage.reduced))
        streamed = points(axis for axis in (*stage.axes, *stage.pooled) if axis not in w.axes)
        after = _work(stage, after_reduction=True)
        depths = []
        for axis in (axis for axis in stage.reduced if axis in x.axes):
            fits = runs_along(x, axis, (1,))
            length = points(self._chain(stage, axis, () if fits else [x], rows))
            copies = 0 if fits else self._copy_cycles(stage, x, axis)
            depths.append((axis, _steps(length, rows) / length, copies))
        columns = [axis for axis in stage.axes if axis in w.axes and axis not in x.axes]
        for lane in (*columns[::-1], None):
            misfits = self._misfits(stage, lane, stage.later_refs)
            copies = sum(self._copy_cycles(stage, ref, lane) for ref in misfits)
            if not _can_stay(w, lane):
                misfits.append(w)
                copies += self._copy_cycles(stage, w, lane, keep_guards=False)
            width = points(self._chain(stage, lane, misfits, cols))
            passes = every / streamed * _steps(width, cols) / width
            for depth, per_element, more in depths:
                cycles = passes * per_element * max(streamed, rows)
                vector = after * _steps(width, lanes) / width
                total = _overlapped(cycles, vector) + copies + more
                yield _Choice(total, stage, lane, _Engine.ARRAY, depth, stationary)

    def _filter_choices(self, stage: Stage) -> Iterator[_Choice]:
        """The ways to give each column inputs and weights of its own."""
        x, _ = contraction.operands(stage)
        for lane in stage.axes[::-1]:
            if lane in x.axes:
                if own := filtering.with_weights_along(stage, lane):
                    yield from self._filters_along(own, lane)
            elif lane is stage.axes[-1] and lane.extent < self.datapath.cols:
                yield from self._filters_of_repeats(stage)

    def _filters_of_repeats(self, stage: Stage) -> Iterator[_Choice]:
        """A few results from each channel fill the columns once each input is repeated."""
        x, w = contraction.operands(stage)
        if len(stage.axes) > 1 and stage.axes[-2] in x.axes and stage.axes[-2] in w.axes:
            copy, read = relayout.repeat_read(stage, x, stage.axes[-1])
            copying = STAGE_CYCLES + _cheapest(self._vector_choices(copy)).cycles
            for choice in self._filter_choices(contraction.with_operands(stage, read, w)):
                yield dataclasses.replace(choice, cycles=choice.cycles + copying, before=(copy,))

    def _filters_along(self, stage: Stage, lane: ir.Axis, pack: bool = True) -> Iterator[_Choice]:
        x, w = contraction.operands(stage)
        rows, cols, lanes = self.datapath.rows, self.datapath.cols, self.datapath.lanes
        misfits = self._misfits(stage, lane, stage.later_refs)
        if not runs_along(x, lane, (1,)):
            if relayout.moved_dimension(x, lane, keep_guards=True) is None:
                return
            misfits.append(x)
        if not _can_stay(w, lane):
            misfits.append(w)
        copies = sum(self._copy_cycles(stage, ref, lane, ref is not w) for ref in misfits)
        chain = self._chain(stage, lane, misfits, cols)
        width = points(chain)
        array = filtering.column_cycles(stage, chain, rows) * _steps(width, cols)
        vector = _work(stage, after_reduction=True) * _steps(width, lanes) / width
        weights = points(w.axes) / BUS_BYTES
        yield _Choice(
            _overlapped(max(array, weights), vector) + copies, stage, lane, _Engine.FILTER
        )
        if pack and not misfits and width % cols and chain == stage.axes[: -1 - len(chain) : -1]:
            for axis, factor in self._neighbours(stage, chain, cols):
                split, inner = stage.split(axis, factor)
                yield from self._filters_along(widened(split, (*chain, inner)), lane, pack=False)

    def _build(self, choice: _Choice) -> list[Stage]:
        stage, lane = choice.stage, choice.lane
        before: list[Stage] = []
        after: list[Stage] = []

        def relaid(ref: Ref, axis: ir.Axis | None, keep_guards: bool = True) -> Ref:
            copy, read = relayout.relay_read(stage, ref, axis, keep_guards)
            before.extend(self.place(copy))
            return read

        if choice.engine is _Engine.TRANSPOSER:
            return [dataclasses.replace(stage, kind=self._kind(stage, choice))]
        array = None if choice.engine is _Engine.VECTOR else contraction.operands(stage)
        refs = stage.later_refs if array else stage.refs
        misfits = self._misfits(stage, lane, refs)
        turn_result = stage.target in misfits
        copies: dict[ir.Expr, ir.Expr] = {
            ref: relaid(ref, lane) for ref in misfits if ref is not stage.target
        }
        stage = stage.with_body(replace(stage.body, copies))
        if array:
            x, w = array
            run = choice.across or lane
            x = x if run is None or runs_along(x, run, (1,)) else relaid(x, run)
            w = w if _can_stay(w, lane) else relaid(w, lane, keep_guards=False)
            stage = contraction.with_operands(stage, x, w)
        if lane and turn_result:
            beside = [a for a in stage.axes if array and a not in array[0].axes and a is not lane]
            stage, copy = relayout.relay_result(stage, (*beside, lane))
            after = self.place(copy)
        return [*before, dataclasses.replace(stage, kind=self._kind(stage, choice)), *after]

    def _kind(self, stage: Stage, choice: _Choice) -> Kind:
        rows, cols, lanes = self.datapath.rows, self.datapath.cols, self.datapath.lanes

        def chain(axis: ir.Axis | None, unit: int) -> Chain:
            return self._chain(stage, axis, (), unit)

        match choice.engine:
            case _Engine.VECTOR:
                return OnVector(chain(choice.lane, lanes))
            case _Engine.ARRAY:
                return OnArray(
                    chain(choice.lane, cols), chain(choice.across, rows), choice.stationary
                )
            case _Engine.FILTER:
                columns = chain(choice.lane, cols)
                return OnFilter(columns, filtering.find_slides(stage, columns))
            case _Engine.TRANSPOSER:
                return OnTransposer(chain(choice.lane, lanes), chain(choice.across, lanes))
        assert_never(choice.engine)


def _overlapped(array_cycles: float, vector_cycles: float) -> float:
    return max(array_cycles, vector_cycles) + min(array_cycles, vector_cycles) / 8


def _can_stay(w: Ref, lane: ir.Axis | None) -> bool:
    """Whether the array can load `w` as it lies: unguarded, and contiguous along its columns."""
    return w.packable or (not w.guards and (lane is None or w.strides.get(lane) == 1))


def _work(stage: Stage, after_reduction: bool = False) -> float:
    """Roughly the elements that pass through the vector pipeline."""
    results = points((*stage.axes, *stage.pooled))
    sizes = [
        points(axes)
        for node, axes in stage.free.items()
        if node.operands() and not (after_reduction and axes.intersection(stage.reduced))
    ]
    least = results if after_reduction else results * points(stage.reduced)
    return max(least, sum(sizes) / OPERATIONS_PER_PASS)
