"""The page of a study."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import asdict
from operator import attrgetter
from pathlib import Path
from typing import Any

from diastole.dsa.bus import stated_system
from diastole.dsa.knobs import format_knob
from diastole.dsa.system import System
from diastole.loop import trends
from diastole.loop.advice import advise_study
from diastole.loop.design import PRECISIONS, format_settings
from diastole.loop.outputs import RECOMMENDED
from diastole.loop.records import WorkloadInfo
from diastole.loop.report.page import render, shown_knobs
from diastole.loop.result import Point, Result
from diastole.loop.study import OBJECTIVES
from diastole.sim.timing import CAUSES

MAX_LAYER_ROWS = 60_000
"""About 2 MB of layers. Points past it keep theirs in layers.csv only; the front goes first."""
MAX_BEATEN = 2500
"""About 3 MB of points. A larger study shows its front and an even sample of the rest."""
MARKEDLY = 0.95
"""A design is offered as faster or smaller only at this share of the recommendation's figure."""
LEAST = {"latency_ms": "fastest", "area_mm2": "smallest", "energy_uj": "least energy"}
_SHARED = ("index", "area_mm2", "clock_mhz", "resources", "timed_share", "error")
_BY_EFFORT = (
    *("effort", "cycles", "setup_cycles", "latency_ms", "energy_uj", "power_mw", "utilization"),
    *("rtl_cycles", "feasible"),
)


