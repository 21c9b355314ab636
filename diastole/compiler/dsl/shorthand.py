"""Whole-tensor operations. They are written with `compute`, and the compiler sees nothing else."""

import functools
import itertools
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.arithmetic import reduce_sum
from diastole.compiler.dsl.diagnostics import refusal
from diastole.compiler.dsl.tensors import (
    Tensor,
    checked_dimension,
    checked_tensor,
    compute,
    current_layer,
    layer,
)
from diastole.compiler.dsl.values import Axis, Index, Operand, Value, axis

_SUBSCRIPTS = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")
_Term = tuple[Tensor, list[str]]
"""An operand of `einsum` and its labels."""


def broadcast_read(tensor: Tensor, position: Sequence[Index]) -> Value:
    """The element of `tensor` that NumPy's broadcasting puts at `position` of a larger shape."""
    trailing = zip(tensor.shape, position[len(position) - tensor.ndim :], strict=True)
    return tensor[tuple(index if size > 1 else 0 for size, index in trailing)]


def elementwise(
    name: str, dtype: ir.DType, function: Callable[..., Operand], *tensors: Tensor
) -> Tensor:
    """`function` of the corresponding elements of `tensors`, which broadcast as in NumPy."""
    shapes = [checked_tensor(tensor, f"An operand of {name!r}").shape for tensor in tensors]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise refusal(f"The operands of {name!r} do not broadcast together: {shapes}.") from None
    return compute(
        name, shape, dtype, lambda *at: function(*(broadcast_read(item, at) for item in tensors))
    )


def transpose(
    tensor: Tensor, order: Sequence[int] | None = None, *, name: str | None = None
) -> Tensor:
    """Dimension `d` of the result is dimension `order[d]` of `tensor`. The default reverses."""
    dimensions = list(range(checked_tensor(tensor, "What is transposed").ndim))
    permutation = dimensions[::-1] if order is None else list(order)
    if sorted(permutation) != dimensions:
        raise refusal(f"{order} is not an order of the dimensions {dimensions} of {tensor.name!r}.")
    return compute(
        name or f"{tensor.name}_transposed",
        [tensor.shape[dimension] for dimension in permutation],
        tensor.dtype,
        lambda *at: tensor[tuple(at[permutation.index(dimension)] for dimension in dimensions)],
    )


def concatenate(
    tensors: Sequence[Tensor], dimension: int = 0, *, name: str = "concatenated"
) -> Tensor:
    """`tensors` end to end along `dimension`, in the widest of their types."""
    shapes = [checked_tensor(tensor, f"A part of {name!r}").shape for tensor in tensors]
    rank = len(shapes[0]) if shapes else 0
    along = checked_dimension(dimension, rank, "The dimension to join along")
    if len({(len(shape), shape[:along], shape[along + 1 :]) for shape in shapes}) > 1:
        raise refusal(f"The parts of {name!r} may differ only in dimension {along}: {shapes}.")
    *starts, total = itertools.accumulate((shape[along] for shape in shapes), initial=0)

    def element(*at: Axis) -> Value:
        parts = (
            tensor.padded(0)[(*at[:along], at[along] - start, *at[along + 1 :])]
            for tensor, start in zip(tensors, starts, strict=True)
        )
        return functools.reduce(operator.add, parts)

    dtype = max((tensor.dtype for tensor in tensors), key=lambda kind: kind.size_bytes)
    return compute(name, (*shapes[0][:along], total, *shapes[0][along + 1 :]), dtype, element)


