"""Stepping on from the winner, and the advice that comes of it."""

import math
import operator
from dataclasses import replace

import pytest

from diastole.dsa.errors import UserError
from diastole.dsa.hardware import Hardware
from diastole.loop.advice import advise_study
from diastole.loop.design import Design
from diastole.loop.report.study import caveats, sentences
from diastole.loop.search import sweep
from diastole.loop.space import Space
from diastole.loop.study import Limits
from diastole.loop.summary import load_result
from tests.loop.synthetic import LAYERS, study

STEPPING = study(budget=4, max_steps=200, limits=Limits(max_area_mm2=16))


def criterion(point):
    return point.cycles * point.energy_uj


@pytest.mark.parametrize("seed", [0, 1])
def test_steps_reach_the_best_of_the_space_and_no_neighbour_beats_it(run, seed):
    truth = run(replace(STEPPING, front_effort=1), "truth", command=sweep)
    result = run(replace(STEPPING, seed=seed))
    best = result.recommendation
    assert best.design == truth.recommendation.design
    assert len(result.points) == 4
    assert 0 < len(result.steps) < len(truth.points) / 2
    assert not result.setup.steps_cut_short
    assert {point.effort for point in result.neighbours if point.feasible} == {best.effort}
    assert any(not point.feasible for point in result.neighbours)
    for step, point in zip(advise_study(result).steps, result.neighbours, strict=True):
        (same,) = (p for p in result.at_effort(point.effort) if p.index == best.index)
        assert step.cycles_change == pytest.approx(point.cycles / same.cycles - 1)
    assert all(criterion(p) >= criterion(best) for p in result.neighbours if p.feasible)


def test_steps_that_are_cut_short_say_so_and_continue_from_their_scores(run, tmp_path):
    whole = run(STEPPING, "whole")
    evaluations = len(run.journal)
    short = run(replace(STEPPING, max_steps=10))
    assert len(short.steps) == 10
    assert "cut short after 10 designs" in " ".join(sentences(short))
    assert load_result(tmp_path / "study") == short
    assert run(STEPPING) == whole
    assert len(run.journal) <= evaluations - 10
    assert run(STEPPING) == whole
    assert run.journal == []


def test_steps_find_a_design_within_a_limit_that_the_budget_missed(run):
    fastest_ms = min(point.latency_ms for point in run(study(), "truth", command=sweep).points)
    tight = study(budget=2, limits=Limits(max_latency_ms=1.05 * fastest_ms))
    assert run(tight).recommendation is None
    assert run(replace(tight, max_steps=100)).recommendation.latency_ms <= 1.05 * fastest_ms


def test_advice_speaks_of_the_studys_objectives(run):
    result = run(study(vary={"rows": (4, 8, 16), "cols": (4, 8)}, objectives=["area", "power"]))
    advice = advise_study(result)
    said = " ".join(advice.findings)
    assert "area × power" in said  # noqa: RUF001
    assert "cycles" not in said
    best = result.recommendation
    for step, point in zip(advice.steps, result.neighbours, strict=True):
        assert step.change("power") == pytest.approx(point.power_mw / best.power_mw - 1)


def test_each_feature_of_the_recommendation_is_scored_without_it(run):
    lean = Hardware(single_port_accumulator=True)
    result = run(study(hardware=lean, vary={"rows": (4, 8)}))
    (without,) = result.ablations
    assert without.hardware == result.recommendation.hardware.replace(single_port_accumulator=False)
    (worth,) = advise_study(result).features
    assert (worth.knob, worth.before, worth.after) == ("single_port_accumulator", True, False)
    assert worth.area_change > 0
    assert "single_port_accumulator" in " ".join(sentences(result))


def test_a_feature_that_another_needs_goes_with_it(run):
    decoder = Hardware(int4_weights=True, second_shadow=True, vector_lanes=8)
    result = run(study(hardware=decoder, vary={"second_shadow": (True,), "rows": (4, 8)}))
    features = [(each.knob, each.along) for each in advise_study(result).features]
    assert features == [("int4_weights", {"second_shadow": False}), ("second_shadow", {})]
    assert "Leaving out int4_weights and second_shadow" in " ".join(advise_study(result).findings)


@pytest.mark.parametrize("strategy", ["bayes", "neural"])
def test_switches_and_choices_are_searched_by_every_strategy(run, strategy):
    vary = {
        "rows": (4, 8, 16),
        "single_port_accumulator": ("off", "on"),
        "dataflow": ("auto", "ws", "is"),
    }
    result = run(study(vary=vary, strategy=strategy, budget=10, max_steps=20))
    assert result.recommendation.hardware.single_port_accumulator


def test_a_limit_on_macs_is_met_by_construction_in_the_default_space(run):
    limits = Limits(max_macs=64, max_area_mm2=8)
    result = run(study(vary={}, budget=12, limits=limits))
    assert all(p.hardware.rows * p.hardware.cols <= 64 and p.area_mm2 <= 8 for p in result.points)
    assert len({point.hardware for point in result.points}) == 12


def test_nothing_is_recommended_when_most_work_is_on_the_host(run):
    macs = sum(map(math.prod, LAYERS["deep"]))
    partly = run(study(budget=2), "partly", host_macs=macs // 3)
    assert partly.recommendation.timed_share == pytest.approx(0.75)
    assert "for 75.0% of the MACs" in sentences(partly)[0]
    assert "cover 75.0%" in caveats(partly)[0]
    mostly = run(study(budget=2, max_steps=50), host_macs=macs + 1)
    assert (mostly.recommendation, mostly.steps) == (None, ())
    assert mostly.to_json()["points"][0]["host_macs"] == macs + 1
    with pytest.raises(UserError, match="most of deep runs on the host"):
        mostly.check()


def test_banks_come_and_go_at_one_size():
    vary = {"banks": [4, 5, 6, 8], "scratchpad_kib": [16, 20, 24, 28, 40]}
    space = Space(Design(Hardware(rows=4, cols=4)), vary)
    found = (space.design(place).hardware for place in space.traded((1, 1)))
    assert [(each.banks, each.scratchpad_kib) for each in found] == [(4, 16), (6, 24)]


def test_an_array_changes_its_shape_at_one_size():
    vary = {"rows": [4, 8, 16, 32], "cols": [4, 8, 16], "vector_lanes": [4, 8]}
    space = Space(Design(Hardware()), vary)
    found = (space.design(place).hardware for place in space.traded((1, 1, 1)))
    shapes = [(each.rows, each.cols, each.vector_lanes) for each in found]
    assert shapes == [(4, 16, 8), (16, 4, 4)]


def test_the_winners_area_is_also_shared_out_among_its_memories_in_other_ways(run):
    vary = {"scratchpad_kib": (16, 32, 64, 128, 256), "banks": (4, 8, 16)}
    vary["accumulator_kib"] = (4, 16, 64)
    asked = study(vary=vary, budget=2, max_steps=200, limits=Limits(max_area_mm2=20))
    truth, result = run(asked, "truth", command=sweep), run(asked)

    def sizes(points):
        machines = [point.hardware for point in points if point.feasible]
        return {(each.bank_bytes, each.banks, each.accumulator_kib) for each in machines}

    every = sizes(truth.points)
    largest = {a for a in every if not any(a != b and all(map(operator.le, a, b)) for b in every)}
    assert len(largest) > 1
    assert largest <= sizes(result.at_effort(0))
