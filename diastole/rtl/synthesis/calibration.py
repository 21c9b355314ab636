"""`diastole calibrate`: a technology, fitted to synthesis of a set of machines."""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from diastole.dsa.cost import devices, fabric_for
from diastole.dsa.cost.devices import ECP5, Device
from diastole.dsa.cost.formula import CONSTANT, Formula, variables
from diastole.dsa.cost.technology import EnergyCosts, Technology
from diastole.dsa.cost.technology_file import fabric_um2, load_technology
from diastole.dsa.errors import UserError
from diastole.dsa.hardware import Hardware
from diastole.rtl.synthesis import fpga
from diastole.rtl.synthesis.cells import Cell, CellLibrary, read_cells
from diastole.rtl.synthesis.flow import fit_to_fabric, map_and_time, silent
from diastole.rtl.synthesis.hierarchy import Log
from diastole.rtl.synthesis.srams import read_macros
from diastole.rtl.synthesis.structure import (
    CLOCK_TERMS,
    FABRIC_MACHINES,
    FABRIC_TERMS,
    FIT_MACHINES,
    ROUTED_MACHINE,
    TERMS,
)

ACTIVITY = 0.25
"""Assumed: the share of a block's nets that change in a cycle in which it works."""
INSTRUCTION_CYCLES = 8
"""Assumed: the cycles for which an instruction keeps the dispatcher's logic at work."""
_SCRATCHPAD_PORTS = 6
_LEAST_NS = 0.001


def calibrate(
    *,
    liberty: str | os.PathLike[str] | None = None,
    sram: str | os.PathLike[str] | None = None,
    device: str | None = None,
    name: str | None = None,
    machines: Sequence[Hardware] | None = None,
    log: Log = silent,
) -> Technology:
    """Fit the cells in `liberty` with the macros in the folder `sram`, or the family of `device`.

    What synthesis cannot measure, such as the energy of external memory, is taken from the shipped
    technology of the same kind.
    """
    if name is not None and not (name.strip() and name.isprintable()):
        raise UserError(f"--name {name!r}: it must be one line of text.")
    if device is not None and liberty is None and sram is None:
        return _calibrate_fabric(devices.device(device), name, machines or FABRIC_MACHINES, log)
    if device is not None or liberty is None or sram is None:
        raise UserError("Give --liberty FILE and --sram DIR for a process, or only --device NAME.")
    library = read_cells(Path(liberty))
    technology = dataclasses.replace(
        load_technology(), name=name or library.name, macros=read_macros(Path(sram))
    )
    return _calibrate_cells(library, technology, machines or FIT_MACHINES, log)


def fit(terms: Sequence[str], machines: Sequence[Hardware], measured: Sequence[float]) -> Formula:
    """The formula of least relative error. With no negative term, it extrapolates safely."""
    from scipy.optimize import nnls

    values = np.array(
        [[Formula({term: 1})(variables(each)) for term in terms] for each in machines]
    )
    scale = np.where(np.array(measured) > 0, measured, 1)
    weights, _ = nnls(values / scale[:, None], measured / scale, maxiter=100 * len(terms))
    return Formula(
        {
            term: _rounded(weight)
            for term, weight in zip(terms, weights, strict=True)
            if weight > 1e-6
        }
    )


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")


def _fit_blocks(
    terms: Mapping[str, Sequence[str]],
    machines: Sequence[Hardware],
    measured: Sequence[Mapping[str, float]],
) -> dict[str, Formula]:
    fitted = {
        block: fit(terms[block], machines, [each[block] for each in measured])
        for block in measured[0]
    }
    return {block: formula for block, formula in fitted.items() if formula.coefficients}


def _announced(machines: Sequence[Hardware], log: Log) -> Iterator[Hardware]:
    for number, each in enumerate(machines, 1):
        shape = f"{each.rows}x{each.cols}, {each.vector_lanes} lanes, {each.banks} banks"
        log(f"Synthesizing machine {number} of {len(machines)}: {shape}.")
        yield each


