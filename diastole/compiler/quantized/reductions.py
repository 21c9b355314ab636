"""Pooling, reductions, softmax and normalization, bit-exact with LiteRT's reference kernels."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from diastole import dsl
from diastole.compiler.dsl.diagnostics import refusal
from diastole.compiler.dsl.evaluate import evaluate
from diastole.compiler.quantized.layers import Sweep, Window
from diastole.compiler.quantized.scales import INT8_RANGE, Grid, split
from diastole.compiler.quantized.tables import (
    INPUTS,
    softmax_arguments,
    softmax_exponentials,
)
from diastole.compiler.quantized.values import (
    NO_LIMITS,
    Pair,
    Quantized,
    parameter,
    reshaped,
    settle,
)
from diastole.dsa.fixed import INT32_MAX, Values

PROBABILITIES = Grid(1 / 256, -128)
FINE_PROBABILITIES = Grid(1 / 65536, -32768, dsl.i16)
LOG_PROBABILITIES = Grid(1 / 16, 127)
UNIT_VECTORS = Grid(1 / 128, 0)
_SUM_INTEGER_BITS = 12
_MOST_POOLED_INT16 = 1 << 13
_MOST_POOLED_PLACES = 1 << 24
"""Each place of an average pool has its own count of cells, worked out in advance."""

Reducer = Callable[[dsl.Value, tuple[dsl.Axis, ...]], dsl.Operand]


def max_pool(name: str, x: Quantized, window: Window, limits: Pair = NO_LIMITS) -> Quantized:
    rows, columns = window.over(x.shape)
    padded = x.tensor.padded(x.tensor.dtype.low)

    def element(n: dsl.Axis, p: dsl.Axis, q: dsl.Axis, c: dsl.Axis) -> dsl.Value:
        greatest = dsl.max(padded[n, rows.at(p), columns.at(q), c], (rows.tap, columns.tap))
        return settle(greatest, Grid(1, 0, x.tensor.dtype), limits)

    shape = (x.shape[0], rows.count, columns.count, x.shape[3])
    return Quantized(dsl.compute(name, shape, x.tensor.dtype, element), x.grid)


def average_pool(
    name: str, x: Quantized, window: Window, limits: Pair = NO_LIMITS, *, unsigned: bool = False
) -> Quantized:
    """The mean of the cells inside the input. Ties go away from zero, or up if `unsigned`."""
    rows, columns = window.over(x.shape)
    if (places := rows.count * columns.count) > _MOST_POOLED_PLACES:
        raise refusal(
            f"{name!r} pools {places:,} places, over the limit of {_MOST_POOLED_PLACES:,}."
        )
    counts = np.outer(_cells_inside(rows, x.shape[1]), _cells_inside(columns, x.shape[2]))
    # Rounded up, the reciprocal is exact for every sum while 2 * span * count**2 < 2**shift.
    shifts, span = 29 + np.frexp(counts)[1].astype(np.int64), -2 * x.tensor.dtype.low
    if x.tensor.dtype is dsl.i16 and counts.max() >= _MOST_POOLED_INT16:
        raise refusal(f"{name!r} averages {_MOST_POOLED_INT16:,} int16 or more. Use a mean.")
    if 2 * span * int(counts.max()) ** 2 < 1 << int(shifts.min()):
        shifts = shifts.min()
    multiplier = parameter(f"{name}_reciprocals", -(-(1 << shifts) // counts), counts.shape)
    shift = parameter(f"{name}_shifts", shifts, counts.shape)
    origin = INT8_RANGE[0] if unsigned else 0
    cells = Quantized(x.tensor, Grid(x.grid.scale, origin, x.tensor.dtype))

    def element(n: dsl.Axis, p: dsl.Axis, q: dsl.Axis, c: dsl.Axis) -> dsl.Value:
        cell = cells.centred(n, rows.at(p), columns.at(q), c)
        total = dsl.sum(cell, (rows.tap, columns.tap), wrap=True)
        return settle(dsl.scale(total, multiplier(p, q), shift(p, q), dsl.ONCE), cells.grid, limits)

    shape = (x.shape[0], rows.count, columns.count, x.shape[3])
    return Quantized(dsl.compute(name, shape, x.tensor.dtype, element), x.grid)


def reduce(
    name: str,
    x: dsl.Tensor,
    dimensions: Iterable[int],
    reducer: Reducer,
    dtype: dsl.DType | None = None,
) -> dsl.Tensor:
    """`reducer(element, axes)` over some dimensions, which stay with extent 1."""
    axes = {d: dsl.axis(x.shape[d]) for d in sorted(set(dimensions))}

    def element(*position: dsl.Axis) -> dsl.Operand:
        return reducer(x[tuple(axes.get(d, i) for d, i in enumerate(position))], (*axes.values(),))

    shape = [1 if d in axes else extent for d, extent in enumerate(x.shape)]
    return dsl.compute(name, shape, dtype or x.dtype, element)


def total(name: str, x: Quantized, dimensions: Iterable[int], out: Grid) -> Quantized:
    """The sum over some dimensions, which stay with extent 1."""
    multiplier, shift = split(x.grid.scale / out.scale)
    return _scaled_sum(name, x, dimensions, out, int(multiplier), int(shift))


def mean(name: str, x: Quantized, dimensions: Iterable[int], out: Grid) -> Quantized:
    """The mean over some dimensions, which stay with extent 1."""
    over = set(dimensions)
    count = math.prod(x.shape[d] for d in over)
    multiplier, shift = map(int, split(x.grid.scale / out.scale))
    extra = min(count.bit_length() - 1, 62 - shift)
    return _scaled_sum(name, x, over, out, (multiplier << extra) // count, shift + extra)


def position_of_extreme(name: str, x: dsl.Tensor, dimension: int, *, least: bool) -> dsl.Tensor:
    """The first position of the greatest or least value, as int32. The dimension stays, as 1."""
    last = x.shape[dimension] - 1
    bits, spare_bits = last.bit_length(), 31 - 8 * x.dtype.size_bytes
    if bits > spare_bits:
        raise refusal(
            f"{name!r} searches {last + 1:,} values, and the most is {1 << spare_bits:,}."
        )

    def reducer(value: dsl.Value, axes: tuple[dsl.Axis, ...]) -> dsl.Value:
        return dsl.min(value * ((1 if least else -1) << bits) + axes[0], axes) & ((1 << bits) - 1)

    return reduce(name, x, [dimension], reducer, dsl.i32)


def softmax(name: str, x: Quantized, beta: float = 1.0, out: Grid = PROBABILITIES) -> Quantized:
    """Softmax of int8 over the last dimension, on `PROBABILITIES` or `FINE_PROBABILITIES`."""
    if not 0 < beta < math.inf:
        raise refusal(f"The beta of softmax must be positive, not {beta}.")
    rows = _as_rows(x.tensor)
    _, powers, sums = _exponentials(name, rows, beta * x.grid.scale)

    def by_row(part: str, function: Callable[[dsl.Axis], dsl.Value]) -> dsl.Tensor:
        return dsl.compute(f"{name}_{part}", sums.shape, dsl.i32, function)

    zeros = by_row("zeros", lambda n: dsl.leading_zeros(sums[n]))
    inverse = by_row("inverse", lambda n: _reciprocal(sums[n] << (zeros[n] - 1)))
    # 31 bits for the product, from 31 fraction bits to the result's, and the sum's bits above one.
    bits = 31 + (31 - 8 * out.dtype.size_bytes) + _SUM_INTEGER_BITS
    shift = by_row("shift", lambda n: dsl.minimum(bits - zeros[n], 63))
    result = dsl.compute(
        name,
        rows.shape,
        out.dtype,
        lambda n, k: settle(dsl.scale(powers[n, k], inverse[n], shift[n], dsl.TWICE), out),
    )
    return Quantized(reshaped(result, x.shape), out)


def log_softmax(name: str, x: Quantized) -> Quantized:
    """The logarithm of softmax over the last dimension, on the grid `LOG_PROBABILITIES`."""
    rows = _as_rows(x.tensor)
    greatest, _, sums = _exponentials(name, rows, x.grid.scale)
    logarithms = dsl.elementwise(f"{name}_log", dsl.i32, _logarithm, sums)
    # Below -16 every result is the same, and the floor keeps the difference within 32 bits.
    arguments = np.maximum(softmax_arguments(x.grid.scale), -16 << 26).tolist()

    def element(n: dsl.Axis, k: dsl.Axis) -> dsl.Value:
        argument = dsl.lookup(arguments, rows[n, k] - greatest[n], first=-255)
        return settle(dsl.rounding_shift(argument - logarithms[n], 26 - 4), LOG_PROBABILITIES)

    result = dsl.compute(name, rows.shape, dsl.i8, element)
    return Quantized(reshaped(result, x.shape), LOG_PROBABILITIES)


def l2_normalize(name: str, x: Quantized, *, unsigned: bool = False) -> Quantized:
    """Each row of the last dimension over its length, on the grid `UNIT_VECTORS`."""
    rows = Quantized(_as_rows(x.tensor), x.grid)
    count, c = rows.shape[0], dsl.axis(rows.shape[1], "c")
    squares = dsl.compute(
        f"{name}_squares",
        (count,),
        dsl.i32,
        lambda n: dsl.sum(rows.centred(n, c) ** 2, c, wrap=True),
    )
    multiplier = dsl.elementwise(f"{name}_root", dsl.i32, root_multiplier, squares)
    # The kernel for uint8 applies the result's 7 fraction bits before it rounds, not after.
    early, late = (7, 0) if unsigned else (0, 7)
    shift = dsl.elementwise(f"{name}_shift", dsl.i8, lambda t: root_shift(t) - late, squares)
    result = dsl.compute(
        name,
        rows.shape,
        dsl.i8,
        lambda n, k: dsl.scale(rows.centred(n, k) << early, multiplier[n], shift[n], dsl.TWICE),
    )
    return Quantized(reshaped(result, x.shape), UNIT_VECTORS)


def reciprocal_root_table(source: Grid, out: Grid) -> Values:
    """`1 / sqrt(x)` for each int8. LiteRT refuses negative inputs; here they count as zero."""
    fraction_bits = 20
    multiplier, shift = map(int, split(1 / (math.sqrt(source.scale) * out.scale)))

    def entry(steps: dsl.Value) -> dsl.Value:
        root = dsl.scale(1, root_multiplier(steps), root_shift(steps) - fraction_bits, dsl.TWICE)
        result = dsl.scale(root, multiplier, min(shift + fraction_bits, 63), dsl.TWICE)
        return dsl.select(steps > 0, settle(result, out), INT8_RANGE[1])

    table = dsl.elementwise("table", dsl.i8, entry, dsl.constant(INPUTS - source.zero_point))
    return evaluate([table.node], {})[0].astype(np.int64)


def _cells_inside(sweep: Sweep, extent: int) -> Values:
    starts = np.arange(sweep.count) * sweep.stride - sweep.before
    first = np.maximum(-(starts // sweep.dilation), 0)
    last = np.minimum((extent - 1 - starts) // sweep.dilation, sweep.tap.extent - 1)
    return np.asarray(np.maximum(last - first + 1, 1))


def _scaled_sum(
    name: str, x: Quantized, dimensions: Iterable[int], out: Grid, multiplier: int, shift: int
) -> Quantized:
    def reducer(value: dsl.Value, axes: tuple[dsl.Axis, ...]) -> dsl.Value:
        steps = dsl.sum(value - x.grid.zero_point, axes, wrap=True)
        return settle(dsl.scale(steps, multiplier, shift, dsl.TWICE), out)

    return Quantized(reduce(name, x.tensor, dimensions, reducer), out)


def _as_rows(x: dsl.Tensor) -> dsl.Tensor:
    return reshaped(x, (math.prod(x.shape[:-1]), math.prod(x.shape[-1:])))


def _exponentials(
    name: str, rows: dsl.Tensor, step: float
) -> tuple[dsl.Tensor, dsl.Tensor, dsl.Tensor]:
    """Each row's greatest element, the exponentials of the distances from it, and their sums."""
    count, c = rows.shape[0], dsl.axis(rows.shape[1], "c")
    table = softmax_exponentials(step).tolist()
    greatest = dsl.compute(f"{name}_max", (count,), dsl.i8, lambda n: dsl.max(rows[n, c], c))
    powers = dsl.compute(
        f"{name}_exp",
        rows.shape,
        dsl.i32,
        lambda n, k: dsl.lookup(table, rows[n, k] - greatest[n], first=-255),
    )
    sums = dsl.compute(
        f"{name}_sum",
        (count,),
        dsl.i32,
        lambda n: dsl.sum(dsl.rounding_shift(powers[n, c], _SUM_INTEGER_BITS), c, wrap=True),
    )
    return greatest, powers, sums


