"""The buffers that a stage reads and writes."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from diastole.compiler.dsl import ir
from diastole.compiler.graph import affine
from diastole.compiler.graph.algebra import narrowest
from diastole.compiler.graph.chains import guard_along
from diastole.compiler.graph.stages import (
    ByRows,
    OnArray,
    Ref,
)
from diastole.compiler.nest.loops import Loops, unique_name
from diastole.compiler.nest.nest import (
    Access,
    Bound,
    Nibbles,
    Operand,
    Rows,
    Use,
)
from diastole.dsa.isa import TABLE_ENTRIES

MOST_HALO_ELEMENTS = 64
"""Reads of one tensor share a buffer if they lie in a box this small, as a stencil's do."""
MOST_NAME_LETTERS = 32
ROW_DISTANCE = 1 << 40


class Operands:
    """Numbers a stage's operands as they are asked for."""

    def __init__(self, loops: Loops) -> None:
        self.loops, self.stage = loops, loops.stage
        self.operands: list[Operand] = []
        self.accesses: dict[tuple[Ref, Use], Access] = {}

    def access(self, ref: Ref, use: Use) -> Access:
        if (ref, use) not in self.accesses:
            tensor, zeros = ref.tensor, self.loops.zeros
            if ref.packable:
                strides = self.loops.along(dict.fromkeys(ref.axes, 1))
                bits = 8 * narrowest(ref).size_bytes
                operand = Operand(
                    tensor.name, tensor, use, bits, 0, strides, zeros, packed=True, ref=ref
                )
                self.accesses[ref, use] = Access(self._add(operand), zeros)
            else:
                strides, bits = self.loops.along(ref.strides), 8 * ref.dtype.size_bytes
                offset, moves = ref.flat.offset, self.loops.moves(ref.flat)
                operand = Operand(
                    tensor.name, tensor, use, bits, offset, strides, zeros, moves=moves
                )
                guards = self._guards(ref, use)
                self.accesses[ref, use] = Access(self._add(operand), zeros, guards, ref.pad)
        return self.accesses[ref, use]

    def share_buffers(self, refs: Sequence[Ref]) -> None:
        alike: dict[object, list[Ref]] = {}
        for ref in dict.fromkeys(refs):
            walk = ref.tensor, ref.dtype, self.loops.along(ref.strides), self.loops.moves(ref.flat)
            key = ref if ref.packable else walk
            alike.setdefault(key, []).append(ref)
        for first, *others in alike.values():
            number = self.access(first, Use.VECTOR).operand
            operand = self.operands[number]
            shifts = {first: self.loops.zeros}
            for ref in others:
                shift = _as_steps(ref.flat.offset - operand.offset, operand.strides)
                if (
                    shift is not None
                    and _box_elements([*shifts.values(), shift]) <= MOST_HALO_ELEMENTS
                ):
                    shifts[ref] = shift
                else:
                    self.access(ref, Use.VECTOR)
            if len(shifts) > 1:
                self._widen(number, shifts)

    def table(self, lookup: ir.Lookup) -> int:
        """The hardware indexes by the low byte, so entries lie at their index modulo 256."""
        dtype = narrowest(lookup)

        def make() -> ir.Array:
            entries = np.zeros(TABLE_ENTRIES, dtype.value)
            entries[(lookup.first + np.arange(len(lookup.table))) % TABLE_ENTRIES] = lookup.table
            return entries

        tensor = ir.Constant("table", (TABLE_ENTRIES,), dtype, make)
        bits = 8 * TABLE_ENTRIES * dtype.size_bytes  # The whole table is its one element.
        return self._add(
            Operand("table", tensor, Use.VECTOR, bits, 0, self.loops.zeros, self.loops.zeros)
        )

    def displace(self, kind: ByRows) -> None:
        """Give a copy's source or result its offsets."""
        stage, loop = self.stage, self.loops.number_of[kind.rows[0]] if kind.rows else None
        offsets = kind.offsets
        source = self.access(offsets, Use.VECTOR).operand if isinstance(offsets, Ref) else offsets
        ref, use = stage.refs[0], Use.VECTOR
        if kind.scatters:
            self.access(ref, use)
            ref, use = stage.target, Use.RESULT
        # With rows this far apart, each gets a place of its own in the buffer.
        strides = {**ref.strides, **dict.fromkeys(kind.rows, ROW_DISTANCE)}
        operand = Operand(
            ref.tensor.name,
            ref.tensor,
            use,
            bits=8 * ref.tensor.dtype.size_bytes,
            offset=ref.flat.offset,
            strides=self.loops.along(strides),
            halo=self.loops.zeros,
            rows=Rows(loop, source, kind.grain_bytes),
        )
        self.accesses[ref, use] = Access(self._add(operand), self.loops.zeros)

    def narrow(self, number: int, nibbles: Nibbles) -> None:
        """Store an operand in four bits. One that moves is packed too, a step after another."""
        ref = next(ref for (ref, _), access in self.accesses.items() if access.operand == number)
        if ref.is_moving:
            self.operands[number] = dataclasses.replace(
                self.operands[number],
                offset=0,
                strides=self.loops.along(dict.fromkeys(ref.axes, 1)),
                packed=True,
                ref=ref,
            )
        self.operands[number] = dataclasses.replace(self.operands[number], bits=4, nibbles=nibbles)

    def _guards(self, ref: Ref, use: Use) -> tuple[Bound, ...]:
        kind = self.stage.kind
        chain = kind.depth if isinstance(kind, OnArray) and use is Use.STREAMED else kind.lanes
        bounds = []
        for guard in ref.guards:
            index, bound = guard_along(guard, chain) or guard
            strides = self.loops.along(affine.coefficients(index))
            bounds.append(Bound(strides, index.offset, bound, self.loops.moves(index)))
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
        name = unique_name(wish, (other.name for other in self.operands))
        self.operands.append(dataclasses.replace(operand, name=name))
        return len(self.operands) - 1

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
