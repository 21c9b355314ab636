"""When each engine works: as stretches for the page, and as a trace for Perfetto."""

import itertools
import json
from collections.abc import Iterable
from typing import Any

from diastole.dsa.isa import ENGINES, Engine, Next, Repeat
from diastole.dsa.program import Program
from diastole.sim.timing import Span, Timing, time_program

WHOLE_RUN = 250_000
"""A run of up to this many instructions is shown whole: 2 MB of a page, or 40 MB of a trace."""
EXCERPT = 50_000
"""Of a longer run, about this many are shown, from the first iterations of its loops."""


def timeline(program: Program) -> dict[str, Any]:
    """Each engine's idle and busy stretches in turn, in cycles, and the cycles of each layer."""
    timing = _traced(program)
    stretches = {}
    for engine in Engine:
        lengths: list[int] = []
        now = 0
        for span in _one_at_a_time(span for span in timing.spans if span.engine is engine):
            if lengths and span.start == now:
                lengths[-1] += span.end - span.start
            else:
                lengths += [span.start - now, span.end - span.start]
            now = span.end
        stretches[engine.name.lower()] = lengths
    bounds = itertools.pairwise(itertools.accumulate((x.cycles for x in timing.layers), initial=0))
    layers = zip(program.layer_names, bounds, strict=True)
    return {
        "engines": stretches,
        "layers": [{"name": name, "start": start, "end": end} for name, (start, end) in layers],
        "partial": len(timing.spans) < _executed(program),
    }


def perfetto_trace(program: Program, clock_mhz: float) -> str:
    """Chrome's JSON trace format: a track for the layers, and one for each engine."""
    timing = _traced(program)
    layer_track = len(Engine) + 1
    tracks = {engine + 1: engine.name.lower() for engine in Engine} | {layer_track: "layers"}
    events: list[dict[str, Any]] = [
        {"ph": "M", "pid": 1, "tid": 0, "name": "process_name", "args": {"name": "Diastole"}}
    ]
    for track, name in tracks.items():
        events.append(
            {"ph": "M", "pid": 1, "tid": track, "name": "thread_name", "args": {"name": name}}
        )

    def add(track: int, name: str, start: int, end: int, **details: object) -> None:
        # Perfetto counts nanoseconds. Rounding both ends keeps neighbours from overlapping.
        start_ns, end_ns = (round(cycle * 1e3 / clock_mhz) for cycle in (start, end))
        when = {"ts": _microseconds(start_ns), "dur": _microseconds(end_ns - start_ns)}
        args = {"start_cycle": start, "cycles": end - start, **details}
        events.append({"ph": "X", "pid": 1, "tid": track, "name": name, **when, "args": args})

    start = 0
    for name, layer in zip(program.layer_names, timing.layers, strict=True):
        add(layer_track, name, start, start + layer.cycles, **layer.causes)
        start += layer.cycles
    for engine in Engine:
        for span in _one_at_a_time(span for span in timing.spans if span.engine is engine):
            kind = type(program.instructions[span.instruction]).__name__
            details = {"instruction": span.instruction, "layer": program.layer_names[span.layer]}
            add(engine + 1, kind, span.start, span.end, **details)
    return json.dumps({"displayTimeUnit": "ns", "traceEvents": events}, separators=(",", ":"))


def _microseconds(nanoseconds: int) -> float:
    """A time that gives `nanoseconds` back, whether a reader truncates or rounds it.

    Perfetto multiplies by 1,000 and truncates, which turns 1.001 µs into 1,000 ns.
    """
    return round((nanoseconds + 0.25) / 1e3, 5)


def _one_at_a_time(spans: Iterable[Span]) -> list[Span]:
    """An engine starts an instruction while the last drains. Show it from when that one ends."""
    shown: list[Span] = []
    for span in spans:
        start = max(span.start, shown[-1].end) if shown else span.start
        shown.append(span._replace(start=start, end=max(start, span.end)))
    return shown


def _traced(program: Program) -> Timing:
    # The allowance is shared evenly among the layers, and one layer may hold nearly all the work.
    whole = _executed(program) <= WHOLE_RUN
    allowance = WHOLE_RUN * len(program.layer_starts) if whole else EXCERPT
    return time_program(program, trace=True, max_spans=allowance)


def _executed(program: Program) -> int:
    """How many instructions the engines run, repeats included."""
    times, total = [1], 0
    for instruction in program.instructions:
        if isinstance(instruction, Repeat):
            times.append(times[-1] * instruction.count)
        elif isinstance(instruction, Next):
            times.pop()
        elif type(instruction) in ENGINES:
            total += times[-1]
    return total
