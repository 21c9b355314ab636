"""The quantizer's integers as tensors of the DSL.

The layers are one loop, so that a program, and the time to compile it, does not grow with their
number. Each of their constants is a stack with a row for each layer.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt

from diastole import dsl
from diastole.compiler.importers.language import formats
from diastole.compiler.importers.language.architecture import Architecture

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

    def padded(self, name: str, shape: tuple[int, int], dtype: dsl.DType) -> dsl.Tensor:
        """A stack whose rows are filled up with zeros."""

        def make() -> npt.NDArray[Any]:
            stack = np.zeros(shape, dtype.value)
            if self.integers:
                rows = self.integers[name].reshape(len(stack), -1)
                stack[:, : rows.shape[1]] = rows
            return stack

        if name not in self._tensors:
            self._tensors[name] = dsl.lazy_constant(name, shape, dtype, make)
        return self._tensors[name]

    def number(self, name: str) -> dsl.Operand:
        return int(self.integers[name]) if self.integers else _PLACEHOLDER_NUMBER


class LayerConstants(Constants):
    """One layer's rows of the stacks.

    A loop needs its stacks before its step is written. So the step is first written with stand-ins
    for the rows, which collects the `stacks`, and then again with the loop's own `rows`.
    """

    def __init__(self, whole: Constants, sizes: Architecture) -> None:
        super().__init__(whole.integers)
        self._whole, self._layers = whole, sizes.layers
        widest = max(sizes.hidden_width, sizes.width, sizes.heads * sizes.head_width)
        self._vector_bytes = widest * dsl.i32.size_bytes
        self._group_scale_bytes = widest * sizes.width // formats.GROUP
        self.stacks: dict[str, dsl.Tensor] = {}
        self.rows: dict[str, dsl.Tensor] = {}

    def tensor(
        self, name: str, shape: tuple[int, ...], dtype: dsl.DType = dsl.i16, bounds: Bounds = None
    ) -> dsl.Tensor:
        """The loop needs an address register for each length of row, and there are few.

        So the rows of all vectors are padded to one length, and those of group scales to another.
        """
        if name.endswith("/weights"):
            return self.row(name, self._whole.tensor(name, (self._layers, *shape), dtype, bounds))
        row_bytes = self._group_scale_bytes if dtype is dsl.i8 else self._vector_bytes
        length = max(row_bytes // dtype.size_bytes, math.prod(shape))
        row = self.row(name, self._whole.padded(name, (self._layers, length), dtype))
        return dsl.reshape(dsl.compute(name, (math.prod(shape),), dtype, lambda i: row[i]), shape)

    def number(self, name: str) -> dsl.Operand:
        return self.row(name, self._whole.tensor(name, (self._layers, 1)))[0]

    def row(self, name: str, stack: dsl.Tensor) -> dsl.Tensor:
        if name not in self.rows:
            self.stacks[name] = stack
            self.rows[name] = dsl.input(name, stack.shape[1:], stack.dtype)
        return self.rows[name]
