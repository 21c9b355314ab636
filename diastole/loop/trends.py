"""What the points of a study say as a whole: the search's progress, and each knob's effect."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from diastole.loop import pareto
from diastole.loop.result import Result
from diastole.loop.scores import log
from diastole.loop.study import OBJECTIVES

PROGRESS_SAMPLES = 200
DAMPING = 0.5
"""Pulls each fitted step towards no effect, when a study has too few points to settle them all."""


def progress(result: Result) -> list[tuple[int, float]]:
    """After so many evaluations, the hypervolume as a share of the final one."""
    feasible = np.array([point.feasible for point in result.points])
    if not feasible.any():
        return []
    names = result.setup.objectives
    values = log(np.array([[point.objective(name) for name in names] for point in result.points]))
    values = pareto.scaled(values, values[feasible][pareto.nondominated(values[feasible])])
    counts = np.unique(np.linspace(1, len(values), PROGRESS_SAMPLES).round().astype(int))
    volumes = [pareto.hypervolume(values[:count][feasible[:count]]) for count in counts]
    return [(int(n), volume / volumes[-1]) for n, volume in zip(counts, volumes, strict=True)]


def study_effects(result: Result) -> dict[str, dict[str, list[tuple[Any, float]]]]:
    """`effects` on each figure, fitted to the designs at the effort of the search."""
    points = result.at_effort(result.setup.effort)
    settings = [point.design.settings() for point in points]
    if "window_bytes" not in result.setup.vary:
        for each in settings:
            del each["window_bytes"]  # It follows the ports, whose effect it would take a share of.
    figures = (key for key in OBJECTIVES.values() if key != "error")
    return {key: effects(settings, [getattr(point, key) for point in points]) for key in figures}


def effects(
    settings: Sequence[Mapping[str, Any]], scores: Sequence[float]
) -> dict[str, list[tuple[Any, float]]]:
    """For each knob that varies, the score fitted at each value with the other knobs held equal.

    A search moves many knobs at once, so averaging by value would credit a knob with what its
    companions did. Here the score is a product with one factor for each step of each knob.
    """
    levels = {knob: sorted({each[knob] for each in settings}) for knob in next(iter(settings), ())}
    steps = [(knob, value) for knob, values in levels.items() for value in values[1:]]
    if not steps:
        return {}
    taken = np.array([[each[knob] >= value for knob, value in steps] for each in settings], float)
    typical, logs = taken.mean(axis=0), log(np.array(scores, float))
    centred = taken - typical
    settled = np.linalg.matrix_rank(centred) == len(steps) and (
        len(settings) >= 2 * len(steps) or len({knob for knob, _ in steps}) == 1
    )
    damping = np.eye(len(steps)) * (0 if settled else DAMPING)
    factors = np.linalg.solve(centred.T @ centred + damping, centred.T @ logs)

    def fitted(knob: str, value: Any) -> float:
        moved = [(value >= step) - share if name == knob else 0 for (name, step), share in pairs]
        return float(np.exp(logs.mean() + factors @ moved))

    pairs = list(zip(steps, typical, strict=True))
    return {
        knob: [(value, fitted(knob, value)) for value in values]
        for knob, values in levels.items()
        if len(values) > 1
    }
