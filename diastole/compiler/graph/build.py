"""From the algorithm to a first graph: one stage per tensor and reduction, time steps as loops."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from diastole.compiler.dsl import ir, scopes
from diastole.compiler.dsl.indices import combine
from diastole.compiler.dsl.tensors import constant as constant_tensor
from diastole.compiler.dsl.tensors import layer
from diastole.compiler.dsl.workload import Workload
from diastole.compiler.graph import affine, gathers
from diastole.compiler.graph.formulas import Formulas
from diastole.compiler.graph.in_place import share_copies
from diastole.compiler.graph.row_copies import gather_rows, update_rows
from diastole.compiler.graph.stages import (
    Begin,
    Counter,
    End,
    Graph,
    Item,
    Ref,
    Stage,
    dense,
)
from diastole.compiler.ordering import post_order

Homes = dict[ir.Tensor, ir.Tensor]
"""The storage of each of the algorithm's tensors."""
SMALL_TABLE = 256
"""Selecting among so few elements is faster than setting a register for each row."""


def build_graph(
    workload: Workload, runtime_addresses: bool = False, version_1: bool = False
) -> Graph:
    """With `version_1`, sums and loops keep the stages that such a schedule file names."""
    builder = _Builder(workload, runtime_addresses, version_1)
    outputs = {name: _like(tensor) for name, tensor in workload.outputs.items()}
    kept = {state: _like(state) for state in workload.updates}
    builder.states.update(kept.values())
    once = [
        (workload.outputs[name], outputs[name]) for name in outputs if name not in workload.repeats
    ]
    following = [_like(new) for new in workload.updates.values()]
    builder.block(
        [*once, *zip(workload.updates.values(), following, strict=True)], dict(kept.items())
    )
    for (state, new), home in zip(workload.updates.items(), following, strict=True):
        builder.copy(home, kept[state], new)
    for name, count in workload.repeats.items():
        builder.items.append(Begin(count))
        builder.block([(workload.outputs[name], outputs[name])], {})
        builder.items.append(End())
    graph = Graph(
        tuple(builder.items),
        tuple(workload.inputs),
        outputs,
        frozenset(builder.states),
        {home: state.initial for state, home in kept.items()},
        builder.notes(),
    )
    return share_copies(graph)


def _like(tensor: ir.Tensor) -> ir.Tensor:
    """Storage for a tensor of the algorithm."""
    return ir.Tensor(tensor.name, tensor.shape, tensor.dtype)


def _base(tensor: ir.Tensor) -> ir.Tensor:
    while isinstance(tensor, ir.Reshaped):
        tensor = tensor.source
    return tensor


def _layer(tensor: ir.Tensor) -> str:
    return tensor.layer or tensor.name


def _axes(shape: Sequence[int]) -> tuple[ir.Axis, ...]:
    return tuple(ir.Axis(size) for size in shape if size > 1)


def _element(tensor: ir.Tensor, shape: Sequence[int], indices: Sequence[ir.Index]) -> Ref:
    """An element of storage under a shape that may have dimensions of 1."""
    kept = [(size, index) for size, index in zip(shape, indices, strict=True) if size > 1]
    return Ref(tensor, tuple(size for size, _ in kept), tuple(index for _, index in kept))


