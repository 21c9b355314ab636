import re
from pathlib import Path

import pytest

from diastole.dsa.errors import UserError
from diastole.dsa.hardware import Hardware
from diastole.loop.design import Design
from diastole.loop.space import DEFAULT_VARY, parse_vary
from diastole.loop.study import Limits, Study, StudyWorkload
from diastole.loop.study_file import TEMPLATE, load_study


def test_vary_reads_lists_ranges_arrays_and_dataflows():
    arguments = [
        "array=8x32, 16X16",
        "scratchpad_kib=24..100,48",
        "dataflow=ws,is",
        "memory_bytes_per_cycle=0.5,2",
    ]
    assert parse_vary(arguments) == {
        "array": ("8x32", "16x16"),
        "scratchpad_kib": (24, 48, 96, 100),
        "dataflow": ("ws", "is"),
        "memory_bytes_per_cycle": (0.5, 2),
    }


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["rows"], "KNOB=A,B,C"),
        (["rows="], "no values"),
        (["row=8"], "Did you mean 'rows'"),
        (["rows=8,many"], "'many'"),
        (["rows=nan"], "power of two"),
        (["rows=32..8"], "smaller end first"),
        (["array=8"], "ROWSxCOLS"),
        (["dataflow=os"], "auto, ws, is"),
        (["rows=4", "rows=8"], "twice"),
    ],
)
def test_bad_vary_names_the_argument_and_the_cause(arguments, words):
    with pytest.raises(UserError, match=f"--vary {arguments[-1]}: .*{words}"):
        parse_vary(arguments)


def test_array_ties_rows_to_cols_and_lanes_follow():
    space = Study(["w"], vary={"array": ["8x32", "16x4"]}).space()
    machines = [space.design(place).hardware for place in space.places()]
    assert [(m.rows, m.cols, m.vector_lanes) for m in machines] == [(8, 32, 32), (16, 4, 4)]
    assert space.find(Design(machines[1])) == (1,)
    assert space.find(Design(machines[1].replace(bus_bytes=4))) is None


def test_default_space_leaves_fixed_knobs_and_the_memory_alone():
    space = Study(["w"], hardware=Hardware(bus_bytes=8), fixed=["bus_bytes"]).space()
    assert set(space.vary) == set(DEFAULT_VARY) - {"bus_bytes", "weights", "activations"}
    assert not any(name.startswith("memory_") for name in space.vary)


def test_a_fixed_knob_need_be_legal_only_beside_some_varied_values(tmp_path):
    path = tmp_path / "study.toml"
    path.write_text("[[workload]]\nsource = 'a'\n[hardware]\nvector_lanes = 32")
    study = load_study(path)
    assert study.hardware.vector_lanes == 32
    assert "vector_lanes" not in study.space().vary
    assert study.hardware.features == ()
    with pytest.raises(UserError, match="more than cols"):
        Study(["w"], vary={"cols": [4, 8]}).pin({"vector_lanes": 32})


def test_a_design_survives_its_key():
    design = Design(Hardware(rows=4, memory_bytes_per_cycle=0.375), "is")
    assert Design.from_key(design.key) == design


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"workloads": []}, "at least one workload"),
        ({"workloads": ["a", StudyWorkload("b", rate_hz=1)]}, "all of them or to none"),
        ({"budget": 0}, "budget = 0"),
        ({"seed": -1}, "seed = -1"),
        ({"effort": 1, "front_effort": 0}, "front_effort = 0"),
        ({"objectives": ["cycle"]}, "Did you mean 'cycles'"),
        ({"strategy": "annealing"}, "bayes, neural, random"),
        ({"clock_mhz": float("nan")}, "above 0"),
        ({"vary": {"array": ["4x4"], "rows": [8]}}, "array already sets"),
        ({"strategy": "random", "warm_start": ["x"]}, "learns nothing"),
    ],
)
def test_a_bad_study_is_refused(settings, words):
    with pytest.raises(UserError, match=words):
        Study(**{"workloads": ["w"], **settings})


def test_the_template_loads_with_every_comment_switched_on(tmp_path):
    path = tmp_path / "study.toml"
    path.write_text(TEMPLATE)
    assert load_study(path).budget == 40
    path.write_text(re.sub(r"^# (\w+ = )", r"\1", TEMPLATE, flags=re.MULTILINE))
    study = load_study(path)
    assert study.limits == Limits(20, 10, 50, 256, 0.05)
    assert study.entries[0].source == "ds-cnn"
    assert study.entries[0].shapes == {"input": (1, 128)}
    assert study.entries[0].calibrate == tmp_path / "samples.npz"
    assert Path(study.technology) == tmp_path / "my-process.toml"
    assert study.vary["scratchpad_kib"] == (32, 64, 128, 256, 512)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("version = 2", "reads version 1"),
        ("version = '1'", "whole number"),
        ("", r"no \[\[workload\]\]"),
        ("workload = [1]", "not a table"),
        ("[[workload]]\nname = 'a'", r"\[\[workload\]\] 1: it has no source"),
        ("[[workload]]\nsource = 'a'\nweight = -1", "weight = -1"),
        ("[[workload]]\nsource = 'a'\nshapes = {x = '1x2'}", "shapes.x"),
        ("[[workload]]\nsource = 'a'\n[search]\nbudgt = 1", r"\[search\]: .*'budget'"),
        ("[[workload]]\nsource = 'a'\n[search]\nbudget = '9'", "whole number"),
        ("[[workload]]\nsource = 'a'\n[limits]\nmax_area_mm2 = '9'", r"\[limits\]: max_area"),
        ("[[workload]]\nsource = 'a'\n[hardware]\nrows = 3", r"\[hardware\]: rows = 3"),
    ],
)
def test_a_bad_study_file_names_the_file_and_the_place(tmp_path, text, words):
    path = tmp_path / "bad.toml"
    path.write_text(text)
    with pytest.raises(UserError, match=f"bad.toml: .*{words}"):
        load_study(path)
