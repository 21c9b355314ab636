"""Loading whole constants before their stage: layers ahead, before a loop, or once for all runs.

While a stage that has all its operands on chip runs, the bus is idle. That time goes to the
constants of later stages, in their order, as far as banks are free for them. Neighbours on chip are
neighbours in external memory too, so one transfer brings those of many layers.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from diastole.compiler.dsl import ir
from diastole.compiler.nest.nest import Use
from diastole.compiler.schedule.constants import Whole, whole_constant
from diastole.compiler.schedule.estimate import TRAFFIC_WEIGHT
from diastole.compiler.schedule.outline import Segment
from diastole.compiler.schedule.residency import Offer, Residency, User
from diastole.compiler.schedule.rough import EXPOSED_SHARE, is_small
from diastole.compiler.schedule.routes import routes

SHORT_TRIPS = 4
"""A transfer that takes no more than this many round trips gains nothing by being cut in tiles."""
SCARCE_SHARE = 0.5
"""If the constants take this much of the engines' time to load, the bus should never idle."""
MOST_SEGMENTS_AHEAD = 24
SAFE_SHARE = 0.6
"""Of a stage's idle time, unless the bus is scarce. Later code waits behind the loads."""
OVERDRAFT = 1.5
"""On a scarce bus, a constant may take this many times the idle time that is left."""
STAGE_CODE_BYTES = 400
"""About what the bus fetches for each stage."""


@dataclass
class Transfer:
    """Constants that lie side by side from `address` on."""

    address: int
    constants: list[Whole]

    @property
    def size_bytes(self) -> int:
        return sum(constant.size_bytes for constant in self.constants)


@dataclass
class Preloads:
    """Transfers, by the first stage of the segment that issues them."""

    before: dict[int, list[Transfer]] = field(default_factory=dict)
    """The segment waits for these, since it uses their banks."""
    during: dict[int, list[Transfer]] = field(default_factory=dict)
    setup: list[Transfer] = field(default_factory=list)


class _Bundle(NamedTuple):
    """The constants that one port reads in one stage."""

    segment: int
    use: Use
    constants: tuple[Whole, ...]
    users: list[User]
    size_bytes: int


def plan_preloads(residency: Residency, ahead: bool, resident_weights: bool) -> Preloads:
    residency.turn_to_constants()
    planner = _Planner(residency)
    if resident_weights:
        planner.keep_between_runs()
    if ahead:
        for number in range(len(residency.outline.segments)):
            planner.issue_at(number)
    return planner.preloads


