"""Synthesis of one machine, and technologies that are fitted to that of many.

Amaranth and Yosys take long to import, so each call imports what it needs.
"""

import dataclasses
import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from diastole.api import File, Log, destinations, quiet
from diastole.api.machines import Machine, load_hardware
from diastole.dsa import cost
from diastole.dsa.cost.technology import EnergyCosts, Technology
from diastole.dsa.cost.technology_file import format_technology, load_technology
from diastole.dsa.errors import UserError
from diastole.dsa.files import write_atomic
from diastole.dsa.hardware import Hardware

if TYPE_CHECKING:
    from diastole.api.compiling import Source
    from diastole.compiler.dsl.workload import Workload
    from diastole.rtl.synthesis.flat import Design
    from diastole.rtl.synthesis.flow import Synthesis
    from diastole.sim.gates.energy import GateRun

ACTIVITY_KERNELS = (
    "matmul:m=32,n=16,k=32",
    "conv2d:size=6,channels=8,filters=8",
    "heat2d:size=16,steps=3",
    "softmax:rows=4,width=16",
)
"""A model's layers are all alike to the lanes, and half of their inputs sit at a ReLU's floor."""
ACTIVITY_WORKLOADS = ("ds-cnn", "resnet8", "attention", *ACTIVITY_KERNELS)
"""What `calibrate` runs at gate level when it is given no model."""
EXCERPTS = 2
"""Of each workload."""
EXCERPT_CYCLES = 600
"""An excerpt has the MACs that fill the array for this long."""


def synth(
    hardware: Machine = None,
    *,
    liberty: File | Sequence[File] | None = None,
    sram: File | None = None,
    device: str | None = None,
    technology: File | None = None,
    route: bool = True,
    activity: "Source | None" = None,
    log: Log = quiet,
    **importing: Any,
) -> "Synthesis":
    """Synthesize a machine for a cell library or an FPGA, and compare it with the cost model.

    The workload `activity` then runs on the netlist, whose toggles give the energy of the logic.
    """
    from diastole.api.compiling import compile
    from diastole.api.job import export_job
    from diastole.rtl.synthesis.flow import Activity, synthesize
    from diastole.sim.gates.energy import run_on_gates

    if activity is not None and device is not None:
        raise UserError(
            "--activity prices the toggles of standard cells. Take an FPGA's power from its "
            "vendor's tool, with the activity from `simulate --saif`."
        )
    machine = load_hardware(hardware)
    process = None if technology is None else load_technology(technology)
    compiled = None if activity is None else compile(activity, machine, **importing)
    result = synthesize(
        machine, liberty=liberty, sram=sram, device=device, technology=process, route=route, log=log
    )
    if compiled is None or result.mapped is None:
        return result
    (run,) = run_on_gates(result.mapped.design, [export_job(compiled, 0)], log)
    modelled_pj = cost.logic_pj(run.events, run.cycles, machine, process or load_technology())
    gate_uj, model_uj = (
        {block: pj / 1e6 for block, pj in each.items()} for each in (run.blocks_pj(), modelled_pj)
    )
    found = Activity(compiled.workload.name, run.cycles, gate_uj, model_uj)
    return dataclasses.replace(result, activity=found)


def calibrate(
    out: File | None = None,
    *,
    liberty: File | Sequence[File] | None = None,
    sram: File | None = None,
    device: str | None = None,
    name: str | None = None,
    activity: "Sequence[Source] | None" = None,
    log: Log = quiet,
) -> tuple[Technology, Path]:
    """Fit a technology to synthesis runs, and write it to `out` or else to NAME.toml.

    Its energy is fitted to pieces of the workloads `activity`, run at gate level.
    """
    from diastole.api.compiling import as_workload
    from diastole.compiler.importers.load import is_one_workload
    from diastole.rtl.synthesis import calibration
    from diastole.sim.gates.energy import fit_energy

    sources = [activity] if activity and is_one_workload(activity) else activity
    destinations.check_files([out], [liberty, sram, sources])
    workloads = [as_workload(each, Hardware(), {}) for each in sources or ACTIVITY_WORKLOADS]

    def energy(technology: Technology, designs: "Mapping[Hardware, Design]") -> EnergyCosts:
        runs = (excerpt_runs(workloads, *each, log) for each in designs.items())
        return fit_energy(list(itertools.chain(*runs)), technology)

    fitted = calibration.calibrate(
        energy, liberty=liberty, sram=sram, device=device, name=name, log=log
    )
    path = _unused_name(Path(f"{Path(fitted.name).name}.toml")) if out is None else Path(out)
    write_atomic(path, format_technology(fitted))
    return fitted, path


def excerpt_runs(
    workloads: "Sequence[Workload]", hardware: Hardware, design: "Design", log: Log
) -> "list[GateRun]":
    """Pieces of each workload at gate level, of a size that suits the machine."""
    from diastole.api.compiling import compile
    from diastole.api.excerpts import excerpts
    from diastole.api.job import export_job
    from diastole.sim.gates.energy import run_on_gates

    macs = EXCERPT_CYCLES * hardware.rows * hardware.cols
    pieces = (piece for workload in workloads for piece in excerpts(workload, EXCERPTS, macs))
    return run_on_gates(design, [export_job(compile(each, hardware), 0) for each in pieces], log)


def _unused_name(path: Path) -> Path:
    """`path`, or a new name beside it if a file is there: a calibration is too dear to refuse."""
    others = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(each for each in itertools.chain([path], others) if not os.path.lexists(each))
