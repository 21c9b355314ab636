"""Simplifying expressions: literals, identities, value ranges and repeated subexpressions."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Mapping

from diastole.compiler.dsl import ir, ranges
from diastole.compiler.dsl.ranges import Bounds
from diastole.compiler.graph import affine
from diastole.compiler.graph.stages import Ref, points, transform
from diastole.dsa import fixed
from diastole.dsa.fixed import Alu, Rounding
from diastole.dsa.isa import Combine

COMMUTATIVE = frozenset({Alu.ADD, Alu.MIN, Alu.MAX, Alu.AND, Alu.OR, Alu.XOR, Alu.EQ, Alu.NE})


def literal(node: ir.Expr) -> int | None:
    return node.value if isinstance(node, ir.Literal) else None


def add(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return ir.Binary(Alu.ADD, a, b)


def multiply(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return ir.Scale(a, b, ir.Literal(0), Rounding.FLOOR)


def factors_of_sum(node: ir.Expr) -> tuple[ir.Expr, ir.Expr] | None:
    """The two factors, if `node` is a sum of products."""
    match node:
        case ir.Reduce(Combine.ADD, ir.Scale(a, b, ir.Literal(0), Rounding.FLOOR)):
            return a, b
    return None


def saturate(node: ir.Expr, dtype: ir.DType) -> ir.Expr:
    floor = ir.Binary(Alu.MAX, node, ir.Literal(dtype.low))
    return ir.Binary(Alu.MIN, floor, ir.Literal(dtype.high))


def reads_constant(ref: Ref) -> bool:
    """Whether a read gives the same in every run, and in every iteration of the loops around it."""
    return isinstance(ref.tensor, ir.Constant) and not ref.is_moving


def narrowest(root: ir.Expr) -> ir.DType:
    """The smallest type that holds every value of `root`."""
    return ranges.narrowest_type(known_bounds(root)) or ir.DType.I32


def known_bounds(root: ir.Expr) -> Bounds:
    """The least and the greatest value of `root`. No constant is built to find them."""
    return bounds_of_nodes(root)[root]


def is_flag(root: ir.Expr) -> bool:
    """Whether every value of `root` is 0 or 1."""
    return set(known_bounds(root)) <= {0, 1}


def bounds_of_nodes(root: ir.Expr) -> dict[ir.Expr, Bounds]:
    known: dict[ir.Expr, Bounds] = {}
    for node in ir.walk(root):
        known[node] = _of_node(node, known)
    return known


def _of_node(node: ir.Expr, known: Mapping[ir.Expr, Bounds]) -> Bounds:
    if not isinstance(node, Ref):
        return ranges.from_operands(node, known)
    low, high = ranges.tensor_bounds(node.tensor)
    return (min(low, node.pad), max(high, node.pad)) if node.guards else (low, high)


def simplify(root: ir.Expr) -> ir.Expr:
    """An equal expression in which equal nodes are one, and constants stand on the right."""
    return transform(root, _Simplifier().visit)


@functools.cache
def _fields_of(kind: type) -> Callable[[ir.Expr], object]:
    return operator.attrgetter(*(field.name for field in dataclasses.fields(kind)))


def _ends_a_pass(node: ir.Expr) -> bool:
    """Whether it multiplies a product or a shifted value, and so has a pass of its own."""
    match node:
        case ir.Scale(ir.Scale() | ir.Binary(Alu.SHL)):
            return True
    return False


class _Simplifier:
    def __init__(self) -> None:
        self.known: dict[tuple[object, ...], ir.Expr] = {}
        self.ranges: dict[ir.Expr, Bounds] = {}
        self.constant: set[ir.Expr] = set()

    def visit(self, node: ir.Expr) -> ir.Expr:
        """Simplify a node whose operands have been visited."""
        simpler = self._rewrite(node)
        if simpler is not None:
            return simpler
        kind: type = type(node)
        key = (kind, _fields_of(kind)(node))
        if key not in self.known:
            self.known[key] = node
            self.ranges[node] = _of_node(node, self.ranges)
            if (
                reads_constant(node)
                if isinstance(node, Ref)
                else self.constant.issuperset(node.operands())
            ):
                self.constant.add(node)
        return self.known[key]

    def _literal(self, value: int | fixed.Values) -> ir.Expr:
        return self.visit(ir.Literal(int(fixed.wrap(value))))

    def _rewrite(self, node: ir.Expr) -> ir.Expr | None:
        match node:
            case Ref() if any(affine.outside(*guard) for guard in node.guards):
                return self._literal(node.pad)
            case ir.Binary():
                return self._binary(node.op, node.a, node.b)
            case ir.Scale(ir.Literal(a), ir.Literal(b), ir.Literal(shift)):
                return self._literal(fixed.scale(a, b, shift, node.rounding))
            case ir.Scale(ir.Literal(), multiplier) if literal(multiplier) is None:
                return self.visit(ir.Scale(multiplier, node.value, node.shift, node.rounding))
            case ir.Scale(value, ir.Literal(1), ir.Literal(0)):
                return value
            case ir.Scale(_, ir.Literal(0)):
                return node.multiplier
            case ir.Scale(value, ir.Literal(factor), ir.Literal(shift)) if (
                0 < shift < 31 and factor == 1 << shift
            ):
                return value
            case ir.Scale(ir.Scale(a, b, ir.Literal(0)) as product, ir.Literal(1)):
                # The multiplier has a shifter of its own, which sees the product before it wraps.
                if self.ranges[product] != ranges.ANY_INT32:
                    return self.visit(ir.Scale(a, b, node.shift, node.rounding))
            case ir.Select(ir.Literal(condition)):
                return node.chosen if condition else node.otherwise
            case ir.Lookup(table, ir.Literal(index)):
                return self._literal(table[min(max(index - node.first, 0), len(table) - 1)])
            case ir.Reduce(op, ir.Literal(value)):
                count = points(node.axes) % (1 << 32) if op is Combine.ADD else 1
                return self._literal(value * count)
            case ir.Reduce(op, ir.Reduce() as inner) if inner.op is op:
                return self.visit(ir.Reduce(op, inner.body, node.axes + inner.axes))
        return None

    def _binary(self, op: Alu, a: ir.Expr, b: ir.Expr) -> ir.Expr | None:
        first, second = literal(a), literal(b)
        if first is not None and second is not None:
            return self._literal(fixed.alu(op, first, second))
        if op is Alu.PASS or (second == 0 and op in (Alu.ADD, Alu.SUB, Alu.OR, Alu.XOR, Alu.SHL)):
            return a
        if op is Alu.RSUB:
            return self.visit(ir.Binary(Alu.SUB, b, a))
        if op in (Alu.MIN, Alu.MAX):
            for small, large in ((a, b), (b, a)):
                if self.ranges[small][1] <= self.ranges[large][0]:
                    return small if op is Alu.MIN else large
        fixed_first = first is not None or (a in self.constant and b not in self.constant)
        if op in COMMUTATIVE and fixed_first:
            return self.visit(ir.Binary(op, b, a))
        if op is Alu.SUB and second is not None:
            return self.visit(ir.Binary(Alu.ADD, a, self._literal(-second)))
        match b:
            # The adder behind the multiplier cannot subtract.
            case ir.Scale(value, ir.Literal(factor), ir.Literal(0), Rounding.FLOOR) if (
                op is Alu.SUB
            ):
                negated = self.visit(ir.Scale(value, self._literal(-factor), b.shift, b.rounding))
                return self.visit(ir.Binary(Alu.ADD, a, negated))
        # (x + k1) + k2 becomes x + (k1 + k2), so that the constants fold into one.
        adds_constant = op in (Alu.ADD, Alu.SUB) and b in self.constant and a not in self.constant
        if adds_constant and isinstance(a, ir.Binary) and a.op is Alu.ADD and a.b in self.constant:
            return self.visit(ir.Binary(Alu.ADD, a.a, self.visit(ir.Binary(op, a.b, b))))
        return self._offset(a, second) if op is Alu.ADD and second is not None else None

    def _offset(self, node: ir.Expr, offset: int) -> ir.Expr | None:
        """`node + offset`, with the offset where a pass of the lanes has an adder to spare."""
        limits = []
        while isinstance(node, ir.Binary) and node.op in (Alu.MIN, Alu.MAX):
            if (limit := literal(node.b)) is None:
                return None
            limits.append((node.op, limit))
            node = node.a
        extremes = (*self.ranges[node], *(limit for _, limit in limits))
        match node:
            case ir.Binary(Alu.ADD, _, ir.Literal()) if limits:
                if ranges.narrowest_type((min(extremes) + offset, max(extremes) + offset)):
                    node = self.visit(add(node, self._literal(offset)))
                    for op, limit in reversed(limits):
                        node = self.visit(ir.Binary(op, node, self._literal(limit + offset)))
                    return node
            case ir.Binary(Alu.ADD, other, scaled) if not limits and _ends_a_pass(scaled):
                return self.visit(add(other, self.visit(add(scaled, self._literal(offset)))))
        return None
