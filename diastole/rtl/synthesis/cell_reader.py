"""Choosing the usable cells of Liberty files, and reducing their tables."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from diastole.dsa.errors import UserError
from diastole.rtl.synthesis.cells import NAME, Arc, Cell, CellLibrary, Pin, Plane, truth_table
from diastole.rtl.synthesis.liberty import Group, Liberty, Table, liberty_files

BUFFERED_LOADS = 4
"""A buffer drives up to this many typical loads."""
_FALLBACK_LOAD_PF = 0.01
_MOST_INPUTS = 6
"""The widest gate that ABC's mapper matches."""
_SPECIAL = ("pad_cell", "is_isolation_cell", "is_level_shifter", "always_on")
_STATE = ("ff", "latch", "ff_bank", "latch_bank", "statetable", "memory", "bus", "bundle")
_INVERTER, _BUFFER = (1, 0b01), (1, 0b10)
_INPUT_EDGES = {"positive_unate": (True,), "negative_unate": (False,)}
"""Whether the input's edge is the output's. Any other sense has both."""


class _Found(NamedTuple):
    """A cell of one of the files, with the pins that are used."""

    library: Liberty
    cell: Group
    function: str
    inputs: tuple[Group, ...]
    output: Group


def read_cells(sources: Sequence[str | os.PathLike[str]]) -> CellLibrary:
    """The usable cells of Liberty files with table-lookup timing, or of folders of them."""
    libraries = [Liberty(path) for source in sources for path in liberty_files(Path(source))]
    cells = [
        (library, cell)
        for library in libraries
        for cell in library.root.all("cell")
        if NAME.fullmatch(cell.name)
        and cell.number("area", 0) > 0
        and _is_timed(cell)
        and not any(cell.text(key) == "true" for key in _SPECIAL)
    ]
    cells.sort(key=lambda each: each[1].number("area"))
    allowed = [each for each in cells if each[1].text("dont_use") != "true"]
    gates: defaultdict[tuple[int, int], list[_Found]] = defaultdict(list)
    for gate in filter(None, (_as_gate(*each) for each in allowed)):
        names = tuple(pin.name for pin in gate.inputs)
        gates[len(names), truth_table(gate.function, names)].append(gate)
    flip_flop = next(filter(None, (_as_flip_flop(*each) for each in allowed)), None)
    # Libraries mark clock gates dont_use to keep a mapper from taking them for AND gates.
    clock_gate = next(filter(None, (_as_clock_gate(*each) for each in cells)), None)
    place = ", ".join(os.fspath(source) for source in sources)
    for what, found in (
        ("inverter", _INVERTER in gates),
        ("buffer", _BUFFER in gates),
        ("gate of two inputs", any(inputs == 2 for inputs, _ in gates)),
    ):
        if not found:
            raise _lacking(place, what)
    if flip_flop is None:
        raise _lacking(place, "rising-edge D flip-flop")
    if len({library.supply_volts for library in libraries}) > 1:
        raise UserError(f"{place}: the files are for different voltages. Give those of one corner.")
    reader = _Reader(gates[_INVERTER][0])
    buffers = [reader.cell(each, BUFFERED_LOADS) for each in gates[_BUFFER]]
    heavy_pf = BUFFERED_LOADS * reader.load_pf
    buffer = min(buffers, key=lambda b: b.area_um2 * b.delay_ns(reader.slew_ns, heavy_pf))
    smallest = (reader.cell(each[0]) for each in gates.values())
    titles = [library.root.name or library.path.stem for library in libraries]
    return CellLibrary(
        name=_common_words(titles) or titles[0],
        supply_volts=libraries[0].supply_volts,
        wire_pf=_rounded(reader.wire_pf),
        slew_ns=_rounded(reader.slew_ns),
        typical_load_pf=_rounded(reader.load_pf),
        setup_ns=_rounded(reader.setup_ns(flip_flop)),
        flip_flop=reader.cell(flip_flop),
        clock_gate=clock_gate and reader.cell(clock_gate),
        buffer=buffer,
        gates=tuple(buffer if gate.name == buffer.name else gate for gate in smallest),
    )


