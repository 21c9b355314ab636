"""The ways to run stages band by band, each with a guess at its cycles and its traffic."""

import bisect
import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from diastole.compiler.dsl import ir
from diastole.compiler.nest.nest import Nest, Use
from diastole.compiler.schedule.bands import (
    MOST_STAGES,
    Banding,
    Group,
    groups_ending_at,
)
from diastole.compiler.schedule.estimate import ARRAY_USES, TRAFFIC_WEIGHT
from diastole.compiler.schedule.lanes import PASS_OVERHEAD_CYCLES
from diastole.compiler.schedule.outline import size_bytes
from diastole.compiler.schedule.residency import Residency
from diastole.compiler.schedule.rough import StageWork
from diastole.compiler.schedule.routes import routes
from diastole.dsa.formats import WORD_BYTES, paging

STAGE_WORDS = 28
"""About the code of one stage in a band."""
FREE_BANKS_TRIED = (2, 3, 4, 5, 7)
"""The largest bands are priced that leave the fullest stage this many banks."""
COUNTS_TRIED = 4
"""Among so many numbers of bands from there, the most even one is priced too."""
LEAST_GAIN = 0.005
"""The guess is rough, so bands must promise this much."""
EXPOSED_SHARE = 0.25
"""Of the transfers that bands add: constants for each band, and tensors that make way for them."""
STAGGERED_COUNTS = (4, 8, 16, 32)
"""Staggered bands are also priced in about these numbers, since the first overlaps nothing."""
HIDDEN_SHARE = 0.9
"""Of all that two staggered stages would take beyond their busiest engine."""
FILLED_BANKS = 1.5
"""How much of the accumulator two usual tiles take."""
LEAST_HIDDEN_CYCLES = 500
"""A shorter stage is not worth the code of staggered bands."""


class BandKinds(NamedTuple):
    """Those that may be chosen besides plain bands."""

    staggered: bool = True
    rolling: bool = True


class Cost(NamedTuple):
    cycles: float = 0.0
    bus_cycles: float = 0.0
    """Of moving activations."""
    hidden_cycles: float = 0.0
    """What staggering has taken off `cycles`."""

    def plus(self, other: "Cost", times: float = 1) -> "Cost":
        return Cost(*[own + times * more for own, more in zip(self, other, strict=True)])

    def score(self, bus_weight: float) -> float:
        return self.cycles + bus_weight * self.bus_cycles


class Option(NamedTuple):
    banding: Banding
    cost: Cost


def _cost(work: StageWork, masks: Sequence[int], priced_cycles: float) -> Cost:
    bus_cycles = work.activation_cycles(masks)
    return Cost(priced_cycles - TRAFFIC_WEIGHT * bus_cycles, bus_cycles)


def stage_cost(residency: Residency, stage: int) -> Cost:
    once = _cost(residency.work[stage], residency.masks[stage], residency.cycles[stage])
    return Cost().plus(once, residency.outline.repetitions[stage])


def options_ending_at(
    residency: Residency, last: int, fixed: Collection[int], kinds: BandKinds
) -> Iterator[Option]:
    """The bands that end at a stage, and keep a tensor on chip or both engines at work."""
    outline, work = residency.outline, residency.work

    def leaves_chip(stage: int) -> bool:
        tensor = outline.nests[stage].operands[-1].tensor
        return tensor not in residency.tensors and tensor not in outline.graph.pinned

    def can_hide(stage: int) -> bool:
        """Temporaries would take the accumulator from the array."""
        first, second = outline.nests[stage : stage + 2]
        is_long = work[stage].vector_cycles >= LEAST_HIDDEN_CYCLES
        on_lanes = not (first.product or first.slots)
        return kinds.staggered and is_long and on_lanes and bool(second.product)

    earlier = range(max(0, last - MOST_STAGES), last)
    spills = any(map(leaves_chip, earlier))
    if last not in fixed and (spills or any(map(can_hide, earlier[-1:]))):
        for group in groups_ending_at(outline, last):
            if group.stages.start in fixed or (len(group.stages) > 2 and not spills):
                return
            if group.lead and not kinds.rolling:
                continue
            keeps_on_chip = any(map(leaves_chip, group.stages[:-1]))
            if keeps_on_chip:
                yield from _Pricing(residency, group, staggered=False).options()
            may_stagger = not group.lead and (keeps_on_chip or len(group.stages) == 2)
            if may_stagger and can_hide(group.stages.start):
                yield from _Pricing(residency, group, staggered=True).options()


