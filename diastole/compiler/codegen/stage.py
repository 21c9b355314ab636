"""The loops over one stage's tiles."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from diastole.compiler.codegen import compute, row_transfers
from diastole.compiler.codegen.memory import ExternalMemory
from diastole.compiler.codegen.plain import PlainTransfers, Spread
from diastole.compiler.codegen.tile import Tile
from diastole.compiler.codegen.transfers import Transfers
from diastole.compiler.dsl import ir
from diastole.compiler.nest.nest import Access, Use
from diastole.compiler.schedule.preloads import Transfer
from diastole.dsa import isa


class Pending(NamedTuple):
    """What earlier stages leave behind."""

    unfenced: frozenset[ir.Tensor] = frozenset()
    """The tensors whose stores may still be in flight."""
    entries: Hashable = None
    """What the lanes' tables hold."""


class StageEmitter:
    """Emits plain sequential code. Bank ownership lets the engines overlap successive tiles."""

    def __init__(
        self,
        tile: Tile,
        memory: ExternalMemory,
        pending: Pending,
        prefetch: bool,
        unroll: bool,
    ) -> None:
        self.tile, self.nest, self.tiling = tile, tile.nest, tile.tiling
        self.emit, self.transfers = tile.assembler.emit, Transfers(tile, memory)
        self.unfenced, self.prefetch, self.unroll = set(pending.unfenced), prefetch, unroll
        self.entries = self.nest.entries or pending.entries
        self.result = len(self.nest.operands) - 1
        self.spatial_levels = sum(loop not in self.nest.reduced for loop in self.tiling.tiled)
        self.fills_table = self.nest.entries != pending.entries
        self.plain = PlainTransfers(tile.assembler, memory)
        self.ahead_level = 0
        self.ahead: list[isa.Load] = []
        self.spreads: list[Spread] = []
        present = None if self.fills_table else self.nest.table
        self.loaded = [n for n in tile.planner.moved if n not in (self.result, present)]
        sources = [source for step in self.nest.inner for source in step.sources]
        early = {source.operand for source in sources if isinstance(source, Access)}
        self.late = [
            number
            for number in self.loaded
            if self.nest.operands[number].use is Use.VECTOR
            and self.tiling.levels[number] == self.spatial_levels
            and number not in early
            and not (number == self.nest.table and self.nest.inner)
            and self.nest.reduced
        ]
        """Needed only after the reduction, so its loads go first."""

    def run(self, ahead: Sequence[Transfer]) -> Pending:
        """`ahead` are for later stages. Loads run in order, so these go behind the stage's own.

        Where its own come tile by tile, so do they.
        """
        self.ahead_level = min(
            self.spatial_levels, max((self.tiling.levels[n] for n in self.loaded), default=0)
        )
        if self.ahead_level:
            count = math.prod(self.tiling.trips[n] for n in self.tiling.tiled[: self.ahead_level])
            self.spreads = [self.plain.spread(transfer, count) for transfer in ahead]
            last = [load for spread in self.spreads for load in spread.rest]
        else:
            self.ahead, last = [*map(self.plain.preload, ahead)], []
        if self.fills_table and (table := self.nest.table) is not None and table not in self.loaded:
            self.emit(compute.table(self.nest.operands[table], self.tile.buffers[table]))
        self._spatial(0)
        for load in last:
            self.emit(load)
        if self.result in self.tile.planner.moved:
            self.unfenced.add(self.nest.operands[self.result].tensor)
        return Pending(frozenset(self.unfenced), self.entries)

    def _must_fence(self) -> bool:
        return any(self.nest.operands[number].tensor in self.unfenced for number in self.loaded)

    def _tiles(self, level: int, peel: bool) -> Iterator[int]:
        """Visit the tiles of one loop, alike ones in a repeat. Yields each visit's start."""
        tile, loop = self.tile, self.tiling.tiled[level]
        size = self.tiling.tiles[loop]
        whole, rest = divmod(self.nest.loops[loop].extent, size)
        peeled = 1 if peel else 0
        for first, count, extent in (
            (0, peeled, size),
            (peeled, whole - peeled, size),
            (whole, 1 if rest else 0, rest),
        ):
            depth = tile.assembler.depth
            for number in tile.assembler.repeat(count, self.unroll):
                tile.starts[loop], tile.sizes[loop] = (first + number) * size, extent
                repeats = tile.assembler.depth > depth
                if repeats:
                    tile.repeating.append(loop)
                yield tile.starts[loop]
                if repeats:
                    tile.repeating.pop()
        tile.starts[loop], tile.sizes[loop] = 0, size

    def _spatial(self, level: int) -> None:
        flipped: set[int] = set()
        self._load(self._at(level), flipped)
        if level < self.spatial_levels:
            self._load_ahead(level)
            # A fence inside a repeat would make every tile wait for the store of the last.
            for _ in self._tiles(level, peel=self._must_fence()):
                self._spatial(level + 1)
            return
        if compute.reduces_apart(self.tile):
            self._reduce(level, first=True)
        self._load(self.late, flipped)
        self._load_ahead(level)
        compute.emit_result(self.tile)
        if self.result in self.tile.planner.moved:
            self._move(self.result, fence=False, flip=False)

    def _load_ahead(self, level: int) -> None:
        if level != self.ahead_level:
            return
        for load in self.ahead:
            self.emit(load)
        tile, trips, loops = self.tile, self.tiling.trips, self.tiling.tiled[:level]
        gains = {
            n: math.prod(trips[m] for m in loops[place + 1 :]) for place, n in enumerate(loops)
        }
        number = sum(tile.starts[n] // self.tiling.tiles[n] * gain for n, gain in gains.items())
        for spread in self.spreads:
            if spread.part_bytes:
                self.emit(self.plain.part(spread, number, [gains[n] for n in tile.repeating]))

    def _reduce(self, level: int, first: bool) -> None:
        if level < len(self.tiling.tiled):
            for start in self._tiles(level, peel=first):
                self._load(self._at(level + 1), set())
                self._reduce(level + 1, first and not start)
        else:
            compute.emit_reduction(self.tile, first)

    def _move(self, number: int, fence: bool, flip: bool) -> None:
        if self.nest.operands[number].rows:
            row_transfers.emit_rows(self.tile, self.transfers, number, fence, flip)
        else:
            self.emit(self.transfers.move(number, fence, flip))

    def _at(self, level: int) -> list[int]:
        return [n for n in self.loaded if self.tiling.levels[n] == level and n not in self.late]

    def _load(self, operands: Sequence[int], flipped: set[int]) -> None:
        """Loads run in order, so those that need not wait for the stage before go first."""

        def turn(number: int) -> tuple[bool, bool]:
            operand = self.nest.operands[number]
            return (operand.tensor in self.unfenced) == self.prefetch, operand.use is Use.VECTOR

        for number in sorted(
            sorted(operands, key=turn), key=lambda n: bool(self.nest.operands[n].rows)
        ):
            operand, buffer = self.nest.operands[number], self.tile.buffers[number]
            fence = operand.tensor in self.unfenced if self.prefetch else self._must_fence()
            if fence:
                self.unfenced.clear()
            if buffer.phase and not self.tiling.levels[number]:  # It is mirrored.
                self._move(number, fence, flip=True)
                self._move(number, fence=False, flip=True)
            else:
                self._move(number, fence, buffer.phase not in flipped)
            flipped.add(buffer.phase)
            if number == self.nest.table:
                self.emit(compute.table(operand, buffer))
