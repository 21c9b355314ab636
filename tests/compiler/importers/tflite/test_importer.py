"""Whole models, the host's share of them, and files that must be refused."""

import json
import random

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import diastole
from diastole.compiler import host
from diastole.compiler.importers.load import load_workload
from diastole.dsa.errors import UserError
from tests.compiler.importers.tflite.cases import CASES, TYPED_CASES
from tests.compiler.importers.tflite.models import (
    Builder,
    assert_matches_litert,
    assert_runs_match_litert,
    reference,
    run_both,
)

MLPERF_MACS = {"ic": 12_501_632, "kws": 2_656_768, "vww": 7_489_664, "ad": 264_192, "sww": 826_368}
GRID = (0.05, -3)


@pytest.fixture
def models(shared):
    return shared / "models" / "mlperf-tiny"


def then(b, kind, x, shape, *others, grid=GRID, dtype=None, **fields):
    """Append an operator, and give its result."""
    result = b.tensor(shape, None if dtype else grid, dtype)
    b.operator(kind, [x, *others], [result], **fields)
    return result


@pytest.mark.parametrize("name", MLPERF_MACS)
def test_mlperf_models_are_bit_exact_with_no_host(models, name):
    workload = assert_matches_litert(models / f"{name}_int8.tflite")
    assert (workload.macs, workload.host) == (MLPERF_MACS[name], None)


def test_float_ports_are_listed_host_work(models):
    workload = assert_matches_litert(models / "ad_int8_float_io.tflite")
    assert workload.host.ops == ["QUANTIZE input_1", "DEQUANTIZE Identity"]


@pytest.mark.parametrize(("file", "name"), [("ic_float", "ic"), ("kws_hybrid", "kws")])
def test_float_models_load_for_timing(models, file, name):
    workload = load_workload(models / f"{file}.tflite")
    assert (workload.macs, workload.meaningful) == (MLPERF_MACS[name], False)


def test_a_shape_changes_the_batch(models):
    workload = assert_matches_litert(
        models / "ic_int8.tflite", shapes={"input_1_int8": (2, 32, 32, 3)}
    )
    assert workload.macs == 2 * MLPERF_MACS["ic"]


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_a_dynamic_side_needs_a_shape(tmp_path, dtype):
    b = Builder(dtype=dtype)
    b.graph.outputs = [then(b, "RELU", b.input([1, 1, 3], GRID), [1, 1, 3])]
    b.graph.tensors[0].shapeSignature = [1, -1, 3]
    path = b.save(tmp_path)
    _, outputs, _ = run_both(path, shapes={"t0": (1, 7, 3)})
    assert outputs["t1"].shape == (1, 7, 3)
    for shapes, message in [
        ({}, "--shape t0=1xNx3"),
        ({"t00": (1, 7, 3)}, "Did you mean 't0'"),
        ({"t0": (7, 3)}, "each dimension"),
        ({"t0": (1, 1 << 31, 3)}, "over the limit"),
    ]:
        with pytest.raises(UserError, match=message):
            load_workload(path, shapes=shapes)


def cut_twice():
    """Three stretches for the accelerator, with a branch that goes round both cuts."""
    b, shape = Builder(), [2, 9]
    first = then(b, "HARD_SWISH", b.input(shape, GRID), shape)
    x = then(b, "MATRIX_SET_DIAG", first, shape, b.constant(b.values([2]), GRID))
    x = then(b, "LEAKY_RELU", x, shape, options="LeakyRelu", alpha=0.5)
    x = then(b, "DEQUANTIZE", x, shape, dtype="float32")
    x = then(b, "CUMSUM", x, shape, b.integers(1), dtype="float32", options="Cumsum")
    x = then(b, "QUANTIZE", x, shape, grid=(0.2, 100))
    b.graph.outputs = [then(b, "ADD", x, shape, first, grid=(0.2, 90), options="Add"), first]
    return b


def test_one_error_lists_every_unsupported_node(tmp_path):
    with pytest.raises(UserError, match=r"(?s)2 nodes.*MATRIX_SET_DIAG.*CUMSUM.*--allow-host"):
        load_workload(cut_twice().save(tmp_path))


