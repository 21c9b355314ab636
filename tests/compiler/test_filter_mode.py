"""Windows on the array in filter mode: exact for any shape, and chosen where they are faster."""

import random

import numpy as np
import pytest

from diastole import dsl
from diastole.compiler.front import lower_workload
from diastole.compiler.graph.filter_plan import Column, Sweep, plan_filter
from diastole.compiler.graph.stages import OnFilter
from diastole.compiler.options import Options
from diastole.compiler.pipeline import compile_workload
from diastole.dsa import isa
from diastole.dsa.hardware import PRESETS, Hardware
from diastole.sim import iss
from diastole.sim.verilator.harness import run_rtl
from tests.machines import FEATURED

REF16 = PRESETS["ref16"]
FILTER16 = REF16.replace(filter_mode=True)


def depthwise(size, channels, taps, strides=(1, 1), dilations=(1, 1), multiplier=1, pooled=False):
    """A padded layer with a zero point, its input, and its sums by NumPy."""
    rng = np.random.default_rng(0)
    image = rng.integers(-128, 128, (*size, channels), dtype=np.int8)
    weights = rng.integers(-128, 128, (*taps, channels, multiplier), dtype=np.int8)
    weights = np.ones_like(weights) if pooled else weights
    before = [(n - 1) * dilation // 2 for n, dilation in zip(taps, dilations, strict=True)]
    counts = [-(-n // stride) for n, stride in zip(size, strides, strict=True)]
    x, w = dsl.input("x", image.shape, dsl.i8), dsl.constant(weights, dsl.i8)
    r, s = map(dsl.axis, taps)

    def element(p, q, c, m):
        row = p * strides[0] + r * dilations[0] - before[0]
        column = q * strides[1] + s * dilations[1] - before[1]
        pixel = x.padded(7)[row, column, c] - 7
        return dsl.sum(pixel if pooled else pixel * w[r, s, c, m], (r, s))

    y = dsl.compute("y", (*counts, channels, multiplier), dsl.i32, element)
    padded = np.pad(image.astype(np.int32) - 7, [(n, 2 * n + 4) for n in before] + [(0, 0)])
    expected = np.zeros(y.shape, np.int32)
    for i, j in np.ndindex(*taps):
        seen = padded[i * dilations[0] :: strides[0], j * dilations[1] :: strides[1]]
        expected += seen[: counts[0], : counts[1], :, None] * weights[i, j]
    return dsl.Workload(y), {"x": image}, expected


def filters(compiled):
    matrices = (i for i in compiled.program.instructions if isinstance(i, isa.Matrix))
    return [matrix for matrix in matrices if matrix.filter]


def random_case(seed):
    pick = random.Random(seed)

    def pair(*values):
        return pick.choice(values), pick.choice(values)

    cols = pick.choice([4, 8, 16])
    hardware = Hardware(
        rows=pick.choice([4, 8, 16, 32]),
        cols=cols,
        vector_lanes=pick.choice([2, cols // 2, cols]),
        scratchpad_kib=pick.choice([8, 32]),
        accumulator_kib=pick.choice([1, 4, 16]),
        filter_mode=True,
        single_port_accumulator=pick.random() < 0.5,
    )
    return hardware, depthwise(
        pair(1, 3, 5, 8, 13, 20),
        pick.choice([1, 3, 8, 16, 21]),
        pair(1, 2, 3, 3, 5, 7),
        pair(1, 1, 2, 3),
        pair(1, 1, 2, 3),
        pick.choice([1, 1, 2, 3]),
        pooled=pick.random() < 0.2,
    )


def check_random_windows(seeds):
    chosen = 0
    for seed in seeds:
        hardware, (workload, inputs, expected) = random_case(seed)
        compiled = compile_workload(workload, hardware)
        np.testing.assert_array_equal(iss.run(compiled.program, inputs)["y"], expected, f"{seed}")
        chosen += bool(filters(compiled))
    assert chosen > len(seeds) / 3


def test_random_windows_equal_numpy():
    check_random_windows(range(40))


@pytest.mark.verify
def test_many_random_windows_equal_numpy():
    check_random_windows(range(40, 1500))


@pytest.mark.parametrize(
    ("taps", "stride", "dilation", "points"),
    [(3, 1, 1, 6 / 4), (3, 1, 2, 6 / 4), (3, 2, 1, 4.2), (5, 1, 1, 4.2)],
)
def test_a_large_image_takes_few_cycles_for_an_output(taps, stride, dilation, points):
    sweep = Sweep(240, taps, stride, dilation)
    plan = plan_filter((sweep, sweep), Column(rows=16, single_port=False))
    assert stride**2 <= plan.cycles / 240**2 <= 1.03 * points


@pytest.mark.parametrize(
    "settings",
    [{}, {"strides": (2, 2)}, {"dilations": (2, 2)}, {"pooled": True}, {"multiplier": 2}],
    ids=str,
)
def test_the_filter_mode_beats_the_lanes(settings):
    workload = depthwise((28, 28), 32, (3, 3), **settings)[0]
    compiled = compile_workload(workload, FILTER16)
    assert filters(compiled)
    assert compiled.cycles < 0.8 * compile_workload(workload, REF16).cycles


def test_one_column_of_padding_serves_both_borders():
    compiled = compile_workload(depthwise((25, 5), 16, (3, 3))[0], FILTER16)
    assert {matrix.filter.line for matrix in filters(compiled)} == {6}


def test_an_ordinary_convolution_is_no_filter():
    x, w = dsl.input("x", (10, 32), dsl.i8), dsl.input("w", (3, 32, 32), dsl.i8)
    r, c = dsl.axis(3), dsl.axis(32)
    y = dsl.compute("y", (8, 32), dsl.i32, lambda p, k: dsl.sum(x[p + r, c] * w[r, c, k], (r, c)))
    graph = lower_workload(dsl.Workload(y), FILTER16, Options(), {}).graph
    assert not any(isinstance(stage.kind, OnFilter) for stage in graph.stages)


@pytest.mark.parametrize("settings", [{}, {"strides": (2, 2)}, {"dilations": (2, 1)}], ids=str)
def test_filters_are_exact_in_values_and_cycles_on_rtl(settings):
    workload, inputs, expected = depthwise((9, 7), 12, (3, 3), **settings)
    compiled = compile_workload(workload, FEATURED)
    run = run_rtl(compiled.program, inputs)
    assert filters(compiled)
    np.testing.assert_array_equal(run.outputs["y"], expected)
    assert run.cycles == compiled.cycles
