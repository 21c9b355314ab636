"""When to load each constant and where to, by a beam search over a rough timeline.

The timeline has two clocks, the engines' and the bus's. Constants are decided in the order of their
use: each is loaded whole during some segment up to its own, or left for its stage to stream. A
segment waits for every load into a bank that it uses, whoever the load is for.
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from diastole.compiler.schedule.constants import Whole
from diastole.compiler.schedule.estimate import TRAFFIC_WEIGHT
from diastole.compiler.schedule.residency import Residency, User
from diastole.compiler.schedule.rough import EXPOSED_SHARE, is_short, is_small
from diastole.compiler.schedule.routes import routes

MOST_SEGMENTS_AHEAD = 24
MOST_ADDRESSES = 4
EXTRA_WORK_WEIGHT = 0.2
"""What a cycle added to the engines' work counts for even while the bus is the limit."""
STREAMED_TRANSFERS = 2
"""A streamed constant has about so many in the code: one in the repeat, one for a last tile."""
EXPOSED_TRIPS, BUSY_EXPOSED_TRIPS = 2, 8
"""The longest wait for its first tile, and the same where the bus is busy half of the time."""
BLOCKED_TRIPS = 3
"""What it loses if another constant's load keeps that tile from coming during the stage before."""


class Bundle(NamedTuple):
    """The constants that one port reads in one stage."""

    segment: int
    constants: tuple[Whole, ...]
    users: list[User]
    size_bytes: int


class Load(NamedTuple):
    bundle: Bundle
    address: int
    mask: int
    issuer: int
    """The segment that issues it."""
    holds_up: bool
    """That segment uses its banks, and so waits for it."""
    arrival: float
    number: int
    """Of its bundle."""


_PLACE = operator.attrgetter("number", "mask")


class _Plan(NamedTuple):
    """The decisions for the first `decided` bundles, at the start of some segment."""

    decided: int = 0
    waiting: tuple[Load, ...] = ()
    """Those whose segments have not run yet."""
    done: tuple[Load, ...] = ()
    streamed: tuple[Bundle, ...] = ()
    """Left to their segments, which have not run yet."""
    clock: float = 0
    bus: float = 0
    fetched: float = 0
    """When the next segment's instructions can be there: they come behind the loads."""
    price: float = 0
    """What the two clocks leave out: traffic, instructions, and the overheads of streaming."""


def plan_loads(residency: Residency, bundles: Sequence[Bundle], width: int) -> tuple[Load, ...]:
    """`bundles` come in the order of their segments."""
    search = _Search(residency, bundles, width)
    plans = [_Plan()]
    for segment in range(len(residency.outline.segments)):
        plans = search.through(segment, plans)
    # If every plan has come to a stage that it leaves no bank, all constants are streamed.
    return min(plans, key=lambda plan: plan.clock + plan.price, default=_Plan()).done


