"""A graph of real-valued operators, and the builder that checks shapes and folds constants.

Float and quantized models share this form: in a quantized one, `Quantize` nodes say where and how
values are rounded, and elsewhere lowering decides.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import numpy.typing as npt

from diastole.compiler.importers import limits
from diastole.compiler.importers.floating import ops
from diastole.compiler.importers.floating.ops import Array, Shape, require
from diastole.compiler.ordering import post_order

MAX_FOLDED_ELEMENTS = 1 << 26
"""How much larger than its operands a constant computed at import may be."""


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """The result of `op` on `inputs`. `layer` names the model's node that it comes from."""

    op: ops.Op
    inputs: tuple[Value, ...]
    shape: Shape
    layer: str

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return isinstance(self.op, ops.Constant)

    @property
    def data(self) -> Array:
        """The elements, for an operand that the accelerator needs to know when compiling."""
        if not isinstance(self.op, ops.Constant):
            raise ops.UnsupportedError("an operand that must be constant is computed at run time")
        return self.op.real

    @cached_property
    def scalar(self) -> float | None:
        """The one number that fills this value, if it is such a constant."""
        if not isinstance(self.op, ops.Constant) or not self.size:
            return None
        stored = ops.compact(self.op.data)
        if stored.flat[0] != stored.flat[-1]:
            return None
        data = ops.compact(self.op.real)
        return float(data.flat[0]) if (data == data.flat[0]).all() else None

    def applies(self, *names: str) -> bool:
        return isinstance(self.op, ops.Apply) and self.op.name in names


@dataclass(frozen=True)
class Output:
    name: str
    value: Value
    dtype: str


@dataclass(frozen=True)
class State:
    """`before` is an `ops.Carried`. It holds the `after` of the run before, and zeros at first."""

    before: Value
    after: Value


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[Value, ...]
    outputs: tuple[Output, ...]
    states: tuple[State, ...] = ()

    @cached_property
    def results(self) -> list[Value]:
        """The next value of each state, and then the outputs."""
        return [state.after for state in self.states] + [output.value for output in self.outputs]

    @cached_property
    def values(self) -> list[Value]:
        """All that the results need, operands first."""
        return in_order(self.results)

    def with_loop_bodies(self) -> list[Graph]:
        """This graph, and the bodies of its loops at any depth."""
        loops = dict.fromkeys(x.op.loop for x in self.values if isinstance(x.op, Looped))
        return [self, *(graph for loop in loops for graph in loop.body.with_loop_bodies())]

    @cached_property
    def consumers(self) -> dict[Value, list[Value]]:
        found: dict[Value, list[Value]] = {value: [] for value in self.values}
        for value in self.values:
            for operand in dict.fromkeys(value.inputs):
                found[operand].append(value)
        return found

    def with_results(self, result: Callable[[Value], Value]) -> Graph:
        outputs = (replace(output, value=result(output.value)) for output in self.outputs)
        states = (replace(state, after=result(state.after)) for state in self.states)
        return Graph(self.inputs, tuple(outputs), tuple(states))

    def substituted(self, stand_ins: Mapping[Value, Value]) -> Graph:
        new = dict(stand_ins)
        for value in self.values:
            if value not in new:
                inputs = tuple(new[operand] for operand in value.inputs)
                new[value] = value if inputs == value.inputs else replace(value, inputs=inputs)
        return self.with_results(new.__getitem__)

    def rewritten(self, rule: Callable[[Value], Value]) -> Graph:
        """Each value replaced by `rule` of it, once its operands have been."""
        new: dict[Value, Value] = {}
        for value in self.values:
            inputs = tuple(new[operand] for operand in value.inputs)
            new[value] = rule(value if inputs == value.inputs else replace(value, inputs=inputs))
        return self.with_results(new.__getitem__)


@dataclass(frozen=True, eq=False)
class Loop:
    """`steps` runs of `body`, whose inputs are `ops.Carried`.

    The first `sequences` of them get a row at each step, and the rest are the same throughout.
    """

    body: Graph
    steps: int
    sequences: int
    reverse: bool


@dataclass(frozen=True, eq=False)
class Looped(ops.Op):
    """One of a loop's `results`: a state after the last step, or an output of all steps, stacked.

    The operands are the initial states, and then what the body's inputs come from.
    """

    loop: Loop
    position: int

    def shape(self, *shapes: Shape) -> Shape:
        shape = self.loop.body.results[self.position].shape
        return shape if self.position < len(self.loop.body.states) else (self.loop.steps, *shape)


