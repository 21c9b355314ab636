"""The meaning of the DSL, in NumPy: what simulators and hardware must equal bit for bit."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from diastole.compiler.dsl import ir, scopes
from diastole.compiler.dsl.kernels import Kernel
from diastole.dsa.errors import UserError


def evaluate(
    tensors: Sequence[ir.Tensor],
    inputs: Mapping[str, ir.Array],
    state: Mapping[str, ir.Array] | None = None,
) -> list[ir.Array]:
    """The values of `tensors`, each in its own type, given their inputs and state by name."""
    return _Evaluation(tensors, inputs, state or {}).results()


def checked_input(tensor: ir.Tensor, inputs: Mapping[str, ir.Array]) -> ir.Array:
    """The array for `tensor`, refused unless it has its shape and integers that fit its type."""
    wanted = f"{tensor.dtype.value} of shape {tensor.shape}"
    if tensor.name not in inputs:
        raise UserError(f"The input {tensor.name!r} is missing. Give it as {wanted}.")
    array = np.asarray(inputs[tensor.name])
    if array.shape != tensor.shape or array.dtype.kind not in "iu":
        raise UserError(
            f"The input {tensor.name!r} is {array.dtype} of shape {array.shape}. Give {wanted}."
        )
    if int(array.min()) < tensor.dtype.low or int(array.max()) > tensor.dtype.high:
        raise UserError(
            f"The input {tensor.name!r} has values from {array.min()} to {array.max()}, which do "
            f"not fit. Give {wanted}."
        )
    return array.astype(tensor.dtype.value, copy=False)


class _Evaluation:
    def __init__(
        self,
        wanted: Sequence[ir.Tensor],
        inputs: Mapping[str, ir.Array],
        state: Mapping[str, ir.Array],
    ) -> None:
        self._wanted = wanted
        self._inputs = inputs
        self._state = state
        self._order = ir.in_order(wanted)
        self._open = scopes.open_states(self._order)
        self._values: dict[ir.Tensor, ir.Array] = {}
        self._finished: dict[ir.Iteration, list[ir.Array]] = {}
        self._kernels = {t: Kernel(t) for t in self._order if isinstance(t, ir.Computed)}

    def results(self) -> list[ir.Array]:
        # Readers inside an iteration are never counted off, so what they read stays.
        readers = Counter(source for tensor in self._order for source in tensor.sources())
        readers.update(self._wanted)
        for tensor in self._order:
            if self._open[tensor]:
                continue
            self._values[tensor] = self._make(tensor, frozenset())
            for source in tensor.sources():
                readers[source] -= 1
                if not readers[source]:
                    self._values.pop(source, None)
        return [np.array(self._values[tensor]) for tensor in self._wanted]

    def _make(self, tensor: ir.Tensor, bound: frozenset[ir.State]) -> ir.Array:
        match tensor:
            case ir.Input():
                return checked_input(tensor, self._inputs)
            case ir.Constant():
                return tensor.data
            case ir.Persistent() if tensor.name in self._state:
                return checked_input(tensor, self._state)
            case ir.Persistent():
                return tensor.initial.data
            case ir.Gathered():
                source, positions = self._values[tensor.source], self._values[tensor.positions]
                return np.asarray(np.take(source, positions, tensor.dimension, mode="clip"))
            case ir.Updated():
                return _updated(tensor, *(self._values[source] for source in tensor.sources()))
            case ir.Reshaped():
                return self._values[tensor.source].reshape(tensor.shape)
            case ir.Computed():
                return self._kernels[tensor].run(self._values)
            case ir.Iterated():
                if tensor.iteration not in self._finished:
                    self._finished[tensor.iteration] = self._iterate(tensor.iteration, bound)
                return self._finished[tensor.iteration][tensor.position]
        raise TypeError(f"{tensor!r} has no value of its own")

    def _iterate(self, iteration: ir.Iteration, outer: frozenset[ir.State]) -> list[ir.Array]:
        bound = outer.union(iteration.arguments)
        body = [
            tensor
            for tensor in self._order
            if self._open[tensor] <= bound
            and not self._open[tensor].isdisjoint(iteration.arguments)
            and not isinstance(tensor, ir.State)
        ]
        nested = {tensor.iteration for tensor in body if isinstance(tensor, ir.Iterated)}
        state = [self._values[tensor] for tensor in iteration.initial]
        stacks = [np.empty((iteration.steps, *t.shape), t.dtype.value) for t in iteration.results]
        steps = range(iteration.steps)
        for step in reversed(steps) if iteration.reverse else steps:
            rows = [self._values[sequence][step, ...] for sequence in iteration.sequences]
            self._values.update(zip(iteration.arguments, state + rows, strict=True))
            for inner in nested:
                self._finished.pop(inner, None)
            for tensor in body:
                self._values[tensor] = self._make(tensor, bound)
            state = [self._values[tensor] for tensor in iteration.updated]
            for stack, result in zip(stacks, iteration.results, strict=True):
                stack[step] = self._values[result]
        return state + stacks


def _updated(tensor: ir.Updated, source: ir.Array, part: ir.Array, position: ir.Array) -> ir.Array:
    count = part.shape[tensor.dimension]
    start = min(max(position.item(), 0), tensor.shape[tensor.dimension] - count)
    result = source.copy()
    result[(slice(None),) * tensor.dimension + (slice(start, start + count),)] = part
    return result
