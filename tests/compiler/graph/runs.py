"""Compiling with the checkers on, and running a program several times."""

import numpy as np

from diastole.compiler.graph.check import check_graph
from diastole.compiler.options import Options
from diastole.compiler.passes import graph_passes
from diastole.compiler.pipeline import compile_workload
from diastole.dsa.hardware import Hardware
from diastole.sim.iss.simulator import Session

REF16 = Hardware()
DEFAULTS = Options()


def graphs(workload, hardware=REF16, options=DEFAULTS):
    """The graph after each pass, by the name of its function. Each has passed the checker."""
    made, source = {}, workload
    for step in graph_passes(hardware, options, {}):
        source = made[step.function.__name__] = step(source)
        check_graph(source)
    return made


def run(workload, hardware=REF16, options=DEFAULTS, runs=1, seed=0):
    """The compiled program, and each run's inputs as int64 and its outputs, in lists by order.

    The outputs of the instruction-level simulator have been compared with the evaluator's.
    """
    graphs(workload, hardware, options)
    compiled = compile_workload(workload, hardware, options=options)
    session, state, results = Session(compiled.program), {}, []
    for number in range(runs):
        inputs = workload.random_inputs(seed + number)
        outputs = session.run(inputs)
        for name, expected in workload.evaluate(inputs, state).items():
            where = f"seed {seed}, run {number}, {name}"
            np.testing.assert_array_equal(outputs[name], expected, where, strict=True)
        given = [array.astype(np.int64) for array in inputs.values()]
        results.append([*given, *(outputs[name] for name in workload.outputs)])
    return compiled, *results
