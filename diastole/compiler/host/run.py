"""Compute a model's values: the host's steps in order, with the accelerator between them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from diastole.compiler.host import litert, onnx_runtime
from diastole.compiler.host.ports import Array, Declared, Port, check_inputs, port_of
from diastole.compiler.host.steps import Host, Step
from diastole.dsa.errors import UserError

Accelerator = Callable[[dict[str, Array]], Mapping[str, Array]]


def run_with_host(
    host: Host | None,
    slots: Iterable[Declared],
    user_inputs: Mapping[str, npt.ArrayLike],
    accelerator: Accelerator,
    state: dict[str, list[Array]] | None = None,
) -> dict[str, Array]:
    """The user's outputs for the user's inputs. `slots` are the accelerator's inputs.

    A host operator in the middle of a model cuts it, but the pieces stay one program. That program
    runs again whenever a step needs an output and some input has changed, and its last run has the
    final value of every input. The host's own operators keep their variables in `state`, which
    starts empty; without it they start afresh.
    """
    fed = [port_of(slot) for slot in slots]
    if host is None:
        return dict(accelerator(check_inputs(fed, user_inputs)))
    if obstacles := host.obstacles():
        raise UserError(
            "The model can be timed, but its values cannot be computed:\n  "
            + "\n  ".join(obstacles)
        )
    values = check_inputs(host.inputs, user_inputs)
    fed_names, kept = {port.name for port in fed}, {} if state is None else state
    computed: Mapping[str, Array] | None = None

    def fresh() -> Mapping[str, Array]:
        nonlocal computed
        if computed is None:
            computed = accelerator({port.name: _or_zeros(values, port) for port in fed})
        return computed

    for step in host.steps:
        operands = [values[name] if name in values else fresh()[name] for name in step.operands]
        for port, result in zip(step.results, _execute(step, operands, kept), strict=True):
            values[port.name] = _fitted(step, port, result)
            if port.name in fed_names:
                computed = None
    values = {**fresh(), **values}
    return {port.name: values[port.name].reshape(port.shape) for port in host.outputs}


def _execute(step: Step, operands: list[Array], state: dict[str, list[Array]]) -> list[Array]:
    if step.kind == "onnx":
        return onnx_runtime.run_step(step, operands)
    if step.kind == "tflite":
        return litert.run_step(step, operands, state)
    values, dtype = operands[0], np.dtype(step.results[0].dtype)
    match step.kind:
        case "view":
            return [np.ascontiguousarray(values).view(dtype)]
        case "rebase":
            return [values.astype(np.int16) + (128 if dtype == np.uint8 else -128)]
        case "quantize":
            return [_quantize(step, values, dtype)]
        case "dequantize":
            steps = values.astype(np.int64) - step.attributes["zero_point"]
            return [steps * np.asarray(step.attributes["scale"], np.float64)]
        case "gather":
            return [_gather(step, values)]
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        if not limits.min <= values.min().item() <= values.max().item() <= limits.max:
            raise UserError(f"{step.operands[0]!r} holds values that do not fit {dtype}.")
    return [values]


def _quantize(step: Step, values: Array, dtype: np.dtype[Any]) -> Array:
    with np.errstate(over="ignore"):
        steps = (values.astype(np.float32) / np.float32(step.attributes["scale"])).astype(float)
    even = step.attributes.get("ties") == "even"
    rounded = np.rint(steps) if even else np.trunc(steps + np.copysign(0.5, steps))
    limits = np.iinfo(dtype)
    return np.asarray(np.clip(rounded + step.attributes["zero_point"], limits.min, limits.max))


def _gather(step: Step, indices: Array) -> Array:
    axis = step.attributes.get("axis", 0)
    rows = step.data.shape[axis]
    outside = indices[(indices < -rows) | (indices >= rows)]
    if outside.size:
        raise UserError(
            f"{step.label}: index {outside.flat[0]} is outside the table of {rows:,} rows."
        )
    return np.asarray(np.take(step.data, indices, axis))


def _fitted(step: Step, port: Port, result: Array) -> Array:
    if np.size(result) != np.prod(port.shape):
        raise UserError(
            f"{step.label}: its result has shape {list(np.shape(result))}, but the model declares "
            f"{list(port.shape)}. Shapes that depend on values are not supported."
        )
    return np.asarray(result).astype(port.dtype).reshape(port.shape)


def _or_zeros(values: Mapping[str, Array], port: Port) -> Array:
    if port.name in values:
        return values[port.name].reshape(port.shape)
    return np.zeros(port.shape, port.dtype)
