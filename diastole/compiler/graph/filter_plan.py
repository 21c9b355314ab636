"""Cutting a two-dimensional window into passes that fit a column of the array.

In filter mode a pass streams lines of points down each column, and a window of `t1` lines of `t0`
taps fits if `(t1 - 1) * line + t0 <= rows`. So the outputs are cut into strips, and a window that
is too large into groups of taps, whose sums add up in the accumulator. A dilated window takes every
n-th output in turn, since these phases see dense taps. A strided one may take every n-th tap
instead, which then streams no point in vain.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from diastole.dsa import isa, latency

INSTRUCTION_CYCLES = 6
"""What one more instruction counts for, though its dispatch is mostly hidden."""


class Sweep(NamedTuple):
    """One dimension of a window: output `o` reads at `o * stride + tap * dilation`."""

    outputs: int = 1
    taps: int = 1
    stride: int = 0
    """Zero if neighbouring windows have no points in common that a stream could share."""
    dilation: int = 1
    border: int = 0
    """So many points at both ends are padding."""
    out_stride: int = 1
    """Between outputs, in accumulator rows. Only its parity matters."""


class Cut(NamedTuple):
    """The part of one dimension that one instruction covers.

    A pass has `taps` taps, `spacing` apart, and `outputs` outputs, `period` apart. Further passes
    take the following `groups` of taps, `strips` of outputs, and `phases` within the period.
    """

    first_tap: int
    taps: int
    spacing: int
    groups: int
    step: int
    """The points from one output to the next."""
    period: int
    first_output: int
    outputs: int
    phases: int
    strips: int = 1

    @property
    def points(self) -> int:
        return (self.outputs - 1) * self.step + self.taps


class Block(NamedTuple):
    """One instruction."""

    along: Cut
    """Within a line."""
    across: Cut
    line: int
    accumulates: bool
    """Whether an earlier block has summed other taps into its outputs."""

    @property
    def depth(self) -> int:
        return (self.across.taps - 1) * self.line + self.along.taps


class FilterPlan(NamedTuple):
    cycles: int
    passes: int
    along: int
    """Which of the two sweeps lies within the lines."""
    blocks: tuple[Block, ...]


class Column(NamedTuple):
    """What a plan depends on besides the window."""

    rows: int
    single_port: bool
    """Whether adding to the accumulator is slow unless its rows alternate."""
    adds: bool = False
    """Whether even the first taps add to earlier sums."""


Groups = tuple[tuple[Cut, ...], ...]
"""For each kind of group of taps, its cuts: the longer phases and the shorter."""


def slide(movements: Iterable[tuple[int, int]]) -> tuple[int, int]:
    """The stride and dilation, from how far an output and a tap move the address and guards."""
    moving = [pair for pair in movements if any(pair)]
    if not moving or moving[0][0] * moving[0][1] <= 0:
        return 0, 1
    stride, dilation = (abs(part) // math.gcd(*moving[0]) for part in moving[0])
    slides = all(by_output * dilation == by_tap * stride for by_output, by_tap in moving)
    return (stride, dilation) if slides else (0, 1)


@functools.lru_cache(maxsize=8192)
def plan_filter(sweeps: tuple[Sweep, Sweep], column: Column) -> FilterPlan:
    """The fastest way through all outputs and taps, for one column."""
    options = [_groupings(sweep, column.rows) for sweep in sweeps]
    pairs = sorted(itertools.product(*options), key=lambda pair: pair[0][0] * pair[1][0])
    plans: list[FilterPlan] = []
    for pair in pairs:
        if plans and pair[0][0] * pair[1][0] >= plans[0].cycles:
            break
        for along in (0, 1):
            if plan := _plan(sweeps, along, pair[along][1], pair[1 - along][1], column):
                plans = [min([*plans, plan])]
    return plans[0]


@functools.lru_cache(maxsize=4096)
def _groupings(sweep: Sweep, rows: int) -> list[tuple[int, Groups]]:
    """The ways to group a dimension's taps, each with the points that it streams."""
    found: dict[Groups, int] = {}
    interleaved = sweep.stride if 1 < sweep.stride < sweep.taps else 1
    for spacing in {1, interleaved}:
        most = -(-sweep.taps // spacing)
        sizes = {-(-most // groups) for groups in range(1, most + 1)}
        for size in sorted(size for size in sizes if size <= rows):
            groups = tuple(_groups(sweep, spacing, size))
            cuts = [cut for group in groups for cut in group]
            found[groups] = sum(
                cut.groups * cut.phases * (cut.points - min(sweep.border, cut.taps - 1))
                for cut in cuts
            )
    return [(streamed, groups) for groups, streamed in found.items()]


def _groups(sweep: Sweep, spacing: int, size: int) -> Iterator[tuple[Cut, ...]]:
    for first in range(spacing):
        whole, rest = divmod(len(range(first, sweep.taps, spacing)), size)
        if whole:
            yield _phases(sweep, first, size, spacing, whole)
        if rest:
            yield _phases(sweep, first + whole * size * spacing, rest, spacing, 1)


def _phases(sweep: Sweep, first: int, taps: int, spacing: int, groups: int) -> tuple[Cut, ...]:
    step = period = 1
    if taps > 1:
        common = math.gcd(sweep.stride, sweep.dilation * spacing)
        step, period = sweep.stride // common, sweep.dilation * spacing // common
        if not 1 <= step <= isa.MAX_FILTER_STEP:
            step, period = 1, sweep.outputs
    outputs, longer = divmod(sweep.outputs, period)
    cut = functools.partial(Cut, first, taps, spacing, groups, step, period)
    cuts = (
        cut(first_output=0, outputs=outputs + 1, phases=longer),
        cut(first_output=longer, outputs=outputs, phases=period - longer),
    )
    return tuple(cut for cut in cuts if cut.outputs and cut.phases)


def _plan(
    sweeps: tuple[Sweep, Sweep], along: int, within: Groups, between: Groups, column: Column
) -> FilterPlan | None:
    sides = sweeps[along], sweeps[1 - along]
    blocks: list[Block] = []
    cycles = 0
    for number, groups in enumerate(itertools.product(within, between)):
        for cut, across in itertools.product(*groups):
            if cut.taps * across.taps > column.rows:
                return None
            ways = _strips(sides[0], cut, across, column, accumulates=number > 0)
            least, best = min((sum(_cycles(b, sides, column) for b in way), way) for way in ways)
            cycles += least
            blocks += best
    return FilterPlan(cycles, sum(map(_passes, blocks)), along, tuple(blocks))


def _strips(
    sweep: Sweep, cut: Cut, across: Cut, column: Column, accumulates: bool
) -> Iterator[list[Block]]:
    """The widest strips, and those one narrower in case their parity suits the accumulator."""
    longest = isa.MAX_COUNT
    if across.taps > 1:
        longest = (column.rows - cut.taps) // (across.taps - 1)
    if cut.taps == sweep.taps and cut.outputs == sweep.outputs and cut.taps > 1:
        line = max(cut.points - sweep.border, cut.points - cut.taps + 1, cut.taps)
        if line <= longest and line < cut.points:
            yield [Block(cut, across, line, accumulates)]
    widest = min(cut.outputs, (longest - cut.taps) // cut.step + 1)
    for width in (widest, widest - 1) if column.single_port and widest > 1 else (widest,):
        whole, rest = divmod(cut.outputs, width)
        strips = [cut._replace(outputs=width, strips=whole)]
        if rest:
            start = cut.first_output + whole * width * cut.period
            strips.append(cut._replace(first_output=start, outputs=rest))
        yield [Block(strip, across, strip.points, accumulates) for strip in strips]


def _passes(block: Block) -> int:
    return math.prod(cut.groups * cut.phases * cut.strips for cut in (block.along, block.across))


def _cycles(block: Block, sides: tuple[Sweep, Sweep], column: Column) -> int:
    along, across = block.along, block.across
    point_strides = along.step, across.step * block.line
    points = block.depth + (along.outputs - 1) * along.step
    points += (across.outputs - 1) * point_strides[1]
    adds = column.adds or block.accumulates or along.groups * across.groups > 1
    if column.single_port and adds:
        first, second = (side.out_stride for side in sides)
        counts = along.outputs, across.outputs, along.strips, along.phases, across.phases
        strip = first * along.period * along.outputs
        row_strides = first * along.period, second * across.period, strip, first, second
        if not latency.alternates(counts, row_strides, point_strides):
            points *= 2
    return _passes(block) * max(points, column.rows) + INSTRUCTION_CYCLES