class _Builder:
    def __init__(self, workload: Workload, runtime_addresses: bool, version_1: bool) -> None:
        self.version_1 = version_1
        self.runtime_addresses, self.meaningful = runtime_addresses, workload.meaningful
        self.items: list[Item] = []
        self.states: set[ir.Tensor] = set()
        self.formulas = Formulas(self.items, regroup=not version_1)
        self.needs = scopes.open_states(workload.tensors)
        """The states that must have a value before a tensor can be computed."""
        self.selections: list[str] = []

    def notes(self) -> tuple[str, ...]:
        names = list(dict.fromkeys(self.selections))
        listed = ", ".join(map(repr, names[:3]))
        if len(names) > 3:
            listed += f" and {len(names) - 3} more"
        note = (
            f"Run-time indices in {listed} became selections, which read the whole tensor. A "
            "machine with runtime_addresses moves only the rows concerned."
        )
        return (note,) if names else ()

    def block(
        self,
        results: Sequence[tuple[ir.Tensor, ir.Tensor]],
        homes: Homes,
        others: Sequence[ir.Tensor] = (),
    ) -> None:
        """Compute each result into its storage, and `others` anywhere."""
        wanted = {_base(result): home for result, home in results}
        self._compute([*(result for result, _ in results), *others], homes, wanted)
        for result, home in results:
            if homes[result] is not home:
                self.copy(homes[result], home, result)

    def _compute(self, tensors: Sequence[ir.Tensor], homes: Homes, wanted: Homes) -> None:
        """Give homes to `tensors` and all that they are made from: those `wanted`, if possible.

        What the steps of a loop share is computed ahead of it.
        """
        outcomes: dict[ir.Iteration, Sequence[ir.Tensor]] = {}
        for tensor in post_order(tensors, lambda t: () if t in homes else t.sources()):
            if tensor in homes or not all(state in homes for state in self.needs.get(tensor, ())):
                continue
            with layer(_layer(tensor)):
                match tensor:
                    case ir.Computed():
                        stored = functools.partial(self._stored, homes=homes)
                        homes[tensor] = self.formulas.define(tensor, stored, wanted.get(tensor))
                    case ir.Reshaped():
                        homes[tensor] = homes[tensor.source]
                    case ir.Gathered():
                        homes[tensor] = self._gather(tensor, homes, wanted.get(tensor))
                    case ir.Updated():
                        homes[tensor] = self._update(tensor, homes)
                    case ir.Iterated(iteration=loop):
                        if loop not in outcomes:
                            outcomes[loop] = self._loop(loop, homes, tensor)
                        homes[tensor] = outcomes[loop][tensor.position]
                    case ir.Constant(prunable=True) if not self.meaningful:
                        homes[tensor] = dataclasses.replace(tensor, prunable=False)
                    case _:
                        homes[tensor] = tensor

    def _stored(self, tensor: ir.Tensor, homes: Homes, home: ir.Tensor | None = None) -> ir.Tensor:
        """The storage of a tensor that the compiler has written in the DSL."""
        self._compute([tensor], homes, {_base(tensor): home} if home else {})
        return homes[tensor]

    def copy(self, source: ir.Tensor, home: ir.Tensor, named: ir.Tensor) -> None:
        axes = _axes([home.size])
        self.items.append(Stage(home, axes, dense(source, axes), (_layer(named),)))

    def _loop(self, loop: ir.Iteration, homes: Homes, named: ir.Tensor) -> Sequence[ir.Tensor]:
        """The storage of the last states and of the stacks."""
        states = [_like(state) for state in loop.states]
        self.states.update(states)
        for initial, home in zip(loop.initial, states, strict=True):
            self.copy(homes[initial], home, named)
        step = post_order(loop.updated, lambda t: () if t in homes else t.sources())
        nests = any(isinstance(tensor, ir.Iterated) for tensor in step) and not self.version_1
        if loop.rows or loop.results or nests:
            return [*states, *self._steps(loop, states, homes, named)]
        return self._alternating_steps(loop, states, homes)

    def _steps(
        self, loop: ir.Iteration, states: Sequence[ir.Tensor], outside: Homes, named: ir.Tensor
    ) -> Sequence[ir.Tensor]:
        """A loop of one step that copies its new states back. Gives the storage of its stacks."""
        counter = Counter(loop.steps, "step")
        time = affine.of(counter)
        time = combine([(time, -1)], loop.steps - 1) if loop.reverse else time

        def row_of(stack: ir.Tensor, axes: Sequence[ir.Axis]) -> Ref:
            return _element(
                stack, (loop.steps, *(a.extent for a in axes)), (time, *map(affine.of, axes))
            )

        homes: Homes = {**outside, **dict(zip(loop.states, states, strict=True))}
        self.items += [Begin(loop.steps, counter)] if loop.steps > 1 else []
        for row, sequence in zip(loop.rows, loop.sequences, strict=True):
            homes[row], axes = _like(row), _axes(row.shape)
            self.items.append(
                Stage(homes[row], axes, row_of(homes[sequence], axes), (_layer(named),))
            )
        following = [_like(state) for state in loop.states]
        self.block(list(zip(loop.updated, following, strict=True)), homes, loop.results)
        stacks = []
        for result in loop.results:
            stacks.append(ir.Tensor(result.name, (loop.steps, *result.shape), result.dtype))
            axes = _axes(result.shape)
            body, view = dense(homes[result], axes), row_of(stacks[-1], axes)
            self.items.append(Stage(stacks[-1], axes, body, (_layer(named),), view=view))
        for new, state in zip(following, states, strict=True):
            self.copy(new, state, named)
        self.items += [End()] if loop.steps > 1 else []
        return stacks

    def _alternating_steps(
        self, loop: ir.Iteration, even: Sequence[ir.Tensor], homes: Homes
    ) -> Sequence[ir.Tensor]:
        """A loop of two steps between two sets of buffers, so that a stencil needs no copy.

        Only an innermost loop is doubled like this. Gives the storage of the last states.
        """
        odd = [_like(state) for state in loop.states]
        self.states.update(odd)

        def step(before: Sequence[ir.Tensor], after: Sequence[ir.Tensor]) -> None:
            states: Homes = dict(zip(loop.states, before, strict=True))
            self.block(list(zip(loop.updated, after, strict=True)), {**homes, **states})

        if loop.steps >= 2:
            self.items.append(Begin(loop.steps // 2))
            step(even, odd)
            step(odd, even)
            self.items.append(End())
        if loop.steps % 2:
            step(even, odd)
        return odd if loop.steps % 2 else even

    def _gather(self, tensor: ir.Gathered, homes: Homes, home: ir.Tensor | None) -> ir.Tensor:
        x = gathers.as_rows(tensor.source, tensor.dimension)
        rows = x.shape[1]
        source, positions = homes[tensor.source], homes[tensor.positions]
        other_way = None
        if isinstance(positions, ir.Constant):
            if isinstance(source, ir.Constant):
                return gathers.folded(tensor, source, positions)
            places = np.clip(positions.data.reshape(-1).astype(np.int64), 0, rows - 1)
            other_way = gathers.at_known_positions(x, places)
            chosen = constant_tensor(places, ir.DType.I32)
        else:
            chosen = gathers.clamped(tensor.positions, rows - 1)
            if isinstance(source, ir.Constant) and source.size == rows:
                other_way = gathers.looked_up(source, tensor.positions)
            if not other_way and (x.size <= SMALL_TABLE or not self.runtime_addresses):
                other_way = gathers.selected(x, chosen)
                self.selections += [_layer(tensor)] if x.size > SMALL_TABLE else []
        if other_way:
            return self._stored(other_way.node, homes, home)
        out, (outer, _, inner) = home or _like(tensor), x.shape
        positions = self._stored(chosen.node, homes)
        self.items += gather_rows(out, source, positions, outer, inner, (_layer(tensor),))
        return out

    def _update(self, tensor: ir.Updated, homes: Homes) -> ir.Tensor:
        """A copy and then a write to its rows. Where it is safe, a later pass drops the copy."""
        old, part = (gathers.as_rows(t, tensor.dimension) for t in (tensor.source, tensor.part))
        count = part.shape[1]
        last = old.shape[1] - count
        start, position = gathers.clamped(tensor.position, last), homes[tensor.position]
        if not isinstance(position, ir.Constant) and not self.runtime_addresses:
            self.selections.append(_layer(tensor))
            return self._stored(gathers.updated_by_selection(old, part, start).node, homes)
        out, layers = _like(tensor), (_layer(tensor),)
        self.states.add(out)
        self.copy(homes[tensor.source], out, tensor)
        if not isinstance(position, ir.Constant):
            first, (outer, _, inner) = self._stored(start.node, homes), part.shape
            self.items += update_rows(out, homes[tensor.part], first, outer, inner, layers)
        else:
            o, n, i = every = [ir.Axis(size) for size in part.shape]
            row = affine.shifted(affine.of(n), min(max(position.data.item(), 0), last))
            view = _element(out, old.shape, (affine.of(o), row, affine.of(i)))
            axes = tuple(axis for axis in every if axis.extent > 1)
            self.items.append(Stage(out, axes, dense(homes[tensor.part], axes), layers, view=view))
        return out
