"""The generated file: its ports, its SRAM wrappers, lint, and what each knob does to it."""

import os
import re
import subprocess

import pytest

import diastole
from diastole import dsl
from diastole.compiler.pipeline import compile_workload
from diastole.compiler.workloads.catalog import build
from diastole.dsa.hardware import KNOBS, MEMORY_KNOBS, PRESETS, Hardware
from diastole.dsa.memories import memories
from diastole.rtl import names
from diastole.rtl.verilog import TOP_MODULE, generate
from diastole.sim.verilator import toolchain
from diastole.sim.verilator.build import cached_verilog
from tests.machines import FEATURED, SMALL, TINY, stepped

BASE = TINY.replace(rows=4, cols=4, scratchpad_kib=8, banks=4, memory_bytes_per_cycle=2)
FREE_KNOBS = ("clock_gating", "axi_address_bits")
SYSTEM_KNOBS = ("ordered_bus", "max_burst_beats")
"""These cost cycles only on a memory system."""


def without_and_with(knob):
    base = stepped(BASE, "window_bytes") if knob == "second_shadow" else BASE
    return base, stepped(base, knob)


def logic(verilog):
    """Without what differs whatever the knobs do: the banner and the hardware id."""
    body = re.sub(r"//.*", "", verilog)
    return re.sub(r"module \w+_registers\(.*?endmodule", "", body, flags=re.S)


def lint(*arguments):
    tools = toolchain.require(print)
    result = subprocess.run(
        [tools.verilator, "--lint-only", "--quiet", *arguments],
        env=os.environ | {"VERILATOR_ROOT": str(tools.root)},
        capture_output=True,
        text=True,
    )
    return result.returncode, result.stderr


@pytest.fixture(scope="module")
def base_verilog():
    return cached_verilog(TINY, print).decode()


@pytest.fixture(scope="module")
def workload():
    return build("ds-cnn")


@pytest.mark.verify
@pytest.mark.parametrize("knob", [knob for knob in KNOBS if knob not in MEMORY_KNOBS])
def test_each_knob_changes_the_logic(knob):
    before, after = without_and_with(knob)
    assert logic(generate(after)) != logic(cached_verilog(before, print).decode())


@pytest.mark.verify
def test_the_memory_knobs_leave_the_verilog_as_it_is(base_verilog):
    assert generate(TINY.replace(memory_latency=999, memory_bytes_per_cycle=0.5)) == base_verilog


@pytest.mark.parametrize("knob", [knob for knob in KNOBS if knob not in SYSTEM_KNOBS])
def test_each_knob_changes_the_cycles_unless_it_is_free(knob, workload):
    if knob == "runtime_addresses":
        rows = dsl.input("rows", (3,), dsl.i32)
        workload = dsl.Workload(dsl.gather(dsl.input("x", (50, 16), dsl.i8), rows))
    before, after = (compile_workload(workload, each).cycles for each in without_and_with(knob))
    assert (before == after) == (knob in FREE_KNOBS)


def test_shorter_bursts_cost_cycles_where_each_has_a_price(workload):
    long, short = (
        diastole.compile(workload, BASE.replace(max_burst_beats=beats), system="qspi-psram").cycles
        for beats in (256, 16)
    )
    assert long < short


def test_the_ports_are_a_clock_a_reset_an_interrupt_and_two_buses(base_verilog):
    ports = set(
        re.search(rf"module {TOP_MODULE}\((.*?)\);", base_verilog, re.S)[1]
        .replace(",", " ")
        .split()
    )
    assert {port for port in ports if not port.startswith(("m_axi_", "s_axi_"))} == {
        "clk",
        "rst",
        "irq",
    }
    for bus in ("m_axi", "s_axi"):
        for channel in ("aw", "w", "b", "ar", "r"):
            assert {f"{bus}_{channel}valid", f"{bus}_{channel}ready"} <= ports


def test_the_srams_are_those_that_the_cost_model_prices():
    verilog = cached_verilog(SMALL, print).decode()
    wrappers = dict(re.findall(r"module (diastole_sram_\w+) \((.*?)endmodule", verilog, re.S))
    assert set(wrappers) == {sram.module for sram in memories(SMALL)}
    for sram in memories(SMALL):
        assert f"reg [{sram.bits - 1}:0] words [0:{sram.words - 1}]" in wrappers[sram.module]
        holder = "diastole_finisher" if sram.name == "table" else sram.module
        assert len(re.findall(rf"^ +{holder} ", verilog, re.M)) == sram.count


def test_no_register_relies_on_an_initial_value(base_verilog):
    assert re.findall(r"^ *reg (.*) = ", base_verilog, re.M) == []


def test_every_name_is_plain_and_the_header_has_the_knobs_and_the_licence(base_verilog):
    assert not re.search(r"[\\$](?!signed)", base_verilog)
    header = base_verilog.partition("module")[0]
    assert "SPDX-License-Identifier: Apache-2.0" in header and "cols = 2" in header


def test_a_renamed_identifier_never_meets_another():
    assert names.plain(r"wire a_1, \a$1 , \a.1 , \real ;") == "wire a_1, a_1_, a_1__, real_;"


def test_two_machines_with_prefixes_elaborate_together(base_verilog, tmp_path):
    (tmp_path / "a.v").write_text(names.prefixed(base_verilog, "left"))
    (tmp_path / "b.v").write_text(names.prefixed(cached_verilog(SMALL, print).decode(), "right"))
    (tmp_path / "both.v").write_text("module both; left_top a (); right_top b (); endmodule\n")
    assert lint("-Wno-PINMISSING", *sorted(tmp_path.iterdir())) == (0, "")


def verify(name, hardware):
    return pytest.param(hardware, id=name, marks=pytest.mark.verify)


@pytest.mark.parametrize(
    "hardware",
    [
        pytest.param(TINY, id="tiny"),
        pytest.param(SMALL, id="small"),
        pytest.param(FEATURED, id="featured"),
        verify("ref16", PRESETS["ref16"]),
        verify("64x64", Hardware(rows=64, cols=64, scratchpad_kib=4096, bus_bytes=64)),
    ],
)
def test_verilator_lint_has_nothing_to_say(hardware, tmp_path):
    source = tmp_path / f"{TOP_MODULE}.v"
    source.write_bytes(cached_verilog(hardware, print))
    assert lint(source) == (0, "")
