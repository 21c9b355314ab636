"""Read a graph's tensors: their values wherever and however they are stored, and their scales."""

import math
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tflite

from diastole.compiler.importers import limits
from diastole.compiler.importers.floating.ops import Shape, UnsupportedError, replaced
from diastole.compiler.importers.tflite.flatbuffer import (
    DamageError,
    Slots,
    names,
    text,
    union_member,
    vector,
)
from diastole.compiler.importers.tflite.model import PACKED_BITS, STORED_TYPES, Array, Tensor
from diastole.dsa.errors import UserError

_TYPES = {code: name.lower() for code, name in names(tflite.TensorType).items()}
_TYPES |= {19: "int2", 20: "uint4", 21: "float8_e4m3fn", 22: "float8_e5m2"}
_BLOCKWISE, _MULTI_AXIS = 2, 3
"""Members of the union `QuantizationDetails`."""
_EXTERNAL_BUFFER_SLOT, _TENSOR_SLOTS, _QUANTIZATION_SLOTS, _DETAILS_SLOTS = 10, 11, 7, 4
_EXTERNAL_FILES_SLOT, _EXTERNAL_BUFFERS_SLOT = 8, 9
_MAX_DENSIFIED_ELEMENTS = 1 << 28


class Buffers:
    """The bytes of constants: in the flatbuffer, after it, or in files beside the model."""

    def __init__(self, path: str, contents: bytes, root: Any) -> None:
        self.path, self._contents, self._root = path, contents, root

    def internal(self, index: int) -> Array | None:
        if index >= self._root.BuffersLength():
            if index == 0:
                return None
            raise DamageError(f"buffer {index} does not exist")
        buffer = self._root.Buffers(index)
        if buffer.Offset() <= 1:
            data = vector(buffer.DataAsNumpy())
            return data if data.size else None
        if (end := buffer.Offset() + buffer.Size()) > len(self._contents):
            raise DamageError(
                f"weights follow the graph up to byte {end:,}, but the file has only "
                f"{len(self._contents):,}"
            )
        return np.frombuffer(self._contents, np.uint8, buffer.Size(), buffer.Offset())

    def external(self, identifier: int) -> Array:
        if identifier not in self._external:
            raise DamageError(f"external buffer {identifier} does not exist")
        entry = self._external[identifier]
        name = Slots(self._root).tables(_EXTERNAL_FILES_SLOT)[entry.number(1, "I")].text(0)
        offset, length, packing = entry.number(2, "Q"), entry.number(3, "Q"), entry.text(4)
        start = f"{self.path}: the model keeps its weights in the external file {name!r}"
        way_out = "export the model with its weights inside"
        if packing not in ("", "unpacked"):
            raise UserError(f"{start}, packed as {packing!r}, which cannot be read: {way_out}.")
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise UserError(f"{start}, which is outside the model's folder: {way_out}.")
        try:
            return np.memmap(Path(self.path).parent / name, np.uint8, "r", offset, length)
        except (OSError, ValueError) as error:
            cause = "is not beside it" if isinstance(error, FileNotFoundError) else "does not fit"
            raise UserError(
                f"{start}, which {cause}. Put that file there, or {way_out}."
            ) from error

    @cached_property
    def _external(self) -> dict[int, Slots]:
        entries = Slots(self._root).tables(_EXTERNAL_BUFFERS_SLOT)
        return {entry.number(0, "I"): entry for entry in entries}


def read_tensors(graph: Any, buffers: Buffers) -> tuple[Tensor, ...]:
    taken: set[str] = set()
    tables = [graph.Tensors(index) for index in range(graph.TensorsLength())]
    plain = [_tensor(raw, index, buffers, taken) for index, raw in enumerate(tables)]
    return tuple(_quantized(tensor, raw, plain) for tensor, raw in zip(plain, tables, strict=True))


