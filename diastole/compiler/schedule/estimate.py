"""A closed-form guess at a schedule's cycles. It only ranks candidates; results never use it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from diastole.compiler.dsl import ir
from diastole.compiler.nest.nest import Use
from diastole.compiler.schedule.footprint import beats
from diastole.compiler.schedule.plan import DOUBLE, Planner, Tiling
from diastole.compiler.schedule.pools import Pool
from diastole.compiler.schedule.routes import routes
from diastole.dsa import isa, latency
from diastole.dsa.formats import WORD_BYTES, instruction_format, paging
from diastole.dsa.hardware import ACCUMULATOR_BANKS

SIDE_WEIGHT = 0.02
"""What a cycle counts for on an engine that is not the limit."""
TRAFFIC_WEIGHT = 0.07
"""What a cycle on the bus counts for besides: external bytes are much of a design's energy."""
FETCH_WEIGHT = 0.25
"""What a cycle of fetching instructions counts for besides: it holds up the loads behind it."""
ISSUE_CYCLES = latency.DECODE_CYCLES + 2
"""The dispatcher's time for an instruction, beside a cycle for each word."""
LOADS_PER_BODY = 3
"""The transfers in a usual loop body: two operands and a result."""
RAGGED_COPIES = 1.5
"""How the code grows for each loop whose last tile is short."""
WORDS_PER_SPLIT_REDUCTION = 20
"""The first tile of a reduced loop has loads and a product of its own."""
ARRAY_USES = frozenset((Use.STREAMED, Use.STATIONARY))
VECTOR_USES = frozenset((Use.VECTOR, Use.RESULT))


class Work(NamedTuple):
    """Each engine's busy cycles under one tiling, however it is buffered."""

    matrix_cycles: float
    passes: float
    vector_cycles: float
    transfer_cycles: Sequence[float]
    """By operand: of all its transfers."""
    transfers: Sequence[int]
    tile_cycles: Sequence[float]
    """By operand: of the transfer of one full tile."""
    tiles: int
    """Of the result."""
    chunks: int
    """Tiles of the result times tiles of the reduction."""
    dispatch_cycles: float
    fetch_cycles: float

    @property
    def traffic_cost(self) -> float:
        return TRAFFIC_WEIGHT * sum(self.transfer_cycles)


class Paths(NamedTuple):
    """A stage's cycles if each of these is the limit."""

    array: float
    vector: float
    loads: float
    stores: float
    dispatch: float


