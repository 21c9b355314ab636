"""The RISC-V SoC as an engine, as part of an export, and as the setting of a study.

The SoC's modules import Verilator's harness, which is slow, so each call imports what it needs.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from diastole.api import File, Log
from diastole.api.machines import Machine, load_hardware
from diastole.compiler.host import Array
from diastole.compiler.pipeline import Compiled
from diastole.dsa import cost
from diastole.dsa.bus import stated_system
from diastole.dsa.cost import devices
from diastole.dsa.cost.devices import SOC_CLOCK_MHZ, Board
from diastole.dsa.cost.technology import Technology
from diastole.dsa.errors import UserError
from diastole.dsa.hardware import Hardware
from diastole.dsa.program import Program
from diastole.loop.study import Study
from diastole.sim.handoff.export import Job
from diastole.sim.regions import pack_inputs, unpack_outputs
from diastole.sim.soc.design import DRAM_BYTES, ON_CHIP

ON_CHIP_SYSTEM = f"soc-{ON_CHIP}"
_BLOCK_RAM_BYTES = 2048


class Run(NamedTuple):
    """What the firmware reports of one run."""

    outputs: dict[str, Array]
    cycles: int


def memory_kind(hardware: Hardware) -> str:
    """The SoC's memory that a machine's system describes: a DRAM by its name, or else the RAM."""
    names = [memory.name for memory in stated_system(hardware).memories]
    return next((name for name in names if name in DRAM_BYTES), ON_CHIP)


def simulated_system(hardware: Machine, system: File | None) -> File | None:
    """The system to compile for: the user's, or else that of the SoC's on-chip RAM."""
    from diastole.sim.soc.folder import require_tools

    require_tools()
    return system or (None if load_hardware(hardware).system else ON_CHIP_SYSTEM)


def simulate_calls(program: Program, inputs: Sequence[Mapping[str, Array]], log: Log) -> list[Run]:
    """Consecutive runs of `program`, each through the UART, the firmware and the driver."""
    from diastole.sim.soc.simulator import running

    runs = []
    with running({"program": Job(program, ())}, memory_kind(program.hardware), log) as soc:
        for each in inputs:
            outputs, cycles = soc.run("program", pack_inputs(program, each))
            runs.append(Run(unpack_outputs(program, outputs), cycles))
    return runs


def prices_on(board: Board, settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` with the device and the clock of `board`. Others that it names are refused."""
    device, clock_mhz = settings.get("device"), settings.get("clock_mhz")
    if device and devices.device(device) not in (board.part, board.room):
        raise UserError(
            f"The SoC for {board.name} is on {board.part.name}, not {device}. Leave out --device."
        )
    if clock_mhz not in (None, SOC_CLOCK_MHZ):
        raise UserError(
            f"The SoC runs at {SOC_CLOCK_MHZ} MHz, not {clock_mhz}. Leave out --clock-mhz."
        )
    return {**settings, "device": board.name, "clock_mhz": SOC_CLOCK_MHZ}


def study_on(board_name: str, study: Study) -> Study:
    """`study` with room for the SoC, at its clock, and on its DRAM unless it names a system."""
    board = devices.board(board_name)
    prices = prices_on(board, {"device": study.device, "clock_mhz": study.clock_mhz})
    return replace(study, **prices, system=study.system or board.dram_system)


def chooses_system(sources: Sequence[object], hardware: Machine, system: File | None) -> bool:
    """Whether it is left to the export to choose between the on-chip RAM and the DRAM."""
    is_compiled = any(isinstance(source, Compiled) for source in sources)
    return not (system or is_compiled or load_hardware(hardware).system)


def fits_in_memory(jobs: Mapping[str, Job], board: Board, technology: Technology) -> bool:
    """Whether the jobs' buffers fit the memory that they are compiled for.

    A machine that does not fit beside the SoC is refused.
    """
    from diastole.sim.soc.folder import Placement

    placement = Placement(jobs)
    return placement.size_bytes <= _memory_bytes(placement.hardware, board, technology)


def board_files(
    jobs: Mapping[str, Job], board: Board, technology: Technology, prefix: str, log: Log
) -> dict[str, str | bytes]:
    """The folder `soc` of an export."""
    from diastole.sim.soc.folder import Placement, soc_files

    placement = Placement(jobs)
    hardware = placement.hardware
    memory, room_bytes = memory_kind(hardware), _memory_bytes(hardware, board, technology)
    if placement.size_bytes > room_bytes:
        way_out = f"Use --system {board.dram_system}." if memory == ON_CHIP else "Export less."
        raise UserError(
            f"The buffers take {placement.size_bytes:,} bytes, and the {memory} of {board.name} "
            f"has {room_bytes:,} for them. {way_out}"
        )
    if excess := board.room.wiring_excess(hardware, cost.resources(hardware, technology)):
        log(f"note: The bitstream may not route: {excess}.")
    where = "on-chip RAM, from the bitstream" if memory == ON_CHIP else f"the board's {memory}"
    log(f"note: The buffers take {placement.size_bytes:,} bytes of {where}.")
    return soc_files(placement, memory, board, log, prefix)


def _memory_bytes(hardware: Hardware, board: Board, technology: Technology) -> int:
    if lacking := cost.shortages(hardware, board.room, technology):
        raise UserError(
            f"The machine does not fit {board.name} beside the SoC: it needs {', '.join(lacking)}. "
            f"Choose a smaller one with --hw or --set; `diastole explore --soc {board.name}` "
            "finds one."
        )
    memory = memory_kind(hardware)
    if memory == ON_CHIP:
        blocks = board.room.capacity.block_rams - cost.resources(hardware, technology).block_rams
        # Each byte of a word has blocks of its own.
        return math.floor(blocks / hardware.bus_bytes) * hardware.bus_bytes * _BLOCK_RAM_BYTES
    if memory != board.dram:
        raise UserError(
            f"The system describes a {memory}, and {board.name} has {board.dram}. "
            f"Use --system {board.dram_system}."
        )
    return DRAM_BYTES[memory]
