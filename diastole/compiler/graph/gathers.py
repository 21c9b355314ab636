"""Gathers and updates in other terms of the DSL, where copying rows is slow or impossible.

Every tensor here is seen as [outer, rows, inner], and the positions pick rows.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from diastole.compiler.dsl import ir, ranges
from diastole.compiler.dsl.arithmetic import clamp, lookup, reduce_max, reduce_sum, select
from diastole.compiler.dsl.rows import gather
from diastole.compiler.dsl.shorthand import concatenate, elementwise, transpose
from diastole.compiler.dsl.tensors import Tensor, compute, constant, reshape
from diastole.compiler.dsl.values import Axis, Operand, axis
from diastole.dsa.isa import TABLE_ENTRIES

MOST_RUNS = 4
"""Up to this many evenly spaced runs of rows get a stage each."""
MOST_STRIDES = 3
WIDE_ROW_BYTES = 16
"""A row of this size fills a usual bus, so a transfer for each row wastes nothing."""
SMALL_SELECTION = 1024
"""Up to this many zeros and ones, one stage that selects beats the three that transpose."""
MANY_TRANSFERS = 2048
"""Beyond this, a periodic pattern is worth finding, to keep the program short."""
BLOCK, WIDEST_BAND = 16, 64
"""The array picks a block of elements from a band this wide faster than they are transposed."""
MOST_DRIFT = 3
"""How far positions may stray from a periodic pattern, and still be gathered as if they were."""


def as_rows(tensor: ir.Tensor, dimension: int) -> Tensor:
    """`tensor` as [outer, rows, inner]."""
    return reshape(
        Tensor(tensor), (math.prod(tensor.shape[:dimension]), tensor.shape[dimension], -1)
    )


def clamped(positions: ir.Tensor, last: int) -> Tensor:
    """Positions as a flat int32 tensor, from 0 to `last`."""
    flat = reshape(Tensor(positions), -1)
    return compute(flat.name, flat.shape, ir.DType.I32, lambda n: clamp(flat[n], 0, last))


def folded(tensor: ir.Gathered, source: ir.Constant, positions: ir.Constant) -> ir.Constant:
    """A gather from a constant at known positions, which is made when it is first needed."""

    def make() -> ir.Array:
        rows, places = source.data.reshape(tensor.source.shape), positions.data.reshape(-1)
        return np.take(rows, places, tensor.dimension, mode="clip").reshape(tensor.shape)

    bounded = ranges.Bounded(make, ranges.tensor_bounds(source))
    return ir.Constant(tensor.name, tensor.shape, tensor.dtype, bounded, prunable=source.prunable)


def looked_up(table: ir.Constant, positions: ir.Tensor) -> Tensor | None:
    """A gather of single elements as a lookup in the lanes, if their table holds it."""
    if not table.prunable or table.size > TABLE_ENTRIES:
        return None
    entries = table.data.reshape(-1).tolist()
    return elementwise(table.name, table.dtype, lambda at: lookup(entries, at), Tensor(positions))


def selected(x: Tensor, positions: Tensor) -> Tensor:
    """The rows at `positions`, which lie in range, from a comparison with every row's number."""
    outer, rows, inner = x.shape
    row = axis(rows, "row")
    # The array needs its zeros and ones in memory, which must not dwarf the tensors.
    stored = positions.size * rows <= 2 * (x.size + outer * positions.size * inner) + 16384

    def element(o: Axis, n: Axis, i: Axis) -> Operand:
        if stored:
            return reduce_sum(x[o, row, i] * (positions[n] == row), row, wrap=True)
        return reduce_max(select(positions[n] == row, x[o, row, i], x.dtype.low), row)

    return compute(x.name, (outer, positions.size, inner), x.dtype, element)


def updated_by_selection(old: Tensor, part: Tensor, start: Tensor) -> Tensor:
    """`old` with `part` in its rows from `start` on, from a comparison for every row."""
    rows, count = old.shape[1], part.shape[1]
    place = compute("place", rows, ir.DType.I32, lambda row: row - start[0])
    spread = part if count == 1 else selected(part, place)

    def element(o: Axis, row: Axis, i: Axis) -> Operand:
        inside = clamp(place[row], 0, count - 1) == place[row]
        return select(inside, spread[o, row if count > 1 else 0, i], old[o, row, i])

    return compute(old.name, old.shape, old.dtype, element)


def at_known_positions(x: Tensor, positions: ir.Array) -> Tensor | None:
    """A cheaper way to the rows at `positions` than a transfer for each, if there is one."""
    outer, rows, inner = x.shape
    if strides := _strides(positions):
        return _strided(x, int(positions[0]), strides)
    if runs := _runs(positions):
        parts = [_strided(x, int(run[0]), _strides(run) or []) for run in runs]
        return concatenate(parts, 1, name=x.name)
    wide = inner * x.dtype.size_bytes >= WIDE_ROW_BYTES
    if not wide and positions.size * rows * inner <= SMALL_SELECTION:
        return selected(x, constant(positions))
    folding_pays = positions.size > MANY_TRANSFERS or (outer < WIDE_ROW_BYTES and not wide)
    if folding_pays and (periodic := _by_periods(x, positions)):
        return periodic
    if wide or outer < WIDE_ROW_BYTES // 2:
        return None
    if inner == 1 and x.dtype is not ir.DType.I32 and (banded := _by_band(x, positions)):
        return banded
    # With the outer dimension moved inside, the rows are wide.
    turned = reshape(transpose(reshape(x, (outer, -1))), (rows, -1))
    return transpose(reshape(gather(turned, constant(positions)), (-1, outer)))


