"""What one search recommends under stated limits, and which features those designs have.

    python benchmarks/search/designs.py [CASE...] [--verify 1]

Each case is one `explore` of the default space at the default budget. Limits on area are shares of
a preset's, so that they survive a refit. Studies are kept in build/search, and resume.
"""

import argparse
import resource
from dataclasses import dataclass, field

from truth import WORK, model

import diastole
from diastole.dsa import cost
from diastole.dsa.cost.technology_file import load_technology
from diastole.dsa.knobs import SWITCHES
from diastole.loop.advice import advise_study

TINY = [model(name) for name in ("ic", "kws", "vww", "ad", "sww")]
SMOL_LM2 = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Case:
    workloads: list
    preset: str
    """Gives the bus, the memory and the area."""
    area_share: float = 1.0
    settings: dict = field(default_factory=dict)


CASES = {
    "tiny-half": Case(TINY, "mcu16", 0.52),
    "tiny": Case(TINY, "mcu16"),
    "mobilenet-256": Case(["mobilenet-v2"], "ref16", 0.7, {"max_macs": 256}),
    "mobilenet": Case(["mobilenet-v2"], "ref16"),
    "decoder": Case([SMOL_LM2], "ref16", 0.52, {"weights": "int4"}),
}


def cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def search(name, **how):
    case = CASES[name]
    preset = diastole.load_hardware(case.preset)
    limit_mm2 = case.area_share * cost.area(preset, load_technology()).total_mm2
    settings = {"hardware": preset, "fixed": ["bus_bytes"], "max_area_mm2": limit_mm2}
    settings |= {"objectives": ["cycles", "area"], **how}
    start = cpu_seconds()
    result = diastole.explore(case.workloads, WORK / f"design-{name}", **settings, **case.settings)
    result.check()
    best = result.recommendation
    print(
        f"{name}: {best.cycles:,} cycles (on RTL: {best.rtl_cycles}) in {best.area_mm2:.2f} of "
        f"{limit_mm2:.2f} mm²; {len(result.points)} designs, {len(result.steps)} steps and "
        f"{len(result.failures)} failures in {cpu_seconds() - start:.0f} s of CPU\n  {best.design}",
        flush=True,
    )
    return result


def compare(case, best):
    """The recommendation without pruning, and its preset, at the same effort."""

    def total(hardware, **how):
        how["weights"] = case.settings.get("weights")
        runs = [diastole.simulate(w, hardware, effort=best.effort, **how) for w in case.workloads]
        return sum(run.cycles for run in runs), sum(run.energy.total_uj for run in runs)

    unpruned, _ = total(best.hardware, options=diastole.Options(prune=False))
    cycles, energy_uj = total(case.preset)
    print(
        f"  by workload: {[score.cycles for score in best.workloads]}; without pruning "
        f"{unpruned:,}; {case.preset} takes {cycles:,} cycles, and this design "
        f"{best.energy_uj / energy_uj:.0%} of its energy",
        flush=True,
    )


def print_features(results):
    print("For each feature, the designs that have it, with the cycles and area without it:")
    worth = {
        (name, step.knob): f"{name} ({step.cycles_change:+z.1%}, {step.area_change:+z.1%})"
        for name, result in results.items()
        for step in advise_study(result).features
    }
    for knob in SWITCHES:
        if searched := [name for name, result in results.items() if knob in result.setup.vary]:
            having = [worth[name, knob] for name in searched if (name, knob) in worth]
            lacking = [name for name in searched if (name, knob) not in worth]
            on, off = (", ".join(names) or "none" for names in (having, lacking))
            print(f"  {knob}: on in {on}; off in {off}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--verify", type=int, default=1, help="points of each front to run on RTL")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--front-effort", type=int)
    how = vars(parser.parse_args())
    results = {}
    for name in how.pop("cases"):
        results[name] = search(name, **how)
        compare(CASES[name], results[name].recommendation)
    print_features(results)


if __name__ == "__main__":
    main()
