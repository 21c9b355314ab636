"""One program's instructions in the order that they run, each planned once for its addresses."""

import math
import operator
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from diastole.dsa import isa
from diastole.dsa.hardware import ACCUMULATOR_BANKS
from diastole.dsa.legality import ProgramError, locate, places
from diastole.dsa.program import Program
from diastole.sim.iss.chip import Action, Chip, Operand
from diastole.sim.iss.matrix import plan_matrix
from diastole.sim.iss.nest import signed
from diastole.sim.iss.transfer import ExternalMemory, Runs
from diastole.sim.iss.vector import plan_table, plan_transpose, plan_vector

_MOST_KEPT_POINTS = 1 << 20
"""A plan holds a few addresses and masks for each point, so this bounds the memory of all."""
_POINTS_OF_A_PLAN = 64
"""What the smallest plan counts for."""
_LONG_NEST_POINTS = 1 << 14
"""From here on planning is a small part of an instruction's time, and the plan is not kept."""


class _Plan(NamedTuple):
    banks: list[int]
    """Those of the accumulator come first."""
    work: Runs | Iterable[Action]


class _Site:
    """An instruction, and the part of the chip's state that its addresses and guards depend on."""

    def __init__(self, instruction: isa.Instruction) -> None:
        self.instruction, self.places = instruction, list(places(instruction))
        self.engine = isa.ENGINES.get(type(instruction), isa.Engine.STORE)
        self.flip = 1 << flip if (flip := getattr(instruction, "flip", 0)) else 0
        self.phases = sum({1 << place.phase for _, place, _ in self.places})
        steered = (*(place for _, place, _ in self.places), *getattr(instruction, "guards", ()))
        self.registers = operator.itemgetter(0, *{each.register for each in steered})
        self.points = math.prod(getattr(instruction, "counts", ()))


class Execution:
    """Runs `program` on `chip`, any number of times."""

    def __init__(self, program: Program, chip: Chip) -> None:
        self._program, self._chip = program, chip
        self._sites = [_Site(instruction) for instruction in program.instructions]
        self._plans: dict[Hashable, _Plan] = {}
        self._kept_points = 0

    def run(self, memory: ExternalMemory) -> None:
        chip = self._chip
        chip.registers[:], chip.phases = [0] * isa.REGISTERS, 0
        order = _Order(ACCUMULATOR_BANKS + chip.hardware.banks)
        for index in _walk(self._program.instructions, chip.registers):
            site = self._sites[index]
            chip.phases ^= site.flip
            key = index, chip.phases & site.phases, site.registers(chip.registers)
            try:
                banks, work = self._plans.get(key) or self._plan(site, key)
                ended = order.enter(site, banks, memory.loads)
                if not isinstance(work, Runs):
                    for action in work:
                        action()
                elif isinstance(site.instruction, isa.Load):
                    memory.load(chip, site.instruction, work, index)
                elif isinstance(site.instruction, isa.Store):
                    memory.store(chip, site.instruction, work, index, ended)
            except ProgramError as error:
                moved = {number: value for number, value in enumerate(chip.registers) if value}
                state = f" with registers {moved}" if moved else ""
                raise ProgramError(f"{locate(self._program, index)}{state}: {error}.") from None

    def _plan(self, site: _Site, key: Hashable) -> _Plan:
        chip, instruction = self._chip, site.instruction
        operands = {each[0]: chip.operand(*each) for each in site.places}
        banks = [
            bank if in_accumulator else ACCUMULATOR_BANKS + bank
            for name, _, in_accumulator in site.places
            for bank in operands[name].banks
        ]
        if isinstance(instruction, isa.Transfer):
            plan = _Plan(banks, Runs(chip, instruction, operands["place"]))
        elif site.points < _LONG_NEST_POINTS:
            plan = _Plan(banks, list(actions(chip, instruction, operands)))
        else:
            return _Plan(banks, actions(chip, instruction, operands))
        if self._kept_points > _MOST_KEPT_POINTS:
            self._plans, self._kept_points = {}, 0
        self._plans[key] = plan
        self._kept_points += max(site.points, _POINTS_OF_A_PLAN)
        return plan


def actions(
    chip: Chip, instruction: isa.Instruction, operands: Mapping[str, Operand]
) -> Iterable[Action]:
    """What an instruction that stays on the chip does, with its operands where they are now."""
    match instruction:
        case isa.Matrix():
            return plan_matrix(chip, instruction, operands)
        case isa.Vector():
            return plan_vector(chip, instruction, operands)
        case isa.Transpose():
            return plan_transpose(chip, instruction, operands)
        case isa.Table():
            return plan_table(chip, instruction, operands)
        case isa.SetRegister(target=target):
            source = operands["source"]
            read = chip.reader(source, np.array([source.start]), 1, isa.Storage.I32)
            return [lambda: chip.registers.__setitem__(target, int(read().item()))]
    return ()


def _walk(instructions: Sequence[isa.Instruction], registers: list[int]) -> Iterator[int]:
    """The index of each engine instruction as it runs. Steps `registers` on the way."""
    repeats: list[tuple[int, int]] = []
    index = 0
    while not isinstance(instruction := instructions[index], isa.Halt):
        if isinstance(instruction, isa.Repeat):
            repeats.append((index, instruction.count))
        elif isinstance(instruction, isa.Next):
            for number, step in enumerate(instruction.steps, 1):
                if step:
                    registers[number] = signed(registers[number] + step)
            start, left = repeats.pop()
            if left > 1:
                repeats.append((start, left - 1))
                index = start
        else:
            yield index
        index += 1


class _Order:
    """How many loads must be over when an instruction starts, however the bus stalls.

    Engines start instructions in order, and a bank passes on only when its owner has ended.
    """

    def __init__(self, banks: int) -> None:
        self._engines, self._banks = [0] * len(isa.Engine), [0] * banks

    def enter(self, site: _Site, banks: list[int], loads: int) -> int:
        """Account for the next instruction, which follows `loads` loads."""
        ended = max(self._engines[site.engine], *map(self._banks.__getitem__, banks))
        if isinstance(site.instruction, isa.Store) and site.instruction.fence:
            ended = loads
        self._engines[site.engine] = ended
        released = loads + 1 if site.engine is isa.Engine.LOAD else ended
        for bank in banks:
            self._banks[bank] = released
        return ended
