"""Whole models: layout, dynamic shapes, transformers, the host, and the compiler after them."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnxruntime import quantization

from diastole.compiler.dsl import ir
from diastole.compiler.host import Host, random_inputs, run_with_host
from diastole.compiler.importers.load import load_workload
from diastole.compiler.importers.onnx.importer import import_onnx
from diastole.compiler.pipeline import compile_workload
from diastole.dsa.errors import UserError
from diastole.dsa.hardware import Hardware
from tests.compiler.importers.onnx import cases
from tests.compiler.importers.onnx.models import (
    Net,
    assert_simulator_agrees,
    encoder,
    only,
    quantize,
    reference,
    relative_error,
    residual_network,
    run,
    save_samples,
    sentences,
)
from tests.machines import SMALL

LIGHT = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))


@pytest.fixture
def cnn(tmp_path):
    net = Net()
    return net.save(residual_network(net), tmp_path), net.samples(24)


@pytest.fixture
def transformer(tmp_path):
    net = Net(14)
    return net.save(encoder(net), tmp_path)


@pytest.mark.parametrize(("form", "activations"), [("QDQ", "QInt8"), ("QOperator", "QUInt8")])
def test_quantized_network_follows_onnx_runtime_on_the_simulator(cnn, form, activations):
    path = quantize(cnn[0], cnn[1][:8], form, activations, reduce_range=True)
    workload = load_workload(
        path, **({} if form == "QDQ" else {"calibrate": save_samples(path.parent, cnn[1])})
    )
    assert workload.meaningful
    for sample in cnn[1][8:12]:
        assert relative_error(only(run(workload, sample)), only(reference(path)(sample))) < 0.03
    assert_simulator_agrees(workload, cnn[1][0])


def test_float_model_is_timed_without_samples_and_says_that_values_mean_nothing(cnn):
    assumed = import_onnx(cnn[0])
    assert not assumed.meaningful
    assert "int8 is assumed" in " ".join(assumed.notes)
    calibrated = import_onnx(cnn[0], calibrate=save_samples(cnn[0].parent, cnn[1]))
    assert "assumed" not in " ".join(calibrated.notes)
    cycles = [compile_workload(w, Hardware()).cycles for w in (assumed, calibrated)]
    assert cycles[0] == pytest.approx(cycles[1], rel=0.05)


def test_a_branch_that_is_initialized_to_zero_costs_what_a_trained_one_does(tmp_path):
    def cycles(gain):
        net = Net()
        x = net.input(64, 64)
        y = net.Add(net.MatMul(net.MatMul(x, net.weights(64, 64)), net.weights(64, 64) * gain), x)
        workload = import_onnx(net.save(net.MatMul(y, net.weights(64, 8)), tmp_path))
        return compile_workload(workload, Hardware()).cycles

    assert cycles(0) == pytest.approx(cycles(1), rel=0.05)


def test_an_nchw_network_is_transposed_only_at_its_input(cnn):
    def transposes(tensor):
        if not (isinstance(tensor, ir.Computed) and isinstance(tensor.body, ir.Read)):
            return False
        return tuple(index.terms[0][0] for index in tensor.body.indices) != tensor.axes

    assert [tensor.shape for tensor in import_onnx(cnn[0]).tensors if transposes(tensor)] == [
        (1, 12, 12, 3)
    ]


def test_batch_normalization_and_relu_fold_into_their_convolution(cnn):
    kinds = {name.rstrip("0123456789") for name in import_onnx(cnn[0]).layer_macs}
    assert kinds == {"Conv", "MaxPool", "GlobalAveragePool", "Gemm"}


def test_transformer_runs_on_the_accelerator_after_its_embedding_lookup(transformer):
    samples = save_samples(transformer.parent, sentences(16))
    workload = import_onnx(transformer, shapes={"ids": (1, 12)}, calibrate=samples)
    assert [op.split()[0] for op in workload.host.ops] == ["Gather", "dequantize"]
    assert workload.macs == 12 * 16 * (4 * 16 + 2 * 32) + 2 * 12 * 12 * 16
    for sample in sentences(4, seed=1):
        assert (
            relative_error(only(run(workload, sample)), only(reference(transformer)(sample))) < 0.03
        )
    assert_simulator_agrees(workload, sample)


def test_masked_tokens_have_no_effect_at_all(transformer):
    samples = save_samples(transformer.parent, sentences(8))
    workload = import_onnx(transformer, shapes={"tokens": (12,)}, calibrate=samples)
    mask = (np.arange(12)[None] < 5).astype(np.int64)
    ids = np.arange(12)[None]
    first, second = (
        only(run(workload, {"ids": x, "mask": mask})) for x in (ids, np.where(mask, ids, 40))
    )
    np.testing.assert_array_equal(first[:, :5], second[:, :5])
    assert (first[:, 5:] != second[:, 5:]).any()


def test_random_inputs_are_valid_tokens_and_the_host_survives_json(transformer):
    workload = import_onnx(transformer, shapes={"ids": (2, 12)})
    inputs = random_inputs(workload.host.inputs, 0)
    assert 2 < inputs["ids"].max() < 50
    assert set(np.unique(inputs["mask"])) == {0, 1}
    restored = Host.from_json(workload.host.to_json())
    again = run_with_host(restored, workload.inputs, inputs, workload.evaluate)
    np.testing.assert_array_equal(only(again), only(run(workload, inputs)))


@pytest.mark.parametrize("kinds", [["MatMul"], None], ids=["products", "everything"])
def test_statically_quantized_transformer_needs_no_samples(transformer, kinds):
    samples = sentences(8)
    path = quantize(transformer, samples, op_types_to_quantize=kinds)
    workload = import_onnx(path, shapes={"ids": (1, 12)})
    assert workload.meaningful
    actual, expected = only(run(workload, samples[0])), only(reference(path)(samples[0]))
    assert relative_error(actual, expected) < 0.04


def test_float_weights_without_samples_are_never_called_meaningful(tmp_path):
    net = Net()
    pixels = net.Cast(net.input(1, 8, dtype=np.uint8), to=TensorProto.FLOAT)
    assert not import_onnx(net.save(net.MatMul(pixels, net.weights(8, 2)), tmp_path)).meaningful


def test_dynamically_quantized_transformer_is_calibrated_like_a_float_one(transformer):
    path = transformer.with_name("dynamic.onnx")
    quantization.quantize_dynamic(transformer, path, reduce_range=True)
    assert not import_onnx(path, shapes={"ids": (1, 12)}).meaningful
    samples = sentences(8)
    workload = import_onnx(
        path, shapes={"ids": (1, 12)}, calibrate=save_samples(path.parent, samples)
    )
    assert relative_error(only(run(workload, samples[0])), only(reference(path)(samples[0]))) < 0.04


def test_a_long_chain_of_functions_is_cut_into_several_tables(tmp_path):
    net = Net()
    x = net.input(4, 8)
    for _ in range(500):
        x = net.Tanh(x)
    path, (sample,) = net.save(x, tmp_path), net.samples(1)
    workload = import_onnx(path, calibrate=save_samples(tmp_path, [sample]))
    assert relative_error(only(run(workload, sample)), only(reference(path)(sample))) < 0.03


def test_silu_between_quantizers_is_one_table(tmp_path):
    net = Net()
    x = net.input(4, 200)
    path, samples = net.save(net.Mul(x, net.Sigmoid(x)), tmp_path), net.samples(1)
    path = quantize(path, samples)
    workload = import_onnx(path)
    assert sum(isinstance(tensor, ir.Computed) for tensor in workload.tensors) == 1
    assert relative_error(only(run(workload, samples[0])), only(reference(path)(samples[0]))) < 1e-3


def test_scores_that_the_quantizer_gave_an_infinite_scale_stay_unquantized(tmp_path):
    net, keep = Net(), np.tri(5, dtype=bool)
    x = net.QuantizeLinear(net.input(5, 5), 0.03, np.int8(0))
    scores = net.Where(keep, net.DequantizeLinear(x, 0.03, np.int8(0)), -np.inf)
    endless = np.inf, np.int8(0)
    shares = net.Softmax(net.DequantizeLinear(net.QuantizeLinear(scores, *endless), *endless))
    workload, (sample,) = import_onnx(net.save(shares, tmp_path)), net.samples(1)
    assert "infinite scale" in workload.notes[0]
    powers = np.exp(sample["x0"]) * keep
    assert relative_error(only(run(workload, sample)), powers / powers.sum(1)[:, None]) < 0.02


def test_enlarging_costs_a_few_products_for_each_result_whatever_the_ratio(tmp_path):
    net = Net()
    y = net.Resize(net.input(1, 1, 1, 65), "", "", [1, 1, 1, 513], mode="linear")
    assert import_onnx(net.save(y, tmp_path)).macs < 5 * 513


def test_arithmetic_on_token_ids_is_host_work_by_default(tmp_path):
    net = Net()
    ids = net.input(1, 6, dtype=np.int64)
    places = net.CumSum(net.Cast(net.Greater(ids, 0), to=TensorProto.INT64), 1)
    path = net.save(net.MatMul(net.Gather(net.weights(7, 8), places), net.weights(8, 4)), tmp_path)
    sample = {ids: np.array([[4, 9, 2, 7, 0, 0]])}
    workload = import_onnx(path, calibrate=save_samples(tmp_path, [sample]))
    assert [op.split()[0] for op in workload.host.ops[:-1]] == [
        "Greater",
        "CumSum",
        "Gather",
    ]
    assert relative_error(only(run(workload, sample)), only(reference(path)(sample))) < 0.03


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({}, "--shape ids=1x<tokens> --shape mask=1x<tokens>"),
        ({"idz": (1, 4)}, "Did you mean 'ids'"),
        ({"ids": (4,)}, r"cannot be \[4\]"),
        ({"ids": (1, 40)}, r"\(Add\) is not valid: shapes .* do not broadcast. Check --shape"),
        ({"ids": (1 << 20, 1 << 20)}, "over the limit"),
    ],
)
def test_wrong_shapes_are_explained(transformer, shapes, message):
    with pytest.raises(UserError, match=message):
        import_onnx(transformer, shapes=shapes)


def with_unsupported_nodes(net):
    x = net.MatMul(net.input(5, 1, 6), net.weights(6, 6))
    x = net.LpPool(net.Unsqueeze(x, [1]), kernel_shape=[1, 3])
    x = net.Resize(
        net.MatMul(x, net.weights(4, 8)), "", [1.0, 1.0, 1.0, 0.5], mode="linear", antialias=1
    )
    return net.MatMul(net.CumSum(x, 0), net.weights(4, 3))


def test_one_error_lists_every_unsupported_node_with_its_reason(tmp_path):
    net = Net(18)
    y = net.Hardmax(net.Relu(net.Mystery(with_unsupported_nodes(net), domain="org.example")))
    with pytest.raises(UserError) as caught:
        import_onnx(net.save(y, tmp_path))
    first, *lines, last = str(caught.value).splitlines()
    assert "5 nodes" in first
    assert "--allow-host" in last
    reasons = [
        "LpPool): it has no",
        "Resize): it antialiases",
        "CumSum): it has no",
        "Mystery): it is a custom",
        "Hardmax",
    ]
    assert all(reason in line for reason, line in zip(reasons, lines, strict=True))


def test_allow_host_runs_the_rest_and_lists_what_it_left_out(tmp_path):
    net = Net(18)
    path, samples = net.save(with_unsupported_nodes(net), tmp_path), net.samples(4)
    workload = import_onnx(path, allow_host=True, calibrate=save_samples(tmp_path, samples))
    kinds = [op.split()[0] for op in workload.host.ops if "quantize" not in op]
    assert kinds == ["LpPool", "Resize", "CumSum"]
    assert "time is not counted" in workload.notes[0]
    assert workload.macs == 5 * (6 * 6 + 4 * 8 + 4 * 3)
    assert relative_error(only(run(workload, samples[0])), only(reference(path)(samples[0]))) < 0.03
    assert_simulator_agrees(workload, samples[0])


def test_a_tail_with_shapes_that_depend_on_data_can_still_be_timed(tmp_path):
    net = Net()
    found = net.NonZero(net.Relu(net.MatMul(net.input(4, 6), net.weights(6, 5))))
    workload = import_onnx(net.save(net.Transpose(found), tmp_path), allow_host=True)
    assert compile_workload(workload, SMALL).macs == 4 * 6 * 5
    assert "not counted: 1 Transpose" in workload.notes[0]
    with pytest.raises(UserError, match=r"can be timed.*\n.*NonZero"):
        run(workload, net.samples(1)[0])


def test_an_attribute_from_a_later_opset_is_refused_and_not_passed_over(tmp_path):
    net = Net()
    with pytest.raises(UserError, match="attribute 'temperature' is not translated"):
        import_onnx(net.save(net.Softmax(net.input(2, 4), temperature=2.0), tmp_path))


def test_an_operand_or_attribute_that_changes_the_meaning_is_never_passed_over(tmp_path):
    net = Net(24)
    heads = [net.input(1, 2, 3, 4) for _ in range(3)]
    with pytest.raises(UserError, match="operand 7 is not translated"):
        import_onnx(net.save(net.Attention(*heads, "", "", "", [2]), tmp_path))
    net = Net(7)
    y = net.BatchNormalization(net.input(1, 2, 2), *net.positive(4, 2, 2), spatial=0)
    with pytest.raises(UserError, match="statistics for each position"):
        import_onnx(net.save(y, tmp_path))


def test_a_valid_node_beyond_the_translation_goes_to_the_host_and_is_not_called_invalid(tmp_path):
    net = Net()
    y = net.ConvTranspose(net.Relu(net.input(1, 2, 2)), net.weights(2, 3, 2), strides=[70])
    path = net.save(y, tmp_path)
    with pytest.raises(UserError, match="--allow-host") as caught:
        import_onnx(path)
    assert "not valid" not in str(caught.value)
    assert import_onnx(path, allow_host=True).host.macs == 2 * 2 * 3 * 2


def test_a_branch_on_shapes_is_taken_at_import_and_unused_nodes_are_ignored(tmp_path):
    net = Net()
    x = net.input(3, 4, dtype=np.int8)
    net.Hardmax(net.Cast(x, to=TensorProto.FLOAT))

    def branch(kind):
        result = helper.make_tensor_value_info(kind, TensorProto.INT8, (3, 4))
        return helper.make_graph([helper.make_node(kind, [x], [kind])], kind, [], [result])

    wide = net.Greater(net.Gather(net.Shape(x), 1), 3)
    path = net.save(net.If(wide, then_branch=branch("Relu"), else_branch=branch("Neg")), tmp_path)
    (sample,) = net.samples(1)
    np.testing.assert_array_equal(only(run(import_onnx(path), sample)), sample[x].clip(0))


def macs_by_onnx_shape_inference(path):
    graph = onnx.shape_inference.infer_shapes(onnx.load(path), data_prop=True).graph
    shapes = {
        info.name: [side.dim_value for side in info.type.tensor_type.shape.dim]
        for info in (*graph.input, *graph.value_info, *graph.output)
    }
    depth = {
        "Conv": lambda n: np.prod(shapes[n.input[1]][1:]),
        "Gemm": lambda n: shapes[n.input[0]][1],
    }
    return sum(
        np.prod(shapes[n.output[0]]) * depth[n.op_type](n) for n in graph.node if n.op_type in depth
    )


@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem)
def test_light_network_imports_whole_with_the_right_macs(path):
    workload = import_onnx(path)
    assert [op.split()[0] for op in workload.host.ops] == ["quantize", "dequantize"]
    assert workload.macs == macs_by_onnx_shape_inference(path)


@pytest.mark.verify
@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem)
def test_light_network_is_timed_on_ref16(path):
    compiled = compile_workload(import_onnx(path), Hardware())
    assert compiled.cycles > compiled.macs / 256


@pytest.mark.verify
@pytest.mark.parametrize("hardware", [SMALL, Hardware()], ids=["small", "ref16"])
@pytest.mark.parametrize("case", cases.FLOAT)
def test_every_operator_compiles_to_its_own_values(case, hardware, tmp_path):
    net = Net()
    path, samples = net.save(cases.FLOAT[case](net), tmp_path), net.samples(2)
    workload = import_onnx(path, calibrate=save_samples(tmp_path, samples))
    assert_simulator_agrees(workload, samples[0], hardware)
