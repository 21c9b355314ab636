"""Functions of one quantized value: a table for 8 bits, and a formula for more."""

from collections.abc import Callable
from functools import partial

import numpy as np

from diastole import dsl
from diastole.compiler.importers.floating.ops import UnsupportedError, require
from diastole.compiler.importers.tflite.integer.node import IntegerNode, Translator
from diastole.compiler.quantized import elementwise, int16, reductions, tables
from diastole.compiler.quantized.scales import Grid
from diastole.compiler.quantized.values import Quantized
from diastole.dsa.fixed import Values

REAL_FUNCTIONS: dict[str, Callable[[tables.Floats], tables.Floats]] = {
    "LOGISTIC": tables.logistic,
    "TANH": tables.tanh,
    "ELU": tables.elu,
    "EXP": tables.exp,
    "LOG": tables.log,
}
"""The operators that LiteRT runs on int8 by tabulating their float32 form."""


def _apply(
    node: IntegerNode,
    table: Callable[[Grid, Grid], Values],
    formula: Callable[[Grid, Grid], int16.Function] | None = None,
) -> dsl.Tensor:
    x, out = node.quantized(0), node.out
    if x.grid.dtype is out.dtype is dsl.i8:
        return elementwise.apply_table(node.name, x, table(x.grid, out), out).tensor
    if formula is None or not (node.kind == "QUANTIZE" or x.grid.dtype is out.dtype is dsl.i16):
        raise UnsupportedError(f"it is not translated for {node.operand(0).dtype}")
    if node.kind != "QUANTIZE" and (x.grid.zero_point or out.zero_point):
        raise UnsupportedError("with int16 activations, it is translated without zero points")
    return dsl.elementwise(node.name, out.dtype, formula(x.grid, out), x.tensor)


def _relu(node: IntegerNode, low: float = 0, high: float = np.inf) -> dsl.Tensor:
    table, formula = (
        partial(tables.relu, low=low, high=high),
        partial(int16.relu, low=low, high=high),
    )
    return _apply(node, table, formula)


def _leaky_relu(node: IntegerNode) -> dsl.Tensor:
    alpha = node.option("alpha")
    require(np.isfinite(alpha), "its slope is not finite")
    table, formula = partial(tables.leaky_relu, alpha=alpha), partial(int16.leaky_relu, alpha=alpha)
    return _apply(node, table, formula)


def _real(node: IntegerNode, function: Callable[[tables.Floats], tables.Floats]) -> dsl.Tensor:
    formulas: dict[str, Callable[[Grid, Grid], int16.Function]] = {
        "LOGISTIC": lambda source, _: int16.logistic(source),
        "TANH": lambda source, _: int16.tanh(source),
        "LOG": int16.logarithm,
    }
    formula = formulas.get(node.kind, partial(int16.real_function, function))
    result = _apply(node, partial(tables.real_function, function), formula)
    if result.dtype is dsl.i16 and node.kind in ("LOGISTIC", "TANH"):
        return node.on_fixed_grid(Quantized(result, int16.FRACTIONS))
    return result


def _gelu(node: IntegerNode) -> dsl.Tensor:
    return _real(node, tables.gelu_by_tanh if node.option("approximate") else tables.gelu)


TRANSLATIONS: dict[str, Translator] = {
    "QUANTIZE": partial(_apply, table=tables.requantize, formula=int16.requantize),
    "RELU": _relu,
    "RELU6": partial(_relu, high=6),
    "RELU_N1_TO_1": partial(_relu, low=-1, high=1),
    "RELU_0_TO_1": partial(_relu, high=1),
    "LEAKY_RELU": _leaky_relu,
    "HARD_SWISH": partial(_apply, table=tables.hard_swish),
    "ABS": partial(_apply, table=tables.absolute, formula=int16.absolute),
    "SQRT": partial(_apply, table=tables.square_root),
    "RSQRT": partial(_apply, table=reductions.reciprocal_root_table, formula=int16.reciprocal_root),
    "GELU": _gelu,
    **{kind: partial(_real, function=function) for kind, function in REAL_FUNCTIONS.items()},
}
