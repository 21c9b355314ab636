"""Tables and progress: styled on a terminal, and plain lines when piped."""

import re
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self, TextIO

from rich import box, progress
from rich.console import Console, RenderableType
from rich.table import Table

from diastole.api.summary import number

PATIENCE_S = 2.0
"""Piped progress starts after this long."""
INTERVAL_S = 10.0
"""And then repeats this often."""
PIPED_WIDTH = 10_000
"""Wide enough that no name is cut in a file."""

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Output:
    """What a command has to say: one object for `--json`, or else parts to print."""

    json: Mapping[str, Any]
    parts: Iterable[RenderableType]
    check: Callable[[], None] | None = None
    """Runs after the printing, and raises if the result is a failure all the same."""


def printable(text: object) -> str:
    """`text` with control characters spelt out, so that a name cannot steer the terminal."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", str(text))


def print_parts(parts: Iterable[RenderableType]) -> None:
    """Print to stdout. Indented commands and listings are never wrapped, so they can be copied."""
    console = _console(sys.stdout)
    for part in parts:
        if isinstance(part, str) and (part.startswith(" ") or "\n" in part):
            print(part.removesuffix("\n"))
            continue
        if isinstance(part, Table) and part.box and not console.is_terminal:
            part.box, part.collapse_padding = None, False
        with console.capture() as rendered:
            console.print(part)
        print("\n".join(line.rstrip() for line in rendered.get().splitlines()))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, text: int = 1) -> Table:
    """A table whose first `text` columns are words, and the rest numbers."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, heading in enumerate(headings):
        words = position < text
        grid.add_column(heading, justify="left" if words else "right", overflow="fold")
    for row in rows:
        grid.add_row(*map(_cell, row))
    return grid


def facts(pairs: Iterable[tuple[str, object]]) -> Table:
    """Names and their values in two aligned columns."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in pairs:
        grid.add_row(printable(name), _cell(value))
    return grid


def _cell(value: object) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return number(value) if isinstance(value, float) else printable(value)


def fits(grid: Table) -> bool:
    """Whether a table can be printed with no cell folded."""
    console = _console(sys.stdout)
    unbounded = console.options.update_width(PIPED_WIDTH)
    return console.measure(grid, options=unbounded).maximum <= console.width


def _console(stream: TextIO) -> Console:
    width = shutil.get_terminal_size().columns if stream.isatty() else PIPED_WIDTH
    return Console(file=stream, width=width, markup=False, emoji=False, highlight=False)


class Status:
    """What a command is doing, on stderr: a live bar on a terminal, or else occasional lines."""

    def __init__(self) -> None:
        self._console = _console(sys.stderr)
        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=20),
            progress.TextColumn("{task.fields[detail]}", markup=False),
            progress.TimeElapsedColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            disable=not self._console.is_interactive,
        )
        self._task = self._bar.add_task("", total=None, detail="", visible=False)
        self._activity = ""
        self._detail = ""
        self._started = self._began = time.monotonic()
        self._done = self._done_at_first = 0
        self._expected_end = 0.0
        self._finished = threading.Event()
        self._reporter = threading.Thread(target=self._report_while_piped, daemon=True)

    def __enter__(self) -> Self:
        if self._bar.disable:
            self._reporter.start()
        else:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._finished.set()
        if self._bar.disable:
            self._reporter.join()
        else:
            self._bar.stop()

    def show(self, activity: str, done: int = 0, total: int = 0) -> None:
        """Say what is being done and, with a `total`, how far it is."""
        activity, now = printable(activity), time.monotonic()
        if activity != self._activity:
            # A resumed study starts with work done, which says nothing about the pace.
            self._activity, self._began, self._done_at_first = activity, now, done
            self._done, self._expected_end = done, now
            self._bar.remove_task(self._task)
            self._task = self._bar.add_task(activity, total=total or None, detail="")
        self._detail = f"{done}/{total}" if total > 1 else ""
        if done > self._done:
            # Only finished work tells the pace. In between, the estimate counts down.
            pace_s = (now - self._began) / (done - self._done_at_first)
            self._done, self._expected_end = done, now + pace_s * (total - done)
        if (left_s := self._expected_end - now) > 0:
            self._detail += f", about {timedelta(seconds=round(left_s))} left"
        self._bar.update(self._task, completed=done, total=total or None, detail=self._detail)

    def log(self, line: str) -> None:
        """Print a line that stays."""
        self._console.print(printable(line), soft_wrap=True)

    def _report_while_piped(self) -> None:
        wait_s = PATIENCE_S
        while not self._finished.wait(wait_s):
            wait_s = INTERVAL_S
            if self._activity:
                elapsed = timedelta(seconds=round(time.monotonic() - self._started))
                self.log(f"[{elapsed}] {self._activity} {self._detail}".rstrip())
