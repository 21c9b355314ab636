"""Which of a stage's axes run as one loop, and in what order."""

from collections.abc import Iterable, Sequence
from typing import assert_never

from diastole.compiler.dsl import ir
from diastole.compiler.graph import affine
from diastole.compiler.graph.chains import MOST_GUARD_STRIDE, grow
from diastole.compiler.graph.datapath import Datapath
from diastole.compiler.graph.stages import (
    Begin,
    ByRows,
    Chain,
    OnArray,
    OnFilter,
    OnTransposer,
    OnVector,
    Stage,
    points,
)
from diastole.compiler.nest.nest import (
    Bound,
    Loop,
    Role,
)
from diastole.dsa.isa import MAX_COUNT


def _sides(stage: Stage, datapath: Datapath) -> dict[Chain, int]:
    """The chains that lie along an engine, each with the elements that one step covers."""
    match kind := stage.kind:
        case OnVector():
            sides = {kind.lanes: datapath.lanes}
        case OnArray():
            sides = {kind.lanes: datapath.cols, kind.depth: datapath.rows}
            sides |= {(kind.halves,): 2} if kind.halves else {}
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


def unique_name(name: str, taken: Iterable[str]) -> str:
    names = set(taken)
    return next(
        n for n in (name, *(f"{name}#{i + 2}" for i in range(len(names)))) if n not in names
    )


class Loops:
    """A stage's loops by number. `around` are the graph's loops outside it."""

    def __init__(self, stage: Stage, around: Sequence[Begin], datapath: Datapath) -> None:
        self.stage, self.around, self.datapath = stage, around, datapath
        self.sides = _sides(stage, datapath)
        self.halves = stage.kind.halves if isinstance(stage.kind, OnArray) else None
        # Packed weights lie in this order, so their halves come out as neighbours.
        self.chains = sorted(self._chains(), key=lambda found: self.halves in found[0])
        self.number_of = {axis: n for n, (chain, _) in enumerate(self.chains) for axis in chain}
        self.zeros = (0,) * len(self.chains)
        self.lane = self.number_of[stage.kind.lanes[0]] if stage.kind.lanes else None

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

    def of(self, axes: Iterable[ir.Axis]) -> tuple[int, ...]:
        return tuple(sorted({self.number_of[axis] for axis in axes}))

    def along(self, factors: dict[ir.Axis, int]) -> tuple[int, ...]:
        return tuple(factors.get(chain[0], 0) for chain, _ in self.chains)

    def moves(self, index: ir.Index) -> tuple[int, ...]:
        factors = affine.coefficients(index)
        moves = tuple(factors.get(loop.counter, 0) if loop.counter else 0 for loop in self.around)
        return moves if any(moves) else ()

    def described(self, guards: Sequence[Bound]) -> tuple[Loop, ...]:
        """The strides of `guards` have narrow fields, and so may limit the tiles."""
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
            name = unique_name(named or f"{role.value[0]}{number}", (loop.name for loop in loops))
            in_columns = self.halves is not None and (number == self.lane or self.halves in chain)
            whole = role is Role.POOLED or in_columns
            loops.append(Loop(name, points(chain), role, unit, largest, chain, whole))
        return tuple(loops)
