"""The vector engine: its pipeline, transposition and the lookup table."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from diastole.dsa import fixed, isa
from diastole.dsa.fixed import INT32_MAX, INT32_MIN, Values
from diastole.dsa.legality import ProgramError
from diastole.sim.iss.chip import DTYPES, Action, Chip, Operand, Reader, windows
from diastole.sim.iss.nest import Box, Mask, both, boxes, signed, spread

_BOX_ELEMENTS = 1 << 16
_COMBINE: dict[isa.Combine, np.ufunc] = {
    isa.Combine.ADD: np.add,
    isa.Combine.MIN: np.minimum,
    isa.Combine.MAX: np.maximum,
}
_IDENTITY = {isa.Combine.ADD: 0, isa.Combine.MIN: INT32_MAX, isa.Combine.MAX: INT32_MIN}


def plan_vector(
    chip: Chip, vector: isa.Vector, operands: Mapping[str, Operand]
) -> Iterator[Action]:
    """The actions of `vector`."""
    lanes = max(vector.lanes.full, vector.lanes.last)
    reduced = range(vector.reduce_loops)
    last_point: Any = (..., *(slice(-1, None) for _ in reduced), slice(None))
    axes = tuple(-2 - loop for loop in reduced) + ((-1,) if vector.across_lanes else ())
    reduction, overlap = _COMBINE[vector.reduce], _Overlap(chip, vector, operands, lanes)
    low, high = signed(vector.low), signed(vector.high)
    partial: list[Values] = []
    """The total of a reduction that goes on in the next box."""

    def action(box: Box) -> Action:
        active = box.active(vector.lanes, lanes)
        real = box.real(vector.guards, chip.registers, lanes)
        points, shape = _points(chip, vector, operands, box, active, real), (*box.shape, lanes)

        def results() -> Values:
            if not axes:
                return points()
            values = spread(points(), shape)
            if active is not None:
                values = np.where(active, values, _IDENTITY[vector.reduce])
            values = reduction.reduce(values, axis=axes, keepdims=True)
            return fixed.wrap(reduction(partial.pop(), values) if partial else values)

        if any(box.ranges[loop].stop < vector.counts[loop] for loop in reduced):
            overlap.check_reads(box, active, real)
            return lambda: partial.append(results())

        left = tuple(1 if axis in axes else size for axis, size in enumerate(shape, -len(shape)))
        written = None if active is None or vector.across_lanes else active[last_point]
        starts = box.affine(operands["out"].start, vector.out.strides)
        write = chip.writer(operands["out"], starts, left, vector.out.storage, written)
        overlap.wrote(box, last_point, left[-1], written)
        overlap.check_reads(box, active, real)

        def finish() -> None:
            values = results()
            if (low, high) != (INT32_MIN, INT32_MAX):
                values = np.minimum(np.maximum(values, low), high)
            write(chip.table[values & isa.TABLE_ENTRIES - 1] if vector.lookup else values)

        return finish

    return map(action, boxes(vector.counts, _BOX_ELEMENTS // lanes))


def _points(
    chip: Chip,
    vector: isa.Vector,
    operands: Mapping[str, Operand],
    box: Box,
    active: Mask | None,
    real: Mask | None,
) -> Callable[[], Values]:
    """Works out the pipeline's value at each point and lane, up to the reduction."""
    lanes = max(vector.lanes.full, vector.lanes.last)

    def source(name: str, used: Mask | None = active) -> Reader:
        stream = getattr(vector, name)
        if not isinstance(stream, isa.Stream):
            return np.asarray(signed(stream), np.int64).view
        starts = box.affine(operands[name].start, stream.strides)
        width = 1 if stream.broadcast else lanes
        return chip.reader(operands[name], starts, width, stream.storage, used)

    a, (b, c, d, e) = source("a", both(active, real)), map(source, "bcde")
    alu, selects = fixed.Alu(vector.alu), vector.product == isa.Product.SELECT
    scales = not selects and (vector.c, vector.d) != (1, 0)
    rounding = fixed.Rounding(vector.product) if scales else None
    combines = (vector.combine, vector.e) != (isa.Combine.ADD, 0)

    def points() -> Values:
        values = a() if real is None else np.where(real, a(), np.int64(signed(vector.pad)))
        values = fixed.alu(alu, values, b())
        if vector.lift:
            values = fixed.wrap(values << vector.lift)
        if selects:
            values = np.where(values != 0, c(), d()).astype(np.int64)
        elif rounding is not None:
            values = fixed.scale(values, c(), d(), rounding)
        return fixed.wrap(_COMBINE[vector.combine](values, e())) if combines else values

    return points


