"""A user's installation: a fresh environment outside the checkout, with no extra."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import diastole

pytestmark = pytest.mark.verify
ROOT = Path(__file__).parents[1]


def find_python(version):
    """An interpreter on the PATH or under pyenv. A pyenv shim may be there and not run."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for path in (*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")):
        if path and subprocess.run([path, "-V"], capture_output=True).returncode == 0:
            return path
    pytest.fail(f"Install Python {version} to run this test.")


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """What is committed, as a wheel built from its source archive and as a git address."""
    clone = tmp_path_factory.mktemp("clone")
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    subprocess.run([sys.executable, "-m", "build", clone], check=True)
    return {"wheel": next(clone.glob("dist/*.whl")), "git": f"git+{clone.as_uri()}"}


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("version", ["3.11", "3.13"])
def test_a_base_install_explores_through_to_rtl(sources, source, version, tmp_path, shared):
    def run(program, *words):
        command = [tmp_path / "venv" / "bin" / program, *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    subprocess.run([find_python(version), "-m", "venv", tmp_path / "venv"], check=True)
    installed = run("pip", "install", sources[source])
    assert installed.returncode == 0, installed.stderr

    small = ["--vary", "array=2x2,4x4", "--vary", "scratchpad_kib=16,32", "--verify", "1"]
    explored = run("diastole", "explore", "ds-cnn", *small, "--out", "study", "--json")
    assert explored.returncode == 0, explored.stderr
    best = json.loads(explored.stdout)["recommendation"]
    assert best["rtl_cycles"] == best["cycles"]
    assert (tmp_path / "study" / "report.html").is_file()

    model = shared / "models/mlperf-tiny/kws_int8.tflite"
    exported = run("diastole", "export", model, "--hw", "study/recommended.toml", "--out", "chip")
    assert exported.returncode == 0, exported.stderr

    for extra, words in {
        "onnx": ["inspect", "model.onnx"],
        "mlir": ["inspect", "model.mlir"],
        "synth": ["synth", "--hw", "study/recommended.toml"],
        "dask": ["explore", "ds-cnn", "--out", "other", "--scheduler", "tcp://127.0.0.1:1"],
    }.items():
        (tmp_path / f"model.{extra}").write_text("module {}")
        refused = run("diastole", *words)
        assert refused.returncode == 2, refused.stderr
        assert f"[{extra}]" in refused.stderr


@pytest.mark.parametrize("version", ["3.11", "3.13"])
def test_the_pinned_versions_resolve(version, tmp_path):
    subprocess.run([find_python(version), "-m", "venv", tmp_path], check=True)
    install = [tmp_path / "bin" / "pip", "install", "--dry-run", "--quiet"]
    resolved = subprocess.run([*install, "-c", ROOT / "constraints.txt", f"{ROOT}[dev]"])
    assert resolved.returncode == 0


def test_the_lowest_versions_that_are_allowed_work(sources, tmp_path, shared):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = ("onnx", "mlir", "notebook")
    wanted = sum((project["optional-dependencies"][n] for n in extras), project["dependencies"])
    lowest = [each.split(",")[0].replace(">=", "==") for each in wanted]
    subprocess.run([find_python("3.11"), "-m", "venv", tmp_path / "venv"], check=True)

    def run(program, *words):
        command = [tmp_path / "venv" / "bin" / program, *words]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    run("pip", "install", sources["wheel"], *lowest)
    for model in ("models/mlperf-tiny/kws_int8.tflite", "cases/qdq_int4.onnx", "cases/gru.onnx"):
        values = ("--output", "y.npz") if model.endswith(".tflite") else ()
        found = run("diastole", "simulate", shared / model, *values, "--json")
        assert json.loads(found)["cycles"] == diastole.simulate(shared / model).cycles
    small = ["--vary", "array=2x2,4x4", "--vary", "scratchpad_kib=16,32,64", "--budget", "5"]
    explored = run("diastole", "explore", "fir", *small, "--verify", "1", "--out", "s", "--json")
    best = json.loads(explored)["recommendation"]
    assert best["rtl_cycles"] == best["cycles"]
