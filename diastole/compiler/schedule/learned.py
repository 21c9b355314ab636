"""Higher effort: time candidates exactly, and learn from them which to time next."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import numpy.typing as npt

from diastole.compiler.schedule.plan import Schedule
from diastole.compiler.schedule.search import Candidate

FEATURES = 13
REMEMBERED = 512
RIDGE = 0.05
MOST_CANDIDATES = 400
HOPELESS = 1.5
"""A candidate whose estimate is this many times the best is not considered."""
SAME_FAMILY = 0.01
"""Each timed relative makes a candidate look this much slower, so that others get a turn."""


def _features(candidate: Candidate) -> list[float]:
    work, cycles = candidate.work, candidate.cycles
    parts = [*candidate.paths, work.vector_cycles, sum(work.transfer_cycles), work.fetch_cycles]
    rates = [100 * count / cycles for count in (work.tiles, work.chunks, sum(work.transfers))]
    kept = sum(loop is not None for loop in candidate.schedule.keep) / 10
    return [1.0, *(part / cycles for part in parts), *map(math.log1p, rates), kept]


class CostModel:
    """Ridge regression of log(exact / estimated cycles). One serves all stages of a compile."""

    def __init__(self) -> None:
        self._rows: list[list[float]] = []
        self._errors: list[float] = []

    def _factors(self, own_from: int) -> npt.NDArray[np.float64]:
        """What was timed from `own_from` on is of the same stage, and counts for more."""
        rows = np.array(self._rows[-REMEMBERED:]).reshape(-1, FEATURES)
        numbers = np.arange(len(self._rows))[-REMEMBERED:]
        weighted = rows.T * np.where(numbers >= own_from, 1.0, 0.1)
        gram = weighted @ rows + RIDGE * np.eye(FEATURES)
        factors = np.linalg.solve(gram, weighted @ np.array(self._errors[-REMEMBERED:]))
        # Rounded, so that the last bits of one machine's BLAS do not pick another schedule.
        return np.asarray(factors.round(6))

    def best(
        self, candidates: Sequence[Candidate], count: int, time: Callable[[Schedule], int]
    ) -> Schedule:
        """The best of `count` that are timed. `candidates` come best estimate first."""
        limit = HOPELESS * candidates[0].cycles
        left = [c for c in candidates[:MOST_CANDIDATES] if c.cycles <= limit]
        features, estimates = np.array(list(map(_features, left))), np.log([c.cycles for c in left])
        timed: dict[Schedule, float] = {}
        own_from = len(self._rows)
        for _ in range(min(count, len(left))):
            place = int(np.argmin(estimates + features @ self._factors(own_from)))
            chosen = left[place]
            cycles = timed[chosen.schedule] = time(chosen.schedule) + chosen.work.traffic_cost
            self._rows.append(_features(chosen))
            self._errors.append(math.log(cycles / chosen.cycles))
            estimates += SAME_FAMILY * np.array([other.family == chosen.family for other in left])
            estimates[place] = math.inf
        return min(timed, key=timed.__getitem__)
