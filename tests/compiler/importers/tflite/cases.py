"""Single-operator models with random shapes and scales. Each case fills in a `Builder`."""

import math
from functools import partial

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.compiler.importers.tflite.models import SAME, VALID

UNKNOWN = [1]
"""The declared shape of results: neither LiteRT nor the importer may rely on it."""


def weighted(b, shape, dimension, x_scale, terms, bits=8, bias_types=("int64", "int32")):
    """Weights, a bias, and an output grid that most results fit. int16 picks its bias's type."""
    channels = shape[dimension]
    by_channel = b.dtype != "uint8" and b.choice(True, False)
    scales = np.array([b.scale(0.004, 0.01) for _ in range(channels if by_channel else 1)])
    zero_point = b.integer(100, 156) if b.dtype == "uint8" else 0
    values = b.values(shape, "uint8") if b.dtype == "uint8" else b.values(shape, "int8").clip(-127)
    if bits == 4:
        scales *= 16
        weights = b.packed((values >> 4).clip(-7), (scales, 0), dimension)
    else:
        weights = b.constant(values, (scales, zero_point), dimension)
    bias = (b.random.integers(-9000, 9000, channels) / b.fineness).astype(
        b.choice(*bias_types) if b.dtype == "int16" else np.int32
    )
    out = (x_scale * math.sqrt(terms) * b.scale(0.5, 2), b.zero(b.integer(-40, 40)))
    return weights, b.constant(bias, (scales * x_scale, 0)), b.output(UNKNOWN, out)


def moving(b):
    return {
        "padding": b.choice(SAME, VALID),
        "strideH": b.integer(1, 3),
        "strideW": b.integer(1, 3),
        "fusedActivationFunction": b.integer(0, 3),
    }


def convolution(b, depthwise=False, bits=8):
    grid, (r, s), dilations = b.grid(0.005, 0.05), b.shape(2, 3), b.shape(2, 2)
    groups = b.choice(1, 1, 2, 3) if b.dtype != "uint8" else 1
    depth, each = b.integer(1, 5), b.integer(1, 4)
    x = b.input([b.integer(1, 2), b.integer(5, 9), b.integer(5, 9), depth * groups], grid)
    fields = {**moving(b), "dilationHFactor": dilations[0], "dilationWFactor": dilations[1]}
    if depthwise:
        weights, bias, y = weighted(
            b, [1, r, s, depth * groups * each], 3, grid[0], r * s, bits, ["int64"]
        )
        fields["depthMultiplier"] = each
        b.operator("DEPTHWISE_CONV_2D", [x, weights, bias], [y], "DepthwiseConv2D", **fields)
    else:
        weights, bias, y = weighted(
            b, [groups * each, r, s, depth], 0, grid[0], r * s * depth, bits
        )
        b.operator("CONV_2D", [x, weights, bias], [y], "Conv2D", **fields)


def transposed_convolution(b):
    grid, shape, (filters, r, s), fields = (
        b.grid(0.005, 0.05),
        b.shape(4, 4),
        b.shape(3, 5),
        moving(b),
    )
    size = []
    for extent, taps, stride in zip(
        shape[1:3], (r, s), (fields["strideH"], fields["strideW"]), strict=True
    ):
        first = (extent - 1) * stride + (1 if fields["padding"] == SAME else taps)
        size.append(first + b.integer(0, stride - 1))
    weights, bias, y = weighted(b, [filters, r, s, shape[3]], 0, grid[0], 2 * shape[3])
    operands = [b.integers([shape[0], *size, filters]), weights, b.input(shape, grid), bias]
    b.operator("TRANSPOSE_CONV", operands[: b.integer(3, 4)], [y], "TransposeConv", **fields)


