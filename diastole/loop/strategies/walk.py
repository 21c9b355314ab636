"""Stepping on from the winner, until nothing near it wins on the study's criterion.

A design at its area limit can grow in one knob only if it shrinks in another, and there are
hundreds of such pairs. So Gaussian processes rank the designs a few steps away, and only the most
promising are compiled. Single steps are all compiled.
"""

import contextlib
import heapq
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from diastole.loop.pareto import Floats, nondominated
from diastole.loop.pool import Pool
from diastole.loop.records import Setup
from diastole.loop.scores import Scores
from diastole.loop.space import Place
from diastole.loop.strategies.base import (
    History,
    Observation,
    likely_occupancy,
    score_observed,
    score_predicted,
)
from diastole.loop.strategies.gaussian import GaussianProcesses

OPTIMISM = (0.0, 0.7, 1.4, 2.0)
"""A round compiles the best design at each of these standard deviations below its prediction."""
PATIENCE = 2
"""Rounds in a row without a gain that end a descent."""
RESTARTS = 4
"""The most other datapaths that are tried beside each winner's."""
OTHER_BANK_SIZES = 3
"""The most other sizes of bank that are tried on each winner's datapath."""
_GAIN = 0.005
"""A smaller one is taken, but earns no further rounds."""
_HOPE = 0.2
"""A design is tried only if its most optimistic prediction is at most this far behind."""
_CONSIDERED = 8
"""Datapaths on each of which a few designs are compiled, to choose the restarts among."""
_REACH = 12
"""The most steps between a design and those considered from it."""
_BEAM = 3
_OVER_LIMIT = 3.0
"""The weight of a limit's excess beside the criterion, for the designs that a path leads over."""

