"""Build small .tflite files, and run them on LiteRT's reference kernels."""

from contextlib import contextmanager
from functools import partial

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from diastole.compiler import host
from diastole.compiler.importers.load import load_workload
from diastole.compiler.pipeline import compile_workload
from diastole.sim import iss

SAME, VALID = 0, 1


def empty_graph():
    graph = schema.SubGraphT()
    graph.tensors, graph.operators, graph.inputs, graph.outputs = [], [], [], []
    return graph


class Builder:
    """Tensors are their indices. A grid is a pair of scale and zero point, or of arrays of them."""

    def __init__(self, seed=0, dtype="int8"):
        self.random = np.random.default_rng(seed)
        self.dtype = dtype
        # Ratios of one-digit scales put many products within a hair of a rounding tie.
        self.round_scales = seed % 2 == 1
        self.graph = empty_graph()
        self.model = schema.ModelT()
        self.model.version = 3
        self.model.subgraphs, self.model.operatorCodes = [self.graph], []
        self.model.buffers = [schema.BufferT()]

    def integer(self, low, high):
        return int(self.random.integers(low, high + 1))

    def choice(self, *options):
        return options[self.integer(0, len(options) - 1)]

    def shape(self, rank, largest=6):
        return [self.integer(1, largest) for _ in range(rank)]

    def scale(self, low=0.005, high=0.2):
        scale = np.exp(self.random.uniform(np.log(low), np.log(high)))
        return float(np.float32(f"{scale:.1g}" if self.round_scales else scale))

    def grid(self, low=0.005, high=0.2):
        return self.scale(low, high) * self.fineness, self.zero(self.integer(-128, 127))

    @property
    def fineness(self):
        """What makes a scale of 8 bits into one of this type that covers the same range."""
        return 1 / 256 if self.dtype == "int16" else 1

    def zero(self, signed):
        if self.dtype == "int16":
            return 0
        return signed + (128 if self.dtype == "uint8" else 0)

    def values(self, shape, dtype=None):
        limits = np.iinfo(dtype or self.dtype)
        return self.random.integers(limits.min, limits.max + 1, shape).astype(limits.dtype)

    def tensor(self, shape, grid=None, dtype=None, data=None, dimension=0):
        tensor = schema.TensorT()
        tensor.name = f"t{len(self.graph.tensors)}"
        tensor.shape = [int(extent) for extent in shape]
        tensor.type = getattr(schema.TensorType, (dtype or self.dtype).upper())
        if grid is not None:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = np.atleast_1d(grid[0]).astype(np.float32)
            zero_points = np.broadcast_to(grid[1], tensor.quantization.scale.shape)
            tensor.quantization.zeroPoint = zero_points.astype(np.int64)
            tensor.quantization.quantizedDimension = dimension
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT())
            self.model.buffers[-1].data = np.frombuffer(data.tobytes(), np.uint8)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, shape, grid=None, dtype=None):
        self.graph.inputs.append(self.tensor(shape, grid, dtype))
        return self.graph.inputs[-1]

    def output(self, shape, grid=None, dtype=None):
        self.graph.outputs.append(self.tensor(shape, grid, dtype))
        return self.graph.outputs[-1]

    def constant(self, data, grid=None, dimension=0):
        return self.tensor(data.shape, grid, data.dtype.name, data, dimension)

    def variable(self, shape, grid=None, dtype=None):
        index = self.tensor(shape, grid, dtype)
        self.graph.tensors[index].isVariable = True
        return index

    def packed(self, values, grid, dimension=0):
        """A constant of int4, two to a byte with the first in the lower half."""
        nibbles = np.append(values.ravel(), [0] * (values.size % 2)).astype(np.uint8) & 15
        return self.tensor(values.shape, grid, "int4", nibbles[::2] | nibbles[1::2] << 4, dimension)

    def result(self, kind, operands, shape, grid=None, dtype=None, options=None, **fields):
        """Append an operator, and give its one result."""
        result = self.tensor(shape, grid, dtype)
        self.operator(kind, operands, [result], options, **fields)
        return result

    @contextmanager
    def subgraph(self):
        """Build another graph of the model, whose index this gives."""
        outer, self.graph = self.graph, empty_graph()
        self.model.subgraphs.append(self.graph)
        yield len(self.model.subgraphs) - 1
        self.graph = outer

    def integers(self, values):
        return self.constant(np.array(values, np.int32))

    def operator(self, kind, inputs, outputs, options=None, custom=None, **fields):
        code = schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.customCode = custom
        code.version = 2 if kind == "BROADCAST_TO" else 1
        operator = schema.OperatorT()
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs, operator.outputs = list(inputs), list(outputs)
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")()
            for name, value in fields.items():
                assert hasattr(operator.builtinOptions, name), name
                setattr(operator.builtinOptions, name, value)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return operator

    def contents(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, folder):
        path = folder / "model.tflite"
        path.write_bytes(self.contents())
        return path


