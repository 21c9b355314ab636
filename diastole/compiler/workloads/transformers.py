"""Attention and transformer layers in int8. Activations are matrices of tokens by features."""

import math
from collections.abc import Callable

import numpy as np

from diastole import dsl
from diastole.compiler.dsl.ir import Array
from diastole.compiler.workloads import seeded
from diastole.compiler.workloads.normalization import ACTIVATION, normalize

SCORE = dsl.Quantization(1 / 16)
RESIDUAL = dsl.Fixed(10, dsl.i16)
"""Sums that wait to be normalized."""
_EXPONENTIALS = [round(127 * math.exp(SCORE.scale * below)) for below in range(-255, 1)]


def real_gelu(x: float) -> float:
    return x * (1 + math.erf(x / math.sqrt(2))) / 2


def linear(
    name: str,
    x: dsl.Tensor,
    features: int,
    *,
    activation: Callable[[float], float] | None = None,
    residual: dsl.Tensor | None = None,
    out: dsl.Quantization = ACTIVATION,
) -> dsl.Tensor:
    """`activation(x @ weights + bias) + residual`, with seeded weights."""
    tokens, depth = x.shape
    sum_scale = ACTIVATION.scale * seeded.weight_scale(depth)
    k = dsl.axis(depth, "k")
    with dsl.layer(name):
        weights = seeded.weights(name, (depth, features))
        bias = seeded.bias(name, features, sum_scale)

        def element(i: dsl.Axis, j: dsl.Axis) -> dsl.Value:
            total = dsl.sum(x[i, k] * weights[k, j], k) + bias[j]
            value = dsl.rescale(total, sum_scale / out.scale)
            if activation:
                value = out.apply(activation, dsl.clamp(value, -128, 127), out)
            if residual is not None:
                value += residual[i, j] * round(ACTIVATION.scale / out.scale)
            return value

        return dsl.compute(name, (tokens, features), out.dtype, element)


def attend(
    name: str, queries: dsl.Tensor, keys: dsl.Tensor, values: dsl.Tensor, heads: int
) -> dsl.Tensor:
    """`softmax(q @ k.T / sqrt(head size)) @ v` in each head.

    The exponentials weight the values as they are, and the result is divided by their sum. That
    saves a pass over the scores, and int8 probabilities of many tokens would be mostly zero.
    """
    q, k, v = (dsl.reshape(t, (t.shape[0], heads, -1)) for t in (queries, keys, values))
    tokens, _, head_size = q.shape
    d, seen = dsl.axis(head_size, "d"), dsl.axis(k.shape[0], "seen")
    rows, shape = (heads, tokens), (heads, tokens, seen.extent)
    factor = ACTIVATION.scale**2 / math.sqrt(head_size) / SCORE.scale
    with dsl.layer(f"{name}.scores"):
        scores = dsl.compute(
            f"{name}.scores",
            shape,
            SCORE.dtype,
            lambda h, i, j: dsl.rescale(dsl.sum(q[i, h, d] * k[j, h, d], d), factor),
        )
    with dsl.layer(f"{name}.softmax"):
        top = dsl.compute(
            f"{name}.top", rows, dsl.i8, lambda h, i: dsl.max(scores[h, i, seen], seen)
        )
        shares = dsl.compute(
            f"{name}.shares",
            shape,
            dsl.i8,
            lambda h, i, j: dsl.lookup(_EXPONENTIALS, scores[h, i, j] - top[h, i], first=-255),
        )
        total = dsl.compute(
            f"{name}.total", rows, dsl.i32, lambda h, i: dsl.sum(shares[h, i, seen], seen)
        )
        multiplier = dsl.elementwise(
            f"{name}.multiplier", dsl.i32, lambda t: dsl.reciprocal(t)[0], total
        )
        shift = dsl.elementwise(f"{name}.shift", dsl.i8, lambda t: dsl.reciprocal(t)[1], total)

    def mixed(i: dsl.Axis, h: dsl.Axis, e: dsl.Axis) -> dsl.Value:
        weighted = dsl.sum(shares[h, i, seen] * v[seen, h, e], seen)
        return dsl.scale(weighted, multiplier[h, i], shift[h, i])

    with dsl.layer(f"{name}.context"):
        return dsl.reshape(dsl.compute(f"{name}.context", q.shape, dsl.i8, mixed), queries.shape)


def _projections(x: dsl.Tensor) -> list[dsl.Tensor]:
    return [linear(name, x, x.shape[1]) for name in ("query", "key", "value")]


def _with_normal_inputs(*outputs: dsl.Tensor) -> dsl.Workload:
    inputs = dsl.Workload(*outputs).inputs

    def sample(generator: np.random.Generator) -> dict[str, Array]:
        return {x.name: ACTIVATION.quantize(generator.normal(size=x.shape)) for x in inputs}

    return dsl.Workload(*outputs, sample=sample)


def gelu(tokens: int = 64, width: int = 1024) -> dsl.Workload:
    """The GELU activation, as a table."""
    x = dsl.input("x", (tokens, width), dsl.i8)
    return dsl.Workload(
        dsl.elementwise("gelu", dsl.i8, lambda q: ACTIVATION.apply(real_gelu, q, ACTIVATION), x)
    )


def attention(tokens: int = 64, heads: int = 4, head_size: int = 64) -> dsl.Workload:
    """Multi-head self-attention with its four projections."""
    x = dsl.input("x", (tokens, heads * head_size), dsl.i8)
    queries, keys, values = _projections(x)
    context = attend("attention", queries, keys, values, heads)
    return _with_normal_inputs(linear("projection", context, x.shape[1]))


def bert_base_layer(
    tokens: int = 128, heads: int = 12, head_size: int = 64, hidden: int = 3072
) -> dsl.Workload:
    """One encoder layer of BERT-base, with its softmax, GELU and layer normalizations."""
    width = heads * head_size
    x = dsl.input("x", (tokens, width), dsl.i8)
    queries, keys, values = _projections(x)
    context = attend("attention", queries, keys, values, heads)
    x = normalize(
        "attention_norm", linear("projection", context, width, residual=x, out=RESIDUAL), 1
    )
    expanded = linear("expand", x, hidden, activation=real_gelu)
    contracted = linear("contract", expanded, width, residual=x, out=RESIDUAL)
    return _with_normal_inputs(normalize("output_norm", contracted, 1))


def decode_step(
    cached: int = 255, heads: int = 8, head_size: int = 64, hidden: int = 2048
) -> dsl.Workload:
    """One new token through a decoder layer with a KV cache; it also gives the rows to append."""
    width = heads * head_size
    x = dsl.input("x", (1, width), dsl.i8)
    key_cache = dsl.input("key_cache", (cached, width), dsl.i8)
    value_cache = dsl.input("value_cache", (cached, width), dsl.i8)
    query, key, value = _projections(normalize("attention_norm", x, 1, centre=False))
    with dsl.layer("cache"):
        keys = dsl.concatenate([key_cache, key], name="keys")
        values = dsl.concatenate([value_cache, value], name="values")
    x = linear("projection", attend("attention", query, keys, values, heads), width, residual=x)
    normalized = normalize("hidden_norm", x, 1, centre=False)
    expanded = linear("expand", normalized, hidden, activation=real_gelu)
    return _with_normal_inputs(linear("contract", expanded, width, residual=x), key, value)
