"""Import an ONNX model, from a file or from memory."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from diastole import dsl
from diastole.compiler.importers import fixed_inputs, limits
from diastole.dsa.errors import UserError, install_command

if TYPE_CHECKING:
    import onnx

    from diastole.compiler.importers.floating.samples import Samples


def import_onnx(
    source: str | os.PathLike[str] | onnx.ModelProto,
    *,
    name: str | None = None,
    shapes: Mapping[str, tuple[int, ...]] | None = None,
    const: fixed_inputs.Constants | None = None,
    state: Mapping[str, str] | None = None,
    calibrate: Samples | None = None,
    weights: str = "int8",
    activations: str = "int8",
    allow_host: bool = False,
    runtime_addresses: bool = False,
) -> dsl.Workload:
    """The workload of a quantized or float model. `name` is for one that has no file."""
    if importlib.util.find_spec("onnx") is None:
        raise UserError(f"{source}: reading ONNX needs an extra: {install_command('onnx')}.")
    from diastole.compiler.importers.floating.accuracy import Oracle
    from diastole.compiler.importers.floating.quantization import to_workload
    from diastole.compiler.importers.floating.state import caches, fed_back
    from diastole.compiler.importers.onnx import reader, runtime
    from diastole.compiler.importers.onnx.inputs import read_inputs
    from diastole.compiler.importers.onnx.translator import Translator

    if isinstance(source, str | os.PathLike):
        source = path = Path(source)
        model = reader.read_model(path)
    else:
        path = Path(name or "model")
        model = reader.from_memory(path, source)
    inputs = read_inputs(path, model.graph, shapes or {}, const or {})
    translator = Translator(path, model, inputs)
    graph = translator.translate()
    notes = list(dict.fromkeys(translator.notes))
    if translator.problems:
        if not allow_host:
            raise limits.unsupported_nodes(path, translator.problems)
        listed = "; ".join(translator.problems)
        notes.append(f"Left to the host, whose time is not counted: {listed}.")
    pairs = fed_back(graph, state or {})
    unsampled = {
        label: value.data if value.is_constant else np.zeros(value.shape, dtype)
        for label, (value, dtype) in inputs.values.items()
        if value.is_constant or label in pairs.values()
    }
    run = partial(runtime.run_in_sequence, source, unsampled, pairs, caches(graph, pairs))
    return to_workload(
        graph,
        path,
        calibrate,
        notes,
        weights=weights,
        activations=activations,
        state=state,
        runtime_addresses=runtime_addresses,
        oracle=Oracle("ONNX Runtime", run),
    )
