"""What other workloads' studies are worth after 20 evaluations, over ten seeds.

    python benchmarks/search/warm_start.py

Each space is warm-started from random studies of the three MLPerf Tiny models outside both spaces.
"""

import argparse
from dataclasses import replace

import numpy as np
from truth import SPACES, WORK, Truth, model

from diastole.loop.search import explore
from diastole.loop.strategies.choose import make_strategy, read_lessons
from diastole.loop.study import Study

EARLIER = ("ic", "vww", "kws")
EARLIER_BUDGET = 60
BUDGET = 20
SEEDS = 10


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spaces", nargs="*", default=list(SPACES))
    spaces = parser.parse_args().spaces
    lessons = []
    for seed, name in enumerate(EARLIER):
        settings = {"budget": EARLIER_BUDGET, "seed": seed, "front_effort": 0, "verify": 0}
        settings["max_steps"] = 0
        study = Study([model(name)], strategy="random", **settings)
        explore(study, WORK / f"earlier-{name}", jobs=1)
        lessons += read_lessons(WORK / f"earlier-{name}")
    for name in spaces:
        truth = Truth(name)
        for method in ("neural", "bayes"):
            shares = np.zeros((2, SEEDS))
            for seed in range(SEEDS):
                setup = replace(truth.setup, strategy=method, seed=seed)
                for row, earlier in enumerate(((), lessons)):
                    strategy = make_strategy(setup, truth.pool, earlier)
                    shares[row, seed] = truth.share(truth.replay(strategy, seed, BUDGET))
            cold, warm = shares
            print(
                f"{name} {method}: cold {cold.mean():.3f}, warm {warm.mean():.3f}, "
                f"warm ahead on {np.sum(warm > cold)} of {SEEDS} seeds",
                flush=True,
            )


if __name__ == "__main__":
    main()
