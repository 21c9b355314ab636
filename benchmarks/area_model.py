"""Compares the cost model with synthesis on machines that were not used to fit it.

    python benchmarks/area_model.py [--liberty FILE] [--tech NAME]

It fails if a logic area is off by more than 3%, or if the two put the machines in different orders.
"""

import argparse
import sys

from diastole.dsa import cost
from diastole.dsa.cost.technology_file import load_technology
from diastole.dsa.hardware import PRESETS
from diastole.rtl.synthesis.flow import synthesize
from diastole.rtl.synthesis.structure import (
    ACCUMULATOR,
    ADDRESSES,
    CODING,
    FILTER,
    FIT_MACHINES,
    GATING,
    INT4,
    ORDERED,
    PACED,
    QUEUES,
    SHADOW,
    machine,
)

TOLERANCE = 0.03
HELD_OUT = (
    machine((2, 4, 2, 4, 8, 2, 8, 4, 1), GATING, QUEUES, ADDRESSES),
    machine((4, 4, 4, 8, 16, 4, 8, 8, 4), FILTER, ACCUMULATOR),
    machine((8, 8, 8, 8, 96, 16, 8, 8, 2), GATING, FILTER, PACED, ORDERED, CODING),
    machine((32, 8, 4, 4, 64, 12, 16, 16, 4), INT4, SHADOW),
    machine((4, 32, 16, 7, 300, 32, 4, 2, 8), GATING, ACCUMULATOR, axi_address_bits=40),
    machine((32, 16, 8, 4, 1024, 128, 32, 4, 4), GATING, FILTER, QUEUES),
    PRESETS["edge16"],
    PRESETS["ref16"],
)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--liberty")
    parser.add_argument("--tech")
    arguments = parser.parse_args()
    technology = load_technology(arguments.tech)
    if set(HELD_OUT) & set(FIT_MACHINES):
        raise SystemExit("A machine of the fit cannot test the fit.")

    print("| Array | Lanes | Banks | KiB | Bus | Features | mm² | Model | Error | MHz | Model |")
    print("|---|" + "---:|" * 10)
    results = []
    for hardware in HELD_OUT:
        result = synthesize(hardware, liberty=arguments.liberty, technology=technology)
        results.append(result)
        error = result.model_logic_mm2 / result.logic_mm2 - 1
        print(
            f"| {hardware.rows}x{hardware.cols} | {hardware.vector_lanes} | {hardware.banks} "
            f"| {hardware.scratchpad_kib} | {hardware.bus_bytes} | {len(hardware.features)} "
            f"| {result.logic_mm2:.3f} "
            f"| {result.model_logic_mm2:.3f} | {error:+.1%} "
            f"| {result.fmax_mhz:.0f} | {technology.clock_mhz(hardware):.0f} |",
            flush=True,
        )
    worst = max(abs(each.model_logic_mm2 / each.logic_mm2 - 1) for each in results)
    same_order = all(
        sorted(results, key=synthesized) == sorted(results, key=modelled)
        for synthesized, modelled in (
            (lambda each: each.logic_mm2, lambda each: each.model_logic_mm2),
            (
                lambda each: each.area_mm2,
                lambda each: cost.area(each.hardware, technology).total_mm2,
            ),
        )
    )
    print(f"\nWorst error: {worst:.1%}. Same order by logic and by total area: {same_order}.")
    return int(worst > TOLERANCE or not same_order)


if __name__ == "__main__":
    sys.exit(main())
