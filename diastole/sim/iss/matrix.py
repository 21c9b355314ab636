"""The matrix engine: an instruction's passes become a few BLAS calls."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from diastole.dsa import isa
from diastole.dsa.fixed import Values
from diastole.dsa.latency import pass_points
from diastole.dsa.legality import ProgramError
from diastole.sim.iss.chip import Action, Chip, Operand, Reader
from diastole.sim.iss.filter import filter_sums
from diastole.sim.iss.nest import Box, Mask, both, boxes, spread

_BOX_ELEMENTS = 1 << 21
_FLOAT32_DEPTH = 1 << 10
"""Sums of this many int8 products stay within the 24 bits that float32 holds exactly."""


def plan_matrix(
    chip: Chip, matrix: isa.Matrix, operands: Mapping[str, Operand]
) -> Iterator[Action]:
    """The actions of `matrix`."""
    hardware = chip.hardware
    streamed = math.prod(matrix.counts[: isa.STREAM_LOOPS])
    if streamed > len(chip.rows):
        raise ProgramError(f"a pass gives {streamed} rows, more than the accumulator has")
    widest = max(hardware.rows, hardware.cols)
    passes = max(1, _BOX_ELEMENTS // widest // max(pass_points(matrix), 128))
    merged = isa.STREAM_LOOPS if matrix.filter else _merged_loops(matrix)
    for box in boxes(matrix.counts, passes * streamed):
        if matrix.filter:
            sums = filter_sums(chip, matrix, matrix.filter, operands, box)
        else:
            sums = _products(*_readers(chip, matrix, operands, box), box, merged)
        rows = _rows(chip, matrix, operands["out"], box, merged)
        yield _accumulation(chip, rows, sums, _replaces(matrix, box, merged))


def _merged_loops(matrix: isa.Matrix) -> int:
    """How many loops make one deeper product, since their passes add to the same rows."""
    merged = isa.STREAM_LOOPS
    while merged < isa.MATRIX_LOOPS and (
        matrix.counts[merged] == 1
        or (
            matrix.out_strides[merged] == 0
            and (matrix.accumulate or merged < isa.STREAM_LOOPS + matrix.reduce_loops)
        )
    ):
        merged += 1
    return merged


def _readers(
    chip: Chip, matrix: isa.Matrix, operands: Mapping[str, Operand], box: Box
) -> tuple[Reader, Reader]:
    depth = max(matrix.depth.full, matrix.depth.last)
    width = max(matrix.width.full, matrix.width.last)
    deep, wide = box.active(matrix.depth, depth), box.active(matrix.width, width)
    real = box.real(matrix.guards, chip.registers, depth)
    starts = box.affine(operands["x"].start, matrix.x_strides)
    stream = chip.reader(operands["x"], starts, depth, used=both(deep, real))

    starts = box.affine(operands["w"].start, (0,) * isa.STREAM_LOOPS + matrix.w_strides)
    held = both(
        None if deep is None else deep[..., None], None if wide is None else wide[..., None, :]
    )
    per_byte = 2 if matrix.palette else 1
    rows = np.arange(-(-depth // per_byte)) * (matrix.w_row_stride & chip.address_mask)
    used = None if held is None else held[..., ::per_byte, :]
    tiles = chip.reader(operands["w"], starts[..., None] + rows, width, used=used)
    unpack = _unpacker(matrix.palette) if matrix.palette else None

    def read_x() -> npt.NDArray[Any]:
        return stream() if real is None else np.where(real, stream(), np.int8(matrix.pad))

    def read_w() -> npt.NDArray[Any]:
        w = unpack(tiles())[..., :depth, :] if unpack else tiles()
        return w if held is None else w * held

    return read_x, read_w


def _unpacker(palette: isa.Palette) -> Callable[[npt.NDArray[Any]], npt.NDArray[np.int8]]:
    """Makes tiles with twice as many rows, of the palette's values."""
    values, size = np.array(palette.values, np.int8), isa.PALETTE_ENTRIES
    tables = (np.tile(values, size).tobytes(), values.repeat(size).tobytes())

    def unpack(packed: npt.NDArray[Any]) -> npt.NDArray[np.int8]:
        *outer, width = packed.shape
        halves = [np.frombuffer(packed.tobytes().translate(each), f"V{width}") for each in tables]
        return np.stack(halves, axis=-1).view(np.int8).reshape(*outer[:-1], -1, width)

    return unpack


