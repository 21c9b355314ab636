"""ONNX's `LSTM`, `GRU` and `RNN`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from diastole.compiler.importers.floating import indexing, recipes, recurrent
from diastole.compiler.importers.floating.graph import Value, constant
from diastole.compiler.importers.floating.ops import UnsupportedError, require
from diastole.compiler.importers.floating.recurrent import Activation, Cell
from diastole.compiler.importers.onnx import arithmetic
from diastole.compiler.importers.onnx.node import Node, Translation

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_DEFAULT_ACTIVATIONS = {
    "RNN": ["Tanh"],
    "GRU": ["Sigmoid", "Tanh"],
    "LSTM": ["Sigmoid", "Tanh", "Tanh"],
}
_PARAMETERS = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"), ()),
    **dict.fromkeys(("LeakyRelu", "ThresholdedRelu", "Elu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "Affine", "ScaledTanh"), ("alpha", "beta")),
}
"""The activations, and what each takes from the node's lists of parameters."""
_OWN_ACTIVATIONS: dict[str, Callable[[Node], Value]] = {
    "Affine": lambda n: n.b.add(n.b.mul(n.x, n.real("alpha")), n.real("beta")),
    "ScaledTanh": lambda n: n.b.mul(
        recipes.unary(n.b, "tanh", n.b.mul(n.x, n.real("beta"))), n.real("alpha")
    ),
}


def _layer(n: Node) -> list[Value]:
    """The outputs of all steps, and each last state."""
    b, batch_first = n.b, n.integer("layout", 0)
    directions = _DIRECTIONS.get(n.text("direction", "forward"), [])
    require(
        directions and n.x.rank == n[2].rank == 3, "its direction or an operand's rank is wrong"
    )
    x = b.transpose(n.x, (1, 0, 2)) if batch_first else n.x
    if not x.size:
        raise UnsupportedError("its sequence is empty")
    count, width = len(directions), n.integer("hidden_size", n[2].shape[2])
    total = _GATES[n.kind] * width
    weights, recurrent_weights = (
        _operand(n, position, (count, total, side))
        for position, side in ((1, x.shape[2]), (2, width))
    )
    biases = _operand(n, 3, (count, 2 * total))
    shape = (x.shape[1], count, width) if batch_first else (count, x.shape[1], width)
    initial = [_operand(n, position, shape) for position in ((5, 6) if n.kind == "LSTM" else (5,))]
    initial = [b.transpose(state, (1, 0, 2)) if batch_first else state for state in initial]
    activations, active = _activations(n, count), _active_steps(n, *x.shape[:2])
    outputs, lasts = [], []
    for number, reverse in enumerate(directions):
        own = partial(_of_direction, n, number)
        matrix = b.transpose(own(recurrent_weights), (1, 0))
        cell, bias = _cell(n, number, matrix, own(biases), activations)
        gates = b.add(b.matmul(x, b.transpose(own(weights), (1, 0))), bias)
        starts = [own(state) for state in initial]
        output, last = recurrent.run_cell(b, cell, gates, starts, reverse=reverse, active=active)
        outputs.append(b.reshape(output, (x.shape[0], 1, -1, width)))
        lasts.append([b.reshape(state, (1, -1, width)) for state in last])
    y, states = b.concat(outputs, 1), [b.concat(parts, 0) for parts in zip(*lasts, strict=True)]
    if batch_first:
        return [b.transpose(y, (2, 0, 1, 3)), *(b.transpose(s, (1, 0, 2)) for s in states)]
    return [y, *states]


def _operand(n: Node, position: int, shape: tuple[int, ...]) -> Value:
    """Zeros, if it is an optional one that is left out."""
    operand = n[position] if position < 3 else n.optional(position)
    if operand is None:
        return constant(np.broadcast_to(np.float32(0), shape))
    require(operand.shape == shape, f"operand {position + 1} does not have shape {list(shape)}")
    return operand


def _of_direction(n: Node, number: int, x: Value) -> Value:
    return n.b.reshape(n.b.slice(x, 0, slice(number, number + 1)), x.shape[1:])


