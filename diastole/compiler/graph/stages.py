"""The graph level.

    Graph = (Stage | Begin(count, counter) ... End)...
    Stage = out[axes] <- Expr, whose reductions lie each inside the next, and its Kind
    Kind  = OnVector | OnArray | OnFilter | OnTransposer | ByRows
    Expr  = Literal | Ref | Binary | Scale | Select | Lookup | Reduce

Here a tensor is only storage: a stage says what is in it. No axis or dimension has extent 1, no
index divides, and a stage's body already lies within the type of its result.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.indices import axes_of, substitute_index, with_operands
from diastole.compiler.graph import affine

_NO_AXES: frozenset[ir.Axis] = frozenset()

Chain: TypeAlias = tuple[ir.Axis, ...]
"""Axes, innermost first, that run as one loop."""


class Counter(ir.Axis):
    """The iteration of a loop around a stage. Indices may use it, and it is no axis of a stage."""


@dataclass(frozen=True, eq=False)
class Ref(ir.Expr):
    """An element of `tensor` seen under `shape`, or `pad` unless `0 <= index < bound` in guards."""

    tensor: ir.Tensor
    shape: tuple[int, ...]
    indices: tuple[ir.Index, ...]
    guards: tuple[tuple[ir.Index, int], ...] = ()
    pad: int = 0
    seen_as: ir.DType | None = None
    """Another type for the tensor's bytes, which `shape` then counts in. Only layout gives one."""

    @property
    def dtype(self) -> ir.DType:
        return self.seen_as or self.tensor.dtype

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def flat(self) -> ir.Index:
        return affine.flatten(self.indices, self.shape)

    @cached_property
    def strides(self) -> dict[ir.Axis, int]:
        factors = affine.coefficients(self.flat)
        return {axis: n for axis, n in factors.items() if not isinstance(axis, Counter)}

    @cached_property
    def moves(self) -> dict[Counter, int]:
        """In elements for each iteration."""
        factors = affine.coefficients(self.flat)
        return {axis: n for axis, n in factors.items() if isinstance(axis, Counter)}

    @cached_property
    def variables(self) -> tuple[ir.Axis, ...]:
        """The axes and counters in its indices and guards."""
        indices = (*self.indices, *(index for index, _ in self.guards))
        return tuple(dict.fromkeys(axis for index in indices for axis in axes_of(index)))

    @cached_property
    def axes(self) -> tuple[ir.Axis, ...]:
        return tuple(axis for axis in self.variables if not isinstance(axis, Counter))

    @property
    def is_moving(self) -> bool:
        return len(self.variables) > len(self.axes)

    @cached_property
    def packable(self) -> bool:
        """Whether it reads a constant that can be laid out afresh without growing much."""
        known = isinstance(self.tensor, ir.Constant) and not (self.is_moving or self.seen_as)
        return known and points(self.axes) <= 2 * self.tensor.size

    @property
    def packable_by_step(self) -> bool:
        """Whether each step of one loop reads a part of a constant that no other step reads."""
        known = isinstance(self.tensor, ir.Constant) and not (self.guards or self.seen_as)
        return known and len(self.moves) == 1 and points(self.variables) <= self.tensor.size

    @cached_property
    def reads_each_once(self) -> bool:
        reach = 0
        for axis in sorted(self.axes, key=lambda axis: abs(self.strides.get(axis, 0))):
            stride = abs(self.strides.get(axis, 0))
            if stride <= reach:
                return False
            reach += stride * (axis.extent - 1)
        return True

    def substitute(self, values: Mapping[ir.Axis, ir.Index]) -> "Ref":
        indices = tuple(substitute_index(index, values) for index in self.indices)
        guards = ((substitute_index(index, values), bound) for index, bound in self.guards)
        needed = tuple(guard for guard in guards if not affine.within(*guard))
        return Ref(
            self.tensor, self.shape, indices, needed, self.pad if needed else 0, self.seen_as
        )


