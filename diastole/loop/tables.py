"""A study's result as tables. Every figure on its page is in one of them."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from diastole.dsa.knobs import KNOBS, OPTIONAL_KNOBS
from diastole.loop import trends
from diastole.loop.advice import advise_study
from diastole.loop.design import SETTINGS
from diastole.loop.result import Point, Result

Row = dict[str, Any]

FIRST_COLUMNS = ("point", *(k for k in KNOBS if k not in OPTIONAL_KNOBS), "dataflow", "effort")
"""These name a design. Later settings come after the scores, so that no column moves."""
_LATER_SETTINGS = tuple(name for name in SETTINGS if name not in FIRST_COLUMNS)
_SCORES = (
    *("cycles", "latency_ms", "clock_mhz", "area_mm2", "energy_uj", "power_mw"),
    *("utilization", "rtl_cycles", "feasible"),
)
_LATER_SCORES = ("setup_cycles", "host_macs", "timed_share", "error")
_LAYER = ("engine", "macs", "cycles", "bound_cycles", "bytes_loaded", "bytes_stored", "energy_uj")
_LATER_LAYER = ("skipped_macs", "memory_cycles", "bound_by")


def format_csv(result: Result, name: str) -> str:
    """One of `TABLES` as CSV, in which no text is taken for a formula by a spreadsheet."""
    rows = list(TABLES[name](result))
    columns = dict.fromkeys(column for row in rows for column in row) or _HEADINGS.get(name, ())
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_inert, columns))
    writer.writerows([_inert(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _inert(cell: object) -> object:
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + cell
    return cell


def _design(point: Point) -> tuple[Row, Row]:
    """The columns that stand before a row's figures, and those that stand after them."""
    named = {"point": point.index, **point.design.settings(), "effort": point.effort}
    return {name: named[name] for name in FIRST_COLUMNS}, {n: named[n] for n in _LATER_SETTINGS}


def _point_rows(result: Result, points: Iterable[Point]) -> Iterator[Row]:
    own = ("cycles", "latency_ms", "energy_uj") if len(result.setup.workloads) > 1 else ()
    for point in points:
        first, later = _design(point)
        yield {
            **first,
            **{key: getattr(point, key) for key in _SCORES},
            "technology": result.setup.technology,
            **{f"{key}:{w.name}": getattr(w, key) for w in point.workloads for key in own},
            **later,
            **{key: getattr(point, key) for key in _LATER_SCORES},
            **point.resources,
            **{f"area_mm2:{block}": value for block, value in point.area_blocks.items()},
            **{f"energy_uj_in:{block}": value for block, value in point.energy_blocks.items()},
            **{
                f"{key}_of:{memory}": value
                for memory, figures in point.traffic.items()
                for key, value in figures.items()
            },
            **{
                f"{key}_of:{memory}:{workload.name}": value
                for workload in (point.workloads if own else ())
                for memory, figures in workload.traffic.items()
                for key, value in figures.items()
            },
            **{f"used:{usage.limit}": usage.value for usage in point.usage},
        }


def _roles(result: Result) -> dict[str, Iterable[Point]]:
    """Each design at each effort that it was compiled at, by why it was."""
    return {
        "search": result.points,
        "step": result.steps,
        "recompiled": result.recompiled,
        "neighbour": [point for point in result.neighbours if point.index < 0],
        "ablation": [point for point in result.ablations if point.index < 0],
    }


def design_rows(result: Result) -> Iterator[Row]:
    """A row for each design at each effort."""
    front = {(point.index, point.effort) for point in result.front}
    best = result.recommendation
    for role, points in _roles(result).items():
        for row in _point_rows(result, points):
            which = row["point"], row["effort"]
            recommended = best is not None and which == (best.index, best.effort)
            yield {**row, "role": role, "front": which in front, "recommended": recommended}


def _layer_rows(points: Iterable[Point]) -> Iterator[Row]:
    layers = [
        (point, workload.name, layer)
        for point in points
        for workload in point.workloads
        for layer in workload.layers
    ]
    causes = dict.fromkeys(cause for *_, layer in layers for cause in layer["causes"])
    for point, workload, layer in layers:
        first, later = _design(point)
        yield {
            **first,
            "workload": workload,
            "layer": layer["name"],
            **{key: layer[key] for key in _LAYER},
            **{f"{cause}_cycles": layer["causes"].get(cause, 0) for cause in causes},
            **later,
            **{key: layer.get(key) for key in _LATER_LAYER},
        }


def _advice_rows(result: Result) -> Iterator[Row]:
    if advice := advise_study(result):
        for kind, steps in (("step", advice.steps), ("feature", advice.features)):
            for step in steps:
                figures = step.to_json()
                del figures["along"]
                yield {"kind": kind, **figures, "breaks": " and ".join(step.breaks)}


def _trend_rows(result: Result) -> Iterator[Row]:
    for count, share in trends.progress(result):
        yield {"figure": "hypervolume", "setting": "designs", "at": count, "value": share}
    for figure, by_setting in trends.study_effects(result).items():
        for setting, fitted in by_setting.items():
            for at, value in fitted:
                yield {"figure": figure, "setting": setting, "at": at, "value": value}


TABLES: Mapping[str, Callable[[Result], Iterable[Row]]] = {
    "points.csv": lambda result: _point_rows(result, result.points),
    "front.csv": lambda result: _point_rows(result, result.front),
    "layers.csv": lambda result: _layer_rows(result.points),
    "designs.csv": design_rows,
    "later_layers.csv": lambda result: _layer_rows([*result.steps, *result.recompiled]),
    "advice.csv": _advice_rows,
    "trends.csv": _trend_rows,
}
_POINT_HEADINGS = (*FIRST_COLUMNS, *_SCORES, "technology")
_LAYER_HEADINGS = (*FIRST_COLUMNS, "workload", "layer", *_LAYER)
_HEADINGS = {
    **dict.fromkeys(("points.csv", "front.csv", "designs.csv"), _POINT_HEADINGS),
    **dict.fromkeys(("layers.csv", "later_layers.csv"), _LAYER_HEADINGS),
    "advice.csv": ("kind", "knob", "before", "after"),
    "trends.csv": ("figure", "setting", "at", "value"),
}
"""Of a table with no rows."""
