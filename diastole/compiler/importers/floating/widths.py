"""Which values of a graph need more than eight bits, judged by what reads them."""

from collections.abc import Callable

from diastole.compiler.importers.floating import ops
from diastole.compiler.importers.floating.graph import Graph, Looped, State, Value


def indexed_rows(graph: Graph) -> dict[Value, int]:
    """For each value that indices are made from by whole-number arithmetic, the most rows."""
    rows: dict[Value, int] = {}
    for value in reversed(graph.values):
        scales = value.applies("mul") and any(x.is_constant for x in value.inputs)
        whole = scales or value.applies("add", "sub", "max", "min", "where")
        if isinstance(value.op, ops.Gather):
            found = list(zip(value.inputs[1:], value.inputs[0].shape, strict=False))
        elif isinstance(value.op, ops.Update):
            found = [(value.inputs[2], value.shape[value.op.axis])]
        elif value in rows and (whole or isinstance(value.op, ops.Move | ops.Concat)):
            found = [(operand, rows[value]) for operand in value.inputs]
        else:
            continue
        for operand, count in found:
            rows[operand] = max(count, rows.get(operand, 0))
    return rows


def _on_array(value: Value) -> bool:
    return isinstance(value.op, ops.Conv | ops.MatMul)


def _upstream(seeds: list[Value], admits: Callable[[Value], bool]) -> set[Value]:
    """`seeds` and what they are made from, as far back as the array's results."""
    found: set[Value] = set()
    while seeds:
        value = seeds.pop()
        if value not in found and admits(value):
            found.add(value)
            if not _on_array(value):
                seeds.extend(value.inputs)
    return found


def _is_delay_line(graph: Graph, state: State) -> bool:
    """Whether a state is only moved about and read by the array, so that no error builds up."""
    holders = {state.before}
    for value in graph.values:
        if not _on_array(value) and not holders.isdisjoint(value.inputs):
            rescales = value.applies("mul", "div") and value.inputs[1].scalar is not None
            if not (rescales or isinstance(value.op, ops.Move | ops.Pad | ops.Concat | ops.Update)):
                return False
            holders.add(value)
    return True


def wide_values(graph: Graph) -> set[Value]:
    """Values on their way to something that eight bits would spoil.

    A residual stream stays wide up to its normalization, and so does a state, unless it is a delay
    line. Outputs, scores, divisors, a loop's sequences and what the model rounds later are
    wide too, but only back to the last value that the array reads anyway.
    """
    streams = [value.inputs[0] for value in graph.values if isinstance(value.op, ops.Normalize)]
    for state in graph.states:
        if not _is_delay_line(graph, state):
            streams += [state.before, state.after]
    ends = [output.value for output in graph.outputs]
    for value in graph.values:
        divides = value.applies("div") and not value.inputs[1].is_constant
        ranks = isinstance(value.op, ops.Reduce) and value.op.kind == "argmax"
        if (
            divides
            or ranks
            or isinstance(value.op, ops.Softmax | ops.Quantize | ops.Hosted | Looped)
        ):
            ends.extend(value.inputs)

    def is_off_array(value: Value) -> bool:
        return not any(map(_on_array, graph.consumers[value]))

    return _upstream(streams, lambda _: True) | _upstream(ends, is_off_array)


def accumulating_values(graph: Graph, state: State) -> set[Value]:
    """The way from a state's old value to its new one, if sums build up along it.

    An LSTM's cell can grow a thousand times larger than what each step adds to it.
    """

    def carries_on(value: Value) -> bool:
        moves = isinstance(value.op, ops.Move | ops.Concat) or _ends_an_accumulation(value)
        return moves or value.applies("add", "sub", "mul", "where")

    later = {state.before}
    for value in graph.values:
        if carries_on(value) and not later.isdisjoint(value.inputs):
            later.add(value)
    way = _upstream([state.after], later.__contains__)
    sums = any(value.applies("add", "sub") or _ends_an_accumulation(value) for value in way)
    return way if sums else set()


def _ends_an_accumulation(value: Value) -> bool:
    if not isinstance(value.op, Looped):
        return False
    body, position = value.op.loop.body, value.op.position
    return position < len(body.states) and bool(accumulating_values(body, body.states[position]))