def _logarithm(total: dsl.Value) -> dsl.Value:
    """With 26 fraction bits, of a sum of exponentials that is at least one.

    As in LiteRT, the sum is split into a power of the root of two and a rest near 2**-0.25, whose
    logarithm is a ratio of polynomials.
    """
    times, root, centre = dsl.high_multiply, round(2**30.5), round(2**30.75)
    quarter = 1 << 23
    zeros, room = dsl.leading_zeros(total), dsl.leading_zeros(times(total, root)) - 1
    rest = dsl.minimum(
        _saturating_double(times(total << (zeros - 1), root), 1), dsl.scale(total, 1 << room, 0)
    )
    power = dsl.maximum(
        ((_SUM_INTEGER_BITS - zeros) << 25) + quarter, ((_SUM_INTEGER_BITS - room) << 25) - quarter
    )
    middle, gap = dsl.rounding_shift(rest - centre, 1) + centre, (rest - centre) * 2
    square = times(gap, gap)
    above = times(gap, rest) + times(times(gap, square), 117049297)
    below = times(middle, gap + times(square, 127690142) + 1057819769) + times(gap, 638450708)
    ratio = times(dsl.rounding_shift(above, 6), _reciprocal((below >> 1) + (1 << 30)))
    return (times(power, round(math.log(2) * 2**31)) + ratio) * 2


