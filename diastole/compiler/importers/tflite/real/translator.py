"""Translate a model that computes in floating point, with float or int8 weights."""

from collections.abc import Mapping

from diastole.compiler.importers.floating import ops
from diastole.compiler.importers.floating.graph import Builder, Graph, Output, Value, constant
from diastole.compiler.importers.floating.ops import Array, UnsupportedError, require
from diastole.compiler.importers.tflite.reader import STORED_TYPES, Model, Operator, Tensor
from diastole.compiler.importers.tflite.real.node import RealNode
from diastole.compiler.importers.tflite.real.operators import TRANSLATIONS
from diastole.compiler.importers.tflite.translation import Translation, untranslated
from diastole.dsa.errors import UserError

_BYTES = ("int8", "uint8")


class RealTranslation(Translation):
    def __init__(self, model: Model, shapes: Mapping[Tensor, ops.Shape]) -> None:
        super().__init__(model)
        self._values = {
            x: Value(ops.Source(x.name, x.dtype), (), shapes.get(x, x.shape), x.name)
            for x in model.inputs
        }
        """Quantized activations are held as their integers."""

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
        return Graph(inputs, tuple(outputs))

    def translate(self, operator: Operator) -> None:
        if operator in self.model.index_operators:
            return self.leave_to_host(operator)
        converts = operator.kind in ("QUANTIZE", "DEQUANTIZE")
        if not converts and operator.kind not in TRANSLATIONS:
            raise untranslated(operator)
        require(operator.outputs, "it has no result")
        b = Builder(operator.name)
        node = RealNode(self, operator, {x: self._real(b, x) for x in operator.inputs if x}, b)
        made = node[0] if converts else TRANSLATIONS[operator.kind](node)
        results = [made] if isinstance(made, Value) else made
        require(len(results) == len(operator.outputs), "it has the wrong number of results")
        for y, value in zip(operator.outputs, results, strict=True):
            self._values[y] = _in_type(b, y, value)

    def cut(self, call: ops.HostCall, operands: list[Tensor], results: tuple[Tensor, ...]) -> None:
        b, values = Builder(call.label.split()[-1]), [self._values[x] for x in operands]
        for position, y in enumerate(results):
            self._values[y] = b.node(ops.Hosted(call, position), *values)

    def shape(self, tensor: Tensor) -> ops.Shape:
        return self._stored(tensor).shape

    def is_constant(self, tensor: Tensor) -> bool:
        return self._stored(tensor).is_constant

    def constant(self, tensor: Tensor) -> Array:
        return self._stored(tensor).data

    def _stored(self, tensor: Tensor) -> Value:
        return self._values[tensor] if tensor.data is None else constant(tensor.data)

    def _real(self, b: Builder, tensor: Tensor) -> Value:
        if tensor.variable:
            raise UnsupportedError("it is stateful: its variables outlive a run")
        if tensor.sparse or tensor.dtype not in STORED_TYPES:
            raise UnsupportedError(
                f"{tensor.name!r} is {'sparse' if tensor.sparse else tensor.dtype}"
            )
        value = self._stored(tensor)
        return b.dequantize(value, *_grid(tensor, value)) if _is_quantized(tensor) else value


def _is_quantized(tensor: Tensor) -> bool:
    return "int" in tensor.dtype and bool(tensor.scales.any())


def _grid(tensor: Tensor, value: Value) -> tuple[Array, Array]:
    """The scales and zero points, shaped to broadcast against `value`."""
    if tensor.scales.size == 1:
        return tensor.scales.reshape(()), tensor.zero_points.reshape(())
    shape = ops.replaced((1,) * value.rank, tensor.quantized_dimension, -1)
    require(len(shape) == value.rank, f"the scales of {tensor.name!r} do not fit it")
    return tensor.scales.reshape(shape), tensor.zero_points.reshape(shape)


def _in_type(b: Builder, tensor: Tensor, value: Value) -> Value:
    if tensor.dtype not in STORED_TYPES or (_is_quantized(tensor) and tensor.dtype not in _BYTES):
        raise UnsupportedError(f"its result is {tensor.dtype}")
    if _is_quantized(tensor):
        scale, zero = _grid(tensor, value)
        require(((scale > 1e-30) & (scale < 1e30)).all(), "a scale is not positive and finite")
        return b.elementwise(ops.Quantize(tensor.dtype), value, scale, zero)
    if value.is_constant and "float" not in tensor.dtype:
        return b.function("cast", lambda x: x.astype(tensor.dtype), value)
    return value
