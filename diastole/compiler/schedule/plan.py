"""A schedule, and what follows from it on one machine: buffers, banks and array loops."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from diastole.compiler.nest import nibbles
from diastole.compiler.nest.array_loops import ArrayLoops, ArrayWork, array_loops, most_pass_loops
from diastole.compiler.nest.nest import Nest, Product, Transposition, Use
from diastole.compiler.nest.slots import breaks_at_rows, is_striped, slot_layout
from diastole.compiler.schedule import footprint
from diastole.compiler.schedule.footprint import Footprint
from diastole.compiler.schedule.lanes import LaneWork
from diastole.compiler.schedule.memo import Memo
from diastole.dsa import isa
from diastole.dsa.hardware import ACCUMULATOR_BANKS, Hardware

SHARED, SINGLE, DOUBLE = 0, 1, 2
"""Buffer depths. Shared buffers are single ones in the same banks, so their users take turns."""
FIRST_POOL_PHASE = 2
"""Phase 1 alternates the accumulator's banks."""


class Schedule(NamedTuple):
    """How to run one nest. Loops and operands go by their numbers there."""

    tiles: tuple[int, ...]
    order: tuple[int, ...]
    """Of the loops over tiles, outermost first. Reduced loops come last."""
    keep: tuple[int | None, ...]
    """For each operand, a loop that it stays on chip for, all tiles of it at once."""
    buffers: tuple[int, ...]
    paired: bool = False
    """The array's two operands share their banks."""
    spill: bool = False
    """Temporaries live in the scratchpad."""


class Capacity(NamedTuple):
    """What the tensors that stay on chip leave to a stage."""

    resident: tuple[bool, ...]
    """By operand."""
    runs: tuple[int, ...]
    """The lengths of the runs of free banks, shortest first."""


class Refusal(NamedTuple):
    """Why a schedule does not fit, and the loops whose tiles are to blame."""

    reason: str
    loops: tuple[int, ...]
    too_many_loops: bool = False
    """Only a tile of one step helps then, and the first of `loops` loses least by it."""


class Tiling(NamedTuple):
    """What follows from tiles, order and keep alone."""

    tiles: tuple[int, ...]
    trips: tuple[int, ...]
    tiled: tuple[int, ...]
    """The loops with more than one tile, outermost first."""
    levels: tuple[int, ...]
    """For each operand, how many of those are around its transfer."""
    hoisted: tuple[bool, ...]
    footprints: tuple[Footprint, ...]
    buffer_bytes: tuple[int, ...]
    slot_sizes: tuple[int, ...]
    """In vectors, or in elements for those that are spilled."""
    spilled: tuple[bool, ...]
    accumulator_banks: int
    array: ArrayLoops


class EngineCycles(NamedTuple):
    """How long the array and the lanes are busy, over all tiles."""

    matrix_cycles: float
    passes: float
    vector_cycles: float


