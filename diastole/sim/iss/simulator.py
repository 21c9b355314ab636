"""The instruction-level simulator: a program's values, with every rule of the ISA checked.

Memory that the program has not written holds seeded garbage, so reading it shows in the results.
"""

import bisect
import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from diastole.dsa import isa
from diastole.dsa.bus import runtime_registers
from diastole.dsa.legality import ProgramError, check_program, locate, places
from diastole.dsa.program import Program
from diastole.sim.iss.chip import Bytes, Chip, Operand, garbage
from diastole.sim.iss.matrix import run_matrix
from diastole.sim.iss.nest import signed
from diastole.sim.iss.transfer import ExternalMemory, Race
from diastole.sim.iss.vector import run_table, run_transpose, run_vector
from diastole.sim.regions import Tensors, pack_inputs, unpack_outputs

Outputs = dict[str, npt.NDArray[Any]]


def run(program: Program, inputs: Tensors, *, seed: int = 0, hidden_races: bool = True) -> Outputs:
    """The outputs of the first run of `program`, after its set-up. See `Session`."""
    return Session(program, seed=seed, hidden_races=hidden_races).run(inputs)


class Session:
    """An accelerator that has run the set-up of `program`, and keeps its memories between runs.

    It raises `ProgramError` where the hardware would not guarantee the outputs. A load may race
    with a store where no result depends on the bytes, as in a halo that guards hide. With
    `hidden_races=False` that is an error too. `seed` chooses the garbage.
    """

    def __init__(self, program: Program, *, seed: int = 0, hidden_races: bool = True) -> None:
        self.program, self._hidden_races = program, hidden_races
        self._random = np.random.default_rng(seed)
        self._chip = Chip(program.hardware, self._random)
        self._workspace = garbage(self._random, program.region_bytes[isa.Region.WORKSPACE])
        self._constants: dict[Program, Bytes] = {}
        """Those of each program that has been checked."""
        self.reset()

    def reset(self) -> None:
        """Run the set-up again, which gives all state its initial value."""
        if self.program.setup_program:
            self.run({}, self.program.setup_program)

    def run(self, inputs: Tensors, program: Program | None = None) -> Outputs:
        """The outputs of one more run, or of another `program` that shares the workspace."""
        program = program or self.program
        if program not in self._constants:
            self._admit(program)
        packed = np.frombuffer(pack_inputs(program, inputs), np.uint8)
        before, random = [memory.copy() for memory in self._memories()], self._random

        def attempt(scrambled: Sequence[Race]) -> tuple[Outputs, list[Race]]:
            if scrambled:
                for memory, saved in zip(self._memories(), before, strict=True):
                    memory[...] = saved
            self._random = copy.deepcopy(random)
            results = garbage(self._random, program.region_bytes[isa.Region.OUTPUTS])
            regions = (self._constants[program], self._workspace, packed, results)
            from_data = runtime_registers(program.instructions)
            external = ExternalMemory(regions, self._random, scrambled, from_data)
            _execute(program, self._chip, external)
            return unpack_outputs(program, results.tobytes()), external.races

        outputs, races = attempt(())

        def matter(count: int) -> bool:
            others, _ = attempt(races[:count])
            return any(not np.array_equal(outputs[name], others[name]) for name in outputs)

        if races and not self._hidden_races:
            raise ProgramError(_describe(program, races[0]))
        # Later runs go on from the scrambled attempt, so a race that reaches state shows in them.
        if races and matter(len(races)):
            culprit = bisect.bisect_left(range(1, len(races)), True, key=matter)
            raise ProgramError(_describe(program, races[culprit]))
        return outputs

    def _admit(self, program: Program) -> None:
        check_program(program)
        if program.hardware.identity != self.program.hardware.identity:
            raise ProgramError("The programs of a session are for one machine.")
        if program.region_bytes[isa.Region.WORKSPACE] > len(self._workspace):
            raise ProgramError(f"The session's workspace has only {len(self._workspace)} bytes.")
        size_bytes = program.region_bytes[isa.Region.CONSTANTS]
        if len(program.constants) > size_bytes:
            raise ProgramError(f"CONSTANTS has more than its {size_bytes} bytes.")
        constants = program.constants.ljust(size_bytes, b"\0")
        self._constants[program] = np.frombuffer(constants, np.uint8)

    def _memories(self) -> list[npt.NDArray[Any]]:
        """All that lasts from one run to the next."""
        return [self._workspace, self._chip.scratchpad, self._chip.vectors, self._chip.table]


