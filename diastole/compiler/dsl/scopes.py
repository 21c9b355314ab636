"""Which tensors lie inside which iterations."""

from collections.abc import Sequence

from diastole.compiler.dsl import ir


def open_states(order: Sequence[ir.Tensor]) -> dict[ir.Tensor, frozenset[ir.State]]:
    """For each tensor of `ir.in_order`, the states that it changes with. None: it is made once."""
    states: dict[ir.Tensor, frozenset[ir.State]] = {}
    for tensor in order:
        found = frozenset[ir.State]().union(*(states[source] for source in tensor.sources()))
        if isinstance(tensor, ir.State):
            found = frozenset((tensor,))
        elif isinstance(tensor, ir.Iterated):
            found = found.difference(tensor.iteration.arguments)
        states[tensor] = found
    return states


def repetitions(order: Sequence[ir.Tensor]) -> dict[ir.Tensor, int]:
    """How many times each tensor of `ir.in_order` is made."""
    states = open_states(order)
    steps_in_all: dict[ir.State, int] = {}
    times: dict[ir.Tensor, int] = {}
    for tensor in reversed(order):
        times[tensor] = max((steps_in_all[state] for state in states[tensor]), default=1)
        if isinstance(tensor, ir.Iterated):
            for state in tensor.iteration.arguments:
                steps_in_all[state] = times[tensor] * tensor.iteration.steps
    return times
