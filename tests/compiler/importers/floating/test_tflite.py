"""Float and hybrid TFLite models against LiteRT."""

import contextlib
import random

import numpy as np
import pytest

from diastole.compiler.importers.load import load_workload
from diastole.compiler.pipeline import compile_workload
from diastole.dsa.errors import UserError
from diastole.dsa.hardware import Hardware
from tests.compiler.importers.onnx.models import relative_error, run, save_samples
from tests.compiler.importers.tflite.models import SAME, VALID, Builder, reference

IMAGE = (1, 6, 5, 4)
STRIDES = {"strideH": 2, "strideW": 1}
POOL = {"filterHeight": 3, "filterWidth": 2, **STRIDES}


def weights(*shape):
    return np.random.default_rng(0).normal(0, 0.3, shape).astype(np.float32)


X = object()

# The kind; operands, where X is an input and a list holds integers; the result's shape; options.
CASES = {
    "conv": (
        "CONV_2D",
        [X, weights(3, 3, 2, 4), weights(3)],
        (1, 3, 5, 3),
        "Conv2D",
        {"padding": SAME, "fusedActivationFunction": 3, **STRIDES},
    ),
    "depthwise": (
        "DEPTHWISE_CONV_2D",
        [X, weights(1, 3, 3, 8), weights(8)],
        (1, 2, 3, 8),
        "DepthwiseConv2D",
        {"padding": VALID, "depthMultiplier": 2, **STRIDES},
    ),
    "transposed": (
        "TRANSPOSE_CONV",
        [[1, 12, 5, 3], weights(3, 3, 3, 4), X],
        (1, 12, 5, 3),
        "TransposeConv",
        {"padding": SAME, **STRIDES},
    ),
    "dense": (
        "FULLY_CONNECTED",
        [X, weights(7, 20), weights(7)],
        (6, 7),
        "FullyConnected",
        {"fusedActivationFunction": 1},
    ),
    "batch_matmul": ("BATCH_MATMUL", [X, X], (1, 6, 5, 5), "BatchMatMul", {"adjY": True}),
    "average_pool": ("AVERAGE_POOL_2D", [X], (1, 3, 5, 4), "Pool2D", POOL),
    "max_pool": ("MAX_POOL_2D", [X], (1, 3, 5, 4), "Pool2D", POOL),
    "sub": ("SUB", [X, X], IMAGE, "Sub", {"fusedActivationFunction": 2}),
    "prelu": ("PRELU", [X, weights(1, 1, 4)], IMAGE, None, {}),
    **{
        kind: (kind, [X, X], IMAGE, None, {}) for kind in ("SQUARED_DIFFERENCE", "MAXIMUM", "ADD_N")
    },
    **{
        kind: (kind, [X], IMAGE, None, {})
        for kind in ("LOGISTIC", "TANH", "HARD_SWISH", "ELU", "RELU6", "LOG_SOFTMAX", "NEG")
    },
    "gelu": ("GELU", [X], IMAGE, "Gelu", {"approximate": True}),
    "leaky_relu": ("LEAKY_RELU", [X], IMAGE, "LeakyRelu", {"alpha": 0.3}),
    "softmax": ("SOFTMAX", [X], IMAGE, "Softmax", {"beta": 0.5}),
    "l2": ("L2_NORMALIZATION", [X], IMAGE, "L2Norm", {}),
    "mean": ("MEAN", [X, [1, 2]], (1, 4), "Reducer", {}),
    "transpose": ("TRANSPOSE", [X, [0, 3, 1, 2]], (1, 4, 6, 5), None, {}),
    "concat": ("CONCATENATION", [X, X], (1, 6, 10, 4), "Concatenation", {"axis": -2}),
    "pack": ("PACK", [X, X], (1, 2, 6, 5, 4), "Pack", {"axis": 1, "valuesCount": 2}),
    "slice": ("SLICE", [X, [0, 1, 2, 0], [1, 3, -1, 2]], (1, 3, 3, 2), None, {}),
    "strided_slice": (
        "STRIDED_SLICE",
        [X, [0, 4, 1, 0], [1, 0, 2, 4], [1, -2, 1, 3]],
        (1, 3, 2),
        "StridedSlice",
        {"endMask": 2, "shrinkAxisMask": 4},
    ),
    "pad": ("PAD", [X, [[0, 0], [1, 2], [0, 1], [0, 0]]], (1, 9, 6, 4), None, {}),
    "mirror_pad": (
        "MIRROR_PAD",
        [X, [[0, 0], [1, 2], [0, 1], [0, 0]]],
        (1, 9, 6, 4),
        "MirrorPad",
        {"mode": 1},
    ),
    "tile": ("TILE", [X, [1, 2, 1, 2]], (1, 12, 5, 8), None, {}),
    "gather": ("GATHER", [X, [3, 0, 0]], (1, 6, 3, 4), "Gather", {"axis": 2}),
    "bilinear": (
        "RESIZE_BILINEAR",
        [X, [12, 7]],
        (1, 12, 7, 4),
        "ResizeBilinear",
        {"halfPixelCenters": True},
    ),
    "nearest": (
        "RESIZE_NEAREST_NEIGHBOR",
        [X, [9, 8]],
        (1, 9, 8, 4),
        "ResizeNearestNeighbor",
        {"alignCorners": True},
    ),
    "reverse": ("REVERSE_V2", [X, [2]], IMAGE, None, {}),
    "gather_nd": ("GATHER_ND", [X, [[0, 5], [0, 1], [0, 2]]], (3, 5, 4), None, {}),
    "space_to_batch": ("SPACE_TO_BATCH_ND", [X, [2, 3], [[2, 0], [0, 1]]], (6, 4, 2, 4), None, {}),
    "depth_to_space": ("DEPTH_TO_SPACE", [X], (1, 12, 10, 1), "DepthToSpace", {"blockSize": 2}),
}


