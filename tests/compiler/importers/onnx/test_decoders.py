"""Decoders whose `present` outputs, paired with their `past` inputs, become a cache."""

from functools import partial

import numpy as np
import pytest
from onnx import TensorProto

from diastole.compiler.dsl import ir
from diastole.compiler.importers.onnx.importer import import_onnx
from diastole.dsa.hardware import Hardware
from tests.compiler.importers.onnx.models import (
    Net,
    assert_simulator_agrees,
    reference,
    relative_error,
    run,
    worst_error,
)

MICROSOFT = {"domain": "com.microsoft"}
CAPACITY = 12
STATE = {"present.*": "past.*"}
ANGLES = np.arange(40)[:, None] * np.geomspace(1, 0.01, 4)
TABLES = np.cos(ANGLES), np.sin(ANGLES)


def split(n, x, order=(0, 2, 1, 3)):
    return n.Transpose(n.Reshape(x, [0, 0, -1, 8]), perm=order)


def rotated(n, x, positions):
    return n.RotaryEmbedding(x, positions, *TABLES, **MICROSOFT)


def in_pieces(n, query, key, value, pasts, mask, positions):
    """As PyTorch exports Llama's: the two heads of the cache are repeated for four queries."""
    query, key = (rotated(n, split(n, x), positions) for x in (query, key))
    presents = n.Concat(pasts[0], key, axis=2), n.Concat(pasts[1], split(n, value), axis=2)
    key, value = (
        n.Reshape(n.Expand(n.Unsqueeze(x, [2]), [1, 1, 2, 1, 1]), [1, 4, -1, 8]) for x in presents
    )
    scores = n.MatMul(n.Mul(query, 0.6), n.Mul(n.Transpose(key, perm=[0, 1, 3, 2]), 0.6))
    hidden = n.Mul(n.Sub(1.0, n.Cast(mask, to=TensorProto.FLOAT)), np.finfo(np.float32).min)
    mixed = n.MatMul(n.Softmax(n.Add(scores, hidden)), value)
    return n.Reshape(n.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, -1]), *presents


def standard(n, query, key, value, pasts, mask, positions):
    query, key = (rotated(n, x, positions) for x in (query, key))
    heads = {"q_num_heads": 4, "kv_num_heads": 2}
    return n.Attention(query, key, value, "", *pasts, is_causal=1, results=3, **heads)


def grouped(n, query, key, value, pasts, mask, positions):
    """As ONNX Runtime's model builder writes it."""
    last = n.Cast(n.Sub(n.ReduceSum(mask, [1], keepdims=0), 1), to=TensorProto.INT32)
    total = n.Cast(n.Gather(n.Shape(mask), 1), to=TensorProto.INT32)
    wide = (np.tile(table, 2) for table in TABLES)  # It rotates only heads of 16 or more.
    heads = {"num_heads": 2, "kv_num_heads": 1, "do_rotary": 1, **MICROSOFT}
    return n.GroupQueryAttention(query, key, value, *pasts, last, total, *wide, results=3, **heads)


def decoder(n, attention):
    """Two layers, on tokens that are embedded already."""
    x = n.input(1, "tokens", 32, name="x")
    mask = n.input(1, "total", dtype=np.int64, name="mask")
    positions = n.input(1, "tokens", dtype=np.int64, name="positions")
    heads, width = (1, 16) if attention is grouped else (2, 8)
    outputs = []
    for layer in range(2):
        names = [f"{layer}.key", f"{layer}.value"]
        pasts = [n.input(1, heads, "past", width, name=f"past.{name}") for name in names]
        parts = [n.MatMul(x, n.weights(side, 32).T) for side in (32, 16, 16)]
        y, *presents = attention(n, *parts, pasts, mask, positions)
        x = n.Add(x, n.MatMul(y, n.weights(32, 32)))
        for name, present in zip(names, presents, strict=True):
            outputs.append(n.named(present, f"present.{name}"))
    return [n.named(x, "y"), *outputs]


def prompt(random, step):
    """A run for every `step` tokens, with a mask of ones for the tokens so far."""
    return [
        {
            "x": random.normal(size=(1, step, 32)).astype(np.float32),
            "mask": (np.arange(CAPACITY)[None] < start + step).astype(np.int64),
            "positions": np.arange(start, start + step)[None],
        }
        for start in range(0, CAPACITY, step)
    ]


@pytest.mark.parametrize(
    ("attention", "step", "activations", "limit"),
    [
        (in_pieces, 1, "int8", 0.04),
        (in_pieces, 1, "int16", 0.015),
        (standard, 3, "int16", 0.015),
        (grouped, 1, "int8", 0.04),
        (grouped, 4, "int16", 0.015),
    ],
)
def test_a_cache_appended_in_place_gives_what_a_growing_one_does(
    attention, step, activations, limit, tmp_path
):
    net = Net(23)
    path = net.save(decoder(net, attention), tmp_path)
    runs = prompt(net.random, step) + prompt(net.random, step)[:2]
    workload = import_onnx(
        path,
        shapes={"tokens": (step,), "past": (CAPACITY - step,), "total": (CAPACITY,)},
        state=STATE,
        calibrate=runs,
        activations=activations,
    )
    oracle, accelerator = reference(path), partial(workload.evaluate, state={})
    empty = np.zeros((1, 1, 0, 16) if attention is grouped else (1, 2, 0, 8), np.float32)
    actual, expected = [], []
    for inputs in runs:
        if not inputs["positions"][0, 0]:
            pasts = {x.name: empty for x in net.inputs if x.name.startswith("past")}
        outputs = oracle({**inputs, **pasts, "mask": inputs["mask"][:, : inputs["mask"].sum()]})
        pasts = {name: outputs[name.replace("past", "present")] for name in pasts}
        expected.append(outputs["y"] - inputs["x"])
        actual.append(run(workload, inputs, accelerator)["y"] - inputs["x"])
    assert relative_error(actual, expected) < limit
    assert "against ONNX Runtime" in workload.notes[-1]
    assert 0 < workload.error < limit
    caches = [x.dtype.value for x in workload.updates if x.name.startswith("past")]
    assert caches == [activations] * 4


@pytest.mark.parametrize("attention", [in_pieces, grouped])
def test_a_compiled_decoder_updates_its_cache_and_shares_its_heads(attention, tmp_path):
    net, hardware = Net(23), Hardware(runtime_addresses=True)
    path = net.save(decoder(net, attention), tmp_path)

    def imported(capacity, **options):
        shapes = {"tokens": (1,), "past": (capacity - 1,), "total": (capacity,)}
        return import_onnx(path, shapes=shapes, state=STATE, runtime_addresses=True, **options)

    runs = prompt(net.random, 1)
    assert_simulator_agrees(imported(CAPACITY, calibrate=runs[:2]), runs[:2], hardware)
    large = [x for x in imported(1024).tensors if x.size >= 1024 * 16]
    assert {x.size for x in large} == {1024 * 16}, "no head is repeated"
    assert sum(isinstance(x, ir.Updated) for x in large) == 4


@pytest.mark.parametrize("past", [0, 5])
def test_without_state_a_decoder_passes_its_cache_in_and_out(past, tmp_path):
    net = Net(23)
    path = net.save(decoder(net, grouped), tmp_path)
    sample = prompt(net.random, 3)[0] | {"mask": np.ones((1, past + 3), np.int64)}
    for info in net.inputs[3:]:
        sample[info.name] = net.random.normal(size=(1, 1, past, 16)).astype(np.float32)
    shapes = {name: x.shape for name, x in sample.items()}
    assert worst_error(path, [sample], shapes=shapes, activations="int16")[1] < 0.015
