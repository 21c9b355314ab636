"""Reverse-mode derivatives, written out as more DSL."""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, overload

from diastole.compiler.dsl import indices, ir, ranges
from diastole.compiler.dsl.arithmetic import rescale, scale, select
from diastole.compiler.dsl.diagnostics import refusal
from diastole.compiler.dsl.scatter import scatter
from diastole.compiler.dsl.shorthand import elementwise
from diastole.compiler.dsl.tensors import (
    Tensor,
    checked_tensor,
    checked_type,
    compute,
    current_layer,
    layer,
    reshape,
)
from diastole.compiler.dsl.values import Axis, Value
from diastole.dsa.fixed import INT32_MAX, Alu, Rounding
from diastole.dsa.isa import Combine

_COMPARISONS = (Alu.LT, Alu.LE, Alu.EQ, Alu.NE)


@overload
def grad(
    output: Tensor,
    wrt: Tensor,
    seed: Tensor | None = ...,
    *,
    dtype: ir.DType = ...,
    intermediate: ir.DType = ...,
    gain: float = ...,
) -> Tensor: ...
@overload
def grad(
    output: Tensor,
    wrt: Sequence[Tensor],
    seed: Tensor | None = ...,
    *,
    dtype: ir.DType = ...,
    intermediate: ir.DType = ...,
    gain: float = ...,
) -> tuple[Tensor, ...]: ...
def grad(
    output: Tensor,
    wrt: Tensor | Sequence[Tensor],
    seed: Tensor | None = None,
    *,
    dtype: ir.DType = ir.DType.I32,
    intermediate: ir.DType = ir.DType.I32,
    gain: float = 1,
) -> Tensor | tuple[Tensor, ...]:
    """The derivative of `sum(seed * output)` by each tensor of `wrt`. `seed` defaults to ones.

    Rounding and saturation count as the identity. Results saturate to `dtype`, and the gradients of
    the tensors on the way to `intermediate`: with int8 there, their products use the array.
    Results are multiplied by `gain` before they are rounded, which keeps small ones.
    """
    last = checked_tensor(output, "What is differentiated")
    listed = wrt if isinstance(wrt, Sequence) else (wrt,)
    targets = [checked_tensor(item, "What to differentiate by").node for item in listed]
    if seed is None:
        seed = compute("ones", last.shape, ir.DType.I8, lambda *_: 1)
    if checked_tensor(seed, "The seed of dsl.grad").shape != last.shape:
        raise refusal(f"The seed must have the output's shape {last.shape}, not {seed.shape}.")
    order = ir.in_order([last.node])
    active = set(targets)
    for tensor in order:
        if not active.isdisjoint(tensor.sources()):
            active.add(tensor)
    for target in targets:
        if target not in order:
            raise refusal(f"{last.name!r} does not depend on {target.name!r}.")
    owed = _backpropagate(order, active, seed, checked_type(intermediate))
    results = tuple(_gradient(node, owed, checked_type(dtype), gain) for node in targets)
    return results if isinstance(wrt, Sequence) else results[0]


@dataclass(frozen=True)
class _Adjoint:
    """`value * factor`. Constant factors wait until after summing, so that they round only once."""

    value: Value
    factor: float = 1

    def times(self, factor: float) -> "_Adjoint":
        return _Adjoint(self.value, self.factor * factor)

    def where(self, condition: Value) -> "_Adjoint":
        return _Adjoint(select(condition, self.value, 0), self.factor)


@dataclass(frozen=True)
class _Flow:
    """What one read owes its tensor: `adjoint` at each point of `axes`."""

    read: ir.Read
    axes: tuple[ir.Axis, ...]
    adjoint: _Adjoint


_Debts: TypeAlias = dict[ir.Tensor, list[_Flow | ir.Reshaped | Tensor]]
"""What adds up to each tensor's gradient: reads of it, other shapes of it, and the seed."""


