"""Where each tensor of a model lives while it is translated: the accelerator, the host or both."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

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
from diastole.compiler.importers.tflite.integer.types import (
    QUANTIZED,
    STORAGE,
    as_constant,
    as_held,
    check_type,
)
from diastole.compiler.importers.tflite.model import STORED_TYPES, Array, Model, Operator, Tensor
from diastole.compiler.importers.tflite.translation import LoopStep, Translation
from diastole.dsa.errors import UserError

_MAX_FOLDED_ELEMENTS = 1 << 20


class Graph(Translation[dsl.Tensor]):
    def __init__(
        self,
        model: Model,
        shapes: Mapping[Tensor, Shape],
        translate: Callable[[Self, Operator], None],
        *,
        runtime_addresses: bool,
    ) -> None:
        super().__init__(model, translate, runtime_addresses=runtime_addresses)
        self.steps: list[Step] = []
        self.ports = {t: Port(t.name, shapes.get(t, t.shape), t.dtype) for t in model.inputs}
        self.origins = {tensor: tensor for tensor in model.inputs}
        """The model's input that a tensor on the host holds the values of, if any."""
        self.absorbed: set[Operator] = set()
        """Operators that were translated together with an earlier one."""
        self._hosted = dict(self.ports)
        self._held: dict[Tensor, dsl.Tensor] = {}
        self._fixed: set[Tensor] = set()
        self._states: dict[Tensor, dsl.Tensor] = {}
        self._inputs: dict[Tensor, dsl.Tensor] = {}
        self._outputs: dict[str, dsl.Tensor] = {}
        self._names = {tensor.name for tensor in model.tensors}

    def shape(self, tensor: Tensor) -> Shape:
        place = self._held.get(tensor) or self._hosted.get(tensor) or tensor
        return place.shape

    def is_constant(self, tensor: Tensor) -> bool:
        return self._is_stored(tensor) or tensor in self._fixed

    def is_only_on_host(self, tensor: Tensor) -> bool:
        return tensor in self._hosted and tensor not in self._held

    def constant(self, tensor: Tensor) -> Array:
        if self._is_stored(tensor):
            return np.asarray(tensor.data)
        if not self.is_constant(tensor):
            raise UnsupportedError(f"{tensor.name!r} must be a constant, but depends on the input")
        node = self._held[tensor].node
        computed = [part for part in ir.in_order([node]) if not isinstance(part, ir.Constant)]
        if any(part.size > _MAX_FOLDED_ELEMENTS for part in computed):
            raise UnsupportedError(f"the constant {tensor.name!r} is too large to work out")
        values = evaluate([node], {})[0]
        if tensor.dtype == "uint8":
            return values.view(np.uint8) ^ 128
        return values.astype(tensor.dtype) if tensor.dtype in STORED_TYPES else values

    def value(self, tensor: Tensor) -> dsl.Tensor:
        """The tensor on the accelerator, where it is brought if need be."""
        if tensor not in self._held:
            check_type(tensor)
            if self._is_stored(tensor):
                self._held[tensor] = as_constant(tensor)
            elif tensor in self._hosted:
                self._held[tensor] = self._bring_in(tensor)
            else:
                self._held[tensor] = self._states[tensor] = self._state(tensor)
        return self._held[tensor]

    def bind(self, tensor: Tensor, value: dsl.Tensor, *, constant: bool = False) -> None:
        check_type(tensor)
        require(value.dtype is STORAGE[tensor.dtype], f"its result cannot be {tensor.dtype}")
        self._held[tensor] = value
        if constant:
            self._fixed.add(tensor)
        else:
            self._fixed.discard(tensor)

    def alias(self, target: Tensor, source: Tensor) -> None:
        if 0 in self.shape(source):
            raise UnsupportedError(f"{source.name!r} is empty")
        self.bind(target, self.value(source), constant=self.is_constant(source))

    def scan(
        self,
        name: str,
        step: LoopStep[dsl.Tensor],
        initial: Sequence[dsl.Tensor],
        sequences: Sequence[dsl.Tensor],
        steps: int,
    ) -> list[dsl.Tensor]:
        with dsl.layer(name):
            last, stacks = dsl.scan(
                lambda *given: step(given[: len(initial)], given[len(initial) :]),
                initial,
                sequences,
                steps=steps,
            )
        return [*last, *stacks]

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
        macs: int = 0,
    ) -> None:
        """Leave a step to the host."""
        if self.scope is not self.model:
            raise UnsupportedError("it needs the host, which cannot work inside a branch or a loop")
        names = tuple(self.hosted(tensor).name for tensor in operands)
        ports = {t: Port(t.name, shape, t.dtype) for t, shape in results.items()}
        step = Step(kind, label, names, (*ports.values(),), attributes or {}, payload, macs)
        self.steps.append(step)
        self._hosted.update(ports)

    def cut(self, operator: Operator, call: HostCall, operands: list[Tensor]) -> None:
        shapes = {y: shape for y, (shape, _) in zip(operator.outputs, call.results, strict=True)}
        self.host(call.kind, call.label, operands, shapes, call.attributes, call.payload, call.macs)

    def pass_through(self, tensor: Tensor) -> Tensor:
        """A twin of `tensor` that the accelerator has copied."""
        twin = replace(tensor, name=self._fresh(tensor.name, "copy"), data=None)
        self._held[twin] = self.value(tensor)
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
            for tensor in (t for t in wanted if t.dtype in QUANTIZED):
                self.hosted(self.pass_through(tensor))
        if not self._outputs:
            raise UserError(
                f"{self.model.path}: no operator runs on the accelerator, so there is nothing to "
                "time. Export the model with int8 operators."
            )
        ordered = [self._inputs[t] for t in self.ports if t in self._inputs]
        ordered += [value for t, value in self._inputs.items() if t not in self.ports]
        plain = not self.steps and all(tensor in self._inputs for tensor in self.ports)
        plain &= [port.name for port in outputs] == list(self._outputs)
        plain &= all(port.low is None for port in self.ports.values())
        host = None if plain else Host((*self.ports.values(),), outputs, (*self.steps,))
        updates = {state: self._held[variable] for variable, state in self._states.items()}
        notes = dict.fromkeys(self.notes)
        scales = {
            port.name: (tensor.scales.item(), int(tensor.zero_points.item()))
            for tensor, port in self._hosted.items()
            if tensor.scales.size == tensor.zero_points.size == 1
        }
        return dsl.Workload(
            self._outputs,
            name=name,
            inputs=ordered,
            host=host,
            notes=notes,
            updates=updates,
            scales=scales,
        )

    def _is_stored(self, tensor: Tensor) -> bool:
        return tensor.data is not None and tensor not in self.ports

    def _state(self, variable: Tensor) -> dsl.Tensor:
        require(variable.variable, f"{variable.name!r} has no value")
        zero = variable.zero_points.flat[0] if variable.zero_points.size else 0
        initial = self.initial.get(variable, np.array(zero).astype(variable.dtype))
        name, dtype = self._fresh(variable.name, "state"), STORAGE[variable.dtype]
        return dsl.state(name, variable.shape, dtype, as_held(initial, variable.dtype))

    def _fresh(self, name: str, suffix: str) -> str:
        while name in self._names:
            name = f"{name}:{suffix}"
        self._names.add(name)
        return name

    def _bring_in(self, tensor: Tensor) -> dsl.Tensor:
        port, dtype = self._hosted[tensor], STORAGE[tensor.dtype]
        name = port.name
        if tensor.dtype != dtype.value:
            name = self._fresh(name, dtype.value)
            kind = "view" if tensor.dtype == "uint8" else "cast"
            self.steps.append(Step(kind, "", (port.name,), (Port(name, port.shape, dtype.value),)))
        value = self._inputs[tensor] = dsl.input(name, port.shape, dtype)
        return _flip_sign_bit(f"{name}_rebased", value) if tensor.dtype == "uint8" else value

    def _bring_out(self, tensor: Tensor) -> Port:
        value = self.value(tensor)
        if not value.size:
            raise UserError(
                f"{self.model.path}: {tensor.name!r} is empty. Export the model without it."
            )
        port = Port(tensor.name, value.shape, tensor.dtype)
        if tensor.dtype == value.dtype.value:
            self._outputs[port.name] = value
            return port
        name, unsigned = self._fresh(port.name, value.dtype.value), tensor.dtype == "uint8"
        with dsl.layer(value.node.layer or name):
            self._outputs[name] = _flip_sign_bit(name, value) if unsigned else value
        self.steps.append(Step("view" if unsigned else "cast", "", (name,), (port,)))
        return port


def _flip_sign_bit(name: str, value: dsl.Tensor) -> dsl.Tensor:
    """The bytes of uint8 as the int8 that is 128 lower, or the reverse."""
    return dsl.elementwise(name, dsl.i8, lambda byte: byte ^ -128, value)