class Estimator:
    def __init__(self, planner: Planner, next_band_cycles: float = 0) -> None:
        """In staggered bands, the lanes spend `next_band_cycles` before they take any sums."""
        self.next_band_cycles = next_band_cycles
        self.planner, self.nest, self.hardware = planner, planner.nest, planner.hardware
        nest, hardware = self.nest, self.hardware
        self.routes = routes(hardware)
        self.operand_routes = [
            self.routes.constants if isinstance(o.tensor, ir.Constant) else self.routes.activations
            for o in nest.operands
        ]
        moved = [self.operand_routes[number] for number in planner.moved]
        self.trip_cycles = max((route.trip_cycles for route in moved), default=0)
        self.array_drain = latency.matrix_drain_cycles(hardware) if nest.product else 0
        self.vector_passes = max(1, len(nest.inner) + len(nest.outer))
        load, matrix, vector, next_ = (
            instruction_format(kind, hardware).words
            for kind in (isa.Load, isa.Matrix, isa.Vector, isa.Next)
        )
        self.load_words, self.vector_words = load, vector
        self.chunk_words = next_ + len(nest.inner) * vector + (matrix if nest.product else 0)
        self.chunk_instructions = 1 + len(nest.inner) + (1 if nest.product else 0)
        self.body_words = self.chunk_words + LOADS_PER_BODY * load
        self.body_words += (self.vector_passes - len(nest.inner)) * vector
        pages = paging(hardware)
        self.buffer_words = (pages.pages - pages.pages_ahead - 1) * pages.page_words
        """How long a repeat may be without being fetched again in every iteration."""

    def work(self, tiling: Tiling) -> Work:
        nest, trips = self.nest, tiling.trips
        chunks = math.prod(trips)
        tiles = chunks // math.prod([trips[loop] for loop in nest.reduced])
        transfers = [0] * len(nest.operands)
        transfer_cycles, tile_cycles = [0.0] * len(transfers), [0.0] * len(transfers)
        for n in self.planner.moved:
            transfers[n], transfer_cycles[n], tile_cycles[n] = self._transfers(n, tiling)
        matrix_cycles, passes, vector_cycles = self.planner.engine_cycles(tiling)
        outer_vectors, loads = max(1, len(nest.outer)) * tiles, sum(transfers)
        executed_words = (
            loads * self.load_words + outer_vectors * self.vector_words + chunks * self.chunk_words
        )
        executed = loads + outer_vectors + chunks * self.chunk_instructions
        word_cycles = 2 if self.hardware.single_port_queues else 1
        dispatch_cycles: float = word_cycles * executed_words + ISSUE_CYCLES * executed
        # A loop's first and last tiles may each need code of their own.
        copies = 1 + len(tiling.tiled) / 2
        for loop in tiling.tiled:
            if nest.loops[loop].extent % tiling.tiles[loop]:
                copies *= RAGGED_COPIES
        fetched_words = min(executed_words, copies * self.body_words)
        body_words = self.body_words
        if chunks > tiles:
            body_words += WORDS_PER_SPLIT_REDUCTION * len(nest.reduced)
        program = self.routes.program
        if body_words > self.buffer_words:
            fetched_words = max(fetched_words, tiles * body_words)
            dispatch_cycles += fetched_words * program.trip_cycles / self.buffer_words
        fetch_cycles = fetched_words * WORD_BYTES * program.byte_cycles
        return Work(
            matrix_cycles, passes, vector_cycles, transfer_cycles, transfers, tile_cycles,
            tiles, chunks, dispatch_cycles, fetch_cycles,
        )  # fmt: skip

    def _transfers(self, number: int, tiling: Tiling) -> tuple[int, float, float]:
        """How many an operand has, the cycles of them all, and those of one full tile."""
        operand, shape = self.nest.operands[number], tiling.footprints[number]
        size, route = operand.size_bytes, self.operand_routes[number]
        count, share = 1, 1.0
        strides = [size(side.stride) for side in shape.dimensions[1:]]
        for loop in tiling.tiled[: tiling.levels[number]]:
            count *= tiling.trips[loop]
            if operand.strides[loop] and not operand.packed:
                strides.append(size(operand.strides[loop] * tiling.tiles[loop]))
                share *= self.planner.extents[loop] / (tiling.trips[loop] * tiling.tiles[loop])
        run_beats = beats(size(shape.run), size(operand.offset), strides, self.hardware.bus_bytes)
        run_cycles = run_beats * route.beat_cycles + (0 if operand.packed else route.pause_cycles)
        one = shape.size // shape.run * run_cycles + latency.HANDOVER_CYCLES
        return count, count * one * share, one

    def paths(self, tiling: Tiling, work: Work, pools: Sequence[Pool]) -> Paths:
        matrix_cycles, vector_cycles = work.matrix_cycles, work.vector_cycles
        for pool in pools:
            if pool.uses >= ARRAY_USES:
                matrix_cycles += work.passes * self.hardware.rows
            if pool.uses >= VECTOR_USES:
                vector_cycles += work.vector_cycles
        array_waits, vector_waits = self._waits(tiling, work, pools, matrix_cycles, vector_cycles)
        trip = self.trip_cycles
        first_loads = sum(work.tile_cycles[:-1]) + trip
        one_matrix = matrix_cycles / work.tiles + self.array_drain
        one_vector = vector_cycles / work.tiles
        last_store = work.tile_cycles[-1] + trip if work.transfers[-1] else 0
        array_path, last_vector = 0.0, vector_cycles / work.chunks
        if self.nest.product:
            busy = matrix_cycles + array_waits
            in_turn = busy + vector_cycles + work.tiles * self.array_drain
            array_path = first_loads + max(busy, in_turn * tiling.accumulator_banks / 2)
            last_vector = one_vector
            if self.next_band_cycles:
                # The array works on from band to band, as far as the accumulator's banks reach.
                ahead = min(work.tiles, ACCUMULATOR_BANKS + 1 - tiling.accumulator_banks)
                array_path += max(0, self.next_band_cycles - ahead * (one_matrix - one_vector))
                vector_waits += self.next_band_cycles - one_matrix - last_store
            else:
                array_path += one_vector + last_store
        loads = sum(work.transfer_cycles[:-1]) + work.fetch_cycles
        if self.routes.activations.shared and work.transfers[-1] > 1:
            loads += work.transfer_cycles[-1] + 2 * trip * work.transfers[-1]
        return Paths(
            array=array_path,
            vector=first_loads + one_matrix + vector_cycles + vector_waits + last_store,
            loads=loads + trip + matrix_cycles / work.chunks + last_vector + last_store,
            stores=first_loads + one_matrix + one_vector + work.transfer_cycles[-1] + trip,
            dispatch=work.dispatch_cycles,
        )

    def _waits(
        self,
        tiling: Tiling,
        work: Work,
        pools: Sequence[Pool],
        matrix_cycles: float,
        vector_cycles: float,
    ) -> tuple[float, float]:
        """The cycles for which the array, and the vector engine, stand waiting for transfers."""
        trip, levels, uses_array = self.trip_cycles, tiling.levels, self.nest.product is not None
        busy = matrix_cycles if uses_array else vector_cycles
        ahead = self._lookahead(work, matrix_cycles, vector_cycles)
        deepest = max(levels[:-1], default=0)
        innermost_loads = sum(
            [work.tile_cycles[n] for n, level in enumerate(levels[:-1]) if level == deepest]
        )
        array_waits = vector_waits = 0.0
        late_loads = work.tiles * max(0.0, -ahead)
        """These hold up the first engine that a tile meets."""
        for pool in pools:
            count = max([work.transfers[number] for number in pool.operands], default=0)
            if count < 2:
                continue
            feeds_array = not pool.uses.isdisjoint(ARRAY_USES)
            moving = sum([work.transfer_cycles[n] for n in pool.operands if work.transfers[n] > 1])
            waiting = moving + count * (trip + self.array_drain if feeds_array else trip)
            if pool.depth == DOUBLE:
                # Each buffer is filled, used and drained in turn, and there are two.
                using = matrix_cycles if feeds_array else vector_cycles
                waiting = max(0.0, (waiting - using) / 2)
                # A load is issued only so far ahead, and holds up the inner loop's loads.
                outer = levels[pool.operands[0]] < deepest
                if Use.RESULT not in pool.uses and (outer or feeds_array or not uses_array):
                    free = busy / work.chunks - innermost_loads if outer else busy
                    late = max(0.0, moving / count + trip - min(max(ahead, 0.0), free))
                    late_loads += late * min(count, work.tiles)
            elif feeds_array and not pool.uses.isdisjoint(VECTOR_USES):
                waiting += vector_cycles
            if feeds_array:
                array_waits += waiting
            else:
                vector_waits += waiting
        if uses_array:
            return array_waits + late_loads, vector_waits
        return array_waits, vector_waits + late_loads

    def _lookahead(self, work: Work, matrix_cycles: float, vector_cycles: float) -> float:
        """How long before a tile starts its loads are issued. Full queues hold the dispatcher."""
        depth, passes = self.hardware.queue_depth, self.vector_passes
        one_vector = vector_cycles / work.tiles
        if not self.nest.product:
            return one_vector * depth / passes
        if passes > depth:
            return -one_vector * (passes - depth) / passes
        one_tile = max(matrix_cycles, vector_cycles) / work.tiles
        return min(depth // passes * one_tile - one_vector / 2, depth * matrix_cycles / work.chunks)

    def cycles(self, work: Work, paths: Paths) -> float:
        """Where constants come from a slow memory, it is the limit of the whole program."""
        fetch_weight = 1 if self.routes.has_slow_constants else FETCH_WEIGHT
        side = SIDE_WEIGHT * (work.vector_cycles + work.dispatch_cycles)
        return max(paths) + side + work.traffic_cost + fetch_weight * work.fetch_cycles
