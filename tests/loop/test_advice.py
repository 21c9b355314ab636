from diastole.dsa.hardware import Hardware
from diastole.dsa.knobs import KNOBS, OPTIONAL_KNOBS
from diastole.dsa.system_file import apply_system
from diastole.loop.advice import Scored, advise, neighbours

CELLS = 16
DESIGN = Scored({"rows": 8, "banks": 8}, 1000, 10, 1)


def layer(name, bound_cycles, macs=0, **causes):
    engine = "matrix" if "array" in causes else "vector"
    figures = {"cycles": sum(causes.values()), "bound_cycles": bound_cycles, "macs": macs}
    return {"name": name, "engine": engine, "causes": causes, **figures}


def moves(hardware):
    knobs = hardware.essential_knobs()
    return [
        {name: value for name, value in other.essential_knobs().items() if value != knobs.get(name)}
        for _, other in neighbours(hardware)
    ]


def test_every_knob_is_halved_and_doubled_where_that_is_legal():
    found = moves(Hardware(vector_lanes=8))
    base = Hardware(vector_lanes=8).knobs()
    sizes = [name for name in KNOBS if name not in OPTIONAL_KNOBS]
    assert found[:22] == [{name: base[name] * factor} for name in sizes for factor in (0.5, 2)]
    assert {"window_bytes": 32} in found


def test_a_switch_is_thrown_unless_it_fits_the_bus_to_a_system_or_is_left_out():
    assert {"filter_mode": True} in moves(Hardware())
    stepped = {name for name, _ in neighbours(Hardware(filter_mode=True), ["clock_gating"])}
    assert "filter_mode" in stepped
    assert not stepped & {"clock_gating", "paced_bursts", "max_burst_beats"}


def test_neighbours_stay_on_the_memory_system():
    hardware, _ = apply_system("mcu-flash", Hardware(), 100)
    found = dict(neighbours(hardware))
    assert {machine.system for machine in found.values()} == {hardware.system}
    assert "memory_latency" not in found


def test_other_knobs_follow_a_step_that_would_leave_them_illegal():
    found = moves(Hardware(scratchpad_kib=16))
    assert {"cols": 8, "vector_lanes": 8} in found
    assert {"scratchpad_kib": 8, "banks": 8} in found
    assert {"vector_lanes": 32, "cols": 32} in found


def test_a_step_stops_at_the_end_of_a_knobs_range():
    found = moves(Hardware(rows=2, memory_latency=800))
    assert [move for move in found if "rows" in move] == [{"rows": 4}]
    assert {"memory_latency": 1000} in found


def test_findings_weigh_the_causes_and_name_the_layer_with_most_to_gain():
    conv = layer("conv", 60, macs=30 * CELLS, array=60, loads=10)
    layers = [(1, conv), (3, layer("dense", 2, loads=10))]
    causes, filled, worst = advise(layers, CELLS, DESIGN).findings
    assert "60% of the cycles go to the array's multiplications, 40% to loads" in causes
    assert "only 50% of its cells" in filled
    assert "dense" in worst
    assert "24%" in worst


def test_findings_name_the_best_step_and_the_area_that_buys_nothing():
    others = [
        Scored({"rows": 16, "banks": 8}, 600, 12, 1),
        Scored({"rows": 4, "banks": 8}, 1900, 7, 1),
        Scored({"rows": 8, "banks": 4}, 1001, 9, 1),
    ]
    helps, spare = advise([], CELLS, DESIGN, others).findings
    assert "rows from 8 to 16 changes cycles by -40.0% and area by +20.0%" in helps
    assert "banks from 8 to 4 changes cycles by +0.1% and area by -10.0%" in spare
    (nothing,) = advise([], CELLS, DESIGN, others[1:2]).findings
    assert nothing == "No single step saves 1% of the cycles."


def test_a_step_over_a_limit_is_named_beside_the_best_within_it():
    others = [
        Scored({"rows": 16, "banks": 8}, 600, 12, 1, breaks=("area",)),
        Scored({"banks": 16, "rows": 4}, 900, 10, 1),
    ]
    over, within = advise([], CELLS, DESIGN, others).findings
    assert "breaks the limit on area: rows from 8 to 16" in over
    assert "banks from 8 to 16, with rows=4, changes cycles by -10.0%" in within
