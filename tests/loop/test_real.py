"""The loop on the real compiler, cost model and RTL."""

import csv
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from diastole import dsl
from diastole.compiler.importers.load import load_workload
from diastole.compiler.options import Options
from diastole.compiler.pipeline import compile_workload
from diastole.dsa import cost
from diastole.dsa.cost.technology_file import format_technology, load_technology
from diastole.dsa.errors import MismatchError
from diastole.dsa.hardware import Hardware
from diastole.loop import evaluate, versions
from diastole.loop.design import Design
from diastole.loop.problem import load_problem
from diastole.loop.search import explore, sweep
from diastole.loop.study import Limits, Study
from diastole.loop.study_file import load_study
from diastole.loop.workers import shipping
from diastole.sim.verilator import harness
from tests.loop.synthetic import ROOT
from tests.machines import SMALL

MATMUL = "matmul:m=12,n=20,k=9"
# The memory's knobs need no new Verilator build.
ON_SMALL = Study([MATMUL], hardware=SMALL, vary={"memory_latency": (11, 50)}, verify=2)


def test_a_sweep_in_workers_scores_what_the_compiler_gives(tmp_path):
    study = Study([MATMUL], vary={"array": ["4x8", "8x4"], "dataflow": ["ws", "is"]}, verify=0)
    result = sweep(study, tmp_path, jobs=2)
    workload, technology = load_workload(MATMUL), load_technology()
    assert len(result.points) == 4
    for point in result.points:
        compiled = compile_workload(workload, point.hardware, options=Options(point.dataflow))
        assert point.cycles == compiled.cycles
        assert point.energy_uj == cost.energy(compiled.program, point.cycles, technology).total_uj
        assert point.area_mm2 == cost.area(point.hardware, technology).total_mm2
    rows = list(csv.DictReader((tmp_path / "layers.csv").read_text().splitlines()))
    assert sum(int(row["cycles"]) for row in rows) == sum(point.cycles for point in result.points)


def test_a_layer_that_another_interrupts_is_scored_whole(tmp_path):
    x = dsl.input("x", (8, 8), dsl.i8)
    for name in ("outer", "inner", "outer"):
        with dsl.layer(name):
            x = dsl.einsum("ik,jk->ij", x, x, dtype=dsl.i8)
    workload = dsl.Workload(x)
    assert compile_workload(workload, SMALL).program.layer_names == ("outer", "inner", "outer")
    (point, _) = sweep(replace(ON_SMALL, workloads=[workload], verify=0), tmp_path, jobs=1).points
    layers = point.workloads[0].layers
    assert [layer["name"] for layer in layers] == ["outer", "inner"]
    assert sum(layer["energy_uj"] for layer in layers) == pytest.approx(point.energy_uj)


@pytest.mark.verify
def test_every_built_in_is_scored_and_guides_both_strategies(tmp_path):
    for strategy in ("bayes", "neural"):
        study = Study(["all"], strategy=strategy, budget=9, max_steps=0, front_effort=0, verify=0)
        result = explore(study, tmp_path)
        assert (len(result.points), result.failures) == (9, ())


@pytest.mark.parametrize("engine", ["model", "rtl"])
def test_the_front_is_proven_on_rtl(tmp_path, engine):
    result = explore(replace(ON_SMALL, engine=engine), tmp_path, jobs=1)
    result.check()
    assert all(point.rtl_cycles == point.cycles for point in result.front)
    assert all(bool(point.rtl_cycles) == (engine == "rtl") for point in result.points)


@pytest.mark.parametrize(("extra_cycles", "flip", "words"), [(1, 0, "took"), (0, 1, "differ")])
def test_an_rtl_that_disagrees_is_caught(tmp_path, monkeypatch, extra_cycles, flip, words):
    def faulty(*arguments, **options):
        run = honest(*arguments, **options)
        outputs = {name: values ^ flip for name, values in run.outputs.items()}
        return replace(run, outputs=outputs, cycles=run.cycles + extra_cycles)

    honest = harness.run_rtl
    monkeypatch.setattr(harness, "run_rtl", faulty)
    with pytest.raises(MismatchError, match=words):
        sweep(ON_SMALL, tmp_path, jobs=1).check()


