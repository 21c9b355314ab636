"""Indices as addresses: strides, splitting and reshaping."""

import math
from collections.abc import Sequence

from diastole.compiler.dsl.indices import combine, interval
from diastole.compiler.dsl.ir import Axis, Index


def of(axis: Axis) -> Index:
    """The index that is just `axis`. An axis of extent 1 is the constant 0."""
    return Index(((axis, 1),)) if axis.extent > 1 else Index()


def shifted(index: Index, by: int) -> Index:
    return Index(index.terms, index.offset + by)


def row_major(shape: Sequence[int]) -> list[int]:
    """The stride of each dimension, in elements."""
    strides = [1] * len(shape)
    for position in range(len(shape) - 1, 0, -1):
        strides[position - 1] = strides[position] * shape[position]
    return strides


def flatten(indices: Sequence[Index], shape: Sequence[int]) -> Index:
    return combine(zip(indices, row_major(shape), strict=True))


def within(index: Index, bound: int) -> bool:
    low, high = interval(index)
    return low >= 0 and high < bound


def outside(index: Index, bound: int) -> bool:
    """Whether no value of `index` is from 0 to `bound - 1`."""
    low, high = interval(index)
    return high < 0 or low >= bound


def coefficients(index: Index) -> dict[Axis, int]:
    """The factor of each axis in an index that does not divide."""
    return {term: factor for term, factor in index.terms if isinstance(term, Axis)}


def split(axis: Axis, factor: int) -> tuple[Axis, Axis, Index]:
    """An outer axis, an inner one of extent `factor`, and `axis` in their terms."""
    outer, inner = Axis(axis.extent // factor, axis.name), Axis(factor, axis.name)
    return outer, inner, combine([(of(outer), factor), (of(inner), 1)])


def reindex(
    indices: Sequence[Index], shape: Sequence[int], new_shape: Sequence[int]
) -> list[Index] | None:
    """The same element under `new_shape`, if affine indices can say so. No dimension is 1."""
    result: list[Index] = []
    old = new = 0
    while old < len(shape):
        old_end, new_end = old + 1, new + 1
        while (have := math.prod(shape[old:old_end])) != (
            want := math.prod(new_shape[new:new_end])
        ):
            if have < want:
                old_end += 1
            else:
                new_end += 1
        flat = flatten(indices[old:old_end], shape[old:old_end])
        digits = [flat] if new_end == new + 1 else _digits(flat, new_shape[new:new_end])
        if digits is None:
            return None
        result += digits
        old, new = old_end, new_end
    return result


def _digits(flat: Index, shape: Sequence[int]) -> list[Index] | None:
    def digit(value: int, stride: int, extent: int) -> int:
        return abs(value) // stride % extent * (1 if value > 0 else -1)

    if not within(flat, math.prod(shape)):
        return None
    digits = []
    for stride, extent in zip(row_major(shape), shape, strict=True):
        terms = tuple((term, digit(c, stride, extent)) for term, c in flat.terms)
        index = Index(tuple(item for item in terms if item[1]), digit(flat.offset, stride, extent))
        if not within(index, extent):
            return None
        digits.append(index)
    return digits
