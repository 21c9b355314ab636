"""Turn whatever names a workload into one: a model, a layer table, a script or a built-in."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from diastole.dsa.errors import UserError

if TYPE_CHECKING:
    from diastole.compiler.dsl.workload import Workload

SUFFIXES = (".tflite", ".onnx", ".csv", ".mlir", ".py")
_OTHER_SPELLINGS = {".lite": ".tflite", ".tsv": ".csv"}
_FRAMEWORK_SUFFIXES = (".pt", ".pth", ".h5", ".keras", ".pb", ".safetensors", ".ckpt", ".pte")


def load_workload(
    spec: str | os.PathLike[str],
    *,
    shapes: Mapping[str, tuple[int, ...]] | None = None,
    calibrate: str | os.PathLike[str] | None = None,
    allow_host: bool = False,
) -> Workload:
    """The workload in a file, or the built-in with a name such as `heat2d:size=64`.

    `shapes` fixes a model's inputs, `calibrate` names the samples that a float model is quantized
    with, and `allow_host` leaves operators outside the DSL to the host. Each importer's libraries
    load only when it is used.
    """
    path, given = Path(spec), dict(shapes or {})
    suffix = _OTHER_SPELLINGS.get(path.suffix.lower(), path.suffix.lower())
    samples = None if calibrate is None else Path(calibrate)
    if suffix == ".tflite":
        from diastole.compiler.importers.tflite.importer import import_tflite

        return import_tflite(path, shapes=given, calibrate=samples, allow_host=allow_host)
    if suffix == ".onnx":
        from diastole.compiler.importers.onnx.importer import import_onnx

        return import_onnx(path, shapes=given, calibrate=samples, allow_host=allow_host)
    if suffix == ".mlir":
        from diastole.compiler.importers.mlir.importer import import_mlir

        workload = import_mlir(path, shapes=given)
    else:
        workload = _load_with_fixed_shapes(spec, path, suffix)
        if given:
            workload.notes += ("--shape applies only to model files, so it is unused.",)
    if samples:
        workload.notes += ("--calibrate applies only to float models, so it is unused.",)
    return workload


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
        raise UserError(f"{path}: a {suffix} file cannot be read. Export it to ONNX or TFLite.")
    cause = "the suffix does not say what it is" if os.path.exists(path) else "no such file"
    raise UserError(
        f"{path}: {'this is a folder' if os.path.isdir(path) else cause}. A workload is a file "
        f"that ends in {', '.join(SUFFIXES)}, or the name of a built-in."
    )
