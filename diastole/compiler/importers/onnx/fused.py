"""The operators that ONNX Runtime's optimizers fuse layers into, taken apart again."""

from dataclasses import replace

import numpy as np

from diastole.compiler.importers.floating import recipes
from diastole.compiler.importers.floating.graph import Value, constant
from diastole.compiler.importers.floating.ops import UnsupportedError, require
from diastole.compiler.importers.onnx import arithmetic, layers
from diastole.compiler.importers.onnx.node import Node, Translation


def _activated(n: Node, x: Value, parameters: list[float]) -> Value:
    kind = n.text("activation")
    if kind not in ("Relu", "Clip", "LeakyRelu", "HardSigmoid", "Sigmoid", "Tanh", "Elu"):
        raise UnsupportedError(f"its activation {kind!r} is not translated")
    names = ("min", "max") if kind == "Clip" else ("alpha", "beta")
    attributes = dict(zip(names, parameters, strict=False))
    return arithmetic.TRANSLATIONS[kind](replace(n, inputs=(x,), attributes=attributes))


def _convolution(n: Node) -> Value:
    y, parameters = layers.convolution(n), n.attribute("activation_params", [])
    require(isinstance(parameters, list), "its activation's parameters are not a list")
    return _activated(n, n.b.add(y, n[3]) if n.optional(3) else y, parameters)


def _gemm(n: Node) -> Value:
    names = [name for name in ("activation_alpha", "activation_beta") if name in n.attributes]
    return _activated(n, layers.gemm(n), [n.real(name) for name in names])


def _matmul(n: Node) -> Value:
    def operand(position: int, letter: str) -> Value:
        x = n[position]
        x = n.b.move_axis(x, 0, -2) if n.integer(f"transBatch{letter}", 0) else x
        return n.b.move_axis(x, -1, -2) if n.integer(f"trans{letter}", 0) and x.rank > 1 else x

    return n.b.mul(n.b.matmul(operand(0, "A"), operand(1, "B")), n.real("alpha", 1.0))


def _normalized(n: Node, x: Value, gain: Value, shift: Value | None) -> Value:
    centered, epsilon = "Simplified" not in n.kind, n.real("epsilon", 1e-12)
    y = n.b.mul(recipes.standardize(n.b, x, (-1,), epsilon, centered=centered), gain)
    return n.b.add(y, shift) if shift else y


def _skip_normalization(n: Node) -> list[Value | None]:
    """The second and third results are statistics for training; the fourth is the sum."""
    simplified = "Simplified" in n.kind
    bias, shift = (n.optional(3), None) if simplified else (n.optional(4), n.optional(3))
    x = n.b.add(n.b.add(n.x, bias) if bias else n.x, n[1])
    return [_normalized(n, x, n[2], shift), None, None, x]


def _embed(n: Node) -> list[Value | None]:
    """Attention takes a mask as well as its lengths, so the mask stands in for them."""
    require(n.x.rank == 2, "its tokens do not have two dimensions")
    n.ignore("mask_index_type", operands=[4])  # the table of segments, if none are given
    x = n.b.add(n.rows(2, n.x), n.rows(3, n.optional(8) or constant(np.arange(n.x.shape[1]))))
    x = n.b.add(x, n.rows(4, n[1])) if n.optional(1) else x
    return [_normalized(n, x, n[5], n[6]), n.optional(7), x]


TRANSLATIONS: dict[str, Translation] = {
    "FusedConv": _convolution,
    "FusedGemm": _gemm,
    "FusedMatMul": _matmul,
    "SkipLayerNormalization": _skip_normalization,
    "SkipSimplifiedLayerNormalization": _skip_normalization,
    "EmbedLayerNormalization": _embed,
}
"""In the domain `com.microsoft`, where they take precedence over ONNX's of the same name."""
