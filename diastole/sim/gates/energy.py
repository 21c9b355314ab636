"""The energy of a netlist's toggles, and the formulas that are fitted to it."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from diastole.dsa import cost
from diastole.dsa.cost.events import Events, count_events
from diastole.dsa.cost.formula import Formula, variables
from diastole.dsa.cost.technology import LOGIC_BLOCKS, EnergyCosts, Technology
from diastole.dsa.hardware import Hardware
from diastole.rtl.synthesis.calibration import fit_values
from diastole.rtl.synthesis.flat import Design
from diastole.sim.gates.simulate import count_toggles
from diastole.sim.handoff.export import Job
from diastole.sim.timing import time_program
from diastole.sim.verilator.cache import Log

_ENERGY_BLOCKS = {"matrix": "array", **{block: block for block in LOGIC_BLOCKS}}
"""The block of a run's energy that a block of logic is charged to, if it is not "control"."""
_GATINGS = ("clock_gating", "no_clock_gating")
_WINDOWS = ("scratchpad_reads*window_bytes", "scratchpad_writes*window_bytes")
_BEATS = ("load_cycles", "store_cycles", "bytes_loaded", "bytes_stored")
_EVENT_TERMS = {
    "array": ("nonzero_macs", "filter_macs", "cell_cycles", "accumulator_writes", "matrix_cycles"),
    "vector": ("vector_ops", "vector_cycles", "vector_cycles*vector_lanes", "accumulator_reads"),
    "scratchpad": (*_WINDOWS, *(f"{term}*banks" for term in _WINDOWS)),
    "accumulator": ("accumulator_reads", "accumulator_writes"),
    "control": ("instruction_words", "fetch_beats", "cycles", *_BEATS),
}
_BUSY_TERMS = {
    "array": ("cell_cycles", "matrix_cycles*block_mm2"),
    "matrix": ("matrix_cycles*block_mm2",),
    "accumulator": ("accumulator_reads", "accumulator_writes"),
    "scratchpad": _WINDOWS,
    "vector": ("vector_ops", "vector_cycles", "vector_cycles*vector_lanes"),
    "dispatcher": ("dispatch_cycles*block_mm2",),
    "load": ("load_cycles*block_mm2",),
    "store": ("store_cycles*block_mm2",),
}
"""What takes a clock in each block with `clock_gating`, beside the tree above the gates."""


class GateRun(NamedTuple):
    """One run at gate level."""

    hardware: Hardware
    events: Events
    cycles: int
    event_pj: Mapping[str, float]
    """By block of `LOGIC_BLOCKS`."""
    clock_pj: Mapping[str, float]
    """By block of logic."""

    def blocks_pj(self) -> dict[str, float]:
        """Named as in `cost.logic_pj`."""
        logic = {block: self.event_pj.get(block, 0.0) for block in LOGIC_BLOCKS}
        return {**logic, "clock": sum(self.clock_pj.values())}


def run_on_gates(design: Design, jobs: Sequence[Job], log: Log) -> list[GateRun]:
    """The energy of each job's first run."""
    prices_pj, in_clock = toggle_pj(design), design.clock_sources >= 0
    runs = []
    for job, toggles in zip(jobs, count_toggles(design, jobs, log), strict=True):
        spent_pj = toggles * prices_pj
        event_pj: Counter[str] = Counter()
        clock_pj = {}
        for block, nets in design.blocks().items():
            clock_pj[block] = float(spent_pj[nets][in_clock[nets]].sum())
            event_pj[_ENERGY_BLOCKS.get(block, "control")] += spent_pj[nets][~in_clock[nets]].sum()
        events, cycles = count_events(job.program).total, time_program(job.program).cycles
        runs.append(GateRun(job.program.hardware, events, cycles, event_pj, clock_pj))
    return runs


def toggle_pj(design: Design) -> NDArray[np.float64]:
    """What one change of each net takes: its charge, and the energy inside the cells on it."""
    prices_pj = design.load_pf * design.library.supply_volts**2 / 2
    for kind, cells in design.cells.items():
        cell = design.library.by_type[kind]
        prices_pj[cells.outputs] += cell.toggle_pj
        for pin, nets in zip(cell.pins, cells.inputs.T, strict=True):
            np.add.at(prices_pj, nets, pin.toggle_pj)
    return prices_pj


def fit_energy(runs: Sequence[GateRun], technology: Technology) -> EnergyCosts:
    """The technology's energy, with formulas for its logic that are fitted to `runs`."""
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
        terms = [f"{term}*{gating}" for term in _EVENT_TERMS[block] for gating in _GATINGS]
        return fitted(block, terms, lambda run: run.event_pj.get(block, 0))

    def clock_formula(block: str) -> Formula:
        terms = [f"cycles*block_mm2*{gating}" for gating in _GATINGS]
        terms += [f"{term}*clock_gating" for term in _BUSY_TERMS.get(block, ())]
        return fitted(block, terms, lambda run: run.clock_pj.get(block, 0))

    return dataclasses.replace(
        technology.energy,
        event_pj={block: event_formula(block) for block in LOGIC_BLOCKS},
        clock_pj={block: clock_formula(block) for block in technology.logic_um2},
    )
