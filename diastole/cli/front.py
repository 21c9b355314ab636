"""The table of a study's designs, with as many knobs as the terminal has room for."""

from collections.abc import Callable, Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table

from diastole.cli.terminal import fits, table
from diastole.loop.design import SETTINGS, spoken
from diastole.loop.result import Point, Result

MAX_ROWS = 24
"""A longer front is printed as an even sample of about this many points."""
HEADINGS = {
    "dataflow": "flow",
    "weights": "weights",
    "activations": "activations",
    "vector_lanes": "lanes",
    "filter_mode": "filter",
    "scratchpad_kib": "spad",
    "accumulator_kib": "acc",
    "bus_bytes": "bus",
    "memory_latency": "wait",
    "memory_bytes_per_cycle": "B/cycle",
    "banks": "banks",
    "queue_depth": "queue",
    "instruction_kib": "code",
    "window_bytes": "window",
    "second_shadow": "shadow",
    "single_port_accumulator": "1p acc",
    "single_port_queues": "1p queue",
    "weight_coding": "coding",
    "early_start": "early",
}
"""Short names for knobs. A narrow terminal loses the last of them first."""
_MARKS = {"*": "recommended", "-": "beaten", "!": "over a limit"}


def front_parts(result: Result) -> Iterator[RenderableType]:
    """The front, or all of a small sweep, with the knobs in which its designs differ."""
    front = {point.index: point for point in result.front}
    whole_sweep = result.setup.command == "sweep" and len(result.points) <= MAX_ROWS
    if whole_sweep:
        # Rows are there to be compared, so a sweep whose front was recompiled keeps its own effort.
        shown = list(result.points)
    else:
        stride = -(-len(front) // MAX_ROWS)
        shown = [
            point
            for position, point in enumerate(result.front)
            if position % stride == 0 or point.rtl_cycles or point is result.recommendation
        ]
    follows = () if "window_bytes" in result.setup.vary else ("window_bytes",)
    knobs = [
        name
        for name in dict.fromkeys([*HEADINGS, *SETTINGS])
        if name not in ("rows", "cols", *follows) and len({_setting(p, name) for p in shown}) > 1
    ]
    kept = len(knobs)
    while not fits(grid := _table(result, shown, knobs[:kept])) and kept:
        kept -= 1
    yield grid

    used = {_mark(result, point) for point in shown}
    marks = [f"{mark} {meaning}" for mark, meaning in _MARKS.items() if mark in used]
    if result.recompiled and len({point.effort for point in shown}) == 1:
        marks.append(f"all at effort {shown[0].effort}")
    marks += [f"{HEADINGS[n]}: {n}" for n in knobs[:kept] if HEADINGS.get(n, n) != n]
    yield "; ".join(marks)
    if left_out := len(front.keys() - {point.index for point in shown}):
        yield f"front.csv has {left_out} more points, and every knob."
    elif kept < len(knobs):
        yield f"{'points' if whole_sweep else 'front'}.csv also has {', '.join(knobs[kept:])}."


def _table(result: Result, points: Sequence[Point], knobs: Sequence[str]) -> Table:
    setup = result.setup
    scores: dict[str, Callable[[Point], object]] = {
        "cycles": lambda point: round(point.cycles),
        "ms": lambda point: point.latency_ms,
        "mm²": lambda point: point.area_mm2,
        "µJ": lambda point: point.energy_uj,
    }
    if "power" in setup.objectives or setup.limits.max_power_mw:
        scores["mW"] = lambda point: point.power_mw
    if points[0].error is not None:
        scores["error"] = lambda point: f"{point.error:.2%}"
    if points[0].timed_share < 1:
        scores["timed"] = lambda point: f"{point.timed_share:.0%}"
    if len({point.effort for point in points}) > 1:
        scores["effort"] = lambda point: point.effort
    if any(point.rtl_cycles for point in points):
        scores["RTL"] = lambda point: "ran" if point.rtl_cycles else ""
    rows = [
        (
            f"{point.index}{_mark(result, point)}",
            f"{point.hardware.rows}x{point.hardware.cols}",
            *(_setting(point, name) for name in knobs),
            *(score(point) for score in scores.values()),
        )
        for point in points
    ]
    return table(("point", "array", *(HEADINGS.get(name, name) for name in knobs), *scores), rows)


def _setting(point: Point, name: str) -> str:
    return spoken(point.design.settings()[name])


def _mark(result: Result, point: Point) -> str:
    if result.recommendation and point.index == result.recommendation.index:
        return "*"
    if not point.feasible:
        return "!"
    return "" if any(point.index == other.index for other in result.front) else "-"
