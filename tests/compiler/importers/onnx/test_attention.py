"""Attention against ONNX Runtime where its masks are at their edges."""

import numpy as np
import pytest
from onnx import TensorProto

from tests.compiler.importers.onnx.models import Net, worst_error

LEAST = np.finfo(np.float32).min
FUSED = {"domain": "com.microsoft", "num_heads": 2}
LEFT_PADDED = np.array([False, False, True, True])


def heads(n, queries=4, keys=4):
    return n.input(1, 2, queries, 8), n.input(1, 2, keys, 8), n.input(1, 2, keys, 8)


def sequences(n, queries, keys):
    return n.input(2, queries, 16), n.input(2, keys, 16), n.input(2, keys, 16)


def padding(n, shape=(1, 1, 4, 4), dtype=bool):
    return n.input(*shape, dtype=dtype, name="mask")


def in_pieces(n, mask_scores, guard=False):
    query, key, value = heads(n)
    shares = n.Softmax(
        mask_scores(n.MatMul(n.Mul(query, 0.3), n.Transpose(key, perm=[0, 1, 3, 2])))
    )
    return n.MatMul(n.Where(n.IsNaN(shares), 0.0, shares) if guard else shares, value)


def additive(n, level):
    return n.Mul(n.Sub(1.0, n.Cast(padding(n, (1, 1, 1, 4)), to=TensorProto.FLOAT)), level)


def causal(n, scores, fill):
    return n.Where(np.tri(4, dtype=bool), scores, fill)


CASES = {
    "left_padded": lambda n: n.Attention(*heads(n), padding(n), is_causal=1),
    "left_padded_by_the_least_float": lambda n: n.Attention(
        *heads(n), n.Where(padding(n), 0.0, LEAST), is_causal=1
    ),
    "left_padded_by_a_float_input": lambda n: n.Attention(
        *heads(n), padding(n, dtype=np.float32), is_causal=1
    ),
    "causal_with_more_keys": lambda n: n.Attention(*heads(n, 3, 6), is_causal=1),
    "causal_after_a_cache": lambda n: n.Attention(
        *heads(n, 2, 2), "", *heads(n, 3, 3)[1:], is_causal=1, results=3
    ),
    "soft_cap": lambda n: n.Attention(*heads(n), softcap=1.5),
    "fused_causal_with_more_keys": lambda n: n.MultiHeadAttention(
        *sequences(n, 4, 6), unidirectional=1, **FUSED
    ),
    "fused_causal_with_fewer_keys": lambda n: n.MultiHeadAttention(
        *sequences(n, 6, 3), unidirectional=1, **FUSED
    ),
    "fused_left_padded": lambda n: n.MultiHeadAttention(
        *sequences(n, 4, 4), "", padding(n, (2, 4), np.int32), unidirectional=1, **FUSED
    ),
    "fused_after_a_cache": lambda n: n.MultiHeadAttention(
        *sequences(n, 2, 2),
        *[""] * 3,
        n.input(2, 2, 3, 8),
        n.input(2, 2, 3, 8),
        unidirectional=1,
        results=3,
        **FUSED,
    ),
    "fused_with_lengths": lambda n: n.MultiHeadAttention(
        *sequences(n, 4, 4), "", n.input(2, dtype=np.int32, name="lengths"), **FUSED
    ),
    "pieces_that_turn_nan_into_zero": lambda n: in_pieces(
        n, lambda s: n.Add(causal(n, s, -np.inf), n.Where(padding(n), 0.0, -np.inf)), guard=True
    ),
    "pieces_with_a_float_input": lambda n: in_pieces(
        n, lambda s: n.Add(s, padding(n, dtype=np.float32))
    ),
    "pieces_that_keep_masked_scores": lambda n: in_pieces(
        n, lambda s: n.Add(causal(n, s, -np.inf), additive(n, -1e4))
    ),
    "pieces_in_which_masked_scores_tie": lambda n: in_pieces(
        n, lambda s: n.Add(causal(n, s, -np.inf), additive(n, LEAST))
    ),
    "pieces_with_two_equal_masks": lambda n: in_pieces(
        n, lambda s: n.Add(causal(n, s, LEAST), additive(n, LEAST))
    ),
}


@pytest.mark.parametrize(("activations", "limit"), [("int8", 0.025), ("int16", 0.002)])
@pytest.mark.parametrize("case", CASES)
def test_attention_has_onnx_runtimes_values_and_reports_its_error(
    case, activations, limit, tmp_path
):
    net = Net(23)
    path, samples = net.save(CASES[case](net), tmp_path), net.samples(2)
    for sample in samples:
        if (mask := sample.get("mask")) is not None:
            floats = mask.dtype.kind == "f"
            sample["mask"][...] = np.where(LEFT_PADDED, mask, -np.inf) if floats else LEFT_PADDED
        if "lengths" in sample:
            sample["lengths"][:] = 3, 2
    workload, error = worst_error(path, samples, activations=activations)
    assert error < limit * (3 if "float_input" in case else 1)
    assert workload.error >= error * 0.999
    assert "against ONNX Runtime" in workload.notes[-1]
