"""Translate a TFLite model to the DSL."""

from collections.abc import Mapping
from pathlib import Path

from diastole import dsl
from diastole.compiler.importers import limits
from diastole.compiler.importers.floating.ops import UnsupportedError
from diastole.compiler.importers.tflite.integer.graph import BYTES, Graph
from diastole.compiler.importers.tflite.integer.translator import translate
from diastole.compiler.importers.tflite.reader import STORED_TYPES, Model, Tensor, read_model
from diastole.dsa.errors import UserError, suggestion

_WITH_WEIGHTS = (
    "CONV_2D",
    "CONV_3D",
    "DEPTHWISE_CONV_2D",
    "TRANSPOSE_CONV",
    "FULLY_CONNECTED",
    "BATCH_MATMUL",
)


def import_tflite(
    path: Path,
    *,
    shapes: Mapping[str, tuple[int, ...]],
    calibrate: Path | None = None,
    allow_host: bool = False,
) -> dsl.Workload:
    """The workload of a .tflite file. Float and hybrid models are quantized on the way."""
    model = read_model(path)
    resized = _input_shapes(model, shapes)
    advice = "Check --shape." if shapes else "Export the model again."
    if _is_float(model):
        # The quantizer needs SciPy, which takes long to import.
        from diastole.compiler.importers.floating.quantization import to_workload
        from diastole.compiler.importers.tflite.real.translator import RealTranslation

        real = RealTranslation(model, resized)
        real.run(RealTranslation.translate, allow_host=allow_host, advice=advice)
        return to_workload(real.graph(), path, calibrate, real.notes)
    integer = Graph(model, resized)
    if calibrate:
        integer.notes.append(
            "The model is quantized already, so the calibration samples are unused."
        )
    integer.run(translate, allow_host=allow_host, advice=advice)
    try:
        return integer.workload(path.stem)
    except (UnsupportedError, UserError) as error:
        raise UserError(f"{path}: {error}") from error


def _is_float(model: Model) -> bool:
    """Whether a layer with weights computes in float, or if there is none, everything does."""
    if layers := [operator for operator in model.operators if operator.kind in _WITH_WEIGHTS]:
        return any(t.dtype == "float32" for operator in layers for t in operator.outputs)
    types = {t.dtype for operator in model.operators for t in operator.outputs}
    types |= {tensor.dtype for tensor in model.inputs}
    return "float32" in types and types.isdisjoint((*BYTES, "int16"))


def _input_shapes(
    model: Model, shapes: Mapping[str, tuple[int, ...]]
) -> dict[Tensor, tuple[int, ...]]:
    inputs = {tensor.name: tensor for tensor in model.inputs}
    for name, shape in shapes.items():
        if name not in inputs:
            raise UserError(f"{model.path}: there is no input {name!r}. {suggestion(name, inputs)}")
        if len(shape) != len(inputs[name].shape) or min(shape, default=1) < 1:
            raise UserError(
                f"{model.path}: input {name!r} has a shape like {list(inputs[name].shape)}, so it "
                f"cannot be {list(shape)}. Give a positive size for each dimension."
            )
        limits.check_shape(f"{model.path}: input {name!r}", shape)
    for tensor in model.inputs:
        if tensor.dtype not in STORED_TYPES or 0 in tensor.shape:
            raise UserError(
                f"{model.path}: input {tensor.name!r} is {tensor.dtype}{list(tensor.shape)}. "
                "Export the model with arrays of 8 bits or more as its inputs."
            )
        if -1 in tensor.signature[1:] and tensor.name not in shapes:
            wanted = "x".join("N" if extent < 0 else str(extent) for extent in tensor.signature)
            raise UserError(
                f"{model.path}: input {tensor.name!r} has dynamic dimensions. "
                f"Fix them with --shape {tensor.name}={wanted}, with a number for each N."
            )
    return {inputs[name]: tuple(shape) for name, shape in shapes.items()}
