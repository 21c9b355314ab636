"""Compile every design of two spaces with the real compiler, for the other benchmarks.

    python benchmarks/search/truth.py

It resumes if interrupted. It keeps cycles and event counts, which are priced when they are read, so
a changed technology needs no new run. After a change to the compiler, remove build/search.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

from diastole.compiler.importers.load import load_workload
from diastole.compiler.pipeline import compile_workload
from diastole.dsa import cost
from diastole.dsa.cost.events import Events
from diastole.dsa.hardware import Hardware
from diastole.loop import pareto
from diastole.loop.evaluate import layer_events
from diastole.loop.pool import Pool
from diastole.loop.problem import load_problem
from diastole.loop.records import Measurement
from diastole.loop.search import make_setup
from diastole.loop.strategies.base import History, Observation, score_observed
from diastole.loop.study import Study

ROOT = Path(__file__).resolve().parents[2]
MODELS = ROOT.parent / "shared/models/mlperf-tiny"
WORK = ROOT / "build/search"

EITHER = (False, True)
SPACES = {
    "ad": {
        "rows": (4, 8, 16, 32),
        "cols": (4, 8, 16),
        "vector_lanes": (2, 8),
        "scratchpad_kib": (20, 40),
        "banks": (4, 5, 10),
        "bus_bytes": (4, 8, 16),
        "single_port_accumulator": EITHER,
        "single_port_queues": EITHER,
        "early_start": EITHER,
        "weight_coding": EITHER,
    },
    "sww": {
        "rows": (4, 8, 16, 32),
        "cols": (8, 16, 32),
        "vector_lanes": (4, 8, 16),
        "scratchpad_kib": (20, 40, 64),
        "accumulator_kib": (2, 8),
        "banks": (5, 8),
        "window_bytes": ("1x", "2x"),
        "filter_mode": EITHER,
        "single_port_accumulator": EITHER,
    },
}
BASE = Hardware(accumulator_kib=4, instruction_kib=2, queue_depth=4, clock_gating=True)


def model(name):
    return MODELS / f"{name}_int8.tflite"


def read_table(name):
    """By design: the name, cycles and events of each layer."""
    path = WORK / f"{name}.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return dict(map(json.loads, lines))


def fill_table(name, deadline):
    """Compile the designs that the table lacks. Returns how many are left at the deadline."""
    workload, table = load_workload(model(name)), read_table(name)
    space = Study([workload], BASE, vary=SPACES[name]).space()
    left = [d for d in map(space.legal_design, space.places()) if d and d.key not in table]
    WORK.mkdir(parents=True, exist_ok=True)
    with (WORK / f"{name}.jsonl").open("a", buffering=1) as file:
        while left and time.monotonic() < deadline:
            design = left.pop()
            compiled = compile_workload(workload, design.hardware)
            counted = layer_events(compiled)
            layers = [(layer.name, layer.cycles, events._asdict()) for layer, events in counted]
            assert sum(cycles for _, cycles, _ in layers) == compiled.cycles
            file.write(json.dumps([design.key, layers]) + "\n")
    return len(left)


def priced(layers, hardware, technology):
    rows = tuple(
        {
            "name": name,
            "cycles": cycles,
            "energy_uj": cost.energy_of(Events(**events), cycles, hardware, technology).total_uj,
        }
        for name, cycles, events in layers
    )
    cycles, energy_uj = (sum(row[key] for row in rows) for key in ("cycles", "energy_uj"))
    return Measurement(cycles, energy_uj, layers=rows)


class Truth:
    """A space on which evaluating a design is a look-up."""

    def __init__(self, name):
        study, table = Study([model(name)], BASE, vary=SPACES[name]), read_table(name)
        problem = load_problem(study)
        self.space = study.space()
        self.pool = Pool(self.space, problem.gate)
        self.setup = make_setup("explore", study, problem, self.pool)
        trials = [self.pool[place] for place in self.pool.places]
        if any(trial.design.key not in table for trial in trials):
            raise SystemExit(f"The table of {name} is incomplete. Run truth.py.")
        self.observations = {}
        for place, trial in zip(self.pool.places, trials, strict=True):
            design = trial.design
            measured = priced(table[design.key], design.hardware, problem.gate.technology)
            self.observations[place] = Observation(place, trial, (measured,))
        logs = score_observed(self.setup, list(self.observations.values())).logs(study.objectives)
        self.front = logs[pareto.nondominated(logs)]
        scaled = pareto.scaled(logs, self.front)
        self.values = dict(zip(self.pool.places, scaled, strict=True))
        self.volume = pareto.hypervolume(scaled)

    def share(self, places):
        """The fraction of the true hypervolume that `places` reach."""
        return pareto.hypervolume(np.array([self.values[place] for place in places])) / self.volume

    def history(self, places):
        return History([self.observations[place] for place in places], (), frozenset(places))

    def replay(self, strategy, seed, budget):
        """The designs that `explore --jobs 1` chooses."""
        places = []
        for number in range(budget):
            seen = self.history(places[: strategy.needs(number, 1)]).observations
            history = History(seen, (), frozenset(places))
            places.append(strategy.propose(history, np.random.default_rng([seed, number])))
        return places


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spaces", nargs="*", default=list(SPACES))
    parser.add_argument("--minutes", type=float, default=np.inf, help="stop after this long")
    arguments = parser.parse_args()
    deadline = time.monotonic() + 60 * arguments.minutes
    for name in arguments.spaces:
        start = time.process_time()
        left = fill_table(name, deadline)
        print(f"{name}: {left:,} designs left after {time.process_time() - start:.0f} s of CPU")


if __name__ == "__main__":
    main()
