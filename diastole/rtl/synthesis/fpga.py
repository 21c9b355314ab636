"""Mapping a design to an FPGA family, and placing and routing it on an ECP5."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from diastole.dsa.cost.devices import ECP5, XC7, Device, Resources
from diastole.rtl.synthesis.hierarchy import TOP, Log, Netlist, Unit, count_cells, map_units, split
from diastole.rtl.synthesis.paths import TimedPath
from diastole.rtl.synthesis.tools import NEXTPNR_ECP5, RESULT, run_yosys

_SYNTHESIS = {
    ECP5: "synth_lattice -family ecp5 -nowidelut",
    XC7: "synth_xilinx -family xc7 -flatten -noiopad -noclkbuf",
}
_ARRAY_CELL = "diastole_cell_"
_MULTIPLIERS_IN_LUTS = ("proc", "opt", "wreduce", "booth")
"""An ECP5's DSPs lie in few rows, and the wires of an array folded onto those do not route."""
_PRIMITIVES: Mapping[str, Mapping[str, int]] = {
    "luts": {
        **dict.fromkeys(("LUT1", "LUT2", "LUT3", "LUT4", "LUT5", "LUT6", "INV"), 1),
        **dict.fromkeys(("SRL16E", "SRLC32E", "RAM32X1S", "RAM64X1S"), 1),
        **dict.fromkeys(("CCU2C", "RAM32X1D", "RAM64X1D", "RAM128X1S"), 2),
        **dict.fromkeys(("RAM32M", "RAM64M", "RAM128X1D", "RAM256X1S"), 4),
        "TRELLIS_DPR16X4": 6,
    },
    "flip_flops": dict.fromkeys(("TRELLIS_FF", "FDRE", "FDSE", "FDCE", "FDPE"), 1),
    "dsps": {"MULT18X18D": 1, "DSP48E1": 1},
    "block_rams": {"DP16KD": 1, "PDPW16KD": 1, "RAMB18E1": 1, "RAMB36E1": 2},
}
"""How much of each resource each primitive of either family takes."""
_NEXTPNR_OPTIONS = (
    *("--package", "CABGA381", "--speed", "6", "--seed", "1", "--freq", "50"),
    *("--lpf-allow-unconstrained", "--timing-allow-fail"),
    # Around the scratchpad's crossbar the default placer needs a third more wire, and the default
    # router all but stops.
    *("--placer", "static", "--router", "router2"),
)
_FOR_TIMING, _FOR_WIRE = (), ("--no-tmdriv",)
_MOST_TIMED_LUTS = 28_000
"""Placing for timing takes more wire, and the router stalls on it beyond this size."""
_CONGESTED_WIRES, _LEAST_RELIEF, _MOST_ROUNDS = 2_000, 0.1, 1_000
"""The router has no limit of its own. It has stalled if two rounds each relieve less than this."""
_MOST_PLACER_STEPS = 3_000
"""Nor has the placer, which can fail for good to move block RAMs apart."""
_WRAPPER = "diastole_pins"
_CLOCK = "clk"


@dataclass(frozen=True)
class Fitted:
    """A design in the primitives of one family."""

    netlists: Mapping[str, Netlist]
    blocks: Mapping[str, Resources]

    @property
    def total(self) -> Resources:
        return Resources(*map(sum, zip(*self.blocks.values(), strict=True)))


def map_to_fabric(verilog: str, srams: Collection[str], family: str, log: Log) -> Fitted:
    """Map every module, with the memories of `srams` in block RAM however small they are."""

    def map_unit(unit: Unit) -> Netlist:
        steps = ['setattr -set ram_style "block" m:*'] if unit.name in srams else []
        if family == ECP5 and unit.name.startswith(_ARRAY_CELL):
            steps += _MULTIPLIERS_IN_LUTS
        return unit.map([*steps, f"{_SYNTHESIS[family]} -top {unit.name} -run :check"])

    netlists = map_units(split(verilog), map_unit, log)
    blocks = {block: _resources(cells) for block, cells in count_cells(netlists).items()}
    return Fitted(netlists, blocks)


