"""Looking at a workload and compiling it."""

import os
from dataclasses import asdict, dataclass
from typing import Any, TypeAlias

from diastole.api import File
from diastole.api.executable import Executable
from diastole.api.machines import Machine, load_hardware
from diastole.api.program_folders import hardware_files, program_folder
from diastole.compiler.dsl.workload import Workload
from diastole.compiler.host import Port, input_ports, output_ports
from diastole.compiler.importers.load import load_workload
from diastole.compiler.layers import LayerInfo, inspect_workload
from diastole.compiler.options import Options
from diastole.compiler.pipeline import Compiled, compile_workload
from diastole.compiler.workloads.catalog import BUILTINS, Builtin
from diastole.dsa.errors import UserError
from diastole.dsa.files import read_text

Source: TypeAlias = Workload | File
"""A `Workload`, a model's file or a built-in name."""

LEVEL_FILES = {
    "dsl": "workload.dsl",
    "graph": "graph.txt",
    "nest": "nest.txt",
    "schedule": "schedule.txt",
    "asm": "program.asm",
}


@dataclass(frozen=True)
class Inspection:
    """A workload's ports and layers."""

    name: str
    macs: int
    layers: tuple[LayerInfo, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    host_ops: tuple[str, ...]
    notes: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def as_workload(source: Source) -> Workload:
    if isinstance(source, str | os.PathLike):
        return load_workload(source)
    if not isinstance(source, Workload):
        raise UserError(
            f"A workload is a dsl.Workload, a file or a built-in name, not {type(source).__name__}."
        )
    return source


def workloads() -> tuple[Builtin, ...]:
    """The built-in workloads, each with its name, description and settable sizes."""
    return tuple(BUILTINS.values())


def inspect(workload: Source, hardware: Machine = None) -> Inspection:
    """The layers of a workload with their shapes, MACs, bytes and engines, without compiling."""
    machine, loaded = load_hardware(hardware), as_workload(workload)
    host_ops = tuple(loaded.host.ops) if loaded.host else ()
    results = [Port(name, each.shape, each.dtype.value) for name, each in loaded.outputs.items()]
    return Inspection(
        loaded.name,
        loaded.macs,
        inspect_workload(loaded, machine),
        input_ports(loaded.host, loaded.inputs),
        output_ports(loaded.host, results),
        host_ops,
        loaded.notes,
    )


def compile(
    workload: Source,
    hardware: Machine = None,
    *,
    effort: int = 0,
    options: Options | None = None,
    schedule: File | None = None,
) -> Compiled:
    """A program for one machine. `schedule` is text like `emit("schedule")`, or a file of it."""
    machine = load_hardware(hardware)
    if schedule is None or (isinstance(schedule, str) and "\n" in schedule):
        schedules, schedule = schedule, None
    else:
        schedules = read_text(schedule)
    loaded = as_workload(workload)
    try:
        return compile_workload(
            loaded, machine, effort=effort, options=options or Options(), schedules=schedules
        )
    except UserError as error:
        raise UserError(f"{schedule or loaded.name}: {error}") from error


def save_compiled(compiled: Compiled, folder: File, emit: str = "asm") -> None:
    """Write the folder that `simulate` takes, with the disassembly and the level `emit` as text."""
    out = program_folder(folder)
    # An old listing would describe another program. An old schedule may be a user's next input.
    stale = [level for level in ("dsl", "graph", "nest") if out.holds_ours(LEVEL_FILES[level])]
    texts = {LEVEL_FILES[level]: compiled.emit(level) for level in {emit, "asm", *stale}}
    out.write(
        {**hardware_files(compiled.hardware, out), **texts, **Executable.of(compiled).files()}
    )
