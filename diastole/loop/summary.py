"""A study's result, derived from its records alone: the front and the recommendation."""

import itertools
import math
import os
import shlex
from collections.abc import Mapping, Sequence

import numpy as np

from diastole.dsa.errors import UserError
from diastole.dsa.hardware import Hardware
from diastole.dsa.knobs import MEMORY_KNOBS
from diastole.loop.design import Design, format_settings
from diastole.loop.pareto import nondominated
from diastole.loop.records import (
    Crash,
    Measurement,
    Outcome,
    Request,
    Setup,
    Survey,
    Trial,
    WorkloadInfo,
)
from diastole.loop.result import Failure, Point, Result, name_product
from diastole.loop.scores import FLOOR, make_point
from diastole.loop.store import Store

LEAST_TIMED_SHARE = 0.5
"""A workload with less of its MACs on the accelerator says too little about which to build."""
WITHIN_REACH = 1.15
"""How many times over a limit a design may be, and still be compiled at the front's effort."""


def load_result(folder: str | os.PathLike[str]) -> Result:
    """The result of the study in `folder`, so far. It takes no lock and changes nothing."""
    return load_summary(folder).result()


def load_summary(folder: str | os.PathLike[str]) -> "Summary":
    with Store.reading(folder) as store:
        setup = store.setup()
        if setup is None:
            raise UserError(f"{folder}: the study has not started. Run `explore` or `sweep`.")
        trials, survey, outcomes = store.trials(), store.survey(), store.outcomes(setup.keys)
    return Summary(setup, trials, outcomes, survey)


def requests(setup: Setup, trial: Trial, effort: int, *, rtl: bool = False) -> list[Request]:
    """The evaluations that score a design at one effort, one for each workload."""
    design, version = trial.design, setup.rtl_version if rtl else ""
    return [Request(w.variant(design).key, design.key, effort, version) for w in setup.workloads]


def mostly_on_host(setup: Setup) -> list[WorkloadInfo]:
    """The workloads for whose sake the study recommends nothing."""
    return [workload for workload in setup.workloads if workload.timed_share < LEAST_TIMED_SHARE]


