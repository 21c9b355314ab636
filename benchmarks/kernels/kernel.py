"""What the benchmark's kernels are written with."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from diastole import dsl

Array = npt.NDArray[Any]


class Kernel:
    """One computation in NumPy, and in one or more spellings of the DSL.

    `reference` takes the inputs as int64, in the order of their declaration. Its result is
    saturated to the type of the spellings.
    """

    def __init__(self, reference: Callable[..., Array], **spellings: dsl.Tensor) -> None:
        self.reference = reference
        self.spellings = {name: dsl.Workload(result) for name, result in spellings.items()}


def result(
    shape: Sequence[int], dtype: dsl.DType, function: Callable[..., dsl.Operand]
) -> dsl.Tensor:
    return dsl.compute("y", shape, dtype, function)


def coefficients(*shape: int, most: int = 127) -> Array:
    """The same random integers every time."""
    return np.random.default_rng(shape).integers(-most, most + 1, shape)


def windows(array: Array, *shape: int) -> Array:
    """Every window over the first dimensions, which become the last."""
    along: Any = tuple(range(len(shape)))
    return np.lib.stride_tricks.sliding_window_view(array, shape, along)
