"""Filters that move by a fractional stride, as one longer filter for each phase.

    sum(x[3 i // 2 + r] w[r])   with i = 2 a + b becomes   sum(x[3 a + u] w[u - 3 b // 2])

The division moves from the signal to the weights, where it costs nothing at run time.
"""

import functools
import math
from collections.abc import Sequence

from diastole.compiler.dsl import indices, ir, ranges
from diastole.compiler.graph import affine
from diastole.compiler.graph.algebra import multiply
from diastole.compiler.graph.stages import points, replace, replace_axis, substitute
from diastole.dsa.fixed import Alu, Rounding
from diastole.dsa.isa import Combine

MOST_GROWTH = 48
"""A sum this many times longer takes the array about as long as gathering its terms would."""
MOST_WEIGHTS = 1 << 16


def by_phases(axes: tuple[ir.Axis, ...], body: ir.Expr) -> tuple[tuple[ir.Axis, ...], ir.Expr]:
    """The same formula of the DSL, with no division in the signal of its one sum if that pays."""
    sums = [node for node in ir.walk(body) if isinstance(node, ir.Reduce)]
    parts = _signal_and_weights(sums[0]) if len(sums) == 1 else None
    if parts is None:
        return axes, body
    signal, weights = parts
    (read,) = _reads(signal)
    new_axes, taps, phases, values = axes, sums[0].axes, [], {}
    for index in read.indices:
        if indices.is_affine(index):
            continue
        found = _fractional_stride(index, axes, taps)
        if found is None or found[0] in values:
            return axes, body
        axis, period, tap = found
        whole, phase, values[axis] = affine.split(axis, period)
        new_axes = replace_axis(new_axes, axis, (whole, phase))
        terms = indices.substitute_index(index, {axis: values[axis]}).terms
        start = ir.Index(tuple(term for term in terms if isinstance(term[0], ir.Divided)))
        first, last = ranges.exact_index_bounds(start)
        longer = ir.Axis(last - first + tap.extent, tap.name)
        values[tap] = indices.combine([(affine.of(longer), 1), (start, -1)], first)
        weights = ir.Select(_is_inside(tap), weights, ir.Literal(0))
        taps = replace_axis(taps, tap, [longer])
        phases.append(phase)
    few = points(taps) <= MOST_GROWTH * points(sums[0].axes)
    if not phases or not few or points((*taps, *phases)) > MOST_WEIGHTS:
        return axes, body
    product = indices.substitute(multiply(signal, weights), values, pad=0)
    body = replace(body, {sums[0]: ir.Reduce(Combine.ADD, product, taps)})
    return new_axes, substitute(body, {axis: values[axis] for axis in axes if axis in values})


def _reads(root: ir.Expr) -> list[ir.Read]:
    return [node for node in ir.walk(root) if isinstance(node, ir.Read)]


def _signal_and_weights(total: ir.Reduce) -> tuple[ir.Expr, ir.Expr] | None:
    """The factor with the one read at run time and the product of the rest, if both fit int16."""
    varying: list[ir.Expr] = []
    known: list[ir.Expr] = []
    pending = [total.body]
    while pending:
        match node := pending.pop():
            case ir.Scale(a, b, ir.Literal(0), Rounding.FLOOR):
                pending += [a, b]
            case _ if all(isinstance(read.tensor, ir.Constant) for read in _reads(node)):
                known.append(node)
            case _:
                varying.append(node)
    if total.op is not Combine.ADD or len(varying) != 1 or len(_reads(varying[0])) != 1:
        return None
    if all(map(indices.is_affine, _reads(varying[0])[0].indices)):
        return None
    one: ir.Expr = ir.Literal(1)
    pair = varying[0], functools.reduce(multiply, known, one)
    widths = (high - low for low, high in map(ranges.expression_bounds, pair))
    return pair if max(widths) < 1 << 16 else None


def _fractional_stride(
    index: ir.Index, axes: Sequence[ir.Axis], taps: Sequence[ir.Axis]
) -> tuple[ir.Axis, int, ir.Axis] | None:
    """The axis `i`, its period and the tap `r` of an index `(m i + c) // n + r`."""
    match sorted(index.terms, key=lambda term: isinstance(term[0], ir.Axis)):
        case [
            (ir.Divided(ir.Index(((ir.Axis() as axis, factor),)), divisor, False), 1),
            (ir.Axis() as tap, 1),
        ] if axis in axes and tap in taps and divisor % factor:
            period = divisor // math.gcd(factor, divisor)
            return (axis, period, tap) if axis.extent % period == 0 else None
    return None


def _is_inside(tap: ir.Axis) -> ir.Expr:
    position = ir.Position(affine.of(tap))
    after_start = ir.Binary(Alu.LE, ir.Literal(0), position)
    return ir.Binary(Alu.AND, after_start, ir.Binary(Alu.LT, position, ir.Literal(tap.extent)))