def _tensor(raw: Any, index: int, buffers: Buffers, taken: set[str]) -> Tensor:
    name = text(raw.Name()) or f"tensor_{index}"
    while name in taken:
        name = f"{name}_{index}"
    taken.add(name)
    extents = vector(raw.ShapeAsNumpy())
    if len(extents) > 8 * limits.MAX_RANK or (extents < -1).any():
        raise DamageError(f"tensor {name!r} has an impossible shape")
    shape = tuple(int(extent) for extent in extents)
    limits.check_shape(f"{buffers.path}: tensor {name!r}", shape)
    signature = tuple(vector(raw.ShapeSignatureAsNumpy())[: len(shape)].tolist())
    if -1 in shape:
        signature, shape = shape, tuple(abs(extent) for extent in shape)
    dtype = _TYPES.get(raw.Type(), f"type {raw.Type()}")
    external, sparsity = Slots(raw).number(_EXTERNAL_BUFFER_SLOT, "I"), raw.Sparsity()
    data = buffers.external(external) if external else buffers.internal(raw.Buffer())
    if dtype in STORED_TYPES or dtype in PACKED_BITS:
        if data is None and (0 in shape or sparsity):
            data = np.empty(0, np.uint8)
        if data is not None and sparsity:
            places = _places_of_nonzeros(sparsity, name, shape)
            values = _elements(data, dtype, len(places[0]), name)
            data = np.zeros(shape, values.dtype)
            data[places] = values
        elif data is not None:
            data = _elements(data, dtype, math.prod(shape), name).reshape(shape)
    tensor = Tensor(index, name, shape, dtype, signature, data=data, in_file=not external)
    return replace(tensor, variable=True, data=None) if raw.IsVariable() else tensor


