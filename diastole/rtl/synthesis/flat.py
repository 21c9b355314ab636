"""A mapped design with its instances laid end to end, as arrays over numbered nets."""

import bisect
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from diastole.dsa.errors import UserError
from diastole.rtl.synthesis.cells import (
    CLOCK_GATE,
    FLIP_FLOP,
    OUTPUT,
    TIE_HIGH,
    TIE_LOW,
    CellLibrary,
)
from diastole.rtl.synthesis.hierarchy import TOP, Netlist

Nets = NDArray[np.intp]
LOW, HIGH = 0, 1
"""Yosys numbers nets from 2, which leaves these for the constants."""
CLOCK = "clk"
_TIES = {TIE_LOW: LOW, TIE_HIGH: HIGH}


class Cells(NamedTuple):
    """All the cells of one type."""

    inputs: Nets
    """A row for each cell, with a column for each of its pins."""
    outputs: Nets


class SramInstance(NamedTuple):
    module: str
    ports: dict[str, Nets]


def _nets(bits: list[int | str]) -> list[int]:
    return [bit if isinstance(bit, int) else HIGH if bit == "1" else LOW for bit in bits]


class _Module:
    """One module's cells over its own nets."""

    def __init__(self, netlist: Netlist, library: CellLibrary) -> None:
        self.netlist = netlist
        self.instances: list[tuple[str, str, Mapping[str, Any]]] = []
        self.ties = [(LOW, LOW), (HIGH, HIGH)]
        rows: defaultdict[str, list[list[int]]] = defaultdict(list)
        for name, cell in netlist["cells"].items():
            kind, wires = cell["type"], cell["connections"]
            if kind in library.by_type:
                rows[kind].append(_nets([wires[p][0] for p in (*library.pin_names(kind), OUTPUT)]))
            elif kind in _TIES:
                self.ties.append((wires[OUTPUT][0], _TIES[kind]))
            elif not kind.startswith("$scopeinfo"):
                self.instances.append((name, kind, wires))
        self.cells = {kind: np.array(each, np.intp) for kind, each in rows.items()}
        named = (net for wire in netlist["netnames"].values() for net in _nets(wire["bits"]))
        self.size = 1 + max(HIGH, *named, *(int(each.max()) for each in self.cells.values()), 0)

    def name(self, net: int) -> str:
        names = [name for name, wire in self.netlist["netnames"].items() if net in wire["bits"]]
        return str(min(names, key=lambda n: ("$" in n, n[0] == "_", len(n)), default=f"net{net}"))