def _saturating_double(value: dsl.Value, times: int) -> dsl.Value:
    return dsl.scale(value, 1 << times, 0, dsl.ONCE)


def _reciprocal(half: dsl.Value) -> dsl.Value:
    """`1 / (2 * half)` for `half` from 1/2 to 1, both with 31 fraction bits.

    These are gemmlowp's three Newton steps from 48/17 - 32/17 * half, with 29 fraction bits.
    """
    one = 1 << 29
    x = dsl.high_multiply(half, round(-32 / 17 * one)) + round(48 / 17 * one)
    for _ in range(3):
        # The error is at most 1/17, so its correction cannot saturate.
        x = dsl.high_multiply(one - dsl.high_multiply(half, x), x) * 4 + x
    return _saturating_double(x, 1)


def _root_pairs(value: dsl.Value) -> dsl.Value:
    """The factors of four that bring `value` between 2**27 and 2**29."""
    return ((dsl.leading_zeros(dsl.maximum(value, 1)) - 1) >> 1) - 1


def root_multiplier(value: dsl.Value) -> dsl.Value:
    """With `root_shift`, `1 / sqrt(value)`: five Newton steps with 28 fraction bits."""
    normal = dsl.scale(value, 1 << 28, 29 - 2 * _root_pairs(value), dsl.FLOOR)
    half = dsl.rounding_shift(normal, 1)
    x: dsl.Operand = 1 << 28
    for _ in range(5):
        cube = _saturating_double(dsl.high_multiply(dsl.high_multiply(x, x), x), 6)
        x = _saturating_double(dsl.high_multiply(x, 3 << 27) - dsl.high_multiply(half, cube), 3)
    return dsl.select(value > 1, dsl.high_multiply(x, round(math.sqrt(0.5) * 2**31)), INT32_MAX)


def root_shift(value: dsl.Value) -> dsl.Value:
    return dsl.select(value > 1, 42 - _root_pairs(value), 31)