def fully_connected(b, bits=8):
    grid, depth = b.grid(0.005, 0.05), b.integer(1, 40)
    x = b.input([*b.shape(b.integer(1, 3), 4), depth], grid)
    weights, bias, y = weighted(b, [b.integer(1, 20), depth], 0, grid[0], depth, bits)
    fields = {"keepNumDims": b.choice(True, False), "fusedActivationFunction": b.integer(0, 3)}
    b.operator("FULLY_CONNECTED", [x, weights, b.choice(bias, -1)], [y], "FullyConnected", **fields)


def batch_matmul(b):
    (m, k, n), flips, batch = b.shape(3, 9), (b.integer(0, 1), b.integer(0, 1)), b.shape(2, 3)
    left, right = b.grid(), b.grid()
    x = b.input([*thinned(b, batch), *([k, m] if flips[0] else [m, k])], left)
    w = b.input([*thinned(b, batch), *([n, k] if flips[1] else [k, n])], right)
    y = b.output(UNKNOWN, (left[0] * right[0] * k * b.scale(100, 200) / b.fineness, b.zero(3)))
    b.operator("BATCH_MATMUL", [x, w], [y], "BatchMatMul", adjX=flips[0], adjY=flips[1])


def pool(b, kind):
    grid, (r, s) = b.grid(), b.shape(2, 5)
    x = b.input([b.integer(1, 2), b.integer(5, 9), b.integer(5, 9), b.integer(1, 5)], grid)
    fields = {**moving(b), "filterHeight": r, "filterWidth": s}
    b.operator(kind, [x], [b.output(UNKNOWN, grid)], "Pool2D", **fields)


def thinned(b, shape):
    """A shape that broadcasts to `shape`."""
    return [b.choice(1, extent, extent) for extent in shape][b.choice(0, 0, 1) :]


def binary(b, kind, options=None):
    shape, grids = (
        [*b.shape(b.integer(0, 3), 4), b.choice(3, 200)],
        [b.grid(0.01, 0.1) for _ in range(2)],
    )
    out = b.grid(0.05, 0.3)
    if kind in ("MAXIMUM", "MINIMUM"):
        grids = [out, out]
    x, other = b.input(shape, grids[0]), thinned(b, shape)
    dtype = "int8" if (kind, b.dtype) == ("PRELU", "int16") else b.dtype
    if b.integer(0, 1):
        y = b.input(other, grids[1], dtype)
    else:
        y = b.constant(b.values(other, dtype), grids[1])
    fields = {"fusedActivationFunction": b.integer(0, 3)} if options else {}
    operands = [x, y] if kind == "PRELU" else b.choice([x, y], [y, x])
    b.operator(kind, operands, [b.output(UNKNOWN, out)], options, **fields)


def comparison(b, kind):
    shape, grid = [*b.shape(b.integer(0, 3), 4), 200], b.grid()
    x, y = b.input(shape, grid), b.input(thinned(b, shape), b.choice(grid, b.grid()))
    b.operator(kind, [x, y], [b.output(UNKNOWN, dtype="bool")])


def logic(b, kind):
    shape = b.shape(3)
    shapes = [shape] if kind == "LOGICAL_NOT" else [shape, thinned(b, shape)]
    b.operator(kind, [b.input(s, dtype="bool") for s in shapes], [b.output(UNKNOWN, dtype="bool")])


def select(b, kind):
    # For a single element, LiteRT keeps whatever shape the result declares.
    shape, grid = [*b.shape(2), b.integer(2, 6)], b.grid()
    chooser = b.choice(shape, shape[:1]) if kind == "SELECT" else thinned(b, shape)
    other = shape if kind == "SELECT" else thinned(b, shape)
    operands = [b.input(chooser, dtype="bool"), b.input(shape, grid), b.input(other, grid)]
    b.operator(kind, operands, [b.output(UNKNOWN, grid)])


