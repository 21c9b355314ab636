"""The longest paths through a mapped design, before layout.

Rising and falling edges are followed apart, each with its transition time. The clock is ideal.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from diastole.rtl.synthesis.cells import CLOCK_GATE, FLIP_FLOP, Cell
from diastole.rtl.synthesis.flat import Cells, Design, Nets

_Times = NDArray[np.float32]


@dataclass(frozen=True)
class TimedPath:
    """From a register, an SRAM or a port to the next, with the setup time."""

    start: str
    end: str
    delay_ns: float
    gates: int
    from_sram: bool


def longest_paths(design: Design, access_ns: Mapping[str, float]) -> list[TimedPath]:
    """For each block, the longest path into it from a register and from an SRAM: longest first.

    `access_ns` is that of each module that is an SRAM. A block is an instance in the top module.
    """
    latest = _arrivals(design, access_ns).max(axis=0)
    clocked = [design.cells[kind] for kind in (FLIP_FLOP, CLOCK_GATE) if kind in design.cells]
    outputs = [nets for name, nets in design.ports.items() if name not in design.input_names]
    others = [*outputs, *(nets for _, nets in design.sram_nets(outputs=False))]
    ends = np.concatenate([*(cells.inputs[:, 0] for cells in clocked), *others])
    named = np.concatenate([*(cells.outputs for cells in clocked), *others])
    data = design.clock_sources[ends] < 0
    found = []
    for nets in design.blocks().values():
        members = np.flatnonzero(data & (nets.start <= named) & (named < nets.stop))
        for origin, times in enumerate(latest.T if members.size else ()):
            worst = members[np.argmax(times[ends[members]])]
            if np.isfinite(times[ends[worst]]):
                start, gates = _trace(design, int(ends[worst]), times)
                total_ns = float(times[ends[worst]]) + design.library.setup_ns
                names = design.name(start), design.name(named[worst])
                found.append(TimedPath(*names, total_ns, gates, from_sram=bool(origin)))
    return sorted(found, key=lambda path: -path.delay_ns)


def _arrivals(design: Design, access_ns: Mapping[str, float]) -> _Times:
    """By edge (falling, rising), by net, and by origin (a register or a port, an SRAM)."""
    library, load_pf = design.library, design.load_pf
    arrival = np.full((2, design.size, 2), -np.inf, np.float32)
    slew = np.zeros((2, design.size), np.float32)
    for name in design.input_names:
        arrival[:, design.ports[name], 0] = 0
    for module, nets in design.sram_nets(outputs=True):
        arrival[:, nets, 1], slew[:, nets] = access_ns[module], library.slew_ns
    if FLIP_FLOP in design.cells:
        nets = design.cells[FLIP_FLOP].outputs
        for arc in library.flip_flop.arcs:
            arrival[int(arc.output_rises), nets, 0] = arc.delay.at(0, load_pf[nets])
            slew[int(arc.output_rises), nets] = arc.slew.at(0, load_pf[nets])
    for cell, (inputs, nets) in _by_level(design):
        loads = load_pf[nets]
        for arc in cell.arcs:
            source = int(arc.input_rises), inputs[:, arc.pin]
            result = int(arc.output_rises), nets
            later = arrival[source] + arc.delay.at(slew[source], loads)[:, None]
            arrival[result] = np.maximum(arrival[result], later)
            slew[result] = np.maximum(slew[result], arc.slew.at(slew[source], loads))
    return arrival


def _by_level(design: Design) -> Iterator[tuple[Cell, Cells]]:
    """The gates in groups of one type, each after those that drive it."""
    groups: list[tuple[int, str, Nets]] = []
    for kind, cells in design.gates():
        order = np.argsort(design.levels[cells.outputs], kind="stable")
        levels, starts = np.unique(design.levels[cells.outputs[order]], return_index=True)
        parts = np.split(order, starts[1:])
        groups += [(level, kind, rows) for level, rows in zip(levels, parts, strict=True)]
    for _, kind, rows in sorted(groups, key=lambda group: group[0]):
        cells = design.cells[kind]
        yield design.library.by_type[kind], Cells(cells.inputs[rows], cells.outputs[rows])


def _trace(design: Design, net: int, times: _Times) -> tuple[int, int]:
    """Where the latest path to `net` starts, and how many gates it passes."""
    gates = 0
    while design.levels[net]:
        rows = (cells.inputs[cells.outputs == net] for _, cells in design.gates())
        inputs = next(row for row in rows if row.size)[0]
        net, gates = int(inputs[np.argmax(times[inputs])]), gates + 1
    return net, gates
