import json
from pathlib import Path

import numpy as np
import pytest

import diastole
from diastole.sim.timing import time_program
from diastole.sim.verilator import harness
from tests.kernels import MACS, kernel_values, write_kernel
from tests.machines import SMALL

INPUTS, OUTPUTS = kernel_values()


@pytest.fixture
def files(shell):
    np.savez("in.npz", **INPUTS)
    for name, array in INPUTS.items():
        np.save(name, array)
    diastole.save_hardware(SMALL, "small.toml")


def assert_outputs_in(path):
    with np.load(path) as saved:
        np.testing.assert_equal(dict(saved), OUTPUTS)


def test_simulate_prints_one_object_whose_figures_agree(shell):
    run = shell.json("simulate kernel.py --set array=4x8")
    assert "a workload may print" in shell.err
    assert run["macs"] == MACS
    assert run["utilization"] == pytest.approx(MACS / (4 * 8 * run["cycles"]))
    assert sum(layer["cycles"] for layer in run["layers"]) == run["cycles"]
    assert run["area_mm2"] == pytest.approx(sum(run["area_blocks"].values()))
    assert run["energy_uj"] == pytest.approx(run["power_mw"] * run["latency_ms"])
    assert (run["host_ops"], run["rtl_cycles"]) == ([], None)
    assert f"{run['cycles']:,} by the timing model" in shell.text(
        "simulate kernel.py --set array=4x8"
    )


def test_set_changes_the_machine_of_hw(shell, files):
    run = shell.json("simulate kernel.py --hw small.toml --set rows=8")
    assert run["hardware"] == {**SMALL.knobs(), "rows": 8}


@pytest.mark.parametrize("given", ["--input in.npz", "--input a.npy --input b.npy"])
def test_inputs_come_by_name_or_in_order(shell, files, given):
    shell.text(f"simulate kernel.py {given} --output out.npz")
    assert_outputs_in("out.npz")


def test_one_output_goes_to_an_npy_file(shell, files):
    write_kernel(Path("one.py"), outputs="product")
    shell.text("simulate one.py --input in.npz --output y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), OUTPUTS["product"], strict=True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--input b.npy --input a.npy", "b.npy: Input 'a' must have shape [12, 20]"),
        ("--input a.npy", "has 2 inputs"),
        ("--input missing.npz", "missing.npz: cannot read"),
        ("--output y.npy", "ends in .npz"),
        ("--output kernel.py/y.npz", "cannot write"),
        ("--stalls 1 --engine model", "--engine rtl"),
        ("--seed -1", "seed = -1"),
        ("--clock-mhz 9000", "does not close"),
        ("--device ecp5-25f", "does not fit ecp5-25f"),
    ],
)
def test_simulate_refuses_with_the_cause(shell, files, words, message):
    assert message in shell.refusal(f"simulate kernel.py {words} --json")
    assert shell.out == ""


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--report kernel.py", "already uses that file"),
        ("--report page --trace page", "already uses that file"),
        ("--report .", "it is a folder"),
        ("--hw=", "is empty"),
    ],
)
def test_a_bad_destination_is_refused_before_the_workload_is_read(shell, words, message):
    assert message in shell.refusal(f"simulate kernel.py {words}")
    assert "a workload may print" not in shell.err


def test_a_float_model_is_timed_but_gives_no_values_without_calibration(shell, shared):
    model = shared / "models/mlperf-tiny/ic_float.tflite"
    assert shell.json("simulate", model)["macs"] == 12_501_632
    assert "int8" in shell.err
    assert "--calibrate" in shell.refusal("simulate --output y.npy", model)


def test_a_compiled_folder_runs_without_its_source(shell, files):
    direct = shell.json("simulate kernel.py --hw small.toml")
    shell.text("compile kernel.py --hw small.toml --out", "a folder")
    Path("kernel.py").unlink()
    assert shell.json("simulate --input in.npz --output out.npz", "a folder") == direct
    assert_outputs_in("out.npz")


