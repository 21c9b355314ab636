"""Everyday kernels that one unlucky spelling could make many times slower, on ref16."""

import numpy as np
import pytest

from diastole import dsl
from diastole.compiler.importers.load import load_workload
from diastole.compiler.pipeline import compile_workload
from diastole.compiler.quantized import elementwise, layers, movement, reductions
from diastole.compiler.quantized.scales import Grid
from diastole.dsa.hardware import PRESETS
from tests.compiler.graph.runs import run

RANDOM = np.random.default_rng(0)
GRID = Grid(0.05, -3)


def convolved(x, filters, side=1, stride=1, zero=0):
    w = dsl.constant(RANDOM.integers(-128, 128, (filters, side, side, x.shape[3])), dsl.i8)
    window = layers.Window((side, side), (stride, stride), padding="same")
    weights = layers.Weights(w, RANDOM.uniform(0.001, 0.002, filters), zero)
    return layers.conv2d("conv", x, weights, window, Grid(0.07, 5))


def feature_map(*shape):
    return layers.Quantized(dsl.input("x", (1, *shape), dsl.i8), GRID)


def cycles(tensor):
    return run(dsl.Workload(tensor))[0].cycles


@pytest.mark.parametrize(
    ("weights", "most"), [((38, 75, 15), 17_000), ((77, 150, 29), 25_000), ((54, 183, 19), 25_000)]
)
def test_interleaved_channels_read_one_by_one(weights, most):
    x = dsl.input("x", (240, 320, 3), dsl.i8)
    y = dsl.compute(
        "y",
        (240, 320),
        dsl.i8,
        lambda i, j: sum(w * x[i, j, c] for c, w in enumerate(weights)) >> 8,
    )
    compiled, (image, grey) = run(dsl.Workload(y))
    np.testing.assert_array_equal(grey, image @ weights >> 8)
    assert compiled.cycles <= most


def test_a_product_of_interleaved_complex_numbers():
    a, b = (dsl.input(name, (16384, 2), dsl.i16) for name in "ab")

    def with_conjugate(i, part):
        real = a[i, 0] * b[i, 0] + a[i, 1] * b[i, 1]
        return dsl.select(part, a[i, 1] * b[i, 0] - a[i, 0] * b[i, 1], real) >> 16

    compiled, (p, q, y) = run(dsl.Workload(dsl.compute("y", a.shape, dsl.i16, with_conjugate)))
    product = (p @ [1, 1j]) * (q @ [1, -1j])
    np.testing.assert_array_equal(y, np.stack([product.real, product.imag], 1).astype(int) >> 16)
    assert compiled.cycles <= 45_000


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(("dtype", "most"), [(dsl.i8, 8000), (dsl.i16, 30_000)])
def test_a_signal_times_itself(direction, dtype, most):
    x, n = dsl.input("x", (4000,), dtype), dsl.axis(4000)
    y = dsl.compute(
        "y", 256, dsl.i32, lambda i: dsl.sum(x[n] * x.padded(0)[n + direction * i], n, wrap=True)
    )
    compiled, (signal, lags) = run(dsl.Workload(y))
    np.testing.assert_array_equal(
        lags, np.correlate(signal, signal, "full")[3999:4255].astype(np.int32)
    )
    assert compiled.cycles <= most


def test_the_scores_of_a_nearest_neighbour_search_never_leave_the_chip():
    a, b = dsl.input("a", (600, 8), dsl.i8), dsl.input("b", (500, 8), dsl.i8)
    j, k = dsl.axis(500), dsl.axis(8)
    y = dsl.compute("y", 600, dsl.i32, lambda i: dsl.max(dsl.sum(a[i, k] * b[j, k], k), j))
    compiled, (queries, keys, best) = run(dsl.Workload(y))
    np.testing.assert_array_equal(best, (queries @ keys.T).max(axis=1))
    assert sum(compiled.program.region_bytes) < 20_000


def test_few_channels_with_a_zero_point_of_the_weights():
    assert cycles(convolved(feature_map(64, 64, 8), 16, zero=-9).tensor) <= 12_000


def test_a_residual_sum_and_a_prelu_after_a_convolution():
    x = feature_map(48, 48, 32)
    total = elementwise.add("add", convolved(x, 32), x, Grid(0.09, 1))
    slopes = layers.Quantized(dsl.constant(RANDOM.integers(0, 99, 32)), Grid(0.004))
    assert cycles(elementwise.prelu("prelu", total, slopes, Grid(0.06, -20)).tensor) <= 40_000


def test_a_first_layer_on_planes_is_nearly_as_fast_as_on_pixels():
    planes = dsl.transpose(dsl.input("x", (1, 3, 128, 128), dsl.i8), (0, 2, 3, 1))
    sources = layers.Quantized(planes, GRID), feature_map(128, 128, 3)
    planar, interleaved = (cycles(convolved(x, 16, 3, 2).tensor) for x in sources)
    assert planar <= 1.45 * interleaved


def test_a_softmax_over_two_classes():
    assert cycles(reductions.softmax("softmax", feature_map(4400, 2)).tensor) <= 20_000


def test_bilinear_resizing_costs_a_few_passes_over_its_input():
    x = dsl.input("x", (1, 120, 160, 3), dsl.i8)
    rows, columns = (np.arange(70) * (side << 10) // 70 for side in (120, 160))
    assert cycles(movement.resize_bilinear("y", x, rows, columns)) <= 8 * x.size / 16


def test_the_uint8_mobilenet_on_edge16(shared):
    workload = load_workload(shared / "models/coral/mobilenet_v1_0.25_128_quant.tflite")
    vela_on_ethos_u55_256 = 292_436
    assert compile_workload(workload, PRESETS["edge16"]).cycles <= vela_on_ethos_u55_256 / 1.5
