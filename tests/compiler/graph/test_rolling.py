"""Terms that are written one by one cost what their reduction does."""

import functools
import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from diastole import dsl
from diastole.compiler.dsl import ir
from diastole.compiler.graph.rolling import rolled
from tests.compiler.graph.runs import graphs, run

X, W = dsl.input("x", (40, 40), dsl.i8), dsl.input("w", (12,), dsl.i8)
P = X.padded(5)
SQUARE = list(itertools.product(range(3), range(4)))

FORMULAS = {
    "weighted": (lambda i, j: sum(P[i, j - k] * (k + 2) for k in range(7)), [7]),
    "with holes": (lambda i, j: sum(P[i, j + k] * k for k in (1, 2, 4, 7)), [7]),
    "dilated": (lambda i, j: P[i, j] - P[i + 5, j] + (P[i + 10, j] << 2), [3]),
    "symmetric": (lambda i, j: sum((P[i, j + k] + P[i, j - k]) * k for k in (1, 2, 3)), [7]),
    "zero point": (lambda i, j: sum((P[i, j + k] - 5) * (k - 9) for k in range(4)), [4]),
    "taps in a tensor": (
        lambda i, j: sum(W[4 * a + b] * P[i + a, j + b] for a, b in SQUARE),
        [3, 4],
    ),
    "literals inside": (lambda i, j: sum(abs(P[i, j + k] - k * k) for k in range(1, 6)), [5]),
    "maximum": (
        lambda i, j: functools.reduce(dsl.maximum, (P[i + a, j + b] for a, b in SQUARE)),
        [3, 4],
    ),
    "maximum with a hole": (
        lambda i, j: functools.reduce(dsl.maximum, (P[i + a, j + b] for a, b in SQUARE[1:])),
        [],
    ),
    "two pads": (lambda i, j: sum(X.padded(k)[i, j + k] for k in range(1, 5)), []),
    "far apart": (lambda i, j: P[i, j] + P[i, j + 1] + P[i, j + 30], []),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_like_terms_on_a_grid_become_a_reduction(name):
    formula, extents = FORMULAS[name]
    y = dsl.compute("y", X.shape, dsl.i32, formula)
    reductions = [node for node in ir.walk(rolled(y.node.body)) if isinstance(node, ir.Reduce)]
    assert [axis.extent for node in reductions for axis in node.axes] == extents
    run(dsl.Workload(y))


@pytest.mark.parametrize("count", [220, 1000])
def test_an_unrolled_filter_is_as_fast_as_its_sum(count):
    taps = np.random.default_rng(0).integers(-128, 128, count)
    x, w, k = dsl.input("x", (256,), dsl.i8), dsl.constant(taps), dsl.axis(count)
    cycles = []
    for formula in (
        lambda i: sum(x.padded(0)[i - n] * int(tap) for n, tap in enumerate(taps)),
        lambda i: dsl.sum(x.padded(0)[i - k] * w[k], k),
    ):
        compiled, (signal, y) = run(dsl.Workload(dsl.compute("y", (256,), dsl.i32, formula)))
        np.testing.assert_array_equal(y, np.convolve(signal, taps)[:256])
        cycles.append(compiled.cycles)
    assert cycles[0] <= 1.1 * cycles[1] < 12_000


def test_a_sum_for_each_tap_becomes_one_convolution():
    x, w = dsl.input("x", (10, 10, 16), dsl.i8), dsl.input("w", (3, 3, 16, 16), dsl.i8)

    def tap(i, j, k, r, s):
        c = dsl.axis(16)
        return dsl.sum(x[i + r, j + s, c] * w[r, s, c, k], c)

    taps = list(itertools.product(range(3), repeat=2))
    y = dsl.compute("y", (8, 8, 16), dsl.i32, lambda *at: sum(tap(*at, *rs) for rs in taps))
    compiled, (image, kernel, result) = run(dsl.Workload(y))
    windows = sliding_window_view(image, (3, 3), (0, 1))
    np.testing.assert_array_equal(result, np.einsum("ijcrs,rsck->ijk", windows, kernel))
    assert len(graphs(compiled.workload)["lay_out"].stages) == 1


def test_scattered_taps_do_not_multiply_the_stages():
    delays = np.random.default_rng(0).choice(4000, 200, replace=False).tolist()
    x = dsl.input("x", (4096,), dsl.i16)
    y = dsl.compute("y", x.shape, dsl.i32, lambda i: sum(x.padded(0)[i - d] for d in delays))
    compiled, (signal, total) = run(dsl.Workload(y))
    np.testing.assert_array_equal(total, np.convolve(signal, np.bincount(delays))[:4096])
    assert len(graphs(compiled.workload)["lay_out"].stages) <= 8


def test_a_long_concatenation_has_a_stage_for_each_part():
    parts = [dsl.input(f"x{n}", (3, 5), dsl.i8) for n in range(70)]
    compiled, (*given, y) = run(dsl.Workload(dsl.concatenate(parts, 1)))
    np.testing.assert_array_equal(y, np.concatenate(given, 1))
    assert len(graphs(compiled.workload)["lay_out"].stages) == 70


@pytest.mark.parametrize(("reduce", "in_numpy"), [(dsl.sum, np.sum), (dsl.max, np.max)])
def test_a_large_window_is_reduced_one_side_at_a_time(reduce, in_numpy):
    x, r, s = dsl.input("x", (78, 78), dsl.i16), dsl.axis(15), dsl.axis(15)
    y = dsl.compute("y", (64, 64), dsl.i32, lambda i, j: reduce(x[i + r, j + s], (r, s)))
    compiled, (image, result) = run(dsl.Workload(y))
    np.testing.assert_array_equal(result, in_numpy(sliding_window_view(image, (15, 15)), (2, 3)))
    assert compiled.cycles < 64 * 64 * 15 * 15 / 16 / 4
