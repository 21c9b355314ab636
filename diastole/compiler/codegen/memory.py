"""Where tensors lie in external memory, and the lazy image of the constants."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from diastole.compiler.dsl import ir
from diastole.compiler.graph.folding import constant
from diastole.compiler.graph.stages import Graph
from diastole.compiler.nest.nest import Nest, Operand
from diastole.compiler.schedule.footprint import packed_order
from diastole.compiler.schedule.residency import size_bytes
from diastole.dsa.errors import UserError
from diastole.dsa.isa import Region
from diastole.dsa.program import TENSOR_ALIGNMENT, Slot

MOST_BYTES = 3 << 30
"""What all regions together may take of the 32-bit address space."""


class Home(NamedTuple):
    region: Region
    offset: int
    end: int


def aligned(size: int, to: int = TENSOR_ALIGNMENT) -> int:
    return -(-size // to) * to


class ExternalMemory:
    def __init__(self) -> None:
        self.sizes = dict.fromkeys(Region, 0)
        self._homes: dict[ir.Tensor, Home] = {}
        self._constants: list[tuple[int, Callable[[], ir.Array]]] = []

    def place_graph(
        self, graph: Graph, lifetimes: Mapping[ir.Tensor, range]
    ) -> tuple[tuple[Slot, ...], tuple[Slot, ...]]:
        """Give a home to inputs, outputs and the tensors in `lifetimes`. Returns the first two."""
        inputs = tuple(self._slot(Region.INPUTS, tensor.name, tensor) for tensor in graph.inputs)
        outputs = tuple(self._slot(Region.OUTPUTS, *item) for item in graph.outputs.items())
        live: list[tuple[int, int, int]] = []
        for tensor, stages in lifetimes.items():
            if tensor in self._homes:
                continue
            live = sorted(block for block in live if block[2] > stages.start)
            size, offset = aligned(size_bytes(tensor)), 0
            for start, end, _ in live:
                offset = offset if offset + size <= start else max(offset, end)
            live.append((offset, offset + size, stages.stop))
            self._homes[tensor] = Home(Region.WORKSPACE, offset, offset + size)
            self.sizes[Region.WORKSPACE] = max(self.sizes[Region.WORKSPACE], offset + size)
        return inputs, outputs

    def _slot(self, region: Region, name: str, tensor: ir.Tensor) -> Slot:
        home = self._homes[tensor] = self._append(region, size_bytes(tensor))
        return Slot(name, tensor.shape, tensor.dtype.value, home.offset)

    def _append(self, region: Region, size: int) -> Home:
        offset = self.sizes[region]
        self.sizes[region] += aligned(size)
        return Home(region, offset, self.sizes[region])

    def home(self, tensor: ir.Tensor) -> Home:
        if tensor not in self._homes:
            if isinstance(tensor, ir.Constant):
                self._homes[tensor] = self.add_constant(size_bytes(tensor), lambda: tensor.data)
            else:  # A stage that is timed apart from its graph.
                self._homes[tensor] = self._append(Region.WORKSPACE, size_bytes(tensor))
        return self._homes[tensor]

    def add_constant(self, size: int, make: Callable[[], ir.Array]) -> Home:
        home = self._append(Region.CONSTANTS, size)
        self._constants.append((home.offset, make))
        return home

    def region_bytes(self) -> tuple[int, ...]:
        total = sum(self.sizes.values())
        if total > MOST_BYTES:
            raise UserError(
                f"The workload needs {total:,} bytes of external memory, and the accelerator "
                f"can use {MOST_BYTES:,}. Use a smaller batch or split the workload."
            )
        return tuple(max(self.sizes[region], TENSOR_ALIGNMENT) for region in Region)

    def packer(self) -> Callable[[], bytes]:
        return functools.partial(_pack, self.region_bytes()[Region.CONSTANTS], self._constants)


def _pack(size: int, constants: Sequence[tuple[int, Callable[[], ir.Array]]]) -> bytes:
    image = bytearray(size)
    for offset, make in constants:
        array = make()
        data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
        image[offset : offset + len(data)] = data
    return bytes(image)


def tiled_constant(
    nest: Nest,
    operand: Operand,
    contiguous: int | None,
    tiles: Mapping[int, int],
    block_bytes: int,
) -> ir.Array:
    """A constant as one block per tile. `tiles` has the tiled loops' sizes, outermost first."""
    if operand.ref is None:
        raise RuntimeError(f"compiler bug: {operand.name!r} is not a packed constant")
    loops = packed_order(operand, contiguous)
    axes = [axis for loop in loops for axis in nest.loops[loop].axes[::-1]]
    extents = [nest.loops[loop].extent for loop in loops]
    dtype = next(kind for kind in ir.DType if 8 * kind.size_bytes == operand.bits)
    values = constant(operand.name, operand.ref, axes, dtype).data.reshape(extents)
    sides = [tiles.get(loop, extent) for loop, extent in zip(loops, extents, strict=True)]
    if any(short := [-extent % side for extent, side in zip(extents, sides, strict=True)]):
        values = np.pad(values, [(0, more) for more in short])
    split = [
        n for size, side in zip(values.shape, sides, strict=True) for n in (size // side, side)
    ]
    outer = [2 * loops.index(loop) for loop in (*tiles, *(n for n in loops if n not in tiles))]
    blocks = values.reshape(split).transpose([*outer, *range(1, len(split), 2)])
    blocks = blocks.reshape(-1, int(np.prod(sides)))
    return np.pad(blocks, [(0, 0), (0, block_bytes // dtype.size_bytes - blocks.shape[1])])
