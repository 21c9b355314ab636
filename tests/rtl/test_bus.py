"""The bus side on RTL: memory systems, handshakes, coded loads and run-time addresses."""

from dataclasses import replace

import numpy as np
import pytest

from diastole.dsa import registers
from diastole.dsa.registers import Status
from diastole.dsa.system import BUFFERS, Memory, System
from diastole.dsa.system_file import SYSTEMS, apply_system
from diastole.sim.timing import time_program
from diastole.sim.verilator.harness import Fault, Job, run_many
from tests.compiler.random_workloads import SMALL as SMALL_SIZES
from tests.compiler.random_workloads import random_workload
from tests.machines import SMALL
from tests.random_programs import random_program
from tests.sim.campaign import check, check_compiled, differences
from tests.sim.random_transfers import PACED, random_system, random_transfers
from tests.sim.test_session import SAMPLES, SUMS, running_sum

OTHERS = {
    "longest-bursts": PACED.replace(bus_bytes=8, max_burst_beats=256, single_port_queues=False),
    "single-beats": PACED.replace(max_burst_beats=1, queue_depth=2, axi_address_bits=64),
    "widest-bus": PACED.replace(bus_bytes=128, max_burst_beats=256, queue_depth=16),
    "not-paced": PACED.replace(paced_bursts=False, bus_bytes=16, max_burst_beats=4),
}
WRITE_ORDERS = range(5)
"""As seeds of stalls, these give each order in which a slave may take address and data."""


def transfers_job(hardware, seed, stalls=None):
    return Job(*random_transfers(random_system(hardware, seed), seed), stalls)


def mixed_jobs(hardware, first, count):
    """Programs of transfers, and a few of every instruction, each on a random system."""
    seeds = range(first, first + count)
    jobs = [transfers_job(hardware, seed) for seed in seeds]
    for seed in seeds[::6]:
        machine = random_system(hardware, seed)
        jobs.append(Job(*random_program(machine, seed, length=10, long_repeat=seed % 4 == 2)))
    return jobs


def test_random_programs_over_random_systems_are_exact():
    assert check(mixed_jobs(PACED, 0, 24)) == {}


@pytest.mark.verify
@pytest.mark.parametrize("hardware", [PACED, *OTHERS.values()], ids=["paced", *OTHERS])
def test_many_more_are_exact_on_other_buses(hardware):
    stalled = [transfers_job(hardware, seed, stalls=seed) for seed in range(10)]
    assert check([*mixed_jobs(hardware, 100, 120), *stalled]) == {}


@pytest.mark.parametrize(
    "limits",
    [
        {"bytes_per_cycle": 1 / 8},
        {"outstanding_bursts": 1, "burst_cycles": 5},
        {"shared_bandwidth": True, "bytes_per_cycle": 1.7},
    ],
    ids=lambda limits: next(iter(limits)),
)
def test_the_hardest_memories_are_exact(limits):
    memory = Memory(name="ram", holds=BUFFERS, latency_cycles=30, bytes_per_cycle=4)
    hardware = PACED.with_system(System("hard", (replace(memory, **limits),)))
    assert check([Job(*random_transfers(hardware, seed, blocks=2)) for seed in (30, 31)]) == {}


def test_each_shipped_system_is_exact_and_so_is_none():
    machines = [PACED, *(apply_system(name, PACED, 100)[0] for name in SYSTEMS)]
    assert check([Job(*random_transfers(hardware, 32)) for hardware in machines]) == {}


@pytest.mark.parametrize("name", ["mcu-flash", "qspi-psram"])
def test_compiled_workloads_are_exact_on_a_system(name):
    hardware, _ = apply_system(name, PACED, 100)
    workloads = {seed: random_workload(seed, SMALL_SIZES) for seed in range(3)}
    assert check_compiled(workloads, hardware) == {}


def test_one_plain_memory_is_exact_without_pacing():
    assert check([transfers_job(SMALL, seed) for seed in range(4)]) == {}


@pytest.mark.parametrize("hardware", [SMALL, PACED], ids=["small", "paced"])
def test_every_order_of_a_writes_handshakes_gives_the_same_values(hardware):
    assert check([transfers_job(hardware, 40 + seed, stalls=seed) for seed in WRITE_ORDERS]) == {}


@pytest.mark.parametrize("hardware", [SMALL, PACED], ids=["small", "paced"])
def test_an_abort_amid_stores_recovers_under_every_order_of_handshakes(hardware):
    program, inputs = random_transfers(hardware, 50, blocks=1)
    follower, cycles = Job(program, inputs), time_program(program).cycles
    aborted = [
        Job(program, inputs, stalls, fault=Fault(abort_after_cycles=cycles * part // 4))
        for stalls in WRITE_ORDERS
        for part in (2, 3)
    ]
    runs = run_many([job for each in aborted for job in (each, follower)])
    assert {run.status for run in runs[::2]} == {Status.ABORTED}
    assert [differences(follower, run) for run in runs[1::2]] == [[]] * len(aborted)


def test_a_paced_bus_recovers_from_an_error_response_and_from_a_reset():
    job = transfers_job(PACED, 51)
    faults = [*(Fault(bus_error=buffer) for buffer in BUFFERS), Fault(reset_after_cycles=2000)]
    runs = run_many([each for fault in faults for each in (replace(job, fault=fault), job)])
    assert [run.status for run in runs[::2]] == [Status.BUS_ERROR] * len(BUFFERS) + [Status.IDLE]
    assert [differences(job, run) for run in runs[1::2]] == [[]] * len(faults)


def test_values_are_right_when_the_registers_do_not_describe_the_memory(monkeypatch):
    monkeypatch.setattr(registers, "system_settings", lambda hardware: {})
    jobs = [transfers_job(PACED, seed, stalls=seed) for seed in (52, 53)]
    assert check(jobs) == {}


def test_bursts_carry_the_attributes_and_the_high_address_bits_that_were_set():
    """The monitor compares both. The last buffer's addresses carry into bit 32."""
    bases = (0xFFF_0000_0000, 0x001_0000_0000, 0x800_0000_0000, 0, 0x123_FFFF_F000)
    assert check([replace(transfers_job(PACED, 60), bases=bases, attributes=0b101_1111)]) == {}


@pytest.mark.parametrize("on_chip", [True, False])
def test_state_lasts_from_run_to_run_until_the_setup_runs_again(on_chip):
    summing = running_sum(on_chip)
    jobs = [Job(summing, each, continues=number > 0) for number, each in enumerate(SAMPLES)]
    runs, timing = run_many(jobs * 2), time_program(summing)
    np.testing.assert_array_equal([run.outputs["y"] for run in runs], SUMS * 2)
    assert {run.cycles for run in runs} == {timing.cycles}
    assert [run.setup_cycles for run in runs] == [timing.setup_cycles, 0, 0] * 2
