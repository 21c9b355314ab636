"""Variables, loops and branches, against LiteRT over consecutive runs."""

import numpy as np
import pytest

import diastole
from diastole.compiler import host
from diastole.compiler.importers.load import load_workload
from diastole.compiler.pipeline import compile_workload
from diastole.dsa.errors import UserError
from tests.compiler.importers.onnx.models import relative_error
from tests.compiler.importers.tflite.cases import CASES, STATEFUL
from tests.compiler.importers.tflite.models import (
    Builder,
    assert_runs_match_litert,
    on_simulator,
    reference,
    reference_runs,
)
from tests.machines import SMALL

GRID = (0.05, -3)
STATEFUL_MODELS = [
    "micro-wake-word/okay_nabu",
    "micro-wake-word/alexa_v2",
    "tflite-micro/trained_lstm_int8",
    "tflite-micro/keyword_scrambled",
]
INTEGER_MODELS = [
    *STATEFUL_MODELS,
    *(f"mlperf-tiny/{name}_int8" for name in ("ic", "kws", "vww", "ad", "sww")),
    "coral/mobilenet_v1_0.25_128_quant",
]


def grid_of(b):
    return GRID if b.dtype == "int8" else None


def dense(b, x, rows, depth, units):
    values = b.values([units, depth], "int8").clip(-127)
    real = b.dtype == "float32"
    weights = b.constant(np.float32(values / 300)) if real else b.constant(values, (1 / 300, 0))
    return b.result(
        "FULLY_CONNECTED", [x, weights, -1], [rows, units], grid_of(b), None, "FullyConnected"
    )


def handle(b):
    return b.result("VAR_HANDLE", [], [], None, "resource", "VarHandle", sharedName="delay")


