"""The long campaign: random programs on machines from every corner of the design space."""

import numpy as np
import pytest

from diastole import dsl
from diastole.dsa.encoding import encode
from diastole.dsa.hardware import PRESETS, Hardware
from diastole.dsa.isa import MAX_COUNT
from tests.compiler import random_workloads
from tests.machines import FEATURED, FPGA, SMALL, TINY
from tests.random_programs import random_hardware, random_program
from tests.sim.campaign import Job, check, check_compiled, random_job

CORNERS = {
    "2x2-smallest": TINY,
    "4x32": Hardware(rows=4, cols=32, vector_lanes=8, scratchpad_kib=48, banks=5, bus_bytes=4),
    "32x4": Hardware(rows=32, cols=4, accumulator_kib=1, banks=7, bus_bytes=32, queue_depth=16),
    "largest-memories": Hardware(
        rows=4,
        cols=4,
        scratchpad_kib=4096,
        accumulator_kib=512,
        banks=32,
        bus_bytes=8,
        instruction_kib=32,
    ),
    "128x2": Hardware(rows=128, cols=2, scratchpad_kib=4, banks=4, bus_bytes=64),
    "2x128": Hardware(rows=2, cols=128, vector_lanes=2, accumulator_kib=4, banks=4, bus_bytes=8),
    "fpga": FPGA,
    "ref16": Hardware(),
    "edge16": PRESETS["edge16"],
    "featured": FEATURED,
    "wide-filter": SMALL.replace(filter_mode=True, second_shadow=True, window_bytes=16),
    "tall-filter": SMALL.replace(
        rows=16, filter_mode=True, int4_weights=True, single_port_accumulator=True
    ),
    "2x2-featured": TINY.replace(
        clock_gating=True,
        filter_mode=True,
        int4_weights=True,
        single_port_accumulator=True,
        single_port_queues=True,
    ),
    "2x2-early": TINY.replace(early_start=True, single_port_accumulator=True, queue_depth=8),
    "small-early": SMALL.replace(early_start=True, paced_bursts=True, ordered_bus=True),
}
MACHINES = CORNERS | {f"random{seed}": random_hardware(seed) for seed in range(6, 12)}
MEMORIES = ((1, 64), (1000, 64), (1, 0.125), (1000, 1.7))
"""Latency and bandwidth."""


def first_seed(name):
    return 1000 * (1 + list(MACHINES).index(name))


def beyond_the_fields():
    """Workloads with one extent each that no loop of an instruction can count."""
    long = 2 * MAX_COUNT + 7

    def product(m, n, k, fill=None):
        a = dsl.input("a", (m, k), dsl.i8)
        b = dsl.input("b", (k, n), dsl.i8)
        if fill is not None:
            b = dsl.constant(np.full((k, n), fill, np.int8))
        r = dsl.axis(k)
        return dsl.Workload(
            dsl.compute("c", (m, n), dsl.i32, lambda i, j: dsl.sum(a[i, r] * b[r, j], over=r))
        )

    x, r = dsl.input("x", (4 * long,), dsl.i8), dsl.axis(4 * long)
    rows = dsl.input("rows", (long, 3), dsl.i8)
    return {
        "rows": product(long, 3, 2),
        "columns": product(2, 2 * long, 3),
        "depth": product(2, 3, 2 * long, fill=-128),
        "elementwise": dsl.Workload(dsl.compute("y", x.shape, dsl.i8, lambda i: x[i] * 3 >> 2)),
        "sum": dsl.Workload(dsl.compute("y", (1,), dsl.i32, lambda _: dsl.sum(x[r], over=r))),
        "transposition": dsl.Workload(dsl.compute("y", (3, long), dsl.i8, lambda i, j: rows[j, i])),
    }


@pytest.mark.verify
@pytest.mark.parametrize("name", MACHINES)
def test_random_programs_are_exact_in_values_and_cycles(name):
    hardware, first = MACHINES[name], first_seed(name)
    jobs = [random_job(hardware, seed) for seed in range(first, first + 12)]
    for seed, (latency, bandwidth) in enumerate(MEMORIES, first + 12):
        machine = hardware.replace(memory_latency=latency, memory_bytes_per_cycle=bandwidth)
        jobs.append(Job(*random_program(machine, seed, length=12)))
    jobs += [random_job(hardware, seed, stalls=seed) for seed in (first + 16, first + 17)]
    assert any(len(encode(job.program)) > 1024 * hardware.instruction_kib for job in jobs)
    assert any((job.inputs["x"] == -128).all() for job in jobs)
    assert all(job.program.outputs[-1].size_bytes % hardware.bus_bytes for job in jobs)
    assert check(jobs, power_up_seed=first) == {}


@pytest.mark.parametrize(
    ("hardware", "first"),
    [
        pytest.param(SMALL, 0, id="small"),
        pytest.param(FEATURED, 6, id="every-feature"),
        *(
            pytest.param(hardware, first_seed(name), id=name, marks=pytest.mark.verify)
            for name, hardware in MACHINES.items()
        ),
    ],
)
def test_compiled_random_workloads_are_exact_in_values_and_cycles(hardware, first):
    workloads = {
        seed: random_workloads.random_workload(seed, random_workloads.SMALL)
        for seed in range(first, first + 6)
    }
    assert check_compiled(workloads, hardware) == {}


@pytest.mark.verify
@pytest.mark.parametrize("name", ["2x2-smallest", "largest-memories"])
def test_extents_beyond_an_instructions_fields_are_exact(name):
    assert check_compiled(beyond_the_fields(), MACHINES[name]) == {}


@pytest.mark.verify
def test_a_64x64_array_with_the_widest_bus_builds_and_is_exact():
    hardware = Hardware(rows=64, cols=64, vector_lanes=16, banks=4, bus_bytes=64)
    assert check([random_job(hardware, seed) for seed in range(3)]) == {}
