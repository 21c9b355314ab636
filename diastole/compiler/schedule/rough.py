"""A guess at a stage's cycles before it has a schedule, for deciding what stays on chip."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from diastole.compiler.dsl import ir
from diastole.compiler.nest.array_loops import ArrayWork, array_loops
from diastole.compiler.nest.nest import Filter, Nest, Operand, Role, Use
from diastole.compiler.schedule.estimate import ARRAY_USES, TRAFFIC_WEIGHT
from diastole.compiler.schedule.lanes import PASS_OVERHEAD_CYCLES, LaneWork
from diastole.compiler.schedule.outline import size_bytes
from diastole.compiler.schedule.routes import Route, routes
from diastole.dsa import latency
from diastole.dsa.hardware import ACCUMULATOR_BANKS, Hardware

WORKING_BYTES = 4096
"""The smallest scratchpad, in which every stage can run. So much stays free, in one piece."""
GOOD_TILE_PASSES = 8
"""A tile should be worth this many passes of the array, and outlast the memory's latency."""
EXPOSED_SHARE = 0.25
"""Of the wait for a stage's first constants, if a spare bank lets them load early."""


class Stream(NamedTuple):
    """What an operand moves if it does not stay on chip."""

    use: Use
    size_bytes: int
    is_constant: bool


class _Pool(NamedTuple):
    banks: int
    """Of one buffer."""
    double_wait: float
    single_wait: float
    """How long the engines wait for it with two buffers, and with one."""
    needs_neighbour: bool