Datapath = tuple[int, int, int]
"""Rows, columns and lanes. Each wants memories of its own, so single steps rarely change it."""
Trait = Callable[[Place], object]
"""Something that designs can have in common, such as their datapath."""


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
        tried, winning = set[Datapath](), set[Datapath]()
        settled = None
        # The matrices are too small to gain from threads, and the workers need the cores.
        with threadpool_limits(limits=1), contextlib.suppress(_OutOfSteps):
            self._descend(self._best())
            while settled != self._best():
                if (datapath := self._datapath(self._best())) not in winning:
                    winning.add(datapath)
                    tried.add(datapath)
                    for start in self._restarts(tried):
                        tried.add(self._datapath(start))
                        self._descend(start, keeping=self._datapath)
                    if self._datapath(self._best()) != datapath:
                        continue
                    for start in self._other_bank_sizes():
                        self._descend(start, keeping=self._datapath_and_bank_size)
                settled = self._best()
                near = self._pool.admitted(self._around([settled]))
                self._try(list(dict.fromkeys([*near, *self._largest_memories(settled)])))
                self._descend(self._best())
            return True
        return False

    def _restarts(self, tried: set[Datapath]) -> list[Place]:
        """Designs on other datapaths: scored ones, and the winner's moved onto those near it."""
        self._surrogate.fit(self._observations)
        # Memories give way to a larger datapath, so its excess counts for little as yet.
        starts = self._best_of_each(self._datapath, self._scored_or_near_best(), over_limit=1)
        untried = (start for start in starts if self._datapath(start) not in tried)
        fitted = itertools.islice(filter(None, map(self._shrunk, untried)), _CONSIDERED)
        # The surrogate knows little of another datapath until it has seen a good design on it.
        probes = [self._likeliest(start) for start in fitted]
        self._try(probes)
        self._surrogate.fit(self._observations)
        # Nor does it know which banks suit the macros, where area is too short for any others.
        groups = [[probe, *self._hopeful(self._with_other_banks(probe))] for probe in probes]
        self._try(list(itertools.chain(*groups)))
        scored = ([place for place in group if place in self._standings] for group in groups)
        leaders = [min(group, key=self._standings.__getitem__) for group in scored if group]
        return sorted(leaders, key=self._standings.__getitem__)[:RESTARTS]

    def _other_bank_sizes(self) -> list[Place]:
        """Designs on the winner's datapath with smaller or larger banks, if energy counts.

        A small bank is cheaper to read, but wins only once the other knobs have followed it.
        """
        if not {"energy", "power"} & set(self._setup.criterion):
            return []
        self._surrogate.fit(self._observations)
        winner, trait = self._best(), self._datapath_and_bank_size
        places = self._pool.admitted(self._scored_or_near_best())
        alike = [place for place in places if self._datapath(place) == self._datapath(winner)]
        starts = self._best_of_each(trait, alike)
        return [start for start in starts if trait(start) != trait(winner)][:OTHER_BANK_SIZES]

    def _scored_or_near_best(self) -> list[Place]:
        near = self._around([self._best()])
        return list(dict.fromkeys([*self._standings, *near, *self._around(near)]))

    def _best_of_each(
        self, trait: Trait, places: Sequence[Place], over_limit: float = _OVER_LIMIT
    ) -> list[Place]:
        """One place for each value of `trait`, by the most optimistic merit and in its order."""
        best: dict[object, Place] = {}
        for position in np.argsort(self._merits(places, over_limit)[:, -1], kind="stable"):
            best.setdefault(trait(places[position]), places[position])
        return list(best.values())

    def _with_other_banks(self, place: Place) -> list[Place]:
        others = self._pool.admitted(self._pool.space.traded(place))
        return [other for other in others if self._datapath(other) == self._datapath(place)]

    def _largest_memories(self, place: Place) -> list[Place]:
        """Each way to spend all that a limit leaves on larger banks, more banks or accumulator.

        Macros come in few sizes, so these lie many steps apart, with poor designs between them.
        """
        others = self._pool.space.with_other_memories(place)
        admitted = self._pool.admitted(others)
        if len(admitted) in (0, len(others)):
            return []
        machines = [self._pool[other].design.hardware for other in admitted]
        sizes = np.array([(h.bank_bytes, h.banks, h.accumulator_kib) for h in machines], float)
        return list(itertools.compress(admitted, nondominated(-sizes)))

    def _likeliest(self, start: Place) -> Place:
        """The design within the limits that is predicted best on the datapath of `start`."""
        merits = self._explore(start, self._datapath)
        return min(self._pool.admitted(merits), key=lambda place: merits[place][0])

    def _shrunk(self, place: Place) -> Place | None:
        """The design with its datapath kept and the rest cut down to the limits, if that can be."""
        datapath = self._datapath(place)
        while not self._pool.admitted([place]):
            alike = (near for near in self._around([place]) if self._datapath(near) == datapath)
            smaller = min([place, *alike], key=lambda near: self._pool[near].area_mm2)
            if smaller == place:
                return None
            place = smaller
        return place

    def _descend(self, centre: Place, keeping: Trait | None = None) -> None:
        """Move to better designs while there are any."""
        idle_rounds = 0
        while idle_rounds < PATIENCE:
            self._surrogate.fit(self._observations)
            if not (scored := self._try(self._promising(centre, keeping))):
                return
            before = self._standings.get(centre, Standing(np.inf, np.inf, np.inf))
            best = min(scored, key=self._standings.__getitem__)
            after = self._standings[best]
            centre = best if after < before else centre
            gain = (
                before.log_excess - after.log_excess or before.log_criterion - after.log_criterion
            )
            idle_rounds = 0 if gain > _GAIN else idle_rounds + 1

    def _promising(self, centre: Place, keeping: Trait | None) -> list[Place]:
        """Untried designs within the limits that may win, one for each level of optimism."""
        merits = self._explore(centre, keeping)
        candidates = self._pool.admitted(place for place in merits if place not in self._taken)
        bar = self._bar()
        candidates = [place for place in candidates if merits[place][-1] < bar]
        chosen = []
        for level in range(min(len(OPTIMISM), len(candidates))):
            chosen.append(candidates.pop(np.argmin([merits[p][level] for p in candidates])))
        return chosen

    def _bar(self) -> float:
        """The most optimistic merit of a design that is worth trying is below this."""
        winner = self._standings[self._best()]
        return winner.log_criterion + _OVER_LIMIT * winner.log_excess + _HOPE

    def _hopeful(self, places: Sequence[Place]) -> list[Place]:
        if not places:
            return []
        return list(itertools.compress(places, self._merits(places)[:, -1] < self._bar()))

    def _explore(self, centre: Place, keeping: Trait | None) -> dict[Place, Floats]:
        """Merits around `centre`: of every pair of steps, and on from the best while they rise."""
        merits, expanded, beam = {centre: self._merits([centre])[0]}, set[Place](), [centre]
        for depth in range(_REACH):
            expanded.update(beam)
            fresh = [place for place in self._around(beam) if place not in merits]
            if keeping:
                fresh = [place for place in fresh if keeping(place) == keeping(centre)]
            if not fresh:
                break
            merits.update(zip(fresh, self._merits(fresh), strict=True))
            if depth == 0 and not keeping:
                beam = fresh
            else:
                # A path may lead over the limits, but must not end there.
                leading = (
                    heapq.nsmallest(_BEAM, places, key=lambda place: merits[place].sum())
                    for places in (merits, self._pool.admitted(merits))
                )
                beam = [p for p in dict.fromkeys(itertools.chain(*leading)) if p not in expanded]
        return merits

    def _around(self, places: Sequence[Place]) -> list[Place]:
        space = self._pool.space
        moves = ((*space.neighbours(place), *space.traded(place)) for place in places)
        return self._pool.priced(itertools.chain.from_iterable(moves))

    def _merits(self, places: Sequence[Place], over_limit: float = _OVER_LIMIT) -> Floats:
        """Less is better: a row for each design, and a column for each level of optimism."""
        trials = [self._pool[place] for place in places]
        mean, deviation = self._surrogate.predict(trials)
        occupancy = likely_occupancy(trials, self._observations)
        columns = []
        for optimism in OPTIMISM:
            scores = score_predicted(self._setup, trials, mean - optimism * deviation, occupancy)
            columns.append(self._log_criterion(scores) + over_limit * _log_excess(scores))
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

    def _datapath(self, place: Place) -> Datapath:
        hardware = self._pool[place].design.hardware
        return hardware.rows, hardware.cols, hardware.vector_lanes

    def _datapath_and_bank_size(self, place: Place) -> tuple[Datapath, int]:
        """Banks that round up to one power of two mostly take the same macros."""
        bank_bytes = self._pool[place].design.hardware.bank_bytes
        return self._datapath(place), (bank_bytes - 1).bit_length()

    def _log_criterion(self, scores: Scores) -> Floats:
        return np.asarray(scores.logs(self._setup.criterion).sum(axis=1))


def _log_excess(scores: Scores) -> Floats:
    return np.asarray(np.log(np.maximum(scores.load(), 1)))
