"""`diastole calibrate`: a technology, fitted to synthesis of a set of machines."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from diastole.dsa.cost import devices, fabric_for
from diastole.dsa.cost.devices import ECP5, Device, Resources
from diastole.dsa.cost.formula import CONSTANT, Formula, variables
from diastole.dsa.cost.technology import FEATURES, EnergyCosts, Fabric, Technology
from diastole.dsa.cost.technology_file import fabric_um2, load_technology
from diastole.dsa.errors import UserError
from diastole.dsa.hardware import Hardware
from diastole.rtl.synthesis import flow, fpga, structure
from diastole.rtl.synthesis.cells import CellLibrary
from diastole.rtl.synthesis.fitting import fit, fit_blocks, plus_differences, rounded
from diastole.rtl.synthesis.flat import Design
from diastole.rtl.synthesis.hierarchy import Log
from diastole.rtl.synthesis.srams import read_macros

EnergyFit: TypeAlias = Callable[[Technology, Mapping[Hardware, Design]], EnergyCosts]
"""Runs programs on some machines' netlists, and fits the energy of a technology's logic to them."""
_LEAST_NS = 0.001


class Measured(NamedTuple):
    """One machine in standard cells."""

    hardware: Hardware
    logic_um2: Mapping[str, float]
    leakage_uw: float
    logic_ns: float
    after_sram_ns: float
    whole_clock_pj: Mapping[str, float]
    """By block, for a cycle in which every gate is open."""
    idle_clock_pj: Mapping[str, float]
    """The same with every gate shut."""


def calibrate(
    energy: EnergyFit,
    *,
    liberty: flow.Liberties | None = None,
    sram: str | os.PathLike[str] | None = None,
    device: str | None = None,
    name: str | None = None,
    log: Log = flow.silent,
) -> Technology:
    """Fit the cells in `liberty` with the macros in the folder `sram`, or the family of `device`.

    What synthesis cannot measure, such as the energy of external memory, is taken from the shipped
    technology of the same kind.
    """
    if name is not None and not (name.strip() and name.isprintable()):
        raise UserError(f"--name {name!r}: it must be one line of text.")
    if device is not None and liberty is None and sram is None:
        return _calibrate_fabric(devices.device(device), name, log)
    if device is not None or liberty is None or sram is None:
        raise UserError("Give --liberty FILE and --sram DIR for a process, or only --device NAME.")
    library = flow.cell_library(liberty)
    technology = dataclasses.replace(
        load_technology(), name=name or library.name, macros=read_macros(Path(sram))
    )
    measured, designs = [], {}
    for hardware in _announced(structure.FIT_MACHINES, log):
        simulated = hardware in structure.ACTIVITY_MACHINES
        if library.clock_gate is None:
            hardware = hardware.replace(clock_gating=False)
        figures, design = measure(hardware, library, technology)
        measured.append(figures)
        if simulated:
            designs[hardware] = design
    technology = fit_cells(measured, library, technology)
    technology = dataclasses.replace(technology, energy=energy(technology, designs))
    return price_early_start(technology, library, log)


def _announced(machines: Sequence[Hardware], log: Log) -> Iterator[Hardware]:
    for number, each in enumerate(machines, 1):
        shape = f"{each.rows}x{each.cols}, {each.vector_lanes} lanes, {each.banks} banks"
        log(f"Synthesizing machine {number} of {len(machines)}: {shape}.")
        yield each


def measure(
    hardware: Hardware, library: CellLibrary, technology: Technology
) -> tuple[Measured, Design]:
    """Synthesize one machine, with `technology`'s SRAMs."""
    mapped, paths = flow.map_and_time(hardware, library, technology, flow.silent)
    logic_ns = max(path.delay_ns for path in paths if not path.from_sram)
    after_ns = flow.after_sram_ns(hardware, technology, paths)
    design = mapped.design
    clock_pj = design.cycle_pj(design.clock_sources >= 0), design.cycle_pj(design.always_clocked)
    logic = mapped.logic_um2(), mapped.leakage_uw(), logic_ns, after_ns
    return Measured(hardware, *logic, *clock_pj), design


def fit_cells(
    measured: Sequence[Measured], library: CellLibrary, technology: Technology
) -> Technology:
    """`technology` with all that the machines `measured` tell without running a program."""
    machines = [each.hardware for each in measured]
    logic_mm2 = sum(sum(each.logic_um2.values()) for each in measured) / 1e6
    leakage_mw = sum(each.leakage_uw for each in measured) / 1e3
    return dataclasses.replace(
        technology,
        basis=(
            f"Logic is fitted to Yosys on {len(machines)} machines in {library.name}, before "
            "layout, and its energy to their toggles at gate level. SRAMs are from their library."
        ),
        features=tuple(f for f in FEATURES if f != structure.GATING or library.clock_gate),
        logic_um2=fit_blocks(structure.TERMS, machines, [each.logic_um2 for each in measured]),
        logic_ns=_fit_delay(machines, [each.logic_ns for each in measured]),
        after_sram_ns=_fit_delay(machines, [each.after_sram_ns for each in measured]),
        energy=dataclasses.replace(
            technology.energy,
            clock_pj={block: _fit_steady_clock(block, measured) for block in measured[0].logic_um2},
            leakage_mw_per_mm2=rounded(leakage_mw / logic_mm2),
        ),
    )


