"""Constant folding. Nothing is evaluated until a program's constants are packed."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from diastole.compiler.dsl import ir, tensors
from diastole.compiler.dsl.evaluate import evaluate
from diastole.compiler.dsl.ranges import Bounded
from diastole.compiler.graph.algebra import known_bounds, narrowest, reads_constant
from diastole.compiler.graph.stages import (
    Ref,
    Stage,
    dense,
    ordered,
    points,
    replace,
    transform,
)
from diastole.dsa.fixed import Alu

SMALL_ELEMENTS = 1 << 16
"""Folding may make a constant this large even if its sources are smaller."""


def is_constant(root: ir.Expr) -> bool:
    refs = (node for node in ir.walk(root) if isinstance(node, Ref))
    return all(map(reads_constant, refs))


def is_prunable(root: ir.Expr) -> bool:
    """Whether `root` is constant, and its values may be looked at before the program is packed."""
    tensors = (node.tensor for node in ir.walk(root) if isinstance(node, Ref))
    return is_constant(root) and all(isinstance(t, ir.Constant) and t.prunable for t in tensors)


def constant(
    name: str, body: ir.Expr, axes: Sequence[ir.Axis], dtype: ir.DType | None = None
) -> ir.Constant:
    """The values of a constant expression, row-major over `axes`."""
    shape = tuple(axis.extent for axis in axes)
    stored = dtype or narrowest(body)

    def make() -> ir.Array:
        if isinstance(body, Ref) and isinstance(body.tensor, ir.Constant) and not body.guards:
            return _view(body.tensor.data, body, axes).astype(stored.value, copy=False)
        whole = tuple(axes) or (ir.Axis(1),)
        tensor = ir.Computed(name, shape or (1,), stored, whole, transform(body, _as_read))
        return evaluate([tensor], {})[0].reshape(shape)

    bounded = Bounded(make, known_bounds(body), _levels(body))
    return ir.Constant(name, shape, stored, bounded, prunable=is_prunable(body))


def _levels(body: ir.Expr) -> tuple[int, ...]:
    match body:
        case ir.Lookup(table):
            return tuple(set(table))
        case Ref(ir.Constant(make=Bounded(levels=levels))) if levels:
            return (*levels, body.pad) if body.guards else levels
    return ()


def gathered(name: str, body: ir.Expr, axes: Sequence[ir.Axis]) -> Ref:
    """A plain read that equals the constant expression `body`."""
    return dense(constant(name, body, axes), axes)


def listed(values: npt.ArrayLike, axes: Sequence[ir.Axis]) -> Ref:
    """A read of some values that the compiler has worked out."""
    array = np.asarray(values, np.int64)
    return dense(tensors.constant(array).node, axes)


def _view(data: ir.Array, ref: Ref, axes: Sequence[ir.Axis]) -> ir.Array:
    flat = np.ascontiguousarray(data).reshape(-1)
    return np.ndarray(
        [axis.extent for axis in axes],
        flat.dtype,
        flat,
        ref.flat.offset * flat.itemsize,
        [ref.strides.get(axis, 0) * flat.itemsize for axis in axes],
    )


def _as_read(node: ir.Expr) -> ir.Expr:
    if not isinstance(node, Ref):
        return node
    view = ir.Reshaped(node.tensor.name, node.shape or (1,), node.tensor.dtype, node.tensor)
    value: ir.Expr = ir.Read(view, node.indices or (ir.Index(),), 0 if node.guards else None)
    for index, bound in node.guards:
        position = ir.Position(index)
        after_start = ir.Binary(Alu.LE, ir.Literal(0), position)
        before_end = ir.Binary(Alu.LT, position, ir.Literal(bound))
        value = ir.Select(ir.Binary(Alu.AND, after_start, before_end), value, ir.Literal(node.pad))
    return value


def fold_subexpressions(stage: Stage) -> Stage:
    """Replace each largest constant part of a stage with one read."""
    free = stage.free
    largest: dict[ir.Expr, int] = {}  # For constant nodes: the size of the largest source.
    for node in stage.nodes:
        if isinstance(node, Ref):
            if reads_constant(node):
                largest[node] = node.tensor.size
        elif all(operand in largest for operand in node.operands()):
            size = max((largest[operand] for operand in node.operands()), default=0)
            if points(free[node]) <= max(size, SMALL_ELEMENTS):
                largest[node] = size
    used = [part for node in stage.nodes if node not in largest for part in node.operands()]
    folded: dict[ir.Expr, ir.Expr] = {
        node: gathered(f"{stage.out.name}.constant", node, ordered(node, free[node]))
        for node in dict.fromkeys([*used, stage.body])
        if node in largest and node.operands()
    }
    return stage.with_body(replace(stage.body, folded)) if folded else stage