def _resources(cells: Counter[str]) -> Resources:
    return Resources(
        **{
            resource: sum(cells[kind] * units for kind, units in kinds.items())
            for resource, kinds in _PRIMITIVES.items()
        }
    )


def has_stalled(log: str) -> bool:
    """Whether nextpnr's placer or its router is getting nowhere."""
    if log.count(" steplen=") > _MOST_PLACER_STEPS:
        return True
    overused = [int(count) for count in re.findall(r" overused=(\d+) ", log)]
    slow = [
        after > max(_CONGESTED_WIRES, (1 - _LEAST_RELIEF) * before)
        for before, after in itertools.pairwise(overused)
    ]
    return len(overused) > _MOST_ROUNDS or any(map(all, itertools.pairwise(slow)))


def place_and_route(fitted: Fitted, device: Device, log: Log) -> TimedPath | None:
    """The longest path that nextpnr leaves in the slowest speed grade of an ECP5, if it routes."""
    size = device.part_number.removeprefix("lfe5u-").removesuffix("f")
    arguments = [f"--{size}k", *_NEXTPNR_OPTIONS, "--json", "design.json", "--report", RESULT]
    files = {"design.json": json.dumps({"modules": {_WRAPPER: _flatten(fitted)}})}
    for aim in (_FOR_TIMING, _FOR_WIRE)[fitted.total.luts > _MOST_TIMED_LUTS :]:
        log(f"Placing for {'least wire' if aim else 'timing'} and routing, which takes long.")
        if report := NEXTPNR_ECP5.run([*arguments, *aim], files, device.name, has_stalled):
            return _longest_path(report)
    return None


def _longest_path(report: Mapping[str, Any]) -> TimedPath:
    (clock,) = report["fmax"].values()
    steps = next(path for path in report["critical_paths"] if path["from"] == path["to"])["path"]
    start, end = (_source_name(steps[index]["to"]["cell"]) for index in (0, -1))
    gates = sum(step["type"] == "logic" for step in steps)
    return TimedPath(start, end, 1e3 / clock["achieved"], gates, steps[0]["to"]["port"][:2] == "DO")


def _source_name(cell: str) -> str:
    """As much of a cell's path as the Verilog named. Yosys makes up the rest."""
    path = cell.removeprefix("$flatten").replace("\\", "").removeprefix("core.")
    return path.partition("$")[0].rstrip(".") or "a port"


def _flatten(fitted: Fitted) -> Netlist:
    """All the units as one module, inside the wrapper."""
    files = {
        "units.json": json.dumps({"modules": dict(sorted(fitted.netlists.items()))}),
        "wrapper.v": _wrapper(fitted.netlists[TOP]),
    }
    commands = [
        "read_json units.json",
        "design -stash units",
        f"design -copy-from units {TOP}",
        f"blackbox {TOP}",
        "read_verilog wrapper.v",
        f"{_SYNTHESIS[ECP5]} -top {_WRAPPER} -run :check",
        f"delete ={TOP}",
        "design -copy-from units *",
        f"hierarchy -top {_WRAPPER}",
        "flatten -noscopeinfo",
        "opt_clean",
    ]
    return run_yosys(commands, files, _WRAPPER)


def _wrapper(top: Netlist) -> str:
    """The AXI ports outnumber the pins, so each bit gets a register in one of two scan chains."""
    widths = {"input": 0, "output": 0}
    connections = [f".{_CLOCK}({_CLOCK})"]
    for name, port in top["ports"].items():
        if name != _CLOCK:
            direction, width = port["direction"], len(port["bits"])
            connections.append(f".{name}({direction}s[{widths[direction]} +: {width}])")
            widths[direction] += width
    return f"""
module {_WRAPPER}(input {_CLOCK}, input serial_in, output serial_out);
  reg [{widths["input"]}:0] inputs;
  wire [{widths["output"] - 1}:0] outputs;
  reg [{widths["output"] - 1}:0] signature;
  always @(posedge {_CLOCK}) begin
    inputs <= {{inputs, serial_in}};
    signature <= (signature << 1) ^ outputs;
  end
  assign serial_out = signature[{widths["output"] - 1}];
  {TOP} core({", ".join(connections)});
endmodule
"""