@dataclass
class StageWork:
    hardware: Hardware
    matrix_cycles: float
    passes: float
    vector_cycles: float
    streams: tuple[Stream, ...]
    may_spill: bool
    traffic_weight: float
    _known: dict[object, float] = field(default_factory=dict)

    @staticmethod
    def of(nest: Nest, hardware: Hardware, traffic_weight: float = TRAFFIC_WEIGHT) -> "StageWork":
        """`traffic_weight` is what a cycle of moving activations counts for besides."""
        tiles = [min(loop.extent, loop.largest_tile) for loop in nest.loops]
        matrix_cycles = passes = 0.0
        if nest.product:
            x_strides = nest.operands[nest.product.streamed.operand].strides
            loops = array_loops(nest, tiles, x_strides, hardware)
            matrix_cycles, passes = ArrayWork(nest, tiles, loops, hardware).total()
        pooled = math.prod(loop.extent for loop in nest.loops if loop.role is Role.POOLED)
        return StageWork(
            hardware,
            matrix_cycles,
            passes,
            LaneWork(nest, hardware).cycles(tiles),
            tuple(_stream(nest, operand) for operand in nest.operands),
            len(nest.slots) * pooled > hardware.accumulator_bank_rows,
            traffic_weight,
        )

    def narrowed(self, nest: Nest, loop: int, extent: int) -> "StageWork":
        """The work of `nest` with one loop cut to `extent`."""
        fewer = nest.loops[loop].extent - extent
        share = extent / nest.loops[loop].extent
        streams = []
        for stream, operand in zip(self.streams, nest.operands, strict=True):
            if stride := abs(operand.strides[loop]):
                halo_and_all = stream.size_bytes - operand.size_bytes(fewer * stride)
                size = max(halo_and_all, math.ceil(stream.size_bytes * share))
                stream = stream._replace(size_bytes=size)
            streams.append(stream)
        matrix_cycles, passes = self.matrix_cycles * share, self.passes * share
        if isinstance(nest.kind, Filter):
            x = nest.kind.streamed.operand
            matrix_cycles = self.matrix_cycles * streams[x].size_bytes / self.streams[x].size_bytes
        if loop in nest.streamable:
            passes = self.passes
            matrix_cycles = max(matrix_cycles, passes * self.hardware.rows)
        overhead = PASS_OVERHEAD_CYCLES * len(nest.inner + nest.outer)
        vector_cycles = self.vector_cycles * share + overhead * (1 - share)
        return StageWork(
            self.hardware, matrix_cycles, passes, vector_cycles, tuple(streams), self.may_spill,
            self.traffic_weight,
        )  # fmt: skip

    def route(self, stream: Stream) -> Route:
        known = routes(self.hardware)
        return known.constants if stream.is_constant else known.activations

    def cycles(self, masks: Sequence[int], runs: tuple[int, ...]) -> float:
        """With a price on traffic. Infinite if the stage might not fit.

        `masks` has the banks of each operand that is on chip, and `runs` the free banks' lengths.
        """
        banks = dict.fromkeys(Use, 0)
        for stream, mask in zip(self.streams, masks, strict=True):
            banks[stream.use] |= mask
        x, w, read, written = banks.values()
        clashes = bool(x & w), bool(read & written), bool((x | w) & (read | written))
        key = tuple(map(bool, masks)), clashes, runs
        if key not in self._known:
            moved = [stream for stream, mask in zip(self.streams, masks, strict=True) if not mask]
            self._known[key] = self._cycles(moved, runs, *clashes)
        return self._known[key]

    def _cycles(
        self,
        moved: Sequence[Stream],
        runs: tuple[int, ...],
        array_clashes: bool,
        lanes_clash: bool,
        engines_clash: bool,
    ) -> float:
        hardware = self.hardware
        working_bytes = max(runs, default=0) * hardware.bank_bytes
        if (moved or self.may_spill) and working_bytes < WORKING_BYTES:
            return math.inf
        matrix_cycles = self.matrix_cycles + (self.passes * hardware.rows if array_clashes else 0)
        vector_cycles = self.vector_cycles * (2 if lanes_clash else 1)
        busy, hidden = max(matrix_cycles, vector_cycles), min(matrix_cycles, vector_cycles)
        pools = self._pools(moved, max(0.0, matrix_cycles - vector_cycles))
        waits, missing_banks = _waits(pools, runs)
        busy += hidden if engines_clash or missing_banks else _ramp_cycles(hidden)
        busy += max(0, missing_banks - 1) * vector_cycles
        if matrix_cycles:
            busy += hardware.rows + latency.matrix_drain_cycles(hardware)
        loads = stores = price = 0.0
        reread_bytes = self._reread_bytes(moved, sum(runs) * hardware.bank_bytes)
        for stream in (*moved, Stream(Use.STREAMED, reread_bytes, is_constant=False)):
            cycles = stream.size_bytes * self.route(stream).byte_cycles
            price += cycles * (TRAFFIC_WEIGHT if stream.is_constant else self.traffic_weight)
            if stream.use is Use.RESULT and not self.route(stream).shared:
                stores += cycles
            else:
                loads += cycles
        return max(busy + waits, max(loads, stores) + _ramp_cycles(busy)) + price

    def _pools(self, moved: Sequence[Stream], spare_lane_cycles: float) -> list[_Pool]:
        hardware = self.hardware
        sizes: dict[tuple[Use, bool], int] = {}
        for use, size, is_constant in moved:
            sizes[use, is_constant] = sizes.get((use, is_constant), 0) + size
        pools = []
        for (use, is_constant), size in sizes.items():
            route = self.route(Stream(use, size, is_constant))
            good_bytes = max(
                GOOD_TILE_PASSES * hardware.rows * hardware.cols,
                2 * route.trip_cycles / route.byte_cycles,
            )
            banks = math.ceil(min(size, good_bytes) / hardware.bank_bytes)
            fills = -(-size // (banks * hardware.bank_bytes))
            cycles = size * route.byte_cycles
            double_wait = route.trip_cycles + _ramp_cycles(cycles)
            if is_constant:
                double_wait *= EXPOSED_SHARE
            single_wait = cycles + fills * route.trip_cycles
            if use not in ARRAY_USES:
                single_wait = max(single_wait - spare_lane_cycles / 2, 2 * double_wait)
            pools.append(_Pool(banks, double_wait, single_wait, fills > 1 or not is_constant))
        return pools

    def _reread_bytes(self, moved: Sequence[Stream], free_bytes: int) -> int:
        """If neither factor fits on chip, one is read again for each part of the other."""
        sizes = sorted(stream.size_bytes for stream in moved if stream.use in ARRAY_USES)
        if len(sizes) < 2 or 2 * sizes[0] <= free_bytes:
            return 0
        hardware = self.hardware
        sums = hardware.accumulator_kib * 1024 // (4 * ACCUMULATOR_BANKS)
        macs = self.matrix_cycles * hardware.rows * hardware.cols
        by_parts = (-(-2 * sizes[0] // free_bytes) - 1) * sizes[1]
        return int(min(by_parts, 2 * macs / math.sqrt(sums)))


def _stream(nest: Nest, operand: Operand) -> Stream:
    elements = math.prod(nest.loops[loop].extent + operand.halo[loop] for loop in operand.loops)
    size = max(1, operand.size_bytes(elements))
    if not operand.packed:
        size = min(size, size_bytes(operand.tensor))
    is_constant = isinstance(operand.tensor, ir.Constant)
    return Stream(operand.use, size, is_constant)


def _ramp_cycles(cycles: float) -> float:
    """What cannot be hidden of work that is cut into tiles: one tile, and each tile's overhead."""
    return min(cycles, math.sqrt(PASS_OVERHEAD_CYCLES * cycles))


def _waits(pools: Sequence[_Pool], runs: tuple[int, ...]) -> tuple[float, int]:
    """The engines' waits if the pools that gain most are doubled, and how many banks they lack."""
    spare = sum(runs) - sum(pool.banks for pool in pools)
    missing_banks, pairs, waits = max(0, -spare), sum(run // 2 for run in runs), 0.0
    for pool in sorted(pools, key=lambda pool: (pool.double_wait - pool.single_wait) / pool.banks):
        needed_pairs = pool.banks if pool.needs_neighbour else 0
        if pool.banks <= spare and needed_pairs <= pairs:
            spare, pairs = spare - pool.banks, pairs - needed_pairs
            waits += pool.double_wait
        else:
            waits += pool.single_wait
    return waits, missing_banks
