"""The instruction-level simulator: a program's values, with every rule of the ISA checked.

Memory that the program has not written holds seeded garbage, so reading it shows in the results.
"""

import bisect
import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from diastole.dsa import isa
from diastole.dsa.bus import runtime_registers
from diastole.dsa.legality import ProgramError, check_program, locate
from diastole.dsa.program import Program
from diastole.sim.iss.chip import Bytes, Chip, garbage
from diastole.sim.iss.execution import Execution
from diastole.sim.iss.transfer import ExternalMemory, Race
from diastole.sim.regions import Tensors, pack_inputs, unpack_outputs

Outputs = dict[str, npt.NDArray[Any]]
Saved = list[npt.NDArray[Any]]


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
        self._executions: dict[Program, Execution] = {}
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
        before, random = self.save(), self._random

        def attempt(scrambled: Sequence[Race]) -> tuple[Outputs, list[Race]]:
            if scrambled:
                self.restore(before)
            self._random = copy.deepcopy(random)
            results = garbage(self._random, program.region_bytes[isa.Region.OUTPUTS])
            regions = (self._constants[program], self._workspace, packed, results)
            from_data = runtime_registers(program.instructions)
            external = ExternalMemory(regions, self._random, scrambled, from_data)
            self._executions[program].run(external)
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

    def save(self) -> Saved:
        """A copy of all that lasts from one run to the next."""
        return [memory.copy() for memory in self._memories()]

    def restore(self, saved: Saved) -> None:
        for memory, contents in zip(self._memories(), saved, strict=True):
            memory[...] = contents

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
        self._executions[program] = Execution(program, self._chip)

    def _memories(self) -> list[npt.NDArray[Any]]:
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
