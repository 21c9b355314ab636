"""Each operator against LiteRT's reference kernels."""

import numpy as np
import pytest

from diastole.compiler.importers.tflite.integer.translator import TRANSLATIONS
from diastole.dsa.hardware import Hardware
from tests.compiler.importers.tflite.cases import CASES, STATEFUL, TYPED_CASES, UNKNOWN, resize
from tests.compiler.importers.tflite.models import (
    Builder,
    assert_matches_litert,
    assert_runs_match_litert,
    on_simulator,
    run_both,
)
from tests.machines import SMALL, TINY

SHAPE_ARITHMETIC = {
    "SHAPE",
    "RANK",
    "RANGE",
    "FILL",
    "REDUCE_PROD",
    "DIV",
    "FLOOR_DIV",
    "FLOOR_MOD",
}


def built(folder, name, dtype, seed):
    builder = Builder(seed, dtype)
    CASES[name](builder)
    return builder.save(folder)


def runs_of(name):
    return 3 if name in STATEFUL else 1


def test_every_translation_has_a_case():
    assert set(TRANSLATIONS) - set(CASES) == SHAPE_ARITHMETIC


@pytest.mark.parametrize("seeds", [8, pytest.param(200, marks=pytest.mark.verify)])
@pytest.mark.parametrize(("name", "dtype"), TYPED_CASES)
def test_an_operator_is_bit_exact(tmp_path, name, dtype, seeds):
    for seed in range(seeds):
        workload = assert_runs_match_litert(built(tmp_path, name, dtype, seed), runs_of(name), seed)
        listed = workload.host.ops if workload.host else []
        assert len(listed) == (name in ("QUANTIZE-float", "DEQUANTIZE"))


@pytest.mark.parametrize("name", CASES)
def test_a_compiled_operator_is_bit_exact(tmp_path, name):
    path = built(tmp_path, name, "int8" if (name, "int8") in TYPED_CASES else "int16", 0)
    assert_runs_match_litert(path, runs_of(name), 0, on_simulator(SMALL))


@pytest.mark.verify
@pytest.mark.parametrize("hardware", [TINY, SMALL, Hardware()], ids=["tiny", "small", "ref16"])
@pytest.mark.parametrize(("name", "dtype"), TYPED_CASES)
def test_compiled_operators_are_bit_exact_on_every_machine(tmp_path, name, dtype, hardware):
    for seed in range(1, 9):
        path = built(tmp_path, name, dtype, seed)
        assert_runs_match_litert(path, runs_of(name), seed, on_simulator(hardware))


def test_shape_arithmetic_is_folded_away(tmp_path):
    b = Builder()
    grid = b.grid()
    x = b.input([2, 3, 4], grid)

    def integers(kind, *operands, options=None, **fields):
        result = b.tensor(UNKNOWN, dtype="int32")
        b.operator(kind, operands, [result], options, **fields)
        return result

    shape = integers("SHAPE", x, options="Shape", outType=2)
    size = integers("REDUCE_PROD", shape, b.integers([0]), options="Reducer")
    rank = integers("RANK", x)
    eight = integers("FLOOR_DIV", size, rank)
    three = integers("FLOOR_MOD", b.integers(-5), eight)
    one = integers("DIV", b.integers(5), three, options="Div")
    ones = integers("FILL", b.integers([1]), one)
    sides = integers("PACK", eight, three, options="Pack", valuesCount=2)
    new = integers("CONCATENATION", ones, sides, options="Concatenation")
    order = integers("RANGE", b.integers(2), b.integers(-1), b.integers(-1))
    reshaped = b.tensor([1, 8, 3], grid)
    b.operator("RESHAPE", [x, new], [reshaped])
    b.operator("TRANSPOSE", [reshaped, order], [b.output([3, 8, 1], grid)])
    workload = assert_matches_litert(b.save(tmp_path))
    assert workload.host is None
    assert len(workload.layer_macs) == 1


@pytest.mark.parametrize(("low", "high"), [(1e-4, 1e-2), (1e-7, 1e-6)])
@pytest.mark.parametrize("by_channel", [False, True])
def test_fully_connected_rounds_as_litert_at_every_step(tmp_path, low, high, by_channel):
    """Each unit's bias puts its sums on both sides of one step of the output."""
    for seed in range(6):
        b = Builder(seed)
        x_scale, steps = b.scale(), np.arange(-128, 128) + 0.5
        scales = np.float32([b.scale(0.01, 0.02) for _ in range(256 if by_channel else 1)])
        out_scale = float(np.float32(x_scale * 0.01 / b.scale(low, high)))
        bias = np.round(steps * out_scale / x_scale / scales.astype(float)).astype(np.int32)
        operands = [
            b.input([5, 1], (x_scale, 0)),
            b.constant(np.ones((256, 1), np.int8), (scales, 0)),
            b.constant(bias, (scales * x_scale, 0)),
        ]
        b.operator(
            "FULLY_CONNECTED", operands, [b.output(UNKNOWN, (out_scale, 0))], "FullyConnected"
        )
        assert_matches_litert(b.save(tmp_path), inputs={"t0": np.int8([[-2], [-1], [0], [1], [2]])})


def test_softmax_is_exact_where_rounded_floating_point_is_not(tmp_path):
    b = Builder()
    x, y = b.input([40_000, 10], (0.03, 0)), b.output(UNKNOWN, (1 / 256, -128))
    b.operator("SOFTMAX", [x], [y], "Softmax", beta=1.0)
    assert_matches_litert(b.save(tmp_path))


@pytest.mark.parametrize("seed", range(8))
def test_bilinear_resizing_of_uint8_is_within_a_step_and_says_so(tmp_path, seed):
    b = Builder(seed, "uint8")
    resize(b, "RESIZE_BILINEAR", "ResizeBilinear")
    workload, outputs, expected = run_both(b.save(tmp_path))
    for name, values in expected.items():
        assert np.abs(outputs[name].astype(int) - values).max() <= 1
    assert "a step" in workload.notes[0]


@pytest.mark.parametrize("seed", [*range(6), 122, 148])
def test_gelu_of_int16_is_within_a_step_and_nearly_always_exact(tmp_path, seed):
    """LiteRT's table depends on the last bit of the C library's erfcf and tanhf."""
    _, outputs, expected = run_both(built(tmp_path, "GELU", "int16", seed), seed)
    for name, values in expected.items():
        errors = np.abs(outputs[name].astype(int) - values)
        assert errors.max() <= 1
        assert errors.mean() < 0.01
