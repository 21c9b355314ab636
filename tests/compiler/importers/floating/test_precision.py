"""16-bit activations, 4-bit weights, and the account of what they lose."""

import re

import numpy as np
import pytest

from diastole.compiler.host import Host, run_with_host
from diastole.compiler.importers.floating.weight_rounding import round_weights
from diastole.compiler.importers.onnx.importer import import_onnx
from diastole.dsa.errors import UserError
from tests.compiler.importers.onnx import cases
from tests.compiler.importers.onnx.models import (
    Net,
    only,
    reference,
    relative_error,
    residual_network,
    run,
    weight_bounds,
    worst_error,
)


@pytest.mark.parametrize("case", cases.FLOAT)
def test_with_int16_activations_only_the_weights_lose_much(case, tmp_path):
    net = Net()
    path = net.save(cases.FLOAT[case](net), tmp_path)
    workload, error = worst_error(path, net.samples(2), activations="int16")
    coarse = weight_bounds(workload) or case == "softmax_of_many"  # a share is 30 steps there
    assert error < (0.01 if coarse else 0.002)


@pytest.mark.parametrize(
    "function",
    [lambda n, x: n.Sqrt(x), lambda n, x: n.Log(x), lambda n, x: n.Pow(x, 0.15)],
    ids=["root", "logarithm", "compression"],
)
def test_a_function_of_a_power_spectrum_holds_for_its_quiet_part(function, tmp_path):
    net = Net()
    squares = [net.Pow(net.input(200), 2.0) for _ in range(2)]
    path = net.save(function(net, net.Add(*squares)), tmp_path)
    sample = {name: np.geomspace(0.01, 1, 200, dtype=np.float32) for name in ("x0", "x1")}
    workload = import_onnx(path, calibrate=[sample], activations="int16")
    actual, expected = only(run(workload, sample)), only(reference(path)(sample))
    assert relative_error(actual[:50], expected[:50]) < 0.01


def test_a_corner_at_zero_stays_sharp_for_small_values(tmp_path):
    net = Net()
    path = net.save(net.PRelu(net.input(50), [0.03]), tmp_path)
    workload = import_onnx(path, calibrate=np.linspace(-7.7, 1.3, 50), activations="int16")
    quiet = np.linspace(-0.05, 0.05, 50, dtype=np.float32)
    actual = only(run(workload, {"x0": quiet}))
    assert relative_error(actual, np.where(quiet < 0, 0.03 * quiet, quiet)) < 0.01


@pytest.mark.parametrize("weighted", [True, False], ids=["by_weights", "by_activations"])
def test_int16_sums_never_wrap_however_long_they_are(weighted, tmp_path):
    net = Net()
    right = np.ones((4000, 2)) if weighted else net.input(4000, 2)
    path = net.save(net.MatMul(net.input(1, 4000), right), tmp_path)
    ones = {name: np.ones_like(x) for name, x in net.samples(1)[0].items()}
    workload = import_onnx(path, calibrate=[ones], activations="int16")
    np.testing.assert_allclose(only(run(workload, ones)), 4000, rtol=0.005)
    assert (only(run(workload, {name: 100 * x for name, x in ones.items()})) >= 4000).all()


@pytest.mark.parametrize("transposed", [False, True])
def test_each_part_of_a_joined_output_has_its_own_scale_and_error(transposed, tmp_path):
    net = Net()
    x = net.input(1, 10, 8)
    boxes, scores = net.MatMul(x, net.weights(8, 4) * 600), net.MatMul(x, net.weights(8, 5))
    y = net.Concat(boxes, net.Sigmoid(scores), axis=2)
    path, samples = net.save(net.Transpose(y) if transposed else y, tmp_path), net.samples(4)
    workload, oracle = import_onnx(path, calibrate=samples), reference(path)
    host = Host.from_json(workload.host.to_json())
    actual = [only(run_with_host(host, workload.inputs, x, workload.evaluate)) for x in samples]
    actual, expected = (
        np.array([y.T if transposed else y for y in side])[..., 4:]
        for side in (actual, [only(oracle(x)) for x in samples])
    )
    assert np.diff(np.unique(actual)).min() < 1e-4
    reported = re.search(r"from 'Sigmoid2' .*? error ([\d.]+)%", " ".join(workload.notes))
    assert float(reported[1]) == pytest.approx(100 * relative_error(actual, expected), abs=0.01)


