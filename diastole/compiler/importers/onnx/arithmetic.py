"""ONNX's elementwise operators, reductions and normalizations."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, Literal

import numpy as np
from scipy import special

from diastole.compiler.importers.floating import ops, recipes
from diastole.compiler.importers.floating.graph import Value, axis_of, constant
from diastole.compiler.importers.floating.ops import Array, UnsupportedError, require
from diastole.compiler.importers.onnx import reader
from diastole.compiler.importers.onnx.node import Node


def _is_integer(dtype: str) -> bool:
    return dtype.startswith(("int", "uint"))


def _chain(name: str, n: Node) -> Value:
    return reduce(partial(n.b.apply, name), n.operands())


def _divide(n: Node) -> Value:
    operands = n[0], n[1]
    if not _is_integer(n.types[0]):
        return n.b.apply("div", *operands)
    return n.b.function("quotient", lambda a, b: (a - np.fmod(a, b)) // b, *operands)


def _cast(n: Node, target: str) -> Value:
    n.ignore("saturate", "round_mode")  # for 8-bit floats
    if not reader.is_plain(target) and target != "bfloat16":
        raise UnsupportedError(f"the accelerator has no {target}")
    if n.x.is_constant:
        stored = "float32" if target == "bfloat16" else target
        return n.b.function("cast", lambda x: x.astype(stored), n.x)
    if target == "bool" and n.types[0] != "bool":
        return _negated(n, n.b.apply("equal", n.x, 0.0))
    if _is_integer(target) and "float" in n.types[0]:
        return recipes.unary(n.b, "trunc", n.x)
    if target in ("int8", "uint8") and n.types[0] not in (target, "bool"):
        return n.b.function("wrap", lambda x: x.astype(np.int64).astype(target), n.x)
    return n.x


def _negated(n: Node, x: Value) -> Value:
    return n.b.apply("equal", x, np.zeros((), bool))


def _clip(n: Node) -> Value:
    x = n.x
    for position, name, combine in ((1, "min", "max"), (2, "max", "min")):
        bound = n.optional(position) or (constant(n.real(name)) if name in n.attributes else None)
        x = n.b.apply(combine, x, bound) if bound else x
    return x


def _function(n: Node, function: Callable[..., Array], **defaults: float) -> Value:
    """`function` of the operand and the attributes that `defaults` names."""
    parameters = [n.real(name, default) for name, default in defaults.items()]
    return n.b.function(n.kind, lambda x: function(x, *parameters), n.x)


def _gelu(n: Node) -> Value:
    """With the optional bias of ONNX Runtime's fused forms."""
    x = n.b.add(n.x, n[1]) if n.optional(1) else n.x
    by_tanh = n.kind == "FastGelu" or n.text("approximate", "none") == "tanh"
    return recipes.unary(n.b, "gelu_tanh" if by_tanh else "gelu", x)


def _dropout(n: Node) -> Value:
    n.ignore("ratio", "seed", operands=[1])
    if n.real("training_mode", 0.0, 2):
        raise UnsupportedError("it is in training mode, which is random")
    return n.x


def _reduction(
    n: Node, kind: Literal["sum", "mean", "max", "min"], x: Value | None = None
) -> Value:
    axes = n.integers("axes", (), 1)
    if not axes and n.integer("noop_with_empty_axes", 0):
        return x or n.x
    keep = bool(n.integer("keepdims", 1))
    return recipes.reduce(n.b, kind, x or n.x, axes or range(n.x.rank), keep)


def _log_sum_exp(n: Node) -> Value:
    shape = _reduction(n, "max").shape
    axes = tuple({axis_of(axis, n.x.rank) for axis in n.integers("axes", (), 1) or range(n.x.rank)})
    return n.x if shape == n.x.shape else n.b.reshape(recipes.log_sum_exp(n.b, n.x, axes), shape)


def _arg_extreme(n: Node) -> Value:
    axis, keep = n.axis(0), bool(n.integer("keepdims", 1))
    x = n.x if n.kind == "ArgMax" else n.b.mul(n.x, -1.0)
    if not n.integer("select_last_index", 0):
        return recipes.reduce(n.b, "argmax", x, (axis,), keep)
    backward = recipes.reduce(
        n.b, "argmax", n.b.slice(x, axis, slice(None, None, -1)), (axis,), keep
    )
    return n.b.sub(x.shape[axis] - 1, backward)


