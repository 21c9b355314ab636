"""A study whose compiler is a formula, so that the loop is tested in milliseconds a point.

Run as a module, it is a whole study in a process of its own, for tests that kill one.
"""

import json
import math
import os
import resource
import signal
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

from diastole.dsa.cost.devices import device
from diastole.dsa.cost.technology_file import load_technology
from diastole.dsa.errors import UserError
from diastole.loop import search
from diastole.loop.design import Design
from diastole.loop.pool import Gate
from diastole.loop.problem import Problem
from diastole.loop.records import Crash, Measurement, WorkloadInfo
from diastole.loop.study import Study

ROOT = Path(__file__).resolve().parents[2]
VARY = {
    "rows": (4, 8, 16, 32),
    "cols": (4, 8, 16, 32),
    "scratchpad_kib": (32, 128, 512),
    "accumulator_kib": (4, 16, 64),
    "bus_bytes": (4, 16, 64),
}
LAYERS = {  # Matrix products, as M, N and K.
    "deep": [(64, 16, 512), (256, 8, 144), (16, 64, 64)],
    "wide": [(128, 256, 8), (32, 128, 24), (400, 32, 16)],
    "mixed": [(100, 32, 288), (200, 128, 12), (30, 12, 100)],
}


def layer_cycles(hardware, m, n, k):
    passes = math.ceil(k / hardware.rows) * math.ceil(n / hardware.cols)
    moved = (m * k + k * n + m * n) * (1 + 32 / hardware.scratchpad_kib)
    return round(m * passes * (1 + 2 / hardware.accumulator_kib) + moved / hardware.bus_bytes)


@dataclass(frozen=True)
class Formula:
    name: str
    journal: str | None = None
    """A file that gets a line for each evaluation."""
    seconds: float = 0
    crash_rows: int = 0
    die_rows: int = 0
    die_once: str | None = None
    """A file whose removal kills the process that removes it."""
    rtl: str = "agrees"

    def __call__(self, request, log):
        hardware = Design.from_key(request.design_key).hardware
        self._misbehave(request, hardware)
        if hardware.rows == self.crash_rows:
            return Crash("ZeroDivisionError: division by zero")
        layers = []
        for number, shape in enumerate(LAYERS[self.name]):
            cycles = layer_cycles(hardware, *shape) * (20 - request.effort) // 20
            cells = hardware.rows * hardware.cols + hardware.scratchpad_kib
            layers.append(
                {
                    **dict.fromkeys(("bound_cycles", "bytes_loaded", "bytes_stored"), 0),
                    "name": f"={number}",
                    "engine": "matrix",
                    "macs": math.prod(shape),
                    "cycles": cycles,
                    "causes": {"array": cycles - 1, "fetch": 1},
                    "energy_uj": (math.prod(shape) + cycles * (cells + 200) / 4) / 1e6,
                }
            )
        cycles, energy_uj = (sum(each[key] for each in layers) for key in ("cycles", "energy_uj"))
        measured = Measurement(cycles, energy_uj, {"array": energy_uj}, tuple(layers))
        if not request.rtl_version:
            return measured
        if self.rtl == "missing":
            raise UserError("Verilator is not installed.")
        mismatch = "3 values differ" if self.rtl == "wrong" else None
        return replace(measured, rtl_cycles=cycles + (self.rtl == "late"), mismatch=mismatch)

    def _misbehave(self, request, hardware):
        if self.journal:
            with open(self.journal, "a") as file:
                print(os.getpid(), json.dumps(vars(request)), file=file)
        time.sleep(self.seconds * (1 + hardware.rows % 3))
        if self.die_once and hardware.rows == 8:
            try:
                os.remove(self.die_once)
            except FileNotFoundError:
                return
            os.kill(os.getpid(), signal.SIGKILL)
        if hardware.rows == self.die_rows:
            os.kill(os.getpid(), signal.SIGKILL)


def loader(version="", host_macs=0, **behaviour):
    """A stand-in for `load_problem`."""

    def load(study):
        infos = []
        for entry, weight in zip(study.entries, study.weights, strict=True):
            shapes = LAYERS[entry.source]
            features = {
                f"={number}": [*map(math.log, (m * n * k, k, n, m, m * k + k * n + m * n)), 1.0]
                for number, (m, n, k) in enumerate(shapes)
            }
            infos.append(
                WorkloadInfo(
                    entry.source,
                    entry.source + version,
                    sum(map(math.prod, shapes)),
                    weight,
                    entry.rate_hz,
                    entry.max_latency_ms,
                    (f"my {entry.source}.py",),
                    layer_features=features,
                    host_ops=("If",) if host_macs else (),
                    host_macs=host_macs,
                )
            )
        part = study.device and device(study.device)
        technology = load_technology(part and part.family)
        gate = Gate(technology, study.clock_mhz, part, study.limits, infos)
        evaluators = {w.key: Formula(w.name, **behaviour) for w in infos}
        return Problem(
            tuple(infos), evaluators, gate, study.hardware, left_out=technology.unpriced_features
        )

    return load


def study(*workloads, **settings):
    defaults = {"vary": VARY, "budget": 12, "verify": 0, "strategy": "random", "max_steps": 0}
    return Study(list(workloads or ["deep"]), **{**defaults, **settings})


def main(folder, journal, jobs, file_limit_bytes="0"):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if int(file_limit_bytes):
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(file_limit_bytes),) * 2)
    search.load_problem = loader(journal=journal or None, seconds=0.05 if journal else 0)
    try:
        search.sweep(study(), folder, jobs=int(jobs))
    except UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