def _calibrate_cells(
    library: CellLibrary, technology: Technology, machines: Sequence[Hardware], log: Log
) -> Technology:
    areas_um2, logic_ns, after_sram_ns = [], [], []
    cells: dict[str, Counter[Cell]] = {}
    for hardware in _announced(machines, log):
        mapped, paths = map_and_time(hardware, library, technology, silent)
        areas_um2.append(mapped.logic_um2())
        access_ns = max(tiling.access_ns for _, tiling in technology.srams(hardware))
        logic_ns.append(max(path.delay_ns for path in paths if not path.from_sram))
        sram_ns = max(path.delay_ns for path in paths if path.from_sram)
        after_sram_ns.append(sram_ns - access_ns)
        for block, counts in mapped.blocks.items():
            cells.setdefault(block, Counter()).update(counts)
    logic_um2 = _fit_blocks(TERMS, machines, areas_um2)
    return dataclasses.replace(
        technology,
        basis=(
            f"Logic is fitted to Yosys on {len(machines)} machines in {library.name}, before "
            "layout. SRAMs are from their library. Energy rests on an assumed activity."
        ),
        logic_um2=logic_um2,
        logic_ns=_fit_delay(machines, logic_ns),
        after_sram_ns=_fit_delay(machines, after_sram_ns),
        energy=_energy(library, cells, logic_um2, technology.energy),
    )


def _fit_delay(machines: Sequence[Hardware], measured_ns: Sequence[float]) -> Formula:
    """Raised until it promises no machine of the fit a clock that it missed."""
    formula = fit(CLOCK_TERMS, machines, measured_ns)
    pairs = zip(machines, measured_ns, strict=True)
    margin_ns = max(delay_ns - formula(variables(each)) for each, delay_ns in pairs)
    constant_ns = formula.coefficients.get(CONSTANT, 0) + max(0, margin_ns) + _LEAST_NS
    return Formula({**formula.coefficients, CONSTANT: _rounded(constant_ns)})


def _energy(
    library: CellLibrary,
    cells: Mapping[str, Counter[Cell]],
    logic_um2: Mapping[str, Formula],
    assumed: EnergyCosts,
) -> EnergyCosts:
    """Each block's mix of cells at `ACTIVITY`, shared among the events of a cycle of ref16."""
    reference = Hardware()

    def area_um2(counts: Counter[Cell]) -> float:
        return sum(cell.area_um2 * count for cell, count in counts.items())

    def toggle_pj(cell: Cell) -> float:
        load_pf = len(cell.inputs) * (cell.input_pf + library.wire_pf)
        return cell.toggle_pj + load_pf * library.supply_volts**2 / 2

    def cycle_pj(block: str) -> float:
        every_net_pj = sum(toggle_pj(cell) * count for cell, count in cells[block].items())
        scale = logic_um2[block](variables(reference)) / area_um2(cells[block])
        return ACTIVITY * every_net_pj * scale

    everything = sum(cells.values(), Counter[Cell]())
    logic_mm2 = area_um2(everything) / 1e6
    leakage_mw = sum(cell.leakage_uw * count for cell, count in everything.items()) / 1e3
    port_bytes = _SCRATCHPAD_PORTS * reference.window_bytes
    matrix_pj = cycle_pj("array") + cycle_pj("matrix") + cycle_pj("accumulator")
    return dataclasses.replace(
        assumed,
        mac_pj=_rounded(matrix_pj / (reference.rows * reference.cols)),
        vector_op_pj=_rounded(cycle_pj("vector") / reference.vector_lanes),
        instruction_pj=_rounded(cycle_pj("dispatcher") * INSTRUCTION_CYCLES),
        interconnect_byte_pj=_rounded(cycle_pj("scratchpad") / port_bytes),
        clock_pj_per_mm2=_rounded(everything[library.flip_flop] * library.clock_pj / logic_mm2),
        leakage_mw_per_mm2=_rounded(leakage_mw / logic_mm2),
    )


def _calibrate_fabric(
    device: Device, name: str | None, machines: Sequence[Hardware], log: Log
) -> Technology:
    shipped = load_technology(device.family)
    blocks = [
        fit_to_fabric(each, device.family, silent).blocks for each in _announced(machines, log)
    ]

    def formulas(resource: str) -> dict[str, Formula]:
        used = [{block: getattr(each[block], resource) for block in each} for each in blocks]
        return _fit_blocks(FABRIC_TERMS, machines, used)

    fabric = dataclasses.replace(
        fabric_for(device, shipped),
        luts=formulas("luts"),
        flip_flops=formulas("flip_flops"),
        dsps=formulas("dsps"),
    )
    logic_ns, clock = shipped.logic_ns, "assumed"
    if device.family == ECP5:
        log("Placing and routing one machine for the clock.")
        fitted = fit_to_fabric(ROUTED_MACHINE, ECP5, silent)
        path = fpga.place_and_route(fitted, devices.device("ecp5-85f"), log)
        logic_ns, clock = Formula({CONSTANT: _rounded(path.delay_ns)}), "that of one routed machine"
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
    )
