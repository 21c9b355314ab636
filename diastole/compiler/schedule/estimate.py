"""A closed-form guess at a schedule's cycles. It only ranks candidates; results never use it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from diastole.compiler.nest.nest import Access, Slot, Transposition, Use, VectorStep
from diastole.compiler.schedule.footprint import beats
from diastole.compiler.schedule.plan import DOUBLE, Planner, Pool, Tiling
from diastole.dsa import isa, latency
from diastole.dsa.formats import WORD_BYTES, instruction_format, paging
from diastole.dsa.hardware import BANDWIDTH_STEPS

SIDE_WEIGHT = 0.02
"""What a cycle counts for on an engine that is not the limit."""
TRAFFIC_WEIGHT = 0.1
"""What a cycle on the bus counts for besides: external bytes are much of a design's energy."""
_ARRAY = (Use.STREAMED, Use.STATIONARY)
_VECTOR = (Use.VECTOR, Use.RESULT)


@dataclass(frozen=True, slots=True)
class Work:
    """Each engine's busy cycles under one tiling, however it is buffered."""

    matrix: float
    passes: float
    vector: float
    transfers: tuple[float, ...]
    """By operand: all of them."""
    counts: tuple[int, ...]
    largest: tuple[float, ...]
    """By operand: one full tile."""
    tiles: int
    """Of the result."""
    chunks: int
    """Tiles of the result times tiles of the reduction."""
    dispatch: float
    fetch: float

    @property
    def traffic_cost(self) -> float:
        return TRAFFIC_WEIGHT * sum(self.transfers)


