import pytest

from diastole.dsa.errors import UserError
from diastole.rtl.synthesis.cells import OUTPUT, Cell, CellLibrary
from diastole.rtl.synthesis.hierarchy import TOP, count_cells, split
from diastole.rtl.synthesis.paths import FLIP_FLOP, longest_paths

# An inverter takes 1 ns and 0.25 ns for each input that it drives, so a stage of four takes 2 ns.
LIBRARY = CellLibrary(
    "toy",
    supply_volts=1,
    wire_pf=0,
    setup_ns=0.5,
    clock_pj=0,
    flip_flop=Cell("dff", "D", 1, input_pf=1, delay_ns=3, ns_per_pf=0, toggle_pj=0, leakage_uw=0),
    gates=(
        Cell("inv", "!A", 1, input_pf=1, delay_ns=1, ns_per_pf=0.25, toggle_pj=0, leakage_uw=0),
    ),
)


def module(cells, **ports):
    """Ports `i` and `o` are an input and an output. Net n is called wn."""
    directions = {"i": "input", "o": "output"}
    return {
        "ports": {name: {"direction": directions[name], "bits": [n]} for name, n in ports.items()},
        "cells": {
            f"u{index}": {"type": kind, "connections": {pin: [n] for pin, n in pins.items()}}
            for index, (kind, pins) in enumerate(cells)
        },
        "netnames": {f"w{net}": {"bits": [net]} for net in range(2, 30)},
    }


def invert(source, result):
    return "inv", {"A": source, OUTPUT: result}


def register(source, result):
    return FLIP_FLOP, {"D": source, "Q": result}


PAIR = module([invert(2, 3), invert(3, 4)], i=2, o=4)
WIRE = module([], i=2, o=2)


def test_a_path_runs_through_instances_and_plain_wires():
    chain = [("pair", {"i": 2, "o": 3}), ("wire", {"i": 3, "o": 4}), ("pair", {"i": 4, "o": 5})]
    top = module([register("0", 2), *chain, register(5, 6)])
    (path,) = longest_paths({TOP: top, "pair": PAIR, "wire": WIRE}, {}, LIBRARY)
    assert (path.start, path.end, path.gates) == ("w2", "w6", 4)
    assert path.delay_ns == 3 + 4 * 1.25 + 0.5


def test_sixteen_loads_take_one_more_stage_than_four():
    top = module([register("0", 2), invert(2, 3), *(register(3, 4 + n) for n in range(16))])
    assert longest_paths({TOP: top}, {}, LIBRARY)[0].delay_ns == 3 + 2 + 2 + 0.5


def test_an_sram_ends_one_path_and_starts_another_with_its_access_time():
    top = module([register(4, 2), ("ram", {"i": 2, "o": 3}), invert(3, 4)])
    out, into = longest_paths({TOP: top, "ram": module([], i=2, o=3)}, {"ram": 7}, LIBRARY)
    assert (out.start, out.from_sram, out.delay_ns) == ("u1.w3", True, 7 + 1.25 + 0.5)
    assert (into.end, into.from_sram, into.delay_ns) == ("u1.w2", False, 3 + 0.5)


def test_a_loop_through_two_modules_is_found():
    top = module([("pair", {"i": 2, "o": 3}), ("pair", {"i": 3, "o": 2})])
    with pytest.raises(UserError, match=r"combinational loop .* u0\.w3"):
        longest_paths({TOP: top, "pair": PAIR}, {}, LIBRARY)


def test_cells_are_counted_once_for_each_instance():
    row = module([("pair", {})] * 3 + [invert(2, 3)])
    top = module([("grid", {}), invert(2, 3)])
    blocks = count_cells({TOP: top, "grid": module([("row", {})] * 5), "row": row, "pair": PAIR})
    assert (blocks["u0"]["inv"], blocks["u0"]["pair"], blocks["top"]["inv"]) == (35, 15, 1)


def test_blocks_and_shared_definitions_are_units_and_the_rest_is_flattened():
    units = split(r"""
        module diastole_top(); // module decoy
          diastole_top_a a ();
        endmodule
        module diastole_top_a();
          diastole_top_a_inner inner ();
        endmodule
        module diastole_top_a_inner();
          shared one ();
          shared two ();
        endmodule
        module shared();
        endmodule
        module unused();
        endmodule
    """)
    assert list(units) == [TOP, "diastole_top_a", "shared"]
    assert "shared two" in units["diastole_top_a"].verilog
    assert units["diastole_top_a"].black_boxes.split() == ["module", "shared();", "endmodule"]
