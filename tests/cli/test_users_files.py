"""No command replaces a file that Diastole did not write, unless it is named as the output."""

import os
from pathlib import Path

import numpy as np
import pytest

import diastole

COMPILED = ("program.json", "program.bin", "constants.bin", "program.asm", "hardware.toml")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("compile kernel.py", name) for name in COMPILED),
        ("compile kernel.py --emit graph", "graph.txt"),
        ("compile kernel.py --emit schedule", "schedule.txt"),
    ],
)
def test_a_users_file_in_the_folder_stops_the_command(shell, command, name):
    Path(name).write_text("mine")
    assert name in shell.refusal(f"{command} --out .")
    assert Path(name).read_text() == "mine"
    assert not any(Path(other).exists() for other in COMPILED if other != name)


def test_a_users_file_that_only_has_a_listings_name_is_left_alone(shell):
    Path("graph.txt").write_text("mine")
    shell.text("compile kernel.py --out .")
    shell.text("compile kernel.py --hw mcu16 --out .")
    assert Path("graph.txt").read_text() == "mine"


def test_an_edited_schedule_is_used_and_kept(shell):
    shell.text("compile kernel.py --emit schedule --out p")
    edited = Path("p/schedule.txt").read_text() + "# mine\n"
    Path("p/schedule.txt").write_text(edited)
    shell.text("compile kernel.py --schedule p/schedule.txt --out p")
    again = "compile kernel.py --schedule p/schedule.txt --emit schedule --out p"
    assert "was edited" in shell.refusal(again)
    assert Path("p/schedule.txt").read_text() == edited


def test_an_output_may_replace_any_file_but_an_input(shell):
    np.savez("x.npz", **diastole.load_workload("kernel.py").random_inputs())
    os.link("x.npz", "linked.npz")
    shell.text("compile kernel.py --out p")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for output in ("x.npz", "linked.npz", "p/constants.bin"):
        assert "already uses" in shell.refusal("simulate p --input x.npz --output", output)
    with pytest.raises(diastole.UserError, match="already uses"):
        diastole.simulate("kernel.py", output="kernel.py")
    assert {path: path.read_bytes() for path in before} == before
    Path("p/y.npz").write_text("old")
    shell.text("simulate p --input x.npz --output p/y.npz")
    assert "product" in np.load("p/y.npz")


def test_bare_waves_replace_only_a_trace(shell):
    Path("waves.fst").write_text("mine")
    assert "not written by Diastole" in shell.refusal("simulate --waves kernel.py")


def test_running_out_of_memory_is_no_crash(shell):
    Path("huge.py").write_text(
        "from diastole import dsl\nimport numpy as np\n"
        "w = dsl.lazy_constant('w', 4, dsl.i8, lambda: np.zeros(1 << 60, np.int8))\n"
        "x = dsl.input('x', 4, dsl.i8)\n"
        "workload = dsl.Workload(dsl.compute('y', 4, dsl.i8, lambda i: x[i] + w[i]))\n"
    )
    assert "ran out of memory" in shell.refusal("simulate huge.py --output y.npy")
    assert "over the limit" in shell.refusal("inspect fir:taps=1000000000")
