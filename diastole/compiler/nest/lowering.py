"""From a mapped stage to its loop nest."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import assert_never

import numpy as np

from diastole.compiler.dsl import ir
from diastole.compiler.graph import affine, contraction
from diastole.compiler.graph.algebra import narrowest
from diastole.compiler.graph.chains import MOST_GUARD_STRIDE, grow, guard_along
from diastole.compiler.graph.mapping import Datapath
from diastole.compiler.graph.stages import (
    Begin,
    ByRows,
    Chain,
    Graph,
    OnArray,
    OnFilter,
    OnTransposer,
    OnVector,
    Ref,
    Stage,
    points,
)
from diastole.compiler.nest.banks import Banks, alternating_banks
from diastole.compiler.nest.nest import (
    Access,
    Bound,
    Filter,
    Kind,
    Lanewise,
    Location,
    Loop,
    Nest,
    Nibbles,
    Operand,
    Product,
    Role,
    Rows,
    Slide,
    Slot,
    Transposition,
    Use,
    VectorStep,
)
from diastole.compiler.nest.passes import Pass, Temporary, select
from diastole.dsa.isa import MAX_COUNT, TABLE_ENTRIES

MOST_HALO_ELEMENTS = 64
"""Reads of one tensor share a buffer if they lie in a box this small, as a stencil's do."""
STAGING_REUSE = 4
MOST_NAME_LETTERS = 32
FILTER_TAPS_PER_CYCLE = 5
ROW_DISTANCE = 1 << 40


def lower(graph: Graph, datapath: Datapath) -> tuple[Nest, ...]:
    """One nest for each of the graph's stages."""
    around = graph.loops_around.items()
    return tuple(_Lowering(stage, loops, datapath).nest() for stage, loops in around)


def _sides(stage: Stage, datapath: Datapath) -> dict[Chain, int]:
    """The chains that lie along an engine, each with the elements that one step covers."""
    match kind := stage.kind:
        case OnVector():
            sides = {kind.lanes: datapath.lanes}
        case OnArray():
            sides = {kind.lanes: datapath.cols, kind.depth: datapath.rows}
        case OnFilter():
            sides = {(axis,): 1 for slide in kind.slides for axis in slide if axis}
            sides[kind.lanes] = datapath.cols
        case OnTransposer():
            sides = {kind.lanes: datapath.lanes, kind.source: datapath.lanes}
        case ByRows():
            sides = {kind.rows: 1, kind.lanes: datapath.lanes}
        case _:
            assert_never(kind)
    return {chain: unit for chain, unit in sides.items() if chain}


def _unique(name: str, taken: Iterable[str]) -> str:
    names = set(taken)
    return next(
        n for n in (name, *(f"{name}#{i + 2}" for i in range(len(names)))) if n not in names
    )


