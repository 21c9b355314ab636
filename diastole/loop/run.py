"""The stages of one command: choose designs, step on from the winner, and prove it on RTL."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from diastole.dsa.errors import UserError
from diastole.dsa.knobs import INTERFACE_KNOBS
from diastole.loop import versions
from diastole.loop.design import Design
from diastole.loop.ledger import Ledger
from diastole.loop.pool import Pool
from diastole.loop.records import Crash, Measurement, Outcome, Request, Setup, Survey, Trial
from diastole.loop.result import Point, Progress, Result
from diastole.loop.space import Place
from diastole.loop.store import Store
from diastole.loop.strategies.base import History, Observation, Strategy
from diastole.loop.summary import Summary, mostly_on_host, reproducing_command, requests
from diastole.loop.workers.base import Workers

OnProgress = Callable[[Progress], None]
_CELLS_PER_LANE = 16
_FINALISTS = 8
"""The best designs, which a higher effort may well put in another order."""
_KEPT_FOR_SETTLING = 0.15
"""The share of the steps that is kept for the neighbours of the last winner."""


class Reporter:
    """Passes progress and messages to the user's callback."""

    def __init__(self, progress: OnProgress | None) -> None:
        self._progress = progress or (lambda _: None)
        self._latest = Progress("load", 0, 1)

    def advance(self, stage: str, done: int, total: int) -> None:
        self._latest = Progress(stage, done, total)
        self._progress(self._latest)

    def say(self, message: str) -> None:
        self._progress(replace(self._latest, message=message))


