"""How often the vector engine touches an operand. Cycles, energy and estimates all count by it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from diastole.dsa import isa
from diastole.dsa.hardware import Hardware

ELEMENT_BYTES = {isa.Storage.I8: 1, isa.Storage.I16: 2, isa.Storage.I32: 4}


class Traffic(NamedTuple):
    """One operand's use of its memory's port, over a loop nest."""

    in_accumulator: bool
    loop: int
    """The innermost loop whose steps touch it, or the number of loops if it is touched once."""
    visits: int
    """The points at which it is touched."""
    accesses: int
    """Scratchpad windows or accumulator vectors, at each visit."""

    @property
    def total(self) -> int:
        return self.visits * self.accesses


def windows(size_bytes: int, hardware: Hardware) -> int:
    """The scratchpad accesses that move this many consecutive bytes."""
    return -(-size_bytes // hardware.window_bytes)


def operand_traffic(
    storage: isa.Storage, lanes: int, counts: Sequence[int], loop: int, hardware: Hardware
) -> Traffic:
    """The traffic of `lanes` elements that are touched whenever `loop` or one outside it steps."""
    in_accumulator = storage == isa.Storage.ACCUMULATOR
    accesses = 1 if in_accumulator else windows(lanes * ELEMENT_BYTES[storage], hardware)
    return Traffic(in_accumulator, loop, math.prod(counts[loop:]), accesses)


def vector_traffic(vector: isa.Vector, hardware: Hardware) -> tuple[list[Traffic], Traffic]:
    """The traffic of each source in memory, and that of the result."""
    lanes, counts = max(vector.lanes.full, vector.lanes.last), vector.counts
    wrap = 1 << hardware.address_bits
    sources = []
    for source in vector.streams:
        moving = (loop for loop, stride in enumerate(source.strides) if stride % wrap)
        loop, width = next(moving, len(counts)), 1 if source.broadcast else lanes
        sources.append(operand_traffic(source.storage, width, counts, loop, hardware))
    return sources, result_traffic(vector, hardware)


def result_traffic(vector: isa.Vector, hardware: Hardware) -> Traffic:
    """The traffic of `vector`'s result alone."""
    lanes = 1 if vector.across_lanes else max(vector.lanes.full, vector.lanes.last)
    return operand_traffic(vector.out.storage, lanes, vector.counts, vector.reduce_loops, hardware)


def vector_nest_steps(counts: Sequence[int], sources: Sequence[Traffic], result: Traffic) -> int:
    """The steps of a nest. A step serves one window and one accumulator vector.

    A result of several windows spaces out the reductions, so its first point is that long too.
    """
    steps = 0
    outer = math.prod(counts)
    window_reads = vector_reads = 0
    # Level n is a point reached by a step of loop n. The first point has the level above all loops.
    for level, count in enumerate((*counts, None)):
        points = 1 if count is None else outer - outer // count
        outer -= points
        for source in sources:
            if source.loop == level and source.in_accumulator:
                vector_reads += source.accesses
            elif source.loop == level:
                window_reads += source.accesses
        least = result.accesses if level >= result.loop else 1
        steps += points * max(least, window_reads, vector_reads)
    return steps
