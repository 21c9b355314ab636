"""Choosing which stages run band by band, and how large the bands are."""

import bisect
import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

from diastole.compiler.dsl import ir
from diastole.compiler.nest.nest import Use
from diastole.compiler.schedule.bands import MOST_STAGES, Group, groups_ending_at
from diastole.compiler.schedule.estimate import ARRAY_USES, TRAFFIC_WEIGHT
from diastole.compiler.schedule.outline import size_bytes
from diastole.compiler.schedule.residency import Residency
from diastole.compiler.schedule.routes import routes
from diastole.dsa.formats import WORD_BYTES, paging

STAGE_WORDS = 28
"""About the code of one stage in a band."""
FREE_BANKS_TRIED = (2, 3, 4, 6)
"""The largest bands are priced that leave the fullest stage this many banks."""
COUNTS_TRIED = 4
"""Among so many numbers of bands from there, the one that overruns least is taken."""
EXPOSED_SHARE = 0.5
"""Of the transfers of a tensor that must leave the chip to make space for bands."""


class _Choice(NamedTuple):
    cycles: float
    groups: tuple[tuple[Group, int], ...] = ()


def choose_bands(residency: Residency, fixed: Collection[int]) -> tuple[tuple[Group, int], ...]:
    """The groups and sizes that are guessed to do best, given how `residency` does without any.

    The stages in `fixed` stay as they are.
    """
    outline = residency.outline
    leaves_chip = [
        nest.operands[-1].tensor not in residency.tensors
        and nest.operands[-1].tensor not in outline.graph.pinned
        for nest in outline.nests
    ]
    best = [_Choice(0.0)]
    """For the stages before each."""
    for last, times in enumerate(outline.repetitions):
        options = [best[last]._replace(cycles=best[last].cycles + times * residency.cycles[last])]
        for group in (
            groups_ending_at(outline, last)
            if any(leaves_chip[max(0, last - MOST_STAGES) : last])
            else ()
        ):
            if group.stages.start in fixed or last in fixed:
                break
            if any(leaves_chip[group.stages.start : last]):
                cycles, size = _Pricing(residency, group).best()
                before = best[group.stages.start]
                options.append(
                    _Choice(before.cycles + times * cycles, (*before.groups, (group, size)))
                )
        best.append(min(options, key=lambda choice: choice.cycles))
    return best[-1].groups


class _Pricing:
    def __init__(self, residency: Residency, group: Group) -> None:
        self.residency, self.group, self.hardware = residency, group, residency.hardware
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

    def best(self) -> tuple[float, int]:
        """The cycles and the size of the best bands, with the neighbours on chip or all off it."""
        route, weight = routes(self.hardware).activations, self.residency.work[0].traffic_weight
        eviction_cycles = sum(
            route.trip_cycles + size_bytes(tensor) * route.byte_cycles * (EXPOSED_SHARE + weight)
            for tensor in self.neighbours
        )
        options = [(math.inf, 0)]
        for staying in (self.neighbours, {}) if self.neighbours else (self.neighbours,):
            banks = self.hardware.banks - len({b for banks in staying.values() for b in banks})
            extra = 0 if staying else eviction_cycles
            for size in dict.fromkeys(self._sizes(banks)):
                options.append((self._cycles(size, banks, staying.keys()) + extra, size))
        return min(options)

    def _taken_banks(self, size: int) -> list[int]:
        """By the bands, during each stage."""
        taken = [0] * len(self.nests)
        for nest, window in zip(self.nests[:-1], self.group.windows, strict=False):
            result = nest.operands[-1]
            band_bytes = result.size_bytes(window.extent(size) * result.strides[window.loop])
            for stage in self.lifetimes[result.tensor]:
                taken[stage - self.group.stages.start] += -(-band_bytes // self.hardware.bank_bytes)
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
            least = group.count(sizes[fitting - 1])
            even = (
                -(-group.extent // (count * granule)) * granule
                for count in range(least, least + COUNTS_TRIED)
            )
            allowed = [size for size in even if group.allows(size)]
            yield from allowed[:1]
            if allowed:
                yield min(allowed, key=lambda size: group.count(size) * size)

    def _cycles(self, size: int, banks: int, staying: Collection[ir.Tensor]) -> float:
        hardware, group, known = self.hardware, self.group, routes(self.hardware)
        count, taken = group.count(size), self._taken_banks(size)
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
            cycles = (1 + TRAFFIC_WEIGHT) * load_cycles if constants_stay else 0.0
            for nest, work, own in zip(self.nests, works, taken, strict=True):
                masks = [
                    1 << number
                    if operand.tensor in self.lifetimes
                    or operand.tensor in staying
                    or (constants_stay and stream.is_constant)
                    else 0
                    for number, (operand, stream) in enumerate(
                        zip(nest.operands, work.streams, strict=True)
                    )
                ]
                cycles += count * work.cycles(masks, (free - own,)) if free >= own else math.inf
            options.append(cycles)
        pages, words = paging(hardware), STAGE_WORDS * len(self.nests)
        if words > (pages.pages - pages.pages_ahead - 1) * pages.page_words:
            fetch_cycles = (
                words * WORD_BYTES * known.program.byte_cycles + known.program.trip_cycles
            )
            return min(options) + (count - 1) * fetch_cycles
        return min(options)
