"""Multi-objective Bayesian optimization over any surrogate of cycles and energy.

The next design is the one whose optimistic prediction adds most hypervolume to the front. Area is
never predicted: it is known exactly.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from threadpoolctl import ThreadpoolController

from diastole.loop import pareto
from diastole.loop.pareto import Floats
from diastole.loop.pool import Pool
from diastole.loop.records import Setup, Trial
from diastole.loop.space import Place
from diastole.loop.strategies.base import (
    History,
    Observation,
    likely_occupancy,
    score_observed,
    score_predicted,
)

COLD_START = 8
"""Designs drawn at random before a surrogate is trusted."""
WARM_START = 2
OPTIMISM = (0.5, 0.5, 2.0)
"""Standard deviations by which successive proposals lower a prediction.

Low values fill in the known front. The high one finds regions that the surrogate wrongly dismisses.
"""
_CANDIDATES = 2048
_EXACT_GAINS = 128
_CLIMBS = 2
_CLIMBERS = 8
"""The best candidates, whose neighbours are candidates of the next climb."""

Merit = tuple[float, float, float]
"""More is better: the gain in hypervolume, the lead over the front, and the room under limits."""


class Surrogate(Protocol):
    def fit(self, observations: Sequence[Observation]) -> None:
        """Learn from exactly these, forgetting earlier calls."""

    def predict(self, trials: Sequence[Trial]) -> tuple[Floats, Floats]:
        """The mean and the standard deviation of `targets` for each design."""


class GuidedSearch:
    def __init__(self, setup: Setup, pool: Pool, surrogate: Surrogate, *, warm: bool) -> None:
        self._setup = setup
        self._pool = pool
        self._surrogate = surrogate
        self._start = WARM_START if warm else COLD_START
        self._libraries = ThreadpoolController()

    def needs(self, number: int, jobs: int) -> int:
        # Two designs a worker keep it busy during a proposal. But however many workers there are,
        # a proposal sees at least half of the designs before it.
        return 0 if number < self._start else max(number - 2 * jobs + 2, number // 2)

    def propose(self, history: History, rng: np.random.Generator) -> Place | None:
        if len(history.observations) < 2:
            return self._pool.draw(rng, history.taken)
        # The matrices are too small to gain from threads, and the workers need the cores.
        with self._libraries.limit(limits=1):
            self._surrogate.fit(history.observations)
            return self._best(history, rng)

    def _best(self, history: History, rng: np.random.Generator) -> Place | None:
        pool, observations = self._pool, history.observations
        measured = score_observed(self._setup, observations)
        values, feasible = measured.logs(self._setup.objectives), measured.load() <= 1
        leading = np.flatnonzero(feasible)[pareto.nondominated(values[feasible])]
        front = values[leading]
        if history.pending:
            # Believing the predictions for running designs keeps proposals from crowding them.
            running = [trial for _, trial in history.pending]
            believed = self._forecast(running, observations, optimism=0)
            front = np.vstack([front, believed.expected[believed.least_load <= 1]])

        left = pool.untaken(history.taken)
        if not left:
            return None
        starts = rng.permutation(leading if len(leading) else np.argsort(measured.load())[:8])[:64]
        fresh = [left[i] for i in rng.permutation(len(left))[:_CANDIDATES]]
        fresh += pool.around(observations[i].place for i in starts)
        seen, ranked = set(history.taken), list[tuple[Merit, Place]]()
        optimism, axes = OPTIMISM[len(history.taken) % len(OPTIMISM)], None
        for _ in range(1 + _CLIMBS):
            fresh = [place for place in dict.fromkeys(fresh) if place not in seen]
            if not fresh:
                break
            seen.update(fresh)
            forecast = self._forecast([pool[place] for place in fresh], observations, optimism)
            axes = forecast.likely_front(front) if axes is None else axes
            ranked += zip(forecast.merits(front, axes), fresh, strict=True)
            ranked = heapq.nlargest(_CLIMBERS, ranked, key=lambda pair: pair[0])
            fresh = pool.around(place for _, place in ranked)
        return ranked[0][1]

    def _forecast(
        self, trials: Sequence[Trial], observations: Sequence[Observation], optimism: float
    ) -> "_Forecast":
        mean, deviation = self._surrogate.predict(trials)
        occupancy = likely_occupancy(trials, observations)
        hopeful, expected, wary = (
            score_predicted(self._setup, trials, mean + z * deviation, occupancy)
            for z in (-optimism, 0, optimism)
        )
        loads = np.array([scores.load() for scores in (hopeful, expected, wary)])
        objectives = self._setup.objectives
        return _Forecast(
            hopeful.logs(objectives),
            expected.logs(objectives),
            np.mean(loads <= 1, axis=0),
            loads.min(axis=0),
        )


@dataclass(frozen=True)
class _Forecast:
    """A row for each candidate."""

    hopeful: Floats
    expected: Floats
    chance: Floats
    """Of meeting the limits."""
    least_load: Floats

    def likely_front(self, found: Floats) -> Floats:
        """The front that the surrogate expects, which is wider than the part found so far."""
        likely = np.vstack([found, self.expected[self.chance == self.chance.max()]])
        return likely[pareto.nondominated(likely)]

    def merits(self, front: Floats, axes: Floats) -> list[Merit]:
        """How each would improve `front`, measured where `axes` spans 0 to 1."""
        values, front = pareto.scaled(self.hopeful, axes), pareto.scaled(front, axes)
        lead = np.where(self.chance > 0, pareto.lead(values, front), -np.inf)
        ahead = np.argsort(-lead, kind="stable")[:_EXACT_GAINS]
        ahead = ahead[lead[ahead] > 0]
        gain = np.zeros(len(values))
        gain[ahead] = self.chance[ahead] * pareto.gains(values[ahead], front)
        return list(zip(gain.tolist(), lead.tolist(), (-self.least_load).tolist(), strict=True))