class _Lowering:
    def __init__(self, stage: Stage, around: Sequence[Begin], datapath: Datapath) -> None:
        self.stage, self.around, self.datapath = stage, around, datapath
        self.sides = _sides(stage, datapath)
        self.chains = self._chains()
        self.loop_of = {axis: n for n, (chain, _) in enumerate(self.chains) for axis in chain}
        self.zeros = (0,) * len(self.chains)
        self.lane = self.loop_of[stage.kind.lanes[0]] if stage.kind.lanes else None
        self.operands: list[Operand] = []
        self.accesses: dict[tuple[Ref, Use], Access] = {}
        self.slots: list[Slot] = []
        self.banks: Banks = {}

    def _chains(self) -> list[tuple[Chain, Role]]:
        """Outermost first, each pooled loop just inside the one whose windows it fills."""
        stage = self.stage
        refs = (*stage.refs, stage.target)
        groups = (
            (stage.axes, Role.SPATIAL),
            (stage.pooled, Role.POOLED),
            (stage.reduced, Role.REDUCED),
        )
        largest = max(refs, key=lambda ref: (not ref.packable, points(ref.axes)))
        found: list[tuple[Chain, Role]] = []
        for axes, role in groups:
            if role is not Role.SPATIAL:
                axes = tuple(sorted(axes, key=lambda axis: -abs(largest.strides.get(axis, 0))))
            chains = [chain for chain in self.sides if chain[0] in axes]
            left = [axis for axis in axes if not any(axis in chain for chain in chains)]
            while left:
                chains.append(grow(left[-1], left, refs))
                left = [axis for axis in left if axis not in chains[-1]]
            place = {axis: number for number, axis in enumerate(axes)}
            for chain in sorted(chains, key=lambda chain: place[chain[0]]):
                reach = largest.strides.get(chain[0], 0) * points(chain)
                around = [n for n, (c, _) in enumerate(found) if largest.strides.get(c[0]) == reach]
                inside = role is Role.POOLED and around
                found.insert(around[0] + 1 if inside else len(found), (chain, role))
        return found

    def nest(self) -> Nest:
        stage = self.stage
        kind = self._kind()
        inner, outer, total = self._passes()
        sources = (source for made in inner + outer for source in made.sources)
        self._share_buffers([source for source in sources if isinstance(source, Ref)])
        lookup = next((made.table for made in inner + outer if made.table), None)
        table = self._table(lookup) if lookup else None
        result = self._access(stage.target, Use.RESULT)
        if self.datapath.single_port_accumulator:
            sums = total if stage.uses_array else None
            rows_alternate = self.datapath.lanes == self.datapath.cols
            self.banks = alternating_banks(inner + outer, sums, self._array_steps(), rows_alternate)
        steps = self._steps(inner + outer, total, result)
        if inner and total:
            kind = Lanewise(steps[: len(inner)], self._slot(total))
        return Nest(
            stage=stage,
            loops=self._loops(),
            operands=tuple(self.operands),
            lane=self.lane,
            kind=kind,
            outer=steps[len(inner) :],
            slots=tuple(self.slots),
            table=table,
        )

    def _kind(self) -> Kind:
        """Its operands come first. The steps of a reduction on the lanes are filled in later."""
        match kind := self.stage.kind:
            case OnVector():
                return Lanewise()
            case OnArray():
                product = Product(*self._factors(), self.loop_of[kind.depth[0]])
                if kind.palette and self.lane is not None:
                    number = product.stationary.operand
                    nibbles = Nibbles(product.depth, self.lane, kind.palette)
                    self.operands[number] = dataclasses.replace(
                        self.operands[number], bits=4, nibbles=nibbles
                    )
                return product
            case OnFilter():
                first, second = (
                    Slide(*(self.loop_of[axis] if axis else None for axis in slide))
                    for slide in kind.slides
                )
                return Filter(*self._factors(), (first, second))
            case OnTransposer():
                self._access(self.stage.refs[0], Use.VECTOR)
                return Transposition(self.loop_of[kind.lanes[0]], self.loop_of[kind.source[0]])
            case ByRows():
                self._displace(kind)
                return Lanewise()
        assert_never(kind)

    def _displace(self, kind: ByRows) -> None:
        """Give a copy's source or result its offsets."""
        stage, loop = self.stage, self.loop_of[kind.rows[0]] if kind.rows else None
        offsets = kind.offsets
        source = self._access(offsets, Use.VECTOR).operand if isinstance(offsets, Ref) else offsets
        ref, use = stage.refs[0], Use.VECTOR
        if kind.scatters:
            self._access(ref, use)
            ref, use = stage.target, Use.RESULT
        # With rows this far apart, each gets a place of its own in the buffer.
        strides = {**ref.strides, **dict.fromkeys(kind.rows, ROW_DISTANCE)}
        operand = Operand(
            ref.tensor.name,
            ref.tensor,
            use,
            bits=8 * ref.tensor.dtype.size_bytes,
            offset=ref.flat.offset,
            strides=self._along_loops(strides),
            halo=self.zeros,
            rows=Rows(loop, source, kind.grain_bytes),
        )
        self.accesses[ref, use] = Access(self._add(operand), self.zeros)

    def _array_steps(self) -> float:
        """Roughly the array's cycles for as many results as there are lanes."""
        stage, datapath = self.stage, self.datapath
        taps = points(stage.reduced)
        if isinstance(stage.kind, OnArray):
            depth = points(stage.kind.depth)
            cycles: float = taps // depth * -(-depth // datapath.rows)
        else:
            cycles = max(1, taps / FILTER_TAPS_PER_CYCLE)
        return cycles * points(stage.pooled) * datapath.lanes / datapath.cols

    def _factors(self) -> tuple[Access, Access]:
        x, w = contraction.operands(self.stage)
        return self._access(x, Use.STREAMED), self._access(w, Use.STATIONARY)

    def _passes(self) -> tuple[list[Pass], list[Pass], Temporary | None]:
        stage = self.stage
        if isinstance(stage.kind, OnTransposer):
            return [], [], None
        free, axes = stage.free, frozenset(stage.axes)
        if not stage.reductions:
            return [], select(stage.body, axes, free, {}), None
        reduction, whole = stage.reductions[0], axes.union(stage.pooled)
        inner = [] if stage.uses_array else _staged(select(reduction, whole, free, {}))
        total = inner[-1].out if inner else Temporary(whole)
        return inner, select(stage.body, axes, free, {reduction: total}), total

    def _loops(self) -> tuple[Loop, ...]:
        guards = [guard for access in self.accesses.values() for guard in access.guards]
        loops: list[Loop] = []
        for number, (chain, role) in enumerate(self.chains):
            unit = self.sides.get(chain, 1)
            step = self.datapath.lanes if number == self.lane else unit
            reach = max((abs(guard.strides[number]) for guard in guards), default=0)
            largest = step if reach * unit > MOST_GUARD_STRIDE else MAX_COUNT * step // unit * unit
            if reach and unit == 1 and isinstance(self.stage.kind, OnFilter):
                # One step of a filter's loops may cross most of a tile.
                largest = max(1, min(largest, MOST_GUARD_STRIDE // reach))
            named = "*".join(dict.fromkeys(axis.name for axis in chain[::-1] if axis.name))
            name = _unique(named or f"{role.value[0]}{number}", (loop.name for loop in loops))
            loops.append(Loop(name, points(chain), role, unit, largest, chain))
        return tuple(loops)

    def _along_loops(self, factors: dict[ir.Axis, int]) -> tuple[int, ...]:
        return tuple(factors.get(chain[0], 0) for chain, _ in self.chains)

    def _moves(self, index: ir.Index) -> tuple[int, ...]:
        factors = affine.coefficients(index)
        moves = tuple(factors.get(loop.counter, 0) if loop.counter else 0 for loop in self.around)
        return moves if any(moves) else ()

    def _guards(self, ref: Ref, use: Use) -> tuple[Bound, ...]:
        kind = self.stage.kind
        chain = kind.depth if isinstance(kind, OnArray) and use is Use.STREAMED else kind.lanes
        bounds = []
        for guard in ref.guards:
            index, bound = guard_along(guard, chain) or guard
            strides = self._along_loops(affine.coefficients(index))
            bounds.append(Bound(strides, index.offset, bound, self._moves(index)))
        return tuple(bounds)

    def _name(self, operand: Operand) -> str:
        """What schedules call an operand: its part in the stage, or its tensor's name, cut."""
        if operand.use is Use.VECTOR:
            return operand.name.rpartition("/")[2][-MOST_NAME_LETTERS:]
        if operand.use is Use.RESULT:
            return "result"
        kind = self.stage.kind
        input_stays = isinstance(kind, OnArray) and kind.stationary == "input"
        return "input" if (operand.use is Use.STATIONARY) == input_stays else "weights"

    def _add(self, operand: Operand) -> int:
        wish = self._name(operand)
        name = _unique(wish, (other.name for other in self.operands))
        self.operands.append(dataclasses.replace(operand, name=name))
        return len(self.operands) - 1

    def _access(self, ref: Ref, use: Use) -> Access:
        if (ref, use) not in self.accesses:
            tensor, zeros = ref.tensor, self.zeros
            if ref.packable:
                strides = self._along_loops(dict.fromkeys(ref.axes, 1))
                bits = 8 * narrowest(ref).size_bytes
                operand = Operand(
                    tensor.name, tensor, use, bits, 0, strides, zeros, packed=True, ref=ref
                )
                self.accesses[ref, use] = Access(self._add(operand), zeros)
            else:
                strides, bits = self._along_loops(ref.strides), 8 * ref.dtype.size_bytes
                operand = Operand(
                    tensor.name,
                    tensor,
                    use,
                    bits,
                    ref.flat.offset,
                    strides,
                    zeros,
                    moves=self._moves(ref.flat),
                )
                guards = self._guards(ref, use)
                self.accesses[ref, use] = Access(self._add(operand), zeros, guards, ref.pad)
        return self.accesses[ref, use]

    def _share_buffers(self, refs: Sequence[Ref]) -> None:
        alike: dict[object, list[Ref]] = {}
        for ref in dict.fromkeys(refs):
            walk = ref.tensor, ref.dtype, self._along_loops(ref.strides), self._moves(ref.flat)
            key = ref if ref.packable else walk
            alike.setdefault(key, []).append(ref)
        for first, *others in alike.values():
            number = self._access(first, Use.VECTOR).operand
            operand = self.operands[number]
            shifts = {first: self.zeros}
            for ref in others:
                shift = _as_steps(ref.flat.offset - operand.offset, operand.strides)
                if (
                    shift is not None
                    and _box_elements([*shifts.values(), shift]) <= MOST_HALO_ELEMENTS
                ):
                    shifts[ref] = shift
                else:
                    self._access(ref, Use.VECTOR)
            if len(shifts) > 1:
                self._widen(number, shifts)

    def _widen(self, number: int, shifts: dict[Ref, tuple[int, ...]]) -> None:
        operand = self.operands[number]
        along = list(zip(*shifts.values(), strict=True))
        lows = [min(values) for values in along]
        start = sum(low * stride for low, stride in zip(lows, operand.strides, strict=True))
        halo = tuple(max(values) - min(values) for values in along)
        self.operands[number] = dataclasses.replace(
            operand, offset=operand.offset + start, halo=halo
        )
        for ref, shift in shifts.items():
            moved = tuple(step - low for step, low in zip(shift, lows, strict=True))
            guards = self._guards(ref, Use.VECTOR)
            self.accesses[ref, Use.VECTOR] = Access(number, moved, guards, ref.pad)

    def _table(self, lookup: ir.Lookup) -> int:
        """The hardware indexes by the low byte, so entries lie at their index modulo 256."""
        dtype = narrowest(lookup)

        def make() -> ir.Array:
            entries = np.zeros(TABLE_ENTRIES, dtype.value)
            entries[(lookup.first + np.arange(len(lookup.table))) % TABLE_ENTRIES] = lookup.table
            return entries

        tensor = ir.Constant("table", (TABLE_ENTRIES,), dtype, make)
        bits = 8 * TABLE_ENTRIES * dtype.size_bytes  # The whole table is its one element.
        return self._add(Operand("table", tensor, Use.VECTOR, bits, 0, self.zeros, self.zeros))

    def _loops_of(self, axes: Iterable[ir.Axis]) -> tuple[int, ...]:
        return tuple(sorted({self.loop_of[axis] for axis in axes}))

    def _slot(self, temporary: Temporary) -> Slot:
        loops = self._loops_of(temporary.axes)
        self.slots.append(Slot(len(self.slots), loops, self.banks.get(temporary)))
        return self.slots[-1]

    def _steps(
        self, passes: list[Pass], total: Temporary | None, result: Access
    ) -> tuple[VectorStep, ...]:
        """Give temporaries slots: one that has been read for the last time is used again."""
        last_read = {source: n for n, made in enumerate(passes) for source in made.sources}
        homes = {total: self._slot(total)} if total else {}
        unused: list[Slot] = []
        steps = []
        for number, made in enumerate(passes):
            sources: list[Location | None] = [
                homes[source] if isinstance(source, Temporary)
                else self.accesses[source, Use.VECTOR] if isinstance(source, Ref)
                else None
                for source in made.sources
            ]  # fmt: skip
            for source in dict.fromkeys(made.sources):
                if isinstance(source, Temporary) and last_read[source] == number:
                    unused.append(homes[source])
            loops = self._loops_of(made.out.axes)
            if made is not passes[-1] and made.out not in homes:
                # A reduction writes early, so it must not land on what it has yet to read.
                fits = (
                    s
                    for s in unused
                    if (s.loops, s.bank) == (loops, self.banks.get(made.out))
                    and not (made.reduced and s in sources)
                )
                homes[made.out] = next(fits, None) or self._slot(made.out)
                unused = [slot for slot in unused if slot != homes[made.out]]
            reduced = self._loops_of(made.reduced)
            order = (*self._by_rereads(reduced, sources), *self._by_rereads(loops, sources))
            if not reduced and self._shares_a_port(homes.get(made.out), sources):
                order = tuple(sorted(loops, key=lambda loop: (loop not in self._streamed(), -loop)))
            steps.append(
                VectorStep(made, tuple(sources), homes.get(made.out, result), order, len(reduced))
            )
        return tuple(steps)

    def _shares_a_port(self, out: Slot | None, sources: Sequence[Location | None]) -> bool:
        """Whether a step keeps its pace only along the loop in which the array's sums alternate."""
        datapath = self.datapath
        alternate = datapath.single_port_accumulator and datapath.lanes == datapath.cols
        banks = [source.bank for source in sources if isinstance(source, Slot)]
        return alternate and self.stage.uses_array and out is not None and out.bank in banks

    def _streamed(self) -> list[int]:
        """The loops along which the stationary operand stays the same."""
        (stays,) = (o.strides for o in self.operands if o.use is Use.STATIONARY)
        return [loop for loop, stride in enumerate(stays) if not stride and loop != self.lane]

    def _by_rereads(self, loops: Sequence[int], sources: Sequence[Location | None]) -> list[int]:
        """Innermost go the loops that make the fewest bytes be read again."""
        operands = [
            self.operands[source.operand] for source in sources if isinstance(source, Access)
        ]

        def rereads(loop: int) -> tuple[int, int]:
            return sum(o.bits for o in operands if o.strides[loop]), -loop

        return sorted(loops, key=rereads)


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


def _as_steps(distance: int, strides: Sequence[int]) -> tuple[int, ...] | None:
    """The steps along each loop that cover `distance`, the longest strides first."""
    steps = [0] * len(strides)
    for loop in sorted(range(len(strides)), key=lambda loop: -abs(strides[loop])):
        if strides[loop]:
            steps[loop] = round(distance / strides[loop])
            distance -= steps[loop] * strides[loop]
    return None if distance else tuple(steps)


def _box_elements(shifts: Sequence[Sequence[int]]) -> float:
    sides = [max(values) - min(values) + 1 for values in zip(*shifts, strict=True)]
    # A transfer has a run and three loops, and the smallest tile must fit in them.
    return math.prod(sides) if sum(side > 1 for side in sides) <= 3 else math.inf
