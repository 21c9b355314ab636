"""Interleaved, strided, reversed and transposed data: exact, and near the lanes' rate."""

import random

import numpy as np
import pytest

from diastole import dsl
from diastole.compiler.pipeline import compile_workload
from diastole.dsa.hardware import PRESETS
from diastole.sim import iss
from tests.machines import SMALL, TINY

REF16 = PRESETS["ref16"]
TYPES = {"int8": dsl.i8, "int16": dsl.i16, "int32": dsl.i32}


def rearranged(shape, dtype, order, steps):
    """`x[::steps].transpose(order)` in the DSL, its input, and its value by NumPy."""
    values = np.random.default_rng(0).integers(dtype.low, dtype.high, shape, dtype.value)
    expected = values[tuple(slice(None, None, step) for step in steps)].transpose(order)
    x = dsl.input("x", shape, dtype)

    def element(*at):
        places = [at[order.index(side)] for side in range(len(shape))]
        sides = zip(places, steps, shape, strict=True)
        return x[tuple(i * step + (n - 1 if step < 0 else 0) for i, step, n in sides)]

    return dsl.compute("y", expected.shape, dtype, element), values, expected


def cycles_of(result, hardware, values, expected):
    compiled = compile_workload(dsl.Workload(result), hardware)
    (found,) = iss.run(compiled.program, {"x": values}).values()
    np.testing.assert_array_equal(found, expected)
    return compiled.cycles


def check_random_rearrangement(seed):
    pick = random.Random(seed)
    shape = [pick.choice([67, 128, 301]), *pick.choices([2, 3, 4, 5, 24], k=pick.randint(0, 2))]
    pick.shuffle(shape)
    order = pick.sample(range(len(shape)), len(shape))
    steps = pick.choices([1, 1, 1, -1, 2, 3, 4, -2], k=len(shape))
    result, values, expected = rearranged(
        tuple(shape), pick.choice([*TYPES.values()]), order, steps
    )
    hardware = pick.choice([REF16, PRESETS["edge16"], SMALL, TINY])
    cycles_of(result, hardware, values, expected)
    whole = range(len(shape))
    halved = dsl.compute(
        "z", expected.shape, dsl.i16, lambda *at: result[tuple(at[n] for n in whole)] >> 1
    )
    cycles_of(
        halved,
        hardware,
        values,
        np.clip(expected >> 1, -32768, 32767) if values.itemsize > 2 else expected >> 1,
    )


@pytest.mark.parametrize("seed", range(30))
def test_a_random_rearrangement_equals_numpy(seed):
    check_random_rearrangement(seed)


@pytest.mark.verify
def test_many_random_rearrangements_equal_numpy():
    for seed in range(30, 1500):
        check_random_rearrangement(seed)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    ("shape", "order", "steps"),
    [
        ((8191,), [0], [-1]),
        ((16384,), [0], [2]),
        ((12000,), [0], [3]),
        ((4096, 2), [1, 0], [1, 1]),
        ((2, 4096), [1, 0], [1, 1]),
        ((4099, 3), [1, 0], [1, 1]),
        ((3, 4099), [1, 0], [1, 1]),
        ((4096, 3), [0, 1], [1, -1]),
        ((96, 112), [1, 0], [1, 1]),
        ((96, 112), [1, 0], [1, -1]),
    ],
    ids=str,
)
def test_a_rearrangement_moves_at_least_three_bytes_a_cycle(shape, order, steps, dtype):
    result, values, expected = rearranged(shape, TYPES[dtype], order, steps)
    assert cycles_of(result, REF16, values, expected) <= 800 + values.nbytes / 3


def test_three_planes_feed_a_convolution_nearly_as_fast_as_pixels():
    rng = np.random.default_rng(0)
    image = rng.integers(-128, 128, (3, 65, 65), np.int8)
    weights = rng.integers(-128, 128, (3, 3, 3, 16), np.int8)
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3), (1, 2))[:, ::2, ::2]
    expected = np.einsum("cpqrs,crsk->pqk", windows.astype(np.int32), weights) >> 11
    w, (c, r, s) = dsl.constant(weights, dsl.i8), map(dsl.axis, (3, 3, 3))
    cycles = []
    for order in ((0, 1, 2), (1, 2, 0)):
        values = image.transpose(order)
        x = dsl.input("x", values.shape, dsl.i8)

        def element(p, q, k, x=x, order=order):
            at = c, 2 * p + r, 2 * q + s
            return dsl.sum(x[tuple(at[side] for side in order)] * w[c, r, s, k], (c, r, s)) >> 11

        result = dsl.compute("y", expected.shape, dsl.i8, element)
        cycles.append(cycles_of(result, REF16, values, expected.clip(-128, 127)))
    assert cycles[0] <= 1.45 * cycles[1]
