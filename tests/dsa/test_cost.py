import dataclasses

import pytest

from diastole.dsa import cost
from diastole.dsa.cost.devices import device
from diastole.dsa.cost.events import Events
from diastole.dsa.cost.formula import Formula
from diastole.dsa.cost.macros import Macro
from diastole.dsa.cost.technology import EnergyCosts, Technology
from diastole.dsa.cost.technology_file import load_technology, shipped_names
from diastole.dsa.errors import UserError
from diastole.dsa.hardware import Hardware
from diastole.dsa.knobs import KNOBS, MEMORY_KNOBS, OPTIONAL_KNOBS
from tests.machines import stepped
from tests.random_programs import random_hardware

REF16 = Hardware()
ROUND = Technology(
    "round",
    "Numbers that are easy to add up.",
    logic_um2={"array": Formula({"1": 2e6})},
    logic_ns=Formula({"1": 4}),
    after_sram_ns=Formula({"1": 2}),
    macros=(Macro("byte", 4096, 8, 2, 1000, access_ns=8, read_pj=3, write_pj=5, leakage_uw=0),),
    energy=EnergyCosts(
        event_pj={
            "array": Formula({"macs": 2}),
            "vector": Formula({"vector_ops": 10}),
            "control": Formula({"instructions": 100}),
            "scratchpad": Formula(
                {"scratchpad_reads*window_bytes": 1, "scratchpad_writes*window_bytes": 1}
            ),
        },
        clock_pj={"array": Formula({"cycles*block_mm2": 100})},
        external_byte_pj=50,
        leakage_mw_per_mm2=0.5,
        idle_clock_fraction=0.1,
    ),
)


SIZES = {name: knob for name, knob in KNOBS.items() if name not in OPTIONAL_KNOBS}


@pytest.mark.parametrize("knob", SIZES)
def test_every_knob_but_the_memorys_changes_the_area(knob):
    technology, base = load_technology(), Hardware(vector_lanes=8, banks=16)
    larger = stepped(base, knob)
    growth_mm2 = cost.area(larger, technology).total_mm2 - cost.area(base, technology).total_mm2
    assert growth_mm2 == 0 if knob in MEMORY_KNOBS else growth_mm2 > 0


@pytest.mark.parametrize("name", shipped_names())
def test_a_shipped_technology_gives_sane_figures_for_any_machine(name):
    technology = load_technology(name)
    assert "fitted to Yosys" in technology.basis
    smallest = Hardware(**{knob: limits.low for knob, limits in SIZES.items()})
    largest = Hardware(**{knob: limits.high for knob, limits in SIZES.items()})
    low, high = (cost.area(each, technology) for each in (smallest, largest))
    for hardware in (smallest, largest, *(random_hardware(seed, 128) for seed in range(50))):
        found = cost.area(hardware, technology)
        assert 0 < low.logic_mm2 <= found.logic_mm2 <= high.logic_mm2
        assert found.blocks.keys() == high.blocks.keys()
        assert min(found.blocks.values()) > 0
        if name != "ecp5":
            assert 0.5 < technology.clock_mhz(hardware) / technology.clock_mhz(REF16) < 1.5
        elif cost.fits(hardware, device("ecp5-85f")):  # Its clock falls as the part fills.
            assert 15 < technology.clock_mhz(hardware) < 80


def test_the_scratchpad_is_between_the_best_and_the_worst_macro_per_bit():
    # The library's single-port macros of 256 words or more take 3.58 to 8.57 µm² a bit.
    blocks = cost.area(REF16, load_technology()).blocks
    assert 3.58 < blocks["scratchpad_sram"] * 1e6 / (256 * 1024 * 8) < 8.57


def test_the_clock_is_the_slower_of_logic_and_sram():
    assert ROUND.clock_mhz(REF16) == 100
    assert dataclasses.replace(ROUND, logic_ns=Formula({"rows": 1.25})).clock_mhz(REF16) == 50


def test_a_clock_is_accepted_up_to_the_highest_that_closes():
    assert [cost.check_clock(REF16, ROUND, mhz) for mhz in (None, 100, 25)] == [100, 100, 25]
    with pytest.raises(UserError, match=r"100\.1 MHz does not close.*--clock-mhz 100 or less"):
        cost.check_clock(REF16, ROUND, 100.1)
    for mhz in (0, -5, 1e-320, float("nan")):
        with pytest.raises(UserError, match="above zero"):
            cost.check_clock(REF16, ROUND, mhz)


def test_energy_is_events_times_their_costs():
    events = Events(
        instructions=3,
        instruction_words=7,
        macs=1000,
        vector_ops=70,
        scratchpad_reads=10,
        scratchpad_writes=1,
        accumulator_writes=16,
        inputs_beats=4,
    )
    energy = cost.energy_of(events, 500, REF16, ROUND, clock_mhz=50)
    expected_pj = {
        "array": 2000,
        "vector": 700,
        "scratchpad": 32 * (10 * 3 + 5 + 11),
        "accumulator": 16 * 4 * 5,
        "control": 300 + 7 * 16 * (3 + 5 + 3),
        "external": 4 * 16 * 50,
        "clock": 500 * 200,
        "leakage": 10_000,  # 1 mW for 10 µs
    }
    assert energy.blocks == pytest.approx({name: pj / 1e6 for name, pj in expected_pj.items()})
    assert energy.total_uj == pytest.approx(sum(expected_pj.values()) / 1e6)


def test_idle_power_is_leakage_and_part_of_the_clock():
    idle_mw = 1 + 0.1 * 20
    assert cost.idle_power_mw(REF16, ROUND) == pytest.approx(idle_mw)
    assert cost.running_power_mw(80, cycles=100_000, clock_mhz=100) == pytest.approx(80)


def test_a_machine_fits_only_a_device_with_enough_of_everything():
    small = Hardware(rows=8, cols=8, vector_lanes=4, scratchpad_kib=64)
    assert cost.fits(small, device("ecp5-85f"))
    assert not cost.fits(small, device("ecp5-25f"))
    assert any("luts of 83,640" in each for each in cost.shortages(REF16, device("ecp5-85f")))


def test_a_device_needs_a_technology_of_its_family():
    with pytest.raises(UserError, match="not an FPGA family"):
        cost.fits(REF16, device("ecp5-85f"), load_technology())
    with pytest.raises(UserError, match="describes xc7"):
        cost.fits(REF16, device("ecp5-85f"), load_technology("xc7"))
