"""`LSTM`, `GRU` and `RNN` against ONNX Runtime, and state that passes from run to run."""

from functools import partial

import numpy as np
import pytest
from onnxruntime import quantization

from diastole.compiler.importers.onnx.importer import import_onnx
from diastole.dsa.errors import UserError
from tests.compiler.importers.onnx.models import (
    Net,
    assert_simulator_agrees,
    only,
    reference,
    relative_error,
    run,
    worst_error,
)

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(n, kind, steps=6, lengths="", states=None, peepholes=False, x=None, **attributes):
    """With a batch of 2, 5 features and 7 hidden units."""
    count = 2 if attributes.get("direction") == "bidirectional" else 1
    total, results = GATES[kind] * 7, 3 if kind == "LSTM" else 2
    operands = [x or n.input(steps, 2, 5), *(n.weights(count, total, k) * 3 for k in (5, 7))]
    operands += [n.weights(count, 2 * total), lengths]
    operands += states or [n.Tanh(n.input(count, 2, 7)) for _ in range(results - 1)]
    operands += [n.weights(count, 21) * 3] if peepholes else []
    return getattr(n, kind)(*operands, hidden_size=7, results=results, **attributes)


CASES = {
    **{
        f"{kind}_{direction}": partial(layer, kind=kind, direction=direction)
        for kind in GATES
        for direction in ("forward", "reverse", "bidirectional")
    },
    "one_step": partial(layer, kind="LSTM", steps=1),
    "reset_after_the_product": partial(layer, kind="GRU", linear_before_reset=1),
    "peepholes": partial(layer, kind="LSTM", peepholes=True),
    "coupled_gates": partial(layer, kind="LSTM", input_forget=1),
    "clipped": partial(layer, kind="GRU", clip=0.4),
    "clipped_lstm": partial(layer, kind="LSTM", clip=0.4),
    "relu": partial(layer, kind="RNN", activations=["Relu"]),
    "activations_with_parameters": partial(
        layer,
        kind="GRU",
        activations=["HardSigmoid", "LeakyRelu"],
        activation_alpha=[0.3, 0.2],
        activation_beta=[0.4],
    ),
    "lengths": partial(
        layer, kind="LSTM", direction="bidirectional", lengths=np.array([6, 3], np.int32)
    ),
}


@pytest.mark.parametrize(("activations", "limit"), [("int8", 0.025), ("int16", 0.01)])
@pytest.mark.parametrize("case", CASES)
def test_recurrent_layer_follows_onnx_runtime(case, activations, limit, tmp_path):
    net = Net()
    path = net.save(CASES[case](net), tmp_path)
    assert worst_error(path, net.samples(2), activations=activations)[1] < limit


@pytest.mark.parametrize("case", ["GRU_bidirectional", "lengths"])
def test_a_compiled_loop_gives_the_same_bytes(case, tmp_path):
    net = Net()
    path, samples = net.save(CASES[case](net), tmp_path), net.samples(1)
    assert_simulator_agrees(import_onnx(path, calibrate=samples), samples[0])


def test_weights_may_be_inputs(tmp_path):
    net = Net()
    x, w, r = net.input(4, 2, 3), net.input(1, 15, 3), net.Mul(net.input(1, 15, 5), 0.3)
    path = net.save(net.GRU(x, w, r, hidden_size=5, direction="reverse"), tmp_path)
    assert worst_error(path, net.samples(2), activations="int16")[1] < 0.005


def test_a_dynamically_quantized_lstm_keeps_its_own_weights(tmp_path):
    net = Net()
    path, target = net.save(layer(net, "LSTM"), tmp_path), tmp_path / "dynamic.onnx"
    quantization.quantize_dynamic(path, target, per_channel=True, reduce_range=True)
    workload, error = worst_error(target, net.samples(2), activations="int16")
    assert error < 0.02
    assert "weights," not in workload.notes[1]


def test_time_is_a_loop_and_every_step_counts(tmp_path):
    def workload(steps):
        net = Net()
        return import_onnx(net.save(layer(net, "GRU", steps), tmp_path))

    short, long = workload(3), workload(300)
    assert len(short.tensors) == len(long.tensors)
    assert long.macs == 300 * 2 * 21 * (5 + 7)


def streaming(n):
    """A causal convolution with its delay line, and an LSTM of one step."""
    window = n.Concat(n.input(2, 3, 2, name="line_in"), n.input(2, 3, 1, name="x"), axis=2)
    x = n.Transpose(n.Conv(window, n.weights(5, 3, 3)), perm=[2, 0, 1])
    states = [n.input(1, 2, 7, name=f"{name}_in") for name in "hc"]
    y, h, c = layer(n, "LSTM", states=states, x=x)
    results = {"y": y, "h_out": h, "c_out": c, "line_out": n.Slice(window, [1], [3], [2])}
    return [n.named(result, name) for name, result in results.items()]


@pytest.mark.parametrize(("activations", "limit"), [("int8", 0.03), ("int16", 0.01)])
def test_state_is_calibrated_in_sequence_and_carried_from_run_to_run(activations, limit, tmp_path):
    net = Net()
    path, frames = net.save(streaming(net), tmp_path), net.samples(40)
    samples = np.array([frame["x"] for frame in frames])
    workload = import_onnx(
        path, state={"*_out": "*_in"}, calibrate=samples, activations=activations
    )
    assert [port.name for port in (*workload.host.inputs, *workload.host.outputs)] == ["x", "y"]
    oracle, accelerator = reference(path), partial(workload.evaluate, state={})
    carried = {name: np.zeros_like(x) for name, x in frames[0].items() if name != "x"}
    actual, expected = [], []
    for x in samples:
        outputs = oracle({"x": x, **carried})
        carried = {name: outputs[name.replace("_in", "_out")] for name in carried}
        expected.append(outputs["y"])
        actual.append(run(workload, {"x": x}, accelerator)["y"])
    assert relative_error(actual, expected) < limit
    assert workload.error == pytest.approx(relative_error(actual, expected), rel=1e-3)
    assert_simulator_agrees(workload, [{"x": x} for x in samples[:3]])


def test_a_state_that_sums_keeps_small_steps_beside_a_large_total(tmp_path):
    net = Net()
    total = net.Add(net.input(2, name="total"), net.input(2, name="x"))
    path = net.save([net.Tanh(total), total], tmp_path)
    steps = np.tile(np.float32([100, 0.02]), (40, 1))
    workload = import_onnx(path, state={total: "total"}, calibrate=steps[:10], activations="int16")
    accelerator = partial(workload.evaluate, state={})
    actual = [only(run(workload, {"x": x}, accelerator)) for x in steps]
    # Steps of 0.02 are rounded once, on the input's grid, and not again on that of the total.
    np.testing.assert_allclose(actual, np.tanh(steps.cumsum(0)), rtol=0.15)


@pytest.mark.parametrize(
    ("state", "message"),
    [({"h_out": "hin"}, "Did you mean 'h_in'"), ({"y": "line_in"}, "cannot be fed back")],
)
def test_a_wrong_pair_of_state_is_explained(state, message, tmp_path):
    net = Net()
    with pytest.raises(UserError, match=message):
        import_onnx(net.save(streaming(net), tmp_path), state=state)
