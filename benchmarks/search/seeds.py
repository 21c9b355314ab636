"""How much a recommendation depends on the seed, and whether any neighbour beats it.

    python benchmarks/search/seeds.py [WORKLOAD...]

Each study is `explore WORKLOAD --budget 40 --max-area 15`, whose criterion is cycles times energy.
"""

import argparse

from truth import WORK

import diastole


def criterion(point):
    return point.cycles * point.energy_uj


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["ds-cnn", "heat2d", "attention"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3])
    arguments = parser.parse_args()
    settings = {"budget": 40, "max_area_mm2": 15, "verify": 0, "jobs": 1}
    for workload in arguments.workloads:
        found = []
        for seed in arguments.seeds:
            # Seeds share a folder's scores, and none of each other's choices.
            result = diastole.explore(workload, WORK / f"seeds-{workload}", seed=seed, **settings)
            best = result.recommendation
            rivals = [point for point in result.neighbours if point.feasible]
            ahead = sum(criterion(point) < criterion(best) for point in rivals)
            before = min(criterion(point) for point in result.points if point.feasible)
            stepped = min(map(criterion, (p for p in result.at_effort(0) if p.feasible)))
            found.append(criterion(best))
            print(
                f"  seed {seed}: {criterion(best):.5g} after {len(result.steps)} steps that saved "
                f"{1 - stepped / before:.0%}; {ahead} of {len(rivals)} neighbours ahead; "
                f"{best.design}",
                flush=True,
            )
        print(f"{workload}: the worst seed is {max(found) / min(found) - 1:.1%} behind the best")


if __name__ == "__main__":
    main()
