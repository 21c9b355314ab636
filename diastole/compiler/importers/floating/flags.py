"""Masks and conditions: values with a few possible numbers, which stay exact however large."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from diastole import dsl
from diastole.compiler.importers.floating import ops
from diastole.compiler.importers.floating.graph import Value
from diastole.compiler.importers.floating.linear import Linear, Stored, Term, grid_for
from diastole.compiler.importers.floating.masks import MAX_LEVELS, combinations, few_levels
from diastole.compiler.importers.floating.ops import Array

BINARY = np.array([0.0, 1.0])
_LARGEST = 1e38
"""What stands for an infinite level in arithmetic."""


@dataclass(frozen=True)
class Flags:
    """Element `i` of `codes` stands for `levels[i]`."""

    codes: dsl.Tensor
    levels: Array

    def linear(self, name: str, shape: ops.Shape) -> Linear:
        levels = self.levels.clip(-_LARGEST, _LARGEST)
        if len(levels) <= 2:
            term = Term(self.codes, np.asarray(levels[-1] - levels[0]), 0, 1)
            return Linear(shape, (term,), np.asarray(levels[0]))
        grid = grid_for((levels.min(), levels.max()), dsl.i16)
        stored = Stored(self.mapped(name, grid.quantize(levels), dsl.i16), grid)
        return stored.linear().plus(Linear(shape, ()))

    def mapped(self, name: str, entries: Array, dtype: dsl.DType = dsl.i8) -> dsl.Tensor:
        """The tensor that holds `entries[i]` for each code `i`."""
        integers = entries.astype(np.int64).tolist()
        if dtype is dsl.i8 and integers == list(range(len(integers))):
            return self.codes
        return dsl.elementwise(name, dtype, lambda code: dsl.lookup(integers, code), self.codes)


def of_constant(name: str, value: Value) -> Flags | None:
    if (levels := few_levels(value)) is None:
        return None
    codes = np.searchsorted(levels, ops.compact(value.data)).astype(np.int8)
    return Flags(dsl.constant(codes, name=name), levels)


def combine(name: str, op: ops.Op, operands: Sequence[Flags]) -> Flags | None:
    """An elementwise operator on flags, unless its result has too many levels to be flags."""
    counts = [len(operand.levels) for operand in operands]
    if math.prod(counts) > 127:
        return None
    results = combinations(op, [operand.levels for operand in operands])
    varying = [operand for operand in operands if len(operand.levels) > 1] or operands[:1]
    if len(varying) == 1:
        return Flags(varying[0].codes, results)
    levels, entries = np.unique(results, return_inverse=True)
    if len(levels) > MAX_LEVELS:
        return None

    def element(*codes: dsl.Value) -> dsl.Value:
        index = codes[0]
        for code, operand in zip(codes[1:], varying[1:], strict=True):
            index = index * len(operand.levels) + code
        return dsl.lookup(entries.tolist(), index)

    return Flags(dsl.elementwise(name, dsl.i8, element, *(x.codes for x in varying)), levels)
