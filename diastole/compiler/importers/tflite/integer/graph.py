"""Where each tensor of a model lives while it is translated: the accelerator, the host or both."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from diastole import dsl
from diastole.compiler.dsl import ir
from diastole.compiler.dsl.evaluate import evaluate
from diastole.compiler.host import Host, Port, Step
from diastole.compiler.importers.floating.ops import (
    HostCall,
    Shape,
    UnsupportedError,
    require,
)
from diastole.compiler.importers.tflite.reader import Array, Model, Operator, Tensor
from diastole.compiler.importers.tflite.translation import Translation
from diastole.compiler.quantized.scales import Grid
from diastole.dsa.errors import UserError
from diastole.dsa.fixed import INT32_MAX, INT32_MIN

BYTES = ("int8", "uint8")
INTEGERS = ("int32", "int64")
_STORAGE = {**dict.fromkeys((*BYTES, "bool"), dsl.i8), **dict.fromkeys(INTEGERS, dsl.i32)}
_MAX_FOLDED_ELEMENTS = 1 << 20


class Graph(Translation):
    """On the accelerator uint8 is held as int8, 128 lower, bool as int8 and int64 as int32."""

    def __init__(self, model: Model, shapes: Mapping[Tensor, Shape]) -> None:
        super().__init__(model)
        self.steps: list[Step] = []
        self.readers: dict[Tensor, list[Operator]] = {}
        for operator in model.operators:
            for tensor in dict.fromkeys(filter(None, operator.inputs)):
                self.readers.setdefault(tensor, []).append(operator)
        self.ports = {t: Port(t.name, shapes.get(t, t.shape), t.dtype) for t in model.inputs}
        self.origins = {tensor: tensor for tensor in model.inputs}
        """The model's input that a tensor on the host holds the values of, if any."""
        self.absorbed: set[Operator] = set()
        """Operators that were translated together with an earlier one."""
        self._hosted = dict(self.ports)
        self._held: dict[Tensor, dsl.Tensor] = {}
        self._fixed = {t for t in model.tensors if t.data is not None and t not in self.ports}
        self._inputs: dict[Tensor, dsl.Tensor] = {}
        self._outputs: dict[str, dsl.Tensor] = {}
        self._names = {tensor.name for tensor in model.tensors}

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        place = self._held.get(tensor) or self._hosted.get(tensor) or tensor
        return place.shape

    def is_constant(self, tensor: Tensor) -> bool:
        return tensor in self._fixed

    def is_only_on_host(self, tensor: Tensor) -> bool:
        return tensor in self._hosted and tensor not in self._held

    def constant(self, tensor: Tensor) -> Array:
        """The values of a tensor that depends on no input, in the model's type."""
        if tensor.data is not None:
            return tensor.data
        if not self.is_constant(tensor):
            raise UnsupportedError(f"{tensor.name!r} must be a constant, but depends on the input")
        node = self._held[tensor].node
        if any(part.size > _MAX_FOLDED_ELEMENTS for part in ir.in_order([node])):
            raise UnsupportedError(f"the constant {tensor.name!r} is too large to work out")
        values = evaluate([node], {})[0]
        return (
            values.view(np.uint8) ^ 128 if tensor.dtype == "uint8" else values.astype(tensor.dtype)
        )

    def held(self, tensor: Tensor) -> dsl.Tensor:
        """The tensor on the accelerator, where it is brought if need be."""
        if tensor not in self._held:
            check_type(tensor)
            stored = tensor.data is not None and tensor not in self.ports
            self._held[tensor] = _constant(tensor) if stored else self._bring_in(tensor)
        return self._held[tensor]

    def hold(self, tensor: Tensor, value: dsl.Tensor, *, constant: bool) -> None:
        require(value.dtype is _STORAGE[tensor.dtype], f"its result cannot be {tensor.dtype}")
        self._held[tensor] = value
        if constant:
            self._fixed.add(tensor)

    def hosted(self, tensor: Tensor) -> Port:
        """The tensor on the host, where it is brought if need be."""
        if tensor not in self._hosted:
            self._hosted[tensor] = self._bring_out(tensor)
        return self._hosted[tensor]

    def host(
        self,
        kind: str,
        label: str,
        operands: list[Tensor],
        results: Mapping[Tensor, tuple[int, ...]],
        attributes: Mapping[str, Any] | None = None,
        payload: Callable[[], Array] | None = None,
    ) -> None:
        """Leave a step to the host."""
        names = tuple(self.hosted(tensor).name for tensor in operands)
        ports = {t: Port(t.name, shape, t.dtype) for t, shape in results.items()}
        self.steps.append(Step(kind, label, names, (*ports.values(),), attributes or {}, payload))
        self._hosted.update(ports)

    def cut(self, call: HostCall, operands: list[Tensor], results: tuple[Tensor, ...]) -> None:
        shapes = {tensor: shape for tensor, (shape, _) in zip(results, call.results, strict=True)}
        self.host(call.kind, call.label, operands, shapes, call.attributes, call.payload)

    def pass_through(self, tensor: Tensor) -> Tensor:
        """A twin of `tensor` that the accelerator has copied."""
        twin = replace(tensor, name=self._fresh(tensor.name, "copy"), data=None)
        self._held[twin] = self.held(tensor)
        return twin

    @property
    def has_outputs(self) -> bool:
        return bool(self._outputs)

    def workload(self, name: str) -> dsl.Workload:
        """The finished translation."""
        wanted = list(dict.fromkeys(self.model.outputs))
        outputs = tuple(self.hosted(tensor) for tensor in wanted)
        if not self._outputs:
            # A program needs an output, so the accelerator copies what the host has made.
            for tensor in (t for t in wanted if t.dtype in BYTES):
                self.hosted(self.pass_through(tensor))
        if not self._outputs:
            raise UserError(
                "no operator runs on the accelerator, so there is nothing to time. "
                "Export the model with int8 operators."
            )
        ordered = [self._inputs[t] for t in self.ports if t in self._inputs]
        ordered += [value for t, value in self._inputs.items() if t not in self.ports]
        plain = not self.steps and all(tensor in self._inputs for tensor in self.ports)
        plain &= [port.name for port in outputs] == list(self._outputs)
        host = None if plain else Host((*self.ports.values(),), outputs, (*self.steps,))
        notes = dict.fromkeys(self.notes)
        return dsl.Workload(self._outputs, name=name, inputs=ordered, host=host, notes=notes)

    def _fresh(self, name: str, suffix: str) -> str:
        while name in self._names:
            name = f"{name}:{suffix}"
        self._names.add(name)
        return name

    def _bring_in(self, tensor: Tensor) -> dsl.Tensor:
        port, dtype = self._hosted[tensor], _STORAGE[tensor.dtype]
        name = port.name
        if tensor.dtype != dtype.value:
            name = self._fresh(name, dtype.value)
            kind = "view" if tensor.dtype == "uint8" else "cast"
            self.steps.append(Step(kind, "", (port.name,), (Port(name, port.shape, dtype.value),)))
        value = self._inputs[tensor] = dsl.input(name, port.shape, dtype)
        return _flip_sign_bit(f"{name}_rebased", value) if tensor.dtype == "uint8" else value

    def _bring_out(self, tensor: Tensor) -> Port:
        value = self.held(tensor)
        port = Port(tensor.name, value.shape, tensor.dtype)
        if tensor.dtype == value.dtype.value:
            self._outputs[port.name] = value
            return port
        name, unsigned = self._fresh(port.name, value.dtype.value), tensor.dtype == "uint8"
        with dsl.layer(value.node.layer or name):
            self._outputs[name] = _flip_sign_bit(name, value) if unsigned else value
        self.steps.append(Step("view" if unsigned else "cast", "", (name,), (port,)))
        return port


