import os
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import diastole
from diastole.dsa.errors import UserError
from diastole.dsa.folders import OutputFolder
from diastole.sim import iss
from diastole.sim.handoff.export import Job, export_files
from diastole.sim.verilator import build, cache, toolchain
from diastole.sim.verilator.processes import ToolError, run_all
from tests.kernels import kernel_values, write_kernel
from tests.machines import TINY
from tests.sim.campaign import check, random_job


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    """An empty cache, a PATH whose only Verilator is too old, and no libpython."""
    old = tmp_path / "bin" / "verilator"
    old.parent.mkdir()
    old.write_text("#!/bin/sh\necho Verilator 5.006 2023-01-22\n")
    old.chmod(0o755)
    monkeypatch.setenv("PATH", str(old.parent))
    monkeypatch.setenv("DIASTOLE_CACHE", str(tmp_path / "my cache"))
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.delenv("LIBPYTHON_LOC", raising=False)
    monkeypatch.setattr("find_libpython.find_libpython", lambda: None)
    return tmp_path


def test_doctor_names_a_verilator_that_is_too_old_and_installs_nothing(bare_machine):
    finding = toolchain.diagnose()[0]
    assert not finding.ok
    assert "found 5.006" in finding.detail and "5.036 or later" in finding.detail
    assert not (bare_machine / "my cache").exists()


@pytest.mark.parametrize(
    ("require", "advice"),
    [
        (toolchain.require, r"Put Verilator 5\.036 or later"),
        (toolchain.require_python, r"libpython3\.\d+ on Debian"),
    ],
)
def test_offline_the_message_says_what_to_install(bare_machine, monkeypatch, require, advice):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv(
            "DIASTOLE_CONDA_CHANNEL", f"http://127.0.0.1:{closed.getsockname()[1]}/x"
        )
        with pytest.raises(UserError, match=f"{advice}.*--engine model"):
            require([].append)
    assert (toolchain.find(), toolchain.find_python()) == (None, None)


def test_the_model_engine_needs_no_tools(bare_machine):
    inputs, expected = kernel_values()
    run = diastole.simulate(write_kernel(bare_machine / "kernel.py"), TINY, inputs=inputs)
    np.testing.assert_equal(run.outputs, expected)
    assert not (bare_machine / "my cache").exists()


def test_a_killed_fill_is_started_afresh(tmp_path):
    folder = tmp_path / "a b" / "entry"
    killed = (
        "import os, pathlib, sys; from diastole.sim.verilator.cache import provide;"
        "provide(pathlib.Path(sys.argv[1]), lambda f: ((f / 'half').touch(), os._exit(9)), print)"
    )
    assert subprocess.run([sys.executable, "-c", killed, folder]).returncode == 9
    assert (folder / "half").exists() and not cache.is_complete(folder)
    cache.provide(folder, lambda folder: (folder / "whole").touch(), print)
    assert [path.name for path in folder.glob("[!.]*")] == ["whole"]


def test_two_builders_of_one_entry_build_it_once(tmp_path):
    calls = []

    def fill(folder):
        calls.append(folder)
        time.sleep(0.2)
        (folder / "result").write_text("done")

    def use(_):
        return (cache.provide(tmp_path / "entry", fill, print) / "result").read_text()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(use, range(2))) == ["done", "done"]
    assert len(calls) == 1


def test_pruning_drops_the_longest_unused_entries(tmp_path):
    for age_days in (0, 1, 2, 3):
        entry = cache.provide(tmp_path / str(age_days), lambda f: (f / "x").write_text("12"), print)
        os.utime(entry / ".complete", (time.time() - age_days * 86400,) * 2)
    cache.prune(tmp_path, keep_bytes=5)
    assert sorted(path.name for path in tmp_path.iterdir() if path.is_dir()) == ["0", "1"]


def test_a_cache_that_cannot_be_written_names_the_way_out(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="DIASTOLE_CACHE"):
        cache.provide(tmp_path / "file" / "entry", print, print)


