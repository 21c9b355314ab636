"""Two workers against one, in wall time with their start-up included. It needs two idle cores.

    python benchmarks/search/scaling.py

The runs alternate. All explore the default space for four MLPerf Tiny models, with no check on RTL.
"""

import argparse
import importlib
import os
import statistics
import tempfile
import time

from designs import cpu_seconds
from truth import model

from diastole.loop.search import explore
from diastole.loop.study import Study


def designs_per_second(budget, jobs):
    # Loaded afresh, so that the compiler remembers nothing of the run before.
    models = [model(name) for name in ("ic", "kws", "vww", "ad")]
    study = Study(models, budget=budget, max_steps=0, front_effort=0, verify=0)
    with tempfile.TemporaryDirectory() as folder:
        start, cpu_start = time.monotonic(), cpu_seconds()
        result = explore(study, folder, jobs=jobs)
        seconds = time.monotonic() - start
    # The two runs recommend different designs, which differ in their number of neighbours.
    designs = len(result.points) + sum(p.index < 0 for p in (*result.neighbours, *result.ablations))
    cpu = cpu_seconds() - cpu_start
    print(f"--jobs {jobs}: {designs} designs in {seconds:.1f} s, {cpu:.1f} s of CPU", flush=True)
    return designs / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    importlib.import_module("diastole.loop.strategies.choose")  # So that no run pays for it.
    print(f"load before the start: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    ratios = []
    for _ in range(arguments.rounds):
        one, two = (designs_per_second(arguments.budget, jobs) for jobs in (1, 2))
        ratios.append(two / one)
    print(
        f"two workers evaluate {statistics.median(ratios):.2f} times as many designs a second as "
        f"one ({min(ratios):.2f} to {max(ratios):.2f})"
    )


if __name__ == "__main__":
    main()