def single_operator(case):
    kind, operands, shape, options, fields = CASES[case]
    b = Builder(dtype="float32")
    inputs = [
        b.input(IMAGE) if x is X else b.integers(x) if isinstance(x, list) else b.constant(x)
        for x in operands
    ]
    b.operator(kind, inputs, [b.output(shape)], options, **fields)
    return b


def calibrated_error(path, folder, count=2, spread=1.0, **options):
    """The calibrated workload, and its error against LiteRT on the calibration samples."""
    chance, ports = np.random.default_rng(0), load_workload(path, **options).host.inputs
    samples = [
        {port.name: chance.normal(0, spread, port.shape).astype(port.dtype) for port in ports}
        for _ in range(count)
    ]
    workload = load_workload(path, calibrate=save_samples(folder, samples), **options)
    pairs = [
        (*run(workload, x).values(), *reference(path.read_bytes(), x).values()) for x in samples
    ]
    return workload, relative_error(*zip(*pairs, strict=True))


@pytest.mark.parametrize("case", CASES)
def test_float_operator_matches_litert_after_calibration(case, tmp_path):
    assert calibrated_error(single_operator(case).save(tmp_path), tmp_path)[1] < 0.03


def test_a_dilated_convolution_by_way_of_batches_follows_litert(tmp_path):
    b = Builder(dtype="float32")
    blocks, spread, convolved = b.integers([2, 3]), b.tensor((6, 4, 3, 4)), b.tensor((6, 3, 2, 3))
    b.operator(
        "SPACE_TO_BATCH_ND", [b.input(IMAGE), blocks, b.integers([[1, 1], [2, 2]])], [spread]
    )
    operands = [spread, b.constant(weights(3, 2, 2, 4)), b.constant(weights(3))]
    b.operator("CONV_2D", operands, [convolved], "Conv2D", padding=VALID, strideH=1, strideW=1)
    crops = b.integers([[0, 0], [0, 1]])
    b.operator("BATCH_TO_SPACE_ND", [convolved, blocks, crops], [b.output((1, 6, 5, 3))])
    assert calibrated_error(b.save(tmp_path), tmp_path)[1] < 0.03


def test_a_float_convolution_in_three_dimensions_may_precede_int8_layers(tmp_path):
    b, shape = Builder(dtype="float32"), (1, 2, 3, 3, 5)
    operands = [b.input((1, 4, 5, 3, 2)), b.constant(weights(2, 3, 1, 2, 5))]
    strides = {"strideD": 2, "strideH": 1, "strideW": 1}
    b.operator("CONV_3D", operands, [x := b.tensor(shape)], "Conv3D", padding=VALID, **strides)
    b.operator("QUANTIZE", [x], [q := b.tensor(shape, (0.03, 2), "int8")])
    operands = [q, b.constant(b.values((4, 90), "int8"), (0.002, 0)), -1]
    y = b.tensor((1, 4), (0.03, 0), "int8")
    b.operator("FULLY_CONNECTED", operands, [y], "FullyConnected")
    b.operator("DEQUANTIZE", [y], [b.output((1, 4))])
    assert calibrated_error(b.save(tmp_path), tmp_path, count=8)[1] < 0.04


def test_shape_arithmetic_and_a_causal_mask_as_keras_exports_them(tmp_path):
    b = Builder(dtype="float32")
    x = b.input((2, 3, 6))

    def node(kind, operands, dtype="int32", options=None, **fields):
        b.operator(kind, operands, [result := b.tensor([1], dtype=dtype)], options, **fields)
        return result

    shape = node("SHAPE", [x], options="Shape", outType=2)
    size = node("REDUCE_PROD", [shape, b.integers([0])], options="Reducer")
    side = node("FLOOR_DIV", [size, b.integers(6)])
    places = node("RANGE", [b.integers(0), side, b.integers(1)])
    rows = node("EXPAND_DIMS", [places, b.integers(1)])
    square = node("PACK", [side, side], options="Pack", valuesCount=2)
    operands = [node("LESS_EQUAL", [places, rows], "bool"), node("RESHAPE", [x, square], "float32")]
    scores = node("SELECT_V2", [*operands, b.constant(np.float32(-1e38))], "float32")
    b.operator("SOFTMAX", [scores], [b.output((6, 6))], "Softmax", beta=0.5)
    assert calibrated_error(b.save(tmp_path), tmp_path)[1] < 0.02


