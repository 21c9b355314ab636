"""Mapping a design to standard cells, with its SRAMs left as macros."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from diastole.dsa.errors import UserError
from diastole.rtl.synthesis.buffers import buffered
from diastole.rtl.synthesis.cells import CLOCK_GATE, FLIP_FLOP, OUTPUT, CellLibrary
from diastole.rtl.synthesis.flat import Design
from diastole.rtl.synthesis.hierarchy import Log, Netlist, Unit, count_cells, map_units, split
from diastole.rtl.vector.lane import LANE_MODULE

_ABC_SCRIPT = "strash; &get -n; &nf -R {slack}; &put"
_SLACK_PERCENT = 20
"""A module gets the least area within this much of its best delay.

The multipliers set the clock, so the lane and the array's cell get no slack.
"""
_MULTIPLIERS = (LANE_MODULE, "diastole_cell")
_LEAST_GATED_BITS = 3
"""Fewer flip-flops on one enable take less with a multiplexer each than with a clock gate."""
_BLACK_BOXES = "".join(
    f"module {kind}(input D, C, output {OUTPUT}); endmodule\n" for kind in (FLIP_FLOP, CLOCK_GATE)
)
_FLIP_FLOP_MAP = r"""
module \$_DFF_P_ (input D, C, output Q);
  wire stored;
  {kind} _TECHMAP_REPLACE_ (.D(D), .C(C), .{output}(stored));
  {driver}
endmodule
"""


@dataclass(frozen=True, eq=False)
class Mapped:
    """A design in the cells of one library, with its buffers and its clock tree."""

    netlists: Mapping[str, Netlist]
    srams: Collection[str]
    library: CellLibrary

    @cached_property
    def design(self) -> Design:
        return Design(self.netlists, self.srams, self.library)

    @cached_property
    def blocks(self) -> dict[str, Counter[str]]:
        """How many cells of each type each block has."""
        cells = self.library.by_type
        return {
            block: Counter({kind: count for kind, count in kinds.items() if kind in cells})
            for block, kinds in count_cells(self.netlists).items()
        }

    def logic_um2(self) -> dict[str, float]:
        """The area of each block's cells."""
        cells = self.library.by_type
        return {
            block: sum(cells[kind].area_um2 * count for kind, count in kinds.items())
            for block, kinds in self.blocks.items()
        }

    def leakage_uw(self) -> float:
        cells, counts = self.library.by_type, sum(self.blocks.values(), Counter[str]())
        return sum(cells[kind].leakage_uw * count for kind, count in counts.items())


def map_to_cells(
    verilog: str, srams: Collection[str], library: CellLibrary, log: Log, gated: bool = False
) -> Mapped:
    """Map every module but `srams`. A latch, a loop or an undriven wire is refused.

    If `gated`, flip-flops that share an enable share a clock gate. Otherwise enables become logic.
    """
    if gated and library.clock_gate is None:
        raise UserError(
            f"{library.name} has no integrated clock gate for a rising edge. "
            "Give the Liberty file that holds one too, or turn clock_gating off."
        )
    inverts = library.flip_flop.function != "D"
    driver = r"\$_NOT_ restore (.A(stored), .Y(Q));" if inverts else "assign Q = stored;"
    files = {
        "gates.genlib": library.genlib(),
        "cells.v": _BLACK_BOXES,
        "flip_flop.v": _FLIP_FLOP_MAP.format(kind=FLIP_FLOP, output=OUTPUT, driver=driver),
    }
    # A flip-flop whose reset overrides its enable has both turned into logic, and gets no gate.
    gating = [
        "dfflegalize -cell $_DFF_P_ 01 -cell $_DFFE_PP_ 01",
        "opt_merge",
        f"clockgate -pos {CLOCK_GATE} D:C:{OUTPUT} -min_net_size {_LEAST_GATED_BITS}",
    ]

    def map_unit(unit: Unit) -> Netlist:
        if unit.name in srams:
            return unit.map(["delete c:* p:* m:*"])  # Only its ports are needed.
        commands = [
            f"synth -top {unit.name} -flatten -booth -noabc -noshare -nofsm -run :check",
            "check -assert",
            "read_verilog -lib cells.v",
            *(gating if gated else ()),
            # Other enables and resets become gates, and a latch is an error.
            "dfflegalize -cell $_DFF_P_ 01",
            "techmap -map flip_flop.v t:$_DFF_P_",
            "abc -genlib gates.genlib -script abc.script",
            "opt_clean",
        ]
        script = _ABC_SCRIPT.format(
            slack=0 if unit.name.startswith(_MULTIPLIERS) else _SLACK_PERCENT
        )
        return unit.map(commands, {**files, "abc.script": script})

    netlists = map_units(split(verilog), map_unit, log)
    return Mapped(buffered(netlists, srams, library), srams, library)
