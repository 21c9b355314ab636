"""What stays on chip between stages and between runs, and schedules for slow or small memories."""

import dataclasses

import numpy as np
import pytest

from diastole import dsl
from diastole.compiler.options import Options
from diastole.compiler.pipeline import compile_workload
from diastole.compiler.workloads.builder import Builder
from diastole.compiler.workloads.catalog import build
from diastole.dsa.hardware import PRESETS, Hardware
from diastole.dsa.isa import Region
from diastole.dsa.system_file import apply_system, load_system
from diastole.dsa.system_fit import check_fits
from diastole.sim import iss
from diastole.sim.timing import traffic
from tests.compiler.checks import assert_matches_evaluator
from tests.compiler.test_depth_first import LEAN, inverted_residual

MCU16 = PRESETS["mcu16"]


def on_flash(hardware):
    return apply_system(load_system("mcu-flash"), hardware, 200)[0]


def loaded_bytes(compiled):
    return sum(layer.bytes_loaded for layer in compiled.layers)


def busy_then_heavy():
    """Three layers with 2 KiB of weights and 9,216 cycles each, then one with 32 KiB."""
    net = Builder()
    x = net.image(32, 32, 16)
    for number in range(3):
        x = net.conv(f"busy{number}", x, 16, 3)
    return net.finish(net.conv("heavy", x, 32, 8, stride=8))


def test_flash_streams_while_earlier_layers_run():
    workload, hardware = busy_then_heavy(), on_flash(MCU16)
    compiled = compile_workload(workload, hardware)
    flash_cycles = 3 * 9 * 16 * 16 + 32 * 64 * 16
    assert compiled.bound_cycles >= flash_cycles
    assert compiled.cycles <= 0.8 * (3 * 9216 + 32 * 64 * 16)  # Those two, one after the other.
    assert traffic(compiled.program, compiled.timing)["flash"].bytes_written == 0
    assert_matches_evaluator(compiled)
    again = compile_workload(workload, hardware, schedules=compiled.emit("schedule"))
    assert again.program.instructions == compiled.program.instructions


def test_resident_weights_are_loaded_by_the_set_up_alone():
    workload = build("ds-cnn", frames=12, width=24)
    usual = compile_workload(workload, on_flash(MCU16))
    resident = compile_workload(workload, on_flash(MCU16), options=Options(resident_weights=True))
    assert (usual.setup_cycles, usual.keeps_on_chip) == (0, False)
    assert resident.keeps_on_chip
    assert traffic(resident.program, resident.timing)["flash"].bytes_read == 0
    assert resident.setup_cycles >= 4 * 24 * 24
    assert resident.cycles < usual.cycles
    session = iss.Session(resident.program)
    for seed in range(2):
        inputs = workload.random_inputs(seed)
        np.testing.assert_equal(session.run(inputs), workload.evaluate(inputs))


def dense_layer(largest_weight, prunable):
    values = np.random.default_rng(0).integers(1, largest_weight, (256, 128), dtype=np.int8)
    weights = dsl.lazy_constant("w", values.shape, dsl.i8, lambda: values, prunable=prunable)
    return dsl.Workload(dsl.einsum("ik,kj", dsl.input("x", (1, 256), dsl.i8), weights))


@pytest.mark.parametrize(
    ("largest_weight", "real", "share"), [(8, True, 0.5), (127, True, 1), (8, False, 1)]
)
def test_real_weights_are_coded_where_that_shortens_them(largest_weight, real, share):
    hardware = on_flash(MCU16.replace(weight_coding=True))
    compiled = compile_workload(dense_layer(largest_weight, real), hardware)
    size = compiled.program.region_bytes[Region.CONSTANTS]
    assert share * 256 * 128 <= size <= 1.15 * share * 256 * 128
    assert compiled.bound_cycles <= compiled.cycles <= 1.1 * size + 600
    assert_matches_evaluator(compiled)


def test_activations_stay_inside_if_the_workspace_would_not_fit():
    workload, roomy = inverted_residual(height=46, width=28), on_flash(LEAN)
    needed = compile_workload(workload, roomy).program.region_bytes[Region.WORKSPACE]
    assert needed > 46 * 28 * 56 // 2
    memories = [
        dataclasses.replace(memory, size_bytes=32768) if memory.writable else memory
        for memory in roomy.system.memories
    ]
    tight = roomy.with_system(dataclasses.replace(roomy.system, memories=tuple(memories)))
    compiled = compile_workload(workload, tight)
    check_fits(compiled.program)
    assert_matches_evaluator(compiled)


def running_sum(size, initial):
    total = dsl.state("total", (size,), dsl.i32, initial)
    x = dsl.input("x", (size,), dsl.i8)
    new = dsl.compute("new", (size,), dsl.i32, lambda i: total[i] + x[i])
    return dsl.Workload(dsl.compute("first", (4,), dsl.i32, lambda i: new[i]), updates={total: new})


@pytest.mark.parametrize(
    ("size", "resident_state", "on_chip"),
    [(64, True, True), (64, False, False), (9001, True, False)],
)
@pytest.mark.parametrize("uniform", [True, False])
def test_state_starts_from_its_initial_value_and_lasts(size, resident_state, on_chip, uniform):
    initial = np.full(size, 7, np.int32) if uniform else np.arange(size, dtype=np.int32)
    workload = running_sum(size, initial)
    compiled = compile_workload(workload, LEAN, options=Options(resident_state=resident_state))
    assert compiled.keeps_on_chip == on_chip
    session, expected = iss.Session(compiled.program), initial.copy()
    for seed in range(3):
        inputs = workload.random_inputs(seed)
        expected += inputs["x"]
        np.testing.assert_array_equal(session.run(inputs)["first"], expected[:4])


def test_a_loops_weights_are_loaded_once():
    weights = dsl.constant(np.random.default_rng(0).integers(-9, 9, (64, 64), dtype=np.int8))
    k = dsl.axis(64)

    def step(h):
        return dsl.compute("h", (64,), dsl.i8, lambda j: dsl.sum(h[k] * weights[k, j], k) >> 6)

    workload = dsl.Workload(dsl.iterate(step, dsl.input("x", (64,), dsl.i8), 20))
    compiled = compile_workload(workload, Hardware())
    assert loaded_bytes(compiled) == 64 * 64 + 64
    assert_matches_evaluator(compiled)


def test_five_banks_stream_an_input_and_a_result_past_their_constants():
    net = Builder()
    workload = net.finish(net.conv("conv", net.image(64, 64, 32), 32, 1))
    compiled = compile_workload(workload, MCU16.replace(scratchpad_kib=80, banks=5))
    assert compiled.cycles <= 1.35 * 64 * 64 * 32 // 8
    assert_matches_evaluator(compiled)
