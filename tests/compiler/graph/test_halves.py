"""The halves of weights that exceed int8, in columns side by side."""

import random

import numpy as np
import pytest

from diastole import dsl
from diastole.compiler.nest.check import check_nest
from diastole.compiler.pipeline import compile_workload
from diastole.dsa.hardware import Hardware
from diastole.sim import iss
from diastole.sim.verilator.harness import run_rtl
from tests.compiler.checks import assert_matches_evaluator
from tests.compiler.graph.runs import run
from tests.machines import FEATURED, SMALL

WIDE_WINDOW = FEATURED.replace(window_bytes=16)


def mixed(weights, shape, after=lambda total, i, j: total >> 8):
    """A weighted sum of interleaved channels."""
    x = dsl.input("x", (*shape, len(weights)), dsl.i8)

    def pixel(i, j):
        return after(sum(w * x[i, j, c] for c, w in enumerate(weights)), i, j)

    return dsl.Workload(dsl.compute("y", shape, dsl.i16, pixel))


def shares_a_pass(compiled):
    return "side by side" in compiled.emit("graph")


@pytest.mark.parametrize("seed", range(8))
def test_any_weights_and_widths_give_numpys_sums(seed):
    rng = random.Random(seed)
    weights = [rng.choice((-1, 1)) * rng.randint(130, 250)]
    weights += [rng.randint(-70, 70) for _ in range(rng.randint(2, 3))]
    rng.shuffle(weights)
    workload = mixed(weights, (rng.randint(20, 30), rng.randint(60, 130)))
    compiled, (x, y) = run(workload, rng.choice((Hardware(), WIDE_WINDOW)))
    for nest in compiled._lowered.nests:
        check_nest(nest)
    np.testing.assert_array_equal(y, x @ weights >> 8)


@pytest.mark.parametrize("spill", ["false", "true"])
def test_the_sum_may_be_used_twice_beside_other_tensors(spill):
    other = dsl.input("other", (30, 64), dsl.i8)
    workload = mixed(
        (20, 200, -30, 9, 1, -7),
        (30, 64),
        lambda total, i, j: dsl.maximum(total >> 7, (total * other[i, j]) >> 12),
    )
    text = f'version = 2\n[stage."y"]\nspill = {spill}\n'
    compiled = compile_workload(workload, Hardware(), schedules=text)
    assert shares_a_pass(compiled)
    assert_matches_evaluator(compiled)


@pytest.mark.parametrize(("last", "shared"), [(2, True), (4, False)])
def test_sums_that_could_exceed_int16_take_two_passes(last, shared):
    weights = (-254, -254, -last)
    compiled = compile_workload(mixed(weights, (30, 64)), Hardware())
    assert shares_a_pass(compiled) == shared
    x = np.full((30, 64, 3), -128, np.int8)
    np.testing.assert_array_equal(iss.run(compiled.program, {"x": x})["y"], x @ weights >> 8)


def test_it_is_exact_on_rtl():
    weights = (77, 150, 29, -3)
    compiled = compile_workload(mixed(weights, (9, 40)), SMALL)
    assert shares_a_pass(compiled)
    inputs = compiled.workload.random_inputs(0)
    on_rtl = run_rtl(compiled.program, inputs)
    np.testing.assert_array_equal(on_rtl.outputs["y"], inputs["x"] @ np.array(weights) >> 8)
    assert on_rtl.cycles == compiled.cycles
