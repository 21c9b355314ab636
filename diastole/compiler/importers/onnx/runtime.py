"""What is asked of ONNX Runtime: nodes that are not translated, and a whole model's outputs."""

import importlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from diastole.compiler.importers.floating.graph import Value
from diastole.compiler.importers.floating.ops import Array, Shape
from diastole.compiler.importers.floating.samples import Sample
from diastole.compiler.importers.floating.state import Cache
from diastole.compiler.importers.onnx import reader

Result = tuple[Shape, str]
_T = TypeVar("_T")
_NEWEST_IR = 10
"""ONNX Runtime refuses files newer than itself, and one node needs nothing that came later."""


def names_read(node: onnx.NodeProto) -> list[str]:
    """The node's operands, and what its subgraphs take from outside themselves."""
    names = [name for name in node.input if name]
    for graph in reader.subgraphs(node):
        local = {info.name for info in graph.input} | {tensor.name for tensor in graph.initializer}
        local.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in names_read(inner)]
        names += [name for name in read + [y.name for y in graph.output] if name not in local]
    return list(dict.fromkeys(names))


def single_node(
    model: onnx.ModelProto, node: onnx.NodeProto, operands: Mapping[str, tuple[Value, str]]
) -> onnx.ModelProto:
    """`node` alone. Constant operands are stored in it, and the others are its inputs in order."""
    graph = onnx.GraphProto(name="host", node=[node])
    for name, (value, dtype) in operands.items():
        if value.is_constant:
            graph.initializer.append(numpy_helper.from_array(value.data.astype(dtype), name))
        else:
            code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            graph.input.append(helper.make_tensor_value_info(name, code, value.shape))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)
    version = min(max(model.ir_version, 4), _NEWEST_IR)
    return onnx.ModelProto(ir_version=version, opset_import=model.opset_import, graph=graph)


def static_result(info: onnx.ValueInfoProto, sizes: Mapping[str, int]) -> Result | None:
    """The shape and type that `info` declares, if it leaves nothing open."""
    declared, code = reader.declared_shape(info), info.type.tensor_type.elem_type
    if declared is None or code not in helper.get_all_tensor_dtypes():
        return None
    shape = tuple(sizes.get(side, 0) if isinstance(side, str) else side for side in declared)
    dtype = reader.element_type(code)
    return (shape, dtype) if all(shape) and reader.is_plain(dtype) else None


def inferred_results(model: onnx.ModelProto) -> dict[str, Result]:
    """The outputs whose shapes follow from the inputs' by ONNX's rules, or by ONNX Runtime's."""
    try:
        outputs = list(onnx.shape_inference.infer_shapes(model).graph.output)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return {}
    if model.graph.node[0].domain == "com.microsoft":
        outputs = _attempt(model, lambda session: [*map(_info, session.get_outputs())]) or []
    return {info.name: found for info in outputs if (found := static_result(info, {}))}


def _info(argument: Any) -> onnx.ValueInfoProto:
    code = getattr(onnx.TensorProto, argument.type.removeprefix("tensor(")[:-1].upper(), 0)
    return helper.make_tensor_value_info(argument.name, code, argument.shape or None)


def can_run(model: onnx.ModelProto) -> bool:
    return _attempt(model, lambda _: True) is not None


def is_valid(model: onnx.ModelProto) -> bool:
    """Whether a model of one node keeps to its operator's specification."""
    if model.graph.node[0].domain == "com.microsoft":
        return can_run(model)
    context = onnx.checker.C.CheckerContext()
    context.ir_version = model.ir_version
    context.opset_imports = {"": reader.opset(model)}
    try:
        onnx.checker.check_node(model.graph.node[0], context)
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return False
    return can_run(model)


def run_in_sequence(
    model: onnx.ModelProto | Path,
    fixed: Mapping[str, Array],
    fed_back: Mapping[str, str],
    caches: Mapping[str, Cache],
    samples: list[Sample],
) -> list[Sample] | None:
    """A whole model's outputs. `fixed` has the constant inputs, and each state's first value."""

    def run(session: Any) -> list[Sample]:
        names = [reader.text(output.name) for output in session.get_outputs()]
        last_sides = {x.name: x.shape[-1] for x in session.get_inputs() if x.shape}
        given, runs = dict(fixed), []
        for number, sample in enumerate(samples):
            inputs = {**given, **sample}
            if caches:
                inputs = _as_filled(inputs, caches, last_sides, number)
            arrays = {name: np.array(x, order="C") for name, x in inputs.items()}
            outputs = dict(zip(names, session.run(None, arrays), strict=True))
            given |= {name: outputs[output] for output, name in fed_back.items()}
            runs.append({k: y for k, y in outputs.items() if fed_back.get(k) not in caches})
        return runs

    return _attempt(model, run)


def _as_filled(
    inputs: Sample, caches: Mapping[str, Cache], last_sides: Mapping[str, object], run: int
) -> Sample:
    """The caches, and any mask over them, cut to the tokens so far, as a decoder is really run."""
    cache = next(iter(caches.values()))
    past = run % (cache.capacity // cache.step) * cache.step
    cut = dict(inputs)
    for name, x in inputs.items():
        if name in caches:
            cut[name] = x.take(range(past), caches[name].axis)
        elif x.shape[-1:] == (cache.capacity,) and not isinstance(last_sides.get(name), int):
            cut[name] = x[..., : past + cache.step]
    return cut


def fold(model: onnx.ModelProto) -> list[Array] | None:
    """The results of a node whose operands are all constant."""
    results = _attempt(model, lambda session: list(session.run(None, {})))
    return results if results and all(isinstance(x, np.ndarray) for x in results) else None


def _attempt(model: onnx.ModelProto | Path, use: Callable[[Any], _T]) -> _T | None:
    """What `use` makes of a session, or None if ONNX Runtime is missing or refuses."""
    try:
        runtime = importlib.import_module("onnxruntime")
    except ImportError:
        return None
    state = runtime.capi.onnxruntime_pybind11_state
    refusals = [x for x in vars(state).values() if isinstance(x, type) and issubclass(x, Exception)]
    expected: tuple[type[Exception], ...] = (*refusals, RuntimeError, ValueError)
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    # Fused kernels approximate, and those for int8 saturate on some processors.
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    try:
        contents = str(model) if isinstance(model, Path) else model.SerializeToString()
        providers = ["CPUExecutionProvider"]
        return use(runtime.InferenceSession(contents, options, providers, enable_fallback=0))
    except expected:
        return None
