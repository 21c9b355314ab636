"""Weights that are random but always the same, so that no built-in needs a download."""

import math
import zlib

import numpy as np

from diastole import dsl
from diastole.compiler.dsl.ir import Array

WEIGHT_LIMIT = 127
WEIGHT_RMS = math.sqrt(WEIGHT_LIMIT * (WEIGHT_LIMIT + 1) / 3)


def generator(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))


def integers(
    name: str, shape: tuple[int, ...], dtype: dsl.DType, low: int, high: int
) -> dsl.Tensor:
    """A lazy constant, uniform from `low` to `high` and seeded by its name."""

    def make() -> Array:
        return np.asarray(generator(name).integers(low, high, shape, dtype.value, endpoint=True))

    return dsl.lazy_constant(name, shape, dtype, make, bounds=(low, high))


def weights(layer: str, shape: tuple[int, ...]) -> dsl.Tensor:
    return integers(f"{layer}.weights", shape, dsl.i8, -WEIGHT_LIMIT, WEIGHT_LIMIT)


def weight_scale(fan_in: int) -> float:
    """The scale at which a sum of `fan_in` products with `weights` is as large as its inputs."""
    return 1 / (WEIGHT_RMS * math.sqrt(fan_in))


def bias(layer: str, count: int, sum_scale: float) -> dsl.Tensor:
    """Biases of up to 0.1 for sums whose unit is `sum_scale`."""
    limit = round(0.1 / sum_scale)
    return integers(f"{layer}.bias", (count,), dsl.i32, -limit, limit)
