"""Layers run band by band where a tensor between them does not fit on chip."""

import random
import tomllib

import numpy as np
import pytest

from diastole import dsl
from diastole.compiler.front import lower_workload
from diastole.compiler.options import Options
from diastole.compiler.pipeline import compile_workload
from diastole.compiler.schedule.bands import groups_ending_at
from diastole.compiler.schedule.outline import Outline
from diastole.compiler.workloads.builder import LINEAR, Builder
from diastole.dsa.cost.events import count_events
from diastole.dsa.errors import UserError
from diastole.dsa.hardware import PRESETS, Hardware
from tests.compiler.checks import assert_matches_evaluator

LEAN = Hardware(rows=8, cols=8, scratchpad_kib=24, banks=6, accumulator_kib=4, bus_bytes=4)
FILTERING = LEAN.replace(filter_mode=True, single_port_accumulator=True)


def inverted_residual(height=23, width=20, stride=1):
    """Its two wide tensors are each as large as the scratchpad."""
    net = Builder()
    x = net.image(height, width, 8)
    wide = net.depthwise("depthwise", net.conv("expand", x, 56, 1), stride=stride)
    narrow = net.conv("project", wide, 8, 1, keep=LINEAR)
    return net.finish(net.add("add", narrow, x) if stride == 1 else narrow)


def traffic(compiled):
    return sum(layer.bytes_loaded + layer.bytes_stored for layer in compiled.layers)


def bands_of(compiled):
    return tomllib.loads(compiled.emit("schedule")).get("bands", [])


def with_bands(workload, hardware, first, last, size, kind=None, more=""):
    text = f'[[bands]]\nfirst = "{first}"\nlast = "{last}"\nsize = {size}\n'
    text += f"{kind} = true\n" if kind else ""
    return compile_workload(workload, hardware, schedules=text + more)


@pytest.mark.parametrize(("hardware", "stride"), [(LEAN, 1), (LEAN, 2), (FILTERING, 2)])
def test_bands_keep_wide_tensors_on_chip(hardware, stride):
    workload = inverted_residual(stride=stride)
    banded = compile_workload(workload, hardware)
    whole = compile_workload(workload, hardware, options=Options(depth_first=False))
    assert not bands_of(whole)
    assert traffic(banded) <= traffic(whole) - 23 * 20 * 56
    assert banded.cycles <= 1.06 * whole.cycles
    assert_matches_evaluator(banded)


def test_effort_1_times_other_bands_and_prints_those_that_it_takes():
    workload = inverted_residual()
    timed = compile_workload(workload, LEAN, effort=1)
    whole = compile_workload(workload, LEAN, effort=1, options=Options(depth_first=False))
    assert bands_of(timed) != bands_of(compile_workload(workload, LEAN))
    assert timed.cycles <= 1.03 * whole.cycles
    assert traffic(timed) <= traffic(whole) - 23 * 20 * 56
    again = compile_workload(workload, LEAN, schedules=timed.emit("schedule"))
    assert again.program.instructions == timed.program.instructions
    assert_matches_evaluator(timed)


@pytest.mark.parametrize(("kind", "expanded_rows"), [(None, 23 + 2 * 4), ("rolling", 23 + 2)])
def test_a_short_band_takes_the_rows_that_whole_ones_leave_over(kind, expanded_rows):
    """23 rows are three bands of 7 and one of 2. The lanes do the depthwise layer."""
    compiled = with_bands(inverted_residual(), LEAN, "expand", "project", 7 * 20, kind)
    assert count_events(compiled.program).total.macs == (expanded_rows + 23) * 20 * 8 * 56
    assert_matches_evaluator(compiled)


@pytest.mark.parametrize("beam", [0, 4])
def test_a_loop_fills_its_only_table_once(beam):
    """Without preloads the table's values are not on chip before the loop."""
    workload = inverted_residual(height=48)
    bands = '[[bands]]\nfirst = "expand"\nlast = "project"\nsize = 80\n'
    compiled = compile_workload(workload, LEAN, schedules=f"preload_beam = {beam}\n{bands}")
    assert count_events(compiled.program).total.table_writes == 256 * LEAN.vector_lanes
    assert_matches_evaluator(compiled)


