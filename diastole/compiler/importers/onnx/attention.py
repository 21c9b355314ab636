"""Attention and rotary embeddings, as ONNX defines them and as ONNX Runtime fuses them."""

import numpy as np

from diastole.compiler.importers.floating import ops, recipes
from diastole.compiler.importers.floating.graph import Value
from diastole.compiler.importers.floating.masks import MASK_DEPTH, Masks
from diastole.compiler.importers.floating.ops import UnsupportedError, require
from diastole.compiler.importers.onnx.node import Node, Translation


def _split_heads(n: Node, x: Value, count: int) -> Value:
    """`[batch, tokens, width]` as `[batch, heads, tokens, width / heads]`."""
    return n.b.transpose(n.b.reshape(x, (*x.shape[:2], count, -1)), (0, 2, 1, 3))


def _join_heads(n: Node, x: Value) -> Value:
    return n.b.reshape(n.b.transpose(x, (0, 2, 1, 3)), (x.shape[0], x.shape[2], -1))


def _with_past(n: Node, position: int, key: Value, value: Value) -> tuple[Value, Value]:
    """Keys and values after the earlier ones, which are the operands from `position` on."""
    if not n.optional(position):
        return key, value
    return n.b.concat([n[position], key], 2), n.b.concat([n[position + 1], value], 2)


def _by_shared_heads(n: Node, x: Value, shared: Value) -> Value:
    """`x @ shared`, where several heads of `x` share each of the other's without a copy of it."""
    batch, heads, rows, _ = x.shape
    require(shared.shape[1] and heads % shared.shape[1] == 0, "its heads do not fit each other")
    grouped = n.b.reshape(x, (batch, shared.shape[1], -1, x.shape[3]))
    return n.b.reshape(n.b.matmul(grouped, shared), (batch, heads, rows, -1))


def _scores(n: Node, query: Value, key: Value, scale: float) -> Value:
    require(query.rank == key.rank == 4 and query.size, "its operands have the wrong shape")
    products = _by_shared_heads(n, query, n.b.transpose(key, (0, 1, 3, 2)))
    return n.b.mul(products, scale or query.shape[-1] ** -0.5)


def _attend(n: Node, scores: Value, value: Value) -> Value:
    require(scores.rank == value.rank == 4, "its scores or values do not have four dimensions")
    return _by_shared_heads(n, n.b.node(ops.Softmax((3,)), scores), value)


def _attention(n: Node) -> list[Value | None]:
    """ONNX's own, from opset 23 on. A query that may see no key gives zeros."""
    n.ignore("softmax_precision", "qk_matmul_output_mode")
    b, packed = n.b, n.x.rank == 3

    def heads(position: int) -> Value:
        x, count = n[position], "kv_num_heads" if position else "q_num_heads"
        require(x.rank == (3 if packed else 4), "its operands have the wrong rank")
        n.ignore(count)
        return _split_heads(n, x, n.integer(count)) if packed else x

    query, new_key, new_value = map(heads, range(3))
    key, value = _with_past(n, 4, new_key, new_value)
    scores = _scores(n, query, key, n.real("scale", 0.0))
    if cap := n.real("softcap", 0.0):
        scores = b.function("softcap", lambda x: cap * np.tanh(x / cap), scores)
    if mask := n.optional(3):
        scores = _masked(n, scores, mask, is_boolean=n.types[3] == "bool")
    if n.integer("is_causal", 0):
        visible = np.tri(query.shape[2], key.shape[2], key.shape[2] - new_key.shape[2], dtype=bool)
        scores = b.apply("where", visible, scores, -np.inf)
    y = _attend(n, scores, value)
    return [_join_heads(n, y) if packed else y, key, value]


def _masked(n: Node, scores: Value, mask: Value, *, is_boolean: bool) -> Value:
    b = n.b
    if mask.shape[-1:] != scores.shape[-1:]:
        raise UnsupportedError("its mask is shorter than its keys")
    if is_boolean:
        return b.apply("where", mask, scores, -np.inf)
    if mask.is_constant or Masks().levels(mask) is not None:
        # ONNX Runtime takes the least float for minus infinity.
        least = np.finfo(np.float32).min
        return b.add(scores, b.function("mask", lambda x: np.where(x > least, x, -np.inf), mask))
    visible = b.apply("less", -MASK_DEPTH / 2, mask)
    return b.apply("where", visible, b.add(scores, mask), -np.inf)