def unary(b, kind, options=None, **fields):
    grid, out = b.grid(), b.grid()
    if kind in ("LOG", "SQRT", "RSQRT"):
        grid = (grid[0], b.zero(-128))
    fixed = {"LOGISTIC": (1 / 256, b.zero(-128)), "TANH": (1 / 128, b.zero(0))}
    if b.dtype == "int16":
        fixed = dict.fromkeys(fixed, (2**-15, 0))
        grid = b.choice(grid, grid, (2.0 ** b.integer(-14, -10), 0))
    x = b.input(shape := [*b.shape(b.integer(0, 3), 2), 700], grid)
    if b.dtype == "int16" and kind == "RSQRT":
        x = b.result("ABS", [x], shape, grid)
    b.operator(kind, [x], [b.output(UNKNOWN, fixed.get(kind, out))], options, **fields)


def change_of_sign(b):
    other = "uint8" if b.dtype == "int8" else "int8"
    y = b.output(UNKNOWN, (b.scale(), b.integer(0, 127)), other)
    b.operator("QUANTIZE", [b.input([700], b.grid())], [y])


def change_of_width(b):
    other = b.choice("int8", "int32") if b.dtype == "int16" else "int16"
    grid = {"int8": (b.scale(), b.integer(-128, 127))}.get(other, (b.scale() / 256, 0))
    b.operator("QUANTIZE", [b.input([700], b.grid())], [b.output(UNKNOWN, grid, other)])


def sum_by_shifts(b):
    """The older sum of int16, for scales that are powers of two."""
    kind, out = b.choice("ADD", "SUB"), 2.0 ** b.integer(-12, -8)
    scales = b.random.permutation([out, out / 2 ** b.integer(0, 4)])
    operands = [b.input([700], (scale, 0)) for scale in scales]
    fields = {"potScaleInt16": b.choice(True, False), "fusedActivationFunction": b.integer(0, 3)}
    b.operator(kind, operands, [b.output(UNKNOWN, (out, 0))], kind.title(), **fields)


def from_float(b):
    b.operator("QUANTIZE", [b.input(b.shape(3), dtype="float32")], [b.output(UNKNOWN, b.grid())])


def to_float(b):
    b.operator("DEQUANTIZE", [b.input(b.shape(3), b.grid())], [b.output(UNKNOWN, dtype="float32")])


def softmax(b, fine=False):
    x = b.input([*b.shape(b.integer(0, 3), 4), b.integer(1, 70)], b.grid(0.002, 2))
    grid = {"int16": (2**-15, 0)}.get(b.dtype, (1 / 256, b.zero(-128)))
    y = b.output(UNKNOWN, (2**-16, -32768), "int16") if fine else b.output(UNKNOWN, grid)
    b.operator("SOFTMAX", [x], [y], "Softmax", beta=b.choice(1.0, b.scale(0.2, 3)))


def log_softmax(b):
    x = b.input([*b.shape(b.integer(1, 3), 6), b.integer(1, 70)], b.grid(0.002, 2))
    b.operator("LOG_SOFTMAX", [x], [b.output(UNKNOWN, (1 / 16, 127))])


def l2_normalization(b):
    x = b.input([*b.shape(b.integer(0, 3), 4), b.integer(1, 70)], b.grid())
    b.operator("L2_NORMALIZATION", [x], [b.output(UNKNOWN, (1 / 128, b.zero(0)))], "L2Norm")


def reduction(b, kind):
    rank, grid = b.integer(1, 4), b.grid()
    over = [b.integer(-rank, rank - 1) for _ in range(b.integer(1, 3))]
    over = b.choice(over, [1, 2]) if rank == 4 else over
    out = grid if kind.startswith("REDUCE") else b.choice(grid, b.grid())
    operands = [b.input(b.shape(rank), grid), b.integers(over)]
    b.operator(kind, operands, [b.output(UNKNOWN, out)], "Reducer", keepDims=b.integer(0, 1))


def position(b, kind, options):
    rank, (dtype, code) = b.integer(1, 3), b.choice(("int32", 2), ("int64", 4))
    operands = [b.input(b.shape(rank, 30), b.grid()), b.integers(b.integer(-rank, rank - 1))]
    b.operator(kind, operands, [b.output(UNKNOWN, dtype=dtype)], options, outputType=code)


