"""Weights of four bits, scales by group, and the second shadow."""

import random

import numpy as np
import pytest

from diastole import dsl
from diastole.compiler.pipeline import compile_workload
from diastole.dsa.hardware import PRESETS
from diastole.sim import iss
from diastole.sim.verilator.harness import run_rtl
from tests.compiler.checks import assert_matches_evaluator
from tests.machines import FEATURED, SMALL, TINY

REF16 = PRESETS["ref16"]
INT4 = REF16.replace(int4_weights=True, second_shadow=True)
NORMAL_FLOATS = [-127, -88, -67, -50, -36, -23, -12, 0, 10, 20, 31, 43, 56, 71, 92, 127]


def codes(shape, low=-8):
    values = np.random.default_rng(0).integers(low, low + 16, shape, np.int8)
    return dsl.lazy_constant("w", shape, dsl.i8, lambda: values, bounds=(low, low + 15)), values


def by_groups(rows, groups, members, columns, dtype=dsl.i8):
    """A product with a scale for each group and column, its input, and its value by NumPy."""
    rng = np.random.default_rng(1)
    w, weights = codes((groups, members, columns))
    values = rng.integers(dtype.low, dtype.high, (rows, groups, members), dtype.value)
    scales = rng.integers(1, 32767, (groups, columns))
    x, scale = dsl.input("x", values.shape, dtype), dsl.constant(scales, dsl.i16)
    g, k = dsl.axis(groups), dsl.axis(members)
    shape = rows, groups, columns
    parts = dsl.compute(
        "parts", shape, dsl.i32, lambda m, g, n: dsl.sum(x[m, g, k] * w[g, k, n], k)
    )
    y = dsl.compute(
        "y", (rows, columns), dsl.i32,
        lambda m, n: dsl.sum(dsl.scale(parts[m, g, n], scale[g, n], 16, dsl.FLOOR), g),
    )  # fmt: skip
    sums = np.einsum("mgk,gkn->mgn", values.astype(np.int64), weights)
    return dsl.Workload(y), {"x": values}, (sums * scales >> 16).sum(1)


def loaded(compiled):
    return sum(layer.bytes_loaded for layer in compiled.layers)


@pytest.mark.parametrize("seed", range(20))
def test_packed_weights_of_any_shape_equal_numpy(seed):
    pick = random.Random(seed)
    hardware = pick.choice([INT4, SMALL, TINY, PRESETS["edge16"]]).replace(int4_weights=True)
    sizes = [pick.choice(some) for some in ([1, 3, 20], [1, 2, 12, 70], [7, 32], [5, 16, 35])]
    workload, inputs, expected = by_groups(*sizes, pick.choice([dsl.i8, dsl.i16]))
    np.testing.assert_array_equal(
        iss.run(compile_workload(workload, hardware).program, inputs)["y"], expected
    )


def test_a_convolution_keeps_its_weights_packed():
    (w, _), x = codes((31, 3, 3, 19), low=0), dsl.input("x", (6, 6, 19), dsl.i8)
    r, s, c = map(dsl.axis, (3, 3, 19))
    y = dsl.compute(
        "y", (4, 4, 31), dsl.i32,
        lambda p, q, k: dsl.sum(x[p + r, q + s, c] * w[k, r, s, c], (r, s, c)),
    )  # fmt: skip
    packed, widened = (compile_workload(dsl.Workload(y), hardware) for hardware in (INT4, REF16))
    assert_matches_evaluator(packed)
    assert loaded(packed) < loaded(widened) - 0.4 * w.size
    assert not packed.notes
    assert "widened to 8" in widened.notes[0]


@pytest.mark.parametrize("spelling", ["table", "values"])
def test_a_palette_is_found_in_a_table_or_in_values_at_hand(spelling):
    indices, values = codes((128, 64), low=0)
    w = dsl.constant(np.array(NORMAL_FLOATS)[values], dsl.i8)
    if spelling == "table":
        w = dsl.compute(
            "w", values.shape, dsl.i8, lambda k, n: dsl.lookup(NORMAL_FLOATS, indices[k, n])
        )
    workload = dsl.Workload(dsl.einsum("mk,kn", dsl.input("x", (1, 128), dsl.i8), w))
    compiled = compile_workload(workload, INT4)
    assert_matches_evaluator(compiled)
    assert loaded(compiled) < 0.55 * values.size


def test_timing_builds_no_placeholder_weights():
    w = dsl.lazy_constant("w", (64, 64), dsl.i8, lambda: 1 / 0, bounds=(-8, 7))
    workload = dsl.Workload(dsl.einsum("mk,kn", dsl.input("x", (1, 64), dsl.i8), w))
    assert loaded(compile_workload(workload, INT4)) == 64 + 64 * 64 // 2


@pytest.mark.parametrize("dtype", [dsl.i8, dsl.i16], ids=["int8", "int16"])
@pytest.mark.parametrize("groups", [18, 128])
def test_a_vector_times_scaled_groups_runs_at_the_pace_of_the_bus(groups, dtype):
    size_bytes = groups * 512 * (32 // 2 + 2)
    workload = by_groups(1, groups, 32, 512, dtype)[0]
    compiled = compile_workload(workload, INT4)
    assert loaded(compiled) <= 1.15 * size_bytes  # Planes need a correction for each group.
    assert compiled.cycles <= 1500 + 1.1 * loaded(compiled) / 16


def test_many_rows_times_scaled_groups_keep_the_array_busy():
    assert compile_workload(by_groups(128, 48, 32, 256)[0], INT4).utilization >= 0.85


def test_the_second_shadow_doubles_the_rate_of_int8_weights():
    w = dsl.lazy_constant("w", (1024, 256), dsl.i8, lambda: 1 / 0)
    workload = dsl.Workload(dsl.einsum("mk,kn", dsl.input("x", (1, 1024), dsl.i8), w))
    wide = REF16.replace(bus_bytes=32, memory_bytes_per_cycle=32)
    one, two = (compile_workload(workload, wide.replace(second_shadow=on)) for on in (False, True))
    assert two.cycles < 0.6 * one.cycles


def test_packed_weights_are_exact_in_values_and_cycles_on_rtl():
    workload, inputs, expected = by_groups(9, 3, 31, 15, dsl.i16)
    compiled = compile_workload(workload, FEATURED)
    run = run_rtl(compiled.program, inputs)
    assert any(getattr(made, "palette", None) for made in compiled.program.instructions)
    np.testing.assert_array_equal(run.outputs["y"], expected)
    assert run.cycles == compiled.cycles
