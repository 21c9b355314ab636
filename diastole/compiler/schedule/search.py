"""Finding a nest's schedule: shrink the whole nest until it fits, then improve step by step."""

import bisect
import itertools
import math
import operator
import random
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from diastole.compiler.nest.nest import Product, Use
from diastole.compiler.schedule.choices import Buffering, Choices, Constraints, StageError
from diastole.compiler.schedule.estimate import Estimator, Paths, Work
from diastole.compiler.schedule.plan import (
    DOUBLE,
    SHARED,
    SINGLE,
    Planner,
    Refusal,
    Schedule,
    Tiling,
)
from diastole.compiler.schedule.pools import MIRRORED, group_buffers
from diastole.compiler.schedule.rough import is_short, touched_bytes

LEAST_TRIALS, MOST_TRIALS = 12, 360
PROGRAM_TRIALS = 1400
"""Shared among a program's stages, though each may have `FAIR_TRIALS`."""
FAIR_TRIALS = 64
LATE_PRELOADS_FACTOR = 1.5
"""What it counts for if a stage's own loads would wait behind those for later stages."""
SEEDED_TRIALS = 50
"""A product that earns this many trials starts from the usual schedules."""
SCARCE_BUFFERINGS_PRICED = 4
_TILED = {SHARED: SHARED, SINGLE: SINGLE, DOUBLE: DOUBLE, MIRRORED: DOUBLE}
_ONCE = {SHARED: SHARED, SINGLE: SINGLE, DOUBLE: SINGLE, MIRRORED: MIRRORED}
"""What each depth comes to for an operand that is loaded tile by tile, and once."""
FRUITLESS_RESTARTS = 8


class Candidate(NamedTuple):
    schedule: Schedule
    cycles: float
    """Estimated."""
    work: Work
    paths: Paths
    family: Hashable
    """Equal for candidates that differ in their tile sizes at most."""


