"""Finding sums of products whose factors the array can take, whole or in int8 pieces."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.ranges import narrowest_type
from diastole.compiler.graph.algebra import factors_of_sum, known_bounds, literal, simplify
from diastole.compiler.graph.folding import is_constant
from diastole.compiler.graph.stages import Ref, free_axes, points
from diastole.dsa.fixed import Alu

I8, I16 = ir.DType.I8, ir.DType.I16
SHORT_SUM, FEW_FILTERS = 32, 16
"""Up to either, a second pass of the array is cheaper than summing the input for a zero point."""


class Pieces(enum.Enum):
    """How a value is made of int8 values."""

    WHOLE = enum.auto()
    HALVES = enum.auto()
    """The sum of two."""
    PLANES = enum.auto()
    """256 times one, plus another."""


@dataclass(frozen=True)
class Factor:
    """`value + offset`, where the offset is the same in the whole sum."""

    value: ir.Expr
    offset: ir.Expr
    pieces: Pieces


def product_of(reduction: ir.Reduce, *, pieces: bool = True) -> tuple[Factor, Factor] | None:
    """The input and the weights, if `reduction` is a sum of products of up to 16 bits each.

    Without `pieces`, each must be an int8 less a zero point.
    """
    parts = factors_of_sum(reduction)
    if parts is None:
        return None
    free = free_axes(reduction.body)
    x, w = (factor_of(part, free, reduction.axes) for part in parts)
    if x is None or w is None:
        return None
    first, second = _like_weights(x), _like_weights(w)
    if first > second or (first == second == (False, False) and free[parts[0]] < free[parts[1]]):
        x, w, parts = w, x, parts[::-1]
    if not pieces:
        return (x, w) if x.pieces is w.pieces is Pieces.WHOLE else None
    if is_constant(parts[1]) and (w.pieces is Pieces.PLANES or literal(w.offset) != 0):
        low, high = known_bounds(parts[1])
        filters = points(free[parts[1]].difference(free[parts[0]], reduction.axes))
        cheaper = points(reduction.axes) <= SHORT_SUM or filters <= FEW_FILTERS
        if low >= 2 * I8.low and high <= 2 * I8.high and (cheaper or w.pieces is Pieces.PLANES):
            w = Factor(parts[1], ir.Literal(0), Pieces.HALVES)
    return x, w


def _like_weights(factor: Factor) -> tuple[bool, bool]:
    """Whether it reads only constants, and whether it is free of windows and padding."""
    refs = [node for node in ir.walk(factor.value) if isinstance(node, Ref)]
    windowed = any(ref.guards or len(ref.axes) > len(ref.shape) for ref in refs)
    return all(isinstance(ref.tensor, ir.Constant) for ref in refs), not windowed


def factor_of(
    node: ir.Expr, free: Mapping[ir.Expr, frozenset[ir.Axis]], reduced: tuple[ir.Axis, ...]
) -> Factor | None:
    if free[node].isdisjoint(reduced):
        return None
    offset: ir.Expr = ir.Literal(0)
    if is_constant(node) and narrowest_type(known_bounds(node)) is I8:
        return Factor(node, offset, Pieces.WHOLE)
    while isinstance(node, ir.Binary) and node.op in (Alu.ADD, Alu.SUB):
        if free[node.b].isdisjoint(reduced):
            offset, node = ir.Binary(node.op, offset, node.b), node.a
        elif node.op is Alu.ADD and free[node.a].isdisjoint(reduced):
            offset, node = ir.Binary(Alu.ADD, offset, node.a), node.b
        else:
            break
    low, high = known_bounds(node)
    for pieces, least, most in (
        (Pieces.WHOLE, I8.low, I8.high),
        (Pieces.PLANES, I16.low + I8.low, I16.high + I8.low),
    ):
        if high - low <= most - least:
            centre = min(max(high - most, 0), low - least)
            value = ir.Binary(Alu.SUB, node, ir.Literal(centre))
            offset = ir.Binary(Alu.ADD, offset, ir.Literal(centre))
            return Factor(simplify(value) if centre else node, simplify(offset), pieces)
    return None