def _backpropagate(
    order: Sequence[ir.Tensor], active: set[ir.Tensor], seed: Tensor, intermediate: ir.DType
) -> _Debts:
    owed: _Debts = {tensor: [] for tensor in active}
    output = order[-1]
    owed[output].append(seed)
    stored_output = output.source if isinstance(output, ir.Reshaped) else output
    for tensor in reversed(order):
        if active.isdisjoint(tensor.sources()):
            continue
        if isinstance(tensor, ir.Reshaped):
            owed[tensor.source].append(tensor)
        elif isinstance(tensor, ir.Computed):
            if tensor is stored_output:
                gradient = reshape(seed, tensor.shape)
            else:
                gradient = _gradient(tensor, owed, intermediate, 1)
            with layer(current_layer() or f"d_{tensor.name}"):
                for flow in _Body(tensor, active).flows(gradient):
                    owed[flow.read.tensor].append(flow)
        else:
            raise refusal(
                f"dsl.grad cannot see through the loop, gather or update that makes "
                f"{tensor.name!r}. Write steps as a Python loop, and pick rows with dsl.select."
            )
    return owed


def _gradient(tensor: ir.Tensor, owed: _Debts, dtype: ir.DType, gain: float) -> Tensor:
    name = f"d_{tensor.name}"
    part_type = dtype if len(owed[tensor]) == 1 else ir.DType.I32

    def part(debt: _Flow | ir.Reshaped | Tensor) -> Tensor:
        if isinstance(debt, ir.Reshaped):
            return _gradient(debt, owed, part_type, gain)
        if isinstance(debt, Tensor):
            return elementwise(name, part_type, lambda value: _times(value, gain), debt)
        factor, amount = debt.adjoint.factor * gain, debt.adjoint.value.expr
        return scatter(name, part_type, debt.read, debt.axes, amount, lambda v: _times(v, factor))

    with layer(current_layer() or name):
        parts = [reshape(part(debt), tensor.shape, name=name) for debt in owed[tensor]]
        if len(parts) == 1:
            return parts[0]
        return compute(name, tensor.shape, dtype, lambda *at: sum(item[at] for item in parts))


def _times(value: Value, factor: float) -> Value:
    whole = abs(factor) <= INT32_MAX and factor == int(factor)
    return value * int(factor) if whole else rescale(value, factor)