def delay_line(dtype, stored):
    """A dense layer over the last four frames. The variable and what moves it have `stored`."""
    b = Builder(dtype=dtype)
    grid, mixed = GRID if stored == "int8" else None, dtype != stored
    with b.subgraph() as start:
        first = b.values([3, 8], "int8") if grid else np.float32(b.random.normal(0, 1, [3, 8]))
        b.operator("ASSIGN_VARIABLE", [handle(b), b.constant(first, grid)], [])
    b.operator("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=start)
    x, variable = b.input([1, 8], grid_of(b)), handle(b)
    x = b.result("DEQUANTIZE", [x], [1, 8], None, stored) if mixed else x
    old = b.result("READ_VARIABLE", [variable], [3, 8], grid, stored)
    frames = b.result("CONCATENATION", [old, x], [4, 8], grid, stored, "Concatenation")
    frames = b.result("QUANTIZE", [frames], [4, 8], GRID) if mixed else frames
    new = b.result("SLICE", [frames, b.integers([1, 0]), b.integers([3, 8])], [3, 8], grid_of(b))
    new = b.result("DEQUANTIZE", [new], [3, 8], None, stored) if mixed else new
    b.operator("ASSIGN_VARIABLE", [variable, new], [])
    b.graph.outputs = [dense(b, frames, 1, 32, 5)]
    return b


def recurrence(dtype, steps, put="slices", limit_is_input=False):
    """A WHILE as Keras writes a recurrent layer, which stacks its outputs in one of two ways."""
    b = Builder(dtype=dtype)
    grid, rows = grid_of(b), [steps, 1, 8]

    def operands():
        counters = [b.input([], dtype="int32") for _ in range(2)]
        return *counters, b.input(rows, grid), b.input([1, 8], grid), b.input(rows, grid)

    def position(t, rest):
        first = b.result("RESHAPE", [t, b.integers([1])], [1], dtype="int32")
        return b.result(
            "CONCATENATION", [first, b.integers(rest)], [3], None, "int32", "Concatenation"
        )

    with b.subgraph() as condition:
        t, limit, *_ = operands()
        b.operator("LESS", [t, limit], [b.output([], dtype="bool")])
    with b.subgraph() as body:
        t, limit, old, h, x = operands()
        following = b.result("ADD", [t, b.integers(1)], [], None, "int32", "Add")
        row = b.result("GATHER", [x, t], [1, 8], grid, None, "Gather")
        total = b.result("ADD", [dense(b, h, 1, 8, 8), row], [1, 8], grid, None, "Add")
        h = b.result("RELU_N1_TO_1", [total], [1, 8], grid)
        if put == "unrolled":
            start = b.result(
                "SLICE", [x, position(t, [0, 0]), b.integers([1, 1, 8])], [1, 1, 8], grid
            )
            item = b.result("MAXIMUM", [start, h], [1, 1, 8], grid)
        else:
            item = b.result("RESHAPE", [h, b.integers([1, 1, 8])], [1, 1, 8], grid)
        if put == "update":
            new = b.result("DYNAMIC_UPDATE_SLICE", [old, item, position(t, [0, 0])], rows, grid)
        else:
            head = b.result("SLICE", [old, b.integers([0] * 3), position(t, [-1, -1])], rows, grid)
            tail = b.result(
                "SLICE", [old, position(following, [0, 0]), b.integers([-1] * 3)], rows, grid
            )
            for part in (head, tail):
                b.graph.tensors[part].shapeSignature = [-1, 1, 8]
            new = b.result("CONCATENATION", [head, item, tail], rows, grid, None, "Concatenation")
        b.graph.outputs = [following, limit, new, h, x]
    empty = [b.constant(np.zeros(shape, dtype), grid) for shape in (rows, [1, 8])]
    x = b.input(rows, grid)
    limit = b.input([], dtype="int32") if limit_is_input else b.integers(steps)
    results = [b.tensor([], dtype="int32") for _ in range(2)]
    results += [b.output(rows, grid), b.output([1, 8], grid), b.tensor(rows, grid)]
    graphs = {"condSubgraphIndex": condition, "bodySubgraphIndex": body}
    b.operator("WHILE", [b.integers(0), limit, *empty, x], results, "While", **graphs)
    return b


def calibrated_error(path, runs=8, spread=1.0, **options):
    """The workload of a float model, and its error against LiteRT over runs in sequence."""
    chance, ports = np.random.default_rng(0), load_workload(path).host.inputs
    samples = [
        {port.name: np.float32(chance.normal(0, spread, port.shape)) for port in ports}
        for _ in range(runs)
    ]
    workload, state = load_workload(path, calibrate=samples, **options), {}
    got = [
        host.run_with_host(workload.host, workload.inputs, x, lambda x: workload.evaluate(x, state))
        for x in samples
    ]
    wanted = reference_runs(path.read_bytes(), samples)
    errors = [
        relative_error([y[name] for y in got], [y[name] for y in wanted]) for name in wanted[0]
    ]
    return workload, max(errors)


@pytest.mark.parametrize("name", STATEFUL_MODELS)
def test_a_stateful_model_is_bit_exact_with_no_host(shared, name):
    workload = assert_runs_match_litert(shared / f"models/{name}.tflite", runs=5)
    assert workload.updates
    assert not (workload.host and workload.host.ops)


@pytest.mark.verify
@pytest.mark.parametrize("name", INTEGER_MODELS)
def test_an_integer_model_equals_litert_on_rtl_over_twenty_runs(shared, name):
    """`simulate` itself compares the RTL's cycles with the model's, in every run."""
    path = shared / f"models/{name}.tflite"
    workload = load_workload(path)
    ports = host.input_ports(workload.host, workload.inputs)
    runs = [host.random_inputs(ports, seed) for seed in range(20)]
    inputs = {port.name: np.stack([run[port.name] for run in runs]) for port in ports}
    result = diastole.simulate(path, SMALL, engine="rtl", runs=20, inputs=inputs)
    expected = reference_runs(path.read_bytes(), runs)
    for output, values in result.outputs.items():
        np.testing.assert_array_equal(values, [run[output] for run in expected])


@pytest.mark.parametrize("stored", ["int8", "float32"])
def test_a_variable_starts_as_call_once_sets_it_and_stays_on_the_accelerator(tmp_path, stored):
    path = delay_line("int8", stored).save(tmp_path)
    assert assert_runs_match_litert(path, 6, accelerator=on_simulator(SMALL)).host is None


def test_a_variable_of_a_float_model_follows_litert(tmp_path):
    assert calibrated_error(delay_line("float32", "float32").save(tmp_path))[1] < 0.03


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", STATEFUL)
def test_a_float_recurrent_layer_follows_litert(tmp_path, name, seed):
    b = Builder(seed, "float32")
    CASES[name](b)
    assert calibrated_error(b.save(tmp_path), runs=4, activations="int16")[1] < 0.03


def test_a_trained_float_lstm_follows_litert(shared):
    path = shared / "models/tflite-micro/trained_lstm.tflite"
    assert calibrated_error(path, runs=3, spread=0.3, activations="int16")[1] < 0.1


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_an_output_that_is_fed_back_becomes_state_that_starts_at_a_real_zero(tmp_path, dtype):
    b = Builder(dtype=dtype)
    grid = (0.05, b.zero(-3))
    total = b.result("ADD", [b.input([9], grid), b.input([9], grid)], [9], grid, None, "Add")
    b.graph.outputs = [total, b.result("RELU", [total], [9], grid)]
    workload, state = load_workload(b.save(tmp_path), state={"t2": "t1"}), {}
    before = np.full(9, grid[1], dtype)
    for _ in range(4):
        given = {"t0": b.values([9])}
        expected = reference(b.contents(), given | {"t1": before})
        before = expected.pop("t2")
        got = host.run_with_host(
            workload.host, workload.inputs, given, lambda x: workload.evaluate(x, state)
        )
        np.testing.assert_equal(got, expected)


@pytest.mark.parametrize("put", ["slices", "update", "unrolled"])
def test_a_loop_with_a_constant_count_is_bit_exact(tmp_path, put):
    path = recurrence("int8", 5, put).save(tmp_path)
    workload = assert_runs_match_litert(path, 2, accelerator=on_simulator(SMALL))
    assert workload.host is None
    assert any("all its 5 steps" in note for note in workload.notes) == (put == "unrolled")


@pytest.mark.parametrize("put", ["slices", "unrolled"])
def test_a_float_loop_follows_litert(tmp_path, put):
    assert calibrated_error(recurrence("float32", 5, put).save(tmp_path))[1] < 0.04


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_a_program_does_not_grow_with_its_steps(tmp_path, dtype):
    programs = [
        compile_workload(load_workload(recurrence(dtype, steps).save(tmp_path)), SMALL).program
        for steps in (50, 500)
    ]
    assert len(programs[1].instructions) < 1.5 * len(programs[0].instructions)


def test_a_count_that_is_an_input_needs_const_or_the_host(tmp_path):
    b = recurrence("int8", 5, limit_is_input=True)
    b.operator("RELU", [b.graph.outputs[1]], [b.output([1, 8], GRID)])
    path, given = b.save(tmp_path), {"t2": b.values([5, 1, 8])}
    with pytest.raises(UserError, match="depends on data; --const"):
        load_workload(path)
    assert load_workload(path, allow_host=True).host.macs == 8 * 8
    outputs = load_workload(path, const={"t3": 3}).evaluate(given)
    np.testing.assert_equal(outputs, reference(b.contents(), given | {"t3": np.array(3, np.int32)}))


def test_const_chooses_a_branch(tmp_path):
    b = Builder()
    for depth in (1, 2):
        with b.subgraph():
            x = b.input([1, 8], GRID)
            for _ in range(depth):
                x = dense(b, x, 1, 8, 8)
            b.graph.outputs = [x]
    x = b.result("RELU", [b.input([1, 8], GRID)], [1, 8], GRID)
    operands, y = [b.input([1], dtype="bool"), x], b.output([1, 8], GRID)
    b.operator("IF", operands, [y], "If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    path, given = b.save(tmp_path), {"t0": b.values([1, 8])}
    assert assert_runs_match_litert(path, allow_host=True).host.macs == 2 * 8 * 8
    for taken, macs in ((True, 64), (False, 128)):
        workload = load_workload(path, const={"t2": taken})
        assert workload.macs == macs
        expected = reference(b.contents(), given | {"t2": np.array([taken])})
        np.testing.assert_equal(workload.evaluate(given), expected)
