"""The tile that code is being emitted for, and the addresses of its operands."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from diastole.compiler.codegen.assembler import Assembler
from diastole.compiler.nest.nest import Access, Slot
from diastole.compiler.nest.slots import SlotLayout, is_striped, slot_layout
from diastole.compiler.schedule.plan import Planner, Tiling
from diastole.dsa import isa
from diastole.dsa.hardware import ACCUMULATOR_BANKS

ACCUMULATOR_PHASE = 1


class Buffer(NamedTuple):
    address: int
    first_bank: int
    bank_count: int
    phase: int = 0


class SlotHome(NamedTuple):
    storage: isa.Storage
    place: isa.Place
    layout: SlotLayout
    """Its strides are in the units of the place's address."""


class Tile:
    def __init__(
        self,
        assembler: Assembler,
        planner: Planner,
        tiling: Tiling,
        buffers: Sequence[Buffer],
        spill: Buffer | None,
    ) -> None:
        self.assembler, self.planner = assembler, planner
        self.tiling, self.buffers = tiling, buffers
        self.nest, self.hardware = planner.nest, planner.hardware
        self.starts = [0] * len(tiling.tiles)
        """In the first iteration of the open repeats."""
        self.sizes = list(tiling.tiles)
        self.repeating: list[int] = []
        """The loops of the open repeats."""
        alternates = bool(self.nest.product) and tiling.accumulator_banks == 1
        self.accumulator_phase = ACCUMULATOR_PHASE if alternates else 0
        self.slots = list(self._slot_homes(spill))

    def _slot_homes(self, spill: Buffer | None) -> Iterator[SlotHome]:
        tiling, bank_vectors = self.tiling, self.hardware.accumulator_bank_vectors
        striped = is_striped(self.nest, tiling.spilled)
        ends = [bank * bank_vectors for bank in range(ACCUMULATOR_BANKS)]
        spilled_bytes = 0
        for slot, size, spilled in zip(
            self.nest.slots, tiling.slot_sizes, tiling.spilled, strict=True
        ):
            layout = slot_layout(self.nest, slot, tiling.tiles, spilled, self.hardware)
            if spill and spilled:
                place = isa.Place(spill.address + spilled_bytes, spill.first_bank, spill.bank_count)
                strides = [4 * stride for stride in layout.strides]
                storage = isa.Storage.I16 if slot.second_half else isa.Storage.I32
                yield SlotHome(storage, place, SlotLayout(size, strides, 4 * layout.row_stride))
                spilled_bytes += 4 * size
            else:
                bank, count = (slot.bank or 0, 1) if striped else (0, tiling.accumulator_banks)
                place = isa.Place(ends[bank], bank, count, 0, self.accumulator_phase)
                yield SlotHome(isa.Storage.ACCUMULATOR, place, layout)
                ends[bank] += size

    def around(self, operand: int) -> tuple[int, ...]:
        """The loops outside an operand's transfer."""
        return self.tiling.tiled[: self.tiling.levels[operand]]

    def moving(
        self,
        value: int,
        strides: Sequence[int],
        moves: Sequence[int] = (),
        inner: Sequence[int] = (),
    ) -> tuple[int, int]:
        """An offset and a register for `value + sum(strides * the tile's start)`.

        `moves` are for the loops around the stage, and `inner` for repeats within the tile.
        """
        tiles = self.tiling.tiles
        value += sum(self.starts[loop] * strides[loop] for loop in self.tiling.tiled)
        return self.assembler.offset(
            value, [tiles[loop] * strides[loop] for loop in self.repeating] + list(inner), moves
        )

    def place(
        self, access: Access, more_bytes: int = 0, inner: Sequence[int] = ()
    ) -> tuple[isa.Place, list[int]]:
        """Where the tile's first element is on chip, and the bytes per element along each loop."""
        number = access.operand
        shape, buffer = self.tiling.footprints[number], self.buffers[number]
        size = self.nest.operands[number].size_bytes
        strides = [size(stride) for stride in shape.strides]
        start = buffer.address + size(shape.origin) + more_bytes
        start += sum(shift * stride for shift, stride in zip(access.shift, strides, strict=True))
        around = self.around(number)
        inside = [0 if loop in around else stride for loop, stride in enumerate(strides)]
        moves = () if number in self.planner.moved else self.nest.operands[number].moves
        address, register = self.moving(start, inside, [size(move) for move in moves], inner)
        return isa.Place(
            address, buffer.first_bank, buffer.bank_count, register, buffer.phase
        ), strides

    def guards(
        self, source: Access | Slot | None, steps: Sequence[tuple[int, int]], lane: int | None
    ) -> tuple[isa.Guard, ...]:
        """A source's guards in an instruction whose loops are `steps`: a loop and its unit each."""
        if not isinstance(source, Access) or not source.guards:
            return isa.NO_GUARDS
        made = []
        for guard in source.guards:
            offset, register = self.moving(guard.offset, guard.strides, guard.moves)
            strides = padded([guard.strides[loop] * unit for loop, unit in steps], isa.MATRIX_LOOPS)
            per_lane = lane is not None and guard.strides[lane] == 1
            made.append(isa.Guard(offset, guard.bound, strides, per_lane, register))
        return (*made, *isa.NO_GUARDS[len(made) :])

    def span(
        self, loop: int | None, unit: int, loops: Sequence[int], first: int = 0, size: int = 0
    ) -> isa.Span:
        """The active lanes along `loop`, in an instruction whose loops from `first` are `loops`.

        It covers `size` elements, or by default the whole tile.
        """
        size = 1 if loop is None else size or self.sizes[loop]
        if loop not in loops or size <= unit:
            return isa.Span(min(size, unit), min(size, unit), first)
        return isa.Span(unit, (size - 1) % unit + 1, first + loops.index(loop))


def shifted(access: Access, steps: Sequence[int]) -> Access:
    """The element that lies `steps` further along each loop."""
    guards = tuple(
        dataclasses.replace(
            guard,
            offset=guard.offset + sum(a * b for a, b in zip(steps, guard.strides, strict=True)),
        )
        for guard in access.guards
    )
    shift = tuple(a + b for a, b in zip(access.shift, steps, strict=True))
    return dataclasses.replace(access, shift=shift, guards=guards)


def padded(values: Sequence[int], length: int, fill: int = 0) -> tuple[int, ...]:
    return (*values, *[fill] * (length - len(values)))
