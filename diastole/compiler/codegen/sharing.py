"""Reading a constant from the blocks in which another program has stored it, a tile each."""

import math
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

from diastole.compiler.schedule.footprint import packed_order
from diastole.compiler.schedule.plan import Planner

Walk = tuple[tuple[int, int], ...]
"""Extents and their strides in the tensor, innermost first."""


class Cut(NamedTuple):
    """How the blocks divide one loop."""

    tile: int
    stride_bytes: int
    """From one tile to the next."""


class Tiled(NamedTuple):
    """A packed operand's blocks, described without its nest."""

    form: Hashable
    loops: tuple[tuple[Walk, Cut], ...]
    """As they lie in a block, outermost first."""

    @staticmethod
    def of(planner: Planner, number: int, cuts: Mapping[int, Cut]) -> "Tiled":
        """`cuts` has the loops that are cut. A block holds the whole of each other one."""
        return Tiled(
            _form(planner, number),
            tuple(
                (_walk(planner, number, [loop]), cuts.get(loop, Cut(planner.extents[loop], 0)))
                for loop in _loops(planner, number)
            ),
        )

    def cuts_for(self, planner: Planner, number: int) -> dict[int, Cut] | None:
        """The tiles with which an operand of another nest can be read from these blocks.

        Its loops must be these, except that several may stand for a whole outermost one. A tile is
        then a slice of a block.
        """
        loops, operand = _loops(planner, number), planner.nest.operands[number]
        if _form(planner, number) != self.form or not 0 < len(self.loops) <= len(loops):
            return None
        count = len(loops) - len(self.loops) + 1
        groups = [loops[:count], *([loop] for loop in loops[count:])]
        if [_walk(planner, number, group) for group in groups] != [w for w, _ in self.loops]:
            return None
        cuts = {group[-1]: cut for group, (_, cut) in zip(groups, self.loops, strict=True)}
        if count == 1:
            return cuts
        *outer, last = groups[0]
        if cuts[last].stride_bytes or (operand.nibbles and operand.nibbles.depth in groups[0]):
            return None
        cuts[last] = Cut(planner.extents[last], 0)
        sides = [cuts[loop].tile if loop in cuts else 1 for loop in range(len(planner.extents))]
        slice_bytes = operand.size_bytes(planner.packed_footprint(number, sides).size)
        for place, loop in enumerate(outer):
            inside = math.prod(planner.extents[each] for each in outer[place + 1 :])
            cuts[loop] = Cut(1, inside * slice_bytes)
        return cuts


def _loops(planner: Planner, number: int) -> list[int]:
    return packed_order(planner.nest.operands[number], planner.contiguous(number))


def _form(planner: Planner, number: int) -> Hashable:
    """All but the loops that decides the bytes. Guards belong to one nest alone."""
    operand = planner.nest.operands[number]
    ref, nibbles = operand.ref, operand.nibbles
    if ref is None or ref.guards:
        return planner.nest, number
    pairs = nibbles and (nibbles.palette, _walk(planner, number, [nibbles.depth]))
    steps = tuple((counter.extent, move) for counter, move in ref.moves.items())
    return ref.flat.offset, steps, operand.bits, pairs


def _walk(planner: Planner, number: int, loops: Iterable[int]) -> Walk:
    """Of `loops`, outermost first, with neighbours in the tensor joined."""
    ref = planner.nest.operands[number].ref
    walk: list[tuple[int, int]] = []
    for loop in reversed([*loops]):
        for axis in planner.nest.loops[loop].axes:
            extent, stride = axis.extent, ref.strides.get(axis, 0) if ref else 0
            if walk and stride == math.prod(walk[-1]):
                inner, stride = walk.pop()
                extent *= inner
            walk.append((extent, stride))
    return tuple(walk)