def test_a_compiled_folder_refuses_other_hardware_but_not_other_memory(shell, files):
    cycles = shell.json("compile kernel.py --hw small.toml --out built")["cycles"]
    assert "other hardware, with rows = 4 (not 16)" in shell.refusal("simulate built --hw ref16")
    assert "already compiled" in shell.refusal("simulate built --effort 1")
    slower = shell.json("simulate built --hw small.toml --set memory_latency=500")
    assert slower["cycles"] > cycles + 500


def test_compiling_again_replaces_its_own_hardware_file_but_not_an_edited_one(shell):
    shell.text("compile kernel.py --out built")
    shell.text("compile kernel.py --set rows=4 --out built")
    assert diastole.load_hardware("built/hardware.toml").rows == 4
    Path("built/hardware.toml").write_text("[hardware]\nrows = 8  # mine\n")
    assert "was edited" in shell.refusal("compile kernel.py --out built")
    assert "mine" in Path("built/hardware.toml").read_text()


def test_only_a_folder_that_holds_a_program_hides_the_builtin_of_its_name(shell):
    Path("fir").mkdir()
    assert shell.json("simulate fir")["workload"] == "fir"
    shell.text("compile kernel.py --out fir")
    assert shell.json("simulate fir")["macs"] == MACS


def test_each_level_is_printed_and_an_emitted_schedule_compiles_again(shell):
    levels = ("dsl", "graph", "asm", "schedule")
    texts = [shell.text("compile kernel.py --out ws --set dataflow=ws --emit", x) for x in levels]
    assert len(set(texts)) == len(levels)
    assert texts[-1].strip() == Path("ws/schedule.txt").read_text().strip()
    again = shell.json("simulate kernel.py --schedule ws/schedule.txt")
    assert again["cycles"] == shell.json("simulate ws")["cycles"]


def test_inspect_and_workloads_list_what_there_is(shell):
    found = shell.json("inspect kernel.py")
    assert found["macs"] == MACS
    assert [layer["engine"] for layer in found["layers"]] == ["matrix", "vector"]
    assert "a: int8[12, 20]" in shell.text("inspect kernel.py")
    assert "resnet50" in {each["name"] for each in shell.json("workloads")["workloads"]}


def test_advice_quotes_the_cycles_of_the_neighbours(shell):
    advice = shell.json("simulate kernel.py --report page.html --trace trace.json")["advice"]
    step = next(step for step in advice["steps"] if (step["knob"], step["after"]) == ("rows", 8))
    neighbour = shell.json("simulate kernel.py --set rows=8")
    assert (step["cycles"], step["area_mm2"]) == (neighbour["cycles"], neighbour["area_mm2"])
    assert "Roofline" in Path("page.html").read_text()
    assert json.loads(Path("trace.json").read_text())["traceEvents"]


def test_rtl_gives_numpys_values_in_the_models_cycles_and_stalls_only_slow_it(shell, files):
    line = "simulate kernel.py --hw small.toml --input in.npz"
    cycles = shell.json(line)["cycles"]
    assert shell.json(f"{line} --engine rtl --output rtl.npz")["rtl_cycles"] == cycles
    assert shell.json(f"{line} --stalls 1 --output stalled.npz")["cycles"] > cycles
    assert_outputs_in("rtl.npz")
    assert_outputs_in("stalled.npz")


@pytest.mark.parametrize(
    ("late_cycles", "flipped_bits", "message"),
    [(1, 0, "the timing model says"), (0, 1, "120 of 120 values of 'product' are wrong on RTL")],
)
def test_a_mismatch_exits_with_1_and_writes_no_output(
    shell, files, monkeypatch, late_cycles, flipped_bits, message
):
    def faulty_rtl(jobs, **options):
        outputs = {name: values ^ flipped_bits for name, values in OUTPUTS.items()}
        return [harness.RtlRun(outputs, time_program(jobs[0].program).cycles + late_cycles)]

    monkeypatch.setattr(harness, "run_many", faulty_rtl)
    assert shell.status("simulate kernel.py --engine rtl --input in.npz --output out.npz") == 1
    assert message in shell.err
    assert not Path("out.npz").exists()
