"""The operators that move values or make shapes, which are the same in integers and in float."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from diastole.compiler.importers.floating.graph import axis_of
from diastole.compiler.importers.floating.ops import (
    Pads,
    Shape,
    UnsupportedError,
    broadcast_shape,
    replaced,
    require,
)
from diastole.compiler.importers.tflite.model import Array
from diastole.compiler.importers.tflite.node import MAX_LISTED_POSITIONS, Node
from diastole.compiler.importers.tflite.translation import V
from diastole.compiler.quantized.scales import round_away

RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")


def new_shape(node: Node[V]) -> Shape:
    """The result's shape for one of `RESHAPES`."""
    old = node.shape(0)
    if node.kind == "SQUEEZE":
        listed = [axis_of(d, len(old)) for d in node.option("squeeze_dims", ())]
        shape = [e for d, e in enumerate(old) if (d not in listed if listed else e != 1)]
    elif node.kind == "EXPAND_DIMS":
        shape = list(_expanded(old, node.axis(1, len(old) + 1)))
    elif node.has(1) and len(node.shape(1)) == 1:
        shape = node.integers(1)
    else:
        # Old converters put the shape in the options, where [0] means a scalar, or nowhere.
        shape = list(node.option("new_shape", ()) or node.result.shape)
        shape = [] if shape == [0] else shape
    known = math.prod(extent for extent in shape if extent != -1)
    if shape.count(-1) == 1 and known:
        shape[shape.index(-1)] = math.prod(old) // known
    fits = math.prod(shape) == math.prod(old) and min(shape, default=0) >= 0
    require(fits, f"it cannot reshape {list(old)} to {shape}")
    return tuple(shape)


def positions(count: int) -> Array:
    limits = f"the limits of 1 to {MAX_LISTED_POSITIONS:,}"
    require(1 <= count <= MAX_LISTED_POSITIONS, f"a side of {count:,} is outside {limits}")
    return np.arange(count)


def resized_spans(node: Node[V], extent: int, count: int) -> tuple[int, int]:
    """How many cells of a resized side cover how many of its `count` new ones."""
    aligned = node.option("align_corners") and count > 1
    return (extent - 1, count - 1) if aligned else (extent, count)


def resized_centres(node: Node[V], extent: int, count: int) -> Array:
    """Where each new cell lies in the old side, in float32, before half a pixel is taken off."""
    source, target = resized_spans(node, extent, count)
    half = np.float32(0.5 if node.option("half_pixel_centers") else 0)
    return (positions(count).astype(np.float32) + half) * (np.float32(source) / np.float32(target))


def _resize_nearest(node: Node[V]) -> V:
    x = node.ranked(0, 4)
    for axis, count in enumerate(node.integers(1, count=2), 1):
        exact = resized_centres(node, x.shape[axis], count)
        nearest = round_away(exact) if node.option("align_corners") else np.floor(exact)
        x = node.take(x, axis, np.minimum(nearest, x.shape[axis] - 1), f"_{axis}")
    return x


def _expanded(shape: Shape, axis: int) -> Shape:
    return *shape[:axis], 1, *shape[axis:]


def _transpose(node: Node[V]) -> V:
    rank = len(node.shape(0))
    order = [axis_of(d, rank) for d in node.integers(1, count=rank)]
    require(len(set(order)) == rank, f"{order} is not an order of the dimensions")
    return node.transpose(node[0], order)


def _widths(node: Node[V], position: int, count: int) -> Pads:
    flat = node.integers(position, count=2 * count)
    require(min(flat, default=0) >= 0, f"its padding {flat} is negative")
    return tuple(zip(flat[::2], flat[1::2], strict=True))


def _pad(node: Node[V]) -> V:
    return node.pad(node[0], _widths(node, 1, len(node.shape(0))), 2 if node.has(2) else None)


def _mirror_pad(node: Node[V]) -> V:
    x, repeats_edge = node[0], node.option("mode") == 1
    for axis, widths in enumerate(_widths(node, 1, len(x.shape))):
        extent = x.shape[axis]
        most = extent if repeats_edge else extent - 1
        require(max(widths) <= most, f"it cannot mirror {max(widths)} of {extent} cells")
        if any(widths):
            cells = np.pad(positions(extent), widths, "symmetric" if repeats_edge else "reflect")
            x = node.take(x, axis, cells)
    return x


