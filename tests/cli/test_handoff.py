import re
import subprocess
from pathlib import Path

import pytest

import diastole
from tests.kernels import HOSTILE_NAMES, write_kernel
from tests.machines import TINY


def test_generate_writes_the_top_module_and_the_machine(shell):
    diastole.save_hardware(TINY, "tiny.toml")
    shell.text("generate --hw tiny.toml --out rtl")
    assert "module diastole_top" in Path("rtl/diastole_top.v").read_text()
    assert diastole.load_hardware("rtl/hardware.toml") == TINY


@pytest.fixture
def exported(shell):
    """Two workloads of one name, whose files and tensors are named to break out of any quoting."""
    diastole.save_hardware(TINY, "tiny.toml")
    source = write_kernel(Path('=1+1 *"$(x)<b>.py'), (HOSTILE_NAMES[0], '*/"\n#error'))
    return shell.json("export --hw tiny.toml --out chip", source, source)


def test_export_keeps_every_workload_and_no_name_becomes_code(shell, exported):
    first = min(Path("chip/programs").iterdir())
    assert shell.json("simulate", first)["cycles"] == exported["programs"][0]["cycles"]
    assert len({program["name"] for program in exported["programs"]}) == 2
    sources = [p for p in Path("chip").rglob("*") if p.suffix in (".v", ".sv", ".c", ".h", ".cpp")]
    assert {".v", ".c", ".h"} <= {path.suffix for path in sources}
    for path in sources:
        code = re.sub(r'"(\\.|[^"\\\n])*"|//[^\n]*|/\*.*?\*/', "", path.read_text(), flags=re.S)
        assert not re.search(r"</script>|=1\+1|^#error$|\$\(x\)", code, re.M), path


@pytest.mark.verify
def test_an_export_with_hostile_names_builds_and_passes(exported):
    diastole.doctor(install=True)
    assert subprocess.run(["make", "-C", "chip"]).returncode == 0


def test_an_export_does_not_replace_a_users_own_makefile(shell):
    Path("Makefile").write_text("mine:")
    assert "not written by Diastole" in shell.refusal("export kernel.py --out .")
    assert Path("Makefile").read_text() == "mine:"


def test_doctor_names_the_tools_and_how_to_get_a_missing_extra(shell, monkeypatch):
    monkeypatch.setattr("diastole.api.handoff.EXTRAS", {"onnx": ("a_module_that_is_absent",)})
    findings = {each["name"]: each for each in shell.json("doctor")["findings"]}
    assert "Verilator" in findings
    assert not findings["extra onnx"]["ok"]
    assert "pip install '.[onnx]'" in shell.text("doctor")


def test_synth_takes_one_target(shell):
    assert "--device" in shell.refusal("synth --liberty cells.lib --device ecp5-85f")
