"""One evaluation, wherever it runs: compile, time, price, and perhaps check on RTL."""

import traceback
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from diastole.compiler.dsl.workload import Workload
from diastole.compiler.layers import LayerReport
from diastole.compiler.pipeline import Compiled, compile_workload
from diastole.dsa import cost
from diastole.dsa.cost.events import Events, count_events
from diastole.dsa.cost.technology import Technology
from diastole.dsa.errors import MismatchError
from diastole.dsa.system_file import SystemFile
from diastole.dsa.system_fit import occupancy
from diastole.loop.design import Design
from diastole.loop.records import Crash, Measurement, Outcome, Request
from diastole.loop.workers.base import Log
from diastole.sim.timing import traffic


def layer_events(compiled: Compiled) -> list[tuple[LayerReport, Events]]:
    """Each layer with its events. Its instructions may stand in several parts of the program."""
    parts, program = defaultdict(list), compiled.program
    for name, events in zip(program.layer_names, count_events(program).layers, strict=True):
        parts[name].append(events)
    return [
        (layer, Events(*map(sum, zip(*parts[layer.name], strict=True))))
        for layer in compiled.layers
    ]


@dataclass(frozen=True)
class Evaluator:
    """Answers the requests about one workload."""

    workload: Workload
    technology: Technology
    clock_mhz: float | None = None
    system: SystemFile | None = None
    shares_chip: bool = False
    """Other workloads run in between, so its state must not stay on chip."""

    def __call__(self, request: Request, log: Log) -> Outcome:
        design = Design.from_key(request.design_key)
        hardware = design.hardware
        if self.system:
            clock_mhz = self.clock_mhz or self.technology.clock_mhz(hardware)
            hardware = hardware.with_system(self.system.at(clock_mhz))
        options = replace(design.options, resident_state=not self.shares_chip)
        try:
            compiled = compile_workload(
                self.workload, hardware, effort=request.effort, options=options
            )
            measured = self._measure(compiled)
        except Exception as error:
            # One point's bug must not end the study. It is stored and shown, and never scored.
            summary = f"{type(error).__name__}: {error}".removesuffix(": ")
            machines_fault = isinstance(error, MemoryError | OSError)
            return Crash(summary, traceback.format_exc(), retry=machines_fault)
        if not request.rtl_version:
            return measured
        rtl_cycles, mismatch = self._run_rtl(compiled, log)
        cycles = rtl_cycles or measured.cycles
        return replace(measured, cycles=cycles, rtl_cycles=rtl_cycles, mismatch=mismatch)

    def _measure(self, compiled: Compiled) -> Measurement:
        program, timing, prices = (
            compiled.program,
            compiled.timing,
            (self.technology, self.clock_mhz),
        )
        events = count_events(program).total
        energy = cost.energy_of(events, compiled.cycles, program.hardware, *prices)
        memory_pj = cost.external_pj(events, program.hardware, self.technology)
        setup = program.setup_program
        return Measurement(
            cycles=compiled.cycles,
            energy_uj=energy.total_uj,
            energy_blocks=energy.blocks,
            layers=self._layers(compiled),
            setup_cycles=timing.setup_cycles,
            setup_energy_uj=cost.energy(setup, timing.setup_cycles, *prices).total_uj
            if setup
            else 0,
            traffic={
                memory: {**moved._asdict(), "energy_uj": memory_pj[memory] / 1e6}
                for memory, moved in traffic(program, timing).items()
            },
            keeps_on_chip=compiled.keeps_on_chip,
            occupancy=occupancy(program),
        )

    def _layers(self, compiled: Compiled) -> tuple[dict[str, Any], ...]:
        prices = compiled.hardware, self.technology, self.clock_mhz
        return tuple(
            {**vars(layer), "energy_uj": cost.energy_of(events, layer.cycles, *prices).total_uj}
            for layer, events in layer_events(compiled)
        )

    def _run_rtl(self, compiled: Compiled, log: Log) -> tuple[int | None, str | None]:
        """The RTL's cycles, and how it disagrees with the timing model or the DSL, if it does."""
        from diastole.sim.verilator import harness  # Amaranth and cocotb take long to import.

        inputs = self.workload.random_inputs(0)
        try:
            run = harness.run_rtl(compiled.program, inputs, log=log)
        except MismatchError as error:
            return None, str(error).rstrip(".")
        for name, expected in self.workload.evaluate(inputs).items():
            if wrong := np.count_nonzero(run.outputs[name] != expected):
                return run.cycles, (
                    f"{wrong:,} of {expected.size:,} values of {name!r} differ between the RTL "
                    "and the DSL's evaluator"
                )
        if run.cycles != compiled.cycles:
            return run.cycles, (
                f"the RTL took {run.cycles:,} cycles, but the timing model says {compiled.cycles:,}"
            )
        return run.cycles, None