def _common_words(names: Sequence[str]) -> str:
    columns = zip(*(name.split("_") for name in names), strict=False)
    return "_".join(words[0] for words in columns if len(set(words)) == 1)


def _lacking(place: str, what: str) -> UserError:
    return UserError(
        f"{place}: found no usable {what} with an area and delay tables. "
        "Give every Liberty file of the standard cells; SRAM macros go to --sram."
    )


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")


def _pins(cell: Group, direction: str) -> list[Group]:
    return [pin for pin in cell.all("pin") if pin.text("direction") == direction]


def _is_timed(cell: Group) -> bool:
    return any(cell.descendants("cell_rise")) or any(cell.descendants("cell_fall"))


def _as_gate(library: Liberty, cell: Group) -> _Found | None:
    """A plain combinational cell with one output."""
    inputs, outputs = _pins(cell, "input"), _pins(cell, "output")
    if cell.all(*_STATE) or len(outputs) != 1 or not 0 < len(inputs) <= _MOST_INPUTS:
        return None
    function = " ".join(outputs[0].text("function").split())
    names = {pin.name for pin in inputs}
    if not re.fullmatch(r"[\w\s()!'*&+|^]+", function) or outputs[0].text("three_state"):
        return None
    if set(re.findall(r"\w+", function)) != names or not _is_well_formed(function):
        return None
    return _Found(library, cell, function, tuple(sorted(inputs, key=lambda p: p.name)), outputs[0])


def _is_well_formed(function: str) -> bool:
    reduced, before = re.sub(r"\w+", "v", function).replace(" ", ""), ""
    while reduced != before:
        reduced, before = re.sub(r"\(v\)|!v|v'|v[*&+|^]?v", "v", reduced), reduced
    return reduced == "v"


def _as_flip_flop(library: Liberty, cell: Group) -> _Found | None:
    """A rising-edge flip-flop. Its function is `D`, or `!D` if it has only an inverted output."""
    state, inputs = cell.first("ff"), {pin.name: pin for pin in _pins(cell, "input")}
    if state is None:
        return None
    clock, data = (re.sub(r"[()\s]", "", state.text(key)) for key in ("clocked_on", "next_state"))
    data, stores_inverse = data.strip("!'"), data != data.strip("!'")
    if not {clock, data} <= inputs.keys():
        return None
    stored = re.findall(r"\w+", state.name)
    outputs = {
        stores_inverse != (pin.text("function") != stored[0]): pin
        for pin in _pins(cell, "output")
        if pin.text("function") in stored
    }
    if not outputs:
        return None
    inverts = min(outputs)
    used = inputs[data], inputs[clock]
    return _Found(library, cell, "!D" if inverts else "D", used, outputs[inverts])


def _as_clock_gate(library: Liberty, cell: Group) -> _Found | None:
    if not cell.text("clock_gating_integrated_cell").startswith("latch_posedge"):
        return None
    enable, clock, output = (
        next((p for p in cell.all("pin") if p.text(f"clock_gate_{role}_pin") == "true"), None)
        for role in ("enable", "clock", "out")
    )
    if enable is None or clock is None or output is None:
        return None
    return _Found(library, cell, "D*C", (enable, clock), output)


