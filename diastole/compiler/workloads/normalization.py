"""Batch, layer and RMS normalization, as reductions, broadcasts and elementwise steps."""

import math

from diastole import dsl
from diastole.compiler.dsl.ranges import magnitude
from diastole.compiler.workloads import seeded

ACTIVATION = dsl.Quantization(1 / 32)
"""Room for four standard deviations of a normalized value."""
GAIN = dsl.Fixed(12, dsl.i16)
_NORMALIZED_BITS = 20


def normalize(name: str, x: dsl.Tensor, dimension: int, *, centre: bool = True) -> dsl.Tensor:
    """Give the matrix `x` a root mean square of 1 along `dimension`, and a mean of 0 if `centre`.

    Each column then gets a seeded gain and, if `centre`, an offset. The result is an `ACTIVATION`.
    The scale of `x` cancels out.
    """
    count, groups = x.shape[dimension], x.shape[1 - dimension]
    r = dsl.axis(count, "r")

    def member(group: dsl.Index, item: dsl.Index) -> dsl.Value:
        return x[group, item] if dimension else x[item, group]

    with dsl.layer(name):
        mean = dsl.compute(
            f"{name}.mean", groups, x.dtype, lambda g: dsl.divide(dsl.sum(member(g, r), r), count)
        )

        def deviation(group: dsl.Index, item: dsl.Index) -> dsl.Value:
            return member(group, item) - mean[group] if centre else member(group, item)

        largest = magnitude(x[0, 0].bounds) * (2 if centre else 1)
        dropped_bits = max((largest * largest * count).bit_length() - 30, 0)

        def squares(group: dsl.Axis) -> dsl.Value:
            value = deviation(group, r)
            return dsl.sum(dsl.scale(value, value, dropped_bits), r)

        energy = dsl.compute(f"{name}.energy", groups, dsl.i32, squares)
        multiplier = dsl.elementwise(
            f"{name}.multiplier", dsl.i32, lambda e: dsl.reciprocal_sqrt(e)[0], energy
        )
        shift = dsl.elementwise(
            f"{name}.shift", dsl.i8, lambda e: dsl.reciprocal_sqrt(e)[1] - _NORMALIZED_BITS, energy
        )
        columns = x.shape[1:]
        gain = seeded.integers(
            f"{name}.gain", columns, GAIN.dtype, GAIN.literal(0.8), GAIN.literal(1.2)
        )
        offset = seeded.integers(f"{name}.offset", columns, dsl.i8, -4, 4)
        unit = math.sqrt(count / 2**dropped_bits) / 2**_NORMALIZED_BITS
        factor, bits = dsl.multiplier_and_shift(unit * GAIN.scale / ACTIVATION.scale)
        # The gain is below 2, so dropping one bit more than its fraction keeps 32 bits enough.
        spare = GAIN.fraction_bits + 1
        folded = dsl.elementwise(
            f"{name}.folded", dsl.i32, lambda g: dsl.scale(g, factor, spare), gain
        )

        def element(i: dsl.Axis, j: dsl.Axis) -> dsl.Value:
            group, item = (i, j) if dimension else (j, i)
            normalized = dsl.scale(deviation(group, item), multiplier[group], shift[group])
            return dsl.scale(normalized, folded[j], bits - spare) + (offset[j] if centre else 0)

        return dsl.compute(name, x.shape, ACTIVATION.dtype, element)


def batch_norm(batch: int = 4, size: int = 14, channels: int = 64) -> dsl.Workload:
    """Batch normalization with the statistics of the batch, as in training."""
    x = dsl.input("x", (batch, size, size, channels), dsl.i8)
    y = normalize("batch_norm", dsl.reshape(x, (-1, channels)), 0)
    return dsl.Workload(dsl.reshape(y, x.shape))


def layer_norm(tokens: int = 64, width: int = 768) -> dsl.Workload:
    """Layer normalization of each token."""
    return dsl.Workload(normalize("layer_norm", dsl.input("x", (tokens, width), dsl.i8), 1))


def rms_norm(tokens: int = 64, width: int = 768) -> dsl.Workload:
    """RMS normalization of each token."""
    x = dsl.input("x", (tokens, width), dsl.i8)
    return dsl.Workload(normalize("rms_norm", x, 1, centre=False))