def test_allowed_host_operators_cut_the_graph_and_values_stay_exact(tmp_path):
    path = cut_twice().save(tmp_path)
    workload = assert_matches_litert(path, allow_host=True)
    kinds = [label.split()[0] for label in workload.host.ops]
    assert kinds == ["MATRIX_SET_DIAG", "DEQUANTIZE", "CUMSUM", "QUANTIZE"]
    assert "not counted" in workload.notes[-1]
    stored = host.Host.from_json(json.loads(json.dumps(workload.host.to_json())))
    given = host.random_inputs(stored.inputs, 5)
    outputs = host.run_with_host(stored, workload.inputs, given, workload.evaluate)
    np.testing.assert_equal(outputs, reference(path.read_bytes(), given))


def test_the_array_computes_again_after_a_step_on_the_host(tmp_path):
    b, shape = Builder(), [2, 16, 16]
    x = then(b, "DEQUANTIZE", then(b, "RELU", b.input(shape, GRID), shape), shape, dtype="float32")
    x = then(b, "CUMSUM", x, shape, b.integers(1), dtype="float32", options="Cumsum")
    x = then(b, "QUANTIZE", x, shape, grid=(0.2, 0))
    weights = b.constant(b.values([16, 16]).clip(-127), (0.002, 0))
    fields = {"options": "FullyConnected", "keepNumDims": True}
    b.graph.outputs = [then(b, "FULLY_CONNECTED", x, shape, weights, -1, grid=(0.2, 0), **fields)]
    given = {"t0": b.values(shape) // 8}
    run = diastole.simulate(b.save(tmp_path), inputs=given, allow_host=True)
    assert run.layers[-1].engine == "matrix"
    np.testing.assert_equal(run.outputs, reference(b.contents(), given))


def test_a_recurrent_layer_on_the_host_keeps_its_state(tmp_path):
    b = Builder()
    x = then(b, "TANH", b.input([1, 5, 3], GRID), [1, 5, 3], grid=(1 / 128, 0))
    x = then(b, "DEQUANTIZE", x, [1, 5, 3], dtype="float32")
    shapes = [(4, 3), (4, 4), (4,)]
    weights = [b.constant(b.random.normal(0, 0.5, shape).astype(np.float32)) for shape in shapes]
    state = b.variable([1, 4], dtype="float32")
    kind = "UNIDIRECTIONAL_SEQUENCE_RNN"
    x = then(b, kind, x, [1, 5, 4], *weights, state, dtype="float32", options="SequenceRNN")
    b.graph.outputs = [then(b, "RELU", then(b, "QUANTIZE", x, [1, 5, 4]), [1, 5, 4])]
    with pytest.raises(UserError, match=f"{kind}.*no translation"):
        load_workload(b.save(tmp_path))
    workload = assert_runs_match_litert(b.save(tmp_path), allow_host=True)
    assert workload.host.macs == 5 * (4 * 3 + 4 * 4)


def test_a_custom_operator_is_timed_but_has_no_values(tmp_path):
    b = Builder()
    x = then(b, "TANH", b.input([8], GRID), [8], grid=(1 / 128, 0))
    b.graph.outputs = [then(b, "RELU", then(b, "CUSTOM", x, [8], custom="Secret"), [8])]
    with pytest.raises(UserError, match=r"Secret.*custom operator"):
        load_workload(b.save(tmp_path))
    workload = load_workload(b.save(tmp_path), allow_host=True)
    assert len(workload.layer_macs) == 2
    assert "Secret" in workload.host.obstacles()[0]
    with pytest.raises(UserError, match="can be timed"):
        run_both(b.save(tmp_path), allow_host=True)


@pytest.mark.parametrize("token_type", ["int32", "int64", "float32"])
def test_an_embedding_of_the_input_is_host_work_by_default(tmp_path, token_type):
    b = Builder()
    tokens = b.input([1, 6], dtype=token_type)
    if token_type == "float32":
        tokens = then(b, "CAST", tokens, [1, 6], dtype="int32")
    rows = then(
        b, "GATHER", b.constant(b.values([50, 4]), GRID), [1, 6, 4], tokens, options="Gather"
    )
    b.graph.outputs = [then(b, "MEAN", rows, [1, 4], b.integers([1]), options="Reducer")]
    workload = assert_matches_litert(b.save(tmp_path))
    assert [label.split()[0] for label in workload.host.ops] == ["GATHER"]
    with pytest.raises(UserError, match="index 50 is outside"):
        run_both(b.save(tmp_path), inputs={"t0": np.full((1, 6), 50, token_type)})


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_wrapping_token_ids_as_keras_does_is_host_work_by_default(tmp_path, dtype):
    b, shape = Builder(), [1, 6]
    ids = b.input(shape, dtype="int32")
    negative = then(b, "LESS", ids, shape, b.integers(0), dtype="bool")
    raised = then(b, "ADD", ids, shape, b.integers(50), dtype="int32", options="Add")
    wrapped = then(b, "SELECT_V2", negative, shape, raised, ids, dtype="int32")
    kind = {"dtype": dtype} if dtype == "float32" else {}
    table = b.constant(b.values([50, 4]).astype(dtype), None if kind else GRID)
    rows = then(b, "GATHER", table, [1, 6, 4], wrapped, options="Gather", **kind)
    b.graph.outputs = [then(b, "RELU", rows, [1, 6, 4], **kind)]
    inputs = {"t0": np.int32([[0, -1, 49, 7, -50, 3]])}
    np.savez(tmp_path / "ids.npz", **inputs)
    workload, outputs, expected = run_both(
        b.save(tmp_path), inputs=inputs, calibrate=tmp_path / "ids.npz"
    )
    assert [op.split()[0] for op in workload.host.ops[:4]] == ["LESS", "ADD", "SELECT_V2", "GATHER"]
    np.testing.assert_allclose(*outputs.values(), *expected.values(), atol=0.02)


def test_silu_in_two_operators_becomes_one_table(tmp_path):
    b = Builder()
    x = b.input([3, 700], GRID)
    gate = then(b, "LOGISTIC", x, [3, 700], grid=(1 / 256, -128))
    b.graph.outputs = [then(b, "MUL", x, [3, 700], gate, grid=(0.02, -100), options="Mul")]
    assert list(assert_matches_litert(b.save(tmp_path)).layer_macs) == ["mul_1"]


def test_a_refused_node_is_reported_although_its_stale_shape_breaks_the_next(tmp_path):
    b = Builder()
    x = then(b, "CUSTOM", b.input([8], GRID), [1], custom="Secret")
    b.graph.outputs = [then(b, "RESHAPE", x, [2, 4], b.integers([2, 4]))]
    with pytest.raises(UserError, match=r"Secret.*custom operator"):
        load_workload(b.save(tmp_path))


@pytest.mark.parametrize("kinds", [(), ("NEG",), ("ABS", "SQRT"), ("SIN", "SQUARE")])
def test_a_float_function_between_int8_values_becomes_a_table(tmp_path, kinds):
    b = Builder()
    x = then(b, "DEQUANTIZE", b.input([900], GRID), [900], dtype="float32")
    for kind in kinds:
        x = then(b, kind, x, [900], dtype="float32")
    b.graph.outputs = [then(b, "QUANTIZE", x, [900], grid=(0.013, 9))]
    assert assert_matches_litert(b.save(tmp_path)).host is None


def test_an_unused_input_is_still_taken(tmp_path):
    b = Builder()
    b.input([3], GRID)
    b.graph.outputs = [then(b, "RELU", b.input([4], GRID), [4])]
    assert_matches_litert(b.save(tmp_path))


def test_metadata_of_old_converters_changes_nothing(tmp_path):
    b = next(b for b in map(depthwise, range(20)) if len(b.graph.tensors[1].quantization.scale) > 1)
    good = b.contents()
    _, weights, bias, result = b.graph.tensors
    bias.quantization.quantizedDimension = 3
    weights.quantization.zeroPoint = [0]
    result.shape, weights.name, bias.name = [], "", ""
    b.graph.operators[0].builtinOptions.depthMultiplier = 0
    b.model.operatorCodes[0].builtinCode = 0
    workload = load_workload(b.save(tmp_path))
    inputs = workload.random_inputs(0)
    np.testing.assert_equal(workload.evaluate(inputs), reference(good, inputs))


def depthwise(seed):
    b = Builder(seed)
    CASES["DEPTHWISE_CONV_2D"](b)
    return b


@pytest.mark.parametrize(
    ("tensor", "field", "value", "message"),
    [
        (1, "type", schema.TensorType.FLOAT8_E5M2, "type float8_e5m2"),
        (1, "sparsity", schema.SparsityParametersT(), "sparse"),
        (0, "quantization", None, "has no scale"),
        (0, "shape", [1, 1 << 16, 1 << 16, 3], "over the limit"),
        (0, "shape", [4, 4], "4 dimensions"),
        (1, "shape", [1, 90, 90, 1], "truncated or damaged"),
        (1, "buffer", 77, "buffer 77"),
        (1, "buffer", 0, "has no value"),
    ],
)
def test_what_cannot_be_imported_is_refused_by_name(tmp_path, tensor, field, value, message):
    b = depthwise(0)
    setattr(b.graph.tensors[tensor], field, value)
    with pytest.raises(UserError, match=f"(?s)model.tflite.*{message}"):
        load_workload(b.save(tmp_path))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x08\x07\x12\x07pytorch", "ONNX"),
        (b"\xff\xff\x00\x00TFL3", "truncated or damaged"),
    ],
)
def test_a_file_that_is_no_model_gets_a_cause(tmp_path, contents, message):
    (tmp_path / "m.tflite").write_bytes(contents)
    with pytest.raises(UserError, match=message):
        load_workload(tmp_path / "m.tflite")


