"""What the search recommends within the area of ref16, in the default space.

    python benchmarks/search/designs.py [tiny heat2d bert-base-layer ds-cnn]

`tiny` is the five int8 MLPerf Tiny models together. ref16 is compiled at the front's effort.
"""

import argparse

from truth import WORK, model

from diastole.dsa import cost
from diastole.dsa.cost.technology_file import load_technology
from diastole.dsa.hardware import Hardware
from diastole.loop.search import explore, sweep
from diastole.loop.space import DEFAULT_VARY
from diastole.loop.study import Limits, Study

CASES = {
    "tiny": [model(name) for name in ("ic", "kws", "vww", "ad", "sww")],
    "heat2d": ["heat2d"],
    "bert-base-layer": ["bert-base-layer"],
    "ds-cnn": ["ds-cnn"],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--budget", type=int, default=60)
    parser.add_argument("--verify", type=int, default=0)
    arguments = parser.parse_args()
    limits = Limits(max_area_mm2=cost.area(Hardware(), load_technology()).total_mm2)
    print(f"area limit {limits.max_area_mm2:.2f} mm²; knobs: {' '.join(DEFAULT_VARY)}")
    for name in arguments.cases:
        study = Study(
            CASES[name],
            objectives=("cycles", "area"),
            limits=limits,
            budget=arguments.budget,
            verify=arguments.verify,
        )
        result = explore(study, WORK / f"design-{name}", jobs=1)
        result.check()
        found = result.recommendation
        only_ref16 = Study(CASES[name], vary={"rows": [16]}, effort=found.effort, verify=0)
        (ref16,) = sweep(only_ref16, WORK / f"ref16-{name}", jobs=1).points
        knobs = " ".join(str(getattr(found.hardware, knob)) for knob in DEFAULT_VARY)
        print(
            f"{name}: {knobs}; {found.area_mm2:.2f} mm², {found.cycles:,} cycles "
            f"(RTL: {found.rtl_cycles}) at {found.clock_mhz:g} MHz; ref16 {ref16.cycles:,} at "
            f"{ref16.clock_mhz:g} MHz: {ref16.cycles / found.cycles:.2f} times as fast in cycles, "
            f"{ref16.latency_ms / found.latency_ms:.2f} in time; {len(result.failures)} failures",
            flush=True,
        )


if __name__ == "__main__":
    main()