class Design:
    """Nets that ports join are one: that of their driver."""

    def __init__(
        self, netlists: Mapping[str, Netlist], srams: Collection[str], library: CellLibrary
    ) -> None:
        self.library, self.size = library, 0
        self._modules = {name: _Module(each, library) for name, each in netlists.items()}
        self._placed: list[tuple[int, str, str]] = []
        self._joins: list[tuple[int, int]] = []
        """A net, and the one across a port that drives it."""
        self._place(TOP, "")
        driver = self._drivers()
        found: defaultdict[str, list[Nets]] = defaultdict(list)
        self.srams: list[SramInstance] = []
        for base, _, name in self._placed:
            for kind, rows in self._modules[name].cells.items():
                found[kind].append(rows + base)
            if name in srams:
                self.srams.append(SramInstance(name, self._ports(name, base, driver)))
        rows_of = {kind: driver[np.concatenate(parts)] for kind, parts in found.items()}
        self.cells = {kind: Cells(rows[:, :-1], rows[:, -1]) for kind, rows in rows_of.items()}
        self.ports = self._ports(TOP, 0, driver)
        ports = netlists[TOP]["ports"]
        self.input_names = [name for name in ports if ports[name]["direction"] == "input"]

    def _ports(self, name: str, base: int, driver: Nets) -> dict[str, Nets]:
        ports = self._modules[name].netlist["ports"].items()
        return {port: driver[base + np.array(_nets(each["bits"]), np.intp)] for port, each in ports}

    def _place(self, name: str, path: str) -> int:
        module, base = self._modules[name], self.size
        self.size += module.size
        self._placed.append((base, path, name))
        self._joins += [(base + net, constant) for net, constant in module.ties]
        for instance, child, wires in module.instances:
            child_base = self._place(child, f"{path}{instance}.")
            for pin, bits in wires.items():
                port = self._modules[child].netlist["ports"][pin]
                for outer, inner in zip(_nets(bits), _nets(port["bits"]), strict=False):
                    pair = (base + outer, child_base + inner)
                    self._joins.append(pair if port["direction"] == "output" else pair[::-1])
        return base

    def _drivers(self) -> Nets:
        driver = np.arange(self.size)
        joins = np.array(self._joins, dtype=np.intp).reshape(-1, 2)
        driver[joins[:, 0]] = joins[:, 1]
        for _ in range(self.size.bit_length()):
            further = driver[driver]
            if np.array_equal(further, driver):
                break
            driver = further
        return driver

    def name(self, net: int) -> str:
        base, path, module = self._placed[bisect.bisect(self._placed, net, key=lambda e: e[0]) - 1]
        return path + self._modules[module].name(net - base)

    def blocks(self) -> dict[str, slice]:
        """The nets that each instance in the top module drives. Its own are the block "top"."""
        starts = [(base, path) for base, path, _ in self._placed if path.count(".") <= 1]
        ends = [*(base for base, _ in starts[1:]), self.size]
        pairs = zip(starts, ends, strict=True)
        return {path.rstrip(".") or "top": slice(base, end) for (base, path), end in pairs}

    def gates(self) -> Iterator[tuple[str, Cells]]:
        """The combinational cells, by type."""
        return ((k, cells) for k, cells in self.cells.items() if k not in (FLIP_FLOP, CLOCK_GATE))

    def sram_nets(self, outputs: bool) -> Iterator[tuple[str, Nets]]:
        """The nets of each port of each SRAM in one direction, with the SRAM's module."""
        for sram in self.srams:
            ports = self._modules[sram.module].netlist["ports"]
            for name, nets in sram.ports.items():
                if (ports[name]["direction"] == "output") == outputs:
                    yield sram.module, nets

    @cached_property
    def load_pf(self) -> NDArray[np.float64]:
        """The pins and wires on each net. An SRAM's pin counts as half the typical load."""
        loads = np.zeros(self.size)
        for kind, cells in self.cells.items():
            for pin, nets in zip(self.library.by_type[kind].pins, cells.inputs.T, strict=True):
                np.add.at(loads, nets, pin.load_pf + self.library.wire_pf)
        for _, nets in self.sram_nets(outputs=False):
            np.add.at(loads, nets, self.library.typical_load_pf / 2)
        return loads

    @cached_property
    def levels(self) -> Nets:
        """For each net, the most gates that lie before it. A loop is refused."""
        pins = [
            np.stack([nets, cells.outputs]) for _, cells in self.gates() for nets in cells.inputs.T
        ]
        sources, outputs = np.concatenate(pins or [np.zeros((2, 0), np.intp)], axis=1)
        order = np.argsort(sources, kind="stable")
        fanout = np.bincount(sources, minlength=self.size)
        first = np.cumsum(fanout) - fanout
        waiting = np.bincount(outputs, minlength=self.size)
        levels, ready, level = np.zeros(self.size, np.intp), np.flatnonzero(waiting == 0), 0
        while ready.size:
            levels[ready], level, counts = level, level + 1, fanout[ready]
            runs = np.repeat(first[ready] - (np.cumsum(counts) - counts), counts)
            reached = outputs[order[runs + np.arange(runs.size)]]
            np.subtract.at(waiting, reached, 1)
            ready = np.unique(reached[waiting[reached] == 0])
        if (stuck := np.flatnonzero(waiting)).size:
            raise UserError(
                f"The design has a combinational loop at or before {self.name(stuck[0])}."
            )
        return levels

    @cached_property
    def clock_sources(self) -> Nets:
        """For a net of the clock tree, the clock's port or the gate that it hangs on; else -1."""
        source = np.full(self.size, -1)
        roots = [self.ports[CLOCK]] if CLOCK in self.ports else []
        roots += [self.cells[CLOCK_GATE].outputs] if CLOCK_GATE in self.cells else []
        for nets in roots:
            source[nets] = nets
        single = [cells for _, cells in self.gates() if cells.inputs.shape[1] == 1]
        before = -1
        while before != (before := int(np.count_nonzero(source >= 0))):
            for cells in single:
                source[cells.outputs] = source[cells.inputs[:, 0]]
        return source

    @cached_property
    def always_clocked(self) -> NDArray[np.bool_]:
        """The nets of the clock tree that hang on no gate."""
        return np.isin(self.clock_sources, self.ports.get(CLOCK, []))

    @cached_property
    def toggle_pj(self) -> NDArray[np.float64]:
        """What one change of each net takes: its charge, and the energy inside the cells on it."""
        prices_pj = self.load_pf * self.library.supply_volts**2 / 2
        for kind, cells in self.cells.items():
            cell = self.library.by_type[kind]
            prices_pj[cells.outputs] += cell.toggle_pj
            for pin, nets in zip(cell.pins, cells.inputs.T, strict=True):
                np.add.at(prices_pj, nets, pin.toggle_pj)
        return prices_pj

    def cycle_pj(self, clocked: NDArray[np.bool_]) -> dict[str, float]:
        """By block, what those nets take to rise and fall once."""
        spent_pj = 2 * self.toggle_pj * clocked
        return {block: float(spent_pj[nets].sum()) for block, nets in self.blocks().items()}
