"""A standard-cell library, reduced to what mapping, timing and power before layout need."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from diastole.dsa.files import read_toml

OUTPUT = "OUTPUT"
"""What every cell's output pin is called in a mapped netlist."""
TIE_LOW, TIE_HIGH = "tie_low", "tie_high"
FLIP_FLOP, CLOCK_GATE = "flip_flop", "clock_gate"
"""The types of those cells in a mapped netlist. Both have the inputs `D` and `C`."""
NAME = re.compile(r"[A-Za-z_]\w*")
_BUILT_IN = Path(__file__).with_name("default_cells.toml")


class Plane(NamedTuple):
    """A time in ns, bilinear in the transition time at an input and the load on the output."""

    base_ns: float
    per_slew: float
    ns_per_pf: float
    per_slew_pf: float

    def at(self, slew_ns: Any, load_pf: Any) -> Any:
        slope = self.ns_per_pf + self.per_slew_pf * slew_ns
        return self.base_ns + self.per_slew * slew_ns + slope * load_pf


class Arc(NamedTuple):
    """From one edge of one input to one edge of the output."""

    pin: int
    input_rises: bool
    output_rises: bool
    delay: Plane
    slew: Plane


class Pin(NamedTuple):
    name: str
    load_pf: float
    toggle_pj: float
    """Inside the cell, each time that this input changes."""


@dataclass(frozen=True)
class Cell:
    """A gate, a flip-flop or a clock gate. The last two have the data pin, then the clock pin."""

    name: str
    function: str
    """Of the inputs, in Liberty's notation."""
    output: str
    area_um2: float
    toggle_pj: float
    """Inside the cell, each time that its output changes."""
    leakage_uw: float
    pins: tuple[Pin, ...]
    arcs: tuple[Arc, ...]

    def delay_ns(self, slew_ns: float, load_pf: Any, pin: int | None = None) -> Any:
        """The mean over its arcs, or over those from one input."""
        arcs = [arc for arc in self.arcs if pin in (None, arc.pin)] or self.arcs
        return sum(arc.delay.at(slew_ns, load_pf) for arc in arcs) / len(arcs)


@dataclass(frozen=True)
class CellLibrary:
    """The smallest gate of each function, the smallest flip-flop and clock gate, and a buffer."""

    name: str
    supply_volts: float
    wire_pf: float
    """Of the wire to each input that a net drives."""
    slew_ns: float
    """The transition time of the smallest inverter when it drives the typical load."""
    typical_load_pf: float
    """Four inverters and their wires."""
    setup_ns: float
    flip_flop: Cell
    clock_gate: Cell | None
    buffer: Cell
    """The one that drives heavily loaded nets."""
    gates: tuple[Cell, ...]

    @cached_property
    def by_type(self) -> dict[str, Cell]:
        """Each cell by its type in a mapped netlist."""
        gated = {CLOCK_GATE: self.clock_gate} if self.clock_gate else {}
        gates = {gate.name: gate for gate in (*self.gates, self.buffer)}
        return {FLIP_FLOP: self.flip_flop, **gated, **gates}

    def pin_names(self, kind: str) -> tuple[str, ...]:
        """What a mapped netlist calls the inputs of a type of cell."""
        if kind in (FLIP_FLOP, CLOCK_GATE):
            return "D", "C"
        return tuple(pin.name for pin in self.by_type[kind].pins)

    def genlib(self) -> str:
        """The gates in the format of ABC's mapper, with their delays at half the typical load."""
        lines = [f"GATE {TIE_LOW} 0 {OUTPUT}=CONST0;", f"GATE {TIE_HIGH} 0 {OUTPUT}=CONST1;"]
        for gate in self.gates:
            # ABC counts time and area in coarse steps, so both are scaled to the library's own.
            area = 100 * gate.area_um2 / self.flip_flop.area_um2
            lines.append(f"GATE {gate.name} {area:.2f} {OUTPUT}={spelt_out(gate.function)};")
            for number, pin in enumerate(gate.pins):
                delay = 100 * gate.delay_ns(self.slew_ns, self.typical_load_pf / 2, number)
                delay /= self._mean_delay_ns
                lines.append(f"  PIN {pin.name} UNKNOWN 1 999 {delay:.2f} 0 {delay:.2f} 0")
        return "\n".join([*lines, ""])

    @cached_property
    def _mean_delay_ns(self) -> float:
        return fmean(gate.delay_ns(self.slew_ns, self.typical_load_pf) for gate in self.gates)


def spelt_out(function: str) -> str:
    """A Liberty function with `*` for every AND, even an implied one, and `+` for every OR."""
    product = re.sub(r"(?<=[\w)'])\s+(?=[\w(!])|(?<=[)'])(?=[\w(!])", "*", function)
    return product.translate(str.maketrans("&|", "*+", " "))


def truth_table(function: str, inputs: tuple[str, ...]) -> int:
    """Bit n is the function's value where bit k of n is input k."""
    rows = range(1 << len(inputs))
    columns = {
        name: sum(1 << row for row in rows if row >> place & 1) for place, name in enumerate(inputs)
    }
    ones, tokens = (1 << len(rows)) - 1, re.findall(r"\w+|\S", spelt_out(function))[::-1]

    def take(token: str) -> bool:
        return bool(tokens) and tokens[-1] == token and bool(tokens.pop())

    def operand() -> int:
        if take("!"):
            return ones ^ operand()
        value = either() if take("(") else columns[tokens.pop()]
        while take("'"):
            value ^= ones
        return value

    def differ() -> int:
        value = operand()
        return value ^ differ() if take("^") else value

    def both() -> int:
        value = differ()
        return value & both() if take("*") else value

    def either() -> int:
        value = both()
        while take("+"):
            value |= both()
        take(")")
        return value

    return either()


def default_cells() -> CellLibrary:
    """What `read_cells` gave for the default technology's library, which is not shipped."""
    data = read_toml(_BUILT_IN)
    data |= {key: _cell(data[key]) for key in ("flip_flop", "clock_gate", "buffer")}
    return CellLibrary(gates=tuple(map(_cell, data.pop("gates"))), **data)


def _cell(table: dict[str, Any]) -> Cell:
    pins = tuple(Pin(*pin) for pin in table.pop("pins"))
    arcs = tuple(
        Arc(pin, input_rises, output_rises, Plane(*delay), Plane(*slew))
        for pin, input_rises, output_rises, delay, slew in table.pop("arcs")
    )
    return Cell(pins=pins, arcs=arcs, **table)
