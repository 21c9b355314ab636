"""Everyday kernels against their bounds and against NumPy, as a Markdown table.

python benchmarks/kernels/run.py [NAME...] [--hw ref16] [--emit graph]
"""

import argparse
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass

import algebra
import audio
import images
import numpy as np
import radio
from kernel import Kernel

from diastole.compiler.pipeline import Compiled, compile_workload
from diastole.dsa.hardware import PRESETS, Hardware
from diastole.sim import iss

KERNELS = {
    make.__name__: make for module in (images, audio, radio, algebra) for make in module.KERNELS
}
MOST_OVER_BOUND, MOST_BETWEEN_SPELLINGS, MOST_SECONDS = 8, 1.5, 2


@dataclass(frozen=True)
class Measured:
    spelling: str
    compiled: Compiled
    cpu_seconds: float


def measure(kernel: Kernel, hardware: Hardware) -> Iterator[Measured]:
    """Compile each spelling, and check it against NumPy on the instruction-level simulator."""
    for spelling, workload in kernel.spellings.items():
        start = time.process_time()
        compiled = compile_workload(workload, hardware)
        cpu_seconds = time.process_time() - start
        inputs = workload.random_inputs(0)
        (got,) = iss.run(compiled.program, inputs).values()
        wanted = kernel.reference(*(array.astype(np.int64) for array in inputs.values()))
        limits = np.iinfo(got.dtype)
        np.testing.assert_array_equal(got, np.clip(wanted, limits.min, limits.max), spelling)
        yield Measured(spelling, compiled, cpu_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(KERNELS))
    parser.add_argument("--hw", choices=PRESETS, default="ref16")
    parser.add_argument("--emit", help="also print this level of the compiler")
    arguments = parser.parse_args()
    print(
        "| Kernel | Cycles by spelling | Bound | Over bound | Slowest over fastest | Compile, s |"
    )
    print("|---|---|--:|--:|--:|--:|")
    ratios, outside = [], []
    for name in arguments.names:
        runs = list(measure(KERNELS[name](), PRESETS[arguments.hw]))
        cycles = [run.compiled.cycles for run in runs]
        worst = max(runs, key=lambda run: run.compiled.cycles / run.compiled.bound_cycles)
        bound = worst.compiled.bound_cycles
        ratio, spread = worst.compiled.cycles / bound, max(cycles) / min(cycles)
        seconds = max(run.cpu_seconds for run in runs)
        listed = ", ".join(f"{run.spelling} {run.compiled.cycles:,}" for run in runs)
        compared = f"{spread:.2f}" if len(runs) > 1 else ""
        print(f"| `{name}` | {listed} | {bound:,} | {ratio:.1f} | {compared} | {seconds:.2f} |")
        if arguments.emit:
            print(*(run.compiled.emit(arguments.emit) for run in runs), sep="\n")
        ratios.append(ratio)
        if ratio > MOST_OVER_BOUND or spread > MOST_BETWEEN_SPELLINGS or seconds > MOST_SECONDS:
            outside.append(name)
    print(f"\n{len(ratios)} kernels, median {statistics.median(ratios):.2f} times the bound")
    print(f"Outside a limit: {', '.join(outside) or 'none'}")


if __name__ == "__main__":
    main()
