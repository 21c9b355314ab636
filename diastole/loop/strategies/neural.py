"""An ensemble of neural networks that predicts each layer's cycles and energy.

A network sees one layer on one machine and nothing that names a workload, so what it learns in one
study holds in the next.
"""

import copy
import operator
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor

from diastole.dsa.hardware import Hardware
from diastole.dsa.knobs import KNOBS, SWITCHES
from diastole.loop.design import CHOICES
from diastole.loop.pareto import Floats
from diastole.loop.records import Measurement, Trial, WorkloadInfo
from diastole.loop.scores import log
from diastole.loop.strategies.base import Observation, targets

_MEMBERS = 4
_HIDDEN = (32, 32)
_PRETRAINING = 4000, 300
"""Rows and L-BFGS steps."""
_TRAINING = 600, 40
_LAYER_KINDS = 12
"""The heaviest kinds of layer stand for a workload; a fitted factor stands for the rest."""
_SIZES = tuple(name for name in KNOBS if name not in SWITCHES)
_SIZE_VALUES = operator.attrgetter(*_SIZES)
_CENTRE = np.log(_SIZE_VALUES(Hardware()))
_OTHER_CHOICES = (
    *((name, True) for name in SWITCHES),
    *((name, value) for name, choice in CHOICES.items() for value in choice.values[1:]),
)
"""Each is an input that is 1 where a design makes this choice."""


@dataclass(frozen=True)
class Lesson:
    """A measurement to learn from."""

    workload: WorkloadInfo
    trial: Trial
    measurement: Measurement


def _rooflines(knobs: Floats, layers: Floats) -> Floats:
    """Rough cycles of the array, the lanes, the bus and the latency, by machine and layer."""
    knob = dict(zip(_SIZES, knobs.T[..., None], strict=True))
    work, depth, channels, positions, size_bytes = np.exp(layers[:, :-1].T).round()
    on_array = layers[:, -1]
    tiles = np.ceil(depth / knob["rows"]) * np.ceil(channels / knob["cols"])
    parts = np.broadcast_arrays(
        on_array * tiles * np.maximum(positions, np.minimum(depth, knob["rows"])),
        np.where(on_array, channels * positions, work) / knob["vector_lanes"],
        size_bytes / np.minimum(knob["bus_bytes"], knob["memory_bytes_per_cycle"]),
        knob["memory_latency"],
    )
    return np.stack(parts, axis=-1)


def _inputs(trials: Sequence[Trial], layers: Floats) -> tuple[Floats, Floats]:
    """A row for each machine with each layer, and its rough cycles.

    Networks predict cost per rough cycle, which leaves them only what a roofline misses to learn.
    """
    knobs = np.array([_SIZE_VALUES(trial.design.hardware) for trial in trials], float)
    settings = (trial.design.settings() for trial in trials)
    choices = [[each[name] == value for name, value in _OTHER_CHOICES] for each in settings]
    areas = log(np.array([trial.area_mm2 for trial in trials]))
    machines = np.column_stack([(np.log(knobs) - _CENTRE) / 1.5, choices, areas / 2 - 1])
    shapes = np.column_stack([layers[:, :-1] / 4 - 1.5, layers[:, -1]])
    parts = _rooflines(knobs, layers).reshape(len(trials) * len(layers), -1)
    rough = parts.sum(axis=1, keepdims=True)
    pairs = np.repeat(machines, len(layers), axis=0), np.tile(shapes, (len(trials), 1))
    return np.hstack([*pairs, 2 * parts / rough]), rough


def _rows(lessons: Sequence[Lesson]) -> tuple[Floats, Floats]:
    """Inputs and targets for the layers of `lessons`."""
    inputs, costs = [], []
    for lesson in lessons:
        known, whole = lesson.workload.layer_features, lesson.measurement
        layers = [each for each in whole.layers if each["name"] in known and each["cycles"]]
        if layers:
            x, rough = _inputs([lesson.trial], np.array([known[each["name"]] for each in layers]))
            measured = np.array([(layer["cycles"], layer["energy_uj"] * 1e3) for layer in layers])
            inputs.append(x)
            costs.append(log(measured / rough))
    return (np.vstack(inputs), np.vstack(costs)) if inputs else (np.zeros((0, 0)), np.zeros((0, 2)))


