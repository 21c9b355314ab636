import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import diastole
from diastole import dsl
from diastole.dsa import bundle, isa
from diastole.dsa.cost.events import count_events, instruction_events
from diastole.dsa.hardware import Hardware
from diastole.dsa.program import Program
from diastole.sim.timing import time_program
from tests.sim.test_iss import PRODUCT

HARDWARE = Hardware(rows=8, cols=8)
PLACE = isa.Place(0, 0, 1)
NEXT = isa.Next((0,) * (isa.REGISTERS - 1))


def transfer(kind, run_bytes, beats, runs):
    region, still = isa.Region.WORKSPACE, (0, 0, 0)
    return kind(region, 0, 0, 4096, PLACE, run_bytes, beats, (runs, 1, 1), still, still)


def program(instructions, **layers):
    return Program(HARDWARE, (*instructions, isa.Halt()), (0,) * 4, (), (), bytes, **layers)


def test_nested_repeats_multiply_without_being_unrolled():
    load, store = transfer(isa.Load, 20, 2, runs=3), transfer(isa.Store, 7, 1, runs=1)
    nest = [isa.Repeat(10**9), store, isa.Repeat(10**6), load, NEXT, NEXT]
    total = count_events(program(nest)).total
    assert total.bytes_loaded == 60 * 10**15
    assert total.bytes_stored == 7 * 10**9
    assert total.beats_by_buffer()["workspace"] == 6 * 10**15 + 10**9


def test_layers_are_counted_apart():
    instructions = [transfer(isa.Load, 5, 1, 1), isa.Repeat(4), transfer(isa.Load, 9, 1, 1), NEXT]
    events = count_events(program(instructions, layer_names=("a", "b"), layer_starts=(0, 1)))
    assert [layer.bytes_loaded for layer in events.layers] == [5, 36]
    assert events.total.bytes_loaded == 41


spans = st.builds(isa.Span, st.integers(1, 8), st.integers(1, 8), st.integers(2, 5))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.tuples(*[st.integers(1, 3)] * 6), spans, spans, st.integers(0, 4), st.booleans())
def test_matrix_events_equal_a_walk_of_the_loops(counts, depth, width, reduce_loops, accumulate):
    still = (0,) * 6
    matrix = isa.Matrix(
        counts,
        PLACE,
        still,
        PLACE,
        still[2:],
        0,
        PLACE,
        still,
        depth,
        width,
        reduce_loops,
        accumulate,
    )
    macs = reads = added = 0
    for index in itertools.product(*map(range, counts)):
        rows, cols = (
            span.last if index[span.loop] == counts[span.loop] - 1 else span.full
            for span in (depth, width)
        )
        macs += rows * cols
        reads += 1 + (rows if index[:2] == (0, 0) else 0)
        added += accumulate or any(index[2 : 2 + reduce_loops])
    events = instruction_events(matrix, HARDWARE)
    assert (events.macs, events.scratchpad_reads) == (macs, reads)
    assert events.accumulator_reads == 8 * added
    assert (events.array_points, events.array_passes) == (math.prod(counts), math.prod(counts[2:]))


def test_a_vector_source_is_read_only_when_a_loop_moves_it():
    vector = isa.Vector(
        counts=(9, 5, 2, 1, 1),
        lanes=isa.Span(8, 3, loop=2),
        out=isa.Stream(isa.Storage.I8, PLACE, (0, 8, 40, 0, 0)),
        a=isa.Stream(isa.Storage.ACCUMULATOR, PLACE, (1, 9, 45, 0, 0)),
        c=isa.Stream(isa.Storage.I32, PLACE, (0, 0, 32, 0, 0)),
        e=isa.Stream(isa.Storage.I8, PLACE, (0,) * 5),
        reduce_loops=1,
        lookup=True,
    )
    events = instruction_events(vector, HARDWARE)
    assert events.vector_ops == 45 * (8 + 3)
    assert events.accumulator_reads == 90 * 8
    assert events.scratchpad_reads == 2 * 2 + 1, "eight int32 are two windows of 16 bytes"
    assert (events.scratchpad_writes, events.table_reads) == (10, 80)


