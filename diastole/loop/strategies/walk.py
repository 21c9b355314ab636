"""Stepping on from the winner, until nothing near it wins on the study's criterion.

A design at its area limit can grow in one knob only if it shrinks in another, and there are
hundreds of such pairs. So Gaussian processes rank the designs a few steps away, and only the most
promising are compiled. Single steps are all compiled.
"""

import heapq
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from diastole.loop.pareto import Floats
from diastole.loop.pool import Pool
from diastole.loop.records import Setup
from diastole.loop.scores import Scores
from diastole.loop.space import Place
from diastole.loop.strategies.base import History, Observation, score_observed, score_predicted
from diastole.loop.strategies.gaussian import GaussianProcesses

OPTIMISM = (0.0, 0.7, 1.4, 2.0)
"""A round compiles the best design at each of these standard deviations below its prediction."""
PATIENCE = 3
"""Rounds in a row without a gain that end a descent."""
RESTARTS = 3
_GAIN = 0.003
"""A smaller one is taken, but earns no further rounds."""
_REACH = 5
"""The most steps between a design and those considered from it."""
_BEAM = 6
_OVER_LIMIT = 3.0
"""The weight of a limit's excess beside the criterion, for the designs that a path leads over."""


class Standing(NamedTuple):
    """Less is better."""

    log_excess: float
    log_criterion: float
    area_mm2: float


class _OutOfSteps(Exception):
    pass


class Walk:
    def __init__(
        self,
        setup: Setup,
        pool: Pool,
        history: History,
        evaluate: Callable[[Sequence[Place]], list[Observation]],
        max_steps: int,
    ) -> None:
        self._setup = setup
        self._pool = pool
        self._evaluate = evaluate
        self._steps_left = max_steps
        self._taken = set(history.taken)
        self._observations: list[Observation] = []
        self._standings: dict[Place, Standing] = {}
        self._surrogate = GaussianProcesses([pool[place] for place in pool.places])
        self._learn(history.observations)

    def run(self) -> bool:
        """Take the steps. Returns whether they ended by themselves."""
        try:
            self._descend(self._best())
            tried = {self._array(self._best())}
            for _ in range(RESTARTS):
                # Arrays of other shapes need other memories, so steps rarely lead to them.
                others = [place for place in self._standings if self._array(place) not in tried]
                if others:
                    start = min(others, key=self._standings.__getitem__)
                    tried.add(self._array(start))
                    self._descend(start, keep_array=True)
            settled = None
            while settled != self._best():
                settled = self._best()
                self._try(self._pool.around([settled]))
                self._descend(self._best())
        except _OutOfSteps:
            return False
        return True

    def _descend(self, centre: Place, *, keep_array: bool = False) -> None:
        idle_rounds = 0
        while idle_rounds < PATIENCE and (promising := self._promising(centre, keep_array)):
            before = self._standings[centre]
            centre = min([centre, *self._try(promising)], key=self._standings.__getitem__)
            after = self._standings[centre]
            gain = max(
                before.log_excess - after.log_excess, before.log_criterion - after.log_criterion
            )
            idle_rounds = 0 if gain > _GAIN else idle_rounds + 1

    def _promising(self, centre: Place, keep_array: bool) -> list[Place]:
        """Untried designs within the limits: from every pair of steps, and on from the best."""
        pool, merits, beam = self._pool, dict[Place, Floats](), [centre]
        # The matrices are too small to gain from threads, and the workers need the cores.
        with threadpool_limits(limits=1):
            self._surrogate.fit(self._observations)
            for depth in range(_REACH):
                around = (near for place in beam for near in pool.space.neighbours(place))
                fresh = pool.priced(place for place in around if place not in merits)
                if keep_array:
                    fresh = [place for place in fresh if self._array(place) == self._array(centre)]
                if not fresh:
                    break
                merits.update(zip(fresh, self._merits(fresh), strict=True))
                width = _BEAM if depth else len(fresh)
                beam = heapq.nsmallest(width, fresh, key=lambda place: merits[place].mean())
        candidates = pool.admitted(place for place in merits if place not in self._taken)
        chosen = []
        for level in range(min(len(OPTIMISM), len(candidates))):
            chosen.append(candidates.pop(np.argmin([merits[p][level] for p in candidates])))
        return chosen

    def _merits(self, places: Sequence[Place]) -> Floats:
        """Less is better: a row for each design, and a column for each level of optimism."""
        trials = [self._pool[place] for place in places]
        mean, deviation = self._surrogate.predict(trials)
        columns = []
        for optimism in OPTIMISM:
            scores = score_predicted(self._setup, trials, mean - optimism * deviation)
            columns.append(self._log_criterion(scores) + _OVER_LIMIT * _log_excess(scores))
        return np.stack(columns, axis=1)

    def _try(self, places: Sequence[Place]) -> list[Place]:
        """Compile those of `places` that are new. Returns the ones that got a score."""
        fresh = [place for place in places if place not in self._taken]
        observations = self._evaluate(fresh[: self._steps_left])
        if len(fresh) > self._steps_left:
            raise _OutOfSteps
        self._steps_left -= len(fresh)
        self._taken.update(fresh)
        if observations:
            self._learn(observations)
        return [observation.place for observation in observations]

    def _learn(self, observations: Sequence[Observation]) -> None:
        scores = score_observed(self._setup, observations)
        columns = _log_excess(scores), self._log_criterion(scores), scores.objectives["area"]
        for observation, *figures in zip(observations, *columns, strict=True):
            self._standings[observation.place] = Standing(*figures)
        self._observations += observations

    def _best(self) -> Place:
        return min(self._standings, key=self._standings.__getitem__)

    def _array(self, place: Place) -> tuple[int, int]:
        hardware = self._pool[place].design.hardware
        return hardware.rows, hardware.cols

    def _log_criterion(self, scores: Scores) -> Floats:
        return np.asarray(scores.logs(self._setup.criterion).sum(axis=1))


def _log_excess(scores: Scores) -> Floats:
    return np.asarray(np.log(np.maximum(scores.load(), 1)))