def _fit_steady_clock(block: str, measured: Sequence[Measured]) -> Formula:
    """What a block's clock takes in every cycle: all of it, or the tree above its gates.

    That follows its flip-flops and not its area. Gates hardly change how many there are, so every
    machine tells what the whole clock takes.
    """
    sizes = [
        term.replace(f"*{structure.GATING}", "")
        for term in structure.TERMS[block]
        if structure.UNGATED not in term
    ]
    terms = list(dict.fromkeys([CONSTANT, *sizes]))
    machines = [each.hardware for each in measured]
    gates = structure.GATE_TERMS
    whole = fit([*terms, *gates], machines, [each.whole_clock_pj[block] for each in measured])
    parts = {structure.UNGATED: {t: pj for t, pj in whole.coefficients.items() if t not in gates}}
    if gated := [each for each in measured if each.hardware.clock_gating]:
        idle_pj = [each.idle_clock_pj[block] for each in gated]
        parts[structure.GATING] = dict(
            fit(terms, [g.hardware for g in gated], idle_pj).coefficients
        )
    return Formula(
        {
            f"cycles*{term}*{knob}".replace(f"*{CONSTANT}*", "*"): pj
            for knob, coefficients in parts.items()
            for term, pj in coefficients.items()
        }
    )


def price_early_start(technology: Technology, library: CellLibrary, log: Log) -> Technology:
    """`technology` with what the feature adds to the area, and to the clock that never stops."""
    pairs = []
    for hardware in _announced(structure.EARLY_MACHINES, log):
        if library.clock_gate is None:
            hardware = hardware.replace(clock_gating=False)
        both = hardware, hardware.replace(early_start=True)
        pairs.append([measure(each, library, technology)[0] for each in both])
    machines = [having.hardware for _, having in pairs]
    areas = [(lacking.logic_um2, having.logic_um2) for lacking, having in pairs]
    clocks = [(lacking.idle_clock_pj, having.idle_clock_pj) for lacking, having in pairs]
    costs = technology.energy
    clock_pj = plus_differences(costs.clock_pj, structure.EARLY_CLOCK_TERMS, machines, clocks)
    return dataclasses.replace(
        technology,
        logic_um2=plus_differences(technology.logic_um2, structure.EARLY_TERMS, machines, areas),
        energy=dataclasses.replace(costs, clock_pj=clock_pj),
    )


def price_early_start_in_fabric(fabric: Fabric, log: Log) -> Fabric:
    """The same for an FPGA's LUTs and flip-flops."""
    machines, pairs = [], []
    for hardware in _announced(structure.EARLY_MACHINES, log):
        machines.append(hardware.replace(early_start=True))
        both = hardware, machines[-1]
        pairs.append([flow.fit_to_fabric(each, fabric.family, flow.silent).blocks for each in both])

    def formulas(resource: str) -> dict[str, Formula]:
        used = [(_used(lacking, resource), _used(having, resource)) for lacking, having in pairs]
        return plus_differences(getattr(fabric, resource), structure.EARLY_TERMS, machines, used)

    return dataclasses.replace(fabric, luts=formulas("luts"), flip_flops=formulas("flip_flops"))


def _used(blocks: Mapping[str, Resources], resource: str) -> dict[str, float]:
    return {block: getattr(resources, resource) for block, resources in blocks.items()}


def _fit_delay(
    machines: Sequence[Hardware],
    measured_ns: Sequence[float],
    terms: Sequence[str] = structure.CLOCK_TERMS,
) -> Formula:
    """Raised until it promises no machine of the fit a clock that it missed."""
    formula = fit(terms, machines, measured_ns)
    pairs = zip(machines, measured_ns, strict=True)
    margin_ns = max(delay_ns - formula(variables(each)) for each, delay_ns in pairs)
    constant_ns = formula.coefficients.get(CONSTANT, 0) + max(0, margin_ns) + _LEAST_NS
    return Formula({**formula.coefficients, CONSTANT: rounded(constant_ns)})


def _calibrate_fabric(device: Device, name: str | None, log: Log) -> Technology:
    shipped, machines = load_technology(device.family), structure.FABRIC_MACHINES
    blocks = [
        flow.fit_to_fabric(each, device.family, flow.silent).blocks
        for each in _announced(machines, log)
    ]

    def formulas(resource: str) -> dict[str, Formula]:
        used = [_used(each, resource) for each in blocks]
        return fit_blocks(structure.FABRIC_TERMS, machines, used)

    fabric = dataclasses.replace(
        fabric_for(device, shipped),
        luts=formulas("luts"),
        flip_flops=formulas("flip_flops"),
        dsps=formulas("dsps"),
    )
    fabric = price_early_start_in_fabric(fabric, log)
    logic_ns, clock = shipped.logic_ns, "assumed"
    if device.family == ECP5:
        routed, part = structure.ROUTED_MACHINES, devices.device("ecp5-85f")
        log(f"Placing and routing {len(routed)} machines for the clock.")
        fitted = (flow.fit_to_fabric(each, ECP5, flow.silent) for each in routed)
        paths = (fpga.place_and_route(each, part, log) for each in fitted)
        delays_ns = [path.delay_ns for path in paths if path]
        if len(delays_ns) < len(routed):
            raise UserError("This version of nextpnr does not route the machines of the fit.")
        logic_ns = _fit_delay(routed, delays_ns, structure.FABRIC_CLOCK_TERMS)
        clock = f"fitted to {len(routed)} routed machines"
    return dataclasses.replace(
        shipped,
        name=name or shipped.name,
        basis=(
            f"Resources are fitted to Yosys on {len(machines)} machines, and the clock is {clock}. "
            "Area and energy are nominal estimates."
        ),
        logic_um2=fabric_um2(fabric),
        logic_ns=logic_ns,
        fabric=fabric,
        features=FEATURES,
    )
