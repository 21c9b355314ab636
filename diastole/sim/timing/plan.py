"""What the timing model needs of a program, worked out once per static instruction."""

import math
from dataclasses import dataclass, field

from diastole.dsa import bus, isa, latency
from diastole.dsa.errors import UserError
from diastole.dsa.formats import instruction_format, paging
from diastole.dsa.hardware import ACCUMULATOR_BANKS, Hardware
from diastole.dsa.program import Program
from diastole.dsa.system import BUFFERS


@dataclass(slots=True)
class Step:
    """One static instruction."""

    index: int
    instruction: isa.Instruction
    engine: int | None
    words: int
    first_page: int
    last_page: int
    """The last page that must be there before it is read."""
    flip: int = 0
    """The phases that it toggles, as a mask."""
    phases: int = 0
    """The phases that its banks depend on."""
    fence: bool = False
    work: int = 0
    """Beats, the cycles of a paced schedule, or steps of the vector engine."""
    pace: latency.MatrixPace | None = None
    drain_cycles: int = 0
    """For a transfer, the latency of its memory."""
    bus: int = 0
    """The bus as one more bank, if the instruction must own it."""
    banks: dict[int, tuple[int, int]] = field(default_factory=dict)
    """The results of `resolve`, by the phases that matter."""

    def resolve(self, phases: int, hardware: Hardware) -> tuple[int, int]:
        """The banks of its first operand, and those of the others."""
        first, *others = (
            latency.bank_mask(place, wide, phases, hardware)
            for place, wide in latency.operand_places(self.instruction)
        )
        rest = self.bus
        for mask in others:
            rest |= mask
        self.banks[phases] = first, rest
        return first, rest


@dataclass(slots=True, eq=False)
class Loop:
    """A repeat. Its `Repeat` stands before it and its `Next` ends its body."""

    index: int
    count: int
    body: list["Step | Loop"]


class Transfers:
    """What the memory system adds to a step."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        system, ordered = bus.stated_system(hardware), bus.ordered_buffers(hardware)
        bus_bank = 1 << hardware.banks + ACCUMULATOR_BANKS
        self._buses = {buffer: bus_bank if buffer in ordered else 0 for buffer in BUFFERS}
        self._paces = {buffer: bus.pace(system.holder(buffer), hardware) for buffer in BUFFERS}

    def measure(self, step: Step, buffer: str, beats: int, runs: int, pauses: int) -> None:
        pace = self._paces[buffer]
        step.drain_cycles, step.bus = pace.latency_cycles, self._buses[buffer]
        paced = self._hardware.paced_bursts
        step.work = bus.schedule_cycles(pace, beats, runs, pauses) if paced else beats * runs

    def fetch(self) -> Step:
        """The load of one page of instructions. It stands nowhere in the program."""
        load = bus.page_load(self._hardware)
        words = instruction_format(isa.Load, self._hardware).words
        step = Step(-1, load, isa.Engine.LOAD, words, 0, 0)
        self.measure(step, "program", load.beats, 1, bus.FETCH_PAUSES)
        return step


def plan(program: Program, transfers: Transfers) -> list[Step | Loop]:
    """The program as a tree, up to its `Halt`."""
    hardware = program.hardware
    pages = paging(hardware)
    sizes = {kind: instruction_format(kind, hardware).words for kind in isa.OPCODES}
    pauses = bus.pauses(program.instructions, hardware)
    nest = [Loop(0, 1, [])]
    word = 0
    for index, instruction in enumerate(program.instructions):
        kind = type(instruction)
        engine = int(isa.ENGINES[kind]) if kind in isa.ENGINES else None
        last_page = (word + pages.reach_words - 1) // pages.page_words
        step = Step(index, instruction, engine, sizes[kind], word // pages.page_words, last_page)
        word += step.words
        nest[-1].body.append(step)
        if engine is not None:
            _measure(step, hardware)
            if isinstance(instruction, isa.Transfer):
                buffer, runs = BUFFERS[1 + instruction.region], math.prod(instruction.counts)
                transfers.measure(step, buffer, instruction.beats, runs, pauses.get(index, 0))
        elif isinstance(instruction, isa.Repeat):
            loop = Loop(index, max(instruction.count, 1), [])
            nest[-1].body.append(loop)
            nest.append(loop)
        elif isinstance(instruction, isa.Next):
            nest.pop()
        elif len(nest) == 1:
            return nest[0].body
        if isinstance(instruction, isa.Halt) or not 1 <= len(nest) <= isa.REPEAT_DEPTH + 1:
            raise UserError(
                f"Instruction {index}: repeats must nest at most {isa.REPEAT_DEPTH} deep, "
                "and each must end with one Next before the Halt."
            )
    raise UserError("The program must end with a Halt.")


def _measure(step: Step, hardware: Hardware) -> None:
    instruction = step.instruction
    step.flip = 1 << getattr(instruction, "flip", 0) & ~1
    for place, _ in latency.operand_places(instruction):
        step.phases |= 1 << place.phase
    match instruction:
        case isa.Transfer():
            step.fence = instruction.fence
        case isa.Matrix():
            step.pace = latency.matrix_pace(instruction, hardware)
            step.drain_cycles = latency.matrix_drain_cycles(hardware)
        case isa.Vector() | isa.Transpose() | isa.Table():
            step.work = latency.vector_steps(instruction, hardware)
            step.drain_cycles = latency.vector_drain_cycles(instruction, hardware)