def test_layers_in_bands_keep_their_own_figures():
    compiled = with_bands(inverted_residual(), LEAN, "expand", "project", 80)
    assert [layer.name for layer in compiled.layers] == ["expand", "depthwise", "project"]
    assert sum(layer.cycles for layer in compiled.layers) == compiled.cycles
    expand, depthwise, project = compiled.layers
    assert depthwise.causes["array"] == 0
    assert project.causes["array"] >= 23 * 20 * 56 * 8 // 64
    assert expand.bytes_stored == depthwise.bytes_stored == 0


def test_tensors_that_fit_whole_get_no_bands():
    assert not bands_of(compile_workload(inverted_residual(), Hardware()))


def test_a_printed_schedule_gives_the_same_bands_again():
    workload = inverted_residual(stride=2)
    first = compile_workload(workload, FILTERING)
    again = compile_workload(workload, FILTERING, schedules=first.emit("schedule"))
    assert bands_of(first)
    assert again.program.instructions == first.program.instructions


def test_a_schedule_of_version_1_turns_bands_off():
    assert not bands_of(compile_workload(inverted_residual(), LEAN, schedules="version = 1\n"))


@pytest.mark.parametrize(
    ("first", "last", "size", "message"),
    [
        ("expand", "project", 30, "multiple of 20 below 460"),
        ("expand", "projekt", 20, "project"),
        ("project", "expand", 20, "cannot run band by band"),
    ],
)
def test_impossible_bands_are_refused_with_the_rule(first, last, size, message):
    with pytest.raises(UserError, match=message):
        with_bands(inverted_residual(), LEAN, first, last, size)


def random_chain(rng):
    net = Builder()
    x = net.image(rng.randint(13, 23), rng.randint(5, 9), rng.choice((3, 8)))
    for number in range(3):
        name, stride = f"layer{number}", rng.choice((1, 1, 2))
        match rng.randrange(4):
            case 0:
                x = net.conv(name, x, rng.choice((5, 8)), rng.choice((1, 3)), stride=stride)
            case 1:
                x = net.depthwise(name, x, stride=stride)
            case 2:
                x = net.add(name, net.conv(f"{name}.branch", x, x.channels, 3, keep=LINEAR), x)
            case _:
                x = net.conv(name, x, 8, 3)
    return net.finish(net.conv("last", x, 4, 1))


def every_group(workload, hardware, rolling=False):
    lowered = lower_workload(workload, hardware, Options(), {})
    outline = Outline.of(lowered.graph, lowered.nests)
    for last in range(len(outline.nests)):
        for group in groups_ending_at(outline, last):
            sizes = [size for size in range(group.extent) if group.allows(size)]
            if sizes and bool(group.lead) == rolling:
                ways = [(size, "rolling" if rolling else None) for size in sizes]
                ways += [(s, "staggered") for s in sizes if not rolling and group.allows(s, True)]
                yield [outline.nests[n].stage.name for n in (group.stages[0], last)], ways


@pytest.mark.parametrize("rolling", [False, True])
@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.verify) for seed in range(6, 60))]
)
def test_any_legal_bands_change_no_value(seed, rolling):
    rng, groups = random.Random(seed), []
    for _ in range(6):  # Strides can leave a chain too few rows for any bands.
        if not groups:
            workload, hardware = random_chain(rng), rng.choice((LEAN, FILTERING))
            groups = list(every_group(workload, hardware, rolling))
    assert groups
    for names, ways in rng.sample(groups, min(2, len(groups))):
        assert_matches_evaluator(with_bands(workload, hardware, *names, *rng.choice(ways)), seed)


def convolution(dtype, side, depth, filters, size):
    x = dsl.input("x", (side, side, depth), dtype).padded(0)
    w = dsl.constant(
        np.random.default_rng(0).integers(-99, 99, (size, size, depth, filters)), dsl.i8
    )
    r, s, c, edge = dsl.axis(size), dsl.axis(size), dsl.axis(depth), size // 2

    def window(p, q, k):
        return dsl.sum(x[p + r - edge, q + s - edge, c] * w[r, s, c, k], (r, s, c)) >> 9

    return dsl.Workload(dsl.compute("y", (side, side, filters), dtype, window))