def test_local_response_normalization_reaches_its_radius_on_both_sides(tmp_path):
    """As TensorFlow defines it. LiteRT's reference kernel is no oracle: it gives other values."""
    b, x = Builder(dtype="float32"), weights(*IMAGE) * 4
    kind, terms = "LOCAL_RESPONSE_NORMALIZATION", {"bias": 2.0, "alpha": 0.3, "beta": 0.6}
    b.operator(
        kind, [b.input(IMAGE)], [b.output(IMAGE)], "LocalResponseNormalization", radius=1, **terms
    )
    workload = load_workload(b.save(tmp_path), calibrate=save_samples(tmp_path, [{"t0": x}]))
    squares = np.apply_along_axis(np.convolve, -1, x * x, [1, 1, 1], "same")
    assert relative_error(run(workload, {"t0": x})["t1"], x / (2 + 0.3 * squares) ** 0.6) < 0.01


@pytest.mark.parametrize("corrected", [False, True])
def test_layer_normalization_as_keras_exports_it_keeps_its_precision(tmp_path, corrected):
    b, shape, row = Builder(dtype="float32"), (1, 9, 32), (1, 9, 1)

    def node(kind, operands, shape, options=None, **fields):
        b.operator(kind, operands, [result := b.tensor(shape)], options, **fields)
        return result

    def mean(x):
        return node("MEAN", [x, b.integers([2])], row, "Reducer", keepDims=True)

    sizes = b.constant(np.geomspace(0.1, 10, 9, dtype=np.float32).reshape(row))
    x = node("MUL", [b.input(shape), sizes], shape, "Mul")
    center = mean(x)
    variance = mean(node("SQUARED_DIFFERENCE", [x, center], shape))
    if corrected:
        residue = node("SQUARE", [mean(node("SUB", [x, center], shape, "Sub"))], row)
        variance = node("SUB", [variance, residue], row, "Sub")
    root = node("RSQRT", [node("ADD", [variance, b.constant(np.float32([1e-3]))], row, "Add")], row)
    gain = node("MUL", [root, b.constant(weights(32) + 1)], shape, "Mul")
    shift = node(
        "SUB", [b.constant(weights(32)), node("MUL", [center, gain], shape, "Mul")], shape, "Sub"
    )
    b.operator("ADD", [node("MUL", [x, gain], shape, "Mul"), shift], [b.output(shape)], "Add")
    assert calibrated_error(b.save(tmp_path), tmp_path)[1] < 0.01


def test_an_operator_without_translation_is_refused_or_left_to_litert(tmp_path):
    b = Builder(dtype="float32")
    b.operator("TANH", [b.input(IMAGE)], [first := b.tensor(IMAGE)])
    b.operator("CUMSUM", [first, b.integers(1)], [second := b.tensor(IMAGE)], "Cumsum")
    b.operator("RELU", [second], [b.output(IMAGE)])
    with pytest.raises(UserError, match=r"cumsum_1 \(CUMSUM.*: it has no translation"):
        load_workload(b.save(tmp_path))
    workload, error = calibrated_error(b.save(tmp_path), tmp_path, allow_host=True)
    assert "CUMSUM cumsum_1" in workload.host.ops
    assert error < 0.03


@pytest.mark.parametrize(
    ("name", "twin", "macs", "spread"),
    [("ic_float", "ic_int8", 12_501_632, 60), ("kws_hybrid", "kws_int8", 2_656_768, 10)],
)
def test_real_float_model_costs_what_its_int8_twin_does_and_calibrates(
    shared, tmp_path, name, twin, macs, spread
):
    path, quantized = (shared / f"models/mlperf-tiny/{stem}.tflite" for stem in (name, twin))
    workload = load_workload(path)
    assert (workload.macs, workload.meaningful) == (macs, False)
    cycles = [compile_workload(w, Hardware()).cycles for w in (workload, load_workload(quantized))]
    assert cycles[0] == pytest.approx(cycles[1], rel=0.15)
    calibrated, error = calibrated_error(path, tmp_path, count=4, spread=spread)
    assert calibrated.meaningful
    assert error < 0.1


@pytest.mark.parametrize("rounds", [400, pytest.param(10_000, marks=pytest.mark.verify)])
def test_mutated_float_models_import_or_are_refused(tmp_path, rounds):
    models = [single_operator(case).contents() for case in CASES]
    chance, path, imported = random.Random(rounds), tmp_path / "mutant.tflite", 0
    for _ in range(rounds):
        contents = bytearray(chance.choice(models))
        for _ in range(chance.randint(1, 3)):
            contents[chance.randrange(len(contents))] = chance.choice(
                (0, 1, 2, 255, chance.randrange(256))
            )
        path.write_bytes(contents)
        with contextlib.suppress(UserError):
            imported += bool(load_workload(path).outputs)
    assert rounds / 10 < imported < rounds * 9 / 10
