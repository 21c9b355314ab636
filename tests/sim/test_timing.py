"""The timing model on its own. test_harness and test_campaign show that it equals the RTL."""

import dataclasses
import itertools

import pytest

from diastole.dsa import isa
from diastole.dsa.errors import UserError
from diastole.dsa.isa import Place, Span, Storage
from diastole.sim.timing import CAUSES, count_cycles, time_program
from tests.machines import MACHINES, SMALL
from tests.random_programs import random_memory, random_program
from tests.sim.programs import bank, copy, load, program, store, stream, vector

NEXT = isa.Next((0,) * (isa.REGISTERS - 1))


def matrix(points, passes, w_bank=1):
    return isa.Matrix(
        (points, 1, passes, 1, 1, 1),
        bank(0),
        (4, 0, 0, 0, 0, 0),
        bank(w_bank),
        (0,) * 4,
        8,
        Place(0, 0, 1),
        (2, 0, 0, 0, 0, 0),
        Span(4, 4, 2),
        Span(8, 8, 2),
    )


def repeated(count, *body):
    return (isa.Repeat(count), *body, NEXT)


def steady_cycles(*body):
    """What one more iteration of `body` costs."""
    few, more = (time_program(program(*repeated(count, *body))).cycles for count in (100, 200))
    return (more - few) / 100


@pytest.mark.parametrize("name", MACHINES)
@pytest.mark.parametrize("seed", range(8))
def test_skipping_ahead_equals_following_every_instruction(name, seed):
    hardware = MACHINES[name].replace(**random_memory(seed))
    random, _ = random_program(hardware, seed, length=8, long_repeat=seed == 7)
    body = random.instructions[:-1]
    if seed % 2:
        body = [each for each in body if type(each) in isa.ENGINES][seed :: len(body) // 6]
    looped = dataclasses.replace(
        random, instructions=(*repeated(3, *repeated(9, *body)), isa.Halt())
    )
    followed, skipped = time_program(looped, trace=True, max_spans=10**9), time_program(looped)
    assert (skipped.cycles, skipped.layers) == (followed.cycles, followed.layers)
    assert sum(layer.cycles for layer in skipped.layers) == skipped.cycles == count_cycles(looped)


def test_a_nest_too_long_to_follow_is_timed_exactly():
    def cycles(count):
        inner = repeated(count, matrix(20, 3))
        return time_program(program(*repeated(count, *repeated(count, *inner)))).cycles

    assert cycles(100_001) - cycles(1001) == 60 * (100_001**3 - 1001**3)


def test_the_array_has_no_bubble_between_passes_or_instructions():
    assert steady_cycles(matrix(20, 3), matrix(30, 1)) == 90


def test_a_pass_takes_a_tiles_load_at_least_and_on_top_if_they_share_a_bank():
    assert steady_cycles(matrix(1, 50)) == 50 * SMALL.rows
    assert steady_cycles(matrix(20, 3, w_bank=0)) == 3 * (20 + SMALL.rows)


def test_loads_overlap_their_latency_and_run_at_the_memorys_pace():
    assert steady_cycles(load(bank(1))) == 256 / SMALL.bus_bytes
    slow = SMALL.replace(memory_bytes_per_cycle=0.75)
    few, more = (
        time_program(dataclasses.replace(program(*repeated(n, load(bank(1)))), hardware=slow))
        for n in (30, 60)
    )
    assert more.cycles - few.cycles == 30 * 256 / 0.75


def test_double_buffering_hides_the_shorter_of_two_engines():
    def tile(phase):
        return load(bank(2, phase=phase), flip=phase), copy(bank(5), bank(2, phase=phase))

    work = steady_cycles(tile(0)[1])
    assert steady_cycles(*tile(1)) == work
    assert steady_cycles(*tile(0)) > work + 32 + SMALL.memory_latency


def test_a_vector_source_costs_time_only_where_it_moves():
    def cycles(*b_strides, storage=Storage.I8):
        b = stream(bank(2), *b_strides, storage=storage)
        return steady_cycles(vector((10, 5), stream(bank(1), 4, 40), stream(bank(0), 4, 40), b=b))

    assert cycles(4) - cycles() == 50 - 1
    assert cycles(0, 4) - cycles() == 5 - 1
    assert cycles(16, storage=Storage.I32) - cycles(4) == 50


@pytest.mark.parametrize(
    ("instruction", "cycles"),
    [
        (load(bank(1)), 32),
        (store(bank(1)), 32 + 7),
        (copy(bank(1), bank(0)), 64 + 21),
        (copy(bank(0, 256), bank(0)), 2 * 64 - 1 + 21),
        (isa.Table(bank(0), Storage.I8), 263),
        (isa.Transpose((9, 1, 1), 3, 4, bank(0), 4, (16, 0, 0), bank(1), 4, (16, 0, 0)), 40 + 7),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_instruction_takes_the_cycles_of_the_architecture_page(instruction, cycles):
    assert steady_cycles(instruction) == cycles


def test_each_layer_gets_its_own_array_cycles_and_all_add_up():
    two = program(*repeated(9, matrix(20, 3)), matrix(1, 50), store(bank(0)))
    two = dataclasses.replace(two, layer_names=("a", "b"), layer_starts=(0, 4))
    result = time_program(two)
    first, second = (layer.causes for layer in result.layers)
    assert tuple(first) == CAUSES
    assert (first["array"], second["array"]) == (9 * 60, 50)
    assert second["weights"] >= 49 * (SMALL.rows - 1)
    assert first["loads"] > 0 == first["stores"] < second["stores"]
    assert sum(layer.cycles for layer in result.layers) == result.cycles


def test_a_trace_is_bounded_and_shows_ownership_passing():
    long = program(*repeated(10**6, copy(bank(1), bank(0)), store(bank(1))))
    traced = time_program(long, trace=True, max_spans=50)
    assert traced.cycles == time_program(long).cycles
    assert 50 <= len(traced.spans) <= 52
    assert [span.instruction for span in traced.spans[:5]] == [0, 2, 3, 2, 3]
    assert all(one.end <= other.start for one, other in itertools.pairwise(traced.spans))


@pytest.mark.parametrize(
    "instructions",
    [(NEXT,), (isa.Repeat(2),), (*[isa.Repeat(2)] * 9, *[NEXT] * 9)],
    ids=["next alone", "repeat alone", "too deep"],
)
def test_unbalanced_repeats_are_refused(instructions):
    with pytest.raises(UserError, match="repeats must nest"):
        time_program(program(*instructions))
