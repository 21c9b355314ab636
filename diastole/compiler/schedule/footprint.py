"""The elements that a tile of an operand needs, and how they lie in its buffer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from diastole.compiler.nest.nest import Operand
from diastole.dsa.isa import MAX_COUNT, TRANSFER_LOOPS


@dataclass(frozen=True, slots=True)
class Dimension:
    """One side of a box in external memory. Loops whose windows overlap share a side."""

    stride: int
    pitch: int
    """The stride in the buffer."""
    steps: tuple[tuple[int, int], ...]
    """Each loop that moves along it, and by how many places."""

    def length(self, extents: Sequence[int]) -> int:
        return 1 + sum(step * (extents[loop] - 1) for loop, step in self.steps)


@dataclass(frozen=True, slots=True)
class Footprint:
    """All in elements. The first dimension is contiguous."""

    size: int
    strides: tuple[int, ...]
    """In the buffer, by loop."""
    origin: int
    """Where the tile's first point lies in the buffer: not at the start if it runs backwards."""
    dimensions: tuple[Dimension, ...]
    run: int
    fits_a_transfer: bool


def boxed(operand: Operand, extents: Sequence[int], gap: int) -> Footprint:
    """The footprint of `extents`, halo included. A run may bridge `gap` unused elements."""
    strides = operand.strides
    sides: list[tuple[int, list[tuple[int, int]]]] = [(1, [])]
    lengths = [1]
    for loop in sorted(operand.loops, key=lambda loop: abs(strides[loop])):
        if extents[loop] == 1:
            continue
        stride = abs(strides[loop])
        step, rest = divmod(stride, sides[-1][0])
        if rest or step > lengths[-1] + (gap if len(sides) == 1 else 0):
            sides.append((stride, []))
            lengths.append(1)
            step = 1
        sides[-1][1].append((loop, step))
        lengths[-1] += step * (extents[loop] - 1)
    inside = [0] * len(strides)
    dimensions, pitch, origin = [], 1, 0
    for (stride, steps), length in zip(sides, lengths, strict=True):
        for loop, step in steps:
            inside[loop] = step * pitch if strides[loop] > 0 else -step * pitch
            origin -= min(inside[loop], 0) * (extents[loop] - 1)
        dimensions.append(Dimension(stride, pitch, tuple(steps)))
        pitch *= length
    fits = len(sides) <= TRANSFER_LOOPS + 1 and max(lengths[1:], default=1) <= MAX_COUNT
    return Footprint(pitch, tuple(inside), origin, tuple(dimensions), lengths[0], fits)


def packed_order(operand: Operand, contiguous: int | None) -> list[int]:
    """The loops of a packed constant's block, outermost first."""
    return sorted(operand.loops, key=lambda loop: loop == contiguous)


def packed(operand: Operand, extents: Sequence[int], contiguous: int | None) -> Footprint:
    """A dense block with the loop `contiguous` innermost."""
    inside, size = [0] * len(extents), 1
    for loop in reversed(packed_order(operand, contiguous)):
        inside[loop] = size
        size *= extents[loop]
    return Footprint(size, tuple(inside), 0, (), size, True)


def resident(operand: Operand) -> Footprint:
    """The whole tensor, as it would lie in external memory. It takes no buffer."""
    return Footprint(0, operand.strides, operand.offset, (), 0, True)


def beats(run_bytes: int, start: int, strides: Sequence[int], bus_bytes: int) -> int:
    """The bus beats that cover a run wherever `start` plus multiples of `strides` puts it."""
    grain = math.gcd(bus_bytes, *strides)
    return -(-(start % grain + bus_bytes - grain + run_bytes) // bus_bytes)
