"""One tile's loads and stores."""

import functools
import math

from diastole.compiler.codegen.memory import ExternalMemory, Packed, aligned
from diastole.compiler.codegen.sharing import Cut, Tiled
from diastole.compiler.codegen.tile import Tile, padded
from diastole.compiler.nest.nest import Use
from diastole.compiler.schedule.constants import layout_key, tiled_constant
from diastole.compiler.schedule.footprint import beats
from diastole.dsa import isa

_NO_LOOPS = (1,) * isa.TRANSFER_LOOPS, (0,) * isa.TRANSFER_LOOPS, (0,) * isa.TRANSFER_LOOPS


class Transfers:
    def __init__(self, tile: Tile, memory: ExternalMemory) -> None:
        self.tile, self.memory = tile, memory
        self._packed: dict[int, tuple[Packed, dict[int, Cut]]] = {}

    def move(self, number: int, fence: bool, flip: bool) -> isa.Load | isa.Store:
        """Bring an operand's tile in, or the result's out."""
        tile = self.tile
        operand, buffer = tile.nest.operands[number], tile.buffers[number]
        shape, size = tile.tiling.footprints[number], operand.size_bytes
        around, address = tile.around(number), buffer.address
        loops: tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]
        coded_beats = None
        outer_moves = [size(move) for move in operand.moves]
        if operand.packed:
            if number not in self._packed:
                self._packed[number] = self._shared(number) or self._pack(number)
            ((home, _, coded_beats), _, step_bytes), cuts = self._packed[number]
            start = home.offset + sum(
                tile.starts[loop] // cut.tile * cut.stride_bytes for loop, cut in cuts.items()
            )
            moves = [cuts[loop].stride_bytes if loop in cuts else 0 for loop in tile.repeating]
            run, loops = shape.size, _NO_LOOPS
            outer_moves = [step_bytes if move else 0 for move in operand.moves]
        else:
            home, extents = (
                self.memory.home(operand.tensor),
                tile.planner.covered(number, tile.sizes, around),
            )
            first = operand.offset + sum(
                tile.starts[loop] * operand.strides[loop] for loop in around
            )
            address += size(shape.origin)
            for loop in operand.loops:
                if operand.strides[loop] < 0:
                    first += operand.strides[loop] * (extents[loop] - 1)
                    address += size(shape.strides[loop] * (extents[loop] - 1))
            start = home.offset + size(first)
            moves = [size(operand.strides[n] * tile.tiling.tiles[n]) for n in tile.repeating]
            run, sides = shape.dimensions[0].length(extents), shape.dimensions[1:]
            loops = (
                padded([side.length(extents) for side in sides], isa.TRANSFER_LOOPS, 1),
                padded([size(side.stride) for side in sides], isa.TRANSFER_LOOPS),
                padded([size(side.pitch) for side in sides], isa.TRANSFER_LOOPS),
            )
        offset, register = tile.assembler.offset(start, moves, outer_moves)
        place = isa.Place(address, buffer.first_bank, buffer.bank_count, 0, buffer.phase)
        taken = beats(size(run), start, [*loops[1], *moves, *outer_moves], tile.hardware.bus_bytes)
        fields = home.region, offset, register, home.end, place, size(run), coded_beats or taken
        phase = buffer.phase if flip else 0
        if operand.use is Use.RESULT:
            return isa.Store(*fields, *loops, fence=fence, flip=phase)
        return isa.Load(*fields, *loops, fence=fence, flip=phase, coded=coded_beats is not None)

    def _shared(self, number: int) -> tuple[Packed, dict[int, Cut]] | None:
        """An earlier program's blocks of the constant, if they suit this one's tiles."""
        tile, earlier = self.tile, self.memory.earlier
        packed = earlier.packed.get(tile.nest.operands[number].tensor) if earlier else None
        cuts = packed.tiled.cuts_for(tile.planner, number) if packed else None
        if not packed or not cuts:
            return None
        sides = tile.planner.covered(number, tile.tiling.tiles, tile.around(number))
        if any(sides[loop] != cut.tile for loop, cut in cuts.items()):
            return None
        return packed, {loop: cut for loop, cut in cuts.items() if loop in tile.around(number)}

    def _pack(self, number: int) -> tuple[Packed, dict[int, Cut]]:
        """Lay a constant out in blocks. Gives them, and how they cut its loops."""
        tile, tiling = self.tile, self.tile.tiling
        nest, operand = tile.nest, tile.nest.operands[number]
        tiles = {loop: tiling.tiles[loop] for loop in tile.around(number) if operand.strides[loop]}
        block = aligned(tiling.buffer_bytes[number], tile.hardware.bus_bytes)
        trips = [tiling.trips[loop] for loop in tiles]
        contiguous = tile.planner.contiguous(number)
        steps = math.prod(counter.extent for counter in operand.ref.moves) if operand.ref else 1
        blocks = self.memory.blocks(
            layout_key(nest, operand, contiguous, tiles),
            math.prod(trips) * steps,
            block,
            functools.partial(tiled_constant, nest, operand, contiguous, tiles, block),
            operand.tensor,
        )
        cuts = {
            loop: Cut(size, blocks.stride_bytes * math.prod(trips[place + 1 :]))
            for place, (loop, size) in enumerate(tiles.items())
        }
        tiled = Tiled.of(tile.planner, number, cuts)
        packed = Packed(blocks, tiled, blocks.stride_bytes * math.prod(trips))
        if blocks.coded_beats is None:  # A code cannot be read in slices.
            self.memory.packed[operand.tensor] = packed
        return packed, cuts
