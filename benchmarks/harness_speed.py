"""The speed of the cocotb harness against the same Verilated RTL under a plain C++ loop.

    python benchmarks/harness_speed.py [WORKLOAD]

The plain loop is the exported testbench, which has no cocotb, VPI or event scheduler. Both are
built with the same flags. Times are CPU seconds, and the harness's include starting Python.
"""

import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from diastole.api.job import export_job
from diastole.compiler.importers.load import load_workload
from diastole.compiler.pipeline import compile_workload
from diastole.dsa.folders import OutputFolder
from diastole.dsa.hardware import PRESETS
from diastole.sim.handoff.export import export_files
from diastole.sim.verilator import build, toolchain
from diastole.sim.verilator.harness import Job, run_many

SIMULATED_CYCLES = 1_000_000


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main(name: str = "resnet8") -> None:
    workload, hardware = load_workload(name), PRESETS["ref16"]
    compiled = compile_workload(workload, hardware)
    inputs = workload.random_inputs(0)
    runs = max(1, round(SIMULATED_CYCLES / compiled.cycles))

    build.simulator(hardware, print)
    before = children_seconds()
    cycles = sum(run.cycles for run in run_many([Job(compiled.program, inputs)] * runs))
    harness_hz = cycles / (children_seconds() - before)

    with tempfile.TemporaryDirectory() as folder:
        jobs = {f"run{number}": export_job(compiled, 0) for number in range(runs)}
        OutputFolder(Path(folder)).write(export_files(jobs))
        verilator = toolchain.require(print).verilator
        command = ["make", "-j2", f"VERILATOR={verilator}", f"OPTIMIZE={build.OPTIMIZE}"]
        printed = subprocess.check_output(command, cwd=folder, text=True)
    plain_hz = cycles / sum(map(float, re.findall(r"predicted \(([\d.]+) s", printed)))

    print(f"{name} on ref16, {cycles:,} cycles")
    print(f"plain C++ loop  {plain_hz:9,.0f} cycles/s")
    print(f"cocotb harness  {harness_hz:9,.0f} cycles/s  ({harness_hz / plain_hz:.0%})")


if __name__ == "__main__":
    main(*sys.argv[1:])
