"""Studies on a stated memory system, with the real compiler."""

from dataclasses import replace

import numpy as np
import pytest

import diastole
from diastole import dsl
from diastole.dsa.cost.technology_file import load_technology
from diastole.loop.problem import load_problem
from tests.loop.test_folder import RELEASED
from tests.machines import SMALL

DENSE = "matmul:m=1,n=64,k=64"
QUICK = {"hardware": SMALL, "verify": 0, "jobs": 1}
SYSTEM = """
[memory.flash]
holds = ["program", "constants"]
writable = false
latency_ns = 200
gb_per_s = 0.1

[memory.sram]
holds = ["workspace", "inputs", "outputs"]
latency_cycles = 4
bytes_per_cycle = 8
size_kib = 40
"""


@pytest.fixture
def system(tmp_path):
    (tmp_path / "board.toml").write_text(SYSTEM)
    return tmp_path / "board.toml"


def dense(name="dense"):
    weights = dsl.constant(np.random.default_rng(0).integers(-127, 128, (64, 64), np.int8))
    return dsl.Workload(dsl.einsum("k,nk->n", dsl.input("x", (64,), dsl.i8), weights), name=name)


def test_each_design_meets_the_system_at_its_own_clock_as_simulate_does(system):
    workload = dense()
    result = diastole.sweep(workload, vary={"scratchpad_kib": [24, 2048]}, system=system, **QUICK)
    assert len({point.clock_mhz for point in result.points}) == 2
    assert "use the objective latency" in " ".join(result.setup.notes)
    for point in result.points:
        flash = point.hardware.system.holder("constants")
        assert flash.bytes_per_cycle == pytest.approx(100 / point.clock_mhz)
        run = diastole.simulate(workload, point.design.hardware, system=system).to_json()
        assert (point.cycles, point.traffic) == (run["cycles"], run["traffic"])
        assert point.traffic["flash"]["bytes_written"] == 0


def test_a_design_whose_workspace_does_not_fit_is_infeasible_with_the_reason(system, tmp_path):
    x = dsl.input("x", (128, 128), dsl.i8)
    large = dsl.einsum("ik,jk->ij", x, x, dtype=dsl.i8)
    workload = dsl.Workload(dsl.einsum("ik,jk->ij", large, large, dtype=dsl.i8))
    small, roomy = ({"vary": {"scratchpad_kib": [kib]}, "system": system} for kib in (24, 192))
    assert diastole.sweep(workload, **roomy, **QUICK).recommendation
    result = diastole.sweep(workload, tmp_path / "out", **small, **QUICK)
    with pytest.raises(diastole.UserError, match=r"use of sram .*workspace.* limit 40,960 bytes"):
        result.check()
    assert diastole.load_result(tmp_path / "out") == result


def test_resident_weights_are_set_up_once_unless_workloads_displace_each_other():
    settings = {"vary": {"resident_weights": [False, True]}, "system": "mcu-flash", **QUICK}
    streamed, resident = diastole.sweep(dense(), **settings).points
    assert streamed.setup_cycles == 0
    assert resident.cycles < streamed.cycles < resident.cycles + 2 * resident.setup_cycles
    _, displaced = diastole.sweep([dense(), dense("other")], **settings).points
    assert displaced.cycles == 2 * (resident.cycles + resident.setup_cycles)


@pytest.mark.parametrize(
    ("vary", "words"),
    [({"memory_latency": [4, 8]}, "describes the memory"), ({"paced_bursts": [0, 1]}, "needs")],
)
def test_a_knob_that_contradicts_the_system_is_refused(vary, words):
    with pytest.raises(diastole.UserError, match=words):
        diastole.sweep(DENSE, vary=vary, system="mcu-flash", **QUICK)


def default_axes(study):
    return set(study.space(load_problem(study).left_out).vary)


def test_the_default_space_holds_only_what_the_study_could_use():
    study = diastole.Study([dense()])
    assert {"filter_mode", "weight_coding"} <= default_axes(study)
    assert not {"resident_weights", "int4_weights", "runtime_addresses"} & default_axes(study)
    assert "resident_weights" in default_axes(replace(study, system="mcu-flash"))


def test_a_feature_without_a_price_is_left_out_and_refused_when_asked_for():
    technology = str(RELEASED / "technology.toml")
    unpriced = load_technology(technology).unpriced_features
    assert "filter_mode" in unpriced
    assert not default_axes(diastole.Study([DENSE], technology=technology)).intersection(unpriced)
    with pytest.raises(diastole.UserError, match="no price for filter_mode"):
        diastole.sweep(DENSE, vary={"filter_mode": [False, True]}, technology=technology, **QUICK)
