"""The parts of an output that is joined from several results, such as boxes and their scores."""

from dataclasses import dataclass

import numpy as np

from diastole.compiler.importers.floating import ops
from diastole.compiler.importers.floating.graph import Graph, Value
from diastole.compiler.importers.floating.ops import Array
from diastole.compiler.ordering import post_order


@dataclass(frozen=True)
class Parts:
    sources: list[Value]
    joins: list[Value]
    """The moves and concatenations that make the output of `sources`, operands first."""
    labels: Array
    """For each element of the output, its place in `sources`. It broadcasts to the output."""


def parts_of(graph: Graph, output: Value) -> Parts | None:
    """None unless the output is joined from several values, and only the host reads the joins."""
    joining = set()
    for value in reversed(graph.values):
        readers = graph.consumers[value]
        leaves = all(x in joining or isinstance(x.op, ops.Hosted) for x in readers)
        is_state = any(value is state.after for state in graph.states)
        if isinstance(value.op, ops.Move | ops.Concat) and leaves and not is_state:
            joining.add(value)
    values = post_order([output], lambda value: value.inputs if value in joining else ())
    sources = [value for value in values if value not in joining]
    if len(sources) < 2:
        return None
    labels = {x: np.broadcast_to(np.int32(number), x.shape) for number, x in enumerate(sources)}
    joins = [value for value in values if value in joining]
    for value in joins:
        labels[value] = value.op.evaluate(*(labels[operand] for operand in value.inputs))
    found = labels[output]
    for axis in range(found.ndim):
        if not np.ptp(found, axis).any():
            found = found.take([0], axis)
    return Parts(sources, joins, found)
