"""Filling a page template, with its styles, scripts and charting library inlined."""

from collections.abc import Mapping
from importlib import resources
from typing import Any

import jinja2

from diastole import __version__
from diastole.dsa.hardware import Hardware
from diastole.dsa.knobs import KNOBS, MEMORY_KNOBS
from diastole.loop.advice import CAUSE_MEANINGS
from diastole.sim.timing import CAUSES


def render(template: str, data: Mapping[str, Any]) -> str:
    """A whole page. The template and its script both see `data`, and users' text is escaped."""
    from plotly.offline import get_plotlyjs

    assets = resources.files(__package__) / "assets"
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (assets / name).read_text(encoding="utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.globals["asset"] = lambda name: (assets / name).read_text(encoding="utf-8")
    glossary = {
        "causes": CAUSES,
        "cause_meanings": CAUSE_MEANINGS,
        "knob_meanings": {name: knob.meaning for name, knob in KNOBS.items()},
    }
    return environment.get_template(template).render(
        data={**data, **glossary}, plotly=get_plotlyjs(), version=__version__
    )


def shown_knobs(hardware: Hardware) -> dict[str, float]:
    """Its sizes and its features, without the knobs that a memory system takes the place of."""
    replaced = MEMORY_KNOBS if hardware.system else ()
    return {k: value for k, value in hardware.essential_knobs().items() if k not in replaced}
