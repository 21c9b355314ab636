"""The bytes that a run moves to and from each external memory."""

from collections import Counter
from typing import NamedTuple

from diastole.dsa import isa, latency
from diastole.dsa.bus import stated_system
from diastole.dsa.program import Program
from diastole.sim.timing.model import Timing


class Traffic(NamedTuple):
    """Whole bus beats count, whatever part of them an instruction asks for."""

    bytes_read: int
    bytes_written: int


def traffic(program: Program, timing: Timing) -> dict[str, Traffic]:
    """Each memory's share of one run, by its name. The fetch of instructions is included."""
    read, written = Counter(program=timing.fetch_bytes), Counter[str]()
    visits = [1]
    for instruction in program.instructions:
        if isinstance(instruction, isa.Transfer):
            moved = read if isinstance(instruction, isa.Load) else written
            size_bytes = latency.transfer_beats(instruction) * program.hardware.bus_bytes
            moved[isa.Region(instruction.region).name.lower()] += visits[-1] * size_bytes
        elif isinstance(instruction, isa.Repeat):
            visits.append(visits[-1] * instruction.count)
        elif isinstance(instruction, isa.Next):
            visits.pop()
    return {
        memory.name: Traffic(
            sum(read[buffer] for buffer in memory.holds),
            sum(written[buffer] for buffer in memory.holds),
        )
        for memory in stated_system(program.hardware).memories
    }
