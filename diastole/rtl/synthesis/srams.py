"""SRAM macros, read from their Liberty files."""

import re
from pathlib import Path

from diastole.dsa.cost.macros import Macro
from diastole.dsa.errors import UserError
from diastole.rtl.synthesis.liberty import Group, Liberty, liberty_files

_SLEW_NS = 0.1
_LOAD_PF = 0.02
"""Tables are read at a sharp clock edge, with an output that drives a few gates."""
_TEST_PIN = re.compile(r"bist|test|scan", re.IGNORECASE)


def read_macros(folder: Path) -> tuple[Macro, ...]:
    """Every RAM in the Liberty files of `folder`, or in that one file."""
    if not folder.exists():
        raise UserError(f"{folder}: no such folder. Give the one that holds the SRAMs' .lib files.")
    macros: dict[str, Macro] = {}
    for path in liberty_files(folder):
        library = Liberty(path)
        for cell in library.root.all("cell"):
            memory = cell.first("memory")
            if memory is None or memory.text("type") == "rom":
                continue
            if cell.name in macros:
                raise cell.refuse("the macro is described twice. Keep one corner in the folder")
            macros[cell.name] = _macro(library, cell, memory)
    if not macros:
        raise UserError(
            f"{folder}: found no SRAM, that is, no .lib file with a `memory` group in a cell. "
            "Give the folder that holds the macros' Liberty files."
        )
    return tuple(sorted(macros.values(), key=lambda each: (each.ports, each.words, each.bits)))


def _macro(library: Liberty, cell: Group, memory: Group) -> Macro:
    address_bits, bits = int(memory.number("address_width")), int(memory.number("word_width"))
    if not (0 <= address_bits <= 32 and bits > 0 and cell.number("area") > 0):
        raise cell.refuse("the area, address_width and word_width must be positive and plausible")
    pins = [pin for pin in cell.all("pin", "bus") if not _TEST_PIN.search(pin.name)]
    outputs = [pin for pin in pins if pin.text("direction") == "output"]
    arcs = [arc for pin in outputs for arc in pin.descendants("timing")]
    delays_ns = [
        table.at(_SLEW_NS, _LOAD_PF)
        for arc in arcs
        for table in library.tables(arc, ("cell_rise", "cell_fall"), library.ns)
    ]
    clocks = [pin for pin in pins if pin.text("clock") == "true"]
    if not delays_ns or not clocks:
        raise cell.refuse("there is no clock pin or no timed output. Use a synchronous SRAM")
    read_pj, write_pj = _access_pj(library, clocks[0])
    return Macro(
        cell.name,
        words=_words(cell.name, address_bits, bits),
        bits=bits,
        ports=max(len(clocks), _address_buses(cell)),
        area_um2=round(cell.number("area"), 1),
        access_ns=round(max(delays_ns), 3),
        read_pj=round(read_pj, 3),
        write_pj=round(write_pj, 3),
        leakage_uw=round(library.leakage_uw(cell), 4),
        mask_bits=_mask_bits(library, pins, bits),
        min_period_ns=round(max(_min_period_ns(library, clock) for clock in clocks), 3),
        falling_edge=any(arc.text("timing_type") == "falling_edge" for arc in arcs),
    )


def _address_buses(cell: Group) -> int:
    """Ports may share a clock, but each has an address of its own."""
    accesses = (*cell.descendants("memory_read"), *cell.descendants("memory_write"))
    return len(
        {each.text("address") for each in accesses if not _TEST_PIN.search(each.text("address"))}
    )


def _min_period_ns(library: Liberty, clock: Group) -> float:
    kinds = ("rise_constraint", "fall_constraint")
    tabled = [
        table.at(_SLEW_NS, 0)
        for arc in clock.all("timing")
        if arc.text("timing_type") == "minimum_period"
        for table in library.tables(arc, kinds, library.ns)
    ]
    return max([clock.number("min_period", 0) * library.ns, *tabled])


def _words(name: str, address_bits: int, bits: int) -> int:
    """Liberty gives only the width of the address. A depth between powers of two is in the name."""
    named = re.search(rf"(\d+)x{bits}(?!\d)", name, re.IGNORECASE)
    most = 1 << address_bits
    return int(named[1]) if named and most // 2 < int(named[1]) <= most else most


def _mask_bits(library: Liberty, pins: list[Group], bits: int) -> int:
    widths = {kind.name: int(kind.number("bit_width", 1)) for kind in library.root.all("type")}
    for pin in pins:
        if pin.kind == "bus" and re.search(r"bm|bw|mask|wen|wem|ben", pin.name, re.IGNORECASE):
            return max(1, bits // max(1, widths.get(pin.text("bus_type"), bits)))
    return 0


def _access_pj(library: Liberty, clock: Group) -> tuple[float, float]:
    """The energy of a read and of a write, from the states of one port's clock pin.

    Liberty has no word for either. Where the conditions name active-high read and write enables
    they decide; otherwise both are charged as the dearest state.
    """
    states: dict[str, float] = {}
    for power in clock.all("internal_power"):
        tables = library.tables(power, ("rise_power", "fall_power", "power"), library.pj)
        cycle_pj = sum(table.at(_SLEW_NS, _LOAD_PF) for table in tables)
        states[power.text("when")] = states.get(power.text("when"), 0) + max(0, cycle_pj)

    def dearest(high: str, low: str) -> float:
        chosen = [
            value_pj
            for when, value_pj in states.items()
            if re.search(rf"(?<![!\w])\w*{high}\b", when) and re.search(rf"!\w*{low}\b", when)
        ]
        return max(chosen or states.values(), default=0.0)

    return dearest("REN?", "WEN?"), dearest("WEN?", "REN?")
