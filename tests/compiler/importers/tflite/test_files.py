"""What a file may hold besides one plain graph, and the options that choose among it."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from diastole.compiler import host
from diastole.compiler.importers.load import load_workload
from diastole.dsa.errors import UserError
from tests.compiler.importers.onnx.models import relative_error, run
from tests.compiler.importers.tflite.cases import CASES, sparse
from tests.compiler.importers.tflite.models import Builder, assert_matches_litert, reference

GRID = (0.05, -3)
WEIGHTS = np.random.default_rng(0).integers(-127, 128, (8, 64)).astype(np.int8)


def dense(b, rows=1, weights=None, **fields):
    grid = GRID if b.dtype == "int8" else None
    weights = b.constant(WEIGHTS, (0.002, 0)) if weights is None else weights
    operands = [b.input([rows, 64], grid), weights, -1]
    b.operator("FULLY_CONNECTED", operands, [b.output([rows, 8], grid)], "FullyConnected", **fields)
    return b


def signature(b, name, subgraph):
    graph = b.model.subgraphs[subgraph]
    inputs, outputs = (
        [schema.TensorMapT(alias, ports[0])]
        for alias, ports in (("x", graph.inputs), ("y", graph.outputs))
    )
    return schema.SignatureDefT(inputs, outputs, name, subgraph)


def two_signatures():
    b = dense(Builder())
    with b.subgraph():
        dense(b, rows=128)
    b.model.signatureDefs = [signature(b, "prefill", 1), signature(b, "decode", 0)]
    return b


def test_one_of_several_signatures_is_timed_and_all_are_named(tmp_path):
    path = two_signatures().save(tmp_path)
    first, chosen = load_workload(path), load_workload(path, signature="prefill")
    assert (first.macs, chosen.macs) == (8 * 64, 128 * 8 * 64)
    assert "'prefill', 'decode', only 'decode' is timed. Choose" in first.notes[0]
    with pytest.raises(UserError, match="Its signatures are 'prefill', 'decode'"):
        load_workload(path, signature="fill")


def test_a_signatures_own_name_for_an_input_serves_too(tmp_path):
    assert load_workload(two_signatures().save(tmp_path), shapes={"x": (3, 64)}).macs == 3 * 8 * 64


def test_a_host_operator_of_another_signature_is_the_one_that_runs(tmp_path):
    def diagonal(b):
        x = b.result("RELU", [b.input([3], GRID)], [3], GRID)
        b.operator("MATRIX_DIAG", [x], [b.output([3, 3], GRID)])
        return b

    b = dense(Builder())
    with b.subgraph():
        diagonal(b)
    b.model.signatureDefs = [signature(b, "dense", 0), signature(b, "diagonal", 1)]
    workload = load_workload(b.save(tmp_path), signature="diagonal", allow_host=True)
    given = {"t0": np.int8([-9, 5, 70])}
    np.testing.assert_equal(run(workload, given), reference(diagonal(Builder()).contents(), given))


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("block", [(1, 32), (4, 16)])
def test_scales_by_block_give_the_schemas_values(tmp_path, bits, block):
    b = Builder(dtype="float32")
    values = WEIGHTS >> (8 - bits)
    scales = b.random.uniform(0.001, 0.02, (8 // block[0], 64 // block[1])).astype(np.float16)
    weights = b.packed(values, None) if bits == 4 else b.constant(values)
    details = schema.BlockwiseQuantizationT(b.constant(scales), -1, block[1])
    details.blockShape = list(block) if block[0] > 1 else None
    b.graph.tensors[weights].quantization = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization, details=details
    )
    x = b.random.normal(0, 1, (16, 64)).astype(np.float32)
    workload = load_workload(dense(b, 16, weights).save(tmp_path), calibrate={"t2": x[None]})
    expected = x @ (values * np.kron(scales.astype(float), np.ones(block))).T
    assert relative_error(run(workload, {"t2": x})["t3"], expected) < 0.02


def test_sparse_int8_weights_are_read_by_the_layer_itself(tmp_path):
    b = Builder()
    values = WEIGHTS * (b.random.random(WEIGHTS.shape) < 0.2)
    workload = load_workload(dense(b, 9, sparse(b, values, (0.002, 0))).save(tmp_path))
    twin, inputs = Builder(), workload.random_inputs(0)
    dense(twin, 9, twin.constant(values, (0.002, 0)))
    np.testing.assert_equal(workload.evaluate(inputs), reference(twin.contents(), inputs))


def test_sparse_weights_of_a_float_model_are_read(tmp_path):
    b = Builder(dtype="float32")
    values = np.float32(WEIGHTS * (b.random.random(WEIGHTS.shape) < 0.2) / 100)
    path = dense(b, 16, b.result("DENSIFY", [sparse(b, values)], values.shape)).save(tmp_path)
    x = b.random.normal(0, 1, (16, 64)).astype(np.float32)
    workload = load_workload(path, calibrate={"t2": x[None]})
    assert relative_error(run(workload, {"t2": x})["t3"], x @ values.T) < 0.02


def test_a_sparse_face_detector_loads(shared):
    workload = load_workload(
        shared / "models/face-detection/face_detection_full_range_sparse.tflite"
    )
    assert [op.split()[0] for op in workload.host.ops] == ["quantize", "dequantize", "dequantize"]


def assert_is_the_dense_layer(path):
    workload = load_workload(path)
    inputs = workload.random_inputs(0)
    np.testing.assert_equal(
        workload.evaluate(inputs), reference(dense(Builder()).contents(), inputs)
    )


def test_weights_after_the_flatbuffer_are_read(tmp_path):
    b, path = dense(Builder()), tmp_path / "model.tflite"
    b.model.buffers[1] = schema.BufferT(offset=4096, size=WEIGHTS.size)
    path.write_bytes(b.contents().ljust(4096, b"\0") + WEIGHTS.tobytes())
    assert_is_the_dense_layer(path)
    with pytest.raises(UserError, match="weights follow the graph up to byte 4,608"):
        load_workload(b.save(tmp_path))


def with_external_weights(name, packing=None):
    b = dense(Builder())
    b.graph.tensors[0].buffer, b.graph.tensors[0].externalBuffer = 0, 7
    b.model.externalBufferGroups = [schema.ExternalBufferGroupT(name)]
    b.model.externalBuffers = [schema.ExternalBufferT(7, 0, 3, WEIGHTS.size, packing)]
    return b


def test_weights_in_a_file_beside_the_model_are_read(tmp_path):
    (tmp_path / "weights.bin").write_bytes(b"abc" + WEIGHTS.tobytes())
    assert_is_the_dense_layer(with_external_weights("weights.bin").save(tmp_path))


@pytest.mark.parametrize(
    ("name", "packing", "message"),
    [
        ("absent.bin", None, "'absent.bin', which is not beside it. Put that file there"),
        ("short.bin", None, "does not fit"),
        ("../weights.bin", None, "outside the model's folder"),
        ("short.bin", "xnnpack", "packed as 'xnnpack'"),
    ],
)
def test_external_weights_that_cannot_be_read_get_their_cause(tmp_path, name, packing, message):
    (tmp_path / "short.bin").write_bytes(b"abc")
    with pytest.raises(UserError, match=message) as caught:
        load_workload(with_external_weights(name, packing).save(tmp_path))
    assert "damaged" not in str(caught.value)


@pytest.mark.parametrize("allow_host", [False, True])
def test_velas_output_is_named_as_such(shared, allow_host):
    with pytest.raises(UserError, match=r"compiled by Arm's Vela.*file that it was compiled from"):
        load_workload(
            shared / "models/tflite-micro/person_detect_vela.tflite", allow_host=allow_host
        )


def test_a_custom_operator_may_have_scratch_tensors(tmp_path):
    b = Builder()
    x = b.result("RELU", [b.input([8], GRID)], [8], GRID)
    b.operator("CUSTOM", [x, b.tensor([64])], [b.output([8], GRID)], custom="Secret")
    with pytest.raises(UserError, match="a custom operator has no definition"):
        load_workload(b.save(tmp_path))


def test_an_operator_code_in_the_new_field_alone_is_read(tmp_path):
    b = dense(Builder())
    b.model.operatorCodes[0].deprecatedBuiltinCode = 0
    assert_matches_litert(b.save(tmp_path))


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"weightsFormat": 1}, "option 'weights_format'"),
        ({"quantSpec": [1, 2, 3]}, "newer schema, field 5 of FullyConnectedOptions"),
    ],
)
def test_an_option_that_no_translation_reads_is_refused(tmp_path, dtype, fields, message):
    with pytest.raises(UserError, match=message):
        load_workload(dense(Builder(dtype=dtype), **fields).save(tmp_path))


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_a_custom_quantization_is_refused(tmp_path, dtype):
    b = dense(Builder(dtype=dtype))
    quantization = b.graph.tensors[0].quantization
    quantization.detailsType = schema.QuantizationDetails.CustomQuantization
    quantization.details = schema.CustomQuantizationT([1])
    with pytest.raises(UserError, match="'t0' has a custom quantization"):
        load_workload(b.save(tmp_path))


def test_scales_along_the_wrong_dimension_are_refused(tmp_path):
    b = Builder()
    square = b.constant(b.values([64, 64]), (np.linspace(0.001, 0.002, 64), 0), dimension=1)
    with pytest.raises(UserError, match="not by output channel"):
        load_workload(dense(b, 1, square).save(tmp_path))


@pytest.mark.parametrize(
    "table",
    ["Model", "SubGraph", "Operator", "OperatorCode", "Buffer", "Tensor", "QuantizationParameters"],
)
def test_a_field_of_a_later_schema_is_refused(tmp_path, monkeypatch, table):
    def start_with_a_later_field(builder):
        flatbuffers.Builder.StartObject(builder, 21)
        builder.PrependInt32Slot(20, 1, 0)

    monkeypatch.setattr(schema, f"{table}Start", start_with_a_later_field)
    with pytest.raises(UserError, match=r"field 20 of the table|newer schema, number 20"):
        load_workload(dense(Builder()).save(tmp_path))


def test_const_fixes_an_input_for_the_accelerator_and_for_the_host(tmp_path):
    b = Builder()
    x, lengths = b.input([2, 3], GRID), b.input([2], dtype="int32")
    turned = b.result("TRANSPOSE", [x, lengths], [3, 2], GRID)
    diagonal = b.input([2], GRID)
    b.operator("MATRIX_SET_DIAG", [turned, diagonal], [b.output([3, 2], GRID)])
    fixed = {"t1": np.int32([1, 0]), "t3": np.int8([7, 7])}
    workload = load_workload(b.save(tmp_path), const={"t1": [1, 0], "t3": 7}, allow_host=True)
    given = host.random_inputs(workload.host.inputs, 0)
    assert list(given) == ["t0"]
    np.testing.assert_equal(run(workload, given), reference(b.contents(), given | fixed))
    with pytest.raises(UserError, match="no input 't9' for --const"):
        load_workload(b.save(tmp_path), const={"t9": 1})


@pytest.mark.parametrize(
    "name", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL", "SVDF"]
)
def test_a_layer_has_the_same_macs_on_the_host(tmp_path, name):
    b = Builder(3)
    CASES[name](b)
    layer = load_workload(b.save(tmp_path))
    result = b.graph.tensors[b.graph.outputs[0]]
    result.shape = list(layer.outputs[result.name].shape)
    result.quantization.detailsType = schema.QuantizationDetails.CustomQuantization
    b.operator("RELU", [b.input([4], GRID)], [b.output([4], GRID)])
    assert load_workload(b.save(tmp_path), allow_host=True).host.macs == layer.macs


def test_litert_aborting_on_a_host_operator_is_an_error_of_the_run(tmp_path):
    """Its softmax aborts where the exponentials sum to 512 or more."""
    b, shape = Builder(), (1, 2000)
    x, y = b.input(shape, (0.5, 0)), b.output(shape, (1 / 256, -128))
    b.operator("SOFTMAX", [x], [y], "Softmax", beta=1.0)
    ports = [host.Port(name, shape, "int8") for name in "xy"]
    attributes = {"operator": 0, "operands": [x], "results": [y]}
    contents = np.frombuffer(b.contents(), np.uint8)
    step = host.Step("tflite", "SOFTMAX", ("x",), (ports[1],), attributes, contents.view)
    plan, flat = host.Host((ports[0],), (ports[1],), (step,)), np.zeros(shape, np.int8)
    with pytest.raises(UserError, match=r"SOFTMAX: LiteRT crashed on it \(Abort"):
        host.run_with_host(plan, [], {"x": flat}, dict)
    flat[0, 0] = 100
    assert host.run_with_host(plan, [], {"x": flat}, dict)["y"][0, :2].tolist() == [127, -128]
