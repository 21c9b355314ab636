"""Build small ONNX models, and run them on ONNX Runtime and through the importer."""

import logging
from functools import partial

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime import quantization

from diastole.compiler.host import run_with_host
from diastole.compiler.importers.onnx.importer import import_onnx
from diastole.compiler.pipeline import compile_workload
from diastole.sim import iss
from tests.machines import SMALL


class Net:
    """`net.Conv(x, weights, strides=[2, 2])` adds a node and gives its result's name."""

    def __init__(self, opset=17, seed=0):
        self.opset, self.random = opset, np.random.default_rng(seed)
        self.nodes, self.inputs, self.initializers, self.declared = [], [], [], []

    def input(self, *shape, dtype=np.float32, name=None):
        name = name or f"x{len(self.inputs)}"
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, code, shape))
        return name

    def weights(self, *shape):
        return (self.random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)

    def positive(self, *shape):
        return self.random.uniform(0.5, 1.5, shape).astype(np.float32)

    def operand(self, item):
        if isinstance(item, str):
            return item
        array = np.asarray(item)
        name = f"c{len(self.initializers)}"
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def named(self, x, name):
        self.nodes.append(helper.make_node("Identity", [x], [name]))
        return name

    def __getattr__(self, kind):
        def add(*operands, results=1, domain="", **attributes):
            name = f"{kind}{len(self.nodes)}"
            outputs = [f"{name}_{position}" for position in range(results)]
            inputs = [self.operand(item) for item in operands]
            self.nodes.append(
                helper.make_node(kind, inputs, outputs, name, None, domain, **attributes)
            )
            return outputs[0] if results == 1 else outputs

        return add

    def model(self, outputs):
        names = [outputs] if isinstance(outputs, str) else outputs
        results = [onnx.ValueInfoProto(name=name) for name in names]
        graph = helper.make_graph(
            self.nodes, "test", self.inputs, results, self.initializers, value_info=self.declared
        )
        domains = {node.domain: 1 for node in self.nodes} | {"": self.opset}
        opsets = [helper.make_opsetid(*entry) for entry in domains.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return onnx.shape_inference.infer_shapes(model)

    def save(self, outputs, folder, name="model.onnx"):
        onnx.save(self.model(outputs), folder / name)
        return folder / name

    def samples(self, count):
        """Normal floats, or integers over the whole type, for each input."""
        return [{info.name: self._sample(info) for info in self.inputs} for _ in range(count)]

    def _sample(self, info):
        shape = [side.dim_value for side in info.type.tensor_type.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
        if dtype.kind == "f":
            return np.asarray(self.random.normal(0.2, 1, shape), dtype)
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind != "b" else (0, 1)
        return self.random.integers(low, high, shape, dtype, endpoint=True)


def reference(path):
    """ONNX Runtime without fusions, whose int8 kernels can saturate on some processors."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    model = _with_unsigned_weights(path)
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def _with_unsigned_weights(path):
    """The model with 128 added to int8 weights and their zero points, where they meet uint8 data.

    That changes no result. Without VNNI, ONNX Runtime saturates pairs of uint8 by int8 products.
    """
    model = onnx.load(path)
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    types = {name: tensor.data_type for name, tensor in constants.items()}
    signed = {
        name
        for node in model.graph.node
        if node.op_type in ("QLinearConv", "QLinearMatMul", "QGemm")
        and types.get(node.input[2]) == onnx.TensorProto.UINT8
        and types.get(node.input[3]) == onnx.TensorProto.INT8
        for name in (node.input[3], node.input[5])
    }
    for name in signed:
        shifted = numpy_helper.to_array(constants[name]).astype(np.int16) + 128
        constants[name].CopyFrom(numpy_helper.from_array(shifted.astype(np.uint8), name))
    return model.SerializeToString() if signed else str(path)


def run(workload, inputs, accelerator=None):
    return run_with_host(workload.host, workload.inputs, inputs, accelerator or workload.evaluate)


def only(outputs):
    (array,) = outputs.values()
    return array


def assert_simulator_agrees(workload, inputs, hardware=SMALL):
    """On one run's inputs, or on a list of runs that carry state."""
    session = iss.Session(compile_workload(workload, hardware).program)
    evaluator = partial(workload.evaluate, state={})
    for given in inputs if isinstance(inputs, list) else [inputs]:
        simulated = run(workload, given, session.run)
        for name, expected in run(workload, given, evaluator).items():
            np.testing.assert_array_equal(simulated[name], expected)


def without_empty(inputs):
    return {name: x for name, x in inputs.items() if x.size}


def worst_error(path, samples, **options):
    """The workload calibrated on `samples`, and the error of its worst output on them."""
    workload, oracle = import_onnx(path, calibrate=samples, **options), reference(path)
    actual, expected = (
        [run(workload, without_empty(x)) for x in samples],
        [oracle(x) for x in samples],
    )
    errors = [
        relative_error([y[name] for y in actual], [y[name] for y in expected])
        for name in expected[0]
    ]
    return workload, max(errors)


def save_samples(folder, samples):
    path = folder / "samples.npz"
    np.savez(path, **{name: np.stack([sample[name] for sample in samples]) for name in samples[0]})
    return path


def quantize(path, samples, form="QDQ", activations="QInt8", **options):
    """The model as ONNX Runtime's static quantizer writes it."""

    class Reader(quantization.CalibrationDataReader):
        pending = iter(samples)

        def get_next(self):
            return next(self.pending, None)

    target = path.with_name(f"{form}_{activations}.onnx")
    logging.disable(logging.WARNING)
    try:
        quantization.quantize_static(
            path,
            target,
            Reader(),
            quant_format=quantization.QuantFormat[form],
            activation_type=quantization.QuantType[activations],
            **options,
        )
    finally:
        logging.disable(logging.NOTSET)
    return target


def relative_error(actual, expected):
    actual, expected = (np.asarray(array, np.float64) for array in (actual, expected))
    assert actual.shape == expected.shape
    return np.linalg.norm((actual - expected).ravel()) / np.linalg.norm(expected.ravel())


def residual_network(n, side=12):
    """A stem, a residual block with batch normalization, a strided block and a classifier."""

    def convolved(x, inputs, filters, size=3, stride=1):
        pads, strides = [size // 2] * 4, [stride] * 2
        y = n.Conv(x, n.weights(filters, inputs, size, size), pads=pads, strides=strides)
        statistics = n.weights(filters), n.weights(filters) / 4, n.positive(filters)
        return n.BatchNormalization(y, n.positive(filters), *statistics)

    x = n.Relu(convolved(n.input(1, 3, side, side), 3, 8))
    x = n.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = n.Relu(n.Add(convolved(n.Relu(convolved(x, 8, 8)), 8, 8), x))
    x = n.Relu(n.Add(convolved(x, 8, 16, stride=2), convolved(x, 8, 16, size=1, stride=2)))
    pooled = n.Flatten(n.GlobalAveragePool(x))
    return n.Gemm(pooled, n.weights(10, 16), n.weights(10), transB=1)


def layer_norm_in_pieces(n, x, width):
    centered = n.Sub(x, n.ReduceMean(x, axes=[-1]))
    variance = n.ReduceMean(n.Pow(centered, 2.0), axes=[-1])
    unit = n.Div(centered, n.Sqrt(n.Add(variance, 1e-5)))
    return n.Add(n.Mul(unit, n.positive(width)), n.weights(width))


def gelu_in_pieces(n, x):
    return n.Mul(n.Mul(x, n.Add(n.Erf(n.Div(x, 2**0.5)), 1.0)), 0.5)


def encoder(n, vocabulary=50, width=16, heads=2):
    """One BERT layer as PyTorch exports it, with dynamic dimensions and shape arithmetic."""
    ids, mask = (n.input("batch", "tokens", dtype=np.int64, name=name) for name in ("ids", "mask"))

    def dense(x, inputs, outputs):
        return n.Add(n.MatMul(x, n.weights(outputs, inputs).T), n.weights(outputs) / 4)

    def split(x, order):
        sides = [n.Unsqueeze(n.Gather(n.Shape(x), axis), [0]) for axis in (0, 1)]
        return n.Transpose(n.Reshape(x, n.Concat(*sides, [heads], [-1], axis=0)), perm=order)

    positions = n.Slice(n.weights(32, width), [0], n.Slice(n.Shape(ids), [1], [2]))
    x = layer_norm_in_pieces(
        n, n.Add(n.Gather(n.weights(vocabulary, width), ids), positions), width
    )
    query, value = (split(dense(x, width, width), [0, 2, 1, 3]) for _ in range(2))
    scores = n.Div(n.MatMul(query, split(dense(x, width, width), [0, 2, 3, 1])), 8**0.5)
    hidden = n.Sub(1.0, n.Cast(n.Unsqueeze(mask, [1, 2]), to=onnx.TensorProto.FLOAT))
    shares = n.Softmax(n.Add(scores, n.Mul(hidden, np.finfo(np.float32).min)), axis=3)
    mixed = n.Reshape(n.Transpose(n.MatMul(shares, value), perm=[0, 2, 1, 3]), [0, 0, width])
    x = layer_norm_in_pieces(n, n.Add(dense(mixed, width, width), x), width)
    y = dense(gelu_in_pieces(n, dense(x, width, 2 * width)), 2 * width, width)
    return layer_norm_in_pieces(n, n.Add(y, x), width)


def sentences(count, tokens=12, vocabulary=50, seed=0):
    random = np.random.default_rng(seed)
    return [
        {
            "ids": random.integers(0, vocabulary, (1, tokens)),
            "mask": (np.arange(tokens)[None] < random.integers(2, tokens + 1)).astype(np.int64),
        }
        for _ in range(count)
    ]


def weight_bounds(workload):
    """The range that the compiler sees for each product's weights."""
    weights = [x for x in workload.tensors if x.name.endswith("/weights")]
    return [x.make.bounds for x in weights]
