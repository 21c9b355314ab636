import shutil
import subprocess
from dataclasses import replace

import pytest

from diastole.dsa import bundle
from diastole.dsa.errors import UserError
from diastole.dsa.folders import OutputFolder
from diastole.dsa.system_file import apply_system
from diastole.sim import iss
from diastole.sim.handoff.export import Job, export_files, identifiers
from diastole.sim.verilator import toolchain
from tests.machines import SMALL, TINY
from tests.random_programs import random_program
from tests.sim.test_session import SAMPLES, SUMS, running_sum

AWKWARD = '*/ "x"\\??/\n#error é'


def case(seed, hardware=TINY):
    program, inputs = random_program(hardware, seed)
    first, *others = program.outputs
    program = replace(program, outputs=(replace(first, name=AWKWARD), *others))
    return Job(program, [(inputs, iss.run(program, inputs))], {"host": "steps"})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("export")
    cases = {"My net": case(1), f"my/net{AWKWARD}": case(2)}
    OutputFolder(root / "original").write(export_files(cases))
    return shutil.move(root / "original", root / "moved elsewhere")


def make(folder):
    verilator = toolchain.require(print).verilator
    command = ["make", "-j2", f"VERILATOR={verilator}", "OPTIMIZE=-O0", "UNITS=1"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_the_moved_folder_builds_and_passes_and_can_fail(folder):
    result = make(folder)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "warning" not in result.stderr
    assert result.stdout.count("cycles as predicted") == 2
    assert "\nPASS\n" in result.stdout

    expected = folder / "programs" / "my_net" / "expected.bin"
    expected.write_bytes(bytes(byte ^ 1 for byte in expected.read_bytes()))
    result = make(folder)
    assert result.returncode != 0
    assert f"FAIL: my_net: output {AWKWARD} is wrong at byte 0" in result.stdout


def test_without_verilator_make_says_what_to_install(folder, tmp_path):
    command = ["make", "-B", f"VERILATOR={tmp_path / 'absent'}"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode != 0
    assert result.stderr.startswith("The testbench needs Verilator 5")


def test_each_program_is_also_a_compiled_folder(folder):
    program, extra = bundle.load(folder / "programs" / "my_net", TINY)
    assert (program.outputs[0].name, extra) == (AWKWARD, {"host": "steps"})


def test_the_driver_and_its_headers_are_freestanding_c99(folder, tmp_path):
    (tmp_path / "user.c").write_text(
        '#include "diastole.c"\n#include "diastole_programs.h"\n'
        "const void *programs(void) { return diastole_programs; }\n"
    )
    compiler = toolchain.require(print).compiler[0]
    flags = "-x c -std=c99 -ffreestanding -pedantic -Wall -Wextra -Wconversion -Werror -O2"
    link = "-shared -fPIC -nostdlib -fno-stack-protector -Wl,--no-undefined user.c"
    command = [compiler, *flags.split(), f"-I{folder / 'driver'}", *link.split()]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_names_become_distinct_identifiers():
    names = ["A b", "a-b", "a_b_2", "../..", "1st"]
    assert identifiers(names) == ["a_b", "a_b_2", "a_b_2_2", "unnamed", "1st"]


def test_programs_for_different_machines_are_refused():
    with pytest.raises(UserError, match="same hardware"):
        export_files({"one": case(1), "other": case(1, SMALL)})


@pytest.mark.verify
def test_the_driver_carries_state_on_a_system_beyond_4_gib_under_a_prefix(tmp_path):
    hardware, _ = apply_system("qspi-psram", SMALL.replace(axi_address_bits=40), 100)
    runs = [(sample, {"y": total}) for sample, total in zip(SAMPLES, SUMS, strict=True)]
    jobs = {
        name: Job(replace(running_sum(on_chip), hardware=hardware), runs, None, True, on_chip)
        for name, on_chip in (("inside", True), ("outside", False))
    }
    files = export_files(jobs, "left")
    assert "module left_top" in files["diastole_top.v"]
    assert "left_run(" in files["driver/diastole.h"]
    OutputFolder(tmp_path).write(files)
    result = make(tmp_path)
    assert "\nPASS\n" in result.stdout, result.stdout + result.stderr
    assert result.stdout.count("the set-up runs when it must") == 2
