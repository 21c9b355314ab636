"""ONNX's quantized operators. A QOperator is its float operator between quantizers, as in QDQ."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from diastole.compiler.importers.floating import ops
from diastole.compiler.importers.floating.graph import Value, axis_of, constant
from diastole.compiler.importers.floating.ops import Array, UnsupportedError, require
from diastole.compiler.importers.onnx import arithmetic, layers, reader
from diastole.compiler.importers.onnx.node import Node, Translation

_WHOLE = ("int8", "uint8", "int16", "uint16")
_NARROW = {"int4": (-8, 7), "uint4": (0, 15), "int2": (-2, 1), "uint2": (0, 3)}
"""These are held in a byte."""
_QONNX_ROUNDINGS = {"ROUND": "half_even", **{name.upper(): name for name in ops.ROUNDINGS}}


def _parameter(n: Node, position: int | None, default: float, x: Value, axis: int) -> Array:
    """A scale or zero point: a scalar, or shaped to broadcast against `x`."""
    operand = None if position is None else n.optional(position)
    data, block = (
        np.asarray(default) if operand is None else operand.data,
        n.integer("block_size", 0),
    )
    if data.size == 1:
        return data.reshape(())
    axis = axis_of(axis, x.rank)
    if block > 0:
        require(
            data.ndim == x.rank and data.shape[axis] == -(-x.shape[axis] // block), "bad blocks"
        )
        return data.take(np.arange(x.shape[axis]) // block, axis)
    shaped = (
        data if data.ndim == x.rank > 1 else data.reshape(ops.replaced((1,) * x.rank, axis, -1))
    )
    require(
        ops.broadcast_shape(shaped.shape, x.shape) == x.shape,
        f"{data.size} scales or zero points do not fit shape {list(x.shape)}",
    )
    return shaped


def _is_endless(scale: Value) -> bool:
    """ONNX Runtime's quantizer gives this scale to whatever held minus infinity."""
    return scale.scalar == np.inf


def _real(n: Node, position: int, scale: int | None, zero: int, axis: int = 1) -> Value:
    """The operand at `position`, dequantized with those at `scale` and `zero`."""
    x = n[position]
    if scale is not None and _is_endless(n[scale]):
        n.ignore(operands=[zero])
        return x
    if not x.is_constant and n.types[position] not in (*_WHOLE, "int32"):
        raise UnsupportedError(f"its activations are {n.types[position]}; quantize to integers")
    return n.b.dequantize(x, _parameter(n, scale, 1, x, axis), _parameter(n, zero, 0, x, axis))


def _quantized(n: Node, x: Value, scale_at: int, fallback: str = "uint8") -> Value:
    """`x` quantized with the operand at `scale_at` and the zero point after it."""
    dtype = n.types[scale_at + 1] if n.optional(scale_at + 1) else fallback
    if dtype not in (*_WHOLE, *_NARROW) and not (x.is_constant and dtype == "int32"):
        raise UnsupportedError(f"it quantizes to {dtype}; quantize to integers of up to 16 bits")
    axis = n.integer("axis", 1)
    require(n[scale_at].size, "its scale is empty")
    if _is_endless(n[scale_at]):
        n.notes.append("Values with an infinite scale, such as masked scores, stay unquantized.")
        return x
    scale, zero = _parameter(n, scale_at, 1, x, axis), _parameter(n, scale_at + 1, 0, x, axis)
    require(((scale > 1e-30) & np.isfinite(scale)).all(), "a scale is not positive and finite")
    op = ops.Quantize(reader.WIDENED.get(dtype, dtype), _NARROW.get(dtype))
    return n.b.elementwise(op, x, scale.astype(np.float64), zero.astype(np.int64))


def _quantize_linear(n: Node) -> Value:
    n.ignore("saturate", "precision")  # for 8-bit floats, and of the division
    code = n.integer("output_dtype", 0)
    return _quantized(n, n.x, 1, reader.element_type(code) if code else "uint8")


def _dequantize_linear(n: Node) -> Value:
    n.ignore("output_dtype")  # which float
    return _real(n, 0, 1, 2, n.integer("axis", 1))


