"""Optimizations, efforts, and what is reported for each layer."""

import numpy as np
import pytest

from diastole import dsl
from diastole.compiler.graph.check import check_graph
from diastole.compiler.graph.datapath import Datapath
from diastole.compiler.nest.check import check_nest
from diastole.compiler.nest.lowering import lower
from diastole.compiler.options import EFFORTS, Options
from diastole.compiler.passes import graph_passes
from diastole.compiler.pipeline import LEVELS, compile_workload
from diastole.compiler.schedule import memo, search
from diastole.compiler.workloads.builder import LINEAR, Builder
from diastole.compiler.workloads.catalog import build
from diastole.dsa.hardware import PRESETS
from diastole.dsa.legality import check_program
from tests.compiler.checks import assert_matches_evaluator
from tests.machines import SMALL, TINY

REF16, MCU16 = PRESETS["ref16"], PRESETS["mcu16"]
MOBILENET = build("mobilenet-v1", size=32, width=8, classes=2)
RESNET = build("resnet8", size=16)


def stored_bytes(compiled):
    return sum(layer.bytes_stored for layer in compiled.layers)


@pytest.mark.parametrize(
    ("switch", "workload"),
    [("fuse", RESNET), ("keep_on_chip", RESNET), ("prefetch", MOBILENET), ("pack", MOBILENET)],
)
def test_switching_an_optimization_off_costs_cycles_and_changes_no_value(switch, workload):
    without = compile_workload(workload, MCU16, options=Options(**{switch: False}))
    assert without.cycles > compile_workload(workload, MCU16).cycles
    assert_matches_evaluator(without)


def test_only_the_output_of_a_small_network_leaves_the_chip():
    assert stored_bytes(compile_workload(RESNET, REF16)) == 10


def test_a_residual_and_a_pool_are_fused_into_their_convolution():
    net = Builder()
    x = net.image(16, 16, 16)
    total = net.add("add", net.conv("conv", x, 16, 3, keep=LINEAR), x)
    workload = net.finish(net.max_pool("pool", total, 2, stride=2))
    compiled = compile_workload(workload, REF16, options=Options(keep_on_chip=False))
    assert [layer.name for layer in compiled.layers] == ["conv"]
    assert stored_bytes(compiled) == 8 * 8 * 16
    assert_matches_evaluator(compiled)


def test_the_parts_of_a_concatenation_are_written_in_place():
    x, w = dsl.input("x", (64, 32), dsl.i8), dsl.input("w", (32, 48), dsl.i8)
    parts = [dsl.einsum("ik,kj", x, w, name="left"), dsl.einsum("ik,jk", x, x, name="right")]
    workload = dsl.Workload(dsl.concatenate(parts, 1))
    compiled = compile_workload(workload, REF16)
    assert [layer.name for layer in compiled.layers] == ["left", "right"]
    assert_matches_evaluator(compiled)


@pytest.mark.parametrize("hardware", [MCU16, SMALL], ids=["mcu16", "small"])
def test_more_effort_is_never_slower(hardware):
    workload = build("ds-cnn", frames=12, width=24)
    compiled = [compile_workload(workload, hardware, effort=effort) for effort in EFFORTS]
    assert compiled[0].cycles >= compiled[1].cycles >= compiled[2].cycles
    assert_matches_evaluator(compiled[2])


def test_equal_layers_are_scheduled_once(monkeypatch):
    searches = []
    first = search.Search._first
    monkeypatch.setattr(search.Search, "_first", lambda self: searches.append(1) or first(self))
    net = Builder()
    x = net.image(8, 8, 16)
    for number in range(12):
        x = net.conv(f"conv{number}", x, 16, 3)
    compile_workload(net.finish(x), REF16, options=Options(keep_on_chip=False, prefetch=False))
    assert 1 <= len(searches) <= 3


def test_timing_builds_no_weights():
    built = []

    def make():
        built.append(True)
        return np.ones((64, 64), np.int8)

    weights = dsl.lazy_constant("w", (64, 64), dsl.i8, make)
    x, k = dsl.input("x", (8, 64), dsl.i8), dsl.axis(64)
    y = dsl.compute("y", (8, 64), dsl.i32, lambda i, j: dsl.sum((x[i, k] + 3) * weights[k, j], k))
    compiled = compile_workload(dsl.Workload(y), REF16, effort=1)
    assert compiled.layers[0].cycles == compiled.cycles
    assert not built
    assert_matches_evaluator(compiled)
    assert built


@pytest.mark.parametrize("hardware", [REF16, TINY], ids=["ref16", "tiny"])
@pytest.mark.parametrize("workload", [RESNET, MOBILENET], ids=["resnet", "mobilenet"])
def test_causes_add_up_to_layers_and_layers_to_the_whole(workload, hardware):
    compiled = compile_workload(workload, hardware)
    assert all(sum(layer.causes.values()) == layer.cycles for layer in compiled.layers)
    assert sum(layer.cycles for layer in compiled.layers) == compiled.cycles
    assert sum(layer.macs for layer in compiled.layers) == workload.macs