@dataclass(frozen=True)
class OnVector:
    """The vector engine computes all of the stage. Every stage starts so, with one lane."""

    lanes: Chain = ()
    """Empty means one lane."""


@dataclass(frozen=True)
class OnArray:
    """The array computes the first reduction, streamed * stationary, and the lanes the rest."""

    lanes: Chain
    """Along the array's columns too."""
    depth: Chain
    """Along the array's rows."""
    stationary: str
    """What schedules call the second factor: "weights" or "input"."""
    palette: tuple[int, ...] = ()
    """All values of the second factor, if it is stored in four bits."""
    halves: ir.Axis | None = None
    """A reduced axis of two that takes no second pass: it has columns beside those of `lanes`."""


class Slide(NamedTuple):
    """One dimension of a window: the axis that moves it, and the reduced axis of its taps."""

    outputs: ir.Axis | None
    taps: ir.Axis | None


@dataclass(frozen=True)
class OnFilter:
    """As `OnArray`, but in filter mode: each column slides a window over its own lane."""

    lanes: Chain
    slides: tuple[Slide, Slide]


@dataclass(frozen=True)
class OnTransposer:
    """A copy of bytes whose source and result are contiguous along different axes."""

    lanes: Chain
    """Contiguous in the result."""
    source: Chain
    """Contiguous in the source."""


@dataclass(frozen=True)
class ByRows:
    """A copy in which an offset is added to the address of each row. No pass may rewrite it."""

    lanes: Chain
    """Within a row."""
    rows: Chain
    offsets: Ref | tuple[int, ...]
    """In bytes, for each row: read at run time, or known."""
    grain_bytes: int
    """Every offset is a multiple of it."""
    scatters: bool = False
    """Whether the offsets move the result, and not the source."""


Kind: TypeAlias = OnVector | OnArray | OnFilter | OnTransposer | ByRows


@dataclass(frozen=True, eq=False)
class Stage:
    """`out`, row-major over `axes`, is `body`; or the part of `out` that `view` picks is."""

    out: ir.Tensor
    axes: tuple[ir.Axis, ...]
    body: ir.Expr
    layers: tuple[str, ...]
    """The model's layers that it computes, the one it is reported under first."""
    name: str = ""
    """What schedules call it: unique, once the graph is named."""
    view: Ref | None = None
    kind: Kind = OnVector()

    @cached_property
    def nodes(self) -> tuple[ir.Expr, ...]:
        return tuple(ir.walk(self.body))

    @cached_property
    def refs(self) -> tuple[Ref, ...]:
        """All that it reads."""
        offsets = (self.kind.offsets,) if isinstance(self.kind, ByRows) else ()
        return tuple(node for node in (*self.nodes, *offsets) if isinstance(node, Ref))

    @cached_property
    def reductions(self) -> tuple[ir.Reduce, ...]:
        """The innermost first. Each further one pools the results of the one before."""
        return tuple(node for node in self.nodes if isinstance(node, ir.Reduce))

    @cached_property
    def free(self) -> dict[ir.Expr, frozenset[ir.Axis]]:
        """The axes on which each node depends."""
        return free_axes(self.body)

    @cached_property
    def later_refs(self) -> tuple[Ref, ...]:
        """The reads that come after the first reduction."""
        reached = {self.body}
        for node in reversed(self.nodes):
            if node in reached and node not in self.reductions[:1]:
                reached.update(node.operands())
        return tuple(ref for ref in self.refs if ref in reached)

    @property
    def reduced(self) -> tuple[ir.Axis, ...]:
        return self.reductions[0].axes if self.reductions else ()

    @property
    def pooled(self) -> tuple[ir.Axis, ...]:
        return tuple(axis for reduction in self.reductions[1:] for axis in reduction.axes)

    @property
    def uses_array(self) -> bool:
        return isinstance(self.kind, OnArray | OnFilter)

    @cached_property
    def target(self) -> Ref:
        """The element that it writes."""
        return self.view or dense(self.out, self.axes)

    def with_body(self, body: ir.Expr) -> "Stage":
        return self if body is self.body else dataclasses.replace(self, body=body)

    def split(self, axis: ir.Axis, factor: int) -> tuple["Stage", ir.Axis]:
        """The same stage with `axis` as two, and the inner of them."""
        outer, inner, index = affine.split(axis, factor)
        axes = replace_axis(self.axes, axis, (outer, inner))
        body = substitute(self.body, {axis: index})
        view = self.view and self.view.substitute({axis: index})
        return dataclasses.replace(self, axes=axes, body=body, view=view), inner


