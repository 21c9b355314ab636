"""How fast each search approaches the true front, over ten seeds.

    python benchmarks/search/hypervolume.py [--plot FILE]

Every method plays by the same rule: an illegal or repeated design costs no evaluation.
"""

import argparse
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import optuna
from truth import SPACES, Truth

from diastole.loop.strategies.choose import make_strategy

BUDGET = 100
POPULATION = 20
"""NSGA-II's default of 50 would leave it only two generations."""
MOST_TRIALS = 20 * BUDGET


def ours(name):
    def search(truth, seed):
        strategy = make_strategy(replace(truth.setup, strategy=name, seed=seed), truth.pool)
        return truth.replay(strategy, seed, BUDGET)

    return search


def shuffled(truth, seed):
    """Random search, to the end of the space."""
    places = truth.pool.places
    return [places[i] for i in np.random.default_rng(seed).permutation(len(places))]


def with_optuna(sampler):
    def search(truth, seed):
        study = optuna.create_study(directions=["minimize"] * 3, sampler=sampler(seed))
        places = {}
        for _ in range(MOST_TRIALS):
            trial = study.ask()
            axes = zip(truth.space.vary, truth.space.shape, strict=True)
            place = tuple(trial.suggest_int(name, 0, extent - 1) for name, extent in axes)
            if place in truth.values:
                study.tell(trial, list(truth.values[place]))
                places[place] = None
            else:
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            if len(places) == BUDGET:
                break
        return list(places)

    return search


METHODS = {
    "bayes": ours("bayes"),
    "neural": ours("neural"),
    "tpe": with_optuna(lambda seed: optuna.samplers.TPESampler(seed=seed)),
    "nsga-ii": with_optuna(
        lambda seed: optuna.samplers.NSGAIISampler(population_size=POPULATION, seed=seed)
    ),
    "random": shuffled,
}


def evaluations_to_reach(truth, runs, share):
    """The fewest evaluations after which the runs' mean share is at least `share`."""
    low, high = 1, len(runs[0])
    while low < high:
        middle = (low + high) // 2
        if np.mean([truth.share(run[:middle]) for run in runs]) >= share - 1e-12:
            high = middle
        else:
            low = middle + 1
    return low


def compare(name, methods, seeds, axes):
    truth = Truth(name)
    print(f"{name}: {len(truth.values):,} legal designs, {len(truth.front)} on the true front")
    print("  method   after 20  after 50  after 100 (worst seed)  random needs")
    random_runs = [shuffled(truth, seed) for seed in range(seeds)]
    counts = np.arange(1, BUDGET + 1)
    for method in methods:
        runs = [METHODS[method](truth, seed) for seed in range(seeds)]
        curves = np.array([[truth.share(run[:count]) for count in counts] for run in runs])
        mean = curves.mean(axis=0)
        matched = evaluations_to_reach(truth, random_runs, mean[-1])
        print(
            f"  {method:8} {mean[19]:8.3f}  {mean[49]:8.3f}  {mean[-1]:9.3f} "
            f"({curves[:, -1].min():.3f})  {matched:17,}",
            flush=True,
        )
        axes.plot(counts, mean, label=method)
        axes.fill_between(counts[::3], *np.percentile(curves[:, ::3], [0, 100], axis=0), alpha=0.12)
    axes.set(title=f"{name}, {len(truth.values):,} designs", xlabel="evaluations", ylim=(0.4, 1))
    axes.grid(alpha=0.3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spaces", nargs="*", default=list(SPACES))
    usual = [name for name in METHODS if name != "neural"]
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=usual)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--plot", help="file for the curves: the mean and the range of the seeds")
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    figure, (panels,) = plt.subplots(
        1, len(arguments.spaces), figsize=(10, 4), sharey=True, squeeze=False, layout="tight"
    )
    for name, axes in zip(arguments.spaces, panels, strict=True):
        compare(name, arguments.methods, arguments.seeds, axes)
    if arguments.plot:
        panels[0].set_ylabel("share of the true hypervolume")
        panels[-1].legend(loc="lower right")
        figure.savefig(arguments.plot)


if __name__ == "__main__":
    main()