@pytest.mark.parametrize("layer", [(28, 64, 64, 1), (32, 32, 8, 3), (24, 16, 16, 3)])
def test_the_lanes_split_one_band_of_int16_while_the_array_multiplies_another(layer):
    narrow, wide = (compile_workload(convolution(t, *layer), Hardware()) for t in (dsl.i8, dsl.i16))
    assert [bands["staggered"] for bands in bands_of(wide)] == [True]
    assert wide.cycles <= 2.2 * narrow.cycles
    assert_matches_evaluator(wide)
    again = compile_workload(wide.workload, Hardware(), schedules=wide.emit("schedule"))
    assert again.program.instructions == wide.program.instructions


@pytest.mark.parametrize("stage", ["y.int8", "y.int8.ahead1"])
def test_a_staggered_band_may_leave_the_chip(stage):
    text = '[[bands]]\nfirst = "y.int8"\nlast = "y"\nsize = 2\nstaggered = true\n'
    text += f'[stage."{stage}"]\non_chip = false\n'
    assert_matches_evaluator(
        compile_workload(convolution(dsl.i16, 12, 16, 8, 3), LEAN, schedules=text)
    )


def test_staggered_bands_come_in_pairs():
    with pytest.raises(UserError, match="even number, not 3"):
        with_bands(convolution(dsl.i16, 12, 16, 8, 3), LEAN, "y.int8", "y", 4, "staggered")


@pytest.mark.parametrize(
    ("size", "kind"), [(4, None), (4, "staggered"), (11, "staggered"), (4, "rolling")]
)
def test_bands_may_lie_inside_time_steps(size, kind):
    def step(grid):
        def blur(source, name):
            padded = source.padded(0)
            return dsl.compute(
                name, (21, 8), dsl.i16, lambda i, j: (padded[i - 1, j] + padded[i + 1, j - 1]) >> 1
            )

        return blur(blur(grid, "first"), "second")

    workload = dsl.Workload(dsl.iterate(step, dsl.input("x", (21, 8), dsl.i16), 5))
    groups = list(every_group(workload, LEAN))
    assert groups
    for names, _ in groups:
        assert_matches_evaluator(with_bands(workload, LEAN, *names, size, kind))


def test_short_rows_of_int16_are_split_at_the_lanes_rate():
    x, k = dsl.input("x", (8192, 4), dsl.i16), dsl.axis(4)
    w = dsl.constant(np.arange(16).reshape(4, 4) - 7, dsl.i8)
    y = dsl.compute("y", (8192, 4), dsl.i16, lambda i, j: dsl.sum(x[i, k] * w[k, j], k) >> 4)
    compiled = compile_workload(dsl.Workload(y), Hardware())
    vectors = x.size // 16
    assert compiled.cycles <= 1.25 * (2 + 3) * vectors


WIDE = PRESETS["edge16"].replace(
    rows=32,
    cols=32,
    window_bytes=32,
    bus_bytes=16,
    scratchpad_kib=160,
    banks=10,
    accumulator_kib=32,
)


def test_of_two_tensors_that_do_not_fit_together_the_one_that_saves_more_stays():
    net = Builder()
    x = net.conv("first", net.image(14, 14, 64), 64, 1)
    wide = net.depthwise("depthwise", net.conv("expand", x, 384, 1))
    workload = net.finish(net.add("add", net.conv("project", wide, 64, 1, keep=LINEAR), x))
    chosen = compile_workload(workload, WIDE)
    assert not bands_of(chosen)
    # The product has its weights to load too, so it needs the bus more than the filter does.
    first_stays = "preload_beam = 4\n[stage.expand]\non_chip = true\n"
    assert chosen.cycles < 0.95 * compile_workload(workload, WIDE, schedules=first_stays).cycles
    assert_matches_evaluator(chosen)


def test_a_filters_tiles_share_their_borders():
    net = Builder()
    workload = net.finish(net.depthwise("depthwise", net.image(14, 14, 384)))
    (layer,) = compile_workload(workload, WIDE).layers
    # Two rows of padding, and each channel's taps and parameters. No row comes twice.
    assert layer.bytes_loaded <= (14 + 2) * 14 * 384 + 20 * 384
