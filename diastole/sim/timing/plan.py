"""What the timing model needs of a program, worked out once per static instruction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from diastole.dsa import bus, isa, latency
from diastole.dsa.errors import UserError
from diastole.dsa.formats import instruction_format, paging, slot_words
from diastole.dsa.hardware import ACCUMULATOR_BANKS, Hardware
from diastole.dsa.system import BUFFERS

_ENGINES = {kind: int(engine) for kind, engine in isa.ENGINES.items()}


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
    places: Sequence[tuple[isa.Place, bool]] = ()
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
    shared_cycles: int | None = None
    """The result of `shared_bank_cycles`, which few instructions need."""

    def shared_bank_cycles(self, hardware: Hardware) -> int:
        """What an instruction of the vector engine loses if it reads and writes one bank."""
        if self.shared_cycles is None:
            assert isinstance(self.instruction, isa.Vector | isa.Transpose | isa.Table)
            self.shared_cycles = latency.shared_bank_cycles(self.instruction, hardware)
        return self.shared_cycles

    def resolve(self, phases: int, hardware: Hardware) -> tuple[int, int]:
        """The banks of its first operand, and those of the others."""
        first, *others = [
            latency.bank_mask(place, wide, phases, hardware) for place, wide in self.places
        ]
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


class Planner:
    """Turns programs into steps for one machine. `planner` keeps those of the latest machines."""

    def __init__(self, hardware: Hardware) -> None:
        self.hardware, self.paging = hardware, paging(hardware)
        self.slot_words = [slot_words(engine, hardware) for engine in isa.Engine]
        self._words = {kind: instruction_format(kind, hardware).words for kind in isa.OPCODES}
        system, ordered = bus.stated_system(hardware), bus.ordered_buffers(hardware)
        bus_bank = 1 << hardware.banks + ACCUMULATOR_BANKS
        self._buses = {buffer: bus_bank if buffer in ordered else 0 for buffer in BUFFERS}
        self._paces = {buffer: bus.pace(system.holder(buffer), hardware) for buffer in BUFFERS}
        page = bus.page_load(hardware)
        self.fetch = Step(-1, page, _ENGINES[isa.Load], self._words[isa.Load], 0, 0)
        """The load of one page of instructions. It stands nowhere in the program."""
        self._measure_transfer(self.fetch, page, "program", bus.FETCH_PAUSES)

    def plan(self, instructions: Sequence[isa.Instruction]) -> list[Step | Loop]:
        """A program as a tree, up to its `Halt`."""
        page_words, reach_words = self.paging.page_words, self.paging.reach_words
        pauses = bus.pauses(instructions, self.hardware)
        nest = [Loop(0, 1, [])]
        word = 0
        for index, instruction in enumerate(instructions):
            kind = type(instruction)
            pages = word // page_words, (word + reach_words - 1) // page_words
            step = Step(index, instruction, _ENGINES.get(kind), self._words[kind], *pages)
            word += step.words
            nest[-1].body.append(step)
            if step.engine is not None:
                self._measure(step, pauses.get(index, 0))
                continue
            if isinstance(instruction, isa.Repeat):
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

    def _measure(self, step: Step, pauses: int) -> None:
        instruction, hardware = step.instruction, self.hardware
        step.flip = 1 << getattr(instruction, "flip", 0) & ~1
        step.places = latency.operand_places(instruction)
        for place, _ in step.places:
            step.phases |= 1 << place.phase
        match instruction:
            case isa.Transfer():
                self._measure_transfer(step, instruction, BUFFERS[1 + instruction.region], pauses)
            case isa.Matrix():
                step.pace = latency.matrix_pace(instruction, hardware)
                step.drain_cycles = latency.matrix_drain_cycles(hardware)
            case isa.Vector() | isa.Transpose() | isa.Table():
                step.work = latency.vector_steps(instruction, hardware)
                step.drain_cycles = latency.vector_drain_cycles(instruction, hardware)

    def _measure_transfer(
        self, step: Step, transfer: isa.Transfer, buffer: str, pauses: int
    ) -> None:
        pace, runs = self._paces[buffer], math.prod(transfer.counts)
        step.fence, step.bus = transfer.fence, self._buses[buffer]
        step.drain_cycles = pace.latency_cycles
        if self.hardware.paced_bursts:
            step.work = bus.schedule_cycles(pace, transfer.beats, runs, pauses)
        else:
            step.work = transfer.beats * runs


planner = lru_cache(maxsize=16)(Planner)
