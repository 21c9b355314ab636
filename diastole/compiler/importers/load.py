"""Turn whatever names a workload into one: a model, a layer table, a script or a built-in."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from diastole.compiler.importers.floating.precision import ACTIVATION_TYPES, WEIGHT_TYPES
from diastole.compiler.importers.language.files import is_language_model
from diastole.dsa.errors import UserError
from diastole.dsa.knobs import Choice

if TYPE_CHECKING:
    from diastole.compiler.dsl.workload import Workload

SUFFIXES = (".tflite", ".onnx", ".pt2", ".csv", ".mlir", ".py")
_OTHER_SPELLINGS = {".lite": ".tflite", ".tsv": ".csv"}
_FRAMEWORK_SUFFIXES = (".pt", ".pth", ".h5", ".keras", ".pb", ".safetensors", ".ckpt", ".pte")
_PRECISIONS = {
    "weights": Choice(WEIGHT_TYPES, "what a float model's weights become"),
    "activations": Choice(ACTIVATION_TYPES, "what a float model's activations become"),
}
_APPLIES_TO = {
    "shapes": ("--shape", "model files"),
    "calibrate": ("--calibrate", "float models"),
    "const": ("--const", "TFLite, ONNX and PyTorch models"),
    "signature": ("--signature", "TFLite models"),
    "weights": ("--weights", "float models"),
    "activations": ("--activations", "float models"),
    "context": ("--context", "language models"),
    "example_inputs": ("example_inputs", "PyTorch modules"),
}
"""For the note on a setting that a workload has no use for."""
_OF_MODELS = (
    *("shapes", "calibrate", "allow_host", "const", "state"),
    *("weights", "activations", "runtime_addresses"),
)


def load_workload(
    spec: Any,
    *,
    shapes: Mapping[str, int | Iterable[int]] | None = None,
    calibrate: Any = None,
    allow_host: bool = False,
    const: Mapping[str, Any] | None = None,
    signature: str | None = None,
    state: Mapping[str, str] | None = None,
    weights: str | None = None,
    activations: str | None = None,
    context: int | None = None,
    example_inputs: Any = None,
    runtime_addresses: bool = False,
) -> Workload:
    """The workload in a file, a model in memory, or a built-in such as `heat2d:size=64`.

    A model in memory is an `onnx.ModelProto`, or a `torch.nn.Module` with `example_inputs`; the
    two may also come as a pair. `shapes` fixes a model's inputs and `const` their values.
    `calibrate` gives the samples that a float model is quantized with, to `weights` and
    `activations`. `state` maps outputs to the inputs that they are fed back to. `allow_host`
    leaves operators outside the DSL to the host, and so are embedding lookups left, unless the
    machine has `runtime_addresses`. A language model, `hf:ORG/NAME` or a folder, is one step of
    decoding with `context` tokens in all. Each importer's libraries load only when it is used.
    """
    if _is_module_with_inputs(spec):
        spec, example_inputs = spec
    settings = {
        "shapes": {name: _shape(name, sizes) for name, sizes in (shapes or {}).items()} or None,
        "calibrate": Path(calibrate) if _is_path(calibrate) else calibrate,
        "allow_host": allow_host or None,
        "const": const or None,
        "signature": signature,
        "state": state or None,
        "weights": weights,
        "activations": activations,
        "context": context,
        "example_inputs": example_inputs,
        "runtime_addresses": runtime_addresses or None,
    }
    given = {name: value for name, value in settings.items() if value is not None}
    for name in _PRECISIONS.keys() & given.keys():
        _PRECISIONS[name].check(name, given[name])
    workload = _import(spec, given)
    if "state" in given:
        from diastole import dsl

        workload = dsl.with_state(workload, given["state"])
    for flag, kinds in (_APPLIES_TO[name] for name in given if name in _APPLIES_TO):
        workload.notes += (f"{flag} applies only to {kinds}, so it is unused.",)
    return workload


def is_one_workload(source: object) -> bool:
    """Whether `source` is not a list of several. A module with its example inputs is one."""
    return not isinstance(source, list | tuple) or _is_module_with_inputs(source)


def _import(spec: Any, given: dict[str, Any]) -> Workload:
    """Takes from `given` the settings that the importer uses."""

    def take(*names: str) -> dict[str, Any]:
        return {name: given.pop(name) for name in names if name in given}

    if is_language_model(spec):
        from diastole.compiler.importers.language.importer import import_language_model

        return import_language_model(spec, **take("context", "calibrate", "weights", "activations"))
    suffix = ""
    if _is_path(spec):
        suffix = _OTHER_SPELLINGS.get(Path(spec).suffix.lower(), Path(spec).suffix.lower())
    model = Path(spec) if _is_path(spec) else spec
    if suffix == ".tflite":
        from diastole.compiler.importers.tflite.importer import import_tflite

        return import_tflite(model, **take(*_OF_MODELS, "signature"))
    if suffix == ".onnx" or _is_instance(spec, "onnx", "ModelProto"):
        from diastole.compiler.importers.onnx.importer import import_onnx

        return import_onnx(model, **take(*_OF_MODELS))
    in_pytorch = (("torch.nn", "Module"), ("torch.export", "ExportedProgram"))
    if suffix == ".pt2" or any(_is_instance(spec, *kind) for kind in in_pytorch):
        from diastole.compiler.importers.pytorch import import_pytorch

        return import_pytorch(model, given.pop("example_inputs", None), **take(*_OF_MODELS))
    if suffix == ".mlir":
        from diastole.compiler.importers.mlir.importer import import_mlir

        return import_mlir(model, shapes=given.pop("shapes", {}))
    if not _is_path(spec):
        raise UserError(
            "A workload is a dsl.Workload, a file, a built-in name, an onnx.ModelProto or a "
            f"torch.nn.Module, not {type(spec).__name__}."
        )
    return _load_with_fixed_shapes(spec, model, suffix)


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_instance(value: object, module: str, kind: str) -> bool:
    """Nothing is of a class whose module was never imported, so this imports none."""
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def _is_module_with_inputs(source: object) -> bool:
    if not isinstance(source, tuple) or len(source) != 2:
        return False
    return _is_instance(source[0], "torch.nn", "Module") and not _is_instance(
        source[1], "torch.nn", "Module"
    )


def _shape(name: str, sizes: int | Iterable[int]) -> tuple[int, ...]:
    try:
        shape = tuple(map(operator.index, sizes if isinstance(sizes, Iterable) else [sizes]))
    except TypeError:
        shape = (-1,)
    if min(shape, default=0) < 0:
        raise UserError(f"The shape of {name!r} must be whole numbers from 0 up, not {sizes!r}.")
    return shape


def _load_with_fixed_shapes(spec: str | os.PathLike[str], path: Path, suffix: str) -> Workload:
    if suffix == ".csv":
        from diastole.compiler.importers.layer_table import import_layer_table

        return import_layer_table(path)
    if suffix == ".py":
        from diastole.compiler.importers.script import import_script

        return import_script(path)
    from diastole.compiler.workloads import catalog

    name = os.fspath(spec)
    looks_like_a_file = os.path.exists(path) or path.name != name or suffix[1:2].isalpha()
    if catalog.is_builtin(name) or not looks_like_a_file:
        return catalog.build_from_spec(name)
    if suffix in _FRAMEWORK_SUFFIXES:
        raise UserError(
            f"{path}: a {suffix} file cannot be read. Export it to ONNX, TFLite or .pt2."
        )
    cause = "the suffix does not say what it is" if os.path.exists(path) else "no such file"
    raise UserError(
        f"{path}: {'this is a folder' if os.path.isdir(path) else cause}. A workload is a file "
        f"that ends in {', '.join(SUFFIXES)}, the name of a built-in, or a language model: "
        "hf:ORG/NAME or a folder with config.json."
    )
