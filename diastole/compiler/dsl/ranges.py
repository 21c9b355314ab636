"""Interval analysis: inclusive bounds of indices, expressions and tensors.

Bounds hold for every input, and finding them never builds a lazy constant.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from diastole.compiler.dsl import indices, ir
from diastole.dsa import fixed
from diastole.dsa.fixed import INT32_MAX, INT32_MIN, Alu, Rounding
from diastole.dsa.isa import Combine

Bounds = tuple[int, int]
ANY_INT32: Bounds = (INT32_MIN, INT32_MAX)
_MOST_POINTS_TO_ENUMERATE = 1 << 22
_tensor_bounds: WeakKeyDictionary[ir.Tensor, Bounds] = WeakKeyDictionary()


@dataclass(frozen=True)
class Bounded:
    """The `make` of a constant whose least and greatest values are known without building it."""

    make: Callable[[], ir.Array]
    bounds: Bounds
    levels: tuple[int, ...] = ()
    """All values that it can hold, if a table says which they are."""

    def __call__(self) -> ir.Array:
        return self.make()


def index_bounds(index: ir.Index) -> Bounds:
    """Exact for an affine index. With // or % they can be wider than what it reaches."""
    return indices.interval(index)


def exact_index_bounds(index: ir.Index) -> Bounds:
    """Like `index_bounds`, but tries every point of an index with // or % unless it is huge."""
    axes = indices.axes_of(index)
    extents = [axis.extent for axis in axes]
    if indices.is_affine(index) or math.prod(extents) > _MOST_POINTS_TO_ENUMERATE:
        return index_bounds(index)
    positions = dict(zip(axes, np.indices(extents, sparse=True), strict=True))
    values = indices.values_of(index, positions)
    return int(values.min()), int(values.max())


def expression_bounds(root: ir.Expr) -> Bounds:
    return node_bounds(root)[root]


def node_bounds(root: ir.Expr) -> dict[ir.Expr, Bounds]:
    """The bounds of every node under `root`."""
    known: dict[ir.Expr, Bounds] = {}
    for node in ir.walk(root):
        known[node] = from_operands(node, known)
    return known


def from_operands(node: ir.Expr, known: Mapping[ir.Expr, Bounds]) -> Bounds:
    """The bounds of one node, given those of its operands."""
    low, high = _before_wrapping(node, known)
    return (low, high) if low >= INT32_MIN and high <= INT32_MAX else ANY_INT32


def tensor_bounds(tensor: ir.Tensor) -> Bounds:
    """The bounds of the elements of `tensor`, often narrower than its type."""
    pending = [tensor]
    while pending:
        top = pending.pop()
        if top in _tensor_bounds:
            continue
        sources = () if isinstance(top, ir.Iterated) else top.sources()
        unknown = [source for source in sources if source not in _tensor_bounds]
        if unknown:
            pending += [top, *unknown]
        else:
            _tensor_bounds[top] = _from_sources(top)
    return _tensor_bounds[tensor]


def magnitude(bounds: Bounds) -> int:
    """The largest absolute value within `bounds`."""
    return max(-bounds[0], bounds[1])


def narrowest_type(bounds: Bounds) -> ir.DType | None:
    """The smallest type that holds `bounds`, if any does."""
    return next(
        (kind for kind in ir.DType if kind.low <= bounds[0] <= bounds[1] <= kind.high), None
    )


def _from_sources(tensor: ir.Tensor) -> Bounds:
    of_type = (tensor.dtype.low, tensor.dtype.high)
    match tensor:
        case ir.Computed():
            return clamped(expression_bounds(tensor.body), of_type)
        case ir.Reshaped() | ir.Gathered():
            return _tensor_bounds[tensor.source]
        case ir.Updated():
            return _hull(_tensor_bounds[tensor.source] + _tensor_bounds[tensor.part])
        case ir.Constant(make=Bounded(bounds=bounds)):
            return bounds
    return of_type


def _hull(values: Iterable[int]) -> Bounds:
    listed = list(values)
    return min(listed), max(listed)


def clamped(bounds: Bounds, limits: Bounds) -> Bounds:
    return _hull(min(max(end, limits[0]), limits[1]) for end in bounds)


def _before_wrapping(node: ir.Expr, known: Mapping[ir.Expr, Bounds]) -> Bounds:
    match node:
        case ir.Literal():
            return node.value, node.value
        case ir.Position():
            return index_bounds(node.index)
        case ir.Read():
            bounds = tensor_bounds(node.tensor)
            return bounds if node.pad is None else _hull((*bounds, node.pad))
        case ir.Binary():
            return _of_alu(node.op, known[node.a], known[node.b])
        case ir.Scale():
            return _of_scale(node, known)
        case ir.Select():
            return _hull(known[node.chosen] + known[node.otherwise])
        case ir.Lookup():
            low, high = clamped(known[node.index], (node.first, node.first + len(node.table) - 1))
            return _hull(node.table[low - node.first : high - node.first + 1])
        case ir.Reduce():
            terms = math.prod(axis.extent for axis in node.axes) if node.op is Combine.ADD else 1
            return known[node.body][0] * terms, known[node.body][1] * terms
    raise TypeError(f"{node!r} is not an expression")


def _of_alu(op: Alu, a: Bounds, b: Bounds) -> Bounds:
    match op:
        case Alu.PASS:
            return a
        case Alu.ADD:
            return a[0] + b[0], a[1] + b[1]
        case Alu.SUB:
            return a[0] - b[1], a[1] - b[0]
        case Alu.RSUB:
            return b[0] - a[1], b[1] - a[0]
        case Alu.MIN:
            return min(a[0], b[0]), min(a[1], b[1])
        case Alu.MAX:
            return max(a[0], b[0]), max(a[1], b[1])
        case Alu.AND if a[0] >= 0 or b[0] >= 0:
            return 0, min(high for low, high in (a, b) if low >= 0)
        case Alu.AND | Alu.OR | Alu.XOR:
            limit = 1 << max(~a[0], a[1], ~b[0], b[1]).bit_length()
            return 0 if a[0] >= 0 and b[0] >= 0 else -limit, limit - 1
        case Alu.SHL:
            amounts = b if b[0] >= 0 and b[1] <= 31 else (0, 31)
            return _hull(end << amount for end in a for amount in amounts)
        case Alu.CLZ:
            return _hull(32 - end.bit_length() for end in a) if a[0] >= 0 else (0, 32)
    return 0, 1


def _of_scale(node: ir.Scale, known: Mapping[ir.Expr, Bounds]) -> Bounds:
    products = _hull(a * b for a in known[node.value] for b in known[node.multiplier])
    if node.value is node.multiplier:
        products = (max(products[0], 0), products[1])
    least, most = known[node.shift]
    shifts = (least, most) if least >= 0 and most <= 63 else (0, 63)
    if node.rounding is Rounding.FLOOR:
        return _hull(product >> shift for product in products for shift in shifts)
    if least == most:
        low, high = fixed.scale(products, 1, least, node.rounding).tolist()
        return low, high
    floors = [product >> shift for product in products for shift in shifts]
    return clamped((min(floors), max(floors) + 1), ANY_INT32)