def _describe(program: Program, race: Race) -> str:
    load, store = locate(program, race.load_index), locate(program, race.store_index)
    where = f"byte {race.offsets[0]} of {race.region.name}"
    if race.store_is_first:
        return f"{load} reads {where}, which {store} wrote, with no fence between them."
    return (
        f"{store} overwrites {where}, which {load} read, "
        "and neither a fence nor a chain of banks makes it wait."
    )


def _execute(program: Program, chip: Chip, memory: ExternalMemory) -> None:
    chip.registers, chip.phases = [0] * isa.REGISTERS, [False] * isa.PHASES
    order = _Order()
    operands_of = [list(places(instruction)) for instruction in program.instructions]
    for index in _walk(program.instructions, chip.registers):
        instruction = program.instructions[index]
        if flip := getattr(instruction, "flip", 0):
            chip.phases[flip] ^= True
        try:
            operands = {each[0]: chip.operand(*each) for each in operands_of[index]}
            banks = [
                (in_accumulator, bank)
                for name, _, in_accumulator in operands_of[index]
                for bank in operands[name].banks
            ]
            ended = order.enter(instruction, banks, memory.loads)
            _step(chip, memory, instruction, operands, index, ended)
        except ProgramError as error:
            moved = {number: value for number, value in enumerate(chip.registers) if value}
            state = f" with registers {moved}" if moved else ""
            raise ProgramError(f"{locate(program, index)}{state}: {error}.") from None


def _walk(instructions: Sequence[isa.Instruction], registers: list[int]) -> Iterator[int]:
    """The index of each engine instruction as it runs. Steps `registers` on the way."""
    repeats: list[tuple[int, int]] = []
    index = 0
    while not isinstance(instruction := instructions[index], isa.Halt):
        if isinstance(instruction, isa.Repeat):
            repeats.append((index, instruction.count))
        elif isinstance(instruction, isa.Next):
            for number, step in enumerate(instruction.steps, 1):
                registers[number] = signed(registers[number] + step)
            start, left = repeats.pop()
            if left > 1:
                repeats.append((start, left - 1))
                index = start
        else:
            yield index
        index += 1


def _step(
    chip: Chip,
    memory: ExternalMemory,
    instruction: isa.Instruction,
    operands: Mapping[str, Operand],
    index: int,
    loads_ended: int,
) -> None:
    match instruction:
        case isa.Load():
            memory.load(chip, instruction, operands, index)
        case isa.Store():
            memory.store(chip, instruction, operands, index, loads_ended)
        case isa.Matrix():
            run_matrix(chip, instruction, operands)
        case isa.Vector():
            run_vector(chip, instruction, operands)
        case isa.Transpose():
            run_transpose(chip, instruction, operands)
        case isa.Table():
            run_table(chip, instruction, operands)
        case isa.SetRegister(target=target):
            source = operands["source"]
            word = chip.read(source, np.array([source.start]), 1, isa.Storage.I32)
            chip.registers[target] = int(word.item())


class _Order:
    """How many loads must be over when an instruction starts, however the bus stalls.

    Engines start instructions in order, and a bank passes on only when its owner has ended.
    """

    def __init__(self) -> None:
        self._engines = dict.fromkeys(isa.Engine, 0)
        self._banks: dict[tuple[bool, int], int] = {}

    def enter(self, instruction: isa.Instruction, banks: list[tuple[bool, int]], loads: int) -> int:
        """Account for the next instruction, which follows `loads` loads."""
        engine = isa.ENGINES[type(instruction)]
        ended = max(self._engines[engine], *(self._banks.get(bank, 0) for bank in banks))
        if isinstance(instruction, isa.Store) and instruction.fence:
            ended = loads
        self._engines[engine] = ended
        self._banks.update(dict.fromkeys(banks, loads + 1 if engine == isa.Engine.LOAD else ended))
        return ended
