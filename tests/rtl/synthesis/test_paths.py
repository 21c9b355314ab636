import pytest

from diastole.dsa.errors import UserError
from diastole.rtl.synthesis.buffers import buffered
from diastole.rtl.synthesis.cells import (
    CLOCK_GATE,
    FLIP_FLOP,
    OUTPUT,
    Arc,
    Cell,
    CellLibrary,
    Pin,
    Plane,
)
from diastole.rtl.synthesis.flat import Design
from diastole.rtl.synthesis.hierarchy import TOP, count_cells, split
from diastole.rtl.synthesis.paths import longest_paths

SHARP = Plane(0, 0, 0, 0)


def cell(name, function, pins, delay, slew=SHARP, inverts=False):
    arcs = tuple(
        Arc(len(pins) - 1, rises != inverts, rises, delay, slew) for rises in (False, True)
    )
    return Cell(name, function, "Y", 1, 10, 0, tuple(Pin(pin, 1, 0) for pin in pins), arcs)


# An inverter takes 1 ns and 0.25 ns for each input that it drives. The slow one makes an edge of
# 4 ns, of which the next gate's delay takes half.
INVERTER = Plane(1, 0.5, 0.25, 0)
LIBRARY = CellLibrary(
    "toy",
    supply_volts=2,
    wire_pf=0,
    slew_ns=0,
    typical_load_pf=4,
    setup_ns=0.5,
    flip_flop=cell("dff", "D", "DC", Plane(3, 0, 0, 0)),
    clock_gate=cell("gate", "D*C", "DC", SHARP),
    buffer=cell("buf", "A", "A", Plane(2, 0, 0, 0)),
    gates=(
        cell("inv", "!A", "A", INVERTER, inverts=True),
        cell("slow", "!A", "A", INVERTER, Plane(4, 0, 0, 0), inverts=True),
    ),
)
CLK = 29


def module(cells, **ports):
    """Port `o` is an output, and any other an input. Net n is called wn."""
    return {
        "ports": {
            name: {"direction": "output" if name == "o" else "input", "bits": [net]}
            for name, net in {**ports, "clk": CLK}.items()
        },
        "cells": {
            f"u{index}": {"type": kind, "connections": {pin: [n] for pin, n in pins.items()}}
            for index, (kind, pins) in enumerate(cells)
        },
        "netnames": {f"w{net}": {"bits": [net]} for net in range(2, 30)},
    }


def invert(source, result, kind="inv"):
    return kind, {"A": source, OUTPUT: result}


def register(source, result, clock=CLK):
    return FLIP_FLOP, {"D": source, "C": clock, OUTPUT: result}


def paths(netlists, **access_ns):
    return longest_paths(Design(netlists, access_ns, LIBRARY), access_ns)


PAIR = module([invert(2, 3), invert(3, 4)], i=2, o=4)
WIRE = module([], i=2, o=2)


def test_a_path_runs_through_instances_and_plain_wires():
    chain = [("pair", {"i": 2, "o": 3}), ("wire", {"i": 3, "o": 4}), ("pair", {"i": 4, "o": 5})]
    top = module([register("0", 2), *chain, register(5, 6)])
    (path,) = paths({TOP: top, "pair": PAIR, "wire": WIRE})
    assert (path.start, path.end, path.gates) == ("w2", "w6", 4)
    assert path.delay_ns == 3 + 4 * 1.25 + 0.5


def test_a_slow_edge_delays_the_next_gate():
    top = module([register("0", 2), invert(2, 3, "slow"), invert(3, 4), register(4, 5)])
    assert paths({TOP: top})[0].delay_ns == 3 + 1.25 + (1.25 + 2) + 0.5


def test_a_heavy_net_gets_buffers_that_count_in_area_and_time():
    top = module([register("0", 2), invert(2, 3), *(register(3, 4 + n) for n in range(20))])
    netlists = buffered({TOP: top}, (), LIBRARY)
    # Twenty loads take two buffers, and so do the clock's twenty-one.
    assert count_cells(netlists)["top"]["buf"] == 4
    assert paths(netlists)[0].delay_ns == 3 + 1.5 + 2 + 0.5


def test_the_clock_tree_is_followed_through_buffers_and_gates():
    gate = CLOCK_GATE, {"D": 2, "C": 3, OUTPUT: 4}
    top = module(
        [register("1", 2), invert(CLK, 3, "buf"), gate, invert(4, 5, "buf"), register(2, 6, 5)]
    )
    design = Design({TOP: top}, (), LIBRARY)
    assert design.clock_sources[[2, 3, 4, 5, 6]].tolist() == [-1, CLK, 4, 4, -1]
    assert design.always_clocked[[2, 3, 4, 5, 6]].tolist() == [False, True, False, False, False]


def test_a_toggle_takes_its_charge_and_its_drivers_own_energy():
    top = module([register("0", 2), invert(2, 3), invert(2, 4), invert(2, 5)])
    assert Design({TOP: top}, (), LIBRARY).toggle_pj[2] == 3 * 2**2 / 2 + 10


def test_an_sram_ends_one_path_and_starts_another_with_its_access_time():
    top = module([register(4, 2), ("ram", {"i": 2, "o": 3, "clk": CLK}), invert(3, 4)])
    out, into = paths({TOP: top, "ram": module([], i=2, o=3)}, ram=7)
    assert (out.start, out.from_sram, out.delay_ns) == ("u1.w3", True, 7 + 1.25 + 0.5)
    assert (into.start, into.from_sram, into.delay_ns) == ("w2", False, 3 + 0.5)


def test_a_loop_through_two_modules_is_found():
    top = module([("pair", {"i": 2, "o": 3}), ("pair", {"i": 3, "o": 2})])
    with pytest.raises(UserError, match=r"combinational loop .* u0\.w3"):
        paths({TOP: top, "pair": PAIR})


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