def carried(name: str, shape: Shape) -> Value:
    return Value(ops.Carried(), (), shape, name)


def in_order(results: Iterable[Value], stop: Value | None = None) -> list[Value]:
    """`results` and what they are made from, operands first, looking no further than `stop`."""
    return post_order(results, lambda value: () if value is stop else value.inputs)


def constant(data: npt.ArrayLike, scale: Array | None = None, zero: Array | None = None) -> Value:
    array = np.asarray(data)
    return Value(ops.Constant(array, scale, zero), (), array.shape, "")


def axis_of(axis: int, rank: int) -> int:
    """An axis that may count from the end."""
    require(-rank <= axis < rank, f"there is no axis {axis} among {rank} dimensions")
    return axis % rank


@dataclass(frozen=True)
class Operands:
    """Checked access to the operands of a model's node."""

    inputs: tuple[Value | None, ...]
    """None stands for an optional operand that is left out."""

    @property
    def x(self) -> Value:
        return self[0]

    def __getitem__(self, position: int) -> Value:
        if (operand := self.optional(position)) is None:
            raise ops.InvalidError(f"operand {position + 1} is missing")
        return operand

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def operands(self) -> list[Value]:
        return [self[position] for position in range(max(len(self.inputs), 1))]


Operand = Value | float | Array


