import dataclasses

import pytest

from diastole.dsa.errors import UserError
from diastole.dsa.hardware import PRESETS
from diastole.dsa.system import BUFFERS, Memory, System
from diastole.dsa.system_file import SYSTEMS, apply_system, load_system
from diastole.dsa.system_fit import check_fits, occupancy
from tests.machines import SMALL
from tests.sim.programs import BYTES, program

CLEAN = """\
version = 1

[memory.rom]
holds = ["program", "constants"]
size_mib = 2
writable = false
latency_ns = 101
gb_per_s = 0.05
outstanding_bursts = 1
burst_ns = 70
pj_per_byte = 700

[memory.ram]
holds = ["workspace", "inputs", "outputs"]
size_kib = 512
latency_cycles = 9
bytes_per_cycle = 4
shared_bandwidth = true
"""


@pytest.fixture
def load(tmp_path):
    def load_text(text, encoding="utf-8"):
        path = tmp_path / "board.toml"
        path.write_bytes(text.encode(encoding))
        return load_system(path)

    return load_text


def test_physical_units_are_converted_at_the_clock(load):
    rom = Memory(
        name="rom",
        holds=("program", "constants"),
        size_bytes=2 << 20,
        writable=False,
        latency_cycles=21,
        bytes_per_cycle=0.25,
        outstanding_bursts=1,
        burst_cycles=14,
        pj_per_byte=700,
    )
    ram = Memory(
        name="ram",
        holds=("workspace", "inputs", "outputs"),
        size_bytes=512 << 10,
        latency_cycles=9,
        bytes_per_cycle=4,
        shared_bandwidth=True,
    )
    assert load(CLEAN).at(200) == System("board", (rom, ram))
    assert load(CLEAN).at(400).memories[1] == ram


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("version = 1", ""),
        ("version = 1", 'version = "1"'),
        ("\n", "\r\n"),
        ("= 101", '= "101"'),
        ("= 9", "= 9.0"),
        ("= false", '= "False"'),
        ("= true", "= 1"),
        ('["program", "constants"]', '"constants, program"'),
        ('"inputs"', '" Inputs"'),
    ],
)
def test_a_file_as_people_type_it_gives_the_clean_result(load, clean, typed):
    assert load(CLEAN.replace(clean, typed), "utf-8-sig") == load(CLEAN)


@pytest.mark.parametrize(
    ("clean", "typed", "complaint"),
    [
        ("version = 1", "version = 2", "reads only version = 1"),
        ("[memory.rom]", "[memories.rom]", r"such as \[memory.flash\]"),
        ("latency_ns", "latency", "Use latency_cycles or latency_ns"),
        ("gb_per_s", "bandwidth", "Use bytes_per_cycle or gb_per_s"),
        ("writable", "writeable", "Did you mean 'writable'"),
        ("= 101", '= "101 ns"', r"\[memory.rom\]: latency_ns = '101 ns': it must be a number"),
        ("= 0.05", "= nan", "gb_per_s = nan"),
        ("= 0.05", "= 0.05\nbytes_per_cycle = 1", "both bytes_per_cycle and gb_per_s"),
        ("latency_cycles = 9", "", "needs latency_cycles or latency_ns"),
        ("bursts = 1", "bursts = 0", "outstanding_bursts = 0"),
        ('"constants"', '"weights"', "'weights', which is no region"),
        ('"inputs", ', "", "no memory holds the inputs"),
        ('"inputs"', '"inputs", "program"', "rom and ram both hold the program"),
        ("size_kib = 512", "writable = false", "not writable, but holds the workspace"),
    ],
)
def test_a_wrong_file_is_refused_with_the_cause(load, clean, typed, complaint):
    with pytest.raises(UserError, match=f"board.toml: .*{complaint}"):
        load(CLEAN.replace(clean, typed))


def test_a_memory_too_slow_to_follow_at_a_clock_is_refused(load):
    with pytest.raises(UserError, match="waits 5,000 cycles"):
        load(CLEAN.replace("= 101", "= 5000")).at(1000)
    with pytest.raises(UserError, match="the least is 1/256"):
        load(CLEAN.replace("0.05", "0.001")).at(1000)


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(UserError, match="Did you mean 'mcu-flash'"):
        load_system("mcu_flash")


@pytest.mark.parametrize("name", SYSTEMS)
@pytest.mark.parametrize("clock_mhz", [25, 2000])
def test_each_shipped_system_applies_at_any_usual_clock(name, clock_mhz):
    hardware, _ = apply_system(name, PRESETS["mcu16"], clock_mhz)
    assert all(hardware.system.holder(buffer).pj_per_byte for buffer in BUFFERS)


def test_mcu_flash_keeps_only_the_constants_in_flash():
    flash, sram = load_system("mcu-flash").at(123).memories
    assert (flash.name, flash.holds, flash.writable) == ("flash", ("constants",), False)
    assert (flash.bytes_per_cycle, flash.latency_cycles, flash.outstanding_bursts) == (1, 64, 2)
    assert (sram.name, sram.bytes_per_cycle, sram.latency_cycles) == ("sram", 8, 32)


def test_a_system_turns_on_the_knobs_that_it_needs_and_says_so(load):
    hardware, notes = apply_system(load(CLEAN), SMALL, 100)
    assert set(hardware.features) == {"paced_bursts", "ordered_bus"}
    assert "turns ordered_bus on, because reads and writes share the bandwidth of ram" in notes[1]
    assert apply_system(load(CLEAN), hardware, 100, ["ordered_bus"]) == (hardware, ())


def test_one_plain_memory_needs_no_knob(load):
    text = f"[memory.ram]\nholds = {list(BUFFERS)}\nlatency_ns = 0\ngb_per_s = 1"
    hardware, notes = apply_system(load(text), SMALL, 100)
    assert (hardware.identity, notes) == (SMALL.identity, ())


@pytest.mark.parametrize("knob", ["paced_bursts", "memory_latency"])
def test_a_setting_that_contradicts_the_system_is_refused(knob):
    with pytest.raises(UserError, match=f"{knob}.* Leave"):
        apply_system("mcu-flash", SMALL, 100, fixed=[knob])


def test_a_program_must_fit_each_memory(load):
    def placed(size_kib):
        hardware, _ = apply_system(load(CLEAN.replace("512", str(size_kib))), SMALL, 100)
        return dataclasses.replace(program(), hardware=hardware)

    assert occupancy(placed(1))["ram"] == 3 * BYTES
    check_fits(placed(0.75))
    with pytest.raises(UserError, match=r"768 bytes of ram \(workspace 256, .* has 640. A larger"):
        check_fits(placed(0.625))
