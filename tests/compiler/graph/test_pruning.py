"""Dead channels go, and no result changes."""

import numpy as np
import pytest

from diastole import dsl
from diastole.compiler.importers.load import load_workload
from diastole.compiler.options import Options
from diastole.compiler.pipeline import compile_workload
from tests.compiler.graph.runs import REF16, graphs, run

RANDOM = np.random.default_rng(0)


def weights(*shape, dead_filters=(), dead_inputs=()):
    values = RANDOM.integers(1, 9, shape) * RANDOM.choice((-1, 1), shape)
    values[list(dead_filters)] = 0
    values[..., list(dead_inputs)] = 0
    return values


def dense(name, x, w, bias=0, zero=0, make=dsl.constant):
    table, c = make(w + zero), dsl.axis(w.shape[1])
    return dsl.compute(
        name,
        (x.shape[0], len(w)),
        dsl.i8,
        lambda p, k: (dsl.sum(x[p, c] * (table[k, c] - zero), c) >> 5) + bias,
    )


def depthwise(name, x, w):
    table, r = dsl.constant(w), dsl.axis(3)
    return dsl.compute(
        name, x.shape, dsl.i8, lambda p, k: dsl.sum(x.padded(0)[p + r - 1, k] * table[k, r], r) >> 3
    )


def in_numpy(x, w, bias=0):
    return np.clip((x @ w.T >> 5) + bias, -128, 127)


def channels(workload):
    return {stage.out.name: stage.axes[-1].extent for stage in graphs(workload)["prune"].stages}


X = dsl.input("x", (10, 12), dsl.i8)


@pytest.mark.parametrize("zero", [0, 7])
def test_channels_that_only_zero_weights_read_go(zero):
    first, second = weights(16, 12), weights(5, 16, dead_inputs=range(3, 13))
    workload = dsl.Workload(dense("y", dense("hidden", X, first), second, zero=zero))
    compiled, (x, y) = run(workload)
    np.testing.assert_array_equal(y, in_numpy(in_numpy(x, first), second))
    assert channels(workload) == {"hidden": 8, "y": 5}
    assert "Removed 8 dead channels of the 16" in compiled.notes[0]
    assert compiled.macs == 10 * 16 * (12 + 5)
    assert not compile_workload(workload, REF16, options=Options(prune=False)).notes


def test_zero_filters_become_constants_and_so_do_the_filters_that_read_only_them():
    first, second, third = weights(16, 12, dead_filters=range(8)), weights(8, 16), weights(5, 8)
    second[:4, 8:] = 0
    hidden = dense("b", dense("a", X, first, bias=9), second, bias=-3)
    workload = dsl.Workload(dense("y", hidden, third))
    _, (x, y) = run(workload)
    np.testing.assert_array_equal(y, in_numpy(in_numpy(in_numpy(x, first, 9), second, -3), third))
    assert channels(workload) == {"a": 8, "b": 4, "y": 5}


@pytest.mark.parametrize(("bias", "kept"), [(0, 8), (40, 16)])
def test_a_constant_channel_passes_a_padded_window_only_if_it_equals_the_padding(bias, kept):
    first = dense("a", X, weights(16, 12, dead_filters=range(8)), bias)
    workload = dsl.Workload(dense("y", depthwise("b", first, weights(16, 3)), weights(5, 16)))
    run(workload)
    assert channels(workload) == {"a": kept, "b": kept, "y": 5}


def test_a_residual_sum_keeps_what_either_of_its_readers_needs():
    a, b = dense("a", X, weights(16, 12)), dense("b", X, weights(16, 12))
    total = dsl.elementwise("sum", dsl.i8, lambda p, q: p + q, a, b)
    workload = dsl.Workload(
        dense("y", total, weights(5, 16, dead_inputs=range(4, 16))),
        dense("z", a, weights(5, 16, dead_inputs=range(14))),
    )
    run(workload)
    assert channels(workload) == {"a": 8, "b": 8, "sum": 8, "y": 5, "z": 5}


def test_channels_are_found_through_a_flattening():
    last = weights(5, 10, 16, dead_inputs=range(12)).reshape(5, -1)
    flat = dsl.reshape(dense("hidden", X, weights(16, 12)), (1, -1))
    workload = dsl.Workload(dense("y", flat, last))
    run(workload)
    assert channels(workload)["hidden"] == 4


def test_channels_stay_if_anything_else_reads_them():
    hidden, c = dense("hidden", X, weights(16, 12)), dsl.axis(16)
    y = dense("y", hidden, weights(5, 16, dead_inputs=range(12)))
    top = dsl.compute("top", (10,), dsl.i8, lambda p: dsl.max(hidden[p, c], c))
    for other in (top, hidden):
        assert channels(dsl.Workload(y, other))["hidden"] == 16


def test_placeholders_are_neither_pruned_nor_built():
    def lazy(values):
        return dsl.lazy_constant("w", values.shape, dsl.i8, lambda: pytest.fail("It was built."))

    first, second = weights(16, 12), weights(5, 16, dead_inputs=range(12))
    for workload in (
        dsl.Workload(dense("y", dense("hidden", X, first), second), meaningful=False),
        dsl.Workload(dense("y", dense("hidden", X, first), second, make=lazy)),
        dsl.Workload(dense("y", dense("hidden", X, first, make=lazy), second)),
    ):
        assert channels(workload)["hidden"] == 16


def test_visual_wake_words_loses_most_of_its_weights(shared):
    compiled, _ = run(load_workload(shared / "models/mlperf-tiny/vww_int8.tflite"))
    assert compiled.macs == 7_489_664
    assert compiled.program.region_bytes[0] < 50_000
