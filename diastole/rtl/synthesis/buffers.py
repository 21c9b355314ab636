"""Trees of buffers on the heavily loaded nets of a mapped design, the clock's among them."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from diastole.rtl.synthesis.cell_reader import BUFFERED_LOADS
from diastole.rtl.synthesis.cells import OUTPUT, CellLibrary
from diastole.rtl.synthesis.hierarchy import TOP, Netlist

UNBUFFERED_LOADS = 2
"""A gate drives up to this many typical loads."""


class _Sink(NamedTuple):
    """One input on a net: the list of bits that names the net, and the place in it."""

    bits: list[Any]
    place: int
    load_pf: float


def buffered(
    netlists: Mapping[str, Netlist], srams: Collection[str], library: CellLibrary
) -> dict[str, Netlist]:
    """The modules, in none of which a net has more load than its driver should have.

    An instance counts with the load behind its port, so trees carry on from one level to the next.
    """
    done: dict[str, Netlist] = {}
    port_pf: dict[str, dict[str, list[float]]] = {}

    def visit(name: str) -> None:
        for cell in netlists[name]["cells"].values():
            if cell["type"] in netlists and cell["type"] not in done:
                visit(cell["type"])
        done[name], port_pf[name] = _buffer_module(netlists[name], port_pf, library)
        if name in srams:
            pin_pf = library.typical_load_pf / 2
            port_pf[name] = {port: [pin_pf] * len(loads) for port, loads in port_pf[name].items()}

    visit(TOP)
    return done


def _buffer_module(
    netlist: Netlist, port_pf: Mapping[str, Mapping[str, list[float]]], library: CellLibrary
) -> tuple[Netlist, dict[str, list[float]]]:
    """The module with its buffers, and the load on each bit of each of its inputs."""
    cells = {
        name: {
            "type": cell["type"],
            "connections": {p: [*b] for p, b in cell["connections"].items()},
        }
        for name, cell in netlist["cells"].items()
    }
    sinks: defaultdict[int | str, list[_Sink]] = defaultdict(list)
    for cell in cells.values():
        kind = cell["type"]
        if kind in library.by_type:
            pins = zip(library.pin_names(kind), library.by_type[kind].pins, strict=True)
            loads: Mapping[str, list[float]] = {n: [p.load_pf + library.wire_pf] for n, p in pins}
        else:
            loads = port_pf.get(kind, {})
        for pin, bits in cell["connections"].items():
            for place, (net, load_pf) in enumerate(zip(bits, loads.get(pin, ()), strict=False)):
                sinks[net].append(_Sink(bits, place, load_pf))

    wires = (*netlist["netnames"].values(), *netlist["ports"].values())
    connected = (bits for cell in cells.values() for bits in cell["connections"].values())
    every = (net for bits in (*(wire["bits"] for wire in wires), *connected) for net in bits)
    next_net = 1 + max((net for net in every if isinstance(net, int)), default=1)
    (pin,) = library.buffer.pins
    for net in [net for net in sinks if isinstance(net, int)]:
        while len(sinks[net]) > 1 and _load_pf(sinks[net]) > _limit_pf(UNBUFFERED_LOADS, library):
            groups, sinks[net] = _groups(sinks[net], _limit_pf(BUFFERED_LOADS, library)), []
            for group in groups:
                for sink in group:
                    sink.bits[sink.place] = next_net
                wiring = {pin.name: [net], OUTPUT: [next_net]}
                cells[f"buffer{next_net}"] = {"type": library.buffer.name, "connections": wiring}
                sinks[net].append(_Sink(wiring[pin.name], 0, pin.load_pf + library.wire_pf))
                next_net += 1
    inputs = {
        name: [_load_pf(sinks.get(net, ())) for net in port["bits"]]
        for name, port in netlist["ports"].items()
        if port["direction"] == "input"
    }
    return {**netlist, "cells": cells}, inputs


def _limit_pf(loads: int, library: CellLibrary) -> float:
    return loads * library.typical_load_pf


def _load_pf(sinks: Collection[_Sink]) -> float:
    return sum(sink.load_pf for sink in sinks)


def _groups(sinks: list[_Sink], most_pf: float) -> list[list[_Sink]]:
    """Groups of about equal size and of two or more, each of which one buffer drives."""
    count = max(1, min(math.ceil(_load_pf(sinks) / most_pf), len(sinks) // 2))
    return [sinks[first::count] for first in range(count)]
