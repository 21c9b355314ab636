"""The operators that move values or make shapes. They work on 8-bit values and on integers."""

import math

import numpy as np

from diastole import dsl
from diastole.compiler.importers.tflite.arithmetic import Translation
from diastole.compiler.importers.tflite.graph import BYTES, Node, UnsupportedError, grid
from diastole.compiler.quantized import movement as moves
from diastole.compiler.quantized.elementwise import apply_table
from diastole.compiler.quantized.layers import reshaped
from diastole.compiler.quantized.scales import round_away
from diastole.compiler.quantized.tables import requantize_in_float
from diastole.dsa.errors import UserError
from diastole.dsa.fixed import Values

RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
MAX_LISTED_POSITIONS = 1 << 16
"""The most entries of a list of positions that importing works out, such as a resized side."""


def new_shape(node: Node) -> tuple[int, ...]:
    """The result's shape for one of `RESHAPES`."""
    old = node.graph.shape(node.operand(0))
    if node.operator.kind == "SQUEEZE":
        listed = [node.dimension(d, len(old)) for d in node.option("squeeze_dims", ())]
        shape = [e for d, e in enumerate(old) if (d not in listed if listed else e != 1)]
    elif node.operator.kind == "EXPAND_DIMS":
        dimension = node.dimension(node.integers(1, count=1)[0], len(old) + 1)
        shape = [*old[:dimension], 1, *old[dimension:]]
    elif node.has(1) and len(node.graph.shape(node.operand(1))) == 1:
        shape = node.integers(1)
    else:
        # Old converters put the shape in the options, where [0] means a scalar, or nowhere.
        shape = list(node.option("new_shape", ()) or node.result.shape)
        shape = [] if shape == [0] else shape
    known = math.prod(extent for extent in shape if extent != -1)
    if shape.count(-1) == 1 and known:
        shape[shape.index(-1)] = math.prod(old) // known
    if math.prod(shape) != math.prod(old) or min(shape, default=1) < 1:
        raise UserError(f"It cannot reshape {list(old)} to {shape}.")
    return tuple(shape)


def _transpose(node: Node) -> dsl.Tensor:
    x = node.tensor(0)
    order = [node.dimension(d, x.ndim) for d in node.integers(1, count=x.ndim)]
    if len(set(order)) < x.ndim:
        raise UserError(f"{order} is not an order of the dimensions.")
    return moves.rearrange(node.name, x, x.shape, order, [x.shape[d] for d in order])


def _widths(node: Node, position: int, count: int) -> list[list[int]]:
    flat = node.integers(position, count=2 * count)
    if min(flat, default=0) < 0:
        raise UserError(f"Its padding {flat} is negative.")
    return [flat[i : i + 2] for i in range(0, len(flat), 2)]


def _zero(node: Node) -> int:
    if node.result.dtype in BYTES and node.result.scales.size:
        return node.out.zero_point
    return -128 if node.unsigned() else 0


def _pad(node: Node) -> dsl.Tensor:
    x, value = node.tensor(0), _zero(node)
    if node.has(2):
        given = node.graph.constant(node.operand(2))
        if given.size != 1 or node.operand(2).dtype != node.result.dtype:
            raise UserError("Its pad value must be one number of the result's type.")
        value = int(given.flat[0]) - 128 * node.unsigned()
    return moves.pad(node.name, x, _widths(node, 1, x.ndim), value)


def _mirror_pad(node: Node) -> dsl.Tensor:
    x = node.tensor(0)
    repeats_edge = node.option("mode") == 1
    for dimension, widths in enumerate(_widths(node, 1, x.ndim)):
        if max(widths) >= x.shape[dimension] + repeats_edge:
            raise UserError(f"It cannot mirror {max(widths)} of {x.shape[dimension]} cells.")
        if any(widths):
            cells = _positions(x.shape[dimension])
            indices = np.pad(cells, widths, "symmetric" if repeats_edge else "reflect")
            x = moves.take(node.name, x, dimension, indices)
    return x


