import os
import signal
import struct
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from diastole.dsa import isa
from diastole.dsa.encoding import encode, instruction_offsets
from diastole.dsa.errors import MismatchError, UserError
from diastole.dsa.registers import Status
from diastole.dsa.system import BUFFERS
from diastole.sim.timing import time_program
from diastole.sim.verilator import build
from diastole.sim.verilator.harness import Fault, Job, run_many, run_rtl
from tests.machines import MACHINES, SMALL, TINY
from tests.sim.campaign import check, differences, random_job
from tests.sim.programs import X, bank, copy, program, store, stream, vector

COPY = program(copy(bank(1), bank(0)), store(bank(1)))


@pytest.mark.parametrize("name", MACHINES)
def test_random_programs_are_exact_in_values_and_cycles(name):
    assert check([random_job(MACHINES[name], seed) for seed in range(16)]) == {}


@pytest.mark.parametrize("name", MACHINES)
def test_stalls_change_the_cycles_but_not_the_values(name):
    jobs = [random_job(MACHINES[name], seed, stalls=seed) for seed in range(16, 24)]
    for job, run in zip(jobs, run_many(jobs), strict=True):
        assert differences(job, run) == []
        assert run.cycles > time_program(job.program).cycles


def test_the_slowest_and_the_fastest_memories_are_exact():
    job = random_job(SMALL, 30, length=8)
    machines = [
        SMALL.replace(memory_latency=latency, memory_bytes_per_cycle=bandwidth)
        for latency, bandwidth in ((1, 64), (1000, 64), (1, 0.125), (7, 7.99))
    ]
    assert check([replace(job, program=replace(job.program, hardware=m)) for m in machines]) == {}


def test_outputs_are_unchanged_against_cocotbext_axi_with_pauses_on_every_channel():
    jobs = [random_job(SMALL, seed, stalls=0, length=12) for seed in (40, 41)]
    assert check(jobs, external_bench="tests.sim.axi_bench") == {}


def test_two_programs_alternate_at_any_addresses_without_a_reset():
    pair = [random_job(SMALL, seed) for seed in (50, 51)]
    ends = (0, 0x4000_0000, 0x7FFF_F000, 0xFFFF_D000, 0xC000_1000)
    assert check([*pair, *pair, *(replace(job, bases=ends) for job in pair)]) == {}


def test_nothing_depends_on_the_state_at_power_up():
    job = random_job(SMALL, 52, length=8)
    assert [check([job], power_up_seed=seed) for seed in range(2, 8)] == [{}] * 6
    unwritten = [Job(program(store(bank(1))), {"x": X})]
    one, other = (run_many(unwritten, power_up_seed=seed)[0].outputs["y"] for seed in (2, 3))
    assert (one != other).any()


@pytest.mark.parametrize("stalls", [None, 1, 2])
def test_after_each_fault_the_next_program_is_exact(stalls):
    victim, follower = random_job(SMALL, 60, stalls), random_job(SMALL, 61, length=6)
    cycles = time_program(victim.program).cycles
    image = encode(victim.program)
    offsets = instruction_offsets(victim.program.instructions, SMALL)

    def illegal(index, opcode):
        at = offsets[index]
        return Fault(image=image[:at] + bytes([image[at] & 0xF0 | opcode]) + image[at + 1 :])

    moments = [1, 30, *(cycles * part // 7 for part in range(1, 7))]
    faults = [
        (illegal(0, 0), Status.ILLEGAL_INSTRUCTION),
        (illegal(len(offsets) // 2, 15), Status.ILLEGAL_INSTRUCTION),
        (illegal(1, isa.OPCODES[isa.SetRegister]), Status.ILLEGAL_INSTRUCTION),
        *((Fault(bus_error=buffer), Status.BUS_ERROR) for buffer in BUFFERS),
        *((Fault(abort_after_cycles=moment), Status.ABORTED) for moment in moments),
        *((Fault(reset_after_cycles=moment), Status.IDLE) for moment in moments),
    ]
    runs = run_many(
        [job for fault, _ in faults for job in (replace(victim, fault=fault), follower)]
    )
    assert [run.status for run in runs[::2]] == [status for _, status in faults]
    assert [differences(follower, run) for run in runs[1::2]] == [[]] * len(faults)


def test_the_watchdog_names_the_instruction_of_each_engine():
    endless = program(vector((4095, 4095), stream(bank(1)), 0), store(bank(1)))
    padded = encode(endless).ljust(len(encode(COPY)), b"\0")
    with pytest.raises(MismatchError, match="watchdog") as caught:
        run_many([Job(COPY, {"x": X}, fault=Fault(image=padded))])
    assert "vector engine: instruction 1 (vector" in str(caught.value)
    assert "matrix engine: idle" in str(caught.value)


@pytest.mark.parametrize(
    ("stray", "complaint"),
    [
        (store(bank(0), isa.Region.INPUTS), "a write is outside"),
        (replace(store(bank(0), offset=256), limit=512), "a write is outside"),
        (replace(COPY.instructions[0], offset=256, limit=512), "a read is outside"),
    ],
)
def test_the_monitor_stops_an_access_outside_the_buffers(stray, complaint):
    with pytest.raises(MismatchError, match=complaint):
        run_rtl(program(stray), {"x": X})


def test_programs_for_different_machines_are_refused():
    with pytest.raises(UserError, match="same hardware"):
        run_many([Job(COPY, {"x": X}), random_job(TINY, 0)])


def test_the_memory_knobs_share_a_build_that_needs_no_new_verilog():
    first, said = build.simulator(SMALL, print), []
    assert build.simulator(SMALL.replace(memory_latency=99), said.append) == first
    assert said == []
    assert build.simulator(TINY, print) != first


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_simulator_outlives_its_harness(number, tmp_path):
    script = (
        "import signal; from diastole.sim.verilator import harness;"
        "from tests.sim.programs import *;"
        "signal.signal(signal.SIGINT, signal.default_int_handler); harness._PROGRESS_SECONDS = 0;"
        "harness.run_rtl(program(vector((4095, 4095, 99), stream(bank(1)), 0)), {'x': X})"
    )
    options = {"cwd": Path(__file__).parents[2], "env": os.environ | {"TMPDIR": str(tmp_path)}}
    with subprocess.Popen(
        [sys.executable, "-c", script], stderr=subprocess.PIPE, **options
    ) as host:
        try:
            next(line for line in host.stderr if line.startswith(b"Simulating"))
            (simulator,) = psutil.Process(host.pid).children()
        finally:
            host.send_signal(number)
        host.communicate()
    try:
        simulator.wait(timeout=3)
    except psutil.TimeoutExpired:  # A container may have no process that reaps orphans.
        assert simulator.status() == psutil.STATUS_ZOMBIE


@pytest.mark.verify
def test_waves_are_an_fst_trace_of_the_whole_run(tmp_path):
    path = tmp_path / "my traces" / "run.fst"
    run = run_rtl(COPY, {"x": X}, waves=path)
    assert run.outputs["y"].tolist() == X.tolist()
    block, length, _, end_ns = struct.unpack_from(">BQQQ", path.read_bytes())
    assert (block, length) == (0, 329)  # FST's header block.
    assert end_ns > 10 * run.cycles
