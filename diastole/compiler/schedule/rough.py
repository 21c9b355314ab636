"""A guess at a stage's cycles before it has a schedule, for deciding what stays on chip."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from diastole.compiler.dsl import ir
from diastole.compiler.nest.array_loops import ArrayWork, array_loops
from diastole.compiler.nest.nest import PORTS, Filter, Nest, Operand, Role, Use
from diastole.compiler.nest.slots import slot_layout
from diastole.compiler.schedule.estimate import ARRAY_USES, TRAFFIC_WEIGHT
from diastole.compiler.schedule.lanes import PASS_OVERHEAD_CYCLES, LaneWork, tile_overlap_cycles
from diastole.compiler.schedule.memo import Memo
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
HELD_SHARE = 0.7
"""Of the free banks: what can hold one factor of a product while the other streams by."""
USUAL_PASS_POINTS = 128
"""Schedules rarely stream more points in a pass."""
SHORT_TRIPS = 4
SMALL_SHARE = 0.5
"""Of a bank: a constant up to this large is likely to be loaded ahead."""


class _Clashes(NamedTuple):
    """Which ports share a bank."""

    array: bool
    """The array's two."""
    lanes: bool
    """The vector engine's two."""
    engines: bool
    """One of the array's and one of the vector engine's."""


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
    """One with the same engines, accumulator, size of bank and routes. All else may differ."""
    matrix_cycles: float
    passes: float
    vector_cycles: float
    streams: tuple[Stream, ...]
    vector_passes: int
    """Only the last of them writes the result."""
    may_spill: bool
    traffic_weight: float
    is_filter: bool
    tiles: float
    """The fewest that the array's sums come in, for each to fit a bank of the accumulator."""
    _known: dict[object, float] = field(default_factory=dict, init=False)
    _narrowed: dict[tuple[int, int], "StageWork"] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self._routes = routes(self.hardware)
        self._ports = [PORTS.index(stream.use) for stream in self.streams]

    @staticmethod
    def of(nest: Nest, hardware: Hardware, traffic_weight: float = TRAFFIC_WEIGHT) -> "StageWork":
        """`traffic_weight` is what a cycle of moving activations counts for besides."""
        sizes = hardware.accumulator_kib, hardware.bank_bytes
        tensors = [(size_bytes(o.tensor), isinstance(o.tensor, ir.Constant)) for o in nest.operands]
        known: Memo[StageWork] = Memo("work", nest, hardware, sizes, routes(hardware), *tensors)
        work = known.get(traffic_weight)
        return work or known.put(traffic_weight, StageWork._of(nest, hardware, traffic_weight))

    @staticmethod
    def _of(nest: Nest, hardware: Hardware, traffic_weight: float) -> "StageWork":
        tiles = [min(loop.extent, loop.largest_tile) for loop in nest.loops]
        matrix_cycles = passes = banks = 0.0
        if nest.product:
            x_strides = nest.operands[nest.product.streamed.operand].strides
            loops = array_loops(nest, tiles, x_strides, hardware)
            matrix_cycles, passes = ArrayWork(nest, tiles, loops, hardware).total()
            vectors = sum(slot_layout(nest, s, tiles, False, hardware).size for s in nest.slots)
            banks = vectors / hardware.accumulator_bank_vectors
            banks *= math.prod(
                loop.extent / tile
                for loop, tile in zip(nest.loops, tiles, strict=True)
                if loop.role is not Role.REDUCED
            )
        pooled = math.prod(loop.extent for loop in nest.loops if loop.role is Role.POOLED)
        return StageWork(
            hardware,
            matrix_cycles,
            passes,
            LaneWork(nest, hardware).cycles(tiles),
            tuple(_stream(nest, operand) for operand in nest.operands),
            1 if nest.inner else max(1, len(nest.outer)),
            len(nest.slots) * pooled > hardware.accumulator_bank_rows
            or any(slot.second_half for slot in nest.slots),
            traffic_weight,
            isinstance(nest.kind, Filter),
            banks,
        )

    def narrowed(self, nest: Nest, loop: int, extent: int) -> "StageWork":
        """The work of `nest` with one loop cut to `extent`."""
        if (loop, extent) not in self._narrowed:
            self._narrowed[loop, extent] = self._narrow(nest, loop, extent)
        return self._narrowed[loop, extent]

    def _narrow(self, nest: Nest, loop: int, extent: int) -> "StageWork":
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
        return dataclasses.replace(
            self,
            matrix_cycles=matrix_cycles,
            passes=passes,
            vector_cycles=vector_cycles,
            streams=tuple(streams),
            tiles=self.tiles * share,
        )

    def route(self, stream: Stream) -> Route:
        return self._routes.constants if stream.is_constant else self._routes.activations

    def activation_cycles(self, masks: Sequence[int]) -> float:
        """How long the bus takes over the operands that are neither on chip nor constant."""
        streams = zip(self.streams, masks, strict=True)
        size = sum(each.size_bytes for each, mask in streams if not (mask or each.is_constant))
        return size * self._routes.activations.byte_cycles

    def cycles(self, masks: Sequence[int], runs: tuple[int, ...], preloads: bool = False) -> float:
        """With a price on traffic. Infinite if the stage might not fit.

        `masks` has the banks of each operand that is on chip, and `runs` the free banks' lengths.
        With `preloads`, small constants count as loaded ahead, to where they do least harm.
        """
        banks = [0] * len(PORTS)
        for port, mask in zip(self._ports, masks, strict=True):
            banks[port] |= mask
        x, w, read, written = banks
        clashes = x & w != 0, read & written != 0, (x | w) & (read | written) != 0
        key = tuple(map(bool, masks)), clashes, runs, preloads
        if key not in self._known:
            moved = [stream for stream, mask in zip(self.streams, masks, strict=True) if not mask]
            working_bytes = max(runs, default=0) * self.hardware.bank_bytes
            if (moved or self.may_spill) and working_bytes < WORKING_BYTES:
                self._known[key] = math.inf
            else:
                self._known[key] = self._best_cycles(moved, runs, _Clashes(*clashes), preloads)
        return self._known[key]

    def _best_cycles(
        self, moved: Sequence[Stream], runs: tuple[int, ...], clashes: _Clashes, preloads: bool
    ) -> float:
        small = [s for s in moved if s.is_constant and is_small(s.size_bytes, self.hardware)]
        rest = [stream for stream in moved if stream not in small]
        if not small:
            return self._cycles(moved, runs, clashes)
        uses = {stream.use for stream in small}
        if preloads:
            hosts = {stream.use for stream in self.streams if stream not in small}
            return min(self._with_guests(rest, runs, clashes, uses, hosts))
        cycles = self._cycles(moved, runs, clashes)
        if hosts := {stream.use for stream in rest}:
            route = self.route(small[0])
            wait = route.trip_cycles + 2 * route.byte_cycles * sum(s.size_bytes for s in small)
            cycles = min(cycles, wait + min(self._with_guests(rest, runs, clashes, uses, hosts)))
        return cycles

    def _with_guests(
        self,
        moved: Sequence[Stream],
        runs: tuple[int, ...],
        clashes: _Clashes,
        guests: set[Use],
        hosts: set[Use],
    ) -> Iterator[float]:
        """Small weights and parameters each take a bank, or lie in the banks of a host."""
        weights = [(1 if guests & ARRAY_USES else 0, clashes.array)]
        if guests & ARRAY_USES and hosts & ARRAY_USES:
            weights.append((0, True))
        parameters = [(0, clashes.lanes)]
        if Use.VECTOR in guests and Use.VECTOR not in hosts:
            parameters = [(1, clashes.lanes), *([(0, True)] if Use.RESULT in hosts else [])]
        for (weight_banks, array), (parameter_banks, lanes) in itertools.product(
            weights, parameters
        ):
            taken = weight_banks + parameter_banks
            yield self._cycles(moved, runs, _Clashes(array, lanes, clashes.engines), taken)

    def _cycles(
        self,
        moved: Sequence[Stream],
        runs: tuple[int, ...],
        clashes: _Clashes,
        taken_banks: int = 0,
    ) -> float:
        hardware = self.hardware
        matrix_cycles = self.matrix_cycles
        if clashes.array:
            usual_points = min(USUAL_PASS_POINTS, hardware.accumulator_bank_rows)
            matrix_cycles += max(self.passes, matrix_cycles / usual_points) * hardware.rows
        vector_cycles = self.vector_cycles
        if clashes.lanes:
            vector_cycles += vector_cycles / self.vector_passes
        fill_cycles = latency.matrix_drain_cycles(hardware)
        fill_cycles += 0 if hardware.early_start else hardware.rows
        more_tiles = max(0.0, self.tiles - 1)
        overlap_cycles = tile_overlap_cycles(self.vector_passes, hardware)
        vector_cycles += more_tiles * (self.vector_passes * PASS_OVERHEAD_CYCLES - overlap_cycles)
        busy, hidden = max(matrix_cycles, vector_cycles), min(matrix_cycles, vector_cycles)
        # Each bank of the accumulator is filled, waits for the array to drain, and is emptied.
        busy = max(busy, (matrix_cycles + vector_cycles + more_tiles * fill_cycles) / 2)
        pools = self._pools(moved, max(0.0, matrix_cycles - vector_cycles))
        waits, missing_banks = _waits(pools, runs, taken_banks)
        busy += hidden if clashes.engines or missing_banks else _ramp_cycles(hidden)
        busy += max(0, missing_banks - 1) * vector_cycles
        if matrix_cycles:
            busy += fill_cycles
        loads = stores = price = 0.0
        reread_bytes = self._reread_bytes(moved, sum(runs) - taken_banks - max(0, len(pools) - 2))
        for stream in (*moved, Stream(Use.STREAMED, reread_bytes, is_constant=False)):
            cycles = stream.size_bytes * self.route(stream).byte_cycles
            price += cycles * (TRAFFIC_WEIGHT if stream.is_constant else self.traffic_weight)
            if stream.use is Use.RESULT and not self.route(stream).shared:
                stores += cycles
            else:
                loads += cycles
        factors = [s.size_bytes * self.route(s).byte_cycles for s in moved if s.use in ARRAY_USES]
        if len(factors) > 1 and not self.is_filter:
            # One factor is held, and a busy bus has no time to make up for the wait for it.
            waits += min(factors) * min(1, loads / busy)
        if stores:
            # Each of the result's two buffers is filled, stored, and waits for the response.
            trips = more_tiles * self._routes.activations.trip_cycles
            stores = max(stores, (vector_cycles + stores + trips) / 2)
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

    def _reread_bytes(self, moved: Sequence[Stream], banks: int) -> int:
        """If neither factor fits in `banks`, one is read again for each part of the other."""
        sizes = sorted(stream.size_bytes for stream in moved if stream.use in ARRAY_USES)
        hardware = self.hardware
        held_bytes = min(HELD_SHARE * banks, max(banks - 2, 0.5)) * hardware.bank_bytes
        if len(sizes) < 2 or sizes[0] <= held_bytes or banks <= 0:
            return 0
        sums = hardware.accumulator_kib * 1024 // (4 * ACCUMULATOR_BANKS)
        macs = self.matrix_cycles * hardware.rows * hardware.cols
        by_parts = (math.ceil(sizes[0] / held_bytes) - 1) * sizes[1]
        return int(min(by_parts, 2 * macs / math.sqrt(sums)))