def test_an_average_pool_over_too_many_places_is_refused_at_once(tmp_path):
    b, window = Builder(), {"filterHeight": 3, "filterWidth": 3, "strideH": 1, "strideW": 1}
    x = b.input([1, 1 << 27, 3, 1], GRID)
    b.graph.outputs = [then(b, "AVERAGE_POOL_2D", x, [1], options="Pool2D", **window)]
    with pytest.raises(UserError, match="places, over the limit"):
        load_workload(b.save(tmp_path))


def test_a_model_whose_output_is_an_empty_constant_is_refused_by_name(tmp_path):
    b = Builder()
    b.input([4], GRID)
    b.graph.outputs = [b.constant(np.zeros((0, 4), np.int8), GRID)]
    with pytest.raises(UserError, match=r"\.tflite: "):
        load_workload(b.save(tmp_path))


def test_a_truncated_model_is_refused(models, tmp_path):
    contents = (models / "kws_int8.tflite").read_bytes()
    for size in range(8, len(contents) - 8, 997):
        (tmp_path / "cut.tflite").write_bytes(contents[:size])
        with pytest.raises(UserError, match="truncated or damaged"):
            load_workload(tmp_path / "cut.tflite")


@pytest.mark.parametrize("rounds", [12, pytest.param(600, marks=pytest.mark.verify)])
def test_a_mutated_model_loads_or_is_refused(tmp_path, rounds):
    path, chance, refused = tmp_path / "mutant.tflite", random.Random(0), 0
    for name, case in CASES.items():
        b = Builder(chance.randrange(100), "int8" if (name, "int8") in TYPED_CASES else "int16")
        case(b)
        original = b.contents()
        for _ in range(rounds):
            contents = bytearray(original)
            for _ in range(chance.randint(1, 3)):
                at = chance.randrange(len(contents)) & chance.choice([-1, -4])
                contents[at] = chance.choice([0, 1, 2, 9, 127, 255, chance.randrange(256)])
            path.write_bytes(contents)
            try:
                load_workload(path)
            except UserError as error:
                assert "mutant.tflite" in str(error)
                refused += 1
    assert refused > rounds * len(CASES) // 4
