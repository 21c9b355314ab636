"""Rows at run-time positions, and constant maps of indices."""

import numpy as np
import pytest

from diastole import dsl
from diastole.dsa.hardware import Hardware
from tests.compiler.graph.runs import REF16, run
from tests.machines import FEATURED, TINY

ADDRESSED = Hardware(runtime_addresses=True)
BOTH_WAYS = pytest.mark.parametrize("hardware", [REF16, TINY, ADDRESSED, FEATURED])


@BOTH_WAYS
@pytest.mark.parametrize("dtype", [dsl.i8, dsl.i16, dsl.i32])
@pytest.mark.parametrize("dimension", [0, 1, 2])
def test_a_gather_clamps_its_positions(hardware, dtype, dimension):
    x, at = dsl.input("x", (9, 7, 5), dtype), dsl.input("at", (2, 4), dsl.i32)
    places = [[3, 0, -1, 4], [2**31 - 1, -(2**31), 9, 3]]
    workload = dsl.Workload(dsl.gather(x, at, dimension), sample=lambda _: {"at": places})
    compiled, (table, _, rows) = run(workload, hardware)
    clamped = np.clip(places, 0, x.shape[dimension] - 1)
    np.testing.assert_array_equal(rows, np.take(table, clamped, dimension))
    assert any("selections" in note for note in compiled.notes) != hardware.runtime_addresses


@BOTH_WAYS
@pytest.mark.parametrize("count", [1, 3])
def test_appending_to_a_cache_stops_at_its_end(hardware, count):
    part = dsl.input("part", (2, count, 8), dsl.i8)
    cache, length = dsl.state("cache", (2, 7, 8), dsl.i8, 1), dsl.state("length", (), dsl.i32, -1)
    longer = dsl.update(cache, part, length, 1)
    further = dsl.elementwise("further", dsl.i32, lambda n: n + count, length)
    _, *runs = run(dsl.Workload(longer, updates={cache: longer, length: further}), hardware, runs=9)
    expected = np.ones((2, 7, 8))
    for number, (given, seen) in enumerate(runs):
        start = np.clip(number * count - 1, 0, 7 - count)
        expected[:, start : start + count] = given
        np.testing.assert_array_equal(seen, expected)


def test_with_run_time_addresses_only_the_rows_concerned_move():
    token, t = dsl.input("token", (1,), dsl.i16), dsl.axis(512)
    table = dsl.constant(np.random.default_rng(0).integers(-128, 128, (4000, 64)))
    cache = dsl.state("cache", (512, 64), dsl.i8)
    longer = dsl.update(cache, dsl.gather(table, token), token)
    total = dsl.compute("total", (64,), dsl.i32, lambda c: dsl.sum(longer[t, c], t))
    compiled, *_ = run(dsl.Workload(total, updates={cache: longer}), ADDRESSED, runs=3)
    assert sum(layer.bytes_stored for layer in compiled.layers) < 1024
    assert sum(layer.bytes_loaded for layer in compiled.layers) < cache.size + 1024


def bytes_moved(workload):
    tensors = (*workload.inputs, *workload.outputs.values())
    return sum(tensor.size * tensor.dtype.size_bytes for tensor in tensors)


@pytest.mark.parametrize(
    ("shape", "dtype", "sizes"),
    [
        ((375, 500, 3), dsl.i8, (224, 224, 3)),
        ((97, 61), dsl.i16, (211, 100)),
        ((44100,), dsl.i16, (16000,)),
        ((30011,), dsl.i8, (41243,)),
        ((14700, 2), dsl.i32, (16000, 2)),
    ],
)
def test_a_fractional_stride_costs_about_its_input_and_output(shape, dtype, sizes):
    x = dsl.input("x", shape, dtype)

    def places(at):
        return tuple(i * old // new for i, old, new in zip(at, shape, sizes, strict=True))

    workload = dsl.Workload(dsl.compute("y", sizes, dtype, lambda *at: x[places(at)]))
    compiled, (given, y) = run(workload)
    np.testing.assert_array_equal(y, given[np.ix_(*places(map(np.arange, sizes)))])
    assert compiled.cycles < bytes_moved(workload) / 2
    assert sum(compiled.program.region_bytes) < 5 * bytes_moved(workload)


@pytest.mark.parametrize("hardware", [REF16, TINY])
@pytest.mark.parametrize(
    "index",
    [
        lambda i, j: (i * 37 % 41, j * 17 // 5 - 9),
        lambda i, j: ((23 * i + j) // 7 - 3, (i + 100 * j) % 53),
        lambda i, j: (i * 7 // 3, i + j // 4),
        lambda i, j: (2, (1000 * j + 3 * i) % 997),
    ],
)
def test_any_constant_map_equals_numpy_outside_the_tensor_too(hardware, index):
    x = dsl.input("x", (40, 50), dsl.i8)
    y = dsl.compute("y", (19, 23), dsl.i16, lambda i, j: x.padded(300)[index(i, j)])
    _, (given, result) = run(dsl.Workload(y), hardware)
    rows, columns = index(*np.indices(y.shape))
    padded = np.pad(given, 1, constant_values=300)
    np.testing.assert_array_equal(
        result, padded[np.clip(rows + 1, 0, 41), np.clip(columns + 1, 0, 51)]
    )


@pytest.mark.parametrize("shape", [(1000,), (32, 300), (300, 32), (3, 40, 3)])
def test_a_permutation_takes_no_matrix(shape):
    dimension = int(np.argmax(shape))
    order = np.random.default_rng(0).permutation(shape[dimension])
    workload = dsl.Workload(
        dsl.gather(dsl.input("x", shape, dsl.i16), dsl.constant(order), dimension)
    )
    compiled, (x, y) = run(workload)
    np.testing.assert_array_equal(y, np.take(x, order, dimension))
    assert compiled.program.region_bytes[0] <= 4096
    assert compiled.cycles < 1000 + 20 * len(order) + x.size


@pytest.mark.parametrize(("up", "down", "dtype"), [(2, 3, dsl.i8), (160, 147, dsl.i16)])
def test_a_polyphase_filter_runs_on_the_array_with_no_copy_of_its_taps(up, down, dtype):
    taps = np.random.default_rng(0).integers(-128, 128, (up, 16))
    x, h, k = dsl.input("x", (8000 * down // up,), dtype), dsl.constant(taps), dsl.axis(16)

    def element(i):
        return dsl.sum(x.padded(0)[i * down // up + k - 7] * h[i * down % up, k], k) + i // 4000

    workload = dsl.Workload(dsl.compute("y", (8000,), dsl.i32, element))
    compiled, (signal, y) = run(workload)
    start, phase = np.divmod(np.arange(8000) * down, up)
    windows = np.pad(signal, (7, 16))[start[:, None] + np.arange(16)]
    np.testing.assert_array_equal(y, (windows * taps[phase]).sum(1) + np.arange(8000) // 4000)
    assert compiled.cycles < 2 * 8000
    assert sum(compiled.program.region_bytes) < 3 * bytes_moved(workload)


def test_a_padded_diagonal_takes_no_copy_of_its_box():
    x = dsl.input("x", (8, 5, 4, 11), dsl.i16)
    y = dsl.compute("y", (400,), dsl.i16, lambda i: x.padded(35)[i, i, i, i + 1])
    compiled, (given, result) = run(dsl.Workload(y))
    assert result.tolist() == [given[i, i, i, i + 1] for i in range(4)] + [35] * 396
    assert sum(compiled.program.region_bytes) < 4 * bytes_moved(compiled.workload)
