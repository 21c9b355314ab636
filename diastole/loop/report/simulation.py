"""The page of one run."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from diastole.dsa.bus import stated_system
from diastole.dsa.hardware import Hardware
from diastole.dsa.knobs import KNOBS
from diastole.dsa.program import Program
from diastole.loop.advice import Advice
from diastole.loop.report.page import render, shown_knobs
from diastole.loop.report.timeline import timeline

_DRAWN_FEATURES = {
    "dispatcher": {
        "single_port_queues": "single-port queues",
        "runtime_addresses": "run-time addresses",
        "clock_gating": "gated clocks",
        "early_start": "early start",
        "paced_bursts": "paced bursts",
        "ordered_bus": "ordered bus",
    },
    "load": {"weight_coding": "weight decoder"},
    "matrix": {
        "filter_mode": "filter mode",
        "int4_weights": "4-bit weights",
        "second_shadow": "two shadow chains",
    },
    "accumulator": {"single_port_accumulator": "single port"},
}
"""What the block diagram calls each feature, by the block that it is written in."""


def simulation_page(run: Mapping[str, Any], program: Program, advice: Advice) -> str:
    """HTML for `run`, the JSON object of a simulation of `program`."""
    hardware = program.hardware
    engine = "timing model" if run["rtl_cycles"] is None else "RTL, values checked"
    activity = timeline(program)
    busy = {
        name: [] if activity["partial"] else [f"busy {sum(own[1::2]) / run['model_cycles']:.0%}"]
        for name, own in activity["engines"].items()
    }
    memories = stated_system(hardware).memories
    data = {
        **run,
        "title": f"{run['workload']} on the {hardware.rows}x{hardware.cols} array",
        "subtitle": f"{engine} · {run['technology']} at {run['clock_mhz']:g} MHz",
        "bandwidth": min(max(each.bytes_per_cycle for each in memories), hardware.bus_bytes),
        "memories": [asdict(memory) for memory in memories],
        "hardware": {name: getattr(hardware, name) for name in KNOBS},
        "knobs": shown_knobs(hardware),
        "block_features": _block_features(hardware),
        "timeline": activity,
        "busy": busy,
        "advice": advice.to_json(),
    }
    return render("simulation.html", data)


def _block_features(hardware: Hardware) -> dict[str, list[str]]:
    lines = {
        block: [words for name, words in features.items() if name in hardware.features]
        for block, features in _DRAWN_FEATURES.items()
    }
    return {**lines, "dispatcher": [", ".join(lines["dispatcher"])] if lines["dispatcher"] else []}