class _Body:
    """Carries the gradient of one computed tensor down its expression to the reads."""

    def __init__(self, tensor: ir.Computed, active: set[ir.Tensor]) -> None:
        self._tensor = tensor
        self._varying: set[ir.Expr] = set()
        for node in ir.walk(tensor.body):
            is_read = isinstance(node, ir.Read) and node.tensor in active
            if is_read or not self._varying.isdisjoint(node.operands()):
                self._varying.add(node)
        self._own = tuple(Axis(axis, reducible=False) for axis in tensor.axes)
        self._stored: dict[ir.Expr, Value] = {}

    def flows(self, gradient: Tensor) -> Iterator[_Flow]:
        # The stored result shows where a final ReLU or clamp let the value through, which saves
        # computing the sum under it again.
        adjoint, node = _Adjoint(gradient[self._own]), self._tensor.body
        result, kind = Tensor(self._tensor)[self._own], self._tensor.dtype
        while (
            isinstance(node, ir.Binary)
            and node.op in (Alu.MIN, Alu.MAX)
            and isinstance(node.b, ir.Literal)
            and kind.low <= node.b.value <= kind.high
        ):
            passes = result > node.b.value if node.op is Alu.MAX else result < node.b.value
            adjoint, node = adjoint.where(passes), node.a
        return self._descend(node, self._tensor.axes, adjoint)

    def _descend(self, root: ir.Expr, axes: tuple[ir.Axis, ...], seed: _Adjoint) -> Iterator[_Flow]:
        pending: dict[ir.Expr, dict[float, Value]] = {root: {seed.factor: seed.value}}
        for node in reversed(list(ir.walk(root))):
            for factor, value in pending.pop(node, {}).items():
                adjoint = _Adjoint(value, factor)
                if isinstance(node, ir.Read):
                    yield _Flow(node, axes, adjoint)
                elif isinstance(node, ir.Reduce):
                    adjoint = replace(adjoint, value=self._store(value.expr, axes))
                    if node.op is not Combine.ADD:
                        adjoint = adjoint.where(self._forward(node.body) == self._forward(node))
                    yield from self._descend(node.body, axes + node.axes, adjoint)
                else:
                    for operand, share in self._shares(node, adjoint):
                        if operand in self._varying:
                            sums = pending.setdefault(operand, {})
                            before = sums.get(share.factor)
                            sums[share.factor] = (
                                share.value if before is None else before + share.value
                            )

    def _shares(self, node: ir.Expr, adjoint: _Adjoint) -> list[tuple[ir.Expr, _Adjoint]]:
        match node:
            case ir.Binary(Alu.ADD | Alu.SUB, a, b):
                return [(a, adjoint), (b, adjoint.times(1 if node.op is Alu.ADD else -1))]
            case ir.Binary(Alu.MIN | Alu.MAX, a, b):
                first, second = self._forward(a), self._forward(b)
                wins = first > second if node.op is Alu.MAX else first < second
                return [(a, adjoint.where(wins)), (b, adjoint.where(wins == 0))]
            case ir.Binary(Alu.SHL, a, ir.Literal(bits)):
                return [(a, adjoint.times(2**bits))]
            case ir.Binary(op) if op in _COMPARISONS:
                return []
            case ir.Select(condition, chosen, otherwise):
                test = self._forward(condition)
                return [(chosen, adjoint.where(test)), (otherwise, adjoint.where(test == 0))]
            case ir.Scale(a, b, shift) if shift not in self._varying:
                pairs = ((a, b), (b, a))
                return [(x, self._by(adjoint, y, shift)) for x, y in pairs if x in self._varying]
        raise refusal(
            f"dsl.grad cannot differentiate {self._tensor.name!r}: it has a table, a bitwise "
            "operation or a shift by data. Sums, products, select, maximum and minimum work."
        )

    def _by(self, adjoint: _Adjoint, multiplier: ir.Expr, shift: ir.Expr) -> _Adjoint:
        """`adjoint * multiplier / 2**shift`."""
        other = self._forward(multiplier)
        if isinstance(shift, ir.Literal):
            unit = math.ldexp(1, -shift.value)
            if isinstance(multiplier, ir.Literal):
                return adjoint.times(multiplier.value * unit)
            largest = ranges.magnitude(adjoint.value.bounds) * ranges.magnitude(other.bounds)
            if shift.value == 0 or largest <= INT32_MAX:
                return _Adjoint(adjoint.value * other, adjoint.factor * unit)
        scaled = scale(adjoint.value, other, self._forward(shift), Rounding.ONCE)
        return replace(adjoint, value=scaled)

    def _forward(self, node: ir.Expr) -> Value:
        """The value of `node`, from a tensor of its own if it holds a reduction."""
        if not any(isinstance(part, ir.Reduce) for part in ir.walk(node)):
            return Value(node)
        if node not in self._stored:
            reduced = (n.axes for n in ir.walk(self._tensor.body) if isinstance(n, ir.Reduce))
            known = dict.fromkeys(functools.reduce(operator.add, reduced, self._tensor.axes))
            self._stored[node] = self._store(node, tuple(known))
        return self._stored[node]

    def _store(self, node: ir.Expr, axes: tuple[ir.Axis, ...]) -> Value:
        """`node` as a read of a new tensor of the narrowest type, over those of `axes` it uses."""
        if isinstance(node, ir.Read):
            return Value(node)
        free = indices.free_axes(node)[node]
        used = [axis for axis in axes if axis in free]

        def element(*at: Axis) -> Value:
            renamed = {old: new.index for old, new in zip(used, at, strict=True)}
            return Value(indices.substitute(node, renamed))

        dtype = ranges.narrowest_type(ranges.expression_bounds(node)) or ir.DType.I32
        stored = compute(f"d_{self._tensor.name}_part", [a.extent for a in used], dtype, element)
        return stored[tuple(Axis(axis, reducible=False) for axis in used)]
