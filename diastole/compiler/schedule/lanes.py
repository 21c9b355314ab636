"""An estimate of the vector engine's cycles for a nest, whose tiles may be ragged."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from diastole.compiler.nest.nest import Access, Location, Nest, Slot, Transposition, VectorStep
from diastole.compiler.nest.slots import at_half_pace
from diastole.dsa import latency, traffic
from diastole.dsa.hardware import Hardware

_FILL_CYCLES = latency.VECTOR_SETUP_CYCLES + latency.OPERAND_CYCLES + latency.LANE_CYCLES
MOVE_OVERHEAD_CYCLES = _FILL_CYCLES + latency.FINISH_CYCLES + 1
"""What a transposition or the merging of a partial result takes beside its steps."""
PASS_OVERHEAD_CYCLES = MOVE_OVERHEAD_CYCLES + latency.VECTOR_WRITE_CYCLES + latency.HANDOVER_CYCLES
"""The same for a pass of a nest, up to the start of what waits for it."""
_SLOT_BYTES, _HALF_BYTES = 4, 2


def tile_overlap_cycles(passes: int, hardware: Hardware) -> int:
    """By how much a tile starts early. Only its first pass does not read the one before it."""
    return latency.VECTOR_OVERLAP_CYCLES if passes and hardware.early_start else 0


class _Read(NamedTuple):
    """A source of a pass, and what each read of it takes of the two ports."""

    loop_mask: int
    windows: int
    vectors: int


class _Pass(NamedTuple):
    loops: tuple[int, ...]
    reduced: int
    reads: list[_Read]
    written_windows: int
    half_pace: bool
    """It reads and writes one single-port memory."""


class LaneWork:
    def __init__(self, nest: Nest, hardware: Hardware) -> None:
        self.nest, self.hardware, kind = nest, hardware, nest.kind
        wide = (kind.down, kind.across) if isinstance(kind, Transposition) else (nest.lane,)
        self.units = [hardware.vector_lanes if n in wide else 1 for n in range(len(nest.loops))]
        self._passes: dict[bool, list[_Pass]] = {}
        """By whether temporaries are spilled."""

    def cycles(self, tiles: Sequence[int], spill: bool = False) -> float:
        nest, kind = self.nest, self.nest.kind
        counts, chunks, reduced_trips = [], 1, 1
        for number, (loop, tile, unit) in enumerate(
            zip(nest.loops, tiles, self.units, strict=True)
        ):
            full, rest = divmod(loop.extent, tile)
            trips = full + 1 if rest else full
            counts.append((full * -(-tile // unit) + -(-rest // unit)) / trips)
            chunks *= trips
            if number in nest.reduced:
                reduced_trips *= trips
        result_tiles = chunks // reduced_trips
        if isinstance(kind, Transposition):
            side = min(self.hardware.vector_lanes, max(tiles[kind.down], tiles[kind.across]))
            return result_tiles * ((math.prod(counts) + 1) * side + MOVE_OVERHEAD_CYCLES)
        if spill not in self._passes:
            self._passes[spill] = [self._pass(step, spill) for step in nest.inner + nest.outer]
        each = [_pass_cycles(made, counts) for made in self._passes[spill]]
        inner = len(nest.inner)
        cycles = chunks * sum(each[:inner]) + result_tiles * sum(each[inner:])
        cycles -= (result_tiles - 1) * tile_overlap_cycles(len(each), self.hardware)
        if nest.partial:
            results = math.prod(counts[loop] for loop in nest.partial.loops)
            cycles += (chunks - result_tiles) * (2 * results + MOVE_OVERHEAD_CYCLES)
        return 2 * cycles if spill else cycles

    def _pass(self, step: VectorStep, spill: bool) -> _Pass:
        reads = [self._read(source, spill) for source in step.sources if source is not None]
        half_pace = not spill and at_half_pace(self.nest, step, self.hardware)
        written_windows = max(1, self._read(step.out, spill).windows)
        return _Pass(step.loops, step.reduced, reads, written_windows, half_pace)

    def _read(self, location: Location, spill: bool) -> _Read:
        lanes = self.hardware.vector_lanes
        if isinstance(location, Access):
            operand = self.nest.operands[location.operand]
            loops = operand.loops
            size_bytes = operand.size_bytes(lanes if self.nest.lane in loops else 1)
        else:
            loops, size_bytes = (
                location.loops,
                lanes * (_HALF_BYTES if location.second_half else _SLOT_BYTES),
            )
        loop_mask = sum(1 << loop for loop in loops)
        if isinstance(location, Slot) and not (spill or location.second_half):
            return _Read(loop_mask, windows=0, vectors=1)
        return _Read(loop_mask, traffic.windows(size_bytes, self.hardware), vectors=0)


def _pass_cycles(made: _Pass, counts: Sequence[float]) -> float:
    """As `traffic.vector_nest_steps`, for the mean counts of a nest's tiles."""
    outer = math.prod([counts[loop] for loop in made.loops])
    steps, moved = 0.0, 0
    for level, loop in enumerate(made.loops):
        if counts[loop] > 1:
            moved |= 1 << loop
            windows = vectors = 0
            for read in made.reads:
                if read.loop_mask & moved:
                    windows += read.windows
                    vectors += read.vectors
            least = made.written_windows if level >= made.reduced else 1
            steps += (outer - outer / counts[loop]) * max(least, windows, vectors)
            outer /= counts[loop]
    return PASS_OVERHEAD_CYCLES + (2 * steps if made.half_pace else steps)