def study_page(result: Result, folder: Path | None) -> str:
    """HTML for a study. Its commands refer to the files in `folder`, if it has one."""
    setup, best = result.setup, result.recommendation
    # A point of the front stands in its recompiled form, and so does the nearest miss.
    leaders = {p.index: p for p in (result.nearest, *result.front) if p}
    searched = result.at_effort(setup.effort)
    rest = [point for point in searched if point.index not in leaders]
    points = [*leaders.values(), *rest[:: max(1, -(-len(rest) // MAX_BEATEN))]]
    effects = trends.study_effects(result)
    packer = _Packer(result, list(effects["cycles"]))
    rows_left, shown = MAX_LAYER_ROWS, []
    for point in points:
        rows_left -= sum(len(score.layers) for score in point.workloads)
        described = packer.point(point, with_layers=rows_left >= 0 or point is best)
        described["front"] = point.index in leaders and point.feasible
        described["options"] = shlex.join(_design_options(point, result, folder))
        shown.append(described)
    method = "sweep" if setup.command == "sweep" else f"{setup.strategy} search"
    data = {
        "title": ", ".join(workload.name for workload in setup.workloads),
        "subtitle": f"{len(searched):,} designs · {method} · {setup.technology}"
        + ("" if setup.finished else " · not finished"),
        "technology": setup.technology,
        "evaluated": len(searched),
        "efforts": sorted({point.effort for point in (*searched, *result.recompiled)}),
        "workloads": [workload.name for workload in setup.workloads],
        "simulate": [shlex.join(_simulate(result, workload)) for workload in setup.workloads],
        "objectives": [OBJECTIVES[name] for name in setup.objectives],
        "limits": asdict(setup.limits),
        "varied": packer.varied,
        "effects": effects,
        "words": list(packer.words),
        "systems": [[asdict(memory) for memory in each.memories] for each in packer.systems],
        "working_folder": os.getcwd(),
        "points": sorted(shown, key=lambda point: point["index"]),
        "recommended": best and best.index,
        "first": (best or result.nearest or points[0]).index if points else None,
        "sentences": sentences(result),
        "commands": commands(result, folder),
        "alternatives": _alternatives(result),
        "notes": [*setup.notes, *caveats(result)],
        "basis": _basis(result),
        "failures": [failure.to_json() for failure in (*result.mismatches, *result.failures)],
        "progress": trends.progress(result),
        "advice": advice.to_json() if (advice := advise_study(result)) else None,
    }
    return render("study.html", data)


def sentences(result: Result) -> list[str]:
    """The recommendation, its reason, and whether it ran on RTL; or why there is none."""
    best = result.recommendation
    if best is None:
        return [result.reason]
    hardware = best.hardware
    verb = "Build" if result.setup.finished else "The best so far is"
    covered = f" for {best.timed_share:.1%} of the MACs" if best.timed_share < 1 else ""
    error = "" if best.error is None else f", with an error of {best.error:.2%}"
    return [
        f"{verb} point {best.index}, the {hardware.rows}x{hardware.cols} array with "
        f"{hardware.scratchpad_kib} KiB of scratchpad: {best.cycles:,.0f} cycles{covered} in "
        f"{best.area_mm2:.2f} mm²{error}.",
        *([f"Its features are {', '.join(hardware.features)}."] if hardware.features else []),
        result.reason,
        "It has not been run on RTL."
        if best.rtl_cycles is None
        else "On RTL it gave the right values in exactly these cycles.",
    ]


def commands(result: Result, folder: Path | None) -> list[str]:
    """Shell commands that simulate and export the recommendation."""
    best, workloads = result.recommendation, result.setup.workloads
    if best is None:
        return []
    design = _design_options(best, result, folder)
    lines = [[*_simulate(result, each), *design, "--engine", "rtl"] for each in workloads]
    # Options such as --calibrate hold for a whole command, so only equal ones share an export.
    system = [*result.setup.arguments] if result.setup.system else []  # It depends on the clock.
    by_options: dict[tuple[str, ...], list[str]] = {}
    for source, *options in (each.arguments for each in workloads if each.arguments):
        by_options.setdefault(tuple(options), []).append(source)
    for number, (shared, sources) in enumerate(by_options.items()):
        out = ["--out", str(Path(folder or "", f"export{number or ''}"))]
        lines.append(["diastole", "export", *sources, *shared, *system, *design, *out])
    return [shlex.join(words) for words in lines]


def _simulate(result: Result, workload: WorkloadInfo) -> list[str]:
    return ["diastole", "simulate", *workload.arguments, *result.setup.arguments]


def _design_options(point: Point, result: Result, folder: Path | None) -> list[str]:
    """What selects a design. Only a finished study has written hardware files, for its front."""
    if folder and result.setup.finished and any(point is other for other in result.front):
        name = RECOMMENDED if point is result.recommendation else point.hardware_file
        words = ["--hw", str(folder / name)]
    else:
        words = ["--set", format_settings(shown_knobs(point.hardware), ",")]
    words += ["--effort", str(point.effort)] if point.effort else []
    return words + point.design.flags()


def _alternatives(result: Result) -> list[tuple[str, int]]:
    """The points of the front that a reader will ask about, each with what marks it out."""
    best = result.recommendation
    if best is None:
        return []
    front = [point for point in result.front if point.effort == best.effort]
    faster = [point for point in front if point.latency_ms <= MARKEDLY * best.latency_ms]
    smaller = [point for point in front if point.area_mm2 <= MARKEDLY * best.area_mm2]
    candidates = {
        "next faster": min(faster, key=attrgetter("area_mm2"), default=best),
        "next smaller": min(smaller, key=attrgetter("latency_ms"), default=best),
        **{role: min([best, *front], key=attrgetter(key)) for key, role in LEAST.items()},
    }
    if "power" in result.setup.objectives:
        candidates["least power"] = min([best, *front], key=attrgetter("power_mw"))
    roles = {best.index: ["recommended"]}
    for role, point in candidates.items():
        if point is not best or not role.startswith("next"):
            roles.setdefault(point.index, []).append(role)
    return [(", ".join(own), index) for index, own in roles.items()]


def _basis(result: Result) -> list[tuple[str, str]]:
    """What was asked and how it was answered: all that a reader must grant to accept the result."""
    setup = result.setup
    rows = []
    for each in setup.workloads:
        asked = [f"{each.name}: {each.macs:,} MACs"]
        asked += [f"{each.rate_hz:g} times a second"] if each.rate_hz else []
        rows.append(("workload", ", ".join(asked)))
    rows.append(("objectives", ", ".join(setup.objectives)))
    if result.points:
        first = result.points[0]
        limits = (f"{use.limit} at most {use.allowed:g} {use.unit}" for use in first.usage)
        rows.append(("limits", "; ".join(limits) or "none"))
        knobs = [shown_knobs(point.hardware) | point.design.choices() for point in result.points]
        varied = {*setup.vary, *(("rows", "cols") if "array" in setup.vary else ())}
        fixed = [
            k for k in knobs[0] if k not in varied and len({each.get(k) for each in knobs}) == 1
        ]
        rows.append(("fixed", format_settings({k: knobs[0][k] for k in fixed}, ", ") or "none"))
    ranges = (f"{name}={','.join(map(format_knob, values))}" for name, values in setup.vary.items())
    rows.append(("varied", "; ".join(ranges)))
    rows.append(("technology", ", ".join(filter(None, (setup.technology, setup.device)))))
    rows += [("memory system", setup.system)] if setup.system else []
    how = "all legal ones" if setup.command == "sweep" else f"{setup.strategy}, seed {setup.seed}"
    rows.append(("designs", f"{len(result.points):,} of {setup.space_size:,} combinations ({how})"))
    if setup.command == "explore":
        rows.append(
            ("steps", f"{len(result.steps):,} more designs, of at most {setup.max_steps:,}")
        )
    engine = "Verilator" if setup.engine == "rtl" else "the timing model"
    again = f", the front again at {setup.front_effort}" if result.recompiled else ""
    rows.append(("cycles", f"by {engine}, compiled at effort {setup.effort}{again}"))
    ran = sorted({p.index for p in (*result.points, *result.front) if p.rtl_cycles is not None})
    rows.append(("run on RTL", f"points {', '.join(map(str, ran))}" if ran else "none"))
    return rows


class _Packer:
    """Points for the page's script. What many of them repeat is listed once, and numbered."""

    def __init__(self, result: Result, varied: list[str]) -> None:
        self.varied = varied
        self.words: dict[str, int] = {}
        self.systems: dict[System, int] = {}
        self._efforts = {result.setup.effort, result.setup.front_effort}
        everything = (*result.points, *result.steps, *result.recompiled)
        self._compiled = {(point.index, point.effort): point for point in everything}

    def point(self, point: Point, *, with_layers: bool) -> dict[str, Any]:
        """With its scores at any `other` effort that it was compiled at."""
        design, hardware = point.design, point.hardware
        settings = design.settings()
        precision = {name: value for name in PRECISIONS if (value := settings[name])}
        others = (self._compiled.get((point.index, e)) for e in self._efforts - {point.effort})
        other = next(others, None)
        return {
            **{key: getattr(point, key) for key in _SHARED},
            **self._scores(point, with_layers=with_layers),
            "other": other and self._scores(other, with_layers=False),
            "knobs": {**shown_knobs(hardware), **design.choices()},
            "varied": {name: settings[name] for name in self.varied},
            "precision": format_settings(precision) or "as calibrated",
            "system": self.systems.setdefault(stated_system(hardware), len(self.systems)),
            "usage": [asdict(usage) for usage in point.usage],
            "area_blocks": _rounded(point.area_blocks),
            "energy_blocks": _rounded(point.energy_blocks),
        }

    def _scores(self, point: Point, *, with_layers: bool) -> dict[str, Any]:
        workloads = [
            {
                "cycles": score.cycles,
                "latency_ms": score.latency_ms,
                "traffic": score.traffic,
                "layers": list(map(self._layer, score.layers)) if with_layers else [],
            }
            for score in point.workloads
        ]
        return {**{key: getattr(point, key) for key in _BY_EFFORT}, "workloads": workloads}

    def _layer(self, layer: Mapping[str, Any]) -> list[int]:
        """A list, since a page holds tens of thousands. `plotSelectedLayers` names its parts."""
        words = layer["name"], layer.get("bound_by", "")
        numbers = [self.words.setdefault(word, len(self.words)) for word in words]
        return [*numbers, layer["bound_cycles"], *(layer["causes"].get(c, 0) for c in CAUSES)]


def _rounded(blocks: Mapping[str, float]) -> dict[str, float]:
    return {name: float(f"{value:.5g}") for name, value in blocks.items()}


def caveats(result: Result) -> list[str]:
    """What the figures leave out, and how they are summed."""
    setup = result.setup
    notes = [
        f"{workload.name}: the host runs {', '.join(workload.host_ops)}. That time is not counted: "
        f"the figures cover {workload.timed_share:.1%} of its MACs."
        for workload in setup.workloads
        if workload.host_ops
    ]
    if len(setup.workloads) > 1 or setup.workloads[0].weight != 1:
        weights = ", ".join(f"{each.name} {each.weight:g}" for each in setup.workloads)
        notes.append(f"Cycles, latency and energy are sums with these weights: {weights}.")
    if any(score.setup_cycles for point in result.front for score in point.workloads):
        notes.append(
            "The workloads displace each other's resident weights, so each run pays for its set-up."
            if setup.displacing and any(point.design.resident_weights for point in result.front)
            else "The set-up runs once, before the first run, and is not in the other figures."
        )
    return notes