class Summary:
    """The points and the front that some records amount to."""

    def __init__(
        self,
        setup: Setup,
        trials: Sequence[Trial],
        outcomes: Mapping[Request, Outcome],
        survey: Survey,
    ) -> None:
        self.setup = setup
        self.trials = [*trials, *survey.steps]
        """By index: the budget's designs, then the steps."""
        self.outcomes = outcomes
        self._survey = survey
        self._budgeted = len(trials)
        self._indices = {trial.design: index for index, trial in enumerate(self.trials)}
        self._scored: dict[tuple[Design, int], Point | None] = {}
        self.failures: list[Failure] = []
        self.mismatches: list[Failure] = []
        self.points = self._points(self.trials, setup.effort)
        self.contenders = self._contenders()
        """The designs that are, or are yet to be, compiled at the front's effort too."""
        self.recompiled = self._points(self.contenders, setup.front_effort)
        # Higher effort saves cycles, which may cost energy or break a power limit. So both of a
        # design's selves compete, and the later one stands for it where both lead.
        leaders = self._leaders([*self.points, *self.recompiled])
        self.leaders = list({point.index: point for point in leaders}.values())
        """The front; or, if no point is within the limits, the nearest."""

    def result(self) -> Result:
        front = [point for point in self.leaders if point.feasible]
        front.sort(key=lambda point: (point.cycles, point.area_mm2, point.index))
        nearest = self.leaders[0] if self.leaders and not front else None
        winner = self.winner()
        effort = winner.effort if winner else self.setup.effort
        rivals = {point.design: point for point in self.recompiled if point.effort == effort}
        neighbours, ablations = (
            [rivals.get(point.design, point) for point in self._points(trials, self.setup.effort)]
            for trials in (self._survey.neighbours, self._survey.ablations)
        )
        objection = self._objection(nearest)
        return Result(
            setup=self.setup,
            points=tuple(point for point in self.points if point.index < self._budgeted),
            front=tuple(front),
            recommendation=None if objection else winner,
            reason=objection or self._reason(front[0]),
            nearest=nearest,
            failures=tuple(self.failures),
            mismatches=tuple(self.mismatches),
            neighbours=tuple(neighbours),
            steps=tuple(point for point in self.points if point.index >= self._budgeted),
            recompiled=tuple(self.recompiled),
            ablations=tuple(ablations),
        )

    def winner(self) -> Point | None:
        """The best of the front by the study's criterion, or else the nearest to the limits."""
        return min(self.leaders, key=self.standing, default=None)

    def standing(self, point: Point) -> tuple[float, ...]:
        """Less is better: the criterion, and then what breaks a tie."""
        product = math.prod(max(point.objective(name), FLOOR) for name in self.setup.criterion)
        extras = len(point.design.hardware.features) + len(point.design.choices())
        return product, point.area_mm2, point.cycles, extras, point.index

    def requests(self, trial: Trial, effort: int) -> list[Request]:
        """Those that give a design its point. `--engine rtl` holds for the budget's designs."""
        budgeted = self._indices.get(trial.design, math.inf) < self._budgeted
        return requests(self.setup, trial, effort, rtl=budgeted and self.setup.engine == "rtl")

    def _points(self, trials: Sequence[Trial], effort: int) -> list[Point]:
        for trial in trials:
            if (trial.design, effort) not in self._scored:
                self._scored[trial.design, effort] = self._point(trial, effort)
        return [point for trial in trials if (point := self._scored[trial.design, effort])]

    def _point(self, trial: Trial, effort: int) -> Point | None:
        """A design's point if every workload is measured. Notes what went wrong on the way."""
        setup, index = self.setup, self._indices.get(trial.design, -1)
        measured, rtl_cycles = [], []
        for workload, request, on_rtl in zip(
            setup.workloads,
            self.requests(trial, effort),
            requests(setup, trial, effort, rtl=True),
            strict=True,
        ):
            outcome, check = self.outcomes.get(request), self.outcomes.get(on_rtl)
            if isinstance(outcome, Crash):
                self.failures.append(_failure(setup, index, workload, request, outcome))
            elif outcome:
                measured.append(setup.charged(outcome))
                ran = isinstance(check, Measurement) and setup.charged(check).rtl_cycles
                rtl_cycles.append(ran or None)
                if isinstance(check, Crash):
                    self.failures.append(_failure(setup, index, workload, on_rtl, check))
                elif check and (check.mismatch or check.rtl_cycles != outcome.cycles):
                    how = check.mismatch or (
                        f"the RTL took {check.rtl_cycles:,} cycles, "
                        f"but the design was scored at {outcome.cycles:,}"
                    )
                    self.mismatches.append(_failure(setup, index, workload, on_rtl, Crash(how)))
        if len(measured) < len(setup.workloads):
            return None
        return make_point(setup, index, trial, effort, measured, rtl_cycles)

    def _contenders(self) -> list[Trial]:
        """The leaders, those that would lead if a better program met the limits, and any listed."""
        if self.setup.front_effort == self.setup.effort:
            return []
        most_mm2 = self.setup.limits.max_area_mm2 or math.inf
        near = [p for p in self.points if p.load <= WITHIN_REACH and p.area_mm2 <= most_mm2]
        leading = {p.index for p in (*self._leaders(self.points), *self._unbeaten(near))}
        designs = {trial.design for trial in self._survey.recompiled}
        listed = {point.index for point in self.points if point.design in designs}
        return [self.trials[index] for index in sorted(leading | listed)]

    def _leaders(self, points: Sequence[Point]) -> list[Point]:
        if feasible := [point for point in points if point.feasible]:
            return self._unbeaten(feasible)
        return sorted(points, key=lambda point: (point.load, -point.effort))[:1]

    def _unbeaten(self, points: Sequence[Point]) -> list[Point]:
        names = self.setup.objectives
        values = np.array([[point.objective(name) for name in names] for point in points])
        return list(itertools.compress(points, nondominated(values.reshape(-1, len(names)))))

    def _objection(self, nearest: Point | None) -> str | None:
        """Why nothing is recommended, if that is so."""
        if self.mismatches:
            first = self.mismatches[0]
            return (
                f"The recommendation is withdrawn: on {first.workload}, {first.error}. "
                f"The study is kept. Reproduce it with: {first.command}"
            )
        if untimed := mostly_on_host(self.setup):
            workload = untimed[0]
            return (
                f"Nothing is recommended: most of {workload.name} runs on the host "
                f"({', '.join(workload.host_ops)}), and the figures cover only "
                f"{workload.macs:,} of its {workload.macs + workload.host_macs:,} MACs. Replace "
                "those operators, fix the inputs that steer them with --const, or leave it out."
            )
        if nearest:
            broken = sorted((u for u in nearest.usage if u.ratio > 1), key=lambda u: -u.ratio)
            spent = self.setup.command == "explore" and self._budgeted >= self.setup.budget
            return (
                f"No design meets the limits: the {broken[0].limit} binds. The nearest is "
                f"{nearest.design}: its {'; its '.join(map(str, broken))}. "
                f"Relax the limit{', or raise --budget' if spent else ''}."
            )
        if self.leaders:
            return None
        if not self.failures:
            return "No design has been evaluated yet."
        first = self.failures[0]
        return (
            f"No design could be evaluated. On {first.workload}: {first.error}\n"
            f"Reproduce it with: {first.command}"
        )

    def _reason(self, point: Point) -> str:
        within = " within the limits" if point.usage else ""
        reason = f"It has the least {name_product(self.setup.criterion)} of the front{within}."
        if self.setup.steps_cut_short:
            reason += (
                f" The steps from it were cut short after {len(self._survey.steps):,} designs, so "
                "a better one may be near: raise --max-steps."
            )
        return reason


def _failure(
    setup: Setup, index: int, workload: WorkloadInfo, request: Request, crash: Crash
) -> Failure:
    return Failure(
        index,
        Design.from_key(request.design_key),
        request.effort,
        workload.name,
        crash.error,
        reproducing_command(setup, workload, request),
        crash.traceback,
    )


def reproducing_command(setup: Setup, workload: WorkloadInfo, request: Request) -> str:
    """The shell command that makes one evaluation again."""
    design = Design.from_key(request.design_key)
    words = ["diastole", "simulate", *workload.arguments, *setup.arguments]
    defaults = Hardware().essential_knobs()
    for name, value in design.hardware.essential_knobs().items():
        follows_others = name in ("banks", "vector_lanes")
        replaced = setup.system and name in MEMORY_KNOBS
        if (value != defaults.get(name) or follows_others) and not replaced:
            words += ["--set", format_settings({name: value})]
    words += ["--effort", str(request.effort), *design.flags()]
    if request.rtl_version:
        words += ["--engine", "rtl"]
    return shlex.join(words)
