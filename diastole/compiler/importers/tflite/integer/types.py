"""How the accelerator holds each of a model's types, and what a tensor's values mean there.

uint8 is held as the int8 that is 128 lower, int64 as int32, and bool and 4-bit weights as int8.
"""

import numpy as np

from diastole import dsl
from diastole.compiler.importers.floating.ops import UnsupportedError, require
from diastole.compiler.importers.tflite.model import PACKED_BITS, Array, Tensor
from diastole.compiler.quantized.scales import Grid
from diastole.dsa.fixed import INT32_MAX, INT32_MIN

BYTES = ("int8", "uint8")
QUANTIZED = (*BYTES, "int16")
INTEGERS = ("int32", "int64")
STORAGE = {
    **dict.fromkeys((*BYTES, "bool", *PACKED_BITS), dsl.i8),
    "int16": dsl.i16,
    **dict.fromkeys(INTEGERS, dsl.i32),
}


def check_type(tensor: Tensor) -> None:
    """Refuse a tensor that the accelerator cannot hold."""
    if tensor.obstacle:
        raise UnsupportedError(tensor.obstacle)
    if tensor.dtype == "float32":
        raise UnsupportedError("it computes in float32 inside a quantized model")
    if tensor.dtype not in STORAGE:
        raise UnsupportedError(f"it has a tensor of type {tensor.dtype}")


def scales_of(tensor: Tensor) -> tuple[Array, Array]:
    """The scales and the zero points, as held."""
    check_type(tensor)
    if tensor.scales.size == 0:
        raise UnsupportedError(f"{tensor.name!r} has no scale")
    zero_points = tensor.zero_points - (128 if tensor.dtype == "uint8" else 0)
    usable = np.isfinite(tensor.scales) & (tensor.scales >= 0)
    require(usable.all(), f"{tensor.name!r} has a scale that is negative or not finite")
    inside = (zero_points >= STORAGE[tensor.dtype].low) & (
        zero_points <= STORAGE[tensor.dtype].high
    )
    require(inside.all(), f"{tensor.name!r} has a zero point outside {tensor.dtype}")
    return tensor.scales.astype(np.float64), zero_points


def grid(tensor: Tensor) -> Grid:
    """The one scale and zero point of an activation."""
    scales, zero_points = scales_of(tensor)
    if np.ptp(scales) or np.ptp(zero_points):
        raise UnsupportedError(f"{tensor.name!r} has several scales, where one is needed")
    # Converters give a constant that is all zeros a scale of zero.
    is_constant = tensor.data is not None and tensor.data.size
    require(scales.flat[0] or is_constant, f"{tensor.name!r} has a scale of zero")
    return Grid(float(scales.flat[0]), int(zero_points.flat[0]), STORAGE[tensor.dtype])


def as_held(values: Array, dtype: str) -> Array:
    """Values of the model's type `dtype`, as the accelerator holds them."""
    if dtype == "uint8":
        return np.asarray(values ^ 128).view(np.int8)
    # Slices use the ends of int64 to mean "all the way".
    within = np.clip(values, INT32_MIN, INT32_MAX) if dtype == "int64" else values
    return np.asarray(within, STORAGE[dtype].value)


def as_constant(tensor: Tensor) -> dsl.Tensor:
    data, dtype, bounds = np.asarray(tensor.data), STORAGE[tensor.dtype], None
    require(data.size > 0, f"the constant {tensor.name!r} is empty")
    if tensor.dtype in INTEGERS:
        return dsl.constant(as_held(data, tensor.dtype), dtype, name=tensor.name)
    if bits := PACKED_BITS.get(tensor.dtype):
        low = 0 if tensor.dtype.startswith("u") else -(1 << bits - 1)
        bounds = (low, low + (1 << bits) - 1)
    return dsl.lazy_constant(
        tensor.name,
        data.shape,
        dtype,
        lambda: as_held(data, tensor.dtype),
        bounds=bounds,
        prunable=True,
    )