def cast(b):
    source, target = (b.choice("int8", "uint8", "int32", "bool") for _ in range(2))
    b.operator("CAST", [b.input([9], dtype=source)], [b.output(UNKNOWN, dtype=target)])


def move(b, kind, shape, *lists, options=None, results=1, **fields):
    grid = b.grid()
    operands = [b.input(shape, grid), *map(b.integers, lists)]
    operands = operands[::-1] if kind == "SPLIT" else operands
    b.operator(kind, operands, [b.output(UNKNOWN, grid) for _ in range(results)], options, **fields)


def reshape(b):
    shape = b.shape(3)
    new = b.choice([-1, shape[0]], [shape[2], shape[1] * shape[0]], [-1])
    if b.integer(0, 1):
        move(b, "RESHAPE", shape, new)
    else:
        move(b, "RESHAPE", shape, options="Reshape", newShape=new)


def transpose(b):
    rank = b.integer(1, 5)
    move(b, "TRANSPOSE", b.shape(rank), b.random.permutation(rank))


def pad(b, kind):
    rank, grid = b.integer(1, 4), b.grid()
    operands = [b.input(b.shape(rank), grid), b.integers(b.random.integers(0, 3, (rank, 2)))]
    operands += [b.constant(b.values([]), grid)] if kind == "PADV2" else []
    b.operator(kind, operands, [b.output(UNKNOWN, grid)])


def mirror_pad(b):
    shape, mode = b.shape(b.integer(1, 4)), b.integer(0, 1)
    widths = [[b.integer(0, extent - 1 + mode) for _ in range(2)] for extent in shape]
    move(b, "MIRROR_PAD", shape, widths, options="MirrorPad", mode=mode)


def concatenation(b):
    shape, grid = b.shape(b.integer(1, 4)), b.grid()
    axis, parts = b.integer(-len(shape), len(shape) - 1), []
    for _ in range(b.integer(1, 4)):
        shape[axis] = b.integer(1, 5)
        parts.append(b.input(shape, b.choice(grid, b.grid()) if b.dtype == "uint8" else grid))
    b.operator("CONCATENATION", parts, [b.output(UNKNOWN, grid)], "Concatenation", axis=axis)


def pack(b):
    shape, grid, count = b.shape(b.integer(0, 3)), b.grid(), b.integer(1, 3)
    parts, axis = [b.input(shape, grid) for _ in range(count)], b.integer(-1, len(shape))
    b.operator("PACK", parts, [b.output(UNKNOWN, grid)], "Pack", axis=axis, valuesCount=count)


def split(b, kind):
    shape, axis, count = b.shape(3), b.integer(-3, 2), b.integer(1, 3)
    sizes = b.shape(count)
    shape[axis] = {"SPLIT": count * sizes[0], "SPLIT_V": sum(sizes), "UNPACK": count}[kind]
    sizes[-1] = b.choice(sizes[-1], -1)
    if kind == "UNPACK":
        move(b, kind, shape, options="Unpack", results=count, num=count, axis=axis)
    elif kind == "SPLIT":
        move(b, kind, shape, axis, options="Split", results=count, numSplits=count)
    else:
        move(b, kind, shape, sizes, axis, options="SplitV", results=count, numSplits=count)


def plain_slice(b):
    shape = b.shape(b.integer(1, 4))
    starts = [b.integer(0, extent - 1) for extent in shape]
    sizes = [b.choice(-1, b.integer(1, e - at)) for e, at in zip(shape, starts, strict=True)]
    move(b, "SLICE", shape, starts, sizes)
    b.graph.tensors[-1].shape = [
        e - at if n < 0 else n for e, at, n in zip(shape, starts, sizes, strict=True)
    ]


