"""From the algorithm to a first graph: one stage per tensor and reduction, time steps as loops."""

from collections.abc import Mapping, Sequence

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.indices import with_operands
from diastole.compiler.dsl.workload import Workload
from diastole.compiler.graph import affine, indexing
from diastole.compiler.graph.algebra import narrowest, saturate, simplify
from diastole.compiler.graph.folding import SMALL_ELEMENTS, constant, is_constant
from diastole.compiler.graph.stages import (
    Begin,
    End,
    Graph,
    Item,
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

Homes = dict[ir.Tensor, ir.Tensor]
"""The storage of each of the algorithm's tensors."""


def build_graph(workload: Workload) -> Graph:
    builder = _Builder(ir.in_order(workload.outputs.values()))
    outputs = {
        name: ir.Tensor(tensor.name, tensor.shape, tensor.dtype)
        for name, tensor in workload.outputs.items()
    }
    once = [name for name in outputs if name not in workload.repeats]
    builder.block([workload.outputs[name] for name in once], [outputs[name] for name in once], {})
    for name, count in workload.repeats.items():
        builder.items.append(Begin(count))
        builder.block([workload.outputs[name]], [outputs[name]], {})
        builder.items.append(End())
    return Graph(tuple(builder.items), tuple(workload.inputs), outputs, frozenset(builder.states))


def _base(tensor: ir.Tensor) -> ir.Tensor:
    while isinstance(tensor, ir.Reshaped):
        tensor = tensor.source
    return tensor


class _Builder:
    def __init__(self, tensors: Sequence[ir.Tensor]) -> None:
        self.items: list[Item] = []
        self.states: set[ir.Tensor] = set()
        self.fold_depth: dict[ir.Tensor, int] = {}
        self.needs: dict[ir.Tensor, frozenset[ir.Tensor]] = {}
        """The states that must have a value before a tensor can be computed."""
        for tensor in tensors:
            needs = frozenset[ir.Tensor]().union(*map(self.needs.__getitem__, tensor.sources()))
            if isinstance(tensor, ir.Iterated):
                needs = needs.difference(tensor.iteration.states)
            self.needs[tensor] = frozenset({tensor}) if isinstance(tensor, ir.State) else needs

    def block(self, results: Sequence[ir.Tensor], into: Sequence[ir.Tensor], homes: Homes) -> None:
        """Compute `results` into the given storage, and what time steps share ahead of them."""
        homes = dict(homes)
        wanted = {_base(result): home for result, home in zip(results, into, strict=True)}
        finals: dict[ir.Iteration, Sequence[ir.Tensor]] = {}
        for tensor in ir.in_order(results):
            if tensor in homes or not all(state in homes for state in self.needs[tensor]):
                continue
            if isinstance(tensor, ir.Computed):
                homes[tensor] = self._define(tensor, homes, wanted.get(tensor))
            elif isinstance(tensor, ir.Reshaped):
                homes[tensor] = homes[tensor.source]
            elif isinstance(tensor, ir.Iterated):
                if tensor.iteration not in finals:
                    finals[tensor.iteration] = self._iterate(tensor.iteration, homes, tensor)
                homes[tensor] = finals[tensor.iteration][tensor.position]
            else:
                homes[tensor] = tensor
        for result, home in zip(results, into, strict=True):
            if homes[result] is not home:
                self._copy(homes[result], home, result)

    def _iterate(
        self, iteration: ir.Iteration, homes: Homes, named: ir.Tensor
    ) -> Sequence[ir.Tensor]:
        """Steps alternate between two sets of buffers, so the loop's body is two steps."""
        even, odd = (
            [ir.Tensor(state.name, state.shape, state.dtype) for state in iteration.states]
            for _ in range(2)
        )
        self.states.update(even + odd)
        for initial, home in zip(iteration.initial, even, strict=True):
            self._copy(homes[initial], home, named)

        def step(before: Sequence[ir.Tensor], after: Sequence[ir.Tensor]) -> None:
            states: Homes = dict(zip(iteration.states, before, strict=True))
            self.block(iteration.updated, after, {**homes, **states})

        if iteration.steps >= 2:
            self.items.append(Begin(iteration.steps // 2))
            step(even, odd)
            step(odd, even)
            self.items.append(End())
        if iteration.steps % 2:
            step(even, odd)
        return odd if iteration.steps % 2 else even

    def _copy(self, source: ir.Tensor, home: ir.Tensor, named: ir.Tensor) -> None:
        axes = (ir.Axis(home.size),) if home.size > 1 else ()
        self.items.append(Stage(home, axes, dense(source, axes), (named.layer or named.name,)))

    def _define(self, tensor: ir.Computed, homes: Homes, home: ir.Tensor | None) -> ir.Tensor:
        layer = tensor.layer or tensor.name

        def lower(axes: Sequence[ir.Axis], body: ir.Expr) -> tuple[tuple[ir.Axis, ...], ir.Expr]:
            axes, body = _rebind(axes, body)
            axes, body = indexing.split_divided_axes(axes, indexing.unrotated(body))
            return axes, simplify(transform(body, read))

        def read(node: ir.Expr) -> ir.Expr:
            if isinstance(node, ir.Read):
                source = homes.get(node.tensor) or _base(node.tensor)
                return indexing.reference(node, source, helper)
            return indexing.position(node.index) if isinstance(node, ir.Position) else node

        def helper(axes: Sequence[ir.Axis], body: ir.Expr) -> ir.Tensor:
            axes, body = lower(axes, body)
            return self._stage(
                storage(f"{tensor.name}.copy", axes, narrowest(body)), axes, body, layer
            )

        axes, body = lower(tensor.axes, saturate(tensor.body, tensor.dtype))
        out = home or ir.Tensor(tensor.name, tensor.shape, tensor.dtype)
        body = self._hoist(tensor.name, axes, multiplied_out(body), layer)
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
                own += ordered(value, free[node].difference(axes))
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
        self.items.append(stage)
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