def test_parts_keep_their_scales_on_the_way_to_a_node_on_the_host(tmp_path):
    net = Net()
    x = net.input(1, 6)
    joined = net.Concat(net.Mul(x, 1e4), net.Sigmoid(x), axis=0)
    path, samples = net.save(net.CumSum(joined, 1), tmp_path), net.samples(2)
    workload = import_onnx(path, calibrate=samples, allow_host=True)
    actual, expected = only(run(workload, samples[0])), only(reference(path)(samples[0]))
    assert relative_error(actual[1], expected[1]) < 1e-3


def test_the_layer_that_loses_most_is_named_first_with_its_cause(tmp_path):
    net = Net()
    spike = np.zeros(4000, np.float32)
    spike[0] = 300
    x = net.Add(net.MatMul(net.input(4, 16), net.weights(4000, 16).T), spike)
    path = net.save(net.MatMul(x, net.weights(4, 4000).T), tmp_path)

    def first(**precision):
        notes = " ".join(import_onnx(path, calibrate=net.samples(2), **precision).notes)
        return re.search(r"lose most.*?: (.*?), ", notes)[1]

    assert first() == "'Add1' in its int8 result"
    assert first(activations="int16").endswith("in its int8 weights")


def test_int4_weights_cost_accuracy_and_show_their_range(tmp_path):
    net = Net()
    path, samples = net.save(residual_network(net), tmp_path), net.samples(8)
    (_, fine), (workload, coarse) = (
        worst_error(path, samples, weights=w) for w in ("int8", "int4")
    )
    assert fine < coarse < 0.08
    assert set(weight_bounds(workload)) == {(-8, 7)}
    assert workload.error == pytest.approx(coarse, rel=1e-3)
    assert import_onnx(path, weights="int4").macs == import_onnx(path).macs


@pytest.mark.parametrize("side", ["left", "right"])
def test_error_feedback_beats_rounding_to_nearest_on_inputs_that_it_has_not_seen(side, tmp_path):
    net = Net()
    w, mixing = net.weights(20, 128), net.weights(128, 128) * np.geomspace(1, 0.01, 128)[:, None]
    x = (net.random.normal(size=(12, 50, 128)) @ mixing).astype(np.float32)
    y = (
        net.MatMul(net.input(50, 128), w.T)
        if side == "right"
        else net.MatMul(w, net.input(128, 50))
    )
    turned = (lambda a: a) if side == "right" else (lambda a: a.swapaxes(-1, -2))
    workload = import_onnx(
        net.save(y, tmp_path), calibrate=turned(x[1:]), weights="int4", activations="int16"
    )
    assert workload.macs == 50 * 128 * 20
    steps = np.abs(w).max(1, keepdims=True) / 7
    nearest = relative_error(x[0] @ (np.rint(w / steps) * steps).T, x[0] @ w.T)
    actual = turned(only(run(workload, {"x0": turned(x[0])})))
    assert relative_error(actual, x[0] @ w.T) < 0.55 * nearest


def test_each_group_of_weights_has_its_own_scale():
    weights = np.random.default_rng(0).normal(size=(5, 64)) * np.repeat([1, 1e-3, 0, 50], 16)
    integers, scales = round_weights(weights, 4, 16)
    assert -8 <= integers.min() < integers.max() <= 7
    restored = integers * scales.repeat(16, 1)
    assert not restored[:, 32:48].any()
    for start in (0, 16, 48):
        assert relative_error(restored[:, start : start + 16], weights[:, start : start + 16]) < 0.1


def test_error_feedback_leaves_pruned_weights_at_zero():
    random = np.random.default_rng(0)
    weights = random.normal(size=(6, 40)) * (random.random((6, 40)) < 0.5)
    x = random.normal(size=(200, 3)) @ random.normal(size=(3, 40))
    assert not round_weights(weights, 4, None, x.T @ x)[0][weights == 0].any()


def test_an_unknown_precision_is_refused(tmp_path):
    net = Net()
    with pytest.raises(UserError, match="int8 or int16, not 'fp16'"):
        import_onnx(net.save(net.Relu(net.input(4)), tmp_path), activations="fp16")
