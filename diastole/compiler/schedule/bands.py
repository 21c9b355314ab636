"""Which consecutive nests can run band by band, so that the tensors between them are never whole.

Each nest is cut along the outermost loop of its result. A band of the last nest needs a range of
each tensor that it reads, halo included, and that range is a band of the nest that writes it. All
bands are alike, so they make one loop, but for a shorter one that may run before it. The first and
the last band may compute rows outside a tensor, which guards hide.

The rows that two bands share are computed twice, unless the bands are rolling. Then they are copied
from the end of their buffer to its start, and those before the first band are computed ahead.

Bands also let two engines work at once. If they are staggered, the first nest runs a band ahead of
the others, so the lanes prepare one band while the array multiplies the one before.
"""

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from diastole.compiler.nest.nest import Access, Nest, Operand
from diastole.compiler.schedule.outline import Bands, Margins, Outline, size_bytes
from diastole.dsa.errors import UserError, suggestion

MOST_STAGES = 8


class Window(NamedTuple):
    """The part of `loop` that a nest covers if the last nest's first band is `size` long.

    It runs from `start` to `rate * size + overhang`, and moves by `rate * size` with each band.
    """

    loop: int
    rate: Fraction
    start: int
    overhang: int
    kept: int = 0
    """The rows before `start` that its buffer also holds, from the band before."""

    def step(self, size: int) -> int:
        return self.rate.numerator * size // self.rate.denominator

    def extent(self, size: int) -> int:
        return self.step(size) + self.overhang - self.start

    def rolled(self) -> "Window":
        """The same buffer, with only the rows computed that the band before did not have."""
        shared = max(0, self.overhang - self.start)
        return self._replace(start=self.start + shared, kept=shared)


class Group(NamedTuple):
    """Consecutive stages that can run band by band."""

    stages: range
    windows: tuple[Window, ...]
    extent: int
    """Of the last stage's loop."""
    may_overrun: bool
    """A last band that is too long writes only beyond the result."""
    lead: tuple[Window, ...] = ()
    """If its bands are rolling: the windows of the one before the loop, which finds no halos."""

    @property
    def granule(self) -> int:
        """A band's size is a multiple of this, so that every window moves by whole steps."""
        return math.lcm(*(window.rate.denominator for window in self.windows))

    def lead_size(self, size: int, staggered: bool = False) -> int:
        """What whole bands leave over, if it can be a short band before their loop."""
        rest = self.extent % size
        return 0 if staggered or rest % self.granule else rest

    def has_lead(self, size: int, staggered: bool = False) -> bool:
        """Whether anything runs before the loop: a short band, or halos that are not padding."""
        halos = any(window.extent(0) > 0 and window.overhang > 0 for window in self.lead)
        return halos or self.lead_size(size, staggered) > 0

    def allows(self, size: int, staggered: bool = False) -> bool:
        if not 0 < size < self.extent or size % self.granule:
            return False
        if any(window.kept > window.step(size) for window in self.windows):
            return False
        fits = self.may_overrun or self.extent % size == self.lead_size(size, staggered)
        return fits and not (staggered and self.count(size, staggered) % 2)

    def count(self, size: int, staggered: bool = False) -> int:
        """Of the bands in the loop."""
        return -(-(self.extent - self.lead_size(size, staggered)) // size)


class Banding(NamedTuple):
    """One way to run a group."""

    group: Group
    size: int
    staggered: bool = False
    """It takes an even number of bands."""


def groups_ending_at(outline: Outline, last: int) -> Iterator[Group]:
    """From two stages up, each with one more in front. Those with halos also come as rolling."""
    nest = outline.nests[last]
    result, loop = nest.operands[-1], _outermost_loop(nest)
    if loop is None or any(other.tensor is result.tensor for other in nest.operands[:-1]):
        return
    extent = nest.loops[loop].extent
    end = result.offset + extent * result.strides[loop]
    may_overrun = result.size_bytes(end) >= size_bytes(result.tensor)
    may_overrun = may_overrun and min(result.strides) >= 0 and not any(result.moves)
    windows = [Window(loop, Fraction(1), 0, 0)]
    rolling = [*windows]
    for first in range(last - 1, max(last - MOST_STAGES, -1), -1):
        stages = range(first, last + 1)
        if outline.loops_around[first] != outline.loops_around[last]:
            return
        if any(operand.tensor is result.tensor for operand in outline.nests[first].operands):
            return
        window = _producers_window(outline, stages, windows)
        if window is None:
            return
        has_halo = any(each.kept for each in rolling)
        needed = _producers_window(outline, stages, rolling) if has_halo else None
        windows.insert(0, window)
        rolling.insert(0, (needed or window).rolled())
        yield Group(stages, tuple(windows), extent, may_overrun)
        if has_halo or rolling[0].kept:
            yield Group(stages, tuple(rolling), extent, may_overrun, lead=tuple(windows))


def _outermost_loop(nest: Nest) -> int | None:
    """The outermost of the result's loops, if the nest can be cut along it."""
    result = nest.operands[-1]
    loop = max(result.loops, key=result.strides.__getitem__, default=None)
    if loop is None or any(o.rows or (o.packed and o.strides[loop]) for o in nest.operands):
        return None
    return loop


def _producers_window(outline: Outline, stages: range, later: Sequence[Window]) -> Window | None:
    """What the first of `stages` must compute, if only the others read its result."""
    nest = outline.nests[stages.start]
    result, loop = nest.operands[-1], _outermost_loop(nest)
    writer, *readers = outline.uses[result.tensor]
    if loop is None or result.tensor in outline.graph.pinned or writer[0] != stages.start:
        return None
    pitch_bytes = result.size_bytes(result.strides[loop])
    is_dense = pitch_bytes * nest.loops[loop].extent == size_bytes(result.tensor)
    if result.offset or any(result.moves) or min(result.strides) < 0 or not is_dense:
        return None
    windows = set()
    for stage, number in readers:
        if stage not in stages[1:] or number == len(outline.nests[stage].operands) - 1:
            return None
        reader, window = outline.nests[stage], later[stage - stages.start - 1]
        stride = reader.operands[number].strides[window.loop]
        pitch, rest = divmod(8 * pitch_bytes, reader.operands[number].bits)
        if rest or stride <= 0 or any(reader.operands[number].moves):
            return None
        low, high = _reach(reader, number, window.loop)
        start = (low + window.start * stride) // pitch
        overhang = (high + (window.overhang - 1) * stride) // pitch + 1
        windows.add(Window(loop, window.rate * stride / pitch, start, overhang))
    if len({window.rate for window in windows}) != 1:
        return None
    _, rates, starts, overhangs, _ = zip(*windows, strict=True)
    return Window(loop, rates[0], min(starts), max(overhangs))


def _reach(nest: Nest, number: int, cut: int) -> tuple[int, int]:
    """The first and the last element that an operand is read at, while loop `cut` is at zero."""
    operand = nest.operands[number]
    accesses = [access for access in nest.accesses if access.operand == number]
    ends = [
        _reach_of_access(nest, operand, access, cut)
        for access in accesses or [Access(number, (0,) * len(nest.loops))]
    ]
    return min(low for low, _ in ends), max(high for _, high in ends)


def _reach_of_access(nest: Nest, operand: Operand, access: Access, cut: int) -> tuple[int, int]:
    def ends(strides: Sequence[int], loops: set[int]) -> tuple[int, int]:
        spans = [strides[loop] * (nest.loops[loop].extent - 1) for loop in loops]
        return sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans)

    shifts = zip(access.shift, operand.strides, strict=True)
    low = high = operand.offset + sum(shift * stride for shift, stride in shifts)
    left = set(operand.loops) - {cut}
    # Padding at the ends of a row would otherwise count as the rows before and after it.
    for guard in access.guards:
        loops = {loop for loop, stride in enumerate(guard.strides) if stride}
        scales = {Fraction(operand.strides[loop], guard.strides[loop]) for loop in loops}
        if loops <= left and len(scales) == 1 and min(scales) > 0 and not any(guard.moves):
            least, most = ends(guard.strides, loops)
            low += math.floor(min(scales) * max(least, -guard.offset))
            high += math.ceil(min(scales) * min(most, guard.bound - 1 - guard.offset))
            left -= loops
    least, most = ends(operand.strides, left)
    return low + least, high + most