def strided_slice(b):
    shape, entries = b.shape(b.integer(1, 4)), []
    for extent in shape:
        step, low = b.choice(1, 1, 2, -1, -2), b.integer(0, extent - 1)
        high = b.integer(low, extent - 1)
        ends = (b.choice(low, low - extent), high + 1) if step > 0 else (high, low - extent - 1)
        mask = b.choice("", "", "begin", "end", "shrinkAxis" if step == 1 else "")
        entries.append((*ends, step, mask))
    extra = b.choice("", "ellipsis", "newAxis", "short")
    if extra == "short":
        entries = entries[: b.integer(1, len(entries))]
    elif extra:
        at = b.integer(0, len(entries) - 1)
        entries[at : at + (extra == "ellipsis")] = [(0, 0, 1, extra)]
    *lists, masks = zip(*entries, strict=True)
    fields = {
        f"{name}Mask": sum(1 << i for i, mask in enumerate(masks) if mask == name)
        for name in filter(None, masks)
    }
    move(b, "STRIDED_SLICE", shape, *lists, options="StridedSlice", **fields)


def gather(b):
    shape, axis = b.shape(3), b.integer(-3, 2)
    indices = b.random.integers(0, shape[axis], b.shape(b.integer(0, 2), 4))
    move(b, "GATHER", shape, indices, options="Gather", axis=axis)


def positions(b, shape, sides):
    """Indices below `sides`: a constant, or a choice between two that an input makes."""
    values = b.random.integers(0, sides, shape).astype(np.int32)
    if b.integer(0, 1):
        return b.constant(values)
    chosen = b.input(shape, dtype="bool")
    others = b.constant(b.random.integers(0, sides, shape).astype(np.int32))
    return b.result("SELECT_V2", [chosen, b.constant(values), others], shape, dtype="int32")


def computed_gather(b):
    shape, grid, batch = b.shape(4, 4), b.grid(), b.choice(0, 0, 1, 2)
    axis = b.integer(batch, 3)
    indices = positions(b, [*shape[:batch], *b.shape(b.integer(1, 2), 3)], shape[axis])
    operands, y = [b.input(shape, grid), indices], b.output(UNKNOWN, grid)
    b.operator("GATHER", operands, [y], "Gather", axis=axis, batchDims=batch)


def gather_points(b):
    shape, grid, depth = b.shape(3, 5), b.grid(), b.integer(1, 3)
    indices = positions(b, [*b.shape(b.integer(1, 2), 4), depth], shape[:depth])
    b.operator("GATHER_ND", [b.input(shape, grid), indices], [b.output(UNKNOWN, grid)])


def lookup(b):
    shape, grid = b.shape(2, 9), b.grid()
    operands = [positions(b, [b.integer(2, 5)], shape[0]), b.input(shape, grid)]
    b.operator("EMBEDDING_LOOKUP", operands, [b.output(UNKNOWN, grid)])


def update_slice(b):
    shape, grid, axis = b.shape(3), b.grid(), b.integer(0, 2)
    part = [b.integer(1, side) if d == axis else side for d, side in enumerate(shape)]
    operands = [b.input(shape, grid), b.input(part, grid), positions(b, [3], 7)]
    b.operator("DYNAMIC_UPDATE_SLICE", operands, [b.output(UNKNOWN, grid)])


def sparse(b, values, grid=None):
    """A matrix in compressed rows, of single values or of blocks along the row."""
    width = b.choice(*(width for width in (1, 2, 4) if values.shape[1] % width == 0))
    blocks = values.reshape(len(values), -1, width)
    rows, columns = np.nonzero(blocks.any(axis=2))
    index = b.tensor(values.shape, grid, values.dtype.name, blocks[rows, columns])
    levels = [schema.DimensionMetadataT(denseSize=side) for side in (len(values), 0, width)]
    levels[1].format = schema.DimensionType.SPARSE_CSR
    kind = b.choice("Int32Vector", "Uint16Vector", "Uint8Vector")
    levels[1].arraySegmentsType = levels[1].arrayIndicesType = getattr(
        schema.SparseIndexVector, kind
    )
    starts = np.searchsorted(rows, np.arange(len(values) + 1))
    lists = (getattr(schema, f"{kind}T")(values=x.tolist()) for x in (starts, columns))
    levels[1].arraySegments, levels[1].arrayIndices = lists
    rank = 2 if width == 1 else 3
    b.graph.tensors[index].sparsity = schema.SparsityParametersT(
        list(range(rank)), [1] if width > 1 else None, levels[:rank]
    )
    return index


