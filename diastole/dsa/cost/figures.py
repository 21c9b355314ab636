"""Area, clock, energy and power of a machine in a technology."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from diastole.dsa.bus import stated_system
from diastole.dsa.cost.devices import Device, Resources
from diastole.dsa.cost.events import Events, count_events
from diastole.dsa.cost.formula import Formula, variables
from diastole.dsa.cost.technology import LOGIC_BLOCKS, Fabric, Technology
from diastole.dsa.cost.technology_file import load_technology
from diastole.dsa.errors import UserError
from diastole.dsa.formats import WORD_BITS
from diastole.dsa.hardware import Hardware
from diastole.dsa.program import Program

SRAM_SUFFIX = "_sram"
"""Ends the name of each block of `Area` that is made of macros."""
_SLOWEST_MHZ = 1e-6
_DATA_SRAMS = ("scratchpad", "accumulator", "table")


@dataclass(frozen=True)
class Area:
    """Cells and macros, with no allowance for routing or pads."""

    total_mm2: float
    logic_mm2: float
    blocks: dict[str, float]
    """In mm². They add up to the total."""


@dataclass(frozen=True)
class Energy:
    """One run, from the start command to the interrupt."""

    total_uj: float
    blocks: dict[str, float]
    """In µJ. They add up to the total."""


def area(hardware: Hardware, technology: Technology) -> Area:
    """The logic of each block, and the macros that its memories need."""
    values = variables(hardware)
    blocks = {block: formula(values) / 1e6 for block, formula in technology.logic_um2.items()}
    logic_mm2 = sum(blocks.values())
    blocks.update(sram_mm2(hardware, technology))
    return Area(sum(blocks.values()), logic_mm2, blocks)


def sram_mm2(hardware: Hardware, technology: Technology) -> dict[str, float]:
    """The blocks that are made of macros. The instruction buffer and the queues are one."""
    blocks: dict[str, float] = {}
    for memory, tiling in technology.srams(hardware):
        block = (memory.name if memory.name in _DATA_SRAMS else "dispatcher") + SRAM_SUFFIX
        blocks[block] = blocks.get(block, 0) + memory.count * tiling.area_um2 / 1e6
    return blocks


def closes(hardware: Hardware, technology: Technology, clock_mhz: float | None) -> bool:
    """Whether the machine runs at `clock_mhz`. None, its own highest clock, always does."""
    if clock_mhz is None:
        return True
    if not _SLOWEST_MHZ <= clock_mhz < math.inf:
        raise UserError(
            f"The clock is {clock_mhz} MHz: it must be a number above zero, 1 Hz or more."
        )
    return clock_mhz <= technology.clock_mhz(hardware)


def check_clock(
    hardware: Hardware, technology: Technology, clock_mhz: float | None = None
) -> float:
    """The clock to run at: `clock_mhz` if it closes, and with None the highest that does."""
    if not closes(hardware, technology, clock_mhz):
        highest_mhz = technology.clock_mhz(hardware)
        raise UserError(
            f"A clock of {clock_mhz:g} MHz does not close: this machine reaches {highest_mhz:g} "
            f"MHz in {technology.name}. Use --clock-mhz {highest_mhz:g} or less."
        )
    return technology.clock_mhz(hardware) if clock_mhz is None else clock_mhz


def latency_ms(cycles: float, clock_mhz: float) -> float:
    """How long `cycles` take."""
    return cycles / clock_mhz / 1e3


@lru_cache(maxsize=64)
def leakage_mw(hardware: Hardware, technology: Technology) -> float:
    """What logic and SRAMs draw with the clock stopped."""
    srams_uw = sum(each.count * tiling.leakage_uw for each, tiling in technology.srams(hardware))
    logic_mm2 = area(hardware, technology).logic_mm2
    return logic_mm2 * technology.energy.leakage_mw_per_mm2 + srams_uw / 1e3


def idle_power_mw(
    hardware: Hardware, technology: Technology, clock_mhz: float | None = None
) -> float:
    """The power between jobs: leakage, and the part of the clock that keeps running."""
    cycle_pj = logic_pj(Events(), 1, hardware, technology)["clock"]
    clock_mw = cycle_pj * check_clock(hardware, technology, clock_mhz) / 1e3
    return clock_mw * technology.energy.idle_clock_fraction + leakage_mw(hardware, technology)


def logic_pj(
    events: Events, cycles: int, hardware: Hardware, technology: Technology
) -> dict[str, float]:
    """The dynamic energy of the logic alone, in each of `LOGIC_BLOCKS` and in the clock."""
    counts = {**events._asdict(), "cycles": cycles}
    return {
        block: sum([counts[count] * price for count, price in prices.items()], 0.0)
        for block, prices in _logic_prices(hardware, technology).items()
    }


@lru_cache(maxsize=64)
def _logic_prices(hardware: Hardware, technology: Technology) -> dict[str, Counter[str]]:
    found, costs = area(hardware, technology), technology.energy
    prices: dict[str, Counter[str]] = {block: Counter() for block in (*LOGIC_BLOCKS, "clock")}
    for formulas, in_clock in ((costs.event_pj, False), (costs.clock_pj, True)):
        for block, formula in formulas.items():
            areas = {"block_mm2": found.blocks.get(block, 0), "logic_mm2": found.logic_mm2}
            per_count = formula.per_count({**variables(hardware), **areas})
            prices["clock" if in_clock else block].update(per_count)
    return prices


def external_pj(events: Events, hardware: Hardware, technology: Technology) -> dict[str, float]:
    """The energy of the bytes that cross the bus, for each memory by its name."""
    usual_pj = technology.energy.external_byte_pj
    beats = events.beats_by_buffer()
    return {
        memory.name: sum(beats[buffer] for buffer in memory.holds)
        * hardware.bus_bytes
        * (usual_pj if memory.pj_per_byte is None else memory.pj_per_byte)
        for memory in stated_system(hardware).memories
    }


def energy(
    program: Program, cycles: int, technology: Technology, clock_mhz: float | None = None
) -> Energy:
    """The energy of a run of `program` that takes `cycles`."""
    events = count_events(program).total
    return energy_of(events, cycles, program.hardware, technology, clock_mhz)


def energy_of(
    events: Events,
    cycles: int,
    hardware: Hardware,
    technology: Technology,
    clock_mhz: float | None = None,
) -> Energy:
    """The energy of some events, such as one layer's, spread over `cycles`."""
    seconds = latency_ms(cycles, check_clock(hardware, technology, clock_mhz)) / 1e3
    srams = {memory.name: (memory, tiling) for memory, tiling in technology.srams(hardware)}

    def sram_pj(name: str, read_bits: int, written_bits: int) -> float:
        memory, tiling = srams[name]
        return (read_bits * tiling.read_pj + written_bits * tiling.write_pj) / memory.bits

    code_bits = WORD_BITS * events.instruction_words
    window_bits = 8 * hardware.window_bytes
    logic = logic_pj(events, cycles, hardware, technology)
    blocks_pj = {
        "array": logic["array"],
        "vector": logic["vector"]
        + sram_pj("table", 32 * events.table_reads, 32 * events.table_writes),
        "scratchpad": logic["scratchpad"]
        + sram_pj(
            "scratchpad",
            window_bits * events.scratchpad_reads,
            window_bits * events.scratchpad_writes,
        ),
        "accumulator": logic["accumulator"]
        + sram_pj("accumulator", 32 * events.accumulator_reads, 32 * events.accumulator_writes),
        "control": logic["control"]
        + sram_pj("instructions", code_bits, 0)
        + sram_pj("vector_queue", code_bits, code_bits),
        "external": sum(external_pj(events, hardware, technology).values()),
        "clock": logic["clock"],
        "leakage": seconds * leakage_mw(hardware, technology) * 1e9,
    }
    blocks = {block: value_pj / 1e6 for block, value_pj in blocks_pj.items()}
    return Energy(sum(blocks.values()), blocks)