def einsum(
    subscripts: str, *tensors: Tensor, dtype: ir.DType = ir.DType.I32, name: str = "einsum"
) -> Tensor:
    """A sum of products in NumPy's notation, such as "bij,bjk->bik".

    More than two operands are summed pair by pair where that saves work.
    """
    if not isinstance(subscripts, str):
        raise refusal('dsl.einsum takes its subscripts first, as in "ij,jk->ik".')
    shapes = [checked_tensor(tensor, "An operand of dsl.einsum").shape for tensor in tensors]
    operands, result = _parse(subscripts, shapes)
    extents: dict[str, int] = {}
    for labels, shape in zip(operands, shapes, strict=True):
        for label, size in zip(labels, shape, strict=True):
            if size != 1 and extents.get(label, 1) not in (1, size):
                raise refusal(f"In {subscripts!r}, {label} is both {extents[label]} and {size}.")
            extents[label] = max(size, extents.get(label, 1))
    if len(set(result)) < len(result) or not set(result) <= set(extents):
        raise refusal(f"Each result label of {subscripts!r} must be an operand's, and appear once.")
    terms = list(zip(tensors, operands, strict=True))
    with layer(current_layer() or name):
        while pair := _cheaper_pair(terms, result, extents):
            first, kept = pair
            rest = [term for number, term in enumerate(terms) if number not in first]
            part = _contract(f"{name}_part", [terms[n] for n in first], kept, extents, ir.DType.I32)
            terms = [(part, kept), *rest]
    return _contract(name, terms, result, extents, dtype)


def _cheaper_pair(
    terms: Sequence[_Term], result: Sequence[str], extents: Mapping[str, int]
) -> tuple[tuple[int, int], list[str]] | None:
    """Two terms that save work if they are summed first, and the labels that they leave."""
    best, least = None, math.prod(extents[label] for label in _labels(terms))
    for pair in itertools.combinations(range(len(terms)), 2) if len(terms) > 2 else ():
        own = _labels([terms[number] for number in pair])
        others = {*result, *_labels([term for n, term in enumerate(terms) if n not in pair])}
        work = sum(math.prod(extents[label] for label in labels) for labels in (own, others))
        kept = [label for label in own if label in others]
        if kept and len(kept) < len(own) and work < least:
            best, least = (pair, kept), work
    return best


def _labels(terms: Sequence[_Term]) -> list[str]:
    return list(dict.fromkeys(label for _, labels in terms for label in labels))


def _contract(
    name: str,
    terms: Sequence[_Term],
    result: Sequence[str],
    extents: Mapping[str, int],
    dtype: ir.DType,
) -> Tensor:
    summed = {it: axis(extents[it], it) for it in _labels(terms) if it not in result}

    def element(*at: Axis) -> Value:
        axes = {**summed, **dict(zip(result, at, strict=True))}
        factors = (
            broadcast_read(tensor, [axes[label] for label in labels]) for tensor, labels in terms
        )
        return reduce_sum(functools.reduce(operator.mul, factors), over=tuple(summed.values()))

    return compute(name, [extents[label] for label in result], dtype, element)


def _parse(subscripts: str, shapes: list[tuple[int, ...]]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand and of the result, with `...` spelled out."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    groups = left.split(",")
    if len(groups) != len(shapes) or not all(map(_SUBSCRIPTS.fullmatch, [*groups, right])):
        raise refusal(
            f'{subscripts!r} needs letters for each of {len(shapes)} operands, as in "ij,jk->ik".'
        )
    operands, most_hidden = [], 0
    for group, shape in zip(groups, shapes, strict=True):
        hidden = len(shape) - len(group.replace("...", ""))
        if hidden < 0 or (hidden and "..." not in group):
            raise refusal(f"In {subscripts!r}, {group!r} does not match the shape {shape}.")
        operands.append(_spell(group, hidden))
        most_hidden = max(most_hidden, hidden)
    if not arrow:
        once = (letter for letter in left if letter.isalpha() and left.count(letter) == 1)
        right = "..." + "".join(sorted(once))
    return operands, _spell(right, most_hidden)


def _spell(group: str, hidden: int) -> list[str]:
    before, dots, after = group.partition("...")
    return [*before, *(f"batch{n}" for n in reversed(range(hidden)) if dots), *after]
