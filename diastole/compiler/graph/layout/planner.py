"""Picking each stage's cheapest way, and making the copies that it needs."""

import dataclasses
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import assert_never

from diastole.compiler.dsl import ir
from diastole.compiler.graph import contraction, relayout
from diastole.compiler.graph.chains import runs_along
from diastole.compiler.graph.datapath import Datapath
from diastole.compiler.graph.folding import fold_subexpressions
from diastole.compiler.graph.layout import filters
from diastole.compiler.graph.layout.array import promising_choices
from diastole.compiler.graph.layout.choice import (
    BUS_BYTES,
    Choice,
    Engine,
    can_stay,
    chain_from,
    cheapest,
    column_chain,
    misfits,
)
from diastole.compiler.graph.layout.copies import copy_choices
from diastole.compiler.graph.layout.vector import vector_choices
from diastole.compiler.graph.palette import declared_palette, palette_of
from diastole.compiler.graph.stages import (
    ByRows,
    Chain,
    Graph,
    Item,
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

FEW_WEIGHTS = 256
"""Widening fewer, such as a stencil's, is not worth a note."""
ARRAY_PREFERENCE = 1.25
"""At a near tie the array wins: it leaves the vector engine free for the rest of the stage."""


class Layouts:
    """Lays one graph out for any array. What does not depend on the array is worked out once."""

    def __init__(self, graph: Graph, *, pieces: bool = True) -> None:
        """With `pieces`, factors wider than int8 may reach the array too."""
        self.graph = graph.expand(lambda stage: [fold_subexpressions(stage)])
        # Folding hides the zero point of constant weights in values too wide for the array.
        self.forms = {
            folded: contraction.array_form(stage, pieces=pieces)
            for folded, stage in zip(self.graph.stages, graph.stages, strict=True)
        }

    def on(self, datapath: Datapath, default: str, stationary: Mapping[str, str]) -> Graph:
        """Map every stage. `stationary` names the operand by stage; `default` does for the rest."""
        planner = _Planner(datapath, self.forms, self.graph.states)
        items: list[Item] = []
        for item in self.graph.items:
            if isinstance(item, Stage):
                asked = stationary.get(item.name, "")
                items += planner.place(item, asked or default, bool(asked))
            else:
                planner.copies.clear()
                items.append(item)
        notes = self.graph.notes if datapath.int4_weights else self.graph.notes + self._widening
        return dataclasses.replace(self.graph, items=tuple(items), notes=notes).named()

    @cached_property
    def _widening(self) -> tuple[str, ...]:
        """The note for a machine without 4-bit weights, if there are any."""
        weights = (contraction.operands(form[1])[1] for form in self.forms.values() if form)
        narrow = {w.tensor for w in weights if w.tensor.size >= FEW_WEIGHTS and declared_palette(w)}
        if not narrow:
            return ()
        return (
            f"{sum(tensor.size for tensor in narrow):,} weights fit 4 bits, and are widened to 8 "
            "on this machine. With int4_weights they stay packed.",
        )


class _Planner:
    def __init__(
        self,
        datapath: Datapath,
        forms: Mapping[Stage, contraction.Form | None],
        states: frozenset[ir.Tensor],
    ) -> None:
        self.datapath, self.forms, self.states = datapath, forms, states
        self.copies: dict[Hashable, ir.Tensor] = {}
        """Those that later stages may read too, by what they hold."""

    def place(self, stage: Stage, stationary: str = "", insist: bool = False) -> list[Stage]:
        if isinstance(stage.kind, ByRows):
            return [stage]
        best = self._choose(stage, stationary, insist)
        return [placed for other in best.before for placed in self.place(other)] + self._build(best)

    def _choose(self, stage: Stage, stationary: str, insist: bool) -> Choice:
        datapath = self.datapath
        form = self.forms[stage] if stage in self.forms else contraction.array_form(stage)
        best = cheapest([*vector_choices(datapath, stage), *copy_choices(datapath, stage)])
        if insist and form is None and best.stationary != stationary:
            raise UserError(
                f"Stage {stage.name!r} is no sum of int8 products, so it has no stationary "
                "operand. Remove `stationary` from its schedule."
            )
        limit = ARRAY_PREFERENCE * best.cycles
        if form is not None:
            # A stage before may run on the array too, as the moving sum of a signal does.
            ahead = sum(self._choose(other, "", insist=False).cycles for other in form[0])
            choices = [
                self._with_narrow_weights(choice.after(form[0], ahead))
                for choice in promising_choices(datapath, form[1], stationary)
            ]
            if insist or cheapest(choices).cycles <= limit:
                limit = cheapest(choices).cycles
                best = cheapest(c for c in choices if stationary in ("", c.stationary))
        if datapath.filter_mode and not insist and (form := form or filters.weighted(stage)):
            choices = [
                c.behind(form[0], datapath) for c in filters.filter_choices(datapath, form[1])
            ]
            if choices and cheapest(choices).cycles < limit:
                best = cheapest(choices)
        return best

    def _palette(self, stage: Stage, choice: Choice) -> tuple[int, ...]:
        """The values of the stationary operand, if the array can take it in four bits."""
        _, w = contraction.operands(stage)
        packable = (w.packable or w.packable_by_step) and not choice.halves
        fills_tiles = choice.lane in w.axes and choice.across in w.axes
        narrow = self.datapath.int4_weights and packable and fills_tiles
        return (palette_of(w) or ()) if narrow else ()

    def _with_narrow_weights(self, choice: Choice) -> Choice:
        """The choice, credited with the bytes that it need not load."""
        if not self._palette(choice.stage, choice):
            return choice
        saved = points(contraction.operands(choice.stage)[1].axes) / 2 / BUS_BYTES
        return dataclasses.replace(choice, cycles=max(choice.cycles - saved, choice.cycles / 2))

    def _build(self, choice: Choice) -> list[Stage]:
        stage, lane = choice.stage, choice.lane
        before: list[Stage] = []
        after: list[Stage] = []

        def relaid(ref: Ref, axis: ir.Axis | None, keep_guards: bool = True) -> Ref:
            copy, read = relayout.relay_read(stage, ref, axis, keep_guards)
            key = self._contents(copy)
            if key not in self.copies:
                before.extend(self.place(copy))
                self.copies[key] = copy.out
            return dataclasses.replace(read, tensor=self.copies[key])

        if choice.engine is Engine.TRANSPOSER:
            return [dataclasses.replace(stage, kind=self._kind(stage, choice))]
        array = None if choice.engine is Engine.VECTOR else contraction.operands(stage)
        astray = misfits(stage, lane, stage.later_refs if array else stage.refs)
        turn_result = stage.target in astray
        copies: dict[ir.Expr, ir.Expr] = {
            ref: relaid(ref, lane) for ref in astray if ref is not stage.target
        }
        stage = stage.with_body(replace(stage.body, copies))
        if array:
            x, w = array
            run = choice.across or lane
            x = x if run is None or runs_along(x, run, (1,)) else relaid(x, run)
            w = w if can_stay(w, lane) else relaid(w, lane, keep_guards=False)
            stage = contraction.with_operands(stage, x, w)
        if lane and turn_result:
            beside = [a for a in stage.axes if array and a not in array[0].axes and a is not lane]
            stage, copy = relayout.relay_result(stage, (*beside, lane))
            after = self.place(copy)
        return [*before, dataclasses.replace(stage, kind=self._kind(stage, choice)), *after]

    def _contents(self, copy: Stage) -> Hashable:
        """Equal for copies that hold the same. One that may not be shared is its own key."""
        source = copy.refs[0]
        if source.guards or source.tensor in self.states or not self.datapath.shuffles:
            return copy
        sides = tuple((axis.extent, source.strides.get(axis, 0)) for axis in copy.axes)
        return source.tensor, source.dtype, source.flat.offset, sides, tuple(source.moves.items())

    def _kind(self, stage: Stage, choice: Choice) -> Kind:
        rows, cols, lanes = self.datapath.rows, self.datapath.cols, self.datapath.lanes

        def chain(axis: ir.Axis | None, unit: int) -> Chain:
            return chain_from(self.datapath, stage, axis, unit)

        match choice.engine:
            case Engine.VECTOR:
                return OnVector(chain(choice.lane, lanes))
            case Engine.ARRAY:
                depth = chain(choice.across, rows)
                palette = self._palette(stage, choice)
                columns = column_chain(self.datapath, stage, choice.lane)
                return OnArray(columns, depth, choice.stationary, palette, choice.halves)
            case Engine.FILTER:
                columns = chain(choice.lane, cols)
                return OnFilter(columns, filters.find_slides(stage, columns))
            case Engine.TRANSPOSER:
                return OnTransposer(chain(choice.lane, lanes), chain(choice.across, lanes))
        assert_never(choice.engine)
