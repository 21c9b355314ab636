"""`diastole synth`: one machine through Yosys, beside what the cost model says of it."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from diastole.dsa import cost
from diastole.dsa.cost import devices
from diastole.dsa.cost.devices import ECP5, Device, Resources
from diastole.dsa.cost.technology import Technology
from diastole.dsa.cost.technology_file import DEFAULT, load_technology
from diastole.dsa.errors import UserError
from diastole.dsa.hardware import Hardware
from diastole.dsa.memories import memories
from diastole.rtl.synthesis import asic, fpga
from diastole.rtl.synthesis.cell_reader import read_cells
from diastole.rtl.synthesis.cells import CellLibrary, default_cells
from diastole.rtl.synthesis.hierarchy import Log
from diastole.rtl.synthesis.paths import TimedPath, longest_paths
from diastole.rtl.synthesis.srams import read_macros
from diastole.rtl.verilog import generate

_PathLike = str | os.PathLike[str]
Liberties = _PathLike | Sequence[_PathLike]
"""A Liberty file, a folder of them, or several."""


@dataclass(frozen=True)
class Activity:
    """One run of a workload on the netlist: the energy of its logic, without SRAMs or leakage."""

    workload: str
    cycles: int
    gate_blocks: dict[str, float]
    """In µJ, from the toggles of every net, named as in `cost.Energy`."""
    model_blocks: dict[str, float]

    @property
    def gate_energy_uj(self) -> float:
        return sum(self.gate_blocks.values())

    @property
    def model_logic_energy_uj(self) -> float:
        return sum(self.model_blocks.values())

    def lines(self) -> list[str]:
        totals = ("total", self.gate_energy_uj, self.model_logic_energy_uj)
        rows = [(name, uj, self.model_blocks[name]) for name, uj in self.gate_blocks.items()]
        return [
            f"Logic energy of {self.workload}, in {self.cycles:,} cycles:",
            f"  {'':<18}{'gates, uJ':>12}{'model, uJ':>12}",
            *(f"  {name:<18}{gates:12.4g}{model:12.4g}" for name, gates, model in (*rows, totals)),
        ]


@dataclass(frozen=True)
class Synthesis:
    """What the tools made of one machine."""

    hardware: Hardware
    target: str
    """The cell library or the device."""
    technology: str
    """The one that the model's figures come from."""
    logic_mm2: float
    model_logic_mm2: float
    blocks: dict[str, float]
    """In mm², named as in `cost.Area`."""
    fmax_mhz: float | None
    """None for an FPGA design that was not routed."""
    paths: tuple[TimedPath, ...]
    """The longest first."""
    notes: tuple[str, ...]
    resources: Resources | None = None
    device: Device | None = None
    mapped: asic.Mapped | None = dataclasses.field(default=None, repr=False)
    """The netlist in standard cells."""
    activity: Activity | None = None

    @property
    def area_mm2(self) -> float:
        return sum(self.blocks.values())

    @property
    def macs_per_cycle_per_mm2(self) -> float:
        return self.hardware.rows * self.hardware.cols / self.area_mm2

    @property
    def overhead(self) -> float:
        """The share of the area that is neither the array nor an SRAM."""
        return (self.logic_mm2 - self.blocks["array"]) / self.area_mm2

    def to_json(self) -> dict[str, Any]:
        result: dict[str, Any] = {
            "hardware": self.hardware.knobs(),
            "target": self.target,
            "technology": self.technology,
            "area_mm2": self.area_mm2,
            "logic_mm2": self.logic_mm2,
            "model_logic_mm2": self.model_logic_mm2,
            "fmax_mhz": self.fmax_mhz,
            "blocks": self.blocks,
            "overhead": self.overhead,
            "macs_per_cycle_per_mm2": self.macs_per_cycle_per_mm2,
            "paths": [dataclasses.asdict(path) for path in self.paths],
            "notes": list(self.notes),
        }
        if self.resources and self.device:
            result["resources"] = self.resources._asdict()
            result["capacity"] = self.device.capacity._asdict()
            result["fits"] = not self.device.shortages(self.resources)
        if self.activity:
            result["gate_energy_uj"] = self.activity.gate_energy_uj
            result["model_logic_energy_uj"] = self.activity.model_logic_energy_uj
            result["activity"] = dataclasses.asdict(self.activity)
        return result

    def summary(self) -> str:
        """The text that the command prints."""
        lines = [f"Synthesized for {self.target}; the model is {self.technology}.", ""]
        if self.resources and self.device:
            for name, used, capacity in zip(
                Resources._fields, self.resources, self.device.capacity, strict=True
            ):
                lines.append(f"  {name:<12}{used:>9,} of {capacity:>7,} {used / capacity:6.0%}")
        else:
            for block, mm2 in (*self.blocks.items(), ("total", self.area_mm2)):
                lines.append(f"  {block:<18}{mm2:9.3f} mm2 {mm2 / self.area_mm2:6.1%}")
            lines += [
                "",
                f"Logic: {self.logic_mm2:.3f} mm2. The model says {self.model_logic_mm2:.3f} mm2 "
                f"({self.model_logic_mm2 / self.logic_mm2 - 1:+.1%}).",
                f"Outside the array and the SRAMs: {self.overhead:.1%}. "
                f"MACs per cycle per mm2: {self.macs_per_cycle_per_mm2:.2f}.",
            ]
        if self.fmax_mhz is not None:
            path = self.paths[0]
            lines.append(
                f"Clock: {self.fmax_mhz:.1f} MHz. The longest path takes {path.delay_ns:.2f} ns, "
                f"from {path.start} to {path.end}."
            )
        if self.activity:
            lines += ["", *self.activity.lines()]
        return "\n".join([*lines, "", *self.notes])


