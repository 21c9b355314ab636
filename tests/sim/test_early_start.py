"""What `early_start` hides and what it must not, by hand and on RTL."""

import itertools
from dataclasses import replace

import pytest

from diastole.dsa import isa
from diastole.dsa.isa import Engine, Place, Storage
from diastole.sim.timing import time_program
from tests.machines import FEATURED, SMALL
from tests.sim.campaign import check, random_job
from tests.sim.programs import bank, copy, program, store, stream, vector
from tests.sim.test_array_features import product

EARLY = SMALL.replace(early_start=True)
STEPS = 64
"""Of a `copy`."""


def spans(hardware, *instructions):
    timing = time_program(replace(program(*instructions), hardware=hardware), trace=True)
    return timing.spans[1:]


@pytest.mark.parametrize(
    ("hardware", "second", "cycles"),
    [
        (SMALL, copy(bank(2), bank(0)), STEPS + 21),
        (EARLY, copy(bank(2), bank(0)), STEPS + 4),
        (EARLY, copy(bank(1), bank(0)), STEPS + 4),
        (EARLY, copy(bank(2), bank(1)), STEPS + 21),
        (EARLY, isa.Table(bank(0), Storage.I8), STEPS + 21),
    ],
    ids=["off", "independent", "same-result", "reads-the-result", "table"],
)
def test_a_vector_follows_closely_unless_it_reads_the_last_result(hardware, second, cycles):
    one, two = spans(hardware, copy(bank(1), bank(0)), second)
    assert two.start - one.start == cycles


def test_short_vectors_start_17_cycles_apart():
    short = vector((1,), stream(bank(1)), stream(bank(0)))
    _, *later = spans(EARLY, copy(bank(2), bank(0)), short, short, short)
    assert [b.start - a.start for a, b in itertools.pairwise(later)] == [17, 17]


@pytest.mark.parametrize(("hardware", "tile_cycles"), [(SMALL, SMALL.rows), (EARLY, 0)])
def test_a_matrix_loads_its_weights_while_it_waits_for_its_input(hardware, tile_cycles):
    writer, matrix = spans(hardware, copy(bank(1), bank(2)), product(points=8, depth=4, x=bank(1)))
    drain_cycles = hardware.rows + hardware.cols + 6
    assert matrix.end - writer.end == 2 + tile_cycles + 8 + drain_cycles


def test_the_accumulator_is_passed_on_before_the_end_in_both_directions():
    sums = stream(Place(0, 0, 1), 2, storage=Storage.ACCUMULATOR)
    fill, empty = product(points=60, depth=4, w=bank(2)), vector((60,), stream(bank(1), 4), sums)
    first, lanes, second = spans(EARLY, fill, empty, fill)
    assert lanes.start == first.end - 1 - 6 + 2
    assert second.end - lanes.end == 2 - 17 + 60 + EARLY.rows + EARLY.cols + 6


@pytest.mark.parametrize(("hardware", "cycles"), [(SMALL, 2), (EARLY, 2 - SMALL.memory_latency)])
def test_the_lanes_refill_a_bank_before_its_store_is_answered(hardware, cycles):
    sent, refill = spans(hardware, store(bank(0)), copy(bank(0), bank(1)))
    assert refill.start - (sent.end - 1) == cycles


def test_crowded_random_programs_are_exact_on_rtl():
    mixes = ("vector",), ("vector", "temporary", "matrix"), ("vector", "filter", "store")
    jobs = [random_job(FEATURED, seed, kinds=kinds) for seed, kinds in enumerate(mixes)]
    jobs.append(random_job(FEATURED, 3, stalls=3, kinds=mixes[-1]))
    traced = time_program(jobs[0].program, trace=True).spans
    lanes = [span for span in traced if span.engine is Engine.VECTOR]
    assert any(b.start < a.end - 1 for a, b in itertools.pairwise(lanes))
    assert check(jobs, power_up_seed=2) == {}
