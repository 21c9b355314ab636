"""How far the integer program is from the model: at its outputs, and layer by layer."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from diastole import dsl
from diastole.compiler.dsl import scopes
from diastole.compiler.host import run_with_host
from diastole.compiler.importers.floating.evaluation import in_sequence
from diastole.compiler.importers.floating.graph import Graph, Value
from diastole.compiler.importers.floating.ops import Array
from diastole.compiler.importers.floating.parts import parts_of
from diastole.compiler.importers.floating.samples import Sample
from diastole.compiler.importers.floating.weights import Rounded

_MOST_CHECKED = 32
_CHECK_BUDGET_MACS = 8e9
_CHECK_BUDGET_TENSORS = 100_000
_MOST_LISTED_PARTS = 8
_MOST_LISTED_LAYERS = 5
_LEAST_LISTED_LOSS = 5e-5


@dataclass(frozen=True)
class Oracle:
    """The runtime that defines what a model means."""

    name: str
    run: Callable[[list[Sample]], list[Sample] | None]
    """The outputs of runs in sequence; None if it cannot run the model."""


@dataclass(frozen=True)
class OutputError:
    """Of one output, or of one part of it."""

    relative_rms: float
    sentence: str


def samples_to_check(samples: list[Sample], workload: dsl.Workload) -> list[Sample]:
    """The first samples: as many as take seconds, but at least two.

    A model with state gets more if it is small, since a stream often starts with silence.
    """
    most = _MOST_CHECKED
    if workload.updates:
        tensors_per_run = sum(scopes.repetitions(workload.tensors).values())
        most = max(most, _CHECK_BUDGET_TENSORS // tensors_per_run)
    affordable = int(_CHECK_BUDGET_MACS / max(workload.macs, 1))
    return samples[: min(max(affordable, 2), most)]


def expected_outputs(
    graph: Graph, samples: list[Sample], oracle: Oracle | None
) -> tuple[str, list[Sample], list[str]]:
    """What the outputs are taken from, those outputs, and any warnings.

    Failing the oracle, it is `graph` as it was read, so that no rewrite vouches for itself.
    """
    warnings = []
    if oracle and (runs := oracle.run(samples)):
        warnings = [
            f"Warning: output {y.name!r} has shape {list(y.value.shape)} here, but "
            f"{list(np.shape(runs[0].get(y.name, ())))} in {oracle.name}."
            for y in graph.outputs
            if any(np.size(run.get(y.name, ())) != y.value.size for run in runs)
        ]
        if not warnings:
            return oracle.name, runs, []
    return "the float model", list(in_sequence(graph, samples)), warnings


def output_errors(
    graph: Graph,
    workload: dsl.Workload,
    samples: list[Sample],
    expected: list[Sample],
    reference: str,
) -> list[OutputError]:
    """The integer program runs on its own state, so that errors build up as they would in use."""
    accelerator = partial(workload.evaluate, state={})
    actual = [run_with_host(workload.host, workload.inputs, x, accelerator) for x in samples]
    against = f"against {reference}, on {len(samples)} of those samples"
    errors = []
    for output in graph.outputs:
        wanted, got = (
            np.array([y[output.name] for y in side], np.float64).reshape(-1, *output.value.shape)
            for side in (expected, actual)
        )
        by_part = [
            _error(
                f"The part of output {output.name!r} from {layer!r} {against}",
                wanted[:, inside].ravel(),
                got[:, inside].ravel(),
            )
            for layer, inside in _parts(graph, output.value)
        ]
        errors += sorted(by_part, key=lambda error: -error.relative_rms)[:_MOST_LISTED_PARTS]
        errors.append(_error(f"Output {output.name!r} {against}", wanted, got))
    return errors


def _parts(graph: Graph, output: Value) -> Iterator[tuple[str, Array]]:
    """The layer that each computed part of an output comes from, and where that part lies."""
    if parts := parts_of(graph, output):
        for number, source in enumerate(parts.sources):
            inside = np.broadcast_to(parts.labels == number, output.shape)
            if inside.any() and not source.is_constant:
                yield source.layer, inside


def _error(subject: str, wanted: Array, got: Array) -> OutputError:
    finite = np.isfinite(wanted)
    errors = got[finite] - wanted[finite]
    relative = float(np.linalg.norm(errors) / (np.linalg.norm(wanted[finite]) or 1))
    sentence = (
        f"{subject}: relative RMS error {relative:.2%}, "
        f"largest error {np.abs(errors).max(initial=0):.3g}"
    )
    if not finite.all():
        sentence += f", leaving out {finite.size - finite.sum():,} NaN or infinite values"
    if wanted.ndim == 3 and wanted.shape[2] > 1:
        agree = wanted.argmax(2) == got.argmax(2)
        sentence += f", same top class in {agree.sum()} of {agree.size}"
    return OutputError(relative, f"{sentence}.")


def layer_losses(
    graph: Graph,
    samples: list[Sample],
    grids: Mapping[Value, dsl.Quantization],
    weights: Mapping[Value, Rounded],
) -> str | None:
    """A sentence on the roundings that lose most, each measured alone on the float values."""
    lost: dict[tuple[Value, str], float] = defaultdict(float)
    energy: dict[Value, float] = defaultdict(float)

    def observe(value: Value, array: Array, operands: Sequence[Array]) -> None:
        if value not in grids and value not in weights:
            return
        exact = np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0)
        energy[value] += np.square(exact).sum()
        if grid := grids.get(value):
            rounded = np.rint(exact / grid.scale) * grid.scale
            lost[value, f"{grid.dtype.value} result"] += np.square(rounded - exact).sum()
        if found := weights.get(value):
            changed = list(operands)
            changed[found.position] = found.real()
            rounded = value.op.evaluate(*changed)
            lost[value, f"{found.type_name} weights"] += np.square(rounded - exact).sum()

    with np.errstate(all="ignore"):
        for _ in in_sequence(graph, samples, observe):
            pass
    losses: dict[str, float] = defaultdict(float)
    for (value, cause), squares in lost.items():
        if squares > _LEAST_LISTED_LOSS**2 * energy[value] > 0:
            key = f"{value.layer!r} in its {cause}"
            losses[key] = max(losses[key], math.sqrt(squares / energy[value]))
    worst = sorted(losses, key=lambda key: -losses[key])[:_MOST_LISTED_LAYERS]
    if not worst:
        return None
    listed = "; ".join(f"{key}, {losses[key]:.2%}" for key in worst)
    return f"The layers that lose most, each alone and relative to its result: {listed}."
