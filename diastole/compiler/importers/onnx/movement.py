"""ONNX's operators on shapes, and those that move or resample elements."""

import math

import numpy as np

from diastole.compiler.importers import limits
from diastole.compiler.importers.floating import indexing, ops
from diastole.compiler.importers.floating.graph import (
    MAX_FOLDED_ELEMENTS,
    Value,
    axis_of,
    constant,
)
from diastole.compiler.importers.floating.ops import Array, UnsupportedError, require
from diastole.compiler.importers.onnx.node import Node, Translation


def _constant(n: Node) -> Value:
    require(len(n.attributes) == 1, "it must have exactly one value")
    (name,) = n.attributes
    data = n.attribute(name)
    if name.startswith(("value_float", "value_int")) and isinstance(data, int | float | list):
        data = np.array(data, np.float32 if "float" in name else np.int64)
    if not isinstance(data, np.ndarray):
        raise UnsupportedError("it is not a number")
    return constant(data)


def _shape_operand(n: Node, position: int) -> ops.Shape:
    shape = n.integers("shape", None, position)
    require(min(shape, default=0) >= 0, f"shape {list(shape)} has a negative size")
    limits.check_shape("its result", shape)
    return shape


def _constant_of_shape(n: Node) -> Value:
    fill = n.attribute("value", np.zeros(1, np.float32))
    require(isinstance(fill, np.ndarray) and fill.size == 1, "its value is not one element")
    return constant(np.broadcast_to(fill.reshape(()), _shape_operand(n, 0)))


def _range(n: Node) -> Value:
    names = ("start", "limit", "delta")
    return indexing.progression(*(n.real(name, None, at) for at, name in enumerate(names)))


def _reshape(n: Node) -> Value:
    sides = n.integers("shape", None, 1)
    if not n.integer("allowzero", 0):
        require(0 not in sides[n.x.rank :], "it copies a dimension that its input lacks")
        sides = tuple(side or n.x.shape[axis] for axis, side in enumerate(sides))
    limits.check_shape("its result", sides)
    return n.b.reshape(n.x, sides)


def _flatten(n: Node) -> Value:
    axis = n.integer("axis", 1)
    require(abs(axis) <= n.x.rank, f"there is no axis {axis}")
    return n.b.reshape(n.x, (math.prod(n.x.shape[:axis]), math.prod(n.x.shape[axis:])))


def _squeeze(n: Node) -> Value:
    single = [axis for axis, side in enumerate(n.x.shape) if side == 1]
    axes = {axis_of(axis, n.x.rank) for axis in n.integers("axes", single, 1)}
    return n.b.reshape(n.x, [side for axis, side in enumerate(n.x.shape) if axis not in axes])


