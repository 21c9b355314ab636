"""A constant operand's bytes: in blocks, a tile each, or whole."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

import numpy as np

from diastole.compiler.dsl import ir
from diastole.compiler.graph.folding import constant
from diastole.compiler.nest.nest import Nest, Operand
from diastole.compiler.nest.nibbles import packed_blocks
from diastole.compiler.schedule import footprint
from diastole.compiler.schedule.outline import size_bytes
from diastole.compiler.schedule.plan import Capacity, Planner
from diastole.dsa.hardware import Hardware


class Whole(NamedTuple):
    """A constant as it lies on chip if it stays there."""

    key: Hashable
    """Equal for those with equal bytes."""
    size_bytes: int
    """Rounded up to bus beats."""
    make: Callable[[], ir.Array]
    source: ir.Tensor


def whole_constant(nest: Nest, number: int, hardware: Hardware) -> Whole:
    operand, beat = nest.operands[number], hardware.bus_bytes
    tensor = operand.tensor
    if not isinstance(tensor, ir.Constant):
        raise RuntimeError(f"compiler bug: {operand.name!r} is not a constant")
    if not operand.packed:
        return Whole(tensor, -(-size_bytes(tensor) // beat) * beat, lambda: tensor.data, tensor)
    planner = Planner(nest, Capacity((), ()), hardware)
    contiguous = planner.contiguous(number)
    elements = planner.packed_footprint(number, planner.extents).size
    size = -(-operand.size_bytes(elements) // beat) * beat
    make = functools.partial(tiled_constant, nest, operand, contiguous, {}, size)
    return Whole(layout_key(nest, operand, contiguous, {}), size, make, tensor)


def layout_key(
    nest: Nest, operand: Operand, contiguous: int | None, tiles: Mapping[int, int]
) -> Hashable:
    """Equal for operands of which `tiled_constant` makes the same blocks."""
    ref, loops = operand.ref, footprint.packed_order(operand, contiguous)
    if ref is None or ref.guards:
        return ref, tuple(nest.loops[loop].axes for loop in loops), tuple(tiles.items())
    walks = tuple(
        tuple((axis.extent, ref.strides.get(axis, 0)) for axis in nest.loops[loop].axes)
        for loop in loops
    )
    cuts = tuple((loops.index(loop), size) for loop, size in tiles.items())
    paired = operand.nibbles and loops.index(operand.nibbles.depth)
    return ref.tensor, ref.flat.offset, tuple(ref.moves.values()), operand.bits, paired, walks, cuts


def tiled_constant(
    nest: Nest,
    operand: Operand,
    contiguous: int | None,
    tiles: Mapping[int, int],
    block_bytes: int,
) -> ir.Array:
    """A constant as one block per tile. `tiles` has the tiled loops' sizes, outermost first.

    One that moves with a loop has all blocks of the first step, then those of the next.
    """
    if operand.ref is None:
        raise RuntimeError(f"compiler bug: {operand.name!r} is not a packed constant")
    for counter in operand.ref.moves:
        refs = (operand.ref.substitute({counter: ir.Index((), n)}) for n in range(counter.extent))
        steps = (dataclasses.replace(operand, ref=ref) for ref in refs)
        return np.concatenate(
            [tiled_constant(nest, step, contiguous, tiles, block_bytes) for step in steps]
        )
    loops = footprint.packed_order(operand, contiguous)
    axes = [axis for loop in loops for axis in nest.loops[loop].axes[::-1]]
    extents = [nest.loops[loop].extent for loop in loops]
    dtype = next(kind for kind in ir.DType if 8 * kind.size_bytes >= operand.bits)
    values = constant(operand.name, operand.ref, axes, dtype).data.reshape(extents)
    sides = [tiles.get(loop, extent) for loop, extent in zip(loops, extents, strict=True)]
    if any(short := [-extent % side for extent, side in zip(extents, sides, strict=True)]):
        values = np.pad(values, [(0, more) for more in short])
    split = [
        n for size, side in zip(values.shape, sides, strict=True) for n in (size // side, side)
    ]
    outer = [2 * loops.index(loop) for loop in (*tiles, *(n for n in loops if n not in tiles))]
    blocks = values.reshape(split).transpose([*outer, *range(1, len(split), 2)])
    blocks = blocks.reshape(-1, *sides)
    if operand.nibbles:
        blocks = packed_blocks(operand.nibbles, blocks, loops)
    blocks = blocks.reshape(len(blocks), -1)
    return np.pad(blocks, [(0, 0), (0, block_bytes // dtype.size_bytes - blocks.shape[1])])