def test_the_source_digest_follows_exactly_what_the_rtl_imports(tmp_path):
    sources = {
        "rtl/top.py": "from diastole.dsa import (\n    isa,\n    latency,\n)",
        "rtl/synthesis/flow.py": "from diastole.dsa.cost import area",
        "dsa/isa.py": "",
        "dsa/latency.py": "from diastole.dsa.hardware import Hardware",
        "dsa/hardware.py": "",
        "dsa/cost.py": "",
    }
    for name, text in sources.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    counted = []
    for name, text in sources.items():
        before = build.source_digest(tmp_path)
        (tmp_path / name).write_text(f"{text}\n# edited")
        if build.source_digest(tmp_path) != before:
            counted.append(name)
    assert counted == ["rtl/top.py", "dsa/isa.py", "dsa/latency.py", "dsa/hardware.py"]


def test_a_failing_tool_is_quoted_and_stops_the_others(tmp_path):
    slow = [sys.executable, "-c", "import time; time.sleep(600)"]
    failing = [sys.executable, "-c", "raise SystemExit('no such header')"]
    with pytest.raises(ToolError, match="status 1:\nno such header"):
        run_all([slow, failing], tmp_path, jobs=2)


@pytest.mark.verify
def test_two_processes_share_one_build_in_an_empty_cache(tmp_path, monkeypatch):
    tools = toolchain.require(print)
    monkeypatch.setenv("DIASTOLE_CACHE", str(tmp_path / "my cache"))
    if tools.verilator.name == "verilator_bin":
        cache.cache_folder().mkdir()
        (cache.cache_folder() / "tools").symlink_to(tools.prefix)
    command = [sys.executable, "-m", "tests.sim.campaign", "0", "--machine", "tiny"]
    options = {"cwd": Path(__file__).parents[2], "capture_output": True, "text": True}
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda _: subprocess.run(command, **options), range(2)))
    assert [run.stdout for run in runs] == ["1 of 1 exact\n"] * 2
    assert sum(run.stderr.count("Building the simulator") for run in runs) == 1


@pytest.mark.verify
def test_with_no_tools_at_all_and_a_killed_installation_the_rtl_runs(bare_machine):
    tools = bare_machine / "my cache" / "tools"
    script = "from diastole.sim.verilator import toolchain; toolchain.require(print)"
    with subprocess.Popen([sys.executable, "-c", script]) as installer:
        while installer.poll() is None and not any(tools.glob("bin/*")):
            time.sleep(0.01)
        installer.kill()
    assert any(tools.glob("bin/*")) and toolchain.find() is None

    said = []
    assert check([random_job(TINY, 0)], log=said.append, waves=bare_machine / "run.fst") == {}
    assert sum("MB to download" in line for line in said) == 2
    assert toolchain.find().compiler[0].startswith(str(tools))
    assert toolchain.find_python().library.is_relative_to(tools.parent)

    case = random_job(TINY, 0)
    expected = iss.run(case.program, case.inputs)
    files = export_files({"case": Job(case.program, [(case.inputs, expected)])})
    OutputFolder(bare_machine / "my export").write(files)
    for name in ("make", "rm", "touch", "ls", "grep", "awk", "seq", "dirname", "find", "head"):
        (bare_machine / "make" / name).parent.mkdir(exist_ok=True)
        (bare_machine / "make" / name).symlink_to(shutil.which(name, path=os.defpath))
    printed = subprocess.check_output(
        ["make", "-C", bare_machine / "my export", "OPTIMIZE=-O0"],
        env=os.environ | {"PATH": str(bare_machine / "make")},
    )
    assert b"\nPASS\n" in printed


@pytest.mark.parametrize(
    "name", ["aarch64-conda-linux-gnu-g++", "arm64-apple-darwin20.0.0-clang++"]
)
def test_condas_compiler_is_found_beside_its_verilator(bare_machine, name):
    for program, answer in (("verilator", "Verilator 5.040"), (name, "a compiler")):
        (bare_machine / "bin" / program).write_text(f"#!/bin/sh\necho {answer}\n")
        (bare_machine / "bin" / program).chmod(0o755)
    assert Path(toolchain.find().compiler[0]).name == name