def _cell(
    n: Node, number: int, matrix: Value, biases: Value, activations: Iterator[Activation]
) -> tuple[Cell, Value]:
    """One direction's cell, and the bias that is added before the loop."""
    b, (width, total) = n.b, matrix.shape
    of_input, of_state = indexing.split(b, biases, 0, (total, total))
    first = _clipped(n, next(activations))
    if n.kind == "RNN":
        return recurrent.Elman(b, matrix, first), b.add(of_input, of_state)
    second = _clipped(n, next(activations))
    if n.kind == "GRU":
        of_gates, of_candidate = indexing.split(b, of_state, 0, (2 * width, width))
        reset_after = bool(n.integer("linear_before_reset", 0))
        gru = recurrent.Gru(b, matrix, of_candidate, first, second, reset_after)
        return gru, b.add(of_input, indexing.pad(b, of_gates, ((0, width),)))
    peepholes = None
    if n.optional(7):
        whole = _operand(n, 7, (n[1].shape[0], 3 * width))
        peepholes = indexing.split(b, _of_direction(n, number, whole), 0, [width] * 3)
    coupled = bool(n.integer("input_forget", 0))
    lstm = recurrent.Lstm(b, matrix, first, second, next(activations), peepholes, coupled)
    return lstm, b.add(of_input, of_state)


def _activations(n: Node, directions: int) -> Iterator[Activation]:
    defaults = _DEFAULT_ACTIVATIONS[n.kind] * directions
    names = n.attribute("activations", defaults)
    lists = {name: n.attribute(f"activation_{name}", []) for name in ("alpha", "beta")}
    require(
        all(isinstance(found, list) for found in (names, *lists.values()))
        and len(names) >= len(defaults),
        "it lists too few activations",
    )
    pending = {name: iter(values) for name, values in lists.items()}
    spellings = {kind.lower(): kind for kind in _PARAMETERS}
    for name in names:
        if (kind := spellings.get(str(name).lower())) is None:
            raise UnsupportedError(f"its activation {name!r} is not translated")
        given = {key: next(pending[key], None) for key in _PARAMETERS[kind]}
        attributes = {key: value for key, value in given.items() if value is not None}
        yield partial(_activate, replace(n, kind=kind, attributes=attributes, read=set()))


def _activate(n: Node, x: Value) -> Value:
    translate = _OWN_ACTIVATIONS.get(n.kind) or arithmetic.TRANSLATIONS[n.kind]
    return translate(replace(n, inputs=(x,)))


def _clipped(n: Node, activation: Activation) -> Activation:
    if (limit := n.real("clip", np.inf)) == np.inf:
        return activation
    return lambda x: activation(n.b.apply("min", n.b.apply("max", x, -limit), limit))


def _active_steps(n: Node, steps: int, batch: int) -> Value | None:
    """`[steps, batch, 1]`: whether each step lies within its sequence's length."""
    lengths = n.optional(4)
    if lengths is None or lengths.scalar == steps:
        return None
    require(lengths.shape == (batch,), "it does not have a length for each sequence")
    return n.b.apply("less", np.arange(steps).reshape(-1, 1, 1), n.b.reshape(lengths, (batch, 1)))


def _dynamically_quantized_lstm(n: Node) -> list[Value]:
    """ONNX Runtime's, whose int8 weights are transposed and have their scales last."""

    def weights(position: int, scale_at: int) -> Value:
        require(n[position].rank == 3, "its weights do not have three dimensions")
        w = n.b.transpose(n[position], (0, 2, 1))
        scale, zero = (n.b.reshape(n[at], (w.shape[0], -1, 1)) for at in (scale_at, scale_at + 1))
        return n.b.dequantize(w, scale.data, zero.data)

    operands = n.x, weights(1, 8), weights(2, 10), *n.inputs[3:8]
    return _layer(replace(n, kind="LSTM", inputs=operands))


TRANSLATIONS: dict[str, Translation] = {
    **dict.fromkeys(_GATES, _layer),
    "DynamicQuantizeLSTM": _dynamically_quantized_lstm,
}
