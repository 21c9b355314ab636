"""The design that a short search recommends for the five Tiny models in each technology.

    python benchmarks/search/processes.py [TECHNOLOGY...]

Each has mcu16's bus and memory, 52% of mcu16's area in that technology, and the least cycles.
"""

import sys

from designs import TINY
from truth import WORK

import diastole
from diastole.dsa import cost
from diastole.dsa.cost.technology_file import load_technology

PROCESSES = ("ihp-sg13g2", "sky130", "22nm", "16nm", "asap7")
SHORT = {"budget": 25, "max_steps": 50, "front_effort": 0, "verify": 0}


def main():
    mcu16, models = diastole.load_hardware("mcu16"), [*map(diastole.load_workload, TINY)]
    print("| Technology | Array | Lanes | Scratchpad | mm² | MHz | Cycles | ms | µJ |")
    print("|---|---|--:|---|--:|--:|--:|--:|--:|")
    for name in sys.argv[1:] or PROCESSES:
        best = diastole.explore(
            models,
            WORK / f"process-{name}",
            hardware=mcu16,
            fixed=["bus_bytes"],
            technology=name,
            max_area_mm2=0.52 * cost.area(mcu16, load_technology(name)).total_mm2,
            objectives=["cycles", "area"],
            jobs=1,
            **SHORT,
        ).recommendation
        machine = best.hardware
        print(
            f"| `{name}` | {machine.rows} \N{MULTIPLICATION SIGN} {machine.cols} "
            f"| {machine.vector_lanes} | {machine.scratchpad_kib} KiB in {machine.banks} banks "
            f"| {best.area_mm2:.3g} | {best.clock_mhz:.0f} | {best.cycles:,} "
            f"| {best.latency_ms:.3g} | {best.energy_uj:.3g} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
