"""The commands about a study: explore, sweep, report and init."""

import dataclasses
import re
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rich.console import RenderableType

import diastole
from diastole.api import summary
from diastole.api.studies import as_study
from diastole.api.summary import number
from diastole.cli import shared, values
from diastole.cli.front import front_parts
from diastole.cli.terminal import Output, Status, facts, printable
from diastole.dsa.errors import UserError
from diastole.loop.advice import advise_study
from diastole.loop.design import CHOICES, PRECISIONS, format_settings
from diastole.loop.outputs import REPORT
from diastole.loop.report.study import caveats, commands, sentences
from diastole.loop.result import Point, Progress, Result
from diastole.loop.space import parse_vary

STAGES = {
    "load": "Reading workloads",
    "search": "Evaluating designs",
    "step": "Stepping on from the winner",
    "refine": "Recompiling the front",
    "advise": "Compiling neighbouring designs",
    "verify": "Running on RTL",
}
_SAME_NAME = (
    *("budget", "strategy", "warm_start", "seed", "verify", "engine"),
    *("device", "clock_mhz", "effort", "front_effort", "max_steps", "max_macs", "max_error"),
    "system",
)
"""The options that replace the field of `Study` with their own name."""


def explore(arguments: Namespace, status: Status) -> Output:
    return _run(diastole.explore, as_study(_study(arguments), soc=arguments.soc), arguments, status)


def sweep(arguments: Namespace, status: Status) -> Output:
    study = _study(arguments)
    if not study.vary:
        raise UserError("A sweep needs values to go through. Add --vary KNOB=A,B,C.")
    return _run(diastole.sweep, study, arguments, status)


def report(arguments: Namespace, status: Status) -> Output:
    status.show("Writing the report")
    path = diastole.report(arguments.folder)
    return Output({"report": str(path)}, [f"Wrote {printable(path)}"])


def init(arguments: Namespace, status: Status) -> Output:
    path = printable(diastole.init(arguments.file))
    line = f"Wrote {path}. Edit it, then run: diastole explore {path} --out study"
    return Output({"study": arguments.file}, [line])


def _study(arguments: Namespace) -> "diastole.Study":
    """The workloads or the study file, with what the command line says in place of its settings."""
    study = as_study(arguments.workloads)
    knobs, choices = values.knobs(arguments), values.chosen(arguments, CHOICES)
    pinned = {*knobs, *choices}
    if pinned & {"rows", "cols"}:
        pinned.add("array")
    vary = {name: listed for name, listed in study.vary.items() if name not in pinned}
    if arguments.vary:
        vary = dict(parse_vary(arguments.vary))
        if both := sorted(pinned & vary.keys()):
            raise UserError(
                f"{both[0]} is both fixed and varied. Keep either --vary or the setting."
            )
    elif study.vary and not vary:
        # An empty `vary` would mean the default space, not the one design that is left.
        vary = {"dataflow": [choices.get("dataflow", study.dataflow)]}
    each = {**values.importing(arguments), **_given(rate_hz=arguments.rate)}
    objectives = arguments.objectives
    return as_study(
        study,
        workloads=[dataclasses.replace(entry, **each) for entry in study.entries],
        vary=vary,
        **_given(
            hardware=arguments.hw,
            max_area_mm2=arguments.max_area,
            max_latency_ms=arguments.max_latency,
            max_power_mw=arguments.max_power,
            objectives=None if objectives is None else objectives.replace(",", " ").split(),
            technology=arguments.tech,
            **{name: value for name, value in choices.items() if name not in PRECISIONS},
            **{name: getattr(arguments, name, None) for name in _SAME_NAME},
        ),
    ).pin(knobs)


def _folder(arguments: Namespace) -> Path:
    """`--out`, or else a name from the workloads, so that the same command resumes the study."""
    if arguments.out:
        return Path(arguments.out)
    stems = (Path(source).stem.partition(":")[0] for source in arguments.workloads)
    name = re.sub(r"[^\w+-]+", "_", "+".join(stems))[:80].lstrip("-")
    kind = "sweep" if arguments.command == "sweep" else "study"
    return Path(name if name == kind else f"{name}-{kind}")


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _run(
    search: Callable[..., Result], study: "diastole.Study", arguments: Namespace, status: Status
) -> Output:
    def show(progress: Progress) -> None:
        status.show(STAGES.get(progress.stage, progress.stage), progress.done, progress.total)
        if progress.message:
            status.log(progress.message)

    status.show(STAGES["load"])
    folder = _folder(arguments)
    try:
        result = search(
            study, folder, jobs=arguments.jobs, scheduler=arguments.scheduler, progress=show
        )
    except KeyboardInterrupt as interrupt:
        interrupt.add_note("Finished evaluations are saved: run the same command to resume.")
        raise
    return Output({**result.to_json(), "out": str(folder)}, _parts(result, folder), result.check)


def _parts(result: Result, folder: Path) -> Iterator[RenderableType]:
    setup, best = result.setup, result.recommendation
    count = len(result.points)
    stepped = f", and {len(result.steps):,} more in steps from the winner" if result.steps else ""
    yield printable(
        f"Evaluated {count:,} {'design' if count == 1 else 'designs'} in {setup.technology}"
        f"{stepped}; {len(result.front):,} on the front."
    )
    if any(setup.skipped.values()):
        reasons = ", ".join(
            f"{reason}: {count:,}" for reason, count in setup.skipped.items() if count
        )
        skipped = sum(setup.skipped.values())
        yield f"Skipped {skipped:,} of {setup.examined:,} combinations looked at ({reasons})."
    for failure in result.failures:
        yield printable(f"Point {failure.index} failed on {failure.workload}: {failure.error}")
        yield printable(f"  {failure.command}")
    if result.front:
        yield ""
        yield from front_parts(result)
    if advice := advise_study(result):
        yield ""
        yield from shared.advice_parts(advice)
    yield ""
    if best:
        yield printable(" ".join(sentences(result)))
        yield facts(_facts(best))
    yield from map(printable, caveats(result))
    if best:
        yield ""
        yield from (f"  {printable(command)}" for command in commands(result, folder))
        yield ""
    yield f"Open {printable(folder / REPORT)} to see why."


def _facts(point: Point) -> Iterator[tuple[str, object]]:
    yield "hardware", summary.describe(point.hardware)
    if choices := point.design.choices():
        yield "choices", format_settings(choices)
    share = f", for {point.timed_share:.0%} of the MACs" if point.timed_share < 1 else ""
    time = f"{number(point.latency_ms)} ms at {point.clock_mhz:g} MHz"
    yield "figures", f"{time}, {number(point.energy_uj)} µJ, {number(point.power_mw)} mW{share}"
    if point.setup_cycles:
        yield "set-up", f"{point.setup_cycles:,.0f} cycles"
    for each in point.workloads if len(point.workloads) > 1 else ():
        yield "workload", f"{each.name}: {each.cycles:,} cycles"
    for name, moved in point.traffic.items():
        amounts = f"{moved['bytes_read']:,.0f} bytes read, {moved['bytes_written']:,.0f} written"
        yield "traffic", f"{name}: {amounts}, {number(moved['energy_uj'])} µJ"
    yield from summary.resource_facts(point.resources)
    yield from (("limit", usage) for usage in point.usage)
