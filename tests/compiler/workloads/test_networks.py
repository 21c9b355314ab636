"""Each layer of each network against floating point, from the integers that really enter it."""

import numpy as np
import pytest
from scipy import ndimage, special

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.evaluate import evaluate
from diastole.compiler.workloads import builder, networks, operators
from diastole.compiler.workloads.catalog import BUILTINS, build, build_from_spec

NETWORKS = ["ds-cnn", "resnet8", "resnet18", "resnet50", "mobilenet-v1", "mobilenet-v2", "vgg16"]
CONVOLUTIONS = ["conv2d", "grouped-conv", "dilated-conv", "transposed-conv"]


def taps(x, size, stride, dilation=1, padding="same", fill=0):
    """For each tap of a window, the pixels that it meets. Padding is TensorFlow's."""
    pads, counts = [], []
    for extent, length in zip(x.shape[1:3], size, strict=True):
        reach = dilation * (length - 1) + 1
        counts.append(-(-(extent if padding == "same" else extent - reach + 1) // stride))
        total = max((counts[-1] - 1) * stride + reach - extent, 0)
        pads.append((total // 2, total - total // 2))
    x = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=fill)
    for r, s in np.ndindex(*size):
        pixels = x[:, r * dilation :: stride, s * dilation :: stride]
        yield r, s, pixels[:, : counts[0], : counts[1]]


def conv(x, w, bias, filters, kernel, *, stride=1, dilation=1, groups=1, padding="same"):
    total = 0
    for r, s, pixels in taps(x, w.shape[1:3], stride, dilation, padding):
        pairs = zip(np.split(pixels, groups, 3), np.split(w[:, r, s], groups), strict=True)
        total += np.concatenate([part @ matrix.T for part, matrix in pairs], 3)
    return total + bias


def transposed_conv(x, w, bias, filters, kernel, *, stride):
    batch, size, _, _ = x.shape
    whole = np.zeros((batch, *[size * stride + kernel] * 2, filters))
    for r, s in np.ndindex(kernel, kernel):
        whole[:, r::stride, s::stride][:, :size, :size] += x @ w[:, r, s].T
    kept = slice((kernel - stride) // 2, (kernel - stride) // 2 + size * stride)
    return whole[:, kept, kept] + bias


def depthwise(x, w, bias, *, stride=1):
    return sum(pixels * w[:, r, s] for r, s, pixels in taps(x, (3, 3), stride)) + bias


def max_pool(x, kernel, *, stride):
    return np.max([pixels for *_, pixels in taps(x, (kernel, kernel), stride, fill=-np.inf)], 0)


IN_FLOATS = {
    "conv": conv,
    "transposed_conv": transposed_conv,
    "depthwise": depthwise,
    "dense": lambda x, w, bias, units: x.reshape(1, -1) @ w.T + bias,
    "add": np.add,
    "max_pool": max_pool,
    "global_average": lambda x: x.mean((1, 2), keepdims=True),
    "softmax": lambda x: special.softmax(builder.SOFTMAX_BETA * x, -1),
}
ACTIVATED = ("conv", "transposed_conv", "depthwise", "dense", "add")


class Recorder(builder.Builder):
    """Notes what each layer was asked to be."""

    def __init__(self):
        self.layers, self.parameters = [], {}
        for kind in IN_FLOATS:
            setattr(self, kind, self.recording(kind, getattr(self, kind)))

    def recording(self, kind, method):
        def record(name, *arguments, **options):
            result = method(name, *arguments, **options)
            self.layers.append((kind, name, arguments, options, result))
            return result

        return record

    def weights(self, name, x, shape, filter_dimension=0):
        weights = super().weights(name, x, shape, filter_dimension)
        by_filter = np.moveaxis(weights.tensor.node.data, filter_dimension, -1) * weights.scales
        bias = weights.bias.node.data * weights.scales * x.values.grid.scale
        self.parameters[name] = np.moveaxis(by_filter, -1, 0), bias
        return weights


def recorded(name, monkeypatch):
    recorder = Recorder()
    for module in (networks, operators):
        monkeypatch.setattr(module, "Builder", lambda: recorder)
    return build(name, **BUILTINS[name].modest), recorder


@pytest.mark.parametrize("name", NETWORKS + CONVOLUTIONS)
def test_every_layer_is_within_one_step_of_floating_point(name, monkeypatch):
    workload, recorder = recorded(name, monkeypatch)
    stored = evaluate(workload.tensors, workload.random_inputs(0))
    integers = dict(zip(workload.tensors, stored, strict=True))

    def real(features):
        tensor, grid = features.values.tensor, features.values.grid
        node = tensor.node if tensor.node in integers else tensor.node.source
        return grid.scale * (integers[node].reshape(tensor.shape).astype(float) - grid.zero_point)

    assert {layer[1] for layer in recorder.layers} == set(workload.layer_macs)
    for kind, label, arguments, options, result in recorder.layers:
        inputs = [real(item) for item in arguments if isinstance(item, builder.Features)]
        low, high = options.pop("keep", builder.RELU if kind in ACTIVATED else builder.LINEAR)
        parameters = recorder.parameters.get(label, ())
        expected = IN_FLOATS[kind](*inputs, *parameters, *arguments[len(inputs) :], **options)
        grid = result.values.grid
        ends = grid.scale * (np.array([-128, 127]) - grid.zero_point)
        expected = np.clip(np.clip(expected, low, high), *ends)
        np.testing.assert_allclose(real(result), expected, 0, grid.scale, err_msg=label)


@pytest.mark.parametrize(
    ("spec", "macs"),
    [
        ("resnet50", 4_089_184_256),
        ("resnet18", 1_814_073_344),
        ("mobilenet-v1", 568_740_352),
        ("mobilenet-v2", 300_774_272),
        ("vgg16", 15_470_264_320),
        ("resnet8", 12_501_632),
        ("ds-cnn", 2_656_768),
        ("mobilenet-v1:size=96,width=8,classes=2", 7_489_664),
    ],
)
def test_networks_have_their_known_sizes_and_counting_builds_no_weights(spec, macs):
    workload = build_from_spec(spec)
    assert workload.macs == macs
    assert not any("data" in vars(tensor) for tensor in workload.tensors)


@pytest.mark.parametrize(
    "spec",
    [
        "ds-cnn",
        "resnet8",
        "resnet50:size=128,width=16",
        "mobilenet-v2:size=128,width=16",
        *(pytest.param(name, marks=pytest.mark.verify) for name in NETWORKS[2:]),
    ],
)
def test_no_layer_dies_saturates_or_forgets_the_input(spec):
    workload = build_from_spec(spec)
    layers = [t for t in workload.tensors if isinstance(t, ir.Computed) and t.name == t.layer]
    first, second = (evaluate(layers, workload.random_inputs(seed)) for seed in (0, 1))
    for layer, values, others in zip(layers, first, second, strict=True):
        assert (values == 127).mean() < 0.1, layer
        assert np.std(values.astype(int) - others) > 1, layer


def test_the_float_convolution_agrees_with_scipy():
    x, w = np.random.default_rng(0).normal(size=(2, 1, 5, 5, 1))
    expected = ndimage.correlate(x[0, ..., 0], w[0, ..., 0], mode="constant")
    np.testing.assert_allclose(conv(x, w, 0, 1, 5)[0, ..., 0], expected)


@pytest.mark.parametrize("flags", list(np.ndindex(2, 2, 2)))
def test_matmul_in_every_orientation(flags):
    switches = dict(zip(("transpose_a", "transpose_b", "transpose_result"), flags, strict=True))
    workload = build("matmul", m=5, n=7, k=36, batch=2, **switches)
    inputs = workload.random_inputs(0)
    arrays = *inputs.values(), workload.evaluate(inputs)["product"]
    a, b, product = (x.mT if flag else x for x, flag in zip(arrays, flags, strict=True))
    expected = a.astype(float) @ b / (2 * 6 * np.std(np.arange(-127, 128)))
    np.testing.assert_allclose(product, expected.clip(-128, 127), 0, 0.501)


def test_softmax_is_within_a_step():
    workload = build("softmax")
    inputs = workload.random_inputs(0)
    expected = 256 * special.softmax(inputs["logits"] / 16, axis=1) - 128
    np.testing.assert_allclose(workload.evaluate(inputs)["softmax"], expected, 0, 1)
