"""The quantizer's integers as tensors of the DSL.

The layers are one loop, so that a program, and the time to compile it, does not grow with their
number. Each of their constants is a stack with a row for each layer.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt

from diastole import dsl

Bounds = tuple[int, int] | None
_PLACEHOLDER_NUMBER = 21


class Constants:
    """Each tensor is made once. Without `integers` they are placeholders, for timing."""

    def __init__(self, integers: Mapping[str, npt.NDArray[Any]] | None) -> None:
        self.integers = integers
        self._tensors: dict[str, dsl.Tensor] = {}

    @property
    def root_epsilon(self) -> int:
        """In steps of the stream."""
        return int(self.integers["root_epsilon"]) if self.integers else _PLACEHOLDER_NUMBER

    def tensor(
        self, name: str, shape: tuple[int, ...], dtype: dsl.DType = dsl.i16, bounds: Bounds = None
    ) -> dsl.Tensor:
        if name not in self._tensors:
            make: Callable[[], npt.NDArray[Any]] = partial(np.zeros, shape, dtype.value)
            if self.integers:
                make = partial(np.reshape, self.integers[name], shape)
            self._tensors[name] = dsl.lazy_constant(name, shape, dtype, make, bounds=bounds)
        return self._tensors[name]

    def number(self, name: str) -> dsl.Operand:
        return int(self.integers[name]) if self.integers else _PLACEHOLDER_NUMBER


class LayerConstants(Constants):
    """One layer's rows of the stacks.

    A loop needs its stacks before its step is written. So the step is first written with stand-ins
    for the rows, which collects the `stacks`, and then again with the loop's own `rows`.
    """

    def __init__(self, whole: Constants, layers: int) -> None:
        super().__init__(whole.integers)
        self._whole, self._layers = whole, layers
        self.stacks: dict[str, dsl.Tensor] = {}
        self.rows: dict[str, dsl.Tensor] = {}

    def tensor(
        self, name: str, shape: tuple[int, ...], dtype: dsl.DType = dsl.i16, bounds: Bounds = None
    ) -> dsl.Tensor:
        return self.row(name, self._whole.tensor(name, (self._layers, *shape), dtype, bounds))

    def number(self, name: str) -> dsl.Operand:
        return self.tensor(name, (1,))[0]

    def row(self, name: str, stack: dsl.Tensor) -> dsl.Tensor:
        if name not in self.rows:
            self.stacks[name] = stack
            self.rows[name] = dsl.input(name, stack.shape[1:], stack.dtype)
        return self.rows[name]
