"""Choosing bands by timing whole programs, since the guess errs by more than good bands differ.

Each trial changes all bands at once. Each run of layers is then taken from the trial that was
fastest there.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from diastole.compiler.schedule.band_prices import BandKinds, options_ending_at
from diastole.compiler.schedule.bands import named, named_banding
from diastole.compiler.schedule.depth_first import best_choice
from diastole.compiler.schedule.estimate import TRAFFIC_WEIGHT
from diastole.compiler.schedule.outline import Bands, Outline
from diastole.compiler.schedule.residency import Residency

OTHER_SIZES = 2
"""So many trials keep the stages of each set of bands, and take its next best size or kind."""
FRESH_BUS_WEIGHT = 0.2
"""One more is chosen afresh from the bands that are left, with this price on traffic."""


class Trial(NamedTuple):
    """A program that has been timed."""

    residency: Residency
    layer_cycles: Iterable[tuple[str, int]]
    """A layer in bands comes several times."""


class _Run(NamedTuple):
    """Consecutive layers that share no bands with others, as one trial ran them."""

    layers: range
    score: float
    bands: tuple[Bands, ...]


def other_bands(whole: Residency, chosen: Sequence[Bands]) -> list[tuple[Bands, ...]]:
    """What to time beside `chosen`. One of them is no bands at all."""
    outline, stages = whole.outline, range(len(whole.work))
    options = [list(options_ending_at(whole, last, (), BandKinds())) for last in stages]
    ranked = []
    for bands in chosen:
        own = named_banding(outline, bands).group.stages
        alike = [option for option in options[own[-1]] if option.banding.group.stages == own]
        alike.sort(key=lambda option: option.cost.score(TRAFFIC_WEIGHT))
        others = dict.fromkeys(named(outline, option.banding) for option in alike)
        ranked.append([each for each in others if each != bands][:OTHER_SIZES])
    resized = [tuple(filter(None, trial)) for trial in itertools.zip_longest(*ranked)]
    tried = set(itertools.chain(chosen, *resized))
    left = [[each for each in own if named(outline, each.banding) not in tried] for own in options]
    fresh = tuple(named(outline, b) for b in best_choice(whole, left, FRESH_BUS_WEIGHT).groups)
    return list(dict.fromkeys([*resized, fresh, ()]))


def best_of_each(whole: Outline, trials: Sequence[Trial]) -> tuple[Bands, ...]:
    """`whole` is the outline that all `trials` put into bands."""
    layers = {name: number for number, name in enumerate(dict.fromkeys(whole.reported_layers))}
    runs = [run for trial in trials for run in _runs(whole, layers, trial)]
    best = {0: _Run(range(0), 0, ())}
    """For the layers before each."""
    for run in sorted(runs, key=lambda run: run.layers.stop):
        before, end = best[run.layers.start], run.layers.stop
        joined = _Run(range(end), before.score + run.score, before.bands + run.bands)
        if end not in best or joined.score < best[end].score:
            best[end] = joined
    return best[len(layers)].bands


def _runs(whole: Outline, layers: Mapping[str, int], trial: Trial) -> Iterator[_Run]:
    residency, outline = trial.residency, trial.residency.outline
    scores = [0.0] * len(layers)
    for name, cycles in trial.layer_cycles:
        scores[layers[name]] += cycles
    for stage, (name, work) in enumerate(zip(outline.reported_layers, residency.work, strict=True)):
        bus_cycles = outline.repetitions[stage] * work.activation_cycles(residency.masks[stage])
        scores[layers[name]] += work.traffic_weight * bus_cycles
    stages = {nest.stage.name: number for number, nest in enumerate(whole.nests)}
    spans = {}
    for bands in outline.bands:
        names = whole.reported_layers[stages[bands.first] : stages[bands.last] + 1]
        spans[bands] = min(map(layers.__getitem__, names)), max(map(layers.__getitem__, names))
    start = 0
    for end in range(1, len(layers) + 1):
        if not any(first < end <= last for first, last in spans.values()):
            inside = tuple(bands for bands, (first, _) in spans.items() if start <= first < end)
            yield _Run(range(start, end), sum(scores[start:end]), inside)
            start = end
