"""Cycle counts against the peers' published ones. They are exact, so these are not timed tests."""

import runpy
import statistics
from pathlib import Path

import pytest

import diastole
from diastole.compiler.pipeline import compile_workload
from diastole.compiler.workloads.catalog import build
from diastole.dsa.hardware import PRESETS
from tests.machines import TINY

PEERS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "peers.py"))


def speed_ups(contests, machine):
    return [c.peer_cycles / compile_workload(c.workload, PRESETS[machine]).cycles for c in contests]


@pytest.mark.parametrize(
    ("name", "most"),
    [("resnet50", 16_556_848), ("resnet18", 7_498_251), ("bert-base-layer", 3_843_320)],
)
def test_large_networks_are_no_slower_than_in_the_first_release(name, most):
    assert compile_workload(build(name), PRESETS["ref16"]).cycles <= most


def test_single_layers_beat_the_best_mappings_for_gemmini():
    ratios = speed_ups(PEERS["gemmini_layers"](), "ref16")
    assert min(ratios) >= 1 / 1.02
    assert statistics.geometric_mean(ratios) >= 1.3


def test_mlperf_tiny_beats_the_estimates_for_an_ethos_u55(shared):
    ratios = speed_ups(PEERS["vela_models"](shared), "mcu16")
    assert min(ratios) > 1
    assert statistics.geometric_mean(ratios) >= 1.5


def test_mobilenet_v2_moves_half_the_bytes_depth_first():
    layers = compile_workload(build("mobilenet-v2"), PRESETS["ref16"]).layers
    assert sum(layer.bytes_loaded + layer.bytes_stored for layer in layers) <= 6_500_000


def tiny_runs(shared, hardware, **settings):
    return {
        model.name: diastole.simulate(model.workload, hardware, **settings)
        for model in PEERS["vela_models"](shared)
    }


def speed_up(runs, peer):
    return statistics.geometric_mean(PEERS[peer][name] / run.cycles for name, run in runs.items())


def test_edge16_beats_both_ethos_parts_in_half_of_mcu16s_area_and_energy(shared):
    ours, older = tiny_runs(shared, "edge16"), tiny_runs(shared, "mcu16")
    assert sum(run.cycles for run in ours.values()) <= 170_000
    assert speed_up(ours, "VELA_CYCLES") >= 2
    assert speed_up(ours, "VELA_U85_CYCLES") >= 1.45
    assert ours["kws"].area.total_mm2 <= 0.52 * older["kws"].area.total_mm2
    energy_uj, older_uj = (sum(r.energy.total_uj for r in each.values()) for each in (ours, older))
    assert energy_uj <= 0.55 * older_uj


def test_a_design_of_that_area_beats_an_ethos_u85_from_flash(shared):
    hardware = PRESETS["edge16"].replace(scratchpad_kib=96, banks=12, vector_lanes=8)
    runs = tiny_runs(shared, hardware, system="mcu-flash")
    assert speed_up(runs, "VELA_U85_FLASH_CYCLES") >= 1.35
    assert runs["kws"].area.total_mm2 <= 0.52 * diastole.simulate("fir", "mcu16").area.total_mm2
    for name, run in runs.items():
        assert run.cycles <= 1.15 * PEERS["VELA_U85_FLASH_CYCLES"][name]
        assert (run.traffic["flash"]["bytes_written"], run.setup_cycles) == (0, 0)


@pytest.mark.verify
def test_a_design_of_ref16s_area_runs_mobilenet_v2_in_850_000_cycles():
    hardware = PRESETS["ref16"].replace(
        rows=32,
        cols=32,
        vector_lanes=16,
        scratchpad_kib=160,
        banks=10,
        accumulator_kib=32,
        queue_depth=4,
        instruction_kib=2,
        clock_gating=True,
        filter_mode=True,
        single_port_accumulator=True,
        single_port_queues=True,
        early_start=True,
    )
    run = diastole.simulate("mobilenet-v2", hardware, effort=1)
    assert run.cycles <= 850_000
    assert run.area.total_mm2 <= diastole.simulate("fir", "ref16").area.total_mm2


def test_the_least_machine_takes_at_most_two_and_a_half_square_millimetres():
    least = TINY.replace(clock_gating=True, single_port_queues=True)
    assert diastole.simulate("fir", least).area.total_mm2 <= 2.5


@pytest.mark.verify
def test_effort_0_is_within_5_percent_of_the_best(shared):
    cases = [(build(name), "ref16") for name in ("resnet50", "resnet18")]
    cases += [(contest.workload, "mcu16") for contest in PEERS["vela_models"](shared)]
    for workload, machine in cases:
        fast, best = (compile_workload(workload, PRESETS[machine], effort=e) for e in (0, 2))
        assert fast.cycles <= 1.05 * best.cycles, workload.name