@dataclass(frozen=True)
class Begin:
    """Run the stages up to the matching `End` `count` times."""

    count: int
    counter: Counter | None = None


@dataclass(frozen=True)
class End:
    pass


Item: TypeAlias = Stage | Begin | End


@dataclass(frozen=True, eq=False)
class Graph:
    items: tuple[Item, ...]
    inputs: tuple[ir.Input, ...]
    outputs: Mapping[str, ir.Tensor]
    states: frozenset[ir.Tensor]
    """What time steps carry. Only their elements are written more than once."""
    persistent: Mapping[ir.Tensor, ir.Constant] = field(default_factory=dict)
    """The states that keep their values between runs, each with its value before the first."""
    notes: tuple[str, ...] = ()
    """What the passes have to tell the user."""

    @cached_property
    def stages(self) -> tuple[Stage, ...]:
        return tuple(item for item in self.items if isinstance(item, Stage))

    @cached_property
    def pinned(self) -> frozenset[ir.Tensor]:
        """Tensors that no pass may remove."""
        return self.states | frozenset(self.outputs.values())

    @cached_property
    def external(self) -> frozenset[ir.Tensor]:
        """Tensors that cannot stay on chip, since only transfers take offsets."""
        copies = [(stage, stage.kind) for stage in self.stages if isinstance(stage.kind, ByRows)]
        return frozenset(s.out if kind.scatters else s.refs[0].tensor for s, kind in copies)

    @cached_property
    def reported_layers(self) -> dict[Stage, str]:
        """The layer that each stage counts towards. All of a loop counts towards its first."""
        layers: dict[Stage, str] = {}
        depth, name = 0, None
        for item in self.items:
            if isinstance(item, Stage):
                name = layers[item] = name if depth and name is not None else item.layers[0]
            else:
                name = name if depth else None
                depth += 1 if isinstance(item, Begin) else -1
        return layers

    @cached_property
    def loops_around(self) -> dict[Stage, tuple[Begin, ...]]:
        """Outermost first."""
        around: dict[Stage, tuple[Begin, ...]] = {}
        loops: tuple[Begin, ...] = ()
        for item in self.items:
            if isinstance(item, Stage):
                around[item] = loops
            else:
                loops = (*loops, item) if isinstance(item, Begin) else loops[:-1]
        return around

    @cached_property
    def repetitions(self) -> dict[Stage, int]:
        """How often each stage runs."""
        around = self.loops_around.items()
        return {stage: math.prod(loop.count for loop in loops) for stage, loops in around}

    def with_items(self, items: Iterable[Item]) -> "Graph":
        return dataclasses.replace(self, items=tuple(items))

    def expand(self, change: Callable[[Stage], Iterable[Stage]]) -> "Graph":
        """Replace each stage with those that `change` gives for it."""
        items: list[Item] = []
        for item in self.items:
            items.extend(change(item) if isinstance(item, Stage) else [item])
        return self.with_items(items)

    def named(self) -> "Graph":
        """The graph with a name of its own for every stage. Names once given do not change."""
        taken: set[str] = set()
        repeats: dict[str, int] = {}

        def give(stage: Stage) -> list[Stage]:
            name = base = stage.name or stage.layers[0]
            while name in taken:
                repeats[base] = repeats.get(base, 1) + 1
                name = f"{base}#{repeats[base]}"
            taken.add(name)
            return [stage if name == stage.name else dataclasses.replace(stage, name=name)]

        return self.expand(give)


