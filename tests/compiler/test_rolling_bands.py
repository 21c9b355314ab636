"""Rolling bands keep the rows that they share, and so compute none twice."""

import random

import numpy as np
import pytest

from diastole import dsl
from diastole.compiler.options import Options
from diastole.compiler.pipeline import compile_workload
from diastole.compiler.workloads.builder import Builder
from diastole.dsa.cost.events import count_events
from diastole.dsa.errors import UserError
from diastole.dsa.hardware import PRESETS
from tests.compiler.checks import assert_matches_evaluator
from tests.compiler.test_depth_first import (
    FILTERING,
    LEAN,
    bands_of,
    every_group,
    inverted_residual,
    traffic,
    with_bands,
)


def convolutions(count, height, width, channels):
    net = Builder()
    x = net.image(height, width, channels)
    for number in range(count):
        x = net.conv(f"layer{number}", x, channels, 3)
    return net.finish(x)


def test_rolling_bands_multiply_each_row_once():
    workload, row_macs = convolutions(3, 24, 16, 8), 16 * 8 * 8 * 9
    plain, rolling = (
        count_events(with_bands(workload, LEAN, "layer0", "layer2", 2, kind).program)
        for kind in (None, "rolling")
    )
    assert plain.total.macs == 12 * (6 + 4 + 2) * row_macs
    # Only the rows of padding above and below the image are extra.
    assert rolling.total.macs == (28 + 26 + 24) * row_macs


def test_a_chain_over_large_images_rolls_through_a_small_scratchpad():
    net, hardware = Builder(), PRESETS["edge16"]
    x = net.image(96, 96, 16)
    for number in range(2):
        x = net.conv(f"pointwise{number}", net.depthwise(f"depthwise{number}", x), 16, 1)
    workload = net.finish(x)
    compiled = compile_workload(workload, hardware)
    whole = compile_workload(workload, hardware, options=Options(depth_first=False))
    assert [bands["rolling"] for bands in bands_of(compiled)] == [True]
    # Whole, each of the four layers loads an image and stores one.
    assert traffic(compiled) < 3 * 96 * 96 * 16
    assert compiled.cycles < 0.95 * whole.cycles
    assert_matches_evaluator(compiled)
    again = compile_workload(workload, hardware, schedules=compiled.emit("schedule"))
    assert again.program.instructions == compiled.program.instructions


@pytest.mark.parametrize("hardware", [LEAN, FILTERING])
@pytest.mark.parametrize("stage", ["expand", "expand.ahead0", "depthwise"])
def test_a_rolling_band_may_leave_the_chip(hardware, stage):
    more = f'[stage."{stage}"]\non_chip = false\n'
    compiled = with_bands(inverted_residual(), hardware, "expand", "project", 60, "rolling", more)
    assert_matches_evaluator(compiled)


def test_rows_of_an_odd_number_of_bytes_roll():
    workload = convolutions(3, 11, 5, 3)
    assert_matches_evaluator(with_bands(workload, LEAN, "layer0", "layer2", 3, "rolling"))


def test_a_rolling_band_is_at_least_as_long_as_its_halo():
    with pytest.raises(UserError, match="at least 40 for them to roll"):
        with_bands(inverted_residual(), LEAN, "expand", "project", 20, "rolling")


def test_bands_are_not_both_rolling_and_staggered():
    with pytest.raises(UserError, match="both rolling and staggered"):
        with_bands(
            inverted_residual(), LEAN, "expand", "project", 40, "rolling", "staggered = true"
        )


def random_window(rng, name, x):
    """A filter or a pool with any size, stride, dilation and padding along the rows."""
    height, width, channels = x.shape
    size, dilation, stride = rng.choice((2, 3, 5)), rng.choice((1, 2)), rng.choice((1, 1, 2))
    reach = (size - 1) * dilation
    top, bottom = rng.randint(0, reach), rng.randint(0, reach)
    shape = (height + top + bottom - reach - 1) // stride + 1, width, channels
    padded, r, s = x.padded(rng.randint(-3, 3)), dsl.axis(size), dsl.axis(3)
    taps = dsl.constant(np.random.default_rng(0).integers(-9, 9, (size, 3, channels)), dsl.i8)
    pools = rng.random() < 0.3

    def window(i, j, c):
        value = padded[stride * i + dilation * r - top, j + s - 1, c]
        return dsl.max(value, (r, s)) if pools else dsl.sum(value * taps[r, s, c], (r, s)) >> 3

    return dsl.compute(name, shape, x.dtype, window)


@pytest.mark.parametrize("seed", range(8))
def test_windows_of_any_shape_roll(seed):
    rng = random.Random(seed)
    x = dsl.input("x", (96, 5, rng.choice((3, 8))), rng.choice((dsl.i8, dsl.i16)))
    for number in range(3):
        x = random_window(rng, f"layer{number}", x)
    workload, hardware = dsl.Workload(x), rng.choice((LEAN, FILTERING))
    names, ways = list(every_group(workload, hardware, rolling=True))[-1]
    assert_matches_evaluator(with_bands(workload, hardware, *names, *rng.choice(ways[:4])), seed)
