"""Pieces of output that several commands print."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import RenderableType

from diastole.cli.terminal import Status, printable, table

if TYPE_CHECKING:
    from diastole.compiler.pipeline import Compiled
    from diastole.loop.advice import Advice


def compiled_facts(status: Status, compiled: "Compiled") -> dict[str, Any]:
    """What `compile` and `export` say of a program in JSON. Its notes are logged."""
    host = compiled.workload.host
    host_ops = host.ops if host else []
    log_notes(status, (*compiled.workload.notes, *compiled.notes), host_ops)
    return {
        "cycles": compiled.cycles,
        "setup_cycles": compiled.timing.setup_cycles,
        "host_ops": host_ops,
        "host_macs": host.macs if host else 0,
    }


def log_notes(status: Status, notes: Iterable[str], host_ops: Sequence[str]) -> None:
    for note in notes:
        status.log(f"note: {note}")
    if host_ops:
        status.log(f"note: The host runs {', '.join(host_ops)}. That time is not counted.")


def advice_parts(advice: "Advice") -> Iterator[RenderableType]:
    if advice.steps:
        rows = [
            (
                step.knob,
                step.move + " (over a limit)" * bool(step.breaks),
                *(f"{step.change(name):+z.1%}" for name in advice.objectives),
            )
            for step in advice.steps
        ]
        yield table(
            ("knob", "step", *(f"change in {name}" for name in advice.objectives)), rows, text=2
        )
        yield ""
    yield from map(printable, advice.findings)