def softmax_axes(n: Node) -> ops.Shape:
    """Before opset 13, every dimension from `axis` on is one row."""
    return (n.axis(-1),) if n.opset >= 13 else tuple(range(n.axis(1), n.x.rank))


def _batch_normalization(n: Node) -> Value:
    n.ignore("momentum")
    if n.integer("training_mode", 0):
        raise UnsupportedError("it is in training mode; export the model for inference")
    if not n.integer("spatial", 1):
        raise UnsupportedError("it has statistics for each position")
    gain, shift, mean, variance = (n.per_channel(position) for position in range(1, 5))
    deviation = recipes.unary(n.b, "sqrt", n.b.add(variance, n.real("epsilon", 1e-5)))
    factor = n.b.apply("div", gain, deviation)
    return n.b.add(n.b.mul(n.x, factor), n.b.sub(shift, n.b.mul(mean, factor)))


def _scaled(n: Node, x: Value, gain: Value, shift: Value | None) -> Value:
    return n.b.add(n.b.mul(x, gain), shift) if shift else n.b.mul(x, gain)


def _layer_normalization(n: Node) -> Value:
    axes, centered = range(n.axis(-1), n.x.rank), n.kind == "LayerNormalization"
    x = recipes.standardize(n.b, n.x, axes, n.real("epsilon", 1e-5), centered=centered)
    return _scaled(n, x, n[1], n.optional(2))


def _instance_normalization(n: Node) -> Value:
    x = recipes.standardize(n.b, n.x, range(2, n.x.rank), n.real("epsilon", 1e-5))
    return _scaled(n, x, n.per_channel(1), n.per_channel(2))


def _group_normalization(n: Node) -> Value:
    groups, shape = n.integer("num_groups"), n.x.shape
    require(n.x.rank >= 2 and groups > 0, "it needs channels and a positive number of groups")
    x = n.b.reshape(n.x, (shape[0], groups, -1, *shape[2:]))
    x = recipes.standardize(n.b, x, range(2, x.rank), n.real("epsilon", 1e-5))
    # Opset 18 has a gain for each group, and opset 21 one for each channel.
    gain, shift = (n.b.reshape(n[p], (groups, -1, *[1] * len(shape[2:]))) for p in (1, 2))
    return n.b.reshape(_scaled(n, x, gain, shift), shape)


def _lp_normalization(n: Node) -> Value:
    axes = (n.axis(-1),)
    if n.integer("p", 2) == 2:
        return n.b.node(ops.Normalize(axes, 0.0), n.x)
    return n.b.apply("div", n.x, recipes.reduce(n.b, "sum", recipes.unary(n.b, "abs", n.x), axes))


def _local_response(n: Node) -> Value:
    size = n.integer("size")
    require(0 < size <= 1 << 12, f"its size is {size}")
    reach = (size - 1) // 2, size // 2
    terms = n.real("alpha", 1e-4) / size, n.real("beta", 0.75), n.real("bias", 1.0)
    return n.channels_first(recipes.local_response(n.b, n.image(), reach, *terms))


def _named(name: str, n: Node) -> Value:
    return recipes.unary(n.b, name, n.x)


def _selu(x: Array, alpha: float, gamma: float) -> Any:
    return gamma * np.where(x > 0, x, alpha * np.expm1(x))


def _shrink(x: Array, lambd: float, bias: float) -> Any:
    return np.where(np.abs(x) > lambd, x - np.sign(x) * bias, 0)


_UNARY = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor HardSwish Log Log1p "
    "Mish Round Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh"
)

