"""How cycles and energy scale with a machine's sizes: a sum of terms, each with a fitted weight.

Far from its observations a Gaussian process falls back on their mean, and so expects nothing of a
larger array than it has seen. With this as its mean it expects what doubling usually brings.
"""

import functools
from collections.abc import Sequence

import numpy as np
from scipy import optimize

from diastole.dsa.hardware import Hardware
from diastole.loop.pareto import Floats
from diastole.loop.records import Trial
from diastole.loop.scores import log

_DAMPING = 0.1
"""Spreads the weight over the terms that fit equally well."""


class ScalingLaw:
    """Fitted to `targets`, by relative error, with no weight below zero."""

    def __init__(self, trials: Sequence[Trial], targets: Floats) -> None:
        terms, (cycles, energy) = _cycle_terms(trials), np.exp(targets).transpose(2, 1, 0)
        self._cycle_weights = np.array([_fit(terms, own) for own in cycles])
        energy_terms = _energy_terms(trials, cycles.T)
        self._energy_weights = np.array(list(map(_fit, energy_terms, energy)))

    def __call__(self, trials: Sequence[Trial]) -> Floats:
        cycles = _cycle_terms(trials) @ self._cycle_weights.T
        energy = np.einsum("wdt,wt->dw", _energy_terms(trials, cycles), self._energy_weights)
        return log(np.stack([cycles, energy], axis=-1))


def _fit(terms: Floats, values: Floats) -> Floats:
    relative = terms / values[:, None]
    typical = np.maximum(relative.mean(axis=0), 1e-30)
    rows = np.vstack([relative / typical, _DAMPING * np.eye(terms.shape[1])])
    shares, _ = optimize.nnls(rows, np.r_[np.ones(len(values)), np.zeros(terms.shape[1])])
    return np.asarray(shares / typical)


def _cycle_terms(trials: Sequence[Trial]) -> Floats:
    return np.array([_terms_of(trial.design.hardware) for trial in trials])


@functools.lru_cache(maxsize=1 << 15)
def _terms_of(hardware: Hardware) -> tuple[float, ...]:
    """Each is the inverse of something that a part of the work is spread over, or waits for."""
    bandwidth = min(hardware.bus_bytes, hardware.memory_bytes_per_cycle)
    resources = (
        *(1, hardware.rows * hardware.cols, hardware.rows, hardware.cols, hardware.vector_lanes),
        hardware.cols if hardware.filter_mode else hardware.vector_lanes,
        *(bandwidth, bandwidth * hardware.scratchpad_kib**0.5, 1 / hardware.memory_latency),
        *(hardware.banks, hardware.accumulator_bank_rows, hardware.queue_depth),
    )
    return tuple(1 / amount for amount in resources)


def _energy_terms(trials: Sequence[Trial], cycles: Floats) -> Floats:
    """By workload and design: the work itself, the clock, and the traffic through the memories."""
    area_mm2, window_bytes, scratchpad_kib = np.array(
        [
            (each.area_mm2, each.design.hardware.window_bytes, each.design.hardware.scratchpad_kib)
            for each in trials
        ]
    ).T
    by_workload = cycles.T
    terms = 1, by_workload, by_workload * area_mm2, by_workload * window_bytes, scratchpad_kib**-0.5
    return np.stack(np.broadcast_arrays(*terms), axis=-1)