def is_short(input_bytes: float, hardware: Hardware) -> bool:
    """Whether so little gains nothing by being loaded in tiles."""
    route = routes(hardware).activations
    return input_bytes * route.byte_cycles <= SHORT_TRIPS * route.trip_cycles


def is_small(constant_bytes: int, hardware: Hardware) -> bool:
    return constant_bytes <= SMALL_SHARE * hardware.bank_bytes


def touched_bytes(nest: Nest, operand: Operand) -> int:
    """What one run of a nest reads or writes of an operand, counting each byte once."""
    elements = math.prod(nest.loops[loop].extent + operand.halo[loop] for loop in operand.loops)
    size = max(1, operand.size_bytes(elements))
    if not (operand.packed or operand.rows):
        span = 1 + sum(
            abs(operand.strides[loop]) * (nest.loops[loop].extent + operand.halo[loop] - 1)
            for loop in operand.loops
        )
        size = min(size, operand.size_bytes(span))
    if not operand.packed:
        size = min(size, size_bytes(operand.tensor))
    return size


def _stream(nest: Nest, operand: Operand) -> Stream:
    return Stream(
        operand.use, touched_bytes(nest, operand), isinstance(operand.tensor, ir.Constant)
    )


def _ramp_cycles(cycles: float) -> float:
    """What cannot be hidden of work that is cut into tiles: one tile, and each tile's overhead."""
    return min(cycles, math.sqrt(PASS_OVERHEAD_CYCLES * cycles))


def _waits(pools: Sequence[_Pool], runs: tuple[int, ...], taken: int) -> tuple[float, int]:
    """The engines' waits if the pools that gain most are doubled, and how many banks they lack."""
    spare = sum(runs) - taken - sum(pool.banks for pool in pools)
    missing_banks, pairs, waits = max(0, -spare), sum(run // 2 for run in runs), 0.0
    for pool in sorted(pools, key=lambda pool: (pool.double_wait - pool.single_wait) / pool.banks):
        needed_pairs = pool.banks if pool.needs_neighbour else 0
        if pool.banks <= spare and needed_pairs <= pairs:
            spare, pairs = spare - pool.banks, pairs - needed_pairs
            waits += pool.double_wait
        else:
            waits += pool.single_wait
    return waits, missing_banks
