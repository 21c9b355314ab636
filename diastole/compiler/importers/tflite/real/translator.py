"""Translate a model that computes in floating point, with float or int8 weights."""

from collections.abc import Mapping, Sequence

import numpy as np

from diastole.compiler.importers.floating import ops
from diastole.compiler.importers.floating.graph import (
    Builder,
    Graph,
    Output,
    State,
    Value,
    carried,
    constant,
)
from diastole.compiler.importers.floating.ops import Array, UnsupportedError, require
from diastole.compiler.importers.tflite import control
from diastole.compiler.importers.tflite.model import (
    PACKED_BITS,
    STORED_TYPES,
    Model,
    Operator,
    Tensor,
)
from diastole.compiler.importers.tflite.real.node import RealNode
from diastole.compiler.importers.tflite.real.operators import TRANSLATIONS
from diastole.compiler.importers.tflite.translation import LoopStep, Translation, untranslated
from diastole.dsa.errors import UserError

_QUANTIZED = ("int8", "uint8", "int16")
_INTEGER_OPTIONS = ("pot_scale_int16", "quantized_bias_type")
"""They choose among LiteRT's integer kernels, and mean nothing in real numbers."""


class RealTranslation(Translation[Value]):
    def __init__(
        self, model: Model, shapes: Mapping[Tensor, ops.Shape], *, runtime_addresses: bool
    ) -> None:
        super().__init__(model, RealTranslation.translate, runtime_addresses=runtime_addresses)
        self._values = {
            x: Value(ops.Source(x.name, x.dtype), (), shapes.get(x, x.shape), x.name)
            for x in model.inputs
        }
        """Quantized activations are held as their integers."""
        self._states: dict[Tensor, tuple[Value, Value]] = {}
        """What the graph carries for a variable, which starts at zero, and the initial value."""
        self._b = Builder("")

    def graph(self) -> Graph:
        outputs = []
        for y in dict.fromkeys(self.model.outputs):
            if y not in self._values or y.dtype not in STORED_TYPES or not self._values[y].size:
                raise UserError(
                    f"{self.model.path}: output {y.name!r} is not an array of numbers that the "
                    "model computes. Export the model without it."
                )
            outputs.append(Output(y.name, self._values[y], y.dtype))
        inputs = tuple(self._values[x] for x in dict.fromkeys(self.model.inputs))
        states = (
            State(before, _offset(self._b, self.value(variable), initial, -1))
            for variable, (before, initial) in self._states.items()
        )
        return Graph(inputs, tuple(outputs), tuple(states))

    def translate(self, operator: Operator) -> None:
        b = self._b = Builder(operator.name)
        if operator.kind in control.TRANSLATIONS:
            control.TRANSLATIONS[operator.kind](self, operator)
        elif operator in self.model.index_operators and not self.runtime_addresses:
            self.leave_to_host(operator)
        elif operator.kind in TRANSLATIONS:
            require(operator.outputs, "it has no result")
            node = RealNode(self, operator, {x: self.value(x) for x in operator.inputs if x}, b)
            for option in _INTEGER_OPTIONS:
                node.option(option)
            for y, value in node.results(TRANSLATIONS[operator.kind](node)).items():
                self.bind(y, value)
        else:
            raise untranslated(operator)

    def cut(self, operator: Operator, call: ops.HostCall, operands: list[Tensor]) -> None:
        values = [self._values[x] for x in operands]
        for position, y in enumerate(operator.outputs):
            self._values[y] = Builder(operator.name).node(ops.Hosted(call, position), *values)

    def shape(self, tensor: Tensor) -> ops.Shape:
        return self._values.get(tensor, tensor).shape

    def is_constant(self, tensor: Tensor) -> bool:
        return (
            self._values[tensor].is_constant if tensor in self._values else tensor.data is not None
        )

    def constant(self, tensor: Tensor) -> Array:
        return self._stored(tensor).data

    def value(self, tensor: Tensor) -> Value:
        if tensor.obstacle or tensor.dtype not in (*STORED_TYPES, *PACKED_BITS):
            raise UnsupportedError(tensor.obstacle or f"{tensor.name!r} is {tensor.dtype}")
        return _real(self._b, tensor, self._stored(tensor))

    def bind(self, tensor: Tensor, value: Value) -> None:
        counts = "float" not in tensor.dtype and not _is_quantized(tensor)
        if counts and isinstance(value.op, ops.Carried) and not value.op.integer_type:
            raise UnsupportedError("a loop of a float model carries only real numbers")
        self._values[tensor] = _in_type(self._b, tensor, value)

    def alias(self, target: Tensor, source: Tensor) -> None:
        self._values[target] = self._stored(source)

    def scan(
        self,
        name: str,
        step: LoopStep[Value],
        initial: Sequence[Value],
        sequences: Sequence[Value],
        steps: int,
    ) -> list[Value]:
        olds = [carried(name, x.shape) for x in initial]
        # A loop takes its number of steps from a sequence.
        timed = sequences or [constant(np.zeros((steps, 1), np.float32))]
        rows = tuple(carried(name, x.shape[1:]) for x in timed)
        news, results = step(olds, rows[: len(sequences)])
        outputs = tuple(Output(name, result, "float32") for result in results)
        body = Graph(rows, outputs, tuple(map(State, olds, news)))
        return Builder(name).loop(body, initial, timed, reverse=False)

    def _stored(self, tensor: Tensor) -> Value:
        if tensor not in self._values and tensor.variable:
            self._start(tensor)
        if tensor in self._values:
            return self._values[tensor]
        require(tensor.data is not None, f"{tensor.name!r} has no value")
        return constant(np.asarray(tensor.data))

    def _start(self, variable: Tensor) -> None:
        """Make state of a variable."""
        is_real = "float" in variable.dtype or _is_quantized(variable)
        op = ops.Carried(None if is_real else variable.dtype)
        before, initial = Value(op, (), variable.shape, variable.name), constant(0.0)
        if variable in self.initial:
            initial = _real(self._b, variable, constant(self.initial[variable]))
        self._states[variable] = before, initial
        self.bind(variable, _offset(self._b, before, initial, 1))