class Estimator:
    def __init__(self, planner: Planner) -> None:
        self.planner, self.nest, self.hardware = planner, planner.nest, planner.hardware
        hardware = self.hardware
        self.beat_cycles = hardware.bus_bytes * BANDWIDTH_STEPS / hardware.bandwidth_steps
        self.round_trip = hardware.memory_latency + 12
        self.array_drain = latency.matrix_drain_cycles(hardware) if self.nest.product else 0
        self.pass_overhead = (
            latency.VECTOR_SETUP_CYCLES + latency.OPERAND_CYCLES + latency.LANE_CYCLES + 4
        )
        self.words = {kind: instruction_format(kind, hardware).words for kind in isa.OPCODES}
        nest, pages = self.nest, paging(hardware)
        passes = max(1, len(nest.inner) + len(nest.outer))
        self.body_words = self.words[isa.Vector] * passes + 3 * self.words[isa.Load]
        self.body_words += self.words[isa.Next] + self.words[isa.Matrix] * bool(nest.product)
        self.buffer_words = (pages.pages - pages.pages_ahead - 1) * pages.page_words
        """How long a repeat may be without being fetched again in every iteration."""
        self._reads: dict[tuple[int, bool], list[tuple[int, int, int]]] = {}

    def work(self, tiling: Tiling) -> Work:
        nest, trips, words = self.nest, tiling.trips, self.words
        chunks = math.prod(trips)
        tiles = chunks // math.prod(trips[loop] for loop in nest.reduced)
        counts, transfers, largest = zip(
            *[self._transfers(number, tiling) for number in range(len(nest.operands))], strict=True
        )
        matrix, passes = self.planner.array_work(tiling)
        vector = self._vector(tiling, tiles, chunks)
        vectors = len(nest.inner) * chunks + max(1, len(nest.outer)) * tiles
        issued = {isa.Load: sum(counts), isa.Vector: vectors, isa.Next: chunks}
        issued[isa.Matrix] = chunks if nest.product else 0
        executed_words = sum([count * words[kind] for kind, count in issued.items()])
        dispatch = executed_words + 4.0 * sum(issued.values())
        # A loop's first and last tiles may each need code of their own.
        copies = 1 + len(tiling.tiled) / 2
        for loop in tiling.tiled:
            copies *= 1.5 if nest.loops[loop].extent % tiling.tiles[loop] else 1
        fetched_words = min(executed_words, copies * self.body_words)
        body_words = self.body_words + (chunks > tiles) * 20 * len(nest.reduced)
        if body_words > self.buffer_words:
            fetched_words = max(fetched_words, tiles * body_words)
            dispatch += fetched_words * self.round_trip / self.buffer_words
        fetch = fetched_words * WORD_BYTES / self.hardware.bus_bytes * self.beat_cycles
        return Work(
            matrix, passes, vector, transfers, counts, largest, tiles, chunks, dispatch, fetch
        )

    def _transfers(self, number: int, tiling: Tiling) -> tuple[int, float, float]:
        if self.planner.room.resident[number]:
            return 0, 0.0, 0.0
        operand, shape = self.nest.operands[number], tiling.footprints[number]
        size, bus = operand.size_bytes, self.hardware.bus_bytes
        count, share = 1, 1.0
        strides = [size(side.stride) for side in shape.dimensions[1:]]
        for loop in tiling.tiled[: tiling.levels[number]]:
            count *= tiling.trips[loop]
            if operand.strides[loop] and not operand.packed:
                strides.append(size(operand.strides[loop] * tiling.tiles[loop]))
                share *= self.planner.extents[loop] / (tiling.trips[loop] * tiling.tiles[loop])
        run = beats(size(shape.run), size(operand.offset), strides, bus)
        one = shape.size // shape.run * run * self.beat_cycles + 2
        return count, count * one * share, one

    def _steps(self, loop: int, tiling: Tiling, unit: int) -> int:
        """The steps of `unit` elements along a loop, over all its tiles."""
        full, rest = divmod(self.planner.extents[loop], tiling.tiles[loop])
        return full * -(-tiling.tiles[loop] // unit) + -(-rest // unit)

    def _vector(self, tiling: Tiling, tiles: int, chunks: int) -> float:
        nest, lanes = self.nest, self.hardware.vector_lanes
        kind = nest.kind
        wide = (kind.down, kind.across) if isinstance(kind, Transposition) else (nest.lane,)
        counts = [
            self._steps(loop, tiling, lanes if loop in wide else 1) / trips
            for loop, trips in enumerate(tiling.trips)
        ]
        if isinstance(kind, Transposition):
            side = min(lanes, max(tiling.tiles[kind.down], tiling.tiles[kind.across]))
            return tiles * ((math.prod(counts) + 1) * side + self.pass_overhead)
        spill = any(tiling.spilled)
        cycles = chunks * sum(self._pass(step, counts, spill) for step in nest.inner)
        cycles += tiles * sum(self._pass(step, counts, spill) for step in nest.outer)
        if nest.partial:
            results = math.prod(counts[loop] for loop in nest.partial.loops)
            cycles += (chunks - tiles) * (2 * results + self.pass_overhead)
        return cycles * (2 if spill else 1)

    def _pass(self, step: VectorStep, counts: Sequence[float], spill: bool) -> float:
        reads = self._sources(step, spill)
        outer = math.prod(counts[loop] for loop in step.loops)
        cycles, moved = self.pass_overhead + 4.0, 0
        for loop in step.loops:
            if counts[loop] > 1:
                moved |= 1 << loop
                windows = vectors = 0
                for loops, from_scratchpad, from_accumulator in reads:
                    if loops & moved:
                        windows += from_scratchpad
                        vectors += from_accumulator
                cycles += (outer - outer / counts[loop]) * max(1, windows, vectors)
                outer /= counts[loop]
        return cycles

    def _sources(self, step: VectorStep, spill: bool) -> list[tuple[int, int, int]]:
        """For each source: its loops as a mask, and its cycles on each of the two ports."""
        key = id(step), spill
        if key not in self._reads:
            wide = 1 + (4 * self.hardware.vector_lanes > self.hardware.window_bytes)
            reads = self._reads[key] = []
            for source in step.sources:
                if isinstance(source, Slot):
                    mask = sum(1 << loop for loop in source.loops)
                    reads.append((mask, wide, 0) if spill else (mask, 0, 1))
                elif isinstance(source, Access):
                    operand = self.nest.operands[source.operand]
                    splits = operand.bits == 32 and self.nest.lane in operand.loops
                    reads.append((sum(1 << n for n in operand.loops), wide if splits else 1, 0))
        return self._reads[key]

    def paths(self, tiling: Tiling, work: Work, pools: Sequence[Pool]) -> list[float]:
        """The cycles if the array, the vector engine, loads, stores or dispatch is the limit."""
        matrix, vector = work.matrix, work.vector
        for pool in pools:
            matrix += work.passes * self.hardware.rows * pool.uses.issuperset(_ARRAY)
            vector += work.vector * pool.uses.issuperset(_VECTOR)
        array_waits, vector_waits = self._waits(tiling, work, pools, matrix, vector)
        array_path, trip = matrix + array_waits, self.round_trip
        if matrix:
            in_turn = array_path + vector + work.tiles * self.array_drain
            array_path = max(array_path, in_turn * tiling.accumulator_banks / 2)
        first_loads = sum(work.largest[:-1]) + trip
        one_matrix, one_vector = matrix / work.tiles + self.array_drain, vector / work.tiles
        last_store = work.largest[-1] + trip if work.counts[-1] else 0
        loads = sum(work.transfers[:-1]) + work.fetch
        last_vector = one_vector if matrix else vector / work.chunks
        return [
            first_loads + array_path + one_vector + last_store if matrix else 0,
            first_loads + one_matrix + vector + vector_waits + last_store,
            loads + trip + matrix / work.chunks + last_vector + last_store,
            first_loads + one_matrix + one_vector + work.transfers[-1] + trip,
            work.dispatch,
        ]

    def _waits(
        self, tiling: Tiling, work: Work, pools: Sequence[Pool], matrix: float, vector: float
    ) -> tuple[float, float]:
        """The cycles for which the array, and the vector engine, stand waiting for transfers."""
        trip, levels = self.round_trip, tiling.levels
        busy = matrix or vector
        chunk, ahead = busy / work.chunks, self._lookahead(work, matrix, vector)
        deepest = max(levels[:-1], default=0)
        inner = sum(work.largest[n] for n, level in enumerate(levels[:-1]) if level == deepest)
        waits = [0.0, 0.0]
        waits[not matrix] = work.tiles * max(0.0, -ahead)
        for pool in pools:
            count = max([work.counts[number] for number in pool.operands], default=0)
            if count < 2:
                continue
            on_array = not pool.uses.isdisjoint(_ARRAY)
            moving = sum([work.transfers[n] for n in pool.operands if work.counts[n] > 1])
            waiting = moving + count * (trip + on_array * self.array_drain)
            if pool.depth != DOUBLE:
                with_vector = on_array and not pool.uses.isdisjoint(_VECTOR)
                waits[not on_array] += waiting + vector * with_vector
                continue
            # Each buffer is filled, used and drained in turn, and there are two.
            waits[not on_array] += max(0.0, (waiting - (matrix if on_array else vector)) / 2)
            if Use.RESULT not in pool.uses:
                # A load is issued only so far ahead, and holds up the inner loop's loads.
                outer = levels[pool.operands[0]] < deepest
                hidden = min(max(ahead, 0.0), chunk - inner if outer else busy)
                late = max(0.0, moving / count + trip - hidden)
                waits[not matrix] += (
                    late * min(count, work.tiles) * (outer or on_array or not matrix)
                )
        return waits[0], waits[1]

    def _lookahead(self, work: Work, matrix: float, vector: float) -> float:
        """How long before a tile starts its loads are issued. Full queues hold the dispatcher."""
        depth, nest = self.hardware.queue_depth, self.nest
        passes = max(1, len(nest.inner) + len(nest.outer))
        one_vector = vector / work.tiles
        if not matrix:
            return one_vector * depth / passes
        if passes > depth:
            return -one_vector * (passes - depth) / passes
        one_tile = max(matrix, vector) / work.tiles
        return min(depth // passes * one_tile - one_vector / 2, depth * matrix / work.chunks)

    @staticmethod
    def cycles(work: Work, paths: Sequence[float]) -> float:
        side = SIDE_WEIGHT * (work.vector + work.dispatch)
        return max(paths) + side + work.traffic_cost + work.fetch / 4