def densify(b):
    shape, grid = [b.integer(2, 9), 4 * b.integer(1, 4)], b.grid()
    values = b.values(shape) * (b.random.random(shape) < 0.3)
    values[0, 0] = 1
    dense = b.result("DENSIFY", [sparse(b, values, grid)], shape, grid)
    b.operator("MAXIMUM", [b.input(shape, grid), dense], [b.output(UNKNOWN, grid)])


def lstm(b, kind="UNIDIRECTIONAL_SEQUENCE_LSTM"):
    """Coupled gates, peepholes, a projection and layer normalization are each drawn."""
    coupled, peeps, projects, normalizes = (b.choice(True, False) for _ in range(4))
    steps, batch, features, cells = b.integer(1, 5), b.integer(1, 3), *b.shape(2, 20)
    outputs, by_time = b.integer(1, cells) if projects else cells, b.choice(True, False)
    real, out = b.dtype == "float32", (b.scale(0.006, 0.01), b.integer(-20, 20))

    def constant(shape, dtype, low, high):
        values, scale = b.values(shape, dtype), b.scale(low, high)
        values = values >> 18 if dtype == "int32" else values.clip(-np.iinfo(dtype).max)
        return b.constant(np.float32(values * scale)) if real else b.constant(values, (scale, 0))

    def by_gate(*args, present=True):
        return [constant(*args) if present and (g or not coupled) else -1 for g in range(4)]

    def grid_and_type(grid, dtype):
        return (None, "float32") if real else (grid, dtype)

    rows = [batch] if kind == "LSTM" else [steps, batch] if by_time else [batch, steps]
    operands = [
        b.input([*rows, features], *grid_and_type(b.grid(0.005, 0.03), "int8")),
        *by_gate([cells, features], "int8", 0.002, 0.02),
        *by_gate([cells, outputs], "int8", 0.002, 0.01),
        *by_gate([cells], "int16", 1e-5, 3e-5, present=peeps)[:3],
        *by_gate([cells], "int32", 1e-4, 2e-4),
        constant([outputs, cells], "int8", 0.002, 0.005) if projects else -1,
        constant([outputs], "int32", 1e-5, 2e-5) if projects and b.integer(0, 1) else -1,
        b.variable([batch, outputs], *grid_and_type(out, "int8")),
        b.variable([batch, cells], *grid_and_type((2.0 ** b.integer(-15, -9), 0), "int16")),
        *by_gate([cells], "int16", 2e-5, 6e-5, present=normalizes),
    ]
    fields = {
        "cellClip": b.choice(0, 0.7, 10),
        "projClip": b.choice(0, 0.5),
        "fusedActivationFunction": 4,
    }
    if kind != "LSTM":
        fields["timeMajor"] = by_time
    y = b.output([*rows, outputs], *grid_and_type(out, "int8"))
    options = "LSTM" if kind == "LSTM" else "UnidirectionalSequenceLSTM"
    operator = b.operator(kind, operands, [y], options, **fields)
    if not real:
        sums = [b.tensor([0], (b.scale(2e-4, 2e-3), 0), "int16") for _ in range(4)]
        hidden = (b.scale(0.002, 0.01), b.integer(-20, 20)) if projects else out
        operator.intermediates = [*sums, b.tensor([0], hidden)]


