"""Multiplying sums out, so that the int8 products hidden in them reach the array.

Arithmetic wraps, so it is a ring, and these rewrites are exact:

    sum((a - b)(a - b)) = sum(aa) - 2 sum(ab) + sum(bb)
    sum(x[j, l] b[j] c[l]) = sum(b[j] sum(x[j, l] c[l]))
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence

from diastole.compiler.dsl import ir
from diastole.compiler.graph.algebra import is_flag, multiply, simplify
from diastole.compiler.graph.factors import Factor, Pieces, factor_of, product_of
from diastole.compiler.graph.stages import Ref, free_axes, points, transform
from diastole.compiler.graph.windows import slides
from diastole.dsa import fixed
from diastole.dsa.fixed import Alu, Rounding
from diastole.dsa.isa import Combine

MOST_TERMS, MOST_FACTORS = 12, 6
MOST_ARRAY_GAIN = 16
"""How many times as fast as the vector engine a typical array is, given the reuse."""
STORING_WORK = 3
"""What it costs to write an int32 and read it again, in vector operations."""

Polynomial = dict[tuple[ir.Expr, ...], int]
"""Products of factors, each with its coefficient."""


def multiplied_out(body: ir.Expr) -> ir.Expr:
    """`body` with each sum rewritten, where that at least halves its work on any usual machine."""
    if not any(_is_candidate(node) for node in ir.walk(body)):
        return body
    return simplify(transform(body, _rewritten))


def _is_candidate(node: ir.Expr) -> bool:
    summed = isinstance(node, ir.Reduce) and node.op is Combine.ADD
    return summed and any(part.operands() for part in node.operands()[0].operands())


def _rewritten(node: ir.Expr) -> ir.Expr:
    if not isinstance(node, ir.Reduce) or not _is_candidate(node):
        return node
    pair = product_of(node)
    if pair and all(factor.pieces is not Pieces.PLANES for factor in pair):
        return node
    terms = _expanded(node.body, node.axes)
    parts = [
        multiply(_summed(factors, node.axes), ir.Literal(int(fixed.wrap(coefficient % 2**32))))
        for factors, coefficient in terms.items()
    ]
    total = functools.reduce(functools.partial(ir.Binary, Alu.ADD), parts)
    return total if 2 * _work(total) <= _work(node) else node


def _expanded(root: ir.Expr, reduced: tuple[ir.Axis, ...]) -> Polynomial:
    free = free_axes(root)
    place = {node: number for number, node in enumerate(free)}
    done: dict[ir.Expr, Polynomial] = {}

    def product(a: Polynomial, b: Polynomial) -> Polynomial:
        terms: Counter[tuple[ir.Expr, ...]] = Counter()
        for (first, m), (second, n) in itertools.product(a.items(), b.items()):
            terms[tuple(sorted(first + second, key=place.__getitem__))] += m * n
        return dict(terms)

    def opened(node: ir.Expr) -> Polynomial | None:
        match node:
            case ir.Binary(Alu.ADD | Alu.SUB, a, b):
                sign = 1 if node.op is Alu.ADD else -1
                both = {**done[a], **done[b]}
                return {t: done[a].get(t, 0) + sign * done[b].get(t, 0) for t in both}
            case ir.Binary(Alu.SHL, a, ir.Literal(shift)) if 0 <= shift < 32:
                return product(done[a], {(): 1 << shift})
            case ir.Scale(a, b, ir.Literal(0), Rounding.FLOOR):
                return product(done[a], done[b])
            case ir.Select(flag, chosen, ir.Literal(0)) if is_flag(flag):
                return product({(flag,): 1}, done[chosen])
        return None

    for node in free:
        if isinstance(node, ir.Literal):
            done[node] = {(): node.value}
            continue
        terms = None if free[node].isdisjoint(reduced) else opened(node)
        small = terms and len(terms) <= MOST_TERMS and max(map(len, terms)) <= MOST_FACTORS
        # The array takes a value less its zero point as it is.
        factor = None if node is root else factor_of(node, free, reduced)
        stays = not small or (factor and _is_plain(factor))
        done[node] = terms if terms and not stays else {(node,): 1}
    return done[root]


def _is_plain(factor: Factor) -> bool:
    """Whether nothing is gained by opening it: it is int8, or else a read."""
    refs = [node for node in ir.walk(factor.value) if isinstance(node, Ref)]
    return factor.pieces is Pieces.WHOLE or (len(refs) == 1 and not _has_product(factor.value))


def _has_product(root: ir.Expr) -> bool:
    return any(isinstance(node, ir.Scale) for node in ir.walk(root))


def _summed(factors: Sequence[ir.Expr], reduced: tuple[ir.Axis, ...]) -> ir.Expr:
    """Sum over each group of axes only the factors that depend on them, the fewest first."""
    left, axes = list(factors), list(reduced)
    while axes:
        users = {axis: [f for f in left if axis in _axes(f)] for axis in axes}
        inner = min(users.values(), key=lambda some: (len(some) > 2, points(_axes(*some))))
        own = tuple(axis for axis in axes if users[axis] == inner)
        axes = [axis for axis in axes if axis not in own]
        total = ir.Reduce(Combine.ADD, _product(_merged(inner)), own)
        left = [*(factor for factor in left if factor not in inner), simplify(total)]
    return _product(left)


def _merged(factors: Sequence[ir.Expr]) -> list[ir.Expr]:
    """More than two factors become fewer, if one is a mask that another can take."""
    for pair in itertools.permutations(range(len(factors)), 2) if len(factors) > 2 else ():
        a, b = (factors[number] for number in pair)
        if _axes(b) <= _axes(a) and is_flag(b):
            rest = [factor for number, factor in enumerate(factors) if number not in pair]
            return _merged([ir.Select(b, a, ir.Literal(0)), *rest])
    return list(factors)


def _product(factors: Iterable[ir.Expr]) -> ir.Expr:
    one: ir.Expr = ir.Literal(1)
    return simplify(functools.reduce(multiply, factors, one))


def _axes(*nodes: ir.Expr) -> frozenset[ir.Axis]:
    return frozenset[ir.Axis]().union(*(free_axes(node)[node] for node in nodes))


def _work(root: ir.Expr) -> float:
    """Roughly the vector operations that the reductions under `root` are worth."""
    free = free_axes(root)
    reductions = (node for node in free if isinstance(node, ir.Reduce))
    return sum(points(free[node]) * (_work_per_result(node) + STORING_WORK) for node in reductions)


def _work_per_result(node: ir.Reduce) -> float:
    terms = points(node.axes)
    if len(slides(node.body)) > 1:
        # Windows without weights are summed one side at a time.
        return sum(axis.extent + STORING_WORK for axis in node.axes)
    pair = product_of(node)
    if pair is None:
        return terms
    a, b = (_axes(factor.value) for factor in pair)
    # Neighbouring windows can share the columns that a single filter would leave idle.
    columns = MOST_ARRAY_GAIN // 2 if slides(pair[0].value) else 1
    gain = min(MOST_ARRAY_GAIN, terms, points(a - b), max(points(b - a), columns))
    passes = math.prod(1 if factor.pieces is Pieces.WHOLE else 2 for factor in pair)
    return terms / max(1, gain / passes)
