"""A schedule can be printed, edited and given back. It changes cycles and never values."""

import random
import re
import tomllib
from pathlib import Path

import pytest
import tomli_w

from diastole.compiler.importers.load import load_workload
from diastole.compiler.options import Options
from diastole.compiler.pipeline import compile_workload
from diastole.compiler.workloads.catalog import build
from diastole.dsa.errors import UserError
from diastole.dsa.hardware import PRESETS
from tests.compiler.checks import assert_matches_evaluator
from tests.machines import SMALL

ROOT = Path(__file__).parents[2]
REF16 = PRESETS["ref16"]
NETWORK = build("resnet8", size=6, width=6)
PRODUCT = load_workload(ROOT / "examples" / "projection.py")


def stages(compiled):
    return tomllib.loads(compiled.emit("schedule"))["stage"]


def with_settings(workload, hardware, settings):
    return compile_workload(workload, hardware, schedules=tomli_w.dumps({"stage": settings}))


@pytest.mark.parametrize("hardware", [REF16, SMALL], ids=["ref16", "small"])
@pytest.mark.parametrize("effort", [0, 1])
def test_a_printed_schedule_gives_the_same_program_again(hardware, effort):
    first = compile_workload(NETWORK, hardware, effort=effort)
    again = compile_workload(NETWORK, hardware, schedules=first.emit("schedule"))
    assert again.program.instructions == first.program.instructions


def test_random_edits_are_obeyed_or_refused_and_change_no_value():
    chosen, rng, cycles = stages(compile_workload(NETWORK, SMALL)), random.Random(0), set()
    for _ in range(12):
        name = rng.choice(list(chosen))
        tiles = {loop: rng.randint(1, size) for loop, size in chosen[name]["tile"].items()}
        buffers = {operand: rng.choice(("single", "shared")) for operand in chosen[name]["buffers"]}
        try:
            compiled = with_settings(NETWORK, SMALL, {name: {"tile": tiles, "buffers": buffers}})
        except UserError as error:
            assert name in str(error)
            continue
        assert stages(compiled)[name]["tile"] == tiles
        assert_matches_evaluator(compiled)
        cycles.add(compiled.cycles)
    assert len(cycles) >= 6


def test_a_stage_that_has_changed_since_version_1_printed_it_is_scheduled_afresh():
    text = "version = 1\n[stage.projection]\n{}tile = {{ gone = 4 }}\n"
    printed = compile_workload(PRODUCT, REF16, schedules=text.format("# loops: 'gone' 8 spatial\n"))
    assert "chosen afresh: projection" in printed.notes[-1]
    with pytest.raises(UserError, match="no loop 'gone'"):
        compile_workload(PRODUCT, REF16, schedules=text.format(""))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version = 3", "reads versions 1 to 2"),
        ("version = 1\nprune = false", "came with version 2"),
        ("preload_beam = true", "whole number from 0"),
        ('prune = "no"', "true or false"),
        ('[[bands]]\nfirst = "projection"', "two stages and a number"),
    ],
)
def test_a_bad_setting_of_the_program_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        compile_workload(PRODUCT, REF16, schedules=text)


def test_single_buffers_cost_cycles():
    best = compile_workload(PRODUCT, REF16)
    ((name, settings),) = stages(best).items()
    single = {**settings, "buffers": dict.fromkeys(settings["buffers"], "single")}
    assert with_settings(PRODUCT, REF16, {name: single}).cycles > best.cycles


@pytest.mark.parametrize(("dataflow", "operand"), [("ws", "weights"), ("is", "input")])
def test_the_dataflow_fixes_the_stationary_operand(dataflow, operand):
    compiled = compile_workload(NETWORK, REF16, options=Options(dataflow=dataflow))
    layers = [settings for name, settings in stages(compiled).items() if ".relaid" not in name]
    assert {s["stationary"] for s in layers if "stationary" in s} == {operand}
    assert_matches_evaluator(compiled)


def test_one_stage_may_have_a_stationary_operand_of_its_own():
    name = next(n for n, s in stages(compile_workload(NETWORK, REF16)).items() if "stationary" in s)
    compiled = with_settings(NETWORK, REF16, {name: {"stationary": "input"}})
    assert [n for n, s in stages(compiled).items() if s.get("stationary") == "input"] == [name]
    assert_matches_evaluator(compiled)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tiles": {}}, "no setting 'tiles'.*Did you mean 'tile'"),
        ({"tile": {"z": 4}}, "no loop 'z'.*The choices are 'token', 'unit', 'feature'"),
        ({"tile": {"token": 0}}, "from 1 to 1024"),
        ({"tile": {"token": 512, "unit": 192}}, "it needs 6144 accumulator vectors of 1024"),
        ({"tile": 4}, "must be a table"),
        ({"order": ["feature", "token", "unit"]}, r'reduced ones last, as in order = \["token"'),
        ({"keep": {"bias": "unit"}}, "no operand 'bias'.*'input', 'weights', 'result'"),
        ({"buffers": {"input": "triple"}}, "'double', 'single', 'shared'"),
        ({"stationary": "output"}, "'weights', 'input'"),
        ({"on_chip": True}, "cannot stay on chip"),
    ],
)
def test_an_illegal_setting_is_refused_with_the_legal_ones(settings, message):
    (name,) = stages(compile_workload(PRODUCT, REF16))
    with pytest.raises(UserError, match=message):
        with_settings(PRODUCT, REF16, {name: settings})


@pytest.mark.parametrize(
    ("text", "message"),
    [("[stage.nowhere]", "no stage 'nowhere'"), ("tile = ", "TOML"), ("version = 9", "version 9")],
)
def test_a_broken_file_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        compile_workload(PRODUCT, REF16, schedules=text)


def test_the_example_schedule_reads_each_operand_once():
    text = (ROOT / "examples" / "projection_schedule.toml").read_text()
    compiled = compile_workload(PRODUCT, REF16, schedules=text)
    assert_matches_evaluator(compiled)
    operands = sum(tensor.size for tensor in PRODUCT.inputs)
    assert sum(layer.bytes_loaded for layer in compiled.layers) == operands
    assert compiled.utilization > 0.9


def test_the_manual_shows_the_example_schedule():
    (shown,) = re.findall(
        r"```toml\n(.*?)```", (ROOT / "docs/scheduling.md").read_text(), re.DOTALL
    )
    example = (ROOT / "examples" / "projection_schedule.toml").read_text()
    assert tomllib.loads(shown) == tomllib.loads(example)


def test_a_stage_with_all_its_operands_on_chip_may_be_told_to_spill():
    document = tomllib.loads(compile_workload(NETWORK, REF16).emit("schedule"))
    on_chip = [settings for settings in document["stage"].values() if not settings["buffers"]]
    assert on_chip
    for settings in on_chip:
        settings["spill"] = True
    compiled = compile_workload(NETWORK, REF16, schedules=tomli_w.dumps(document))
    assert compiled.emit("schedule").count("spill = true") == len(on_chip)
    assert_matches_evaluator(compiled)
