"""The page of a study."""

import shlex
from dataclasses import asdict
from operator import attrgetter
from pathlib import Path
from typing import Any

from diastole.loop import trends
from diastole.loop.advice import advise_study
from diastole.loop.outputs import RECOMMENDED
from diastole.loop.records import WorkloadInfo
from diastole.loop.report.page import render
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


def study_page(result: Result, folder: Path) -> str:
    """HTML for the study in `folder`, which the page's commands refer to."""
    setup, best = result.setup, result.recommendation
    # A point of the front stands in its recompiled form, and so does the nearest miss.
    leaders = {p.index: p for p in (result.nearest, *result.front) if p}
    rest = [point for point in result.at_effort(setup.effort) if point.index not in leaders]
    points = [*leaders.values(), *rest[:: max(1, -(-len(rest) // MAX_BEATEN))]]
    rows_left, shown = MAX_LAYER_ROWS, []
    names: dict[str, int] = {}
    for point in points:
        rows_left -= sum(len(score.layers) for score in point.workloads)
        described = _point(point, names, with_layers=rows_left >= 0 or point is best)
        described["front"] = point.index in leaders and point.feasible
        described["options"] = shlex.join(_design_options(point, result, folder))
        shown.append(described)
    effects = trends.study_effects(result)
    method = "sweep" if setup.command == "sweep" else f"{setup.strategy} search"
    data = {
        "title": ", ".join(workload.name for workload in setup.workloads),
        "subtitle": f"{len(result.points):,} designs · {method} · {setup.technology}"
        + ("" if setup.finished else " · not finished"),
        "technology": setup.technology,
        "evaluated": len(result.points),
        "workloads": [workload.name for workload in setup.workloads],
        "simulate": [shlex.join(_simulate(result, workload)) for workload in setup.workloads],
        "objectives": [OBJECTIVES[name] for name in setup.objectives],
        "limits": asdict(setup.limits),
        "varied": list(effects["cycles"]),
        "effects": effects,
        "layer_names": list(names),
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
    return [
        f"{verb} point {best.index}, the {hardware.rows}x{hardware.cols} array with "
        f"{hardware.scratchpad_kib} KiB of scratchpad: {best.cycles:,.0f} cycles in "
        f"{best.area_mm2:.2f} mm².",
        result.reason,
        "It has not been run on RTL."
        if best.rtl_cycles is None
        else "On RTL it gave the right values in exactly these cycles.",
    ]


def commands(result: Result, folder: Path) -> list[str]:
    """Shell commands that simulate and export the recommendation."""
    best, workloads = result.recommendation, result.setup.workloads
    if best is None:
        return []
    design = _design_options(best, result, folder)
    lines = [[*_simulate(result, each), *design, "--engine", "rtl"] for each in workloads]
    # Options such as --calibrate hold for a whole command, so only equal ones share an export.
    by_options: dict[tuple[str, ...], list[str]] = {}
    for source, *options in (each.arguments for each in workloads if each.arguments):
        by_options.setdefault(tuple(options), []).append(source)
    for number, (shared, sources) in enumerate(by_options.items()):
        out = folder / f"export{number or ''}"
        lines.append(["diastole", "export", *sources, *shared, *design, "--out", str(out)])
    return [shlex.join(words) for words in lines]


def _simulate(result: Result, workload: WorkloadInfo) -> list[str]:
    return ["diastole", "simulate", *workload.arguments, *result.setup.arguments]


def _design_options(point: Point, result: Result, folder: Path) -> list[str]:
    """What selects a design. Only a finished study has written hardware files, for its front."""
    if result.setup.finished and any(point is other for other in result.front):
        name = RECOMMENDED if point is result.recommendation else point.hardware_file
        words = ["--hw", str(folder / name)]
    else:
        words = ["--set", ",".join(f"{k}={v}" for k, v in point.hardware.knobs().items())]
    words += ["--effort", str(point.effort)] if point.effort else []
    return words + (["--dataflow", point.dataflow] if point.dataflow != "auto" else [])


def _alternatives(result: Result) -> list[tuple[str, int]]:
    """The points of the front that a reader will ask about, each with what marks it out."""
    best, front = result.recommendation, result.front
    if best is None:
        return []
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
        knobs = [point.hardware.knobs() for point in result.points]
        varied = {*setup.vary, *(("rows", "cols") if "array" in setup.vary else ())}
        fixed = [k for k in knobs[0] if k not in varied and len({each[k] for each in knobs}) == 1]
        rows.append(("fixed", ", ".join(f"{knob}={knobs[0][knob]}" for knob in fixed) or "none"))
    ranges = (f"{name}={','.join(map(str, values))}" for name, values in setup.vary.items())
    rows.append(("varied", "; ".join(ranges)))
    rows.append(("technology", ", ".join(filter(None, (setup.technology, setup.device)))))
    how = "all legal ones" if setup.command == "sweep" else f"{setup.strategy}, seed {setup.seed}"
    rows.append(("designs", f"{len(result.points):,} of {setup.space_size:,} combinations ({how})"))
    engine = "Verilator" if setup.engine == "rtl" else "the timing model"
    again = f", the front again at {setup.front_effort}" * (setup.front_effort != setup.effort)
    rows.append(("cycles", f"by {engine}, compiled at effort {setup.effort}{again}"))
    ran = sorted({p.index for p in (*result.points, *result.front) if p.rtl_cycles is not None})
    rows.append(("run on RTL", f"points {', '.join(map(str, ran))}" if ran else "none"))
    return rows


def _point(point: Point, names: dict[str, int], *, with_layers: bool) -> dict[str, Any]:
    """A layer is the number of its name in `names`, then its cycles by cause."""
    described = point.to_json(layers=False)
    described["hardware"]["dataflow"] = point.dataflow
    for key in ("area_blocks", "energy_blocks"):
        described[key] = {name: float(f"{value:.5g}") for name, value in described[key].items()}
    described["workloads"] = [
        {
            "cycles": score.cycles,
            "latency_ms": score.latency_ms,
            "layers": [
                [names.setdefault(layer["name"], len(names)), *map(layer["causes"].get, CAUSES)]
                for layer in score.layers
                if with_layers
            ],
        }
        for score in point.workloads
    ]
    return described


def caveats(result: Result) -> list[str]:
    """What the figures leave out, and how they are summed."""
    setup = result.setup
    notes = [
        f"{workload.name}: the host runs {', '.join(workload.host_ops)}. That time is not counted."
        for workload in setup.workloads
        if workload.host_ops
    ]
    if len(setup.workloads) > 1 or setup.workloads[0].weight != 1:
        weights = ", ".join(f"{each.name} {each.weight:g}" for each in setup.workloads)
        notes.append(f"Cycles, latency and energy are sums with these weights: {weights}.")
    return notes
