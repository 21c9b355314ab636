"""Quantized tensors and weights, and the small steps that every operator shares."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from diastole import dsl
from diastole.compiler.dsl.diagnostics import refusal
from diastole.compiler.dsl.ranges import narrowest_type
from diastole.compiler.quantized.scales import Grid, split
from diastole.dsa.fixed import INT32_MAX, INT32_MIN, Values

Pair = tuple[int, int]
Reader = Callable[..., dsl.Operand]
"""Gives a value for the indices of some channel dimensions."""
NO_LIMITS = (INT32_MIN, INT32_MAX)


@dataclass(frozen=True)
class Quantized:
    """A tensor and what its values mean."""

    tensor: dsl.Tensor
    grid: Grid

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape

    def centred(self, *position: dsl.Operand) -> dsl.Value:
        """An element less the zero point, and zero outside the tensor."""
        return self.tensor.padded(self.grid.zero_point)[position] - self.grid.zero_point


@dataclass(frozen=True)
class Weights:
    """Scales and zero points are single, or one for each output channel."""

    tensor: dsl.Tensor
    scales: npt.ArrayLike
    zero_points: npt.ArrayLike = 0
    bias: dsl.Tensor | Values | None = None
    """One for each output channel, in steps of the input's scale times the weights'.

    A layer of int16 takes an array, whose values may exceed 32 bits.
    """
    values: npt.NDArray[np.int8] | None = None
    """The tensor's, if they are known. They tell a layer of int16 how far its sums can reach."""


def parameter(name: str, values: npt.ArrayLike, shape: tuple[int, ...]) -> Reader:
    """Integers by channel: a literal if all are equal, or else the narrowest constant."""
    array = np.asarray(values)
    low, high = int(array.min()), int(array.max())
    if array.size not in (1, np.prod(shape)):
        raise refusal(f"{name!r} has {array.size} values for {np.prod(shape)} channels.")
    if low == high:
        return lambda *_: low
    stored = dsl.constant(array.reshape(shape), narrowest_type((low, high)), name=name)
    return lambda *channel: stored[channel]


def rescale(value: dsl.Operand, ratio: float) -> dsl.Value:
    """`value * ratio`, with the multiplier and the two roundings that LiteRT takes."""
    multiplier, shift = split(ratio)
    return dsl.scale(value, int(multiplier), int(shift), dsl.TWICE)


def settle(steps: dsl.Value, out: Grid, limits: Pair = NO_LIMITS) -> dsl.Value:
    """Steps from zero as a stored value. Storing saturates, so only tighter limits clamp."""
    value = steps + out.zero_point
    value = dsl.maximum(value, limits[0]) if limits[0] > out.dtype.low else value
    return dsl.minimum(value, limits[1]) if limits[1] < out.dtype.high else value


def reshaped(tensor: dsl.Tensor, shape: tuple[int, ...]) -> dsl.Tensor:
    return tensor if tensor.shape == shape else dsl.reshape(tensor, shape)