class _Planner:
    def __init__(self, residency: Residency) -> None:
        self.residency, self.segments = residency, residency.outline.segments
        self.routes = routes(residency.hardware)
        self.preloads = Preloads()
        self.waiting = [list(self._bundles(number)) for number in range(len(self.segments))]
        """By segment: the bundles that are not placed yet."""
        load_cycles = self._load_cycles([each for bundles in self.waiting for each in bundles])
        busy_cycles = sum(
            times * max(work.matrix_cycles, work.vector_cycles)
            for work, times in zip(residency.work, residency.outline.repetitions, strict=True)
        )
        self.bus_is_scarce = load_cycles >= SCARCE_SHARE * busy_cycles

    def _bundles(self, segment: int) -> Iterator[_Bundle]:
        """Equal constants of one loop, such as the weights of two time steps, are one bundle."""
        residency = self.residency
        found: dict[Hashable, _Bundle] = {}
        for stage in self.segments[segment].stages:
            nest = residency.outline.nests[stage]
            by_use: dict[Use, dict[int, Whole]] = {}
            for number, operand in enumerate(nest.operands):
                in_reach = not (operand.rows or operand.tensor in residency.outline.margins)
                if isinstance(operand.tensor, ir.Constant) and in_reach:
                    whole = whole_constant(nest, number, residency.hardware)
                    by_use.setdefault(operand.use, {})[number] = whole
            for use, constants in by_use.items():
                wholes = tuple(constants.values())
                size = sum(whole.size_bytes for whole in wholes)
                key = use, tuple(whole.key for whole in wholes)
                bundle = found.setdefault(key, _Bundle(segment, use, wholes, [], size))
                offset = 0
                for number, whole in constants.items():
                    bundle.users.append(User(stage, number, offset))
                    offset += whole.size_bytes
        yield from found.values()

    def _load_cycles(self, bundles: Sequence[_Bundle]) -> float:
        return sum(bundle.size_bytes for bundle in bundles) * self.routes.constants.byte_cycles

    def _gain(self, bundle: _Bundle) -> float:
        """What its stages are guessed to lose as long as their small constants are not on chip."""
        residency = self.residency
        if not is_small(bundle.size_bytes, residency.hardware):
            return 0
        return sum(
            residency.outline.repetitions[stage]
            * (residency.cycles[stage] - residency.hoped_cycles(stage))
            for stage in {user.stage for user in bundle.users}
        )

    def _take(self, bundle: _Bundle, address: int, stages: range, into: list[Transfer]) -> None:
        self.residency.take(address, bundle.size_bytes, stages, bundle.users)
        self.waiting[bundle.segment].remove(bundle)
        if extended := _ending_at(into, address):
            extended.constants += bundle.constants
        else:
            into.append(Transfer(address, list(bundle.constants)))

    def keep_between_runs(self) -> None:
        always = range(len(self.residency.outline.nests))
        for bundle in [bundle for bundles in self.waiting for bundle in bundles]:
            best = min(self.residency.offers(bundle.size_bytes, always, bundle.users), default=None)
            if best and best.change < self._gain(bundle) + self._load_cycles([bundle]):
                self._take(bundle, best.address, always, self.preloads.setup)

    def issue_at(self, number: int) -> None:
        segment = self.segments[number]
        first, constants = segment.stages.start, self.routes.constants
        self.preloads.before[first], self.preloads.during[first] = [], []
        before = self.preloads.before[first]
        own_cycles = self._load_cycles(self.waiting[number])
        idle_cycles = self._idle_cycles(segment)
        short_cycles = SHORT_TRIPS * constants.trip_cycles
        later = self.waiting[number + 1 : number + 1 + MOST_SEGMENTS_AHEAD]
        # A short wait for its own constants is worth it if it can then load those of others.
        short = own_cycles <= max(short_cycles, idle_cycles / 2 if self.bus_is_scarce else 0)
        worth_waiting = short and any(later) and idle_cycles > 0
        for bundle in sorted(self.waiting[number], key=lambda bundle: bundle.size_bytes):
            self._load_for_itself(
                bundle, before, 0 if worth_waiting else self._load_cycles([bundle])
            )
        if self.waiting[number] or idle_cycles <= 0:
            return  # Its own loads would wait behind those for later stages.
        overdraft = OVERDRAFT if self.bus_is_scarce else 1
        idle_cycles *= 1 if self.bus_is_scarce else SAFE_SHARE
        stuck: set[Use] = set()
        for distance, bundles in enumerate(later):
            for bundle in list(bundles):
                cycles = self._load_cycles([bundle])
                is_due = distance == 0 and (
                    cycles <= short_cycles + idle_cycles or self._must_not_idle(bundle)
                )
                in_time = is_due or cycles <= overdraft * idle_cycles
                if (
                    bundle.use not in stuck
                    and in_time
                    and self._load_ahead(bundle, segment, distance == 0)
                ):
                    idle_cycles -= cycles
                elif distance:
                    stuck.add(bundle.use)
            if idle_cycles <= 0 or len(stuck) > 1:
                return

    def _must_not_idle(self, bundle: _Bundle) -> bool:
        fits_a_bank = bundle.size_bytes <= self.residency.hardware.bank_bytes
        return self.bus_is_scarce and fits_a_bank

    def _idle_cycles(self, segment: Segment) -> float:
        """How long a segment runs with no load of activations, if they come in one piece."""
        residency, route = self.residency, self.routes.activations
        idle_cycles = 0.0
        for stage in segment.stages:
            work, times = residency.work[stage], residency.outline.repetitions[stage]
            loads = sum(
                stream.size_bytes * route.byte_cycles
                for stream, mask in zip(work.streams[:-1], residency.masks[stage], strict=False)
                if not (mask or stream.is_constant)
            )
            opens_loop = segment.iterations > 1 and stage == segment.stages.start
            if loads > SHORT_TRIPS * route.trip_cycles and not opens_loop:
                return 0
            busy = max(work.matrix_cycles, work.vector_cycles)
            idle_cycles += (
                times * (busy - loads) - STAGE_CODE_BYTES * self.routes.program.byte_cycles
            )
        return max(idle_cycles, 1)

    def _load_for_itself(self, bundle: _Bundle, into: list[Transfer], wait_cycles: float) -> None:
        """Best into banks that the stage before leaves alone, so that it can start early."""
        residency, stages = self.residency, self.segments[bundle.segment].stages
        trip_cycles = self.routes.constants.trip_cycles
        options = []
        for start in {max(stages.start - 1, 0), stages.start}:
            reserved = range(start, stages.stop)
            for change, address in residency.offers(bundle.size_bytes, reserved, bundle.users):
                mask = residency.mask(address, bundle.size_bytes)
                early = start < stages.start and not mask & self._touched(range(start, start + 1))
                late_cycles = 0 if early or _ending_at(into, address) else trip_cycles
                options.append((change + late_cycles, change, address, start))
        _, change, address, start = min(options, default=(0, math.inf, 0, 0))
        if change + (1 + TRAFFIC_WEIGHT) * wait_cycles < self._gain(bundle):
            self._take(bundle, address, range(start, stages.stop), into)

    def _touched(self, stages: range) -> int:
        banks = 0
        for stage in stages:
            for mask in self.residency.masks[stage]:
                banks |= mask
        return banks

    def _load_ahead(self, bundle: _Bundle, issuer: Segment, is_next: bool) -> bool:
        residency, first = self.residency, issuer.stages.start
        stages = range(first, self.segments[bundle.segment].stages.stop)
        touched, trip_cycles = self._touched(issuer.stages), self.routes.constants.trip_cycles
        options: list[tuple[Offer, list[Transfer]]] = []
        for change, address in residency.offers(bundle.size_bytes, stages, bundle.users):
            waits = touched & residency.mask(address, bundle.size_bytes)
            into = self.preloads.before[first] if waits else self.preloads.during[first]
            cost = self._load_cycles([bundle]) if waits else 0
            if not _ending_at(into, address):
                cost += trip_cycles if waits else self.routes.instruction_cycles
            options.append((Offer(change + cost, address), into))
        best, into = min(options, key=lambda option: option[0], default=(Offer(math.inf, 0), []))
        saved_cycles = 0.0
        if is_small(bundle.size_bytes, residency.hardware):
            share = 1 if is_next or self.bus_is_scarce else EXPOSED_SHARE
            saved_cycles = trip_cycles + share * self._load_cycles([bundle])
        if best.change < saved_cycles:
            self._take(bundle, best.address, stages, into)
        return best.change < saved_cycles


def _ending_at(transfers: Sequence[Transfer], address: int) -> Transfer | None:
    return next((each for each in transfers if each.address + each.size_bytes == address), None)
