"""The schedules worth trying for a nest, read from its index structure."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from diastole.compiler.nest.nest import PORTS, Filter, Loop, Use
from diastole.compiler.schedule.plan import DOUBLE, SHARED, SINGLE, Planner, Schedule
from diastole.compiler.schedule.pools import MIRRORED
from diastole.dsa.errors import UserError

SMALL_PARAMETER_BYTES = 8192
"""Up to this much of per-channel values is loaded once, ahead of all tiles."""
USUAL_TILES = ((1, 16), (1, 4), (2, 8), (4, 2))
"""The widths of a tile, in the array's columns, and its points, in the array's rows."""

_SCARCE_BUFFERINGS = (
    # streamed, stationary, vector, result, paired
    (DOUBLE, DOUBLE, MIRRORED, DOUBLE, False),
    (DOUBLE, MIRRORED, DOUBLE, DOUBLE, False),
    (DOUBLE, DOUBLE, SINGLE, DOUBLE, False),
    (DOUBLE, DOUBLE, DOUBLE, SINGLE, False),
    (DOUBLE, MIRRORED, MIRRORED, DOUBLE, False),
    (DOUBLE, DOUBLE, MIRRORED, SINGLE, False),
    (DOUBLE, MIRRORED, MIRRORED, SINGLE, False),
    (DOUBLE, DOUBLE, SINGLE, SINGLE, False),
    (DOUBLE, MIRRORED, SINGLE, SINGLE, False),
    (DOUBLE, SINGLE, SINGLE, SINGLE, False),
    (SINGLE, DOUBLE, SINGLE, SINGLE, False),
    (DOUBLE, DOUBLE, SINGLE, SINGLE, True),
    (DOUBLE, DOUBLE, SHARED, SHARED, False),
    (SINGLE, SINGLE, SINGLE, SINGLE, False),
    (SINGLE, SINGLE, SINGLE, SINGLE, True),
    (SHARED, SHARED, SHARED, SHARED, False),
)
"""What to try, best first, when there are too few banks to double every buffer."""

Keep = tuple[int | None, ...]
Buffering = tuple[tuple[int, ...], bool]
"""Each operand's depth, and whether the array's two are paired."""


class StageError(UserError):
    """A stage cannot be scheduled as asked."""

    def __init__(self, stage: str, message: str) -> None:
        super().__init__(message)
        self.stage = stage

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return StageError, (self.stage, str(self))


@dataclass(frozen=True)
class Constraints:
    """The parts of a schedule that a user has fixed, by loop and operand number."""

    tiles: tuple[tuple[int, int], ...] = ()
    order: tuple[int, ...] | None = None
    keep: Keep | None = None
    buffers: tuple[tuple[int, int], ...] = ()
    paired: bool | None = None
    spill: bool | None = None


@lru_cache(maxsize=4096)
def tile_sizes(loop: Loop) -> list[int]:
    """Rising sizes worth trying: those that divide the loop, and even splits between them."""
    if loop.whole:
        return [loop.extent]
    steps = -(-loop.extent // loop.unit)
    most = max(1, min(steps, loop.largest_tile // loop.unit))
    divisors = [count for count in range(1, most + 1) if steps % count == 0]
    counts, count = {1, most}, 1.0
    while count < most:
        near = min(divisors, key=lambda divisor: abs(math.log(divisor / count)))
        even = -(-steps // -(-steps // round(count)))
        counts.add(near if 0.8 <= near / count <= 1.25 else even)
        count *= math.sqrt(2)
    parts = [1 << power for power in range(loop.unit.bit_length() - 1)]
    sizes = {*parts, *(count * loop.unit for count in counts)}
    return sorted({min(size, loop.extent, loop.largest_tile) for size in sizes})


class Choices:
    """Each setting's options. A constraint leaves only one."""

    def __init__(self, planner: Planner, constraints: Constraints) -> None:
        self.planner, self.nest, self.constraints = planner, planner.nest, constraints
        fixed = dict(constraints.tiles)
        self.sizes = [
            [fixed[number]] if number in fixed else tile_sizes(loop)
            for number, loop in enumerate(self.nest.loops)
        ]
        self.orders = self._orders() if constraints.order is None else [constraints.order]
        self.spills = (False, True) if constraints.spill is None else (constraints.spill,)
        self.doubled = self.buffering([DOUBLE] * len(self.nest.operands), False)

    @cached_property
    def scarce(self) -> list[Buffering]:
        ports = [PORTS.index(operand.use) for operand in self.nest.operands]
        options = (
            self.buffering([by_port[port] for port in ports], paired)
            for *by_port, paired in _SCARCE_BUFFERINGS
        )
        return [option for option in dict.fromkeys(options) if option != self.doubled]

    def buffering(self, depths: list[int], paired: bool) -> Buffering:
        for number, stays in enumerate(self.planner.capacity.resident):
            depths[number] = SINGLE if stays else depths[number]
        for number, depth in self.constraints.buffers:
            depths[number] = depth
        if self.constraints.paired is not None:
            return tuple(depths), self.constraints.paired
        return tuple(depths), paired and self.nest.product is not None

    def _orders(self) -> list[tuple[int, ...]]:
        """With the loops that reuse the input innermost, and with those that reuse the weights."""
        nest = self.nest
        natural = tuple(n for n in range(len(nest.loops)) if n not in nest.reduced)
        if not nest.product:
            return [natural + nest.reduced]
        streamed = nest.operands[nest.product.streamed.operand].strides
        by_input = sorted(natural, key=lambda loop: (not streamed[loop], loop in nest.streamable))
        by_weights = sorted(natural, key=lambda loop: (loop in nest.streamable, not streamed[loop]))
        return list(dict.fromkeys((*order, *nest.reduced) for order in (by_input, by_weights)))

    def usual_schedules(self, like: Schedule) -> Iterator[Schedule]:
        """For a product: whole sums of few filters at a time, with each way to reuse an operand."""
        nest, hardware = self.nest, self.planner.hardware
        for passes, points in USUAL_TILES:
            tiles = [
                sizes[-1] if n in nest.reduced else sizes[0] for n, sizes in enumerate(self.sizes)
            ]
            if nest.lane is not None:
                tiles[nest.lane] = self._size_near(nest.lane, passes * hardware.cols)
            left = min(points * hardware.rows, hardware.accumulator_bank_rows // passes)
            for loop in reversed(nest.streamable):
                tiles[loop] = self._size_near(loop, left)
                left //= tiles[loop]
            for order in self.orders:
                for keep in self.keeps(order, like.keep):
                    yield like._replace(tiles=tuple(tiles), order=order, keep=keep)

    def _size_near(self, loop: int, most: int) -> int:
        """The largest up to `most`, or one down to half of that if it divides the loop."""
        sizes = [size for size in self.sizes[loop] if size <= most] or self.sizes[loop][:1]
        extent = self.nest.loops[loop].extent
        return max([s for s in sizes if extent % s == 0 and 2 * s >= sizes[-1]] or sizes)

    def first_keeps(self) -> list[Keep]:
        """With small parameters loaded once, and with nothing kept."""
        if self.constraints.keep is not None:
            return [self.constraints.keep]
        left = min(SMALL_PARAMETER_BYTES, self.planner.hardware.bank_bytes)
        every = math.prod(self.planner.extents)
        keep: list[int | None] = []
        for operand in self.nest.operands:
            elements = math.prod(self.planner.extents[loop] for loop in operand.loops)
            size = operand.size_bytes(elements)
            are_taps = operand.use is Use.STATIONARY and isinstance(self.nest.kind, Filter)
            small = (operand.use is Use.VECTOR or are_taps) and elements < every and size <= left
            keep.append(self.orders[0][0] if small else None)
            if small:
                left -= size
        return list(dict.fromkeys([tuple(keep), (None,) * len(keep)]))

    def keeps(self, order: tuple[int, ...], now: Keep) -> list[Keep]:
        """Each of the array's operands may stay for a loop along which it is reused."""
        if self.constraints.keep is not None:
            return [self.constraints.keep]
        options: list[list[int | None]] = []
        for number, operand in enumerate(self.nest.operands):
            if operand.use in (Use.STREAMED, Use.STATIONARY) and number in self.planner.moved:
                reused = [not operand.strides[loop] for loop in order]
                starts = [n for n, free in enumerate(reused) if free and not (n and reused[n - 1])]
                if isinstance(self.nest.kind, Filter) and operand.use is Use.STATIONARY:
                    starts = [0]  # A filter's weights are few, so all of them may stay.
                elif isinstance(self.nest.kind, Filter):
                    # Neighbouring tiles share their borders, which then come only once.
                    starts = [
                        n for n, loop in enumerate(order) if n and loop in self.nest.streamable
                    ]
                options.append([None, *(order[n] for n in starts)])
            else:
                options.append([None if now[number] is None else order[0]])
        return list(itertools.product(*options))