class Run:
    """One command's work on a store. Each stage skips whatever the store already holds.

    The stages after `search` follow from its designs alone, so a resumed run repeats their
    choices and finds their scores.
    """

    def __init__(
        self, setup: Setup, pool: Pool, store: Store, workers: Workers, reporter: Reporter
    ) -> None:
        self._setup = setup
        self._pool = pool
        self._store = store
        self._jobs = workers.jobs
        self._reporter = reporter
        self._ledger = Ledger(store, workers, setup.keys, self._show_trouble)
        # Limits, weights, objectives and the budget are left out: changing them continues a study.
        keys = sorted(workload.key for workload in setup.workloads)
        self._sequence = versions.digest(keys, setup.strategy, setup.seed, setup.effort)
        self._places: list[Place] = []
        """By index: those of the budget's designs, then those of the steps."""
        self._trials: list[Trial] = []
        self._survey = Survey()
        for note in setup.notes:
            reporter.say(note)
        self._resume()

    def _resume(self) -> None:
        setup, pool, earlier = self._setup, self._pool, self._store.setup()
        if setup.command == "sweep":
            self._places = list(pool.places)
        else:
            # Designs over a new limit stay, as infeasible points that the search learns from.
            found = (pool.space.find(trial.design) for trial in self._store.trials(self._sequence))
            self._places = pool.priced(place for place in found if place is not None)
        self._trials = [pool[place] for place in self._places]
        if earlier and {w.key for w in earlier.workloads} != {w.key for w in setup.workloads}:
            self._reporter.say(
                "The workloads, the technology or the compiler changed since this study last ran. "
                "The scores that depend on the change are not used."
            )
        if kept := sum(self._ledger.has(self._requests(trial)) for trial in self._trials):
            self._reporter.say(f"Resuming with {kept:,} designs already evaluated.")
        spent = setup.command == "explore" and len(self._trials) >= setup.budget
        if earlier and spent and _terms(earlier) != _terms(setup):
            self._reporter.say(
                "The budget was spent under other limits, objectives, weights or knob values. "
                "Raise --budget to search under the new ones."
            )
        self._store.begin(setup, self._sequence, self._trials)

    def search(self, strategy: Strategy | None) -> None:
        """Evaluate the designs already chosen, and choose more until the budget is spent."""
        ledger, trials, asked, done = self._ledger, self._trials, 0, 0
        most = len(self._pool.places) if self._pool.complete else self._setup.budget
        while True:
            while done < asked and ledger.has(self._requests(trials[done])):
                done += 1
            wanted = strategy is not None and self._wants_more()
            total = max(len(trials), min(self._setup.budget, most) if wanted else 0)
            self._reporter.advance("search", done, total)
            room = len(ledger.running) < 4 * self._jobs
            if room and asked < len(trials):
                ledger.ask(self._requests(trials[asked]))
                asked += 1
            elif room and strategy and wanted and done >= strategy.needs(asked, self._jobs):
                if not self._choose(strategy):
                    strategy = None
                ledger.collect(wait=False)
            elif ledger.running:
                ledger.collect(wait=True)
            else:
                return

    def _wants_more(self) -> bool:
        # After a tighter limit, a spent budget may hold no design that is within it.
        return len(self._trials) < self._setup.budget or not self._pool.admitted(self._places)

    def _choose(self, strategy: Strategy) -> bool:
        number = len(self._trials)
        # A proposal sees a fixed prefix of the results, whichever others happen to have ended.
        seen = strategy.needs(number, self._jobs)
        pending = [(place, self._pool[place]) for place in self._places[seen:]]
        observations = self._observe(self._places[:seen], self._requests)
        history = History(observations, pending, frozenset(self._places))
        proposal = strategy.propose(history, np.random.default_rng([self._setup.seed, number]))
        if proposal is None:
            return False
        self._store.add_trial(self._sequence, self._pool[proposal])
        self._places.append(proposal)
        self._trials.append(self._pool[proposal])
        return True

    def step(self) -> None:
        """Step on from the winner and from other leading designs, at the effort of the search."""
        setup = self._setup
        exhausted = self._pool.complete and not self._pool.untaken(set(self._places))
        observations = self._observe(self._places, self._requests)
        if exhausted or not observations or not setup.max_steps or mostly_on_host(setup):
            return
        from diastole.loop.strategies.walk import Walk  # scikit-learn takes a second to import.

        most = int(setup.max_steps * (1 - _KEPT_FOR_SETTLING))
        history = History(observations, (), frozenset(self._places))
        if not Walk(setup, self._pool, history, self._take_steps, most).run():
            self._setup = replace(setup, steps_cut_short=True)

    def _take_steps(self, places: Sequence[Place]) -> list[Observation]:
        def modelled(trial: Trial) -> list[Request]:
            return requests(self._setup, trial, self._setup.effort)

        trials = [self._pool[place] for place in places]
        self._complete("step", list(map(modelled, trials)), before=len(self._survey.steps))
        self._places += places
        self._survey.steps += trials
        return self._observe(places, modelled)

    def settle(self) -> None:
        """Recompile the front, and move on to any neighbour that then beats its winner."""
        summary = self._summary()
        if self._setup.command == "explore":
            feasible = [point for point in summary.points if point.feasible]
            finalists = sorted(feasible, key=summary.standing)[:_FINALISTS]
            self._survey.recompiled += [summary.trials[point.index] for point in finalists]
        winner, settled = self._refine("refine"), None
        while winner and winner != settled and not mostly_on_host(self._setup):
            settled, centre = winner, self._places[winner.index]
            around = self._pool.around([centre])
            fresh = [place for place in around if place not in self._places]
            steps_left = self._setup.max_steps - len(self._survey.steps)
            if len(fresh) > steps_left:
                self._setup = replace(self._setup, steps_cut_short=True)
            self._take_steps(fresh[:steps_left])
            self._survey.recompiled += [self._pool[p] for p in around if p in self._places]
            winner = self._refine("advise")
        if winner and winner.feasible and not mostly_on_host(self._setup):
            self._advise(winner)

    def _refine(self, stage: str) -> Point | None:
        """Compile the contenders at the front's effort. Returns the winner."""
        summary, effort = self._summary(), self._setup.front_effort
        self._survey.recompiled = summary.contenders
        self._complete(stage, [summary.requests(trial, effort) for trial in summary.contenders])
        return self._summary().winner()

    def _advise(self, winner: Point) -> None:
        """Score what shows each knob's worth but cannot win: over a limit, or outside the space."""
        pool, summary = self._pool, self._summary()
        around = pool.priced(pool.space.neighbours(self._places[winner.index]))
        scored = {self._places[point.index] for point in summary.points}
        unscored = set(pool.admitted(around)) - scored
        self._survey.neighbours = [pool[place] for place in around if place not in unscored]
        features = [name for name in winner.hardware.features if name not in INTERFACE_KNOBS]
        priced = (pool.gate.price(_without(winner.design, name, features)) for name in features)
        self._survey.ablations = [trial for trial in priced if isinstance(trial, Trial)]
        trials = [*self._survey.neighbours, *self._survey.ablations]
        self._complete("advise", [summary.requests(trial, self._setup.effort) for trial in trials])

    def verify(self) -> UserError | None:
        """Run points of the front on RTL. Returns why that was impossible, if it was."""
        setup, summary = self._setup, self._summary()
        result = summary.result()
        if not result.recommendation:
            return None
        count = len(result.front) if setup.engine == "rtl" else setup.verify
        points = spread(result.front, result.recommendation, count)
        checks = [requests(setup, summary.trials[p.index], p.effort, rtl=True) for p in points]
        try:
            self._complete("verify", checks)
        except UserError as refusal:
            note = f"The front is not checked on RTL. {refusal}"
            self._setup = replace(setup, notes=(*setup.notes, note))
            self._reporter.say(note)
            return refusal
        return None

    def finish(self) -> Result:
        self._setup = replace(self._setup, finished=True)
        self._store.finish(self._setup, self._survey)
        return self._summary().result()

    def _summary(self) -> Summary:
        return Summary(self._setup, self._trials, self._ledger.outcomes, self._survey)

    def _complete(
        self, stage: str, groups: Sequence[Sequence[Request]], before: int | None = None
    ) -> None:
        """Wait for `groups`. With `before`, that many came earlier in a stage of open length."""
        # One workload of every design first: two workers then build different machines.
        for column in zip(*groups, strict=True):
            self._ledger.ask(column)
        while groups:
            done = sum(map(self._ledger.has, groups))
            if before is None:
                self._reporter.advance(stage, done, len(groups))
            else:
                self._reporter.advance(stage, before + done, self._setup.max_steps)
            if not self._ledger.running:
                return
            self._ledger.collect(wait=True)

    def _requests(self, trial: Trial) -> list[Request]:
        """Those of one of the budget's designs."""
        return requests(self._setup, trial, self._setup.effort, rtl=self._setup.engine == "rtl")

    def _observe(
        self, places: Iterable[Place], asked: Callable[[Trial], list[Request]]
    ) -> list[Observation]:
        """The designs among `places` on which no workload failed."""
        observations = []
        for place in places:
            outcomes = [self._ledger.outcomes[request] for request in asked(self._pool[place])]
            measured = tuple(self._setup.charged(o) for o in outcomes if isinstance(o, Measurement))
            if len(measured) == len(outcomes):
                observations.append(Observation(place, self._pool[place], measured))
        return observations

    def _show_trouble(self, request: Request, outcome: Outcome) -> None:
        if error := outcome.error if isinstance(outcome, Crash) else outcome.mismatch:
            workload = next(w for w in self._setup.workloads if request.workload_key in w.keys)
            command = reproducing_command(self._setup, workload, request)
            self._reporter.say(f"{workload.name} failed: {error}\nReproduce it with: {command}")


def _without(design: Design, feature: str, features: Sequence[str]) -> Design:
    """The design without a feature, and without the one of `features` that needs it, if any."""
    for other in (feature, *features):
        with contextlib.suppress(UserError):
            return design.replace(**{feature: False, other: False})
    return design.replace(**dict.fromkeys(features, False))


def _terms(setup: Setup) -> object:
    """What steers a search, though it changes no score."""
    demands = {(w.key, w.weight, w.rate_hz, w.max_latency_ms) for w in setup.workloads}
    return setup.limits, set(setup.objectives), setup.vary, setup.device, demands


def spread(front: Sequence[Point], first: Point, count: int) -> list[Point]:
    """`first` and others of `front`, `count` in all: one from each of as many equal stretches.

    Of a stretch it is the machine with the fewest cells and lanes, which Verilator builds soonest.
    """
    stretches = np.array_split(np.arange(len(front)), max(1, min(count, len(front))))
    groups = [[front[i] for i in stretch] for stretch in stretches]
    others = [min(group, key=_datapath_size) for group in groups if first not in group]
    return [first, *others][:count]


def _datapath_size(point: Point) -> int:
    hardware = point.hardware
    return hardware.rows * hardware.cols + _CELLS_PER_LANE * hardware.vector_lanes
