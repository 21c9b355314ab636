"""Cutting the Verilog into units that are synthesized one at a time.

A unit is the top module, one of its blocks, or a definition with many instances, such as the
array's cell. Each is mapped once, with the units inside it as black boxes, so the time does not
grow with the array and machines that have a unit in common share its result.
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeAlias

from diastole.rtl.synthesis.tools import run_yosys

Netlist: TypeAlias = Mapping[str, Any]
"""One module in Yosys's JSON."""
Log: TypeAlias = Callable[[str], None]

TOP = "diastole_top"
_NOISE = re.compile(r'/\*.*?\*/|//[^\n]*|\(\* src = ".*?" \*\)', re.DOTALL)
"""Comments, which must not keep a result from reuse."""
_INTERFACE = re.compile(r"^\s*(?:module\b[^;]*;|(?:input|output)\b[^;]*;|endmodule)", re.MULTILINE)
_MODULE = re.compile(r"^\s*module\s+\\?([\w.$]+).*?^\s*endmodule", re.DOTALL | re.MULTILINE)
_FIRST_WORD = re.compile(r"^\s*\\?([\w.$]+)\s+\S+\s*\(", re.MULTILINE)


@dataclass(frozen=True)
class Unit:
    """A module with everything that is flattened into it."""

    name: str
    verilog: str
    black_boxes: str

    def map(self, commands: list[str], files: Mapping[str, str] | None = None) -> Netlist:
        """The netlist that `commands` make of it."""
        script = ["read_verilog -lib boxes.v", "read_verilog unit.v", *commands]
        sources = {"unit.v": self.verilog, "boxes.v": self.black_boxes, **(files or {})}
        return run_yosys(script, sources, self.name)


def split(verilog: str) -> dict[str, Unit]:
    """The units under `TOP`, by the name of their module."""
    texts = {found[1]: found[0] + "\n" for found in _MODULE.finditer(_NOISE.sub("", verilog))}
    children = {
        name: [word for word in dict.fromkeys(_FIRST_WORD.findall(text)) if word in texts]
        for name, text in texts.items()
    }

    def stands_alone(name: str, parent: str) -> bool:
        # A submodule is named after its parent, and there is one for each instance.
        return not name.startswith(f"{parent}_") or parent == TOP

    units: dict[str, Unit] = {}
    waiting = [TOP]
    while waiting:
        name = waiting.pop()
        members = [name]
        boxes: set[str] = set()
        for member in members:
            boxes.update(child for child in children[member] if stands_alone(child, member))
            members += [child for child in children[member] if child not in (*boxes, *members)]
        units[name] = Unit(
            name,
            "".join(texts[member] for member in members),
            "\n".join(line for box in sorted(boxes) for line in _INTERFACE.findall(texts[box])),
        )
        waiting += sorted(boxes - {*units, *waiting})
    return units


def map_units(
    units: Mapping[str, Unit], mapper: Callable[[Unit], Netlist], log: Log
) -> dict[str, Netlist]:
    """Run `mapper` on every unit, the largest first, one on each processor."""
    order = sorted(units.values(), key=lambda unit: -len(unit.verilog))
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    log(f"Synthesizing {len(order)} modules. The first run of Yosys takes minutes longer.")
    netlists = {}
    pool = ThreadPoolExecutor(usable)
    try:
        for unit, netlist in zip(order, pool.map(mapper, order), strict=True):
            netlists[unit.name] = netlist
            log(f"  {len(netlists)}/{len(order)} {unit.name}")
    finally:
        pool.shutdown(cancel_futures=True)
    return netlists


def _instances(netlist: Netlist, netlists: Mapping[str, Netlist]) -> Iterator[tuple[str, str]]:
    for name, cell in netlist["cells"].items():
        if cell["type"] in netlists:
            yield name, cell["type"]


def count_cells(netlists: Mapping[str, Netlist]) -> dict[str, Counter[str]]:
    """How many of each cell, and of each unit, are in each block of the top module.

    The top module's own cells are the block "top".
    """
    totals: dict[str, Counter[str]] = {}

    def total(name: str) -> Counter[str]:
        if name not in totals:
            own = Counter(cell["type"] for cell in netlists[name]["cells"].values())
            totals[name] = own.copy()
            for child in own.keys() & netlists.keys():
                totals[name].update({kind: own[child] * n for kind, n in total(child).items()})
        return totals[name]

    blocks = {name: total(module) for name, module in _instances(netlists[TOP], netlists)}
    blocks["top"] = Counter(cell["type"] for cell in netlists[TOP]["cells"].values())
    return dict(sorted(blocks.items()))
