"""From a strategy's name to the strategy."""

import os
from collections.abc import Sequence

from diastole.dsa.errors import UserError
from diastole.loop.pool import Pool
from diastole.loop.records import Measurement, Setup
from diastole.loop.strategies.base import RandomSearch, Strategy
from diastole.loop.strategies.gaussian import GaussianProcesses
from diastole.loop.strategies.guided import GuidedSearch, Surrogate
from diastole.loop.strategies.neural import Ensemble, Lesson
from diastole.loop.summary import load_summary


def make_strategy(setup: Setup, pool: Pool, earlier: Sequence[Lesson] = ()) -> Strategy:
    """The strategy that `setup` names, having learned from `earlier` measurements."""
    if setup.strategy == "random":
        return RandomSearch(pool)
    surrogate: Surrogate
    if setup.strategy == "neural":
        surrogate = Ensemble(setup.workloads, setup.seed, earlier)
    else:
        ensemble = Ensemble(setup.workloads, setup.seed, earlier) if earlier else None
        prior = (lambda trials: ensemble.predict(trials)[0]) if ensemble else None
        surrogate = GaussianProcesses([pool[place] for place in pool.places], prior)
    return GuidedSearch(setup, pool, surrogate, warm=bool(earlier))


def read_lessons(folder: str | os.PathLike[str]) -> list[Lesson]:
    """What an earlier study measured. It guides proposals and never becomes a score."""
    summary = load_summary(folder)
    setup = summary.setup
    lessons = [
        Lesson(workload, trial, outcome)
        for trial in summary.trials
        for workload, request in zip(
            setup.workloads, summary.requests(trial, setup.effort), strict=True
        )
        if isinstance(outcome := summary.outcomes.get(request), Measurement)
    ]
    if not lessons:
        raise UserError(f"{folder}: that study has no evaluation to warm-start from. Run it first.")
    return lessons
