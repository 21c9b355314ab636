"""Whole workloads against NumPy in float64, with the same weights. Errors are in steps of 1/32."""

import numpy as np
import pytest
from scipy import special

from diastole.compiler.dsl import ir
from diastole.compiler.workloads.catalog import build


class Floats:
    def __init__(self, name, **sizes):
        workload = build(name, **sizes)
        inputs = workload.random_inputs(0)
        self.inputs = [array / 32 for array in inputs.values()]
        self.outputs = list(workload.evaluate(inputs).values())
        self.constants = {t.name: t.data for t in workload.tensors if isinstance(t, ir.Constant)}

    def linear(self, name, x):
        scale = 1 / (np.std(np.arange(-127, 128)) * np.sqrt(x.shape[1]))
        return scale * (x @ self.constants[f"{name}.weights"] + self.constants[f"{name}.bias"] / 32)

    def norm(self, name, x, axis=-1, centre=True):
        x = x - x.mean(axis, keepdims=True) * centre
        y = x / np.sqrt(np.mean(x**2, axis, keepdims=True)) * self.constants[f"{name}.gain"] / 4096
        return y + self.constants[f"{name}.offset"] / 32 if centre else y

    def projections(self, x):
        return [self.linear(name, x) for name in ("query", "key", "value")]

    def feed_forward(self, x):
        return self.linear("contract", gelu(saturated(self.linear("expand", x))))

    def check(self, *expected, worst, rms):
        for ours, reals in zip(self.outputs, expected, strict=True):
            errors = ours - np.clip(32 * reals, -128, 127)
            assert np.abs(errors).max() <= worst
            assert np.sqrt(np.mean(errors**2)) <= rms
            assert ours.std() > 5 * rms


def saturated(x):
    return np.clip(x, -4, 127 / 32)


def gelu(x):
    return x * special.ndtr(x)


def attend(queries, keys, values, head_size=64):
    q, k, v = (x.reshape(len(x), -1, head_size).swapaxes(0, 1) for x in (queries, keys, values))
    mixed = special.softmax(q @ k.mT / np.sqrt(head_size), axis=-1) @ v
    return mixed.swapaxes(0, 1).reshape(queries.shape)


def test_gelu():
    run = Floats("gelu")
    run.check(gelu(*run.inputs), worst=0.5, rms=0.3)


@pytest.mark.parametrize("width", [768, 37])
def test_layer_norm(width):
    run = Floats("layer-norm", width=width)
    run.check(run.norm("layer_norm", *run.inputs), worst=1, rms=0.4)


def test_rms_norm():
    run = Floats("rms-norm")
    run.check(run.norm("rms_norm", *run.inputs, centre=False), worst=0.51, rms=0.3)


def test_batch_norm():
    run = Floats("batch-norm")
    run.check(run.norm("batch_norm", *run.inputs, axis=(0, 1, 2)), worst=1, rms=0.4)


def test_a_constant_row_normalizes_to_the_offset():
    workload = build("layer-norm", tokens=1, width=16)
    (y,) = workload.evaluate({"x": np.full((1, 16), -128)}).values()
    offset = next(t.data for t in workload.tensors if t.name == "layer_norm.offset")
    np.testing.assert_array_equal(y[0], offset)


def test_attention():
    run = Floats("attention")
    run.check(run.linear("projection", attend(*run.projections(*run.inputs))), worst=3, rms=0.6)


def test_bert_base_layer():
    run = Floats("bert-base-layer")
    (x,) = run.inputs
    x = run.norm("attention_norm", x + run.linear("projection", attend(*run.projections(x))))
    x = saturated(x)
    run.check(run.norm("output_norm", x + run.feed_forward(x)), worst=5, rms=1)


def test_decode_step():
    run = Floats("decode-step")
    x, keys, values = run.inputs
    query, key, value = run.projections(run.norm("attention_norm", x, centre=False))
    x = x + run.linear("projection", attend(query, np.r_[keys, key], np.r_[values, value]))
    y = x + run.feed_forward(run.norm("hidden_norm", x, centre=False))
    run.check(y, key, value, worst=4, rms=1)


def test_training_step_against_finite_differences_of_a_float_network():
    workload = build("training-step", batch=2, size=6, channels=8)
    inputs = workload.random_inputs(0)
    scores, *gradients = workload.evaluate(inputs).values()
    images, *weights, targets = (array.astype(float) for array in inputs.values())

    def forward(first, second, last):
        x = images
        for w, stride in ((first, 1), (second, 2)):
            padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
            windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
            sums = np.einsum("npqcrs,rsck->npqk", windows[:, ::stride, ::stride], w)
            x = np.maximum(sums * unit(w[..., 0].size), 0)
        return x.reshape(len(x), -1) @ last * unit(len(last))

    def unit(fan_in):
        return 1 / (np.std(np.arange(-127, 128)) * np.sqrt(fan_in))

    def loss(weights):
        return special.huber(127, forward(*weights) - targets).sum()

    np.testing.assert_allclose(scores, forward(*weights), 0, 2)
    for tensor, gradient in zip(weights, gradients, strict=True):
        slopes = np.zeros(tensor.shape)
        for place in np.ndindex(tensor.shape):
            tensor[place] += 1e-4
            slopes[place] = loss(weights)
            tensor[place] -= 1e-4
        slopes = (slopes - loss(weights)) / 1e-4
        assert np.linalg.norm(gradient / 1024 - slopes) < 0.2 * np.linalg.norm(slopes)
