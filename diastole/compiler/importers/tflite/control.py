"""The operators that call other graphs, where constants decide which and how often."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from diastole.compiler.importers import limits
from diastole.compiler.importers.floating.ops import InvalidError, UnsupportedError, require
from diastole.compiler.importers.tflite import loops, variables
from diastole.compiler.importers.tflite.model import Array, Operator, Tensor
from diastole.compiler.importers.tflite.translation import Translation, V


def _operands(operator: Operator) -> list[Tensor]:
    require(all(operator.inputs), "an operand is missing")
    return list(filter(None, operator.inputs))


def _inline(graph: Translation[V], operator: Operator, role: str, operands: list[Tensor]) -> None:
    require(role in operator.subgraphs, f"it has no {role} graph")
    _give(graph, operator, graph.call(operator.subgraphs[role], operands))


def _give(graph: Translation[V], operator: Operator, results: Sequence[Tensor]) -> None:
    require(len(results) == len(operator.outputs), "it has the wrong number of results")
    for output, result in zip(operator.outputs, results, strict=True):
        graph.pass_on(output, result)


def _if(graph: Translation[V], operator: Operator) -> None:
    require(operator.inputs, "it has no condition")
    condition, *operands = _operands(operator)
    if not graph.is_constant(condition):
        raise UnsupportedError("its condition depends on data; --const can fix an input's value")
    _inline(graph, operator, "then" if graph.constant(condition).any() else "else", operands)


def _while(graph: Translation[V], operator: Operator) -> None:
    operands, counting = _operands(operator), graph.count(operator)
    if counting is None:
        raise UnsupportedError(
            f"its number of steps is over {loops.MAX_STEPS:,}, or depends on data; "
            "--const can fix an input's value"
        )
    body = operator.subgraphs["body"]
    fits = len(body.inputs) == len(body.outputs) == len(operands)
    require(fits, "its body does not take and give what it does")
    results = list(operands)
    if counting.steps:
        scan = loops.as_scan(body, counting, [graph.shape(tensor) for tensor in operands])
        places = [*scan.carried, *scan.stacked]
        for at, result in zip(places, _run(graph, operator, scan, counting), strict=True):
            results[at] = result
        for at, last in enumerate(counting.last):
            if last is not None:
                results[at] = _constant(graph, operands[at], last)
    _give(graph, operator, results)


def _run(
    graph: Translation[V], operator: Operator, scan: loops.Scan, counting: loops.Counting
) -> list[Tensor]:
    """The last value of what is carried, and then the stacks: from a loop, or else step by step."""
    steps = len(counting.steps)
    if steps > 1 and scan.body.outputs and not operator.is_stateful:
        try:
            return _looped(graph, operator, scan, steps)
        except UnsupportedError:
            pass  # The body may need a counter as a constant, which only single steps have.
    limits.check_node_count(f"unrolling it {steps:,} times", steps * len(scan.body.operators))
    results = _unrolled(graph, operator, scan, counting)
    if steps > 1:
        graph.notes.append(
            f"{operator.name} cannot stay a loop, so the program holds all its {steps:,} steps."
        )
    return results


def _looped(
    graph: Translation[V], operator: Operator, scan: loops.Scan, steps: int
) -> list[Tensor]:
    operands, body, count = _operands(operator), scan.body, len(scan.carried)

    def step(states: Sequence[V], rows: Sequence[V]) -> tuple[list[V], list[V]]:
        given = list(operands)
        for at, state in zip(scan.carried, states, strict=True):
            given[at] = graph.holding(operands[at], state)
        for row, value in zip(scan.rows, rows, strict=True):
            graph.bind(row, value)
        results = [graph.value(tensor) for tensor in graph.call(body, given)]
        if [x.shape for x in results[:count]] != [x.shape for x in states]:
            raise UnsupportedError("a shape changes from step to step")
        return results[:count], results[count:]

    initial = [graph.value(operands[at]) for at in scan.carried]
    sequences = [graph.value(operands[at]) for at in scan.rows.values()]
    values = graph.scan(operator.name, step, initial, sequences, steps)
    results = [graph.holding(like, value) for like, value in zip(body.outputs, values, strict=True)]
    for number, at in enumerate(scan.stacked, count):
        shape = _constant(graph, None, np.array(graph.shape(operands[at])))
        results[number] = _apply(graph, operator, "RESHAPE", results[number], shape)
    return results


def _unrolled(
    graph: Translation[V], operator: Operator, scan: loops.Scan, counting: loops.Counting
) -> list[Tensor]:
    given, count = _operands(operator), len(scan.carried)
    stacks: list[list[Tensor]] = [[] for _ in scan.stacked]
    for step, counters in enumerate(counting.steps):
        for at, tensor in enumerate(scan.body.inputs):
            if tensor in counters:
                given[at] = _constant(graph, given[at], counters[tensor])
        index = _constant(graph, None, np.array(step))
        for row, at in scan.rows.items():
            graph.alias(row, _apply(graph, operator, "GATHER", given[at], index))
        results = graph.call(scan.body, given)
        for at, result in zip(scan.carried, results, strict=False):
            given[at] = result
        for stack, result in zip(stacks, results[count:], strict=True):
            stack.append(result)
    joined = [_apply(graph, operator, "CONCATENATION", *stack) for stack in stacks]
    return [*(given[at] for at in scan.carried), *joined]


def _constant(graph: Translation[V], like: Tensor | None, values: Array) -> Tensor:
    """A counter in the type and shape of `like`, or else an int32."""
    shape, dtype = (graph.shape(like), like.dtype) if like else (values.shape, "int32")
    if values.size != np.prod(shape):
        raise InvalidError("a counter changes its shape")
    return Tensor(-1, "counter", shape, dtype, data=values.astype(dtype).reshape(shape))


def _apply(graph: Translation[V], loop: Operator, kind: str, *operands: Tensor) -> Tensor:
    """The result of an operator that moves the values of its first operand."""
    result = replace(operands[0], data=None)
    graph.inside(graph.scope, [Operator(-1, kind, loop.name, operands, (result,))])
    return result


TRANSLATIONS: dict[str, Callable[[Translation[Any], Operator], None]] = {
    **variables.TRANSLATIONS,
    "IF": _if,
    "WHILE": _while,
    "STABLEHLO_COMPOSITE": lambda graph, o: _inline(graph, o, "decomposition", _operands(o)),
}
