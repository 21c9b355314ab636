"""How 4-bit weights lie: each byte holds two steps along the depth, for one column."""

from collections.abc import Sequence

import numpy as np

from diastole.compiler.dsl import ir
from diastole.compiler.nest.nest import Nibbles


def padded_extents(nibbles: Nibbles, extents: Sequence[int]) -> list[int]:
    """Even along the depth and the columns, so that every stride is whole bytes."""
    even = (nibbles.depth, nibbles.lane)
    return [size + size % 2 if loop in even else size for loop, size in enumerate(extents)]


def interleaved_strides(nibbles: Nibbles, dense: Sequence[int]) -> tuple[int, ...]:
    """The strides of a dense block, once the two steps of a byte have become neighbours."""
    return tuple(2 * stride if stride < dense[nibbles.depth] else stride for stride in dense)


def packed_blocks(nibbles: Nibbles, blocks: ir.Array, loops: Sequence[int]) -> ir.Array:
    """Blocks of int8 values, with a dimension for each of `loops` after the first, as bytes."""
    codes = np.zeros(256, np.uint8)
    codes[np.array(nibbles.palette, np.int8).view(np.uint8)] = np.arange(len(nibbles.palette))
    even = (nibbles.depth, nibbles.lane)
    sides = zip(loops, blocks.shape[1:], strict=True)
    more = [(0, size % 2 if loop in even else 0) for loop, size in sides]
    values = np.pad(codes[blocks.view(np.uint8)], [(0, 0), *more])
    before = (slice(None),) * (1 + loops.index(nibbles.depth))
    low, high = (values[(*before, slice(start, None, 2))] for start in (0, 1))
    packed: ir.Array = low | high << 4
    return packed.view(np.int8)
