"""Compares the model of the logic's energy with gate-level runs that were not used to fit it.

    python benchmarks/energy_model.py [usual | unseen]

It fails if an energy is off by more than 15%, or if the two put the machines in different orders.
"""

import argparse
import itertools
import sys

import peers

import diastole
from diastole.api.excerpts import excerpts
from diastole.api.job import export_job
from diastole.dsa import cost
from diastole.dsa.cost.technology_file import load_technology
from diastole.rtl.synthesis.structure import ACCUMULATOR, FILTER, FIT_MACHINES, QUEUES, machine
from diastole.sim.gates.energy import run_on_gates

TOLERANCE = 0.15
MACHINES = {
    "usual": (
        machine((4, 4, 2, 4, 32, 4, 4, 4, 2)),
        machine((8, 4, 4, 6, 48, 8, 8, 4, 2), FILTER, ACCUMULATOR, QUEUES),
        machine((4, 16, 8, 8, 64, 16, 16, 8, 4), ACCUMULATOR),
        diastole.load_hardware("edge16"),
    ),
    "unseen": (
        machine((2, 8, 4, 4, 16, 4, 4, 4, 2), FILTER),
        machine((8, 8, 8, 5, 40, 8, 8, 4, 2), QUEUES),
        machine((16, 4, 2, 4, 32, 4, 4, 8, 4), ACCUMULATOR),
        machine((8, 16, 4, 6, 96, 16, 8, 4, 4), FILTER, QUEUES),
    ),
}
"""None has a part in the fit. The unseen ones had none in the choice of its terms either."""
MACS = 60_000


def workloads() -> dict[str, diastole.dsl.Workload]:
    def layer_of(model: str) -> diastole.dsl.Workload:
        return next(excerpts(diastole.load_workload(peers.SHARED / "models" / model), 1, MACS))

    return {
        "vww": layer_of("mlperf-tiny/vww_int8.tflite"),
        "ad": layer_of("mlperf-tiny/ad_int8.tflite"),
        "mobilenet": layer_of("coral/mobilenet_v1_0.25_128_quant.tflite"),
        "blur": diastole.load_workload("blur:height=16,width=16"),
        "dct8x8": diastole.load_workload("dct8x8:block_rows=2,block_columns=2"),
        "layer-norm": diastole.load_workload("layer-norm:tokens=4,width=32"),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("machines", nargs="?", choices=MACHINES, default="usual")
    machines = MACHINES[parser.parse_args().machines]
    technology, loaded = load_technology(), workloads()
    print("| Array | Lanes | Gating |" + "".join(f" `{name}` |" for name in loaded))
    print("|---|---:|---|" + "---:|" * len(loaded))
    rows = []
    for hardware in (each.replace(clock_gating=on) for each in machines for on in (False, True)):
        if hardware in FIT_MACHINES:
            raise SystemExit("A machine of the fit cannot test the fit.")
        jobs = [export_job(diastole.compile(each, hardware), 0) for each in loaded.values()]
        runs = run_on_gates(diastole.synth(hardware).mapped.design, jobs, lambda line: None)
        gates = [sum(run.blocks_pj().values()) for run in runs]
        model = [
            sum(cost.logic_pj(r.events, r.cycles, hardware, technology).values()) for r in runs
        ]
        rows.append(list(zip(gates, model, strict=True)))
        print(
            f"| {hardware.rows} × {hardware.cols} | {hardware.vector_lanes} "  # noqa: RUF001
            f"| {'on' if hardware.clock_gating else 'off'} |"
            + "".join(
                f" {found / 1e6:.3f} µJ, {guess / found - 1:+.0%} |" for found, guess in rows[-1]
            ),
            flush=True,
        )
    worst = max(abs(guess / found - 1) for row in rows for found, guess in row)
    columns = list(zip(*rows, strict=True))
    pairs = [pair for column in columns for pair in itertools.combinations(sorted(column), 2)]
    swapped = [high[0] / low[0] - 1 for low, high in pairs if low[1] > high[1]]
    in_order = sum(sorted(c) == sorted(c, key=lambda pair: pair[1]) for c in columns)
    saved = [1 - on[0] / off[0] for c in columns for off, on in zip(c[::2], c[1::2], strict=True)]
    print(f"\nWorst error: {worst:.1%}.")
    print(f"On {in_order} of {len(columns)} workloads all machines are in the right order.")
    print(
        f"{len(swapped)} of {len(pairs)} pairs of machines are in the wrong order. At gate level "
        f"those are at most {max(swapped, default=0):.1%} apart."
    )
    print(f"Gating saves {min(saved):.0%} to {max(saved):.0%} of the logic's energy.")
    return int(worst > TOLERANCE or bool(swapped))


if __name__ == "__main__":
    sys.exit(main())