def check_type(tensor: Tensor) -> None:
    """Refuse a tensor that the accelerator cannot hold."""
    reasons = {
        "int16": "16-bit quantization (int16) is not supported",
        "int4": "4-bit quantization (int4) is not supported",
        "float32": "it computes in float32 inside a quantized model",
    }
    if tensor.variable or tensor.dtype == "resource":
        raise UnsupportedError(f"it is stateful: the variable {tensor.name!r} outlives a run")
    if tensor.sparse:
        raise UnsupportedError(f"{tensor.name!r} is stored in a sparse format")
    if tensor.dtype not in _STORAGE:
        raise UnsupportedError(reasons.get(tensor.dtype, f"it has a tensor of type {tensor.dtype}"))


def scales_of(tensor: Tensor) -> tuple[Array, Array]:
    """The scales and the zero points, as held, of 8-bit values."""
    check_type(tensor)
    if tensor.dtype not in BYTES:
        raise UnsupportedError(f"it takes quantized 8-bit values, not {tensor.dtype}")
    zero_points = tensor.zero_points - (128 if tensor.dtype == "uint8" else 0)
    if tensor.scales.size == 0:
        raise UnsupportedError(f"{tensor.name!r} has no scale")
    usable = np.isfinite(tensor.scales) & (tensor.scales >= 0)
    require(usable.all(), f"{tensor.name!r} has a scale that is negative or not finite")
    inside = (zero_points >= -128) & (zero_points <= 127)
    require(inside.all(), f"{tensor.name!r} has a zero point outside {tensor.dtype}")
    return tensor.scales.astype(np.float64), zero_points


def grid(tensor: Tensor) -> Grid:
    """The one scale and zero point of an activation."""
    scales, zero_points = scales_of(tensor)
    if np.ptp(scales) or np.ptp(zero_points):
        raise UnsupportedError(f"the activation {tensor.name!r} has a scale for each channel")
    require(scales[0], f"{tensor.name!r} has a scale of zero")
    return Grid(float(scales[0]), int(zero_points[0]))


def _constant(tensor: Tensor) -> dsl.Tensor:
    data = np.asarray(tensor.data)
    if tensor.dtype == "int64":
        # Slices use the ends of int64 to mean "all the way".
        data = np.clip(data, INT32_MIN, INT32_MAX)
    if tensor.dtype in INTEGERS:
        return dsl.constant(data, dsl.i32, name=tensor.name)
    if tensor.dtype == "uint8":
        return dsl.lazy_constant(
            tensor.name,
            data.shape,
            dsl.i8,
            lambda: np.asarray(data ^ 128).view(np.int8),
            prunable=True,
        )
    return dsl.lazy_constant(
        tensor.name, data.shape, dsl.i8, lambda: data.view(np.int8), prunable=True
    )


def _flip_sign_bit(name: str, value: dsl.Tensor) -> dsl.Tensor:
    """The bytes of uint8 as the int8 that is 128 lower, or the reverse."""
    return dsl.elementwise(name, dsl.i8, lambda byte: byte ^ -128, value)