def _parts(node: Node) -> list[dsl.Tensor]:
    """Every operand, on the result's grid."""
    parts = []
    for position in range(max(len(node.operator.inputs), 1)):
        tensor, part = node.operand(position), node.tensor(position)
        quantized = tensor.dtype in BYTES and tensor.scales.size and node.result.scales.size
        if quantized and grid(tensor) != node.out:
            table = requantize_in_float(grid(tensor), node.out)
            part = apply_table(node.name, node.quantized(position), table, node.out).tensor
        parts.append(part)
    return parts


def _concatenation(node: Node) -> dsl.Tensor:
    if node.option("fused_activation_function"):
        raise UnsupportedError("LiteRT defines no fused activation for it")
    parts = _parts(node)
    return dsl.concatenate(parts, node.option("axis"), name=node.name)


def _pack(node: Node) -> dsl.Tensor:
    parts = _parts(node)
    at = node.dimension(node.option("axis"), parts[0].ndim + 1)
    slices = [dsl.reshape(part, (*part.shape[:at], 1, *part.shape[at:])) for part in parts]
    return dsl.concatenate(slices, at, name=node.name)


def _split(node: Node) -> list[dsl.Tensor]:
    kind, count = node.operator.kind, len(node.operator.outputs)
    x = node.tensor(1 if kind == "SPLIT" else 0)
    if kind == "UNPACK":
        at = node.dimension(node.option("axis"), x.ndim)
    else:
        at = node.dimension(node.integers(0 if kind == "SPLIT" else 2, count=1)[0], x.ndim)
    sizes = node.integers(1, count=count) if kind == "SPLIT_V" else [x.shape[at] // count] * count
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.shape[at] - sum(sizes) - 1
    if sum(sizes) != x.shape[at]:
        raise UserError(f"It cannot split {x.shape[at]} into {count} parts of {sizes[:8]}.")
    parts: list[dsl.Tensor] = []
    starts, shape = [0] * x.ndim, list(x.shape)
    for size in sizes:
        shape[at] = size
        part = moves.crop(f"{node.name}_{len(parts)}", x, starts, shape)
        parts.append(reshaped(part, (*shape[:at], *shape[at + 1 :])) if kind == "UNPACK" else part)
        starts[at] += size
    return parts


def _slice(node: Node) -> dsl.Tensor:
    x = node.tensor(0)
    starts, sizes = node.integers(1, count=x.ndim), node.integers(2, count=x.ndim)
    shape = [e - at if n == -1 else n for e, at, n in zip(x.shape, starts, sizes, strict=True)]
    return moves.crop(node.name, x, starts, shape)


def _strided_slice(node: Node) -> dsl.Tensor:
    x, begins = node.tensor(0), node.integers(1)
    ends, steps = node.integers(2, count=len(begins)), node.integers(3, count=len(begins))

    def flagged(mask: str, entry: int) -> bool:
        return bool(node.option(f"{mask}_mask") >> entry & 1)

    spans: list[range] = []
    shape: list[int] = []
    for entry, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
        if flagged("ellipsis", entry):
            later = sum(not flagged("new_axis", e) for e in range(entry + 1, len(begins)))
            skipped = x.shape[len(spans) : max(x.ndim - later, 0)]
            spans, shape = [*spans, *map(range, skipped)], [*shape, *skipped]
        elif flagged("new_axis", entry):
            shape.append(1)
        elif len(spans) == x.ndim or step == 0:
            raise UserError(f"Entry {entry} of its slice has no dimension, or a stride of zero.")
        else:
            cells = range(x.shape[len(spans)])
            first = None if flagged("begin", entry) else begin
            last = end + begin * node.option("offset")
            if flagged("shrink_axis", entry):
                spans.append(cells[first::step][:1])
            else:
                spans.append(cells[first : None if flagged("end", entry) else last : step])
                shape.append(len(spans[-1]))
    rest = x.shape[len(spans) :]
    spans += map(range, rest)
    starts, strides = [span.start for span in spans], [span.step for span in spans]
    taken = moves.crop(node.name, x, starts, [len(span) for span in spans], strides)
    return reshaped(taken, (*shape, *rest))


def _reverse(node: Node) -> dsl.Tensor:
    x = node.tensor(0)
    flipped = [node.dimension(d, x.ndim) for d in node.integers(1)]
    starts = [extent - 1 if d in flipped else 0 for d, extent in enumerate(x.shape)]
    return moves.crop(node.name, x, starts, x.shape, [-1 if at else 1 for at in starts])


def _gather(node: Node) -> dsl.Tensor:
    if not node.graph.is_constant(node.operand(1)):
        raise UnsupportedError("its addresses depend on data")
    if node.option("batch_dims"):
        raise UnsupportedError("it has batch dimensions")
    x = node.tensor(0)
    at = node.dimension(node.option("axis"), x.ndim)
    taken = moves.take(node.name, x, at, node.integers(1))
    return reshaped(taken, (*x.shape[:at], *node.graph.shape(node.operand(1)), *x.shape[at + 1 :]))


def _tile(node: Node) -> dsl.Tensor:
    x = node.tensor(0)
    return moves.repeat(node.name, x, node.integers(1, count=x.ndim), whole=True)


def _broadcast(node: Node) -> dsl.Tensor:
    source = int(node.operator.kind == "FILL")
    x, shape = node.tensor(source), node.integers(1 - source)
    if x.ndim > len(shape) or any(
        extent not in (1, wanted)
        for extent, wanted in zip(x.shape[::-1], shape[::-1], strict=False)
    ):
        raise UserError(f"It cannot broadcast {list(x.shape)} to {shape}.")
    return dsl.compute(node.name, shape, x.dtype, lambda *at: dsl.broadcast_read(x, at))


def _block_size(node: Node) -> int:
    if node.option("block_size") < 1:
        raise UserError("Its block size is not positive.")
    return int(node.option("block_size"))


def _space_to_depth(node: Node) -> dsl.Tensor:
    x, block = node.tensor(0, rank=4), _block_size(node)
    batch, rows, columns, depth = x.shape[0], x.shape[1] // block, x.shape[2] // block, x.shape[3]
    split = (batch, rows, block, columns, block, depth)
    return moves.rearrange(node.name, x, split, (0, 1, 3, 2, 4, 5), (batch, rows, columns, -1))


def _depth_to_space(node: Node) -> dsl.Tensor:
    x, block = node.tensor(0, rank=4), _block_size(node)
    batch, rows, columns, _ = x.shape
    split, shape = (
        (batch, rows, columns, block, block, -1),
        (batch, rows * block, columns * block, -1),
    )
    return moves.rearrange(node.name, x, split, (0, 1, 3, 2, 4, 5), shape)


def _blocks(node: Node) -> tuple[dsl.Tensor, list[int], list[list[int]]]:
    """The operands of the batch and space operators, with a width of 1 added to sequences."""
    x, blocks = node.tensor(0), node.integers(1)
    if x.ndim not in (3, 4) or len(blocks) != x.ndim - 2 or min(blocks) < 1:
        raise UserError(f"Blocks of {blocks} do not fit the shape {list(x.shape)}.")
    widths = _widths(node, 2, len(blocks))
    if x.ndim == 3:
        return dsl.reshape(x, (*x.shape[:2], 1, x.shape[2])), [*blocks, 1], [*widths, [0, 0]]
    return x, blocks, widths


def _in_rank_of_operand(node: Node, x: dsl.Tensor) -> dsl.Tensor:
    return x if node.tensor(0).ndim == 4 else dsl.reshape(x, (*x.shape[:2], x.shape[3]))


def _space_to_batch(node: Node) -> dsl.Tensor:
    x, (down, across), widths = _blocks(node)
    x = moves.pad(f"{node.name}_padded", x, [[0, 0], *widths, [0, 0]], _zero(node))
    batch, rows, columns, depth = x.shape[0], x.shape[1] // down, x.shape[2] // across, x.shape[3]
    split, shape = (batch, rows, down, columns, across, depth), (-1, rows, columns, depth)
    return _in_rank_of_operand(
        node, moves.rearrange(node.name, x, split, (2, 4, 0, 1, 3, 5), shape)
    )


def _batch_to_space(node: Node) -> dsl.Tensor:
    x, (down, across), crops = _blocks(node)
    _, rows, columns, depth = x.shape
    split = (down, across, -1, rows, columns, depth)
    x = moves.rearrange(
        node.name, x, split, (2, 3, 0, 4, 1, 5), (-1, rows * down, columns * across, depth)
    )
    size = (x.shape[0], x.shape[1] - sum(crops[0]), x.shape[2] - sum(crops[1]), depth)
    cropped = moves.crop(f"{node.name}_cropped", x, (0, crops[0][0], crops[1][0], 0), size)
    return _in_rank_of_operand(node, cropped)


def _positions(count: int) -> Values:
    if not 1 <= count <= MAX_LISTED_POSITIONS:
        raise UserError(f"A side of {count} is outside the limits of 1 to {MAX_LISTED_POSITIONS}.")
    return np.arange(count)


def _spans(node: Node, extent: int, count: int) -> tuple[int, int]:
    """How many input cells as many output cells cover."""
    corners = int(bool(node.option("align_corners")) and count > 1)
    return extent - corners, count - corners


def _resize_nearest(node: Node) -> dsl.Tensor:
    x = node.tensor(0, rank=4)
    for dimension, count in enumerate(node.integers(1, count=2), 1):
        cells = _positions(count).astype(np.float32)
        source, target = _spans(node, x.shape[dimension], count)
        centres = cells + np.float32(0.5 * bool(node.option("half_pixel_centers")))
        exact = centres * (np.float32(source) / np.float32(target))
        nearest = round_away(exact) if node.option("align_corners") else np.floor(exact)
        indices = np.minimum(nearest, x.shape[dimension] - 1)
        x = moves.take(f"{node.name}_{dimension}", x, dimension, indices)
    return x


def _resize_bilinear(node: Node) -> dsl.Tensor:
    if node.operand(0).dtype not in BYTES:
        raise UnsupportedError(f"it takes 8-bit values, not {node.operand(0).dtype}")
    x, one = node.tensor(0, rank=4), 1 << moves.POSITION_BITS
    centred, sides = bool(node.option("half_pixel_centers")), []
    for extent, count in zip(x.shape[1:3], node.integers(1, count=2), strict=True):
        cells, (source, target) = _positions(count), _spans(node, extent, count)
        if node.unsigned():
            exact = (cells + centred / 2) * source / target - centred / 2
            sides.append(round_away(exact * one).astype(np.int64))
        else:
            pitch = (one * source + target // 2) // target
            sides.append(cells * pitch + centred * (pitch // 2 - one // 2))
    if node.unsigned():
        node.graph.notes.append(
            "LiteRT resizes uint8 in floating point, so RESIZE_BILINEAR may be a step from it."
        )
    return moves.resize_bilinear(node.name, x, sides[0], sides[1], unsigned=node.unsigned())


def _shape(node: Node) -> dsl.Tensor:
    shape = node.graph.shape(node.operand(0))
    return dsl.constant(len(shape) if node.operator.kind == "RANK" else shape, dsl.i32)


def _range(node: Node) -> dsl.Tensor:
    start, stop, step = (node.integers(position, count=1)[0] for position in range(3))
    count = -((start - stop) // step) if step else 0
    return dsl.constant(start + step * _positions(count), dsl.i32, name=node.name)


TRANSLATIONS: dict[str, Translation] = {
    **dict.fromkeys(RESHAPES, lambda node: reshaped(node.tensor(0), new_shape(node))),
    "TRANSPOSE": _transpose,
    "PAD": _pad,
    "PADV2": _pad,
    "MIRROR_PAD": _mirror_pad,
    "CONCATENATION": _concatenation,
    "PACK": _pack,
    **dict.fromkeys(("SPLIT", "SPLIT_V", "UNPACK"), _split),
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "REVERSE_V2": _reverse,
    "GATHER": _gather,
    "TILE": _tile,
    "BROADCAST_TO": _broadcast,
    "FILL": _broadcast,
    "SPACE_TO_DEPTH": _space_to_depth,
    "DEPTH_TO_SPACE": _depth_to_space,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "RESIZE_NEAREST_NEIGHBOR": _resize_nearest,
    "RESIZE_BILINEAR": _resize_bilinear,
    "SHAPE": _shape,
    "RANK": _shape,
    "RANGE": _range,
}
