"""The library through the compiler: exact on the simulator and on RTL, and fast enough."""

import itertools

import numpy as np
import pytest

from diastole.compiler.pipeline import compile_workload
from diastole.compiler.workloads.catalog import BUILTINS, build
from diastole.dsa.hardware import PRESETS
from diastole.sim import iss
from diastole.sim.verilator.harness import run_rtl
from tests.machines import SMALL

REF16 = PRESETS["ref16"]
ENTRIES = [name for name in BUILTINS if name != "all"]
SMALL_SIZES = {
    **{"size": 9, "height": 9, "width": 3, "frames": 12, "samples": 70, "tokens": 5, "cached": 6},
    **{"channels": 8, "filters": 12, "classes": 5, "hidden": 20, "heads": 2, "head_size": 6},
    **{"m": 17, "n": 9, "k": 23, "rows": 5, "batch": 2, "steps": 3},
    **{"block_rows": 2, "block_columns": 3},
}


def small(name):
    return build(name, **{key: n for key, n in SMALL_SIZES.items() if key in BUILTINS[name].sizes})


def check_on_rtl(workload, hardware):
    inputs = workload.random_inputs(0)
    compiled = compile_workload(workload, hardware)
    run = run_rtl(compiled.program, inputs)
    assert workload.host is None
    np.testing.assert_equal(dict(run.outputs), workload.evaluate(inputs))
    assert run.cycles == compiled.cycles
    assert all(len(np.unique(array)) > 1 for array in run.outputs.values())


@pytest.mark.parametrize("name", ENTRIES)
def test_every_entry_is_exact_in_values_and_cycles_on_rtl(name):
    check_on_rtl(small(name), SMALL)


@pytest.mark.verify
@pytest.mark.parametrize("name", [name for name in BUILTINS if name != "vgg16"])
def test_default_sizes_are_exact_on_the_rtl_of_ref16(name):
    """Whole ResNets included. VGG-16 would take longer than all the others together."""
    check_on_rtl(build(name), REF16)


@pytest.mark.verify
@pytest.mark.parametrize("name", BUILTINS)
def test_default_sizes_are_exact_on_the_simulator(name):
    workload = build(name)
    inputs = workload.random_inputs(1)
    outputs = iss.run(compile_workload(workload, REF16).program, inputs)
    np.testing.assert_equal(outputs, workload.evaluate(inputs))


def test_a_bert_layer_keeps_the_array_busy():
    assert compile_workload(build("bert-base-layer", tokens=128), REF16).utilization >= 0.9


@pytest.mark.parametrize("flags", list(itertools.product((0, 1), repeat=3)))
@pytest.mark.parametrize(("m", "n", "k", "batch"), [(256, 256, 256, 1), (272, 528, 304, 3)])
def test_matrix_products_keep_the_array_busy_in_every_orientation(m, n, k, batch, flags):
    switches = dict(zip(("transpose_a", "transpose_b", "transpose_result"), flags, strict=True))
    workload = build("matmul", m=m, n=n, k=k, batch=batch, **switches)
    assert compile_workload(workload, REF16).utilization >= 0.8


@pytest.mark.parametrize("size", [64, 128])
def test_a_stencil_takes_at_most_12_cycles_per_vector_of_points(size):
    cycles = compile_workload(build("heat2d", size=size, steps=100), REF16).cycles
    assert cycles <= 12 * 100 * size**2 / REF16.vector_lanes


@pytest.mark.parametrize("name", ["heat2d", "wave2d", "poisson2d", "cavity"])
def test_more_time_steps_need_no_more_instructions_and_no_more_traffic(name):
    few, many = (compile_workload(build(name, steps=steps), REF16) for steps in (12, 12_000))
    assert len(many.program.instructions) == len(few.program.instructions)
    assert many.cycles > 500 * few.cycles
    stored = [sum(layer.bytes_stored for layer in compiled.layers) for compiled in (few, many)]
    assert stored[0] == stored[1]
