"""Filters and 4-bit weights against NumPy, and what each of the array's features does to cycles."""

from dataclasses import replace

import numpy as np
import pytest

from diastole.dsa import isa
from diastole.dsa.isa import Guard, Place, Span, Storage
from diastole.sim import iss
from diastole.sim.timing import time_program
from tests.machines import FEATURED, SMALL
from tests.sim.campaign import check, random_job
from tests.sim.programs import X, bank, program, store, stream, vector

MACHINE = SMALL.replace(rows=16, filter_mode=True, int4_weights=True)
SUMS = Place(0, 0, 1)
CHANNELS, WEIGHTS_AT = 4, 200


def sums(matrix, outputs):
    """The first four columns of the accumulator's first rows, after `matrix` has run on X."""
    out = stream(bank(0, 512), 16, storage=Storage.I32)
    drain = vector((outputs,), out, stream(SUMS, 2, storage=Storage.ACCUMULATOR))
    instructions = program(matrix, drain, store(out.place), dtype="int32")
    y = iss.run(replace(instructions, hardware=MACHINE), {"x": X})["y"]
    return y.reshape(-1, CHANNELS)[:outputs]


def depthwise(height, width, stride, line):
    """A 3 x 3 kernel over an image at the start of X, with a border of one that holds -5."""
    along, across = (width - 1) // stride + 1, (height - 1) // stride + 1
    return isa.Matrix(
        counts=(along, across, 1, 1, 1, 1),
        x=bank(0, -(width + 1) * CHANNELS),
        x_strides=(CHANNELS, width * CHANNELS, 0, 0, 0, 0),
        w=bank(0, WEIGHTS_AT),
        w_strides=(0,) * 4,
        w_row_stride=CHANNELS,
        out=SUMS,
        out_strides=(2, 2 * along, 0, 0, 0, 0),
        depth=Span(2 * line + 3, 2 * line + 3, 2),
        width=Span(CHANNELS, CHANNELS, 2),
        guards=(Guard(-1, width, (1, 0, 0, 0, 0, 0)), Guard(-1, height, (0, 1, 0, 0, 0, 0))),
        pad=-5,
        filter=isa.Filter(line, 3, 3 * CHANNELS, (stride, stride)),
    )


@pytest.mark.parametrize(
    ("height", "width", "stride", "line"),
    [(4, 4, 1, 6), (3, 5, 1, 6), (3, 3, 1, 4), (7, 5, 2, 6), (8, 4, 2, 5)],
)
def test_a_filter_is_a_padded_depthwise_convolution(height, width, stride, line):
    """Where `line` is one more than the width, one column of padding serves both borders."""
    image = X[: height * width * CHANNELS].reshape(height, width, CHANNELS).astype(int)
    kernel = X[WEIGHTS_AT:][: 9 * CHANNELS].reshape(3, 3, CHANNELS)
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)), constant_values=-5)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(0, 1))
    expected = np.einsum("yxcij,ijc->yxc", windows[::stride, ::stride], kernel)
    expected = expected.reshape(-1, CHANNELS)
    assert sums(depthwise(height, width, stride, line), len(expected)).tolist() == expected.tolist()


def product(points=8, depth=7, passes=1, **fields):
    plain = isa.Matrix(
        counts=(points, 1, passes, 1, 1, 1),
        x=bank(0),
        x_strides=(depth, 0, 0, 0, 0, 0),
        w=bank(0, WEIGHTS_AT),
        w_strides=(0,) * 4,
        w_row_stride=CHANNELS,
        out=SUMS,
        out_strides=(2, 0, 0, 0, 0, 0),
        depth=Span(depth, depth, 2),
        width=Span(CHANNELS, CHANNELS, 2),
    )
    return replace(plain, **fields)


@pytest.mark.parametrize("values", [isa.INT4.values, tuple(range(-128, 128, 17))])
def test_packed_weights_are_the_low_and_then_the_high_halves_of_their_bytes(values):
    packed = X[WEIGHTS_AT:][: 4 * CHANNELS].view(np.uint8).reshape(4, CHANNELS)
    indices = np.stack([packed % 16, packed // 16], axis=1).reshape(8, CHANNELS)[:7]
    expected = X[:56].reshape(8, 7).astype(int) @ np.array(values)[indices]
    assert sums(product(palette=isa.Palette(values)), 8).tolist() == expected.tolist()


SINGLE_PORT, SHADOW = {"single_port_accumulator": True}, {"second_shadow": True}
EVERY_OTHER_ROW = (4, 0, 0, 0, 0, 0)


@pytest.mark.parametrize(
    ("knobs", "matrix", "cycles"),
    [
        ({}, depthwise(25, 5, 1, 6), 27 * 6 + 1),
        ({}, depthwise(24, 4, 1, 6), 26 * 6),
        (SINGLE_PORT, product(21, out_strides=EVERY_OTHER_ROW), 21),
        (SINGLE_PORT, product(20, accumulate=True), 20),
        (SINGLE_PORT, product(21, accumulate=True), 22),
        (SINGLE_PORT, product(21, accumulate=True, out_strides=EVERY_OTHER_ROW), 42),
        (SHADOW, product(1), 16),
        (SHADOW, product(1, palette=isa.INT4), 8),
        (SHADOW, product(1, w_row_stride=MACHINE.cols), 8),
    ],
)
def test_the_cycles_of_a_pass(knobs, matrix, cycles):
    def total(passes):
        counts = (*matrix.counts[:2], passes, 1, 1, 1)
        instructions = program(replace(matrix, w=bank(1), counts=counts))
        return time_program(replace(instructions, hardware=MACHINE.replace(**knobs))).cycles

    assert total(110) - total(10) == 100 * cycles


def test_random_programs_are_exact_on_the_rtl_of_a_machine_with_every_feature():
    jobs = [random_job(FEATURED, seed) for seed in range(4)]
    jobs.append(random_job(FEATURED, 4, stalls=4))
    matrices = [
        each for job in jobs for each in job.program.instructions if hasattr(each, "filter")
    ]
    assert any(each.filter for each in matrices) and any(each.palette for each in matrices)
    assert check(jobs, power_up_seed=1) == {}