def _first_run(positions: ir.Array) -> int:
    """How many positions from the start are evenly spaced."""
    steps = np.diff(positions)
    changes = np.flatnonzero(steps != steps[:1])
    return int(changes[0]) + 1 if changes.size else positions.size


def _runs(positions: ir.Array) -> list[ir.Array] | None:
    runs: list[ir.Array] = []
    while positions.size and len(runs) < MOST_RUNS:
        run, positions = np.split(positions, [_first_run(positions)])
        runs.append(run)
    return None if positions.size else runs


def _strides(positions: ir.Array) -> list[tuple[int, int]] | None:
    """The count and the step of a few nested loops that visit `positions`, outermost first."""
    loops: list[tuple[int, int]] = []
    while len(loops) < MOST_STRIDES:
        count = _first_run(positions)
        if positions.size % count:
            return None
        runs = positions.reshape(-1, count)
        step = int(runs[0, 1] - runs[0, 0]) if count > 1 else 0
        if (np.diff(runs) != step).any():
            return None
        loops.insert(0, (count, step))
        positions = runs[:, 0]
        if positions.size == 1:
            return loops
    return None


def _strided(x: Tensor, first: int, loops: Sequence[tuple[int, int]]) -> Tensor:
    def element(o: Axis, *at: Axis) -> Operand:
        moves = (place * step for place, (_, step) in zip(at[:-1], loops, strict=True))
        return x[o, sum(moves, start=first), at[-1]]

    outer, _, inner = x.shape
    shape = (outer, *(count for count, _ in loops), inner)
    return reshape(compute(x.name, shape, x.dtype, element), (outer, -1, inner))


def _by_band(x: Tensor, positions: ir.Array) -> Tensor | None:
    """Positions near a straight line, as a product with a narrow band of zeros and ones."""
    outer, count = x.shape[0], positions.size
    blocks = np.pad(positions, (0, -count % BLOCK), "edge").reshape(-1, BLOCK)
    advance = round(np.polyfit(np.arange(count), positions, 1)[0] * BLOCK)
    within = blocks - advance * np.arange(len(blocks))[:, None]
    first, width = int(within.min()), int(np.ptp(within)) + 1
    if width > min(WIDEST_BAND, 2 * outer):
        return None
    ones, row = constant(within[:, None] - first == np.arange(width)[:, None]), axis(width, "row")

    def element(o: Axis, block: Axis, n: Axis) -> Operand:
        candidate = x.padded(0)[o, advance * block + row + first, 0]
        return reduce_sum(candidate * ones[block, row, n], row, wrap=True)

    return _first_rows(compute(x.name, (outer, *blocks.shape), x.dtype, element), outer, count, 1)


def _first_rows(tensor: Tensor, outer: int, count: int, inner: int) -> Tensor:
    whole = reshape(tensor, (outer, -1, inner))
    if whole.shape[1] == count:
        return whole
    return compute(tensor.name, (outer, count, inner), tensor.dtype, lambda *at: whole[at])


def _by_periods(x: Tensor, positions: ir.Array) -> Tensor | None:
    """Positions that nearly repeat, further on each time, as one gather from every period.

    That makes the periods an outer dimension. Where a position strays from the pattern, its
    neighbours are gathered too, and a selection picks among them.
    """
    found = _period(positions)
    if found is None:
        return None
    advance, within = found
    (outer, _, inner), periods = x.shape, len(within)
    pattern = within.min(axis=0)
    first, drift = int(pattern.min()), within - pattern
    choices = int(drift.max()) + 1
    cut = compute(
        x.name,
        (outer, periods, int(pattern.max()) - first + choices, inner),
        x.dtype,
        lambda o, period, row, i: x.padded(0)[o, advance * period + row + first, i],
    )
    near = [gather(cut, constant(pattern - first + more), 2) for more in range(choices)]
    strayed = constant(drift)

    def element(o: Axis, period: Axis, n: Axis, i: Axis) -> Operand:
        value = near[0][o, period, n, i]
        for more in range(1, choices):
            value = select(strayed[period, n] == more, near[more][o, period, n, i], value)
        return value

    whole = near[0] if choices == 1 else compute(x.name, near[0].shape, x.dtype, element)
    return _first_rows(whole, outer, positions.size, inner)


def _period(positions: ir.Array) -> tuple[int, ir.Array] | None:
    """How far the positions advance in a period, and each period's less that advance."""
    count = positions.size
    slope = Fraction(np.polyfit(np.arange(count), positions, 1)[0])
    best, least_drift = None, MOST_DRIFT
    for halvings in range(count.bit_length()):
        near = slope.limit_denominator(max(count // WIDE_ROW_BYTES >> halvings, 1))
        # A short period is taken several times over, so that transfers are wide.
        times = -(-WIDE_ROW_BYTES // near.denominator)
        length, advance = near.denominator * times, near.numerator * times
        periods = -(-count // length)
        if periods < WIDE_ROW_BYTES:
            continue
        rest = positions - np.arange(count) // length * advance
        # A last period that is cut short goes on as the first does.
        within = np.append(rest, rest[count - (periods - 1) * length : length]).reshape(-1, length)
        drift = int(np.ptp(within, axis=0).max())
        compact = periods * np.ptp(within) <= 2 * (np.ptp(positions) + count)
        if drift <= least_drift and compact:
            best, least_drift = (advance, within), drift
    return best
