"""Import a PyTorch module or a .pt2 file, through PyTorch's own exporter to ONNX."""

import ast
import contextlib
import importlib
import importlib.util
import logging
import os
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from diastole import dsl
from diastole.compiler.importers import limits
from diastole.compiler.importers.onnx.importer import import_onnx
from diastole.dsa.errors import UserError, install_command

_LOGGERS = ("torch.onnx", "torch.export", "torch._export", "onnxscript", "onnx_ir")


def import_pytorch(source: Any, example_inputs: Any = None, **options: Any) -> dsl.Workload:
    """The workload of a module, an `ExportedProgram`, or the .pt2 file of one.

    `example_inputs` are a module's arguments: one, a tuple, or a dict by name. `options` are those
    of `import_onnx`.
    """
    is_file = isinstance(source, str | os.PathLike)
    name = os.fspath(source) if is_file else type(source).__name__
    if is_file:
        _check_archive(Path(source))
    if not all(map(importlib.util.find_spec, ("torch", "onnx", "onnxscript"))):
        raise UserError(f"{name}: reading PyTorch needs an extra: {install_command('torch')}.")
    torch = importlib.import_module("torch")
    with _quiet():
        program = _exported(
            torch, name, _loaded(torch, name) if is_file else source, example_inputs
        )
    if changed := list(program.exported_program.graph_signature.buffers_to_mutate.values()):
        raise UserError(
            f"{name}: it changes its buffer {changed[0]!r} as it runs, which the export would "
            "lose. Export it after .eval(). For a state, take it as an argument, return its new "
            "value, and pair the two with --state."
        )
    _name_outputs(program)
    _name_layers(program)
    return import_onnx(program.model_proto, name=name, **options)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own internals, and of optional packages that are missing."""
    loggers = {logger: logger.level for logger in map(logging.getLogger, _LOGGERS)}
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)


def _check_archive(path: Path) -> None:
    """Before PyTorch is imported, which takes seconds."""
    try:
        with zipfile.ZipFile(path) as archive:
            entries = archive.infolist()
    except OSError as error:
        raise UserError(f"{path}: cannot read: {error.strerror or error}.") from error
    except zipfile.BadZipFile as error:
        raise UserError(
            f"{path}: not a .pt2 archive, or a truncated one. Write it with torch.export.save."
        ) from error
    if sum(entry.file_size for entry in entries) > limits.MAX_FILE_BYTES:
        raise _too_large(str(path))
    if any(entry.filename.endswith("/data.pkl") for entry in entries):
        raise UserError(
            f"{path}: it is a checkpoint or TorchScript. Build the module, and write it with "
            "torch.export.save(torch.export.export(module, example_inputs), path)."
        )


def _too_large(name: str) -> UserError:
    return UserError(
        f"{name}: its weights are over the limit of {limits.MAX_FILE_BYTES:,} bytes. Write it with "
        "torch.onnx.export, which keeps them in a file of their own, and give the .onnx file."
    )


def _loaded(torch: Any, path: str) -> Any:
    try:
        return torch.export.load(path)
    except Exception as error:  # PyTorch gives no narrower type for a file that it cannot read.
        raise UserError(
            f"{path}: PyTorch {torch.__version__} cannot load it ({_first_cause(error)}). Write "
            "it again with torch.export.save from this version."
        ) from error


def _exported(torch: Any, name: str, model: Any, example_inputs: Any) -> Any:
    """An `ONNXProgram`. A module is exported for inference, and left in the mode that it had."""
    is_module = isinstance(model, torch.nn.Module)
    if is_module and example_inputs is None:
        raise UserError(f"{name}: a module needs example inputs. Give (module, example_inputs).")
    tensors = (model.state_dict() if is_module else model.state_dict).values()
    if sum(x.nbytes for x in tensors if torch.is_tensor(x)) >= limits.MAX_FILE_BYTES:
        raise _too_large(name)

    def as_tensor(item: Any) -> Any:
        return torch.tensor(item) if isinstance(item, np.ndarray) else item

    arguments, keywords = [], {}
    if isinstance(example_inputs, Mapping):
        keywords = {key: as_tensor(item) for key, item in example_inputs.items()}
    elif example_inputs is not None:
        listed = example_inputs if isinstance(example_inputs, tuple | list) else [example_inputs]
        arguments = [as_tensor(item) for item in listed]
    modes = {part: part.training for part in model.modules()} if is_module else {}
    try:
        for part in modes:
            part.training = False
        return torch.onnx.export(
            model, tuple(arguments), kwargs=keywords, dynamo=True, verbose=False
        )
    except (torch.onnx.OnnxExporterError, TypeError, ValueError) as error:
        raise UserError(
            f"{name}: PyTorch cannot export it: {_first_cause(error)}. Check the example inputs, "
            "and see torch.onnx.export(..., report=True) for more."
        ) from error
    finally:
        for part, training in modes.items():
            part.training = training


def _first_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")


def _name_outputs(program: Any) -> None:
    """By their keys if a dict is returned, and else `output`, or `output_0`, `output_1` and so on.

    The exporter names each after the last operator, which a user cannot foresee.
    """
    graph, layout = program.model.graph, program.exported_program.call_spec.out_spec
    count = len(graph.outputs)
    names = ["output"] if count == 1 else [f"output_{number}" for number in range(count)]
    returned = layout.unflatten(range(count)) if layout.num_leaves == count else None
    if isinstance(returned, Mapping) and list(returned.values()) == list(range(count)):
        names = [str(key) for key in returned]
    taken = {
        value.name for node in graph.all_nodes() for value in (*node.inputs, *node.outputs) if value
    }
    taken -= {output.name for output in graph.outputs}
    for output, name in zip(graph.outputs, names, strict=True):
        output.name = f"{name}_out" if name in taken else name


def _name_layers(program: Any) -> None:
    """Each node after the submodule that it comes from, as in `layer1.0.conv1/conv2d_1`."""
    for node in program.model.graph:
        scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
        if len(scopes) > 1 and scopes[-2]:
            node.name = f"{scopes[-2]}/{node.name.removeprefix('node_')}"
