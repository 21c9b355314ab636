"""A study's result as the API gives it: with a short table, a data frame, plots and a page."""

import importlib
import importlib.util
from collections.abc import Sequence
from html import escape
from typing import Any

from diastole.api import File
from diastole.api.summary import number
from diastole.dsa.errors import UserError, install_command, suggestion
from diastole.dsa.files import write_atomic
from diastole.loop import result, summary, tables
from diastole.loop.design import format_settings
from diastole.loop.report.study import caveats, sentences, study_page
from diastole.loop.result import Point
from diastole.loop.study import OBJECTIVES

_SHOWN_ROWS = 10


class Result(result.Result):
    """A study, finished or not."""

    def to_frame(self) -> Any:
        """A pandas data frame with a row for each design at each effort, as in designs.csv."""
        if importlib.util.find_spec("pandas") is None:
            raise UserError(f"A data frame needs pandas. Run {install_command('notebook')}.")
        return importlib.import_module("pandas").DataFrame(tables.design_rows(self))

    def plot(self, x: str = "area", y: str = "cycles") -> Any:
        """A Plotly figure of every design, the front and the recommendation on two objectives."""
        from plotly import graph_objects

        for name in (x, y):
            if name not in OBJECTIVES:
                raise UserError(f"There is no objective {name!r}. {suggestion(name, OBJECTIVES)}")
        on_front = {point.index for point in self.front}
        rest = [p for p in self.at_effort(self.setup.effort) if p.index not in on_front]
        groups: dict[str, tuple[Sequence[Point], dict[str, Any]]] = {
            "over a limit": ([p for p in rest if not p.feasible], {"color": "grey", "symbol": "x"}),
            "beaten": ([p for p in rest if p.feasible], {"color": "grey"}),
            "front": (self.front, {"size": 9}),
            "recommended": (
                [point for point in self.front if point is self.recommendation],
                {"size": 16, "symbol": "star"},
            ),
        }
        figure = graph_objects.Figure()
        for name, (points, marker) in groups.items():
            figure.add_scatter(
                x=[getattr(point, OBJECTIVES[x]) for point in points],
                y=[getattr(point, OBJECTIVES[y]) for point in points],
                hovertext=[f"point {p.index}, effort {p.effort}: {p.design}" for p in points],
                name=name,
                mode="markers",
                marker=marker,
            )
        figure.update_xaxes(title=OBJECTIVES[x], type="log")
        return figure.update_yaxes(title=OBJECTIVES[y], type="log")

    def write_report(self, path: File) -> None:
        """Write the study's page. Its commands need no folder."""
        write_atomic(path, study_page(self, None))

    def _repr_html_(self) -> str:
        stride = max(1, -(-len(self.front) // _SHOWN_ROWS))
        shown = [p for i, p in enumerate(self.front) if not i % stride or p is self.recommendation]
        figures = dict.fromkeys(OBJECTIVES[name] for name in ("cycles", *self.setup.objectives))
        rows = [["point", *figures, "design"]]
        for point in shown:
            mark = " (recommended)" if point is self.recommendation else ""
            settings = point.design.settings()
            varied = {name: settings[name] for name in self._varied_settings()}
            scores = (number(getattr(point, key)) for key in figures)
            rows.append([f"{point.index}{mark}", *scores, format_settings(varied)])
        heading, *body = ([escape(cell) for cell in row] for row in rows)
        lines = [f"<th>{'</th><th>'.join(heading)}</th>"]
        lines += [f"<td>{'</td><td>'.join(row)}</td>" for row in body]
        return (
            f"<p>{escape(' '.join([*sentences(self), *caveats(self)]))}</p><table><caption>"
            f"{len(shown)} of the front's {len(self.front)} designs</caption>"
            f"<tr>{'</tr><tr>'.join(lines)}</tr></table>"
        )

    def _varied_settings(self) -> list[str]:
        settings = [point.design.settings() for point in self.front]
        return [name for name in settings[0] if len({each[name] for each in settings}) > 1]


def presented(found: result.Result) -> Result:
    return Result(**vars(found))


def load_result(folder: File) -> Result:
    """The result of the study in `folder`, so far. It takes no lock and changes nothing."""
    return presented(summary.load_result(folder))
