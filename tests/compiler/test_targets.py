"""Cycle counts against the peers' published ones. They are exact, so these are not timed tests."""

import runpy
import statistics
from pathlib import Path

import pytest

from diastole.compiler.pipeline import compile_workload
from diastole.compiler.workloads.catalog import build
from diastole.dsa.hardware import PRESETS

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


def test_edge16_is_twice_an_ethos_u55_on_mlperf_tiny(shared):
    contests = PEERS["vela_models"](shared)
    ratios = speed_ups(contests, "edge16")
    assert sum(c.peer_cycles / ratio for c, ratio in zip(contests, ratios, strict=True)) <= 170_000
    assert statistics.geometric_mean(ratios) >= 2


@pytest.mark.verify
def test_effort_0_is_within_5_percent_of_the_best(shared):
    cases = [(build(name), "ref16") for name in ("resnet50", "resnet18")]
    cases += [(contest.workload, "mcu16") for contest in PEERS["vela_models"](shared)]
    for workload, machine in cases:
        fast, best = (compile_workload(workload, PRESETS[machine], effort=e) for e in (0, 2))
        assert fast.cycles <= 1.05 * best.cycles, workload.name