def silent(message: str) -> None:
    """A log that keeps nothing."""


def synthesize(
    hardware: Hardware,
    *,
    liberty: Liberties | None = None,
    sram: _PathLike | None = None,
    device: str | None = None,
    technology: Technology | None = None,
    route: bool = True,
    log: Log = silent,
) -> Synthesis:
    """Map `hardware` to the cells in `liberty`, or to the FPGA called `device`.

    With neither, the cells are a built-in summary of the default technology's library. SRAMs are
    the macros in the folder `sram`, or else those of `technology`. An ECP5 is also placed and
    routed, unless `route` is false.
    """
    if device is not None:
        if liberty is not None or sram is not None:
            raise UserError(
                "Give --device for an FPGA, or --liberty and --sram for a chip: not both."
            )
        part = devices.device(device)
        return _for_device(hardware, part, technology or load_technology(part.family), route, log)
    technology = technology or load_technology()
    if technology.fabric:
        raise UserError(
            f"Technology {technology.name!r} is an FPGA family. Name the part with --device."
        )
    notes = [
        "Figures are before layout: with buffers and a clock tree, but no routing or pads.",
        f"SRAMs are macros of {technology.name if sram is None else sram}.",
    ]
    if liberty is None:
        notes.append(f"Cells are the built-in summary of {DEFAULT}. Use --liberty for others.")
    library = cell_library(liberty)
    if sram is not None:
        technology = dataclasses.replace(technology, macros=read_macros(Path(sram)))
    srams_mm2 = cost.sram_mm2(hardware, technology)
    mapped, paths = map_and_time(hardware, library, technology, log)
    after_ns = after_sram_ns(hardware, technology, paths)
    macros_ns = [tiling.period_ns(after_ns) for _, tiling in technology.srams(hardware)]
    logic = {block: um2 / 1e6 for block, um2 in mapped.logic_um2().items()}
    return Synthesis(
        hardware,
        target=library.name,
        technology=technology.name,
        logic_mm2=sum(logic.values()),
        model_logic_mm2=cost.area(hardware, technology).logic_mm2,
        blocks=logic | srams_mm2,
        fmax_mhz=1e3 / max(paths[0].delay_ns, *macros_ns),
        paths=tuple(paths),
        notes=(*notes, technology.caveat) if technology.caveat else tuple(notes),
        mapped=mapped,
    )


def map_and_time(
    hardware: Hardware, library: CellLibrary, technology: Technology, log: Log
) -> tuple[asic.Mapped, list[TimedPath]]:
    """The machine in `library`'s cells, and its longest paths with `technology`'s SRAMs."""
    access_ns = {each.module: tiling.access_ns for each, tiling in technology.srams(hardware)}
    mapped = asic.map_to_cells(generate(hardware), access_ns, library, log, hardware.clock_gating)
    return mapped, longest_paths(mapped.design, access_ns)


def cell_library(liberty: Liberties | None) -> CellLibrary:
    """The cells in `liberty`, or with None the built-in summary of the default technology's."""
    if liberty is None:
        return default_cells()
    return read_cells([liberty] if isinstance(liberty, str | os.PathLike) else liberty)


def after_sram_ns(hardware: Hardware, technology: Technology, paths: Sequence[TimedPath]) -> float:
    """What the longest path from an SRAM adds to the slowest SRAM's access."""
    access_ns = max(tiling.access_ns for _, tiling in technology.srams(hardware))
    return max(path.delay_ns for path in paths if path.from_sram) - access_ns


def fit_to_fabric(hardware: Hardware, family: str, log: Log) -> fpga.Fitted:
    """The machine in the primitives of an FPGA family."""
    srams = [memory.module for memory in memories(hardware)]
    return fpga.map_to_fabric(generate(hardware), srams, family, log)


def _for_device(
    hardware: Hardware, device: Device, technology: Technology, route: bool, log: Log
) -> Synthesis:
    fabric = cost.fabric_for(device, technology)
    fitted = fit_to_fabric(hardware, device.family, log)
    logic = {
        block: (
            used.luts * fabric.lut_um2
            + used.flip_flops * fabric.flip_flop_um2
            + used.dsps * fabric.dsp_um2
        )
        / 1e6
        for block, used in fitted.blocks.items()
    }
    block_rams_mm2 = fitted.total.block_rams * technology.macros[0].area_um2 / 1e6
    paths: tuple[TimedPath, ...] = ()
    if shortages := device.shortages(fitted.total):
        note = f"It does not fit: it needs {', '.join(shortages)}. Try a smaller machine."
    elif device.family != ECP5:
        note = "There is no clock: only ECP5 designs are placed and routed."
    elif not route:
        note = "There is no clock: the design was not routed."
    elif path := fpga.place_and_route(fitted, device, log):
        paths = (path,)
        note = "The clock is nextpnr's for speed grade 6, with a register on every port."
    else:
        note = (
            "There is no clock: it fits, but does not route. "
            "Try fewer banks, a narrower bus or smaller memories."
        )
    return Synthesis(
        hardware,
        target=device.name,
        technology=technology.name,
        logic_mm2=sum(logic.values()),
        model_logic_mm2=cost.area(hardware, technology).logic_mm2,
        blocks=logic | {"block" + cost.SRAM_SUFFIX: block_rams_mm2},
        fmax_mhz=1e3 / paths[0].delay_ns if paths else None,
        paths=paths,
        notes=(note, "An FPGA's area is nominal: its resources, each at an assumed size."),
        resources=fitted.total,
        device=device,
    )