class _Reader:
    """Reads tables around one operating point: the smallest inverter driving four of its kind."""

    def __init__(self, inverter: _Found) -> None:
        library = inverter.library
        self.wire_pf = _wire_pf(library)
        pin_pf = _pin_pf(library, inverter.inputs[0])
        self.load_pf = 4 * (pin_pf + self.wire_pf) or _FALLBACK_LOAD_PF
        slews = [
            table
            for arc in inverter.output.all("timing")
            for table in library.tables(arc, ("rise_transition", "fall_transition"), library.ns)
        ]
        self.slew_ns = fmean([table.at(0, self.load_pf) for table in slews] or [0])

    def cell(self, found: _Found, loads: float = 1.5) -> Cell:
        """Its tables are read up to `loads` times the typical load."""
        library, cell = found.library, found.cell
        # A gate's inputs have tables too, for changes that do not reach the output: little.
        clocked = bool(cell.all(*_STATE)) or bool(cell.text("clock_gating_integrated_cell"))
        pins = (
            Pin(
                pin.name,
                _rounded(_pin_pf(library, pin)),
                _rounded(self._toggle_pj(library, pin)) if clocked else 0.0,
            )
            for pin in found.inputs
        )
        return Cell(
            cell.name,
            found.function,
            found.output.name,
            area_um2=cell.number("area"),
            toggle_pj=_rounded(self._toggle_pj(library, found.output)),
            leakage_uw=_rounded(library.leakage_uw(cell)),
            pins=tuple(pins),
            arcs=tuple(self._arcs(found, loads * self.load_pf)),
        )

    def _toggle_pj(self, library: Liberty, pin: Group) -> float:
        """The mean over edges and conditions, of the sum over the supply rails."""
        rails: defaultdict[tuple[str, ...], float] = defaultdict(float)
        for power in pin.all("internal_power"):
            for kind in ("rise_power", "fall_power", "power"):
                for table in library.tables(power, (kind,), library.pj):
                    case = kind, power.text("related_pin"), power.text("when")
                    rails[case] += table.at(self.slew_ns, self.load_pf / 2)
        return max(0, fmean(rails.values() or [0]))

    def _arcs(self, found: _Found, most_pf: float) -> Iterator[Arc]:
        """For each pair of edges, the slowest of the conditions that the library tells apart."""
        library, names = found.library, [pin.name for pin in found.inputs]
        cases: defaultdict[tuple[int, bool, bool], tuple[list[Table], list[Table]]]
        cases = defaultdict(lambda: ([], []))
        for timing in found.output.all("timing"):
            related = timing.text("related_pin").split() or names
            pins = [names.index(name) for name in related if name in names]
            follows = _INPUT_EDGES.get(timing.text("timing_sense"), (True, False))
            for rises, edge in ((True, "rise"), (False, "fall")):
                delays = library.tables(timing, (f"cell_{edge}",), library.ns)
                slews = library.tables(timing, (f"{edge}_transition",), library.ns)
                for case in ((pin, same == rises, rises) for pin in pins for same in follows):
                    cases[case][0].extend(delays)
                    cases[case][1].extend(slews)
        for case, (delays, slews) in sorted(cases.items()):
            if delays:
                yield Arc(*case, self._plane(delays, most_pf), self._plane(slews, most_pf))

    def _plane(self, tables: Sequence[Table], most_pf: float) -> Plane:
        """Through the slowest of `tables` at four corners around the operating point."""
        sharp, slow, light = self.slew_ns / 2, 2 * self.slew_ns or 1, self.load_pf / 4
        (a, b), (c, d) = (
            [
                max((table.at(slew, load) for table in tables), default=0)
                for load in (light, most_pf)
            ]
            for slew in (sharp, slow)
        )
        both = (d - c - b + a) / (slow - sharp) / (most_pf - light)
        per_pf = (b - a) / (most_pf - light) - both * sharp
        per_slew = (c - a) / (slow - sharp) - both * light
        base = a - per_slew * sharp - per_pf * light - both * sharp * light
        return Plane(*map(_rounded, (base, per_slew, per_pf, both)))

    def setup_ns(self, flip_flop: _Found) -> float:
        library, kinds = flip_flop.library, ("rise_constraint", "fall_constraint")
        times_ns = [
            table.at(self.slew_ns, 0)
            for arc in flip_flop.inputs[0].all("timing")
            if arc.text("timing_type") == "setup_rising"
            for table in library.tables(arc, kinds, library.ns)
        ]
        return max([0, *times_ns])


def _pin_pf(library: Liberty, pin: Group) -> float:
    return pin.number("capacitance", library.root.number("default_input_pin_cap", 0)) * library.pf


def _wire_pf(library: Liberty) -> float:
    """For each sink, by the default wire-load model at a fan-out of three."""
    root = library.root
    for model in root.all("wire_load"):
        if model.name == root.text("default_wire_load"):
            pairs = model.numbers("fanout_length")
            points = sorted(zip(pairs[::2], pairs[1::2], strict=False)) or [(1, 0)]
            fanouts, lengths = zip(*points, strict=True)
            length = np.interp(3, fanouts, lengths)
            return model.number("capacitance", 0) * float(length) / 3 * library.pf
    return 0
