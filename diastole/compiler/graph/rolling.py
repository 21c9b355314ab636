"""Rolling terms that were written out one by one into a reduction.

    3 x[i] + 5 x[i + 1] + 2 x[i + 3]   becomes   sum(x[i + r] w[r]), with w = [3, 5, 0, 2]

Terms are alike if they differ only in their literals and in the offsets of their indices. The
offsets must lie on a grid, whose sides become the reduced axes.
"""

import dataclasses
import functools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.indices import of_axis, substitute, with_operands
from diastole.compiler.dsl.tensors import constant
from diastole.compiler.graph import affine
from diastole.compiler.graph.algebra import multiply
from diastole.dsa import fixed
from diastole.dsa.fixed import Alu, Rounding
from diastole.dsa.isa import Combine

LEAST_TERMS = 3
MANY_TERMS = 10
"""From here on a reduction pays even if it needs a stage of its own, or has many zero weights."""
MOST_TERM_NODES = 32
_COMBINES = {Alu.ADD: Combine.ADD, Alu.SUB: Combine.ADD, Alu.MIN: Combine.MIN, Alu.MAX: Combine.MAX}


class _Term(NamedTuple):
    node: ir.Expr
    coefficient: int


def rolled(root: ir.Expr) -> ir.Expr:
    """`root`, an expression of the DSL, with reductions in place of its runs of like terms."""
    nodes = list(ir.walk(root))
    reads = Counter(node.tensor for node in nodes if isinstance(node, ir.Read))
    if max(reads.values(), default=0) < LEAST_TERMS:
        return root
    result = _rolled(nodes, LEAST_TERMS)
    # A stage holds one reduction, and a short second one is not worth another stage.
    too_many = _reductions(result) > max(1, _reductions(root))
    return _rolled(nodes, MANY_TERMS) if too_many else result


def _reductions(root: ir.Expr) -> int:
    """A reduction straight inside another becomes one with it."""
    found = (node for node in ir.walk(root) if isinstance(node, ir.Reduce))
    return sum(1 for node in found if not isinstance(node.body, ir.Reduce))


def _rolled(nodes: Sequence[ir.Expr], least_terms: int) -> ir.Expr:
    """The last of `nodes` with its terms rolled."""
    uses = Counter(operand for node in nodes for operand in node.operands())
    inner = {
        part.node
        for node in nodes
        for part in _parts(node)
        if uses[part.node] == 1 and _combine(part.node) is _combine(node)
    }
    done: dict[ir.Expr, ir.Expr] = {}
    sizes: dict[ir.Expr, int] = {}
    shared: dict[Hashable, tuple[ir.Axis, ...]] = {}
    for node in nodes:
        done[node] = with_operands(node, [done[operand] for operand in node.operands()])
        sizes[node] = 1 + sum(sizes[operand] for operand in node.operands())
        if (op := _combine(node)) is None or node in inner:
            continue
        alike: dict[Hashable, list[_Term]] = defaultdict(list)
        for term in _terms(node, inner):
            value = done[term.node]
            short = sizes[term.node] <= MOST_TERM_NODES
            value = _over_shared_axes(value, shared) if short else value
            alike[_pattern(value) if short else value].append(_Term(value, term.coefficient))
        terms: list[_Term] = []
        for group in alike.values():
            reduction = (
                _reduction(op, group)
                if len(group) >= least_terms or _suits_the_array(op, group)
                else None
            )
            terms += [reduction] if reduction else group
        if len(terms) < sum(map(len, alike.values())):
            values = (multiply(term.node, ir.Literal(term.coefficient)) for term in terms)
            done[node] = functools.reduce(functools.partial(ir.Binary, Alu[op.name]), values)
    return done[nodes[-1]]


def _combine(node: ir.Expr) -> Combine | None:
    """How a node combines its `_parts`, if it has any."""
    if isinstance(node, ir.Binary) and node.op in _COMBINES:
        return _COMBINES[node.op]
    return Combine.ADD if _parts(node) else None


def _parts(node: ir.Expr) -> list[_Term]:
    match node:
        case ir.Binary(op, a, b) if op in _COMBINES:
            return [_Term(a, 1), _Term(b, -1 if op is Alu.SUB else 1)]
        case ir.Binary(Alu.SHL, value, ir.Literal(bits)):
            return [_Term(value, 1 << (bits & 31))]
        case ir.Scale(value, ir.Literal(factor), ir.Literal(0), Rounding.FLOOR):
            return [_Term(value, factor)]
    return []


def _terms(root: ir.Expr, inner: set[ir.Expr]) -> list[_Term]:
    terms, pending = [], [_Term(root, 1)]
    while pending:
        node, coefficient = term = pending.pop()
        if node is not root and node not in inner:
            terms.append(term)
            continue
        for part in reversed(_parts(node)):
            pending.append(_Term(part.node, int(fixed.wrap(coefficient * part.coefficient))))
    return terms


def _over_shared_axes(node: ir.Expr, shared: dict[Hashable, tuple[ir.Axis, ...]]) -> ir.Expr:
    """An innermost reduction over the axes of the first one that had such extents."""
    if not isinstance(node, ir.Reduce) or any(isinstance(n, ir.Reduce) for n in ir.walk(node.body)):
        return node
    fresh = tuple(ir.Axis(axis.extent, axis.name) for axis in node.axes)
    axes = shared.setdefault(tuple(axis.extent for axis in fresh), fresh)
    renamed = dict(zip(node.axes, map(of_axis, axes), strict=True))
    return ir.Reduce(node.op, substitute(node.body, renamed), axes)