def _elements(data: Array, dtype: str, count: int, name: str) -> Array:
    bits = PACKED_BITS.get(dtype) or 8 * np.dtype(dtype).itemsize
    size_bytes = -(-count * bits // 8)
    if data.size < size_bytes:
        raise DamageError(f"tensor {name!r} needs {size_bytes} bytes but has {data.size}")
    if dtype in STORED_TYPES:
        return np.asarray(data[:size_bytes]).view(dtype)
    # The first element is in the lowest bits. Moving each to the top first extends its sign.
    shifts = np.arange(8 - bits, -1, -bits).astype(np.uint8)
    topmost = np.asarray(data[:size_bytes, None]) << shifts
    signed = topmost if dtype.startswith("u") else topmost.view(np.int8)
    return np.asarray(signed >> (8 - bits)).view(np.int8).reshape(-1)[:count]


def _places_of_nonzeros(sparsity: Any, name: str, shape: Shape) -> tuple[Array, ...]:
    """Each stored value's index in every dimension.

    The values are the leaves of a tree with a level for each dimension, and then one for each
    dimension of a block. A dense level has every child, and a sparse one lists them.
    """
    order = vector(sparsity.TraversalOrderAsNumpy()).tolist()
    blocked = vector(sparsity.BlockMapAsNumpy()).tolist()
    levels = list(range(len(shape) + len(blocked)))
    if not shape or sorted(order) != levels or sparsity.DimMetadataLength() != len(levels):
        raise DamageError(f"the sparse tensor {name!r} does not describe each of its dimensions")
    if math.prod(shape) > _MAX_DENSIFIED_ELEMENTS:
        raise UserError(f"A sparse tensor may have {_MAX_DENSIFIED_ELEMENTS:,} elements at most.")
    paths: dict[int, Array] = {}
    sizes, count = {}, 1
    for level, dimension in enumerate(order):
        metadata = sparsity.DimMetadata(level)
        sizes[dimension] = metadata.DenseSize()
        if metadata.Format() == tflite.DimensionType.DENSE:
            if count * sizes[dimension] > math.prod(shape):
                raise DamageError(f"the sparse tensor {name!r} has more values than elements")
            children = np.full(count, sizes[dimension])
            indices = np.tile(np.arange(sizes[dimension]), count)
        else:
            children = np.diff(_index_list(metadata.ArraySegmentsType(), metadata.ArraySegments()))
            indices = _index_list(metadata.ArrayIndicesType(), metadata.ArrayIndices())
            if len(children) != count or children.sum() != len(indices):
                raise DamageError(f"the indices of the sparse tensor {name!r} do not add up")
        paths = {other: path.repeat(children) for other, path in paths.items()}
        paths[dimension], count = indices, len(indices)
    for inner, outer in enumerate(blocked, len(shape)):
        paths[outer] = paths[outer] * sizes[inner] + paths[inner]
    return tuple(paths[dimension] for dimension in range(len(shape)))


def _index_list(kind: int, table: Any) -> Array:
    member = union_member(names(tflite.SparseIndexVector)[kind], table)
    return vector(member.ValuesAsNumpy()).astype(np.int64)


def _quantized(tensor: Tensor, raw: Any, tensors: list[Tensor]) -> Tensor:
    """`tensor` with its scales, or else with the reason why its meaning is not known."""
    quantization = raw.Quantization()
    try:
        _refuse_new_fields(raw, _TENSOR_SLOTS)
        if quantization is None:
            return tensor
        _refuse_new_fields(quantization, _QUANTIZATION_SLOTS)
        if quantization.DetailsType():
            scales, zero_points = _detailed_scales(quantization, tensor.shape, tensors)
        else:
            scales, zero_points = _channel_scales(quantization, tensor.shape)
    except UnsupportedError as error:
        return replace(tensor, obstacle=f"{tensor.name!r} {error}")
    scales, zero_points = scales.astype(np.float32), zero_points.astype(np.int64)
    return replace(tensor, scales=scales, zero_points=zero_points)


def _refuse_new_fields(table: Any, known: int) -> None:
    if slots := Slots(table).used_from(known):
        raise UnsupportedError(
            f"has a field of a newer schema, number {slots[0]}, which is not read"
        )


def _channel_scales(raw: Any, shape: Shape) -> tuple[Array, Array]:
    scales, zero_points = vector(raw.ScaleAsNumpy()), vector(raw.ZeroPointAsNumpy())
    if scales.size > 1 and scales.size not in shape:
        raise UnsupportedError(f"has {scales.size} scales for the shape {list(shape)}")
    if zero_points.size != scales.size:
        # Old converters store one zero point, or none, beside a scale for each channel.
        zero_points = np.full(scales.size, zero_points[0] if zero_points.size else 0)
    if scales.size <= 1:
        return scales, zero_points
    fitting = [dimension for dimension, side in enumerate(shape) if side == scales.size]
    # They also give a bias the quantized dimension of its depthwise filter.
    along = raw.QuantizedDimension() if raw.QuantizedDimension() in fitting else fitting[-1]
    sides = replaced((1,) * len(shape), along, -1)
    return scales.reshape(sides), zero_points.reshape(sides)


def _detailed_scales(raw: Any, shape: Shape, tensors: list[Tensor]) -> tuple[Array, Array]:
    """Scales by block or along several axes, which other tensors hold."""
    if raw.DetailsType() not in (_BLOCKWISE, _MULTI_AXIS) or raw.Details() is None:
        raise UnsupportedError("has a custom quantization, which the schema does not define")
    _refuse_new_fields(raw.Details(), _DETAILS_SLOTS)
    details = Slots(raw.Details())
    size, listed = details.number(2), details.integers(3)
    if raw.DetailsType() == _BLOCKWISE:
        block = listed or [*[1] * (len(shape) - 1), size]
    elif size:
        raise UnsupportedError("has scales both along several axes and by block")
    else:
        block = [1 if axis in listed else side for axis, side in enumerate(shape)]
    if len(block) != len(shape) or min((*block, *shape)) < 1:
        raise UnsupportedError(f"has blocks of {block[:8]} for the shape {list(shape)}")
    counts = [-(-side // width) for side, width in zip(shape, block, strict=True)]

    def spread(index: int) -> Array:
        values = tensors[index].data if 0 <= index < len(tensors) else None
        if values is None or values.size != math.prod(counts):
            raise UnsupportedError(f"lacks a scale or a zero point for its blocks of {block}")
        values = values.reshape(counts)
        for axis, count in enumerate(counts):
            if count > 1 and block[axis] > 1:
                values = values.take(np.arange(shape[axis]) // block[axis], axis)
        return values

    scales = spread(details.number(0))
    return scales, np.zeros((1,) * len(shape)) if details.number(1) < 0 else spread(
        details.number(1)
    )
