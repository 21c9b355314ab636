"""The integer LSTM and SVDF: each reads its node and calls the operator library."""

from dataclasses import replace

import numpy as np

from diastole import dsl
from diastole.compiler.importers.floating.ops import UnsupportedError, require
from diastole.compiler.importers.tflite import recurrent as operands
from diastole.compiler.importers.tflite.integer.node import IntegerNode
from diastole.compiler.importers.tflite.integer.types import grid
from diastole.compiler.importers.tflite.node import TANH
from diastole.compiler.quantized import recurrent
from diastole.compiler.quantized.values import Quantized

_INTERMEDIATES = 5


def lstm(node: IntegerNode) -> dsl.Tensor:
    x, inside = operands.lstm_sequence(node), node.operator.intermediates
    if len(inside) != _INTERMEDIATES or node.operand(0).dtype != "int8":
        raise UnsupportedError("it is translated with int8 activations and int16 gates")
    if node.option("fused_activation_function") != TANH:
        node.graph.notes.append(f"{node.name} uses tanh, as LiteRT does, though it names another.")
    output = _typed(node, operands.OUTPUT_STATE, "int8")
    cell = _typed(node, operands.CELL_STATE, "int16")
    gates = {at: _gate(node, at, cell.shape, output.shape[1]) for at in operands.lstm_gates(node)}
    projects, has_bias = node.has(operands.PROJECTION), node.has(operands.PROJECTION_BIAS)
    hidden = grid(inside[-1])
    if projects:
        # LiteRT negates this zero point before a projection, which shows where cells saturate.
        hidden = replace(hidden, zero_point=-hidden.zero_point)
    layer = recurrent.Lstm(
        forget=gates[operands.FORGET_GATE],
        candidate=gates[operands.CANDIDATE],
        output=gates[operands.OUTPUT_GATE],
        input=gates.get(operands.INPUT_GATE),
        hidden=hidden,
        projection=_typed(node, operands.PROJECTION, "int8") if projects else None,
        projection_bias=node[operands.PROJECTION_BIAS] if has_bias else None,
        cell_clip=_steps(node.option("cell_clip"), cell.grid.scale, dsl.i16),
        projection_clip=_steps(node.option("proj_clip"), node.out.scale, dsl.i8),
    )
    source = Quantized(x, grid(node.operand(0)))
    outputs, last_output, last_cell = recurrent.lstm(node.name, source, layer, output, cell)
    node.write(operands.OUTPUT_STATE, last_output)
    node.write(operands.CELL_STATE, last_cell)
    return operands.lstm_result(node, outputs)


def svdf(node: IntegerNode) -> dsl.Tensor:
    rank = operands.svdf_rank(node)
    # LiteRT applies no activation: it asks for RELU, which the result's range is taken to imply.
    node.option("fused_activation_function")
    x, features = _typed(node, 0, "int8"), _typed(node, 1, "int8")
    bias = node[operands.SVDF_BIAS] if node.has(operands.SVDF_BIAS) else None
    times, state = node.quantized(2), node.quantized(operands.SVDF_STATE)
    result, new = recurrent.svdf(node.name, x, features, times, bias, state, rank, node.out)
    node.write(operands.SVDF_STATE, new)
    return result


def _gate(
    node: IntegerNode, at: operands.GatePositions, cells: tuple[int, ...], outputs: int
) -> recurrent.Gate:
    normalized, peephole = node.has(operands.FORGET_GATE.gains), None
    if at.peephole and node.has(operands.OUTPUT_PEEPHOLE):
        peephole = _peephole(node, at.peephole, cells, outputs)
    sums = node.operator.intermediates[at.intermediate]
    return recurrent.Gate(
        input=_typed(node, at.input, "int8"),
        recurrent=_typed(node, at.recurrent, "int8"),
        bias=node[at.bias],
        scale=grid(sums).scale if normalized else recurrent.GATE_SCALE,
        peephole=peephole,
        gains=_typed(node, at.gains, "int16") if normalized else None,
    )


def _peephole(node: IntegerNode, position: int, cells: tuple[int, ...], outputs: int) -> Quantized:
    """The weight of each cell of each row of the batch.

    LiteRT takes a row to have as many cells as outputs. After a projection to fewer, the weights
    start over early, and the last cells get none.
    """
    weights = _typed(node, position, "int16")
    if outputs > cells[1]:
        raise UnsupportedError("LiteRT defines no peepholes for more outputs than cells")
    rows_at_once = cells[0] if node.kind == "LSTM" or node.option("time_major") else 1
    used = np.tile(node.constant(position)[:outputs], rows_at_once)
    spread = np.pad(used, (0, rows_at_once * (cells[1] - outputs))).reshape(rows_at_once, -1)
    stored = dsl.constant(np.broadcast_to(spread, cells), name=weights.tensor.name)
    return Quantized(stored, weights.grid)


def _typed(node: IntegerNode, position: int, dtype: str) -> Quantized:
    found = node.operand(position).dtype
    if found != dtype:
        raise UnsupportedError(f"its operand {position} is {found}, not {dtype}")
    return node.quantized(position)


def _steps(clip: float, scale: float, dtype: dsl.DType) -> int:
    require(np.isfinite(clip), "a clip is not finite")
    return int(min(float(np.float32(clip) / np.float32(scale)), dtype.high))
