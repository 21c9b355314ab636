"""What a release stored still opens, and what it offered is still there. See make.py."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import diastole
from tests.machines import SMALL
from tests.released import interface

RELEASE = Path(__file__).with_name("fe9e114")


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "release"))


def scores(points):
    return [(each["index"], each["cycles"], each["area_mm2"], each["energy_uj"]) for each in points]


def test_every_call_flag_key_and_column_is_still_offered(tmp_path, capfd):
    released = set((RELEASE / "interface.txt").read_text().splitlines())
    assert sorted(released.difference(interface.describe(tmp_path))) == []


def test_the_presets_keep_their_ids():
    for name, identity in map(str.split, (RELEASE / "ids.txt").read_text().splitlines()):
        assert diastole.load_hardware(name).identity == int(identity)


def test_the_hardware_and_technology_files_give_the_same_area(files):
    assert diastole.load_hardware("hardware.toml").identity == SMALL.identity
    run = diastole.simulate(interface.WORKLOAD, "hardware.toml", technology="technology.toml")
    assert run.area.total_mm2 == float(Path("area.txt").read_text())


def test_the_schedule_still_applies(files):
    compiled = diastole.compile("ds-cnn:width=8", "hardware.toml", schedule="schedule.toml")
    tiles = [line for line in Path("schedule.toml").read_text().splitlines() if "tile = " in line]
    assert [line for line in tiles if line not in compiled.emit("schedule")] == []
    run = diastole.simulate(compiled, inputs="network-inputs.npz")
    np.testing.assert_equal(run.outputs, dict(np.load("network-outputs.npz")))


@pytest.mark.parametrize("engine", ["model", "rtl"])
@pytest.mark.parametrize("name", ["network", "float"])
def test_a_compiled_folder_runs_with_the_same_outputs_and_cycles(files, name, engine):
    run = diastole.simulate(name, inputs=f"{name}-inputs.npz", engine=engine)
    np.testing.assert_equal(run.outputs, dict(np.load(f"{name}-outputs.npz")))
    assert run.cycles == int(Path(f"{name}-cycles.txt").read_text())


def test_a_compiled_folder_can_be_compiled_into_again(files):
    compiled = diastole.compile(interface.WORKLOAD, "mcu16")
    diastole.save_compiled(compiled, "network")
    assert diastole.simulate("network").cycles == compiled.cycles
    assert Path("network/graph.txt").read_text() == compiled.emit("graph")


def test_the_study_opens_with_its_points_and_is_reported(files):
    stored = json.loads(Path("study/result.json").read_text())
    opened = diastole.load_result("study").to_json()
    assert scores(opened["points"]) == scores(stored["points"])
    assert opened["recommendation"]["index"] == stored["recommendation"]["index"]
    assert diastole.report("study").read_text().rstrip().endswith("</html>")


def test_the_study_resumes(files):
    result = diastole.explore("study.toml", "study", budget=6, jobs=1)
    assert len(result.points) >= 6
    assert diastole.load_hardware("study/recommended.toml") == result.recommendation.hardware


@pytest.mark.parametrize("strategy", ["bayes", "neural"])
def test_the_study_serves_as_a_warm_start(files, strategy):
    settings = {"warm_start": ["study"], "strategy": strategy, "budget": 3}
    assert diastole.explore("study.toml", "next", jobs=1, **settings).recommendation