def _products(read_x: Reader, read_w: Reader, box: Box, merged: int) -> Callable[[], Values]:
    """Works out sums by group of passes, streamed row and column."""
    outer = isa.MATRIX_LOOPS - merged
    groups, summed, stream = box.shape[:outer], box.shape[outer:-2], box.shape[-2:]
    passes, points = len(box.shape) - isa.STREAM_LOOPS, math.prod(stream)
    by_point = (*range(outer), passes, passes + 1, *range(outer, passes), -1)

    def sums() -> Values:
        x, w = read_x(), read_w()
        depth, width = w.shape[-2:]
        total_depth = math.prod(summed) * depth
        exact = np.float32 if total_depth <= _FLOAT32_DEPTH else np.float64
        x = spread(x, (*x.shape[:outer], *summed, *stream, depth)).transpose(by_point)
        x = x.astype(exact, order="C").reshape(*x.shape[:outer], points, total_depth)
        w = spread(w, (*w.shape[:outer], *summed, 1, 1, depth, width)).astype(exact, order="C")
        products = (x @ w.reshape(*w.shape[:outer], total_depth, width)).astype(np.int64)
        return spread(products, (*groups, points, width)).reshape(-1, points, width)

    return sums


def _rows(chip: Chip, matrix: isa.Matrix, out: Operand, box: Box, merged: int) -> Values:
    """Accumulator rows by group of passes and streamed row."""
    row_vectors = chip.hardware.cols // chip.hardware.vector_lanes
    starts = chip.checked(out, box.affine(out.start, matrix.out_strides), 1, row_vectors)
    if (starts % row_vectors).any():
        raise ProgramError(f"out is not on whole rows of {row_vectors} vectors")
    groups = box.shape[: isa.MATRIX_LOOPS - merged]
    shape = (*groups, *(1,) * (merged - isa.STREAM_LOOPS), *box.shape[-2:])
    rows = spread(starts // row_vectors, shape).reshape(math.prod(groups), -1)
    if not _distinct(rows[0]):
        raise ProgramError("one pass writes an accumulator row twice")
    return rows


def _replaces(matrix: isa.Matrix, box: Box, merged: int) -> Mask:
    """Whether each group of passes starts by replacing its rows."""
    reduced = range(isa.STREAM_LOOPS, isa.STREAM_LOOPS + matrix.reduce_loops)
    progress = box.affine(0, [1 if loop in reduced else 0 for loop in range(isa.MATRIX_LOOPS)])
    first_of_group: Any = (..., *[0] * merged)
    at_first_pass = spread(progress[first_of_group], box.shape[:-merged])
    return np.asarray((at_first_pass.reshape(-1) == 0) & (not matrix.accumulate))


def _distinct(rows: Values) -> bool:
    return bool(np.bincount(rows.reshape(-1)).max() == 1)


def _accumulation(chip: Chip, rows: Values, sums: Callable[[], Values], replaces: Mask) -> Action:
    groups = [slice(None)] if _distinct(rows) else [slice(n, n + 1) for n in range(len(rows))]
    kept = np.asarray(~replaces[:, None, None], np.int32)

    def accumulate() -> None:
        added = sums().astype(np.int32)
        for group in groups:
            totals = chip.rows[rows[group]] * kept[group]
            totals[..., : added.shape[-1]] += added[group]
            chip.rows[rows[group]] = totals

    return accumulate
