"""Attention and rotary embeddings, as ONNX defines them and as ONNX Runtime fuses them."""

import numpy as np

from diastole.compiler.importers.floating import indexing, ops
from diastole.compiler.importers.floating.graph import Value, constant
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


def _capped(n: Node, scores: Value) -> Value:
    cap = n.real("softcap", 0.0)
    return n.b.function("softcap", lambda x: cap * np.tanh(x / cap), scores) if cap else scores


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
    scores = _capped(n, _scores(n, query, key, n.real("scale", 0.0)))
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
    parts = [n.b.matmul(n.x, weights) for weights in indexing.split(n.b, n[1], 1, sizes)]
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
        shifts = indexing.split(n.b, bias, 0, [part.shape[2] for part in parts])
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


def _group_query_attention(n: Node) -> list[Value]:
    """ONNX Runtime's, which writes new keys and values into a cache where a length says."""
    b, queries, keys = n.b, n.integer("num_heads"), n.integer("kv_num_heads")
    require(n.x.rank == 3 and min(queries, keys) > 0, "its query is not a sequence of heads")
    if n.x.shape[0] > 1 or n.integer("smooth_softmax", 0) > 0:
        raise UnsupportedError("it has a batch, or a smoothed softmax")
    if n.optional(1):
        query, key, value = (_split_heads(n, n[at], keys if at else queries) for at in range(3))
    else:
        packed = _split_heads(n, n.x, queries + 2 * keys)
        query, key, value = indexing.split(b, packed, 1, (queries, keys, keys))
    count, total = query.shape[2], int(n.real("total_sequence_length", None, 6))
    # The operand is the index of the last token. A first prompt may be padded after it.
    last = b.reshape(n[5], (1,))
    past = constant([0]) if count == total else b.sub(last, count - 1)
    positions = b.add(b.reshape(past, (1, 1)), np.arange(count))
    length = max(total, n[3].shape[2] if n.optional(3) and n[3].rank == 4 else 0)
    interleaved = n.integer("rotary_interleaved", 0)
    n.ignore(operands=(7, 8))
    if n.integer("do_rotary", 0):
        tables = (b.slice(n[at], 0, slice(length)) for at in (7, 8))
        cos, sin = (indexing.gather(b, table, 0, positions) for table in tables)
        query, key = (_rotated(n, x, cos, sin, interleaved=interleaved) for x in (query, key))

    def cached(position: int, new: Value) -> Value:
        old = n.optional(position) or constant(np.zeros((*new.shape[:2], 0, new.shape[3])))
        require(old.rank == 4 and count <= length, "its cache does not fit its keys")
        whole = indexing.pad(b, old, ((0, 0), (0, 0), (0, length - old.shape[2]), (0, 0)))
        return new if count == length else b.node(ops.Update(2), whole, new, past)

    key, value = cached(3, key), cached(4, value)
    scores = _capped(n, _scores(n, query, key, n.real("scale", 0.0)))
    if 0 <= n.integer("local_window_size", -1) < length:
        raise UnsupportedError("its window is shorter than its cache")
    visible = b.apply("less_equal", np.arange(length) - np.arange(count)[:, None], past)
    y = _attend(n, b.apply("where", visible, scores, -np.inf), value)
    return [_join_heads(n, y), key, value]


def _rotary_embedding(n: Node) -> Value:
    n.ignore("num_heads")
    x = _split_heads(n, n.x, n.integer("num_heads", 0)) if n.x.rank == 3 else n.x
    require(x.rank == 4, "its input has the wrong rank")
    cos, sin = (n.rows(at, n[3]) if n.optional(3) else n[at] for at in (1, 2))
    width = n.integer("rotary_embedding_dim", 0) or x.shape[3]
    require(cos.shape[-1:] == (width // 2,), "its angles do not fit its heads")
    y = _rotated(n, x, cos, sin, interleaved=n.integer("interleaved", 0))
    return _join_heads(n, y) if n.x.rank == 3 else y


def _fused_rotary_embedding(n: Node) -> Value:
    """ONNX Runtime's. A single position is that of the first token."""
    require(n.x.rank in (3, 4) and n[2].rank == 2 and n[2].size, "an operand has the wrong rank")
    if n.real("scale", 1.0) != 1 or n.integer("is_packed_batching", 0):
        raise UnsupportedError("it scales its angles or packs its batch")
    n.ignore("rotary_embedding_dim")  # It is twice the tables' width.
    heads = n.integer("num_heads", 0) or n.x.shape[2] // (2 * n[2].shape[1])
    x, positions = _split_heads(n, n.x, heads) if n.x.rank == 3 else n.x, n[1]
    if positions.rank < 2:
        positions = n.b.add(n.b.reshape(positions, (1, 1)), np.arange(x.shape[2]))
    cos, sin = n.rows(2, positions), n.rows(3, positions)
    y = _rotated(n, x, cos, sin, interleaved=n.integer("interleaved", 0))
    return _join_heads(n, y) if n.x.rank == 3 else y


def _rotated(n: Node, x: Value, cos: Value, sin: Value, *, interleaved: int) -> Value:
    """The start of each head turned in pairs, by angles of `[batch, tokens, pairs]`."""
    require(cos.rank == sin.rank == 3, "its angles have the wrong rank")
    b, width = n.b, 2 * cos.shape[2]
    turned, rest = indexing.split(b, x, 3, (width, x.shape[3] - width))
    # The two members of each pair lie side by side, or half a head apart.
    axis = 4 if interleaved else 3
    pairs = b.reshape(turned, (*x.shape[:3], *((-1, 2) if interleaved else (2, -1))))
    cos, sin = (
        b.reshape(y, ops.replaced((y.shape[0], 1, y.shape[1], -1, -1), axis, 1)) for y in (cos, sin)
    )
    first, second = indexing.split(b, pairs, axis, (1, 1))
    crossed = b.mul(b.concat([second, first], axis), b.concat([b.mul(sin, -1.0), sin], axis))
    return b.concat([b.reshape(b.add(b.mul(pairs, cos), crossed), turned.shape), rest], 3)


TRANSLATIONS: dict[str, Translation] = {
    "Attention": _attention,
    "RotaryEmbedding": _rotary_embedding,
}
FUSED: dict[str, Translation] = {
    "Attention": _projecting_attention,
    "MultiHeadAttention": _multi_head_attention,
    "GroupQueryAttention": _group_query_attention,
    "RotaryEmbedding": _fused_rotary_embedding,
}
"""In the domain `com.microsoft`."""
