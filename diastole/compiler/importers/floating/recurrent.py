"""Recurrent layers as a loop over time. Sequences are `[steps, batch, features]`.

The inputs' share of every gate is one product over the whole sequence, before the loop.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from diastole.compiler.importers.floating import indexing
from diastole.compiler.importers.floating.graph import (
    Builder,
    Graph,
    Output,
    State,
    Value,
    carried,
)

Activation = Callable[[Value], Value]
Cell = Callable[[Value, Sequence[Value]], Sequence[Value]]
"""From the inputs' share of the gates and the states, the next states. The first is the output."""


def run_cell(
    b: Builder,
    cell: Cell,
    gates: Value,
    initial: Sequence[Value],
    *,
    reverse: bool = False,
    active: Value | None = None,
) -> tuple[Value, Sequence[Value]]:
    """The outputs of all steps, and the last states.

    Where `active`, which is `[steps, batch, 1]`, is zero, states stay and the output is zero.
    """

    def step(rows: Sequence[Value], states: Sequence[Value]) -> tuple[Value, Sequence[Value]]:
        news = cell(rows[0], states)
        if active is None:
            return news[0], news
        kept = [b.apply("where", rows[1], new, old) for new, old in zip(news, states, strict=True)]
        return b.apply("where", rows[1], news[0], 0.0), kept

    sequences = [gates] if active is None else [gates, active]
    if gates.shape[0] == 1:
        output, last = step([b.reshape(x, x.shape[1:]) for x in sequences], initial)
        return b.reshape(output, (1, *output.shape)), last
    rows = tuple(carried(b.layer, x.shape[1:]) for x in sequences)
    olds = [carried(b.layer, x.shape) for x in initial]
    output, news = step(rows, olds)
    states = tuple(State(old, new) for old, new in zip(olds, news, strict=True))
    body = Graph(rows, (Output(b.layer, output, "float32"),), states)
    *last, outputs = b.loop(body, initial, sequences, reverse=reverse)
    return outputs, last


@dataclass(frozen=True)
class Elman:
    """`recurrent` is `[hidden, hidden]`."""

    b: Builder
    recurrent: Value
    activation: Activation

    def __call__(self, inputs: Value, states: Sequence[Value]) -> list[Value]:
        return [self.activation(self.b.add(self.b.matmul(states[0], self.recurrent), inputs))]


@dataclass(frozen=True)
class Lstm:
    """The gates lie side by side as input, output, forget and candidate. States are `h` and `c`."""

    b: Builder
    recurrent: Value
    """`[hidden, 4 * hidden]`."""
    gate: Activation
    candidate: Activation
    output: Activation
    peepholes: Sequence[Value] | None = None
    """For the input, output and forget gates."""
    coupled: bool = False
    """Whether the forget gate is one minus the input gate."""

    def __call__(self, inputs: Value, states: Sequence[Value]) -> list[Value]:
        b, (h, c) = self.b, states
        width = c.shape[-1]
        total = b.add(b.matmul(h, self.recurrent), inputs)
        gates, candidate = indexing.split(b, total, -1, (3 * width, width))
        if self.peepholes is None:
            let_in, let_out, keep = indexing.split(b, self.gate(gates), -1, [width] * 3)
        else:
            let_in, let_out, keep = indexing.split(b, gates, -1, [width] * 3)
            let_in = self.gate(b.add(let_in, b.mul(c, self.peepholes[0])))
            keep = self.gate(b.add(keep, b.mul(c, self.peepholes[2])))
        keep = b.sub(1.0, let_in) if self.coupled else keep
        c = b.add(b.mul(keep, c), b.mul(let_in, self.candidate(candidate)))
        if self.peepholes is not None:
            let_out = self.gate(b.add(let_out, b.mul(c, self.peepholes[1])))
        return [b.mul(let_out, self.output(c)), c]


@dataclass(frozen=True)
class Gru:
    """The gates lie side by side as update, reset and candidate."""

    b: Builder
    recurrent: Value
    """`[hidden, 3 * hidden]`."""
    candidate_bias: Value
    """What is added to the state's share of the candidate."""
    gate: Activation
    candidate: Activation
    reset_after: bool
    """Whether the reset gate scales the state's product with its weights, or else the state."""

    def __call__(self, inputs: Value, states: Sequence[Value]) -> list[Value]:
        b, (h,) = self.b, states
        width = h.shape[-1]
        gate_inputs, candidate_inputs = indexing.split(b, inputs, -1, (2 * width, width))
        gate_weights, weights = indexing.split(b, self.recurrent, -1, (2 * width, width))
        gates = self.gate(b.add(b.matmul(h, gate_weights), gate_inputs))
        update, reset = indexing.split(b, gates, -1, (width, width))
        if self.reset_after:
            memory = b.mul(reset, b.add(b.matmul(h, weights), self.candidate_bias))
        else:
            memory = b.add(b.matmul(b.mul(reset, h), weights), self.candidate_bias)
        candidate = self.candidate(b.add(memory, candidate_inputs))
        return [b.add(b.mul(update, b.sub(h, candidate)), candidate)]