def earned_trials(points: int, stage_count: int) -> int:
    """They grow with the points of a stage's loops, and are the same on any computer."""
    most = min(MOST_TRIALS, max(FAIR_TRIALS, PROGRAM_TRIALS // stage_count))
    return min(most, LEAST_TRIALS + math.isqrt(points) // 30)


class Search:
    """All candidates tried for one nest with one capacity."""

    def __init__(
        self,
        planner: Planner,
        constraints: Constraints,
        trials: int,
        loads_ahead: bool,
        next_band_cycles: float,
    ) -> None:
        """`loads_ahead` says that the stage issues loads for later ones."""
        self.planner, self.nest, self.loads_ahead = planner, planner.nest, loads_ahead
        inputs = (
            self.nest.operands[number]
            for number in planner.moved
            if self.nest.operands[number].use is not Use.RESULT
        )
        self.short_inputs = is_short(
            sum(touched_bytes(self.nest, o) for o in inputs), planner.hardware
        )
        self.choices = Choices(planner, constraints)
        self.estimator = Estimator(planner, next_band_cycles)
        self.trials = trials
        """What effort 0 spends."""
        self._spent = 0.0
        """In trials: planning and estimating one candidate is 1, and a part of that its share."""
        self._tried: dict[Hashable, tuple[Candidate | None, Refusal | None]] = {}
        self._peaks: set[Schedule] = set()
        """Those with no better neighbour."""
        self._random = random.Random(0)
        self.best = self._first()

    def candidates(self) -> list[Candidate]:
        """The legal ones, best estimate first, without those that make the same code."""
        legal = {(c.family, c.schedule.tiles): c for c, _ in self._tried.values() if c}
        return sorted(legal.values(), key=lambda candidate: candidate.cycles)

    def improve(self, breadth: float = 1) -> Candidate:
        """Climb from the best so far, then from other loop orders, then from random moves."""
        budget = self._spent + breadth * self.trials
        if self.trials >= SEEDED_TRIALS and isinstance(self.nest.kind, Product):
            self._start_from_usual_schedules()
        self._climb(self.best, budget - self.trials / 3)
        fruitless = 0
        for start in self._restarts():
            before = self._spent
            if before >= budget or fruitless == FRUITLESS_RESTARTS:
                break
            if found := self._shrink(start)[0]:
                self._climb(found, min(budget, self._spent + self.trials / 6))
            fruitless = fruitless + 1 if self._spent == before else 0
        self._climb(self.best, budget)
        return self.best

    def _start_from_usual_schedules(self) -> None:
        """A large product has too many schedules to find the good kinds by climbing."""
        for seed in self.choices.usual_schedules(self.best.schedule):
            found = self._evaluate(seed)[0]
            if found and found.cycles < self.best.cycles:
                self.best = found

    def _restarts(self) -> Iterator[Schedule]:
        choices, pick = self.choices, self._random
        for order in choices.orders:
            for keep in choices.keeps(order, self.best.schedule.keep):
                yield self.best.schedule._replace(order=order, keep=keep)
        while True:
            order = pick.choice(choices.orders)
            keep = pick.choice(choices.keeps(order, self.best.schedule.keep))
            moves = [(loop, pick.randint(-2, 4)) for loop in range(len(self.nest.loops))]
            yield self._resized(self.best.schedule._replace(order=order, keep=keep), *moves)

    def _climb(self, current: Candidate, budget: float) -> None:
        while self._spent < budget and current.schedule not in self._peaks:
            for schedule in self._neighbours(current.schedule):
                found = self._evaluate(schedule)[0]
                if found and found.cycles < current.cycles:
                    current = found
                    break
                if self._spent >= budget:
                    break
            else:
                self._peaks.add(current.schedule)
        if current.cycles < self.best.cycles:
            self.best = current

    def _resized(self, schedule: Schedule, *moves: tuple[int, int]) -> Schedule:
        """Each move is a loop, and by how many of its sizes the tile grows."""
        tiles = list(schedule.tiles)
        for loop, by in moves:
            sizes = self.choices.sizes[loop]
            place = bisect.bisect_left(sizes, tiles[loop]) + by
            tiles[loop] = sizes[0 if place < 0 else place if place < len(sizes) else -1]
        _, order, keep, buffers, paired, spill = schedule
        return Schedule(tuple(tiles), order, keep, buffers, paired, spill)

    def _neighbours(self, schedule: Schedule) -> Iterator[Schedule]:
        choices = self.choices
        loops = [number for number, sizes in enumerate(choices.sizes) if len(sizes) > 1]
        shrinkable = [n for n in loops if schedule.tiles[n] > self.nest.loops[n].unit]
        for by in (2, 1):
            yield from (self._resized(schedule, (loop, -by)) for loop in shrinkable)
            yield from (self._resized(schedule, (loop, by)) for loop in loops)
        for order in choices.orders:
            for keep in choices.keeps(order, schedule.keep):
                yield schedule._replace(order=order, keep=keep)
        for by, up, down in itertools.product((2, 1), loops, shrinkable):
            if up != down:
                yield self._resized(schedule, (up, by), (down, -by))

    def _first(self) -> Candidate:
        """The last resort, tiles of one element in shared banks, fits any legal machine."""
        choices = self.choices
        tiles = tuple(sizes[-1] for sizes in choices.sizes)
        reason = ""
        for units, spill, keep in itertools.product(
            (True, False), choices.spills, choices.first_keeps()
        ):
            found, refusal = self._shrink(
                Schedule(tiles, choices.orders[0], keep, (), spill=spill), units
            )
            if found:
                return found
            reason = refusal.reason if refusal else reason
        way_out = (
            "Use smaller tiles, keep less on chip, or leave those settings out to have them chosen"
            if choices.constraints != Constraints()
            else "Split it into several tensors, or use larger memories"
        )
        name = self.nest.stage.name
        raise StageError(name, f"Stage {name!r} does not fit: {reason}. {way_out}.")

    def _shrink(
        self, schedule: Schedule, whole_units: bool = True
    ) -> tuple[Candidate | None, Refusal | None]:
        """Halve tiles until every buffer can be doubled. Gives the best that fitted on the way."""
        loops, sizes = self.nest.loops, self.choices.sizes
        least = [
            max(some[0], min(loop.unit, some[-1]) if whole_units else 1)
            for loop, some in zip(loops, sizes, strict=True)
        ]
        best: Candidate | None = None
        while True:
            found, refusal = self._evaluate(schedule)
            if found and best and found.cycles > 2 * best.cycles:
                return best, refusal
            if found and not (best and best.cycles <= found.cycles):
                best = found
            larger = [loop for loop, tile in enumerate(schedule.tiles) if tile > least[loop]]
            if not refusal or not larger:
                return best, refusal
            blamed = [loop for loop in refusal.loops if loop in larger] or larger
            if refusal.too_many_loops:
                loop, by = blamed[0], len(sizes[blamed[0]])
            else:
                loop, by = max(blamed, key=lambda number: self._appetite(number, schedule)), 2
            schedule = self._resized(schedule, (loop, -by))
            if schedule.tiles[loop] < least[loop]:
                tiles = (*schedule.tiles[:loop], least[loop], *schedule.tiles[loop + 1 :])
                schedule = schedule._replace(tiles=tiles)

    def _appetite(self, loop: int, schedule: Schedule) -> float:
        """How readily a loop's tile shrinks: outer loops first, as runs then stay long."""
        nest, tile = self.nest, schedule.tiles[loop]
        if not nest.product:
            whole_lanes = loop == nest.lane and tile <= 8 * nest.loops[loop].unit
            return -loop - 100 * (loop in nest.reduced) - 10 * whole_lanes
        if loop in nest.streamable:
            return math.prod(schedule.tiles[other] for other in nest.streamable) / 2 - loop / 64
        return tile / 4 if loop in nest.reduced else tile

    def _evaluate(self, schedule: Schedule) -> tuple[Candidate | None, Refusal | None]:
        """The best buffering of some tiles, order and keep, and why not all buffers are doubled."""
        key = schedule.tiles, schedule.order, schedule.keep, schedule.spill
        if (tried := self._tried.get(key)) is None:
            tiling = self.planner.tiling(schedule)
            self._spent += 0.3
            tried = (
                (None, tiling) if isinstance(tiling, Refusal) else self._buffer(schedule, tiling)
            )
            self._tried[key] = tried
        return tried

    def _delays_loads_ahead(self, tiling: Tiling) -> bool:
        """They go behind short inputs at once, or else in parts behind each tile's loads."""
        spatial_levels = len([loop for loop in tiling.tiled if loop not in self.nest.reduced])
        return any(
            level > (0 if self.short_inputs else spatial_levels) for level in tiling.levels[:-1]
        )

    def _bufferings(self, tiling: Tiling) -> Iterator[Buffering]:
        """Best first."""
        planner, choices = self.planner, self.choices
        yield choices.doubled
        least_bytes = sum([tiling.buffer_bytes[number] for number in planner.moved])
        if least_bytes <= sum(planner.capacity.runs) * planner.hardware.bank_bytes:
            yield choices.buffering([SINGLE if h else DOUBLE for h in tiling.hoisted], False)
            yield from choices.scarce

    def _buffer(
        self, schedule: Schedule, tiling: Tiling
    ) -> tuple[Candidate | None, Refusal | None]:
        planner, estimator = self.planner, self.estimator
        found: list[Candidate] = []
        refusal, seen = None, set()
        meanings = [_TILED if level else _ONCE for level in tiling.levels]
        for depths, paired in self._bufferings(tiling):
            buffers = tuple(map(operator.getitem, meanings, depths))
            if (buffers, paired) in seen:
                continue
            seen.add((buffers, paired))
            option = Schedule(
                schedule.tiles, schedule.order, schedule.keep, buffers, paired, schedule.spill
            )
            pools = group_buffers(planner, option, tiling)
            self._spent += 0.1
            if isinstance(pools, Refusal):
                refusal = refusal or pools
                continue
            work = found[0].work if found else estimator.work(tiling)
            paths = estimator.paths(tiling, work, pools)
            family = tiling.tiled, tiling.levels, buffers, paired
            self._spent += 0.2 if found else 0.55
            cycles = estimator.cycles(work, paths)
            if self.loads_ahead and self._delays_loads_ahead(tiling):
                cycles *= LATE_PRELOADS_FACTOR
            found.append(Candidate(option, cycles, work, paths, family))
            if not refusal:
                return found[0], None
            if len(found) == SCARCE_BUFFERINGS_PRICED:
                break
        return min(found, key=lambda candidate: candidate.cycles, default=None), refusal