def overreach(nest: Nest, number: int, window: Window, covered: int) -> Margins:
    """How far bands over `covered` steps leave an operand's tensor, unless a guard stops them."""
    operand = nest.operands[number]
    accesses = [access for access in nest.accesses if access.operand == number]
    if accesses and all(any(g.strides[window.loop] for g in a.guards) for a in accesses):
        return Margins()
    stride = operand.strides[window.loop]
    end = window.step(covered) + window.overhang
    steps = max(0, -window.start), max(0, end - nest.loops[window.loop].extent)
    before, after = (operand.size_bytes(abs(stride) * each) for each in steps)
    return Margins(before, after) if stride > 0 else Margins(after, before)


def named(outline: Outline, banding: Banding) -> Bands:
    """As a schedule gives it."""
    group, size, staggered = banding
    first, last = (outline.nests[group.stages[end]].stage.name for end in (0, -1))
    return Bands(first, last, size, staggered, rolling=bool(group.lead))


def named_banding(outline: Outline, bands: Bands) -> Banding:
    """The one that a schedule gives."""
    numbers = {nest.stage.name: number for number, nest in enumerate(outline.nests)}
    where = f"The bands from {bands.first!r} to {bands.last!r}"
    for name in (bands.first, bands.last):
        if name not in numbers:
            raise UserError(f"{where}: there is no stage {name!r}. {suggestion(name, numbers)}")
    if bands.rolling and bands.staggered:
        raise UserError(f"{where} cannot be both rolling and staggered. Leave one out.")
    groups = groups_ending_at(outline, numbers[bands.last])
    if found := [group for group in groups if group.stages.start == numbers[bands.first]]:
        # Bands that share no rows have none to roll.
        group = found[-1 if bands.rolling else 0]
        if group.allows(bands.size, bands.staggered):
            return Banding(group, bands.size, bands.staggered)
        if group.allows(bands.size):
            count = group.count(bands.size, staggered=True)
            if count % 2:
                raise UserError(f"{where} are staggered, which takes an even number, not {count}.")
            raise UserError(f"{where} are staggered, so their size must divide {group.extent}.")
        least = max(math.ceil(window.kept / window.rate) for window in group.windows)
        rolls = f", and at least {least} for them to roll" if least > 1 else ""
        may_be_short = group.may_overrun or group.extent % group.granule == 0
        divides = "" if may_be_short else " that divides it"
        raise UserError(
            f"{where} have size {bands.size}. It must be a multiple of {group.granule} below "
            f"{group.extent}{divides}{rolls}."
        )
    raise UserError(
        f"{where}: these stages cannot run band by band. They must be 2 to {MOST_STAGES} in a row, "
        "and only they may read the results of all but the last, row by row."
    )
