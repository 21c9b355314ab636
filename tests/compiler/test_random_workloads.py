"""Random DSL programs on random machines: compiled, simulated and compared with the evaluator.

python -m tests.compiler.test_random_workloads 17       one seed, with its program
python -m tests.compiler.test_random_workloads 0 500    a range, one line for each failure
"""

import random
import sys
import traceback
from pathlib import Path

import pytest

from diastole.compiler.dsl import ir
from diastole.compiler.dsl.printer import format_workload
from diastole.compiler.options import Options
from diastole.dsa.errors import UserError
from diastole.dsa.hardware import Hardware
from tests.compiler.graph.runs import run
from tests.compiler.random_workloads import LARGE, random_workload

QUICK_SEEDS = 30
CAMPAIGN_SEEDS = 2000
BATCH = 50
SPILL_EVERY = 5
"""One seed in this many pairs large tensors with a small scratchpad."""
FEATURES = ("filter_mode", "runtime_addresses", "single_port_accumulator", "second_shadow")
"""Those that change what the compiler does."""


def random_hardware(rng):
    """Any legal machine, with small memories most often: they force tiling."""
    sides = (2, 2, 4, 4, 8, 8, 16, 16, 32, 64, 128)
    while True:
        cols = rng.choice(sides)
        try:
            return Hardware(
                rows=rng.choice(sides),
                cols=cols,
                vector_lanes=max(cols >> rng.choice((0, 0, 1, 2, 6)), 2),
                scratchpad_kib=rng.choice((4, 4, 5, 8, 13, 16, 32, 64, 256, 4096)),
                accumulator_kib=rng.choice((1, 1, 2, 3, 8, 64, 512)),
                banks=rng.choice((4, 4, 5, 7, 8, 12, 16, 32)),
                bus_bytes=rng.choice((4, 8, 16, 32, 64)),
                queue_depth=rng.choice((2, 4, 8, 16)),
                instruction_kib=rng.choice((1, 2, 4, 32)),
                memory_latency=rng.choice((1, 40, 1000)),
                memory_bytes_per_cycle=rng.choice((0.125, 3, 16, 64)),
                **{feature: rng.random() < 0.4 for feature in FEATURES},
            )
        except UserError:
            continue


def random_case(seed):
    rng = random.Random(f"machine {seed}")
    hardware = random_hardware(rng)
    switches = {name: rng.random() < 0.8 for name in ("fuse", "keep_on_chip", "prefetch", "pack")}
    options = Options(dataflow=rng.choice(("auto", "auto", "ws", "is")), **switches)
    if seed % SPILL_EVERY:
        return random_workload(seed), hardware, options
    while hardware.scratchpad_kib > 8:
        hardware = random_hardware(rng)
    return random_workload(seed, LARGE), hardware, options


def check(seed):
    workload, hardware, options = random_case(seed)
    compiled, *_ = run(workload, hardware, options, 3 if workload.updates else 1, seed)
    tensors = (tensor for tensor in workload.tensors if not isinstance(tensor, ir.Reshaped))
    tensor_bytes = sum(tensor.size * tensor.dtype.size_bytes for tensor in tensors)
    assert sum(compiled.program.region_bytes) <= 10 * tensor_bytes + 65536, "external memory"


@pytest.mark.parametrize("seed", range(QUICK_SEEDS))
def test_a_random_program_matches_the_evaluator(seed):
    check(seed)


@pytest.mark.verify
@pytest.mark.parametrize("first", range(0, CAMPAIGN_SEEDS, BATCH))
def test_many_random_programs_match_the_evaluator(first):
    for seed in range(first, first + BATCH):
        check(seed)


def test_even_the_quick_seeds_have_tensors_larger_than_the_scratchpad():
    cases = [random_case(seed) for seed in range(QUICK_SEEDS)]
    spilling = [
        max(t.size * t.dtype.size_bytes for t in workload.tensors) > hardware.scratchpad_bytes
        for workload, hardware, _ in cases
    ]
    assert sum(spilling) >= 3


def main(first, stop=None):
    if stop is None:
        workload, hardware, options = random_case(first)
        print(format_workload(workload), hardware, options, sep="\n")
        check(first)
        return 0
    failures = 0
    for seed in range(first, stop):
        try:
            check(seed)
        except Exception as error:  # a campaign lists every failure instead of ending at the first
            failures += 1
            place = traceback.extract_tb(error.__traceback__)[-1]
            summary = " ".join(repr(error).split())[:160]
            print(f"{seed}: {Path(place.filename).name}:{place.lineno} {summary}", flush=True)
    print(f"{failures} of {stop - first} failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
