"""Gaussian processes over the knobs: one for cycles and one for energy."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import linalg, optimize
from sklearn.exceptions import ConvergenceWarning
from skopt.learning import GaussianProcessRegressor
from skopt.learning.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from diastole.loop.design import Design
from diastole.loop.pareto import Floats
from diastole.loop.records import Trial
from diastole.loop.scores import log
from diastole.loop.space import REMEMBERED
from diastole.loop.strategies.base import Observation, targets
from diastole.loop.strategies.scaling import ScalingLaw

_TUNED_ON = 96
"""Observations from which length scales are learned. The cost grows with their cube."""
_FITTED_ON = 512
_TUNING_STEPS = 20
_LOG_AREA_SPAN = 2.5
_DOUBT = 1.0

Prior = Callable[[Sequence[Trial]], Floats]


class Encoder:
    """Designs as coordinates: each setting that differs among `trials`, scaled to 0..1, and area.

    Sizes are log-scaled, and a named choice has a coordinate for each name. Area joins them
    because the power that a design draws when idle follows it.
    """

    def __init__(self, trials: Sequence[Trial]) -> None:
        self._rows: dict[Design, Floats] = {}
        settings = [_describe(trial.design) for trial in trials]
        seen = {name: sorted({each[name] for each in settings}) for name in settings[0]}
        self._varied = {name: values for name, values in seen.items() if len(values) > 1}

    def __call__(self, trials: Sequence[Trial]) -> Floats:
        if len(self._rows) > REMEMBERED:
            self._rows.clear()
        if new := [trial for trial in trials if trial.design not in self._rows]:
            settings = [_describe(trial.design) for trial in new]
            columns = [
                _scaled([each[name] for each in settings], seen)
                for name, seen in self._varied.items()
            ]
            areas = log(np.array([trial.area_mm2 for trial in new])) / _LOG_AREA_SPAN
            rows = np.column_stack([*columns, areas])
            self._rows.update(zip((trial.design for trial in new), rows, strict=True))
        return np.array([self._rows[trial.design] for trial in trials])


def _describe(design: Design) -> dict[str, Any]:
    """Its settings, and the size of a bank, which bounds a tile."""
    return {**design.settings(), "bank_bytes": design.hardware.bank_bytes}


def _scaled(values: Sequence[Any], seen: Sequence[Any]) -> Floats:
    if isinstance(seen[0], bool | str):
        return np.asarray(np.equal.outer(values, seen if len(seen) > 2 else seen[1:]) / 2)
    low, high = np.log([seen[0], seen[-1]])
    return np.asarray((np.log(values) - low) / (high - low))


class GaussianProcesses:
    """They model what a prior gets wrong: the given one, or else a `ScalingLaw`.

    The workloads share each process's kernel.
    """

    def __init__(self, trials: Sequence[Trial], prior: Prior | None = None) -> None:
        self._encode = Encoder(trials)
        self._given_prior = prior
        self._tuned_on: list[Design] = []
        self._kernels: list[Any] = []
        self._processes: list[Any] = []

    def fit(self, observations: Sequence[Observation]) -> None:
        tuning = [observations[i] for i in _thinned(_last_milestone(len(observations)), _TUNED_ON)]
        if (designs := [each.trial.design for each in tuning]) != self._tuned_on:
            self._tuned_on = designs
            x, y = self._residuals(tuning)
            self._kernels = [_tune(x, y[..., target]) for target in range(2)]
        x, y = self._residuals([observations[i] for i in _thinned(len(observations), _FITTED_ON)])
        self._processes = [
            GaussianProcessRegressor(kernel, optimizer=None).fit(x, y[..., target])
            for target, kernel in enumerate(self._kernels)
        ]

    def _residuals(self, observations: Sequence[Observation]) -> tuple[Floats, Floats]:
        """Fit the prior. Returns the coordinates, and what it leaves, centred and scaled."""
        trials, measured = [each.trial for each in observations], targets(observations)
        self._prior = self._given_prior or ScalingLaw(trials, measured)
        left = measured - self._prior(trials)
        self._centre = left.mean(axis=0)
        # A prior that fits a few designs well says little about the others.
        self._scale = np.sqrt(left.var(axis=0) + _DOUBT**2 / len(trials))
        return self._encode(trials), (left - self._centre) / self._scale

    def predict(self, trials: Sequence[Trial]) -> tuple[Floats, Floats]:
        x = self._encode(trials)
        means, deviations = [], []
        for process in self._processes:
            # `process.predict` takes one output only, and ten times as long for the variance.
            signal = process.kernel_.k1
            covariance = signal(x, process.X_train_)
            explained = linalg.solve_triangular(process.L_, covariance.T, lower=True)
            variance = np.maximum(signal.diag(x) - np.square(explained).sum(axis=0), 0)
            means.append(covariance @ process.alpha_)
            deviations.append(np.sqrt(variance)[:, None])
        mean = np.stack(means, axis=-1) * self._scale + self._centre + self._prior(trials)
        return mean, np.stack(deviations, axis=-1) * self._scale


def _tune(x: Floats, y: Floats) -> Any:
    """The most probable kernel. A prior on its settings steadies it while observations are few."""
    kernel = ConstantKernel(2.0, (0.05, 100.0)) * Matern(
        np.full(x.shape[1], 2.0), (0.1, 100.0), nu=2.5
    ) + WhiteKernel(1e-2, (1e-4, 0.5))

    def minimize(misfit: Any, start: Floats, bounds: Floats) -> tuple[Floats, float]:
        def penalized(theta: Floats) -> tuple[float, Floats]:
            value, gradient = misfit(theta)
            away = (theta - start) / 1.5
            return value / y.shape[1] + away @ away / 2, gradient / y.shape[1] + away / 1.5

        options = {"maxfun": _TUNING_STEPS}
        found = optimize.minimize(penalized, start, jac=True, bounds=bounds, options=options)
        return found.x, found.fun

    with warnings.catch_warnings():
        # A knob without effect drives its length scale to the bound, as it should.
        warnings.simplefilter("ignore", ConvergenceWarning)
        process = GaussianProcessRegressor(kernel, optimizer=minimize)
        return process.fit(x, y).kernel_


def _last_milestone(count: int) -> int:
    """Kernels are tuned again each time that the observations have grown by a quarter."""
    milestone = 2
    while (following := milestone + max(1, milestone // 4)) <= count:
        milestone = following
    return milestone


def _thinned(count: int, most: int) -> list[int]:
    """At most `most` indices below `count`: the latest, and an even spread of the others."""
    if count <= most:
        return list(range(count))
    latest = count - most // 4
    spread = np.linspace(0, latest, most - most // 4, endpoint=False).astype(int)
    return [*spread.tolist(), *range(latest, count)]
