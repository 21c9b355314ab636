"""Wide factors and zero points reach the array, and long arithmetic becomes a table."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from diastole import dsl
from diastole.compiler.dsl import ir
from tests.compiler.graph.runs import REF16, graphs, run
from tests.machines import FEATURED, TINY

RANDOM = np.random.default_rng(0)


def extreme(dtype, shape):
    """Random values, among them those at which a byte plane could overflow."""
    edges = [dtype.low, dtype.high, dtype.high - 127, dtype.high - 128, -1, 0]
    values = RANDOM.integers(dtype.low, dtype.high + 1, shape)
    return np.where(RANDOM.random(shape) < 0.3, RANDOM.choice(edges, shape), values)


def convolution(x_type, w, zero=0, side=16, known=True):
    """3 x 3 or 1 x 1 and padded, with the NumPy function that it equals."""
    w_type = dsl.i8 if w.min() >= -128 and w.max() <= 127 else dsl.i16
    x = dsl.input("x", (side, side, w.shape[3]), x_type)
    table = dsl.constant(w, w_type) if known else dsl.input("w", w.shape, w_type)
    r, s, c = map(dsl.axis, w.shape[1:])
    border = w.shape[1] // 2

    def element(p, q, k):
        pixel = x.padded(3)[p + r - border, q + s - border, c] - 3
        return dsl.sum(pixel * (table[k, r, s, c] - zero), (r, s, c), wrap=True) >> 12

    def reference(image):
        padded = np.pad(image - 3, [(border, border), (border, border), (0, 0)])
        windows = sliding_window_view(padded, w.shape[1:3], (0, 1))
        sums = np.einsum("pqcrs,krsc->pqk", windows, w - zero).astype(np.int32)
        return np.clip(sums >> 12, x_type.low, x_type.high)

    y = dsl.compute("y", (side, side, len(w)), x_type, element)
    given = {"x": extreme(x_type, x.shape)} | ({} if known else {"w": w})
    return dsl.Workload(y, sample=lambda _: given), reference


def cycles(case, hardware=REF16):
    workload, reference = case
    compiled, (x, *_, y) = run(workload, hardware)
    np.testing.assert_array_equal(y, reference(x))
    return compiled.cycles


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("types", [(dsl.i16, dsl.i8), (dsl.i8, dsl.i16), (dsl.i16, dsl.i16)])
def test_int16_factors_are_exact_on_the_array(types, known):
    case = convolution(types[0], extreme(types[1], (16, 3, 3, 16)), side=8, known=known)
    assert graphs(case[0])["lay_out"].stages[-1].uses_array
    for hardware in (REF16, FEATURED if known else TINY):
        cycles(case, hardware)


@pytest.mark.parametrize("shape", [(32, 3, 3, 32), (64, 3, 3, 16), (128, 1, 1, 128)])
def test_a_16x8_convolution_takes_little_more_than_twice_its_twin(shape):
    w = extreme(dsl.i8, shape)
    assert cycles(convolution(dsl.i16, w)) <= 2.2 * cycles(convolution(dsl.i8, w))


@pytest.mark.parametrize(
    ("shape", "most"), [((16, 1, 1, 8), 2.1), ((64, 1, 1, 64), 1.6), ((32, 3, 3, 32), 1.25)]
)
def test_a_zero_point_of_the_weights_costs_little(shape, most):
    w = extreme(dsl.i8, shape)
    plain, shifted = (cycles(convolution(dsl.i8, w, zero, side=32)) for zero in (0, 23))
    assert shifted <= most * plain


@pytest.mark.parametrize("wide_filters", [[], [0], [40], [63, 64], [3, 40, 79]])
def test_filters_that_fit_int8_despite_a_zero_point_need_no_correction(wide_filters):
    w = RANDOM.integers(-100, 100, (81, 1, 1, 64))
    w[wide_filters, 0, 0, 5] = -128
    case = convolution(dsl.i8, w, zero=23)
    stages = graphs(case[0])["lay_out"].stages
    assert any("sums" in stage.name for stage in stages) == (len(wide_filters) > 1)
    assert cycles(case) <= 1.4 * cycles(convolution(dsl.i8, w))


def test_arithmetic_on_a_clamped_sum_is_one_lookup():
    w, x = extreme(dsl.i8, (16, 16)), dsl.input("x", (2048, 16), dsl.i8)
    sums = dsl.einsum("ik,kj", x, dsl.constant(w))
    stored = dsl.elementwise("stored", dsl.i8, lambda v: v >> 8, sums)

    def curve(v):
        return ((v * v >> 4) * (v + 40) >> 9) + (v ^ 21) * 3 >> 2

    workload = dsl.Workload(dsl.elementwise("y", dsl.i8, curve, stored))
    compiled, (given, y) = run(workload)
    np.testing.assert_array_equal(y, np.clip(curve(np.clip(given @ w >> 8, -128, 127)), -128, 127))
    (stage,) = graphs(workload)["tabulate"].stages
    assert isinstance(stage.body, ir.Lookup)
    assert compiled.cycles < 1.25 * run(dsl.Workload(stored))[0].cycles
