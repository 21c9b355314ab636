"""Putting scheduled stages together into a program."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from diastole.compiler.codegen import compute
from diastole.compiler.codegen.assembler import Assembler, OutOfRegistersError
from diastole.compiler.codegen.banks import BankAllocator
from diastole.compiler.codegen.density import weight_densities
from diastole.compiler.codegen.memory import ExternalMemory
from diastole.compiler.codegen.plain import PlainTransfers, Spread
from diastole.compiler.codegen.row_transfers import OFFSET_REGISTER
from diastole.compiler.codegen.stage import Pending, StageEmitter
from diastole.compiler.codegen.tile import Buffer, Tile
from diastole.compiler.graph.stages import Begin, End
from diastole.compiler.nest.nest import Nest
from diastole.compiler.schedule.constants import whole_constant
from diastole.compiler.schedule.plan import DOUBLE, FIRST_POOL_PHASE, Planner, Refusal, Schedule
from diastole.compiler.schedule.pools import group_buffers
from diastole.compiler.schedule.preloads import Preloads, Transfer
from diastole.compiler.schedule.residency import Residency
from diastole.dsa import isa
from diastole.dsa.program import Program, Slot


@dataclass(frozen=True)
class Scheduled:
    planner: Planner
    schedule: Schedule


class _Builder:
    """Emits single stages."""

    def __init__(self, residency: Residency, prefetch: bool, memory: ExternalMemory) -> None:
        self.residency, self.hardware, self.prefetch = residency, residency.hardware, prefetch
        registers = OFFSET_REGISTER if self.hardware.runtime_addresses else isa.REGISTERS
        self.assembler, self.memory = Assembler(registers), memory
        self.allocator = BankAllocator(self.hardware.banks, prefetch)
        self.pending = Pending()

    def stage(self, number: int, scheduled: Scheduled, ahead: Sequence[Transfer] = ()) -> None:
        """`ahead` are loads for later stages."""
        planner, schedule = scheduled.planner, scheduled.schedule
        nest, bank_bytes = planner.nest, self.hardware.bank_bytes
        tiling = planner.tiling(schedule)
        pools = tiling if isinstance(tiling, Refusal) else group_buffers(planner, schedule, tiling)
        if isinstance(tiling, Refusal) or isinstance(pools, Refusal):
            raise RuntimeError(f"compiler bug: the schedule of {nest.stage.name!r} does not fit")
        buffers: dict[int, Buffer] = {}
        spill, phase = None, FIRST_POOL_PHASE
        firsts = self.allocator.allocate(nest, pools, self.residency.free_runs(number))
        for pool, first in zip(pools, firsts, strict=True):
            buffer = Buffer(first * bank_bytes, first, pool.banks)
            if pool.depth == DOUBLE:
                buffer, phase = buffer._replace(phase=phase), phase + 1
            for operand in pool.operands:
                buffers[operand] = buffer
                buffer = buffer._replace(address=buffer.address + tiling.buffer_bytes[operand])
            spill = buffer if pool.spilled else spill
        for operand, spot in enumerate(self.residency.spots[number]):
            if spot is not None:
                buffers[operand] = Buffer(spot.address, spot.banks.start, len(spot.banks))
                self.allocator.use(spot.banks, nest.operands[operand].use)

        def emit(unroll: bool) -> None:
            in_order = [buffers[operand] for operand in range(len(nest.operands))]
            tile = Tile(self.assembler, planner, tiling, in_order, spill)
            emitter = StageEmitter(tile, self.memory, self.pending, self.prefetch, unroll)
            self.pending = emitter.run(ahead)

        self.with_repeats_if_possible(emit)

    def with_repeats_if_possible(self, emit: Callable[[bool], None]) -> None:
        """`emit` takes whether to unroll its loops, which needs no registers."""
        mark, pending = self.assembler.mark(), self.pending
        try:
            emit(False)
        except OutOfRegistersError:
            self.assembler.rewind(mark)
            self.pending = pending
            emit(True)

    def finish(
        self, inputs: tuple[Slot, ...], outputs: tuple[Slot, ...], layers: Sequence[tuple[int, str]]
    ) -> Program:
        self.assembler.emit(isa.Halt())
        starts, names = zip(*layers, strict=True)
        instructions, sizes = tuple(self.assembler.instructions), self.memory.region_bytes()
        return Program(
            self.hardware, instructions, sizes, inputs, outputs, self.memory.packer(), names, starts
        )


class _ProgramBuilder(_Builder):
    """Emits the stages in their loops, with the preloads between them."""

    def __init__(
        self,
        residency: Residency,
        preloads: Preloads,
        stages: Sequence[Scheduled],
        prefetch: bool,
        memory: ExternalMemory,
    ) -> None:
        super().__init__(residency, prefetch, memory)
        self.outline, self.preloads, self.stages = residency.outline, preloads, stages
        self.plain = PlainTransfers(self.assembler, self.memory)
        self.numbers = {nest: number for number, nest in enumerate(self.outline.nests)}
        self.layers: list[tuple[int, str]] = []

    def program(self) -> Program:
        outline, on_chip = self.outline, self.residency.tensors
        inputs, outputs = self.memory.place_tensors(outline, on_chip)
        position = 0
        for segment in outline.segments:
            first = segment.stages.start
            self._begin_layer(first)
            for transfer in self.preloads.before.get(first, ()):
                self.assembler.emit(self.plain.preload(transfer))
            during = self.preloads.during.get(first, ())
            if isinstance(outline.items[position], Nest):
                self.stage(first, self.stages[first], during)
                position += 1
            else:
                spreads = [self.plain.spread(each, segment.iterations) for each in during]
                position = self._loop(position, first, spreads)
        setup = Assembler()
        plain = PlainTransfers(setup, self.memory)
        plain.emit_setup(outline.graph.persistent, on_chip, self.preloads.setup)
        program = self.finish(inputs, outputs, self.layers)
        densities = functools.partial(weight_densities, outline, program.layer_names)
        program = replace(program, weight_densities=densities)
        if setup.instructions:
            return replace(program, setup=(*setup.instructions, isa.Halt()))
        return program

    def _begin_layer(self, stage: int) -> None:
        start, name = len(self.assembler.instructions), self.outline.reported_layers[stage]
        if not self.layers or self.layers[-1][1] != name:
            self.layers.append((start, name))

    def _loop(self, begin: int, first: int, spreads: Sequence[Spread] = ()) -> int:
        """Emit the loop at item `begin`, whose first stage is `first`. Gives the next position."""
        items, emit, layer_count = self.outline.items, self.assembler.emit, len(self.layers)
        loop, end = items[begin], _end_of_loop(items, begin)
        if not isinstance(loop, Begin):
            raise RuntimeError("compiler bug: a loop does not start with Begin")
        nests = [item for item in items[begin:end] if isinstance(item, Nest)]
        self._fence_before(nests, first)
        self._table_before(nests, first)
        for load in (load for spread in spreads for load in spread.rest):
            emit(load)
        carried = self.outline.graph.states | self.outline.staggered_tensors
        written = frozenset(nest.operands[-1].tensor for nest in nests) & carried

        def iterations(unroll: bool) -> None:
            del self.layers[layer_count:]
            tables = {nest.entries for nest in nests} - {None}
            for _ in self.assembler.loop(loop.count, unroll):
                entries = self.pending.entries if tables <= {self.pending.entries} else None
                self.pending = Pending(self.pending.unfenced | written, entries)
                position = self._item(begin + 1)
                opening_banks = self.allocator.latest_banks()
                for spread in spreads:
                    if spread.part_bytes:
                        emit(self.plain.part(spread, 0, moves=[1]))
                while position < end:
                    if position == end - 1:
                        self.allocator.avoid(opening_banks)
                    position = self._item(position)

        self.with_repeats_if_possible(iterations)
        return end + 1

    def _item(self, position: int) -> int:
        items = self.outline.items
        nest = next(i for i in itertools.islice(items, position, None) if isinstance(i, Nest))
        self._begin_layer(self.numbers[nest])
        if items[position] is not nest:
            return self._loop(position, self.numbers[nest])
        self.stage(self.numbers[nest], self.stages[self.numbers[nest]])
        return position + 1

    def _table_before(self, nests: Sequence[Nest], first: int) -> None:
        """If a loop has only one lookup table, it is filled once."""
        tables = {nest.entries: nest for nest in nests if nest.table is not None}
        if len(tables) != 1 or self.pending.entries in tables:
            return
        (nest,), free = tables.values(), self.residency.free_runs(first)
        assert nest.table is not None
        if spot := self.residency.spots[self.numbers[nest]][nest.table]:
            buffer = Buffer(spot.address, spot.banks.start, len(spot.banks))
        elif free:
            buffer = Buffer(free[-1][-1] * self.hardware.bank_bytes, free[-1][-1], 1)
            whole = whole_constant(nest, nest.table, self.hardware)
            self.assembler.emit(self.plain.preload(Transfer(buffer.address, [whole])))
        else:
            return
        self.assembler.emit(compute.table(nest.operands[nest.table], buffer))
        self.pending = self.pending._replace(entries=nest.entries)

    def _fence_before(self, nests: Sequence[Nest], first: int) -> None:
        """A fence inside the loop would make every iteration wait for the stores of the last."""
        read = [operand.tensor for nest in nests for operand in nest.operands[:-1]]
        waiting = [tensor for tensor in read if tensor in self.pending.unfenced]
        if waiting and (free := self.residency.free_runs(first)):
            self.assembler.emit(self.plain.fence(waiting[0], free[-1].start))
            self.pending = self.pending._replace(unfenced=frozenset())


def _end_of_loop(items: Sequence[Nest | Begin | End], begin: int) -> int:
    depth = 0
    for position in range(begin, len(items)):
        if isinstance(items[position], Begin):
            depth += 1
        elif isinstance(items[position], End):
            depth -= 1
            if not depth:
                return position
    raise RuntimeError("compiler bug: a loop has no end")


def generate(
    residency: Residency,
    preloads: Preloads,
    stages: Sequence[Scheduled],
    prefetch: bool,
    memory: ExternalMemory,
) -> Program:
    """The program of a whole outline, whose tensors get their places in `memory`."""
    return _ProgramBuilder(residency, preloads, stages, prefetch, memory).program()


def generate_alone(residency: Residency, number: int, scheduled: Scheduled) -> Program:
    """One stage as a program of its own, to be timed but not run."""
    builder = _Builder(residency, prefetch=True, memory=ExternalMemory(residency.hardware))
    builder.stage(number, scheduled)
    return builder.finish((), (), [(0, scheduled.planner.nest.stage.name)])
