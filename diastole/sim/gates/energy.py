"""The energy of a netlist's toggles, and the formulas that are fitted to it."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from diastole.dsa import cost
from diastole.dsa.cost.events import Events, count_events
from diastole.dsa.cost.formula import Formula, variables
from diastole.dsa.cost.technology import LOGIC_BLOCKS, EnergyCosts, Technology
from diastole.dsa.hardware import Hardware
from diastole.rtl.synthesis.fitting import fit_values
from diastole.rtl.synthesis.flat import Design
from diastole.sim.gates.simulate import count_toggles
from diastole.sim.handoff.export import Job
from diastole.sim.timing import time_program
from diastole.sim.verilator.cache import Log

_ENERGY_BLOCKS = {"matrix": "array", **{block: block for block in LOGIC_BLOCKS}}
"""The block of a run's energy that a block of logic is charged to, if it is not "control"."""
_WINDOWS = ("scratchpad_reads*window_bytes", "scratchpad_writes*window_bytes")
_BEATS = ("load_cycles", "store_cycles", "bytes_loaded", "bytes_stored")
_FEEDS = ("array_points", "array_points*rows", "array_passes")
_SKEWS = ("array_points*point_bytes*point_bytes", "array_points*cols*cols")
"""The triangles of registers that skew points and sums."""
_EVENT_TERMS = {
    "array": (
        *("nonzero_macs", "filter_macs", "cell_cycles", "accumulator_writes"),
        *(*_FEEDS, "nonzero_passes*rows*cols", *_SKEWS),
    ),
    "vector": ("vector_ops", "vector_cycles", "vector_cycles*vector_lanes", "accumulator_reads"),
    "scratchpad": (*_WINDOWS, *(f"{term}*banks" for term in _WINDOWS)),
    "accumulator": ("accumulator_reads", "accumulator_writes"),
    "control": ("instruction_words", "fetch_beats", "cycles", *_BEATS),
}
_BUSY_TERMS = {
    # The cells; the skews; the shadows, and the triangle before them.
    "array": (
        *("cell_cycles", "filter_macs", "matrix_cycles*block_mm2", *_SKEWS),
        *("array_passes*rows*rows*cols", "array_passes*rows*cols*cols"),
    ),
    "matrix": ("matrix_cycles*block_mm2", *_FEEDS, "array_passes*rows*cols", "array_points*cols"),
    "accumulator": ("accumulator_reads", "accumulator_writes"),
    "scratchpad": (*_WINDOWS, "scratchpad_reads", "scratchpad_writes"),
    "vector": ("vector_ops", "vector_cycles", "vector_cycles*vector_lanes"),
    "dispatcher": (
        *("dispatch_cycles*block_mm2", "instruction_words"),
        "instructions*queue_depth*queue_depth",
    ),
    "load": ("load_cycles*block_mm2", "load_cycles", "bytes_loaded"),
    "store": ("store_cycles*block_mm2", "store_cycles", "bytes_stored"),
}
"""What takes a clock in each block with `clock_gating`, behind its gates."""


class GateRun(NamedTuple):
    """One run at gate level."""

    hardware: Hardware
    events: Events
    cycles: int
    event_pj: Mapping[str, float]
    """By block of `LOGIC_BLOCKS`."""
    clock_pj: Mapping[str, float]
    """By block of logic."""
    gated_pj: Mapping[str, float]
    """The part of that which is spent behind clock gates."""

    def blocks_pj(self) -> dict[str, float]:
        """Named as in `cost.logic_pj`."""
        logic = {block: self.event_pj.get(block, 0.0) for block in LOGIC_BLOCKS}
        return {**logic, "clock": sum(self.clock_pj.values())}


def run_on_gates(design: Design, jobs: Sequence[Job], log: Log) -> list[GateRun]:
    """The energy of each job's first run."""
    in_clock, runs = design.clock_sources >= 0, []
    is_gated = in_clock & ~design.always_clocked
    for job, toggles in zip(jobs, count_toggles(design, jobs, log), strict=True):
        spent_pj = toggles * design.toggle_pj
        data_pj, clock_pj, gated_pj = (
            {block: float(part[nets].sum()) for block, nets in design.blocks().items()}
            for part in (spent_pj * ~in_clock, spent_pj * in_clock, spent_pj * is_gated)
        )
        event_pj = dict.fromkeys(LOGIC_BLOCKS, 0.0)
        for block, energy_pj in data_pj.items():
            event_pj[_ENERGY_BLOCKS.get(block, "control")] += energy_pj
        events, cycles = count_events(job.program).total, time_program(job.program).cycles
        runs.append(GateRun(job.program.hardware, events, cycles, event_pj, clock_pj, gated_pj))
    return runs


def fit_energy(runs: Sequence[GateRun], technology: Technology) -> EnergyCosts:
    """The technology's energy, with formulas for its logic that are fitted to `runs`.

    Its formulas for the clock must be of the part that never stops, which needs no run.
    """
    totals_pj = [sum(run.blocks_pj().values()) for run in runs]

    def fitted(block: str, terms: Sequence[str], spent: Callable[[GateRun], float]) -> Formula:
        values = [
            {
                **variables(run.hardware),
                **run.events._asdict(),
                "cycles": run.cycles,
                "block_mm2": cost.area(run.hardware, technology).blocks.get(block, 0),
            }
            for run in runs
        ]
        return fit_values(terms, values, [spent(run) for run in runs], totals_pj)

    def event_formula(block: str) -> Formula:
        # Without gates, data also ripples through what is idle.
        terms = [*_EVENT_TERMS[block], *(f"{t}*no_clock_gating" for t in _EVENT_TERMS[block])]
        return fitted(block, terms, lambda run: run.event_pj.get(block, 0))

    def clock_formula(block: str) -> Formula:
        coefficients = dict(technology.energy.clock_pj[block].coefficients)
        if terms := [f"{term}*clock_gating" for term in _BUSY_TERMS.get(block, ())]:
            coefficients |= fitted(block, terms, lambda run: run.gated_pj[block]).coefficients
        return Formula(coefficients)

    return dataclasses.replace(
        technology.energy,
        event_pj={block: event_formula(block) for block in LOGIC_BLOCKS},
        clock_pj={block: clock_formula(block) for block in technology.logic_um2},
    )
