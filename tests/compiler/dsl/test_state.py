"""State, scans and run-time indices as the evaluator and the printer see them."""

import pickle

import numpy as np
import pytest

from diastole import dsl
from diastole.compiler.dsl.printer import format_workload
from diastole.dsa.errors import UserError

x = dsl.input("x", (4, 3), dsl.i8)
at = dsl.input("at", (2,), dsl.i32)
kept = dsl.state("kept", (4, 3), dsl.i8)


def adder():
    """Two running sums that are passed in and out."""
    step = dsl.input("step", (3,), dsl.i16)
    past = [dsl.input(f"past.{n}.sum", (3,), dsl.i16) for n in range(2)]
    first = dsl.elementwise("first", dsl.i16, lambda a, b: a + b, past[0], step)
    second = dsl.elementwise("second", dsl.i16, lambda a, b: a + b, past[1], first)
    return dsl.Workload({"y": second, "present.0": first, "present.1": second})


def test_outputs_that_are_fed_back_become_state():
    workload = dsl.with_state(adder(), {"present.*": "past.*.sum"}, {"past.1.sum": 100})
    assert ([t.name for t in workload.inputs], list(workload.outputs)) == (["step"], ["y"])
    for copy in (workload, pickle.loads(pickle.dumps(workload))):
        state = {}
        sums = [copy.evaluate({"step": np.ones(3, int)}, state)["y"][0] for _ in range(4)]
        assert sums == [101, 103, 106, 110]
    assert workload.evaluate({"step": np.ones(3, int)})["y"][0] == 101


def test_the_fingerprint_sees_initial_values_updates_and_direction():
    def scanned(reverse):
        return dsl.Workload(dsl.scan(lambda row: ((), row), (), x, reverse=reverse)[1])

    workloads = [
        *(dsl.with_state(adder(), {"present.0": "past.0.sum"}, {"past.0.sum": n}) for n in (0, 1)),
        *(dsl.Workload(kept, updates={kept: new}, inputs=[x]) for new in (kept, x)),
        *map(scanned, (False, True)),
    ]
    assert len({workload.fingerprint() for workload in workloads}) == len(workloads)
    assert "next kept = x" in format_workload(workloads[3])


def test_a_scan_counts_its_products_for_every_step():
    w = dsl.input("w", (3, 5), dsl.i8)
    _, stack = dsl.scan(lambda row: ((), dsl.einsum("k,kj", row, w)), (), x)
    assert (stack.shape, dsl.Workload(stack).macs) == ((4, 5), 4 * 3 * 5)


MISTAKES = {
    "never updated": lambda: dsl.Workload(kept),
    "keeps its shape and type": lambda: dsl.Workload(kept, updates={kept: at}),
    "dsl.state did not make it": lambda: dsl.Workload(x, updates={x: x}),
    "Two states are called": lambda: dsl.Workload(
        x, updates={kept: x, dsl.state("kept", (4, 3), dsl.i8): x}
    ),
    "integers that fit int8": lambda: dsl.state("s", (2,), dsl.i8, 200),
    "does not fill": lambda: dsl.state("s", (2,), dsl.i8, [1, 2, 3]),
    "one number of steps": lambda: dsl.scan(lambda a, b: ((), a), (), (x, at)),
    "must return a pair": lambda: dsl.scan(lambda row: row, (), x),
    "shapes and types that it is given": lambda: dsl.scan(lambda s, row: (row, row), at, x),
    "must be from -2 to 1": lambda: dsl.gather(x, at, 2),
    "cannot be a part of": lambda: dsl.update(x, dsl.transpose(x), at),
    "is one number": lambda: dsl.update(x, x, at),
    "There is no output 'past.0.sum'": lambda: dsl.with_state(adder(), {"past.0.sum": "y"}),
    "There is no input 'past.0'": lambda: dsl.with_state(adder(), {"present.*": "past.*"}),
    "both need as many": lambda: dsl.with_state(adder(), {"present.*": "step"}),
    "in two pairs": lambda: dsl.with_state(adder(), {"y": "step", "present.0": "step"}),
    "cannot be fed back": lambda: dsl.with_state(dsl.Workload({"y": x, "z": at}), {"y": "at"}),
    "Every output would become state": lambda: dsl.with_state(dsl.Workload({"y": x}), {"y": "x"}),
}


@pytest.mark.parametrize("reason", MISTAKES)
def test_a_mistake_is_refused_with_the_reason(reason):
    with pytest.raises(UserError) as refused:
        MISTAKES[reason]()
    assert reason in str(refused.value)
