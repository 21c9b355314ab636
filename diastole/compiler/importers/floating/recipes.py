"""Layers that models name, spelled in the graph's few operators. Images are channels-last."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from scipy import special

from diastole.compiler.importers.floating import ops
from diastole.compiler.importers.floating.graph import (
    Builder,
    Value,
    axis_of,
    constant,
)
from diastole.compiler.importers.floating.ops import Array, Pads, Shape, require

FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "abs": np.abs,
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atanh": np.arctanh,
    "ceil": np.ceil,
    "cos": np.cos,
    "cosh": np.cosh,
    "erf": special.erf,
    "exp": np.exp,
    "expm1": np.expm1,
    "floor": np.floor,
    "gelu": lambda x: x * special.ndtr(x),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "hardswish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "log": np.log,
    "log1p": np.log1p,
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "round": np.rint,
    "sigmoid": special.expit,
    "sign": np.sign,
    "sin": np.sin,
    "sinh": np.sinh,
    "softplus": lambda x: np.logaddexp(x, 0),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "sqrt": np.sqrt,
    "tan": np.tan,
    "tanh": np.tanh,
    "trunc": np.trunc,
}


def unary(b: Builder, name: str, x: Value) -> Value:
    return b.function(name, FUNCTIONS[name], x)


def power(b: Builder, x: Value, exponent: Value) -> Value:
    """Squares and roots get the form in which normalizations are recognized."""
    if x.is_constant or exponent.size != 1:
        return b.function("pow", np.float_power, x, exponent)
    if exponent.scalar == 2:
        return b.mul(x, x)
    if exponent.scalar in (0.5, -0.5):
        root = unary(b, "sqrt", x)
        return root if exponent.scalar == 0.5 else b.apply("div", 1.0, root)
    return b.function("pow", np.float_power, x, exponent)


def elu(b: Builder, x: Value, alpha: float, width: float = 1.0) -> Value:
    return b.function("elu", lambda v: np.where(v > 0, v, alpha * np.expm1(v / width)), x)


def prelu(b: Builder, x: Value, slope: Value) -> Value:
    return b.add(b.apply("max", x, 0.0), b.mul(b.apply("min", x, 0.0), slope))


def reduce(
    b: Builder,
    kind: Literal["sum", "mean", "max", "min", "argmax"],
    x: Value,
    axes: Sequence[int],
    keep: bool = True,
) -> Value:
    along = tuple(sorted({axis_of(axis, x.rank) for axis in axes}))
    if not x.size:
        if kind != "sum" and not all(x.shape[axis] for axis in along):
            raise ops.UnsupportedError("it reduces no elements")
        result = constant(np.zeros(ops.Reduce(along, "sum").shape(x.shape), np.float32))
    elif kind == "min":
        result = b.mul(b.node(ops.Reduce(along, "max"), b.mul(x, -1)), -1)
    elif kind == "mean":
        total = b.node(ops.Reduce(along, "sum"), x)
        result = b.mul(total, total.size / x.size)
    else:
        result = b.node(ops.Reduce(along, kind), x)
    if keep:
        return result
    return b.reshape(result, [side for axis, side in enumerate(x.shape) if axis not in along])


def standardize(
    b: Builder, x: Value, axes: Sequence[int], epsilon: float, *, centered: bool = True
) -> Value:
    """`x` with a mean square of one along `axes`, and if `centered` a mean of zero."""
    require(0 <= epsilon < math.inf, f"its epsilon is {epsilon}")
    along = tuple(sorted({axis_of(axis, x.rank) for axis in axes}))
    count = math.prod(x.shape[axis] for axis in along)
    if centered:
        x = b.sub(x, reduce(b, "mean", x, along))
    return b.mul(b.node(ops.Normalize(along, epsilon * count), x), math.sqrt(count))


def log_softmax(b: Builder, x: Value, axes: Shape) -> Value:
    return b.sub(x, log_sum_exp(b, x, axes))


def log_sum_exp(b: Builder, x: Value, axes: Shape) -> Value:
    """The reduced axes stay, with one element."""
    # The largest element's share is at least 1 / count, where a table of logarithms is precise.
    count = math.prod(x.shape[axis] for axis in axes)
    share = reduce(b, "max", b.node(ops.Softmax(axes), x), axes)
    logarithm = b.function("log", lambda v: np.log(np.maximum(v, 1 / count)), share)
    return b.sub(reduce(b, "max", x, axes), logarithm)


def same_pads(sides: Shape, size: Shape, strides: Shape, dilations: Shape) -> Pads:
    """Padding for `ceil(side / stride)` positions, with the odd element at the end."""
    require(
        len(sides) == len(size) == len(strides) == len(dilations) and min(strides, default=1) > 0,
        "its window does not fit its input",
    )
    totals = (
        max((-(-side // stride) - 1) * stride + dilation * (width - 1) + 1 - side, 0)
        for side, width, stride, dilation in zip(sides, size, strides, dilations, strict=True)
    )
    return tuple((total // 2, total - total // 2) for total in totals)


def average_pool(b: Builder, x: Value, window: ops.Window, counted: Pads | None = None) -> Value:
    """Each window's sum over the elements that it covers, of which `counted` padding is part."""
    total = b.node(ops.Pool("sum", window), x)
    counts = np.ones((1,) * x.rank)
    for axis, size in enumerate(window.size):
        side = total.shape[axis + 1]
        require(side * size <= 1 << 26, "its window is too large")
        before, after = counted[axis] if counted else (0, 0)
        starts = np.arange(side) * window.strides[axis] - window.pads[axis][0]
        places = starts[:, None] + np.arange(size) * window.dilations[axis]
        inside = ((places >= -before) & (places < x.shape[axis + 1] + after)).sum(1)
        inside = inside[:1] if (inside == inside[0]).all() else inside
        counts = counts * inside.reshape(ops.replaced((1,) * x.rank, axis + 1, -1))
    return b.mul(total, 1 / np.maximum(counts, 1))


def local_response(
    b: Builder, x: Value, reach: tuple[int, int], alpha: float, beta: float, bias: float
) -> Value:
    """`x / (bias + alpha * s) ** beta`, where `s` sums the squares of channels within `reach`."""
    rows = b.reshape(b.mul(x, x), (-1, x.shape[-1], 1))
    window = ops.Window((sum(reach) + 1,), (1,), (1,), (reach,))
    total = b.reshape(b.node(ops.Pool("sum", window), rows), x.shape)
    return b.mul(x, b.function("lrn", lambda s: (bias + alpha * np.maximum(s, 0)) ** -beta, total))