def _train(network: Any, x: Floats, y: Floats, steps: int) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The steps are limited on purpose.
        return copy.deepcopy(network).set_params(max_iter=steps).fit(x, y)


def _forward(network: Any, x: Any) -> Floats:
    """`network.predict` in single precision, where tanh is several times as fast."""
    x = x.astype(np.float32)
    *hidden, last = zip(network.coefs_, network.intercepts_, strict=True)
    for weights, biases in hidden:
        x = np.tanh(x @ weights.astype(np.float32) + biases.astype(np.float32))
    return np.asarray(x @ last[0].astype(np.float32) + last[1])


class Ensemble:
    """Pretrained once on `earlier` studies, then trained afresh from there for each proposal."""

    def __init__(
        self, workloads: Sequence[WorkloadInfo], seed: int, earlier: Sequence[Lesson] = ()
    ) -> None:
        self._workloads = workloads
        self._seed = seed
        self._kinds = [self._heaviest_kinds(workload) for workload in workloads]
        self._earlier = _rows(earlier)
        self._pretrained = [
            MLPRegressor(
                hidden_layer_sizes=_HIDDEN,
                activation="tanh",
                solver="lbfgs",
                alpha=0.1,
                warm_start=True,
                random_state=int(state),
            )
            for state in np.random.SeedSequence(seed).generate_state(_MEMBERS)
        ]
        if len(self._earlier[0]):
            rng, (rows, steps) = np.random.default_rng(seed), _PRETRAINING
            self._pretrained = [
                _train(network, *_pick(rng, *self._earlier, rows), steps)
                for network in self._pretrained
            ]
        self._networks = self._pretrained
        self._offsets = np.zeros((_MEMBERS, 1, len(workloads), 2))

    def fit(self, observations: Sequence[Observation]) -> None:
        rng, (rows, steps) = np.random.default_rng([self._seed, len(observations)]), _TRAINING
        latest = observations[-rows:]
        own = _rows(
            [
                Lesson(workload, each.trial, measurement)
                for each in latest
                for workload, measurement in zip(self._workloads, each.measured, strict=True)
            ]
        )
        self._networks = []
        for network in self._pretrained:
            # Rehearsing earlier studies keeps a few new rows from erasing what they taught.
            parts = [_pick(rng, *own, rows), _pick(rng, *self._earlier, rows // 2)]
            if parts := [part for part in parts if len(part[0])]:
                x, y = map(np.vstack, zip(*parts, strict=True))
                self._networks.append(_train(network, x, y, steps))
        errors = targets(latest) - self._members([each.trial for each in latest])
        self._offsets = errors.mean(axis=1, keepdims=True)

    def predict(self, trials: Sequence[Trial]) -> tuple[Floats, Floats]:
        members = self._members(trials) + self._offsets
        return members.mean(axis=0), members.std(axis=0)

    def _members(self, trials: Sequence[Trial]) -> Floats:
        """Each network's `targets`, up to a constant."""
        totals = np.zeros((_MEMBERS, len(trials), len(self._workloads), 2))
        for column, (layers, counts) in enumerate(self._kinds):
            if not len(layers):
                continue
            x, rough = _inputs(trials, layers)
            for member, network in enumerate(self._networks):
                if hasattr(network, "coefs_"):
                    costs = rough * np.exp(_forward(network, x))
                    totals[member, :, column] = log(counts @ costs.reshape(len(trials), -1, 2))
        return totals

    @staticmethod
    def _heaviest_kinds(workload: WorkloadInfo) -> tuple[Floats, Floats]:
        if not workload.layer_features:
            return np.zeros(0), np.zeros(0)
        kinds, counts = np.unique(
            list(workload.layer_features.values()), axis=0, return_counts=True
        )
        # The vector engine does an order of magnitude less in a cycle than the array.
        weights = counts * np.exp(kinds[:, 0]) * np.where(kinds[:, -1], 1, 16)
        heaviest = np.argsort(-weights, kind="stable")[:_LAYER_KINDS]
        return kinds[heaviest], counts[heaviest].astype(float)


def _pick(rng: np.random.Generator, x: Floats, y: Floats, most: int) -> tuple[Floats, Floats]:
    chosen = rng.permutation(len(x))[:most]
    return x[chosen], y[chosen]
