"""Scans and state: right over many steps and runs, in programs that do not grow with them."""

import numpy as np
import pytest

from diastole import dsl
from diastole.compiler.options import Options
from tests.compiler.graph.runs import REF16, graphs, run
from tests.machines import MACHINES

EVERY_MACHINE = pytest.mark.parametrize("hardware", [REF16, *MACHINES.values()])
MATRIX = np.random.default_rng(0).integers(-60, 60, (16, 16))


def recurrence(steps, reverse=False):
    w, k = dsl.constant(MATRIX), dsl.axis(16)

    def step(h, x):
        new = dsl.compute("h", (16,), dsl.i8, lambda j: (dsl.sum(h[k] * w[k, j], k) >> 8) + x[j])
        return new, new

    first, x = dsl.constant(np.zeros(16, np.int8)), dsl.input("x", (steps, 16), dsl.i8)
    return dsl.Workload(dsl.scan(step, first, x, reverse=reverse))


@EVERY_MACHINE
@pytest.mark.parametrize(("steps", "reverse"), [(1, False), (7, False), (6, True)])
def test_a_recurrent_layer_equals_a_python_loop(hardware, steps, reverse):
    _, (x, last, stack) = run(recurrence(steps, reverse), hardware)
    h = np.zeros(16, int)
    for t in sorted(range(steps), reverse=reverse):
        h = np.clip((h @ MATRIX >> 8) + x[t], -128, 127)
        np.testing.assert_array_equal(stack[t], h)
    np.testing.assert_array_equal(last, h)


def test_a_scan_takes_time_but_no_instructions_for_more_steps():
    short, long = (run(recurrence(steps))[0] for steps in (40, 400))
    assert len(short.program.instructions) == len(long.program.instructions)
    assert 5 * short.cycles < long.cycles <= 10 * short.cycles


@EVERY_MACHINE
def test_scans_nest_and_read_constant_sequences(hardware):
    gains = np.arange(-6, 6).reshape(4, 3)

    def inner(total, row, gain):
        new = dsl.elementwise("total", dsl.i32, lambda t, v, g: t + v * g, total, row, gain)
        return new, total

    def outer(total, rows):
        return dsl.scan(inner, total, (rows, dsl.constant(gains)))

    x = dsl.input("x", (5, 4, 3), dsl.i8)
    _, before = dsl.scan(outer, dsl.constant(np.zeros(3, np.int32)), x)
    _, (given, result) = run(dsl.Workload(before), hardware)
    terms = (given * gains).reshape(20, 3)
    np.testing.assert_array_equal(result.reshape(20, 3), terms.cumsum(0) - terms)


def test_a_loop_that_gives_both_a_state_and_a_stack_is_built_once():
    def nested(total, x):
        if not x.ndim:
            return (dsl.elementwise("total", dsl.i32, lambda t, v: t + v, total, x),) * 2
        return dsl.scan(nested, total, x)

    _, sums = nested(dsl.input("first", (), dsl.i32), dsl.input("x", (2,) * 6, dsl.i8))
    assert len(graphs(dsl.Workload(sums))["lay_out"].stages) < 20


def test_nested_loops_add_stages_and_do_not_multiply_them():
    def nested(x, depth):
        if not depth:
            return dsl.compute("y", x.shape, dsl.i32, lambda i: x[(i + 1) % 8] + 1)
        return dsl.iterate(lambda state: nested(state, depth - 1), x, 3)

    x = dsl.input("x", (8,), dsl.i32)
    _, (given, y) = run(dsl.Workload(nested(x, 4)))
    np.testing.assert_array_equal(y, (np.roll(given, -81) + 81).astype(np.int32))
    assert len(graphs(dsl.Workload(nested(x, 12)))["lay_out"].stages) < 3 * 12


@EVERY_MACHINE
@pytest.mark.parametrize("keep_on_chip", [True, False])
def test_a_sliding_window_and_a_swap_carry_over_runs(hardware, keep_on_chip):
    x, past = dsl.input("x", (1, 6), dsl.i8), dsl.state("past", (3, 6), dsl.i8, initial=-5)
    a, b = dsl.state("a", (2,), dsl.i16, [1, 2]), dsl.state("b", (2,), dsl.i16, [3, 4])
    window = dsl.concatenate([past, x])
    later = dsl.compute("later", past.shape, dsl.i8, lambda t, c: window[t + 1, c])
    workload = dsl.Workload(window, a, updates={past: later, a: b, b: a})
    _, *runs = run(workload, hardware, Options(keep_on_chip=keep_on_chip), runs=5)
    history = np.full((3, 6), -5)
    for number, (given, seen, first) in enumerate(runs):
        history = np.concatenate([history, given])
        np.testing.assert_array_equal(seen, history[-4:])
        assert first.tolist() == [[1, 2], [3, 4]][number % 2]


def test_state_is_written_in_place_unless_its_old_value_is_still_needed():
    x, level = dsl.input("x", (64,), dsl.i16), dsl.state("level", (64,), dsl.i16)
    top = dsl.axis(64)

    def stages(formula):
        new = dsl.compute("new", (64,), dsl.i16, formula)
        y = dsl.compute("y", (), dsl.i16, lambda: dsl.max(new[top], top))
        workload = dsl.Workload(y, updates={level: new})
        run(workload, runs=3)
        return len(graphs(workload)["update_in_place"].stages)

    assert stages(lambda i: level[i] + x[i] >> 1) == 2
    assert stages(lambda i: level[63 - i] + x[i] >> 1) == 3
