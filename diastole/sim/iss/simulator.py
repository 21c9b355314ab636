"""The instruction-level simulator: a program's values, with every rule of the ISA checked.

Memory that the program has not written holds seeded garbage, so reading it shows in the results.
"""

import bisect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from diastole.dsa import isa
from diastole.dsa.program import Program
from diastole.sim.iss.chip import Chip, Operand, garbage
from diastole.sim.iss.legality import ProgramError, check_program, locate, places
from diastole.sim.iss.matrix import run_matrix
from diastole.sim.iss.nest import signed
from diastole.sim.iss.transfer import ExternalMemory, Race
from diastole.sim.iss.vector import run_table, run_transpose, run_vector
from diastole.sim.regions import Tensors, pack_inputs, unpack_outputs

__all__ = ["ProgramError", "run"]


def run(
    program: Program, inputs: Tensors, *, seed: int = 0, hidden_races: bool = True
) -> dict[str, npt.NDArray[Any]]:
    """The outputs of `program`. Raises `ProgramError` if the hardware would not guarantee them.

    A load may race with a store where no result depends on the bytes, as in a halo that guards
    hide. With `hidden_races=False` that is an error too. `seed` chooses the garbage.
    """
    check_program(program)
    packed = pack_inputs(program, inputs)

    def attempt(scrambled: Sequence[Race]) -> tuple[dict[str, npt.NDArray[Any]], list[Race]]:
        memory = _execute(program, packed, seed, scrambled)
        return unpack_outputs(program, memory.regions[isa.Region.OUTPUTS].tobytes()), memory.races

    outputs, races = attempt(())

    def matter(count: int) -> bool:
        others, _ = attempt(races[:count])
        return any(not np.array_equal(outputs[name], others[name]) for name in outputs)

    if races and not hidden_races:
        raise ProgramError(_describe(program, races[0]))
    if races and matter(len(races)):
        culprit = bisect.bisect_left(range(1, len(races)), True, key=matter)
        raise ProgramError(_describe(program, races[culprit]))
    return outputs


def _describe(program: Program, race: Race) -> str:
    load, store = locate(program, race.load_index), locate(program, race.store_index)
    where = f"byte {race.offsets[0]} of {race.region.name}"
    if race.store_is_first:
        return f"{load} reads {where}, which {store} wrote, with no fence between them."
    return (
        f"{store} overwrites {where}, which {load} read, "
        "and neither a fence nor a chain of banks makes it wait."
    )


def _execute(program: Program, inputs: bytes, seed: int, races: Sequence[Race]) -> ExternalMemory:
    random = np.random.default_rng(seed)
    chip = Chip(program.hardware, random)
    given = {isa.Region.CONSTANTS: program.constants, isa.Region.INPUTS: inputs}
    regions = []
    for region, size_bytes in zip(isa.Region, program.region_bytes, strict=True):
        if region not in given:
            regions.append(garbage(random, size_bytes))
        elif len(given[region]) > size_bytes:
            raise ProgramError(f"{region.name} has more than its {size_bytes} bytes.")
        else:
            regions.append(np.frombuffer(given[region].ljust(size_bytes, b"\0"), np.uint8))
    memory = ExternalMemory(regions, random, races)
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
    return memory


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
