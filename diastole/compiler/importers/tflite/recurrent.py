"""The operands of the recurrent operators, whose shapes are checked here for either arithmetic."""

from dataclasses import dataclass

from diastole.compiler.importers.floating.ops import Shape, UnsupportedError, require
from diastole.compiler.importers.tflite.node import Node
from diastole.compiler.importers.tflite.translation import V

LSTMS = ("UNIDIRECTIONAL_SEQUENCE_LSTM", "LSTM")
PROJECTION, PROJECTION_BIAS, OUTPUT_STATE, CELL_STATE = 16, 17, 18, 19
OUTPUT_PEEPHOLE = 11
SVDF_BIAS, SVDF_STATE = 3, 4


@dataclass(frozen=True)
class GatePositions:
    """Where an LSTM has the operands of one gate, and which intermediate has its scale."""

    input: int
    recurrent: int
    peephole: int | None
    bias: int
    gains: int
    intermediate: int


INPUT_GATE = GatePositions(1, 5, 9, 12, 20, 0)
FORGET_GATE = GatePositions(2, 6, 10, 13, 21, 1)
CANDIDATE = GatePositions(3, 7, None, 14, 22, 2)
OUTPUT_GATE = GatePositions(4, 8, OUTPUT_PEEPHOLE, 15, 23, 3)


def lstm_gates(node: Node[V]) -> list[GatePositions]:
    """Without the input gate if it is coupled to the forget gate."""
    return [FORGET_GATE, CANDIDATE, OUTPUT_GATE, *([INPUT_GATE] if node.has(1) else [])]


def lstm_sequence(node: Node[V]) -> V:
    """The input as `[steps, batch, features]`, once every operand is seen to fit it."""
    if node.option("kernel_type"):
        raise UnsupportedError("it is the basic LSTM cell, with all weights in one matrix")
    if node.kind == "LSTM":
        x = node.reshape(node.ranked(0, 2), (1, *node.shape(0)))
    else:
        x = _by_time(node, node.ranked(0, 3))
    if len(node.shape(FORGET_GATE.recurrent)) == 1:
        raise UnsupportedError("its recurrent weights are diagonal")
    _, batch, features = x.shape
    cells = node.ranked(FORGET_GATE.input, 2).shape[0]
    outputs = node.ranked(PROJECTION, 2).shape[0] if node.has(PROJECTION) else cells
    wanted: dict[int, Shape] = {OUTPUT_STATE: (batch, outputs), CELL_STATE: (batch, cells)}
    for gate in lstm_gates(node):
        wanted[gate.input], wanted[gate.recurrent] = (cells, features), (cells, outputs)
        wanted[gate.bias] = (cells,)
        if gate.peephole and node.has(OUTPUT_PEEPHOLE):
            wanted[gate.peephole] = (cells,)
        if node.has(FORGET_GATE.gains):
            wanted[gate.gains] = (cells,)
    optional: dict[int, Shape] = {PROJECTION: (outputs, cells), PROJECTION_BIAS: (outputs,)}
    _check_shapes(node, wanted | {at: shape for at, shape in optional.items() if node.has(at)})
    require(min(node.option("cell_clip"), node.option("proj_clip")) >= 0, "a clip is negative")
    return x


def lstm_result(node: Node[V], outputs: V) -> V:
    """`outputs[steps, batch, features]`, arranged as the input is."""
    if node.kind == "LSTM":
        return node.reshape(outputs, outputs.shape[1:])
    return _by_time(node, outputs)


def svdf_rank(node: Node[V]) -> int:
    """How many filters make a unit, once every operand is seen to fit."""
    (batch, features), (filters, memory) = node.ranked(0, 2).shape, node.ranked(2, 2).shape
    rank = int(node.option("rank"))
    require(rank > 0 and filters % rank == 0, f"its rank, {rank}, does not divide its filters")
    wanted: dict[int, Shape] = {1: (filters, features), SVDF_STATE: (batch, filters * memory)}
    _check_shapes(node, wanted | ({SVDF_BIAS: (filters // rank,)} if node.has(SVDF_BIAS) else {}))
    return rank


def _by_time(node: Node[V], x: V) -> V:
    return x if node.option("time_major") else node.transpose(x, (1, 0, 2))


def _check_shapes(node: Node[V], wanted: dict[int, Shape]) -> None:
    for position, shape in wanted.items():
        found = node.shape(position)
        require(found == shape, f"operand {position} is {list(found)}, not {list(shape)}")