def _offset(b: Builder, x: Value, amount: Value, sign: int) -> Value:
    return x if amount.scalar == 0 else b.add(x, sign * amount.data)


def _real(b: Builder, tensor: Tensor, stored: Value) -> Value:
    return b.dequantize(stored, *_grid(tensor, stored)) if _is_quantized(tensor) else stored


def _is_quantized(tensor: Tensor) -> bool:
    return "int" in tensor.dtype and bool(tensor.scales.any())


def _grid(tensor: Tensor, value: Value) -> tuple[Array, Array]:
    """The scales and zero points, shaped to broadcast against `value`."""
    if tensor.scales.size == 1:
        return tensor.scales.reshape(()), tensor.zero_points.reshape(())
    require(tensor.scales.ndim == value.rank, f"the scales of {tensor.name!r} do not fit it")
    return tensor.scales, tensor.zero_points


def _in_type(b: Builder, tensor: Tensor, value: Value) -> Value:
    known = tensor.dtype in (_QUANTIZED if _is_quantized(tensor) else STORED_TYPES)
    if tensor.obstacle or not known:
        raise UnsupportedError(tensor.obstacle or f"its result is {tensor.dtype}")
    if _is_quantized(tensor):
        scale, zero = _grid(tensor, value)
        require(((scale > 1e-30) & (scale < 1e30)).all(), "a scale is not positive and finite")
        return b.elementwise(ops.Quantize(tensor.dtype), value, scale, zero)
    if value.is_constant and "float" not in tensor.dtype:
        return b.function("cast", lambda x: x.astype(tensor.dtype), value)
    return value
