"""Covering a stage's expression with passes through the vector pipeline."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from diastole.compiler.dsl import ir
from diastole.compiler.graph.algebra import COMMUTATIVE, literal
from diastole.compiler.graph.stages import Ref
from diastole.dsa.fixed import INT32_MAX, INT32_MIN, Alu
from diastole.dsa.isa import Combine, Product

_COMBINES = {Alu.ADD: Combine.ADD, Alu.MIN: Combine.MIN, Alu.MAX: Combine.MAX}
_MIRRORED = {Alu.SUB: Alu.RSUB, **{op: op for op in COMMUTATIVE}}


@dataclass(frozen=True, eq=False)
class Temporary:
    """The result of an earlier pass, or of the array."""

    axes: frozenset[ir.Axis]
    second_half: bool = False
    """As for a `Slot`."""


Source: TypeAlias = int | Ref | Temporary


@dataclass
class Pass:
    """One `isa.Vector` before it has addresses. The last pass of a stage writes its result."""

    out: Temporary
    a: Source = 0
    alu: Alu = Alu.PASS
    b: Source = 0
    lift: int = 0
    product: Product = Product.FLOOR
    c: Source = 1
    d: Source = 0
    combine: Combine = Combine.ADD
    e: Source = 0
    reduce: Combine = Combine.ADD
    reduced: tuple[ir.Axis, ...] = ()
    low: int = INT32_MIN
    high: int = INT32_MAX
    table: ir.Lookup | None = None

    @property
    def sources(self) -> tuple[Source, ...]:
        return self.a, self.b, self.c, self.d, self.e

    @property
    def only_clamps(self) -> bool:
        return self == Pass(self.out, self.a, low=self.low, high=self.high, table=self.table)

    def replace_source(self, old: Source, new: Source) -> None:
        self.a, self.b, self.c, self.d, self.e = (new if s is old else s for s in self.sources)


def select(
    root: ir.Expr,
    axes: frozenset[ir.Axis],
    free: Mapping[ir.Expr, frozenset[ir.Axis]],
    given: Mapping[ir.Expr, Temporary],
) -> list[Pass]:
    """Passes that compute `root` at every point of `axes`, from the nodes that are `given`."""
    return _Selector(root, free, given).cover(root, axes)


class _Selector:
    """Matches from a pass's result back up the pipeline, taking in as many nodes as fit."""

    def __init__(
        self,
        root: ir.Expr,
        free: Mapping[ir.Expr, frozenset[ir.Axis]],
        given: Mapping[ir.Expr, Temporary],
    ) -> None:
        self.free, self.given = free, given
        self.temporaries = dict(given)
        self.uses: Counter[ir.Expr] = Counter()
        self.height: dict[ir.Expr, int] = {}
        nodes = list(ir.walk(root))
        reached = {root}
        for node in reversed(nodes):
            if node in reached and node not in given:
                self.uses.update(node.operands())
                reached.update(node.operands())
        for node in nodes:
            below = () if node in given else node.operands()
            self.height[node] = max((self.height[part] + 1 for part in below), default=0)

    def cover(self, root: ir.Expr, axes: frozenset[ir.Axis]) -> list[Pass]:
        passes: list[Pass] = []
        started: set[ir.Expr] = set(self.given)
        first, needs = self._match(root, Temporary(axes))
        stack = [(first, needs)]
        while stack:
            needs = stack[-1][1]
            if not needs:
                passes.append(stack.pop()[0])
            elif (node := needs.pop()) not in started:
                started.add(node)
                stack.append(self._match(node, self.temporaries[node]))
        return passes

    def _match(self, root: ir.Expr, out: Temporary) -> tuple[Pass, list[ir.Expr]]:
        made, needs = Pass(out), []
        domain = out.axes

        def open_(node: ir.Expr) -> bool:
            """Whether this pass may compute `node` itself. Smaller ones get a cheaper pass."""
            if node in self.given:
                return False
            return node is root or (self.uses[node] == 1 and self.free[node] == domain)

        def source(node: ir.Expr, may_guard: bool = False) -> Source:
            if isinstance(node, ir.Literal):
                return node.value
            if isinstance(node, Ref) and (may_guard or not _guarded(node)):
                return node
            needs.append(node)
            return self.temporaries.setdefault(node, Temporary(self.free[node]))

        def rank(node: ir.Expr) -> tuple[int, int]:
            """How much is gained by following `node` further up the pipeline."""
            if not open_(node) or not node.operands():
                # Only the first operand can be padded. Elsewhere it would need a pass of its own.
                return 4 * _guarded(node), 0
            return (3 if isinstance(node, ir.Scale | ir.Select) else 2), -self.height[node]

        def better_alone(node: ir.Binary) -> bool:
            """A pass that ends in `node` saves reading two temporaries through one port."""
            computed = (open_(part) and part.operands() for part in node.operands())
            return node is not root and node.op in _COMBINES and all(computed)

        node = self._match_clamp(made, root, open_)
        if isinstance(node, ir.Reduce) and open_(node):
            made.reduce, made.reduced, domain = node.op, node.axes, domain.union(node.axes)
            node = node.body
        if isinstance(node, ir.Binary) and node.op in _COMBINES and open_(node):
            other, followed = sorted((node.b, node.a), key=rank)
            made.combine, made.e = _COMBINES[node.op], source(other)
            node = followed
        if isinstance(node, ir.Select) and open_(node):
            made.product = Product.SELECT
            made.c, made.d = source(node.chosen), source(node.otherwise)
            node = node.condition
        elif isinstance(node, ir.Scale) and open_(node):
            other, followed = sorted((node.multiplier, node.value), key=rank)
            made.product = Product(node.rounding)
            made.c, made.d = source(other), source(node.shift)
            node = followed
        if open_(node) and (lifted := _lifted(node)):
            node, made.lift = lifted
        if isinstance(node, ir.Binary) and open_(node) and not better_alone(node):
            a, b, made.alu = node.a, node.b, node.op
            if _guarded(b) and not _guarded(a) and node.op in _MIRRORED:
                a, b, made.alu = b, a, _MIRRORED[node.op]
            made.b, node = source(b), a
        made.a = source(node, may_guard=True)
        # The tallest goes first, so that few temporaries are alive at once.
        return made, sorted(needs, key=self.height.__getitem__)

    @staticmethod
    def _match_clamp(made: Pass, node: ir.Expr, open_: Callable[[ir.Expr], bool]) -> ir.Expr:
        if isinstance(node, ir.Lookup) and open_(node):
            made.table, made.low, made.high = node, node.first, node.first + len(node.table) - 1
            node = node.index
        while isinstance(node, ir.Binary) and node.op in (Alu.MIN, Alu.MAX) and open_(node):
            limit = literal(node.b)
            if limit is None:
                break
            limit = min(max(limit, made.low), made.high)
            made.low, made.high = (made.low, limit) if node.op is Alu.MIN else (limit, made.high)
            node = node.a
        return node


def _guarded(node: ir.Expr) -> bool:
    return isinstance(node, Ref) and bool(node.guards) and not node.packable


def _lifted(node: ir.Expr) -> tuple[ir.Expr, int] | None:
    """The operand and the amount, if `node` shifts left by a constant."""
    match node:
        case ir.Binary(Alu.SHL, value, ir.Literal(amount)):
            return value, amount & 31
        case ir.Scale(value, ir.Literal(factor), ir.Literal(0)) if factor > 0:
            if factor.bit_count() == 1 and Product(node.rounding) is Product.FLOOR:
                return value, factor.bit_length() - 1
    return None
