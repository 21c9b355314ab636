"""Make state of the outputs that a model's user feeds back to its inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from diastole.compiler.dsl.state import match_state
from diastole.compiler.importers.floating import ops
from diastole.compiler.importers.floating.graph import Builder, Graph, State, Value
from diastole.dsa.errors import UserError


@dataclass(frozen=True)
class Cache:
    """A state that each run makes `step` longer along `axis`, up to `capacity`."""

    axis: int
    step: int
    capacity: int

    def __str__(self) -> str:
        return (
            f"The cache is appended to in place. It holds {self.capacity:,} tokens, and starts "
            "empty again when it is full. A mask has ones for the tokens so far, and positions "
            "must come from an input, not from the cache's shape."
        )


def fed_back(graph: Graph, pairs: Mapping[str, str]) -> dict[str, str]:
    """The input that each output of `pairs` goes to, with every `*` spelled out."""
    return match_state(pairs, [y.name for y in graph.outputs], _inputs_by_name(graph))


def caches(graph: Graph, pairs: Mapping[str, str]) -> dict[str, Cache]:
    """By the input's name, each pair whose output is that input with more appended."""
    inputs, outputs = _inputs_by_name(graph), {y.name: y.value for y in graph.outputs}
    found = {}
    for output, name in fed_back(graph, pairs).items():
        old, new = inputs[name], outputs[output]
        if old.shape == new.shape:
            continue
        if (axis := _axis_of_growth(graph, old, new)) is None:
            raise UserError(
                f"The output {output!r} has shape {list(new.shape)}, so it cannot be fed back to "
                f"the input {name!r}, which has {list(old.shape)}. Only a cache may grow: an "
                "input that the model appends to, and reads in no other way."
            )
        found[name] = Cache(axis, new.shape[axis] - old.shape[axis], new.shape[axis])
    if len({(cache.step, cache.capacity) for cache in found.values()}) > 1:
        raise UserError("The caches differ in length. Give them all the same with --shape.")
    return found


def _axis_of_growth(graph: Graph, old: Value, new: Value) -> int | None:
    readers = graph.consumers.get(old)
    if isinstance(new.op, ops.Concat) and new.inputs[:-1] == (old,) and readers == [new]:
        return new.op.axes[0]
    if not isinstance(new.op, ops.Update) or readers != [new.inputs[0]]:
        return None
    padding = new.inputs[0].op
    return new.op.axis if isinstance(padding, ops.Pad) and padding.axes == (new.op.axis,) else None


def with_state(graph: Graph, pairs: Mapping[str, str]) -> Graph:
    """`graph` without these ports. If no other output is left, the outputs stay as well."""
    inputs, outputs = _inputs_by_name(graph), {y.name: y for y in graph.outputs}
    growing = caches(graph, pairs)
    befores: dict[Value, Value] = {}
    appended: dict[Value, Value] = {}
    states = list(graph.states)
    for output, name in fed_back(graph, pairs).items():
        old, new = inputs.pop(name), outputs.pop(output)
        whole = None if np.dtype(new.dtype).kind == "f" else new.dtype
        before = Value(ops.Carried(whole), (), new.value.shape, name)
        if name not in growing:
            befores[old] = before
        elif isinstance(new.value.op, ops.Update):
            befores[new.value.inputs[0]] = before
        else:
            appended[old] = before
        states.append(State(before, new.value))
    changed = Graph(tuple(inputs.values()), tuple(outputs.values()) or graph.outputs, tuple(states))
    changed = changed.substituted(befores)
    if not appended:
        return changed
    appender = _Appender(appended, next(iter(growing.values())))
    changed = changed.rewritten(appender.rewrite)
    return replace(changed, states=(*changed.states, appender.length))


def _inputs_by_name(graph: Graph) -> dict[str, Value]:
    return {x.op.name: x for x in graph.inputs if isinstance(x.op, ops.Source)}


class _Appender:
    """Turns each concatenation to a cache into an update, and hides the places not yet written."""

    def __init__(self, befores: Mapping[Value, Value], cache: Cache) -> None:
        self._befores, self._cache = befores, cache
        b, used = Builder("cache length"), Value(ops.Carried("int32"), (), (1,), "cache length")
        longer = b.add(used, cache.step)
        has_room = b.apply("less_equal", longer, cache.capacity - cache.step)
        self.length = State(used, b.apply("where", has_room, longer, 0))
        self._keys: set[Value] = set()
        self._scores: set[Value] = set()
        self._visible: dict[int, Value] = {}

    def rewrite(self, value: Value) -> Value:
        op, b = value.op, Builder(value.layer)
        if isinstance(op, ops.Concat) and value.inputs[0] in self._befores:
            old, new = value.inputs
            value = b.node(ops.Update(op.axes[0]), self._befores[old], new, self.length.before)
            self._keys.add(value)
        elif isinstance(op, ops.MatMul) and not self._keys.isdisjoint(value.inputs):
            self._scores.add(value)
        elif isinstance(op, ops.Softmax) and value.inputs[0] in self._scores:
            return b.node(op, b.apply("where", self._written(value, op), value.inputs[0], -np.inf))
        elif isinstance(op, (ops.Move, ops.Resample, ops.Concat, *ops.ELEMENTWISE)):
            for found in (self._keys, self._scores):
                if not found.isdisjoint(value.inputs):
                    found.add(value)
        return value

    def _written(self, softmax: Value, op: ops.Softmax) -> Value:
        """For each query and place in the cache, whether that holds the query or an earlier one."""
        step, capacity = self._cache.step, self._cache.capacity
        rows = 1 if step == 1 or softmax.rank < 2 else softmax.shape[-2]
        if op.axes != (softmax.rank - 1,) or softmax.shape[-1] != capacity or rows % step:
            raise UserError(
                f"Node {softmax.layer!r} attends to the cache with shape {list(softmax.shape)}, "
                f"which does not end in {step} queries and {capacity} keys. Leave out --state."
            )
        if rows not in self._visible:
            ahead = np.arange(capacity) - (np.arange(rows) % step)[:, None]
            b = Builder("cache length")
            self._visible[rows] = b.apply("less_equal", ahead, self.length.before)
        return self._visible[rows]