def reference(contents, inputs):
    """The outputs of LiteRT's reference kernels by name, for inputs by name."""
    return reference_runs(contents, [inputs])[0]


def reference_runs(contents, runs):
    """As `reference`, for runs of one interpreter, which keeps the model's variables."""
    interpreter = Interpreter(
        model_content=contents, experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    ports = interpreter.get_input_details(), interpreter.get_output_details()
    for detail in (*ports[0], *ports[1]):
        detail["name"] = detail["name"] or f"tensor_{detail['index']}"
    for detail in ports[0]:
        if tuple(detail["shape"]) != runs[0][detail["name"]].shape:
            interpreter.resize_tensor_input(detail["index"], runs[0][detail["name"]].shape)
    interpreter.allocate_tensors()
    outputs = []
    for inputs in runs:
        for detail in ports[0]:
            interpreter.set_tensor(detail["index"], inputs[detail["name"]])
        interpreter.invoke()
        outputs.append({y["name"]: interpreter.get_tensor(y["index"]) for y in ports[1]})
    return outputs


def on_simulator(hardware):
    """For `accelerator`: the compiled program, which keeps its state from run to run."""
    return lambda workload: iss.Session(compile_workload(workload, hardware).program).run


def run_both(path, seed=0, accelerator=None, inputs=None, **options):
    """The workload of a file, its outputs, and LiteRT's. `accelerator` makes the engine."""
    workload = load_workload(path, **options)
    given = inputs or host.random_inputs(host.input_ports(workload.host, workload.inputs), seed)
    engine = accelerator(workload) if accelerator else partial(workload.evaluate, state={})
    outputs = host.run_with_host(workload.host, workload.inputs, given, engine)
    return workload, outputs, reference(path.read_bytes(), given)


def assert_matches_litert(path, seed=0, accelerator=None, inputs=None, **options):
    workload, outputs, expected = run_both(path, seed, accelerator, inputs, **options)
    assert list(outputs) == list(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(outputs[name], values, f"seed {seed}", strict=True)
    return workload


def assert_runs_match_litert(path, runs=4, seed=0, accelerator=None, **options):
    """Over consecutive runs. `runs` is their number, or their inputs."""
    workload = load_workload(path, **options)
    if isinstance(runs, int):
        ports = host.input_ports(workload.host, workload.inputs)
        runs = [host.random_inputs(ports, seed + run) for run in range(runs)]
    engine = accelerator(workload) if accelerator else partial(workload.evaluate, state={})
    kept = {}
    for run, (given, expected) in enumerate(
        zip(runs, reference_runs(path.read_bytes(), runs), strict=True)
    ):
        outputs = host.run_with_host(workload.host, workload.inputs, given, engine, kept)
        for name, values in expected.items():
            np.testing.assert_array_equal(
                outputs[name], values, f"seed {seed}, run {run}", strict=True
            )
    return workload