@pytest.mark.parametrize(
    ("sizes", "bound"),
    [({"m": 128, "n": 128, "k": 128}, 128**3 // 256), ({"m": 1, "n": 512, "k": 512}, 513 * 32)],
    ids=["compute", "bandwidth"],
)
def test_a_layers_bound_is_its_scarcest_resource(sizes, bound):
    (layer,) = compile_workload(build("matmul", **sizes), REF16).layers
    assert layer.bound_cycles == bound < layer.cycles


@pytest.mark.parametrize(
    "pick", [lambda y, i: y[0, i], lambda y, i: y[i, i], lambda y, i: y[8 * i, 3]]
)
def test_macs_that_reach_no_output_are_not_useful(pick):
    a, b = (dsl.input(name, (128, 128), dsl.i8) for name in "ab")
    product = dsl.einsum("ik,kj", a, b)
    few = dsl.compute("few", (16,), dsl.i32, lambda i: pick(product, i))
    compiled = compile_workload(dsl.Workload(few), REF16)
    assert compiled.macs == 128**3
    assert compiled.useful_macs == sum(layer.useful_macs for layer in compiled.layers) == 16 * 128
    assert compiled.utilization == 16 * 128 / (256 * compiled.cycles)
    assert compiled.bound_cycles <= 2 * 16 * 128 // 16


def test_a_bad_lowering_does_not_raise_its_bound():
    workload = build("conv2d", size=12, channels=16, filters=16)
    good = compile_workload(workload, REF16)
    bad = compile_workload(workload, REF16, options=Options(dataflow="is", fuse=False))
    assert bad.cycles > 1.5 * good.cycles
    assert bad.bound_cycles == good.bound_cycles == 12 * 12 * 9


@pytest.mark.parametrize(
    ("name", "sizes", "limit"),
    [
        ("matmul", {"m": 128, "n": 128, "k": 128}, "array"),
        ("matmul", {"m": 1, "n": 1000, "k": 2048}, "memory"),
        ("heat2d", {"size": 32, "steps": 10}, "vector"),
    ],
)
def test_a_layer_says_what_bounds_it(name, sizes, limit):
    layers = compile_workload(build(name, **sizes), REF16).layers
    assert max(layers, key=lambda layer: layer.cycles).bound_by == limit


@pytest.mark.parametrize("hardware", [PRESETS["edge16"], TINY], ids=["edge16", "tiny"])
@pytest.mark.parametrize(
    "workload",
    [
        build("ds-cnn", frames=12, width=24),
        build("attention", tokens=8, heads=2, head_size=8),
        build("wave2d", size=8, steps=3),
    ],
    ids=lambda workload: workload.name,
)
def test_every_pass_keeps_the_rules_of_its_level(workload, hardware):
    result = workload
    for graph_pass in graph_passes(hardware, Options(), {}):
        result = graph_pass(result)
        check_graph(result)
    for nest in lower(result, Datapath.of(hardware, pack=True)):
        check_nest(nest)
    check_program(compile_workload(workload, hardware).program)


def test_every_level_can_be_printed():
    compiled = compile_workload(RESNET, REF16)
    for level in LEVELS:
        assert all(layer.name in compiled.emit(level) for layer in compiled.layers), level


def test_more_than_a_thousand_layers_do_not_recurse():
    x = dsl.input("x", (8,), dsl.i16)
    for number in range(1200):
        x = dsl.compute(f"x{number}", (8,), dsl.i16, lambda i, x=x: x.padded(1)[i - 1] ^ x[i])
    assert_matches_evaluator(compile_workload(dsl.Workload(x), REF16))


def test_a_program_does_not_depend_on_what_was_compiled_before():
    lean = PRESETS["edge16"].replace(scratchpad_kib=16, banks=8, accumulator_kib=4)
    changes = (
        *({}, {"accumulator_kib": 2}, {"banks": 4}, {"scratchpad_kib": 8}, {"queue_depth": 2}),
        *({"scratchpad_kib": 32, "banks": 16}, {"bus_bytes": 4}, {"memory_latency": 400}),
        *({"window_bytes": 32}, {"window_bytes": 32, "second_shadow": True}),
    )
    machines = [lean.replace(**change) for change in changes]
    in_turn = [compile_workload(MOBILENET, each).program.instructions for each in machines]
    for hardware, instructions in zip(machines[1:], in_turn[1:], strict=True):
        memo.forget()
        assert compile_workload(MOBILENET, hardware).program.instructions == instructions


def test_forgetting_in_the_middle_of_a_compile_changes_nothing(monkeypatch):
    expected = compile_workload(RESNET, MCU16).program.instructions
    monkeypatch.setattr(memo, "MOST_ENTRIES", 50)
    memo.forget()
    assert compile_workload(RESNET, MCU16).program.instructions == expected