def _pattern(root: ir.Expr) -> Hashable:
    """Equal for terms that are alike."""
    numbers = {node: number for number, node in enumerate(ir.walk(root))}

    def shape_of(node: ir.Expr) -> tuple[object, ...]:
        if isinstance(node, ir.Read | ir.Position | ir.Literal):
            tensor = node.tensor if isinstance(node, ir.Read) else type(node)
            return tensor, *(frozenset(index.terms) for index in _indices(node))
        fields = (getattr(node, field.name) for field in dataclasses.fields(node))
        return type(node), *(numbers[it] if isinstance(it, ir.Expr) else it for it in fields)

    return tuple(map(shape_of, numbers))


def _indices(node: ir.Expr) -> tuple[ir.Index, ...]:
    if isinstance(node, ir.Position):
        return (node.index,)
    return node.indices if isinstance(node, ir.Read) else ()


class _Grid:
    """Axes of which the offsets of some terms are affine functions, and each term's place."""

    def __init__(self, offsets: ir.Array) -> None:
        """`offsets` has a row for each term and a column for each of their indices."""
        steps = offsets - offsets.min(axis=0)
        steps //= np.maximum(np.gcd.reduce(steps, axis=0), 1)
        self._basis = np.ones((len(offsets), 1), np.int64)
        for column in sorted(steps.T, key=np.max):
            wider = np.column_stack([self._basis, column])
            if np.linalg.matrix_rank(wider) == wider.shape[1]:
                self._basis = wider
        self.places = tuple(self._basis.T[1:])
        self.axes = tuple(ir.Axis(int(along.max()) + 1, "term") for along in self.places)
        self.shape = tuple(axis.extent for axis in self.axes)
        self.distinct = len(np.unique(self._basis, axis=0))

    def index(self, alike: Sequence[ir.Index]) -> ir.Index | None:
        """The index that is each of `alike` at its term's place, if there is one."""
        offsets = np.array([index.offset for index in alike])
        fitted = np.rint(np.linalg.lstsq(self._basis, offsets, rcond=None)[0]).astype(np.int64)
        if (self._basis @ fitted != offsets).any():
            return None
        start, *steps = fitted.tolist()
        moving = tuple((axis, step) for axis, step in zip(self.axes, steps, strict=True) if step)
        return ir.Index(alike[0].terms + moving, start)

    def table(self, values: Sequence[int]) -> ir.Expr:
        """At each place, the sum of the `values` of the terms that lie there."""
        table = np.zeros(self.shape, np.int64)
        np.add.at(table, self.places, values)
        tensor = constant(fixed.wrap(table), name="terms").node
        return ir.Read(tensor, tuple(map(affine.of, self.axes)))


def _reduction(op: Combine, terms: Sequence[_Term]) -> _Term | None:
    """One term that equals some like terms, if they fill enough of a grid."""
    walks = [list(ir.walk(term.node)) for term in terms]
    offsets = [[index.offset for node in walk for index in _indices(node)] for walk in walks]
    if not offsets[0]:
        return None
    grid = _Grid(np.array(offsets, np.int64))
    points = math.prod(grid.shape)
    if grid.distinct < LEAST_TERMS or points > grid.distinct * _most_points_per_term(op, terms):
        return None
    done: dict[ir.Expr, ir.Expr] = {}
    for alike in zip(*walks, strict=True):
        if (merged := _merged(alike, grid, done)) is None:
            return None
        done[alike[0]] = merged
    body, coefficients = done[terms[0].node], [term.coefficient for term in terms]
    evenly = len(set(coefficients)) == 1 and len(terms) == grid.distinct == points
    if op is not Combine.ADD or evenly:
        return _Term(ir.Reduce(op, body, grid.axes), coefficients[0])
    return _Term(ir.Reduce(op, multiply(body, grid.table(coefficients)), grid.axes), 1)


def _most_points_per_term(op: Combine, terms: Sequence[_Term]) -> int:
    """A sum may fill the holes of its grid with zero weights, which the array hardly feels."""
    node = terms[0].node
    if op is not Combine.ADD:
        return 1
    if len(terms) >= MANY_TERMS:
        return 4 if isinstance(node, ir.Read) else 2
    return 2 if _suits_the_array(op, terms) else 1


def _suits_the_array(op: Combine, terms: Sequence[_Term]) -> bool:
    node = terms[0].node
    is_int8 = isinstance(node, ir.Read) and node.tensor.dtype is ir.DType.I8
    return op is Combine.ADD and is_int8 and len(terms) >= LEAST_TERMS


def _merged(
    alike: Sequence[ir.Expr], grid: _Grid, done: Mapping[ir.Expr, ir.Expr]
) -> ir.Expr | None:
    """One node that stands for the corresponding nodes of all terms."""
    first = alike[0]
    if isinstance(first, ir.Literal):
        values = [node.value for node in alike if isinstance(node, ir.Literal)]
        if len(set(values)) == 1:
            return first
        return grid.table(values) if grid.distinct == len(alike) else None
    found = [grid.index(column) for column in zip(*map(_indices, alike), strict=True)]
    indices = tuple(index for index in found if index is not None)
    if len(indices) < len(found):
        return None
    if isinstance(first, ir.Position):
        return ir.Position(indices[0])
    if not isinstance(first, ir.Read):
        return with_operands(first, [done[operand] for operand in first.operands()])
    pads = {node.pad for node in alike if isinstance(node, ir.Read) and node.pad is not None}
    # The parts of a concatenation never overlap, and slicing serves them better.
    side_by_side = any(
        abs(step) >= size and axis in grid.axes
        for index, size in zip(indices, first.tensor.shape, strict=True)
        for axis, step in index.terms
    )
    return (
        None if len(pads) > 1 or side_by_side else ir.Read(first.tensor, indices, min(pads or {0}))
    )