def _pack(node: Node[V]) -> V:
    axis = axis_of(node.option("axis"), len(node.shape(0)) + 1)
    return node.concatenate([node.reshape(x, _expanded(x.shape, axis)) for x in node.parts()], axis)


def _split(node: Node[V]) -> list[V]:
    x, count = node[1 if node.kind == "SPLIT" else 0], len(node.operator.outputs)
    if node.kind == "UNPACK":
        axis = axis_of(node.option("axis"), len(x.shape))
    else:
        axis = node.axis(0 if node.kind == "SPLIT" else 2, len(x.shape))
    extent = x.shape[axis]
    sizes = node.integers(1, count) if node.kind == "SPLIT_V" else [extent // count] * count
    if -1 in sizes:
        sizes[sizes.index(-1)] = extent - sum(sizes) - 1
    fits = sum(sizes) == extent and min(sizes) >= 0
    require(fits, f"it cannot split {extent} into {count} parts of {sizes[:8]}")
    spans, parts = [range(side) for side in x.shape], []
    for number, (size, end) in enumerate(zip(sizes, np.cumsum(sizes).tolist(), strict=True)):
        spans[axis] = range(end - size, end)
        parts.append(node.crop(x, spans, f"_{number}"))
    if node.kind == "UNPACK":
        return [node.reshape(part, (*x.shape[:axis], *x.shape[axis + 1 :])) for part in parts]
    return parts


def _slice(node: Node[V]) -> V:
    shape, spans = node.shape(0), []
    starts, sizes = node.integers(1, len(shape)), node.integers(2, len(shape))
    for extent, start, size in zip(shape, starts, sizes, strict=True):
        stop = extent if size == -1 else start + size
        require(0 <= start <= stop <= extent, f"it takes {size} of {extent} cells from {start} on")
        spans.append(range(start, stop))
    return node.crop(node[0], spans)


def _strided_slice(node: Node[V]) -> V:
    old, begins = node.shape(0), node.integers(1)
    ends, steps = node.integers(2, count=len(begins)), node.integers(3, count=len(begins))
    ends = np.add(ends, begins).tolist() if node.option("offset") else ends
    masks = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    flags = {mask: node.option(f"{mask}_mask") for mask in masks}
    spans: list[range] = []
    shape: list[int] = []
    for entry, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
        flagged = {mask for mask in masks if flags[mask] >> entry & 1}
        if "ellipsis" in flagged:
            later = len(begins) - entry - 1 - (flags["new_axis"] >> entry + 1).bit_count()
            skipped = old[len(spans) : max(len(old) - later, 0)]
            spans, shape = [*spans, *map(range, skipped)], [*shape, *skipped]
        elif "new_axis" in flagged:
            shape.append(1)
        else:
            require(len(spans) < len(old) and step, f"entry {entry} has no dimension or no stride")
            cells, first = range(old[len(spans)]), None if "begin" in flagged else begin
            if "shrink_axis" in flagged:
                spans.append(cells[first::step][:1])
            else:
                spans.append(cells[first : None if "end" in flagged else end : step])
                shape.append(len(spans[-1]))
    rest = old[len(spans) :]
    return node.reshape(node.crop(node[0], [*spans, *map(range, rest)]), (*shape, *rest))


def _reverse(node: Node[V]) -> V:
    shape = node.shape(0)
    flipped = [d for d in (axis_of(d, len(shape)) for d in node.integers(1)) if shape[d] > 1]
    return node.crop(node[0], [range(e)[:: -1 if d in flipped else 1] for d, e in enumerate(shape)])


def _broadcast(node: Node[V], x: V, sides: Sequence[int]) -> V:
    shape = tuple(sides)
    fits = min(shape, default=0) >= 0 and len(shape) <= 8
    fits = fits and broadcast_shape(x.shape, shape) == shape
    require(fits, f"it cannot broadcast {list(x.shape)} to {list(shape[:9])}")
    return node.broadcast(x, shape)


def _rearrange(node: Node[V], x: V, split: Shape, order: Shape, shape: Shape) -> V:
    return node.reshape(node.transpose(node.reshape(x, split), order), shape)


def _space_and_depth(node: Node[V]) -> V:
    x, block = node.ranked(0, 4), node.option("block_size")
    require(block > 0, "its block size is not positive")
    batch, rows, columns, depth = x.shape
    if node.kind == "SPACE_TO_DEPTH":
        split = (batch, rows // block, block, columns // block, block, depth)
        shape = (batch, rows // block, columns // block, -1)
    else:
        split = (batch, rows, columns, block, block, -1)
        shape = (batch, rows * block, columns * block, -1)
    return _rearrange(node, x, split, (0, 1, 3, 2, 4, 5), shape)


def _blocks(node: Node[V]) -> tuple[list[int], Pads]:
    """The block sizes of the batch and space operators, and their margins on every axis."""
    blocks = node.integers(1, len(node.shape(0)) - 2)
    require(min(blocks, default=0) > 0, f"its blocks are {blocks}")
    return blocks, ((0, 0), *_widths(node, 2, len(blocks)), (0, 0))


def _space_to_batch(node: Node[V]) -> V:
    blocks, widths = _blocks(node)
    x = node.pad(node[0], widths, suffix="_padded")
    sides = [side // block for side, block in zip(x.shape[1:-1], blocks, strict=True)]
    split = (x.shape[0], *(e for pair in zip(sides, blocks, strict=True) for e in pair), -1)
    order = (*range(2, len(split), 2), 0, *range(1, len(split), 2))
    return _rearrange(node, x, split, order, (-1, *sides, x.shape[-1]))


def _batch_to_space(node: Node[V]) -> V:
    (blocks, crops), old = _blocks(node), node.shape(0)
    count, split = len(blocks), (*blocks, -1, *old[1:])
    pairs = [at for axis in range(count) for at in (count + 1 + axis, axis)]
    shape = replaced([e * block for e, block in zip(old, (1, *blocks, 1), strict=True)], 0, -1)
    x = _rearrange(node, node[0], split, (count, *pairs, len(split) - 1), shape)
    spans = [range(before, e - after) for e, (before, after) in zip(x.shape, crops, strict=True)]
    return node.crop(x, spans, "_cropped")


def _range(node: Node[V]) -> V:
    require(all(math.prod(node.shape(at)) == 1 for at in range(3)), "its operands are not scalars")
    start, stop, step = (node.constant(position).item() for position in range(3))
    require(step and (stop - start) / step <= MAX_LISTED_POSITIONS, "its range is too long")
    return node.literal(start + step * np.arange(math.ceil(max((stop - start) / step, 0))))


def _product(node: Node[V]) -> V:
    axes = tuple({axis_of(axis, len(node.shape(0))) for axis in node.integers(1)})
    if node.operand(0).scales.size:
        raise UnsupportedError("the accelerator has no product reduction")
    return node.literal(node.constant(0).prod(axes, keepdims=bool(node.option("keep_dims"))))


TRANSLATIONS: dict[str, Callable[[Node[Any]], Any]] = {
    **dict.fromkeys(RESHAPES, lambda node: node.reshape(node[0], new_shape(node))),
    "TRANSPOSE": _transpose,
    **dict.fromkeys(("PAD", "PADV2"), _pad),
    "MIRROR_PAD": _mirror_pad,
    "CONCATENATION": lambda node: node.concatenate(node.parts(), node.option("axis")),
    "PACK": _pack,
    **dict.fromkeys(("SPLIT", "SPLIT_V", "UNPACK"), _split),
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "REVERSE_V2": _reverse,
    "TILE": lambda node: node.tile(node[0], node.integers(1, count=len(node.shape(0)))),
    "BROADCAST_TO": lambda node: _broadcast(node, node[0], node.integers(1)),
    "FILL": lambda node: _broadcast(node, node[1], node.integers(0)),
    **dict.fromkeys(("SPACE_TO_DEPTH", "DEPTH_TO_SPACE"), _space_and_depth),
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "RESIZE_NEAREST_NEIGHBOR": _resize_nearest,
    "SHAPE": lambda node: node.literal(np.array(node.shape(0), np.int64)),
    "RANK": lambda node: node.literal(np.array(len(node.shape(0)))),
    "RANGE": _range,
    "DENSIFY": lambda node: node[0],
    "REDUCE_PROD": _product,
}
