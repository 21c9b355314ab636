"""What a strategy sees and answers, and the strategies that learn nothing.

A proposal depends only on the `History` that it is given, never on the calls before it. That is
why a resumed study makes the choices that an uninterrupted one would have.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from diastole.loop.design import Design
from diastole.loop.pareto import Floats
from diastole.loop.pool import Pool
from diastole.loop.records import Measurement, Setup, Trial
from diastole.loop.scores import Scores, log, occupancies, score, score_measured
from diastole.loop.space import Place


@dataclass(frozen=True)
class Observation:
    """An evaluated design, with one measurement for each workload."""

    place: Place
    trial: Trial
    measured: tuple[Measurement, ...]


@dataclass(frozen=True)
class History:
    observations: Sequence[Observation]
    pending: Sequence[tuple[Place, Trial]]
    """Chosen, with results that this proposal may not see."""
    taken: frozenset[Place]
    """Every design chosen so far, failed ones too."""


def targets(observations: Sequence[Observation]) -> Floats:
    """What surrogates predict: logarithms by design, workload, and cycles or energy."""
    return log(np.array([[(m.cycles, m.energy_uj) for m in o.measured] for o in observations]))


def score_observed(setup: Setup, observations: Sequence[Observation]) -> Scores:
    trials, measured = [o.trial for o in observations], [o.measured for o in observations]
    return score_measured(setup, trials, measured)


def score_predicted(
    setup: Setup, trials: Sequence[Trial], predicted: Floats, occupancy: Mapping[str, Floats]
) -> Scores:
    """Score designs from a surrogate's `targets` for them."""
    values = np.exp(np.clip(predicted, -60, 60))
    return score(setup, trials, values[..., 0], values[..., 1], occupancy)


def likely_occupancy(
    trials: Sequence[Trial], observations: Sequence[Observation]
) -> dict[str, Floats]:
    """What each design needs of each memory, taken from the one with the most alike scratchpad.

    The workspace falls in a few jumps as tensors come to stay on chip, which no smooth model fits.
    """
    known = [each.trial for each in observations]
    measured = occupancies(known, [each.measured for each in observations])
    if not measured:
        return {}
    wanted, seen = (np.array([_storage(t.design) for t in some]) for some in (trials, known))
    nearest = np.abs(wanted[:, None] - seen).sum(axis=-1).argmin(axis=1)
    return {memory: sizes[nearest] for memory, sizes in measured.items()}


def _storage(design: Design) -> list[float]:
    hardware = design.hardware
    choices = design.resident_weights, design.weights == "int4", design.activations == "int16"
    sizes = math.log(hardware.scratchpad_bytes), math.log(hardware.banks) / 2
    return [*sizes, *map(float, choices)]


class Strategy(Protocol):
    def needs(self, number: int, jobs: int) -> int:
        """How many of the first designs must be evaluated before design `number` is chosen."""

    def propose(self, history: History, rng: np.random.Generator) -> Place | None:
        """The next design, or None if the space is used up."""


class RandomSearch:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def needs(self, number: int, jobs: int) -> int:
        return 0

    def propose(self, history: History, rng: np.random.Generator) -> Place | None:
        return self._pool.draw(rng, history.taken)