TRANSLATIONS: dict[str, Callable[[Node], Value]] = {
    **{kind: partial(_named, kind.lower()) for kind in _UNARY.split()},
    "Add": lambda n: n.b.add(n[0], n[1]),
    "Sub": lambda n: n.b.sub(n[0], n[1]),
    "Mul": lambda n: n.b.mul(n[0], n[1]),
    "Div": _divide,
    "Mod": lambda n: n.b.function("mod", np.fmod if n.integer("fmod", 0) else np.mod, n[0], n[1]),
    "Pow": lambda n: recipes.power(n.b, n[0], n[1]),
    "Neg": lambda n: n.b.mul(n.x, -1),
    "Reciprocal": lambda n: n.b.apply("div", 1.0, n.x),
    "Sum": partial(_chain, "add"),
    "Mean": lambda n: n.b.mul(_chain("add", n), 1 / len(n.inputs)),
    "Max": partial(_chain, "max"),
    "Min": partial(_chain, "min"),
    "And": partial(_chain, "min"),
    "Or": partial(_chain, "max"),
    "Xor": lambda n: _negated(n, n.b.apply("equal", n[0], n[1])),
    "Not": lambda n: _negated(n, n.x),
    "Equal": lambda n: n.b.apply("equal", n[0], n[1]),
    "Less": lambda n: n.b.apply("less", n[0], n[1]),
    "LessOrEqual": lambda n: n.b.apply("less_equal", n[0], n[1]),
    "Greater": lambda n: n.b.apply("less", n[1], n[0]),
    "GreaterOrEqual": lambda n: n.b.apply("less_equal", n[1], n[0]),
    "IsNaN": lambda n: constant(
        np.isnan(n.x.data) if n.x.is_constant else np.broadcast_to(False, n.x.shape)
    ),
    "Where": lambda n: n.b.apply("where", n[0], n[1], n[2]),
    "Cast": lambda n: _cast(n, reader.element_type(n.integer("to"))),
    "CastLike": lambda n: _cast(n, n.types[1] if n.optional(1) else ""),
    "Identity": lambda n: n.x,
    "Dropout": _dropout,
    "Relu": lambda n: n.b.apply("max", n.x, 0),
    "Clip": _clip,
    "PRelu": lambda n: recipes.prelu(n.b, n[0], n[1]),
    "LeakyRelu": lambda n: _function(n, lambda x, a: np.where(x < 0, a * x, x), alpha=0.01),
    "ThresholdedRelu": lambda n: _function(n, lambda x, a: np.where(x > a, x, 0), alpha=1.0),
    "HardSigmoid": lambda n: _function(
        n, lambda x, a, b: (a * x + b).clip(0, 1), alpha=0.2, beta=0.5
    ),
    "Elu": lambda n: recipes.elu(n.b, n.x, n.real("alpha", 1.0)),
    "Celu": lambda n: recipes.elu(n.b, n.x, n.real("alpha", 1.0), n.real("alpha", 1.0)),
    "Selu": lambda n: _function(n, _selu, alpha=1.6732632, gamma=1.050701),
    "Shrink": lambda n: _function(n, _shrink, lambd=0.5, bias=0.0),
    "Swish": lambda n: _function(n, lambda x, a: x * special.expit(a * x), alpha=1.0),
    "QuickGelu": lambda n: _function(n, lambda x, a: x * special.expit(a * x), alpha=1.702),
    **dict.fromkeys(("Gelu", "BiasGelu", "FastGelu"), _gelu),
    "ReduceSum": lambda n: _reduction(n, "sum"),
    "ReduceMean": lambda n: _reduction(n, "mean"),
    "ReduceMax": lambda n: _reduction(n, "max"),
    "ReduceMin": lambda n: _reduction(n, "min"),
    "ReduceL1": lambda n: _reduction(n, "sum", _named("abs", n)),
    "ReduceSumSquare": lambda n: _reduction(n, "sum", n.b.mul(n.x, n.x)),
    "ReduceL2": lambda n: recipes.unary(n.b, "sqrt", _reduction(n, "sum", n.b.mul(n.x, n.x))),
    "ReduceLogSum": lambda n: recipes.unary(n.b, "log", _reduction(n, "sum")),
    "ReduceLogSumExp": _log_sum_exp,
    "ArgMax": _arg_extreme,
    "ArgMin": _arg_extreme,
    "Softmax": lambda n: n.b.node(ops.Softmax(softmax_axes(n)), n.x),
    "LogSoftmax": lambda n: recipes.log_softmax(n.b, n.x, softmax_axes(n)),
    "BatchNormalization": _batch_normalization,
    **dict.fromkeys(
        ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"),
        _layer_normalization,
    ),
    "InstanceNormalization": _instance_normalization,
    "GroupNormalization": _group_normalization,
    "LpNormalization": _lp_normalization,
    "LRN": _local_response,
}
