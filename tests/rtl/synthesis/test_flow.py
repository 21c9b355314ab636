"""The real design through the tools, against the shipped technologies. These take minutes each."""

import pytest

from diastole.dsa import cost
from diastole.dsa.cost.technology_file import load_technology
from diastole.dsa.hardware import PRESETS
from diastole.rtl.synthesis.flow import synthesize
from diastole.rtl.synthesis.structure import FABRIC_MACHINES, ROUTED_MACHINE

pytestmark = pytest.mark.verify


@pytest.fixture(scope="module")
def ref16():
    """Synthesis refuses a latch, a loop and an undriven wire, so this shows that there is none."""
    return synthesize(PRESETS["ref16"])


def test_the_shipped_technology_is_that_of_this_rtl(ref16):
    assert ref16.model_logic_mm2 == pytest.approx(ref16.logic_mm2, rel=0.05)
    assert 0.9 * ref16.fmax_mhz < load_technology().clock_mhz(ref16.hardware) <= ref16.fmax_mhz


def test_ref16_is_mostly_array_and_sram(ref16):
    assert ref16.overhead <= 0.25


def test_the_longest_path_is_from_an_sram_and_the_longest_in_logic_is_the_cells(ref16):
    assert ref16.paths[0].from_sram
    assert next(path for path in ref16.paths if not path.from_sram).end.startswith("array.")


@pytest.mark.parametrize("device", ["ecp5-85f", "xc7a100t"])
def test_an_fpgas_resources_are_predicted(device):
    assert ROUTED_MACHINE not in FABRIC_MACHINES
    used = synthesize(ROUTED_MACHINE, device=device, route=False).resources
    predicted = cost.resources(ROUTED_MACHINE, load_technology(device))
    assert predicted == pytest.approx(used, rel=0.15)


def test_an_8x8_machine_routes_on_an_ecp5_at_50_mhz():
    result = synthesize(ROUTED_MACHINE, device="ecp5-85f")
    predicted = cost.resources(ROUTED_MACHINE, load_technology("ecp5"))
    assert result.fmax_mhz >= 50
    assert result.resources.dsps == 8 * 8 + 4 * 4
    assert result.resources.block_rams == predicted.block_rams