def svdf(b):
    batch, features, units, memory = b.integer(1, 3), *b.shape(3, 12)
    rank, real = b.integer(1, 3), b.dtype == "float32"

    def constant(values, scale):
        return b.constant(np.float32(values * scale)) if real else b.constant(values, (scale, 0))

    x, state, times = b.grid(0.02, 0.05), b.scale(1e-3, 3e-3), b.scale(1e-4, 2e-4)
    operands = [
        b.input([batch, features], None if real else x),
        constant(b.values([units * rank, features], "int8"), b.scale(0.004, 0.01)),
        constant(b.values([units * rank, memory], "int16") >> 3, times),
        b.choice(constant(b.values([units], "int32") >> 9, state * times), -1),
        b.variable([batch, units * rank * memory], *([] if real else [(state, 0), "int16"])),
    ]
    y = b.output([batch, units], None if real else b.grid(0.1, 0.2))
    b.operator("SVDF", operands, [y], "SVDF", rank=rank, fusedActivationFunction=1)


def blocks(b, kind):
    (batch, rows, columns, depth), size = b.shape(4, 3), b.integer(1, 3)
    if kind == "SPACE_TO_DEPTH":
        shape, options = [batch, rows * size, columns * size, depth], "SpaceToDepth"
    else:
        shape, options = [batch, rows, columns, depth * size * size], "DepthToSpace"
    move(b, kind, shape, options=options, blockSize=size)


def batches(b, kind):
    sides = b.integer(1, 2)
    sizes, places = b.shape(sides, 3), [b.integer(3, 5) for _ in range(sides)]
    margins = b.random.integers(0, 2, (sides, 2))
    if kind == "SPACE_TO_BATCH_ND":
        shape = [b.integer(1, 2), *(np.multiply(sizes, places) - margins.sum(axis=1))]
    else:
        shape = [b.integer(1, 2) * math.prod(sizes), *places]
    move(b, kind, [*shape, b.integer(1, 4)], sizes, margins)


def resize(b, kind, options):
    shape = [b.integer(1, 2), *b.shape(2, 8), b.integer(1, 3)]
    size = [b.choice(extent * b.integer(1, 4), b.integer(1, 20)) for extent in shape[1:3]]
    fields = b.choice({}, {"alignCorners": True}, {"halfPixelCenters": True})
    move(b, kind, shape, size, options=options, **fields)