def _projecting_attention(n: Node) -> Value:
    """ONNX Runtime's, with the projections of query, key and value."""
    if n.integer("do_rotary", 0):
        raise UnsupportedError("it rotates its heads")
    require(n[1].rank == 2, "its weights are not a matrix")
    sizes = n.integers("qkv_hidden_sizes", [n[1].shape[1] // 3] * 3)
    parts = [n.b.matmul(n.x, weights) for weights in recipes.split(n.b, n[1], 1, sizes)]
    query, key, value = _biased_heads(n, parts, n.optional(2))
    scores = _fused_scores(n, query, key, 0, n.optional(3), n.optional(5))
    return _join_heads(n, _attend(n, scores, value))


def _multi_head_attention(n: Node) -> list[Value | None]:
    if not n.optional(2):
        raise UnsupportedError("its operands are packed")
    query, new_key, new_value = _biased_heads(n, [n[0], n[1], n[2]], n.optional(3))
    key, value = _with_past(n, 6, new_key, new_value)
    past = key.shape[2] - new_key.shape[2]
    scores = _fused_scores(n, query, key, past, n.optional(4), n.optional(5))
    return [_join_heads(n, _attend(n, scores, value)), key, value]


def _biased_heads(n: Node, parts: list[Value], bias: Value | None) -> list[Value]:
    if [part.rank for part in parts] != [3] * 3:
        raise UnsupportedError("its operands are not sequences")
    if bias:
        shifts = recipes.split(n.b, bias, 0, [part.shape[2] for part in parts])
        parts = [n.b.add(part, shift) for part, shift in zip(parts, shifts, strict=True)]
    return [_split_heads(n, part, n.integer("num_heads")) for part in parts]


def _fused_scores(
    n: Node, query: Value, key: Value, past: int, keys: Value | None, addend: Value | None
) -> Value:
    """`keys` is a mask or a length for each sequence, and `addend` goes to the scores."""
    b, scores = n.b, _scores(n, query, key, n.real("scale", 0.0))
    scores = b.add(scores, addend) if addend else scores
    batch, _, queries, length = scores.shape
    off = n.real("mask_filter_value", -1e4)
    if keys:
        if keys.rank not in (2, 3) and keys.shape != (batch,):
            raise UnsupportedError("its mask is not one of keys, nor a length for each sequence")
        if keys.rank == 1:
            keys = b.apply("less", np.arange(length), b.reshape(keys, (batch, 1)))
        scores = b.add(scores, b.apply("where", b.reshape(keys, (batch, 1, -1, length)), 0.0, off))
    if n.integer("unidirectional", 0):
        visible = np.tri(queries, length, past, dtype=bool)
        visible[-1] = True  # ONNX Runtime hides nothing from the last query, however many keys.
        scores = b.apply("where", visible, scores, -np.inf)
    return scores


def _rotary_embedding(n: Node) -> Value:
    b, packed = n.b, n.x.rank == 3
    n.ignore("num_heads")
    x = _split_heads(n, n.x, n.integer("num_heads", 0)) if packed else n.x
    require(x.rank == 4, "its input has the wrong rank")
    cos, sin = n[1], n[2]
    if positions := n.optional(3):
        cos, sin = (recipes.gather(b, y, 0, positions) for y in (cos, sin))
    require(cos.rank == sin.rank == 3, "its angles have the wrong rank")
    width = n.integer("rotary_embedding_dim", 0) or x.shape[3]
    turned, rest = recipes.split(b, x, 3, (width, x.shape[3] - width))
    # The two members of each pair lie side by side, or half a head apart.
    axis = 4 if n.integer("interleaved", 0) else 3
    pairs = b.reshape(turned, (*x.shape[:3], *((-1, 2) if axis == 4 else (2, -1))))
    cos, sin = (
        b.reshape(y, ops.replaced((y.shape[0], 1, y.shape[1], -1, -1), axis, 1)) for y in (cos, sin)
    )
    first, second = recipes.split(b, pairs, axis, (1, 1))
    crossed = b.mul(b.concat([second, first], axis), b.concat([b.mul(sin, -1.0), sin], axis))
    y = b.concat([b.reshape(b.add(b.mul(pairs, cos), crossed), turned.shape), rest], 3)
    return _join_heads(n, y) if packed else y


TRANSLATIONS: dict[str, Translation] = {
    "Attention": _attention,
    "RotaryEmbedding": _rotary_embedding,
}
FUSED: dict[str, Translation] = {
    "Attention": _projecting_attention,
    "MultiHeadAttention": _multi_head_attention,
}
"""In the domain `com.microsoft`."""