def test_a_failures_command_compiles_the_same_design(tmp_path, monkeypatch):
    study = replace(ON_SMALL, vary={"dataflow": ["is"]}, verify=0)
    monkeypatch.setattr(evaluate, "compile_workload", lambda *_, **__: 1 // 0)
    (failure,) = sweep(study, tmp_path, jobs=1).failures
    assert "ZeroDivisionError" in failure.traceback
    command = [sys.executable, "-m", *shlex.split(failure.command), "--json"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    cycles = compile_workload(load_workload(MATMUL), SMALL, options=Options("is")).cycles
    assert f'"cycles": {cycles},' in printed


def test_a_compile_that_runs_out_of_memory_is_tried_again_by_the_next_run(tmp_path, monkeypatch):
    study = replace(ON_SMALL, verify=0)
    with monkeypatch.context() as patched:
        patched.setattr(evaluate, "compile_workload", Mock(side_effect=MemoryError))
        assert [each.error for each in sweep(study, tmp_path, jobs=1).failures] == [
            "MemoryError"
        ] * 2
    assert len(sweep(study, tmp_path, jobs=1).points) == 2


def test_scores_are_keyed_by_workload_technology_clock_and_compiler(tmp_path, monkeypatch):
    def key(**changes):
        return load_problem(replace(ON_SMALL, **changes)).workloads[0].key

    technology = load_technology()
    dearer = replace(technology, energy=replace(technology.energy, external_byte_pj=9.0))
    (tmp_path / "dearer.toml").write_text(format_technology(dearer))
    assert key(budget=7) == key()
    keys = [key(), key(workloads=[MATMUL + "0"]), key(clock_mhz=1)]
    keys.append(key(technology=str(tmp_path / "dearer.toml")))
    monkeypatch.setattr(versions, "compiler_version", lambda: "edited")
    assert len({*keys, key()}) == 5


@pytest.fixture
def package(tmp_path, monkeypatch):
    """An empty folder that stands for Diastole's sources."""
    monkeypatch.setattr(versions, "_PACKAGE", tmp_path)
    uncached = versions._hash_sources_outside.__wrapped__
    monkeypatch.setattr(versions, "_hash_sources_outside", uncached)
    return tmp_path


def changes_the_version(path):
    before = versions.compiler_version()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(path.read_text() + "edited" if path.exists() else "new")
    return versions.compiler_version() != before


def test_an_edit_to_any_module_behind_a_score_changes_the_compilers_version(package):
    script = (
        "import sys, diastole.loop.evaluate\n"
        "print(*(m.__file__ for n, m in sys.modules.items() if 'diastole.' in n), sep='\\n')"
    )
    listed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    modules = [Path(line) for line in listed.stdout.splitlines()]
    assert len(modules) > 20
    for module in modules:
        edited = package / module.relative_to(Path(versions.__file__).parents[1])
        assert changes_the_version(edited), module
        edited.unlink()


def test_a_module_that_moves_to_a_new_folder_still_counts(package):
    assert changes_the_version(package / "compiler/tiles.py")
    before = versions.compiler_version()
    (package / "compiler").rename(package / "backend")
    assert versions.compiler_version() != before
    assert changes_the_version(package / "backend/tiles.py")
    assert not changes_the_version(package / "loop/report/assets/style.css")


def test_a_deep_workload_travels_without_its_files(tmp_path):
    np.save(tmp_path / "step.npy", np.arange(4, dtype=np.int8))
    with (tmp_path / "step.npy").open("rb") as file:
        step = dsl.lazy_constant("step", (4,), dsl.i8, lambda: np.load(file))
        x = dsl.input("x", (4,), dsl.i32)
        for _ in range(500):
            x = dsl.compute("x", (4,), dsl.i32, lambda i, x=x: x[i] + step[i])
        problem = load_problem(Study([dsl.Workload({"y": x})]))
        packed = shipping.pack(problem.evaluators)
    (tmp_path / "step.npy").unlink()
    (evaluator,) = shipping.unpack(packed).values()
    assert evaluator.workload.evaluate({"x": np.ones(4, np.int32)})["y"].tolist() == [
        1 + 500 * i for i in range(4)
    ]


def test_a_tflite_model_travels_whole(shared):
    problem = load_problem(Study([shared / "models/mlperf-tiny/kws_int8.tflite"]))
    ((key, arrived),) = shipping.unpack(shipping.pack(problem.evaluators)).items()
    assert arrived.workload.fingerprint() == problem.evaluators[key].workload.fingerprint()


@pytest.mark.parametrize("name", ["demo", "fpga", "always-on"])
def test_the_example_studies_evaluate(tmp_path, name):
    study = load_study(ROOT / f"configs/{name}.toml")
    quick = replace(study, budget=1, max_steps=0, front_effort=0, verify=0, vary={"rows": [8]})
    small = quick.hardware.replace(cols=8, scratchpad_kib=64, accumulator_kib=8, banks=4)
    assert len(explore(replace(quick, hardware=small), tmp_path, jobs=1).points) == 1


@pytest.mark.verify
@pytest.mark.parametrize("name", ["demo", "fpga", "always-on"])
def test_the_example_studies_recommend_a_design_proven_on_rtl(tmp_path, name):
    result = explore(replace(load_study(ROOT / f"configs/{name}.toml"), verify=1), tmp_path)
    assert result.recommendation.rtl_cycles == result.recommendation.cycles


@pytest.mark.verify
def test_a_search_that_begins_on_large_banks_finds_that_small_ones_take_less_energy(tmp_path):
    small_banks = Hardware(rows=32, vector_lanes=8, scratchpad_kib=48, banks=12).replace(
        accumulator_kib=16,
        queue_depth=2,
        instruction_kib=2,
        clock_gating=True,
        single_port_accumulator=True,
        single_port_queues=True,
    )
    study = Study(["attention"], budget=40, limits=Limits(max_area_mm2=15), verify=0, seed=3)
    found = explore(study, tmp_path / "search").recommendation
    one_design = replace(study, hardware=small_banks, vary={"banks": (12,)}, effort=found.effort)
    known = sweep(one_design, tmp_path / "known").recommendation
    assert found.cycles * found.energy_uj <= 1.02 * known.cycles * known.energy_uj


def test_on_an_ecp5_only_a_user_may_choose_a_crossbar_that_is_not_known_to_route():
    def objection(hardware, **changes):
        gate = load_problem(Study([MATMUL], device="ecp5-85f", **changes)).gate
        return gate.objection(gate.price(Design(hardware)))

    narrow = SMALL.replace(banks=4, scratchpad_kib=32)
    assert objection(narrow) is None
    for wide in (narrow.replace(banks=16), narrow.replace(banks=4, bus_bytes=16)):
        assert "may not route" in objection(wide).reason
        assert objection(wide, fixed=("bus_bytes",)) is None
    many_luts = narrow.replace(rows=8, cols=8, vector_lanes=8, window_bytes=8, filter_mode=True)
    assert "count of luts" in objection(many_luts).reason
