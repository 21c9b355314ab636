"""Run a real-valued graph in floating point."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from diastole.compiler.host import Host, Port, run_with_host
from diastole.compiler.importers.floating import ops
from diastole.compiler.importers.floating.boundary import call_step
from diastole.compiler.importers.floating.graph import Graph, Loop, Looped, Value
from diastole.compiler.importers.floating.ops import Array
from diastole.compiler.importers.floating.samples import Sample

Observer = Callable[[Value, Array, Sequence[Array]], None]
"""Sees each value that is not a constant, with its elements and those of its operands."""


def in_sequence(
    graph: Graph, samples: Iterable[Mapping[str, Array]], observe: Observer | None = None
) -> Iterator[Sample]:
    """The outputs of a run on each sample. State starts at zero, and passes from run to run."""
    states: list[Array] = [np.zeros(state.before.shape, np.float32) for state in graph.states]
    for sample in samples:
        inputs = [sample[x.op.name] for x in graph.inputs if isinstance(x.op, ops.Source)]
        states, outputs = _run(graph, states, inputs, observe)
        yield {y.name: x.astype(y.dtype) for y, x in zip(graph.outputs, outputs, strict=True)}


def _run(
    graph: Graph, states: Sequence[Array], inputs: Sequence[Array], observe: Observer | None
) -> tuple[list[Array], list[Array]]:
    """The next states, and the outputs."""
    arrays = dict(zip((state.before for state in graph.states), states, strict=True))
    arrays.update(zip(graph.inputs, inputs, strict=True))
    readers = Counter(x for value in graph.values for x in value.inputs)
    readers.update(graph.results)
    finished: dict[Loop | ops.HostCall, list[Array]] = {}
    for value in graph.values:
        op, operands = value.op, [arrays[x] for x in value.inputs]
        if isinstance(op, Looped):
            if op.loop not in finished:
                finished[op.loop] = _run_loop(op.loop, operands, observe)
            arrays[value] = finished[op.loop][op.position]
        elif isinstance(op, ops.Hosted):
            if op.call not in finished:
                finished[op.call] = _run_on_host(op.call, operands)
            arrays[value] = finished[op.call][op.position]
        elif not isinstance(op, ops.Source | ops.Carried):
            if not isinstance(op, ops.Embedding | ops.Gather | ops.Move):
                operands = [_as_floats(operand) for operand in operands]
            with np.errstate(all="ignore"):
                arrays[value] = np.asarray(op.evaluate(*operands))
        if observe and not value.is_constant:
            observe(value, arrays[value], operands)
        for x in value.inputs:
            readers[x] -= 1
            if not readers[x]:
                del arrays[x]
    results = [arrays[value] for value in graph.results]
    return results[: len(states)], results[len(states) :]


def _run_loop(loop: Loop, operands: list[Array], observe: Observer | None) -> list[Array]:
    states, given = operands[: len(loop.body.states)], operands[len(loop.body.states) :]
    sequences, shared = given[: loop.sequences], given[loop.sequences :]
    steps = range(loop.steps)
    outputs = {}
    for step in reversed(steps) if loop.reverse else steps:
        inputs = [x[step] for x in sequences] + shared
        states, outputs[step] = _run(loop.body, states, inputs, observe)
    return states + [np.stack(rows) for rows in zip(*map(outputs.get, steps), strict=True)]


def _as_floats(array: Array) -> Array:
    if array.dtype == np.float32:
        return array
    return np.broadcast_to(ops.compact(array).astype(np.float32), array.shape)


def _run_on_host(call: ops.HostCall, operands: Sequence[Array]) -> list[Array]:
    given = {
        f"in{n}": x.astype(dtype)
        for n, (x, dtype) in enumerate(zip(operands, call.operand_types, strict=True))
    }
    step = call_step(call, tuple(given), [f"out{n}" for n in range(len(call.results))])
    ports = tuple(Port(name, x.shape, x.dtype.name) for name, x in given.items())
    return list(run_with_host(Host(ports, step.results, (step,)), (), given, lambda _: {}).values())
