"""The convolution in docs/compiler.md compiles to what that page shows."""

import re
from pathlib import Path

from diastole.compiler.pipeline import compile_workload
from diastole.dsa.hardware import PRESETS
from tests.compiler.checks import assert_matches_evaluator

PAGE = (Path(__file__).parents[2] / "docs/compiler.md").read_text()


def shown(heading):
    return re.search(rf"### {heading}\n.*?```\w+\n(.*?)```", PAGE, re.DOTALL)[1]


def test_the_page_shows_each_level_of_its_convolution():
    names = {}
    exec(shown("The DSL"), names)
    compiled = compile_workload(
        names["workload"], PRESETS["ref16"], schedules=shown("The schedule")
    )
    assert_matches_evaluator(compiled)
    assert shown("The graph") == compiled.emit("graph")
    assert shown("The nest") == compiled.emit("nest")
    assert compiled.emit("asm").endswith(shown("The instructions"))
