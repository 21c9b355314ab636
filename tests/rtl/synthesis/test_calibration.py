"""Fitting and cutting the Verilog into units, neither of which needs Yosys."""

import pytest

import diastole
from diastole.dsa.cost.formula import Formula, variables
from diastole.dsa.cost.technology_file import load_technology
from diastole.dsa.errors import UserError
from diastole.rtl.synthesis.calibration import Measured, fit_cells
from diastole.rtl.synthesis.cells import default_cells
from diastole.rtl.synthesis.fitting import fit, plus_differences
from diastole.rtl.synthesis.hierarchy import split
from diastole.rtl.synthesis.structure import (
    EARLY_CLOCK_TERMS,
    EARLY_MACHINES,
    EARLY_TERMS,
    FABRIC_MACHINES,
    FABRIC_TERMS,
    FIT_MACHINES,
    TERMS,
)


@pytest.mark.parametrize(
    ("blocks", "machines"), [(TERMS, FIT_MACHINES), (FABRIC_TERMS, FABRIC_MACHINES)]
)
def test_the_machines_tell_every_term_apart(blocks, machines):
    for terms in blocks.values():
        planted = Formula({term: 100 + 7 * number for number, term in enumerate(terms)})
        found = fit(terms, machines, [planted(variables(each)) for each in machines])
        assert found.coefficients == pytest.approx(planted.coefficients, rel=1e-3)


@pytest.mark.parametrize("blocks", [EARLY_TERMS, EARLY_CLOCK_TERMS])
def test_a_small_feature_is_priced_by_differences_and_leaves_the_other_terms(blocks):
    machines = [each.replace(early_start=True) for each in EARLY_MACHINES]
    for block, terms in blocks.items():
        planted = Formula({term: 100 + 7 * number for number, term in enumerate(terms)})
        measured = [
            ({block: 9000 * n}, {block: 9000 * n + planted({**variables(each), "cycles": 1})})
            for n, each in enumerate(machines)
        ]
        found = plus_differences({block: Formula({"rows": 5})}, {block: terms}, machines, measured)
        assert found[block].coefficients == pytest.approx({"rows": 5, **planted.coefficients})


@pytest.mark.parametrize(("gated", "expected_pj"), [(False, 40 + 9 * 64), (True, 2 + 64)])
def test_the_steady_clock_follows_flip_flops_and_not_area(gated, expected_pj):
    def measured(hardware):
        lanes, gates = hardware.vector_lanes, hardware.clock_gating
        whole_pj = 40 + 9 * lanes + 3 * gates
        idle_pj = 2 + lanes if gates else whole_pj
        area = {"vector": 1000 * lanes * lanes}
        return Measured(hardware, area, 1, 1, 1, {"vector": whole_pj}, {"vector": idle_pj})

    fitted = fit_cells([*map(measured, FIT_MACHINES)], default_cells(), load_technology())
    wide = diastole.Hardware(cols=64, clock_gating=gated)
    prices = fitted.energy.clock_pj["vector"].per_count(variables(wide))
    assert prices == {"cycles": pytest.approx(expected_pj, rel=1e-3)}


def test_a_fit_has_no_negative_term():
    falling = [1000 - each.banks for each in FIT_MACHINES]
    assert list(fit(("1", "banks"), FIT_MACHINES, falling).coefficients) == ["1"]


@pytest.mark.parametrize(
    "given",
    [{}, {"liberty": "a.lib"}, {"sram": "srams"}, {"liberty": "a.lib", "device": "xc7z020"}],
)
def test_calibration_takes_a_process_or_a_device(given):
    with pytest.raises(UserError, match="--liberty FILE and --sram DIR"):
        diastole.calibrate(**given, activity=["fir"])


def design(serial, operator):
    return f"""
module diastole_top(a, y);
  // Generated in run {serial}.
  input a;
  output y;
  leaf block (.a(a), .y(y));
endmodule
module leaf(a, y);
  input a;
  output y;
  assign y = {operator}a;
endmodule
"""


def test_a_unit_depends_only_on_its_own_logic():
    first, second = split(design(3, "~")), split(design(41, "+"))
    assert first["diastole_top"] == second["diastole_top"]
    assert first["leaf"] != second["leaf"]
    assert "output y;" in first["diastole_top"].black_boxes