def test_a_few_int32_lanes_are_one_window_in_cycles_and_in_energy():
    source = isa.Stream(isa.Storage.I32, PLACE, (16, 0, 0, 0, 0))
    out = isa.Stream(isa.Storage.ACCUMULATOR, PLACE, (1, 0, 0, 0, 0))
    vector = isa.Vector((100, 1, 1, 1, 1), isa.Span(4, 4), out, source)
    events = instruction_events(vector, HARDWARE)
    assert (events.scratchpad_reads, events.vector_cycles) == (100, 100 + 22)


def test_a_filter_counts_its_taps_at_every_point_but_writes_only_its_outputs():
    """Four lines of two outputs of a 2 x 2 kernel stream five lines of three points."""
    counts, depth, width = (2, 4, 1, 1, 1, 1), isa.Span(5, 5, 2), isa.Span(6, 6, 2)
    matrix = replace(PRODUCT, counts=counts, depth=depth, width=width, filter=isa.Filter(3, 2))
    events = instruction_events(matrix, HARDWARE.replace(filter_mode=True))
    assert events.macs == events.filter_macs == 15 * 4 * 6
    assert (events.scratchpad_reads, events.accumulator_writes) == (15 + 4, 8 * 8)
    assert events.cell_cycles == 15 * 8 * 6


@pytest.mark.parametrize("inner_loads", [1, 40, 55, 56, 60, 100])
def test_fetched_beats_are_those_that_the_timing_model_waits_for(inner_loads):
    """At 128 cycles a beat, and with nothing else to do, a run's length tells its beats."""
    hardware = Hardware(memory_bytes_per_cycle=0.125, memory_latency=1)
    load = transfer(isa.Load, 1, 1, 1)
    inner = [isa.Repeat(3), *[load] * inner_loads, NEXT]
    nest = replace(program([load, isa.Repeat(2), *[load] * 20, *inner, NEXT]), hardware=hardware)
    beats = count_events(nest).total.bus_beats
    assert time_program(nest).cycles / 128 == pytest.approx(beats, abs=1.5)


def test_zero_weights_count_apart_and_survive_a_compiled_folder(tmp_path):
    weights = np.random.default_rng(0).integers(1, 100, (32, 32))
    weights[np.add.outer(np.arange(32), np.arange(32)) % 4 > 0] = 0
    x, w, k = dsl.input("x", (64, 32), dsl.i8), dsl.constant(weights, dsl.i8), dsl.axis(32)
    product = dsl.compute("y", (64, 32), dsl.i32, lambda i, j: dsl.sum(x[i, k] * w[k, j], k))
    program = diastole.compile(dsl.Workload(product)).program
    for name, contents in bundle.files(program).items():
        (tmp_path / name).write_bytes(contents)
    for each in (program, bundle.load(tmp_path)[0]):
        events = count_events(each).total
        assert (events.macs, events.nonzero_macs) == (64 * 32 * 32, 64 * 32 * 8)
        assert 4 * events.nonzero_passes == events.array_passes > 0


def test_weights_that_stream_spare_a_multiplier_only_between_two_zeros():
    weights = np.where(np.random.default_rng(0).permutation(1024) < 256, 5, 0).reshape(32, 32)
    x, w, k = dsl.input("x", (32, 32), dsl.i8), dsl.constant(weights, dsl.i8), dsl.axis(32)
    product = dsl.compute("y", (32, 32), dsl.i32, lambda i, j: dsl.sum(x[i, k] * w[k, j], k))
    compiled = diastole.compile(dsl.Workload(product), options=diastole.Options(dataflow="is"))
    events = count_events(compiled.program).total
    assert events.nonzero_macs == 32**3 * (1 - 0.75 * 0.75)
    assert events.array_points == 32**3 // (16 * 16)
