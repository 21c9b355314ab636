"""Time steps: loops that the accelerator runs, so that programs do not grow with their length."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, overload

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.diagnostics import refusal, whole_number
from diastole.compiler.dsl.tensors import (
    Tensor,
    checked_header,
    checked_tensor,
    current_layer,
    parameter_names,
)
from diastole.dsa.fixed import INT32_MAX

Tensors: TypeAlias = Tensor | Sequence[Tensor]


@overload
def iterate(step: Callable[[Tensor], Tensor], initial: Tensor, steps: int) -> Tensor: ...
@overload
def iterate(
    step: Callable[..., Sequence[Tensor]], initial: Sequence[Tensor], steps: int
) -> tuple[Tensor, ...]: ...
def iterate(step: Callable[..., Any], initial: Tensors, steps: int) -> Tensor | tuple[Tensor, ...]:
    """The state after `steps` times `state = step(*state)`, as one loop on the accelerator.

    The state is a tensor or a sequence of them, and keeps its shapes and types. `step` runs once,
    now. It may read any tensor from outside, and may iterate in turn.
    """
    first = _nodes(initial, "The initial state of dsl.iterate")
    if not first:
        raise refusal("The initial state of dsl.iterate must be a tensor or several, not none.")
    steps = whole_number(steps, "The number of steps", 0, INT32_MAX)
    parameter_names(step, len(first), "tensor of the state")
    states = tuple(_argument(old, old.shape) for old in first)
    updated = _next_state(step(*map(Tensor, states)), first, "dsl.iterate")
    last = _outcomes(ir.Iteration(first, states, updated, steps)) if steps else first
    return _shaped_like(initial, last)


def scan(
    step: Callable[..., tuple[Tensors, Tensors]],
    initial: Tensors,
    sequences: Tensors = (),
    *,
    reverse: bool = False,
    steps: int | None = None,
) -> tuple[Any, Any]:
    """The last state and the stacked results of `state, results = step(*state, *rows)`.

    Step t gets row t of each sequence, and its results are row t of their stacks. With `reverse`
    the last row goes first. The state, the sequences and the results are each a tensor or a tuple
    of them. `steps` is needed only if there is no sequence.
    """
    first = _nodes(initial, "The initial state of dsl.scan")
    scanned = _nodes(sequences, "A sequence of dsl.scan")
    lengths = {sequence.shape[0] if sequence.shape else 0 for sequence in scanned}
    if steps is not None:
        lengths.add(whole_number(steps, "The number of steps", 1, INT32_MAX))
    if len(lengths) != 1 or 0 in lengths:
        raise refusal(
            "dsl.scan needs one number of steps, from the first dimension of its sequences or from "
            f"`steps`, but it has {list(scanned)} and steps={steps}."
        )
    parameter_names(step, len(first + scanned), "tensor of the state and then per sequence")
    states = tuple(_argument(old, old.shape) for old in first)
    rows = tuple(_argument(sequence, sequence.shape[1:]) for sequence in scanned)
    returned: object = step(*map(Tensor, states + rows))
    if not isinstance(returned, Sequence) or len(returned) != 2:
        raise refusal("The step of dsl.scan must return a pair: the new state and its results.")
    updated = _next_state(returned[0], first, "dsl.scan")
    results = _nodes(returned[1], "A result of the step of dsl.scan")
    loop = ir.Iteration(first, states, updated, lengths.pop(), scanned, rows, results, reverse)
    outcomes = _outcomes(loop)
    last, stacks = outcomes[: len(first)], outcomes[len(first) :]
    return _shaped_like(initial, last), _shaped_like(returned[1], stacks)


def _nodes(given: object, what: str) -> tuple[ir.Tensor, ...]:
    items = given if isinstance(given, list | tuple) else (given,)
    return tuple(checked_tensor(item, what).node for item in items)


def _shaped_like(given: object, nodes: Sequence[ir.Tensor]) -> Tensor | tuple[Tensor, ...]:
    return tuple(map(Tensor, nodes)) if isinstance(given, Sequence) else Tensor(nodes[0])


def _argument(source: ir.Tensor, shape: tuple[int, ...]) -> ir.State:
    return ir.State(source.name, shape, source.dtype, layer=current_layer())


def _next_state(returned: object, first: Sequence[ir.Tensor], call: str) -> tuple[ir.Tensor, ...]:
    updated = _nodes(returned, f"What the step of {call} returns")
    if [(new.shape, new.dtype) for new in updated] != [(old.shape, old.dtype) for old in first]:
        raise refusal(
            f"The step of {call} must return the shapes and types that it is given, "
            f"{list(first)}, but it returns {list(updated)}."
        )
    return updated


def _outcomes(loop: ir.Iteration) -> tuple[ir.Tensor, ...]:
    shaped = [(new, new.shape) for new in loop.updated]
    shaped += [(result, (loop.steps, *result.shape)) for result in loop.results]
    return tuple(
        ir.Iterated(*checked_header(made.name, shape, made.dtype), loop, position, layer=made.layer)
        for position, (made, shape) in enumerate(shaped)
    )
