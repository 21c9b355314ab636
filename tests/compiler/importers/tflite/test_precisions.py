"""Sums of int16 beyond 32 bits, the cost of 16x8 layers, and what stays of 4-bit weights."""

import numpy as np
import pytest

from diastole.compiler.importers.load import load_workload
from diastole.compiler.pipeline import compile_workload
from diastole.dsa.hardware import Hardware
from tests.compiler.importers.tflite.models import (
    Builder,
    assert_runs_match_litert,
    on_simulator,
)
from tests.machines import SMALL

STRIDES = {"strideH": 1, "strideW": 1}


def convolution(b, side, depth, filters, ratio, bias=9000, kind="CONV_2D"):
    """Each filter's weights have one sign, so that sums can reach as far as they may."""
    shape = [filters, 3, 3, depth] if kind == "CONV_2D" else [filters, 9 * depth]
    signs = np.resize([1, -1], filters).reshape(-1, *[1] * (len(shape) - 1))
    weights = np.int8(b.random.integers(0, 128, shape) * signs)
    scales = 0.01 * b.random.uniform(0.5, 1, filters)
    biases = b.random.integers(-bias, bias, filters).astype(
        "int64" if b.dtype == "int16" else "int32"
    )
    operands = [
        b.input([1, side, side, depth], (0.001, 0)),
        b.constant(weights, (scales, 0)),
        b.constant(biases, (scales * 0.001, 0)),
    ]
    options, fields = ("Conv2D", STRIDES) if kind == "CONV_2D" else ("FullyConnected", {})
    b.operator(kind, operands, [b.output([1], (1e-5 / ratio, 0))], options, **fields)
    return b


def leaning(b, *shapes):
    """Runs whose values lean from one end of int16 to the other."""
    return [
        {
            f"t{at}": np.int16((b.random.normal(lean, 9000, shape)).clip(-32768, 32767))
            for at, shape in enumerate(shapes)
        }
        for lean in (-40000, -9000, 0, 300, 25000)
    ]


@pytest.mark.parametrize("kind", ["CONV_2D", "FULLY_CONNECTED"])
@pytest.mark.parametrize(
    ("depth", "ratio", "bias"),
    [(256, 4e-6, 9000), (256, 1e-3, 9000), (256, 0.3, 9000), (4, 3e-6, 1 << 33), (4, 3e-6, 9000)],
)
def test_a_sum_of_int16_may_pass_32_bits(tmp_path, kind, depth, ratio, bias):
    b = convolution(Builder(dtype="int16"), 3, depth, 6, ratio, bias, kind)
    runs = leaning(b, (1, 3, 3, depth))
    workload = assert_runs_match_litert(b.save(tmp_path), runs)
    assert workload.macs == 9 * depth * 6 * (9 if kind == "CONV_2D" else 1)


@pytest.mark.parametrize("depth", [3, 700])
def test_a_compiled_product_of_two_int16_may_pass_32_bits(tmp_path, depth):
    b, shapes = Builder(dtype="int16"), [(5, depth), (depth, 6)]
    operands = [b.input(shape, (1e-3, 0)) for shape in shapes]
    b.operator("BATCH_MATMUL", operands, [b.output([1], (0.025 * depth, 0))], "BatchMatMul")
    assert_runs_match_litert(b.save(tmp_path), leaning(b, *shapes), 0, on_simulator(SMALL))


@pytest.mark.parametrize(("side", "depth", "filters"), [(28, 32, 32)])
def test_a_16x8_convolution_costs_little_more_than_two_of_int8(tmp_path, side, depth, filters):
    narrow, wide = (
        compile_workload(
            load_workload(
                convolution(Builder(dtype=dtype), side, depth, filters, 1e-3).save(tmp_path)
            ),
            Hardware(),
        ).cycles
        for dtype in ("int8", "int16")
    )
    assert wide <= 2.2 * narrow


def test_int4_weights_stay_packed_where_the_machine_can(tmp_path):
    b = Builder()
    weights = b.packed(b.values([64, 256]) >> 4, (0.01, 0))
    operands = [b.input([1, 256], b.grid()), weights, -1]
    b.operator("FULLY_CONNECTED", operands, [b.output([1, 64], (0.5, 0))], "FullyConnected")
    machine = SMALL.replace(int4_weights=True)
    workload = assert_runs_match_litert(b.save(tmp_path), 1, 0, on_simulator(machine))
    packed, widened = (
        len(compile_workload(workload, hardware).program.constants) for hardware in (machine, SMALL)
    )
    assert packed < 0.55 * widened


@pytest.mark.parametrize("runtime_addresses", [False, True])
def test_an_embedding_is_on_the_accelerator_where_it_has_addresses(tmp_path, runtime_addresses):
    b = Builder()
    grid, tokens = b.grid(), b.input([1, 6], dtype="int32")
    rows = b.result("GATHER", [b.constant(b.values([500, 8]), grid), tokens], [1, 6, 8], grid)
    b.operator("RELU", [rows], [b.output([1, 6, 8], grid)])
    simulator = on_simulator(SMALL.replace(runtime_addresses=runtime_addresses))
    workload = assert_runs_match_litert(
        b.save(tmp_path), 2, 0, simulator, runtime_addresses=runtime_addresses
    )
    assert workload.host.ops == ([] if runtime_addresses else ["GATHER gather_0"])