def _matmul_of_packed_weights(n: Node) -> Value:
    """`MatMulNBits`: each output's weights lie in blocks, packed from the low bits up."""
    n.ignore("accuracy_level")
    inputs, outputs, block = n.integer("K"), n.integer("N"), n.integer("block_size")
    bits = n.integer("bits", 4)
    if bits not in (2, 4, 8) or n.integer("weight_prepacked", 0):
        raise UnsupportedError("its weights are not plainly packed in 2, 4 or 8 bits")
    require(min(inputs, outputs, block) > 0, "its sizes must be positive")
    blocks = -(-inputs // block)

    def by_output(position: int, count: int) -> Array:
        """The first `count` numbers of each output, as `[count, outputs]`."""
        data = n[position].data
        require(data.size and data.size % outputs == 0, f"operand {position + 1} does not fit N")
        rows = data.reshape(outputs, -1)
        if data.dtype == np.uint8:
            fields = rows[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)
            rows = (fields & ((1 << bits) - 1)).reshape(outputs, -1)
        require(rows.shape[1] >= count, f"operand {position + 1} does not fit K")
        return rows[:, :count].T

    integers, block_of_row = by_output(1, inputs), np.arange(inputs) // block
    zero = by_output(3, blocks)[block_of_row] if n.optional(3) else np.asarray(1 << (bits - 1))
    weights = n.b.dequantize(constant(integers), by_output(2, blocks)[block_of_row], zero)
    y = n.b.matmul(n.x, weights)
    return n.b.add(y, n[5]) if n.optional(5) else y


def _qonnx_quant(n: Node) -> Value:
    """Rounds to any number of bits, and gives real numbers again."""
    scale, zero, bits = n[1].data, n[2].data, n.real("bitwidth", None, 3)
    signed, narrow = n.integer("signed", 1), n.integer("narrow", 0)
    mode = n.text("rounding_mode", "ROUND").upper()
    require(scale.size and ((scale > 1e-30) & (scale < 1e30)).all(), "a scale is not positive")
    if mode not in _QONNX_ROUNDINGS or (zero % 1).any() or bits not in range(1, 33):
        raise UnsupportedError("its rounding is unknown, or its zero point or width is not whole")
    if signed and bits == 1:
        return _qonnx_real(n, _signs(n, n.b.add(n.x, zero * scale)), scale, zero)
    count = 1 << int(bits)
    low, high = (-count // 2 + narrow, count // 2 - 1) if signed else (0, count - 1 - narrow)
    kinds = (*_WHOLE, "int64") if n.x.is_constant else _WHOLE
    dtype = next((t for t in kinds if np.iinfo(t).min <= low and high <= np.iinfo(t).max), None)
    if dtype is None:
        raise UnsupportedError("it quantizes activations to over 16 bits")
    op = ops.Quantize(dtype, (low, high), _QONNX_ROUNDINGS[mode])
    return _qonnx_real(n, n.b.elementwise(op, n.x, scale, zero), scale, zero)


def _signs(n: Node, x: Value) -> Value:
    """1 from zero up, and -1 below."""
    return n.b.apply("where", n.b.apply("less", x, 0.0), *np.array([[-1], [1]], np.int8))


def _qonnx_real(n: Node, integers: Value, scale: Array, zero: Array) -> Value:
    require(max(scale.ndim, zero.ndim) <= integers.rank, "its scale has too many dimensions")
    scale, zero = (n.b.ranked(constant(array), integers.rank).data for array in (scale, zero))
    return n.b.dequantize(integers, scale, zero)


def _dynamic_quantize(n: Node) -> list[Value]:
    """The values pass unrounded with a scale of one, and are then treated as any float's."""
    n.notes.append("DynamicQuantizeLinear takes a fixed range here, as float activations do.")
    return [n.x, constant(np.float32(1)), constant(np.uint8(0))]


def _with(n: Node, *operands: Value | None) -> Node:
    return replace(n, inputs=operands, types=("float32",) * len(operands), read=set())


def _integer_bias(n: Node, position: int, scales: tuple[int, int]) -> Value | None:
    if not (bias := n.optional(position)):
        return None
    first, second = (n[at].data.astype(np.float64).ravel() for at in scales)
    require(first.size == 1, "its input has several scales")
    return n.b.mul(bias, first * second)


def _linear_conv(n: Node) -> Value:
    real = _with(n, _real(n, 0, 1, 2), _real(n, 3, 4, 5, axis=0), _integer_bias(n, 8, (1, 4)))
    return _quantized(n, layers.convolution(real), 6)


def _linear_matmul(n: Node) -> Value:
    return _quantized(n, n.b.matmul(_real(n, 0, 1, 2, -2), _real(n, 3, 4, 5, -1)), 6)


def _gemm(n: Node) -> Value:
    weights = _real(n, 3, 4, 5, axis=0 if n.integer("transB", 0) else 1)
    real = _with(n, _real(n, 0, 1, 2), weights, _integer_bias(n, 6, (1, 4)))
    y = layers.gemm(replace(real, attributes={**n.attributes, "beta": n.real("alpha", 1.0)}))
    return _quantized(n, y, 7) if n.optional(7) else y


def _matmul_to_float(n: Node) -> Value:
    y = n.b.matmul(_real(n, 0, 2, 4, -2), _real(n, 1, 3, 5, -1))
    return n.b.add(y, n[6]) if n.optional(6) else y


def _dynamic_matmul(n: Node) -> Value:
    y = n.b.matmul(n.x, _real(n, 1, 2, 3, -1))
    return n.b.add(y, n[4]) if n.optional(4) else y


def _binary(name: str, n: Node) -> Value:
    return _quantized(n, n.b.apply(name, _real(n, 0, 1, 2), _real(n, 3, 4, 5)), 6, n.types[0])


def _unary(translate: Callable[[Node], Value], n: Node) -> Value:
    x, channels_last = _real(n, 0, 1, 2), n.integer("channels_last", 0)
    real = _with(n, n.channels_first(x) if channels_last else x)
    y = translate(replace(real, opset=n.integer("opset", n.opset)))
    return _quantized(n, n.b.move_axis(y, 1, -1) if channels_last else y, 3, n.types[0])


def _concat(n: Node) -> Value:
    parts = [_real(n, at, at + 1, at + 2) for at in range(2, max(len(n.inputs), 3), 3)]
    joined = n.b.concat(parts, n.integer("axis"))
    return _quantized(n, joined, 0)


def _where(n: Node) -> Value:
    return _quantized(n, n.b.apply("where", n.x, _real(n, 1, 2, 3), _real(n, 4, 5, 6)), 7)


TRANSLATIONS: dict[str, Translation] = {
    "QuantizeLinear": _quantize_linear,
    "DequantizeLinear": _dequantize_linear,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "QLinearConv": _linear_conv,
    "QLinearMatMul": _linear_matmul,
    "ConvInteger": lambda n: layers.convolution(
        _with(n, _real(n, 0, None, 2), _real(n, 1, None, 3, axis=0))
    ),
    "MatMulInteger": lambda n: n.b.matmul(_real(n, 0, None, 2, -2), _real(n, 1, None, 3, -1)),
    "MatMulIntegerToFloat": _matmul_to_float,
    "DynamicQuantizeMatMul": _dynamic_matmul,
    "MatMulNBits": _matmul_of_packed_weights,
    "QGemm": _gemm,
    "QLinearAdd": partial(_binary, "add"),
    "QLinearMul": partial(_binary, "mul"),
    "QLinearConcat": _concat,
    "QLinearWhere": _where,
    "QLinearAveragePool": partial(_unary, layers.average_pool),
    "QLinearGlobalAveragePool": partial(_unary, layers.global_average_pool),
    **{
        f"QLinear{kind}": partial(_unary, arithmetic.TRANSLATIONS[kind])
        for kind in ("Sigmoid", "LeakyRelu", "Softmax", "ReduceMean")
    },
}
QONNX: dict[str, Translation] = {
    "Quant": _qonnx_quant,
    "IntQuant": _qonnx_quant,
    "BipolarQuant": lambda n: _qonnx_real(n, _signs(n, n.x), n[1].data, np.zeros(())),
}
"""What Brevitas, FINN and hls4ml write."""
