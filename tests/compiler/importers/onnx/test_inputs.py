"""Inputs that are constant, empty or indices, and the work of what is left to the host."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from diastole.compiler.host import random_inputs
from diastole.compiler.importers.onnx.importer import import_onnx
from diastole.dsa.errors import UserError
from diastole.dsa.hardware import Hardware
from tests.compiler.importers.onnx.models import (
    Net,
    assert_simulator_agrees,
    only,
    reference,
    relative_error,
    run,
    worst_error,
)


def subgraph(nodes, inputs, outputs):
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    return helper.make_graph(nodes, "body", inputs, results)


@pytest.fixture
def branching(tmp_path):
    """An 8 x 6 product at one rate, and 8 x 4 and 4 x 6 at any other."""
    net = Net()
    x, rate = net.input(1, 8, name="x"), net.input(dtype=np.int64, name="rate")
    wide, first, second = (net.operand(net.weights(*s)) for s in ((8, 6), (8, 4), (4, 6)))
    fast = [helper.make_node("MatMul", [x, wide], ["a"])]
    slow = [
        helper.make_node("MatMul", pair, [y]) for *pair, y in ((x, first, "h"), ("h", second, "b"))
    ]
    y = net.If(
        net.Equal(rate, 16000),
        then_branch=subgraph(fast, [], ["a"]),
        else_branch=subgraph(slow, [], ["b"]),
    )
    return net.save(y, tmp_path), net.random.normal(size=(4, 1, 8)).astype(np.float32)


@pytest.mark.parametrize(("rate", "macs"), [(16000, 48), (8000, 56)])
def test_a_constant_input_folds_a_branch_away(branching, rate, macs):
    path, samples = branching
    workload = import_onnx(path, const={"rate": rate}, calibrate=samples)
    assert (workload.macs, workload.host.macs) == (macs, 0)
    expected = only(reference(path)({"x": samples[0], "rate": np.array(rate)}))
    assert relative_error(only(run(workload, {"x": samples[0]})), expected) < 0.03
    assert "ONNX Runtime" in workload.notes[-1]


def test_a_branch_on_an_input_names_the_way_out_and_counts_as_its_larger_side(branching):
    with pytest.raises(UserError, match="--const rate=VALUE"):
        import_onnx(branching[0])
    assert import_onnx(branching[0], allow_host=True).host.macs == 56


@pytest.mark.parametrize(
    ("const", "message"),
    [
        ({"rat": 1}, "Did you mean 'rate'"),
        ({"rate": 0.5}, "numbers that the type holds"),
        ({"rate": "fast"}, "cannot be 'fast'"),
        ({"rate": [1, 2]}, "one number"),
    ],
)
def test_a_wrong_constant_is_explained(branching, const, message):
    with pytest.raises(UserError, match=message):
        import_onnx(branching[0], const=const)


def test_a_loop_on_the_host_counts_every_pass(tmp_path):
    net = Net()
    w = net.operand(net.weights(8, 8))
    kinds = (("i", TensorProto.INT64, ()), ("go", TensorProto.BOOL, ()), ("h", 1, (3, 8)))
    nodes = [
        helper.make_node("MatMul", ["h", w], ["g"]),
        helper.make_node("Identity", ["go"], ["on"]),
    ]
    body = subgraph(nodes, [helper.make_tensor_value_info(*kind) for kind in kinds], ["on", "g"])
    y = net.Loop(5, True, net.Relu(net.input(3, 8)), body=body)
    assert import_onnx(net.save(y, tmp_path), allow_host=True).host.macs == 5 * 3 * 8 * 8


@pytest.mark.parametrize(("declared", "shapes"), [(0, {}), ("past", {"past": (0,)})])
def test_an_empty_input_drops_out(declared, shapes, tmp_path):
    net = Net()
    past, x = net.input(1, declared, 4, name="cache"), net.input(1, 3, 4, name="x")
    y = net.Add(net.Concat(past, x, axis=1), net.ReduceSum(past, [1]))
    path = net.save([net.MatMul(y, net.weights(4, 2)), net.Relu(past)], tmp_path)
    samples = net.random.normal(size=(3, 1, 3, 4)).astype(np.float32)
    workload = import_onnx(path, shapes=shapes, calibrate=samples)
    expected, _ = reference(path)({"x": samples[0], "cache": np.zeros((1, 0, 4), "f")}).values()
    assert relative_error(only(run(workload, {"x": samples[0]})), expected) < 0.03


def indices(n, *shape):
    return n.input(*shape, dtype=np.int64, name="indices")


GATHERS = {
    "rows": lambda n: n.Gather(n.Relu(n.input(5, 6)), indices(n, 2, 3)),
    "middle_axis": lambda n: n.Gather(n.input(2, 5, 3), indices(n, 4, 2), axis=1),
    "columns_of_a_constant": lambda n: n.Gather(n.weights(3, 5), indices(n, 4), axis=1),
    "elements": lambda n: n.GatherElements(n.input(3, 5), indices(n, 2, 4), axis=1),
    "points": lambda n: n.GatherND(n.input(5, 5, 2), indices(n, 3, 2)),
    "points_in_a_batch": lambda n: n.GatherND(n.input(3, 5, 2), indices(n, 3, 4, 1), batch_dims=1),
    "at_the_greatest": lambda n: n.Gather(
        n.weights(600, 4), n.Add(n.ArgMax(n.input(3, 300), axis=1), 7)
    ),
    "update": lambda n: n.TensorScatter(n.input(1, 9, 2), n.input(1, 3, 2), n.Abs(indices(n, 1))),
    "embedding": lambda n: n.Relu(n.Gather(n.weights(5, 6), indices(n, 1, 4))),
}


@pytest.mark.parametrize("case", GATHERS)
def test_computed_indices_need_no_host(case, tmp_path):
    net = Net(24)
    path, samples = net.save(GATHERS[case](net), tmp_path), net.samples(3)
    for sample in samples:
        if "indices" in sample:
            sample["indices"] = sample["indices"] % 10 - 5
    workload, error = worst_error(path, samples, runtime_addresses=True)
    assert error < 1e-3
    assert all("quantize" in op for op in workload.host.ops)
    reference(path)(random_inputs(workload.host.inputs, 0))
    assert_simulator_agrees(workload, samples[0], Hardware(runtime_addresses=True))
