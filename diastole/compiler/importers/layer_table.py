"""Layer tables with SCALE-Sim's meaning, as workloads of independent int8 layers."""

import math
from pathlib import Path

import numpy as np

from diastole import dsl
from diastole.compiler.importers import limits, table_pieces
from diastole.compiler.importers.table_rows import CONVOLUTION, GEMM, Row, read_table
from diastole.compiler.quantized import layers
from diastole.compiler.quantized.accumulation import Scaling
from diastole.compiler.quantized.layers import Window
from diastole.compiler.quantized.scales import Grid
from diastole.compiler.quantized.values import Quantized, Weights
from diastole.dsa.errors import UserError

_UNIT = Grid(1.0)


def import_layer_table(path: Path) -> dsl.Workload:
    """Each row reads an input of its own, has seeded weights, and writes an int8 output."""
    table = read_table(path)
    whole = table_pieces.fit_together(table.rows)
    named: dict[str, Row] = {}
    outputs: dict[str, dsl.Tensor] = {}
    repeats: dict[str, int] = {}
    cut = []
    for number, row in enumerate(table.rows, 1):
        name = row.name or f"layer_{number}"
        while name in outputs:
            name = f"{name}_{number}"
        named[name] = row
        build = _product if GEMM[0] in row.sizes else _convolution
        try:
            pieces = [(row, 1)] if whole else table_pieces.cut(row)
            for part, (piece, count) in enumerate(pieces):
                label = f"{name} (edge {part})" if part else name
                with dsl.layer(name):
                    outputs[label] = build(label, piece, number)
                if count > 1:
                    repeats[label] = count
        except UserError as error:
            raise UserError(f"{row.place}: {error}") from error
        if pieces != [(row, 1)]:
            cut.append(name)
    notes = [*table.notes, *_warnings(named)]
    if cut:
        notes.append(
            "These layers are too large for the accelerator's memory, so they are timed in pieces, "
            f"and their inputs and outputs are one piece's: {_some(cut)}."
        )
    return dsl.Workload(outputs, name=path.stem, notes=notes, repeats=repeats)


def _product(name: str, row: Row, seed: int) -> dsl.Tensor:
    rows, columns, depth = (row.sizes[key] for key in GEMM)
    rows *= row.sizes.get("batch", 1)
    limits.check_shape("the output", (rows, columns))
    x, weights = _input(name, (rows, depth)), _weights(name, (columns, depth), seed)
    scaling = Scaling.TWO_ROUNDINGS
    return layers.fully_connected(name, x, weights, _out(depth), scaling=scaling).tensor


def _convolution(name: str, row: Row, seed: int) -> dsl.Tensor:
    height, width, r, s, channels, filters, down = (row.sizes[key] for key in CONVOLUTION)
    across, batch = row.sizes.get("stride width", down), row.sizes.get("batch", 1)
    if r > height or s > width:
        raise UserError(
            f"the {r}x{s} filter is larger than the {height}x{width} input. "
            "Give the input's size with its padding."
        )
    # SCALE-Sim rounds an output's side up, so its last window may hang over the edge.
    overhang = ((0, (r - height) % down), (0, (s - width) % across))
    window = Window((r, s), (down, across), padding=overhang)
    x = _input(name, (batch, height, width, channels))
    places = (batch, *(sweep.count for sweep in window.over(x.shape)))
    if "DP" in row.name:
        limits.check_shape("the output", (*places, channels * filters))
        weights = _weights(name, (r, s, channels * filters), seed)
        return layers.depthwise_conv2d(name, x, weights, window, _out(r * s)).tensor
    limits.check_shape("the output", (*places, filters))
    weights = _weights(name, (filters, r, s, channels), seed)
    return layers.conv2d(name, x, weights, window, _out(r * s * channels)).tensor


def _input(name: str, shape: tuple[int, ...]) -> Quantized:
    limits.check_shape("the input", shape)
    return Quantized(dsl.input(f"{name}_input", shape, dsl.i8), _UNIT)


def _weights(name: str, shape: tuple[int, ...], seed: int) -> Weights:
    limits.check_shape("the weights", shape)

    def draw() -> np.typing.NDArray[np.int8]:
        return np.random.default_rng(seed).integers(-127, 128, shape, np.int8)

    return Weights(dsl.lazy_constant(f"{name}_weights", shape, dsl.i8, draw), _UNIT.scale)


def _out(terms: int) -> Grid:
    """A sum of uniform int8 products deviates by about 74**2 * sqrt(terms); make that 43 steps."""
    return Grid(128 * math.sqrt(terms))


def _warnings(rows: dict[str, Row]) -> list[str]:
    lone = [
        name
        for name, row in rows.items()
        if row.sizes.get("filters") == 1 and row.sizes["channels"] > 1 and "DP" not in row.name
    ]
    warnings = {
        "Warning: the sparsity column is ignored, and these layers run dense": [
            name for name, row in rows.items() if row.sparse
        ],
        "Warning: these layers have one filter, which sums all their channels. If they are meant "
        "as depthwise, put DP in their names": lone,
        "The batch column multiplies the inputs of these layers, though SCALE-Sim has no batch": [
            name for name, row in rows.items() if row.sizes.get("batch", 1) > 1
        ],
    }
    return [f"{text}: {_some(names)}." for text, names in warnings.items() if names]


def _some(names: list[str], most: int = 16) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
