"""A program that reads its weights where another program keeps them."""

import numpy as np
import pytest

from diastole import dsl
from diastole.compiler.pipeline import compile_workload
from diastole.sim import iss
from tests.machines import FEATURED, SMALL

GROUPS, GROUP, UNITS = 24, 16, 104
RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.integers(-8, 8, (GROUPS * GROUP, UNITS), np.int8)
SCALES = RANDOM.integers(1, 100, (GROUPS, UNITS), np.int8)


def grouped_product(rows, weights, scales):
    x = dsl.input("x", (rows, GROUPS * GROUP), dsl.i8)
    k, g = dsl.axis(GROUP), dsl.axis(GROUPS)
    parts = dsl.compute(
        "parts",
        (rows, GROUPS, UNITS),
        dsl.i32,
        lambda t, j, n: dsl.sum(x[t, j * GROUP + k] * weights[j * GROUP + k, n], k),
    )
    return dsl.Workload(
        dsl.compute(
            "y", (rows, UNITS), dsl.i32, lambda t, n: dsl.sum(parts[t, g, n] * scales[g, n], g)
        )
    )


@pytest.mark.parametrize("rows", [1, 5, 32])
@pytest.mark.parametrize("hardware", [SMALL, FEATURED], ids=["int8", "int4"])
def test_the_weights_are_stored_once_and_both_programs_are_right(hardware, rows):
    hardware = hardware.replace(accumulator_kib=16, weight_coding=False)
    constants = dsl.constant(WEIGHTS), dsl.constant(SCALES)
    first, second = (grouped_product(count, *constants) for count in (1, rows))
    second.beside = first
    alone, both = (compile_workload(each, hardware).program for each in (first, second))
    assert both.constants.startswith(alone.constants)
    assert len(both.constants) - len(alone.constants) < WEIGHTS.size / 4
    x = np.random.default_rng(1).integers(-128, 128, (rows, GROUPS * GROUP), np.int8)
    expected = x.astype(int) @ (WEIGHTS * SCALES.repeat(GROUP, axis=0).astype(int))
    np.testing.assert_array_equal(iss.run(both, {"x": x})["y"], expected)