class _Overlap:
    """Finds a point that reads what an earlier one wrote, which the pipeline would read stale."""

    def __init__(
        self, chip: Chip, vector: isa.Vector, operands: Mapping[str, Operand], lanes: int
    ) -> None:
        self._chip, self._vector, self._operands, self._lanes = chip, vector, operands, lanes
        self._suspects = [name for name in operands if name != "out" and self._may_overlap(name)]
        if self._suspects:
            in_accumulator = vector.out.storage == isa.Storage.ACCUMULATOR
            size = chip.vectors.size if in_accumulator else len(chip.scratchpad)
            self._first_write = np.full(size, np.iinfo(np.int64).max)

    def wrote(self, box: Box, writing: Any, lanes: int, used: Mask | None) -> None:
        """Note the writes of the points that the index `writing` selects."""
        if self._suspects:
            serial = box.serial()[..., None][writing]
            np.minimum.at(self._first_write, *self._touched("out", box, serial, lanes, used))

    def check_reads(self, box: Box, active: Mask | None, real: Mask | None) -> None:
        """Compare the reads of `box` with the writes so far."""
        for name in self._suspects:
            used = both(active, real) if name == "a" else active
            cells, serial = self._touched(name, box, box.serial()[..., None], self._lanes, used)
            if (self._first_write[cells] < serial).any():
                raise ProgramError(f"{name} reads what an earlier point wrote to out")

    def _touched(
        self, name: str, box: Box, serial: Values, lanes: int, used: Mask | None
    ) -> tuple[Values, Values]:
        """The bytes or accumulator words that points touch, each with its point's number."""
        stream: isa.Stream = getattr(self._vector, name)
        starts = box.affine(self._operands[name].start, stream.strides)[..., None]
        lane = np.zeros(lanes, np.int64) if stream.broadcast else np.arange(lanes)
        if stream.storage == isa.Storage.ACCUMULATOR:
            cells = (starts & self._chip.address_mask) * self._chip.vectors.shape[1] + lane
            cells = cells[..., None]
        else:
            size = DTYPES[stream.storage].itemsize
            cells = ((starts + lane * size)[..., None] + np.arange(size)) & self._chip.address_mask
        chosen = np.ones(1, bool) if used is None else used[..., None]
        cells, serial, chosen = np.broadcast_arrays(cells, serial[..., None], chosen)
        return cells[chosen], serial[chosen]

    def _may_overlap(self, name: str) -> bool:
        vector, source, out = self._vector, self._operands[name], self._operands["out"]
        stream: isa.Stream = getattr(vector, name)
        accumulator = isa.Storage.ACCUMULATOR
        if (stream.storage == accumulator) != (vector.out.storage == accumulator):
            return False
        if source.high <= out.low or out.high <= source.low:
            return False
        width = (
            1 if stream.storage == accumulator else self._lanes * DTYPES[stream.storage].itemsize
        )
        in_place = (source.start, stream.storage, stream.strides, stream.broadcast) == (
            out.start,
            vector.out.storage,
            vector.out.strides,
            False,
        )
        kept = slice(vector.reduce_loops, None)
        return not (in_place and _apart(vector.counts[kept], stream.strides[kept], width))


def _apart(counts: Sequence[int], strides: Sequence[int], width: int) -> bool:
    """Whether each stride clears everything that the smaller ones reach."""
    for stride, count in sorted(zip(map(abs, strides), counts, strict=True)):
        if count > 1 and stride < width:
            return False
        width += stride * (count - 1)
    return True


def plan_transpose(
    chip: Chip, transpose: isa.Transpose, operands: Mapping[str, Operand]
) -> Iterator[Action]:
    """The actions of `transpose`."""
    source, out = operands["source"], operands["out"]
    height, width, mask = transpose.height, transpose.width, chip.address_mask
    shared = source.low < out.high and out.low < source.high
    was_read, was_written = np.zeros((2, len(chip.scratchpad) if shared else 0), np.uint8)
    for box in boxes(transpose.counts, _BOX_ELEMENTS // height):
        reads = box.affine(source.start, transpose.source_strides)[..., None]
        reads = reads + np.arange(height) * (transpose.source_row_stride & mask)
        writes = box.affine(out.start, transpose.out_strides)[..., None]
        writes = writes + np.arange(width) * (transpose.out_row_stride & mask)
        write = chip.writer(out, writes, (*box.shape, width, height))
        yield _turned(chip.reader(source, reads, width), write)
        if shared:
            windows(was_read, np.uint8, width)[reads & mask] = 1
            windows(was_written, np.uint8, height)[writes & mask] = 1
    if (was_read & was_written).any():
        raise ProgramError("the bytes read and the bytes written overlap")


def _turned(read: Reader, write: Callable[[Values], None]) -> Action:
    return lambda: write(read().swapaxes(-1, -2))


def plan_table(chip: Chip, table: isa.Table, operands: Mapping[str, Operand]) -> Iterator[Action]:
    """The action of `table`."""
    source = operands["source"]
    read = chip.reader(source, np.array([signed(source.start)]), isa.TABLE_ENTRIES, table.storage)
    yield lambda: np.copyto(chip.table, read()[0])
