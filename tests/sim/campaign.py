"""Random programs on RTL against the instruction-level simulator and the timing model.

To run or read some cases:

    python -m tests.sim.campaign FIRST_SEED [--count N] [--machine tiny|small|SEED] [--asm] ...
"""

import argparse
from pathlib import Path

import numpy as np

from diastole.compiler.pipeline import compile_workload
from diastole.dsa.disassembly import disassemble
from diastole.sim import iss
from diastole.sim.timing import time_program
from diastole.sim.verilator.harness import Job, run_many
from tests.machines import MACHINES
from tests.random_programs import KINDS, random_hardware, random_memory, random_program
from tests.sim.random_transfers import random_system


def differences(job, run, expected=None):
    """How `run` departs from the references, in words."""
    problems = []
    for name, wanted in (expected or iss.run(job.program, job.inputs)).items():
        wrong = np.flatnonzero(run.outputs[name] != wanted)
        if wrong.size:
            got, want = (each.flat[wrong[:6]].tolist() for each in (run.outputs[name], wanted))
            problems.append(f"{name}: {wrong.size} wrong from {wrong[0]}: {got}, not {want}")
    predicted = time_program(job.program).cycles
    if job.stalls is None and run.cycles != predicted:
        problems.append(f"{run.cycles} cycles, but {predicted} predicted")
    return problems


def check(jobs, **options):
    """The differences of each job that has some, by its number."""
    runs = run_many(jobs, **options)
    found = [differences(job, run) for job, run in zip(jobs, runs, strict=True)]
    return {number: problems for number, problems in enumerate(found) if problems}


def check_compiled(workloads, hardware, **options):
    """As `check`, for compiled workloads against the DSL's evaluator, by the workloads' keys."""
    jobs = [
        Job(compile_workload(workload, hardware).program, workload.random_inputs(0))
        for workload in workloads.values()
    ]
    cases = zip(workloads.items(), jobs, run_many(jobs, **options), strict=True)
    found = {
        key: differences(job, run, workload.evaluate(job.inputs))
        for (key, workload), job, run in cases
    }
    return {key: problems for key, problems in found.items() if problems}


def random_job(hardware, seed, stalls=None, **options):
    """A random program against a random memory. Some seeds add the rarer features."""
    options = {"long_repeat": seed % 8 == 7, "fill": -128 if seed % 8 == 5 else None} | options
    machine = hardware.replace(**random_memory(seed))
    if hardware.paced_bursts and seed % 2:
        machine = random_system(machine, seed)
    return Job(*random_program(machine, seed, **options), stalls)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("--count", type=int, default=1)
    parser.add_argument("--machine", default="small")
    parser.add_argument("--length", type=int, default=24)
    parser.add_argument("--kinds", nargs="+", default=KINDS, choices=KINDS)
    parser.add_argument("--stalls", type=int)
    parser.add_argument("--waves", type=Path)
    parser.add_argument("--asm", action="store_true", help="print the programs; run nothing")
    arguments = parser.parse_args()
    hardware = MACHINES.get(arguments.machine) or random_hardware(int(arguments.machine))
    seeds = range(arguments.seed, arguments.seed + arguments.count)
    options = {"length": arguments.length, "kinds": arguments.kinds}
    jobs = [random_job(hardware, seed, arguments.stalls, **options) for seed in seeds]
    if arguments.asm:
        print(*(disassemble(job.program) for job in jobs), sep="\n")
        return 0
    failures = check(jobs, waves=arguments.waves)
    for number, problems in failures.items():
        print(f"seed {seeds[number]} on {jobs[number].program.hardware}", *problems, sep="\n  ")
    print(f"{len(jobs) - len(failures)} of {len(jobs)} exact")
    return int(bool(failures))


if __name__ == "__main__":
    raise SystemExit(main())
