"""What the timing model needs of a program, worked out once per static instruction."""

from dataclasses import dataclass, field

from diastole.dsa import isa, latency
from diastole.dsa.errors import UserError
from diastole.dsa.formats import instruction_format, paging
from diastole.dsa.hardware import Hardware
from diastole.dsa.program import Program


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
    """Beats, or steps of the vector engine."""
    pace: latency.MatrixPace | None = None
    drain_cycles: int = 0
    banks: dict[int, tuple[int, int]] = field(default_factory=dict)
    """The results of `resolve`, by the phases that matter."""

    def resolve(self, phases: int, hardware: Hardware) -> tuple[int, int]:
        """The banks of its first operand, and those of the others."""
        first, *others = (
            latency.bank_mask(place, wide, phases, hardware)
            for place, wide in latency.operand_places(self.instruction)
        )
        rest = 0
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


def plan(program: Program) -> list[Step | Loop]:
    """The program as a tree, up to its `Halt`."""
    hardware = program.hardware
    pages = paging(hardware)
    sizes = {kind: instruction_format(kind, hardware).words for kind in isa.OPCODES}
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
            step.work, step.fence = latency.transfer_beats(instruction), instruction.fence
        case isa.Matrix():
            step.pace = latency.matrix_pace(instruction, hardware)
            step.drain_cycles = latency.matrix_drain_cycles(hardware)
        case isa.Vector() | isa.Transpose() | isa.Table():
            step.work = latency.vector_steps(instruction, hardware)
            step.drain_cycles = latency.vector_drain_cycles(instruction, hardware)
