"""Running consecutive nests band by band, so that the tensors between them are never whole.

Each nest is cut along the outermost loop of its result. A band of the last nest needs a range of
each tensor that it reads, halo included, and that range is a band of the nest that writes it. All
bands are alike, so they make one loop: the rows of a halo are computed twice, and the first and the
last band may compute rows outside a tensor, which guards hide.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from diastole.compiler.dsl import ir
from diastole.compiler.graph.stages import Begin, End
from diastole.compiler.nest.nest import Access, Bound, Nest, Operand
from diastole.compiler.schedule.outline import Bands, Item, Margins, Outline, size_bytes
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

    def step(self, size: int) -> int:
        return self.rate.numerator * size // self.rate.denominator

    def extent(self, size: int) -> int:
        return self.step(size) + self.overhang - self.start


class Group(NamedTuple):
    """Consecutive stages that can run band by band."""

    stages: range
    windows: tuple[Window, ...]
    extent: int
    """Of the last stage's loop."""
    may_overrun: bool
    """A last band that is too long writes only beyond the result."""

    @property
    def granule(self) -> int:
        """A band's size is a multiple of this, so that every window moves by whole steps."""
        return math.lcm(*(window.rate.denominator for window in self.windows))

    def allows(self, size: int) -> bool:
        fits = self.may_overrun or self.extent % size == 0
        return 0 < size < self.extent and size % self.granule == 0 and fits

    def count(self, size: int) -> int:
        return -(-self.extent // size)


def groups_ending_at(outline: Outline, last: int) -> Iterator[Group]:
    """From two stages up, each with one more in front."""
    nest = outline.nests[last]
    result, loop = nest.operands[-1], _outermost_loop(nest)
    if loop is None or any(other.tensor is result.tensor for other in nest.operands[:-1]):
        return
    extent = nest.loops[loop].extent
    end = result.offset + extent * result.strides[loop]
    may_overrun = result.size_bytes(end) >= size_bytes(result.tensor)
    may_overrun = may_overrun and min(result.strides) >= 0 and not any(result.moves)
    windows = [Window(loop, Fraction(1), 0, 0)]
    for first in range(last - 1, max(last - MOST_STAGES, -1), -1):
        stages = range(first, last + 1)
        if outline.loops_around[first] != outline.loops_around[last]:
            return
        if any(operand.tensor is result.tensor for operand in outline.nests[first].operands):
            return
        window = _producers_window(outline, stages, windows)
        if window is None:
            return
        windows.insert(0, window)
        yield Group(stages, tuple(windows), extent, may_overrun)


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
    _, rates, starts, overhangs = zip(*windows, strict=True)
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


def overreach(nest: Nest, number: int, window: Window, size: int, count: int) -> Margins:
    """How far the bands go outside an operand's tensor, unless a guard stops them."""
    operand = nest.operands[number]
    accesses = [access for access in nest.accesses if access.operand == number]
    if accesses and all(any(g.strides[window.loop] for g in a.guards) for a in accesses):
        return Margins()
    stride = operand.strides[window.loop]
    end = count * window.step(size) + window.overhang
    steps = max(0, -window.start), max(0, end - nest.loops[window.loop].extent)
    before, after = (operand.size_bytes(abs(stride) * each) for each in steps)
    return Margins(before, after) if stride > 0 else Margins(after, before)


def named_group(outline: Outline, bands: Bands) -> Group:
    """The group that a schedule names."""
    numbers = {nest.stage.name: number for number, nest in enumerate(outline.nests)}
    where = f"The bands from {bands.first!r} to {bands.last!r}"
    for name in (bands.first, bands.last):
        if name not in numbers:
            raise UserError(f"{where}: there is no stage {name!r}. {suggestion(name, numbers)}")
    for group in groups_ending_at(outline, numbers[bands.last]):
        if group.stages.start == numbers[bands.first]:
            if bands.size > 0 and group.allows(bands.size):
                return group
            divides = "" if group.may_overrun else " that divides it"
            raise UserError(
                f"{where} have size {bands.size}. It must be a multiple of {group.granule} below "
                f"{group.extent}{divides}."
            )
    raise UserError(
        f"{where}: these stages cannot run band by band. They must be 2 to {MOST_STAGES} in a row, "
        "and only they may read the results of all but the last, row by row."
    )


def in_bands(outline: Outline, chosen: Sequence[tuple[Group, int]]) -> Outline:
    """The outline with each group in a loop over bands of the given size."""
    nests = list(outline.nests)
    margins: dict[ir.Tensor, Margins] = {}
    begins: dict[int, Begin] = {}
    band_tensors: set[ir.Tensor] = set()
    for group, size in chosen:
        begins[group.stages.start] = Begin(group.count(size))
        parts: dict[ir.Tensor, tuple[ir.Tensor, int]] = {}
        for stage, window in zip(group.stages, group.windows, strict=True):
            nest = outline.nests[stage]
            if nests[stage] is not nest:
                raise UserError(f"Stage {nest.stage.name!r} is in two sets of bands. Remove one.")
            if stage != group.stages[-1]:
                result = nest.operands[-1]
                whole, pitch = result.tensor, result.size_bytes(result.strides[window.loop])
                part = ir.Tensor(whole.name, (window.extent(size), pitch), ir.DType.I8)
                parts[whole] = part, window.start * pitch
                band_tensors.add(part)
            for number, operand in enumerate(nest.operands):
                more = overreach(nest, number, window, size, group.count(size))
                if operand.tensor not in parts and any(more):
                    margins[operand.tensor] = Margins(
                        *map(max, more, margins.get(operand.tensor, more))
                    )
            nests[stage] = _band(nest, window, size, len(outline.loops_around[stage]), parts)
    lasts = {group.stages[-1] for group, _ in chosen}
    items: list[Item] = []
    stages = iter(range(len(nests)))
    for item in outline.items:
        if isinstance(item, Nest):
            stage = next(stages)
            items += [begins[stage]] if stage in begins else []
            items += [nests[stage], End()] if stage in lasts else [nests[stage]]
        else:
            items.append(item)
    bands = tuple(
        Bands(nests[group.stages[0]].stage.name, nests[group.stages[-1]].stage.name, size)
        for group, size in chosen
    )
    return Outline(outline.graph, tuple(items), bands, frozenset(band_tensors), margins)


def _band(
    nest: Nest, window: Window, size: int, depth: int, parts: dict[ir.Tensor, tuple[ir.Tensor, int]]
) -> Nest:
    """`parts` gives the tensors that hold one band, each with the byte that it starts at."""
    cut, step = window.loop, window.step(size)

    def moves(outer: tuple[int, ...], stride: int) -> tuple[int, ...]:
        return (*(outer or (0,) * depth), stride * step) if stride else outer

    def operand(whole: Operand) -> Operand:
        offset = whole.offset + window.start * whole.strides[cut]
        if whole.tensor in parts:
            part, start = parts[whole.tensor]
            return dataclasses.replace(whole, tensor=part, offset=offset - 8 * start // whole.bits)
        return dataclasses.replace(
            whole, offset=offset, moves=moves(whole.moves, whole.strides[cut])
        )

    def guard(whole: Bound) -> Bound:
        offset = whole.offset + window.start * whole.strides[cut]
        return dataclasses.replace(
            whole, offset=offset, moves=moves(whole.moves, whole.strides[cut])
        )

    loops = list(nest.loops)
    loops[cut] = dataclasses.replace(loops[cut], extent=window.extent(size))
    operands = tuple(map(operand, nest.operands))
    return dataclasses.replace(nest.with_guards(guard), loops=tuple(loops), operands=operands)
