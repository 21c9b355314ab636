"""What layout and lowering choose for thin layers and for an accumulator of one port."""

import numpy as np
import pytest

from diastole import dsl
from diastole.compiler.pipeline import compile_workload
from diastole.compiler.workloads.builder import Builder
from diastole.dsa.hardware import PRESETS
from diastole.sim import iss
from tests.compiler.checks import assert_matches_evaluator

REF16 = PRESETS["ref16"]
ONE_PORT = REF16.replace(single_port_accumulator=True)


def test_a_chain_of_passes_loses_little_to_a_single_port():
    def chain(value):
        for step in range(8):
            value = dsl.rounding_shift(value * (2 * step + 3) + 1, 2) ^ step
        return value

    workload = dsl.Workload(dsl.elementwise("y", dsl.i16, chain, dsl.input("x", (8192,), dsl.i16)))
    compiled = compile_workload(workload, ONE_PORT)
    assert_matches_evaluator(compiled)
    assert compiled.cycles <= 1.05 * compile_workload(workload, REF16).cycles


@pytest.mark.parametrize("kernel", [1, 3])
def test_a_product_and_its_residual_lose_little_to_a_single_port(kernel):
    net = Builder()
    x = net.image(15, 15, 32)
    workload = net.finish(net.add("add", net.conv("conv", x, 32, kernel), x))
    compiled = compile_workload(workload, ONE_PORT)
    assert_matches_evaluator(compiled)
    assert compiled.cycles <= 1.05 * compile_workload(workload, REF16).cycles


@pytest.mark.parametrize("accumulator_kib", [4, 8, 16])
def test_channels_of_a_separable_convolution_are_no_groups(accumulator_kib):
    net = Builder()
    workload = net.finish(net.conv("point", net.depthwise("depth", net.image(6, 6, 128)), 64, 1))
    compiled = compile_workload(workload, REF16.replace(accumulator_kib=accumulator_kib))
    assert "bundles" not in compiled.emit("graph")


def test_phases_and_filters_of_a_transposed_convolution_share_the_columns():
    net = Builder()
    workload = net.finish(net.transposed_conv("up", net.image(31, 31, 8), 2, 4, stride=2))
    compiled = compile_workload(workload, REF16)
    assert_matches_evaluator(compiled)
    assert compiled.cycles <= 3 * 2 * 32 * 32


@pytest.mark.parametrize(("groups", "size"), [(8, 4), (6, 8), (7, 4)])
def test_small_groups_share_a_tile_of_the_array(groups, size):
    net = Builder()
    x = net.image(16, 16, groups * size)
    compiled = compile_workload(net.finish(net.conv("c", x, x.channels, 3, groups=groups)), REF16)
    assert_matches_evaluator(compiled)
    assert compiled.cycles <= 1500 + 16 * 16 * 9 * -(-x.channels // 16)


def test_columns_do_not_span_an_axis_that_pads_the_input():
    rng = np.random.default_rng(0)
    values, weights = (rng.integers(-128, 128, s, np.int8) for s in ((40, 1, 32), (32, 3, 5)))
    x, w, k = dsl.input("x", values.shape, dsl.i8), dsl.constant(weights, dsl.i8), dsl.axis(32)
    y = dsl.compute(
        "y", (40, 3, 5), dsl.i32, lambda i, a, b: dsl.sum(x.padded(9)[i, a, k] * w[k, a, b], k)
    )
    padded = np.pad(values.astype(np.int32), [(0, 0), (0, 2), (0, 0)], constant_values=9)
    found = iss.run(compile_workload(dsl.Workload(y), REF16).program, {"x": values})["y"]
    np.testing.assert_array_equal(found, np.einsum("iak,kab->iab", padded, weights))


def test_a_shuffle_keeps_a_pad_that_is_wider_than_its_source():
    values = np.random.default_rng(0).integers(-128, 128, (20, 960), np.int8)
    x = dsl.input("x", values.shape, dsl.i8)
    y = dsl.compute("y", (21, 320), dsl.i16, lambda i, j: x.padded(1000)[i, 3 * j])
    found = iss.run(compile_workload(dsl.Workload(y), REF16).program, {"x": values})["y"]
    np.testing.assert_array_equal(found, np.vstack([values[:, ::3], np.full(320, 1000)]))