class _Pricing:
    def __init__(self, residency: Residency, group: Group, *, staggered: bool) -> None:
        self.residency, self.group, self.hardware = residency, group, residency.hardware
        self.staggered = staggered
        outline, stages = residency.outline, group.stages
        self.nests = outline.nests[stages.start : stages.stop]
        self.lifetimes = {
            nest.operands[-1].tensor: outline.lifetimes[nest.operands[-1].tensor]
            for nest in self.nests[:-1]
        }
        """Of the tensors inside the group."""
        self.neighbours = {
            tensor: spot.banks
            for tensor, spot in residency.tensors.items()
            if tensor not in self.lifetimes
            and outline.lifetimes[tensor].start < stages.stop
            and outline.lifetimes[tensor].stop > stages.start
        }
        """The other tensors that are on chip meanwhile."""

    def options(self) -> Iterator[Option]:
        """With the neighbours on chip, and with all of them off it."""
        route, weight = routes(self.hardware).activations, self.residency.work[0].traffic_weight
        bus_cycles = route.byte_cycles * sum(map(size_bytes, self.neighbours))
        eviction = Cost((EXPOSED_SHARE + weight - TRAFFIC_WEIGHT) * bus_cycles, bus_cycles)
        for staying in (self.neighbours, {}) if self.neighbours else (self.neighbours,):
            banks = self.hardware.banks - len({b for banks in staying.values() for b in banks})
            for size in dict.fromkeys(self._sizes(banks)):
                cost = self._cost(size, banks, staying.keys())
                if cost.cycles < math.inf:
                    banding = Banding(self.group, size, self.staggered)
                    yield Option(banding, cost if staying else cost.plus(eviction))

    def _taken_banks(self, size: int) -> list[int]:
        """By the bands, during each stage."""
        taken = [0] * len(self.nests)
        for nest, window in zip(self.nests[:-1], self.group.windows, strict=False):
            result = nest.operands[-1]
            pitch = result.size_bytes(result.strides[window.loop])
            banks, halo_banks = (
                -(-rows * pitch // self.hardware.bank_bytes)
                for rows in (window.kept + window.extent(size), window.kept)
            )
            stages = self.lifetimes[result.tensor]
            if self.staggered and nest is self.nests[0]:
                banks, stages = 2 * banks, self.group.stages
            for place, stage in enumerate(self.group.stages):
                taken[place] += banks if stage in stages else halo_banks
        return taken

    def _sizes(self, banks: int) -> Iterator[int]:
        group, granule = self.group, self.group.granule
        sizes = range(granule, group.extent, granule)
        for free in FREE_BANKS_TRIED:
            fitting = bisect.bisect_right(
                sizes, banks - free, key=lambda size: max(self._taken_banks(size))
            )
            if not fitting:
                return
            least = -(-group.extent // sizes[fitting - 1])
            yield from self._sizes_near(least)
            if self.staggered and free == FREE_BANKS_TRIED[0]:
                for count in STAGGERED_COUNTS:
                    yield from self._sizes_near(max(least, count))

    def _sizes_near(self, least: int) -> list[int]:
        """For `least` bands or a few more: the largest size, and the most even one."""
        group, granule = self.group, self.group.granule
        even = (
            -(-group.extent // (count * granule)) * granule
            for count in range(least, least + COUNTS_TRIED)
        )
        allowed = [size for size in even if group.allows(size, self.staggered)]
        return allowed and [allowed[0], min(allowed, key=lambda size: -group.extent % size)]

    def _cost(self, size: int, banks: int, staying: Collection[ir.Tensor]) -> Cost:
        hardware, group, known = self.hardware, self.group, routes(self.hardware)
        count, taken = group.count(size, self.staggered), self._taken_banks(size)
        works = [
            self.residency.work[stage].narrowed(nest, window.loop, window.extent(size))
            for stage, nest, window in zip(group.stages, self.nests, group.windows, strict=True)
        ]
        constants = [stream for work in works for stream in work.streams if stream.is_constant]
        weight_bytes = sum(stream.size_bytes for stream in constants if stream.use in ARRAY_USES)
        other_bytes = sum(stream.size_bytes for stream in constants if stream.use is Use.VECTOR)
        constant_banks = sum(
            -(-each // hardware.bank_bytes) for each in (weight_bytes, other_bytes)
        )
        load_cycles = (weight_bytes + other_bytes) * known.constants.byte_cycles
        options = []
        for constants_stay in (False, True):
            free = banks - (constant_banks if constants_stay else 0)
            if free < max(taken) or (self.staggered and not constants_stay):
                continue
            cost = Cost(load_cycles * (1 if constants_stay else count * EXPOSED_SHARE))
            once = []
            for nest, work, own in zip(self.nests, works, taken, strict=True):
                masks = self._masks(nest, staying, constants_stay)
                once.append(_cost(work, masks, work.cycles(masks, (free - own,))))
                cost = cost.plus(once[-1], count)
            if self.staggered and cost.cycles < math.inf:
                apart = once[0].plus(once[1])
                together = max(apart.bus_cycles, self._overlapped_cycles(*works[:2]))
                hidden = count * HIDDEN_SHARE * max(0, apart.cycles - together)
                cost = cost.plus(once[0]).plus(Cost(-hidden, 0, hidden))
            options.append(cost)
        best = min(options, default=Cost(math.inf))
        best = best.plus(Cost(self._halo_copy_cycles(count)))
        if group.has_lead(size, self.staggered):
            best = best.plus(self._lead_cost(group.lead_size(size), banks, staying))
        pages, words = paging(hardware), STAGE_WORDS * len(self.nests) * (1 + self.staggered)
        if words > (pages.pages - pages.pages_ahead - 1) * pages.page_words:
            fetch_cycles = (
                words * WORD_BYTES * known.program.byte_cycles + known.program.trip_cycles
            )
            best = best.plus(Cost(fetch_cycles), count - 1)
        return best._replace(cycles=(1 + LEAST_GAIN) * best.cycles)

    def _halo_copy_cycles(self, count: int) -> float:
        hardware, cycles = self.hardware, 0.0
        step_bytes = min(hardware.window_bytes, 2 * hardware.vector_lanes)
        for nest, window in zip(self.nests, self.group.windows, strict=True):
            if window.kept:
                result = nest.operands[-1]
                halo_bytes = result.size_bytes(window.kept * result.strides[window.loop])
                cycles += (count + 1) * (halo_bytes / step_bytes + PASS_OVERHEAD_CYCLES)
        return cycles

    def _lead_cost(self, size: int, banks: int, staying: Collection[ir.Tensor]) -> Cost:
        """Of the band before the loop, which streams its constants."""
        group, cost = self.group, Cost()
        windows, taken = group.lead or group.windows, self._taken_banks(size)
        for stage, nest, window, own in zip(group.stages, self.nests, windows, taken, strict=True):
            if window.extent(size) > 0:
                work = self.residency.work[stage].narrowed(nest, window.loop, window.extent(size))
                masks = self._masks(nest, staying, constants_stay=False)
                cost = cost.plus(_cost(work, masks, work.cycles(masks, (banks - own,))))
        return cost

    def _overlapped_cycles(self, ahead: StageWork, product: StageWork) -> float:
        """The array works on until the accumulator is full, and the lanes must also empty that."""
        vectors = FILLED_BANKS * self.hardware.accumulator_bank_vectors
        spare_cycles = max(0, product.matrix_cycles - product.vector_cycles)
        spare_cycles *= min(1, vectors / product.vector_cycles)
        busy_cycles = max(product.matrix_cycles, product.vector_cycles)
        return busy_cycles + max(0, ahead.vector_cycles - spare_cycles)

    def _masks(self, nest: Nest, staying: Collection[ir.Tensor], constants_stay: bool) -> list[int]:
        """With a bank of its own for each operand that is on chip."""

        def stays(tensor: ir.Tensor) -> bool:
            if isinstance(tensor, ir.Constant):
                return constants_stay
            return tensor in self.lifetimes or tensor in staying

        return [1 << n if stays(operand.tensor) else 0 for n, operand in enumerate(nest.operands)]
