"""The element types of a node's results."""

import numpy as np

from diastole.compiler.importers.floating import ops
from diastole.compiler.importers.floating.graph import Builder, Value
from diastole.compiler.importers.floating.ops import require
from diastole.compiler.importers.onnx import reader
from diastole.compiler.importers.onnx.node import Node

_RESULT_TYPES = {
    **dict.fromkeys(("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN"), "bool"),
    **dict.fromkeys(("Shape", "Size", "ArgMax", "ArgMin"), "int64"),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), "int32"),
    **dict.fromkeys(("MatMulIntegerToFloat", "EmbedLayerNormalization"), "float32"),
    "DynamicQuantizeLinear": "uint8",
}
_SIDE_RESULT_TYPES = {
    ("DynamicQuantizeLinear", 1): "float32",
    ("EmbedLayerNormalization", 1): "int32",
}
_TYPED_BY_SECOND_OPERAND = ("Where", "CastLike", "DequantizeLinear")


def type_of(node: Node, number: int, result: Value) -> str:
    """The element type of one of a node's results."""
    if (node.kind, number) in _SIDE_RESULT_TYPES:
        return _SIDE_RESULT_TYPES[node.kind, number]
    if node.kind == "Cast":
        return reader.element_type(node.integer("to"))
    if node.kind.startswith(("Constant", "QuantizeLinear", "QLinear", "QGemm")):
        if isinstance(result.op, ops.Quantize):
            return result.op.dtype
        return result.data.dtype.name if result.is_constant else "float32"
    if node.kind == "DequantizeLinear" and node.attributes.get("output_dtype"):
        return reader.element_type(node.integer("output_dtype"))
    position = 1 if node.kind in _TYPED_BY_SECOND_OPERAND else 0
    require(len(node.types) > position, "an operand is missing")
    return _RESULT_TYPES.get(node.kind) or node.types[position]


def in_type(b: Builder, value: Value, dtype: str) -> Value:
    """Folding promotes types, but shapes and indices must stay integers."""
    op = value.op
    if not isinstance(op, ops.Constant) or op.scale is not None or op.data.dtype.name == dtype:
        return value
    if not reader.is_plain(dtype) or np.dtype(dtype).kind == op.data.dtype.kind == "f":
        return value
    return b.function("cast", lambda x: x.astype(dtype), value)
