"""Choosing which stages run band by band, and how large the bands are."""

import contextlib
import functools
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from diastole.compiler.schedule.band_loops import in_bands
from diastole.compiler.schedule.band_prices import (
    BandKinds,
    Cost,
    Option,
    options_ending_at,
    stage_cost,
)
from diastole.compiler.schedule.bands import Banding
from diastole.compiler.schedule.choices import StageError
from diastole.compiler.schedule.outline import Outline
from diastole.compiler.schedule.residency import Residency
from diastole.compiler.schedule.routes import routes

PRICING_ROUNDS = 3
PRICE_ERROR = 0.05
"""Bands are chosen again, up to so many times, if some cost this much more than their price."""
BUS_WEIGHTS = (0.32, 0.2, 0.1)
"""How many cycles may go for each that the bus saves. The first within the limits is taken."""
MOST_SLOWDOWN = 0.02
LEAST_SAVING = 0.2
"""Bands may be slower than the fastest way, by so much, only to save this share of traffic."""


class Choice(NamedTuple):
    cost: Cost = Cost()
    groups: tuple[Banding, ...] = ()


def _program_cost(residency: Residency) -> Cost:
    stages = range(len(residency.work))
    return functools.reduce(Cost.plus, (stage_cost(residency, stage) for stage in stages), Cost())


def with_bands(
    whole: Residency,
    fixed: Collection[int],
    place: Callable[[Outline], Residency],
    kinds: BandKinds,
) -> Residency:
    """What `place` makes of the best bands, or else `whole`. The stages in `fixed` stay whole."""
    options = [
        list(options_ending_at(whole, last, fixed, kinds)) for last in range(len(whole.work))
    ]
    before = _program_cost(whole)
    constant_cycles = routes(whole.hardware).constants.byte_cycles * sum(
        stream.size_bytes for work in whole.work for stream in work.streams if stream.is_constant
    )

    @functools.cache
    def placed(choice: Choice) -> tuple[Residency, Cost]:
        """Tensors beside a group may find other places, so only placing them all tells."""
        # A tensor that a schedule keeps on chip may no longer fit.
        with contextlib.suppress(StageError):
            if choice.groups and choice.cost.cycles < before.cycles * (1 + 3 * MOST_SLOWDOWN):
                banded = place(in_bands(whole.outline, choice.groups, whole.hardware))
                return banded, _program_cost(banded).plus(Cost(-choice.cost.hidden_cycles))
        return whole, before

    if not any(options):
        return whole
    fastest, least = whole, before
    for _ in range(PRICING_ROUNDS):
        choice = best_choice(whole, options, bus_weight=0)
        banded, cost = placed(choice)
        if cost.cycles < least.cycles:
            fastest, least = banded, cost
        if banded is whole or not _correct_prices(options, choice, whole, banded):
            break
    for bus_weight in BUS_WEIGHTS:
        banded, cost = placed(best_choice(whole, options, bus_weight))
        saving = before.bus_cycles - cost.bus_cycles
        saves_much = saving >= LEAST_SAVING * (before.bus_cycles + constant_cycles)
        limit = least.cycles * (1 + MOST_SLOWDOWN if saves_much else 1)
        if banded is not whole and cost.cycles < limit:
            return banded
    return fastest


def _correct_prices(
    options: Sequence[list[Option]], choice: Choice, whole: Residency, banded: Residency
) -> bool:
    """Raise those of the groups that cost more now that they are placed. Says whether any did."""
    corrected, by_stage = False, [0.0] * len(whole.work)
    for number, origin in enumerate(banded.outline.origins):
        by_stage[origin] += stage_cost(banded, number).cycles
    for banding in choice.groups:
        stages, own = banding.group.stages, options[banding.group.stages[-1]]
        placed = sum(by_stage[stages.start : stages.stop])
        priced = min(option.cost for option in own if option.banding == banding)
        times = whole.outline.repetitions[stages.start]
        excess = placed / times - priced.hidden_cycles - priced.cycles
        if excess > PRICE_ERROR * priced.cycles:
            corrected = True
            own[:] = [
                Option(other, cost.plus(Cost(excess), other.group == banding.group))
                for other, cost in own
            ]
    return corrected


def best_choice(
    residency: Residency, options: Sequence[Sequence[Option]], bus_weight: float
) -> Choice:
    best = [Choice()]
    """For the stages before each."""
    for last, times in enumerate(residency.outline.repetitions):
        alone = best[last]._replace(cost=best[last].cost.plus(stage_cost(residency, last)))
        choices = [alone]
        for banding, cost in options[last]:
            earlier = best[banding.group.stages.start]
            choices.append(Choice(earlier.cost.plus(cost, times), (*earlier.groups, banding)))
        best.append(min(choices, key=lambda choice: choice.cost.score(bus_weight)))
    return best[-1]