@dataclass(frozen=True)
class Builder:
    """Makes the values of one layer."""

    layer: str

    def node(self, op: ops.Op, *inputs: Value) -> Value:
        shape = tuple(int(side) for side in op.shape(*(operand.shape for operand in inputs)))
        if math.prod(shape) > limits.MAX_TENSOR_ELEMENTS:
            raise ops.InvalidError(
                f"shape {list(shape)} is over the limit of {limits.MAX_TENSOR_ELEMENTS:,} elements"
            )
        foldable = not isinstance(op, ops.Hosted | Looped)
        if foldable and all(operand.is_constant for operand in inputs):
            return _folded(op, inputs, shape)
        if foldable and 0 in shape:
            return constant(np.zeros(shape, np.float32))
        return Value(op, inputs, shape, self.layer)

    def elementwise(self, op: ops.Op, *operands: Operand) -> Value:
        values = [item if isinstance(item, Value) else constant(item) for item in operands]
        rank = max(value.rank for value in values)
        return self.node(op, *(self.ranked(value, rank) for value in values))

    def apply(self, name: str, *operands: Operand) -> Value:
        """One of `ops.ARITHMETIC`."""
        return self.elementwise(ops.Apply(name, ops.ARITHMETIC[name]), *operands)

    def function(self, name: str, function: Callable[..., Array], *operands: Operand) -> Value:
        """Any function of one computed operand and scalars, which becomes a table."""
        result = self.elementwise(ops.Apply(name, function), *operands)
        if sum(operand.scalar is None for operand in result.inputs) > 1:
            raise ops.UnsupportedError(f"a table holds {name} of one operand, but two vary here")
        return result

    def add(self, a: Operand, b: Operand) -> Value:
        return self.apply("add", a, b)

    def sub(self, a: Operand, b: Operand) -> Value:
        return self.apply("sub", a, b)

    def mul(self, a: Operand, b: Operand) -> Value:
        return self.apply("mul", a, b)

    def ranked(self, x: Value, rank: int) -> Value:
        """`x` with leading dimensions of one, up to `rank`."""
        return self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """One side may be -1, for whatever is left."""
        target = tuple(int(side) for side in shape)
        if target.count(-1) == 1 and (known := -math.prod(target)) > 0:
            target = tuple(x.size // known if side == -1 else side for side in target)
        if isinstance(x.op, ops.Reshape):
            x = x.inputs[0]
        return x if target == x.shape else self.node(ops.Reshape(target), x)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if tuple(order) == tuple(range(x.rank)):
            return x
        return self.node(ops.Transpose(tuple(order)), x)

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        order = list(range(x.rank))
        order.insert(axis_of(destination, x.rank), order.pop(axis_of(source, x.rank)))
        return self.transpose(x, order)

    def broadcast(self, x: Value, shape: Shape) -> Value:
        shape = ops.broadcast_shape(x.shape, shape)
        x = self.ranked(x, len(shape))
        axes = tuple(axis for axis, side in enumerate(shape) if side != x.shape[axis])
        return self.node(ops.Broadcast(axes, tuple(shape[axis] for axis in axes)), x) if axes else x

    def slice(self, x: Value, axis: int, taken: slice) -> Value:
        axis = axis_of(axis, x.rank)
        require(taken.step != 0, "a slice has step 0")
        whole = range(x.shape[axis])
        return x if whole[taken] == whole else self.node(ops.Slice((axis,), whole[taken]), x)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        require(len({part.rank for part in parts}) == 1, "its operands differ in rank")
        kept = [part for part in parts if part.size] or parts[:1]
        if len(kept) == 1:
            return kept[0]
        return self.node(ops.Concat((axis_of(axis, kept[0].rank),)), *kept)

    def loop(
        self, body: Graph, initial: Sequence[Value], sequences: Sequence[Value], *, reverse: bool
    ) -> list[Value]:
        """The results of `body` run along `sequences`. It may read computed values from outside."""
        inside = {*body.inputs, *(state.before for state in body.states)}
        for value in body.values:
            if not inside.isdisjoint(value.inputs):
                inside.add(value)
        read = [x for value in body.values if value in inside for x in value.inputs] + body.results
        outside = {x: carried(x.layer, x.shape) for x in read if not (x in inside or x.is_constant)}
        closed = replace(body.substituted(outside), inputs=(*body.inputs, *outside.values()))
        loop = Loop(closed, sequences[0].shape[0], len(sequences), reverse)
        operands = (*initial, *sequences, *outside)
        return [self.node(Looped(loop, at), *operands) for at in range(len(body.results))]

    def matmul(self, a: Value, b: Value) -> Value:
        """As NumPy's, vectors included."""
        require(a.rank and b.rank, "an operand is a scalar")
        rank = max(a.rank, b.rank, 2)
        right = self.reshape(b, (*b.shape, 1)) if b.rank == 1 else b
        product = self.node(ops.MatMul(), self.ranked(a, rank), self.ranked(right, rank))
        *batch, rows, columns = product.shape
        sides = [side for side, operand in ((rows, a), (columns, b)) if operand.rank > 1]
        return self.reshape(product, batch + sides)

    def dequantize(self, x: Value, scale: Array, zero: Array) -> Value:
        """`scale` and `zero` are scalars or have the rank of `x`. Weights keep their integers."""
        scale, zero = (array.reshape(array.shape or (1,) * x.rank) for array in (scale, zero))
        require(np.isfinite(scale).all(), "a scale is not finite")
        require(
            ops.broadcast_shape(x.shape, scale.shape, zero.shape) == x.shape,
            f"its scales do not fit shape {list(x.shape)}",
        )
        if x.is_constant:
            return constant(x.data, scale, zero)
        return self.elementwise(ops.Dequantize(), x, scale.astype(float), zero.astype(float))


def _folded(op: ops.Op, inputs: Sequence[Value], shape: Shape) -> Value:
    first = inputs[0].op
    if 0 in shape:
        return constant(np.zeros(shape, inputs[0].data.dtype))
    if isinstance(first, ops.Constant) and first.scale is not None and isinstance(op, ops.Move):
        data, scale, zero = (
            op.evaluate(np.broadcast_to(np.asarray(array), first.data.shape))
            for array in (first.data, first.scale, first.zero)
        )
        return constant(data, ops.compact(scale), ops.compact(zero))
    arrays = [operand.data for operand in inputs]
    stored = [ops.compact(array) for array in arrays]
    elements = math.prod(shape)
    if isinstance(op, ops.ELEMENTWISE):
        arrays, elements = stored, math.prod(np.broadcast_shapes(*(a.shape for a in stored)))
    elif isinstance(op, ops.Move) and (stored[0].size == 1 or not isinstance(op, ops.Reshape)):
        elements = 0
    else:
        elements = max(elements, *(array.size for array in arrays))
    require(
        elements <= MAX_FOLDED_ELEMENTS + sum(array.size for array in stored),
        f"it computes a constant of {elements:,} elements; the limit is {MAX_FOLDED_ELEMENTS:,}",
    )
    try:
        with np.errstate(all="ignore"):
            return constant(np.broadcast_to(op.evaluate(*arrays), shape))
    except TypeError as error:  # NumPy has no sign or difference of truth values, for example.
        types = " and ".join(dict.fromkeys(array.dtype.name for array in arrays))
        raise ops.InvalidError(f"it is not defined for constants of type {types}") from error
