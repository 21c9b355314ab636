"""From each workload's cycles and energy to a design's objectives and its use of the limits.

Measured points and the thousands of predictions behind a proposal go through the same arithmetic.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from diastole.dsa.cost.devices import device
from diastole.dsa.system import Memory
from diastole.loop.pareto import Floats
from diastole.loop.records import Measurement, Setup, Trial, worst_error
from diastole.loop.result import Point, Usage, WorkloadScore

FLOOR = 1e-12
"""Stands for zero in logarithms and products, where a technology gives something away."""


class _Use(NamedTuple):
    """A `Usage` with a value for each design."""

    limit: str
    values: Floats
    allowed: float
    unit: str


@dataclass(frozen=True)
class Scores:
    """Arrays with one entry for each design."""

    objectives: dict[str, Floats]
    usage: list[_Use]

    def logs(self, names: Sequence[str]) -> Floats:
        """The named objectives as columns. Ratios matter, so searches compare logarithms."""
        return log(np.stack([self.objectives[name] for name in names], axis=1))

    def load(self) -> Floats:
        """The largest fraction of any limit that is used. Above 1 is infeasible."""
        ratios = [use.values / use.allowed for use in self.usage]
        return np.asarray(np.max([np.zeros_like(self.objectives["area"]), *ratios], axis=0))


def log(values: Floats) -> Floats:
    return np.asarray(np.log(np.maximum(values, FLOOR)))


def score(
    setup: Setup,
    trials: Sequence[Trial],
    cycles: Floats,
    energy_uj: Floats,
    occupancy: Mapping[str, Floats],
) -> Scores:
    """Score designs from arrays with a row for each design and a column for each workload.

    `occupancy` has such an array for each of `sized_memories`.
    """
    area_mm2, clock_mhz, idle_mw = np.array(
        [(trial.area_mm2, trial.clock_mhz, trial.idle_mw) for trial in trials]
    ).T
    weights = np.array([workload.weight for workload in setup.workloads])
    latency_ms = cycles / clock_mhz[:, None] / 1e3
    limits = setup.limits
    usage = []

    def limit(name: str, values: Floats, allowed: float | None, unit: str = "") -> None:
        if allowed:
            usage.append(_Use(name, values, allowed, unit))

    limit("area", area_mm2, limits.max_area_mm2, "mm²")
    for workload, own_ms in zip(setup.workloads, latency_ms.T, strict=True):
        allowed_ms = workload.max_latency_ms or limits.max_latency_ms
        limit(f"latency of {workload.name}", own_ms, allowed_ms, "ms")
    if setup.workloads[0].rate_hz is None:
        power_mw = (energy_uj @ weights) / (latency_ms @ weights)
    else:
        rates_hz = np.array([workload.rate_hz for workload in setup.workloads])
        busy = latency_ms @ rates_hz / 1e3
        # A run's energy already holds the leakage and the clock of the time that it takes.
        power_mw = energy_uj @ rates_hz / 1e3 + idle_mw * np.maximum(1 - busy, 0)
        limit("duty cycle", 100 * busy, 100, "%")
    limit("power", power_mw, limits.max_power_mw, "mW")
    cells = np.array([trial.design.hardware.rows * trial.design.hardware.cols for trial in trials])
    limit("array", cells, limits.max_macs, "MACs")
    error = np.zeros(len(trials))
    if limits.max_error or "error" in setup.objectives:
        error = np.array([worst_error(setup.workloads, trial.design) or 0 for trial in trials])
    limit("error", error, limits.max_error)
    for memory in sized_memories(trials):
        for workload, own_bytes in zip(setup.workloads, occupancy[memory.name].T, strict=True):
            contents = f"{memory.name} for {workload.name} ({', '.join(memory.holds)})"
            limit(f"use of {contents}", own_bytes, memory.size_bytes or FLOOR, "bytes")
    if setup.device:
        for name, capacity in device(setup.device).capacity._asdict().items():
            limit(f"count of {name}", np.array([t.resources[name] for t in trials]), capacity)
    objectives = {
        "cycles": cycles @ weights,
        "area": area_mm2,
        "energy": energy_uj @ weights,
        "latency": latency_ms @ weights,
        "power": power_mw,
        "error": error,
    }
    return Scores(objectives, usage)


def score_measured(
    setup: Setup, trials: Sequence[Trial], measured: Sequence[Sequence[Measurement]]
) -> Scores:
    """Score designs from a measurement of each workload on each."""
    cycles = np.array([[each.cycles for each in row] for row in measured], float)
    energy_uj = np.array([[each.energy_uj for each in row] for row in measured])
    return score(setup, trials, cycles, energy_uj, occupancies(trials, measured))


def sized_memories(trials: Sequence[Trial]) -> list[Memory]:
    """The memories that a workload may overfill. Their sizes are the same for every design."""
    system = trials[0].system
    return [each for each in system.memories if each.size_bytes is not None] if system else []


def occupancies(
    trials: Sequence[Trial], measured: Sequence[Sequence[Measurement]]
) -> dict[str, Floats]:
    return {
        memory.name: np.array([[each.occupancy[memory.name] for each in row] for row in measured])
        for memory in sized_memories(trials)
    }


def make_point(
    setup: Setup,
    index: int,
    trial: Trial,
    effort: int,
    measured: Sequence[Measurement],
    rtl_cycles: Sequence[int | None],
) -> Point:
    """The point of a design from one measurement of each workload."""
    scores = score_measured(setup, [trial], [measured])
    totals = {name: float(values[0]) for name, values in scores.objectives.items()}
    hardware = trial.design.hardware
    cells = hardware.rows * hardware.cols
    energy_blocks: Counter[str] = Counter()
    traffic: dict[str, Counter[str]] = defaultdict(Counter)
    workloads = []
    for info, each, on_rtl in zip(setup.workloads, measured, rtl_cycles, strict=True):
        energy_blocks.update({name: uj * info.weight for name, uj in each.energy_blocks.items()})
        for memory, figures in each.traffic.items():
            traffic[memory].update({key: value * info.weight for key, value in figures.items()})
        useful_macs = sum(layer["macs"] - layer.get("skipped_macs", 0) for layer in each.layers)
        workloads.append(
            WorkloadScore(
                name=info.name,
                cycles=each.cycles,
                latency_ms=each.cycles / trial.clock_mhz / 1e3,
                energy_uj=each.energy_uj,
                energy_blocks=each.energy_blocks,
                macs=info.macs,
                utilization=useful_macs / cells / each.cycles,
                rtl_cycles=on_rtl,
                host_macs=info.host_macs,
                timed_share=info.timed_share,
                error=info.variant(trial.design).error,
                setup_cycles=each.setup_cycles,
                traffic=each.traffic,
                layers=each.layers,
            )
        )
    weights = np.array([info.weight for info in setup.workloads])
    rtl_total = None if None in rtl_cycles else (np.array([rtl_cycles], float) @ weights).item()
    return Point(
        index=index,
        design=trial.design,
        effort=effort,
        cycles=_whole_if_exact(totals["cycles"]),
        latency_ms=totals["latency"],
        clock_mhz=trial.clock_mhz,
        area_mm2=trial.area_mm2,
        area_blocks=trial.area_blocks,
        energy_uj=totals["energy"],
        energy_blocks=dict(energy_blocks),
        power_mw=totals["power"],
        utilization=float(weights @ [w.utilization * w.cycles for w in workloads])
        / totals["cycles"],
        resources=trial.resources,
        rtl_cycles=None if rtl_total is None else _whole_if_exact(rtl_total),
        usage=tuple(Usage(u.limit, u.values.item(), u.allowed, u.unit) for u in scores.usage),
        workloads=tuple(workloads),
        host_macs=_whole_if_exact(float(weights @ [each.host_macs for each in workloads])),
        timed_share=min(each.timed_share for each in workloads),
        error=worst_error(setup.workloads, trial.design),
        setup_cycles=_whole_if_exact(float(weights @ [each.setup_cycles for each in workloads])),
        traffic={
            memory: {key: _whole_if_exact(float(value)) for key, value in figures.items()}
            for memory, figures in traffic.items()
        },
        system=trial.system,
    )


def _whole_if_exact(number: float) -> float:
    return int(number) if number.is_integer() else number
