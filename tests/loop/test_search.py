import csv
import json
import shlex
import sqlite3
from dataclasses import replace

import numpy as np
import pytest

from diastole.dsa import cost
from diastole.dsa.cost.devices import device
from diastole.dsa.cost.technology_file import load_technology
from diastole.dsa.errors import MismatchError, UserError
from diastole.dsa.hardware import Hardware
from diastole.dsa.hardware_file import load_hardware
from diastole.loop.search import sweep
from diastole.loop.study import Limits, StudyWorkload
from diastole.loop.summary import load_result
from tests.loop.synthetic import LAYERS, layer_cycles, study

SMALL = {"rows": (4, 8, 16), "cols": (4, 16), "bus_bytes": (4, 16)}


def area_mm2(**knobs):
    return cost.area(Hardware(**knobs), load_technology()).total_mm2


def machines(points):
    return [point.hardware for point in points]


def test_a_sweep_scores_each_legal_combination_in_order_and_counts_the_rest(run):
    result = run(study(vary={"cols": (4, 8), "vector_lanes": (4, 8)}), command=sweep)
    assert [(m.cols, m.vector_lanes) for m in machines(result.points)] == [(4, 4), (8, 4), (8, 8)]
    assert result.setup.skipped == {"illegal": 1}
    for point in result.points:
        assert point.cycles == sum(layer_cycles(point.hardware, *s) for s in LAYERS["deep"])
        assert point.area_mm2 == pytest.approx(sum(point.area_blocks.values()))


@pytest.mark.parametrize(
    "objectives", [["energy"], ["cycles", "area"], ["latency", "area", "power"]]
)
def test_the_front_is_what_nothing_beats(run, objectives):
    result = run(study(vary=SMALL, objectives=objectives), command=sweep)
    rows = {p.index: [p.objective(name) for name in objectives] for p in result.points}
    unbeaten = {
        index
        for index, row in rows.items()
        if not any(other != row and all(map(float.__le__, other, row)) for other in rows.values())
    }
    assert {point.index for point in result.front} == unbeaten
    assert result.recommendation in result.front


def test_the_front_is_recompiled_and_a_spread_of_it_runs_on_rtl(run):
    result = run(study(budget=40, verify=3))
    assert {point.effort for point in result.points} == {0}
    assert all(p.effort == 1 and p.cycles < result.points[p.index].cycles for p in result.front)
    checked = [i for i, point in enumerate(result.front) if point.rtl_cycles == point.cycles]
    assert len(checked) == 3 < len(result.front)
    assert checked[0] < len(result.front) / 2 < checked[-1]
    assert result.recommendation.rtl_cycles


def test_a_design_that_meets_the_limit_only_at_the_fronts_effort_is_found(run):
    shapes = study(vary={"rows": (4, 8, 16)}, objectives=["area"])
    middle = next(point for point in run(shapes).points if point.hardware.rows == 8)
    result = run(replace(shapes, limits=Limits(max_latency_ms=0.97 * middle.latency_ms)))
    assert (result.recommendation.index, result.recommendation.effort) == (middle.index, 1)


def test_the_rtl_engine_measures_every_point(run):
    result = run(study(engine="rtl", budget=4))
    assert all(p.rtl_cycles == p.cycles for p in (*result.points, *result.front))


@pytest.mark.parametrize(("rtl", "words"), [("wrong", "values differ"), ("late", "RTL took")])
def test_a_mismatch_withdraws_the_recommendation_and_keeps_the_study(run, tmp_path, rtl, words):
    before = run(study())
    assert (tmp_path / "study/recommended.toml").exists()
    result = run(study(verify=1), rtl=rtl)
    assert result.recommendation is None
    assert not (tmp_path / "study/recommended.toml").exists()
    assert load_result(tmp_path / "study").points == before.points
    with pytest.raises(MismatchError, match=f"{words}.*--engine rtl"):
        result.check()


def test_without_verilator_the_front_stands_unless_a_check_was_asked_for(run):
    result = run(study(verify=None), rtl="missing")
    assert result.recommendation.rtl_cycles is None
    assert "Verilator is not installed" in result.setup.notes[0]
    with pytest.raises(UserError, match="Verilator"):
        run(study(verify=1), rtl="missing")


@pytest.mark.parametrize("strategy", ["random", "bayes", "neural"])
@pytest.mark.parametrize("rows", [(8,), (2, 4, 8, 16, 32)])
def test_a_space_smaller_than_the_budget_ends_early(run, strategy, rows):
    vary = {"rows": rows, "bus_bytes": (4, 8)[: len(rows)]}
    result = run(study(vary=vary, strategy=strategy, budget=50))
    assert len(set(machines(result.points))) == len(result.points) == result.setup.space_size


