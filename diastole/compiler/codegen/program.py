"""Putting scheduled stages together into a program."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from diastole.compiler.codegen.assembler import Assembler, OutOfRegistersError
from diastole.compiler.codegen.banks import BankAllocator
from diastole.compiler.codegen.compute_rows import OFFSET_REGISTER
from diastole.compiler.codegen.memory import ExternalMemory
from diastole.compiler.codegen.stage import Pending, StageEmitter
from diastole.compiler.codegen.tile import Buffer, Tile
from diastole.compiler.dsl import ir
from diastole.compiler.graph.stages import Begin, End, Stage
from diastole.compiler.schedule.plan import DOUBLE, FIRST_POOL_PHASE, Planner, Refusal, Schedule
from diastole.compiler.schedule.pools import group_buffers
from diastole.compiler.schedule.residency import Residency
from diastole.dsa import isa
from diastole.dsa.hardware import Hardware
from diastole.dsa.program import Program, Slot


@dataclass(frozen=True)
class Scheduled:
    planner: Planner
    schedule: Schedule


class _Builder:
    def __init__(
        self, hardware: Hardware, resident: Mapping[ir.Tensor, range], prefetch: bool
    ) -> None:
        self.hardware, self.resident, self.prefetch = hardware, resident, prefetch
        registers = OFFSET_REGISTER if hardware.runtime_addresses else isa.REGISTERS
        self.assembler, self.memory = Assembler(registers), ExternalMemory()
        self.allocator = BankAllocator(hardware.banks, prefetch)
        self.pending = Pending()

    def stage(self, scheduled: Scheduled, free: Sequence[range]) -> None:
        planner, schedule = scheduled.planner, scheduled.schedule
        nest, bank_bytes = planner.nest, self.hardware.bank_bytes
        tiling = planner.tiling(schedule)
        pools = tiling if isinstance(tiling, Refusal) else group_buffers(planner, schedule, tiling)
        if isinstance(tiling, Refusal) or isinstance(pools, Refusal):
            raise RuntimeError(f"compiler bug: the schedule of {nest.stage.name!r} does not fit")
        buffers: dict[int, Buffer] = {}
        spill, phase = None, FIRST_POOL_PHASE
        for pool, first in zip(pools, self.allocator.allocate(nest, pools, free), strict=True):
            buffer = Buffer(first * bank_bytes, first, pool.banks, phase * (pool.depth == DOUBLE))
            phase += pool.depth == DOUBLE
            for number in pool.operands:
                buffers[number] = buffer
                buffer = buffer._replace(address=buffer.address + tiling.buffer_bytes[number])
            spill = buffer if pool.spilled else spill
        for number, operand in enumerate(nest.operands):
            if planner.room.resident[number]:
                banks = self.resident[operand.tensor]
                buffers[number] = Buffer(banks.start * bank_bytes, banks.start, len(banks))
                self.allocator.use(banks, operand.use)

        def emit(unroll: bool) -> Pending:
            tile = Tile(
                self.assembler, planner, tiling, [*map(buffers.__getitem__, sorted(buffers))], spill
            )
            return StageEmitter(tile, self.memory, self.pending, self.prefetch, unroll).run()

        mark = self.assembler.mark()
        try:
            self.pending = emit(unroll=False)
        except OutOfRegistersError:
            self.assembler.rewind(mark)
            self.pending = emit(unroll=True)

    def finish(
        self, inputs: tuple[Slot, ...], outputs: tuple[Slot, ...], layers: Sequence[tuple[int, str]]
    ) -> Program:
        self.assembler.emit(isa.Halt())
        starts, names = zip(*layers, strict=True)
        instructions, sizes = tuple(self.assembler.instructions), self.memory.region_bytes()
        return Program(
            self.hardware, instructions, sizes, inputs, outputs, self.memory.packer(), names, starts
        )


def generate(residency: Residency, stages: Sequence[Scheduled], prefetch: bool) -> Program:
    """The program of a whole graph."""
    graph = residency.graph
    builder = _Builder(residency.hardware, residency.banks, prefetch)
    external = {t: span for t, span in residency.lifetimes.items() if t not in residency.banks}
    inputs, outputs = builder.memory.place_graph(graph, external)
    numbers = {stage: number for number, stage in enumerate(graph.stages)}
    reported = graph.reported_layers
    layers: list[tuple[int, str]] = []

    def block(position: int, outermost: bool) -> int:
        """Emit items up to the end of their loop, and give its position."""
        while position < len(graph.items) and not isinstance(item := graph.items[position], End):
            first = next(
                other for other in graph.items[position : position + 64] if isinstance(other, Stage)
            )
            if outermost and not (layers and layers[-1][1] == reported[first]):
                layers.append((len(builder.assembler.instructions), reported[first]))
            if isinstance(item, Begin):
                for _ in builder.assembler.loop(item.count):
                    builder.pending = Pending(builder.pending.unfenced | graph.states)
                    end = block(position + 1, outermost=False)
                position = end
            else:
                builder.stage(stages[numbers[item]], residency.free_runs(numbers[item]))
            position += 1
        return position

    block(0, outermost=True)
    return builder.finish(inputs, outputs, layers)


def generate_alone(residency: Residency, number: int, scheduled: Scheduled) -> Program:
    """One stage as a program of its own, to be timed but not run."""
    builder = _Builder(residency.hardware, residency.banks, prefetch=True)
    builder.stage(scheduled, residency.free_runs(number))
    return builder.finish((), (), [(0, scheduled.planner.nest.stage.name)])
