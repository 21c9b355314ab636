"""From a real-valued graph to a workload: the passes in order, and what the user is told."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from diastole import dsl
from diastole.compiler.importers.floating import accuracy, calibration, layout, ops, patterns
from diastole.compiler.importers.floating.boundary import host_type
from diastole.compiler.importers.floating.graph import Graph, in_order
from diastole.compiler.importers.floating.grids import Grids
from diastole.compiler.importers.floating.heads import share_repeated_heads
from diastole.compiler.importers.floating.lowering import Lowering
from diastole.compiler.importers.floating.precision import Precision
from diastole.compiler.importers.floating.samples import Samples, origin
from diastole.compiler.importers.floating.state import caches, with_state
from diastole.compiler.importers.floating.weights import Weights
from diastole.dsa.errors import UserError

_SAMPLES_FOR_LAYERS = 4
"""The losses of single layers settle on few samples, unless state must build up first."""


def to_workload(
    graph: Graph,
    path: Path,
    calibrate: Samples | None,
    notes: Iterable[str] = (),
    *,
    weights: str = "int8",
    activations: str = "int8",
    state: Mapping[str, str] | None = None,
    runtime_addresses: bool = False,
    oracle: accuracy.Oracle | None = None,
) -> dsl.Workload:
    """`path` is the model's file, for its name and for messages."""
    precision = Precision(weights, activations)
    original = with_state(graph, state) if state else graph
    _check_work(original, path)
    notes = [*notes, *dict.fromkeys(map(str, caches(graph, state or {}).values()))]
    # Once transpositions have cancelled, the pieces of a pattern are neighbours.
    graph = patterns.recognize(layout.sink_transposes(share_repeated_heads(original)))
    measured = None
    if calibrate is not None:
        # Error feedback pays where the weights are coarser than the activations.
        measured = calibration.calibrate(graph, calibrate, with_moments=weights != activations)
    grids = Grids(graph, measured.ranges if measured else None, activations)
    rounding = Weights(weights, measured.moments if measured else None)
    lowering = Lowering(graph, grids, rounding, runtime_addresses=runtime_addresses)
    lowering.run(str(path))
    if not lowering.boundary.outputs:
        raise UserError(f"{path}: the model leaves the accelerator nothing to compute.")
    workload = dsl.Workload(
        lowering.boundary.outputs,
        name=path.stem,
        inputs=lowering.boundary.inputs,
        updates=lowering.updates,
        host=lowering.boundary.host(),
        notes=[*notes, *_assumptions(lowering, grids, rounding, precision)],
        meaningful=not grids.guessed,
    )
    if calibrate is None or measured is None:
        return workload
    checked = accuracy.samples_to_check(measured.samples, workload)
    reference, expected, doubts = accuracy.expected_outputs(original, checked, oracle)
    errors = accuracy.output_errors(graph, workload, checked, expected, reference)
    few = checked if graph.states else checked[:_SAMPLES_FOR_LAYERS]
    losses = accuracy.layer_losses(graph, few, grids.chosen, rounding.rounded)
    workload.error = max(error.relative_rms for error in errors)
    workload.notes += (
        f"Quantized to {precision}, calibrated on {len(measured.samples)} samples "
        f"{'in sequence ' if graph.states else ''}from {origin(calibrate)}.",
        *doubts,
        *([losses] if losses else []),
        *(error.sentence for error in errors),
    )
    return workload


def _check_work(graph: Graph, path: Path) -> None:
    if all(value.is_constant or host_type(value) for value in graph.values):
        raise UserError(f"{path}: the model leaves the accelerator nothing to compute.")
    if not graph.states:
        return
    # The program runs again after such a step, which would move the state on twice.
    hosted = [value for value in graph.values if isinstance(value.op, ops.Hosted)]
    for value in hosted:
        is_state = any(value is state.after for state in graph.states)
        feeds_accelerator = is_state or not all(map(host_type, graph.consumers[value]))
        if feeds_accelerator and not all(map(host_type, in_order([value]))):
            raise UserError(
                f"{path}: node {value.layer!r} runs on the host between two parts on the "
                "accelerator, so the model cannot keep state there. Leave out --state, and feed "
                "the outputs back yourself."
            )


def _assumptions(
    lowering: Lowering, grids: Grids, rounding: Weights, precision: Precision
) -> list[str]:
    said = [
        f"{lowering.boundary.name_of(mask)!r} is taken to be a mask of zeros and ones."
        for mask in lowering.forms.masks
        if host_type(mask) != "bool"
    ]
    if grids.guessed:
        said.append(
            f"The model computes in floating point from {grids.guessed!r} on, so {precision} is "
            "assumed. Cycles, area and energy hold, but output values mean nothing: pass "
            "--calibrate samples.npz to quantize it for real."
        )
    if precision.weights != "int8" and not rounding.rounded:
        said.append("--weights applies only to float weights, and the model has none.")
    return said
