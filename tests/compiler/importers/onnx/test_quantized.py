"""Models that are quantized to other widths than eight bits."""

import ml_dtypes
import numpy as np
import pytest

from diastole.compiler.importers.onnx.importer import import_onnx
from diastole.dsa.hardware import Hardware
from tests.compiler.importers.onnx import cases
from tests.compiler.importers.onnx.models import (
    Net,
    assert_simulator_agrees,
    only,
    quantize,
    reference,
    relative_error,
    run,
    weight_bounds,
    worst_error,
)


@pytest.mark.parametrize("activations", ["QInt16", "QUInt16"])
@pytest.mark.parametrize("case", cases.SINGLE)
def test_sixteen_bit_qdq_operator_follows_onnx_runtime(case, activations, tmp_path):
    net = Net(21)
    path, samples = net.save(cases.SINGLE[case](net), tmp_path), net.samples(2)
    path = quantize(
        path, samples, "QDQ", activations, extra_options={"ForceQuantizeNoInputCheck": True}
    )
    workload = import_onnx(path)
    assert workload.meaningful
    assert relative_error(only(run(workload, samples[0])), only(reference(path)(samples[0]))) < 2e-3


def nibbles(n, shape, signed):
    dtype, low = (ml_dtypes.int4, -8) if signed else (ml_dtypes.uint4, 0)
    return n.random.integers(low, low + 16, shape).astype(dtype)


def dequantized(n, rows, scales, signed, **attributes):
    operands = nibbles(n, (rows, 6), signed), n.positive(*scales) / 20, nibbles(n, scales, signed)
    return n.MatMul(
        n.input(3, rows), n.DequantizeLinear(*operands[: 2 if signed else 3], **attributes)
    )


def packed(n, rows, bits=4, zero=None, bias=False):
    blocks = -(-rows // 16)
    weights = n.random.integers(0, 256, (6, blocks, 2 * bits), np.uint8)
    zeros = {
        None: "",
        "packed": n.random.integers(0, 256, 6 * -(-blocks * bits // 8), np.uint8),
        "float": n.random.integers(0, 16, 6 * blocks).astype(np.float32),
    }
    operands = [n.input(2, 3, rows), weights, n.positive(6 * blocks) / 20, zeros[zero]]
    operands += ["", n.weights(6)] if bias else []
    return n.MatMulNBits(*operands, K=rows, N=6, bits=bits, block_size=16, domain="com.microsoft")


FOUR_BITS = {
    "by_channel": lambda n: dequantized(n, 64, (6,), True, axis=1),
    "by_block": lambda n: dequantized(n, 64, (4, 6), True, axis=0, block_size=16),
    "unsigned_with_a_short_block": lambda n: dequantized(
        n, 40, (3, 6), False, axis=0, block_size=16
    ),
    "packed": lambda n: packed(n, 64),
    "packed_with_zero_points_and_bias": lambda n: packed(n, 40, zero="packed", bias=True),
    "packed_with_float_zero_points": lambda n: packed(n, 48, zero="float"),
    "packed_in_two_bits": lambda n: packed(n, 64, bits=2),
    "convolution": lambda n: n.Conv(
        n.input(1, 4, 5), n.DequantizeLinear(nibbles(n, (3, 4, 2), True), n.positive(3), axis=0)
    ),
}


@pytest.mark.parametrize("case", FOUR_BITS)
def test_four_bit_weights_are_kept_exactly_and_show_their_range(case, tmp_path):
    net = Net(21)
    path = net.save(FOUR_BITS[case](net), tmp_path)
    workload, error = worst_error(path, net.samples(2), activations="int16")
    assert error < 3e-4
    assert weight_bounds(workload) == [(-8, 7)]
    assert_simulator_agrees(workload, net.samples(1), Hardware(int4_weights=True))


def test_eight_bit_weights_in_blocks_are_kept_exactly(tmp_path):
    net = Net(21)
    path = net.save(packed(net, 64, bits=8), tmp_path)
    assert worst_error(path, net.samples(2), activations="int16")[1] < 3e-4


def test_four_bit_activations_saturate_at_their_own_range(tmp_path):
    net, grid = Net(21), (0.3, np.array(2, ml_dtypes.int4))
    path = net.save(net.DequantizeLinear(net.QuantizeLinear(net.input(50), *grid), *grid), tmp_path)
    sample = {"x0": np.linspace(-5, 5, 50, dtype=np.float32)}
    np.testing.assert_allclose(
        only(run(import_onnx(path), sample)), only(reference(path)(sample)), 1e-6
    )


ROUNDINGS = {
    "ROUND": np.rint,
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "DOWN": np.trunc,
    "UP": lambda x: np.where(x < 0, np.floor(x), np.ceil(x)),
    "HALF_UP": lambda x: np.where(x < 0, np.ceil(x - 0.5), np.floor(x + 0.5)),
    "HALF_DOWN": lambda x: np.where(x < 0, np.floor(x + 0.5), np.ceil(x - 0.5)),
}


def quant(n, x, scale, bits, **attributes):
    return n.Quant(x, scale, 0.0, float(bits), domain="qonnx.custom_op.general", **attributes)


@pytest.mark.parametrize("mode", ROUNDINGS)
def test_a_qonnx_network_with_scales_of_two_is_exact_in_every_way_of_rounding(mode, tmp_path):
    net = Net()
    weights, scales = net.weights(12, 5) * 2, 2.0 ** -np.array([2, 3, 2, 1, 2])
    x = quant(net, net.input(40, 12), 0.25, 5, signed=1, narrow=0)
    y = net.MatMul(x, quant(net, weights, scales, 3, signed=1, narrow=1))
    y = quant(net, y, 0.5, 4, signed=1, narrow=0, rounding_mode=mode)
    workload, (sample,) = import_onnx(net.save(y, tmp_path)), net.samples(1)
    inputs = np.rint(sample["x0"] * 4).clip(-16, 15) / 4
    sums = inputs @ (np.rint(weights / scales).clip(-3, 3) * scales)
    assert workload.meaningful
    assert weight_bounds(workload) == [(-8, 7)]
    np.testing.assert_array_equal(
        only(run(workload, sample)), ROUNDINGS[mode](sums * 2).clip(-8, 7) / 2
    )


def test_a_binary_qonnx_network_is_exact(tmp_path):
    net, domain = Net(), "qonnx.custom_op.general"
    weights = net.weights(12, 5)
    x = quant(net, net.input(40, 12), 0.25, 3, signed=0, narrow=1)
    y = net.MatMul(x, net.BipolarQuant(weights, 0.5, domain=domain))
    workload = import_onnx(net.save(quant(net, y, 2.0, 1, signed=1, narrow=0), tmp_path))
    (sample,) = net.samples(1)
    sums = np.rint(sample["x0"] * 4).clip(0, 6) @ np.where(weights < 0, -1, 1)
    np.testing.assert_array_equal(only(run(workload, sample)), np.where(sums < 0, -2, 2))
