"""The float LSTM and SVDF in the real-valued graph."""

from collections.abc import Sequence

from diastole.compiler.importers.floating import indexing, recipes
from diastole.compiler.importers.floating.graph import Value
from diastole.compiler.importers.floating.recurrent import run_cell
from diastole.compiler.importers.tflite import recurrent as operands
from diastole.compiler.importers.tflite.real.node import RealNode

_VARIANCE_FLOOR = 1e-8


def lstm(n: RealNode) -> Value:
    b, x, gates = n.b, operands.lstm_sequence(n), operands.lstm_gates(n)
    normalized, activation = (
        n.has(operands.FORGET_GATE.gains),
        n.option("fused_activation_function"),
    )
    weights = b.transpose(b.concat([n[gate.input] for gate in gates], 0), (1, 0))
    recurrent = b.transpose(b.concat([n[gate.recurrent] for gate in gates], 0), (1, 0))
    inputs = b.matmul(x, weights)
    if not normalized:
        inputs = b.add(inputs, b.concat([n[gate.bias] for gate in gates], 0))

    def cell(row: Value, states: Sequence[Value]) -> list[Value]:
        h, c = states
        total = b.add(b.matmul(h, recurrent), row)
        sums = dict(
            zip(gates, indexing.split(b, total, -1, [c.shape[1]] * len(gates)), strict=True)
        )

        def argument(gate: operands.GatePositions, seen: Value) -> Value:
            y = sums[gate]
            if gate.peephole and n.has(operands.OUTPUT_PEEPHOLE):
                y = b.add(y, b.mul(seen, n[gate.peephole]))
            if normalized:
                y = recipes.standardize(b, y, [-1], _VARIANCE_FLOOR)
                y = b.add(b.mul(y, n[gate.gains]), n[gate.bias])
            return y

        def opened(gate: operands.GatePositions, seen: Value) -> Value:
            return recipes.unary(b, "sigmoid", argument(gate, seen))

        keep = opened(operands.FORGET_GATE, c)
        let_in = opened(operands.INPUT_GATE, c) if operands.INPUT_GATE in sums else b.sub(1.0, keep)
        candidate = n.activated(argument(operands.CANDIDATE, c), activation)
        c = _clipped(n, b.add(b.mul(keep, c), b.mul(let_in, candidate)), "cell_clip")
        h = b.mul(opened(operands.OUTPUT_GATE, c), n.activated(c, activation))
        if n.has(operands.PROJECTION):
            h = b.matmul(h, b.transpose(n[operands.PROJECTION], (1, 0)))
            h = b.add(h, n[operands.PROJECTION_BIAS]) if n.has(operands.PROJECTION_BIAS) else h
            h = _clipped(n, h, "proj_clip")
        return [h, c]

    places = (operands.OUTPUT_STATE, operands.CELL_STATE)
    outputs, last = run_cell(b, cell, inputs, [n[position] for position in places])
    for position, value in zip(places, last, strict=True):
        n.write(position, value)
    return operands.lstm_result(n, outputs)


def svdf(n: RealNode) -> Value:
    """The state has the oldest products of all filters first, so that it shifts by rows."""
    b, rank = n.b, operands.svdf_rank(n)
    batch, (filters, memory) = n.shape(0)[0], n.shape(2)
    old = b.reshape(n[operands.SVDF_STATE], (batch, memory, filters))
    newest = b.reshape(b.matmul(n[0], b.transpose(n[1], (1, 0))), (batch, 1, filters))
    new = b.concat([b.slice(old, 1, slice(1, None)), newest], 1)
    n.write(operands.SVDF_STATE, b.reshape(new, (batch, -1)))
    weighed = b.reshape(b.mul(new, b.transpose(n[2], (1, 0))), (batch, memory, -1, rank))
    return n.finished(recipes.reduce(b, "sum", weighed, (1, 3), keep=False), operands.SVDF_BIAS)


def _clipped(n: RealNode, x: Value, option: str) -> Value:
    limit = n.option(option)
    return n.b.apply("min", n.b.apply("max", x, -limit), limit) if limit else x