class Planner:
    """Checks schedules of one nest within one capacity."""

    def __init__(self, nest: Nest, capacity: Capacity, hardware: Hardware) -> None:
        self.nest, self.capacity, self.hardware = nest, capacity, hardware
        self.extents = tuple(loop.extent for loop in nest.loops)
        self.moved = [number for number, stays in enumerate(capacity.resident) if not stays]
        """The operands that have buffers."""
        self._gap_bytes = min(hardware.bus_bytes, hardware.bank_bytes // 256)
        """What a load may bridge. A small scratchpad has no room for gaps."""
        scope = nest, hardware, capacity.resident, self._gap_bytes
        self._tilings: Memo[Tiling] = Memo("tilings", *scope)
        self._footprints: Memo[Footprint] = Memo("footprints", *scope)
        self._engine_cycles: Memo[EngineCycles] = Memo("engine cycles", nest, hardware)

    @functools.cached_property
    def _lanes(self) -> LaneWork:
        return LaneWork(self.nest, self.hardware)

    def contiguous(self, operand: int) -> int | None:
        streamed = self.nest.operands[operand].use is Use.STREAMED
        kind = self.nest.kind
        return kind.depth if isinstance(kind, Product) and streamed else self.nest.lane

    def tiling(self, schedule: Schedule) -> Tiling | Refusal:
        key = schedule.tiles, schedule.order, schedule.keep, schedule.spill
        known = self._tilings.get(key)
        if known is None:
            tiling = self._tiling(schedule)
            return tiling if isinstance(tiling, Refusal) else self._tilings.put(key, tiling)
        banks = self._accumulator_banks(known.slot_sizes, known.spilled)
        if isinstance(banks, Refusal):
            return banks
        return (
            known if banks == known.accumulator_banks else known._replace(accumulator_banks=banks)
        )

    def _tiling(self, schedule: Schedule) -> Tiling | Refusal:
        nest, tiles = self.nest, schedule.tiles
        trips = tuple(-(-extent // tile) for extent, tile in zip(self.extents, tiles, strict=True))
        tiled = tuple(loop for loop in schedule.order if trips[loop] > 1)
        spilled = tuple(
            slot.second_half or (schedule.spill and not (slot.number == 0 and nest.reduced))
            for slot in nest.slots
        )
        split = bool(tiled) and tiled[-1] in nest.reduced
        sizes = tuple(
            0
            if slot is nest.partial and not split
            else slot_layout(nest, slot, tiles, spill, self.hardware).size
            for slot, spill in zip(nest.slots, spilled, strict=True)
        )
        banks = self._accumulator_banks(sizes, spilled)
        if isinstance(banks, Refusal):
            return banks
        if refusal := self._check_vector_loops(tiles):
            return refusal
        levels, hoisted, footprints = [], [], []
        for number, operand in enumerate(nest.operands):
            level = natural = self._natural_level(number, tiled)
            if (kept := schedule.keep[number]) is not None and not operand.rows:
                around = schedule.order[: schedule.order.index(kept)]
                level = min(level, sum(trips[loop] > 1 for loop in around))
            levels.append(level)
            hoisted.append(level < natural)
            footprints.append(self._footprint(number, tiles, tiled[:level]))
            depth = operand.nibbles.depth if operand.nibbles else None
            if depth is not None and depth in tiled[level:] and tiles[depth] % 2:
                return Refusal(f"a tile of {operand.name!r} starts within a byte", ())
            if not footprints[-1].fits_a_transfer:
                return Refusal(
                    f"no single transfer covers a tile of {operand.name!r}", operand.loops
                )
        array = ArrayLoops()
        if nest.product:
            x, w = (footprints[a.operand] for a in (nest.product.streamed, nest.product.stationary))
            array = array_loops(nest, tiles, x.strides, self.hardware, w.strides)
            if len(array.passes) > most_pass_loops(nest):
                return _too_many_loops("matrix", array.passes, tiles)
        buffer_bytes = tuple(
            [o.size_bytes(shape.size) for shape, o in zip(footprints, nest.operands, strict=True)]
        )
        return Tiling(
            tiles, trips, tiled, tuple(levels), tuple(hoisted), tuple(footprints), buffer_bytes,
            sizes, spilled, banks, array,
        )  # fmt: skip

    def _accumulator_banks(self, sizes: Sequence[int], spilled: Sequence[bool]) -> int | Refusal:
        nest, bank_vectors = self.nest, self.hardware.accumulator_bank_vectors
        vectors = sum(sizes) - sum(itertools.compress(sizes, spilled))
        if is_striped(nest, spilled):
            filled = [0] * ACCUMULATOR_BANKS
            for slot, size in zip(nest.slots, sizes, strict=True):
                filled[slot.bank or 0] += size
            vectors = ACCUMULATOR_BANKS * max(*filled, bank_vectors)
        have = ACCUMULATOR_BANKS * bank_vectors
        if vectors <= have:
            return max(1, -(-vectors // bank_vectors))
        largest = max(nest.slots, key=lambda s: 0 if spilled[s.number] else sizes[s.number])
        return Refusal(f"it needs {vectors} accumulator vectors of {have}", largest.loops)

    def engine_cycles(self, tiling: Tiling) -> EngineCycles:
        known, nest = self._engine_cycles, self.nest
        key = tiling.tiles, tiling.array, tiling.spilled
        if (cycles := known.get(key)) is None:
            array = ArrayWork(nest, tiling.tiles, tiling.array, self.hardware).total()
            spills = any(tiling.spilled[slot.number] for slot in nest.slots if not slot.second_half)
            cycles = known.put(key, EngineCycles(*array, self._lanes.cycles(tiling.tiles, spills)))
        return cycles

    def _natural_level(self, operand: int, tiled: Sequence[int]) -> int:
        if self.capacity.resident[operand]:
            return 0
        strides = self.nest.operands[operand].strides
        return next((n for n in range(len(tiled), 0, -1) if strides[tiled[n - 1]]), 0)

    def covered(self, operand: int, tiles: Sequence[int], around: Sequence[int]) -> list[int]:
        """The extents that an operand's buffer holds inside the loops `around`, halo included."""
        halo = self.nest.operands[operand].halo
        return [
            (tiles[n] if n in around else size) + halo[n] for n, size in enumerate(self.extents)
        ]

    def packed_footprint(self, number: int, extents: Sequence[int]) -> Footprint:
        """How a block of a packed constant lies."""
        operand, contiguous = self.nest.operands[number], self.contiguous(number)
        if not operand.nibbles:
            return footprint.packed(operand, extents, contiguous)
        dense = footprint.packed(
            operand, nibbles.padded_extents(operand.nibbles, extents), contiguous
        )
        return dataclasses.replace(
            dense, strides=nibbles.interleaved_strides(operand.nibbles, dense.strides)
        )

    def _footprint(self, number: int, tiles: Sequence[int], around: Sequence[int]) -> Footprint:
        operand, known = self.nest.operands[number], self._footprints
        key = (number, *[tiles[loop] if loop in around else 0 for loop in operand.loops])
        if (found := known.get(key)) is None:
            extents = self.covered(number, tiles, around)
            if operand.packed:
                found = self.packed_footprint(number, extents)
            elif self.capacity.resident[number]:
                found = footprint.resident(operand)
            else:
                # A store must not write the gaps.
                gap = 0 if operand.use is Use.RESULT else 8 * self._gap_bytes // operand.bits
                found = footprint.boxed(operand, extents, gap)
            known.put(key, found)
        return found

    def _check_vector_loops(self, tiles: Sequence[int]) -> Refusal | None:
        nest, lanes = self.nest, self.hardware.vector_lanes
        most, wide = isa.VECTOR_LOOPS, [nest.lane]
        if isinstance(nest.kind, Transposition):
            most, wide = isa.TRANSPOSE_LOOPS, [nest.kind.down, nest.kind.across]
        if nest.lane is not None and breaks_at_rows(nest, tiles[nest.lane], self.hardware):
            most -= 1
        if len(tiles) <= most:
            return None
        every = [step.loops for step in nest.inner + nest.outer] or [tuple(range(len(tiles)))]
        for loops in every:
            used = [n for n in loops if tiles[n] > (lanes if n in wide else 1)]
            if len(used) > most:
                return _too_many_loops("vector", used, tiles)
        return None


def _too_many_loops(kind: str, loops: Sequence[int], tiles: Sequence[int]) -> Refusal:
    reason = f"it needs more loops than a {kind} instruction has"
    return Refusal(reason, tuple(sorted(loops, key=tiles.__getitem__)), too_many_loops=True)
