"""Translate a TFLite model to the DSL."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from diastole import dsl
from diastole.compiler.dsl.state import match_state
from diastole.compiler.importers import fixed_inputs, limits
from diastole.compiler.importers.floating.ops import InvalidError, Shape, UnsupportedError
from diastole.compiler.importers.tflite import variables
from diastole.compiler.importers.tflite.integer.graph import Graph
from diastole.compiler.importers.tflite.integer.translator import translate
from diastole.compiler.importers.tflite.integer.types import QUANTIZED
from diastole.compiler.importers.tflite.model import STORED_TYPES, Model, Tensor
from diastole.compiler.importers.tflite.reader import read_model
from diastole.compiler.importers.tflite.recurrent import LSTMS
from diastole.dsa.errors import UserError, suggestion

if TYPE_CHECKING:
    from diastole.compiler.importers.floating.samples import Samples

_DECISIVE = (
    *("CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"),
    *("FULLY_CONNECTED", "BATCH_MATMUL", "SVDF", *LSTMS),
)
"""The layers with weights, whose type makes a model one of integers or of floats."""


def import_tflite(
    path: Path,
    *,
    shapes: Mapping[str, Shape] | None = None,
    const: fixed_inputs.Constants | None = None,
    signature: str | None = None,
    state: Mapping[str, str] | None = None,
    calibrate: Samples | None = None,
    weights: str | None = None,
    activations: str | None = None,
    allow_host: bool = False,
    runtime_addresses: bool = False,
) -> dsl.Workload:
    """The workload of a .tflite file. Float and hybrid models are quantized on the way."""
    entry = read_model(path, signature)
    model, notes = entry.model, list(entry.notes)
    inputs, outputs = entry.named(model.inputs), entry.named(model.outputs)
    resized = _input_shapes(model, inputs, shapes or {})
    fixed_inputs.check_names(path, const or {}, inputs)
    fixed = {}
    for name, given in (const or {}).items():
        x = inputs[name]
        fixed[x] = fixed_inputs.constant_for(path, name, given, resized.get(x, x.shape), x.dtype)
    model = model.with_constants(fixed)
    if state:
        free = {name: x for name, x in inputs.items() if x not in fixed}
        pairs = {outputs[y]: free[x] for y, x in match_state(state, outputs, free).items()}
        model = variables.with_feedback(model, pairs, resized)
        notes += _changes_of_scale(pairs)
    advice = "Check --shape." if shapes else "Export the model again."
    if not _computes_in_float(model):
        model = variables.in_integers(model)
    if _computes_in_float(model) or _keeps_floats(model):
        # The quantizer takes long to import.
        from diastole.compiler.importers.floating.quantization import to_workload
        from diastole.compiler.importers.tflite.real.translator import RealTranslation

        real = RealTranslation(model, resized, runtime_addresses=runtime_addresses)
        real.run(allow_host=allow_host, advice=advice)
        return to_workload(
            real.graph(),
            path,
            calibrate,
            dict.fromkeys([*notes, *real.notes]),
            weights=weights or "int8",
            activations=activations or "int8",
            runtime_addresses=runtime_addresses,
        )
    if calibrate is not None:
        notes.append("The model is quantized already, so the calibration samples are unused.")
    if weights or activations:
        notes.append("The model is quantized already, so --weights and --activations are unused.")
    graph = Graph(model, resized, translate, runtime_addresses=runtime_addresses)
    graph.notes += notes
    graph.run(allow_host=allow_host, advice=advice)
    try:
        return graph.workload(path.stem)
    except (InvalidError, UnsupportedError) as error:
        raise UserError(f"{path}: {error}.") from error


def _computes_in_float(model: Model) -> bool:
    """Whether a layer with weights does, or if there is none, everything does."""
    operators = model.every_operator()
    if layers := [operator for operator in operators if operator.kind in _DECISIVE]:
        return any(t.dtype == "float32" for operator in layers for t in operator.outputs)
    types = {t.dtype for operator in operators for t in operator.outputs}
    types |= {tensor.dtype for tensor in model.inputs}
    return "float32" in types and types.isdisjoint(QUANTIZED)


def _keeps_floats(model: Model) -> bool:
    """Whether floats pass from run to run, or from step to step of a loop."""
    keepers = [o for o in model.every_operator() if o.kind in ("READ_VARIABLE", "WHILE")]
    return any(tensor.dtype == "float32" for operator in keepers for tensor in operator.outputs)


def _changes_of_scale(pairs: Mapping[Tensor, Tensor]) -> list[str]:
    return [
        f"{output.name!r} is fed back to {fed.name!r} as it is stored, though their scales differ."
        for output, fed in pairs.items()
        if not output.has_grid_of(fed)
    ]


def _input_shapes(
    model: Model, inputs: Mapping[str, Tensor], shapes: Mapping[str, Shape]
) -> dict[Tensor, Shape]:
    for name, shape in shapes.items():
        if name not in inputs:
            raise UserError(f"{model.path}: there is no input {name!r}. {suggestion(name, inputs)}")
        if len(shape) != len(inputs[name].shape) or min(shape, default=1) < 1:
            raise UserError(
                f"{model.path}: input {name!r} has a shape like {list(inputs[name].shape)}, so it "
                f"cannot be {list(shape)}. Give a positive size for each dimension."
            )
        limits.check_shape(f"{model.path}: input {name!r}", shape)
    resized = {inputs[name]: shape for name, shape in shapes.items()}
    for tensor in model.inputs:
        if tensor.dtype not in STORED_TYPES or 0 in tensor.shape:
            raise UserError(
                f"{model.path}: input {tensor.name!r} is {tensor.dtype}{list(tensor.shape)}. "
                "Export the model with arrays of 8 bits or more as its inputs."
            )
        if -1 in tensor.signature[1:] and tensor not in resized:
            wanted = "x".join("N" if extent < 0 else str(extent) for extent in tensor.signature)
            raise UserError(
                f"{model.path}: input {tensor.name!r} has dynamic dimensions. "
                f"Fix them with --shape {tensor.name}={wanted}, with a number for each N."
            )
    return resized
