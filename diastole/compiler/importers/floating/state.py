"""Make state of the outputs that a model's user feeds back to its inputs."""

from collections.abc import Mapping

import numpy as np

from diastole.compiler.dsl.state import match_state
from diastole.compiler.importers.floating import ops
from diastole.compiler.importers.floating.graph import Graph, State, Value
from diastole.dsa.errors import UserError


def fed_back(graph: Graph, pairs: Mapping[str, str]) -> dict[str, str]:
    """The input that each output of `pairs` goes to, with every `*` spelled out."""
    return match_state(pairs, [y.name for y in graph.outputs], _inputs_by_name(graph))


def with_state(graph: Graph, pairs: Mapping[str, str]) -> Graph:
    """`graph` without these ports. If no other output is left, the outputs stay as well."""
    inputs, outputs = _inputs_by_name(graph), {y.name: y for y in graph.outputs}
    befores: dict[Value, Value] = {}
    states = list(graph.states)
    for output, name in fed_back(graph, pairs).items():
        old, new = inputs[name], outputs.pop(output)
        if old.shape != new.value.shape:
            raise UserError(
                f"The output {output!r} has shape {list(new.value.shape)}, so it cannot be fed "
                f"back to the input {name!r}, which has {list(old.shape)}."
            )
        whole = None if np.dtype(new.dtype).kind == "f" else new.dtype
        befores[old] = Value(ops.Carried(whole), (), old.shape, name)
        states.append(State(befores[old], new.value))
    kept = tuple(x for x in graph.inputs if x not in befores)
    changed = Graph(kept, tuple(outputs.values()) or graph.outputs, tuple(states))
    return changed.substituted(befores)


def _inputs_by_name(graph: Graph) -> dict[str, Value]:
    return {x.op.name: x for x in graph.inputs if isinstance(x.op, ops.Source)}