def test_over_area_designs_cost_no_evaluation(run):
    limit_mm2 = area_mm2(rows=8, cols=8, scratchpad_kib=128, accumulator_kib=16)
    result = run(study(limits=Limits(max_area_mm2=limit_mm2)))
    assert len(result.points) == 12
    assert max(point.area_mm2 for point in result.points) <= limit_mm2
    assert result.setup.skipped["area"] > 0


def test_a_tight_area_limit_finds_its_corner_of_the_default_space(run):
    smallest = {"rows": 4, "cols": 4, "scratchpad_kib": 16, "accumulator_kib": 2, "banks": 4}
    limit_mm2 = area_mm2(**smallest, vector_lanes=2, bus_bytes=4, queue_depth=4, instruction_kib=1)
    result = run(study(vary={}, budget=2, limits=Limits(max_area_mm2=limit_mm2)))
    assert len(result.points) == 2
    assert result.recommendation.area_mm2 <= limit_mm2


def test_an_impossible_area_names_the_smallest_design(run):
    with pytest.raises(UserError, match=r"area binds.*rows=4 cols=4 .*limit 0.01 mm²"):
        run(study(vary=SMALL, limits=Limits(max_area_mm2=0.01)))


def test_an_impossible_latency_names_the_limit_and_the_fastest_design(run):
    result = run(study(vary=SMALL, limits=Limits(max_latency_ms=1e-6, max_power_mw=1e9)))
    assert not result.front
    assert result.nearest.index == min(result.points, key=lambda point: point.latency_ms).index
    with pytest.raises(UserError, match=r"latency of deep binds.*rows=16 cols=16"):
        result.check()


def test_a_device_keeps_the_search_within_its_resources(run):
    result = run(study(device="ecp5-85f"))
    assert result.setup.technology == "ecp5"
    assert result.setup.arguments == ("--device", "ecp5-85f")
    assert result.setup.skipped["device"] > 0
    assert all(cost.fits(point.hardware, device("ecp5-85f")) for point in result.points)


def test_a_clock_that_nothing_closes_is_refused(run):
    with pytest.raises(UserError, match="clock binds"):
        run(study(vary=SMALL, clock_mhz=1e5))


def test_weights_and_rates_give_sums_and_power(run):
    workloads = StudyWorkload("deep", rate_hz=10), StudyWorkload("wide", rate_hz=5, weight=2)
    (point,) = run(study(*workloads, vary={"rows": [8]}, clock_mhz=10)).points
    deep, wide = point.workloads
    assert point.cycles == 10 * deep.cycles + 2 * wide.cycles
    assert deep.latency_ms == pytest.approx(deep.cycles / 10e3)
    busy = (10 * deep.cycles + 5 * wide.cycles) / 10e6
    idle_mw = cost.idle_power_mw(point.hardware, load_technology(), 10)
    running_mw = (10 * deep.energy_uj + 5 * wide.energy_uj) / 1e3
    assert point.power_mw == pytest.approx(running_mw + (1 - busy) * idle_mw)


def test_a_lone_workload_with_a_rate_is_reported_by_the_run(run):
    (point,) = run(study(StudyWorkload("deep", rate_hz=10), vary={"rows": [8]})).points
    assert point.cycles == sum(layer_cycles(point.hardware, *shape) for shape in LAYERS["deep"])


def test_rates_must_fit_in_the_time(run):
    result = run(study(StudyWorkload("deep", rate_hz=1e9), budget=2))
    assert "duty cycle binds" in result.reason


def test_a_workloads_own_latency_limit_overrides_the_studys(run):
    workloads = StudyWorkload("deep", max_latency_ms=7), "wide"
    (point,) = run(study(*workloads, budget=1, limits=Limits(max_latency_ms=3))).points
    assert [(u.limit, u.allowed) for u in point.usage] == [
        ("latency of deep", 7),
        ("latency of wide", 3),
    ]


def test_a_limit_moves_the_recommendation_to_spend_it(run):
    two = study(objectives=["cycles", "area"], vary=SMALL)
    roomy = run(replace(two, limits=Limits(max_area_mm2=1e4)), command=sweep)
    assert roomy.recommendation.cycles == min(point.cycles for point in roomy.points)
    patient = run(replace(two, limits=Limits(max_latency_ms=1e4)), command=sweep)
    assert patient.recommendation.area_mm2 == min(point.area_mm2 for point in patient.points)


