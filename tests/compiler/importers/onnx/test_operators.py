"""Each translated operator against ONNX Runtime: as a float graph, calibrated, and quantized."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from diastole.compiler.importers.floating import layout, patterns
from diastole.compiler.importers.floating.evaluation import in_sequence
from diastole.compiler.importers.onnx.importer import import_onnx
from diastole.compiler.importers.onnx.inputs import read_inputs
from diastole.compiler.importers.onnx.reader import read_model
from diastole.compiler.importers.onnx.translator import Translator
from tests.compiler.importers.onnx import cases
from tests.compiler.importers.onnx.models import (
    Net,
    quantize,
    reference,
    relative_error,
    run,
    save_samples,
)


def check_float_model(net, outputs, folder):
    path, samples = net.save(outputs, folder), net.samples(3)
    expected = reference(path)(samples[0])
    model = read_model(path)
    graph = Translator(path, model, read_inputs(path, model.graph, {}, {})).translate()
    floats = next(in_sequence(patterns.recognize(layout.sink_transposes(graph)), samples))
    workload = import_onnx(path, calibrate=save_samples(folder, samples))
    integers = run(workload, samples[0])
    assert workload.meaningful
    for name, wanted in expected.items():
        assert relative_error(floats[name], wanted) < 1e-5
        assert integers[name].dtype == wanted.dtype
        assert relative_error(integers[name], wanted) < 0.03
    assert import_onnx(path).macs == workload.macs


@pytest.mark.parametrize("case", cases.FLOAT)
def test_float_operator_matches_onnx_runtime_exactly_and_after_calibration(case, tmp_path):
    net = Net()
    check_float_model(net, cases.FLOAT[case](net), tmp_path)


BY_OPSET = {
    "softmax_flattens": (11, lambda n: n.Softmax(cases.image(n), axis=2)),
    "axes_as_attributes": (
        11,
        lambda n: n.Squeeze(n.ReduceSum(n.Unsqueeze(cases.rows(n), axes=[0]), axes=[2])),
    ),
    "attributes_before_operands": (
        9,
        lambda n: n.Clip(
            n.Pad(n.Slice(cases.rows(n), starts=[1], ends=[4], axes=[1]), pads=[0, 1, 0] * 2),
            min=-1.0,
        ),
    ),
    "upsample": (9, lambda n: n.Upsample(cases.image(n), [1.0, 1.0, 2.0, 2.0])),
    "axes_as_operands": (18, lambda n: n.ReduceMean(cases.rows(n), [1])),
    "uneven_split": (18, lambda n: n.Split(cases.rows(n), axis=1, num_outputs=2, results=2)),
    "mish": (18, lambda n: n.Mish(cases.rows(n))),
    "gelu": (20, lambda n: n.Gelu(cases.rows(n), approximate="tanh")),
    "group_norm": (
        21,
        lambda n: n.GroupNormalization(cases.image(n), n.positive(4), n.weights(4), num_groups=2),
    ),
    "rms_norm": (23, lambda n: n.RMSNormalization(cases.rows(n), n.positive(12))),
    "rotary": (
        23,
        lambda n: n.RotaryEmbedding(cases.rows(n), *n.weights(2, 2, 5, 3) * 5, num_heads=2),
    ),
    "rotary_interleaved_in_part": (
        23,
        lambda n: n.RotaryEmbedding(
            cases.image(n),
            *n.weights(2, 9, 2) * 4,
            np.arange(2, 9)[None],
            interleaved=1,
            rotary_embedding_dim=4,
        ),
    ),
    "attention": (
        23,
        lambda n: n.Attention(
            cases.rows(n),
            n.input(2, 5, 6),
            n.input(2, 5, 6),
            q_num_heads=4,
            kv_num_heads=2,
            is_causal=1,
        ),
    ),
}


@pytest.mark.parametrize("case", BY_OPSET)
def test_operator_follows_its_opset(case, tmp_path):
    opset, build = BY_OPSET[case]
    net = Net(opset)
    check_float_model(net, build(net), tmp_path)


def assert_within_one_step(path, samples):
    """The step is the scale of the last `DequantizeLinear`."""
    graph = onnx.load(path).graph
    last = next(node for node in graph.node if graph.output[0].name in node.output)
    assert last.op_type == "DequantizeLinear"
    step = next(numpy_helper.to_array(c) for c in graph.initializer if c.name == last.input[1])
    workload, oracle = import_onnx(path), reference(path)
    assert workload.meaningful
    for sample in samples:
        ((name, expected),) = oracle(sample).items()
        steps = np.rint(np.abs(run(workload, sample)[name] - expected) / step)
        assert steps.max() <= 1
        assert steps.mean() < 0.25  # ties go away from zero here, and to even there


@pytest.mark.parametrize(("activations", "per_channel"), [("QInt8", True), ("QUInt8", False)])
@pytest.mark.parametrize("case", cases.SINGLE)
def test_qdq_operator_is_within_one_step(case, activations, per_channel, tmp_path):
    net = Net()
    path, samples = net.save(cases.SINGLE[case](net), tmp_path), net.samples(4)
    options = {"per_channel": per_channel, "extra_options": {"ForceQuantizeNoInputCheck": True}}
    assert_within_one_step(quantize(path, samples[:2], "QDQ", activations, **options), samples)


QOPERATORS = {
    "conv": "QLinearConv",
    "conv_grouped": "QLinearConv",
    "conv_depthwise": "QLinearConv",
    "gemm": "QGemm",
    "gemm_transposed_input": "QGemm",
    "matmul": "QLinearMatMul",
    "matmul_of_activations": "QLinearMatMul",
    "add": "QLinearAdd",
    "add_constant": "QLinearAdd",
    "mul": "QLinearMul",
    "average_pool": "QLinearAveragePool",
    "global_average_pool": "QLinearGlobalAveragePool",
    "concat": "QLinearConcat",
    "sigmoid": "QLinearSigmoid",
    "leaky_relu": "QLinearLeakyRelu",
    "softmax": "QLinearSoftmax",
}


@pytest.mark.parametrize("activations", ["QInt8", "QUInt8"])
@pytest.mark.parametrize("case", QOPERATORS)
def test_qoperator_is_within_one_step(case, activations, tmp_path):
    net = Net()
    path, samples = net.save(cases.SINGLE[case](net), tmp_path), net.samples(4)
    path = quantize(
        path, samples[:2], "QOperator", activations, per_channel=True, reduce_range=True
    )
    assert QOPERATORS[case] in {node.op_type for node in onnx.load(path).graph.node}
    assert_within_one_step(path, samples)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_integer_products_are_exact_and_need_no_host(dtype, tmp_path):
    net, zero = Net(), dtype(100)
    matrix, kernel = (net.random.integers(0, 128, s).astype(dtype) for s in ((6, 5), (3, 4, 2, 2)))
    x = net.input(1, 4, 7, 6, dtype=dtype)
    outputs = [
        net.MatMulInteger(x, matrix, zero, dtype(3)),
        net.ConvInteger(x, kernel, zero, dtype(9), pads=[1] * 4),
        net.MaxPool(x, kernel_shape=[2, 2]),
    ]
    path, (sample,) = net.save(outputs, tmp_path), net.samples(1)
    workload = import_onnx(path)
    assert workload.host.ops == []
    actual = run(workload, sample)
    for name, expected in reference(path)(sample).items():
        np.testing.assert_array_equal(actual[name], expected, strict=True)


BETWEEN_QUANTIZERS = {
    "tanh": lambda n, x: n.Tanh(x),
    "hard_swish": lambda n, x: n.HardSwish(x),
    "gelu_in_pieces": cases.gelu_in_pieces,
    "layer_norm_in_pieces": lambda n, x: cases.layer_norm_in_pieces(n, x, 6),
    "lrn": lambda n, x: n.LRN(x, size=3, alpha=0.5),
    "relu": lambda n, x: n.Relu(x),
    "mean": lambda n, x: n.ReduceMean(x, axes=[2]),
    "sub": lambda n, x: n.Sub(x, n.Transpose(n.Reshape(x, [1, 4, 6, 7]), perm=[0, 1, 3, 2])),
    "prelu": lambda n, x: n.PRelu(x, n.weights(4, 1, 1)),
    "log_softmax": lambda n, x: n.LogSoftmax(x),
    "div": lambda n, x: n.Div(x, n.ReduceMax(x, axes=[1, 2])),
}


@pytest.mark.parametrize("case", BETWEEN_QUANTIZERS)
def test_float_operators_between_quantizers_need_no_calibration(case, tmp_path):
    net = Net()

    def rounded(x, scale, zero):
        return net.DequantizeLinear(net.QuantizeLinear(x, scale, zero), scale, zero)

    y = BETWEEN_QUANTIZERS[case](net, rounded(cases.image(net), 0.03, np.uint8(120)))
    assert_within_one_step(net.save(rounded(y, 0.025, np.int8(-9)), tmp_path), net.samples(4))


def test_argmax_gives_the_first_or_last_of_equal_maxima(tmp_path):
    net = Net()
    x = net.input(6, 300, dtype=np.int8)
    outputs = [net.ArgMax(x, axis=1), net.ArgMin(x, axis=1, keepdims=0, select_last_index=1)]
    path, (sample,) = net.save(outputs, tmp_path), net.samples(1)
    actual = run(import_onnx(path), sample)
    for name, expected in reference(path)(sample).items():
        np.testing.assert_array_equal(actual[name], expected, strict=True)
