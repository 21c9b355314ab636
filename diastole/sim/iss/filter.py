"""The array's filter mode: each column weighs the latest points of its own byte of a stream."""

from collections.abc import Callable, Mapping

import numpy as np

from diastole.dsa import isa
from diastole.dsa.fixed import Values
from diastole.dsa.latency import pass_points
from diastole.sim.iss.chip import Chip, Operand
from diastole.sim.iss.nest import Box, both


def filter_sums(
    chip: Chip, matrix: isa.Matrix, pattern: isa.Filter, operands: Mapping[str, Operand], box: Box
) -> Callable[[], Values]:
    """Works out the sums of the whole passes in `box`, by pass, output and column."""
    width = max(matrix.width.full, matrix.width.last)
    wide = box.active(matrix.width, width)
    points = pass_points(matrix)
    lines = -(-points // pattern.line)
    ranges = (range(min(pattern.line, points)), range(lines), *box.ranges[isa.STREAM_LOOPS :])
    raster = Box(matrix.counts, ranges)
    real = raster.real(matrix.guards, chip.registers, width)
    streamed = (raster.affine(0, (1, pattern.line)) < points)[..., None]
    starts = raster.affine(operands["x"].start, matrix.x_strides)
    read_x = chip.reader(operands["x"], starts, width, used=both(both(wide, real), streamed))
    passes = box.shape[: -isa.STREAM_LOOPS]

    tile = box.affine(operands["w"].start, (0,) * isa.STREAM_LOOPS + matrix.w_strides)
    origins = box.affine(0, (pattern.steps[0], pattern.steps[1] * pattern.line))
    origins = np.broadcast_to(origins.reshape(origins.shape[-2:]), box.shape[-2:])
    taps = {}
    for tap in range(matrix.depth.full):
        line, column = divmod(tap, pattern.line)
        if column < pattern.taps:
            offset = column * matrix.w_row_stride + line * pattern.w_line_stride
            starts = tile + (offset & chip.address_mask)
            taps[tap] = chip.reader(operands["w"], starts, width, used=wide)

    def sums() -> Values:
        x = read_x() if real is None else np.where(real, read_x(), np.int8(matrix.pad))
        x = np.broadcast_to(x, (*raster.shape, width)).reshape(*passes, -1, width)
        totals = np.zeros((*box.shape, width), np.int32)
        for tap, read_w in taps.items():
            w = read_w() if wide is None else read_w() * wide
            totals += x[..., origins + tap, :] * w.astype(np.int16)
        return totals.reshape(-1, origins.size, width).astype(np.int64)

    return sums