def test_neighbours_differ_from_the_recommendation_in_one_step(run):
    result = run(study(budget=3, max_steps=400))
    centre = result.recommendation.hardware
    assert len(result.points) == 3
    assert len(result.neighbours) >= len(result.setup.vary)
    for point in result.neighbours:
        assert sum(getattr(point.hardware, k) != getattr(centre, k) for k in result.setup.vary) == 1


def test_a_compiler_failure_is_shown_with_its_command_and_never_scored(run):
    result = run(study(vary={"rows": (4, 8), "dataflow": ["is"]}), crash_rows=4)
    assert [point.hardware.rows for point in result.points] == [8]
    (failure,) = result.failures
    words = shlex.split(failure.command)
    assert words[:3] == ["diastole", "simulate", "my deep.py"]
    assert {"rows=4", "is"} <= set(words)
    assert failure.command in run.said
    with pytest.raises(UserError, match="ZeroDivisionError"):
        run(study(vary={"rows": [4]}), "other", crash_rows=4).check()


def test_the_files_hold_the_result_and_no_formula(run, tmp_path):
    result = run(study("deep", "wide"))
    folder = tmp_path / "study"
    saved = json.loads((folder / "result.json").read_text())
    assert [p["cycles"] for p in saved["points"]] == [point.cycles for point in result.points]
    assert load_result(folder) == result
    assert load_hardware(folder / "recommended.toml") == result.recommendation.hardware
    assert [load_hardware(folder / p["hardware_file"]) for p in saved["front"]] == machines(
        result.front
    )
    tables = {
        name: list(csv.DictReader((folder / f"{name}.csv").read_text().splitlines()))
        for name in ("points", "front", "layers")
    }
    assert [len(rows) for rows in tables.values()] == [12, len(result.front), 12 * 6]
    for row in tables["layers"]:
        assert row["layer"].startswith("'=")
        assert int(row["array_cycles"]) + int(row["fetch_cycles"]) == int(row["cycles"])


def test_the_same_command_evaluates_nothing_again(run):
    first = run(study(verify=2))
    assert run(study(verify=2)) == first
    assert run.journal == []
    assert "Raise --budget" not in run.said


@pytest.mark.parametrize("strategy", ["random", "bayes", "neural"])
def test_a_raised_budget_continues_into_the_uninterrupted_study(run, strategy):
    whole = run(study(strategy=strategy, budget=12), "whole")
    run(study(strategy=strategy, budget=10))
    resumed = run(study(strategy=strategy, budget=12))
    assert (resumed.points, resumed.front) == (whole.points, whole.front)


def test_numpys_integers_are_settings_like_any_other(run):
    result = run(study(budget=np.int64(3), seed=np.int32(1), vary={"rows": 2 ** np.arange(2, 5)}))
    assert repr(result).startswith("<Result: 3 points")


def test_another_seed_is_another_study(run):
    assert machines(run(study(seed=1)).points) != machines(run(study(seed=2)).points)


def test_a_changed_limit_reuses_the_scores(run):
    first = run(study())
    limit_mm2 = sorted(point.area_mm2 for point in first.points)[5]
    second = run(study(limits=Limits(max_area_mm2=limit_mm2)))
    assert [p.cycles for p in second.points] == [p.cycles for p in first.points]
    assert max(point.area_mm2 for point in second.front) <= limit_mm2
    assert "Raise --budget" in run.said


def test_a_limit_below_every_evaluated_design_searches_on(run):
    first = run(study(budget=1))
    result = run(study(budget=1, limits=Limits(max_area_mm2=first.points[0].area_mm2 * 0.9)))
    assert result.recommendation.index == 1


def test_a_narrowed_space_drops_the_designs_outside_it(run):
    run(study(vary=SMALL))
    result = run(study(vary={**SMALL, "rows": (4,)}))
    assert [point.hardware.rows for point in result.points] == [4] * 4


def test_changed_sources_are_noticed_and_old_scores_not_used(run):
    run(study())
    evaluations = len(run.journal)
    run(study(), version="2")
    assert len(run.journal) == evaluations
    assert "changed" in run.said


def test_a_store_of_another_version_or_kind_is_refused(run, tmp_path):
    run(study(budget=1))
    path = tmp_path / "study/study.db"
    connection = sqlite3.connect(path)
    connection.execute("PRAGMA user_version = 99")
    connection.close()
    with pytest.raises(UserError, match="version 99"):
        run(study())
    path.write_text("not a database, but long enough to be taken for a damaged one")
    with pytest.raises(UserError, match=r"study\.db.*Remove it"):
        load_result(path.parent)
    with pytest.raises(UserError, match="no study here"):
        load_result(tmp_path)
    with pytest.raises(UserError, match="cannot keep a study"):
        run(study(), "study/study.db")