def running_power_mw(energy_uj: float, cycles: float, clock_mhz: float) -> float:
    """The mean power while a job runs, and so of jobs run back to back."""
    return energy_uj / latency_ms(cycles, clock_mhz)


def _fabric(technology: Technology) -> Fabric:
    if technology.fabric is None:
        raise UserError(
            f"Technology {technology.name!r} is not an FPGA family, so it has no LUTs to count. "
            "Leave out --tech, and --device selects its own."
        )
    return technology.fabric


def fabric_for(device: Device, technology: Technology) -> Fabric:
    """The fabric of `technology`, which must be of `device`'s family."""
    fabric = _fabric(technology)
    if fabric.family != device.family:
        raise UserError(
            f"Device {device.name} is of family {device.family}, but technology "
            f"{technology.name!r} describes {fabric.family}. Leave out --tech."
        )
    return fabric


def resources(hardware: Hardware, technology: Technology) -> Resources:
    """What the machine takes of an FPGA of `technology`'s family."""
    fabric = _fabric(technology)
    values = variables(hardware)

    def total(formulas: Mapping[str, Formula]) -> int:
        return round(sum(formula(values) for formula in formulas.values()))

    block_rams = sum(each.count * len(tiling.macros) for each, tiling in technology.srams(hardware))
    return Resources(total(fabric.luts), total(fabric.flip_flops), total(fabric.dsps), block_rams)


def shortages(
    hardware: Hardware, device: Device, technology: Technology | None = None
) -> list[str]:
    """A phrase for each resource of which `device` has too few."""
    technology = technology or load_technology(device.family)
    fabric_for(device, technology)
    return device.shortages(resources(hardware, technology))


def fits(hardware: Hardware, device: Device, technology: Technology | None = None) -> bool:
    """Whether `device` has enough of every resource. The technology defaults to its family's."""
    return not shortages(hardware, device, technology)
