"""From one computed tensor to its stages."""

from collections.abc import Mapping, Sequence

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.indices import with_operands
from diastole.compiler.graph import affine, indexing
from diastole.compiler.graph.algebra import narrowest, saturate, simplify
from diastole.compiler.graph.folding import SMALL_ELEMENTS, constant, is_constant
from diastole.compiler.graph.phases import by_phases
from diastole.compiler.graph.rolling import rolled
from diastole.compiler.graph.stages import (
    Item,
    Ref,
    Stage,
    dense,
    free_axes,
    ordered,
    points,
    storage,
    substitute,
    transform,
)
from diastole.compiler.graph.sums import multiplied_out
from diastole.compiler.graph.windows import separated


class Formulas:
    """Appends stages to `items`, or folds them into constants.

    With `regroup`, sums are rolled up, split by phases and separated by sides where that pays.
    """

    def __init__(self, items: list[Item], *, regroup: bool) -> None:
        self.items, self.regroup = items, regroup
        self.fold_depth: dict[ir.Tensor, int] = {}

    def define(
        self, tensor: ir.Computed, stored: indexing.Stored, home: ir.Tensor | None
    ) -> ir.Tensor:
        """The tensor's storage, which is `home` if that is given."""

        def read(node: ir.Expr) -> ir.Expr:
            if isinstance(node, ir.Read):
                return indexing.reference(node, stored)
            return indexing.position(node.index) if isinstance(node, ir.Position) else node

        layer = tensor.layer or tensor.name
        body = rolled(tensor.body) if self.regroup else tensor.body
        axes, body = _rebind(tensor.axes, saturate(body, tensor.dtype))
        axes, body = by_phases(axes, body) if self.regroup else (axes, body)
        axes, body = indexing.split_divided_axes(axes, indexing.unrotated(body))
        body = multiplied_out(simplify(transform(body, read)))
        body = self._hoist(tensor.name, axes, body, layer)
        out = home or ir.Tensor(tensor.name, tensor.shape, tensor.dtype)
        return self._stage(out, axes, body, layer, fold=home is None)

    def _hoist(self, name: str, axes: tuple[ir.Axis, ...], body: ir.Expr, layer: str) -> ir.Expr:
        """Give stages of their own to all reductions and tables but one of each.

        The reduction that stays must fill all `axes`, outside any other.
        """
        free = free_axes(body)
        reductions = [node for node in free if isinstance(node, ir.Reduce)]
        nested = {node for reduction in reductions for node in ir.walk(reduction.body)}
        kept = [node for node in reductions if node not in nested and free[node] == set(axes)]
        lookups = [node for node in free if isinstance(node, ir.Lookup)]
        hoisted = set[ir.Expr](reductions).difference(kept[-1:])
        if len({(node.table, node.first) for node in lookups}) > 1:
            hoisted.update(lookups, reductions)
        done: dict[ir.Expr, ir.Expr] = {}
        for node in free:
            value = with_operands(node, [done[operand] for operand in node.operands()])
            if node in hoisted:
                own = tuple(axis for axis in axes if axis in free[node])
                reduced = ordered(value, free[node].difference(axes))
                # An axis that is contiguous in the source stays last, where the lanes run.
                refs = (part for part in ir.walk(value) if isinstance(part, Ref))
                stays_last = own and any(ref.strides.get(own[-1]) == 1 for ref in refs)
                own = (*reduced, *own) if stays_last else (*own, *reduced)
                out = storage(f"{name}.part", own, narrowest(value))
                value = dense(self._stage(out, own, value, layer), own)
            done[node] = value
        return done[body]

    def _stage(
        self,
        out: ir.Tensor,
        axes: tuple[ir.Axis, ...],
        body: ir.Expr,
        layer: str,
        fold: bool = True,
    ) -> ir.Tensor:
        stage = Stage(out, axes, body, (layer,))
        if fold and is_constant(body):
            largest = max((ref.tensor.size for ref in stage.refs), default=0)
            # Folded constants are made by recursion when they are packed.
            depth = 1 + max((self.fold_depth.get(ref.tensor, 0) for ref in stage.refs), default=0)
            if points(axes) <= max(4 * largest, SMALL_ELEMENTS) and depth < 32:
                folded = constant(out.name, body, axes, out.dtype)
                self.fold_depth[folded] = depth
                return folded
        self.items += separated(stage) if self.regroup else [stage]
        return out


def _rebind(axes: Sequence[ir.Axis], body: ir.Expr) -> tuple[tuple[ir.Axis, ...], ir.Expr]:
    """Give a tensor and each of its reductions axes of their own, without those of extent 1."""

    def fresh(bound: Sequence[ir.Axis]) -> tuple[tuple[ir.Axis, ...], Mapping[ir.Axis, ir.Index]]:
        new = {axis: ir.Axis(axis.extent, axis.name) for axis in bound}
        values = {axis: affine.of(copy) for axis, copy in new.items()}
        return tuple(axis for axis in new.values() if axis.extent > 1), values

    def change(node: ir.Expr) -> ir.Expr:
        if not isinstance(node, ir.Reduce):
            return node
        own, values = fresh(node.axes)
        inner = substitute(node.body, values)
        return ir.Reduce(node.op, inner, own) if own else inner

    own, values = fresh(axes)
    return own, substitute(transform(body, change), values)