def points(axes: Iterable[ir.Axis]) -> int:
    return math.prod([axis.extent for axis in axes])


def dense(tensor: ir.Tensor, axes: Sequence[ir.Axis]) -> Ref:
    """The element of a tensor that is row-major over `axes`."""
    return Ref(tensor, tuple(axis.extent for axis in axes), tuple(map(affine.of, axes)))


def storage(name: str, axes: Sequence[ir.Axis], dtype: ir.DType) -> ir.Tensor:
    return ir.Tensor(name, tuple(axis.extent for axis in axes), dtype)


def replace_axis(
    axes: Sequence[ir.Axis], old: ir.Axis, new: Sequence[ir.Axis]
) -> tuple[ir.Axis, ...]:
    parts = (part for axis in axes for part in (new if axis is old else [axis]))
    return tuple(part for part in parts if part.extent > 1)


def transform(root: ir.Expr, change: Callable[[ir.Expr], ir.Expr]) -> ir.Expr:
    """Apply `change` to every node, after its operands."""
    done: dict[ir.Expr, ir.Expr] = {}
    for node in ir.walk(root):
        operands = node.operands()
        done[node] = change(
            with_operands(node, [done[part] for part in operands]) if operands else node
        )
    return done[root]


def replace(root: ir.Expr, nodes: Mapping[ir.Expr, ir.Expr]) -> ir.Expr:
    """`root` with some of its nodes exchanged."""
    done = dict(nodes)
    for node in ir.walk(root) if nodes else ():
        if node not in done and not done.keys().isdisjoint(operands := node.operands()):
            done[node] = with_operands(node, [done.get(operand, operand) for operand in operands])
    return done.get(root, root)


def substitute(root: ir.Expr, values: Mapping[ir.Axis, ir.Index]) -> ir.Expr:
    """`root` with axes replaced. A reduction over one of them runs over its replacement's axes."""

    def change(node: ir.Expr) -> ir.Expr:
        match node:
            case Ref():
                return node.substitute(values)
            case ir.Read():
                indices = tuple(substitute_index(index, values) for index in node.indices)
                return ir.Read(node.tensor, indices, node.pad)
            case ir.Position():
                return ir.Position(substitute_index(node.index, values))
            case ir.Reduce():
                indices = tuple(values.get(axis, affine.of(axis)) for axis in node.axes)
                axes = tuple(axis for index in indices for axis in axes_of(index))
                return ir.Reduce(node.op, node.body, axes) if axes else node.body
        return node

    return transform(root, change)


def free_axes(root: ir.Expr) -> dict[ir.Expr, frozenset[ir.Axis]]:
    """The axes on which each node under `root` depends."""
    free: dict[ir.Expr, frozenset[ir.Axis]] = {}
    for node in ir.walk(root):
        if isinstance(node, Ref):
            free[node] = frozenset(node.axes)
        else:
            axes = _NO_AXES.union(*map(free.__getitem__, node.operands()))
            free[node] = axes.difference(node.axes) if isinstance(node, ir.Reduce) else axes
    return free


def ordered(root: ir.Expr, axes: frozenset[ir.Axis]) -> tuple[ir.Axis, ...]:
    """`axes` in the order that the largest read under `root` has them in memory."""
    refs = [node for node in ir.walk(root) if isinstance(node, Ref)]
    refs.sort(key=lambda ref: (ref.packable, -points(ref.axes)))
    found = dict.fromkeys(axis for ref in refs for axis in ref.axes if axis in axes)
    return tuple(sorted(found, key=lambda axis: -abs(refs[0].strides.get(axis, 1 << 62))))
