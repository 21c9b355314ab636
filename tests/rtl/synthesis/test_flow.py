"""The real design through the tools, against the shipped technologies. These take minutes each."""

import re
import shutil
import subprocess

import pytest

import diastole
from diastole.dsa import cost
from diastole.dsa.cost.technology_file import load_technology
from diastole.dsa.hardware import PRESETS
from diastole.rtl.synthesis.flow import synthesize
from diastole.rtl.synthesis.structural import structural_verilog
from diastole.rtl.synthesis.structure import FABRIC_MACHINES, ROUTED_MACHINES
from tests.machines import SMALL

pytestmark = pytest.mark.verify
SMALL_ROUTED, ROUTED_MACHINE = ROUTED_MACHINES


@pytest.fixture(scope="module")
def ref16():
    """Synthesis refuses a latch, a loop and an undriven wire, so this shows that there is none."""
    return synthesize(PRESETS["ref16"])


def test_the_shipped_technology_is_that_of_this_rtl(ref16):
    assert ref16.model_logic_mm2 == pytest.approx(ref16.logic_mm2, rel=0.05)
    assert 0.9 * ref16.fmax_mhz < load_technology().clock_mhz(ref16.hardware) <= ref16.fmax_mhz


def test_ref16_is_mostly_array_and_sram(ref16):
    assert ref16.overhead <= 0.25


def test_the_longest_path_in_logic_is_a_multipliers(ref16):
    path = next(path for path in ref16.paths if not path.from_sram)
    assert path.end.startswith(("array.", "vector.pointwise.lane"))


@pytest.mark.skipif(not shutil.which("sta"), reason="needs OpenSTA on the PATH")
@pytest.mark.parametrize("gated", [False, True])
def test_the_logic_path_is_within_a_tenth_of_openstas(shared, tmp_path, gated):
    result = synthesize(SMALL.replace(clock_gating=gated))
    (tmp_path / "netlist.v").write_text(structural_verilog(result.mapped.design))
    script = (
        f"read_liberty {shared}/pdk/ihp-sg13g2/sg13g2_stdcell_typ_1p20V_25C.lib\n"
        "read_verilog netlist.v\nlink_design diastole_top\ncreate_clock -period 20 clk_0\n"
        "report_checks -digits 3\nexit\n"
    )
    (tmp_path / "script.tcl").write_text(script)
    report = subprocess.run(
        ["sta", "-no_splash", "script.tcl"], cwd=tmp_path, input="", capture_output=True, text=True
    ).stdout
    theirs_ns = 20 - min(map(float, re.findall(r"([\d.]+) +slack", report)))
    ours_ns = next(path.delay_ns for path in result.paths if not path.from_sram)
    print(f"OpenSTA: {theirs_ns:.3f} ns. Ours: {ours_ns:.3f} ns.")
    assert ours_ns == pytest.approx(theirs_ns, rel=0.1)


def test_the_gated_netlist_runs_a_program_in_about_the_modelled_energy():
    workload = "conv2d:size=6,channels=8,filters=8"
    plain, gated = (
        diastole.synth(SMALL.replace(clock_gating=on), activity=workload).to_json()
        for on in (False, True)
    )
    assert gated["gate_energy_uj"] < plain["gate_energy_uj"] / 2
    for result in (plain, gated):
        assert result["model_logic_energy_uj"] == pytest.approx(result["gate_energy_uj"], rel=0.15)


@pytest.mark.parametrize("device", ["ecp5-85f", "xc7a100t"])
def test_an_fpgas_resources_are_predicted(device):
    assert ROUTED_MACHINE not in FABRIC_MACHINES
    used = synthesize(ROUTED_MACHINE, device=device, route=False).resources
    predicted = cost.resources(ROUTED_MACHINE, load_technology(device))
    assert predicted == pytest.approx(used, rel=0.15)


def test_a_4x4_machine_routes_on_an_ecp5_at_50_mhz():
    assert synthesize(SMALL_ROUTED, device="ecp5-85f").fmax_mhz >= 50


def test_an_8x8_machine_at_the_limit_of_the_search_routes_at_the_models_clock():
    result, technology = synthesize(ROUTED_MACHINE, device="ecp5-85f"), load_technology("ecp5")
    predicted = cost.resources(ROUTED_MACHINE, technology)
    assert result.device.wiring_excess(ROUTED_MACHINE, predicted) is None
    assert result.fmax_mhz == pytest.approx(technology.clock_mhz(ROUTED_MACHINE), rel=0.05)
    assert result.resources.dsps == pytest.approx(predicted.dsps, abs=1)
    assert result.resources.block_rams == predicted.block_rams