COMPARISONS = ("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL")
BOTH_TYPES = {
    "CONV_2D": convolution,
    "DEPTHWISE_CONV_2D": partial(convolution, depthwise=True),
    "TRANSPOSE_CONV": transposed_convolution,
    "FULLY_CONNECTED": fully_connected,
    **{kind: partial(pool, kind=kind) for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D")},
    **{kind: partial(binary, kind=kind, options=kind.title()) for kind in ("ADD", "SUB", "MUL")},
    **{kind: partial(binary, kind=kind) for kind in ("MAXIMUM", "MINIMUM", "PRELU")},
    **{
        kind: partial(unary, kind=kind)
        for kind in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH", "QUANTIZE")
    },
    **{kind: partial(unary, kind=kind) for kind in ("LOGISTIC", "TANH")},
    "LEAKY_RELU": lambda b: unary(b, "LEAKY_RELU", "LeakyRelu", alpha=b.scale(0.01, 2)),
    "GELU": lambda b: unary(b, "GELU", "Gelu", approximate=b.integer(0, 1)),
    "QUANTIZE-sign": change_of_sign,
    "QUANTIZE-float": from_float,
    "DEQUANTIZE": to_float,
    "SOFTMAX": softmax,
    "L2_NORMALIZATION": l2_normalization,
    **{kind: partial(reduction, kind=kind) for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")},
    "ARG_MAX": partial(position, kind="ARG_MAX", options="ArgMax"),
    "ARG_MIN": partial(position, kind="ARG_MIN", options="ArgMin"),
    "CAST": cast,
    **{kind: partial(comparison, kind=kind) for kind in COMPARISONS},
    **{kind: partial(select, kind=kind) for kind in ("SELECT", "SELECT_V2")},
    "RESHAPE": reshape,
    "SQUEEZE": lambda b: move(
        b, "SQUEEZE", [1, 3, 1, 4], options="Squeeze", squeezeDims=b.choice([], [-2], [0, 2])
    ),
    "EXPAND_DIMS": lambda b: move(b, "EXPAND_DIMS", b.shape(2), b.integer(-3, 2)),
    "TRANSPOSE": transpose,
    **{kind: partial(pad, kind=kind) for kind in ("PAD", "PADV2")},
    "MIRROR_PAD": mirror_pad,
    "CONCATENATION": concatenation,
    "PACK": pack,
    **{kind: partial(split, kind=kind) for kind in ("SPLIT", "SPLIT_V", "UNPACK")},
    "SLICE": plain_slice,
    "STRIDED_SLICE": strided_slice,
    "REVERSE_V2": lambda b: move(b, "REVERSE_V2", b.shape(3), [b.integer(-3, 2)]),
    "GATHER": gather,
    "GATHER-computed": computed_gather,
    "GATHER_ND": gather_points,
    "EMBEDDING_LOOKUP": lookup,
    "TILE": lambda b: move(b, "TILE", b.shape(3), b.shape(3, 3)),
    "BROADCAST_TO": lambda b: move(b, "BROADCAST_TO", thinned(b, [3, 4, 5]), [2, 3, 4, 5]),
    **{kind: partial(blocks, kind=kind) for kind in ("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")},
    **{kind: partial(batches, kind=kind) for kind in ("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")},
    "RESIZE_NEAREST_NEIGHBOR": partial(
        resize, kind="RESIZE_NEAREST_NEIGHBOR", options="ResizeNearestNeighbor"
    ),
}
INT8_ONLY = {
    "BATCH_MATMUL": batch_matmul,
    "LOG_SOFTMAX": log_softmax,
    **{f"LOGICAL_{kind}": partial(logic, kind=f"LOGICAL_{kind}") for kind in ("AND", "OR", "NOT")},
    "SQUARED_DIFFERENCE": partial(binary, kind="SQUARED_DIFFERENCE"),
    **{kind: partial(unary, kind=kind) for kind in ("ELU", "EXP", "LOG", "ABS", "SQRT", "RSQRT")},
    "RESIZE_BILINEAR": partial(resize, kind="RESIZE_BILINEAR", options="ResizeBilinear"),
    "DYNAMIC_UPDATE_SLICE": update_slice,
    "DENSIFY": densify,
    "SOFTMAX-fine": partial(softmax, fine=True),
    "QUANTIZE-width": change_of_width,
    "CONV_2D-int4": partial(convolution, bits=4),
    "DEPTHWISE_CONV_2D-int4": partial(convolution, depthwise=True, bits=4),
    "FULLY_CONNECTED-int4": partial(fully_connected, bits=4),
}
STATEFUL = {"UNIDIRECTIONAL_SEQUENCE_LSTM": lstm, "LSTM": partial(lstm, kind="LSTM"), "SVDF": svdf}
NOT_IN_INT16 = {
    *("RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH", "ELU", "L2_NORMALIZATION", "LOG_SOFTMAX"),
    *("ARG_MAX", "ARG_MIN", "SPACE_TO_DEPTH", "DEPTH_TO_SPACE", "SQUARED_DIFFERENCE", "DENSIFY"),
    *(
        "SQRT",
        "SOFTMAX-fine",
        "DEPTHWISE_CONV_2D-int4",
        "CAST",
        "LOGICAL_AND",
        "LOGICAL_OR",
        "LOGICAL_NOT",
    ),
}
"""These have no int16 kernel in LiteRT or no translation, or do not depend on the type."""
CASES = BOTH_TYPES | INT8_ONLY | STATEFUL | {"ADD-shifts": sum_by_shifts}
TYPED_CASES = [
    *((name, "int8") for name in BOTH_TYPES | INT8_ONLY | STATEFUL),
    *((name, "uint8") for name in BOTH_TYPES),
    *((name, "int16") for name in CASES if name not in {*NOT_IN_INT16, *STATEFUL, "GELU"}),
]