def _unsqueeze(n: Node) -> Value:
    axes, shape = n.integers("axes", None, 1), list(n.x.shape)
    for axis in sorted(axis_of(axis, n.x.rank + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    limits.check_shape("its result", shape)
    return n.b.reshape(n.x, shape)


def _slice(n: Node) -> Value:
    x, starts, ends = n.x, n.integers("starts", None, 1), n.integers("ends", None, 2)
    axes, steps = n.integers("axes", range(len(starts)), 3), n.integers("steps", [1] * len(ends), 4)
    require(len(starts) == len(ends) == len(axes) == len(steps), "its lists differ in length")
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        x = n.b.slice(x, axis, slice(start, end, step))
    return x


def _split(n: Node) -> list[Value]:
    axis = n.axis(0)
    side = n.x.shape[axis]
    require(n.integer("num_outputs", n.outputs) == n.outputs, "it has another number of results")
    each = -(-side // n.outputs)
    even = [max(min(each, side - part * each), 0) for part in range(n.outputs)]
    return indexing.split(n.b, n.x, axis, n.integers("split", even, 1) or even)


def _gather_elements(n: Node) -> Value:
    axis, indices = n.axis(0), n[1]
    fits = indices.rank == n.x.rank and all(
        at == axis or side <= n.x.shape[at] for at, side in enumerate(indices.shape)
    )
    require(fits, "its indices do not fit its input")
    coordinates = [indexing.positions(indices.shape, at) for at in range(indices.rank)]
    coordinates[axis] = indices
    return indexing.gather_at(n.b, n.x, coordinates)


def _scatter_into_cache(n: Node) -> Value:
    axis, position = n.axis(-2), n.optional(2) or constant([0])
    if position.size > 1 or n.text("mode", "linear") != "linear":
        raise UnsupportedError("it writes around a ring, or to a place of its own in each batch")
    return n.b.node(ops.Update(axis), n.x, n[1], position)


def _pad(n: Node) -> Value:
    mode, pads = n.text("mode", "constant"), n.integers("pads", None, 1)
    axes = [axis_of(axis, n.x.rank) for axis in n.integers("axes", range(n.x.rank), 3)]
    require(mode in ("constant", "reflect", "edge", "wrap"), f"its mode is {mode!r}")
    require(len(pads) == 2 * len(axes), f"{len(pads)} pads do not fit {len(axes)} dimensions")
    given = {axis: (pads[at], pads[at + len(axes)]) for at, axis in enumerate(axes)}
    widths = tuple(given.get(axis, (0, 0)) for axis in range(n.x.rank))
    return indexing.pad(n.b, n.x, widths, mode, n.real("value", 0.0, 2))


def _trilu(n: Node) -> Value:
    require(n.x.rank >= 2 and math.prod(n.x.shape[-2:]) <= MAX_FOLDED_ELEMENTS, "bad matrix")
    rows, columns = np.ogrid[: n.x.shape[-2], : n.x.shape[-1]]
    diagonal, offset = columns - rows, n.real("k", 0.0, 1)
    keep = diagonal >= offset if n.integer("upper", 1) else diagonal <= offset
    return n.b.apply("where", keep, n.x, np.zeros((), bool))


def _resize_targets(n: Node) -> dict[int, tuple[int, float]]:
    """For each axis that may change, its new size and the scale that positions are divided by."""
    axes = [axis_of(axis, n.x.rank) for axis in n.integers("axes", range(n.x.rank))]
    sides = np.array([n.x.shape[axis] for axis in axes], np.float32)
    operand = n.optional(1 if n.kind == "Upsample" or n.opset < 11 else 2)
    if (sizes := n.optional(3)) and sizes.size:
        if n.text("keep_aspect_ratio_policy", "stretch") != "stretch":
            raise UnsupportedError("it keeps the aspect ratio; give it the sizes themselves")
        require(sizes.shape == sides.shape, "its sizes do not fit its input")
        wanted, scales = sizes.data, sizes.data.astype(np.float32) / sides
    else:
        scales = np.asarray(operand.data if operand else n.attribute("scales", []), np.float32)
        require(scales.shape == sides.shape, "its scales do not fit its input")
        wanted = np.floor(sides * scales)
    require(((wanted >= 1) & (wanted <= 1 << 20)).all(), "a size is not from 1 to 2**20")
    return {a: (int(n), float(s)) for a, n, s in zip(axes, wanted, scales, strict=True)}


def _source_places(mode: str, side: int, size: int, scale: float) -> Array:
    cells, factor = np.arange(size, dtype=np.float32), np.float32(scale)
    match mode:
        case "asymmetric":
            return cells / factor
        case "align_corners":
            return cells * (side - 1) / max(size - 1, 1)
        case "pytorch_half_pixel" if size == 1:
            return cells
        case "half_pixel" | "pytorch_half_pixel":
            return (cells + 0.5) / factor - 0.5
        case "half_pixel_symmetric":
            return side / 2 * (1 - size / (scale * side)) + (cells + 0.5) / factor - 0.5
        case "tf_half_pixel_for_nn":
            return (cells + 0.5) / factor
    raise UnsupportedError(f"its coordinates are transformed by {mode!r}")


def _nearest(mode: str, places: Array) -> Array:
    match mode:
        case "floor":
            return np.asarray(np.floor(places))
        case "ceil":
            return np.asarray(np.ceil(places))
        case "round_prefer_ceil":
            return np.asarray(np.floor(places + 0.5))
    return np.asarray(np.ceil(places - 0.5))


def _resize(n: Node) -> Value:
    x, mode, old = n.x, n.text("mode", "nearest"), n.kind == "Upsample" or n.opset < 11
    if n.integer("antialias", 0) or (mode == "cubic" and n.integer("exclude_outside", 0)):
        raise UnsupportedError("it antialiases or renormalizes its weights at the edges")
    # Each of these is read below in the one mode that it applies to, or that mode is refused.
    n.ignore(
        "nearest_mode", "cubic_coeff_a", "exclude_outside", "extrapolation_value", operands=[1]
    )
    require(mode in ("nearest", "linear", "cubic"), f"its mode is {mode!r}")
    transform = n.text("coordinate_transformation_mode", "asymmetric" if old else "half_pixel")
    if transform == "tf_crop_and_resize":
        raise UnsupportedError("it crops to a region")
    for axis, (size, scale) in _resize_targets(n).items():
        side = x.shape[axis]
        if size == side and scale == 1:
            continue
        places = _source_places(transform, side, size, scale)
        if mode == "nearest":
            rounding = ("floor" if scale > 1 else "ceil") if old else n.text("nearest_mode", "")
            x = indexing.take(n.b, x, axis, _nearest(rounding, places).clip(0, side - 1))
        else:
            cubic = n.real("cubic_coeff_a", -0.75) if mode == "cubic" else None
            x = indexing.interpolate(n.b, x, axis, places.astype(np.float64), cubic)
    return x


def _blocks(n: Node) -> Value:
    rearrange = indexing.depth_to_space if n.kind == "DepthToSpace" else indexing.space_to_depth
    outermost = n.text("mode", "DCR") == "CRD"
    y = rearrange(n.b, n.image(), n.integer("blocksize"), channels_outermost=outermost)
    return n.channels_first(y)


TRANSLATIONS: dict[str, Translation] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "Shape": lambda n: constant(
        np.array(n.x.shape[n.integer("start", 0) : n.integer("end", n.x.rank)], np.int64)
    ),
    "Size": lambda n: constant(np.int64(n.x.size)),
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": lambda n: n.b.transpose(n.x, n.integers("perm", range(n.x.rank)[::-1])),
    "Expand": lambda n: n.b.broadcast(n.x, _shape_operand(n, 1)),
    "Tile": lambda n: indexing.tile(n.b, n.x, n.integers("repeats", None, 1)),
    "Concat": lambda n: n.b.concat(n.operands(), n.integer("axis")),
    "Slice": _slice,
    "Split": _split,
    "Gather": lambda n: indexing.gather(n.b, n.x, n.axis(0), n[1]),
    "GatherElements": _gather_elements,
    "GatherND": lambda n: indexing.take_points(n.b, n.x, n[1], n.integer("batch_dims", 0)),
    "ScatterND": lambda n: indexing.put_points(n.b, n.x, n[1], n[2]),
    "TensorScatter": _scatter_into_cache,
    "Pad": _pad,
    "Trilu": _trilu,
    "Resize": _resize,
    "Upsample": _resize,
    "DepthToSpace": _blocks,
    "SpaceToDepth": _blocks,
}