class _Search:
    def __init__(self, residency: Residency, bundles: Sequence[Bundle], width: int) -> None:
        self.residency, self.bundles, self.width = residency, bundles, width
        self.segments, self.routes = residency.outline.segments, routes(residency.hardware)
        self.is_slow = self.routes.has_slow_constants
        self.reach = MOST_SEGMENTS_AHEAD if self.is_slow else min(width, MOST_SEGMENTS_AHEAD)
        """From a fast memory loads gain little by going far ahead, so a narrow search does not."""
        self._cycles: dict[object, float] = {}
        self._tensors: dict[tuple[int, int], list[tuple[int, int]]] = {}
        numbers = range(len(self.segments))
        self.every_bank = (1 << residency.hardware.banks) - 1
        self.left_to_bus: list[list[User]] = [[] for _ in numbers]
        """The time to load these is on the bus's clock, so the engines' must not count it too."""
        for bundle in bundles if self.is_slow else ():
            if not is_small(bundle.size_bytes, residency.hardware):
                self.left_to_bus[bundle.segment] += bundle.users
        self.least_cycles = [self._segment_cycles(number, (), 0, ideal=True) for number in numbers]
        self.tensor_banks = [
            functools.reduce(operator.or_, (m for stage in stages for m in residency.masks[stage]))
            for stages, _ in self.segments
        ]
        self.input_cycles = [self._input_cycles(number) for number in numbers]
        self.streams_input = [
            not is_short(cycles / self.routes.activations.byte_cycles, residency.hardware)
            for cycles in self.input_cycles
        ]
        self.cycles_left = _sums_from(self.least_cycles)
        self.loads_left = _sums_from([self._load_cycles(bundle) for bundle in bundles])
        is_busy = 2 * self.loads_left[0] >= self.cycles_left[0]
        self.exposed_trips = BUSY_EXPOSED_TRIPS if is_busy else EXPOSED_TRIPS
        self.prices_left = _sums_from([self.routes.instruction_cycles] * len(bundles))
        self.waits_left = _sums_from([self._likely_wait(bundle) for bundle in bundles])

    def _load_cycles(self, bundle: Bundle) -> float:
        return bundle.size_bytes * self.routes.constants.byte_cycles

    def _likely_wait(self, bundle: Bundle) -> float:
        """What a small bundle is taken to cost as long as it is not on its way."""
        if not is_small(bundle.size_bytes, self.residency.hardware):
            return 0
        return EXPOSED_SHARE * (self.routes.constants.trip_cycles + self._load_cycles(bundle))

    def _streaming_price(self, bundle: Bundle) -> float:
        """Tiles take more transfers, more code and more of the lanes' time than the guess knows."""
        trip_cycles = self.routes.constants.trip_cycles
        code_cycles = STREAMED_TRANSFERS * len(bundle.constants) * self.routes.instruction_cycles
        wait_cycles = min(
            EXPOSED_SHARE * self._load_cycles(bundle), self.exposed_trips * trip_cycles
        )
        times = self.residency.outline.repetitions[bundle.users[0].stage]
        return times * (code_cycles + trip_cycles + wait_cycles)

    def through(self, segment: int, plans: list[_Plan]) -> list[_Plan]:
        """The best plans up to the start of the next segment."""
        ready: list[_Plan] = []
        while plans:
            further: list[_Plan] = []
            for plan in plans:
                bundle = self.bundles[plan.decided] if plan.decided < len(self.bundles) else None
                if bundle is None or bundle.segment > segment:
                    ready.append(plan)
                if bundle and (bundle.segment == segment or self._may_issue(segment, plan, bundle)):
                    further += self._decisions(segment, plan, bundle)
            plans = self._best(segment, further, self.width)
        ran = (self._run(segment, plan) for plan in ready)
        return self._best(segment + 1, ran, self.width)

    def _may_issue(self, segment: int, plan: _Plan, bundle: Bundle) -> bool:
        """Loads run in order, so a segment that streams its constants would wait behind others."""
        streams = plan.streamed and plan.streamed[0].segment == segment
        if streams or bundle.segment > segment + self.reach:
            return False
        idle_until = plan.clock + self.least_cycles[segment] - self.input_cycles[segment]
        if self.streams_input[segment] and self.segments[segment].iterations == 1:
            in_time = max(plan.bus, plan.clock) + self._load_cycles(bundle) <= idle_until
            return in_time and self.is_slow
        return bundle.segment == segment + 1 or plan.bus < idle_until

    def _input_cycles(self, segment: int) -> float:
        residency = self.residency
        return sum(
            residency.outline.repetitions[stage]
            * residency.work[stage].activation_cycles([*residency.masks[stage][:-1], 1])
            for stage in self.segments[segment].stages
        )

    def _decisions(self, segment: int, plan: _Plan, bundle: Bundle) -> Iterator[_Plan]:
        residency, route = self.residency, self.routes.constants
        plan = plan._replace(decided=plan.decided + 1)
        if bundle.segment == segment or not is_small(bundle.size_bytes, residency.hardware):
            price = plan.price + self._streaming_price(bundle)
            yield plan._replace(streamed=(*plan.streamed, bundle), price=price)
        used = self._used_banks(segment, plan.waiting)
        issued = [load for load in plan.waiting if load.issuer == segment]
        load_cycles = self._load_cycles(bundle)
        for address in itertools.islice(self._addresses(segment, plan, bundle), MOST_ADDRESSES):
            mask = residency.mask(address, bundle.size_bytes)
            holds_up = bundle.segment == segment or bool(mask & used)
            if holds_up and issued and not issued[-1].holds_up:
                continue
            joins = any(
                load.holds_up == holds_up and load.address + load.bundle.size_bytes == address
                for load in issued
            )
            own_cycles = 0 if joins else self.routes.instruction_cycles
            bus = max(plan.bus, plan.clock) + load_cycles + own_cycles
            arrival = bus + route.trip_cycles
            load = Load(bundle, address, mask, segment, holds_up, arrival, plan.decided - 1)
            price = plan.price + TRAFFIC_WEIGHT * load_cycles + own_cycles
            if holds_up and plan.streamed and plan.streamed[0].segment == segment:
                price += BLOCKED_TRIPS * route.trip_cycles
            yield plan._replace(waiting=(*plan.waiting, load), bus=bus, price=price)

    def _addresses(self, segment: int, plan: _Plan, bundle: Bundle) -> Iterator[int]:
        """Behind the latest loads, in the empty banks of each gap, and behind other blocks."""
        hardware, size = self.residency.hardware, bundle.size_bytes
        bank_bytes, span = hardware.bank_bytes, (segment, bundle.segment)
        if span not in self._tensors:
            stages = range(self.segments[segment].stages.start, self.segments[span[1]].stages.stop)
            blocks = {(b.start, b.stop) for stage in stages for b in self.residency.blocks[stage]}
            self._tensors[span] = [*blocks, (hardware.scratchpad_bytes, 0)]
        loads = [(load.address, load.address + load.bundle.size_bytes) for load in plan.waiting]
        constant_ends = {stop for _, stop in loads}
        joined, empty, behind, end = [], [], [], 0
        for start, stop in sorted(self._tensors[span] + loads):
            if end + size <= start:
                first, last = -(-end // bank_bytes), (start - size) // bank_bytes
                empty += [bank * bank_bytes for bank in (first, last) if first <= last]
                if end in constant_ends:
                    joined.append(end)
                elif end % bank_bytes:
                    behind.append(end)
            end = max(end, stop)
        latest = {stop: place for place, (_, stop) in enumerate(loads)}
        joined.sort(key=latest.__getitem__, reverse=True)
        return iter(dict.fromkeys([*joined[:2], *sorted(empty)[:1], *behind, *empty]))

    def _used_banks(self, segment: int, waiting: Sequence[Load]) -> int:
        banks = self.tensor_banks[segment]
        for load in waiting:
            if load.bundle.segment > segment:
                break
            banks |= load.mask
        return banks

    def _segment_cycles(
        self, segment: int, own: Sequence[Load], taken: int, *, ideal: bool
    ) -> float:
        """With its `own` constants on chip, and the banks `taken` by those and by later ones.

        If `ideal`, its other small constants count as loaded ahead to good places.
        """
        key = segment, taken, ideal, *map(_PLACE, own)
        if (cycles := self._cycles.get(key)) is None:
            residency, cycles = self.residency, 0.0
            masks = {stage: list(residency.masks[stage]) for stage in self.segments[segment].stages}
            for stage, operand, *_ in self.left_to_bus[segment] if ideal else ():
                masks[stage][operand] = self.every_bank + 1  # A bank that nothing else uses.
            for load in own:
                for user in load.bundle.users:
                    masks[user.stage][user.operand] = load.mask
            for stage, operands in masks.items():
                runs = residency.run_lengths(residency.taken[stage] | taken)
                once = residency.work[stage].cycles(operands, runs, ideal)
                cycles += residency.outline.repetitions[stage] * once
            self._cycles[key] = cycles
        return cycles

    def _start(self, segment: int, plan: _Plan) -> float:
        used = self._used_banks(segment, plan.waiting)
        return max([plan.clock, *[load.arrival for load in plan.waiting if load.mask & used]])

    def _run(self, segment: int, plan: _Plan) -> _Plan:
        own = [load for load in plan.waiting if load.bundle.segment == segment]
        taken = 0
        for load in plan.waiting:
            taken |= load.mask
        start, bus = self._start(segment, plan), plan.bus
        streamed = [bundle for bundle in plan.streamed if bundle.segment == segment]
        shares_bus = any(load.issuer == segment and not load.holds_up for load in plan.waiting)
        if streamed or (self.streams_input[segment] and not shares_bus):
            start = max(start, bus)
            bus = start + sum(map(self._load_cycles, streamed))
        end = start + self._segment_cycles(segment, own, taken, ideal=False)
        return plan._replace(
            waiting=plan.waiting[len(own) :],
            done=(*plan.done, *own),
            streamed=plan.streamed[len(streamed) :],
            clock=max(end, plan.fetched),
            bus=bus,
            fetched=bus,
        )

    def _best(self, segment: int, plans: Iterable[_Plan], count: int) -> list[_Plan]:
        ranked = {self._rank(segment, plan): plan for plan in plans}  # Of equals one will do.
        possible = sorted(rank for rank in ranked if rank < math.inf)
        return [ranked[rank] for rank in possible[:count]]

    def _rank(self, segment: int, plan: _Plan) -> float:
        """A guess at the whole program's cycles under a plan."""
        if segment == len(self.segments):
            return plan.clock + plan.price
        extra_cycles, idle_cycles = self._consequences(segment, plan)
        extra_cycles += self.waits_left[plan.decided] + sum(map(self._likely_wait, plan.streamed))
        after_next = min(segment + 2, len(self.segments))
        engines = extra_cycles + max(
            self._start(segment, plan) + self.cycles_left[segment],
            plan.fetched + self.cycles_left[segment + 1],
            plan.bus + self.cycles_left[after_next],
        )
        unloaded = self.loads_left[plan.decided] + sum(map(self._load_cycles, plan.streamed))
        bus = max(plan.bus, plan.clock) + unloaded + idle_cycles
        price = plan.price + TRAFFIC_WEIGHT * unloaded + self.prices_left[plan.decided]
        return max(engines, bus) + EXTRA_WORK_WEIGHT * extra_cycles + price

    def _consequences(self, segment: int, plan: _Plan) -> tuple[float, float]:
        """By how much the banks that a plan takes slow the engines down, and leave the bus idle."""
        undecided = self.bundles[plan.decided : plan.decided + 1]
        is_settled = not (undecided and undecided[0].segment == segment)
        waiting, place, taken = plan.waiting, len(plan.waiting), 0
        extra_cycles = idle_cycles = 0.0
        for later in range(waiting[-1].bundle.segment if waiting else segment, segment - 1, -1):
            stop, used = place, self.tensor_banks[later]
            while place and waiting[place - 1].bundle.segment == later:
                place -= 1
                taken, used = taken | waiting[place].mask, used | waiting[place].mask
            own = waiting[place:stop]
            ideal = later > segment or not is_settled or self.is_slow
            cycles = self._segment_cycles(later, own, taken, ideal=ideal)
            extra_cycles += cycles - self.least_cycles[later]
            if used == self.every_bank:
                idle_cycles += cycles  # There is no bank to load into meanwhile.
            if self.left_to_bus[later] and any(each.segment == later for each in plan.streamed):
                crowded = self._segment_cycles(later, own, taken, ideal=False)
                idle_cycles += max(0, crowded - self._segment_cycles(later, (), 0, ideal=False))
        return extra_cycles, idle_cycles


def _sums_from(values: Sequence[float]) -> list[float]:
    """For each place and the end, the sum of the values from there on."""
    return list(itertools.accumulate(reversed(values), initial=0.0))[::-1]
